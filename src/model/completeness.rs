//! Whether every source of a verdict was read in full, and if not, which was not and why.

use serde::{Deserialize, Serialize};

/// Something that must be read before a commit may merge. The serialised names are a contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    /// Workflow runs and their jobs.
    Runs,
    /// Failed jobs' logs and test reports.
    Logs,
    /// Other Apps' checks, and annotations.
    CheckRuns,
    Statuses,
    /// The target's required checks.
    BranchRules,
    /// Incidents and waivers.
    Issues,
    /// The results of the commits that a failure is compared with.
    Baseline,
}

impl Source {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What a token needs to read it, in GitHub's words.
    pub fn permission(self) -> &'static str {
        match self {
            Self::Runs | Self::Logs | Self::Baseline => "Actions: read",
            Self::CheckRuns => "Checks: read",
            Self::Statuses => "Commit statuses: read",
            Self::BranchRules => "Contents: read and Metadata: read",
            Self::Issues => "Issues: read",
        }
    }

    /// Whether a repository can do without it.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::CheckRuns | Self::Statuses | Self::BranchRules | Self::Issues)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    /// The token may not read it, or is told that it does not exist.
    Refused,
    /// The answer held less than there is.
    CutShort,
    /// An error, or a download that was too slow.
    Unavailable,
    /// There is news that has not been read yet.
    Behind,
    /// Nothing has been read for so long that there may be.
    Outdated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub source: Source,
    pub cause: GapCause,
}

impl Gap {
    pub const BEHIND: Self = Self { source: Source::Runs, cause: GapCause::Behind };

    pub const OUTDATED: Self = Self { source: Source::Runs, cause: GapCause::Outdated };

    /// Whether reading again may close it without anyone's help.
    pub fn is_temporary(&self) -> bool {
        self.cause != GapCause::Refused
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Completeness {
    /// Every source that the repository uses was read to its end.
    ReadInFull,
    /// Never empty. The sources that are not listed were read in full.
    Partial(Vec<Gap>),
}

impl Completeness {
    pub fn of(gaps: Vec<Gap>) -> Self {
        if gaps.is_empty() { Self::ReadInFull } else { Self::Partial(gaps) }
    }

    pub fn gaps(&self) -> &[Gap] {
        match self {
            Self::ReadInFull => &[],
            Self::Partial(gaps) => gaps,
        }
    }

    pub fn is_partial(&self) -> bool {
        *self != Self::ReadInFull
    }
}
