//! Whether a failure that comes and goes for others explains the one on this change.

use super::context::JobContext;
use super::flake_record::{count_changes, flake_record};
use super::reach::{Reach, is_abrupt};
use crate::model::{Evidence, Facts, Failure, FailureKind, FailureTopic, Finding, Hold, Occurrence, Policy, Reason};

/// A rule gives no rate to go by, so its flakes may fail this many times in a row.
const DECLARED_REPEATS: usize = 2;

fn declared_repeats(policy: &Policy) -> usize {
    DECLARED_REPEATS.max(policy.min_repeats.saturating_sub(1))
}

/// Whether a failure that this share of runs have may occur so many times in a row.
fn may_repeat(policy: &Policy, share: f64, times: usize) -> bool {
    share.powf(times as f64 - 1.0) >= policy.min_repeat_chance.0
}

/// Whether a failure that was judged flaky for `reason` is still a flake now that it has occurred `times` in a row.
/// Those occurrences, which `is_own` tells, are no evidence for it.
pub fn is_chance(
    facts: &Facts,
    policy: &Policy,
    (failure, reason): (&Failure, Reason),
    times: usize,
    is_own: impl Fn(&Occurrence) -> bool,
) -> bool {
    match reason {
        Reason::FlakyRule => times <= declared_repeats(policy),
        Reason::ProvenFlaky | Reason::LikelyFlaky => {
            let others: Vec<_> = facts.past.occurrences_of(failure.family).iter().filter(|it| !is_own(it)).collect();
            flake_record(&facts.past, &facts.repo, policy, failure, &others).is_some_and(|record| {
                record.rate.map_or(times == 1, |rate| may_repeat(policy, rate.flake_share(), times))
            })
        }
        _ => times == 1,
    }
}

pub fn known_to_a_rule(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let most = declared_repeats(cx.policy);
    let plausible = || !matches!(cx.reach(failure), Reach::Holds(_)) && cx.repeats(failure) <= most;
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Flaky && plausible()).then(|| Finding::new(Reason::FlakyRule, [rule()]))
}

/// How often this change has had the failure. A test that fails in many legs at once is no flake, but one outside fault
/// hits them all.
fn times_in_a_row(cx: JobContext, failure: &Failure) -> usize {
    let jobs = cx.commit.counts.by_family.get(&failure.family).copied().filter(|_| failure.kind == FailureKind::Test);
    cx.repeats(failure) + jobs.unwrap_or(1) - 1
}

pub fn known_from_history(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (others, reach) = (cx.frequency(failure), cx.reach(failure));
    let record = others.flake.filter(|_| others.rate().share() >= cx.policy.min_flake_rate.0)?;
    let edit = reach.edited_path().map(|path| Evidence::EditsFile { path: path.clone() });
    if let Reach::Holds(_) = reach {
        return Some(Finding::new(Reason::EditedTest, edit.into_iter().chain(others.evidence())));
    }
    // An author who twice broke the branch and mended it has made two results that stand alone.
    let own =
        record.evidence.iter().copied().filter(|it| !it.also_passed() && cx.commit.change.is_by_its_author(&it.origin));
    let is_proven = record.proven_changes.saturating_sub(count_changes(own)) >= cx.policy.allow_flake_changes.max(1);
    let examples = record.evidence.iter().take(2).map(|it| Evidence::Flaked { witness: it.job.as_ref().into() });
    let reason = if is_proven { Reason::ProvenFlaky } else { Reason::LikelyFlaky };
    let hold = edit.is_some().then_some(Hold::TestEdited);
    may_repeat(cx.policy, others.proven_share(), times_in_a_row(cx, failure))
        .then(|| Finding::new(reason, others.evidence().into_iter().chain(examples).chain(edit)).holding(hold))
}

/// In a job that nearly always fails nothing passes on a re-run, and no result has clean neighbours. Other authors'
/// runs still show which tests fail whatever the change is.
pub fn happens_to_others(cx: JobContext, failure: &Failure) -> Option<Finding> {
    cx.facts.change.as_ref().filter(|_| failure.kind == FailureKind::Test || failure.is_about(FailureTopic::Crash))?;
    let others = cx.frequency(failure);
    // Authors repeat each other's mistakes in assertions far more often than in time-outs and crashes.
    let needs_fewer = others.witnesses.is_vouched || is_abrupt(failure);
    let needed = cx.policy.peer_authors.saturating_sub(usize::from(needs_fewer));
    let is_common = others.witnesses.other_authors >= needed.max(2)
        && !others.witnesses.is_mostly_mended
        && others.goes_on()
        && !others.spares_innocent_code(cx.policy.min_repeat_chance.0);
    let fails_below = cx.failed.history.below.iter().any(|(_, results)| results.count(failure.family) > 0);
    let is_unreached = cx.reach(failure).edited_path().is_none() && !fails_below;
    // That others kept it says that it sticks, and not that they caused it, only if innocent code had it too.
    let chance = if others.witnesses.is_vouched { others.chance_of_repeat() } else { others.recent_share() };
    (is_common && is_unreached && cx.may_be_chance(chance, times_in_a_row(cx, failure)))
        .then(|| Finding::new(Reason::CommonFailure, others.evidence()))
}
