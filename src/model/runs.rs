//! What ran and how long it took: all that `health` may know to say what CI costs.
//!
//! A run here is one execution of a job that passed or failed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Class, JobId, JobKey, Sha, State, Time, Trigger};

/// Lengths of time in seconds, sorted. They are stored as differences, which pack into about a byte each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Differences", into = "Differences")]
pub struct Durations(Vec<u32>);

#[derive(Serialize, Deserialize)]
struct Differences(Vec<u32>);

impl From<Durations> for Differences {
    fn from(Durations(all): Durations) -> Self {
        Self(all.into_iter().scan(0, |last, seconds| Some(seconds - std::mem::replace(last, seconds))).collect())
    }
}

impl From<Differences> for Durations {
    fn from(Differences(mut all): Differences) -> Self {
        for index in 1..all.len() {
            all[index] = all[index].saturating_add(all[index - 1]);
        }
        Self(all)
    }
}

/// Those below zero come from clocks that disagree, and are left out.
impl FromIterator<i64> for Durations {
    fn from_iter<I: IntoIterator<Item = i64>>(seconds: I) -> Self {
        let mut all: Vec<u32> = seconds.into_iter().filter_map(|it| it.try_into().ok()).collect();
        all.sort_unstable();
        Self(all)
    }
}

impl Durations {
    pub fn iter(&self) -> impl Iterator<Item = i64> {
        self.0.iter().map(|seconds| i64::from(*seconds))
    }

    pub fn median(&self) -> Option<i64> {
        let (lower, upper) = (self.0.get(self.0.len().checked_sub(1)? / 2)?, self.0.get(self.0.len() / 2)?);
        Some(lower.midpoint(*upper).into())
    }

    /// The shortest that is no shorter than `percent` of all.
    pub fn percentile(&self, percent: usize) -> Option<i64> {
        self.0.get((self.0.len() * percent).div_ceil(100).checked_sub(1)?).map(|seconds| (*seconds).into())
    }
}

/// The runs that ended in one week.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WeekRuns {
    pub jobs: Vec<JobRuns>,
    /// The pull requests that had one.
    pub pulls: Vec<u32>,
    /// From a push to its last result, for the pushes whose last result came in this week.
    pub feedback: Durations,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRuns {
    pub key: JobKey,
    pub runs: usize,
    pub durations: Durations,
    /// For a runner.
    pub waits: Durations,
}

/// All runs of one job on a commit on which it failed at least once.
pub struct FailedRuns {
    pub key: Arc<JobKey>,
    pub sha: Sha,
    /// The pull request of which the commit is a head.
    pub pr: Option<u32>,
    /// In the order in which they ended.
    pub runs: Vec<TimedRun>,
    /// For a commit of the default branch: when a later commit's result took the place of these.
    pub replaced: Option<Replaced>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replaced {
    At(Time),
    NotYet,
}

pub struct TimedRun {
    pub id: JobId,
    pub run: Option<i64>,
    /// Opaque: equal for equal events.
    pub event: Option<i64>,
    pub trigger: Trigger,
    pub attempt: u32,
    pub ended: Time,
    /// For which it held a runner; zero where that is not known.
    pub seconds: i64,
    /// Present exactly when it failed.
    pub class: Option<Class>,
}

/// One job's latest runs, oldest first.
pub struct RecentRuns {
    pub key: JobKey,
    /// They are the default branch's, in the order of its commits. Otherwise they are all, in the order of time.
    pub is_on_branch: bool,
    pub runs: Vec<RecentRun>,
}

pub struct RecentRun {
    pub id: JobId,
    pub sha: Sha,
    pub ended: Time,
    pub seconds: Option<i64>,
    pub state: State,
}
