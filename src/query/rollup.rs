//! Sums over a repository's history: its flakes, the failures that no rule knows, the verdicts' accuracy, and what CI costs.
//!
//! They cost more as the history grows, so they are made here and stored. Pages only read them.

use std::ops::Range;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::accuracy::{self, Accuracy};
use super::ranking::Ranking;
use super::unrecognised::Unrecognised;
use super::{flakes, replay, stats, unrecognised};
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::health::{self, Flake, Stats};
use crate::model::{Signature, Span, Time};
use crate::store::{RepoId, Store};

const STAMP: &str = "rollup";
const FLAKES: &str = "rollup_flakes";
const UNRECOGNISED: &str = "rollup_unrecognised";
const ACCURACY: &str = "rollup_accuracy";
/// The numbers of weeks over which the figures are stored. `None` is all.
pub const STATS_PERIODS: [Option<usize>; 4] = [Some(4), Some(12), Some(52), None];
/// How many failed jobs without a stored replay are replayed after a cycle.
const REPLAYED_IN_A_CYCLE: usize = 500;
/// With no more failed jobs than this, a roll-up is cheap enough to follow every new one.
const FEW_FAILED_JOBS: u32 = 1_000;
/// Accuracy and costs take in every failed job, so they stand for an hour for each this many.
const FAILED_JOBS_AN_HOUR: usize = 10_000;

/// When the roll-ups were made, and from what.
#[derive(Serialize, Deserialize)]
struct Stamp {
    at: Time,
    scanner: Signature,
    /// How far back the history had been fetched.
    history_from: Time,
    #[serde(default)]
    outcomes: u64,
    /// From when accuracy and costs were summed until they must be again.
    #[serde(default)]
    sums: Range<Time>,
}

/// Refreshes after an hour, under new rules, when the history has come to reach further back than it did, when a
/// maintainer has overruled a verdict, and in a small repository when a failure or its outcome is new.
pub fn refresh_if_due(store: &Store, repo: RepoId, settings: &Settings, now: Time, history_from: Time) -> Result<()> {
    let outcomes = store.outcomes_stamp(repo, FEW_FAILED_JOBS)?;
    let valid = stored::<Stamp>(store, repo, STAMP)?.filter(|stamp| {
        stamp.scanner == scanner_hash(&settings.scanner)
            && stamp.history_from <= history_from
            && stamp.outcomes == outcomes
    });
    let sums = match valid {
        Some(stamp) if (stamp.at..stamp.at + Span::HOUR).contains(&now) => return store.search().index(),
        Some(stamp) if stamp.sums.contains(&now) => stamp.sums,
        _ => sum_up(store, repo, settings, now, REPLAYED_IN_A_CYCLE)?,
    };
    rank(
        store,
        repo,
        settings,
        Stamp { at: now, scanner: scanner_hash(&settings.scanner), history_from, outcomes, sums },
    )
}

/// The window never moves back, so importing an old file into a newer database hides nothing.
pub fn refresh(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<()> {
    let at = stored::<Stamp>(store, repo, STAMP)?.map_or(now, |stamp| stamp.at.max(now));
    let (outcomes, sums) =
        (store.outcomes_stamp(repo, FEW_FAILED_JOBS)?, sum_up(store, repo, settings, at, usize::MAX)?);
    rank(
        store,
        repo,
        settings,
        Stamp { at, scanner: scanner_hash(&settings.scanner), history_from: at, outcomes, sums },
    )
}

/// Stores accuracy and costs, replaying at most `most` failed jobs for them. Returns for how long they stand.
fn sum_up(store: &Store, repo: RepoId, settings: &Settings, now: Time, most: usize) -> Result<Range<Time>> {
    stats::save_weeks(store, repo, now)?;
    // Reading takes long, and must not hold up other writers.
    let (accuracy, stats) = store.read_transaction(|| {
        let replayed = replay::so_far(store, repo, settings, most, &|_, _| ())?;
        let accuracy = accuracy::of(store, repo, &replayed)?;
        let facts = stats::facts(store, repo, &replayed, now)?;
        Ok((accuracy, STATS_PERIODS.map(|weeks| health::stats(&facts, weeks.unwrap_or(usize::MAX)))))
    })?;
    store.atomically(|| {
        store.state().set(repo, ACCURACY, &accuracy)?;
        STATS_PERIODS.into_iter().zip(&stats).try_for_each(|(weeks, it)| store.state().set(repo, &stats_key(weeks), it))
    })?;
    let hours = if accuracy.waiting == 0 { accuracy.failed_jobs / FAILED_JOBS_AN_HOUR } else { 0 };
    Ok(now..(now + Span::HOUR.times(hours as i64)).min(now.monday() + Span::WEEK))
}

/// Stores the rankings as of the stamp's time, and the stamp.
fn rank(store: &Store, repo: RepoId, settings: &Settings, stamp: Stamp) -> Result<()> {
    store.search().index()?;
    let (flakes, unrecognised) = store.read_transaction(|| {
        Ok((flakes::rank(store, repo, settings, stamp.at)?, unrecognised::rank(store, repo, stamp.at)?))
    })?;
    store.atomically(|| {
        store.state().set(repo, FLAKES, &flakes)?;
        store.state().set(repo, UNRECOGNISED, &unrecognised)?;
        store.state().set(repo, STAMP, &stamp)
    })
}

fn stats_key(weeks: Option<usize>) -> String {
    format!("rollup_stats{}", weeks.map(|weeks| format!("_{weeks}")).unwrap_or_default())
}

/// One that another version wrote in another shape counts as missing, until it is made again.
fn stored<T: DeserializeOwned>(store: &Store, repo: RepoId, key: &str) -> Result<Option<T>> {
    Ok(store.state().get::<serde_json::Value>(repo, key)?.and_then(|value| serde_json::from_value(value).ok()))
}

/// When accuracy and costs were summed. Nothing until the first cycle has ended.
pub fn made_at(store: &Store, repo: RepoId) -> Result<Option<Time>> {
    Ok(stored::<Stamp>(store, repo, STAMP)?
        .map(|stamp| if stamp.sums == Range::default() { stamp.at } else { stamp.sums.start }))
}

pub fn stored_flakes(store: &Store, repo: RepoId) -> Result<Option<Ranking<Flake>>> {
    stored(store, repo, FLAKES)
}

pub fn stored_unrecognised(store: &Store, repo: RepoId) -> Result<Option<Ranking<Unrecognised>>> {
    stored(store, repo, UNRECOGNISED)
}

pub fn stored_accuracy(store: &Store, repo: RepoId) -> Result<Option<Accuracy>> {
    stored(store, repo, ACCURACY)
}

/// `weeks` is one of [`STATS_PERIODS`].
pub fn stored_stats(store: &Store, repo: RepoId, weeks: Option<usize>) -> Result<Option<Stats>> {
    stored(store, repo, &stats_key(weeks))
}
