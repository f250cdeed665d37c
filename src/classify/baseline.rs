//! Compares a failure with the same job's results on the branch, without the change.

use super::context::JobContext;
use crate::model::{Comparison, Evidence, Failure, FailureKind, Finding, Hold, Reason, Results};

/// The nearest branch commit under the change on which the job finished, and its distance from the base.
fn on_branch<'a>(cx: JobContext<'a>, failure: &Failure) -> Option<(usize, Comparison<'a>)> {
    let tested = cx.failed.history.ancestors.iter().enumerate().filter(|(_, results)| !results.skipped);
    let near = tested.take(cx.policy.max_base_distance + 1);
    near.map(|(distance, results)| (distance, results.compare(failure))).find(|(_, it)| it.says_something())
}

/// The nearest result under the change: in its stack, or else on the branch.
pub fn nearest<'a>(cx: JobContext<'a>, failure: &Failure) -> Option<(usize, Comparison<'a>)> {
    let below = cx.failed.history.below.iter().map(|(_, results)| results.compare(failure));
    below.enumerate().find(|(_, comparison)| comparison.says_something()).or_else(|| on_branch(cx, failure))
}

/// If a change lower in the stack is free of a failure that the branch has, this one has brought it back.
pub fn is_absent_below(cx: JobContext, failure: &Failure) -> bool {
    cx.failed.history.below.iter().any(|(_, results)| results.compare(failure).is_clean())
}

pub fn fails_on_base(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (history, change) = (&cx.failed.history, &cx.commit.change);
    let (distance, Comparison::Fails(witness)) = on_branch(cx, failure)? else { return None };
    if is_absent_below(cx, failure) {
        return None;
    }
    let mut evidence = vec![Evidence::FailsOnBase { witness: witness.into(), distance }];
    let is_clean = |results: &Results| results.compare(failure).is_clean();
    let fails = |results: &Results| results.compare(failure).fails();
    if let Some(last_good) = history.ancestors.iter().position(is_clean) {
        let first_bad = history.ancestors[..last_good].iter().rfind(|results| fails(results));
        evidence.extend(first_bad.map(|results| Evidence::BrokenSince { sha: results.sha.clone() }));
    }
    let since_last_failure = history.descendants.iter().rev().take_while(|results| !fails(results));
    let (reason, outlook) = match since_last_failure.filter(|results| is_clean(results)).last() {
        Some(fix) => (Reason::FixedOnBase, Evidence::FixedBy { sha: fix.sha.clone() }),
        None => (Reason::FailsOnBase, Evidence::StillBroken { branch: cx.facts.branch.clone() }),
    };
    evidence.push(outlook);

    // An edited test has never passed. Any other failure may have been mended on the branch, and broken anew by the edit.
    let is_old = distance > 0 || reason == Reason::FixedOnBase;
    let edit = change.edited_test(failure).filter(|_| is_old || failure.kind == FailureKind::Test);
    evidence.extend(edit.map(|path| Evidence::EditsFile { path: path.clone() }));
    let claim = change.says_it_fixes_the_breakage(failure, &history.ancestors).then_some(Hold::ClaimsFix);
    Some(Finding::new(reason, evidence).holding(claim.or(edit.map(|_| Hold::TestEdited))))
}

/// A breakage can arrive with no commit, or with one that the job was really tested on top of. Then the branch's later
/// commits have it at the time of this job.
pub fn fails_on_later_commits(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let history = &cx.failed.history;
    let later = history.descendants.get(..history.descendants_without_change)?;
    let told: Vec<_> = later.iter().map(|it| it.compare(failure)).filter(|it| it.says_something()).collect();
    let ended = |comparison: &Comparison| match comparison {
        Comparison::Fails(job) | Comparison::Unreadable(job) => job.completed_at,
        Comparison::FailsOtherwise(job) | Comparison::Passes(job) => job.completed_at,
        Comparison::Silent | Comparison::Skipped => None,
    };
    let next = told.iter().position(|it| ended(it) > cx.failed.job.completed_at).unwrap_or(told.len());
    let at = (next.saturating_sub(1)..=next).find(|at| told.get(*at).is_some_and(|it| it.fails()))?;
    let Comparison::Fails(witness) = told[at] else { return None };
    // One failure between clean results is no breakage; the flake checks deal with it.
    let goes_on = told.get(at + 1).is_none_or(|it| it.fails()) || at.checked_sub(1).is_some_and(|at| told[at].fails());
    let base_is_clean = on_branch(cx, failure).is_some_and(|(_, base)| base.is_clean());
    let may_be_own = base_is_clean && !history.base_in_doubt && cx.commit.change.edited_test(failure).is_some();
    let is_known_flake = cx.frequency(failure).flake.is_some();
    let stands_alone = !told.get(at + 1).is_some_and(|it| it.fails()) && (at == 0 || !told[at - 1].fails());
    if !goes_on || may_be_own || (is_known_flake && stands_alone) || is_absent_below(cx, failure) {
        return None;
    }
    let hold = if cx.commit.change.says_it_fixes_the_breakage(failure, &[]) {
        Some(Hold::ClaimsFix)
    } else if cx.commit.change.edited_test(failure).is_some() {
        Some(Hold::TestEdited)
    } else {
        base_is_clean.then_some(Hold::NotSeenOnBase)
    };
    Some(Finding::new(Reason::FailsLater, [Evidence::FailsLater { witness: witness.into() }]).holding(hold))
}
