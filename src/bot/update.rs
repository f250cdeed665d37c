//! Brings pull requests up to date: collects several at once, and publishes those that are ready meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::commands;
use super::draft::{Drafter, Edits, Occasion};
use super::publish::{PublishOutcome, Publisher, Verify};
use super::worker::Worker;
use crate::github::Need;
use crate::http::Priority;
use crate::model::Time;
use crate::store::Watch;
use crate::sync::concurrency::{in_parallel, lock};
use crate::sync::{self, Forecast, Patience, Records, SyncContext, Unexplained, freshness, is_out_of_quota, tolerate};

/// Pull requests are published this many at a time, so that an outage shows as one.
const BATCH: usize = 25;
/// How long the first of a batch waits for the others.
const BATCH_PATIENCE: Duration = Duration::from_secs(10);
/// What publishing one pull request may cost.
const PUBLISH_REQUESTS: i64 = 5;
/// Enough to keep the writes going, and few enough that a head is checked shortly before its comment is written.
const PUBLISH_WIDTH: usize = 4;
/// For the witnesses of one batch, while the history is still being filled in.
const WITNESS_REQUESTS: u64 = 300;

#[derive(Debug, Default)]
pub struct Summary {
    pub served: usize,
    pub written: usize,
    /// Active pull requests that an error, or the quota, kept from being served.
    pub unserved: usize,
    /// Why a repository, or the rest of one, could not be served.
    pub faults: Vec<anyhow::Error>,
    pub is_out_of_writes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// A whole cycle, which also checks that comments are still there and fetches witnesses.
    Whole,
    /// Between cycles.
    Quick,
}

/// One pass over one repository.
pub struct Pass<'a> {
    pub c: SyncContext,
    publisher: Publisher<'a>,
    depth: Depth,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Active pull requests that need an update and have not had it.
    outstanding: BTreeSet<u32>,
    /// Their comments may have been deleted or doubled.
    to_verify: BTreeSet<u32>,
    /// They are being looked at only because it is their turn. Collecting takes the forecast.
    quiet: HashMap<u32, Option<Forecast>>,
    served: usize,
    written: usize,
}

/// What the repository's verdicts rest on now.
struct EvidenceStamp {
    stamp: String,
    /// Every followed pull request without news has been published on it.
    is_published: bool,
}

struct Collected {
    /// Its place in the order asked for.
    index: usize,
    pr: u32,
    occasion: Occasion,
    unexplained: Vec<Unexplained>,
}

impl<'a> Pass<'a> {
    pub fn new(worker: &'a Worker, c: SyncContext, depth: Depth) -> Self {
        let c = c.with_patience(Patience::Brief);
        let edits = if depth == Depth::Whole { Edits::Any } else { Edits::InSubstance };
        let publisher = Publisher { worker, c: c.with_priority(c.api.priority().max(Priority::Normal)), edits };
        Self { c, publisher, depth, progress: Mutex::default() }
    }

    pub fn summary(&self) -> Summary {
        let Progress { outstanding, served, written, .. } = &*lock(&self.progress);
        Summary {
            served: *served,
            written: *written,
            unserved: outstanding.len(),
            faults: Vec::new(),
            is_out_of_writes: self.c.api.ensure_writes_left().is_err(),
        }
    }

    pub fn verify_comment(&self, pr: u32) {
        lock(&self.progress).to_verify.insert(pr);
    }

    pub fn active_since(&self) -> Time {
        self.c.now() - self.c.config().comment.active_for
    }

    pub fn is_followed(&self, watch: &Watch) -> bool {
        freshness::is_followed(watch, self.active_since())
    }

    /// The same as [`Self::update_pulls`], for those that count as unserved until it has worked.
    pub async fn update_due(&self, pulls: &[u32], first: impl Future<Output = Result<()>> + Send) -> Result<()> {
        lock(&self.progress).outstanding.extend(pulls);
        Box::pin(self.update(pulls, Box::pin(first))).await
    }

    /// Collects and publishes pull requests, starting them in the order given.
    pub async fn update_pulls(&self, pulls: &[u32]) -> Result<()> {
        Box::pin(self.update(pulls, Box::pin(async { Ok(()) }))).await
    }

    /// The same for quiet ones, which are judged only if collecting brings something new.
    pub async fn recheck(&self, pulls: &[u32]) -> Result<()> {
        let quiet = pulls.to_vec();
        // Collecting meets any error again, and reports it with its pull request.
        let mut forecasts = self.c.query(move |db| sync::forecasts(db, &quiet)).await.unwrap_or_default();
        lock(&self.progress).quiet = pulls.iter().map(|pr| (*pr, forecasts.remove(pr))).collect();
        let result = self.update_pulls(pulls).await;
        lock(&self.progress).quiet.clear();
        result
    }

