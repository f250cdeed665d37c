//! Jobs that fail, or are cancelled, only because others failed.
//!
//! A gate is a short job that starts after the failed ones end, and whose failed step runs no check and makes no
//! complaint of its own. Its name is no evidence.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::context::JobContext;
use super::current::current_jobs;
use crate::model::{Execution, Facts, FailedJob, FailureTopic, JobId, Policy, State, has_word, words};

fn is_listed(policy: &Policy, job: &Execution) -> bool {
    policy.gates.iter().any(|pattern| pattern.matches_job(&job.key))
}

fn is_short(policy: &Policy, job: &Execution) -> bool {
    job.duration().is_some_and(|length| length <= policy.gate_max_duration)
}

/// Such a job follows the one that should have made the artifact, however long it ran.
pub fn lacks_an_artifact(failed: &FailedJob) -> bool {
    let failures = &failed.scan.failures;
    !failures.is_empty() && failures.iter().all(|failure| failure.is_about(FailureTopic::MissingArtifact))
}

/// The jobs whose failure could have made this one fail, if it is a gate.
pub fn possible_causes(facts: &Facts, policy: &Policy, gate: &Execution) -> Vec<Arc<Execution>> {
    let failed = facts.failed_jobs.iter().find(|it| it.job.id == gate.id && it.job.key == gate.key);
    if is_listed(policy, gate) || is_short(policy, gate) || failed.is_some_and(lacks_an_artifact) {
        causes(&current_jobs(facts), policy, gate)
    } else {
        Vec::new()
    }
}

/// Whether a job of an earlier attempt, whose log is not at hand, seems only to have reported on others.
pub fn seems_to_have_followed(facts: &Facts, policy: &Policy, job: &Execution) -> bool {
    let came_first = |other: &Arc<Execution>| {
        (other.run, other.attempt, other.state) == (job.run, job.attempt, State::Failed)
            && other.completed_at <= job.started_at
    };
    is_listed(policy, job) || (is_short(policy, job) && job.families.is_empty() && facts.jobs.iter().any(came_first))
}

fn causes(current: &[Arc<Execution>], policy: &Policy, gate: &Execution) -> Vec<Arc<Execution>> {
    // A listed gate may wait for the others while it runs, and from another workflow.
    let listed = is_listed(policy, gate);
    let came_first = |job: &&Arc<Execution>| {
        let in_time = if listed { job.completed_at <= gate.completed_at } else { job.completed_at <= gate.started_at };
        matches!(job.state, State::Failed | State::Cancelled) && in_time && job.completed_at < gate.completed_at
    };
    let same_run = |job: &Arc<Execution>| job.run == gate.run && job.key.workflow == gate.key.workflow;
    let (near, far): (Vec<_>, Vec<_>) = current.iter().filter(came_first).cloned().partition(same_run);
    if near.is_empty() && listed { far } else { near }
}

/// If the job is a gate, the jobs that it reports on; they may be none. Its own text is the same whatever failed, so
/// it is never compared with anything.
pub fn gate_causes(cx: JobContext) -> Option<Vec<Arc<Execution>>> {
    let (failed, listed) = (cx.failed, is_listed(cx.policy, &cx.failed.job));
    if lacks_an_artifact(failed) {
        return Some(causes(&cx.commit.current, cx.policy, &failed.job));
    }
    let has_own_cause = failed.scan.failures.iter().any(|failure| failure.is_recognised());
    if !failed.has_log || failed.timed_out() || has_own_cause || !(listed || is_short(cx.policy, &failed.job)) {
        return None;
    }
    let causes = causes(&cx.commit.current, cx.policy, &failed.job);
    let only_reports = failed.scan.failures.iter().all(|failure| {
        let names_a_cause = |line: &String| causes.iter().any(|job| gives_result_of(line, job));
        (failure.is_about(FailureTopic::OtherJobs) && !failed.scan.incomplete)
            || failure.stated_results.iter().any(names_a_cause)
    });
    (listed || (only_reports && !failed.scan.failures.is_empty())).then_some(causes)
}

/// Whether a stated result is under a job's name, as in `test: failure` or `job test failed`.
fn gives_result_of(line: &str, job: &Execution) -> bool {
    let name = job.key.matrix();
    let is_terse = words(line).count() <= words(name).count() + 6;
    is_terse && words(name).all(|word| has_word(line, &[word]))
}

/// A run, its workflow, and one of its matrices or else all its jobs.
type Group<'a> = (Option<i64>, &'a str, Option<&'a str>);

/// The failed jobs of a commit, to find those that made fail-fast cancel a leg.
pub struct FailFast<'a>(FxHashMap<Group<'a>, Vec<&'a Execution>>);

impl<'a> FailFast<'a> {
    pub fn new(failed: impl Iterator<Item = &'a Execution>) -> Self {
        let mut index = FxHashMap::<_, Vec<_>>::default();
        for job in failed {
            for matrix in [Some(job.key.matrix()), None] {
                index.entry((job.run, job.key.workflow.as_str(), matrix)).or_default().push(job);
            }
        }
        Self(index)
    }

    pub fn causes(&self, cancelled: &'a Execution) -> Vec<JobId> {
        let of = |matrix| self.0.get(&(cancelled.run, cancelled.key.workflow.as_str(), matrix));
        match of(Some(cancelled.key.matrix())) {
            Some(legs) => legs.iter().map(|job| job.id).collect(),
            // Legs can have names of their own.
            None => of(None)
                .into_iter()
                .flatten()
                .filter(|it| it.completed_at <= cancelled.completed_at)
                .map(|it| it.id)
                .collect(),
        }
    }
}
