//! Where one failure has occurred.

use anyhow::Result;

use crate::model::{KnownFailure, Signature, Time};
use crate::store::{OccurrenceRow, RepoId, Slice, Store};

/// Counting stops here.
const MAX_COUNT: u32 = 5_000;

pub struct OccurrenceList {
    pub failure: KnownFailure,
    pub total: u32,
    /// The first time and the last.
    pub seen: Option<(Time, Time)>,
    /// Newest first.
    pub latest: Vec<OccurrenceRow>,
}

pub fn of(store: &Store, repo: RepoId, signature: Signature, slice: Slice) -> Result<Option<OccurrenceList>> {
    let failures = store.failures();
    let Some(failure) = failures.get(repo, signature)? else { return Ok(None) };
    Ok(Some(OccurrenceList {
        failure,
        total: failures.count_occurrences(repo, signature, MAX_COUNT)?,
        seen: failures.seen_between(repo, signature)?,
        latest: failures.occurrences_of(repo, signature, slice)?,
    }))
}
