//! The state of a branch: a grid of jobs by commits, its breakages, and its newest green commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use askama::Template;

use crate::model::{CiSystem, Commit, JobKey, Sha, State, Status};
use crate::query;
use crate::store::{Reader, Subject};
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::marks::{Mark, legend};
use crate::web::response::{Answer, Outcome, PageError};
use crate::web::words::{self, Badge};

const COLUMNS: usize = 30;
/// How far beyond the grid the start of a breakage is looked for, and for how many breakages.
const BREAKAGE_REACH: usize = 100;
const MAX_BREAKAGES: usize = 20;
/// How many commits are sieved for a green one, and how many that get through are judged.
const GREEN_REACH: usize = 500;
const GREEN_CANDIDATES: usize = 10;

#[derive(Template)]
#[template(path = "pages/branch.html")]
struct Branch<'a> {
    v: &'a RepoContext<'a>,
    name: &'a str,
    /// Newest first, like each row's marks.
    commits: Vec<Commit>,
    green: Option<Commit>,
    breakages: Vec<Breakage>,
    more_breakages: usize,
    /// Jobs whose newest result is a failure.
    failing: usize,
    unsuccessful: Vec<Row>,
    steady: Vec<Row>,
    is_at_tip: bool,
    older: Option<&'a Sha>,
}

struct Row {
    key: Arc<JobKey>,
    marks: Vec<Mark>,
}

/// Commits running on which a job failed. Those on which it said nothing do not interrupt it.
struct Breakage {
    key: Arc<JobKey>,
    /// The oldest failure that was found.
    began: Sha,
    /// Whether a pass was found before that.
    has_known_start: bool,
    failures: usize,
    fixed_by: Option<Sha>,
}

impl Branch<'_> {
    fn legend(&self) -> Vec<Badge> {
        legend(self.unsuccessful.iter().chain(&self.steady).flat_map(|row| row.marks.iter().copied()))
    }

    fn is_green(&self, commit: &Commit) -> bool {
        self.green.as_ref().is_some_and(|green| green.sha == commit.sha)
    }
}

fn rows(v: &RepoContext, reader: &mut Reader, line: &[Sha]) -> Result<Vec<Row>> {
    let mut rows = BTreeMap::<Arc<JobKey>, Vec<Mark>>::new();
    for (column, sha) in line.iter().enumerate() {
        let mut facts = reader.facts(&Subject::Commit { sha: sha.clone(), on_branch: true }, v.now)?;
        facts.jobs.retain(|job| job.tests_branch());
        let mut set = |key, mark| rows.entry(key).or_insert_with(|| vec![Mark::Absent; line.len()])[column] = mark;
        for executions in facts.jobs.chunk_by(|a, b| a.key == b.key) {
            set(executions[0].key.clone(), Mark::of(executions));
        }
        for run in facts.runs.iter().filter(|run| State::of(run.conclusion, &[]) == State::Failed) {
            let key = JobKey { source: CiSystem::Actions, workflow: run.workflow.clone(), name: run.workflow.clone() };
            set(Arc::new(key), Mark::FAILED);
        }
    }
    Ok(rows.into_iter().map(|(key, marks)| Row { key, marks }).collect())
}

/// Newest first.
fn breakages(row: &Row, line: &[Sha]) -> Vec<Breakage> {
    let (mut found, mut open, mut last_pass) = (Vec::new(), None::<Breakage>, None);
    for (sha, mark) in line.iter().zip(&row.marks) {
        if mark.is_pass() {
            found.extend(open.take().map(|it| Breakage { has_known_start: true, ..it }));
            last_pass = Some(sha);
        } else if *mark == Mark::FAILED {
            let (key, failures) = (row.key.clone(), open.map_or(0, |it| it.failures) + 1);
            let fixed_by = last_pass.cloned();
            open = Some(Breakage { key, began: sha.clone(), has_known_start: false, failures, fixed_by });
        }
    }
    found.extend(open);
    // One failure between passes is more likely a flake.
    found.retain(|it| it.failures > 1 || it.fixed_by.is_none() || !it.has_known_start);
    found
}

fn trace_back(v: &RepoContext, reader: &mut Reader, breakage: &mut Breakage, older: &[Sha]) -> Result<()> {
    for results in reader.results_along(&breakage.key, older, v.now)? {
        let mark = Mark::of(&results.jobs);
        if mark.is_pass() {
            breakage.has_known_start = true;
            break;
        } else if mark == Mark::FAILED {
            (breakage.began, breakage.failures) = (results.sha, breakage.failures + 1);
        }
    }
    Ok(())
}

fn newest_green(v: &RepoContext, reader: &mut Reader, name: &str) -> Result<Option<Commit>> {
    let mut judged = 0;
    for sha in reader.branch_line(name, None, GREEN_REACH)? {
        if judged < GREEN_CANDIDATES && reader.may_be_green(&sha)? {
            judged += 1;
            let judgement = query::commit(reader, &Subject::Commit { sha: sha.clone(), on_branch: true }, v.now)?;
            if judgement.verdict.status == Status::Passed && !judgement.facts.completeness.is_partial() {
                return v.store.commits().get(v.id, &sha, Some(name));
            }
        }
    }
    Ok(None)
}

pub fn page(v: &RepoContext) -> Outcome {
    let (name, mut reader) = (v.params.part("name"), v.reader()?);
    let from: Option<Sha> = v.params.field("from").and_then(|sha| sha.parse().ok());
    let line = reader.branch_line(name, from.as_ref(), COLUMNS + BREAKAGE_REACH)?;
    if line.is_empty() && (from.is_some() || name != v.repo.default_branch) {
        return Err(PageError::NotFound(format!(
            "No such commits of {} are on record. The default branch is watched, and those that pull requests target.",
            v.params.quoted("name")
        )));
    }
    let (shown, older) = line.split_at(COLUMNS.min(line.len()));
    let has_failed = |row: &Row| row.marks.iter().any(|mark| matches!(*mark, Mark::FAILED | Mark::Recovered));
    let (mut unsuccessful, steady): (Vec<Row>, Vec<Row>) =
        rows(v, &mut reader, shown)?.into_iter().partition(has_failed);
    unsuccessful.sort_by_key(|row| row.marks.iter().position(|mark| *mark == Mark::FAILED).unwrap_or(usize::MAX));

    let mut found: Vec<Breakage> = unsuccessful.iter().flat_map(|row| breakages(row, shown)).collect();
    found.sort_by_key(|it| it.fixed_by.as_ref().map(|fix| shown.iter().position(|sha| sha == fix)));
    let failing = found.iter().filter(|it| it.fixed_by.is_none()).count();
    let more_breakages = found.len().saturating_sub(MAX_BREAKAGES);
    found.truncate(MAX_BREAKAGES);
    for breakage in found.iter_mut().filter(|it| !it.has_known_start) {
        trace_back(v, &mut reader, breakage, older)?;
    }
    found.retain(|it| it.failures > 1 || it.fixed_by.is_none());

    let commits = shown.iter().filter_map(|sha| v.store.commits().get(v.id, sha, Some(name)).transpose());
    let branch = Branch {
        v,
        name,
        commits: commits.collect::<Result<_>>()?,
        green: newest_green(v, &mut reader, name)?,
        breakages: found,
        more_breakages,
        failing,
        unsuccessful,
        steady,
        is_at_tip: from.is_none(),
        older: older.first(),
    };
    Answer::page(format!("Branch {}", words::text(name)), Tab::Branch, &branch)
}
