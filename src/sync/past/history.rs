//! Fills in the past: the default branch first, then every other push. It can stop anywhere and go on later.

use std::collections::HashMap;

use anyhow::Result;

use super::coverage::{Coverage, HistoryReach, all_of, save_coverage, stored_coverage};
use crate::github::{RunInfo, RunWindow};
use crate::model::{Sha, Source, Span, Time};
use crate::sync::commit::collect::collect_commit;
use crate::sync::concurrency::{in_parallel, lock};
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::freshness::{self, CommitState, Freshness, OVERLAP};
use crate::sync::lists::branches::list_branch_back;
use crate::sync::lists::changes::note_run;
use crate::sync::pull::corrections::restore_corrections;
use crate::sync::pull::pushes::note_push_of;
use crate::sync::records::Records;

/// The runs that an error kept out of a window: when each was created, and how many tries it has left.
const RETRIES_KEY: &str = "coverage_gaps";
const MAX_RETRIES: usize = 100;
const TRIES: u8 = 10;
/// Pushes that came and went between cycles are looked for in steps of at least this.
const CATCH_UP_AFTER: Span = Span::HOUR;
/// A window is sized to hold about this many runs.
const WINDOW_RUNS: usize = 400;
const COMMIT_PAGES: usize = 500;

/// Says whether to go on, given how far back the history has come.
type MayGoOn<'a> = &'a (dyn Fn(Time) -> bool + Sync);

fn window_retries(db: &Records) -> Result<Vec<(Time, u8)>> {
    Ok(db.store.state().get(db.id, RETRIES_KEY)?.unwrap_or_default())
}

fn set_tries(db: &Records, at: Time, tries: u8) -> Result<()> {
    let mut retries = window_retries(db)?;
    retries.retain(|retry| retry.0 != at);
    retries.extend((tries > 0 && retries.len() < MAX_RETRIES).then_some((at, tries)));
    db.store.state().set(db.id, RETRIES_KEY, &retries)
}

/// Fetches history back to `since` for as long as `may_go_on` allows.
pub async fn fill_history(c: &SyncContext, since: Time, may_go_on: MayGoOn<'_>) -> Result<HistoryReach> {
    let branch = &c.repo.default_branch;
    let mut coverage = c.db(stored_coverage).await?;
    if since < coverage.listed_from {
        list_branch_back(c, branch, since, COMMIT_PAGES).await?;
        coverage.listed_from = since;
        c.db_with(&coverage, save_coverage).await?;
    }
    let commits = c.db_with(branch, move |db, branch| freshness::unfinished_commits(db, branch, since));
    if fill_commits(c, commits.await?, may_go_on).await? == HistoryReach::Partial
        || fill_windows(c, coverage, since, may_go_on).await? == HistoryReach::Partial
    {
        return Ok(HistoryReach::Partial);
    }
    let rest = c.db(move |db| {
        let mut commits = Vec::new();
        for branch in db.store.commits().branches(db.id)?.iter().filter(|it| **it != db.repo.default_branch) {
            commits.extend(freshness::unfinished_commits(db, branch, since)?);
        }
        commits.extend(freshness::unfinished_heads(db, since)?.into_iter().map(|sha| (sha, since)));
        Ok(commits)
    });
    fill_commits(c, rest.await?, may_go_on).await
}

async fn fill_commits(c: &SyncContext, commits: Vec<(Sha, Time)>, may_go_on: MayGoOn<'_>) -> Result<HistoryReach> {
    let fill = async |sha: Sha, at| match may_go_on(at) {
        true => tolerate(&sha, collect_commit(c, &sha, Freshness::Stored).await).map(|_| HistoryReach::Whole),
        false => Ok(HistoryReach::Partial),
    };
    let fills: Vec<_> = commits.into_iter().map(|(sha, at)| fill(sha, at)).collect();
    Ok(all_of(&in_parallel(fills, || c.width()).await?))
}

