//! Facts in, verdicts out. No network, database, clock or prose.
//!
//! Start at `checks`, which lists every check in order. A job is excused only when each of its failures is, and
//! missing evidence gives `unknown`.

mod baseline;
mod blame;
mod checks;
mod current;
mod decision;
mod flakes;
mod gates;
mod infra;
mod inputs;
mod learned;
#[cfg(test)]
mod tests;
mod waivers;

use std::sync::Arc;

pub use current::current_jobs;
pub use gates::possible_causes;

use crate::model::{Class, CommitVerdict, Execution, Facts, FailedJob, FailureKind, JobId, JobVerdict, Policy, Reason};
use crate::model::{Scan, State, Time};

/// One failed job, with all that may be known about it.
#[derive(Clone, Copy)]
struct JobContext<'a> {
    facts: &'a Facts,
    policy: &'a Policy,
    failed: &'a FailedJob,
    /// The jobs that count on its commit.
    current: &'a [Arc<Execution>],
}

/// The verdict on a commit. `facts` must hold a case for each current job that ended badly.
pub fn commit(facts: &Facts, policy: &Policy) -> CommitVerdict {
    let current = current_jobs(facts);
    let unsuccessful = current.iter().filter(|job| !matches!(job.state, State::Passed | State::Skipped));
    let mut jobs: Vec<JobVerdict> = unsuccessful.map(|job| verdict(facts, policy, &current, job)).collect();
    jobs.extend(current::jobless_runs(facts));
    jobs.sort_by(|a, b| {
        (a.job.state, a.class, &a.job.key, a.job.id).cmp(&(b.job.state, b.class, &b.job.key, b.job.id))
    });
    for verdict in &mut jobs {
        verdict.required = facts.required_checks.contains(&verdict.job.key.name);
    }
    decision::conclude(facts, policy, &current, jobs)
}

/// The verdict on a commit if the jobs that had ended badly by `moment`, and the gates behind them, did not count.
pub fn setting_aside(facts: &Facts, policy: &Policy, verdict: &CommitVerdict, moment: Time) -> CommitVerdict {
    let ended_by_then = |it: &JobVerdict| {
        matches!(it.job.state, State::Failed | State::Cancelled) && it.job.completed_at.is_some_and(|end| end <= moment)
    };
    let is_aside = |id: &JobId| verdict.jobs.iter().any(|it| it.job.id == *id && ended_by_then(it));
    let only_follows = |it: &JobVerdict| {
        it.job.state == State::Failed && !it.caused_by.is_empty() && it.caused_by.iter().all(is_aside)
    };
    let (aside, rest): (Vec<_>, Vec<_>) =
        verdict.jobs.iter().cloned().partition(|it| ended_by_then(it) || only_follows(it));
    let as_passed = |job: Arc<Execution>| match aside.iter().any(|it| Arc::ptr_eq(&it.job, &job)) {
        true => Arc::new(Execution { state: State::Passed, ..Execution::clone(&job) }),
        false => job,
    };
    let current: Vec<_> = current_jobs(facts).into_iter().map(as_passed).collect();
    decision::conclude(facts, policy, &current, rest)
}

/// The verdict on one job, current or not. `facts` must hold its case and those of its [`possible_causes`].
pub fn job(facts: &Facts, policy: &Policy, job: &Arc<Execution>) -> JobVerdict {
    verdict(facts, policy, &current_jobs(facts), job)
}

/// The class of a log with no history behind it.
pub fn log_class(scan: &Scan) -> Class {
    let all = |kinds: &[FailureKind]| scan.failures.iter().all(|failure| kinds.contains(&failure.kind));
    if all(&[FailureKind::Generic]) {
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

fn verdict(facts: &Facts, policy: &Policy, current: &[Arc<Execution>], job: &Arc<Execution>) -> JobVerdict {
    let Some(failed) = failed_job_of(facts, job) else { return JobVerdict::unjudged(job.clone()) };
    let cx = JobContext { facts, policy, failed, current };
    match job.state {
        State::Failed => checks::judge(cx),
        _ => JobVerdict { caused_by: gates::fail_fast_causes(cx), ..JobVerdict::unjudged(job.clone()) },
    }
}

fn failed_job_of<'a>(facts: &'a Facts, job: &Execution) -> Option<&'a FailedJob> {
    facts.failed_jobs.iter().find(|failed| failed.job.id == job.id && failed.job.key == job.key)
}

impl JobVerdict {
    /// For a job that did not fail, or of which nothing is known.
    fn unjudged(job: Arc<Execution>) -> Self {
        let failed = job.state == State::Failed;
        Self {
            job,
            class: failed.then_some(Class::Unknown),
            reason: failed.then_some(Reason::NoLog),
            evidence: Vec::new(),
            caused_by: Vec::new(),
            failures: Vec::new(),
            flakes: Vec::new(),
            required: false,
            assessment: None,
        }
    }
}
