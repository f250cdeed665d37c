//! Jobs that fail, or are cancelled, only because others failed.

use std::sync::Arc;

use super::{JobContext, checks, current_jobs, failed_job_of};
use crate::model::{Class, Execution, Facts, Failure, JobId, Policy, State};

const GATE_WORDS: [&str; 26] = [
    "alls",
    "gate",
    "gatekeeper",
    "required",
    "success",
    "successful",
    "succeeded",
    "passed",
    "pass",
    "green",
    "ok",
    "status",
    "result",
    "results",
    "conclusion",
    "summary",
    "done",
    "complete",
    "completed",
    "finish",
    "finished",
    "final",
    "finalize",
    "aggregate",
    "rollup",
    "mergeable",
];

fn is_listed(policy: &Policy, job: &Execution) -> bool {
    policy.gates.iter().any(|pattern| pattern.matches_job(&job.key))
}

fn looks_like_a_gate(policy: &Policy, job: &Execution) -> bool {
    let name = job.key.name.as_str();
    let mut words = name.split('(').next().unwrap_or(name).split(|c: char| !c.is_alphanumeric());
    let named = words.any(|word| GATE_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
        || ["ci", "check", "checks"].iter().any(|known| name.eq_ignore_ascii_case(known))
        // "all checks" reports on others; "build all" does work of its own.
        || name.to_lowercase().split(|c: char| !c.is_alphanumeric()).find(|word| *word != "ci") == Some("all");
    is_listed(policy, job) || (named && job.duration().is_some_and(|length| length <= policy.gate_max_duration))
}

/// The jobs whose failure could have made this one fail, if it is a gate.
pub fn possible_causes(facts: &Facts, policy: &Policy, gate: &Execution) -> Vec<Arc<Execution>> {
    if looks_like_a_gate(policy, gate) { causes(&current_jobs(facts), policy, gate) } else { Vec::new() }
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

/// The worst class of a gate's causes, and their ids. A gate's own text is the same whatever failed, so it is never
/// compared with anything.
pub fn follows_others(cx: JobContext) -> Option<(Class, Vec<JobId>)> {
    if !is_gate(cx) {
        return None;
    }
    let causes = causes(cx.current, cx.policy, &cx.failed.job);
    let class = |job: &Arc<Execution>| match failed_job_of(cx.facts, job).map(|failed| JobContext { failed, ..cx }) {
        // What lies behind a cancelled leg or an earlier gate is among the causes itself.
        Some(cause) if job.state == State::Cancelled && cause.failed.fail_fast => None,
        Some(cause) if job.state == State::Failed && is_gate(cause) => {
            self::causes(cx.current, cx.policy, job).is_empty().then_some(Class::Unknown)
        }
        Some(cause) if job.state == State::Failed => checks::judge(cause).class,
        _ => Some(Class::Unknown),
    };
    let worst = causes.iter().filter_map(class).min();
    Some((worst.unwrap_or(Class::Unknown), causes.iter().map(|job| job.id).collect()))
}

fn is_gate(cx: JobContext) -> bool {
    let failed = cx.failed;
    let is_own_cause = |it: &Failure| it.is_recognised() || !(it.is_generic() || speaks_of_jobs(cx, &it.text));
    failed.has_log
        && !failed.timed_out
        && looks_like_a_gate(cx.policy, &failed.job)
        && !failed.scan.failures.iter().any(is_own_cause)
}

/// Whether a line that no rule knows is about other jobs' results, and not about an error of this job's own.
fn speaks_of_jobs(cx: JobContext, text: &str) -> bool {
    let lower = text.to_lowercase();
    is_listed(cx.policy, &cx.failed.job)
        || [
            "job",
            "check",
            "needs",
            "required",
            "upstream",
            "dependenc",
            "workflow",
            "result",
            "status",
            "some ",
            "one or more",
            "ci fail",
        ]
        .iter()
        .any(|word| lower.contains(word))
        || cx.current.iter().any(|job| job.state == State::Failed && text.contains(&job.key.name))
}

/// The failed jobs in whose wake a leg of a matrix was cancelled.
pub fn fail_fast_causes(cx: JobContext) -> Vec<JobId> {
    let own = &cx.failed.job;
    let matrix = |job: &Execution| job.key.name.split(" (").next().unwrap_or_default().to_owned();
    let failed: Vec<&Arc<Execution>> = (cx.current.iter())
        .filter(|job| cx.failed.fail_fast && job.state == State::Failed && job.run == own.run)
        .filter(|job| job.key.workflow == own.key.workflow && !looks_like_a_gate(cx.policy, job))
        .collect();
    let legs: Vec<JobId> = failed.iter().filter(|job| matrix(job) == matrix(own)).map(|job| job.id).collect();
    // Legs can have names of their own.
    let earlier = || failed.iter().filter(|job| job.completed_at <= own.completed_at).map(|job| job.id).collect();
    if legs.is_empty() { earlier() } else { legs }
}
