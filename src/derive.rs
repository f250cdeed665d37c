//! Joins `scan` to `store`: derives failures and follow-ups from whatever was last saved.
//!
//! The collector and the importer only save what they observed, and then call [`update`]. Changed rules need nothing
//! more: every job that was scanned under another hash is scanned again.

use anyhow::Result;
use rayon::prelude::*;

use crate::learn;
use crate::model::{Failure, FailureKind, LogCoverage, Scan, Signature};
use crate::scan::{self, LogContext, PassingLines, Scanner};
use crate::store::{FailedJobId, PackedLog, PassedJob, ReadScan, RepoId, Sources, Store};

/// Logs are held compressed, so this many fit in memory.
pub const BATCH: u32 = 32;
/// The rule for what GitHub says about the machine that ran a job.
const RUNNER_RULE: &str = "infra.runner-lost";

pub fn scanner_hash(scanner: &Scanner) -> Signature {
    Signature(scanner.hash())
}

/// All that verdicts need, for a database whose repositories all have the same rules, such as that of one history file.
pub fn update(store: &Store, scanner: &Scanner) -> Result<()> {
    store.repos().all()?.into_iter().try_for_each(|(repo, _)| update_failed_jobs(store, repo, scanner))
}

pub fn update_repo(store: &Store, repo: RepoId, scanner: &Scanner) -> Result<()> {
    loop {
        let batch = store.passing_scans().unscanned(repo, scanner_hash(scanner), BATCH)?;
        if batch.is_empty() {
            return update_failed_jobs(store, repo, scanner);
        }
        let read: Vec<_> = batch.par_iter().map(|(job, log)| read_passed(scanner, job, log)).collect();
        let save = |((job, log), read): (&(PassedJob, PackedLog), _)| {
            store.passing_scans().save(repo, job, Some(log), Some(read))
        };
        store.atomically(|| batch.iter().zip(&read).try_for_each(save))?;
    }
}

/// A stored log that no longer unpacks hides nothing.
pub fn read_passed(scanner: &Scanner, job: &PassedJob, log: &PackedLog) -> ReadScan {
    let scan = scanner.scan_passed(|| log.text(), &job.key.to_string()).unwrap_or_default();
    ReadScan { scanner: scanner_hash(scanner), scan }
}

fn update_failed_jobs(store: &Store, repo: RepoId, scanner: &Scanner) -> Result<()> {
    while let Some(batch) = Unscanned::load(store, store.scans().unscanned_in(repo, scanner_hash(scanner), BATCH)?)? {
        batch.scan(scanner).save(store)?;
    }
    update_follow_ups(store)
}

/// All that needs no scanning.
pub fn update_follow_ups(store: &Store) -> Result<()> {
    if store.derived().is_current()? { Ok(()) } else { store.derived().update(&learn::follow_ups) }
}

/// Jobs whose output has been taken from the store, so that scanning it holds up nobody there.
pub struct Unscanned(Vec<(Taken, Sources)>);

/// A job, with its version in the store when its output was taken.
struct Taken(FailedJobId, Option<i64>);

pub struct Scanned {
    scanner: Signature,
    jobs: Vec<(Taken, Derived)>,
}

struct Derived {
    read: ReadScan,
    from_log: bool,
    /// The lines that were passed over because a passing run has them too.
    passing_lines: Option<PassingLines>,
}

impl Unscanned {
    /// Nothing for no jobs.
    pub fn load(store: &Store, failed_jobs: Vec<FailedJobId>) -> Result<Option<Self>> {
        let load = |id| Ok((Taken(id, store.scans().version(id)?), store.scans().sources(id)?.unwrap_or_default()));
        let jobs: Vec<_> = failed_jobs.into_iter().map(load).collect::<Result<_>>()?;
        Ok((!jobs.is_empty()).then_some(Self(jobs)))
    }

    pub fn scan(self, scanner: &Scanner) -> Scanned {
        let jobs = self.0.into_par_iter().map(|(id, sources)| (id, read(scanner, sources))).collect();
        Scanned { scanner: scanner_hash(scanner), jobs }
    }
}

