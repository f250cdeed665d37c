//! Fetches what failed jobs left behind: logs, artifacts, and the test reports among them. Then it has them scanned,
//! and learns from the logs which base was tested.

use anyhow::Result;

use super::collector::{Collector, stops_everything, tolerate};
use super::records::Records;
use super::runs::{Artifacts, FetchedRun, has_failed};
use crate::derive::scanner_hash;
use crate::github::{self, ArtifactInfo};
use crate::model::{Gap, GapCause, Job, Run, Scan, Sha, Source, Span, words};
use crate::store::{AwaitedLog, FailedJobId, PackedLog, ReadScan, StoredJob};
use crate::sync::concurrency::{compute, in_parallel};

/// A log that has not appeared this long after its job ended never will.
const LOG_PATIENCE: Span = Span::HOUR.times(2);
const UNAVAILABLE: Gap = Gap { source: Source::Logs, cause: GapCause::Unavailable };

impl Collector {
    /// The commit's lock must be held. Returns the gaps of `runs` and of their output.
    pub(super) async fn fetch_output(
        &self,
        sha: &Sha,
        runs: Vec<FetchedRun>,
        artifacts: Artifacts,
    ) -> Result<Vec<Gap>> {
        let awaited = self.db_with(sha, |db, sha| db.store.logs().awaited(db.id, sha)).await?;
        let logs: Vec<_> = awaited.into_iter().map(|awaited| self.fetch_log(sha, awaited)).collect();
        let runs: Vec<_> = runs.into_iter().map(|run| self.finish_run(run, artifacts)).collect();
        let (logs, runs) = tokio::join!(in_parallel(logs, || self.width()), in_parallel(runs, || self.width()));
        // Even after an error, so that nothing saved stays unscanned.
        self.scan(Some(sha)).await?;
        let (logs, runs) = (logs?, runs?);
        self.note_tested_bases(sha).await?;
        Ok(logs.into_iter().flatten().chain(runs.into_iter().flatten()).collect())
    }

    async fn fetch_log(&self, sha: &Sha, AwaitedLog { failed_job, job, at }: AwaitedLog) -> Result<Option<Gap>> {
        let _slot = self.downloads.acquire().await?;
        let (is_still_awaited, gap) = match self.read(Source::Logs, self.api.log(job)).await {
            Ok(Ok(Some(log))) => {
                let log = compute(|| PackedLog::pack(log)).await??;
                let save = move |db: &Records, sha: &Sha| {
                    db.store.fetches().note_stale(db.id, sha)?;
                    db.store.logs().save(failed_job, &log)
                };
                return self.db_with(sha, move |db, sha| db.store.atomically(|| save(db, sha))).await.map(|()| None);
            }
            Ok(Ok(None)) => (self.now() - at <= LOG_PATIENCE, None),
            Ok(Err(gap)) => (true, Some(gap)),
            Err(error) if stops_everything(&error) => return Err(error),
            Err(error) => {
                tracing::warn!(repo = %self.repo.name, %job, "no log: {error}");
                let is_too_large = matches!(error.downcast_ref(), Some(github::Error::Refused(_)));
                (!is_too_large, (!is_too_large).then_some(UNAVAILABLE))
            }
        };
        self.db(move |db| db.store.logs().set_awaited(failed_job, is_still_awaited)).await.map(|()| gap)
    }

    /// Fetches a run's artifacts, and then records that it need not be fetched again until it moves.
    async fn finish_run(&self, fetched: FetchedRun, artifacts: Artifacts) -> Result<Vec<Gap>> {
        let FetchedRun { info, has_jobs, is_provisional, mut gaps } = fetched;
        let reads_reports = !self.config().poll.junit_artifacts.is_empty();
        let is_wanted = reads_reports || (artifacts == Artifacts::All && info.run.conclusion.is_some());
        // Without reports, artifacts are only linked to, and no verdict rests on them.
        if is_wanted && tolerate("artifacts", self.fetch_artifacts(&info.run).await)?.is_none() && reads_reports {
            gaps.push(UNAVAILABLE);
        } else if !is_provisional {
            let version = Some((info.attempt, info.updated_at));
            self.db(move |db| db.store.jobs().save_run(db.id, &info.run, has_jobs, version)).await?;
        }
        Ok(gaps)
    }

    /// Lists the artifacts of a run in which a job failed, and reads the test reports among them.
    async fn fetch_artifacts(&self, run: &Run) -> Result<()> {
        let jobs = self.db_with(run, |db, run| db.jobs_if_any_failed(run)).await?;
        if jobs.is_empty() {
            return Ok(());
        }
        let artifacts = self.api.artifacts(run).await?;
        let records: Vec<_> = artifacts.iter().map(|info| info.artifact.clone()).collect();
        self.db(move |db| {
            db.store.atomically(|| records.iter().try_for_each(|it| db.store.jobs().save_artifact(db.id, it)))
        })
        .await?;
        let patterns = &self.config().poll.junit_artifacts;
        let mut reports: Vec<(FailedJobId, i64)> = (artifacts.iter())
            .filter(|info| patterns.iter().any(|pattern| pattern.matches(&info.artifact.name)))
            .filter_map(|info| Some((uploader(info, &jobs)?.failed_job?, info.artifact.id)))
            .collect();
        reports.sort();
        let reads: Vec<_> = reports.chunk_by(|a, b| a.0 == b.0).map(|of_job| self.fetch_test_reports(of_job)).collect();
        in_parallel(reads, || self.width()).await.map(drop)
    }

