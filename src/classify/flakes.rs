//! Proof of flakiness: the same failure coming and going on unchanged code, in independent changes.

use rustc_hash::FxHashSet;

use super::JobContext;
use super::baseline::{Comparison, compare};
use super::blame::{edited_test, is_own_work, repeats};
use super::infra::outage_at;
use crate::model::{Evidence, Failure, FailureKind, Finding, Occurrence, Reason, Sha, Signature, State};

/// A branch that fails this many commits running was broken, not flaky.
const STREAK: usize = 3;

/// One vote each. A pull request and the commit that landed it are one change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Voter<'a> {
    Pull(u32),
    Commit(&'a Sha),
}

fn voter(occurrence: &Occurrence) -> Voter<'_> {
    occurrence.origin.pr.map_or(Voter::Commit(&occurrence.job.sha), Voter::Pull)
}

struct Rate {
    failures: usize,
    runs: usize,
    branch: Option<String>,
}

impl Rate {
    fn share(&self) -> f64 {
        self.failures as f64 / self.runs.max(1) as f64
    }
}

pub fn known_to_a_rule(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let plausible =
        || edited_test(cx.facts, failure).is_none() && repeats(cx, failure.signature) < cx.policy.min_repeats;
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Flaky && plausible()).then(|| Finding::new(Reason::FlakyRule, [rule()]))
}

pub fn proven(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (history, policy, signature) = (&cx.failed.history, cx.policy, failure.signature);
    let all = history.occurrences.get(&signature)?;
    let independent: Vec<&Occurrence> = (all.latest.iter())
        .filter(|it| !is_own_work(cx, it) && !it.origin.reverted && outage_at(cx, all, it.at).is_none())
        .collect();

    let (scattered, streaks) = on_branch(cx, signature);
    // Lints and compile errors come and go on a branch because people break them and mend them.
    let can_scatter = !matches!(failure.kind, FailureKind::Lint | FailureKind::Build | FailureKind::Setup);
    let flaked = |it: &Occurrence| match it.follow_up.corrected {
        Some((_, real)) => !real,
        None => {
            it.retried || it.follow_up.passed_unchanged.is_some() || (can_scatter && scattered.contains(&it.job.sha))
        }
    };
    let proofs: Vec<&Occurrence> =
        independent.iter().copied().filter(|it| flaked(it) && history.shards.contains(&it.job.key)).collect();
    let changes = proofs.iter().map(|it| voter(it)).collect::<FxHashSet<_>>().len();
    if changes < policy.min_flake_changes.max(1) {
        return None;
    }

    let in_favour: FxHashSet<Voter> = independent.iter().filter(|it| flaked(it)).map(|it| voter(it)).collect();
    let was_mended =
        |it: &Occurrence| !flaked(it) && (it.follow_up.mended.is_some() || it.follow_up.corrected.is_some());
    let against =
        independent.iter().filter(|it| was_mended(it)).map(|it| voter(it)).collect::<FxHashSet<_>>().len() + streaks;
    let rate = rate(cx, &independent, proofs.iter().any(|it| it.origin.branch.as_deref() == Some(&cx.facts.branch)));
    if against as f64 > policy.max_mended_share.0 * (against + in_favour.len()) as f64
        || rate.share() < policy.min_flake_rate.0
    {
        return None;
    }

    let share = rate.share();
    let record = Evidence::FlakeRate { failures: rate.failures, runs: rate.runs, changes, branch: rate.branch };
    if let Some(path) = edited_test(cx.facts, failure) {
        return Some(Finding::new(Reason::EditedTest, [Evidence::EditsFile { path: path.clone() }, record]));
    }
    let elsewhere = cx.current.iter().filter(|job| job.has(signature) && !history.shards.contains(&job.key)).count();
    let times = repeats(cx, signature).max(1) + elsewhere;
    // A flake passes at least as often as it fails, or a re-run could not have proven it.
    if share.min(0.5).powf(times as f64 - 1.0) < policy.min_repeat_chance.0 {
        return Some(Finding::new(Reason::Repeats, [Evidence::Repeats { times }, record]));
    }
    let examples = proofs.iter().take(2).map(|it| Evidence::Flaked { witness: it.job.as_ref().into() });
    Some(Finding::new(Reason::ProvenFlaky, [record].into_iter().chain(examples)))
}

/// The branch commits on which the failure stands alone between passes, and how often it stuck instead.
fn on_branch<'a>(cx: JobContext<'a>, signature: Signature) -> (FxHashSet<&'a Sha>, usize) {
    let comparisons = cx.failed.history.branch.iter().map(|results| (&results.sha, compare(results, signature)));
    let told: Vec<(&Sha, Comparison)> = comparisons.filter(|(_, compare)| compare.says_something()).collect();
    let scattered = told.windows(3).filter_map(|three| match three {
        [(_, Comparison::Passes(_)), (sha, Comparison::Fails(_)), (_, Comparison::Passes(_))] => Some(*sha),
        _ => None,
    });
    let fails = |(_, compare): &(&Sha, Comparison)| matches!(compare, Comparison::Fails(_));
    let streaks = told.chunk_by(|a, b| fails(a) && fails(b)).filter(|streak| streak.len() >= STREAK).count();
    (scattered.collect(), streaks)
}

/// On the branch where the proof is there, and otherwise among the job's latest runs for anyone.
fn rate(cx: JobContext, independent: &[&Occurrence], proven_on_branch: bool) -> Rate {
    let history = &cx.failed.history;
    let of_this_job = independent.iter().filter(|it| {
        history.shards.contains(&it.job.key)
            && it.follow_up.mended.is_none_or(|_| it.follow_up.passed_unchanged.is_some())
    });
    let struck: FxHashSet<&Sha> = of_this_job.map(|it| &it.job.sha).collect();
    let commits: FxHashSet<&Sha> = if proven_on_branch {
        let ran = |job: &std::sync::Arc<crate::model::Execution>| matches!(job.state, State::Passed | State::Failed);
        history.branch.iter().filter(|results| results.jobs.iter().any(ran)).map(|results| &results.sha).collect()
    } else {
        let since = Some(cx.facts.at - cx.policy.window);
        history.recent.iter().filter(|recent| recent.job.completed_at >= since).map(|recent| &recent.job.sha).collect()
    };
    let branch = proven_on_branch.then(|| cx.facts.branch.clone());
    Rate { failures: commits.intersection(&struck).count(), runs: commits.len(), branch }
}
