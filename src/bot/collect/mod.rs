//! Brings what GitHub has into the store. It reads only, so the daemon and `classify` share it.
//!
//! Whatever is learnt is saved before the cursor that led to it moves, so a crash at any moment only repeats work.

mod branch;
pub mod changes;
mod commit;
mod history;
mod output;
mod pull;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;

pub use commit::Freshness;

use crate::clock::Clock;
use crate::config::{Config, Settings};
use crate::derive::{self, scanner_hash};
use crate::github::{self, Api, Client, Credentials};
use crate::http::ResponseCache;
use crate::model::{AsOf, Repo, RepoName, SavedResponse, Sha, Time};
use crate::store::{Reader, RepoId, Store};

/// What every cycle of every repository works with.
pub struct Connection {
    pub store: Rc<Store>,
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub client: Rc<Client>,
    /// Features that the token cannot use in a repository.
    denied: RefCell<HashSet<(RepoId, &'static str)>>,
}

impl Connection {
    pub fn new(store: Store, settings: Settings, credentials: Credentials, clock: Arc<dyn Clock>) -> Result<Self> {
        let store = Rc::new(store);
        let client = Client::new(&settings.config.github, credentials, clock.clone(), store.clone())?;
        Ok(Self { store, settings, clock, client, denied: RefCell::default() })
    }
}

impl ResponseCache for Store {
    fn response(&self, url: &str, now: Time) -> Result<Option<SavedResponse>> {
        self.responses().get(url, now)
    }

    fn save_response(&self, url: &str, now: Time, saved: &SavedResponse) -> Result<()> {
        self.responses().save(url, now, saved)
    }
}

/// One repository, for one cycle. It fetches nothing twice.
pub struct Collector<'a> {
    connection: &'a Connection,
    pub store: &'a Store,
    pub config: &'a Config,
    pub api: Api,
    pub id: RepoId,
    pub repo: Repo,
    workflow_names: RefCell<Option<Rc<HashMap<i64, String>>>>,
    fetched: RefCell<HashSet<Sha>>,
    /// The branches whose commits, and whose rules, have been read.
    listed: RefCell<HashSet<String>>,
    protected: RefCell<HashMap<String, bool>>,
}

impl<'a> Collector<'a> {
    pub async fn open(connection: &'a Connection, name: &RepoName) -> Result<Self> {
        let mut api = connection.client.api(name).await?;
        let (repo, github_id) = api.repository().await?;
        Ok(Self {
            connection,
            store: &connection.store,
            config: &connection.settings.config,
            api,
            id: connection.store.repos().save(&repo, Some(github_id))?,
            repo,
            workflow_names: RefCell::default(),
            fetched: RefCell::default(),
            listed: RefCell::default(),
            protected: RefCell::default(),
        })
    }

    pub fn now(&self) -> Time {
        self.connection.clock.now()
    }

    /// The moment at which to judge a pull request: now, unless GitHub's clock is ahead of this one, since all
    /// that has been fetched about its head must count.
    pub fn moment_for(&self, pr: u32) -> Result<Time> {
        let Some(head) = self.store.pulls().newest_head(self.id, pr, false, AsOf::Latest)? else {
            return Ok(self.now());
        };
        let last_activity = self.store.jobs().activity(self.id, &head.sha)?.map_or(head.at, |(_, last)| last);
        Ok(self.now().max(head.at).max(last_activity))
    }

    /// What is older has been forgotten on purpose, though a list's first page may still show it.
    pub fn horizon(&self) -> Time {
        self.now() - self.config.retention.history.0
    }

    pub fn settings(&self) -> &'a Settings {
        &self.connection.settings
    }

    /// Lets a commit be fetched again in this cycle.
    pub fn expect_news(&self, sha: &Sha) {
        self.fetched.borrow_mut().remove(sha);
    }

    /// A reader of all that has been collected so far.
    pub fn reader(&self) -> Result<Reader<'a>> {
        self.derive()?;
        Reader::new(self.store, self.id, &self.config.verdicts, scanner_hash(&self.settings().scanner))
    }

    pub fn derive(&self) -> Result<()> {
        derive::update(self.store, &self.settings().scanner)
    }

    /// Uses a feature unless the token has been refused it. The first refusal switches it off, with one warning.
    pub async fn if_allowed<T>(
        &self,
        feature: &'static str,
        work: impl Future<Output = Result<T, github::Error>>,
    ) -> Result<Option<T>> {
        if self.connection.denied.borrow().contains(&(self.id, feature)) {
            return Ok(None);
        }
        match work.await {
            Err(github::Error::Forbidden(why)) => {
                tracing::warn!(repo = %self.repo.name, "{feature} is switched off, because the token may not do it: {}", why.message);
                self.connection.denied.borrow_mut().insert((self.id, feature));
                Ok(None)
            }
            result => Ok(Some(result?)),
        }
    }
}

/// Whether an error is about more than the one thing that was being done.
pub fn stops_everything(error: &anyhow::Error) -> bool {
    crate::store::is_fault(error) || error.downcast_ref::<github::Error>().is_some_and(github::Error::stops_everything)
}

/// Logs an error that concerns one thing only, and passes on any other.
pub fn tolerate<T>(what: impl std::fmt::Display, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if !stops_everything(&error) => {
            tracing::warn!("{what}: {error:#}");
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub fn is_out_of_quota(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(github::Error::OutOfQuota(_)))
}
