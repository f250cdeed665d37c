//! Verdicts, with their evidence as data. Only `report` turns them into prose.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};

use super::{Assessment, Execution, Failure, Input, JobId, JobKey, Sha, Shortfall, Time};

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
        MarkedReal, BrokeBefore, ClaimsFix, LowerInStack, BrokenWorkflow, EditedSetup, EditedFile, Repeats,
        ManyNewFailures, NewFailure,
        NoLog, NeedsSecrets, PolicyCheck, GaveUpWaiting, LacksAccess, NoCause, TimedOut, Incomplete, QueuedBehind,
        OtherValues, EditedTest, RecursOnlyHere, Distrusted, FailedDifferently, OutOfReach, UnsteadyJob, OldBaseline, NoBaseline,
        BaselineUnreadable, SeenElsewhere,
        MarkedInfra, Incident, Outage, InfraRule,
        MarkedFlaky, Learned, CommonFailure, LikelyFlaky, ProvenFlaky, FlakyRule,
        FailsAhead, FailsForOthers, FailsLater, FailsOnBase, FixedOnBase,
        ClosedIssue, DisabledTest, UnstableJob, KnownIssue, Waiver,
        FollowsOthers,
    }

    /// Why a commit without a real failure may not merge yet.
    Hold {
        Undecided, Running, Infra, Learned, Unproven, NotChecked, SkippedJobs, RequiredCheckMissing, IncompleteData,
        WorkflowEdited, NotSeenOnBase, TestEdited, StaleWaiver, ClaimsFix, OtherValues, Incident, UsualCiMissing, UnverifiedIssue,
        AmbiguousWaiver,
    }
}

impl Class {
    pub fn is_excused(self) -> bool {
        !matches!(self, Self::Real | Self::Unknown)
    }
}

impl Reason {
    /// Whether running the job again is what turns it green, or what settles whose failure it is.
    pub fn asks_for_a_rerun(self) -> bool {
        use Reason::*;
        matches!(self.class(), Class::Infra | Class::Flaky)
            || matches!(self, UnsteadyJob | FailedDifferently | OutOfReach | SeenElsewhere | GaveUpWaiting)
    }

