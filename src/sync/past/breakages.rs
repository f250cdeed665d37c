//! Fetches what a branch's open breakages rest on: the commits back to where each began, and what each suspect changed.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::coverage::HistoryReach;
use super::witnesses::collect_witnesses;
use crate::github::RunFilter;
use crate::health::Start;
use crate::model::{Commit, CommitCoverage, Sha, Source, State};
use crate::query;
use crate::query::branch::{self, BranchHealth, Stretch};
use crate::store::Subject;
use crate::sync::commit::collect::collect_commit;
use crate::sync::concurrency::in_parallel;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::freshness::Freshness;
use crate::sync::lists::branches::list_branch;
use crate::sync::lists::issues::poll_issues;
use crate::sync::pull::baseline::Unexplained;
use crate::sync::pull::pushes::note_push;
use crate::sync::records::Records;

/// How many commits each wave may fetch in search of a breakage's start. The rest follow in the next pass.
const WAVES: [usize; 4] = [5, 10, 20, 40];
/// The commits in and before a range that are looked at again for re-runs, in one pass.
const MAX_RECHECKED: usize = 10;
/// The suspects whose files and pull requests are fetched in one pass.
const MAX_DESCRIBED: usize = 20;
/// Fetched by a command that may have no database, whatever they show.
const NEWEST_COMMITS: usize = 10;
/// Its requests for the past, by which it tells a flake.
const WITNESS_REQUESTS: u64 = 150;

pub fn stored_health(db: &Records, stretch: Stretch) -> Result<Option<BranchHealth>> {
    let mut reader = db.reader()?;
    // GitHub's clock may be ahead of this one, and all that has been fetched about the tip must count.
    let tip = reader.branch_line(stretch.branch, None, 1)?.pop();
    let activity = tip.map(|sha| db.store.jobs().activity(db.id, &sha)).transpose()?.flatten();
    branch::health(&mut reader, stretch, activity.map_or(db.now, |(_, last)| db.now.max(last)))
}

fn unexplained_on(db: &Records, commits: &HashSet<Sha>) -> Result<BTreeSet<Unexplained>> {
    let (mut reader, mut found) = (db.reader()?, BTreeSet::new());
    for sha in commits.iter().cloned() {
        found.extend(Unexplained::of(&query::commit(&mut reader, &Subject::Commit { sha, on_branch: true }, db.now)?));
    }
    Ok(found)
}

/// The commits that may hide an earlier start of an open breakage, or its end; the newest first.
fn unfetched(health: &BranchHealth) -> Vec<Sha> {
    let commits = &health.facts.commits;
    let good = |start: &Start| match start {
        Start::After { last_good, .. } => commits.iter().position(|it| it.commit.sha == *last_good),
        Start::WithoutCommit(job) => commits.iter().position(|it| it.commit.sha == job.sha),
        Start::Unknown => None,
    };
    let oldest = health.open().map(|it| good(&it.start).unwrap_or(0)).min().unwrap_or(commits.len());
    let missing = commits[oldest..].iter().rev().filter(|it| it.coverage == CommitCoverage::NotFetched);
    missing.map(|it| it.commit.sha.clone()).collect()
}

/// No list shows a re-run of an older commit, and one of these would narrow a range or clear all its suspects.
fn worth_rechecking(health: &BranchHealth) -> Vec<Sha> {
    let mut commits = Vec::new();
    for breakage in health.open() {
        if let Start::After { last_good, .. } = &breakage.start {
            let ends = [last_good, &breakage.last_bad].into_iter();
            commits.extend(ends.chain(breakage.suspects.iter().map(|it| &it.commit.sha)).cloned());
        }
    }
    // A run that is going on comes first, since its result is awaited.
    let is_running = |sha: &Sha| {
        let commit = health.facts.commits.iter().find(|it| it.commit.sha == *sha);
        commit.is_some_and(|it| it.runs.iter().any(|run| run.conclusion.is_none()))
    };
    let mut seen = HashSet::new();
    commits.retain(|sha| seen.insert(sha.clone()));
    commits.sort_by_cached_key(|sha| !is_running(sha));
    commits.truncate(MAX_RECHECKED);
    commits
}

