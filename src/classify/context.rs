//! What the checks are given: the facts, with whatever many jobs or failures would otherwise each work out again.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::change::ChangeIndex;
use super::flake_record::{FlakeRecord, flake_record};
use super::frequency::Frequency;
use super::outages::{Outage, Outages};
use super::reach::Reach;
use super::relands;
use super::steadiness::Steadiness;
use super::witnesses::Witnesses;
use crate::model::{
    AlikeRun, Cause, CiSystem, Execution, Facts, FailedJob, Failure, Family, JobId, JobKey, Policy, Recent, Results,
    Signature, State,
};

/// More failures than this in one job fail together, and are no more tries at a repeat.
const MAX_TRIES: usize = 10;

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
    failed_jobs: FxHashMap<(JobId, &'a JobKey), (&'a FailedJob, JobRecord<'a>)>,
    families: FxHashMap<Family, FamilyHistory<'a>>,
    /// For a family that has never occurred.
    no_witnesses: Witnesses<'a>,
}

/// What others' work shows about one family of failures.
pub struct FamilyHistory<'a> {
    witnesses: Witnesses<'a>,
    flake: Option<FlakeRecord<'a>>,
    /// If it was an outage when it first failed a job of this commit.
    pub outage: Option<Outage<'a>>,
}

/// How one job does without this change.
struct JobRecord<'a> {
    /// Its latest runs for others, newest first.
    others_runs: Vec<&'a Recent>,
    steadiness: Rc<Steadiness>,
    /// How many of its failures here others have too.
    known_failures: usize,
    known_causes: FxHashSet<Thrown<'a>>,
}

/// A failure's message, and the innermost place in the project's own code that it came from.
type Thrown<'a> = (&'a str, &'a str, Option<u32>);

fn thrown(failure: &Failure) -> Option<Thrown<'_>> {
    let frame = failure.frames.first()?;
    Some((failure.message.as_deref()?.lines().next()?, &frame.file, frame.line))
}

/// One failed job, with all that may be known about it.
#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    pub commit: &'a CommitContext<'a>,
    pub facts: &'a Facts,
    pub policy: &'a Policy,
    pub failed: &'a FailedJob,
    record: &'a JobRecord<'a>,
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
        let change = ChangeIndex::new(facts, policy);
        let (mut families, mut steadiness, mut failed_jobs) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        for failed in &facts.failed_jobs {
            for failure in failed.scan.failures.iter().filter(|failure| failure.is_comparable()) {
                let Some(all) = facts.past.occurrences.get(&failure.family) else { continue };
                families.entry(failure.family).or_insert_with(|| {
                    let independent: Vec<_> = all.latest.iter().filter(|it| !change.is_own_work(&it.origin)).collect();
                    let outages = Outages::new(&facts.repo, policy, all.first, &independent, change.author());
                    FamilyHistory {
                        witnesses: Witnesses::new(facts, policy, &change, failure, &independent),
                        flake: flake_record(&facts.past, &facts.repo, policy, failure, &independent),
                        outage: failed.job.completed_at.and_then(|end| outages.at(end)),
                    }
                });
            }
            let others_runs: Vec<_> = failed.recent.iter().filter(|it| !change.is_own_work(&it.origin)).collect();
            // Shards share a history, and the first of them speaks for all.
            let steadiness = steadiness
                .entry(Arc::as_ptr(&failed.history))
                .or_insert_with(|| Rc::new(Steadiness::of(&failed.history, &others_runs, policy)));
            let is_known = |family: &&Family| {
                families
                    .get(*family)
                    .is_some_and(|it: &FamilyHistory| it.flake.is_some() || !it.witnesses.occurrences.is_empty())
            };
            let known_failures = failed.job.families.iter().filter(is_known).count();
            let known = failed.scan.failures.iter().filter(|failure| is_known(&&failure.family));
            let known_causes = known.filter_map(thrown).collect();
            let record = JobRecord { others_runs, steadiness: Rc::clone(steadiness), known_failures, known_causes };
            failed_jobs.insert((failed.job.id, failed.job.key.as_ref()), (failed, record));
        }
        Self {
            facts,
            policy,
            edits_workflows: change.files().iter().any(|path| policy.is_workflow_file(path)),
            counts: JobCounts::of(&current),
            current,
            change,
            broke_before: relands::breakages(facts).map(|it| (it.signature, it)).rev().collect(),
            failed_jobs,
            families,
            no_witnesses: Witnesses::default(),
        }
    }

    /// The required checks that have not reported.
    pub fn missing_checks(&self) -> impl Iterator<Item = &String> {
        self.facts.required_checks.iter().filter(|name| self.current.iter().all(|job| !job.reports_as(name)))
    }

    /// Whether a workflow that recent pushes had has yet to appear on this one.
    pub fn awaits_usual_ci(&self) -> bool {
        let has_appeared = |(source, workflow): &(CiSystem, String)| {
            self.facts.jobs.iter().any(|job| job.key.source == *source && job.key.workflow == *workflow)
                || (source.is_actions() && self.facts.runs.iter().any(|run| run.workflow == *workflow))
        };
        !self.facts.expected_workflows.iter().all(has_appeared)
    }

    /// Nothing for a job that neither failed nor was cancelled.
    pub fn job(&'a self, job: &'a Execution) -> Option<JobContext<'a>> {
        let (failed, record) = self.failed_jobs.get(&(job.id, job.key.as_ref()))?;
        Some(JobContext { commit: self, facts: self.facts, policy: self.policy, failed, record })
    }
}

