//! Verdicts, with their evidence as data. Only `report` turns them into prose.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

use super::{Assessment, Execution, Failure, Input, JobId, Sha, Time};

/// Gives an enum the name under which it appears in JSON and in the database.
macro_rules! named {
    ($($(#[$doc:meta])* $name:ident { $($body:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize, IntoStaticStr, EnumString, EnumIter)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name { $($body)* }

        impl $name {
            pub fn name(self) -> &'static str {
                self.into()
            }
        }
    )*};
}

named! {
    /// Whose fault a failure is, worst first.
    Class { Real, Unknown, Infra, Flaky, BrokenBase, Waived }

    /// Where a job stands.
    State { Failed, Cancelled, NeedsApproval, Pending, Passed, Skipped }

    /// Where a commit stands, worst first.
    Status { Real, Undecided, Pending, Unrelated, Passed }

    /// Whether a commit may merge.
    Decision { Block, Wait, Allow }

    /// Why a failure has its class. Within a class, the more telling come first.
    Reason {
        MarkedReal, BrokeBefore, ClaimsFix, LowerInStack, BrokenWorkflow, EditedSetup, EditedFile, Repeats, NewFailure,
        NoLog, NoCause, TimedOut, Incomplete, EditedTest, Distrusted, NoBaseline, BaselineUnreadable,
        MarkedInfra, Incident, Outage, InfraRule,
        MarkedFlaky, Learned, ProvenFlaky, FlakyRule,
        FailsOnBase, FixedOnBase,
        ClosedIssue, DisabledTest, UnstableJob, KnownIssue, Waiver,
        FollowsOthers,
    }

    /// Why a commit without a real failure may not merge yet.
    Hold {
        Undecided, Running, Infra, Learned, Unproven, NotChecked, SkippedJobs, RequiredCheckMissing, IncompleteData,
        WorkflowEdited,
    }
}

impl Class {
    pub fn is_excused(self) -> bool {
        !matches!(self, Self::Real | Self::Unknown)
    }
}

impl Reason {
    pub fn class(self) -> Class {
        use Reason::*;
        match self {
            MarkedReal | BrokeBefore | ClaimsFix | LowerInStack | BrokenWorkflow | EditedSetup | EditedFile
            | Repeats | NewFailure => Class::Real,
            NoLog | NoCause | TimedOut | Incomplete | EditedTest | Distrusted | NoBaseline | BaselineUnreadable
            | FollowsOthers => Class::Unknown,
            MarkedInfra | Incident | Outage | InfraRule => Class::Infra,
            MarkedFlaky | Learned | ProvenFlaky | FlakyRule => Class::Flaky,
            FailsOnBase | FixedOnBase => Class::BrokenBase,
            ClosedIssue | DisabledTest | UnstableJob | KnownIssue | Waiver => Class::Waived,
        }
    }
}

/// A job on another commit that evidence points to.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Witness {
    pub job: JobId,
    pub sha: Sha,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

impl From<&Execution> for Witness {
    fn from(job: &Execution) -> Self {
        Self { job: job.id, sha: job.sha.clone(), url: job.url.clone() }
    }
}

/// One reason to believe a verdict. The serialised names are a contract.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Evidence {
    /// `distance` counts commits back from the base.
    PassesOnBase {
        #[serde(flatten)]
        witness: Witness,
        distance: usize,
    },
    FailsOnBase {
        #[serde(flatten)]
        witness: Witness,
        distance: usize,
    },
    FailsOtherwiseOnBase {
        #[serde(flatten)]
        witness: Witness,
        distance: usize,
    },
    BaseUnreadable {
        #[serde(flatten)]
        witness: Witness,
        distance: usize,
    },
    NoBaseline {
        #[serde(skip_serializing_if = "Option::is_none")]
        sha: Option<Sha>,
    },
    BrokenSince {
        sha: Sha,
    },
    FixedBy {
        sha: Sha,
    },
    StillBroken {
        branch: String,
    },
    FlakeRate {
        failures: usize,
        runs: usize,
        changes: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        branch: Option<String>,
    },
    Flaked {
        #[serde(flatten)]
        witness: Witness,
    },
    Repeats {
        times: usize,
    },
    Outage {
        #[serde(flatten)]
        witness: Witness,
        authors: usize,
    },
    Rule {
        rule: String,
    },
    Issue {
        issue: u32,
    },
    ClaimsFix {
        #[serde(skip_serializing_if = "Option::is_none")]
        issue: Option<u32>,
    },
    Waiver {
        reason: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        until: Option<Time>,
    },
    WaiverLabel {
        label: String,
    },
    EditsFile {
        path: String,
    },
    FailsBelow {
        pr: u32,
        #[serde(flatten)]
        witness: Witness,
    },
    BrokeBefore {
        #[serde(flatten)]
        witness: Witness,
    },
    RevertedBy {
        sha: Sha,
    },
    Correction {
        by: String,
        reason: String,
    },
    Learned {
        inputs: Vec<Input>,
        real_excused: usize,
        real_seen: usize,
    },
}

/// A reason with its evidence.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub evidence: Vec<Evidence>,
}

impl Finding {
    pub fn new(reason: Reason, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        Self { reason, evidence: evidence.into_iter().collect() }
    }
}

#[derive(Clone, Debug)]
pub struct JobVerdict {
    pub job: Arc<Execution>,
    /// Present exactly when the job failed.
    pub class: Option<Class>,
    pub reason: Option<Reason>,
    pub evidence: Vec<Evidence>,
    pub caused_by: Vec<JobId>,
    /// Each failure with its own reason, those that decide the class first.
    pub failures: Vec<(Failure, Reason)>,
    /// Tests that passed on the runner's own retry.
    pub flakes: Vec<Failure>,
    /// GitHub will not merge without this job.
    pub required: bool,
    pub assessment: Option<Assessment>,
}

/// Something the reader should know that belongs to no failed job. The serialised names are a contract.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Notice {
    Incident {
        issue: u32,
        title: String,
        blocks_merges: bool,
    },
    /// A reland on which a job that it broke last time has not run.
    RelandUntested {
        name: String,
        sha: Sha,
    },
    RequiredCheckMissing {
        name: String,
    },
    IncompleteData,
}

#[derive(Clone, Debug)]
pub struct CommitVerdict {
    pub status: Status,
    pub decision: Decision,
    pub holds: Vec<Hold>,
    /// The current jobs that are neither passed nor skipped, worst first.
    pub jobs: Vec<JobVerdict>,
    pub passed: usize,
    pub notices: Vec<Notice>,
}

impl CommitVerdict {
    pub fn count(&self, state: State) -> usize {
        self.jobs.iter().filter(|verdict| verdict.job.state == state).count()
    }

    pub fn failed(&self) -> impl Iterator<Item = &JobVerdict> {
        self.jobs.iter().filter(|verdict| verdict.job.state == State::Failed)
    }

    pub fn merge_blocking_incident(&self) -> Option<u32> {
        self.notices.iter().find_map(|notice| match notice {
            Notice::Incident { issue, blocks_merges: true, .. } => Some(*issue),
            _ => None,
        })
    }
}
