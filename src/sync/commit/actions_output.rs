//! Asks GitHub for the output of failed jobs: logs, artifacts, and the test reports among them.

use anyhow::Result;

use super::output::{Fetched, Missing, Reports, fetch_job_output, finish_output};
use super::runs::{Artifacts, FetchedRun, has_failed};
use crate::ci::{Log, TestResults};
use crate::derive::scanner_hash;
use crate::github::{self, ArtifactInfo};
use crate::model::{Gap, GapCause, Job, Run, Sha, Source, Span, words};
use crate::store::{FailedJobId, StoredJob};
use crate::sync::concurrency::in_parallel;
use crate::sync::context::SyncContext;
use crate::sync::errors::{stops_everything, tolerate};
use crate::sync::records::Records;

/// A log that has not appeared this long after its job ended never will.
const LOG_PATIENCE: Span = Span::HOUR.times(2);
const UNAVAILABLE: Gap = Gap { source: Source::Logs, cause: GapCause::Unavailable };

/// The commit's lock must be held. Returns the gaps of `runs` and of their output.
pub async fn fetch_actions_output(
    c: &SyncContext,
    sha: &Sha,
    runs: Vec<FetchedRun>,
    artifacts: Artifacts,
) -> Result<Vec<Gap>> {
    let awaited = c.db_with(sha, awaiting_logs).await?;
    let logs: Vec<_> = awaited.iter().map(|(job, id)| fetch_log(c, job, *id)).collect();
    let runs: Vec<_> = runs.into_iter().map(|run| finish_run(c, run, artifacts)).collect();
    let (logs, runs) = tokio::join!(in_parallel(logs, || c.width()), in_parallel(runs, || c.width()));
    let (logs, runs) = finish_output(c, sha, logs.and_then(|logs| Ok((logs, runs?)))).await?;
    c.db(move |db| awaited.iter().try_for_each(|(job, id)| await_the_rest(db, job, *id))).await?;
    Ok(logs.into_iter().flatten().chain(runs.into_iter().flatten()).collect())
}

/// GitHub may serve a log before its last block has been uploaded.
fn await_the_rest(db: &Records, job: &Job, failed_job: FailedJobId) -> Result<()> {
    let is_recent = job.completed_at.is_some_and(|end| db.now - end < LOG_PATIENCE);
    if is_recent
        && db.store.scans().get(failed_job)?.is_some_and(|(read, _)| read.scan.is_cut_off && read.scan.incomplete)
    {
        db.store.logs().set_awaited(failed_job, true)?;
    }
    Ok(())
}

fn awaiting_logs(db: &Records, sha: &Sha) -> Result<Vec<(Job, FailedJobId)>> {
    let awaited = db.store.logs().awaited(db.id, sha)?;
    let jobs = if awaited.is_empty() { Vec::new() } else { db.store.jobs().on(db.id, sha)? };
    Ok(jobs.into_iter().filter_map(|it| Some((it.job, it.failed_job.filter(|id| awaited.contains(id))?))).collect())
}

async fn fetch_log(c: &SyncContext, job: &Job, failed_job: FailedJobId) -> Result<Option<Gap>> {
    let _slot = c.downloads.acquire().await?;
    let missing = |patience, gap| Ok(Fetched::Missing(Missing { patience, cause: None, gap }));
    let log = async {
        match c.read(Source::Logs, c.api.log(job.id)).await {
            Ok(Ok(Some(log))) => Ok(Fetched::Read(Log::new(log))),
            Ok(Ok(None)) => missing(Some(LOG_PATIENCE), None),
            Ok(Err(gap)) => missing(None, Some(gap)),
            Err(error) if stops_everything(&error) => Err(error),
            Err(error) => {
                tracing::warn!(repo = %c.repo.name, job = %job.id, "no log: {error}");
                let is_too_large = matches!(error.downcast_ref(), Some(github::Error::Refused(_)));
                if is_too_large { missing(Some(Span(0)), None) } else { missing(None, Some(UNAVAILABLE)) }
            }
        }
    };
    let left = fetch_job_output(c, (job, failed_job), log, async { Ok(Fetched::None) }).await?;
    c.db(move |db| db.store.logs().set_awaited(failed_job, left.is_awaited)).await.map(|()| left.gap)
}

