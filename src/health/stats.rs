//! What CI costs, by week and by job.
//!
//! Time is lost in a run that failed for a reason other than the change, and in its re-run. Each run counts once, in the
//! week in which it ended.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::shifts::{Shift, shifts};
use crate::model::{
    Class, Durations, FailedRuns, JobKey, JobRuns, RecentRuns, Replaced, Span, Time, TimedRun, WeekRuns,
};

/// A job's trend covers at most this many of the latest weeks.
const TREND_WEEKS: usize = 26;
/// A re-run is looked for among this many later runs on the commit.
const RERUN_REACH: usize = 200;

pub struct StatsFacts {
    /// When the first job on record ended.
    pub since: Time,
    pub until: Time,
    /// Every week from that of `since` to that of `until`.
    pub weeks: Vec<(Time, WeekRuns)>,
    pub failed: Vec<FailedRuns>,
    /// How many of those have no verdict yet.
    pub unjudged: usize,
    /// When the default branch's first commit on record was made.
    pub branch_since: Option<Time>,
    pub shifts: FxHashMap<JobKey, Vec<Shift>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub until: Time,
    /// Oldest first. None if no job is on record.
    pub weeks: Vec<Week>,
    /// By time lost, most first.
    pub jobs: Vec<JobStats>,
    pub unjudged: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Week {
    /// A Monday in UTC.
    pub from: Time,
    /// The record begins or ends within it.
    pub is_partial: bool,
    pub runs: usize,
    pub failed: usize,
    pub seconds: i64,
    pub seconds_lost: i64,
    pub pulls: usize,
    /// Those that met a failure not their own.
    pub pulls_hurt: usize,
    /// For which some job's newest result on the default branch was a failure. Nothing before its first commit on record.
    pub seconds_red: Option<i64>,
    /// From a push to its last result.
    pub feedback: Option<Spread>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStats {
    pub key: JobKey,
    pub runs: usize,
    pub failed: BTreeMap<Class, usize>,
    pub seconds_lost: i64,
    pub duration: Option<Spread>,
    pub wait: Option<Spread>,
    /// The seconds lost in each of the latest weeks.
    pub trend: Vec<i64>,
    /// The week in which it last ran.
    pub last_week: Time,
    pub shifts: Vec<Shift>,
}

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: i64,
    pub p95: i64,
}

impl Spread {
    fn of(durations: &Durations) -> Option<Self> {
        Some(Self { median: durations.median()?, p95: durations.percentile(95)? })
    }
}

impl Stats {
    /// The latest whole week, and the one before it if that is whole too.
    pub fn last_whole_weeks(&self) -> Option<(&Week, Option<&Week>)> {
        let mut whole = self.weeks.iter().rev().filter(|week| !week.is_partial);
        Some((whole.next()?, whole.next()))
    }

