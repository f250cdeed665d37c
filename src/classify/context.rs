//! What the checks are given: the facts, with whatever many jobs or failures would otherwise each work out again.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::change::ChangeIndex;
use super::flake_record::{FlakeRecord, flake_record};
use super::outages::{Outage, Outages};
use super::relands;
use super::steadiness::Steadiness;
use crate::model::{Cause, Execution, Facts, FailedJob, Family, JobId, JobKey, Policy, Signature, State};

pub struct CommitContext<'a> {
    pub facts: &'a Facts,
    pub policy: &'a Policy,
    /// The jobs that count on the commit.
    pub current: Vec<Arc<Execution>>,
    pub change: ChangeIndex<'a>,
    pub edits_workflows: bool,
    pub counts: JobCounts,
    /// What earlier landings of the change broke.
    pub broke_before: FxHashMap<Signature, relands::EarlierBreak<'a>>,
    failed_jobs: FxHashMap<(JobId, &'a JobKey), &'a FailedJob>,
    families: FxHashMap<Family, FamilyHistory<'a>>,
    steadiness: FxHashMap<&'a JobKey, Steadiness>,
}

/// What others' work shows about one family of failures.
pub struct FamilyHistory<'a> {
    pub seen_elsewhere: bool,
    pub flake: Option<FlakeRecord<'a>>,
    /// If it was an outage when it first failed a job of this commit.
    pub outage: Option<Outage<'a>>,
}

/// One failed job, with all that may be known about it.
#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    pub commit: &'a CommitContext<'a>,
    pub facts: &'a Facts,
    pub policy: &'a Policy,
    pub failed: &'a FailedJob,
}

/// How the commit's current jobs ended.
#[derive(Default)]
pub struct JobCounts {
    pub by_state: FxHashMap<State, usize>,
    pub by_cause: FxHashMap<Cause, usize>,
    pub by_family: FxHashMap<Family, usize>,
    /// By workflow, and name up to the platform.
    pub by_variant: FxHashMap<(String, String, State), usize>,
}

/// A job's workflow, and its name up to where its platform or variant begins.
pub fn variant_of(key: &JobKey, state: State) -> (String, String, State) {
    let before_variant = key.matrix();
    let name = match before_variant.find(|c: char| c.is_ascii_digit()) {
        Some(digit) => before_variant[..digit].trim_end_matches(char::is_alphabetic),
        None => before_variant,
    };
    (key.workflow.clone(), name.to_owned(), state)
}

impl JobCounts {
    pub fn of<'a>(jobs: impl IntoIterator<Item = &'a Arc<Execution>>) -> Self {
        let mut counts = Self::default();
        for job in jobs {
            *counts.by_state.entry(job.state).or_default() += 1;
            *counts.by_variant.entry(variant_of(&job.key, job.state)).or_default() += 1;
            if job.state == State::Failed {
                Cause::all(&job.signatures).for_each(|cause| *counts.by_cause.entry(cause).or_default() += 1);
                job.families.iter().for_each(|family| *counts.by_family.entry(*family).or_default() += 1);
            }
        }
        counts
    }
}

impl<'a> CommitContext<'a> {
    pub fn new(facts: &'a Facts, policy: &'a Policy, current: Vec<Arc<Execution>>) -> Self {
        let change = ChangeIndex::new(facts);
        let (mut families, mut steadiness) = (FxHashMap::default(), FxHashMap::default());
        for failed in &facts.failed_jobs {
            if let Some(timeline) = facts.past.timelines.get(&failed.job.key) {
                steadiness.entry(timeline.key.as_ref()).or_insert_with(|| Steadiness::of(timeline, policy));
            }
            for failure in failed.scan.failures.iter().filter(|failure| failure.is_comparable()) {
                let Some(all) = facts.past.occurrences.get(&failure.family) else { continue };
                families.entry(failure.family).or_insert_with(|| {
                    let independent: Vec<_> = all.latest.iter().filter(|it| !change.is_own_work(&it.origin)).collect();
                    let outages = Outages::new(&facts.repo, policy, all.first, &independent, change.author());
                    FamilyHistory {
                        seen_elsewhere: !independent.is_empty(),
                        flake: flake_record(&facts.past, &facts.repo, policy, failure, &independent),
                        outage: failed.job.completed_at.and_then(|end| outages.at(end)),
                    }
                });
            }
        }
        Self {
            facts,
            policy,
            edits_workflows: change.files().iter().any(|path| policy.is_workflow_file(path)),
            counts: JobCounts::of(&current),
            current,
            change,
            broke_before: relands::breakages(facts).map(|it| (it.signature, it)).rev().collect(),
            failed_jobs: facts.failed_jobs.iter().map(|it| ((it.job.id, it.job.key.as_ref()), it)).collect(),
            families,
            steadiness,
        }
    }

    /// The required checks that have not reported.
    pub fn missing_checks(&self) -> impl Iterator<Item = &String> {
        self.facts.required_checks.iter().filter(|name| self.current.iter().all(|job| !job.reports_as(name)))
    }

    /// Nothing for a job that neither failed nor was cancelled.
    pub fn job(&'a self, job: &Execution) -> Option<JobContext<'a>> {
        let failed = *self.failed_jobs.get(&(job.id, job.key.as_ref()))?;
        Some(JobContext { commit: self, facts: self.facts, policy: self.policy, failed })
    }
}

impl<'a> JobContext<'a> {
    pub fn family(self, family: Family) -> Option<&'a FamilyHistory<'a>> {
        self.commit.families.get(&family)
    }

    /// Whether nobody else's work has had a failure of this family.
    pub fn is_never_seen(self, family: Family) -> bool {
        self.family(family).is_none_or(|history| !history.seen_elsewhere)
    }

    pub fn steadiness(self) -> Option<&'a Steadiness> {
        self.commit.steadiness.get(self.facts.past.timelines.get(&self.failed.job.key)?.key.as_ref())
    }

    /// How many times in a row this job has had a failure on this change: on attempts, and on earlier pushes.
    pub fn repeats(self, family: Family) -> usize {
        let history = &self.failed.history;
        let tested = history.pushes.iter().map(|push| &push.results).filter(|it| it.passed() || it.failed());
        let earlier = tested.take_while(|it| it.failed()).map(|it| it.count(family)).take_while(|count| *count > 0);
        history.own.as_ref().map_or(1, |own| own.count(family)) + earlier.sum::<usize>()
    }
}
