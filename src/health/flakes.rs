//! The flakes that verdicts excuse, each with the harm that it does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::classify;
use crate::model::directives::{Directive, IssueDirective, IssueDirectives};
use crate::model::{
    Failure, FailureKind, Family, FlakeMarker, JobKey, KnownFailure, Occurrence, Past, Policy, Repo, Signature, Span,
    State, Time,
};

const MAX_JOB_NAMES: usize = 5;
const MAX_TREND_DAYS: i64 = 90;
const MAX_LATEST: usize = 20;
/// A chart with more bars has no room for their values.
const MAX_BARS: i64 = 31;
const MIN_CHARTED_DAYS: i64 = 14;
/// What a flake costs now is what it cost in this long.
pub const RECENT: Span = Span::DAY.times(30);

/// Greater is worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Harm {
    pub pulls: usize,
    pub seconds_lost: i64,
}

impl Harm {
    fn of<'a>(occurrences: impl Iterator<Item = &'a Occurrence>) -> Self {
        let (mut pulls, mut shares) = (BTreeSet::new(), BTreeMap::new());
        // A test that passed on the runner's own retry failed no job.
        for Occurrence { job, origin, .. } in occurrences.filter(|it| !it.retried) {
            pulls.extend(origin.pr.filter(|_| origin.branch.is_none()));
            let failures = job.families.iter().collect::<BTreeSet<_>>().len().max(1);
            shares.insert((&job.key, job.id), job.duration().map_or(0, |length| length.0.max(0)) / failures as i64);
        }
        Self { pulls: pulls.len(), seconds_lost: shares.values().sum() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flake {
    pub family: Family,
    /// The family's newest member.
    pub failure: KnownFailure,
    /// The jobs that it failed most.
    pub jobs: Vec<String>,
    /// The changes in which it is known to have come and gone.
    pub changes: usize,
    /// Pull requests on which it failed a job.
    pub pulls: usize,
    /// How long the jobs that it failed had run. A job's time is split evenly among its failures.
    pub seconds_lost: i64,
    /// The same two figures over the last [`RECENT`] of the window.
    #[serde(default)]
    pub recent: Harm,
    /// It has not been seen for that long, or its jobs have passed too often since for it to be still there.
    #[serde(default)]
    pub has_stopped: bool,
    /// The first line of its message, if its failing line lacks that.
    pub error: Option<String>,
    pub failures: usize,
    /// How many of those were in jobs that passed, on a retry or through `triager run`.
    #[serde(default)]
    pub in_passing_jobs: usize,
    /// All passes and failures of the jobs that it occurred in.
    pub runs: usize,
    pub first_seen: Time,
    pub last_seen: Time,
    /// Failures on each day in UTC, up to the last of the window.
    pub trend: Vec<usize>,
    /// The same over all of the window that is on record, in stretches of `days_each` days.
    pub history: Vec<usize>,
    pub days_each: i64,
    /// The open issue that already waives it: by its test, its error, its family or its job.
    pub waived_by: Option<u32>,
    pub quarantined_since: Option<Time>,
}

/// A flake with what its own page and its issue show.
pub struct FlakeDetail {
    pub flake: Flake,
    /// The family's newest member.
    pub failure: Failure,
    /// The commonest first, like the jobs.
    pub variants: Vec<Variant>,
    pub jobs: Vec<FlakyJob>,
    /// Newest first.
    pub latest: Vec<Occurrence>,
    /// When the family last occurred, by chance or not.
    pub last_occurred: Time,
    /// The window over which its jobs' runs were counted.
    pub window: (Time, Time),
}

/// One signature within a family.
pub struct Variant {
    pub signature: Signature,
    pub failures: usize,
    pub last_seen: Time,
}

pub struct FlakyJob {
    pub key: Arc<JobKey>,
    pub failures: usize,
    pub runs: usize,
}

impl Flake {
    /// What stays the same when new rules give it another family.
    pub fn test_key(&self) -> Family {
        FlakeMarker::test_key(self.failure.test.as_deref(), &self.failure.text)
    }

    /// Greater is worse.
    pub fn rank(&self) -> impl Ord + use<> {
        (!self.has_stopped, self.recent, self.pulls, self.seconds_lost, self.failures)
    }
}

/// One family of failures within a window of time.
pub struct FamilyFacts<'a> {
    pub repo: &'a Repo,
    pub directives: &'a IssueDirectives,
    /// It holds the family, and the jobs in which it occurred.
    pub past: &'a Past,
    /// Its newest member.
    pub failure: &'a Failure,
    /// All its occurrences, newest first.
    pub occurrences: &'a [Occurrence],
    /// Those in jobs that passed that are surely of this family.
    pub hidden: &'a [Occurrence],
    pub from: Time,
    /// When the first job since then ended.
    pub first_run: Time,
    pub until: Time,
}

/// Nothing if the family is no flake. `count_runs` gives how often a job passed or failed within the window.
pub fn flake<E>(
    facts: &FamilyFacts,
    policy: &Policy,
    mut count_runs: impl FnMut(&Arc<JobKey>) -> Result<usize, E>,
) -> Result<Option<FlakeDetail>, E> {
    let FamilyFacts { repo, past, failure, .. } = *facts;
    // Verdicts put it down to the infrastructure before they look for a flake.
    if failure.kind == FailureKind::Infra {
        return Ok(None);
    }
    let latest: Vec<&Occurrence> = past.occurrences_of(failure.family).iter().collect();
    let by_chance: Vec<&Occurrence> =
        facts.occurrences.iter().filter(|it| it.at >= facts.from && !was_real(it)).collect();
    let Some((newest, oldest)) = by_chance.first().zip(by_chance.last()) else { return Ok(None) };
    let waiver = waiving_issue(facts, &newest.job.key);
    let quarantined_since = waiver.and_then(|it| match it.kind {
        Directive::Quarantine { since, .. } => Some(since),
        _ => None,
    });
    // Only the record excuses anything. What passing jobs print, or a maintainer says, is enough for a listing.
    let hidden_in = facts.hidden.iter().map(|it| it.origin.pr.ok_or(&it.job.sha)).collect::<BTreeSet<_>>().len();
    let needed = if waiver.is_some() { 1 } else { policy.min_flake_changes.max(1) };
    let changes = match classify::flake_record(past, repo, policy, failure, &latest) {
        Some(record) => record.changes.max(hidden_in),
        None if hidden_in >= needed || quarantined_since.is_some() => hidden_in,
        None => return Ok(None),
    };

    let mut by_job = BTreeMap::<&Arc<JobKey>, usize>::new();
    by_chance.iter().for_each(|it| *by_job.entry(&it.job.key).or_default() += 1);
    let mut jobs = Vec::new();
    for (key, failures) in by_job {
        // A time-out that GitHub concluded as cancelled is not among the counted runs.
        jobs.push(FlakyJob { key: key.clone(), failures, runs: count_runs(key)?.max(failures) });
    }
    jobs.sort_by_key(|job| Reverse(job.failures));
    let days = (facts.until.midnight() - facts.from.midnight()).0 / Span::DAY.0 + 1;
    let charted =
        days.min(MIN_CHARTED_DAYS.max((facts.until.midnight() - facts.first_run.midnight()).0 / Span::DAY.0 + 1));
    // Whole weeks, so that weekends do not show as a pattern.
    let days_each = if charted <= MAX_BARS { 1 } else { 7 * (1 + (charted - 1) / (7 * MAX_BARS)) };
    let harm = Harm::of(by_chance.iter().copied());
    let flake = Flake {
        family: failure.family,
        failure: KnownFailure {
            signature: failure.signature,
            recognised: failure.is_recognised(),
            rule: failure.rule.clone(),
            test: failure.test.clone(),
            text: failure.text.clone(),
        },
        jobs: jobs.iter().take(MAX_JOB_NAMES).map(|job| job.key.to_string()).collect(),
        changes,
        pulls: harm.pulls,
        seconds_lost: harm.seconds_lost,
        recent: Harm::of(by_chance.iter().copied().take_while(|it| facts.until - it.at <= RECENT)),
        has_stopped: facts.until - newest.at > RECENT,
        error: failure.error().map(str::to_owned),
        failures: by_chance.len(),
        in_passing_jobs: by_chance.iter().filter(|it| it.job.state == State::Passed).count(),
        runs: jobs.iter().map(|job| job.runs).sum(),
        first_seen: oldest.at,
        last_seen: newest.at,
        trend: trend(facts.until, &by_chance, days.min(MAX_TREND_DAYS), 1),
        history: trend(facts.until, &by_chance, charted, days_each),
        days_each,
        waived_by: waiver.map(|it| it.issue),
        quarantined_since,
    };
    Ok(Some(FlakeDetail {
        flake,
        failure: failure.clone(),
        variants: variants(&by_chance),
        jobs,
        latest: by_chance.iter().take(MAX_LATEST).map(|it| (*it).clone()).collect(),
        window: (facts.from, facts.until),
        last_occurred: facts.occurrences[0].at,
    }))
}

/// `occurrences` are newest first.
fn variants(occurrences: &[&Occurrence]) -> Vec<Variant> {
    let mut found = BTreeMap::new();
    // Only a failed job's signature has a page.
    for Occurrence { signature, at, .. } in occurrences.iter().filter(|it| it.job.state != State::Passed) {
        found.entry(signature).or_insert(Variant { signature: *signature, failures: 0, last_seen: *at }).failures += 1;
    }
    let mut variants: Vec<Variant> = found.into_values().collect();
    variants.sort_by_key(|it| Reverse((it.failures, it.last_seen)));
    variants
}

/// It stayed until the diff changed, or a maintainer has said so.
fn was_real(occurrence: &Occurrence) -> bool {
    let follow_up = &occurrence.follow_up;
    follow_up.corrected.map_or(follow_up.persisted && !occurrence.also_passed(), |(_, real)| real)
}

/// Failures in each `days_each` of the `days` up to `until`, oldest first.
fn trend(until: Time, occurrences: &[&Occurrence], days: i64, days_each: i64) -> Vec<usize> {
    let age = |at: Time| (until.midnight() - at.midnight()).0 / Span::DAY.0 / days_each;
    let mut counts = vec![0; ((days - 1).max(0) / days_each) as usize + 1];
    for occurrence in occurrences {
        if let Some(count) = counts.get_mut(age(occurrence.at) as usize) {
            *count += 1;
        }
    }
    counts.reverse();
    counts
}

/// The open issue that would waive the failure in this job today.
fn waiving_issue<'a>(facts: &FamilyFacts<'a>, job: &JobKey) -> Option<&'a IssueDirective> {
    let waives = |kind: &Directive| match kind {
        Directive::Disabled(test) => {
            facts.failure.test.as_ref().is_some_and(|id| test.names(id)) && test.applies_to(job)
        }
        Directive::KnownIssue(pattern) => pattern.matches(job, facts.failure),
        Directive::Quarantine { family, .. } => *family == facts.failure.family,
        Directive::Unstable { job: name } => job.is_called(name),
        Directive::Incident { .. } => false,
    };
    facts.directives.at(facts.until).find(|it| it.is_open(facts.until) && waives(&it.kind))
}