impl Scanned {
    /// Leaves out the jobs that have changed, or have been scanned by somebody else, since they were loaded.
    pub fn save(self, store: &Store) -> Result<()> {
        let current = self.scanner;
        store.atomically(|| {
            for (Taken(failed_job, version), Derived { read, from_log, passing_lines }) in self.jobs {
                if store.scans().version(failed_job)? != version {
                    continue;
                }
                passing_lines.map(|lines| store.passing_logs().save_passing_lines(failed_job, &lines)).transpose()?;
                let is_whole = from_log && read.scanner == current;
                let coverage = if is_whole { coverage(&read.scan) } else { coverage_without_log(&read.scan) };
                store.scans().save(failed_job, &read, from_log, current, coverage)?;
            }
            Ok(())
        })
    }
}

/// A job's failures from all its sources.
fn read(scanner: &Scanner, sources: Sources) -> Derived {
    let (current, name) = (scanner_hash(scanner), sources.key.to_string());
    let context = LogContext { job: Some(&name), ..LogContext::default() };
    let log_context =
        LogContext { failed_step: sources.failed_step.as_deref(), steps: &sources.steps, outline: true, ..context };
    let mut passing_lines = sources.passing_lines;
    // A stored log that no longer unpacks counts as missing.
    let from_log = match sources.from_lost_log {
        Some(mut old) if old.scanner != current => {
            mask_again(&mut old.scan);
            return Derived { read: old, from_log: true, passing_lines: None };
        }
        Some(kept) => Some(kept.scan),
        None => sources
            .log
            .and_then(|log| read_log(scanner, &log, log_context, sources.passing_log, &mut passing_lines).ok()),
    };
    let has_log = from_log.is_some();
    let mut scan = from_log.unwrap_or_default();
    if !sources.annotations.is_empty() {
        let mut noted = scanner.scan_log(sources.annotations.join("\n").as_bytes(), context).unwrap_or_default();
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
    // A report names its own failures, so they stand under any rules.
    if let Some(report) = sources.test_report {
        scan.merge(report.scan);
    }
    // A runner that is lost leaves its log in mid-step, and is the whole story.
    scan.incomplete |= scan.is_cut_off && scan.failures.iter().all(|failure| failure.rule != RUNNER_RULE);
    let names = sources.failed_step.as_deref().or(scan.failed_step.as_deref()).into_iter().chain([&*sources.key.name]);
    scan.awaited = scan::awaited(&scan.failures, names);
    Derived { read: ReadScan { scanner: current, scan }, from_log: has_log, passing_lines }
}

/// The log has expired, and an earlier version knew fewer secrets.
fn mask_again(scan: &mut Scan) {
    for Failure { text, context, report, message, command, .. } in scan.failures.iter_mut().chain(&mut scan.flakes) {
        let texts = [text].into_iter().chain(context).chain(report).chain(message).chain(command);
        texts.for_each(|text| *text = crate::sanitize::clean_text(text));
    }
}

/// A log that no rule explains is read again beside a passing run. `passing_lines` gets the lines that the two share.
fn read_log(
    scanner: &Scanner,
    log: &PackedLog,
    context: LogContext,
    passing: Option<PackedLog>,
    passing_lines: &mut Option<PassingLines>,
) -> std::io::Result<Scan> {
    let scan = scanner.scan_log(log.clone().unpack(), context)?;
    if scan.failures.iter().any(Failure::is_recognised) {
        return Ok(scan);
    }
    if let Some(passing) = passing.and_then(|passing| scanner.passing_lines(passing.unpack()).ok()) {
        *passing_lines = Some(scanner.shared_lines(log.clone().unpack(), &passing)?);
    }
    match passing_lines.as_ref() {
        None => Ok(scan),
        passing_lines => scanner.scan_log(log.clone().unpack(), LogContext { passing_lines, ..context }),
    }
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
