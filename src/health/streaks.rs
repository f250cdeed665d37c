//! Finds the stretches of a branch on which one job had one failure. A commit on which the job says nothing about the
//! failure, because it was cancelled, skipped or left no log, does not interrupt a stretch.
//!
//! Failures are followed by family. One whose numbers differ from run to run would otherwise be new on every commit,
//! and blamed on each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::removed_jobs::WorkflowsRun;
use crate::model::{BranchFacts, Class, CommitCoverage, Comparison, Execution, FailureKind, Family, JobKey, JobLine};
use crate::model::{LogCoverage, Policy, Results, State};

/// What a stretch is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Symptom {
    Failure(Family),
    /// The job fails, and it is not known how.
    Unread(Arc<JobKey>),
}

/// For this many commits, a failing job that seems removed may only have been left out by a path filter.
const REMOVAL_IN_DOUBT: usize = 5;

/// Commits are named by their positions in the branch's facts.
#[derive(Clone, Debug)]
pub struct Streak {
    pub job: Arc<JobKey>,
    pub symptom: Symptom,
    /// The last result before it that was free of the failure.
    pub last_good: Option<usize>,
    /// That commit, or the first of the streak, passed and later failed in this execution.
    pub relapse: Option<(usize, Arc<Execution>)>,
    pub first: usize,
    pub first_job: Arc<Execution>,
    pub last: usize,
    /// The shards that had it there.
    pub last_jobs: Vec<Arc<Execution>>,
    /// How many results had it.
    pub times: usize,
    pub end: Option<StreakEnd>,
    pub verdict: StreakVerdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreakEnd {
    /// The first result that is free of the failure.
    Clean(usize),
    /// The first commit whose CI no longer has the job.
    JobRemoved(usize),
}

impl StreakEnd {
    pub fn position(self) -> usize {
        match self {
            Self::Clean(position) | Self::JobRemoved(position) => position,
        }
    }
}

/// What `classify` makes of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreakVerdict {
    /// Nothing excuses it, and nothing but its repeating shows that it is not chance.
    Unexplained,
    Real,
    Excused(Class),
    /// The job only reports on others.
    Gate,
}

impl Streak {
    fn new(job: &Arc<JobKey>, symptom: Symptom, position: usize, first_job: &Arc<Execution>) -> Self {
        Self {
            job: job.clone(),
            symptom,
            last_good: None,
            relapse: None,
            first: position,
            first_job: first_job.clone(),
            last: position,
            last_jobs: Vec::new(),
            times: 0,
            end: None,
            verdict: StreakVerdict::Unexplained,
        }
    }

    /// The commits that may have its failure still, although its job seems to have been removed.
    pub fn in_doubt(&self) -> Range<usize> {
        match self.end {
            Some(StreakEnd::JobRemoved(end)) => self.last_good.map_or(0, |good| good + 1)..end + REMOVAL_IN_DOUBT,
            Some(StreakEnd::Clean(_)) | None => 0..0,
        }
    }

    fn extend(&mut self, position: usize, jobs: Vec<Arc<Execution>>, times: usize) {
        (self.last, self.last_jobs, self.times) = (position, jobs, self.times + times);
    }
}

/// Ordered by symptom and then by start.
pub fn streaks(facts: &BranchFacts, policy: &Policy) -> Vec<Streak> {
    let kinds: FxHashMap<Family, FailureKind> = facts.failures.iter().map(|it| (it.family, it.kind)).collect();
    let (workflows, mut found) = (WorkflowsRun::new(facts, policy), broken_workflows(facts));
    for line in facts.jobs.iter().filter(|line| line.results.iter().any(|(_, results)| results.failed())) {
        let (ended, mut open) = of_job(line, &kinds);
        if let Some(removed) = open.first().and_then(|streak| workflows.removal(line, &streak.last_jobs[0])) {
            open.iter_mut().for_each(|streak| streak.end = Some(StreakEnd::JobRemoved(removed)));
        }
        found.extend(ended.into_iter().chain(open));
    }
    found.sort_by(|a, b| (&a.symptom, a.first, &a.job).cmp(&(&b.symptom, b.first, &b.job)));
    found
}

/// The shards that stand failed, by symptom.
fn symptoms(line: &JobLine, results: &Results) -> BTreeMap<Symptom, Vec<Arc<Execution>>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for job in results.standing_failures() {
        // Failures that other rules read from a log that is gone have families but no signatures.
        if job.families.is_empty() || job.signatures.is_empty() {
            found.entry(Symptom::Unread(line.key.clone())).or_default().push(job.clone());
        } else {
            job.families
                .iter()
                .for_each(|family| found.entry(Symptom::Failure(*family)).or_default().push(job.clone()));
        }
    }
    found.values_mut().for_each(|jobs| jobs.dedup_by(|a, b| Arc::ptr_eq(a, b)));
    found
}