    /// `reports` are one job's.
    async fn fetch_test_reports(&self, reports: &[(FailedJobId, i64)]) -> Result<()> {
        let (failed_job, hash) = (reports[0].0, scanner_hash(&self.repository.settings.scanner));
        if self.db(move |db| db.store.scans().has_test_report(failed_job, hash)).await? {
            return Ok(());
        }
        let (_slot, mut scan) = (self.downloads.acquire().await?, Scan::default());
        for (_, artifact) in reports {
            let scanner = self.repository.settings.scanner.clone();
            let parsed = match self.api.artifact_zip(*artifact).await? {
                Some(zip) => {
                    let parsed = compute(move || scanner.scan_junit_archive(zip)).await?;
                    tolerate(format!("artifact {artifact}"), parsed)?
                }
                None => None,
            };
            // A report that is gone or does not parse may hold failures, so the job's set is not known to be whole.
            scan.merge(parsed.unwrap_or(Scan { incomplete: true, ..Scan::default() }));
        }
        self.db(move |db| db.store.scans().save_test_report(failed_job, &ReadScan { scanner: hash, scan })).await
    }

    /// A log can say anything, so its word is taken only for this very head and a commit of the target.
    pub(super) async fn note_tested_bases(&self, head: &Sha) -> Result<()> {
        let (targets, mut jobs) = self.db_with(head, |db, head| db.claimed_bases(head)).await?;
        let mut bases: Vec<Sha> = jobs.iter().filter_map(|job| job.base.clone()).collect();
        bases.sort();
        bases.dedup();
        for base in bases {
            let mut is_trusted = false;
            for target in &targets {
                is_trusted = is_trusted || self.is_on_branch(target, &base).await?;
            }
            jobs.retain(|job| is_trusted || job.base.as_ref() != Some(&base));
        }
        self.db(move |db| jobs.iter().try_for_each(|job| db.store.jobs().save(db.id, db.repo, job).map(drop))).await
    }

    pub(super) async fn is_on_branch(&self, branch: &str, sha: &Sha) -> Result<bool> {
        if branch == self.repo.default_branch {
            self.list_branch(branch).await?;
        }
        let name = branch.to_owned();
        if self.db_with(sha, move |db, sha| db.store.commits().get(db.id, sha, Some(&name))).await?.is_some() {
            return Ok(true);
        }
        Ok(self.api.compare(branch, sha.as_str()).await?.is_some_and(|it| it.merge_base == *sha))
    }
}

impl Records<'_> {
    pub(super) fn merge_targets(&self, head: &Sha) -> Result<Vec<String>> {
        let mut targets = Vec::new();
        for pr in self.store.pulls().with_head(self.id, head)? {
            targets.extend(self.pull(pr)?.map(|pull| self.repo.merge_target(&pull).to_owned()));
        }
        Ok(targets)
    }

    fn jobs_if_any_failed(&self, run: &Run) -> Result<Vec<StoredJob>> {
        let mut jobs = self.store.jobs().on(self.id, &run.sha)?;
        jobs.retain(|it| it.job.run == Some(run.id) && it.job.source.is_actions());
        Ok(if jobs.iter().any(|it| has_failed(&it.job)) { jobs } else { Vec::new() })
    }

    /// The branches that a head is to be merged into, and its jobs with the bases that their logs name. Nothing
    /// once the head has been fetched whole, which includes this.
    fn claimed_bases(&self, head: &Sha) -> Result<(Vec<String>, Vec<Job>)> {
        let (mut targets, mut jobs) = (Vec::new(), Vec::new());
        if self.store.fetches().get(self.id, head)?.is_some_and(|fetch| fetch.stale) {
            targets = self.merge_targets(head)?;
        }
        if targets.is_empty() {
            return Ok((targets, jobs));
        }
        for StoredJob { job, failed_job } in self.store.jobs().on(self.id, head)? {
            let Some(failed_job) = failed_job.filter(|_| job.base.is_none() && !job.log_is_summary) else { continue };
            let checkout = self.store.scans().get(failed_job)?.and_then(|(read, _)| read.scan.checkout);
            let base = checkout.filter(|it| it.head == head.as_str()).and_then(|it| it.base.parse::<Sha>().ok());
            jobs.extend(base.filter(|base| base != head).map(|base| Job { base: Some(base), ..job }));
        }
        Ok((targets, jobs))
    }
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