pub async fn branch_health(c: &SyncContext, branch: &str, depth: usize) -> Result<Option<BranchHealth>> {
    let branch = branch.to_owned();
    c.query(move |db| stored_health(db, Stretch { branch: &branch, from: None, depth })).await
}

async fn collect_commits(c: &SyncContext, commits: Vec<Sha>, freshness: Freshness) -> Result<()> {
    let fetch = async |sha: Sha| tolerate(&sha, collect_commit(c, &sha, freshness).await);
    let fetches: Vec<_> = commits.into_iter().map(fetch).collect();
    in_parallel(fetches, || c.width()).await.map(drop)
}

/// It makes no request while no breakage is open.
pub async fn collect_breakages(c: &SyncContext, branch: &str) -> Result<()> {
    let Some(mut health) = branch_health(c, branch, 1).await?.filter(|it| it.open().next().is_some()) else {
        return Ok(());
    };
    let mut tried = HashSet::new();
    for most in WAVES {
        let wave: Vec<Sha> = unfetched(&health).into_iter().filter(|sha| !tried.contains(sha)).take(most).collect();
        if wave.is_empty() {
            break;
        }
        tried.extend(wave.clone());
        collect_commits(c, wave, Freshness::Stored).await?;
        health = branch_health(c, branch, 1).await?.unwrap_or(health);
    }
    collect_commits(c, worth_rechecking(&health), Freshness::Latest).await?;

    let mut seen = HashSet::new();
    let suspects = health.open().flat_map(|it| &it.suspects).map(|it| Commit::clone(&it.commit));
    let undescribed = suspects.filter(|it| it.files.is_none() && seen.insert(it.sha.clone())).take(MAX_DESCRIBED);
    let describe = async |commit: Commit| tolerate(commit.sha.clone(), describe_suspect(c, commit).await);
    let describes: Vec<_> = undescribed.map(describe).collect();
    in_parallel(describes, || c.width()).await.map(drop)
}

/// Its files, its pull request, which a rebase leaves out of the message, and how that pull request's CI went.
async fn describe_suspect(c: &SyncContext, mut commit: Commit) -> Result<()> {
    let (files, pulls) = tokio::try_join!(c.api.commit_files(&commit.sha), c.api.pulls_with_commit(&commit.sha))?;
    let landed = pulls.into_iter().find(|info| info.merged && info.pull.target == commit.branch);
    if let Some(info) = landed {
        commit.pr = Some(info.pull.number);
        note_push(c, &info, &info.head, info.created_at).await?;
        collect_commit(c, &info.head, Freshness::Stored).await?;
    }
    commit.files = Some(files);
    c.db(move |db| db.store.commits().save(db.id, &db.repo.name, &commit)).await
}

/// For a command that may have no database: the newest commits, each workflow's newest result, the breakages, and
/// enough of the past to tell a flake. Says whether that past is all that there is.
pub async fn collect_branch(c: &SyncContext, branch: &str) -> Result<HistoryReach> {
    let runs = c.read(Source::Runs, c.api.recent_runs(RunFilter::Branch(branch)));
    let ((), (), runs) = tokio::try_join!(list_branch(c, branch), poll_issues(c), runs)?;
    let name = branch.to_owned();
    let line = c.query(move |db| db.reader()?.branch_line(&name, None, branch::DEPTH)).await?;
    let (mut wanted, mut series) = (line[..line.len().min(NEWEST_COMMITS)].to_vec(), HashSet::new());
    for info in runs.unwrap_or_default().into_iter().filter(|it| it.is_of_this_repo() && !it.is_for_a_pull()) {
        let state = info.run.state();
        let is_result = matches!(state, State::Passed | State::Failed) && info.tests_its_commit();
        if is_result && series.insert((info.workflow_id, info.run.event.clone())) && state == State::Failed {
            wanted.extend(line.iter().find(|sha| **sha == info.run.sha).cloned());
        }
    }
    collect_commits(c, wanted, Freshness::Latest).await?;
    collect_breakages(c, branch).await?;

    let health = branch_health(c, branch, 1).await?;
    let began = health.iter().flat_map(BranchHealth::open).map(|it| it.first_bad.sha.clone()).collect();
    let unexplained = c.query(move |db| unexplained_on(db, &began)).await?;
    collect_witnesses(c, unexplained, None, WITNESS_REQUESTS).await
}
