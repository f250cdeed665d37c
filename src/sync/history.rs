//! Fills in the past: the default branch first, then every other push. It can stop anywhere and go on later.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::changes::OVERLAP;
use super::collector::{Collector, tolerate};
use super::commit::Freshness;
use super::records::Records;
use super::witnesses::Reach;
use crate::github::{RunInfo, RunWindow};
use crate::model::{Sha, Source, Span, Time};
use crate::sync::concurrency::{in_parallel, lock};

const KEY: &str = "coverage";
/// The runs that an error kept out of a window: when each was created, and how many tries it has left.
const RETRIES_KEY: &str = "coverage_gaps";
const MAX_RETRIES: usize = 100;
const TRIES: u8 = 10;
/// Pushes that came and went between cycles are looked for in steps of at least this.
const CATCH_UP_AFTER: Span = Span::HOUR;
/// A window is sized to hold about this many runs.
const WINDOW_RUNS: usize = 400;
const COMMIT_PAGES: usize = 500;

/// How much of the past has been fetched.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// The default branch's commits are listed back to here.
    listed_from: Time,
    /// Every run created between these two has been looked at.
    pub from: Time,
    until: Time,
}

/// Says whether to go on, given how far back the history has come.
type MayGoOn<'a> = &'a (dyn Fn(Time) -> bool + Sync);

impl Records<'_> {
    pub fn coverage(&self) -> Result<Coverage> {
        let none = Coverage { listed_from: self.now, from: self.now + Span(1), until: self.now };
        Ok(self.store.state().get(self.id, KEY)?.unwrap_or(none))
    }

    fn retries(&self) -> Result<Vec<(Time, u8)>> {
        Ok(self.store.state().get(self.id, RETRIES_KEY)?.unwrap_or_default())
    }

    fn set_tries(&self, at: Time, tries: u8) -> Result<()> {
        let mut retries = self.retries()?;
        retries.retain(|retry| retry.0 != at);
        retries.extend((tries > 0 && retries.len() < MAX_RETRIES).then_some((at, tries)));
        self.store.state().set(self.id, RETRIES_KEY, &retries)
    }
}

fn all_of(reached: &[Reach]) -> Reach {
    if reached.contains(&Reach::Partial) { Reach::Partial } else { Reach::Whole }
}

impl Collector {
    /// Fetches history back to `since` for as long as `may_go_on` allows.
    pub async fn fill_history(&self, since: Time, may_go_on: MayGoOn<'_>) -> Result<Reach> {
        let branch = &self.repo.default_branch;
        let mut coverage = self.db(|db| db.coverage()).await?;
        if since < coverage.listed_from {
            self.list_branch_back(branch, since, COMMIT_PAGES).await?;
            coverage.listed_from = since;
            self.db(move |db| db.store.state().set(db.id, KEY, &coverage)).await?;
        }
        let commits =
            self.db_with(branch, move |db, branch| db.store.fetches().unfinished_commits(db.id, branch, since));
        if self.fill_commits(commits.await?, may_go_on).await? == Reach::Partial
            || self.fill_windows(coverage, since, may_go_on).await? == Reach::Partial
        {
            return Ok(Reach::Partial);
        }
        let rest = self.db(move |db| {
            let (fetches, mut commits) = (db.store.fetches(), Vec::new());
            for branch in db.store.commits().branches(db.id)?.iter().filter(|it| **it != db.repo.default_branch) {
                commits.extend(fetches.unfinished_commits(db.id, branch, since)?);
            }
            // Heads that were pushed over, or whose pull requests closed, while their jobs were still running.
            commits.extend(fetches.unfinished_heads(db.id, since)?.into_iter().map(|sha| (sha, since)));
            Ok(commits)
        });
        self.fill_commits(rest.await?, may_go_on).await
    }

    async fn fill_commits(&self, commits: Vec<(Sha, Time)>, may_go_on: MayGoOn<'_>) -> Result<Reach> {
        let fill = async |sha: Sha, at| match may_go_on(at) {
            true => tolerate(&sha, self.collect_commit(&sha, Freshness::Stored).await).map(|_| Reach::Whole),
            false => Ok(Reach::Partial),
        };
        let fills: Vec<_> = commits.into_iter().map(|(sha, at)| fill(sha, at)).collect();
        Ok(all_of(&in_parallel(fills, || self.width()).await?))
    }