    /// `first` runs beside the collecting, and ends before anything is published.
    async fn update(&self, pulls: &[u32], first: BoxFuture<'_, Result<()>>) -> Result<()> {
        let (ready, mut queue) = mpsc::channel(BATCH);
        let unpublished = AtomicI64::new(0);
        let collects: Vec<_> =
            pulls.iter().enumerate().map(|(index, pr)| self.collect(index, *pr, &unpublished, ready.clone())).collect();
        drop(ready);
        let publishing = async {
            tolerate_lack_of_quota(first.await)?;
            let mut was_collected = BTreeSet::new();
            while let Some(batch) = next_batch(&mut queue).await {
                was_collected.extend(batch.iter().map(|it| it.pr));
                let count = batch.len() as i64;
                self.publish_collected(batch).await?;
                unpublished.fetch_sub(count, Ordering::Relaxed);
            }
            anyhow::Ok(was_collected)
        };
        // What has been collected is published even after an error, which is what the quota was kept for.
        let collecting = async { Ok(in_parallel(collects, || self.c.width()).await) };
        let (collected, was_collected) = tokio::try_join!(collecting, publishing)?;
        if collected.as_ref().err().is_none_or(is_out_of_quota) {
            self.publish_as_behind(pulls, &was_collected).await?;
        }
        collected.map(drop)
    }

    async fn collect(
        &self,
        index: usize,
        pr: u32,
        unpublished: &AtomicI64,
        ready: mpsc::Sender<Collected>,
    ) -> Result<()> {
        let Some(Watch { changes, .. }) = self.c.db(move |db| db.watch(pr)).await? else {
            lock(&self.progress).outstanding.remove(&pr);
            return Ok(());
        };
        let c = self.c.with_need(Need::Leaving(PUBLISH_REQUESTS * (unpublished.fetch_add(1, Ordering::Relaxed) + 5)));
        let forecast = lock(&self.progress).quiet.get_mut(&pr).and_then(Option::take);
        match tolerate(format!("{}#{pr}", c.repo.name), sync::collect_pull_with(&c, pr, forecast).await)? {
            Some(unexplained) => {
                ready.send(Collected { index, pr, occasion: Occasion::Collected { changes }, unexplained }).await?
            }
            None => drop(unpublished.fetch_sub(1, Ordering::Relaxed)),
        }
        Ok(())
    }

    async fn publish_collected(&self, mut batch: Vec<Collected>) -> Result<()> {
        if self.depth == Depth::Whole {
            let unexplained: BTreeSet<_> =
                batch.iter_mut().flat_map(|it| std::mem::take(&mut it.unexplained)).collect();
            let fetched = sync::collect_witnesses(&self.c, unexplained, None, WITNESS_REQUESTS).await;
            tolerate_lack_of_quota(tolerate("history", fetched).map(drop))?;
        }
        if batch.iter().all(|it| lock(&self.progress).quiet.contains_key(&it.pr)) && self.evidence().await?.is_published
        {
            for collected in std::mem::take(&mut batch) {
                // Publishing meets any error again, and reports it.
                if !self.publisher.confirm(collected.pr).await.unwrap_or(false) {
                    batch.push(collected);
                }
            }
        }
        batch.sort_by_key(|it| it.index);
        self.publish(batch.into_iter().map(|it| (it.pr, it.occasion)).collect()).await
    }

    async fn publish(&self, pulls: Vec<(u32, Occasion)>) -> Result<()> {
        let publishes: Vec<_> = pulls.into_iter().map(|(pr, occasion)| self.publish_one(pr, occasion)).collect();
        // A dry run has no writes to keep going, and shows its comments in order.
        let width = if self.c.config().post { PUBLISH_WIDTH } else { 1 };
        in_parallel(publishes, || width.min(self.c.width())).await.map(drop)
    }

    async fn publish_one(&self, pr: u32, occasion: Occasion) -> Result<()> {
        let is_collected = matches!(occasion, Occasion::Collected { .. });
        let verifies = is_collected && (lock(&self.progress).to_verify.remove(&pr) || self.depth == Depth::Whole);
        let published =
            Box::pin(self.publisher.publish(pr, occasion, if verifies { Verify::Yes } else { Verify::No })).await;
        let mut progress = lock(&self.progress);
        match &published {
            Ok(outcome) => {
                progress.written += usize::from(*outcome == PublishOutcome::Wrote);
                progress.served += usize::from(is_collected && progress.outstanding.remove(&pr));
            }
            Err(_) => drop(progress.outstanding.insert(pr)),
        }
        tolerate(format_args!("{}#{pr}", self.c.repo.name), published).map(drop)
    }

    /// Fetches nothing, for want of quota, and takes back what is now in doubt.
    pub async fn defer(&self, pulls: &[u32]) -> Result<()> {
        let mut with_checks = Vec::new();
        for pr in pulls.iter().copied() {
            let deferred = self.c.db(move |db| {
                let Some(watch) = db.watch(pr)? else { return Ok(false) };
                freshness::note_news(db, &watch.head).map(|()| watch.has_passed_check)
            });
            with_checks.extend(deferred.await?.then_some((pr, Occasion::Rejudged)));
        }
        self.publish(with_checks).await
    }

