//! Chooses the cancelled run whose re-run would halve a breakage's suspects.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::breakages::Breakage;
use crate::model::{BranchCommit, BranchFacts, Execution, Sha, State, Trigger, shards};

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub sha: Sha,
    pub run: i64,
    pub jobs: ProbeJobs,
}

/// As little of the run as will do, since its other jobs may deploy.
#[derive(Clone, Debug, PartialEq)]
pub enum ProbeJobs {
    One(String),
    /// The job has shards, or was never created.
    Unsuccessful,
    /// The run was cancelled while it was queued, so it has no job to name.
    All,
}

/// The most telling first. None while a suspect is being tested, or while the breakage may be a flake.
pub fn probes(facts: &BranchFacts, breakage: &Breakage) -> Vec<Probe> {
    let suspects: FxHashSet<&Sha> = breakage.suspects.iter().map(|suspect| &suspect.commit.sha).collect();
    let range = || facts.commits.iter().filter(|it| suspects.contains(&it.commit.sha));
    let is_running = |it: &BranchCommit| {
        it.runs.iter().any(|run| run.conclusion.is_none()) || it.jobs.iter().any(|job| job.state == State::Pending)
    };
    let job = breakage.jobs.iter().find(|job| job.key.source.is_actions());
    let Some(job) = job.filter(|_| breakage.is_open() && breakage.is_confirmed && !range().any(is_running)) else {
        return Vec::new();
    };
    // The last suspect is known to have the failure.
    let untested = range().take(suspects.len().saturating_sub(1)).enumerate();
    let mut found: Vec<_> = untested.filter_map(|(index, commit)| Some((index, probe(commit, job)?))).collect();
    found.sort_by_key(|(index, _)| (2 * (index + 1)).abs_diff(suspects.len()));
    found.into_iter().map(|(_, probe)| probe).collect()
}

fn probe(commit: &BranchCommit, broken: &Execution) -> Option<Probe> {
    let (sha, workflow, stem) = (commit.commit.sha.clone(), &broken.key.workflow, shards::stem(&broken.key.name));
    // A merge queue's run cannot be repeated once its branch is gone.
    let is_own = |job: &&Arc<Execution>| {
        job.key.source.is_actions() && job.key.workflow == *workflow && job.trigger != Trigger::MergeQueue
    };
    let Some(run) = commit.jobs.iter().filter(is_own).filter_map(|job| job.run).max() else {
        let runs = commit.runs.iter().filter(|run| run.workflow == *workflow);
        let run = runs.filter(|run| run.state() == State::Cancelled).map(|run| run.id).max()?;
        return Some(Probe { sha, run, jobs: ProbeJobs::All });
    };
    let of_run: Vec<_> = commit.jobs.iter().filter(is_own).filter(|job| job.run == Some(run)).collect();
    let latest = || of_run.chunk_by(|a, b| a.key == b.key).filter_map(|all| all.iter().max_by_key(|job| job.attempt));
    let cancelled: Vec<_> = latest().filter(|job| job.state == State::Cancelled).collect();
    let has_ended = latest().any(|job| job.key == broken.key && matches!(job.state, State::Passed | State::Failed));
    let jobs = match cancelled.iter().filter(|job| shards::stem(&job.key.name) == stem).collect::<Vec<_>>()[..] {
        [only] => ProbeJobs::One(only.key.name.clone()),
        [] if has_ended || cancelled.is_empty() => return None,
        _ => ProbeJobs::Unsuccessful,
    };
    Some(Probe { sha, run, jobs })
}
