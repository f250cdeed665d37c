//! Fetches the list of the repository's files, for failures whose logs do not show where a tool ran.

use anyhow::Result;

use crate::github::Need;
use crate::model::{FileList, Span};
use crate::query::Judgement;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::records::Records;

/// A file that a list lacks may be newer than it, but is seldom worth another.
const KEPT_FOR: Span = Span::DAY.times(7);

pub fn wants_files(db: &Records, judgement: &Judgement) -> Result<bool> {
    let mut failures = judgement.facts.failed_jobs.iter().flat_map(|failed| &failed.scan.failures);
    let is_unplaced = failures.any(|failure| failure.file.is_some() && !failure.is_from_root);
    Ok(is_unplaced && db.store.files().listed(db.id)?.is_none_or(|(at, _)| db.now - at > KEPT_FOR))
}

/// Only links and commands rest on it, so an error is no gap.
pub async fn fetch_files(c: &SyncContext) -> Result<()> {
    // The first pull request to get here asks for all.
    let is_first = |db: &Records| {
        let is_due = db.store.files().listed(db.id)?.is_none_or(|(at, _)| db.now - at > KEPT_FOR);
        let paths = db.store.files().list(db.id)?.filter(|_| is_due).map(|old| old.paths).unwrap_or_default();
        is_due
            .then(|| db.store.atomically(|| db.store.files().save(db.id, &FileList { at: db.now, paths })))
            .transpose()
    };
    if !c.api.can_afford(Need::Spare) || c.db(is_first).await?.is_none() {
        return Ok(());
    }
    let Some(paths) = tolerate("no list of files", c.api.files_on(&c.repo.default_branch).await.map_err(Into::into))?
    else {
        return Ok(());
    };
    c.db(move |db| db.store.atomically(|| db.store.files().save(db.id, &FileList { at: db.now, paths }))).await
}
