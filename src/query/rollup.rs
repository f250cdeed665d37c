//! Sums over a repository's history: its flakes, the failures that no rule knows, and the verdicts' accuracy.
//!
//! They cost more as the history grows, so they are made here, at most hourly, and stored. Pages only read them.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::accuracy::{Accuracy, accuracy};
use super::ranking::Ranking;
use super::unrecognised::Unrecognised;
use super::{flakes, unrecognised};
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::health::Flake;
use crate::learn;
use crate::model::{Signature, Span, Time};
use crate::store::{RepoId, Store};

const STAMP: &str = "rollup";
const FLAKES: &str = "rollup_flakes";
const UNRECOGNISED: &str = "rollup_unrecognised";
const ACCURACY: &str = "rollup_accuracy";

/// When the roll-ups were made, and under which rules.
#[derive(Serialize, Deserialize)]
struct Stamp {
    at: Time,
    scanner: Signature,
    /// How far back the history had been fetched.
    history_from: Time,
}

/// Refreshes after an hour, under new rules, or when the history has come to reach further back than it did.
pub fn refresh_if_due(store: &Store, repo: RepoId, settings: &Settings, now: Time, history_from: Time) -> Result<()> {
    let is_fresh = stored::<Stamp>(store, repo, STAMP)?.is_some_and(|stamp| {
        (stamp.at..stamp.at + Span::HOUR).contains(&now)
            && stamp.scanner == scanner_hash(&settings.scanner)
            && stamp.history_from <= history_from
    });
    if is_fresh { store.search().index() } else { roll_up(store, repo, settings, now, history_from) }
}

/// The window never moves back, so importing an old file into a newer database hides nothing.
pub fn refresh(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<()> {
    let until = stored::<Stamp>(store, repo, STAMP)?.map_or(now, |stamp| stamp.at.max(now));
    roll_up(store, repo, settings, until, until)
}

fn roll_up(store: &Store, repo: RepoId, settings: &Settings, now: Time, history_from: Time) -> Result<()> {
    store.search().index()?;
    // Reading takes long, and must not hold up other writers.
    let (flakes, unrecognised, accuracy) = store.read_transaction(|| {
        let examples = store.learning().examples(repo, learn::WINDOW as u32)?;
        let accuracy = accuracy(&store.repos().get(repo)?, &examples, &store.commits().reverted_heads(repo)?);
        Ok((flakes::rank(store, repo, settings, now)?, unrecognised::rank(store, repo, now)?, accuracy))
    })?;
    store.atomically(|| {
        store.state().set(repo, FLAKES, &flakes)?;
        store.state().set(repo, UNRECOGNISED, &unrecognised)?;
        store.state().set(repo, ACCURACY, &accuracy)?;
        store.state().set(repo, STAMP, &Stamp { at: now, scanner: scanner_hash(&settings.scanner), history_from })
    })
}

/// One that another version wrote in another shape counts as missing, until it is made again.
fn stored<T: DeserializeOwned>(store: &Store, repo: RepoId, key: &str) -> Result<Option<T>> {
    Ok(store.state().get::<serde_json::Value>(repo, key)?.and_then(|value| serde_json::from_value(value).ok()))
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
