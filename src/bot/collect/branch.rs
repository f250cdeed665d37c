//! Branches: their commits and their required checks.

use anyhow::Result;

use super::Collector;
use crate::model::{AsOf, Commit, RequiredChecks, Sha, Span, Time};

/// Enough for a baseline and for the start of a recent breakage.
const COMMITS_UNDER_A_BASE: usize = 50;

impl Collector<'_> {
    /// Records a branch's new commits.
    pub async fn list_branch(&self, branch: &str) -> Result<()> {
        if self.listed.borrow().contains(branch) {
            return Ok(());
        }
        let known = self.store.commits().has_branch(self.id, branch)?;
        let enough = |commit: &Commit| self.is_known(commit) || commit.at < self.horizon();
        let mut commits = self.api.commits(branch, branch, if known { 20 } else { 1 }, enough).await?;
        commits.retain(|commit| !self.is_known(commit));
        self.save_commits(commits)?;
        self.listed.borrow_mut().insert(branch.to_owned());
        Ok(())
    }

    /// Records a branch's commits back to `since`.
    pub async fn list_branch_back(&self, branch: &str, since: Time) -> Result<()> {
        const PAGES: usize = 500;
        let mut commits = self.api.commits(branch, branch, PAGES, |commit| commit.at < since).await?;
        commits.retain(|commit| !self.is_known(commit));
        self.save_commits(commits)
    }

    /// Records a base that is older than the commits listed so far, and some below it.
    pub async fn list_from(&self, branch: &str, base: &Sha) -> Result<()> {
        let commit = self.store.commits().get(self.id, base, None)?;
        let has_parent = |commit: &Commit| {
            commit.parent.as_ref().map_or(Ok(true), |sha| Ok(self.store.commits().get(self.id, sha, None)?.is_some()))
        };
        if commit.as_ref().map_or(anyhow::Ok(false), has_parent)? {
            return Ok(());
        }
        let mut count = 0;
        let enough = |_: &Commit| {
            count += 1;
            count >= COMMITS_UNDER_A_BASE
        };
        let mut commits = self.api.commits(branch, base.as_str(), 1, enough).await?;
        commits.retain(|commit| !self.is_known(commit));
        self.save_commits(commits)
    }

    /// A release branch's list runs on into the default branch, whose commits stay the default branch's.
    fn is_known(&self, commit: &Commit) -> bool {
        let on = |branch: &str| {
            self.store.commits().get(self.id, &commit.sha, Some(branch)).is_ok_and(|found| found.is_some())
        };
        on(&commit.branch) || on(&self.repo.default_branch)
    }

    /// `commits` are newest first. A committer's date is whatever their machine said, so each commit is dated
    /// after its parent and not in the future.
    fn save_commits(&self, commits: Vec<Commit>) -> Result<()> {
        self.store.atomically(|| {
            let oldest_parent = commits.last().and_then(|commit| commit.parent.as_ref());
            let parent = oldest_parent.map(|sha| self.store.commits().get(self.id, sha, None)).transpose()?.flatten();
            let mut previous = parent.map(|parent| parent.at);
            for mut commit in commits.into_iter().rev() {
                commit.at = previous.map_or(commit.at, |previous| commit.at.max(previous + Span(1))).min(self.now());
                previous = Some(commit.at);
                self.store.commits().save(self.id, &self.repo.name, &commit)?;
            }
            Ok(())
        })
    }

    /// Records the checks that a branch requires. Returns whether it is protected.
    pub async fn read_rules(&self, branch: &str) -> Result<bool> {
        if let Some(protected) = self.protected.borrow().get(branch) {
            return Ok(*protected);
        }
        let protection =
            self.if_allowed("reading branch rules", self.api.protection(branch)).await?.unwrap_or_default();
        let mut checks = protection.required_checks;
        // The bot's own check would otherwise wait for itself.
        checks.retain(|name| *name != self.config.check.name);
        if checks != self.store.commits().required_checks(self.id, branch, AsOf::Latest)? {
            self.store
                .commits()
                .save_required_checks(self.id, &RequiredChecks { branch: branch.to_owned(), at: self.now(), checks })?;
        }
        self.protected.borrow_mut().insert(branch.to_owned(), protection.protected);
        Ok(protection.protected)
    }
}
