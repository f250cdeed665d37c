//! The one way in for what a failed job left behind, whichever system ran it: its log, its test reports, and the base
//! that it tested. A system only says how to ask for them.

use std::io::{Read, Seek};

use anyhow::Result;

use super::tested_base::{note_tested_bases, trusted_base};
use crate::ci::{Log, TestResults};
use crate::derive::scanner_hash;
use crate::model::{Gap, Job, Scan, Sha, Span};
use crate::scan::{Scanner, is_report};
use crate::store::{FailedJobId, PackedLog, ReadScan};
use crate::sync::concurrency::compute;
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::patience::NOT_YET;
use crate::sync::records::Records;
use crate::sync::scanning::scan_saved;

/// What a system answered when asked for a log or for test reports.
pub enum Fetched<T> {
    Read(T),
    /// There is none, or it was not asked for.
    None,
    Missing(Missing),
}

pub struct Missing {
    /// For how long after the job's end it is worth asking again. Nothing for no limit.
    pub patience: Option<Span>,
    /// What to tell a reader of the job.
    pub cause: Option<String>,
    /// What it costs the commit's completeness.
    pub gap: Option<Gap>,
}

pub struct Reports {
    pub results: TestResults,
    /// The config names them as reports, so one that is none is damaged.
    pub are_named: bool,
}

#[derive(Default)]
pub struct Outstanding {
    /// Some of the job's output is still to come.
    pub is_awaited: bool,
    pub gap: Option<Gap>,
}

impl Outstanding {
    fn add(&mut self, missing: &Missing, age: Span) {
        self.is_awaited |= missing.patience.is_none_or(|patience| age < patience);
        self.gap = self.gap.or(missing.gap);
    }
}

/// Fetches and saves one job's output. The commit's lock must be held, and [`finish_output`] must follow.
pub async fn fetch_job_output(
    c: &SyncContext,
    (stored, failed_job): (&Job, FailedJobId),
    log: impl Future<Output = Result<Fetched<Log>>>,
    reports: impl Future<Output = Result<Fetched<Reports>>>,
) -> Result<Outstanding> {
    let (mut job, mut outstanding) = (stored.clone(), Outstanding::default());
    let (age, mut packed, mut report) = (c.now() - job.completed_at.unwrap_or_default(), None, None::<Scan>);
    match log.await? {
        Fetched::Read(log) => {
            job.base = job.base.take().or(trusted_base(c, &job.sha, log.tested.as_ref()).await?);
            (job.log_error, job.skipped_checks) = (None, job.skipped_checks || log.skipped_checks);
            report = log.is_partial.then(incomplete);
            packed = Some(compute(|| PackedLog::pack(log.text)).await??);
        }
        Fetched::None => {}
        Fetched::Missing(missing) => {
            outstanding.add(&missing, age);
            // Being put off is no news about a system whose trouble is known.
            job.log_error = job.log_error.filter(|_| missing.cause.as_deref() == Some(NOT_YET)).or(missing.cause);
        }
    }
    match reports.await? {
        Fetched::Read(reports) => {
            let scanner = c.settings.scanner.clone();
            report.get_or_insert_default().merge(compute(move || scan_reports(&scanner, reports)).await??);
        }
        Fetched::None => {}
        Fetched::Missing(missing) => {
            outstanding.add(&missing, age);
            report.get_or_insert_default().incomplete = true;
            job.log_error = job.log_error.or(missing.cause);
        }
    }
    let has_changed = job != *stored;
    if has_changed || packed.is_some() || report.is_some() {
        let save = move |db: &Records| {
            freshness::note_partly_fetched(db, &job.sha)?;
            if has_changed {
                db.store.jobs().save(db.id, db.repo, &job)?;
            }
            packed.iter().try_for_each(|log| db.store.logs().save(failed_job, log))?;
            let report = report.map(|scan| ReadScan { scanner: scanner_hash(&db.settings.scanner), scan });
            report.iter().try_for_each(|report| db.store.scans().save_test_report(failed_job, report))
        };
        c.db(|db| db.store.atomically(|| save(db))).await?;
    }
    Ok(outstanding)
}

/// Scans what has been saved, even after an error in `fetched`, and takes the bases that the logs name.
pub async fn finish_output<T>(c: &SyncContext, sha: &Sha, fetched: Result<T>) -> Result<T> {
    scan_saved(c, Some(sha)).await?;
    let fetched = fetched?;
    note_tested_bases(c, sha).await.map(|()| fetched)
}

fn incomplete() -> Scan {
    Scan { incomplete: true, ..Scan::default() }
}

/// A report that is gone or does not parse may hold failures, so the job's set is then not known to be whole.
fn scan_reports(scanner: &Scanner, Reports { results, are_named }: Reports) -> Result<Scan> {
    let mut scan = Scan { incomplete: results.is_partial, ..Scan::default() };
    for mut file in results.reports {
        let mut start = Vec::new();
        file.by_ref().take(64 << 10).read_to_end(&mut start)?;
        file.rewind()?;
        if start.starts_with(b"PK") {
            scan.merge(scanner.scan_junit_archive(file).unwrap_or_else(|_| incomplete()));
        } else if is_report(&start) {
            scan.merge(scanner.scan_junit(file).unwrap_or_else(|_| incomplete()));
        } else {
            scan.incomplete |= are_named;
        }
    }
    Ok(scan)
}
