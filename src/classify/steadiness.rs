//! How often a job fails by chance in a way that it never has, which is what a failure that nobody else has had is
//! measured against.

use rustc_hash::{FxHashMap, FxHashSet};

use super::neighbours::came_and_went;
use super::reach::{Reach, is_abrupt};
use crate::model::{Evidence, Failure, Family, History, LogCoverage, Policy, Recent, State, Timeline};

/// A change that edits what the test is named after is blamed up to this many times the rate that makes a job unsteady.
const NEAR_FACTOR: f64 = 5.0;
/// Fewer new failures than it usually takes make a job unsteady at this many times that rate.
const FEW_FACTOR: f64 = 15.0;
/// With fewer innocent runs, a job in which most of others' runs fail in a new way is not taken for steady.
const YOUNG_RUNS: usize = 10;

#[derive(Clone, Copy, Default)]
struct Record {
    runs: usize,
    /// The runs with a never-seen failure that went away again.
    new_failures: usize,
    /// The most such failures in one run.
    most_at_once: usize,
}

impl Record {
    /// Also notes in `seen` every family that the timeline has.
    fn of_innocent_runs(timeline: &Timeline, policy: &Policy, seen: &mut FxHashSet<Family>) -> Self {
        let mut record = Self { runs: timeline.results.len().min(policy.steadiness_runs), ..Self::default() };
        for (position, result) in timeline.results.iter().enumerate().filter(|(_, it)| !it.failed.is_empty()) {
            let counts = position + record.runs >= timeline.results.len() && !result.reverted;
            let mut count = 0;
            for (job, also_passed) in result.failed.iter().filter(|(job, _)| reached_the_tests(job.coverage)) {
                // A failure that could not be read is not known to be an old one.
                let never_seen = job.families.iter().filter(|family| seen.insert(**family)).map(|family| Some(*family));
                for family in never_seen.chain(job.families.is_empty().then_some(None)) {
                    count += usize::from(counts && (*also_passed || came_and_went(timeline, position, family)));
                }
            }
            record.new_failures += usize::from(count > 0);
            record.most_at_once = record.most_at_once.max(count);
        }
        record
    }

    /// On unmerged work a new failure may be its author's. It was chance if the same diff passed too, or if another
    /// author got it after a run without it. `runs` are newest first.
    fn of_pulls(runs: &[&Recent], seen: &FxHashSet<Family>, is_young: bool) -> Self {
        let on_pulls: Vec<&Recent> = runs.iter().rev().filter(|it| !it.origin.is_innocent()).copied().collect();
        let (mut first, mut by_chance) = (FxHashMap::<Family, usize>::default(), FxHashSet::default());
        let failed = on_pulls.iter().enumerate().filter(|(_, it)| it.job.state == State::Failed);
        for (at, run) in failed.filter(|(_, it)| reached_the_tests(it.job.coverage)) {
            for family in run.job.families.iter().filter(|family| !seen.contains(family)) {
                let began = *first.entry(*family).or_insert(at);
                let came_back = on_pulls[began].origin.author != run.origin.author
                    && !on_pulls[at - usize::from(at > 0)].job.has_family(*family);
                if came_back || run.follow_up.passed_unchanged.or(run.follow_up.passed_rebased).is_some() {
                    by_chance.insert(began);
                }
            }
        }
        let mut at_once = FxHashMap::<usize, usize>::default();
        first.into_values().for_each(|at| *at_once.entry(at).or_default() += 1);
        let unmended = at_once.keys().filter(|at| on_pulls[**at].follow_up.mended.is_none()).count();
        let are_most = is_young && unmended > 1 && 2 * unmended >= on_pulls.len();
        let new_failures = by_chance.len().max(if are_most { unmended } else { 0 });
        Self { runs: on_pulls.len(), new_failures, most_at_once: at_once.into_values().max().unwrap_or(0) }
    }

    fn and(self, other: Self) -> Self {
        Self {
            runs: self.runs + other.runs,
            new_failures: self.new_failures + other.new_failures,
            most_at_once: self.most_at_once.max(other.most_at_once),
        }
    }