async fn fetch_test_reports(c: &SyncContext, stored: &StoredJob, artifacts: Vec<i64>) -> Result<()> {
    let (Some(failed_job), hash) = (stored.failed_job, scanner_hash(&c.settings.scanner)) else {
        return Ok(());
    };
    if artifacts.is_empty() || c.db(move |db| db.store.scans().has_test_report(failed_job, hash)).await? {
        return Ok(());
    }
    let _slot = c.downloads.acquire().await?;
    let reports = async {
        let mut results = TestResults::default();
        for artifact in artifacts {
            let file = c.api.artifact(artifact).await?;
            results.is_partial |= file.is_none();
            results.reports.extend(file);
        }
        Ok(Fetched::Read(Reports { results, are_named: true }))
    };
    fetch_job_output(c, (&stored.job, failed_job), async { Ok(Fetched::None) }, reports).await.map(drop)
}

/// Fetches a run's artifacts, and then records that it need not be fetched again until it moves.
async fn finish_run(c: &SyncContext, fetched: FetchedRun, artifacts: Artifacts) -> Result<Vec<Gap>> {
    let FetchedRun { info, has_jobs, is_provisional, mut gaps } = fetched;
    let reads_reports = !c.config().poll.junit_artifacts.is_empty();
    let is_wanted = reads_reports || (artifacts == Artifacts::All && info.run.conclusion.is_some());
    // Without reports, artifacts are only linked to, and no verdict rests on them.
    if is_wanted && tolerate("artifacts", fetch_artifacts(c, &info.run).await)?.is_none() && reads_reports {
        gaps.push(UNAVAILABLE);
    } else if !is_provisional {
        let version = Some((info.attempt, info.updated_at));
        c.db(move |db| db.store.jobs().save_run(db.id, &info.run, has_jobs, version)).await?;
    }
    Ok(gaps)
}

/// Lists the artifacts of a run in which a job failed, and reads the test reports among them.
async fn fetch_artifacts(c: &SyncContext, run: &Run) -> Result<()> {
    let jobs = c.db_with(run, jobs_if_any_failed).await?;
    if jobs.is_empty() {
        return Ok(());
    }
    let artifacts = c.api.artifacts(run).await?;
    let records: Vec<_> = artifacts.iter().map(|info| info.artifact.clone()).collect();
    c.db(move |db| db.store.atomically(|| records.iter().try_for_each(|it| db.store.jobs().save_artifact(db.id, it))))
        .await?;
    let patterns = &c.config().poll.junit_artifacts;
    let reports = artifacts.iter().filter(|info| patterns.iter().any(|pattern| pattern.matches(&info.artifact.name)));
    let reports: Vec<_> = reports.filter_map(|info| Some((uploader(info, &jobs)?.job.id, info.artifact.id))).collect();
    let of = |stored: &StoredJob| reports.iter().filter(|it| it.0 == stored.job.id).map(|it| it.1).collect();
    let reads: Vec<_> = jobs.iter().map(|stored| fetch_test_reports(c, stored, of(stored))).collect();
    in_parallel(reads, || c.width()).await.map(drop)
}

fn jobs_if_any_failed(db: &Records, run: &Run) -> Result<Vec<StoredJob>> {
    let mut jobs = db.store.jobs().on(db.id, &run.sha)?;
    jobs.retain(|it| it.job.run == Some(run.id) && it.job.source.is_actions());
    Ok(if jobs.iter().any(|it| has_failed(&it.job)) { jobs } else { Vec::new() })
}

/// GitHub does not say which job uploaded an artifact. It is the one that was running then and, among several,
/// the one whose name is most like the artifact's, or else the only one of them that failed.
fn uploader<'a>(info: &ArtifactInfo, jobs: &'a [StoredJob]) -> Option<&'a StoredJob> {
    let words = |text: &str| words(text).map(str::to_lowercase).collect::<Vec<_>>();
    let named = words(&info.artifact.name);
    let likeness = |it: &StoredJob| words(&it.job.name).iter().filter(|word| named.contains(word)).count();
    let was_running = |it: &&StoredJob| {
        info.created_at
            .is_none_or(|at| it.job.started_at <= Some(at) && it.job.completed_at.is_none_or(|end| at <= end))
    };
    let best = jobs.iter().filter(was_running).map(likeness).max()?;
    let mut likeliest: Vec<&StoredJob> = jobs.iter().filter(was_running).filter(|it| likeness(it) == best).collect();
    likeliest.retain(|it| has_failed(&it.job));
    if let [only] = likeliest[..] { Some(only) } else { None }
}
