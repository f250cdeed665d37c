//! Whether a commit may merge. "Not your fault" is not "safe", so `allow` is never what is left over: it comes only
//! from a [`MergeProof`], each part of which has one constructor, here.
//!
//! No `match` in this file has a catch-all, so a new reason or state does not
//! compile until it has been given its meaning for a merge.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::context::CommitContext;
use super::{gates, work};
use crate::model::{
    Class, Completeness, Decision, Evidence, Execution, Hold, JobKey, JobVerdict, Notice, Reason, Shortfall, State,
    Time,
};

/// What is proven, or all that stands in the way.
type Proof<T> = Result<T, BTreeSet<Hold>>;

pub struct MergeProof {
    _read: SourcesRead,
    _reported: ChecksReported,
    _open: MergesOpen,
    _jobs: Vec<JobCleared>,
}

/// Every source of results was read in full.
struct SourcesRead;
/// Some job has ended, the usual workflows have appeared, and every required check has reported.
struct ChecksReported;
/// No incident blocks merges.
struct MergesOpen;
/// A job that did not pass is waived as a whole, or ran its checks and has a strong excuse for each failure.
struct JobCleared;

/// What an excuse is worth for a merge.
enum Strength {
    /// A maintainer has said that the job does not count, or it only reports on jobs that are weighed themselves.
    WholeJob,
    /// Enough, if the job ran its checks.
    Strong,
    Weak(Hold),
}

impl MergeProof {
    pub fn build(commit: &CommitContext, verdicts: &[JobVerdict]) -> Proof<Self> {
        let mut holds = BTreeSet::new();
        let skipped = LastSkipped::new(commit);
        let read = keep(SourcesRead::prove(commit), &mut holds);
        let reported = keep(ChecksReported::prove(commit, verdicts), &mut holds);
        let open = keep(MergesOpen::prove(commit), &mut holds);
        let jobs: Vec<_> =
            verdicts.iter().map(|it| keep(JobCleared::prove(commit, &skipped, it), &mut holds)).collect();
        let proof = || {
            Some(Self {
                _read: read?,
                _reported: reported?,
                _open: open?,
                _jobs: jobs.into_iter().collect::<Option<_>>()?,
            })
        };
        proof().ok_or(holds)
    }

    pub fn decision(self) -> Decision {
        Decision::Allow
    }
}

/// Each job that stands in the way, with how. A gate only repeats the jobs behind it.
pub fn held_jobs(commit: &CommitContext, verdicts: &[JobVerdict]) -> Vec<(Hold, Arc<JobKey>)> {
    let skipped = LastSkipped::new(commit);
    let holds = |verdict| JobCleared::prove(commit, &skipped, verdict).err().unwrap_or_default();
    let own = verdicts.iter().filter(|it| it.caused_by.is_empty());
    own.flat_map(|it| holds(it).into_iter().map(|hold| (hold, it.job.key.clone()))).collect()
}

fn keep<T>(proof: Proof<T>, holds: &mut BTreeSet<Hold>) -> Option<T> {
    proof.map_err(|found| holds.extend(found)).ok()
}

fn unless<T>(holds: impl IntoIterator<Item = Option<Hold>>, proven: T) -> Proof<T> {
    let holds: BTreeSet<Hold> = holds.into_iter().flatten().collect();
    if holds.is_empty() { Ok(proven) } else { Err(holds) }
}

impl SourcesRead {
    fn prove(commit: &CommitContext) -> Proof<Self> {
        match commit.facts.completeness {
            Completeness::ReadInFull => Ok(Self),
            Completeness::Partial(_) => Err([Hold::IncompleteData].into()),
        }
    }
}

impl ChecksReported {
    fn prove(commit: &CommitContext, verdicts: &[JobVerdict]) -> Proof<Self> {
        let nothing_ran = verdicts.is_empty() && !commit.counts.by_state.contains_key(&State::Passed);
        let missing = commit.missing_checks().next().map(|_| Hold::RequiredCheckMissing);
        let is_early = !nothing_ran && commit.awaits_usual_ci();
        unless([nothing_ran.then_some(Hold::Running), is_early.then_some(Hold::UsualCiMissing), missing], Self)
    }
}

impl MergesOpen {
    fn prove(commit: &CommitContext) -> Proof<Self> {
        let incidents = commit.facts.directives.incidents(commit.facts.at);
        let blocks = incidents.iter().any(|it| matches!(it, Notice::Incident { blocks_merges: true, .. }));
        unless([blocks.then_some(Hold::Incident)], Self)
    }
}

impl JobCleared {
    fn prove(commit: &CommitContext, skipped: &LastSkipped, verdict: &JobVerdict) -> Proof<Self> {
        let reason = match (verdict.job.state, verdict.reason.zip(verdict.class)) {
            (State::Passed | State::Skipped, _) => return Ok(Self),
            (State::Pending, _) => return Err([Hold::Running].into()),
            (State::Failed, Some((reason, class))) if class.is_excused() => reason,
            (State::Failed | State::Cancelled | State::NeedsApproval, _) => return Err([Hold::Undecided].into()),
        };
        let weak = |strength| match strength {
            Strength::WholeJob | Strength::Strong => None,
            Strength::Weak(hold) => Some(hold),
        };
        let weakest = strengths(verdict).filter_map(weak).min();
        let is_gate = reason == Reason::FollowsOthers;
        let own = [
            weakest,
            verdict.shortfall.as_ref().map(|_| Hold::NotChecked),
            (!is_gate && skipped.is_behind(&verdict.job)).then_some(Hold::SkippedJobs),
            evidence_in_doubt(commit),
        ];
        unless(own.into_iter().chain(verdict.holds.iter().copied().map(Some)), Self)
    }
}

