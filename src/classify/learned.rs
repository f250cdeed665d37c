//! Applies the repository's fitted model to failures that the fixed checks left open.

use super::context::JobContext;
use super::inputs::inputs;
use crate::model::{Assessment, Cause, Evidence, Failure, Finding, Inputs, Reason};

/// A failure is excused on its likeness to others only if it has itself turned out unrelated this often, for others.
const MIN_UNRELATED: f32 = 1.5;

/// Reasons that rest on a lack of evidence, not on evidence against the change.
fn is_open(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        NewFailure
            | NoBaseline
            | BaselineUnreadable
            | NoCause
            | NoLog
            | TimedOut
            | Distrusted
            | UnsteadyJob
            | SeenElsewhere
            | OldBaseline
            | OutOfReach
    )
}

/// The model's view of a job that is not excused, by its least excusable failure.
pub fn assess(cx: JobContext, reason: Reason, findings: &[(&Failure, Finding)]) -> Option<Assessment> {
    if !cx.policy.learn || reason.class().is_excused() {
        return None;
    }
    let (failed, snapshot) = (cx.failed, cx.facts.snapshot.as_deref());
    let unexplained = || findings.iter().filter(|(_, finding)| !finding.reason.class().is_excused());
    let mut causes: Vec<_> = unexplained().map(|(failure, _)| Cause::Failure(failure.signature)).collect();
    if causes.is_empty() {
        causes.push(Cause::Unread);
    }

    // A known failure's good record says nothing about others that the log hides.
    let hides_others =
        (failed.scan.incomplete || failed.timed_out()) && findings.iter().any(|(failure, _)| !failure.is_generic());
    let all_seen = !hides_others && (failed.has_log || failed.failed_step.is_none());
    let nothing_against = is_open(reason)
        && unexplained().all(|(failure, finding)| is_open(finding.reason) && cx.reach(failure).edited_path().is_none());
    let has_record =
        |cause| snapshot.is_some_and(|it| it.unrelated_for_others(cause, cx.commit.change.author()) >= MIN_UNRELATED);
    let eligible = all_seen && nothing_against && causes.iter().copied().all(has_record);

    let model = snapshot.and_then(|snapshot| snapshot.model.as_ref());
    // Only a job that could be excused needs the lowest score of all its failures.
    let scored = causes.iter().take(if eligible { usize::MAX } else { 1 }).map(|cause| {
        let inputs = inputs(cx, *cause);
        (model.map(|model| model.score(&inputs)), inputs)
    });
    let (score, inputs) = scored.min_by(|(a, _), (b, _)| a.unwrap_or(0.0).total_cmp(&b.unwrap_or(0.0)))?;
    Some(Assessment { inputs: inputs.to_vec(), score, eligible })
}

pub fn excuse(cx: JobContext, assessment: &Assessment) -> Option<Finding> {
    let model = cx.facts.snapshot.as_ref()?.model.as_ref()?;
    let threshold = model.threshold.filter(|it| assessment.eligible && assessment.score >= Some(it.score))?;
    let values: &Inputs = assessment.inputs.as_slice().try_into().ok()?;
    // Only what is true of this job, and speaks for it, is worth telling.
    let present = model.pushes(values).zip(values).filter(|((_, push), value)| *push > 0.0 && **value > 0.0);
    let mut strongest: Vec<_> = present.map(|(push, _)| push).collect();
    strongest.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let inputs = strongest.into_iter().take(3).map(|(input, _)| input).collect();
    let evidence = Evidence::Learned { inputs, real_excused: threshold.real_excused, real_seen: threshold.real_seen };
    Some(Finding::new(Reason::Learned, [evidence]))
}