    fn share(self) -> f64 {
        self.new_failures as f64 / self.runs.max(1) as f64
    }

    fn is_unsteady(self, policy: &Policy) -> bool {
        let factor = if self.new_failures >= policy.unsteady_failures { 1.0 } else { FEW_FACTOR };
        self.new_failures > 0 && self.share() >= factor * policy.unsteady_rate.0
    }

    /// The chance of so few new failures in a job that has them in this share of its runs, by Poisson's formula.
    fn chance_at(self, share: f64) -> f64 {
        let expected = share * self.runs as f64;
        let next = |(term, sum): (f64, f64), count: usize| (term * expected / count as f64, sum + term);
        (1..=self.new_failures + 1).fold(((-expected).exp(), 0.0), next).1
    }
}

fn reached_the_tests(coverage: LogCoverage) -> bool {
    !matches!(coverage, LogCoverage::Infra | LogCoverage::NotBuilt)
}

pub struct Steadiness {
    record: Record,
    branch: Option<String>,
    /// The record includes runs on others' unmerged work.
    with_pulls: bool,
    /// The record includes those of other legs, or of a former name, of which this is one.
    borrowed_from: Option<String>,
    is_steady: bool,
}

impl Steadiness {
    /// The job's innocent runs, unless those on others' pull requests or its relatives' show it to be less steady than
    /// they do. `runs` are its latest for others, newest first.
    pub fn of(history: &History, runs: &[&Recent], policy: &Policy) -> Self {
        let mut seen = FxHashSet::default();
        let own = Record::of_innocent_runs(&history.timeline, policy, &mut seen);
        let with_pulls = own.and(Record::of_pulls(runs, &seen, own.runs < YOUNG_RUNS));
        let branch = history.timeline.only_branch().map(str::to_owned);
        let steady = Self { record: own, branch, with_pulls: false, borrowed_from: None, is_steady: true };
        if own.is_unsteady(policy) {
            return Self {
                record: Record { most_at_once: with_pulls.most_at_once, ..own },
                is_steady: false,
                ..steady
            };
        } else if with_pulls.is_unsteady(policy) {
            return Self { record: with_pulls, branch: None, with_pulls: true, is_steady: false, ..steady };
        }
        let records = history.relatives.iter().map(|it| (Record::of_innocent_runs(it, policy, &mut seen), &it.key));
        let records: Vec<_> = records.collect();
        let pooled = records.iter().fold(own, |sum, (record, _)| sum.and(*record));
        // A job's own record stands once it is long enough to tell the job from its relatives.
        if pooled.is_unsteady(policy) && own.chance_at(pooled.share()) >= policy.min_repeat_chance.0 {
            let worst = records.iter().max_by_key(|(record, _)| record.new_failures).map(|(_, key)| key.to_string());
            return Self { record: pooled, branch: None, borrowed_from: worst, is_steady: false, ..steady };
        }
        steady
    }

    /// Whether this failure, which nobody else has had, is too unlikely to be chance.
    pub fn rules_out_chance(&self, policy: &Policy, failure: &Failure, reach: Reach) -> bool {
        match reach {
            _ if is_abrupt(failure) => self.is_steady && self.record.new_failures == 0,
            Reach::Near(_) => self.is_steady || self.record.share() < NEAR_FACTOR * policy.unsteady_rate.0,
            _ => self.is_steady,
        }
    }

    pub fn most_at_once(&self) -> usize {
        self.record.most_at_once
    }

    /// Nothing for a job without a record.
    pub fn evidence(&self, steady: bool) -> Option<Evidence> {
        let Record { runs, new_failures, .. } = self.record;
        let (branch, with_pulls, borrowed_from) = (self.branch.clone(), self.with_pulls, self.borrowed_from.clone());
        (runs > 0).then_some(Evidence::Steadiness { steady, new_failures, runs, branch, with_pulls, borrowed_from })
    }
}
