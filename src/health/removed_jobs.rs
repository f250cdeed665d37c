//! Tells a job that was renamed or removed from one that a filter or a schedule leaves out of most commits.
//!
//! Nothing on record says which it is, so the job is measured against itself: it is gone once it has been missing for
//! far longer than it ever was before.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::classify::stands_for;
use crate::model::{
    BranchCommit, BranchFacts, CommitCoverage, Execution, JobLine, Policy, Series, Span, State, Trigger,
};

/// How many times its longest earlier absence a job must have been missing for.
const ABSENCE_FACTOR: usize = 20;
/// A whole workflow that is missing may only have been filtered out. It counts as gone after this many commits,
const MIN_COMMITS_WITHOUT_WORKFLOW: usize = 10;
/// and only if this many results show how often it used to run.
const MIN_RESULTS: usize = 5;
/// A scheduled one must also have missed a weekly turn.
const MIN_SCHEDULED_ABSENCE: Span = Span::DAY.times(8);

/// How one workflow went on one commit.
#[derive(Default)]
struct WorkflowRun<'a> {
    /// Jobs that wait for others may never have been created.
    is_unfinished: bool,
    skipped: Vec<&'a Execution>,
}

#[derive(Clone, Copy, PartialEq)]
enum Attendance {
    Present,
    /// Its workflow ran to the end without it.
    LeftOut,
    /// Other workflows ran, and its own did not.
    NoWorkflow,
    Unknown,
}

/// The workflows that ran on each commit whose results are all on record.
pub struct WorkflowsRun<'a> {
    facts: &'a BranchFacts,
    policy: &'a Policy,
    by_commit: Vec<FxHashMap<Series<'a>, WorkflowRun<'a>>>,
}

fn workflows_on(commit: &BranchCommit) -> FxHashMap<Series<'_>, WorkflowRun<'_>> {
    let mut runs = FxHashMap::<_, WorkflowRun>::default();
    for job in commit.jobs.iter().filter(|_| commit.coverage == CommitCoverage::Whole) {
        let run = runs.entry(job.series()).or_default();
        run.is_unfinished |= !matches!(job.state, State::Passed | State::Failed | State::Skipped);
        run.skipped.extend((job.state == State::Skipped).then_some(job.as_ref()));
    }
    runs
}

impl<'a> WorkflowsRun<'a> {
    pub fn new(facts: &'a BranchFacts, policy: &'a Policy) -> Self {
        Self { facts, policy, by_commit: facts.commits.iter().map(workflows_on).collect() }
    }

    fn attendance(&self, position: usize, job: &'a Execution) -> Attendance {
        let (workflows, commit) = (&self.by_commit[position], &self.facts.commits[position]);
        match workflows.get(&job.series()) {
            _ if commit.runs.iter().any(|run| run.workflow == job.key.workflow) => Attendance::Unknown,
            Some(run) if run.is_unfinished => Attendance::Unknown,
            Some(run) if run.skipped.iter().any(|skipped| stands_for(skipped, &job.key.name)) => Attendance::Present,
            Some(_) => Attendance::LeftOut,
            None if workflows.is_empty() => Attendance::Unknown,
            None => Attendance::NoWorkflow,
        }
    }

    /// The first commit without the job, if it is gone for good. `last` is one of its latest executions.
    pub fn removal(&self, line: &JobLine, last: &'a Execution) -> Option<usize> {
        let recorded: FxHashSet<usize> = line.results.iter().map(|(position, _)| *position).collect();
        let attendance = |at| if recorded.contains(&at) { Attendance::Present } else { self.attendance(at, last) };
        let all: Vec<Attendance> = (0..self.facts.commits.len()).map(attendance).collect();
        let since = all.iter().rposition(|it| *it == Attendance::Present)? + 1;
        let gone_after = |least: usize, is_absence: fn(&Attendance) -> bool| {
            let count = |stretch: &[Attendance]| stretch.iter().filter(|it| is_absence(it)).count();
            // The time before its first result counts only where there is nothing else to go by: the job may be new.
            let stretches = all[..since].split(|it| *it == Attendance::Present).skip(usize::from(recorded.len() > 1));
            let longest = stretches.map(count).max().unwrap_or(0);
            let is_gone = count(&all[since..]) >= least.max(longest * ABSENCE_FACTOR + 1);
            all[since..].iter().position(is_absence).filter(|_| is_gone).map(|offset| since + offset)
        };
        let may_be_due =
            last.trigger == Trigger::Schedule && last.completed_at > Some(self.facts.at - MIN_SCHEDULED_ABSENCE);
        let may_edit_ci = |it: &BranchCommit| {
            it.commit.files.as_ref().is_none_or(|files| files.iter().any(|path| self.policy.is_workflow_file(path)))
        };
        let was_removed = |first: &usize| self.facts.commits[since..=*first].iter().any(may_edit_ci);
        gone_after(1, |it| *it == Attendance::LeftOut).filter(was_removed).or_else(|| {
            let is_missing = |it: &Attendance| matches!(it, Attendance::LeftOut | Attendance::NoWorkflow);
            gone_after(MIN_COMMITS_WITHOUT_WORKFLOW, is_missing)
                .filter(|_| recorded.len() >= MIN_RESULTS && !may_be_due)
        })
    }
}
