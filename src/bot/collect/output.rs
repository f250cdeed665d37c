//! Fetches what failed jobs left behind: logs, artifacts, and the test reports among them.

use anyhow::Result;

use super::{Collector, tolerate};
use crate::derive::scanner_hash;
use crate::github::{self, ArtifactInfo};
use crate::model::{Run, Scan, Sha, Span, State, words};
use crate::store::{PackedLog, ReadScan, StoredJob};

/// A log that has not appeared this long after its job ended never will.
const LOG_PATIENCE: Span = Span::HOUR.times(2);

impl Collector<'_> {
    /// Returns whether every log that GitHub has was fetched.
    pub(super) async fn fetch_logs(&self, sha: &Sha) -> Result<bool> {
        let mut complete = true;
        for awaited in self.store.logs().awaited(self.id, sha)? {
            let overdue = self.now() - awaited.at > LOG_PATIENCE;
            match self.api.log(awaited.job).await {
                Ok(Some(log)) => {
                    let log = PackedLog::pack(log)?;
                    self.store.atomically(|| {
                        self.store.logs().save(awaited.failed_job, &log)?;
                        self.store.fetches().note_stale(self.id, sha)
                    })?;
                }
                Ok(None) => self.store.logs().set_awaited(awaited.failed_job, !overdue)?,
                Err(error) if error.stops_everything() => return Err(error.into()),
                Err(error) => {
                    tracing::warn!(repo = %self.repo.name, job = %awaited.job, "no log: {error}");
                    let worth_another_try =
                        matches!(error, github::Error::NoAnswer { .. } | github::Error::TooSlow { .. });
                    self.store.logs().set_awaited(awaited.failed_job, worth_another_try)?;
                    complete &= !worth_another_try;
                }
            }
        }
        Ok(complete)
    }

    /// Lists the artifacts of a run in which a job failed, and reads the test reports among them.
    /// Returns whether that all worked.
    pub(super) async fn fetch_artifacts(&self, run: &Run) -> Result<bool> {
        let patterns = &self.config.poll.junit_artifacts;
        if run.conclusion.is_none() && patterns.is_empty() {
            return Ok(true);
        }
        let mut jobs = self.store.jobs().on(self.id, &run.sha)?;
        jobs.retain(|it| it.job.run == Some(run.id) && it.job.source.is_actions());
        if !jobs.iter().any(has_failed) {
            return Ok(true);
        }
        let Some(artifacts) = tolerate("no artifacts", self.api.artifacts(run).await.map_err(Into::into))? else {
            return Ok(false);
        };
        artifacts.iter().try_for_each(|info| self.store.jobs().save_artifact(self.id, &info.artifact))?;

        let (scanner, mut complete) = (&self.settings().scanner, true);
        for (job, failed_job) in jobs.iter().filter(|it| has_failed(it)).filter_map(|it| Some((it, it.failed_job?))) {
            let is_own_report = |info: &&ArtifactInfo| {
                patterns.iter().any(|pattern| pattern.matches(&info.artifact.name))
                    && uploader(info, &jobs).is_some_and(|it| it.job.id == job.job.id)
            };
            let reports: Vec<&ArtifactInfo> = artifacts.iter().filter(is_own_report).collect();
            if reports.is_empty() || self.store.scans().has_test_report(failed_job, scanner_hash(scanner))? {
                continue;
            }
            let read = async {
                let mut scan = Scan::default();
                for info in reports {
                    let Some(zip) = self.api.artifact_zip(info.artifact.id).await? else { continue };
                    // A report that does not parse may hold failures, so the job's set is not known to be whole.
                    let parsed =
                        tolerate(format_args!("artifact {}", info.artifact.id), scanner.scan_junit_archive(zip))?;
                    scan.merge(parsed.unwrap_or(Scan { incomplete: true, ..Scan::default() }));
                }
                self.store.scans().save_test_report(failed_job, &ReadScan { scanner: scanner_hash(scanner), scan })
            };
            complete &= tolerate("no test report", read.await)?.is_some();
        }
        Ok(complete)
    }
}

fn has_failed(stored: &StoredJob) -> bool {
    State::of(stored.job.conclusion, &stored.job.annotations) == State::Failed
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
    likeliest.retain(|it| has_failed(it));
    if let [only] = likeliest[..] { Some(only) } else { None }
}
