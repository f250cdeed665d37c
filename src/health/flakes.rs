//! The flakes that verdicts excuse, each with the harm that it does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::classify;
use crate::model::directives::{Directive, IssueDirectives};
use crate::model::{Failure, Family, JobKey, KnownFailure, Occurrence, Past, Policy, Repo, Span, Time};

const MAX_JOB_NAMES: usize = 5;
const MAX_TREND_DAYS: i64 = 90;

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
    /// How long the jobs that it failed had run.
    pub seconds_lost: i64,
    pub failures: usize,
    /// All passes and failures of the jobs that it occurred in.
    pub runs: usize,
    pub first_seen: Time,
    pub last_seen: Time,
    /// Failures on each day in UTC, up to the last of the window.
    pub trend: Vec<usize>,
    /// The open issue that already disables the test or knows the error.
    pub waived_by: Option<u32>,
}

impl Flake {
    /// Greater is worse.
    pub fn harm(&self) -> (usize, i64, usize) {
        (self.pulls, self.seconds_lost, self.failures)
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
    pub from: Time,
    pub until: Time,
}

/// Nothing if the family is no flake. `count_runs` gives how often a job passed or failed within the window.
pub fn flake<E>(
    facts: &FamilyFacts,
    policy: &Policy,
    mut count_runs: impl FnMut(&Arc<JobKey>) -> Result<usize, E>,
) -> Result<Option<Flake>, E> {
    let FamilyFacts { repo, past, failure, .. } = *facts;
    let latest: Vec<&Occurrence> = past.occurrences_of(failure.family).iter().collect();
    let Some(record) = classify::flake_record(past, repo, policy, failure, &latest) else { return Ok(None) };
    let by_chance: Vec<&Occurrence> =
        facts.occurrences.iter().filter(|it| it.at >= facts.from && !was_real(it)).collect();
    let Some((newest, oldest)) = by_chance.first().zip(by_chance.last()) else { return Ok(None) };

    let mut by_job = BTreeMap::<&Arc<JobKey>, usize>::new();
    by_chance.iter().for_each(|it| *by_job.entry(&it.job.key).or_default() += 1);
    let mut jobs: Vec<(&Arc<JobKey>, usize)> = by_job.into_iter().collect();
    jobs.sort_by_key(|(_, count)| Reverse(*count));
    let mut runs = 0;
    for (key, failures) in &jobs {
        // A time-out that GitHub concluded as cancelled is not among the counted runs.
        runs += count_runs(key)?.max(*failures);
    }
    // A test that passed on the runner's own retry failed no job.
    let harmful = || by_chance.iter().filter(|it| !it.retried);
    let pulls: BTreeSet<u32> =
        harmful().filter(|it| it.origin.branch.is_none()).filter_map(|it| it.origin.pr).collect();
    Ok(Some(Flake {
        family: failure.family,
        failure: KnownFailure {
            signature: failure.signature,
            recognised: failure.is_recognised(),
            rule: failure.rule.clone(),
            test: failure.test.clone(),
            text: failure.text.clone(),
        },
        jobs: jobs.iter().take(MAX_JOB_NAMES).map(|(key, _)| key.to_string()).collect(),
        changes: record.changes,
        pulls: pulls.len(),
        seconds_lost: harmful().filter_map(|it| it.job.duration()).map(|length| length.0.max(0)).sum(),
        failures: by_chance.len(),
        runs,
        first_seen: oldest.at,
        last_seen: newest.at,
        trend: trend(facts, &by_chance),
        waived_by: waiving_issue(facts, &newest.job.key),
    }))
}

/// It stayed until the diff changed, or a maintainer has said so.
fn was_real(occurrence: &Occurrence) -> bool {
    let follow_up = &occurrence.follow_up;
    follow_up.corrected.map_or(follow_up.persisted && !occurrence.also_passed(), |(_, real)| real)
}

fn trend(facts: &FamilyFacts, occurrences: &[&Occurrence]) -> Vec<usize> {
    let days_ago = |at: Time| (facts.until.midnight() - at.midnight()).0 / Span::DAY.0;
    let mut days = vec![0; days_ago(facts.from).clamp(0, MAX_TREND_DAYS - 1) as usize + 1];
    for occurrence in occurrences {
        if let Some(count) = days.get_mut(days_ago(occurrence.at) as usize) {
            *count += 1;
        }
    }
    days.reverse();
    days
}

/// The open issue that would waive the failure in this job today.
fn waiving_issue(facts: &FamilyFacts, job: &JobKey) -> Option<u32> {
    let waives = |kind: &Directive| match kind {
        Directive::Disabled(test) => {
            facts.failure.test.as_ref().is_some_and(|id| test.names(id)) && test.applies_to(job)
        }
        Directive::KnownIssue(pattern) => pattern.matches(job, facts.failure),
        Directive::Incident { .. } | Directive::Unstable { .. } => false,
    };
    facts.directives.at(facts.until).find(|it| it.is_open(facts.until) && waives(&it.kind)).map(|it| it.issue)
}
