//! What re-running a failed job showed, whoever started it.

use std::collections::BTreeMap;

use super::context::CommitContext;
use super::gates;
use crate::model::{ActionKind, Execution, LogCoverage, Requester, Rerun, RerunOutcome, State};

/// The latest re-run of each job, by name.
pub fn reruns(commit: &CommitContext) -> Vec<Rerun> {
    let (facts, mut found) = (commit.facts, BTreeMap::<String, Rerun>::new());
    let mut requests = BTreeMap::new();
    for action in &facts.actions {
        let ActionKind::Retry { run, attempt, jobs } = &action.kind else { continue };
        let by = action.by.clone().map_or(Requester::Bot, Requester::Command);
        for name in jobs {
            requests.insert((name.clone(), *run, *attempt), by.clone());
            found.insert(name.clone(), Rerun { name: name.clone(), by: by.clone(), outcome: RerunOutcome::Running });
        }
    }
    let latest_request: BTreeMap<_, _> = requests.keys().map(|(name, run, attempt)| ((name, *run), *attempt)).collect();
    for job in &commit.current {
        let attempts = &facts.jobs[facts.jobs.partition_point(|other| other.key < job.key)..];
        let is_earlier = |other: &Execution| {
            let in_order = other.attempt < job.attempt || (job.run.is_none() && other.completed_at < job.started_at);
            other.run == job.run && other.id != job.id && in_order
        };
        let earlier = attempts.iter().take_while(|other| other.key == job.key).filter(|other| is_earlier(other)).last();
        let Some(earlier) = earlier else { continue };
        let name = job.key.to_string();
        let request = requests
            .range((name.clone(), job.run, earlier.attempt)..(name.clone(), job.run, job.attempt.max(earlier.attempt)));
        let by = request.map(|(_, by)| by.clone()).next();
        let asked_again = latest_request.get(&(&name, job.run)).is_some_and(|attempt| *attempt >= job.attempt);
        let had_a_failure =
            || earlier.state == State::Failed && !gates::seems_to_have_followed(facts, commit.policy, earlier);
        if !asked_again && (by.is_some() || had_a_failure()) {
            let rerun =
                Rerun { name: name.clone(), by: by.unwrap_or(Requester::Unknown), outcome: outcome(earlier, job) };
            found.insert(name, rerun);
        }
    }
    found.into_values().collect()
}

fn outcome(earlier: &Execution, again: &Execution) -> RerunOutcome {
    let is_known = |job: &Execution| !matches!(job.coverage, LogCoverage::Nothing | LogCoverage::Partial);
    match again.state {
        State::Passed => RerunOutcome::Passed,
        State::Failed if again.families.iter().any(|family| earlier.has_family(*family)) => RerunOutcome::FailedAlike,
        State::Failed if is_known(earlier) && is_known(again) => RerunOutcome::FailedDifferently,
        State::Failed => RerunOutcome::Failed,
        State::Cancelled | State::Skipped => RerunOutcome::Unfinished,
        State::Pending | State::NeedsApproval => RerunOutcome::Running,
    }
}
