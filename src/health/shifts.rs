//! Finds the point from which a job has been clearly slower, or clearly less steady.
//!
//! A shift must be both unlikely by chance and large, and must still hold in the latest runs.

use serde::{Deserialize, Serialize};

use crate::model::{Durations, RecentRun, RecentRuns, Sha, State, Time};

/// On each side of a shift.
const MIN_RUNS: usize = 8;
/// The usual duration before a shift is that of this many runs.
const RUNS_BEFORE: usize = 50;
/// In standard deviations of the rank sum.
const MIN_DEVIATION: f64 = 3.3;
const MIN_SLOWDOWN: f64 = 1.25;
const MIN_SLOWDOWN_SECONDS: i64 = 30;
/// Failures by chance since a shift: on this many commits, and this many times as often as before.
const MIN_FAILING_COMMITS: usize = 4;
const MIN_RISE: f64 = 3.0;
/// Twice the log of the likelihood ratio. It is high because every point of every job is tried.
const MIN_EVIDENCE: f64 = 19.0;
/// A job is steady again once its passes in a row would have had less than this chance.
const RECOVERED_BELOW: f64 = 0.02;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    pub change: ShiftKind,
    /// When the first run after it ended.
    pub since: Time,
    /// On the default branch: the commit of the last run before it, and that of the first after it.
    pub commits: Option<(Sha, Sha)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ShiftKind {
    /// The median seconds of passing runs.
    Slower { before: i64, after: i64 },
    /// Failures by chance, and runs.
    LessSteady { before: (usize, usize), after: (usize, usize) },
}

pub fn shifts(series: &RecentRuns, failed_by_chance: impl Fn(&RecentRun) -> bool) -> Vec<Shift> {
    let shift = |runs: &[&RecentRun], (at, change): (usize, ShiftKind)| Shift {
        change,
        since: runs[at].ended,
        commits: series.is_on_branch.then(|| (runs[at - 1].sha.clone(), runs[at].sha.clone())),
    };
    // A failure cuts a run short, or lets it hang.
    let (passed, seconds): (Vec<&RecentRun>, Vec<i64>) =
        series.runs.iter().filter(|it| it.state == State::Passed).filter_map(|it| Some((it, it.seconds?))).unzip();
    let all: Vec<&RecentRun> = series.runs.iter().collect();
    let failed: Vec<bool> = all.iter().map(|it| failed_by_chance(it)).collect();
    let is_widespread = |(at, _): &(usize, ShiftKind)| {
        let mut commits: Vec<_> = (*at..all.len()).filter(|at| failed[*at]).map(|at| &all[at].sha).collect();
        commits.dedup();
        commits.len() >= MIN_FAILING_COMMITS
    };
    let slower = slowdown(&seconds).map(|found| shift(&passed, found));
    slower.into_iter().chain(unsteadiness(&failed).filter(is_widespread).map(|found| shift(&all, found))).collect()
}

/// The latest clear change of pace, if that is for the worse.
fn slowdown(seconds: &[i64]) -> Option<(usize, ShiftKind)> {
    let mut starts = vec![0];
    while let Some(next) = starts.last().and_then(|start| Some(start + strongest_split(&seconds[*start..])?)) {
        starts.push(next);
    }
    let sample = |seconds: &[i64]| seconds.iter().copied().collect::<Durations>();
    let latest = sample(&seconds[seconds.len().saturating_sub(MIN_RUNS)..]).median()?;
    for pair in starts.windows(2).rev() {
        let at = pair[1];
        let (before, after) =
            (sample(&seconds[pair[0].max(at.saturating_sub(RUNS_BEFORE))..at]), sample(&seconds[at..]));
        if is_clearly_longer(&before, &after) {
            return None;
        }
        if is_clearly_longer(&after, &before) {
            let (before, after) = (before.median()?, after.median()?);
            let between = before.midpoint(after);
            let at = pair[0] + step(&seconds[pair[0]..], between);
            let holds = latest > between && seconds.len() - at >= MIN_RUNS;
            return holds.then_some((at, ShiftKind::Slower { before, after }));
        }
    }
    None
}

/// The split that leaves the fewest values on the wrong side of `level`. Each side has at least one.
fn step(values: &[i64], level: i64) -> usize {
    let leads = values[..values.len() - 1].iter().scan(0, |lead, value| {
        *lead += (level - value).signum();
        Some(*lead)
    });
    (1..).zip(leads).max_by_key(|(_, lead)| *lead).map_or(1, |(at, _)| at)
}

fn is_clearly_longer(long: &Durations, short: &Durations) -> bool {
    let is_large =
        |(long, short): (i64, i64)| long - short >= MIN_SLOWDOWN_SECONDS && long as f64 >= MIN_SLOWDOWN * short as f64;
    long.median().zip(short.median()).is_some_and(is_large) && long.percentile(25) > short.percentile(75)
}

