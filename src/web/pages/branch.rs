//! The state of a branch: its breakages, a grid of jobs by commits, and its newest green commit.

use askama::Template;

use super::breakages::BreakageCard;
use crate::health::{BranchStatus, Cell, Row};
use crate::model::{Commit, Sha};
use crate::query::branch::{self, BranchHealth, Stretch};
use crate::report;
use crate::store::Reader;
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::marks;
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words::{self, Badge};

const COLUMNS: usize = 30;
const MAX_BREAKAGES: usize = 20;
const MAX_EXCUSED: usize = 20;

#[derive(Template)]
#[template(path = "pages/branch.html")]
struct Branch<'a> {
    v: &'a RepoContext<'a>,
    name: &'a str,
    health: &'a BranchHealth,
    /// Newest first, like each row's cells.
    commits: Vec<&'a Commit>,
    open: Vec<BreakageCard<'a>>,
    ended: Vec<BreakageCard<'a>>,
    unsuccessful: Vec<&'a Row>,
    steady: Vec<&'a Row>,
    depth: usize,
    is_at_tip: bool,
    older: Option<Sha>,
}

#[derive(Template)]
#[template(source = "<h1>Branch {{ name }}</h1>\n<p class=\"empty\">No commit has been fetched yet.</p>", ext = "html")]
struct EmptyBranch {
    name: String,
}

pub fn status_badge(status: BranchStatus) -> Badge {
    match status {
        BranchStatus::Broken => Badge::new("bad", "✕", "broken"),
        BranchStatus::Undecided(_) => Badge::new("idle", "…", "not known"),
        BranchStatus::Excused => Badge::new("calm", "≈", "not broken"),
        BranchStatus::Passed => Badge::new("good", "✓", "passing"),
    }
}

impl Branch<'_> {
    fn legend(&self) -> Vec<Badge> {
        marks::legend(self.health.rows.iter().flat_map(|row| &row.cells).map(marks::badge))
    }

    fn is_green(&self, commit: &Commit) -> bool {
        self.health.green.as_ref().is_some_and(|green| green.sha == commit.sha)
    }

    /// Of the same commits.
    fn json(&self) -> String {
        let from = self.commits.first().filter(|_| !self.is_at_tip).map(|it| format!("&from={}", it.sha));
        format!("{}?commits={}{}", self.v.links.branch_json(self.name), self.depth, from.unwrap_or_default())
    }
}

/// The `depth` commits from the one that the address names, or from the tip.
fn health(v: &RepoContext, reader: &mut Reader, depth: usize) -> Result<Option<BranchHealth>, PageError> {
    let from = v.params.field("from").map(|text| v.find_sha(text)?.ok_or_else(|| not_on_record(v))).transpose()?;
    Ok(branch::health(reader, Stretch { branch: v.params.part("name"), from: from.as_ref(), depth }, v.present()?)?)
}

/// How many commits the address asks about.
fn depth(v: &RepoContext) -> Result<usize, PageError> {
    let asked = v.params.field("commits").map_or(Some(branch::DEPTH), |text| text.parse().ok());
    let bad = || PageError::BadRequest(format!("?commits= is a number from 2 to {}.", branch::DEPTH));
    asked.filter(|depth| (2..=branch::DEPTH).contains(depth)).ok_or_else(bad)
}

fn not_on_record(v: &RepoContext) -> PageError {
    PageError::NotFound(format!(
        "No such commits of {} are on record. The default branch is watched, and those that pull requests target.",
        v.params.quoted("name")
    ))
}

pub fn page(v: &RepoContext) -> PageResult {
    let (name, mut reader) = (v.params.part("name"), v.reader()?);
    let title = format!("Branch {}", words::text(name));
    let depth = depth(v)?;
    let mut health = match health(v, &mut reader, depth)? {
        Some(health) => health,
        None if v.params.field("from").is_some() || name != v.repo.default_branch => return Err(not_on_record(v)),
        None => return PageAnswer::page(title, Tab::Branch, &EmptyBranch { name: words::text(name) }),
    };
    health.rows.iter_mut().for_each(|row| row.cells.truncate(COLUMNS));
    let shown = &health.facts.commits[health.facts.first_shown..];
    let commits: Vec<&Commit> = shown.iter().rev().take(COLUMNS).map(|it| it.commit.as_ref()).collect();
    let is_at_tip = reader.branch_line(name, None, 1)?.first() == commits.first().map(|it| &it.sha);
    let (mut unsuccessful, steady): (Vec<&Row>, Vec<&Row>) =
        health.rows.iter().partition(|row| row.cells.iter().any(|cell| cell.has_failure()));
    unsuccessful.sort_by_key(|row| row.cells.iter().position(|cell| *cell == Cell::FAILED).unwrap_or(depth));
    let cards = |open: bool| {
        let listed = health.breakages.iter().take(MAX_BREAKAGES).filter(|it| it.is_open() == open);
        listed.map(|it| BreakageCard::new(v, it, is_at_tip)).collect::<askama::Result<_>>()
    };
    let branch = Branch {
        v,
        name,
        health: &health,
        open: cards(true)?,
        ended: cards(false)?,
        unsuccessful,
        steady,
        depth,
        is_at_tip,
        older: reader.branch_line(name, commits.last().map(|it| &it.sha), 2)?.into_iter().nth(1),
        commits,
    };
    PageAnswer::page(title, Tab::Branch, &branch)
}

pub fn json(v: &RepoContext) -> PageResult {
    let health = health(v, &mut v.reader()?, depth(v)?)?.ok_or_else(|| not_on_record(v))?;
    PageAnswer::json(&report::branch::json(&health))
}
