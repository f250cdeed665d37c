//! Asks another CI system for the output of a build's failed jobs.

use anyhow::Result;

use super::build_record::BuildRecord;
use super::output::{Fetched, Missing, Reports, fetch_job_output, finish_output};
use super::tested_base::trusted_base;
use crate::ci::{Build, BuildJob, Located, SiteTroubleKind, TestResults, Trouble, Visit};
use crate::model::{Job, JobId, Sha, Span};
use crate::store::StoredJob;
use crate::sync::concurrency::in_parallel;
use crate::sync::context::SyncContext;

/// A system may report a job a little before it has filed its log.
const LOG_PATIENCE: Span = Span::MINUTE.times(10);
const JOBS_AT_ONCE: usize = 4;

/// The build's jobs must have been saved. Returns those whose output is still to come.
pub async fn fetch_build_output(
    c: &SyncContext,
    sha: &Sha,
    (link, visit, build): (&Located, &Visit, &Build),
    read: &BuildRecord,
) -> Result<Vec<JobId>> {
    let is_wanted = |own: &&BuildJob| own.outcome.is_failure() && !read.has_output_of(visit.id_of(own));
    let wanted: Vec<&BuildJob> = build.jobs.iter().filter(is_wanted).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let (ids, source): (Vec<JobId>, _) = (wanted.iter().map(|own| visit.id_of(own)).collect(), link.source());
    let base = trusted_base(c, sha, build.tested.as_ref()).await?;
    let stored = c.db_with(sha, move |db, sha| {
        let mut jobs = db.store.jobs().on(db.id, sha)?;
        jobs.retain(|it| it.job.source == source && ids.contains(&it.job.id));
        for StoredJob { job, .. } in jobs.iter_mut().filter(|it| it.job.base.is_none() && base.is_some()) {
            *job = Job { base: base.clone(), ..job.clone() };
            db.store.jobs().save(db.id, db.repo, job)?;
        }
        Ok(jobs)
    });
    let (stored, put_off) = (stored.await?, &c.pass.put_off);
    let fetch = async |own: &BuildJob| {
        let id = visit.id_of(own);
        let Some(job) = stored.iter().find(|it| it.job.id == id).and_then(|it| Some((&it.job, it.failed_job?))) else {
            return Ok(None);
        };
        let log = async {
            let asked = put_off.ask(c.patience, link, sha, visit.log(own)).await;
            Ok(asked.map_or_else(|trouble| Fetched::Missing(missing(trouble)), Fetched::Read))
        };
        let reports = async {
            let results = match put_off.ask(c.patience, link, sha, visit.test_results(build, own)).await {
                Ok(results) => results,
                // Most jobs have none, and a token may be meant for logs alone.
                Err(trouble) if matches!(trouble.kind, SiteTroubleKind::Gone | SiteTroubleKind::Denied) => {
                    TestResults::default()
                }
                Err(trouble) => return Ok(Fetched::Missing(missing(trouble))),
            };
            Ok(Fetched::Read(Reports { results, are_named: false }))
        };
        Ok(fetch_job_output(c, job, log, reports).await?.is_awaited.then_some(id))
    };
    let fetches: Vec<_> = wanted.into_iter().map(fetch).collect();
    let awaited = finish_output(c, sha, in_parallel(fetches, || JOBS_AT_ONCE).await).await?;
    let mut awaited: Vec<JobId> = awaited.into_iter().flatten().collect();
    awaited.sort();
    Ok(awaited)
}

fn missing(trouble: Trouble) -> Missing {
    let patience = if trouble.kind == SiteTroubleKind::Gone { LOG_PATIENCE } else { Span(0) };
    Missing { patience: trouble.is_final().then_some(patience), cause: Some(trouble.cause), gap: None }
}