    /// What a job lost in one of the weeks of its trend.
    pub fn lost_in(&self, job: &JobStats, week: &Week) -> i64 {
        let mut trend = self.weeks.iter().rev().zip(job.trend.iter().rev());
        trend.find(|(own, _)| own.from == week.from).map_or(0, |(_, seconds)| *seconds)
    }
}

impl JobStats {
    pub fn failures(&self) -> usize {
        self.failed.values().sum()
    }
}

/// The shifts of each job that has one.
pub fn job_shifts(series: &[RecentRuns], failed: &[FailedRuns]) -> FxHashMap<JobKey, Vec<Shift>> {
    let runs = failed.iter().flat_map(|job| job.runs.iter().map(|run| (job.key.as_ref(), run)));
    let is_by_chance = |run: &TimedRun| matches!(run.class, Some(Class::Flaky | Class::Infra));
    let by_chance: FxHashSet<_> = runs.filter(|(_, run)| is_by_chance(run)).map(|(key, run)| (key, run.id)).collect();
    let found = series.iter().map(|job| (job.key.clone(), shifts(job, |run| by_chance.contains(&(&job.key, run.id)))));
    found.filter(|(_, shifts)| !shifts.is_empty()).collect()
}

/// Over the latest `most` weeks.
pub fn stats(facts: &StatsFacts, most: usize) -> Stats {
    let shown = &facts.weeks[facts.weeks.len().saturating_sub(most)..];
    let mut weeks: Vec<Week> = shown.iter().map(|(from, runs)| week(facts, *from, runs)).collect();
    let mut jobs = jobs(facts, shown);
    let position = |at: Time| shown.binary_search_by_key(&at.monday(), |(from, _)| *from).ok();
    let mut hurt = BTreeSet::new();
    for failed in &facts.failed {
        let Some(job) = jobs.get_mut(failed.key.as_ref()) else { continue };
        for (run, is_lost) in failed.runs.iter().zip(lost(&failed.runs)) {
            let Some(at) = position(run.ended) else { continue };
            if let Some(class) = run.class {
                weeks[at].failed += 1;
                *job.failed.entry(class).or_default() += 1;
                let is_for_the_pull = failed.replaced.is_none() || !run.trigger.tests_branch();
                hurt.extend(failed.pr.filter(|_| class.is_excused() && is_for_the_pull).map(|pr| (at, pr)));
            }
            if is_lost {
                weeks[at].seconds_lost += run.seconds;
                job.seconds_lost += run.seconds;
                job.trend.iter_mut().nth_back(shown.len() - 1 - at).into_iter().for_each(|sum| *sum += run.seconds);
            }
        }
    }
    hurt.into_iter().for_each(|(at, _)| weeks[at].pulls_hurt += 1);
    let red = red_stretches(&facts.failed, facts.until);
    for week in &mut weeks {
        let within = |red: &Range<Time>| (red.end.min(week.from + Span::WEEK) - red.start.max(week.from)).0.max(0);
        let is_known = facts.branch_since.is_some_and(|since| since < week.from + Span::WEEK);
        week.seconds_red = is_known.then(|| red.iter().map(within).sum());
    }
    let mut jobs: Vec<JobStats> = jobs.into_values().collect();
    jobs.sort_by_key(|job| Reverse((job.seconds_lost, job.failures())));
    Stats { until: facts.until, weeks, jobs, unjudged: facts.unjudged }
}

/// With all that needs no failures.
fn week(facts: &StatsFacts, from: Time, runs: &WeekRuns) -> Week {
    Week {
        from,
        is_partial: from < facts.since.midnight() || facts.until < from + Span::WEEK,
        runs: runs.jobs.iter().map(|job| job.runs).sum(),
        failed: 0,
        seconds: runs.jobs.iter().flat_map(|job| job.durations.iter()).sum(),
        seconds_lost: 0,
        pulls: runs.pulls.len(),
        pulls_hurt: 0,
        seconds_red: None,
        feedback: Spread::of(&runs.feedback),
    }
}

/// The same for each job.
fn jobs<'a>(facts: &StatsFacts, weeks: &'a [(Time, WeekRuns)]) -> BTreeMap<&'a JobKey, JobStats> {
    let mut by_job = BTreeMap::<&JobKey, (Time, Vec<&JobRuns>)>::new();
    for (from, job) in weeks.iter().flat_map(|(from, week)| week.jobs.iter().map(move |job| (*from, job))) {
        let (last_week, runs) = by_job.entry(&job.key).or_default();
        *last_week = from;
        runs.push(job);
    }
    let job = |(key, (last_week, runs)): (&'a JobKey, (Time, Vec<&JobRuns>))| {
        let stats = JobStats {
            key: key.clone(),
            runs: runs.iter().map(|week| week.runs).sum(),
            failed: BTreeMap::new(),
            seconds_lost: 0,
            duration: Spread::of(&runs.iter().flat_map(|week| week.durations.iter()).collect()),
            wait: Spread::of(&runs.iter().flat_map(|week| week.waits.iter()).collect()),
            trend: vec![0; weeks.len().min(TREND_WEEKS)],
            last_week,
            shifts: facts.shifts.get(key).cloned().unwrap_or_default(),
        };
        (key, stats)
    };
    by_job.into_iter().map(job).collect()
}

/// For each of one job's runs on a commit, whether its time was lost.
fn lost(runs: &[TimedRun]) -> Vec<bool> {
    let mut lost = vec![false; runs.len()];
    for (at, failed) in runs.iter().enumerate().filter(|(_, run)| run.class.is_some_and(Class::is_excused)) {
        lost[at] = true;
        if let Some(rerun) = (at + 1..runs.len()).take(RERUN_REACH).find(|later| is_rerun(&runs[*later], failed)) {
            lost[rerun] = true;
        }
    }
    lost
}

/// Some systems give a re-run a new number, but the next night's run would have come anyway.
fn is_rerun(later: &TimedRun, failed: &TimedRun) -> bool {
    let is_same_run = later.run == failed.run && (failed.run.is_some() || later.attempt != failed.attempt);
    later.event == failed.event
        && if is_same_run { later.attempt > failed.attempt } else { failed.trigger.is_of_a_push() }
}

/// When the default branch was red, in order and without overlaps. A waived failure does not count.
fn red_stretches(failed: &[FailedRuns], until: Time) -> Vec<Range<Time>> {
    let mut all = Vec::new();
    for job in failed {
        let replaced = match job.replaced {
            None => continue,
            Some(Replaced::At(time)) => time.min(until),
            Some(Replaced::NotYet) => until,
        };
        let mut runs = job.runs.iter().filter(|run| run.trigger.tests_branch()).peekable();
        while let Some(run) = runs.next() {
            let end = runs.peek().map_or(replaced, |next| next.ended.min(replaced));
            all.extend(run.class.filter(|class| *class != Class::Waived && run.ended < end).map(|_| run.ended..end));
        }
    }
    all.sort_by_key(|stretch| stretch.start);
    all.dedup_by(|next, joined| {
        let overlaps = next.start <= joined.end;
        joined.end = if overlaps { joined.end.max(next.end) } else { joined.end };
        overlaps
    });
    all
}
