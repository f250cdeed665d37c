//! One pass over one repository: its way to GitHub and to the store, and what it has fetched already.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::Semaphore;

use super::concurrency::{Memo, lock};
use super::freshness::FetchedInPass;
use super::identity::identify;
use super::patience::{Patience, PutOff};
use super::records::Records;
use super::repository::Repository;
use crate::config::{Config, Settings};
use crate::derive;
use crate::github::{self, Api, IssueComment, Need, Protection, PullInfo, Workflow};
use crate::http::Priority;
use crate::model::{Gap, GapCause, Repo, Sha, Source, Span, Time};
use crate::store::{RepoId, Store};

/// A refused feature is tried again in the next cycle, or after this long if that is sooner.
const RETRY_REFUSED_AFTER: Span = Span::MINUTE.times(30);
/// What one commit or pull request may cost. With less quota than this for each, fewer are fetched at once, so that
/// some are finished instead of all begun.
const REQUESTS_EACH: i64 = 100;

/// Something that a token may not be allowed to do, in words for a warning.
pub type Feature = &'static str;

/// Clones share what has been fetched, so a pass fetches nothing twice.
#[derive(Clone)]
pub struct SyncContext {
    pub repository: Arc<Repository>,
    pub settings: Arc<Settings>,
    pub api: Api,
    pub id: RepoId,
    pub repo: Arc<Repo>,
    pub has_issues: bool,
    pub fetched: Arc<FetchedInPass>,
    pub(super) pass: Arc<PassMemory>,
    pub(super) patience: Patience,
    /// Bounds the logs that are held in memory before they are packed.
    pub(super) downloads: Arc<Semaphore>,
}

/// Answers that one pass asks for only once.
#[derive(Default)]
pub(super) struct PassMemory {
    pub put_off: PutOff,
    pub workflows: Memo<(), Arc<[Workflow]>>,
    pub branches: Memo<String, ()>,
    pub commits_under: Memo<Sha, ()>,
    pub rules: Memo<String, Result<Protection, Gap>>,
    /// Whether a person has write access; nothing if the token may not ask.
    pub rights: Memo<String, Option<bool>>,
    pub comments: Memo<u32, Arc<[IssueComment]>>,
    pub pulls: Memo<(), ()>,
    pub recent_pulls: Memo<(), Arc<[PullInfo]>>,
    /// By the owner and the name of their branch.
    pub pulls_from: Memo<(String, String), Arc<[PullInfo]>>,
    /// The branches and workflows whose witnesses have been looked for.
    pub witnesses: Mutex<HashSet<(String, Option<i64>)>>,
}

impl SyncContext {
    pub async fn open(repository: &Arc<Repository>, priority: Priority) -> Result<Self> {
        let (connection, name) = (&repository.connection, repository.name());
        let mut api = connection.client.api(&name, priority, repository.activity.clone()).await?;
        let info = match api.repository().await {
            Err(error @ github::Error::NotFound(_)) => {
                connection.store.run(move |store| store.repos().note_hidden(&name)).await?;
                return Err(error.into());
            }
            info => info?,
        };
        if !name.is(info.repo.name.as_str()) {
            tracing::warn!("{name} is now called {}", info.repo.name);
        }
        let (id, names) = identify(repository, &info, priority).await?;
        let settings = repository.set_names(&names);
        Ok(Self {
            repository: repository.clone(),
            api,
            id,
            repo: Arc::new(info.repo),
            has_issues: info.has_issues,
            fetched: Arc::default(),
            pass: Arc::default(),
            patience: Patience::Whole,
            downloads: download_slots(&settings.config),
            settings,
        })
    }

    pub fn with_need(&self, need: Need) -> Self {
        Self { api: self.api.with_need(need), ..self.clone() }
    }

    pub fn with_priority(&self, priority: Priority) -> Self {
        Self { api: self.api.with_priority(priority), downloads: download_slots(self.config()), ..self.clone() }
    }

    pub fn with_patience(&self, patience: Patience) -> Self {
        Self { patience, ..self.clone() }
    }

    pub fn config(&self) -> &Config {
        &self.settings.config
    }

    pub fn now(&self) -> Time {
        self.repository.connection.clock.now()
    }

