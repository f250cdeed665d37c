//! Fills in the past: the default branch first, then every other push. It can stop anywhere and go on later.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Collector, Freshness, tolerate};
use crate::github::{PullInfo, RunInfo};
use crate::model::{AsOf, Head, Sha, Span, Time};

const KEY: &str = "coverage";
/// The runs that an error kept out of a window: when each was created, and how many tries it has left.
const GAPS_KEY: &str = "coverage_gaps";
const MAX_GAPS: usize = 100;
const GAP_TRIES: u8 = 10;
/// Pushes that came and went between cycles are looked for in steps of at least this.
const CATCH_UP_AFTER: Span = Span::HOUR;

/// How much of the past has been fetched.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// The default branch's commits are listed back to here.
    listed_from: Time,
    /// Every run created between these two has been looked at.
    pub from: Time,
    until: Time,
}

/// The pull requests of each branch, by its owner and name.
type PullsByBranch = HashMap<(String, String), Vec<PullInfo>>;

impl Collector<'_> {
    pub fn coverage(&self) -> Result<Coverage> {
        let now = self.now();
        Ok(self.store.state().get(self.id, KEY)?.unwrap_or(Coverage {
            listed_from: now,
            from: now + Span(1),
            until: now,
        }))
    }

    /// Fetches history back to `since` for as long as `go_on` allows, which is told how far back it has come.
    /// Returns whether it is all there.
    pub async fn fill_history(&self, since: Time, go_on: &dyn Fn(Time) -> bool) -> Result<bool> {
        let (branch, now) = (&self.repo.default_branch, self.now());
        let mut coverage = self.coverage()?;
        if since < coverage.listed_from {
            self.list_branch_back(branch, since).await?;
            coverage.listed_from = since;
            self.store.state().set(self.id, KEY, &coverage)?;
        }
        if !self.fill_branch(branch, since, go_on).await? {
            return Ok(false);
        }

        let (mut pulls, mut step) = (PullsByBranch::new(), Span::DAY);
        self.fill_gaps(&mut pulls, &|| go_on(now)).await?;
        coverage.until = coverage.until.max(since);
        loop {
            let (first, last) = if now - coverage.until >= CATCH_UP_AFTER {
                (coverage.until + Span(1), (coverage.until + step).min(now - super::changes::OVERLAP))
            } else if since < coverage.from {
                (since.max(coverage.from - step), coverage.from - Span(1))
            } else {
                break;
            };
            if !go_on(last) {
                return Ok(false);
            }
            let Some(runs) = self.if_allowed(super::commit::ACTIONS, self.api.runs_between(first, last)).await? else {
                break;
            };
            let Some(runs) = runs else {
                step = Span(((last - first).0 / 2).max(1));
                continue;
            };
            step = if runs.len() < 300 { step.times(2).min(Span::DAY.times(30)) } else { step };
            for run in &runs {
                if !go_on(run.run.at) {
                    return Ok(false);
                }
                if tolerate(format_args!("run {}", run.run.id), self.fill_run(run, &runs, &mut pulls).await)?.is_none()
                {
                    self.set_gap(run.run.at, GAP_TRIES)?;
                }
            }
            (coverage.from, coverage.until) = (coverage.from.min(first), coverage.until.max(last));
            self.store.state().set(self.id, KEY, &coverage)?;
        }

        for branch in self.store.commits().branches(self.id)?.iter().filter(|other| *other != branch) {
            if !self.fill_branch(branch, since, go_on).await? {
                return Ok(false);
            }
        }
        // Heads that were pushed over, or whose pull requests closed, while their jobs were still running.
        for sha in self.store.fetches().unfinished_heads(self.id, since)? {
            if !go_on(since) {
                return Ok(false);
            }
            tolerate(&sha, self.collect_commit(&sha, Freshness::Stored).await)?;
        }
        Ok(true)
    }

    fn gaps(&self) -> Result<Vec<(Time, u8)>> {
        Ok(self.store.state().get(self.id, GAPS_KEY)?.unwrap_or_default())
    }

    fn set_gap(&self, at: Time, tries: u8) -> Result<()> {
        let mut gaps = self.gaps()?;
        gaps.retain(|gap| gap.0 != at);
        gaps.extend((tries > 0 && gaps.len() < MAX_GAPS).then_some((at, tries)));
        self.store.state().set(self.id, GAPS_KEY, &gaps)
    }

    async fn fill_gaps(&self, pulls: &mut PullsByBranch, go_on: &dyn Fn() -> bool) -> Result<()> {
        for (at, tries) in self.gaps()?.into_iter().take_while(|_| go_on()) {
            let fill = async {
                let runs = self.api.runs_between(at, at).await?.unwrap_or_default();
                for run in &runs {
                    self.fill_run(run, &runs, pulls).await?;
                }
                Ok(())
            };
            let filled = tolerate(format_args!("the runs of {at}"), fill.await)?;
            self.set_gap(at, filled.map_or(tries.saturating_sub(1), |()| 0))?;
        }
        Ok(())
    }

    async fn fill_branch(&self, branch: &str, since: Time, go_on: &dyn Fn(Time) -> bool) -> Result<bool> {
        for (sha, at) in self.store.fetches().unfinished_commits(self.id, branch, since)? {
            if !go_on(at) {
                return Ok(false);
            }
            tolerate(&sha, self.collect_commit(&sha, Freshness::Stored).await)?;
        }
        Ok(true)
    }

    /// Records the push that a run was for, and fetches its commit. `window` holds the runs around it.
    async fn fill_run(&self, info: &RunInfo, window: &[RunInfo], pulls: &mut PullsByBranch) -> Result<()> {
        let (store, id, sha) = (self.store, self.id, &info.run.sha);
        let known = store.pulls().head_with_sha(id, sha)?;
        if !info.is_for_a_pull() || known.as_ref().is_some_and(|head| head.files.is_some()) {
            // A run that is still going would mark a commit as behind that has only just been fetched.
            if !self.fetched.borrow().contains(sha) {
                self.note_run(info)?;
            }
            if store.fetches().get(id, sha)?.is_some_and(|fetch| fetch.stale) {
                self.collect_commit(sha, Freshness::Stored).await?;
            }
            return Ok(());
        }
        // A fork's runs name no pull request, so it is found by its branch.
        let Some(source) = info.owner.clone().zip(info.branch.clone()) else { return Ok(()) };
        if !pulls.contains_key(&source) {
            pulls.insert(source.clone(), self.api.pulls_from(&source.0, &source.1).await?);
        }
        let was_open = |it: &&PullInfo| {
            it.created_at - Span::MINUTE <= info.run.at && it.pull.closed_at.is_none_or(|end| info.run.at <= end)
        };
        let candidates = || pulls[&source].iter();
        let Some(found) = candidates().find(|it| it.head == *sha).or_else(|| candidates().find(was_open)) else {
            return Ok(());
        };
        self.note_pull(found)?;
        let first_run = window.iter().filter(|it| it.run.sha == *sha).map(|it| it.run.at).min().unwrap_or(info.run.at);
        self.collect_past_head(found, sha, first_run).await.map(drop)
    }

    /// Records and fetches a push that was not seen as it happened.
    pub async fn collect_past_head(&self, info: &PullInfo, sha: &Sha, pushed_at: Time) -> Result<Head> {
        let (store, id, pr) = (self.store, self.id, info.pull.number);
        // An older push never becomes the newest.
        let newest = store.pulls().newest_head(id, pr, false, AsOf::Latest)?;
        let at = match newest.filter(|newest| newest.sha != *sha) {
            Some(newest) if newest.sha == info.head => pushed_at.min(newest.at - Span(1)),
            Some(newest) if *sha == info.head => pushed_at.max(newest.at + Span(1)),
            _ => pushed_at,
        };
        let recorded = store.pulls().head_with_sha(id, sha)?.filter(|head| head.pr == pr);
        let mut head = recorded.unwrap_or(Head { pr, sha: sha.clone(), at, base: None, files: None, patch: None });
        self.describe_head(&info.pull, &mut head, Some(&info.base_hint), info.head == *sha).await?;
        self.collect_commit(sha, Freshness::Stored).await?;
        self.note_tested_bases(&info.pull, sha).await?;
        store.atomically(|| {
            store.pulls().save_head(id, &head, false)?;
            store.pulls().backdate_head(id, &head, pushed_at)
        })?;
        Ok(head)
    }
}
