//! The verdict on a command that `triager run` wrapped.

use anyhow::Result;

use crate::classify;
use crate::model::{Source, Time, WrappedRun, WrappedVerdict};
use crate::store::{GapScope, Reader};

/// Nothing unless the issues have been read in full, and lately: a quarantine may have ended since.
pub fn judge(reader: &mut Reader, run: WrappedRun, now: Time) -> Result<Option<WrappedVerdict>> {
    let (store, id) = (reader.store(), reader.repo_id());
    let is_fresh = store.fetches().polled(id)?.is_some_and(|polled| now - polled.at <= polled.good_for);
    if !is_fresh || store.gaps().get(id, GapScope::Repo)?.iter().any(|gap| gap.source == Source::Issues) {
        return Ok(None);
    }
    let facts = reader.wrapped_facts(run, now)?;
    Ok(Some(classify::wrapped(&facts, reader.policy())))
}
