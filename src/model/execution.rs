//! One execution of a job, and how it ended.

use std::sync::Arc;

use super::{
    CiSystem, Conclusion, Family, Interruption, Job, JobId, JobKey, Repo, Run, Sha, Signature, Span, State, Time,
    Trigger,
};

/// One execution of a job, as far as other verdicts need it.
#[derive(Clone, Debug)]
pub struct Execution {
    pub id: JobId,
    pub sha: Sha,
    pub key: Arc<JobKey>,
    pub run: Option<i64>,
    /// The service's own name for the trigger. Runs of different events stand side by side on one commit.
    pub event: Option<Arc<str>>,
    pub trigger: Trigger,
    pub attempt: u32,
    pub state: State,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
    pub url: Option<String>,
    /// Where it differs from the head's.
    pub base: Option<Sha>,
    /// Those of its failures, generic ones too, sorted.
    pub signatures: Vec<Signature>,
    /// Those of its failures that can be compared, sorted.
    pub families: Vec<Family>,
    pub coverage: LogCoverage,
    /// The statuses and check runs that stand for it on GitHub, if it is not one itself.
    pub reported_as: Vec<String>,
}

/// How much of a failed job's cause is known. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum LogCoverage {
    /// No log, or only generic lines.
    Nothing = 0,
    /// More failed than was found.
    Partial = 1,
    /// Every failure is known, and nothing kept other tests from running.
    Whole = 2,
    /// Only the infrastructure failed, so the job says nothing about the code.
    Infra = 3,
    /// Every failure is known, but the runner stopped before it had run all tests.
    StoppedEarly = 4,
    /// Every failure is known, and all are in set-up or compilation, so no test ran.
    NotBuilt = 5,
}

/// A workflow on one event. Its newest run replaces the others.
pub type Series<'a> = (&'a CiSystem, &'a str, Option<&'a str>);

impl Execution {
    pub fn series(&self) -> Series<'_> {
        (&self.key.source, &self.key.workflow, self.event.as_deref())
    }

    /// Whether a required check of this name means this job.
    pub fn reports_as(&self, check: &str) -> bool {
        self.key.name == check || self.reported_as.iter().any(|name| name == check)
    }

    pub fn has(&self, signature: Signature) -> bool {
        self.signatures.binary_search(&signature).is_ok()
    }

    pub fn has_family(&self, family: Family) -> bool {
        self.families.binary_search(&family).is_ok()
    }

    pub fn duration(&self) -> Option<Span> {
        Some(self.completed_at? - self.started_at?)
    }
}

impl Run {
    pub fn state(&self) -> State {
        State::of(self.conclusion, None)
    }

    /// A run with no jobs stands as a job named after its workflow.
    pub fn as_job(&self, repo: &Repo) -> Execution {
        Execution {
            id: JobId(self.id),
            sha: self.sha.clone(),
            key: Arc::new(JobKey {
                source: CiSystem::Actions,
                workflow: self.workflow.clone(),
                name: self.workflow.clone(),
            }),
            run: Some(self.id),
            event: self.event.as_deref().map(Arc::from),
            trigger: self.trigger,
            attempt: 1,
            state: self.state(),
            started_at: Some(self.at),
            completed_at: self.conclusion.map(|_| self.at),
            url: Some(repo.url(format_args!("actions/runs/{}", self.id))),
            base: None,
            signatures: Vec::new(),
            families: Vec::new(),
            coverage: LogCoverage::Nothing,
            reported_as: Vec::new(),
        }
    }
}

impl Job {
    pub fn state(&self) -> State {
        State::of(self.conclusion, self.interruption)
    }
}

impl State {
    /// A job that ran out of time or found no runner has failed, even where its system calls it cancelled.
    pub fn of(conclusion: Option<Conclusion>, interruption: Option<Interruption>) -> Self {
        use Conclusion::*;
        match (conclusion, interruption) {
            (None, _) => Self::Pending,
            (Some(Success | Neutral), _) => Self::Passed,
            (Some(Skipped), _) => Self::Skipped,
            (Some(Failure | TimedOut | StartupFailure | Other), _) => Self::Failed,
            (Some(ActionRequired), _) => Self::NeedsApproval,
            (Some(Cancelled), Some(Interruption::TimedOut | Interruption::NoRunner)) => Self::Failed,
            (Some(Cancelled | Stale), _) => Self::Cancelled,
        }
    }
}