    /// Makes the pages, comments and checks of those that could not be collected say that they are behind.
    async fn publish_as_behind(&self, pulls: &[u32], was_collected: &BTreeSet<u32>) -> Result<()> {
        let mut pulls = pulls.to_vec();
        pulls.retain(|pr| lock(&self.progress).outstanding.contains(pr) && !was_collected.contains(pr));
        let behind = self.c.db(move |db| {
            let mut behind = Vec::new();
            for pr in pulls {
                let Some(watch) = db.watch(pr)? else { continue };
                freshness::note_news(db, &watch.head)?;
                let is_published = watch.comment.is_some() || watch.has_check_run || watch.checks[0].is_some();
                behind.extend(is_published.then_some((pr, Occasion::Rejudged)));
            }
            Ok(behind)
        });
        self.publish(behind.await?).await
    }

    /// Judges again, without collecting them, the pull requests that news from elsewhere may bear on.
    pub async fn rejudge(&self) -> Result<()> {
        let EvidenceStamp { stamp, is_published } = self.evidence().await?;
        if is_published {
            return self.rejudge_if(|watch| freshness::may_change_with_time(watch, self.c.now())).await;
        }
        self.c.db(|db| freshness::note_rejudged(db, None)).await?;
        self.rejudge_if(|_| true).await?;
        // A dry run has published nothing, and a quick pass leaves out small edits.
        let is_done = self.c.config().post && self.depth == Depth::Whole && lock(&self.progress).outstanding.is_empty();
        self.c.db(move |db| freshness::note_rejudged(db, is_done.then_some(stamp))).await
    }

    async fn evidence(&self) -> Result<EvidenceStamp> {
        let read = |db: &Records| {
            let stamp = Drafter::new(db)?.evidence()?;
            Ok(EvidenceStamp { is_published: freshness::was_rejudged_on(db, &stamp)?, stamp })
        };
        self.c.query(read).await
    }

    /// The same for those whose verdicts time alone may have changed.
    pub async fn rejudge_lapsed(&self) -> Result<()> {
        self.rejudge_if(|watch| freshness::has_lapsed(watch, self.c.now())).await
    }

    async fn rejudge_if(&self, is_wanted: impl Fn(&Watch) -> bool) -> Result<()> {
        let mut watches = self.c.db(|db| db.store.watches().all(db.id)).await?;
        watches.retain(|watch| !watch.due && watch.active_at.is_some() && self.is_followed(watch) && is_wanted(watch));
        let pulls: Vec<u32> = watches.iter().map(|watch| watch.pr).collect();
        for batch in pulls.chunks(BATCH) {
            let changed = self.publisher.sift(batch).await?;
            self.publish(changed.into_iter().map(|pr| (pr, Occasion::Rejudged)).collect()).await?;
        }
        Ok(())
    }

    /// Comes back, this time to wait, to the pull requests for which another CI system was too slow.
    pub async fn catch_up_with_ci(&self) -> Result<()> {
        let mut watches = sync::take_put_off(&self.c).await?;
        watches.retain(|watch| self.is_followed(watch));
        if watches.is_empty() {
            return Ok(());
        }
        let patient = Self {
            c: self.c.with_patience(Patience::Whole),
            ..Self::new(self.publisher.worker, self.c.clone(), self.depth)
        };
        let result = patient.update_pulls(&watches.iter().map(|watch| watch.pr).collect::<Vec<_>>()).await;
        lock(&self.progress).written += patient.summary().written;
        tolerate_lack_of_quota(result)
    }

    /// Carries out commands and retries, and then brings up to date the comments that they touched.
    pub async fn run_commands(&self, comments: commands::Comments) -> Result<()> {
        let urgent = self.c.with_priority(Priority::Urgent);
        let touched = Box::pin(commands::run(self.publisher.worker, &urgent, comments)).await?;
        lock(&self.progress).to_verify.extend(&touched);
        self.update_pulls(&touched).await
    }
}

fn tolerate_lack_of_quota(result: Result<()>) -> Result<()> {
    result.or_else(|error| if is_out_of_quota(&error) { Ok(()) } else { Err(error) })
}

/// Nothing once all have come.
async fn next_batch(queue: &mut mpsc::Receiver<Collected>) -> Option<Vec<Collected>> {
    let mut batch = vec![queue.recv().await?];
    let deadline = tokio::time::Instant::now() + BATCH_PATIENCE;
    while batch.len() < BATCH
        && let Ok(Some(next)) = tokio::time::timeout_at(deadline, queue.recv()).await
    {
        batch.push(next);
    }
    Some(batch)
}