fn strength(reason: Reason, waived_whole: bool) -> Strength {
    use Reason::*;
    match reason {
        UnstableJob | FollowsOthers => Strength::WholeJob,
        Waiver if waived_whole => Strength::WholeJob,
        Waiver | ClosedIssue | DisabledTest | KnownIssue => Strength::Strong,
        FailsOnBase | FixedOnBase | FailsLater | ProvenFlaky => Strength::Strong,
        FailsForOthers | FailsAhead => Strength::Weak(Hold::NotSeenOnBase),
        CommonFailure | LikelyFlaky | FlakyRule | MarkedFlaky => Strength::Weak(Hold::Unproven),
        Learned => Strength::Weak(Hold::Learned),
        MarkedInfra | Incident | Outage | InfraRule => Strength::Weak(Hold::Infra),
        MarkedReal | BrokeBefore | ClaimsFix | LowerInStack | BrokenWorkflow | EditedSetup | EditedFile | Repeats
        | ManyNewFailures | NewFailure | NoLog | NeedsSecrets | PolicyCheck | GaveUpWaiting | NoCause | TimedOut
        | Incomplete | OtherValues | QueuedBehind | EditedTest | Distrusted | FailedDifferently | UnsteadyJob
        | NoBaseline | BaselineUnreadable | LacksAccess | RecursOnlyHere | OutOfReach | OldBaseline | SeenElsewhere => {
            Strength::Weak(Hold::Undecided)
        }
    }
}

/// A change to the workflows can print any evidence that it likes, and one whose files are not known may be such.
fn evidence_in_doubt(commit: &CommitContext) -> Option<Hold> {
    match &commit.facts.change.as_ref()?.head.files {
        None => Some(Hold::IncompleteData),
        Some(_) => commit.edits_workflows.then_some(Hold::WorkflowEdited),
    }
}

fn strengths(verdict: &JobVerdict) -> impl Iterator<Item = Strength> {
    let reasons = verdict.reason.into_iter().chain(verdict.failures.iter().map(|(_, reason)| *reason));
    reasons.map(|reason| strength(reason, verdict.waived_whole))
}

/// Notes whether a job whose excuse would do has run its checks, and which passing run could tell better.
pub fn note_shortfall(commit: &CommitContext, verdict: &mut JobVerdict) {
    let Some(cx) = commit.job(&verdict.job) else {
        verdict.shortfall = verdict.class.is_some_and(Class::is_excused).then_some(Shortfall::LogIncomplete);
        return;
    };
    let is_strong = strengths(verdict).any(|it| matches!(it, Strength::Strong))
        && !strengths(verdict).any(|it| matches!(it, Strength::Weak(_)));
    if verdict.reason == Some(Reason::FollowsOthers) && gates::lacks_an_artifact(cx.failed) {
        verdict.shortfall = Some(Shortfall::NotBuilt);
    } else if is_strong {
        verdict.shortfall = work::shortfall(cx);
    }
    let has_new_trouble =
        |it: &Evidence| matches!(it, Evidence::Unexplained { shortfall: Shortfall::OtherTrouble { .. } });
    let is_wanted = match &verdict.shortfall {
        Some(shortfall) => shortfall.rests_on_a_passing_log(),
        None if is_strong => !cx.failed.passing.as_ref().is_some_and(|it| it.is_recent),
        None => {
            verdict.evidence.iter().any(has_new_trouble) || (cx.failed.passing.is_none() && work::may_be_as_on_base(cx))
        }
    };
    let may_merge = verdict.holds.is_empty() && evidence_in_doubt(commit).is_none();
    verdict.wanted_pass = cx.failed.unread_pass.clone().filter(|_| is_wanted && may_merge);
}

/// When the last job of each run was skipped.
struct LastSkipped<'a>(FxHashMap<(Option<i64>, &'a str), Option<Time>>);

impl<'a> LastSkipped<'a> {
    fn new(commit: &'a CommitContext) -> Self {
        let mut last = FxHashMap::<_, Option<Time>>::default();
        for job in commit.current.iter().filter(|job| job.state == State::Skipped) {
            let known = last.entry((job.run, job.key.workflow.as_str())).or_default();
            *known = job.completed_at.max(*known);
        }
        Self(last)
    }

    /// A job that a condition rules out is skipped at once; one that waited for this job is skipped later.
    fn is_behind(&self, job: &'a Execution) -> bool {
        let last = self.0.get(&(job.run, job.key.workflow.as_str()));
        last.is_some_and(|skipped| *skipped > job.started_at || *skipped >= job.completed_at)
    }
}
