//! One pass over one repository: its way to GitHub and to the store, and what it has fetched already.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::Semaphore;

use super::patience::{Patience, PutOff};
use super::records::Records;
use super::repository::Repository;
use crate::config::Config;
use crate::derive::{self, Unscanned, scanner_hash};
use crate::github::{self, Api, Comment, Need, Protection, PullInfo, Workflow};
use crate::http::Priority;
use crate::model::{Gap, GapCause, Repo, Sha, Source, Span, Time};
use crate::store::{self, RepoId};
use crate::sync::concurrency::{Memo, compute, lock};

/// A refused feature is tried again in the next cycle, or after this long if that is sooner.
const RETRY_REFUSED_AFTER: Span = Span::MINUTE.times(30);
/// What one commit or pull request may cost. With less quota than this for each, fewer are fetched at once, so that
/// some are finished instead of all begun.
const REQUESTS_EACH: i64 = 100;

/// Something that a token may not be allowed to do, in words for a warning.
pub type Feature = &'static str;

/// Clones share what has been fetched, so a pass fetches nothing twice.
#[derive(Clone)]
pub struct Collector {
    pub repository: Arc<Repository>,
    pub api: Api,
    pub id: RepoId,
    pub repo: Arc<Repo>,
    pub has_issues: bool,
    pub(super) fetched: Arc<Fetched>,
    pub(super) patience: Patience,
    /// Bounds the logs that are held in memory before they are packed.
    pub(super) downloads: Arc<Semaphore>,
}

#[derive(Default)]
pub(super) struct Fetched {
    pub commits: Mutex<HashSet<Sha>>,
    pub put_off: PutOff,
    pub workflows: Memo<(), Arc<[Workflow]>>,
    pub branches: Memo<String, ()>,
    pub commits_under: Memo<Sha, ()>,
    pub rules: Memo<String, Option<Protection>>,
    pub comments: Memo<u32, Arc<[Comment]>>,
    pub pulls: Memo<(), ()>,
    pub recent_pulls: Memo<(), Arc<[PullInfo]>>,
    /// By the owner and the name of their branch.
    pub pulls_from: Memo<(String, String), Arc<[PullInfo]>>,
    /// The branches and workflows whose witnesses have been looked for.
    pub witnesses: Mutex<HashSet<(String, Option<i64>)>>,
}

impl Collector {
    pub async fn open(repository: &Arc<Repository>, priority: Priority) -> Result<Self> {
        let (connection, name) = (&repository.connection, repository.name());
        let mut api = connection.client.api(&name, priority, repository.activity.clone()).await?;
        let info = api.repository().await?;
        if !name.is(info.repo.name.as_str()) {
            tracing::warn!("{name} is now called {}", info.repo.name);
        }
        repository.set_name(&info.repo.name);
        let (repo, github_id) = (Arc::new(info.repo), info.id);
        let saved = repo.clone();
        Ok(Self {
            repository: repository.clone(),
            api,
            id: connection.store.run(move |store| store.repos().save(&saved, Some(github_id))).await?,
            repo,
            has_issues: info.has_issues,
            fetched: Arc::default(),
            patience: Patience::Whole,
            downloads: download_slots(&repository.settings.config),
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
        &self.repository.settings.config
    }

    pub fn now(&self) -> Time {
        self.repository.connection.clock.now()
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
        let (connection, settings) = (&self.repository.connection, self.repository.settings.clone());
        let (id, repo, clock) = (self.id, self.repo.clone(), connection.clock.clone());
        let work = move |store: &_| work(&Records { store, id, repo: &repo, settings: &settings, now: clock.now() });
        let result = connection.store.run(work).await;
        self.repository.activity.note_progress(self.now());
        result
    }

    /// The same, with a copy of `value`.
    pub async fn db_with<V: Clone + Send + Sync + 'static, T: Send + 'static>(
        &self,
        value: &V,
        work: impl FnOnce(&Records, &V) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let value = value.clone();
        self.db(move |db| work(db, &value)).await
    }

    /// Scans what other rules had scanned, or a crash left unscanned. It must come before any other work, and does
    /// something only the first time.
    pub async fn rescan(&self) -> Result<()> {
        self.repository.rescanned.get_or_try_init(|| self.scan(None)).await.copied()
    }

    /// Scans the output that awaits it: one commit's, whose lock must be held, or the whole repository's.
    pub(super) async fn scan(&self, sha: Option<&Sha>) -> Result<()> {
        let load = |db: &Records, sha: &Option<Sha>| {
            let (scans, scanner) = (db.store.scans(), scanner_hash(&db.settings.scanner));
            let jobs = match sha {
                Some(sha) => scans.unscanned_on(db.id, sha, scanner, derive::BATCH)?,
                None => scans.unscanned_in(db.id, scanner, derive::BATCH)?,
            };
            Unscanned::load(db.store, jobs)
        };
        while let Some(batch) = self.db_with(&sha.cloned(), load).await? {
            let scanner = self.repository.settings.scanner.clone();
            let scanned = compute(move || batch.scan(&scanner)).await?;
            self.db(|db| scanned.save(db.store)).await?;
        }
        Ok(())
    }

    /// Sets aside the stored records that do not parse, and has what they held read again. Returns how many there were.
    pub async fn repair(&self) -> Result<usize> {
        let count = self.db(|db| {
            let count = db.store.repair().set_aside_unreadable(db.id)?;
            if count > 0 {
                tracing::warn!(repo = %db.repo.name, "{count} stored records did not parse; they are now in the table `unreadable`");
                db.store.state().remove(db.id, PULLS_CURSOR)?;
                db.store.state().remove(db.id, ISSUES_CURSOR)?;
            }
            Ok(count)
        });
        let count = count.await?;
        self.scan(None).await.map(|()| count)
    }

    /// Lets a commit be fetched again in this pass.
    pub fn expect_news(&self, sha: &Sha) {
        lock(&self.fetched.commits).remove(sha);
    }

    pub(super) fn is_switched_off(&self, feature: Feature) -> bool {
        // A little under the interval, so that the next cycle does not come a moment too soon.
        let pause = Span(RETRY_REFUSED_AFTER.min(self.config().poll.interval.0).0 * 3 / 4).max(Span(1));
        lock(&self.repository.refused).get(feature).is_some_and(|at| self.now() - *at < pause)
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
                if lock(&self.repository.refused).insert(feature, self.now()).is_none() {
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

pub(super) const PULLS_CURSOR: &str = "pulls_read";
pub(super) const ISSUES_CURSOR: &str = "issues_read";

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

/// Whether an error is about more than the one thing that was being done.
pub fn stops_everything(error: &anyhow::Error) -> bool {
    store::is_fault(error) || error.downcast_ref::<github::Error>().is_some_and(github::Error::stops_everything)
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
