//! The one definition of a flake, for verdicts and for the list of flakes alike.
//!
//! A change is evidence of a flake when the same commit or diff also passed, or when its result is innocent and the failure is
//! absent from the job's innocent results just before and after.

use rustc_hash::{FxHashMap, FxHashSet};

use super::neighbours::{Neighbours, neighbours};
use super::outages::Outages;
use crate::model::{Failure, FailureKind, MAX_OCCURRENCES, Occurrence, Past, Policy, Repo, Sha, Timeline, outdated};

/// A rate is measured from a flake's first occurrence on, but over no fewer runs than this.
const MIN_RATE_RUNS: usize = 40;

pub struct FlakeRecord<'a> {
    /// The occurrences that show it to come and go, newest first.
    pub evidence: Vec<&'a Occurrence>,
    /// How many changes those are in.
    pub changes: usize,
    /// The same, without those that only a rebase shows, and those whose logs are gone and were read by other rules.
    pub proven_changes: usize,
    /// On innocent code, in the job where it flaked most.
    pub rate: Option<Rate>,
}

#[derive(Clone)]
pub struct Rate {
    pub failures: usize,
    pub runs: usize,
    pub branch: Option<String>,
}

impl Rate {
    pub fn share(&self) -> f64 {
        self.failures as f64 / self.runs.max(1) as f64
    }

    /// A flake passes at least as often as it fails, or it could not have been told from a breakage.
    pub fn flake_share(&self) -> f64 {
        self.share().min(0.5)
    }
}

/// A pull request and the commit that landed it are one change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ChangeId<'a> {
    Pull(u32),
    Commit(&'a Sha),
}

pub fn change_of(occurrence: &Occurrence) -> ChangeId<'_> {
    occurrence.origin.pr.map_or(ChangeId::Commit(&occurrence.job.sha), ChangeId::Pull)
}

pub fn count_changes<'a>(occurrences: impl Iterator<Item = &'a Occurrence>) -> usize {
    occurrences.map(change_of).collect::<FxHashSet<_>>().len()
}

/// What one occurrence says.
#[derive(Clone, Copy, PartialEq)]
enum Testimony {
    /// The same code passed too, or a maintainer has said that it is no fault of the code.
    SameCodePassed,
    /// The same diff passed on another base, and its own base had passed.
    SameDiffPassed,
    /// It stands alone among innocent results.
    Isolated,
    /// It stayed until the code changed.
    Persisted,
    Nothing,
}

fn testimony(past: &Past, failure: &Failure, occurrence: &Occurrence) -> Testimony {
    let timeline = past.timelines.get(&occurrence.job.key);
    let position = timeline.filter(|_| occurrence.origin.is_innocent()).and_then(|it| it.position(&occurrence.job.sha));
    let reverted = occurrence.origin.reverted || timeline.zip(position).is_some_and(|(it, at)| it.results[at].reverted);
    // Lints and compile errors come and go because people break them and mend them.
    let needs_a_cause = matches!(failure.kind, FailureKind::Lint | FailureKind::Build | FailureKind::Setup);
    let in_window = timeline.is_some_and(|timeline| occurrence.at >= timeline.since);
    match (occurrence.follow_up.corrected, timeline.zip(position)) {
        (Some((_, true)), _) => Testimony::Persisted,
        _ if occurrence.origin.reverted => Testimony::Nothing,
        (Some((_, false)), _) if in_window => Testimony::SameCodePassed,
        _ if occurrence.also_passed() && in_window => Testimony::SameCodePassed,
        _ if occurrence.also_passed() || reverted => Testimony::Nothing,
        _ if occurrence.passed_after_rebase && in_window && !needs_a_cause && position.is_none() => {
            Testimony::SameDiffPassed
        }
        (_, Some((timeline, position))) => {
            let family = if occurrence.outdated { outdated::key(failure) } else { failure.family };
            match neighbours(timeline, position, family) {
                Neighbours::Clean if !needs_a_cause => Testimony::Isolated,
                Neighbours::BreakageBegins => Testimony::Persisted,
                Neighbours::Clean | Neighbours::BreakageGoesOn | Neighbours::Unknown => Testimony::Nothing,
            }
        }
        _ if occurrence.follow_up.persisted => Testimony::Persisted,
        _ => Testimony::Nothing,
    }
}

