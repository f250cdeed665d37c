//! One repository's part of the store, as a closure on the store's thread sees it.

use anyhow::Result;

use crate::config::{Config, Settings};
use crate::derive::{self, scanner_hash};
use crate::model::{AsOf, Head, Pull, Repo, Time};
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

    /// A reader of all that has been collected so far.
    pub fn reader(&self) -> Result<Reader<'a>> {
        derive::update_follow_ups(self.store)?;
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
}
