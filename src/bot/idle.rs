//! Lets a repository that a pattern found skip its cycles while nothing happens in it. Most of an organisation's do.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cycle::LastCycle;
use super::discovery::Discovered;
use crate::derive::scanner_hash;
use crate::model::{Span, Time};
use crate::store::{RepoId, Store};
use crate::sync::{Collector, Repository};

const KEY: &str = "idle";
/// A whole cycle comes after one to two of these in any case, for what no fingerprint shows. They are spread out so
/// that not all repositories wake at once.
const WAKE_AFTER: Span = Span::HOUR;

/// Written after a whole cycle that left nothing to do.
#[derive(Serialize, Deserialize)]
struct Idle {
    /// Taken before that cycle.
    fingerprint: String,
    until: Time,
}

pub enum Activity {
    Idle,
    /// With the fingerprint to give to [`note_cycle`], if there is one.
    Awake(Option<String>),
}

/// Whether the last cycle left it idle, and no webhook has brought news since. It asks only the store.
pub async fn was_idle(repository: &Repository) -> Result<bool> {
    Ok(stored(repository).await?.is_some())
}

async fn stored(repository: &Repository) -> Result<Option<(RepoId, Idle)>> {
    let (name, now) = (repository.name(), repository.connection.clock.now());
    let active_since = now - repository.settings.config.comment.active_for;
    let read = move |store: &Store| {
        let Some(id) = store.repos().find(&name)? else { return Ok(None) };
        let idle = store.state().get::<Idle>(id, KEY)?.filter(|idle| now < idle.until);
        let is_awake = idle.is_none() || store.repos().has_new_import(id)? || has_active_pull(store, id, active_since)?;
        Ok(if is_awake { None } else { idle.map(|it| (id, it)) })
    };
    repository.connection.store.run(read).await
}

fn has_active_pull(store: &Store, id: RepoId, since: Time) -> Result<bool> {
    Ok(store.watches().all(id)?.iter().any(|watch| watch.seen_at.max(watch.active_at) >= Some(since)))
}

/// Asks GitHub whether it still is.
pub async fn probe(repository: &Repository, found: &Discovered) -> Result<Activity> {
    // A whole cycle will meet the same error, and report it.
    let Ok(fingerprint) = found.owner.fingerprint(&found.repo).await else { return Ok(Activity::Awake(None)) };
    // Under new rules its logs must be scanned again.
    let fingerprint = format!("{fingerprint}-{}", scanner_hash(&repository.settings.scanner));
    let (idle, at) = (stored(repository).await?, repository.connection.clock.now());
    let Some((id, _)) = idle.filter(|(_, idle)| idle.fingerprint == fingerprint) else {
        return Ok(Activity::Awake(Some(fingerprint)));
    };
    let note = move |store: &Store| match store.state().get::<LastCycle>(id, LastCycle::KEY)? {
        Some(last) => store.state().set(id, LastCycle::KEY, &LastCycle { at, ..last }),
        None => Ok(()),
    };
    repository.connection.store.run(note).await.map(|()| Activity::Idle)
}

/// After a whole cycle. `fingerprint` is nothing unless the cycle did all that it set out to do.
pub async fn note_cycle(c: &Collector, fingerprint: Option<String>) -> Result<()> {
    c.db(move |db| {
        let has_history = db.config().poll.history == Span(0) || db.has_history()?;
        let is_done = has_history && db.commits_to_refresh()?.is_empty();
        let until = db.now + WAKE_AFTER + Span(fastrand::i64(0..WAKE_AFTER.0));
        match fingerprint.filter(|_| is_done) {
            Some(fingerprint) => db.store.state().set(db.id, KEY, &Idle { fingerprint, until }),
            None => db.store.state().remove(db.id, KEY),
        }
    })
    .await
}