/// Nothing unless `occurrences`, which are of the failure's family and newest first, show it to be a flake.
pub fn flake_record<'a>(
    past: &'a Past,
    repo: &Repo,
    policy: &'a Policy,
    failure: &Failure,
    occurrences: &[&'a Occurrence],
) -> Option<FlakeRecord<'a>> {
    let occurrences = &occurrences[..occurrences.len().min(MAX_OCCURRENCES)];
    let told: Vec<(&Occurrence, Testimony)> =
        occurrences.iter().map(|it| (*it, testimony(past, failure, it))).collect();
    let saying = |wanted: Testimony| told.iter().filter(move |(_, said)| *said == wanted).map(|(it, _)| *it);

    // A change that had it both as a head and once it had landed most likely caused it.
    let mut innocent_commits = FxHashMap::<ChangeId, FxHashSet<&Sha>>::default();
    for occurrence in occurrences.iter().filter(|it| it.origin.is_innocent() && !it.also_passed()) {
        innocent_commits.entry(change_of(occurrence)).or_default().insert(&occurrence.job.sha);
    }
    let is_evidence = |(it, said): &&(&Occurrence, Testimony)| match said {
        Testimony::SameCodePassed | Testimony::SameDiffPassed => true,
        Testimony::Isolated => innocent_commits.get(&change_of(it)).is_none_or(|commits| commits.len() == 1),
        Testimony::Persisted | Testimony::Nothing => false,
    };
    let mut evidence: Vec<&Occurrence> = told.iter().filter(is_evidence).map(|(it, _)| *it).collect();
    evidence.first()?;
    let first = past.occurrences.get(&failure.family).and_then(|all| all.first);
    let outages = Outages::new(repo, policy, first, occurrences, None);
    evidence.retain(|it| outages.at(it.at).is_none());

    let (changes, against) = (count_changes(evidence.iter().copied()), count_changes(saying(Testimony::Persisted)));
    let is_flake = changes >= policy.min_flake_changes.max(1)
        && against as f64 <= policy.max_mended_share.0 * (against + changes) as f64;
    let is_proof =
        |it: &&Occurrence| !it.outdated && (!it.passed_after_rebase || it.also_passed() || it.origin.is_innocent());
    let proven_changes = count_changes(evidence.iter().copied().filter(is_proof));
    let rate = rate(past, &evidence).filter(|_| is_flake);
    let is_frequent = rate.as_ref().is_none_or(|rate| rate.share() >= policy.min_flake_rate.0);
    (is_flake && is_frequent).then_some(FlakeRecord { evidence, changes, proven_changes, rate })
}

fn rate(past: &Past, evidence: &[&Occurrence]) -> Option<Rate> {
    let mut by_job: Vec<(&Timeline, FxHashSet<usize>)> = Vec::new();
    for occurrence in evidence {
        let Some(timeline) = past.timelines.get(&occurrence.job.key) else { continue };
        let Some(position) = timeline.position(&occurrence.job.sha) else { continue };
        match by_job.iter_mut().find(|(known, _)| known.key == timeline.key) {
            Some((_, positions)) => _ = positions.insert(position),
            None => by_job.push((timeline, FxHashSet::from_iter([position]))),
        }
    }
    let (timeline, positions) = by_job.into_iter().rev().max_by_key(|(_, positions)| positions.len())?;
    let all = timeline.results.len();
    let runs = (all - positions.iter().min()?).max(all.min(MIN_RATE_RUNS));
    Some(Rate { failures: positions.len(), runs, branch: timeline.only_branch().map(str::to_owned) })
}
