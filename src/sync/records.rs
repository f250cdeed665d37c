//! One repository's part of the store, as a closure on one of its connections sees it.

use anyhow::Result;

use crate::config::{Config, Settings};
use crate::derive::scanner_hash;
use crate::github::CommitKind;
use crate::model::{AsOf, Head, Job, Pull, Repo, Sha, Time};
use crate::query::{self, Judgement};
use crate::store::{Reader, RepoId, Store, Watch};

pub struct Records<'a> {
    pub store: &'a Store,
    pub id: RepoId,
    pub repo: &'a Repo,
    pub settings: &'a Settings,
    pub now: Time,
}

impl<'a> Records<'a> {
    pub fn config(&self) -> &'a Config {
        &self.settings.config
    }

    /// What is older has been forgotten on purpose, though a list's first page may still show it.
    pub fn horizon(&self) -> Time {
        self.now - self.config().retention.history.0
    }

    pub fn pull(&self, pr: u32) -> Result<Option<Pull>> {
        self.store.pulls().get(self.id, pr, AsOf::Latest)
    }

    pub fn watch(&self, pr: u32) -> Result<Option<Watch>> {
        self.store.watches().get(self.id, pr)
    }

    pub fn newest_head(&self, pr: u32) -> Result<Option<Head>> {
        self.store.pulls().newest_head(self.id, pr, false, AsOf::Latest)
    }

    /// The commit that the merge queue made of a push.
    pub fn queue_entry(&self, head: &Head) -> Result<Option<Head>> {
        Ok(self.store.pulls().newest_head(self.id, head.pr, true, AsOf::Latest)?.filter(|entry| entry.at >= head.at))
    }

    /// For use within [`super::SyncContext::query`], which first brings what is derived up to date.
    pub fn reader(&self) -> Result<Reader<'a>> {
        Reader::new(self.store, self.id, &self.config().verdicts, scanner_hash(&self.settings.scanner))
    }

    pub fn judge(&self, pr: u32) -> Result<Option<Judgement>> {
        self.judge_with(&mut self.reader()?, pr)
    }

    /// As of now, unless GitHub's clock is ahead of this one, since all that has been fetched about its head must count.
    pub fn judge_with(&self, reader: &mut Reader, pr: u32) -> Result<Option<Judgement>> {
        let Some(head) = self.newest_head(pr)? else { return Ok(None) };
        let last_activity = self.store.jobs().activity(self.id, &head.sha)?.map_or(head.at, |(_, last)| last);
        query::pull(reader, pr, self.now.max(head.at).max(last_activity))
    }

    pub fn merge_targets(&self, head: &Sha) -> Result<Vec<String>> {
        let mut targets = Vec::new();
        for pr in self.store.pulls().with_head(self.id, head)? {
            targets.extend(self.pull(pr)?.map(|pull| self.repo.merge_target(&pull).to_owned()));
        }
        Ok(targets)
    }

    pub fn other_jobs(&self, sha: &Sha) -> Result<Vec<Job>> {
        let jobs = self.store.jobs().on(self.id, sha)?.into_iter().map(|stored| stored.job);
        Ok(jobs.filter(|job| !job.source.is_actions()).collect())
    }

    pub fn is_on_a_branch(&self, sha: &Sha) -> Result<bool> {
        Ok(self.store.commits().get(self.id, sha, None)?.is_some())
    }

    /// Only the default branch's tip gathers runs that are not about it, so on another branch a head stays a head.
    pub fn kind_of(&self, sha: &Sha) -> Result<CommitKind> {
        let is_on_default = self.store.commits().get(self.id, sha, Some(&self.repo.default_branch))?.is_some();
        let is_on_other = self.is_on_a_branch(sha)? && self.store.pulls().with_head(self.id, sha)?.is_empty();
        Ok(if is_on_default || is_on_other { CommitKind::OnBranch } else { CommitKind::Head })
    }

    pub fn has_with_parent(&self, sha: &Sha) -> Result<bool> {
        let Some(commit) = self.store.commits().get(self.id, sha, None)? else { return Ok(false) };
        commit.parent.map_or(Ok(true), |parent| self.is_on_a_branch(&parent))
    }
}
