//! Fetches the log of a passing run, where an excuse would otherwise clear a merge, and keeps its outline.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

use crate::github::Need;
use crate::model::{Execution, Gap, GapCause, Sha, Source, Status};
use crate::query::Judgement;
use crate::scan;
use crate::store::GapScope;
use crate::sync::commit::builds::find_passed_build;
use crate::sync::concurrency::{compute, in_parallel};
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::freshness;

const UNAVAILABLE: Gap = Gap { source: Source::Baseline, cause: GapCause::Unavailable };

pub struct WantedOutline {
    /// The commit whose verdict wants it.
    head: Sha,
    job: Arc<Execution>,
}

impl WantedOutline {
    pub fn of(judgement: &Judgement) -> Vec<Self> {
        let judgements = [judgement].into_iter().chain(judgement.queue.as_deref());
        let of_commit = |it: &Judgement| {
            let jobs = it.verdict.jobs.iter().filter_map(|job| job.wanted_pass.clone());
            jobs.map(|job| Self { head: it.facts.sha.clone(), job }).collect::<Vec<_>>()
        };
        judgements.filter(|it| it.verdict.status != Status::Real).flat_map(of_commit).collect()
    }
}

pub fn fetch_outlines(c: &SyncContext, wanted: Vec<WantedOutline>) -> BoxFuture<'_, Result<()>> {
    let fetches: Vec<_> = wanted.into_iter().map(|it| fetch_outline(c, it)).collect();
    Box::pin(async move { in_parallel(fetches, || c.width()).await.map(drop) })
}

/// For an excuse that came with history, after its pull request was collected. Returns whether to judge again.
pub async fn fetch_late_outlines(c: &SyncContext, judgement: &Judgement) -> bool {
    let wanted = WantedOutline::of(judgement);
    // A verdict with a gap is collected again anyway, and the gap may be this very log.
    !wanted.is_empty()
        && !judgement.facts.completeness.is_partial()
        && c.api.can_afford(Need::Spare)
        && fetch_outlines(c, wanted).await.is_ok()
}

/// A log that may yet come is a gap in the verdict.
async fn fetch_outline(c: &SyncContext, WantedOutline { head, job }: WantedOutline) -> Result<()> {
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