    pub fn class(self) -> Class {
        use Reason::*;
        match self {
            MarkedReal | BrokeBefore | ClaimsFix | LowerInStack | BrokenWorkflow | EditedSetup | EditedFile
            | Repeats | ManyNewFailures | NewFailure => Class::Real,
            NoLog | NoCause | TimedOut | Incomplete | EditedTest | Distrusted | NoBaseline | BaselineUnreadable
            | NeedsSecrets | PolicyCheck | GaveUpWaiting | QueuedBehind | FailedDifferently | UnsteadyJob
            | LacksAccess | RecursOnlyHere | OutOfReach | OldBaseline | SeenElsewhere | OtherValues | FollowsOthers => {
                Class::Unknown
            }
            MarkedInfra | Incident | Outage | InfraRule => Class::Infra,
            MarkedFlaky | Learned | CommonFailure | LikelyFlaky | ProvenFlaky | FlakyRule => Class::Flaky,
            FailsAhead | FailsForOthers | FailsLater | FailsOnBase | FixedOnBase => Class::BrokenBase,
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
    /// The base fails the same test in the same way, with other numbers.
    OtherValuesOnBase {
        #[serde(flatten)]
        witness: Witness,
    },
    /// What the runs that would give an excuse do not account for.
    Unexplained {
        shortfall: Shortfall,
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
    /// The job ran on a merge into the target's tip, which may be newer than `sha`.
    BaseInDoubt {
        sha: Sha,
    },
    /// A later commit of the branch, without this change, has the failure.
    FailsLater {
        #[serde(flatten)]
        witness: Witness,
    },
    FailsForOthers {
        pr: u32,
        #[serde(flatten)]
        witness: Witness,
        authors: usize,
    },
    /// Another author's pull request near this base is free of the failure.
    AbsentForOthers {
        pr: u32,
        #[serde(flatten)]
        witness: Witness,
    },
    /// The job's latest run for anybody else is free of the failure.
    AbsentElsewhere {
        #[serde(flatten)]
        witness: Witness,
    },
    /// Other changes have had it lately. The branch counts as one author.
    HappensToOthers {
        #[serde(flatten)]
        witness: Witness,
        changes: usize,
        authors: usize,
    },
    /// A run without this change has had it since the last one that was free of it.
    FailedSince {
        #[serde(flatten)]
        witness: Witness,
    },
    PassedThisCommit {
        #[serde(flatten)]
        witness: Witness,
    },
    PassedEarlierPush {
        #[serde(flatten)]
        witness: Witness,
    },
    /// An earlier attempt on this commit ran the same tests, and only others failed.
    PassedEarlierAttempt {
        #[serde(flatten)]
        witness: Witness,
    },
    /// In how many of its innocent runs the job had a never-seen failure that went away again.
    Steadiness {
        steady: bool,
        new_failures: usize,
        runs: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        branch: Option<String>,
        /// Others' unmerged work is counted too.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        with_pulls: bool,
        /// So are the job's other legs or its former name, of which this is one.
        #[serde(skip_serializing_if = "Option::is_none")]
        borrowed_from: Option<String>,
    },
    ManyNewFailures {
        failures: usize,
        /// The most that ever came and went in one innocent run.
        usual: usize,
    },
    WaitsFor {
        name: String,
        #[serde(flatten)]
        witness: Witness,
    },
    QueuedBehind {
        pr: u32,
    },
    LogError {
        cause: String,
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
    /// A maintainer labelled the flake's own issue, `days` ago.
    Quarantine {
        issue: u32,
        since: Time,
        days: usize,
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
    /// The file is in the failure's stack trace.
    EditsTrace {
        path: String,
    },
    EditsOnlyProse,
    EditsOtherPackages,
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
    /// Why this excuse must not let the change merge, where its reason alone would.
    pub hold: Option<Hold>,
}

impl Finding {
    pub fn new(reason: Reason, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        Self { reason, evidence: evidence.into_iter().collect(), hold: None }
    }

    pub fn holding(self, hold: Option<Hold>) -> Self {
        Self { hold: hold.or(self.hold), ..self }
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
    /// The commit that it was tested on top of.
    pub base: Option<Sha>,
    /// Those of its failures' findings.
    pub holds: BTreeSet<Hold>,
    /// Why it does not count as having run its checks, where its excuse needs that.
    pub shortfall: Option<Shortfall>,
    /// A passing run whose log has not been read, and could change that.
    pub wanted_pass: Option<Arc<Execution>>,
    /// A waiver covers the job itself, and not only each of its failures.
    pub waived_whole: bool,
    /// Each failure with its own reason, those that decide the class first.
    pub failures: Vec<(Failure, Reason)>,
    /// Tests that passed on the runner's own retry.
    pub flakes: Vec<Failure>,
    /// GitHub will not merge without this job.
    pub required: bool,
    /// A re-run has been asked for, and has not shown yet.
    pub is_rerunning: bool,
    pub assessment: Option<Assessment>,
}

impl JobVerdict {
    /// The branch commit whose failure excuses this job.
    pub fn broken_commit(&self) -> Option<&Sha> {
        self.evidence.iter().find_map(|evidence| match evidence {
            Evidence::FailsOnBase { witness, .. } | Evidence::FailsLater { witness } => Some(&witness.sha),
            _ => None,
        })
    }

    /// Whether one of its failures came with the base, so that a re-run would fail again.
    pub fn has_inherited_failure(&self) -> bool {
        self.failures.iter().any(|(_, reason)| reason.class() == Class::BrokenBase)
    }

    /// The branch commit that is free of a failure which it inherited.
    pub fn fixed_by(&self) -> Option<&Sha> {
        self.evidence.iter().find_map(|it| if let Evidence::FixedBy { sha } = it { Some(sha) } else { None })
    }

    /// For a job that did not fail, or of which nothing is known.
    pub fn unjudged(job: Arc<Execution>) -> Self {
        let failed = job.state == State::Failed;
        Self {
            job,
            class: failed.then_some(Class::Unknown),
            reason: failed.then_some(Reason::NoLog),
            evidence: Vec::new(),
            caused_by: Vec::new(),
            base: None,
            holds: BTreeSet::new(),
            shortfall: None,
            wanted_pass: None,
            waived_whole: false,
            failures: Vec::new(),
            flakes: Vec::new(),
            required: false,
            is_rerunning: false,
            assessment: None,
        }
    }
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
    /// The jobs behind those that a job causes.
    pub held_jobs: Vec<(Hold, Arc<JobKey>)>,
    /// The current jobs that are neither passed nor skipped, worst first.
    pub jobs: Vec<JobVerdict>,
    pub passed: usize,
    pub notices: Vec<Notice>,
    pub reruns: Vec<Rerun>,
    /// The last moment of which it is true, if a waiver or a hold of it will lapse.
    pub true_until: Option<Time>,
}

/// A job that was run again after it had failed, and what that showed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rerun {
    /// As `workflow / name`.
    pub name: String,
    pub by: Requester,
    pub outcome: RerunOutcome,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Requester {
    Bot,
    Command(String),
    /// Somebody used the CI system itself.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RerunOutcome {
    Passed,
    FailedAlike,
    FailedDifferently,
    /// It failed, and the two failures cannot be compared.
    Failed,
    Unfinished,
    Running,
}

impl CommitVerdict {
    pub fn count(&self, state: State) -> usize {
        self.jobs.iter().filter(|verdict| verdict.job.state == state).count()
    }

    pub fn failed(&self) -> impl Iterator<Item = &JobVerdict> {
        self.jobs.iter().filter(|verdict| verdict.job.state == State::Failed)
    }
}
