//! Sums over a repository's history: its flakes, the failures that no rule knows, and the verdicts' accuracy.
//!
//! They cost more as the history grows, so they are made here, at most hourly, and stored. Pages only read them.

mod flakes;
mod unrecognised;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use flakes::Flake;
pub use unrecognised::Unrecognised;

use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::learn;
use crate::model::{Example, Policy, Signature, Span, Time};
use crate::query::accuracy::{Accuracy, accuracy};
use crate::store::{OccurrenceRow, RepoId, Store};

const STAMP: &str = "rollup";
const FLAKES: &str = "rollup_flakes";
const UNRECOGNISED: &str = "rollup_unrecognised";
const ACCURACY: &str = "rollup_accuracy";
/// A ranking is one row of the database, which a page reads whole.
const MAX_RANKED: usize = 500;

/// The worst of something within a window of time, worst first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking<T> {
    pub from: Time,
    pub until: Time,
    /// How many there were before the list was cut.
    pub total: usize,
    pub items: Vec<T>,
}

/// When the roll-ups were made, and under which rules.
#[derive(Serialize, Deserialize)]
struct Stamp {
    at: Time,
    scanner: Signature,
    /// How far back the history had been fetched.
    history_from: Time,
}

/// The failures of the time in which flakes are looked for.
struct Window<'a> {
    store: &'a Store,
    repo: RepoId,
    policy: &'a Policy,
    from: Time,
    until: Time,
    /// Each oldest first, and never empty.
    failures: FxHashMap<Signature, Vec<OccurrenceRow>>,
}

impl<'a> Window<'a> {
    fn read(store: &'a Store, repo: RepoId, policy: &'a Policy, until: Time) -> Result<Self> {
        let (from, mut failures) = (until - policy.window, FxHashMap::<_, Vec<_>>::default());
        for occurrence in store.failures().occurrences_between(repo, from, until)? {
            failures.entry(occurrence.signature).or_default().push(occurrence);
        }
        Ok(Self { store, repo, policy, from, until, failures })
    }

    fn ranking<T>(&self, total: usize, items: Vec<T>) -> Ranking<T> {
        Ranking { from: self.from, until: self.until, total, items }
    }
}

/// Refreshes after an hour, under new rules, or when the history has come to reach further back than it did.
pub fn refresh_if_due(store: &Store, repo: RepoId, settings: &Settings, now: Time, history_from: Time) -> Result<()> {
    let is_fresh = stored::<Stamp>(store, repo, STAMP)?.is_some_and(|stamp| {
        (stamp.at..stamp.at + Span::HOUR).contains(&now)
            && stamp.scanner == scanner_hash(&settings.scanner)
            && stamp.history_from <= history_from
    });
    if is_fresh { store.failures().index() } else { roll_up(store, repo, settings, now, history_from) }
}

/// The window never moves back, so importing an old file into a newer database hides nothing.
pub fn refresh(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<()> {
    let until = stored::<Stamp>(store, repo, STAMP)?.map_or(now, |stamp| stamp.at.max(now));
    roll_up(store, repo, settings, until, until)
}

fn roll_up(store: &Store, repo: RepoId, settings: &Settings, now: Time, history_from: Time) -> Result<()> {
    store.atomically(|| {
        store.failures().index()?;
        let (window, examples) = (Window::read(store, repo, &settings.config.verdicts, now)?, examples(store, repo)?);
        store.state().set(repo, FLAKES, &flakes::rank(&window, &examples)?)?;
        store.state().set(repo, UNRECOGNISED, &unrecognised::rank(&window)?)?;
        store.state().set(
            repo,
            ACCURACY,
            &accuracy(&store.repos().get(repo)?, &examples, &store.commits().reverted_heads(repo)?),
        )?;
        store.state().set(repo, STAMP, &Stamp { at: now, scanner: scanner_hash(&settings.scanner), history_from })
    })
}

fn examples(store: &Store, repo: RepoId) -> Result<Vec<Example>> {
    store.learning().examples(repo, learn::WINDOW as u32)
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

/// The flakes under these settings, without storing them. An imported history keeps
/// its flakes however old it is.
pub fn flakes_now(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<Ranking<Flake>> {
    let until = store.repos().present(repo, now)?;
    flakes::rank(&Window::read(store, repo, &settings.config.verdicts, until)?, &examples(store, repo)?)
}
