//! Ranks the failures that come and go by the harm that they do. The list advises people and excuses nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{MAX_RANKED, Ranking, Window};
use crate::model::directives::{Directive, IssueDirectives};
use crate::model::{Class, Example, JobId, JobKey, Outcome, Sha, Signature, Span, Time};
use crate::store::{KnownFailure, OccurrenceRow};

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
    /// The open issue that already disables the test or knows the error.
    pub waived_by: Option<u32>,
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
fn changes<'a>(occurrences: impl Iterator<Item = &'a OccurrenceRow>) -> usize {
    occurrences.map(|it| it.pr.ok_or(&it.sha)).collect::<FxHashSet<_>>().len()
}

/// The occurrences that were chance; none unless enough changes prove that the failure comes and goes.
fn by_chance<'a>(window: &Window, all: &'a [OccurrenceRow], judged: &JudgedFlaky) -> Vec<&'a OccurrenceRow> {
    let flaked = |it: &OccurrenceRow| match it.follow_up.corrected {
        Some((_, real)) => !real,
        None => {
            it.retried
                || it.follow_up.passed_unchanged.is_some()
                || (it.follow_up.outcome() != Some(Outcome::Real) && judged.contains(&(&it.sha, it.job, it.signature)))
        }
    };
    let was_mended =
        |it: &OccurrenceRow| !flaked(it) && (it.follow_up.mended.is_some() || it.follow_up.corrected.is_some());
    let in_favour = changes(all.iter().filter(|it| flaked(it)));
    let against = changes(all.iter().filter(|it| was_mended(it)));
    let is_flake = in_favour >= window.policy.min_flake_changes.max(1)
        && against as f64 <= window.policy.max_mended_share.0 * (against + in_favour) as f64;
    all.iter().filter(|it| is_flake && !was_mended(it)).collect()
}

/// The pull requests hurt and the seconds lost. A test that passed on the runner's own retry failed no job.
fn harm(occurrences: &[&OccurrenceRow]) -> (usize, i64) {
    let harmful = || occurrences.iter().filter(|it| !it.retried);
    let pulls: BTreeSet<u32> = harmful().filter(|it| it.branch.is_none()).filter_map(|it| it.pr).collect();
    (pulls.len(), harmful().map(|it| it.duration.0).sum())
}

fn trend(window: &Window, occurrences: &[&OccurrenceRow]) -> Vec<usize> {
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

/// The open issue that would waive this occurrence today.
fn waiving_issue(window: &Window, directives: &IssueDirectives, seen: &OccurrenceRow) -> Result<Option<u32>> {
    let scan = window.store.scans().get(seen.failed_job)?.map(|(read, _)| read.scan).unwrap_or_default();
    let Some(failure) = scan.failures.iter().chain(&scan.flakes).find(|it| it.signature == seen.signature) else {
        return Ok(None);
    };
    let waives = |kind: &Directive| match kind {
        Directive::Disabled(test) => {
            failure.test.as_ref().is_some_and(|id| test.names(id)) && test.applies_to(&seen.key)
        }
        Directive::KnownIssue(pattern) => pattern.matches(&seen.key, failure),
        Directive::Incident { .. } | Directive::Unstable { .. } => false,
    };
    Ok(directives.at(window.until).find(|it| it.is_open(window.until) && waives(&it.kind)).map(|it| it.issue))
}

pub(super) fn rank(window: &Window, examples: &[Example]) -> Result<Ranking<Flake>> {
    let Window { store, repo, from, until, .. } = *window;
    let judged = judged_flaky(examples);
    let mut found: Vec<(Signature, Vec<&OccurrenceRow>)> = (window.failures.iter())
        .map(|(signature, all)| (*signature, by_chance(window, all, &judged)))
        .filter(|(_, occurrences)| !occurrences.is_empty())
        .collect();
    found.sort_by_cached_key(|(signature, occurrences)| (Reverse((harm(occurrences), occurrences.len())), *signature));

    let directives =
        IssueDirectives::new(&store.export().repo_records(repo, &Default::default())?.issues, &window.policy.labels);
    let (mut flakes, mut runs_of) = (Vec::new(), FxHashMap::<&JobKey, usize>::default());
    for (signature, occurrences) in found.iter().take(MAX_RANKED) {
        let known = store.failures().get(repo, *signature)?.zip(store.failures().seen_between(repo, *signature)?);
        let Some((failure, (first_seen, last_seen))) = known else { continue };
        let mut struck = BTreeMap::<&JobKey, usize>::new();
        occurrences.iter().for_each(|it| *struck.entry(&it.key).or_default() += 1);
        let mut keys: Vec<(&JobKey, usize)> = struck.into_iter().collect();
        keys.sort_by_key(|(_, count)| Reverse(*count));
        let mut runs = 0;
        for (key, failures) in &keys {
            let counted =
                runs_of.get(key).copied().map_or_else(|| store.jobs().count_runs(repo, key, from, until), Ok)?;
            runs_of.insert(key, counted);
            // A time-out that GitHub concluded as cancelled is not among the counted runs.
            runs += counted.max(*failures);
        }
        let (pulls, seconds_lost) = harm(occurrences);
        flakes.push(Flake {
            jobs: keys.iter().take(MAX_JOB_NAMES).map(|(key, _)| key.to_string()).collect(),
            pulls,
            seconds_lost,
            failures: occurrences.len(),
            runs,
            first_seen,
            last_seen,
            trend: trend(window, occurrences),
            waived_by: occurrences.last().map_or(Ok(None), |last| waiving_issue(window, &directives, last))?,
            failure,
        });
    }
    Ok(window.ranking(found.len(), flakes))
}