    fn tick(&self) -> Time {
        self.repository.connection.clock.tick()
    }

    /// Those made for this repository so far, downloads too.
    pub fn requests(&self) -> u64 {
        self.repository.activity.requests()
    }

    /// How many commits or pull requests to fetch at once.
    pub fn width(&self) -> usize {
        let most = usize::from(self.config().github.parallel_reads.get());
        self.api.available(Need::Now).map_or(most, |requests| (requests / REQUESTS_EACH).clamp(1, most as i64) as usize)
    }

    /// Runs `work` on the store's thread.
    pub async fn db<T: Send + 'static>(&self, work: impl FnOnce(&Records) -> Result<T> + Send + 'static) -> Result<T> {
        let result = self.repository.connection.store.run(self.on_records(work)).await;
        self.repository.activity.note_progress(self.tick());
        result
    }

    /// Runs `work`, which only reads, on all that has been collected so far. It holds up no writer, so it is the place
    /// for judging.
    pub async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = self.repository.connection.store.read(derive::update_follow_ups, self.on_records(work)).await;
        self.repository.activity.note_progress(self.tick());
        result
    }

    fn on_records<T, W: FnOnce(&Records) -> Result<T>>(&self, work: W) -> impl FnOnce(&Store) -> Result<T> + use<T, W> {
        let (settings, clock) = (self.settings.clone(), self.repository.connection.clock.clone());
        let (id, repo) = (self.id, self.repo.clone());
        move |store: &Store| work(&Records { store, id, repo: &repo, settings: &settings, now: clock.now() })
    }

    /// The same as [`Self::db`], with a copy of `value`.
    pub async fn db_with<V: Clone + Send + Sync + 'static, T: Send + 'static>(
        &self,
        value: &V,
        work: impl FnOnce(&Records, &V) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let value = value.clone();
        self.db(move |db| work(db, &value)).await
    }

    pub(super) fn is_switched_off(&self, feature: Feature) -> bool {
        // A little under the interval, so that the next cycle does not come a moment too soon.
        let pause = Span(RETRY_REFUSED_AFTER.min(self.config().poll.interval.0).0 * 3 / 4).max(Span(1));
        lock(&self.repository.refused).get(feature).is_some_and(|at| self.tick() - *at < pause)
    }

    /// Uses a feature unless the token was refused it a short while ago. The first refusal gives one warning.
    pub async fn if_allowed<T>(
        &self,
        feature: Feature,
        work: impl Future<Output = Result<T, github::Error>>,
    ) -> Result<Option<T>> {
        if self.is_switched_off(feature) {
            return Ok(None);
        }
        match work.await {
            Err(github::Error::Forbidden(why)) => {
                if lock(&self.repository.refused).insert(feature, self.tick()).is_none() {
                    tracing::warn!(repo = %self.repo.name, "{feature} is off until the token may do it: {}", why.message);
                }
                Ok(None)
            }
            result => Ok(Some(result?)),
        }
    }

    /// Reads a source. An answer that is refused or cut short is a gap, and never an empty list.
    pub(super) async fn read<T>(
        &self,
        source: Source,
        work: impl Future<Output = Result<T, github::Error>>,
    ) -> Result<Result<T, Gap>> {
        let cause = match self.if_allowed(reading(source), work).await {
            Ok(Some(value)) => return Ok(Ok(value)),
            Ok(None) => GapCause::Refused,
            Err(error) => match error.downcast_ref() {
                Some(github::Error::NotFound(_)) => GapCause::Refused,
                Some(github::Error::CutShort { .. }) => GapCause::CutShort,
                _ => return Err(error),
            },
        };
        Ok(Err(Gap { source, cause }))
    }
}

fn download_slots(config: &Config) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(config.github.parallel_reads.get().into()))
}

pub(super) fn reading(source: Source) -> Feature {
    match source {
        Source::Runs | Source::Baseline => "reading workflow runs (Actions: read)",
        Source::Logs => "reading logs (Actions: read)",
        Source::CheckRuns => "reading checks and annotations (Checks: read)",
        Source::Statuses => "reading commit statuses (Commit statuses: read)",
        Source::BranchRules => "reading branch rules (Contents: read and Metadata: read)",
        Source::Issues => "reading issues (Issues: read)",
    }
}
