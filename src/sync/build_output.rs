//! Fetches what a build's failed jobs left behind: logs, test results, and the base that they tested.

use std::collections::HashMap;
use std::io::{Read, Seek};

use anyhow::Result;

use super::build_record::Builds;
use super::collector::Collector;
use super::patience::NOT_YET;
use super::records::Records;
use crate::ci::{Build, BuildJob, Located, TestResults, Tested, TroubleKind, Visit};
use crate::derive::scanner_hash;
use crate::model::{Job, JobId, Scan, Sha, Span};
use crate::scan::{Scanner, is_report};
use crate::store::{PackedLog, ReadScan};
use crate::sync::concurrency::{compute, in_parallel};

/// A system may report a job a little before it has filed its log.
const LOG_PATIENCE: Span = Span::MINUTE.times(10);
const JOBS_AT_ONCE: usize = 4;

/// What has been fetched about one job.
struct Output {
    job: Job,
    log: Option<PackedLog>,
    report: Scan,
}

struct Source<'a> {
    link: &'a Located,
    visit: &'a Visit,
    build: &'a Build,
}

impl Collector {
    /// `jobs` are the build's as they are stored. Returns those whose output is still to come.
    pub(super) async fn fetch_build_output(
        &self,
        link: &Located,
        visit: &Visit,
        build: &Build,
        jobs: &[Job],
        stored: &Builds,
    ) -> Result<Vec<JobId>> {
        let by_id: HashMap<JobId, &Job> = jobs.iter().map(|job| (job.id, job)).collect();
        let failed = build.jobs.iter().filter(|own| own.outcome.is_failure());
        let mut wanted: Vec<(&BuildJob, &Job)> =
            failed.filter_map(|own| Some((own, *by_id.get(&visit.id_of(own))?))).collect();
        wanted.retain(|(_, job)| !stored.has_output_of(job.id));
        let Some(sha) = wanted.first().map(|(_, job)| &job.sha) else { return Ok(Vec::new()) };
        let (base, source) = (self.trusted_base(sha, build.tested.as_ref()).await?, Source { link, visit, build });
        let with_base = |job: &Job| Job { base: job.base.clone().or(base.clone()), ..job.clone() };
        let fetches: Vec<_> =
            wanted.iter().map(|(own, job)| self.fetch_job_output(&source, own, with_base(job))).collect();
        let awaited = in_parallel(fetches, || JOBS_AT_ONCE).await;
        // Even after an error, so that nothing saved stays unscanned.
        self.scan(Some(sha)).await?;
        self.note_tested_bases(sha).await?;
        let mut awaited: Vec<JobId> = awaited?.into_iter().flatten().collect();
        awaited.sort();
        Ok(awaited)
    }

    /// Gives the job's id if something is still to come.
    async fn fetch_job_output(&self, source: &Source<'_>, own: &BuildJob, mut job: Job) -> Result<Option<JobId>> {
        let (Source { link, visit, build }, put_off, sha) = (source, &self.fetched.put_off, job.sha.clone());
        let (mut log, mut report, mut is_awaited) = (None, Scan::default(), false);
        match put_off.ask(self.patience, link, &sha, visit.log(own)).await {
            Ok(found) => {
                job.base = job.base.take().or(self.trusted_base(&sha, found.tested.as_ref()).await?);
                (job.log_error, report.incomplete) = (None, found.is_partial);
                job.skipped_checks |= found.skipped_checks;
                log = Some(compute(|| PackedLog::pack(found.text)).await??);
            }
            Err(trouble) => {
                let is_recent = job.completed_at.is_some_and(|at| self.now() - at < LOG_PATIENCE);
                is_awaited = !trouble.is_final() || (trouble.kind == TroubleKind::Gone && is_recent);
                job.log_error = job.log_error.filter(|_| trouble.cause == NOT_YET).or(Some(trouble.cause));
            }
        }
        match put_off.ask(self.patience, link, &sha, visit.test_results(build, own)).await {
            Ok(results) => {
                let scanner = self.repository.settings.scanner.clone();
                report.merge(compute(move || read_results(&scanner, results)).await??);
            }
            // Most jobs have none, and a token may be meant for logs alone.
            Err(trouble) if matches!(trouble.kind, TroubleKind::Gone | TroubleKind::Denied) => {}
            Err(trouble) => {
                (report.incomplete, is_awaited) = (true, is_awaited || !trouble.is_final());
                job.log_error.get_or_insert(trouble.cause);
            }
        }
        let (id, output) = (job.id, Output { job, log, report });
        self.db(move |db| db.store.atomically(|| db.save_output(output))).await?;
        Ok(is_awaited.then_some(id))
    }

    /// A system, a status or a log can name any commit, so only one of the pull request's target is believed.
    async fn trusted_base(&self, head: &Sha, claim: Option<&Tested>) -> Result<Option<Sha>> {
        let Some(claim) = claim else { return Ok(None) };
        for target in self.db_with(head, |db, head| db.merge_targets(head)).await? {
            let base = match claim {
                Tested::Base(base) => self.is_on_branch(&target, base).await?.then(|| base.clone()),
                Tested::Merge(merge) => self.api.compare(&target, merge.as_str()).await?.map(|it| it.merge_base),
            };
            if let Some(base) = base.filter(|base| base != head) {
                return Ok(Some(base));
            }
        }
        Ok(None)
    }
}

/// A report that does not parse may hold failures, so the job's set is then not known to be whole.
fn read_results(scanner: &Scanner, results: TestResults) -> Result<Scan> {
    let mut scan = Scan { incomplete: results.is_partial, ..Scan::default() };
    for mut file in results.reports {
        let mut start = Vec::new();
        file.by_ref().take(64 << 10).read_to_end(&mut start)?;
        file.rewind()?;
        if is_report(&start) {
            scan.merge(scanner.scan_junit(file).unwrap_or(Scan { incomplete: true, ..Scan::default() }));
        }
    }
    Ok(scan)
}

impl Records<'_> {
    fn save_output(&self, Output { job, log, report }: Output) -> Result<()> {
        self.store.fetches().note_stale(self.id, &job.sha)?;
        let Some(failed_job) = self.store.jobs().save(self.id, self.repo, &job)? else { return Ok(()) };
        log.iter().try_for_each(|log| self.store.logs().save(failed_job, log))?;
        self.store
            .scans()
            .save_test_report(failed_job, &ReadScan { scanner: scanner_hash(&self.settings.scanner), scan: report })
    }
}