impl<'a> JobContext<'a> {
    pub fn family(self, family: Family) -> Option<&'a FamilyHistory<'a>> {
        self.commit.families.get(&family)
    }

    /// How often the failure happens to others.
    pub fn frequency(self, failure: &Failure) -> Frequency<'a> {
        let known = self.family(failure.family).map(|it| (&it.witnesses, it.flake.as_ref()));
        let known = known.unwrap_or((&self.commit.no_witnesses, None));
        Frequency::new(failure.family, known, self.others_runs(), self.failed.history.base_at)
    }

    /// Whether the change can reach the failure.
    pub fn reach(self, failure: &Failure) -> Reach<'a> {
        self.commit.change.reach(failure)
    }

    pub fn others_runs(self) -> &'a [&'a Recent] {
        &self.record.others_runs
    }

    /// The runs with one of its failures that can speak for it: the base's, and other people's.
    pub fn alike_runs(self) -> impl Iterator<Item = &'a AlikeRun> {
        self.failed.alike_runs.iter().filter(move |it| it.is_base || !self.commit.change.is_own_work(&it.origin))
    }

    pub fn steadiness(self) -> &'a Steadiness {
        &self.record.steadiness
    }

    /// Whether a failure's `chance` on each run explains `times` in a row. Among many failures that others have too, one is
    /// bound to repeat.
    pub fn may_be_chance(self, chance: f64, times: usize) -> bool {
        let tries = self.record.known_failures.clamp(1, MAX_TRIES) as f64;
        chance.powf(times as f64 - 1.0) * tries >= self.policy.min_repeat_chance.0
    }

    /// Whether a failure of this job that others have too has the same message from the same place.
    pub fn has_a_known_cause(self, failure: &Failure) -> bool {
        thrown(failure).is_some_and(|it| self.record.known_causes.contains(&it))
    }

    /// How many times in a row this job has had a failure on this change: on attempts, and on earlier pushes that
    /// would have shown it. Sibling jobs do not count, since one outside fault hits them all.
    pub fn repeats(self, failure: &Failure) -> usize {
        let (history, count) = (&self.failed.history, |results: &Results| results.count(failure.family));
        let would_show = |results: &&Results| count(results) > 0 || results.compare_absent(failure.kind).is_clean();
        let earlier = history.pushes.iter().map(|push| &push.results).filter(would_show).map(count);
        history.own.as_ref().map_or(1, count).max(1) + earlier.take_while(|count| *count > 0).sum::<usize>()
    }
}
