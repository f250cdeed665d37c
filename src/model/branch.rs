//! All that `health` may know about one branch at one moment.

use std::sync::Arc;

use super::{Commit, Execution, Failure, JobKey, Repo, Results, Run, Time};

#[derive(Debug)]
pub struct BranchFacts {
    pub repo: Arc<Repo>,
    pub at: Time,
    pub branch: String,
    /// Oldest first. Everything else names a commit by its position here.
    pub commits: Vec<BranchCommit>,
    /// The oldest commit that was asked about. Those before it were read only to find where a failure began.
    pub first_shown: usize,
    /// Ordered by name.
    pub jobs: Vec<JobLine>,
    /// The newest member of each family that failed a job on these commits, each job's most telling first.
    pub failures: Vec<Failure>,
}

#[derive(Debug)]
pub struct BranchCommit {
    pub commit: Arc<Commit>,
    /// The pull request that it landed.
    pub pr: Option<u32>,
    pub coverage: CommitCoverage,
    /// Those that tested the branch.
    pub jobs: Vec<Arc<Execution>>,
    /// Runs that have no jobs or have not ended.
    pub runs: Vec<Run>,
}

/// How much of what CI did on a commit is on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitCoverage {
    /// A job that is not on record did not run.
    Whole,
    /// Its results were never fetched, or not all of them.
    NotFetched,
}

/// One job, with all its shards, along the branch.
#[derive(Debug)]
pub struct JobLine {
    /// The first of its shards.
    pub key: Arc<JobKey>,
    pub shards: usize,
    /// On each commit that has a record of it, oldest first.
    pub results: Vec<(usize, Results)>,
}

/// What is known of the pull request that a commit landed.
#[derive(Debug, Default)]
pub struct LandedPull {
    /// Nothing if they are not known.
    pub files: Option<Vec<String>>,
    /// The jobs that failed on its latest pushes and did not pass on a re-run, newest push first.
    pub failed: Vec<Arc<Execution>>,
}