    /// Goes through the runs by time of creation: first those since the last time, then older ones.
    async fn fill_windows(&self, mut coverage: Coverage, since: Time, may_go_on: MayGoOn<'_>) -> Result<Reach> {
        let now = self.now();
        for (at, tries) in self.db(|db| db.retries()).await? {
            if may_go_on(now) {
                self.db(move |db| db.set_tries(at, tries - 1)).await?;
                if let Some(RunWindow::Runs(runs)) = tolerate("history", self.runs_between(at, at).await)?.flatten() {
                    self.db(move |db| db.set_tries(at, 0)).await?;
                    self.fill_runs(runs, tries - 1, &|_| true).await?;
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
                return Ok(Reach::Whole);
            };
            if !may_go_on(last) {
                return Ok(Reach::Partial);
            }
            match self.runs_between(first, last).await? {
                None => return Ok(Reach::Partial),
                Some(RunWindow::TooMany(count)) => {
                    step = Span(((last - first).0 * WINDOW_RUNS as i64 / count as i64).max(1))
                }
                Some(RunWindow::Runs(runs)) => {
                    step = if runs.len() < WINDOW_RUNS / 2 { step.times(2).min(now - since) } else { step };
                    if self.fill_runs(runs, TRIES, may_go_on).await? == Reach::Partial {
                        return Ok(Reach::Partial);
                    }
                    (coverage.from, coverage.until) = (coverage.from.min(first), coverage.until.max(last));
                    self.db(move |db| db.store.state().set(db.id, KEY, &coverage)).await?;
                }
            }
        }
    }

    async fn runs_between(&self, first: Time, last: Time) -> Result<Option<RunWindow>> {
        Ok(self.read(Source::Runs, self.api.runs_between(first, last)).await?.ok())
    }

    /// Fetches the commits of `runs`, which are newest first. One that meets an error gets `tries` more, later.
    async fn fill_runs(&self, runs: Vec<RunInfo>, tries: u8, may_go_on: MayGoOn<'_>) -> Result<Reach> {
        let mut by_commit: HashMap<Sha, Vec<RunInfo>> = HashMap::new();
        runs.into_iter().for_each(|info| by_commit.entry(info.run.sha.clone()).or_default().push(info));
        let mut groups: Vec<Vec<RunInfo>> = by_commit.into_values().collect();
        groups.sort_by_key(|runs| std::cmp::Reverse((runs[0].run.at, runs[0].run.id)));
        let red_pulls = std::sync::Mutex::new(Vec::new());
        let fill = async |runs: Vec<RunInfo>| {
            let at = runs.iter().find(|it| it.is_for_a_pull()).unwrap_or(&runs[0]).run.at;
            if !may_go_on(at) {
                return Ok(Reach::Partial);
            }
            match tolerate(format!("run {}", runs[0].run.id), self.fill_commit_of(runs).await)? {
                Some(red_pull) => lock(&red_pulls).extend(red_pull),
                None => self.db(move |db| db.set_tries(at, tries)).await?,
            }
            Ok(Reach::Whole)
        };
        let fills: Vec<_> = groups.into_iter().map(fill).collect();
        let reached = in_parallel(fills, || self.width()).await?;
        // Only now, since a correction is about whichever head was the newest when it was written.
        let restore = async |pr: u32| tolerate(format!("the comments on #{pr}"), self.restore_corrections(pr).await);
        let restores: Vec<_> = std::mem::take(&mut *lock(&red_pulls)).into_iter().map(restore).collect();
        in_parallel(restores, || self.width()).await?;
        Ok(all_of(&reached))
    }

    /// Records the push that one commit's runs were for, and fetches the commit. Returns its pull request, if this
    /// was the first that was seen of a failure there.
    async fn fill_commit_of(&self, runs: Vec<RunInfo>) -> Result<Option<u32>> {
        let sha = runs[0].run.sha.clone();
        let pushed_at = runs.iter().map(|it| it.run.at).min().unwrap_or(runs[0].run.at);
        let pr = match runs.iter().find(|it| it.is_for_a_pull()) {
            Some(info) => self.note_push_of(info, pushed_at).await?,
            None => None,
        };
        // A run that is still going would mark a commit as behind that has only just been fetched.
        let runs = if lock(&self.fetched.commits).contains(&sha) { Vec::new() } else { runs };
        let fetch = self.db_with(&sha, move |db, sha| {
            db.store.atomically(|| runs.iter().try_for_each(|info| db.note_run(info)))?;
            db.store.fetches().get(db.id, sha)
        });
        let Some(fetch) = fetch.await?.filter(|fetch| fetch.stale) else { return Ok(None) };
        self.collect_commit(&sha, Freshness::Stored).await?;
        let unsuccessful = self.db_with(&sha, |db, sha| db.store.jobs().unsuccessful_on(db.id, sha)).await?;
        Ok(pr.filter(|_| fetch.at.is_none() && !unsuccessful.is_empty()))
    }
}