/// Where the values before differ most from those after, by Mann and Whitney's test. Ranks ignore outliers.
fn strongest_split(values: &[i64]) -> Option<usize> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    let count = values.len() as f64;
    let (mut sum, mut best) = (0.0, (MIN_DEVIATION, None));
    for (before, value) in (1..=values.len().saturating_sub(MIN_RUNS)).zip(values) {
        let (lower, higher) = (sorted.partition_point(|it| it < value), sorted.partition_point(|it| it <= value));
        sum += (lower + higher) as f64 - count;
        let deviation = f64::abs(sum) / (before as f64 * (count - before as f64) * (count + 1.0) / 3.0).sqrt();
        if before >= MIN_RUNS && deviation > best.0 {
            best = (deviation, Some(before));
        }
    }
    best.1
}

/// The likeliest point at which failures became more frequent.
fn unsteadiness(failed: &[bool]) -> Option<(usize, ShiftKind)> {
    let rate = |(failures, runs): (usize, usize)| failures as f64 / runs as f64;
    let log_likelihood = |(failures, runs): (usize, usize)| {
        let part = |count: usize| if count == 0 { 0.0 } else { count as f64 * rate((count, runs)).ln() };
        part(failures) + part(runs - failures)
    };
    let positions: Vec<usize> = (0..failed.len()).filter(|at| failed[*at]).collect();
    let splits =
        positions.iter().enumerate().map(|(count, at)| ((count, *at), (positions.len() - count, failed.len() - at)));
    let (evidence, before, after) = splits
        .filter(|(before, after)| before.1.min(after.1) >= MIN_RUNS && rate(*after) >= MIN_RISE * rate(*before))
        .map(|(before, after)| (log_likelihood(before) + log_likelihood(after), before, after))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let is_clear = 2.0 * (evidence - log_likelihood((positions.len(), failed.len()))) >= MIN_EVIDENCE;
    let passes_since = failed.len() - 1 - positions.last()?;
    let has_recovered = (1.0 - rate(after)).powf(passes_since as f64) < RECOVERED_BELOW;
    (is_clear && !has_recovered).then_some((before.1, ShiftKind::LessSteady { before, after }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many runs around each level, give or take a tenth. One in twenty takes three times as long.
    fn timed(levels: &[(usize, i64)], seed: u64) -> Vec<i64> {
        let mut random = fastrand::Rng::with_seed(seed);
        let levels = levels.iter().flat_map(|(runs, level)| vec![*level; *runs]);
        levels.map(|level| level * random.i64(90..=110) / 100 * if random.u8(..20) == 0 { 3 } else { 1 }).collect()
    }

    #[test]
    fn a_job_is_slower_only_while_a_large_step_lasts() {
        for (levels, expected) in [
            (&[(300, 600)][..], None),
            (&[(100, 600), (30, 900)], Some(100)),
            (&[(200, 1_500), (60, 600), (20, 900)], Some(260)),
            (&[(100, 600), (60, 1_200), (60, 1_300)], Some(100)),
            (&[(100, 600), (100, 660)], None),
            (&[(100, 20), (100, 40)], None),
            (&[(100, 900), (100, 600)], None),
            (&[(100, 600), (40, 900), (40, 600)], None),
            (&[(100, 600), (3, 900)], None),
            (&[], None),
        ] {
            for seed in 0..20 {
                let found = slowdown(&timed(levels, seed)).map(|(at, _)| at);
                let is_near = found.zip(expected).is_some_and(|(found, expected)| found.abs_diff(expected) <= 4);
                assert!(found == expected || is_near, "{levels:?} with seed {seed}: {found:?}");
            }
        }
    }

    #[test]
    fn a_job_is_less_steady_only_while_it_fails_far_more_often() {
        let runs = |periods: &[(usize, usize)]| -> Vec<bool> {
            periods.iter().flat_map(|(runs, every)| (1..=*runs).map(move |at| at % every == 0)).collect()
        };
        let change = ShiftKind::LessSteady { before: (2, 203), after: (10, 37) };
        assert_eq!(unsteadiness(&runs(&[(200, 90), (40, 4)])), Some((203, change)));
        assert_eq!(unsteadiness(&runs(&[(200, 90), (40, 4), (60, 999)])), None);
        assert_eq!(unsteadiness(&runs(&[(40, 4), (200, 90)])), None);
        let by_chance = (0..200).filter_map(|seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            unsteadiness(&(0..500).map(|_| random.u8(..20) == 0).collect::<Vec<_>>())
        });
        assert!(by_chance.count() <= 1);
    }
}