/// Goes through the runs by time of creation: first those since the last time, then older ones.
async fn fill_windows(
    c: &SyncContext,
    mut coverage: Coverage,
    since: Time,
    may_go_on: MayGoOn<'_>,
) -> Result<HistoryReach> {
    let now = c.now();
    for (at, tries) in c.db(window_retries).await? {
        if may_go_on(now) {
            c.db(move |db| set_tries(db, at, tries - 1)).await?;
            if let Some(RunWindow::Runs(runs)) = tolerate("history", runs_between(c, at, at).await)?.flatten() {
                c.db(move |db| set_tries(db, at, 0)).await?;
                fill_runs(c, runs, tries - 1, &|_| true).await?;
            }
        }
    }
    coverage.until = coverage.until.max(since);
    let mut step = now - since;
    loop {
        let (first, last) = if now - coverage.until >= CATCH_UP_AFTER {
            (coverage.until + Span(1), (coverage.until + step).min(now - OVERLAP))
        } else if since < coverage.from {
            (since.max(coverage.from - Span(1) - step), coverage.from - Span(1))
        } else {
            return Ok(HistoryReach::Whole);
        };
        if !may_go_on(last) {
            return Ok(HistoryReach::Partial);
        }
        match runs_between(c, first, last).await? {
            None => return Ok(HistoryReach::Partial),
            Some(RunWindow::TooMany(count)) => {
                step = Span(((last - first).0 * WINDOW_RUNS as i64 / count as i64).max(1))
            }
            Some(RunWindow::Runs(runs)) => {
                step = if runs.len() < WINDOW_RUNS / 2 { step.times(2).min(now - since) } else { step };
                if fill_runs(c, runs, TRIES, may_go_on).await? == HistoryReach::Partial {
                    return Ok(HistoryReach::Partial);
                }
                (coverage.from, coverage.until) = (coverage.from.min(first), coverage.until.max(last));
                c.db_with(&coverage, save_coverage).await?;
            }
        }
    }
}

async fn runs_between(c: &SyncContext, first: Time, last: Time) -> Result<Option<RunWindow>> {
    Ok(c.read(Source::Runs, c.api.runs_between(first, last)).await?.ok())
}

/// Fetches the commits of `runs`, which are newest first. One that meets an error gets `tries` more, later.
async fn fill_runs(c: &SyncContext, runs: Vec<RunInfo>, tries: u8, may_go_on: MayGoOn<'_>) -> Result<HistoryReach> {
    let mut by_commit: HashMap<Sha, Vec<RunInfo>> = HashMap::new();
    runs.into_iter().for_each(|info| by_commit.entry(info.run.sha.clone()).or_default().push(info));
    let mut groups: Vec<Vec<RunInfo>> = by_commit.into_values().collect();
    groups.sort_by_key(|runs| std::cmp::Reverse((runs[0].run.at, runs[0].run.id)));
    let red_pulls = std::sync::Mutex::new(Vec::new());
    let fill = async |runs: Vec<RunInfo>| {
        let at = runs.iter().find(|it| it.is_for_a_pull()).unwrap_or(&runs[0]).run.at;
        if !may_go_on(at) {
            return Ok(HistoryReach::Partial);
        }
        match tolerate(format!("run {}", runs[0].run.id), fill_commit_of(c, runs).await)? {
            Some(red_pull) => lock(&red_pulls).extend(red_pull),
            None => c.db(move |db| set_tries(db, at, tries)).await?,
        }
        Ok(HistoryReach::Whole)
    };
    let fills: Vec<_> = groups.into_iter().map(fill).collect();
    let reached = in_parallel(fills, || c.width()).await?;
    // Only now, since a correction is about whichever head was the newest when it was written.
    let restore = async |pr: u32| tolerate(format!("the comments on #{pr}"), restore_corrections(c, pr).await);
    let restores: Vec<_> = std::mem::take(&mut *lock(&red_pulls)).into_iter().map(restore).collect();
    in_parallel(restores, || c.width()).await?;
    Ok(all_of(&reached))
}

/// Records the push that one commit's runs were for, and fetches the commit. Returns its pull request, if this
/// was the first that was seen of a failure there.
async fn fill_commit_of(c: &SyncContext, runs: Vec<RunInfo>) -> Result<Option<u32>> {
    let sha = runs[0].run.sha.clone();
    let pushed_at = runs.iter().map(|it| it.run.at).min().unwrap_or(runs[0].run.at);
    let pr = match runs.iter().find(|it| it.is_for_a_pull()) {
        Some(info) => note_push_of(c, info, pushed_at).await?,
        None => None,
    };
    // A run that is still going would mark a commit as behind that has only just been fetched.
    let runs = if c.fetched.contains(&sha) { Vec::new() } else { runs };
    let state = c.db_with(&sha, move |db, sha| {
        db.store.atomically(|| runs.iter().try_for_each(|info| note_run(db, info)))?;
        freshness::commit_state(db, sha)
    });
    let Some(state) = Some(state.await?).filter(CommitState::is_behind) else { return Ok(None) };
    collect_commit(c, &sha, Freshness::Stored).await?;
    let unsuccessful = c.db_with(&sha, |db, sha| db.store.jobs().unsuccessful_on(db.id, sha)).await?;
    Ok(pr.filter(|_| !state.was_ever_fetched() && !unsuccessful.is_empty()))
}
