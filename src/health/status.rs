//! How a branch stands as a whole, and how each job did on each commit.

use std::sync::Arc;

use serde::Serialize;

use super::breakages::Breakage;
use super::excuses::Excused;
use crate::model::{BranchFacts, CommitCoverage, JobKey, Results, State};

/// How one job, with all its shards, did on one commit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    NotFetched,
    DidNotRun,
    Ended(State),
    /// It failed, and also passed on the same commit.
    Recovered,
}

impl Cell {
    pub const FAILED: Self = Self::Ended(State::Failed);

    pub fn of(results: &Results, coverage: CommitCoverage) -> Self {
        // Failed stands last but one: it is left only for a fault of the infrastructure, which a re-run replaces.
        let silent = [State::Pending, State::NeedsApproval, State::Cancelled, State::Failed, State::Skipped];
        if results.failed() {
            Self::FAILED
        } else if results.passed() {
            if results.has(State::Failed) { Self::Recovered } else { Self::Ended(State::Passed) }
        } else {
            silent.into_iter().find(|state| results.has(*state)).map_or(Self::absent(coverage), Self::Ended)
        }
    }

    fn absent(coverage: CommitCoverage) -> Self {
        match coverage {
            CommitCoverage::Whole => Self::DidNotRun,
            CommitCoverage::NotFetched => Self::NotFetched,
        }
    }

    /// Whether some execution failed.
    pub fn has_failure(self) -> bool {
        matches!(self, Self::FAILED | Self::Recovered)
    }
}

pub struct Row {
    /// The first of the job's shards.
    pub key: Arc<JobKey>,
    pub shards: usize,
    /// Newest commit first.
    pub cells: Vec<Cell>,
}

/// A row for each job that has a record on the commits that were asked about.
pub fn grid(facts: &BranchFacts) -> Vec<Row> {
    let shown = &facts.commits[facts.first_shown..];
    let row = |key: &Arc<JobKey>, shards| Row {
        key: key.clone(),
        shards,
        cells: shown.iter().rev().map(|it| Cell::absent(it.coverage)).collect(),
    };
    let (mut rows, column) = (Vec::<Row>::new(), |position: usize| facts.commits.len() - 1 - position);
    for line in facts.jobs.iter().filter(|line| line.results.last().is_some_and(|(at, _)| *at >= facts.first_shown)) {
        let mut row = row(&line.key, line.shards);
        for (position, results) in line.results.iter().filter(|(at, _)| *at >= facts.first_shown) {
            row.cells[column(*position)] = Cell::of(results, facts.commits[*position].coverage);
        }
        rows.push(row);
    }
    // A run that ended badly without a job stands as a job named after its workflow.
    let of_jobs = rows.len();
    for (offset, commit) in shown.iter().enumerate() {
        let has_jobs = |workflow: &str| commit.jobs.iter().any(|job| job.key.workflow == workflow);
        let ended_badly = commit.runs.iter().filter(|run| run.conclusion.is_some_and(|it| it.is_unsuccessful()));
        for run in ended_badly.filter(|run| !has_jobs(&run.workflow)).map(|run| run.as_job(&facts.repo)) {
            let known = rows[of_jobs..].iter().position(|row| row.key == run.key).map(|at| of_jobs + at);
            let at = known.unwrap_or(rows.len());
            rows.extend(known.is_none().then(|| row(&run.key, 1)));
            rows[at].cells[column(facts.first_shown + offset)] = Cell::Ended(run.state);
        }
    }
    rows
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BranchStatus {
    /// A breakage is open.
    Broken,
    /// None is known, but the newest commit has not been tested in full.
    Undecided(Undecided),
    /// Some job's newest result is a flake, a fault of the infrastructure, or waived.
    Excused,
    Passed,
}

/// The serialised names are a contract.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Undecided {
    Outdated,
    NotFetched,
    Running,
    Cancelled,
    NeedsApproval,
    /// No job ran, or all were skipped.
    NoResults,
}

pub fn status(facts: &BranchFacts, rows: &[Row], breakages: &[Breakage], excused: &[Excused]) -> BranchStatus {
    let any = |wanted: Cell| rows.iter().any(|row| row.cells.first() == Some(&wanted));
    let tip = facts.commits.last();
    let obstacles = [
        (tip.is_none_or(|tip| tip.coverage == CommitCoverage::NotFetched), Undecided::NotFetched),
        (any(Cell::Ended(State::Pending)), Undecided::Running),
        (tip.is_some_and(|tip| tip.runs.iter().any(|run| run.conclusion.is_none())), Undecided::Running),
        (any(Cell::Ended(State::Cancelled)), Undecided::Cancelled),
        (any(Cell::Ended(State::NeedsApproval)), Undecided::NeedsApproval),
        (![Cell::Ended(State::Passed), Cell::Recovered, Cell::FAILED].into_iter().any(any), Undecided::NoResults),
    ];
    match obstacles.into_iter().find(|(holds, _)| *holds) {
        _ if breakages.iter().any(Breakage::is_open) => BranchStatus::Broken,
        Some((_, why)) => BranchStatus::Undecided(why),
        None if any(Cell::FAILED) || !excused.is_empty() => BranchStatus::Excused,
        None => BranchStatus::Passed,
    }
}
