//! Fetches the log of a passing run, where an excuse would otherwise clear a merge, and keeps its outline.

use std::sync::Arc;

use anyhow::Result;

use crate::model::{Execution, Gap, GapCause, Sha, Source};
use crate::scan;
use crate::store::GapScope;
use crate::sync::commit::builds::find_passed_build;
use crate::sync::concurrency::compute;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::freshness;

const UNAVAILABLE: Gap = Gap { source: Source::Baseline, cause: GapCause::Unavailable };

/// `head` is the commit whose verdict wants it. A log that may yet come is a gap in that verdict.
pub async fn fetch_outline(c: &SyncContext, head: Sha, job: Arc<Execution>) -> Result<()> {
    let _slot = c.downloads.acquire().await?;
    let Some(log) = tolerate("no passing log", passing_log(c, &job).await)? else {
        return c
            .db(move |db| freshness::note_read(db, GapScope::Commit(&head), Source::Baseline, Some(UNAVAILABLE)))
            .await;
    };
    let outline = compute(|| log.map(scan::outline_of_pass).transpose()).await??;
    c.db(move |db| db.store.outlines().save(db.id, (&job.sha, &job.key, job.id), outline.as_ref())).await
}

/// Nothing if there is none to be had.
async fn passing_log(c: &SyncContext, job: &Execution) -> Result<Option<Box<dyn std::io::Read + Send>>> {
    if job.key.source.is_actions() {
        return match c.api.log(job.id).await {
            Ok(log) => Ok(log.map(|log| Box::new(log) as _)),
            Err(crate::github::Error::Refused(_)) => Ok(None),
            Err(error) => Err(error.into()),
        };
    }
    let found = find_passed_build(c, job).await?;
    let log = async {
        let (visit, build) = found?;
        match build.jobs.iter().find(|own| visit.id_of(own) == job.id) {
            Some(own) => visit.log(own).await.map(Some),
            None => Ok(None),
        }
    };
    match log.await {
        Ok(log) => Ok(log.filter(|log| !log.is_partial).map(|log| Box::new(log.text) as _)),
        Err(trouble) if trouble.is_final() => Ok(None),
        Err(trouble) => anyhow::bail!(trouble.cause),
    }
}
