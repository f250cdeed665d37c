//! Proof of flakiness: the same failure coming and going on unchanged code, in independent changes.

use rustc_hash::FxHashSet;

use super::Trial;
use super::baseline::{Standing, standing};
use super::blame::{edited_test, is_own_work, repeats};
use super::infra::outage_at;
use crate::model::{Evidence, Failure, FailureKind, Finding, Reason, Sha, Sighting, Signature, State};

/// A branch that fails this many commits running was broken, not flaky.
const STREAK: usize = 3;

/// One vote each. A pull request and the commit that landed it are one change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Voter<'a> {
    Pull(u32),
    Commit(&'a Sha),
}

fn voter(sighting: &Sighting) -> Voter<'_> {
    sighting.origin.pr.map_or(Voter::Commit(&sighting.job.sha), Voter::Pull)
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

pub fn known_to_a_rule(trial: Trial, failure: &Failure) -> Option<Finding> {
    let plausible =
        || edited_test(trial.facts, failure).is_none() && repeats(trial, failure.signature) < trial.policy.min_repeats;
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Flaky && plausible()).then(|| Finding::new(Reason::FlakyRule, [rule()]))
}

pub fn proven(trial: Trial, failure: &Failure) -> Option<Finding> {
    let (history, policy, signature) = (&trial.case.history, trial.policy, failure.signature);
    let all = history.sightings.get(&signature)?;
    let independent: Vec<&Sighting> = (all.latest.iter())
        .filter(|it| !is_own_work(trial, it) && !it.origin.reverted && outage_at(trial, all, it.at).is_none())
        .collect();

    let (scattered, streaks) = on_branch(trial, signature);
    // Lints and compile errors come and go on a branch because people break them and mend them.
    let can_scatter = !matches!(failure.kind, FailureKind::Lint | FailureKind::Build | FailureKind::Setup);
    let flaked = |it: &Sighting| match it.sequel.corrected {
        Some((_, real)) => !real,
        None => it.retried || it.sequel.passed_unchanged.is_some() || (can_scatter && scattered.contains(&it.job.sha)),
    };
    let proofs: Vec<&Sighting> =
        independent.iter().copied().filter(|it| flaked(it) && history.shards.contains(&it.job.lane)).collect();
    let changes = proofs.iter().map(|it| voter(it)).collect::<FxHashSet<_>>().len();
    if changes < policy.min_flake_changes.max(1) {
        return None;
    }

    let in_favour: FxHashSet<Voter> = independent.iter().filter(|it| flaked(it)).map(|it| voter(it)).collect();
    let was_mended = |it: &Sighting| !flaked(it) && (it.sequel.mended.is_some() || it.sequel.corrected.is_some());
    let against =
        independent.iter().filter(|it| was_mended(it)).map(|it| voter(it)).collect::<FxHashSet<_>>().len() + streaks;
    let rate =
        rate(trial, &independent, proofs.iter().any(|it| it.origin.branch.as_deref() == Some(&trial.facts.branch)));
    if against as f64 > policy.max_mended_share.0 * (against + in_favour.len()) as f64
        || rate.share() < policy.min_flake_rate.0
    {
        return None;
    }

    let share = rate.share();
    let record = Evidence::FlakeRate { failures: rate.failures, runs: rate.runs, changes, branch: rate.branch };
    if let Some(path) = edited_test(trial.facts, failure) {
        return Some(Finding::new(Reason::EditedTest, [Evidence::EditsFile { path: path.clone() }, record]));
    }
    let elsewhere =
        trial.current.iter().filter(|job| job.has(signature) && !history.shards.contains(&job.lane)).count();
    let times = repeats(trial, signature).max(1) + elsewhere;
    // A flake passes at least as often as it fails, or a re-run could not have proven it.
    if share.min(0.5).powf(times as f64 - 1.0) < policy.min_repeat_chance.0 {
        return Some(Finding::new(Reason::Repeats, [Evidence::Repeats { times }, record]));
    }
    let examples = proofs.iter().take(2).map(|it| Evidence::Flaked { witness: it.job.as_ref().into() });
    Some(Finding::new(Reason::ProvenFlaky, [record].into_iter().chain(examples)))
}

/// The branch commits on which the failure stands alone between passes, and how often it stuck instead.
fn on_branch<'a>(trial: Trial<'a>, signature: Signature) -> (FxHashSet<&'a Sha>, usize) {
    let standings = trial.case.history.branch.iter().map(|results| (&results.sha, standing(results, signature)));
    let told: Vec<(&Sha, Standing)> = standings.filter(|(_, standing)| standing.says_something()).collect();
    let scattered = told.windows(3).filter_map(|three| match three {
        [(_, Standing::Passes(_)), (sha, Standing::Fails(_)), (_, Standing::Passes(_))] => Some(*sha),
        _ => None,
    });
    let fails = |(_, standing): &(&Sha, Standing)| matches!(standing, Standing::Fails(_));
    let streaks = told.chunk_by(|a, b| fails(a) && fails(b)).filter(|streak| streak.len() >= STREAK).count();
    (scattered.collect(), streaks)
}

/// On the branch where the proof is there, and otherwise among the job's latest runs for anyone.
fn rate(trial: Trial, independent: &[&Sighting], proven_on_branch: bool) -> Rate {
    let history = &trial.case.history;
    let of_this_job = independent.iter().filter(|it| {
        history.shards.contains(&it.job.lane) && it.sequel.mended.is_none_or(|_| it.sequel.passed_unchanged.is_some())
    });
    let struck: FxHashSet<&Sha> = of_this_job.map(|it| &it.job.sha).collect();
    let commits: FxHashSet<&Sha> = if proven_on_branch {
        let ran = |job: &std::sync::Arc<crate::model::Execution>| matches!(job.state, State::Passed | State::Failed);
        history.branch.iter().filter(|results| results.jobs.iter().any(ran)).map(|results| &results.sha).collect()
    } else {
        let since = Some(trial.facts.at - trial.policy.window);
        history.recent.iter().filter(|recent| recent.job.completed_at >= since).map(|recent| &recent.job.sha).collect()
    };
    let branch = proven_on_branch.then(|| trial.facts.branch.clone());
    Rate { failures: commits.intersection(&struck).count(), runs: commits.len(), branch }
}
