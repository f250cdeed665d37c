//! What later became of a failure: the only ground truth there is.

use serde::{Deserialize, Serialize};

use super::{AsOf, JobId, Sha, Signature, Time, Trigger};

/// When each thing first happened to a failed job. Later records can add a time but never move one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FollowUp {
    /// The job passed on the very same commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_unchanged: Option<Time>,
    /// It passed on the same diff over another base.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_rebased: Option<Time>,
    /// The head landed unchanged, and the job passed on the commit that landed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_landed: Option<Time>,
    /// It failed alike on the same commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_again: Option<Time>,
    /// It passed on a new diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mended: Option<Time>,
    /// It failed once more before it was mended. One failure followed by a new diff proves little.
    pub persisted: bool,
    /// The mending diff had the same base, so the base cannot have been the cure.
    pub same_base: bool,
    /// A maintainer's word, and whether that word was "real".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected: Option<(Time, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Unrelated,
    Real,
}

impl FollowUp {
    /// Only what was known at `at`.
    pub fn as_of(&self, at: impl Into<AsOf>) -> Self {
        let at = at.into();
        let known = |time: Option<Time>| time.filter(|time| at.includes(*time));
        let mended = known(self.mended);
        Self {
            passed_unchanged: known(self.passed_unchanged),
            passed_rebased: known(self.passed_rebased),
            passed_landed: known(self.passed_landed),
            failed_again: known(self.failed_again),
            mended,
            persisted: self.persisted && mended.is_some(),
            same_base: self.same_base && mended.is_some(),
            corrected: self.corrected.filter(|(time, _)| at.includes(*time)),
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self.corrected {
            Some((_, true)) => Some(Outcome::Real),
            Some((_, false)) => Some(Outcome::Unrelated),
            None if self.passed_unchanged.or(self.passed_rebased).or(self.passed_landed).is_some() => {
                Some(Outcome::Unrelated)
            }
            None => (self.persisted || self.failed_again.is_some()).then_some(Outcome::Real),
        }
    }

    /// The outcome by which a `broken_base` verdict is scored. Such a failure is expected to fail again, and to
    /// vanish when a new diff comes with a new base, so neither refutes the verdict.
    pub fn outcome_on_broken_base(&self) -> Option<Outcome> {
        match self.outcome() {
            Some(Outcome::Real) if self.corrected.is_none() && !self.same_base => None,
            outcome => outcome,
        }
    }
}

/// A pass or a failure of one job on some version of one change.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: JobId,
    pub sha: Sha,
    pub run: Option<i64>,
    pub event: Option<String>,
    pub trigger: Trigger,
    pub number: u32,
    pub completed_at: Time,
    pub passed: bool,
    /// Sorted.
    pub signatures: Vec<Signature>,
    /// Absent on a branch.
    pub pushed_at: Option<Time>,
    /// Opaque: equal for equal bases.
    pub base: Option<i64>,
    pub patch: Option<String>,
}
