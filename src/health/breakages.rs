//! Joins streaks into breakages: first one failure across jobs, then the failures that began and ended together.
//!
//! A breakage is a failure on two results in a row, or on the newest, that nothing excuses.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::streaks::{Streak, StreakEnd, StreakVerdict, Symptom};
use super::suspects::Suspect;
use crate::model::{BranchFacts, Commit, Execution, Failure, Family, JobKey, Sha, stable_hash};

#[derive(Clone, Debug)]
pub struct Breakage {
    /// The newest execution of each job that has it, ordered by name. Never empty.
    pub jobs: Vec<Arc<Execution>>,
    /// Most telling first. None if the jobs' logs are missing or state no cause.
    pub failures: Vec<Failure>,
    pub start: Start,
    /// The oldest commit that is known to have it.
    pub first_bad: Arc<Commit>,
    pub last_bad: Sha,
    /// How many commits have come since `last_bad`.
    pub commits_since: usize,
    /// How many results in a row had it, in the job that had it most.
    pub times: usize,
    /// It has repeated, or chance is ruled out. One new failure of an unsteady job may yet turn out to be a flake.
    pub is_confirmed: bool,
    /// The likeliest first.
    pub suspects: Vec<Suspect>,
    /// Nothing while it is open.
    pub end: Option<End>,
}

#[derive(Clone, Debug)]
pub enum Start {
    /// The suspects are the commits after this one. With a gap in the record there are more than are listed.
    After { last_good: Sha, has_gap: bool },
    /// A commit that had passed has since failed this way, in this execution. No commit is to blame.
    WithoutCommit(Arc<Execution>),
    /// No result that is free of it was found.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// The first commit that is known to be free of it.
    Fixed(Sha),
    /// The first commit without its jobs, which were renamed or removed.
    JobRemoved(Sha),
}

impl End {
    pub fn sha(&self) -> &Sha {
        match self {
            Self::Fixed(sha) | Self::JobRemoved(sha) => sha,
        }
    }
}

impl Breakage {
    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    /// What it is recognised by from one moment to the next: its failures' families, or else its jobs.
    pub fn symptoms(&self) -> Vec<Family> {
        match self.failures.is_empty() {
            true => self.jobs.iter().map(|job| Family(stable_hash(0, [&*job.key.workflow, &*job.key.name]))).collect(),
            false => self.failures.iter().map(|failure| failure.family).collect(),
        }
    }

    /// The one commit that can have caused it, if there is only one.
    pub fn culprit(&self) -> Option<&Suspect> {
        match (&self.start, &self.suspects[..]) {
            (Start::After { has_gap: false, .. }, [only]) => Some(only),
            _ => None,
        }
    }
}

/// One symptom's streaks that overlap in time, oldest first.
struct Episode<'a>(&'a [Streak]);

/// `streaks` are ordered by symptom and then by start.
fn episodes(streaks: &[Streak]) -> impl Iterator<Item = Episode<'_>> {
    let mut rest = streaks;
    std::iter::from_fn(move || {
        let first = rest.first()?;
        let (mut count, mut last_to_end) = (1, first);
        for next in rest[1..].iter().take_while(|next| next.symptom == first.symptom) {
            match last_to_end.end {
                Some(StreakEnd::Clean(end)) if next.first >= end => break,
                // The job lives on under a name that has never been free of the failure.
                Some(StreakEnd::JobRemoved(end)) if next.first >= end && next.last_good >= Some(first.first) => break,
                Some(end) if next.end.is_none_or(|other| other.position() > end.position()) => last_to_end = next,
                _ => {}
            }
            count += 1;
        }
        let (own, later) = rest.split_at(count);
        rest = later;
        Some(Episode(own))
    })
}

impl<'a> Episode<'a> {
    fn first(&self) -> usize {
        self.0[0].first
    }

    fn last(&self) -> usize {
        self.0.iter().map(|streak| streak.last).max().unwrap_or(self.first())
    }

    fn times(&self) -> usize {
        let most = self.0.iter().map(|streak| streak.times).max().unwrap_or(1);
        most.max(if self.last() > self.first() { 2 } else { 1 })
    }

    /// One job's clean result ends it for a job that has only been silent since, once that one has ended too.
    fn end(&self) -> Option<StreakEnd> {
        let (ends, last) = (self.0.iter().map(|streak| streak.end).collect::<Option<Vec<_>>>()?, self.last());
        ends.into_iter().filter(|end| end.position() > last).min()
    }

    fn last_good(&self) -> Option<usize> {
        self.0.iter().filter_map(|streak| streak.last_good).filter(|good| *good < self.first()).max()
    }

    fn relapse(&self) -> Option<&'a Arc<Execution>> {
        let (last_good, mut relapses) = (self.last_good(), self.0.iter().filter_map(|streak| streak.relapse.as_ref()));
        relapses.find(|(at, _)| Some(*at) >= last_good && *at <= self.first()).map(|(_, job)| job)
    }

    /// Whether it counts if nothing excuses it, and reaches into the commits that were asked about.
    fn is_long_enough(&self, facts: &BranchFacts) -> bool {
        self.end().is_none_or(|end| self.times() > 1 && end.position() >= facts.first_shown)
    }
}

