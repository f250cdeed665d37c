//! All that `classify` may know about one commit at one moment. Nothing in it is dated after `Facts::at`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::directives::IssueDirectives;
use super::landing::Revert;
use super::{Action, Conclusion, FollowUp, Head, JobId, JobKey, Pull, Repo, Run, Scan, Sha, Signature, Snapshot, Span};
use super::{State, Time};

#[derive(Clone, Debug)]
pub struct Facts {
    pub repo: Arc<Repo>,
    pub at: Time,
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
    pub relands: Vec<Reland>,
    pub directives: Arc<IssueDirectives>,
    pub actions: Vec<Action>,
    pub required_checks: Vec<String>,
    pub snapshot: Option<Arc<Snapshot>>,
    pub completeness: super::Completeness,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub pull: Pull,
    pub head: Head,
    /// The other pull requests of its stack.
    pub stack: Vec<u32>,
}

/// One execution of a job, as far as other verdicts need it.
#[derive(Clone, Debug)]
pub struct Execution {
    pub id: JobId,
    pub sha: Sha,
    pub key: Arc<JobKey>,
    pub run: Option<i64>,
    pub event: Option<Arc<str>>,
    pub attempt: u32,
    pub state: State,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    pub url: Option<String>,
    /// Where it differs from the head's.
    pub base: Option<Sha>,
    /// Those of its failures, generic ones too.
    pub signatures: Vec<Signature>,
    pub coverage: LogCoverage,
}

/// How much of a failed job's cause is known. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum LogCoverage {
    /// No log, or only generic lines.
    Nothing = 0,
    /// More failed than was found.
    Partial = 1,
    Whole = 2,
    /// Only the infrastructure failed, so the job says nothing about the code.
    Infra = 3,
}

impl Execution {
    pub fn has(&self, signature: Signature) -> bool {
        self.signatures.contains(&signature)
    }

    pub fn duration(&self) -> Option<Span> {
        Some(self.completed_at? - self.started_at?)
    }

    /// Whether it tested a branch as it is, and not a pull request that shares the commit or code of its own choice.
    pub fn tests_branch(&self) -> bool {
        matches!(self.event.as_deref(), None | Some("push" | "schedule" | "merge_group"))
    }
}

impl State {
    /// GitHub concludes time-outs and jobs that found no runner as `cancelled`; only annotations tell them apart.
    pub fn of(conclusion: Option<Conclusion>, annotations: &[String]) -> Self {
        use Conclusion::*;
        match conclusion {
            None => Self::Pending,
            Some(Success | Neutral) => Self::Passed,
            Some(Skipped) => Self::Skipped,
            Some(Failure | TimedOut | StartupFailure | Other) => Self::Failed,
            Some(ActionRequired) => Self::NeedsApproval,
            Some(Cancelled) if timed_out(conclusion, annotations) || says(annotations, NO_RUNNER) => Self::Failed,
            Some(Cancelled | Stale) => Self::Cancelled,
        }
    }
}

const NO_RUNNER: &str = "was not acquired by Runner";

fn says(annotations: &[String], fragment: &str) -> bool {
    annotations.iter().any(|annotation| annotation.contains(fragment))
}

pub fn timed_out(conclusion: Option<Conclusion>, annotations: &[String]) -> bool {
    conclusion == Some(Conclusion::TimedOut) || says(annotations, "has exceeded the maximum execution time")
}

pub fn cancelled_by_fail_fast(annotations: &[String]) -> bool {
    says(annotations, "The strategy configuration was canceled because")
        || says(annotations, "The job was canceled because")
}

/// The executions of one job, all its shards, on one commit.
#[derive(Clone, Debug)]
pub struct Results {
    pub sha: Sha,
    pub jobs: Vec<Arc<Execution>>,
}

/// A job in trouble, with the history that bears on it.
#[derive(Clone, Debug)]
pub struct FailedJob {
    pub job: Arc<Execution>,
    pub scan: Scan,
    pub has_log: bool,
    pub timed_out: bool,
    pub fail_fast: bool,
    pub failed_step: Option<String>,
    pub skipped_checks: bool,
    pub history: History,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The job and its other shards.
    pub shards: Vec<Arc<JobKey>>,
    /// When the branch commit under this job was made.
    pub base_at: Option<Time>,
    /// The branch commit that was tested, then its ancestors, as far back as the job last passed.
    pub ancestors: Vec<Results>,
    /// The commits that followed it, oldest first.
    pub descendants: Vec<Results>,
    /// The pull requests below in a stack, nearest first.
    pub below: Vec<(u32, Results)>,
    /// Earlier pushes to this pull request, newest first.
    pub pushes: Vec<Push>,
    /// Recent commits of the branch, newest first.
    pub branch: Vec<Results>,
    /// The job's latest passes and failures on any other commit, newest first.
    pub recent: Vec<Recent>,
    /// Where else each failure occurred, newest first.
    pub occurrences: FxHashMap<Signature, Occurrences>,
}

#[derive(Clone, Debug)]
pub struct Push {
    pub same_diff: bool,
    pub same_base: bool,
    pub results: Results,
}

#[derive(Clone, Debug)]
pub struct Recent {
    pub job: Arc<Execution>,
    pub origin: Origin,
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
    /// It is the head of a pull request that is still open.
    pub open: bool,
    /// It landed and was reverted.
    pub reverted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Occurrences {
    /// The earliest in the window, which may be older than the last one listed.
    pub first: Option<Time>,
    pub latest: Vec<Occurrence>,
}

#[derive(Clone, Debug)]
pub struct Occurrence {
    pub job: Arc<Execution>,
    pub at: Time,
    pub origin: Origin,
    /// The test passed on the runner's own retry.
    pub retried: bool,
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
