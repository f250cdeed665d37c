//! Evidence that points at the change itself, and the last word on a failure that nothing explains.

use super::change::is_deterministic;
use super::context::JobContext;
use super::{baseline, peers, waivers};
use crate::model::{Comparison, Evidence, Failure, FailureKind, Finding, LogCoverage, Reason, State};

pub fn broke_it_last_time(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let broke = cx.commit.broke_before.get(&failure.signature)?;
    let revert = Evidence::RevertedBy { sha: broke.revert.clone() };
    Some(Finding::new(Reason::BrokeBefore, [Evidence::BrokeBefore { witness: broke.job.into() }, revert]))
}

pub fn claims_to_fix_it(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let issue = waivers::issues_about(cx, failure).find(|issue| cx.commit.change.closes(*issue));
    (issue.is_some() || cx.commit.change.says_it_fixes_the_test(failure))
        .then(|| Finding::new(Reason::ClaimsFix, [Evidence::ClaimsFix { issue }]))
}

/// Names the lowest pull request of the unbroken line of those that have the failure. In a merge queue that is another
/// author's entry.
pub fn comes_from_below(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let below = cx.failed.history.below.iter().map(|(pr, results)| (*pr, results.compare(failure)));
    let failing = below.take_while(|(_, comparison)| !comparison.is_clean()).filter_map(|(pr, comparison)| {
        let Comparison::Fails(job) = comparison else { return None };
        Some(Evidence::FailsBelow { pr, witness: job.into() })
    });
    let queued = cx.facts.change.as_ref()?.queued;
    Some(Finding::new(if queued { Reason::FailsAhead } else { Reason::LowerInStack }, [failing.last()?]))
}

/// An earlier attempt ran the same tests on the same code, and this one was not among those that failed.
pub fn passed_in_an_earlier_attempt(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (own, attempts) = (&cx.failed.job, &cx.failed.history.own.as_ref()?.jobs);
    let of_shard =
        attempts[attempts.partition_point(|it| it.key < own.key)..].iter().take_while(|it| it.key == own.key);
    let is_earlier = |run: Option<i64>, attempt: u32, end| {
        run == own.run && end < own.completed_at && (run.is_none() || attempt < own.attempt)
    };
    let earlier: Vec<_> = of_shard.filter(|it| is_earlier(it.run, it.attempt, it.completed_at)).collect();
    let other = earlier.iter().find(|it| it.state == State::Failed && it.coverage == LogCoverage::Whole)?;
    let comes_and_goes = failure.kind == FailureKind::Test && !earlier.iter().any(|it| it.has_family(failure.family));
    let evidence = || Evidence::PassedEarlierAttempt { witness: other.as_ref().into() };
    comes_and_goes.then(|| Finding::new(Reason::FailedDifferently, [evidence()]))
}

pub fn is_in_an_edited_file(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (change, is_steady) = (&cx.commit.change, is_steady(cx));
    let clean = clean_baseline(cx, failure);
    // A file that is only named like the test is too weak a sign without a baseline.
    let path = change.edited_file(failure).or_else(|| change.edited_test(failure).filter(|_| clean.is_some()))?;
    let points_at_it = is_steady || is_deterministic(failure) || cx.is_never_seen(failure.family);
    let edit = Evidence::EditsFile { path: path.clone() };
    points_at_it.then(|| Finding::new(Reason::EditedFile, [edit].into_iter().chain(clean)))
}

pub fn keeps_repeating(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let times = Some(cx.repeats(failure.family)).filter(|times| *times >= cx.policy.min_repeats.max(2))?;
    let clean = clean_baseline(cx, failure);
    // In an unsteady job the base itself often fails by chance, and the job's long record stands in for it.
    let is_new = clean.is_some() || (!is_steady(cx) && cx.is_never_seen(failure.family));
    is_new.then(|| Finding::new(Reason::Repeats, [Evidence::Repeats { times }].into_iter().chain(clean)))
}

fn is_steady(cx: JobContext) -> bool {
    cx.steadiness().is_none_or(|steadiness| steadiness.is_steady)
}

/// What shows that the failure is absent without the change.
fn clean_baseline(cx: JobContext, failure: &Failure) -> Option<Evidence> {
    match baseline::nearest(cx, failure) {
        Some((distance, Comparison::Passes(job))) => Some(Evidence::PassesOnBase { witness: job.into(), distance }),
        Some((distance, Comparison::FailsOtherwise(job))) => {
            Some(Evidence::FailsOtherwiseOnBase { witness: job.into(), distance })
        }
        Some((_, Comparison::Fails(_))) => None,
        _ => peers::clean_witness(cx, failure),
    }
}

/// The last word on a failure that nothing explains. `never_seen` counts such failures in the job that nobody else has had.
pub fn is_new(cx: JobContext, failure: &Failure, never_seen: usize) -> Finding {
    let (history, clean) = (&cx.failed.history, clean_baseline(cx, failure));
    if let Some(steadiness) = cx.steadiness().filter(|it| !it.is_steady && !is_deterministic(failure)) {
        let usual = steadiness.most_at_once;
        let are_many = never_seen >= cx.policy.many_failures && never_seen > 2 * usual;
        return match clean.filter(|_| are_many && cx.is_never_seen(failure.family)) {
            Some(clean) => Finding::new(
                Reason::ManyNewFailures,
                [Evidence::ManyNewFailures { failures: never_seen, usual }, clean],
            ),
            None => Finding::new(Reason::UnsteadyJob, [steadiness.evidence()]),
        };
    }
    if let Some(clean) = clean {
        let doubt = history.base.clone().filter(|_| history.base_in_doubt).map(|sha| Evidence::BaseInDoubt { sha });
        let record = cx.steadiness().filter(|it| it.runs > 0 && !is_deterministic(failure)).map(|it| it.evidence());
        return Finding::new(Reason::NewFailure, [clean].into_iter().chain(doubt).chain(record));
    }
    match baseline::nearest(cx, failure) {
        Some((distance, Comparison::Unreadable(job) | Comparison::Fails(job))) => {
            Finding::new(Reason::BaselineUnreadable, [Evidence::BaseUnreadable { witness: job.into(), distance }])
        }
        _ => Finding::new(Reason::NoBaseline, [Evidence::NoBaseline { sha: history.base.clone() }]),
    }
}