/// The streaks that are worth judging, in their order.
pub fn candidates(facts: &BranchFacts, streaks: &[Streak]) -> Vec<Streak> {
    episodes(streaks).filter(|episode| episode.is_long_enough(facts)).flat_map(|episode| episode.0).cloned().collect()
}

/// Open ones first, and otherwise the newest first. Their suspects are not ranked yet.
pub fn breakages(facts: &BranchFacts, mut streaks: Vec<Streak>) -> Vec<Breakage> {
    streaks.retain(|streak| matches!(streak.verdict, StreakVerdict::Unexplained | StreakVerdict::Real));
    drop_covered(&mut streaks);
    let mut together = BTreeMap::<_, Vec<Episode>>::new();
    for episode in episodes(&streaks).filter(|episode| episode.is_long_enough(facts)) {
        let (end, is_unread) = (episode.end(), matches!(episode.0[0].symptom, Symptom::Unread(_)));
        let start = (Reverse(episode.first()), episode.last_good(), episode.relapse().is_some());
        together.entry((end.map(|end| Reverse(end.position())), start, end, is_unread)).or_default().push(episode);
    }
    let order: FxHashMap<Family, usize> = facts.failures.iter().enumerate().map(|(at, it)| (it.family, at)).collect();
    together.values().map(|episodes| breakage(facts, &order, episodes)).collect()
}

/// A result that cannot be read, within or next to a known failure of its job, is taken to be that failure.
fn drop_covered(streaks: &mut Vec<Streak>) {
    let span = |streak: &Streak| (streak.last_good, streak.end.map(StreakEnd::position));
    let mut known = FxHashMap::<Arc<JobKey>, FxHashSet<_>>::default();
    for streak in
        streaks.iter().filter(|it| matches!(it.symptom, Symptom::Failure(_)) && (it.times > 1 || it.end.is_none()))
    {
        known.entry(streak.job.clone()).or_default().insert(span(streak));
    }
    streaks.retain(|streak| {
        let covers = |(good, end): &(Option<usize>, Option<usize>)| {
            *good < Some(streak.first) && end.is_none_or(|end| end > streak.last)
        };
        matches!(streak.symptom, Symptom::Failure(_)) || !known.get(&streak.job).is_some_and(|it| it.iter().any(covers))
    });
}

/// `episodes` share their start and their end, and are never empty.
fn breakage(facts: &BranchFacts, order: &FxHashMap<Family, usize>, episodes: &[Episode]) -> Breakage {
    let (episode, streaks) = (&episodes[0], || episodes.iter().flat_map(|episode| episode.0));
    let (first, end) = (episode.first(), episode.end());
    let sha = |position: usize| facts.commits[position].commit.sha.clone();
    let last = episodes.iter().map(Episode::last).max().unwrap_or(first);
    let times = episodes.iter().map(Episode::times).max().unwrap_or(1);

    let current = streaks().filter(|streak| end.is_some() || streak.end.is_none());
    let jobs: BTreeMap<_, _> = current.flat_map(|streak| &streak.last_jobs).map(|job| (&job.key, job)).collect();
    let family = |episode: &Episode| match episode.0[0].symptom {
        Symptom::Failure(family) => order.get(&family).copied(),
        Symptom::Unread(_) => None,
    };
    let mut failures: Vec<usize> = episodes.iter().filter_map(family).collect();
    failures.sort_unstable();

    let (start, suspects) = match (episode.relapse(), episode.last_good()) {
        (Some(job), _) => (Start::WithoutCommit(job.clone()), &[][..]),
        (None, None) => (Start::Unknown, &[][..]),
        (None, Some(good)) => {
            let mut pairs = facts.commits[good..=first].windows(2).map(|pair| (&pair[0].commit, &pair[1].commit));
            let has_gap = pairs.any(|(older, newer)| newer.parent.as_ref().is_some_and(|parent| *parent != older.sha));
            (Start::After { last_good: sha(good), has_gap }, &facts.commits[good + 1..=first])
        }
    };
    Breakage {
        jobs: jobs.into_values().cloned().collect(),
        failures: failures.into_iter().map(|at| facts.failures[at].clone()).collect(),
        start,
        first_bad: facts.commits[first].commit.clone(),
        last_bad: sha(last),
        commits_since: facts.commits.len() - 1 - last,
        times,
        is_confirmed: times > 1 || streaks().any(|streak| streak.verdict == StreakVerdict::Real),
        suspects: suspects.iter().map(Suspect::new).collect(),
        end: end.map(|end| match end {
            StreakEnd::Clean(position) => End::Fixed(sha(position)),
            StreakEnd::JobRemoved(position) => End::JobRemoved(sha(position)),
        }),
    }
}
