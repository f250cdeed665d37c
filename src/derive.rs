//! Joins `scan` to `store`: derives failures and follow-ups from whatever was last saved.
//!
//! The collector and the importer only save what they observed, and then call [`update`]. Changed rules need nothing
//! more: every job that was scanned under another hash is scanned again.

use anyhow::Result;
use rayon::prelude::*;

use crate::learn;
use crate::model::{Failure, FailureKind, LogCoverage, Scan, Signature};
use crate::scan::Scanner;
use crate::store::{ReadScan, Sources, Store};

/// Logs are held compressed, so this many fit in memory.
const BATCH: u32 = 32;
/// The rule for what GitHub says about the machine that ran a job.
const RUNNER_RULE: &str = "infra.runner-lost";

pub fn scanner_hash(scanner: &Scanner) -> Signature {
    Signature(scanner.hash())
}

pub fn update(store: &Store, scanner: &Scanner) -> Result<()> {
    let current = scanner_hash(scanner);
    loop {
        let failed_jobs = store.scans().unscanned(current, BATCH)?;
        if failed_jobs.is_empty() {
            break;
        }
        let sources =
            failed_jobs.iter().map(|failed_job| store.scans().sources(*failed_job)).collect::<Result<Vec<_>>>()?;
        let scans: Vec<_> = sources.into_par_iter().map(|sources| read(scanner, sources.unwrap_or_default())).collect();
        store.atomically(|| {
            for (failed_job, (read, from_log)) in failed_jobs.into_iter().zip(scans) {
                let coverage = if from_log && read.scanner == current {
                    coverage(&read.scan)
                } else {
                    coverage_without_log(&read.scan)
                };
                store.scans().save(failed_job, &read, from_log, current, coverage)?;
            }
            Ok(())
        })?;
    }
    if store.derived().is_current()? { Ok(()) } else { store.derived().update(&learn::follow_ups) }
}

/// A job's failures from all its sources, and whether its log was one of them.
fn read(scanner: &Scanner, sources: Sources) -> (ReadScan, bool) {
    let (current, name) = (scanner_hash(scanner), sources.key.to_string());
    // A stored log that no longer unpacks counts as missing.
    let from_log = match sources.from_lost_log {
        Some(old) if old.scanner != current => return (old, true),
        Some(kept) => Some(kept.scan),
        None => sources.log.and_then(|log| scanner.scan_log(log.unpack(), Some(&name)).ok()),
    };
    let has_log = from_log.is_some();
    let mut scan = from_log.unwrap_or_default();
    if !sources.annotations.is_empty() {
        let mut noted = scanner.scan_log(sources.annotations.join("\n").as_bytes(), Some(&name)).unwrap_or_default();
        if has_log {
            // Annotations repeat the log's error lines, those of steps that were allowed to fail too. Only what
            // GitHub says about the runner is news.
            noted.failures.retain(|failure| failure.rule == RUNNER_RULE);
            noted.incomplete = false;
        }
        scan.merge(Scan { failures: noted.failures, incomplete: noted.incomplete, ..Scan::default() });
    }
    if sources.log_is_summary {
        scan.failures
            .iter_mut()
            .filter(|it| it.kind == FailureKind::Guess)
            .for_each(|it| it.kind = FailureKind::Generic);
    }
    if let Some(report) = sources.test_report.filter(|report| report.scanner == current) {
        scan.merge(report.scan);
    }
    (ReadScan { scanner: current, scan }, has_log)
}

fn coverage(scan: &Scan) -> LogCoverage {
    let all = |holds: fn(&Failure) -> bool| scan.failures.iter().all(holds);
    if all(|failure| !failure.is_comparable()) {
        LogCoverage::Nothing
    } else if scan.incomplete || !all(Failure::is_comparable) {
        LogCoverage::Partial
    } else if all(|failure| failure.kind == FailureKind::Infra) {
        LogCoverage::Infra
    } else if all(|failure| matches!(failure.kind, FailureKind::Build | FailureKind::Setup | FailureKind::Infra)) {
        LogCoverage::NotBuilt
    } else if scan.stopped_early {
        LogCoverage::StoppedEarly
    } else {
        LogCoverage::Whole
    }
}

/// Annotations hold at most ten errors a step, so without the log they are never the whole story.
fn coverage_without_log(scan: &Scan) -> LogCoverage {
    match coverage(scan) {
        LogCoverage::Whole | LogCoverage::StoppedEarly | LogCoverage::NotBuilt => LogCoverage::Partial,
        other => other,
    }
}
