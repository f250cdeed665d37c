//! Facts in, verdicts out. No network, database, clock or prose.
//!
//! Start at `checks`, which lists every check in order. A job is excused only when each of its failures is, and
//! missing evidence gives `unknown`. Whether the commit may merge is decided in `proof`.

mod absence;
mod baseline;
mod blame;
mod change;
mod checks;
mod circumstances;
mod context;
mod current;
mod decision;
mod files;
mod flake_record;
mod flakes;
mod frequency;
mod gates;
mod infra;
mod inputs;
mod last_lines;
mod learned;
mod neighbours;
mod outages;
mod peers;
mod proof;
mod reach;
mod relands;
mod reruns;
mod steadiness;
#[cfg(test)]
mod tests;
mod values;
mod waivers;
mod witnesses;
mod work;
mod wrapped;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use context::CommitContext;
pub use current::{current_jobs, stands_for};
pub use files::ChangedFiles;
pub use flake_record::flake_record;
pub use flakes::is_chance;
pub use gates::possible_causes;
pub use wrapped::wrapped;

use crate::model::{
    Class, CommitVerdict, Execution, Facts, Failure, FailureKind, JobVerdict, Policy, Scan, State, Time,
};

/// The verdict on a commit. `facts.failed_jobs` must hold each current job that failed or was cancelled.
pub fn commit(facts: &Facts, policy: &Policy) -> CommitVerdict {
    let commit = CommitContext::new(facts, policy, current_jobs(facts));
    let unsuccessful = commit.current.iter().filter(|job| !matches!(job.state, State::Passed | State::Skipped));
    let mut jobs = checks::judge_all(&commit, unsuccessful);
    jobs.extend(current::jobless_runs(facts, policy));
    jobs.sort_by(|a, b| {
        (a.job.state, a.class, &a.job.key, a.job.id).cmp(&(b.job.state, b.class, &b.job.key, b.job.id))
    });
    for verdict in &mut jobs {
        verdict.required = facts.required_checks.iter().any(|name| verdict.job.reports_as(name));
    }
    decision::conclude(&commit, jobs)
}

/// The verdict on a commit if the jobs that had ended badly by `moment`, and the gates behind them, did not count.
pub fn setting_aside(facts: &Facts, policy: &Policy, verdict: &CommitVerdict, moment: Time) -> CommitVerdict {
    let ended_by_then = |it: &JobVerdict| {
        matches!(it.job.state, State::Failed | State::Cancelled) && it.job.completed_at.is_some_and(|end| end <= moment)
    };
    let ended: FxHashSet<_> = verdict.jobs.iter().filter(|it| ended_by_then(it)).map(|it| it.job.id).collect();
    let only_follows = |it: &JobVerdict| {
        it.job.state == State::Failed && !it.caused_by.is_empty() && it.caused_by.iter().all(|id| ended.contains(id))
    };
    let (aside, rest): (Vec<_>, Vec<_>) =
        verdict.jobs.iter().cloned().partition(|it| ended_by_then(it) || only_follows(it));
    let aside: FxHashSet<_> = aside.iter().map(|it| (it.job.id, &it.job.key)).collect();
    let as_passed = |job: Arc<Execution>| match aside.contains(&(job.id, &job.key)) {
        true => Arc::new(Execution { state: State::Passed, ..Execution::clone(&job) }),
        false => job,
    };
    let current = current_jobs(facts).into_iter().map(as_passed).collect();
    decision::conclude(&CommitContext::new(facts, policy, current), rest)
}

/// The verdict on one job, current or not. `facts.failed_jobs` must hold it and its [`possible_causes`].
pub fn job(facts: &Facts, policy: &Policy, job: &Arc<Execution>) -> JobVerdict {
    let commit = CommitContext::new(facts, policy, current_jobs(facts));
    let others = facts.failed_jobs.iter().map(|failed| &failed.job).filter(|other| !Arc::ptr_eq(other, job));
    checks::judge_all(&commit, [job].into_iter().chain(others)).swap_remove(0)
}

/// The verdict on each of `facts.failed_jobs`, current or not. A gate gets its reason, but its class only if the jobs
/// behind it are among them.
pub fn failed_jobs(facts: &Facts, policy: &Policy) -> Vec<JobVerdict> {
    let commit = CommitContext::new(facts, policy, current_jobs(facts));
    checks::judge_all(&commit, facts.failed_jobs.iter().map(|failed| &failed.job))
}

/// The class of a log with no history behind it.
pub fn log_class(scan: &Scan) -> Class {
    let all = |kinds: &[FailureKind]| scan.failures.iter().all(|failure| kinds.contains(&failure.kind));
    if scan.failures.iter().all(Failure::is_generic) {
        Class::Unknown
    } else if !all(&[FailureKind::Infra, FailureKind::Flaky]) {
        Class::Real
    } else if scan.incomplete {
        Class::Unknown
    } else if all(&[FailureKind::Infra]) {
        Class::Infra
    } else {
        Class::Flaky
    }
}
