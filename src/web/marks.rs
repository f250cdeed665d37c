//! How one job did on one commit, as a cell of a grid or a strip.

use std::sync::Arc;

use super::words::Badge;
use crate::model::{Execution, State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Absent,
    Ended(State),
    /// It failed, and then passed on the same commit.
    Recovered,
    /// It failed with a failure of the job that it is shown beside.
    FailedAlike,
}

impl Mark {
    pub const FAILED: Self = Self::Ended(State::Failed);
    pub const PASSED: Self = Self::Ended(State::Passed);

    /// The worst of the newest attempt. CI systems without runs just run a job again.
    pub fn of(executions: &[Arc<Execution>]) -> Self {
        let age = |job: &Execution| {
            (job.run, job.attempt, job.run.is_none().then_some((job.completed_at.is_none(), job.completed_at)))
        };
        let newest = executions.iter().map(|job| age(job)).max();
        match executions.iter().filter(|job| Some(age(job)) == newest).map(|job| job.state).min() {
            None => Self::Absent,
            Some(State::Passed) if executions.iter().any(|job| job.state == State::Failed) => Self::Recovered,
            Some(state) => Self::Ended(state),
        }
    }

    pub fn is_pass(self) -> bool {
        matches!(self, Self::PASSED | Self::Recovered)
    }

    pub fn badge(self) -> Badge {
        match self {
            Self::Absent => Badge::new("none", "·", "did not run"),
            Self::Recovered => Badge::new("warn", "↻", "passed on a re-run"),
            Self::FailedAlike => Badge::new("bad", "=", "failed in the same way"),
            Self::Ended(State::Failed) => Badge::new("bad", "✕", "failed"),
            Self::Ended(State::Passed) => Badge::new("good", "✓", "passed"),
            Self::Ended(State::Cancelled) => Badge::new("idle", "⊘", "cancelled"),
            Self::Ended(State::NeedsApproval) => Badge::new("warn", "!", "needs approval"),
            Self::Ended(State::Pending) => Badge::new("idle", "…", "running"),
            Self::Ended(State::Skipped) => Badge::new("none", "–", "skipped"),
        }
    }
}

/// The key to the signs among `marks`.
pub fn legend(marks: impl IntoIterator<Item = Mark>) -> Vec<Badge> {
    let mut badges: Vec<Badge> = Vec::new();
    for badge in marks.into_iter().map(Mark::badge) {
        if badges.iter().all(|known| known.word != badge.word) {
            badges.push(badge);
        }
    }
    badges.sort_by_key(|badge| badge.tone);
    badges
}
