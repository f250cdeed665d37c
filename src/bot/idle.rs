//! Lets a repository that a pattern found skip its cycles while nothing happens in it. Most of an organisation's do.

use anyhow::Result;

use super::cycle::LastCycle;
use super::discovery::Discovered;
use crate::derive::scanner_hash;
use crate::model::Span;
use crate::store::{RepoId, Store};
use crate::sync::{self, Repository, SyncContext, freshness};

pub enum Wakefulness {
    Idle,
    /// With the fingerprint to give to [`note_cycle`], if there is one.
    Awake(Option<String>),
}

/// Whether the last cycle left it idle, and no webhook has brought news since. It asks only the store.
pub async fn was_idle(repository: &Repository) -> Result<bool> {
    Ok(stored(repository).await?.is_some())
}

/// With the fingerprint that it had then.
async fn stored(repository: &Repository) -> Result<Option<(RepoId, String)>> {
    let (name, now) = (repository.name(), repository.connection.clock.now());
    let active_for = repository.settings().config.comment.active_for;
    let read = move |store: &Store| {
        let Some(id) = store.repos().find(&name)? else { return Ok(None) };
        Ok(freshness::idle_fingerprint(store, id, now, active_for)?.map(|fingerprint| (id, fingerprint)))
    };
    repository.connection.store.run(read).await
}

/// Asks GitHub whether it still is.
pub async fn probe(repository: &Repository, found: &Discovered) -> Result<Wakefulness> {
    // A whole cycle will meet the same error, and report it.
    let Ok(fingerprint) = found.owner.fingerprint(&found.repo).await else { return Ok(Wakefulness::Awake(None)) };
    // Under new rules its logs must be scanned again.
    let fingerprint = format!("{fingerprint}-{}", scanner_hash(&repository.settings().scanner));
    let (idle, at) = (stored(repository).await?, repository.connection.clock.now());
    let Some((id, _)) = idle.filter(|(_, before)| *before == fingerprint) else {
        return Ok(Wakefulness::Awake(Some(fingerprint)));
    };
    let settings = repository.settings();
    let note = move |store: &Store| {
        freshness::note_polled(store, id, &settings.config, at)?;
        let last = store.state().get::<LastCycle>(id, LastCycle::KEY)?;
        last.into_iter().try_for_each(|last| store.state().set(id, LastCycle::KEY, &LastCycle { at, ..last }))
    };
    repository.connection.store.run(note).await.map(|()| Wakefulness::Idle)
}

/// After a whole cycle. `fingerprint` is nothing unless the cycle did all that it set out to do.
pub async fn note_cycle(c: &SyncContext, fingerprint: Option<String>) -> Result<()> {
    c.db(move |db| {
        let has_history = db.config().poll.history == Span(0) || sync::has_history(db)?;
        freshness::note_idle(db, fingerprint.filter(|_| has_history))
    })
    .await
}
