//! The first of the two questions that every check asks: how often does this failure happen to others?

use rustc_hash::FxHashSet;

use super::flake_record::{FlakeRecord, Rate, count_changes};
use super::witnesses::Witnesses;
use crate::model::{Evidence, Family, Occurrence, Recent, Time};

/// A failure comes in bursts, so its share of this many of the latest runs counts too. No rate rests on fewer.
const BURST_RUNS: usize = 20;
/// What has less than this chance is taken not to have happened by chance.
const IMPLAUSIBLE: f64 = 0.01;

/// One family of failures, in one job.
pub struct Frequency<'a> {
    pub witnesses: &'a Witnesses<'a>,
    pub flake: Option<&'a FlakeRecord<'a>>,
    /// The job's latest runs for others, newest first.
    runs: &'a [&'a Recent],
    /// The witnesses' positions among them.
    hits: Vec<usize>,
    base_at: Option<Time>,
}

impl<'a> Frequency<'a> {
    pub fn new(
        family: Family,
        (witnesses, flake): (&'a Witnesses<'a>, Option<&'a FlakeRecord<'a>>),
        runs: &'a [&'a Recent],
        base_at: Option<Time>,
    ) -> Self {
        let shown = witnesses.occurrences.iter().chain(flake.iter().flat_map(|record| &record.evidence));
        let ids: FxHashSet<_> = shown.map(|it| it.job.id).collect();
        let is_hit = |run: &Recent| run.job.has_family(family) && ids.contains(&run.job.id);
        let hits = (0..if ids.is_empty() { 0 } else { runs.len() }).filter(|at| is_hit(runs[*at])).collect();
        Self { witnesses, flake, runs, hits, base_at }
    }

    /// Whether it happens to others often enough that one occurrence says nothing about this change. One author's
    /// unmerged work is not enough, and neither is what had stopped before this base was made.
    pub fn is_known(&self) -> bool {
        let Witnesses { occurrences, authors, is_vouched, .. } = self.witnesses;
        let was_over = self.has_stopped() && occurrences.first().map(|last| last.at) <= self.base_at;
        self.flake.is_some() || ((*is_vouched || *authors > 1) && !was_over)
    }

    /// Somebody else's failure after `time`, or at any time if that is not known.
    pub fn seen_since(&self, time: Option<Time>) -> Option<&'a Occurrence> {
        self.witnesses.last_elsewhere.filter(|last| Some(last.at) > time)
    }

    /// Whether most runs had it for a while, and too many have been free of it since. A flake comes in bursts, so a
    /// pause in a rarer failure shows nothing.
    fn has_stopped(&self) -> bool {
        let [newest, .., oldest] = self.hits[..] else { return false };
        let share = (self.hits.len() - 1) as f64 / (oldest - newest) as f64;
        share > 0.5 && (1.0 - share.min(0.9)).powf(newest as f64) < IMPLAUSIBLE
    }

    /// Whether others still get it, now and then or on every run. Failures in a row that have ended were a breakage.
    pub fn goes_on(&self) -> bool {
        let Some((newest, oldest)) = self.hits.first().zip(self.hits.last()) else { return false };
        let comes_and_goes = oldest - newest >= self.hits.len();
        (comes_and_goes || *newest == 0) && !self.has_stopped()
    }

    /// Whether innocent code has been free of it for longer than its rate on pull requests makes plausible.
    pub fn spares_innocent_code(&self, least_chance: f64) -> bool {
        let innocent = self.runs.iter().filter(|run| run.origin.is_innocent()).count();
        let share = self.hits.len() as f64 / (self.runs.len() - innocent).max(1) as f64;
        !self.witnesses.is_vouched && (1.0 - share.min(0.9)).powf(innocent as f64) < least_chance
    }

    /// A flake's rate on innocent code, or else that among the job's latest runs for others.
    pub fn rate(&self) -> Rate {
        self.flake.and_then(|record| record.rate.clone()).unwrap_or_else(|| {
            // An older occurrence counts once, as the least that the rate can be known to be.
            let commits =
                |runs: &mut dyn Iterator<Item = &&Recent>| runs.map(|it| &it.job.sha).collect::<FxHashSet<_>>().len();
            let failures = commits(&mut self.hits.iter().map(|at| &self.runs[*at])).max(1);
            Rate { failures, runs: commits(&mut self.runs.iter()).max(failures), branch: None }
        })
    }

    /// The share of runs that have it, of which `counts` picks those that count.
    fn share(&self, counts: impl Fn(&Recent) -> bool) -> f64 {
        let of_flake = self.flake.map_or(0.0, |_| self.rate().flake_share());
        let hits = self.hits.iter().filter(|at| counts(self.runs[**at])).count();
        of_flake.max(hits as f64 / self.runs.len().max(BURST_RUNS) as f64).min(0.9)
    }

    /// Its share for an excuse that may let the change merge. Unmerged work that never passed proves nothing.
    pub fn proven_share(&self) -> f64 {
        self.share(|run| run.origin.is_innocent() || run.follow_up.passed_unchanged.is_some())
    }

    /// Its share of all runs, or of the latest if that is more.
    pub fn recent_share(&self) -> f64 {
        let lately = self.hits.iter().filter(|at| **at < BURST_RUNS).count() as f64 / BURST_RUNS as f64;
        self.share(|_| true).max(lately).min(0.9)
    }

    /// The most that the chance of its coming back on the next run may be. It may stick to a base.
    pub fn chance_of_repeat(&self) -> f64 {
        let occurrences = &self.witnesses.occurrences;
        let repeats = occurrences.len() - count_changes(occurrences.iter().copied());
        self.recent_share().max(repeats as f64 / (occurrences.len() + 1) as f64).min(0.9)
    }

    pub fn evidence(&self) -> Option<Evidence> {
        let Rate { failures, runs, branch } = self.rate();
        match (self.flake, self.witnesses.occurrences.first()) {
            (Some(record), _) => Some(Evidence::FlakeRate { failures, runs, changes: record.changes, branch }),
            (None, Some(last)) => Some(Evidence::HappensToOthers {
                witness: last.job.as_ref().into(),
                changes: count_changes(self.witnesses.occurrences.iter().copied()),
                authors: self.witnesses.authors,
            }),
            (None, None) => None,
        }
    }
}
