//! Jobs that fail, or are cancelled, only because others failed.

use std::sync::Arc;

use super::{Trial, case_of, checks, current_jobs};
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
    policy.gates.iter().any(|pattern| pattern.matches_job(&job.lane))
}

fn looks_like_a_gate(policy: &Policy, job: &Execution) -> bool {
    let name = job.lane.name.as_str();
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
    let same_run = |job: &Arc<Execution>| job.run == gate.run && job.lane.workflow == gate.lane.workflow;
    let (near, far): (Vec<_>, Vec<_>) = current.iter().filter(came_first).cloned().partition(same_run);
    if near.is_empty() && listed { far } else { near }
}

/// The worst class of a gate's causes, and their ids. A gate's own text is the same whatever failed, so it is never
/// compared with anything.
pub fn follows_others(trial: Trial) -> Option<(Class, Vec<JobId>)> {
    if !is_gate(trial) {
        return None;
    }
    let causes = causes(trial.current, trial.policy, &trial.case.job);
    let class = |job: &Arc<Execution>| match case_of(trial.facts, job).map(|case| Trial { case, ..trial }) {
        // What lies behind a cancelled leg or an earlier gate is among the causes itself.
        Some(cause) if job.state == State::Cancelled && cause.case.fail_fast => None,
        Some(cause) if job.state == State::Failed && is_gate(cause) => {
            self::causes(trial.current, trial.policy, job).is_empty().then_some(Class::Unknown)
        }
        Some(cause) if job.state == State::Failed => checks::judge(cause).class,
        _ => Some(Class::Unknown),
    };
    let worst = causes.iter().filter_map(class).min();
    Some((worst.unwrap_or(Class::Unknown), causes.iter().map(|job| job.id).collect()))
}

fn is_gate(trial: Trial) -> bool {
    let case = trial.case;
    let is_own_cause = |it: &Failure| it.is_recognised() || !(it.is_generic() || speaks_of_jobs(trial, &it.text));
    case.has_log
        && !case.timed_out
        && looks_like_a_gate(trial.policy, &case.job)
        && !case.scan.failures.iter().any(is_own_cause)
}

/// Whether a line that no rule knows is about other jobs' results, and not about an error of this job's own.
fn speaks_of_jobs(trial: Trial, text: &str) -> bool {
    let lower = text.to_lowercase();
    is_listed(trial.policy, &trial.case.job)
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
        || trial.current.iter().any(|job| job.state == State::Failed && text.contains(&job.lane.name))
}

/// The failed jobs in whose wake a leg of a matrix was cancelled.
pub fn fail_fast_causes(trial: Trial) -> Vec<JobId> {
    let own = &trial.case.job;
    let matrix = |job: &Execution| job.lane.name.split(" (").next().unwrap_or_default().to_owned();
    let failed: Vec<&Arc<Execution>> = (trial.current.iter())
        .filter(|job| trial.case.fail_fast && job.state == State::Failed && job.run == own.run)
        .filter(|job| job.lane.workflow == own.lane.workflow && !looks_like_a_gate(trial.policy, job))
        .collect();
    let legs: Vec<JobId> = failed.iter().filter(|job| matrix(job) == matrix(own)).map(|job| job.id).collect();
    // Legs can have names of their own.
    let earlier = || failed.iter().filter(|job| job.completed_at <= own.completed_at).map(|job| job.id).collect();
    if legs.is_empty() { earlier() } else { legs }
}
