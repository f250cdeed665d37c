//! What outlasts one pass: the connection that all repositories share, and each one's settings and locks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::concurrency::{Locks, Memo, lock};
use crate::ci::Sites;
use crate::clock::Clock;
use crate::config::{self, Settings};
use crate::github::{Credentials, GitHubClient};
use crate::http::{Activity, ResponseCache};
use crate::model::{RepoName, SavedResponse, Sha, Signature, Time};
use crate::store::{Store, StoreThread};

#[derive(Clone)]
pub struct Connection {
    pub store: Arc<StoreThread>,
    pub clock: Arc<dyn Clock>,
    pub client: Arc<GitHubClient>,
    /// The other CI systems.
    pub sites: Arc<Sites>,
    /// GitHub's id of the repository that a name leads to.
    pub(super) ids_by_name: Arc<Memo<RepoName, Option<i64>>>,
}

impl Connection {
    pub fn new(store: Store, github: &config::GitHub, credentials: Credentials, clock: Arc<dyn Clock>) -> Result<Self> {
        let store = Arc::new(StoreThread::start(store)?);
        let client = GitHubClient::new(github, credentials, clock.clone(), store.clone())?;
        Ok(Self { store, clock, client, sites: Arc::default(), ids_by_name: Arc::default() })
    }

    pub fn with_sites(self, sites: Sites) -> Self {
        Self { sites: Arc::new(sites), ..self }
    }
}

impl ResponseCache for StoreThread {
    fn response(&self, url: String, now: Time) -> BoxFuture<'_, Result<Option<SavedResponse>>> {
        Box::pin(self.run(move |store| store.responses().get(&url, now)))
    }

    fn save_response(&self, url: String, now: Time, saved: SavedResponse) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.run(move |store| store.responses().save(&url, now, &saved)))
    }
}

pub struct Repository {
    pub connection: Connection,
    /// With the sections of every repository.
    pub(super) all_settings: Settings,
    settings: Mutex<Arc<Settings>>,
    pub activity: Arc<Activity>,
    name: Mutex<RepoName>,
    /// When the token was last refused each feature that it cannot use.
    pub(super) refused: Mutex<HashMap<&'static str, Time>>,
    /// The scanner under which all has been scanned again.
    pub(super) rescanned: tokio::sync::Mutex<Option<Signature>>,
    /// Held while a branch's commits are listed and saved, so that an older list undoes no newer one.
    pub(super) branch_locks: Locks<String>,
    /// Held while a commit is fetched, downloads and all.
    pub commit_locks: Locks<Sha>,
    /// Held while a commit's jobs are listed and saved. It is taken after the commit's lock, or alone.
    pub(super) job_locks: Locks<Sha>,
    /// Held while a head's base and files are asked for.
    pub(super) diff_locks: Locks<Sha>,
    /// Held while the list of issues is read and saved.
    pub(super) issue_lock: tokio::sync::Mutex<()>,
    /// Held while the bot's own issues are listed and then filed or edited. It is taken before the list's lock.
    pub filing_lock: tokio::sync::Mutex<()>,
}

impl Repository {
    pub fn new(connection: &Connection, name: &RepoName, settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            connection: connection.clone(),
            all_settings: settings.clone(),
            settings: Mutex::new(Arc::new(settings.for_repo(name))),
            activity: Arc::new(Activity::new(connection.clock.tick())),
            name: Mutex::new(name.clone()),
            refused: Mutex::default(),
            rescanned: None.into(),
            branch_locks: Locks::default(),
            commit_locks: Locks::default(),
            job_locks: Locks::default(),
            diff_locks: Locks::default(),
            issue_lock: ().into(),
            filing_lock: ().into(),
        })
    }

    /// Its name when it was last opened.
    pub fn name(&self) -> RepoName {
        lock(&self.name).clone()
    }

    /// Its own, as of when it was last opened.
    pub fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }

    /// `names` are its present name and then its former ones.
    pub(super) fn set_names(&self, names: &[RepoName]) -> Arc<Settings> {
        names.first().iter().for_each(|name| lock(&self.name).clone_from(name));
        let settings = Arc::new(self.all_settings.for_names(names));
        *lock(&self.settings) = settings.clone();
        settings
    }
}
