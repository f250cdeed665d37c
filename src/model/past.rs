//! The history in which flakes are looked for: where each family of failures occurred, and how each job has done on
//! innocent code.
//!
//! A result is innocent when it is on a branch, or on a head that landed unchanged, and was not reverted.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Execution, Family, FollowUp, JobKey, Sha, Signature, Time};

/// How many of a family's latest occurrences a verdict rests on.
pub const MAX_OCCURRENCES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Past {
    pub occurrences: FxHashMap<Family, Arc<Occurrences>>,
    /// The shards of one job share one.
    pub timelines: FxHashMap<Arc<JobKey>, Arc<Timeline>>,
}

impl Past {
    /// Newest first.
    pub fn occurrences_of(&self, family: Family) -> &[Occurrence] {
        self.occurrences.get(&family).map_or(&[], |all| &all.latest)
    }
}

/// Which change a commit belongs to.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The pull request that it is a head of, or that it landed.
    pub pr: Option<u32>,
    pub author: Option<Arc<str>>,
    /// The branch that it is on; none for a pull request's head.
    pub branch: Option<Arc<str>>,
    pub base: Option<Sha>,
    /// It is a head that landed unchanged.
    pub landed: bool,
    /// It landed and was reverted.
    pub reverted: bool,
    /// What a head changes, where that is known and the job failed.
    pub files: Option<Arc<[String]>>,
}

impl Origin {
    pub fn is_innocent(&self) -> bool {
        (self.branch.is_some() || self.landed) && !self.reverted
    }
}

#[derive(Clone, Debug, Default)]
pub struct Occurrences {
    /// The earliest in the window, which may be older than the last one listed.
    pub first: Option<Time>,
    /// Newest first.
    pub latest: Vec<Occurrence>,
}

/// One failure in one execution.
#[derive(Clone, Debug)]
pub struct Occurrence {
    pub job: Arc<Execution>,
    pub signature: Signature,
    pub at: Time,
    pub origin: Origin,
    /// The test passed on the runner's own retry.
    pub retried: bool,
    /// Other rules read it from a log that is gone, so only its test and its one line could be matched.
    pub outdated: bool,
    /// Its base had passed, and so did the same diff on another base.
    pub passed_after_rebase: bool,
    pub follow_up: FollowUp,
}

impl Occurrence {
    /// Whether the same code is known to have passed too.
    pub fn also_passed(&self) -> bool {
        self.retried || self.follow_up.passed_unchanged.is_some()
    }
}

/// One job's latest innocent results, a commit each, oldest first. Reverted ones keep their places, so that the result
/// beside one does not look alone.
#[derive(Debug, Default)]
pub struct Timeline {
    /// The first of the job's shards.
    pub key: Arc<JobKey>,
    /// Where the job's window begins.
    pub since: Time,
    pub results: Vec<InnocentResult>,
    /// Of the commits on which something failed.
    positions: FxHashMap<Sha, usize>,
}

#[derive(Debug)]
pub struct InnocentResult {
    /// When its first execution ended.
    pub at: Time,
    /// None for a head that landed.
    pub branch: Option<Arc<str>>,
    /// It tested code that was taken back.
    pub reverted: bool,
    /// The executions that failed, each with whether the same code also passed.
    pub failed: Vec<(Arc<Execution>, bool)>,
}

impl Timeline {
    pub fn new(key: Arc<JobKey>, since: Time, results: Vec<InnocentResult>) -> Self {
        let failed = results.iter().enumerate().filter_map(|(at, it)| Some((it.failed.first()?.0.sha.clone(), at)));
        Self { key, since, positions: failed.collect(), results }
    }

    /// Where a commit on which the job failed stands among the results.
    pub fn position(&self, sha: &Sha) -> Option<usize> {
        self.positions.get(sha).copied()
    }

    /// The branch, if all results are on one.
    pub fn only_branch(&self) -> Option<&str> {
        let branch = &self.results.first()?.branch;
        branch.as_deref().filter(|_| self.results.iter().all(|result| result.branch == *branch))
    }
}

/// One example of a distinct failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownFailure {
    pub signature: Signature,
    pub recognised: bool,
    pub rule: String,
    pub test: Option<String>,
    pub text: String,
}
