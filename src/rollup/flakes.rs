//! Ranks the failures that come and go by the harm that they do. The list advises people and excuses nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{MAX_RANKED, Ranking, Window};
use crate::model::teaching::{Lesson, Teachings};
use crate::model::{Class, Example, JobId, Lane, Outcome, Sha, Signature, Span, Time};
use crate::store::{KnownFailure, Occurrence};

const MAX_JOB_NAMES: usize = 5;
const MAX_TREND_DAYS: i64 = 90;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flake {
    pub failure: KnownFailure,
    /// The jobs that it struck most.
    pub jobs: Vec<String>,
    /// Pull requests on which it failed a job.
    pub pulls: usize,
    /// How long the jobs that it failed had run.
    pub seconds_lost: i64,
    pub failures: usize,
    /// All passes and failures of the jobs that it struck.
    pub runs: usize,
    pub first_seen: Time,
    pub last_seen: Time,
    /// Failures on each day in UTC, up to the last of the window.
    pub trend: Vec<usize>,
    /// The open issue that already disables the test.
    pub disabled_by: Option<u32>,
}

/// The failures that a replay called flaky, which covers those that nobody ever re-runs.
type JudgedFlaky<'a> = FxHashSet<(&'a Sha, JobId, Signature)>;

fn judged_flaky(examples: &[Example]) -> JudgedFlaky<'_> {
    let mut found = JudgedFlaky::default();
    for Example { job, replay } in examples {
        let [_, settled] = replay.moments();
        let flaky = settled.excuses.iter().filter(|(reason, _)| reason.class() == Class::Flaky);
        found.extend(flaky.map(|(_, signature)| (&job.sha, job.id, *signature)));
    }
    found
}

/// A pull request and the commit that landed it are one change.
fn changes<'a>(occurrences: impl Iterator<Item = &'a Occurrence>) -> usize {
    occurrences.map(|it| it.pr.ok_or(&it.sha)).collect::<FxHashSet<_>>().len()
}

/// The occurrences that were chance; none unless enough changes prove that the failure comes and goes.
fn by_chance<'a>(window: &Window, all: &'a [Occurrence], judged: &JudgedFlaky) -> Vec<&'a Occurrence> {
    let flaked = |it: &Occurrence| match it.sequel.corrected {
        Some((_, real)) => !real,
        None => {
            it.retried
                || it.sequel.passed_unchanged.is_some()
                || (it.sequel.outcome() != Some(Outcome::Real) && judged.contains(&(&it.sha, it.job, it.signature)))
        }
    };
    let was_mended = |it: &Occurrence| !flaked(it) && (it.sequel.mended.is_some() || it.sequel.corrected.is_some());
    let in_favour = changes(all.iter().filter(|it| flaked(it)));
    let against = changes(all.iter().filter(|it| was_mended(it)));
    let is_flake = in_favour >= window.policy.min_flake_changes.max(1)
        && against as f64 <= window.policy.max_mended_share.0 * (against + in_favour) as f64;
    all.iter().filter(|it| is_flake && !was_mended(it)).collect()
}

/// The pull requests hurt and the seconds lost. A test that passed on the runner's own retry failed no job.
fn harm(occurrences: &[&Occurrence]) -> (usize, i64) {
    let harmful = || occurrences.iter().filter(|it| !it.retried);
    let pulls: BTreeSet<u32> = harmful().filter(|it| it.branch.is_none()).filter_map(|it| it.pr).collect();
    (pulls.len(), harmful().map(|it| it.duration.0).sum())
}

fn trend(window: &Window, occurrences: &[&Occurrence]) -> Vec<usize> {
    let days_ago = |at: Time| (window.until.midnight() - at.midnight()).0 / Span::DAY.0;
    let mut days = vec![0; days_ago(window.from).clamp(0, MAX_TREND_DAYS - 1) as usize + 1];
    for occurrence in occurrences {
        if let Some(count) = days.get_mut(days_ago(occurrence.at) as usize) {
            *count += 1;
        }
    }
    days.reverse();
    days
}

fn disabling_issue(teachings: &Teachings, at: Time, test: &str) -> Option<u32> {
    let mut open = teachings.at(at).filter(|teaching| teaching.is_open(at));
    open.find(|it| matches!(&it.lesson, Lesson::Disabled(disabled) if disabled.names(test))).map(|it| it.issue)
}

pub(super) fn rank(window: &Window, examples: &[Example]) -> Result<Ranking<Flake>> {
    let Window { store, repo, from, until, .. } = *window;
    let judged = judged_flaky(examples);
    let mut found: Vec<(Signature, Vec<&Occurrence>)> = (window.failures.iter())
        .map(|(signature, all)| (*signature, by_chance(window, all, &judged)))
        .filter(|(_, occurrences)| !occurrences.is_empty())
        .collect();
    found.sort_by_cached_key(|(signature, occurrences)| (Reverse((harm(occurrences), occurrences.len())), *signature));

    let teachings = Teachings::new(&store.repo_records(repo, &Default::default())?.issues, &window.policy.labels);
    let (mut flakes, mut runs_of) = (Vec::new(), FxHashMap::<&Lane, usize>::default());
    for (signature, occurrences) in found.iter().take(MAX_RANKED) {
        let known = store.known_failure(repo, *signature)?.zip(store.seen_between(repo, *signature)?);
        let Some((failure, (first_seen, last_seen))) = known else { continue };
        let mut struck = BTreeMap::<&Lane, usize>::new();
        occurrences.iter().for_each(|it| *struck.entry(&it.lane).or_default() += 1);
        let mut lanes: Vec<(&Lane, usize)> = struck.into_iter().collect();
        lanes.sort_by_key(|(_, count)| Reverse(*count));
        let mut runs = 0;
        for (lane, failures) in &lanes {
            let counted = runs_of.get(lane).copied().map_or_else(|| store.count_runs(repo, lane, from, until), Ok)?;
            runs_of.insert(lane, counted);
            // A time-out that GitHub concluded as cancelled is not among the counted runs.
            runs += counted.max(*failures);
        }
        let (pulls, seconds_lost) = harm(occurrences);
        flakes.push(Flake {
            jobs: lanes.iter().take(MAX_JOB_NAMES).map(|(lane, _)| lane.to_string()).collect(),
            pulls,
            seconds_lost,
            failures: occurrences.len(),
            runs,
            first_seen,
            last_seen,
            trend: trend(window, occurrences),
            disabled_by: failure.test.as_deref().and_then(|test| disabling_issue(&teachings, until, test)),
            failure,
        });
    }
    Ok(window.ranking(found.len(), flakes))
}
