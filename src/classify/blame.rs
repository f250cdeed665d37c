//! Evidence that points at the change itself, and the last word on a failure that nothing explains.

use super::absence::{self, CleanRun};
use super::change::is_deterministic;
use super::context::JobContext;
use super::reach::{Reach, is_abrupt};
use super::{baseline, files, waivers};
use crate::model::{
    Comparison, Evidence, Failure, FailureKind, FailureTopic, Finding, LogCoverage, Occurrence, Reason, State,
};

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

/// The same code has passed this job, or has run the same tests and failed only others.
pub fn passed_on_this_commit(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (own, attempts) = (&cx.failed.job, &cx.failed.history.own.as_ref()?.jobs);
    let of_shard =
        attempts[attempts.partition_point(|it| it.key < own.key)..].iter().take_while(|it| it.key == own.key);
    if cx.failed.follow_up.passed_unchanged.is_some() {
        let passed = of_shard.filter(|it| it.state == State::Passed).last();
        return Some(Finding::new(
            Reason::FailedDifferently,
            passed.map(|it| Evidence::PassedThisCommit { witness: it.as_ref().into() }),
        ));
    }
    let is_earlier = |run: Option<i64>, attempt: u32, end| {
        run == own.run && end < own.completed_at && (run.is_none() || attempt < own.attempt)
    };
    let earlier: Vec<_> = of_shard.filter(|it| is_earlier(it.run, it.attempt, it.completed_at)).collect();
    let other = earlier.iter().find(|it| it.state == State::Failed && it.coverage == LogCoverage::Whole)?;
    let comes_and_goes = failure.kind == FailureKind::Test && !earlier.iter().any(|it| it.has_family(failure.family));
    let evidence = || Evidence::PassedEarlierAttempt { witness: other.as_ref().into() };
    comes_and_goes.then(|| Finding::new(Reason::FailedDifferently, [evidence()]))
}

/// Somebody else's failure since the last run that was free of it. The base's own pass outweighs one pull request's
/// failure, unless the cause lies outside the code.
fn failed_since<'a>(cx: JobContext<'a>, failure: &Failure, clean: Option<&CleanRun>) -> Option<&'a Occurrence> {
    let last = cx.frequency(failure).seen_since(clean.map_or(cx.failed.history.base_at, |clean| clean.ended))?;
    let is_outweighed = clean.is_some_and(|clean| clean.is_exact) && !failure.is_about(FailureTopic::Dependencies);
    (last.origin.branch.is_some() || !is_outweighed).then_some(last)
}

/// What shows that others have the failure, if they do: now and then, or since the last run that was free of it.
fn seen_elsewhere(cx: JobContext, failure: &Failure, clean: Option<&CleanRun>) -> Option<Vec<Evidence>> {
    let others = cx.frequency(failure);
    match others.is_known() {
        true => Some(others.evidence().into_iter().collect()),
        false => failed_since(cx, failure, clean)
            .map(|last| vec![Evidence::FailedSince { witness: last.job.as_ref().into() }]),
    }
}

/// Blame at first sight, in any job: the failure points at an edited file, and others do not have it.
pub fn is_in_an_edited_file(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (reach, clean) = (cx.reach(failure), absence::near_the_base(cx, failure));
    let path = reach.edited_path()?.clone();
    // A file that is only named like the test is too weak a sign without a baseline.
    let is_sure = clean.is_some() || cx.commit.change.edited_file(failure).is_some() || reach == Reach::Trace(&path);
    let may_be_a_namesake =
        cx.commit.change.edited_file(failure).is_some_and(|it| files::may_be_a_namesake(failure, it));
    let may_be_chance = (is_abrupt(failure) && !cx.steadiness().rules_out_chance(cx.policy, failure, reach))
        || cx.has_a_known_cause(failure);
    if !is_sure || may_be_a_namesake || may_be_chance || seen_elsewhere(cx, failure, clean.as_ref()).is_some() {
        return None;
    }
    let edit = if reach == Reach::Holds(&path) { Evidence::EditsFile { path } } else { Evidence::EditsTrace { path } };
    Some(Finding::new(Reason::EditedFile, [edit].into_iter().chain(clean.map(|clean| clean.evidence))))
}