/// Those that have ended, and those that have not.
fn of_job(line: &JobLine, kinds: &FxHashMap<Family, FailureKind>) -> (Vec<Streak>, Vec<Streak>) {
    let kind = |symptom: &Symptom| match symptom {
        Symptom::Failure(family) => kinds.get(family).copied().unwrap_or_default(),
        Symptom::Unread(_) => FailureKind::Generic,
    };
    let (mut ended, mut open) = (Vec::new(), BTreeMap::<Symptom, Streak>::new());
    for (index, (position, results)) in line.results.iter().enumerate() {
        let present = symptoms(line, results);
        let is_gone = |symptom: &Symptom, _: &mut Streak| {
            !present.contains_key(symptom) && results.compare_absent(kind(symptom)).is_clean()
        };
        let end = Some(StreakEnd::Clean(*position));
        ended.extend(open.extract_if(.., is_gone).map(|(_, streak)| Streak { end, ..streak }));
        for (symptom, jobs) in present {
            let times = scheduled_repeats(results, &symptom, &jobs[0]);
            let streak = open.entry(symptom).or_insert_with_key(|symptom| {
                let good = last_good(&line.results[..index], &jobs[0], symptom, kind(symptom));
                let mut may_have_relapsed = good.into_iter().chain([&line.results[index]]);
                let relapse = may_have_relapsed.find_map(|(at, it)| Some((*at, relapse(it, symptom, &jobs[0].key)?)));
                Streak {
                    last_good: good.map(|(position, _)| *position),
                    times: usize::from(relapse.as_ref().is_some_and(|(at, _)| at < position)),
                    relapse,
                    ..Streak::new(&line.key, symptom.clone(), *position, &jobs[0])
                }
            });
            streak.extend(*position, jobs, times);
        }
    }
    (ended, open.into_values().collect())
}

fn has(job: &Execution, symptom: &Symptom) -> bool {
    job.state == State::Failed
        && match symptom {
            Symptom::Failure(family) => job.has_family(*family),
            Symptom::Unread(_) => job.families.is_empty(),
        }
}

/// One shard's executions on a commit, in the order in which they ended.
fn of_shard<'a>(results: &'a Results, shard: &JobKey) -> &'a [Arc<Execution>] {
    let from = &results.jobs[results.jobs.partition_point(|job| *job.key < *shard)..];
    &from[..from.partition_point(|job| *job.key == *shard)]
}

/// On a branch that stands still, each night's run is a result of its own.
fn scheduled_repeats(results: &Results, symptom: &Symptom, job: &Execution) -> usize {
    let in_a_row = of_shard(results, &job.key).iter().rev().take_while(|it| it.state != State::Passed);
    let mut runs: Vec<_> = in_a_row.filter(|it| has(it, symptom)).map(|it| it.run).collect();
    runs.dedup();
    runs.len().max(1)
}

/// The execution in which a shard has the failure after having passed on the same commit.
fn relapse(results: &Results, symptom: &Symptom, shard: &JobKey) -> Option<Arc<Execution>> {
    let executions = of_shard(results, shard);
    let passed = executions.iter().rposition(|job| job.state == State::Passed)?;
    executions[passed..].iter().rfind(|job| has(job, symptom)).cloned()
}

/// `earlier` are the results before `first`, the execution that had the failure first.
fn last_good<'a>(
    earlier: &'a [(usize, Results)],
    first: &Execution,
    symptom: &Symptom,
    kind: FailureKind,
) -> Option<&'a (usize, Results)> {
    let mut stopped_short = None;
    for result in earlier.iter().rev() {
        if result.1.standing_failures().any(|job| has(job, symptom)) {
            return stopped_short;
        }
        match result.1.compare_absent(kind) {
            // A runner that stops at its first failure may never have got to this one.
            Comparison::FailsOtherwise(job)
                if job.coverage == LogCoverage::StoppedEarly
                    && !job.families.iter().any(|it| first.has_family(*it)) =>
            {
                stopped_short = stopped_short.or(Some(result));
            }
            comparison if comparison.is_clean() => return Some(result),
            _ => {}
        }
    }
    None
}

/// A workflow that cannot start leaves a failed run without jobs, which stands as a job named after the workflow.
fn broken_workflows(facts: &BranchFacts) -> Vec<Streak> {
    let mut failed = BTreeMap::<&str, FxHashMap<usize, Arc<Execution>>>::new();
    for (position, commit) in facts.commits.iter().enumerate() {
        for run in commit.runs.iter().filter(|run| run.state() == State::Failed) {
            failed.entry(&run.workflow).or_default().insert(position, Arc::new(run.as_job(&facts.repo)));
        }
    }
    let mut found = Vec::new();
    for (workflow, runs) in failed {
        let mut all = facts.commits.iter().flat_map(|commit| &commit.runs);
        let is_named_by_path = all.any(|run| run.workflow == workflow && run.path.as_deref() == Some(workflow));
        let (mut open, mut last_good) = (None::<Streak>, None);
        for (position, commit) in facts.commits.iter().enumerate() {
            // A file that does not parse is named by its path, and fails on every push whatever its filters say.
            let is_quiet = is_named_by_path && commit.coverage == CommitCoverage::Whole;
            if commit.jobs.iter().any(|job| job.key.workflow == workflow) || (is_quiet && !runs.contains_key(&position))
            {
                found.extend(open.take().map(|streak| Streak { end: Some(StreakEnd::Clean(position)), ..streak }));
                last_good = Some(position);
            } else if let Some(run) = runs.get(&position) {
                let begun = Streak::new(&run.key, Symptom::Unread(run.key.clone()), position, run);
                let streak = open.get_or_insert(Streak { last_good, verdict: StreakVerdict::Real, ..begun });
                streak.extend(position, vec![run.clone()], 1);
            }
        }
        found.extend(open);
    }
    found
}
