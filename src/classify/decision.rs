//! From the jobs' verdicts to the commit's status, its notices and its decision.

use rustc_hash::FxHashSet;

use super::context::CommitContext;
use super::proof::{self, MergeProof};
use super::{relands, reruns};
use crate::model::{
    Class, CommitVerdict, Decision, Evidence, Hold, JobVerdict, Notice, RerunOutcome, Span, State, Status, Time, shards,
};

pub fn conclude(commit: &CommitContext, mut jobs: Vec<JobVerdict>) -> CommitVerdict {
    let reruns = reruns::reruns(commit);
    let going: FxHashSet<&str> =
        reruns.iter().filter(|it| it.outcome == RerunOutcome::Running).map(|it| &*it.name).collect();
    jobs.iter_mut().for_each(|it| it.is_rerunning = !going.is_empty() && going.contains(&*it.job.key.to_string()));
    jobs.iter_mut().for_each(|job| proof::note_shortfall(commit, job));
    let passed = commit.counts.by_state.get(&State::Passed).copied().unwrap_or(0);
    let status = jobs.iter().map(status_of).min().unwrap_or(if passed > 0 { Status::Passed } else { Status::Pending });
    let (decision, holds) = match MergeProof::build(commit, &jobs) {
        Ok(proof) => (proof.decision(), Vec::new()),
        Err(_) if status == Status::Real => (Decision::Block, Vec::new()),
        Err(holds) => (Decision::Wait, holds.into_iter().collect()),
    };
    let true_until = true_until(commit, &jobs, &holds);
    let held_jobs = if holds.is_empty() { Vec::new() } else { proof::held_jobs(commit, &jobs) };
    CommitVerdict { status, decision, holds, held_jobs, jobs, passed, notices: notices(commit), reruns, true_until }
}

fn true_until(commit: &CommitContext, jobs: &[JobVerdict], holds: &[Hold]) -> Option<Time> {
    let waiver_ends = jobs.iter().flat_map(|job| &job.evidence).filter_map(|evidence| match evidence {
        Evidence::Waiver { until, .. } => *until,
        _ => None,
    });
    let awaiting_ci = commit.facts.change.as_ref().filter(|_| holds.contains(&Hold::UsualCiMissing));
    waiver_ends.chain(awaiting_ci.map(|change| change.head.at + commit.policy.expect_ci_within - Span(1))).min()
}

fn status_of(verdict: &JobVerdict) -> Status {
    match (verdict.job.state, verdict.class) {
        (State::Pending, _) => Status::Pending,
        (_, Some(Class::Real)) => Status::Real,
        (_, Some(class)) if class.is_excused() => Status::Unrelated,
        _ => Status::Undecided,
    }
}

fn notices(commit: &CommitContext) -> Vec<Notice> {
    let facts = commit.facts;
    let (mut notices, mut seen) = (facts.directives.incidents(facts.at), FxHashSet::default());
    for broken in relands::breakages(facts).filter(|it| seen.insert((&it.job.key, it.revert))) {
        let (name, stem) = (&broken.job.key.name, shards::stem(&broken.job.key.name));
        let similar =
            commit.current.iter().filter(|job| job.state != State::Skipped && shards::stem(&job.key.name) == stem);
        let names: Vec<&str> = similar.map(|job| job.key.name.as_str()).collect();
        if !names.contains(&name.as_str()) && !shards::same_job(name, &names).contains(&true) {
            notices.push(Notice::RelandUntested { name: broken.job.key.to_string(), sha: broken.revert.clone() });
        }
    }
    notices.extend(commit.missing_checks().map(|name| Notice::RequiredCheckMissing { name: name.clone() }));
    notices.extend(facts.completeness.is_partial().then_some(Notice::IncompleteData));
    notices
}