/// Blame whatever the reach: the failure has come back more often than its rate for others explains.
pub fn keeps_repeating(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (policy, times) = (cx.policy, cx.repeats(failure));
    // Where processes die by chance, they do so in the same few places.
    let is_prone =
        || failure.is_about(FailureTopic::Crash) && !cx.steadiness().rules_out_chance(policy, failure, Reach::Possible);
    if times < policy.min_repeats.max(2) || (times == policy.min_repeats.max(2) && is_prone()) {
        return None;
    }
    let others = cx.frequency(failure);
    let clean = absence::near_the_base(cx, failure).filter(|clean| !clean.has_aged);
    if cx.may_be_chance(others.chance_of_repeat(), times) || may_be_inherited(cx, failure, clean.as_ref()) {
        return None;
    }
    let grounds = match others.is_known() {
        true => others.evidence(),
        false => Some(clean.or_else(|| absence::lately(cx, failure).filter(|it| !it.has_aged))?.evidence),
    };
    Some(Finding::new(Reason::Repeats, [Evidence::Repeats { times }].into_iter().chain(grounds)))
}

/// A failure that came with the base repeats too.
fn may_be_inherited(cx: JobContext, failure: &Failure, clean: Option<&CleanRun>) -> bool {
    let (others, history) = (cx.frequency(failure), &cx.failed.history);
    let shares_the_base =
        others.witnesses.occurrences.iter().any(|it| it.origin.base.is_some() && it.origin.base == history.base);
    // If the branch's one failure was no flake after all, the green runs since may never have run this test.
    let lone = others.flake.and_then(|record| record.evidence.first().filter(|_| record.changes == 1));
    let was_not_rerun =
        lone.is_some_and(|it| it.origin.branch.is_some() && !it.also_passed() && it.signature == failure.signature);
    let is_out_there = !others.is_known() || failure.is_about(FailureTopic::Dependencies);
    // Others have it, not as a flake, and nothing shows this base to be free of it.
    (others.is_known() && others.flake.is_none() && clean.is_none())
        || (shares_the_base && !clean.is_some_and(|clean| clean.is_exact))
        || (was_not_rerun && cx.reach(failure).edited_path().is_none())
        || (is_out_there && failed_since(cx, failure, clean).is_some())
}

/// The last word on a failure that nothing explains. It is blamed only if others do not have it, the change can reach
/// it, and it is unlikely to be chance. `never_seen` counts such failures in the job that others do not have.
pub fn is_new(cx: JobContext, failure: &Failure, never_seen: usize) -> Finding {
    let (history, reach, steadiness) = (&cx.failed.history, cx.reach(failure), cx.steadiness());
    // A bad pin, like a compile error, is the same on every run.
    let is_certain =
        is_deterministic(failure) || (failure.kind == FailureKind::Setup && cx.commit.change.edits_dependencies());
    let without_a_base =
        || absence::lately(cx, failure).filter(|_| is_deterministic(failure) && history.base.is_none());
    let clean = absence::near_the_base(cx, failure).or_else(without_a_base);
    if let Some(evidence) = seen_elsewhere(cx, failure, clean.as_ref()) {
        let edit = reach.edited_path().map(|path| Evidence::EditsFile { path: path.clone() });
        return Finding::new(Reason::SeenElsewhere, evidence.into_iter().chain(edit));
    }
    match reach {
        Reach::Prose => return Finding::new(Reason::OutOfReach, [Evidence::EditsOnlyProse]),
        Reach::OtherPackage if never_seen <= 1 => {
            return Finding::new(Reason::OutOfReach, [Evidence::EditsOtherPackages]);
        }
        _ => {}
    }
    if !is_certain && !steadiness.rules_out_chance(cx.policy, failure, reach) {
        let usual = steadiness.most_at_once();
        let are_many = never_seen >= cx.policy.many_failures && never_seen > 2 * usual;
        return match clean
            .filter(|clean| are_many && !clean.has_aged && failure.kind == FailureKind::Test && !is_abrupt(failure))
        {
            Some(clean) => Finding::new(
                Reason::ManyNewFailures,
                [Evidence::ManyNewFailures { failures: never_seen, usual }, clean.evidence],
            ),
            None => Finding::new(Reason::UnsteadyJob, steadiness.evidence(false)),
        };
    }
    match (clean, baseline::nearest(cx, failure)) {
        (Some(clean), _) if clean.has_aged => Finding::new(Reason::OldBaseline, [clean.evidence]),
        (Some(clean), _) => {
            let doubt = history.base.clone().filter(|_| history.base_in_doubt).map(|sha| Evidence::BaseInDoubt { sha });
            let record = steadiness.evidence(true).filter(|_| !is_certain);
            Finding::new(Reason::NewFailure, [clean.evidence].into_iter().chain(doubt).chain(record))
        }
        (None, Some((distance, Comparison::Unreadable(job) | Comparison::Fails(job)))) => {
            Finding::new(Reason::BaselineUnreadable, [Evidence::BaseUnreadable { witness: job.into(), distance }])
        }
        (None, _) => Finding::new(Reason::NoBaseline, [Evidence::NoBaseline { sha: history.base.clone() }]),
    }
}
