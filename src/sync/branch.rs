//! Branches: their commits and their rules.

use anyhow::Result;

use super::collector::Collector;
use super::records::Records;
use crate::github::{CommitKind, Protection};
use crate::model::{AsOf, Commit, RequiredChecks, Sha, Source, Span, Time};
use crate::store::GapScope;

/// Enough for a baseline and for the start of a recent breakage.
const COMMITS_UNDER_A_BASE: usize = 50;

impl Collector {
    /// Records a branch's new commits.
    pub async fn list_branch(&self, branch: &str) -> Result<()> {
        let list = async {
            let name = branch.to_owned();
            let known = self.db(move |db| db.store.commits().has_branch(db.id, &name)).await?;
            let (mut walk, mut new) = (self.api.walk_commits(branch, branch), Vec::new());
            for _ in 0..if known { 20 } else { 1 } {
                let Some(page) = walk.next_page().await? else { break };
                let (unknown, is_enough) = self.db(|db| db.up_to_known(page)).await?;
                new.extend(unknown);
                if is_enough {
                    break;
                }
            }
            self.db(|db| db.save_commits(new)).await
        };
        self.fetched.branches.get(branch.to_owned(), list).await
    }

    /// Records a branch's commits back to `since`, as far as `pages` of them reach.
    pub async fn list_branch_back(&self, branch: &str, since: Time, pages: usize) -> Result<()> {
        let (mut walk, mut commits) = (self.api.walk_commits(branch, branch), Vec::<Commit>::new());
        for _ in 0..pages {
            let Some(page) = walk.next_page().await? else { break };
            commits.extend(page);
            if let Some(last) = commits.iter().position(|commit| commit.at < since) {
                commits.truncate(last + 1);
                break;
            }
        }
        self.db(|db| db.save_commits(commits)).await
    }

    /// Records a base that is older than the commits listed so far, and some below it.
    pub async fn list_from(&self, branch: &str, base: &Sha) -> Result<()> {
        let list = async {
            if self.db_with(base, |db, base| db.has_with_parent(base)).await? {
                return Ok(());
            }
            let mut commits = self.api.walk_commits(branch, base.as_str()).next_page().await?.unwrap_or_default();
            commits.truncate(COMMITS_UNDER_A_BASE);
            self.db(|db| db.save_commits(commits)).await
        };
        self.fetched.commits_under.get(base.clone(), list).await
    }

    /// Records the checks that a branch requires. Nothing if its rules cannot be read, or are said not to be used.
    pub async fn read_rules(&self, branch: &str) -> Result<Option<Protection>> {
        let read = async {
            let is_used = self.config().github.uses(Source::BranchRules);
            let read = match is_used {
                true => Some(self.read(Source::BranchRules, self.api.protection(branch)).await?),
                false => None,
            };
            let branch = branch.to_owned();
            self.db(move |db| {
                let gap = read.as_ref().and_then(|read| read.as_ref().err().copied());
                db.store.gaps().replace(db.id, GapScope::Branch(&branch), &[Source::BranchRules], gap.as_slice())?;
                let protection = read.and_then(Result::ok);
                if gap.is_none() {
                    db.save_required_checks(branch, protection.clone().unwrap_or_default().required_checks)?;
                }
                Ok(protection)
            })
            .await
        };
        self.fetched.rules.get(branch.to_owned(), read).await
    }
}

impl Records<'_> {
    pub(super) fn is_on_a_branch(&self, sha: &Sha) -> Result<bool> {
        Ok(self.store.commits().get(self.id, sha, None)?.is_some())
    }

    /// Only the default branch's tip gathers runs that are not about it, so on another branch a head stays a head.
    pub(super) fn kind_of(&self, sha: &Sha) -> Result<CommitKind> {
        let is_on_default = self.store.commits().get(self.id, sha, Some(&self.repo.default_branch))?.is_some();
        let is_on_other = self.is_on_a_branch(sha)? && self.store.pulls().with_head(self.id, sha)?.is_empty();
        Ok(if is_on_default || is_on_other { CommitKind::OnBranch } else { CommitKind::Head })
    }

    pub(super) fn has_with_parent(&self, sha: &Sha) -> Result<bool> {
        let Some(commit) = self.store.commits().get(self.id, sha, None)? else { return Ok(false) };
        commit.parent.map_or(Ok(true), |parent| self.is_on_a_branch(&parent))
    }

    /// A release branch's list runs on into the default branch, whose commits stay the default branch's.
    fn is_known(&self, commit: &Commit) -> Result<bool> {
        let on = |branch| anyhow::Ok(self.store.commits().get(self.id, &commit.sha, Some(branch))?.is_some());
        Ok(on(&commit.branch)? || on(&self.repo.default_branch)?)
    }

    /// The commits up to the first that is known or too old, and whether there was such a one.
    fn up_to_known(&self, mut commits: Vec<Commit>) -> Result<(Vec<Commit>, bool)> {
        for (index, commit) in commits.iter().enumerate() {
            if self.is_known(commit)? || commit.at < self.horizon() {
                commits.truncate(index + 1);
                return Ok((commits, true));
            }
        }
        Ok((commits, false))
    }

    /// Saves those that are new. `commits` are newest first. A committer's date is whatever their machine said, so
    /// each commit is dated after its parent and not in the future.
    fn save_commits(&self, commits: Vec<Commit>) -> Result<()> {
        self.store.atomically(|| {
            for mut commit in commits.into_iter().rev() {
                if self.is_known(&commit)? {
                    continue;
                }
                let parent = commit.parent.as_ref().map(|sha| self.store.commits().get(self.id, sha, None));
                let earliest = parent.transpose()?.flatten().map(|parent| parent.at + Span(1));
                commit.at = earliest.map_or(commit.at, |earliest| commit.at.max(earliest)).min(self.now);
                self.store.commits().save(self.id, &self.repo.name, &commit)?;
            }
            Ok(())
        })
    }

    fn save_required_checks(&self, branch: String, mut checks: Vec<String>) -> Result<()> {
        // The bot's own check would otherwise wait for itself.
        checks.retain(|name| *name != self.config().check.name);
        if checks == self.store.commits().required_checks(self.id, &branch, AsOf::Latest)? {
            return Ok(());
        }
        self.store.commits().save_required_checks(self.id, &RequiredChecks { branch, at: self.now, checks })
    }
}
