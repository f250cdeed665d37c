//! A command that `triager run` wrapped and that failed, and what maintainers have said of its failures.
//!
//! These types travel between `triager run` and a server as JSON, so a field may be added but never renamed.

use serde::{Deserialize, Serialize};

use super::{Family, Hold, Pull, Repo, Scan, Sha, Shortfall};

/// Starts each line that `triager run` adds to a job's log.
pub const RUN_PREFIX: &str = "triager run: ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrappedRun {
    pub workflow: String,
    pub job: String,
    pub tested: Tested,
    pub scan: Scan,
}

/// The code that a command ran on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Tested {
    /// It is on a lasting branch, so no change is under test.
    Landed { branch: String },
    /// A push that has no pull request stands as one with the number 0.
    Change { pull: Box<Pull>, files: Option<Vec<String>> },
    /// GitHub was not asked.
    Unread(Revision),
}

/// What a job is told of the code that it runs on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Revision {
    pub pr: Option<u32>,
    pub branch: Option<String>,
    /// The commits that may be the change's head, the likeliest first. A job often runs on a merge of it.
    pub heads: Vec<Sha>,
}

/// What one failure of a wrapped command counts as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Standing {
    Quarantined {
        issue: u32,
    },
    WaivedByIssue {
        issue: u32,
    },
    WaivedByConfig {
        reason: String,
    },
    WaivedByLabel {
        label: String,
    },
    /// A pass when it is run again alone clears it.
    ProvenFlake,
    TestEdited {
        path: String,
    },
    ClaimsFix,
    /// Its excuse would not clear a merge.
    Held {
        hold: Hold,
    },
    /// The issue quarantines another error of its test.
    OtherError {
        issue: u32,
    },
    /// The issue has been closed, deleted or unlabelled since the server last looked.
    Withdrawn {
        issue: u32,
    },
    Unwaived,
}

impl Standing {
    pub fn is_waived(&self) -> bool {
        self.waiving_issue().is_some() || matches!(self, Self::WaivedByConfig { .. } | Self::WaivedByLabel { .. })
    }

    pub fn waiving_issue(&self) -> Option<u32> {
        match self {
            Self::Quarantined { issue } | Self::WaivedByIssue { issue } => Some(*issue),
            _ => None,
        }
    }
}

/// What keeps a wrapped command red whatever its failures count as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Shortfall(Shortfall),
    /// What the change edits is not known.
    UnknownChange,
    WorkflowEdited,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrappedVerdict {
    pub repo: Repo,
    /// One for each of the scan's failures, in their order.
    pub standings: Vec<Standing>,
    pub obstacle: Option<Obstacle>,
}

/// What running one test alone showed.
#[derive(Clone, Debug, PartialEq)]
pub enum RunAlone {
    Passed,
    FailedAlike,
    FailedOtherwise,
    /// The runner exited with 0, and reported no test that passed.
    NothingRan,
    /// The wrapped command does not show how to ask for one test.
    NoCommand,
}

/// One failure of a wrapped command, as it stands in the end.
#[derive(Clone, Debug)]
pub struct WrappedFailure {
    /// Its test, or else its line.
    pub name: String,
    pub family: Family,
    pub standing: Standing,
    pub alone: Option<RunAlone>,
}

impl WrappedFailure {
    pub fn is_set_aside(&self) -> bool {
        self.standing.is_waived() || (self.standing == Standing::ProvenFlake && self.alone == Some(RunAlone::Passed))
    }
}

#[derive(Clone, Debug)]
pub struct WrappedOutcome {
    pub repo: Repo,
    pub failures: Vec<WrappedFailure>,
    pub obstacle: Option<Obstacle>,
}

impl WrappedOutcome {
    /// The one place that lets a failed command pass.
    pub fn is_green(&self) -> bool {
        self.obstacle.is_none() && !self.failures.is_empty() && self.failures.iter().all(WrappedFailure::is_set_aside)
    }
}

/// How the line starts by which a job's log records a failure that was set aside.
pub fn set_aside_line(name: &str, family: Family) -> String {
    format!("set aside {name} (family {family})")
}

/// The name and the family in such a line.
pub fn read_set_aside_line(line: &str) -> Option<(&str, Family)> {
    let rest = line.split_once(RUN_PREFIX)?.1.strip_prefix("set aside ")?;
    let (name, rest) = rest.rsplit_once(" (family ")?;
    Some((name, rest.split_once(')')?.0.parse().ok()?))
}
