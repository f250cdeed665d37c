//! Whether a known flake explains a failure on this change.

use rustc_hash::FxHashSet;

use super::context::JobContext;
use super::flake_record::{FlakeRecord, Rate, flake_record};
use crate::model::{Evidence, Facts, Failure, FailureKind, Finding, Occurrence, Policy, Reason, Sha};

/// A rule gives no rate to go by, so its flakes may fail this many times in a row.
const DECLARED_REPEATS: usize = 2;

fn declared_repeats(policy: &Policy) -> usize {
    DECLARED_REPEATS.max(policy.min_repeats.saturating_sub(1))
}

/// Whether a flake that fails this share of runs may fail so many times in a row.
fn may_repeat(policy: &Policy, share: f64, times: usize) -> bool {
    // A flake passes at least as often as it fails, or it could not have been told from a breakage.
    share.min(0.5).powf(times as f64 - 1.0) >= policy.min_repeat_chance.0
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
            flake_record(&facts.past, &facts.repo, policy, failure, &others)
                .is_some_and(|record| record.rate.map_or(times == 1, |rate| may_repeat(policy, rate.share(), times)))
        }
        _ => times == 1,
    }
}

pub fn known_to_a_rule(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let most = declared_repeats(cx.policy);
    let plausible = || cx.commit.change.edited_test(failure).is_none() && cx.repeats(failure.family) <= most;
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Flaky && plausible()).then(|| Finding::new(Reason::FlakyRule, [rule()]))
}

pub fn known_from_history(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let record = cx.family(failure.family)?.flake.as_ref()?;
    let rate = record.rate.clone().unwrap_or_else(|| rate_on_pulls(cx, record));
    let share = Some(rate.share()).filter(|share| *share >= cx.policy.min_flake_rate.0)?;
    let Rate { failures, runs, branch } = rate;
    let figure = Evidence::FlakeRate { failures, runs, changes: record.changes, branch };
    if let Some(path) = cx.commit.change.edited_test(failure) {
        return Some(Finding::new(Reason::EditedTest, [Evidence::EditsFile { path: path.clone() }, figure]));
    }
    let on_this_commit = cx.failed.history.own.as_ref().map_or(1, |own| own.count(failure.family));
    let in_all_jobs = cx.commit.counts.by_family.get(&failure.family).copied().unwrap_or(1);
    let times = cx.repeats(failure.family).max(1) + in_all_jobs.saturating_sub(on_this_commit.max(1));
    if !may_repeat(cx.policy, share, times) {
        return Some(Finding::new(Reason::Repeats, [Evidence::Repeats { times }, figure]));
    }
    let is_proven = record.proven_changes >= cx.policy.allow_flake_changes.max(1);
    let examples = record.evidence.iter().take(2).map(|it| Evidence::Flaked { witness: it.job.as_ref().into() });
    let reason = if is_proven { Reason::ProvenFlaky } else { Reason::LikelyFlaky };
    Some(Finding::new(reason, [figure].into_iter().chain(examples)))
}

/// For a flake that has never been seen on innocent code: among the job's latest runs for anyone.
fn rate_on_pulls(cx: JobContext, record: &FlakeRecord) -> Rate {
    let flaked: FxHashSet<&Sha> = record.evidence.iter().map(|it| &it.job.sha).collect();
    let ran: FxHashSet<&Sha> = cx.failed.recent.iter().map(|recent| &recent.job.sha).collect();
    // An older occurrence counts once, as the least that the rate can be known to be.
    let failures = flaked.intersection(&ran).count().max(1);
    Rate { failures, runs: ran.len().max(failures), branch: None }
}
