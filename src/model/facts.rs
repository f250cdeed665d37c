//! All that `classify` may know about one commit at one moment. Nothing in it is dated after `Facts::at`.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::directives::IssueDirectives;
use super::landing::Revert;
use super::{
    Action, CiSystem, Execution, FollowUp, Head, Interruption, JobKey, Origin, Outline, Past, Pull, Repo, Results, Run,
    Scan, Sha, Snapshot, Time, Timeline,
};

#[derive(Clone, Debug)]
pub struct Facts {
    pub repo: Arc<Repo>,
    pub at: Time,
    /// When its sources were last read, which is no later.
    pub as_of: Time,
    pub sha: Sha,
    /// The branch that the commit is on, or that its pull request or stack leads to.
    pub branch: String,
    /// The pull request's base, or the parent of a branch commit.
    pub base: Option<Sha>,
    pub change: Option<Change>,
    /// Every execution on the commit, superseded ones too.
    pub jobs: Vec<Arc<Execution>>,
    /// Runs that have no jobs or have not ended.
    pub runs: Vec<Run>,
    /// The same for the base, to tell whose fault a run without jobs is.
    pub base_runs: Vec<Run>,
    /// The failed jobs to be judged.
    pub failed_jobs: Vec<FailedJob>,
    /// Where else their failures occurred, and how their jobs have done on innocent code.
    pub past: Past,
    pub relands: Vec<Reland>,
    pub directives: Arc<IssueDirectives>,
    pub actions: Vec<Action>,
    pub required_checks: Vec<String>,
    /// The workflows that a fresh push is still expected to start, each with its CI system.
    pub expected_workflows: Vec<(CiSystem, String)>,
    pub snapshot: Option<Arc<Snapshot>>,
    pub completeness: super::Completeness,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub pull: Pull,
    pub head: Head,
    /// The other pull requests of its stack.
    pub stack: Vec<u32>,
    /// The head is a merge queue's commit, so what lies below it are the entries ahead.
    pub queued: bool,
    /// The head is also that of a pull request into another branch.
    pub is_shared: bool,
    /// All its pushes so far.
    pub heads: FxHashSet<Sha>,
}

/// A job that failed or was cancelled, with the history that bears on it.
#[derive(Clone, Debug)]
pub struct FailedJob {
    pub job: Arc<Execution>,
    pub scan: Arc<Scan>,
    pub has_log: bool,
    pub log_error: Option<String>,
    pub interruption: Option<Interruption>,
    pub failed_step: Option<String>,
    pub skipped_checks: bool,
    /// Its CI system lists its steps.
    pub has_steps: bool,
    /// Some runs on other commits that had one of its failures: the base's first, nearest first.
    pub alike_runs: Vec<AlikeRun>,
    pub passing: Option<PassingRun>,
    /// The passing run that would be best to compare with, if its log has not been asked for.
    pub unread_pass: Option<Arc<Execution>>,
    /// Shared by the shards of one job.
    pub history: Arc<History>,
    /// The job's latest passes and failures on any other commit, newest first.
    pub recent: Vec<Recent>,
    pub follow_up: FollowUp,
}

impl FailedJob {
    pub fn timed_out(&self) -> bool {
        self.interruption == Some(Interruption::TimedOut)
    }
}

#[derive(Clone, Debug)]
pub struct AlikeRun {
    pub job: Arc<Execution>,
    pub origin: Origin,
    /// It is on the branch under this change.
    pub is_base: bool,
    pub scan: Arc<Scan>,
}

/// A run of the same job that passed on the branch.
#[derive(Clone, Debug)]
pub struct PassingRun {
    /// It is not much older than the last one before the base.
    pub is_recent: bool,
    pub outline: Arc<Outline>,
}

/// One job's results around one commit.
#[derive(Debug, Default)]
pub struct History {
    /// The job and its other shards.
    pub shards: FxHashSet<Arc<JobKey>>,
    /// The commit that the job was tested on top of.
    pub base: Option<Sha>,
    /// When the branch commit under this job was made.
    pub base_at: Option<Time>,
    /// The job was merged into the target's tip, no log names that commit, and it may be newer than `base`.
    pub base_in_doubt: bool,
    /// Every attempt on this commit; nothing for a job that was cancelled.
    pub own: Option<Results>,
    /// The branch commit that was tested, then its ancestors, as far back as the job last passed.
    pub ancestors: Vec<Results>,
    /// The commits that followed it, oldest first.
    pub descendants: Vec<Results>,
    /// How many of `descendants` came before this change landed.
    pub descendants_without_change: usize,
    /// The pull requests below in a stack, nearest first.
    pub below: Vec<(u32, Results)>,
    /// Earlier pushes to this pull request, newest first.
    pub pushes: Vec<Push>,
    /// Runs around the time of this one, on the branch and on pull requests near this base, oldest first.
    pub peers: Vec<Peer>,
    pub timeline: Arc<Timeline>,
    /// While that is short: the timelines of the job's sibling legs, and of its former name.
    pub relatives: Vec<Arc<Timeline>>,
}

#[derive(Debug)]
pub struct Push {
    pub same_diff: bool,
    pub same_base: bool,
    pub near_base: bool,
    pub results: Results,
}

#[derive(Debug)]
pub struct Peer {
    pub at: Time,
    pub origin: Origin,
    /// How many commits lie between its base and this one's, in either direction.
    pub distance: usize,
    pub results: Results,
}

#[derive(Clone, Debug)]
pub struct Recent {
    pub job: Arc<Execution>,
    pub origin: Origin,
    pub follow_up: FollowUp,
}

/// An earlier landing of this change, and what failed on the branch around it.
#[derive(Clone, Debug)]
pub struct Reland {
    pub revert: Revert,
    /// All executions on the commits just before the landing.
    pub before: Vec<Results>,
    /// On the landing and the commits up to the revert, oldest first.
    pub during: Vec<Results>,
    /// On the revert and the commits just after it.
    pub after: Vec<Results>,
}
