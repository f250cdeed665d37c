//! One repository's cycle: what is done in which order, and what gives way when the quota runs short.

use std::cmp::Reverse;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::commands::{self, Comments};
use super::update::{Depth, Pass};
use crate::github::{Need, Quota};
use crate::model::{Sha, Span, Status, Time};
use crate::query::{replay, rollup};
use crate::store::{GapScope, Watch};
use crate::sync::concurrency::in_parallel;
use crate::sync::{Collector, Freshness, Records, is_out_of_quota, tolerate};

/// History fetched in one cycle, so that the next one is not late.
const HISTORY_REQUESTS: u64 = 1_500;
/// What refreshing the branches leaves of the quota, for publishing.
const LEFT_BY_BRANCHES: i64 = 125;
const BRANCH_COMMITS: usize = 40;
const RED_COMMITS_RECHECKED: u32 = 5;

/// How a repository's last whole cycle went, for the overview page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastCycle {
    pub at: Time,
    pub quota: Option<Quota>,
    pub unserved: usize,
}

impl LastCycle {
    pub const KEY: &str = "last_cycle";
}

impl Pass<'_> {
    pub async fn whole_cycle(&self) -> Result<()> {
        let (due, quiet) = self.poll(Depth::Whole).await?;
        self.update_due(&due, self.refresh_branches()).await?;
        self.run_commands(Comments::Read).await?;
        // The rest can wait for another cycle, so a lack of quota is no failure here.
        let rest = async {
            self.rejudge().await?;
            self.update_pulls(&self.rechecks(quiet, due.len())).await?;
            let before = self.c.requests();
            self.catch_up_with_ci().await?;
            self.fill_history().await?;
            self.c.retry_unread_builds().await?;
            Box::pin(self.c.fetch_passing_logs()).await?;
            if self.c.requests() > before {
                self.rejudge().await?;
            }
            // Judging again may have called for automatic retries.
            if self.c.config().retry.auto { self.run_commands(Comments::Skip).await } else { Ok(()) }
        };
        match rest.await {
            Err(error) if is_out_of_quota(&error) && self.summary().unserved == 0 => Ok(()),
            result => result,
        }
    }

    /// Between cycles: pull requests with news or with jobs running, and commands.
    pub async fn refresh(&self) -> Result<()> {
        if self.c.api.can_afford(Need::Spare) {
            let (due, _) = self.poll(Depth::Quick).await?;
            self.update_due(&due, async { Ok(()) }).await?;
        }
        self.run_commands(Comments::Read).await?;
        self.catch_up_with_ci().await
    }

    /// Reads what has changed. Gives the pull requests to update, the latest active first, and the quiet ones.
    async fn poll(&self, depth: Depth) -> Result<(Vec<u32>, Vec<Watch>)> {
        let c = &self.c;
        let commits = async { tolerate("commits", c.list_branch(&c.repo.default_branch).await) };
        let pulls_and_commits = async { tokio::try_join!(c.poll_pulls(), commits).map(drop) };
        // The start is recorded first, since a first cycle may be long or may fail, and later commands count.
        commands::record_start_time(c).await?;
        tokio::try_join!(c.poll_runs(Box::pin(pulls_and_commits)), Box::pin(c.poll_issues()))?;
        let mut watches = c.db(move |db| db.watches_with_news(depth)).await?;
        watches.sort_by_key(|(watch, _)| Reverse((watch.seen_at, watch.pr)));
        let (due, quiet): (Vec<_>, Vec<_>) =
            watches.into_iter().partition(|(watch, news)| *news && self.may_be_active(watch));
        Ok((due.into_iter().map(|it| it.0.pr).collect(), quiet.into_iter().map(|it| it.0).collect()))
    }

    /// Branch commits that are new or were last seen running, and a few red ones that may have been re-run.
    async fn refresh_branches(&self) -> Result<()> {
        let c = self.c.with_need(Need::Leaving(LEFT_BY_BRANCHES));
        for branch in c.db(|db| db.targets_of_failures()).await? {
            tolerate("commits", c.list_branch(&branch).await)?;
        }
        let fetch = async |sha: Sha, freshness| tolerate(&sha, c.collect_commit(&sha, freshness).await);
        let commits = c.db(|db| db.commits_to_refresh()).await?;
        let fetches: Vec<_> = commits.into_iter().map(|(sha, freshness)| fetch(sha, freshness)).collect();
        in_parallel(fetches, || c.width()).await.map(drop)
    }

    /// No list shows a re-run that began and ended between two cycles, another CI system's result, or a deleted
    /// comment. So quiet pull requests are looked at in turn: red and recent ones more often.
    fn rechecks(&self, quiet: Vec<Watch>, due: usize) -> Vec<u32> {
        let (now, most) = (self.c.now(), self.c.config().poll.rechecks);
        let (mut known, unknown): (Vec<Watch>, Vec<Watch>) =
            quiet.into_iter().partition(|watch| watch.active_at.is_some());
        known.sort_by_key(|watch| {
            let weight = match (self.may_be_active(watch), watch.status) {
                (false, _) => 1,
                (true, Some(Status::Passed)) => 4,
                (true, _) => 12,
            };
            watch.checked_at.map(|at| Reverse(((now - at).0 + 1) * weight))
        });
        known.truncate(most.saturating_sub(due / 2).max(most / 4));
        // One that was never collected costs quota, so each cycle takes only one.
        let newcomer = unknown.first().filter(|_| most > 0 && self.c.api.can_afford(Need::Spare));
        known.iter().chain(newcomer).map(|watch| watch.pr).collect()
    }

    async fn fill_history(&self) -> Result<()> {
        let (c, limit) = (&self.c, self.c.requests() + HISTORY_REQUESTS);
        let may_go_on = |_| c.requests() < limit && c.api.can_afford(Need::Spare);
        let (now, span) = (c.now(), c.config().poll.history);
        if span > Span(0) && may_go_on(now) {
            tolerate("history", Box::pin(c.fill_history(now - span, &may_go_on)).await)?;
        }
        Ok(())
    }
}

/// What needs no network: learning, forgetting what is old, and roll-ups for the pages. Each is a turn of its own
/// on the store's thread, so that other work gets in between.
pub async fn maintain(c: &Collector, unserved: usize) -> Result<()> {
    let last = LastCycle { at: c.now(), quota: c.api.quota(), unserved };
    c.db(move |db| db.store.state().set(db.id, LastCycle::KEY, &last)).await?;
    c.db(|db| crate::derive::update_follow_ups(db.store)).await?;
    c.db(|db| {
        // While history is still arriving, all that is learnt would have to be learnt again.
        if db.has_history()? { replay::learn_some(db.store, db.id, db.settings, db.now).map(drop) } else { Ok(()) }
    })
    .await?;
    c.db(|db| {
        if db.store.state().get::<Time>(db.id, "pruned")?.is_some_and(|last| db.now - last < Span::DAY) {
            return Ok(());
        }
        db.store.retention().forget_before(db.id, db.now - db.config().retention.logs, db.horizon(), db.now)?;
        db.store.state().set(db.id, "pruned", &db.now)
    })
    .await?;
    c.db(|db| {
        crate::derive::update_follow_ups(db.store)?;
        rollup::refresh_if_due(db.store, db.id, db.settings, db.now, db.coverage()?.from)
    })
    .await
}

impl Records<'_> {
    pub(super) fn has_history(&self) -> Result<bool> {
        Ok(self.coverage()?.from <= self.now - self.config().poll.history + Span::MINUTE)
    }

    /// Every open pull request, with whether it has news or awaits some.
    fn watches_with_news(&self, depth: Depth) -> Result<Vec<(Watch, bool)>> {
        let fetches = self.store.fetches();
        let awaits_more = |head| {
            let has_gaps = !self.store.gaps().get(self.id, GapScope::Commit(head))?.is_empty();
            anyhow::Ok(has_gaps || fetches.is_unfinished(self.id, head)? || fetches.is_behind(self.id, head)?)
        };
        let watches = self.store.watches().all(self.id)?;
        let has_news = |watch| {
            let Watch { due, running, head, .. }: &Watch = watch;
            anyhow::Ok(*due || *running || (depth == Depth::Whole && awaits_more(head)?))
        };
        let news: Vec<bool> = watches.iter().map(has_news).collect::<Result<_>>()?;
        Ok(watches.iter().cloned().zip(news).collect())
    }

    fn targets_of_failures(&self) -> Result<Vec<String>> {
        let mut targets = Vec::new();
        for branch in self.store.commits().branches(self.id)? {
            if self.store.watches().is_a_target(self.id, &branch)? {
                targets.push(branch);
            }
        }
        Ok(targets)
    }

    pub(super) fn commits_to_refresh(&self) -> Result<Vec<(Sha, Freshness)>> {
        let (fetches, since, mut commits) = (self.store.fetches(), self.now - Span::DAY, Vec::new());
        let watched_since = self.store.state().get(self.id, "watched_since")?.unwrap_or(self.now);
        self.store.state().set(self.id, "watched_since", &watched_since)?;
        for branch in self.store.commits().branches(self.id)? {
            for (sha, at) in fetches.unfinished_commits(self.id, &branch, since)?.into_iter().take(BRANCH_COMMITS) {
                // Commits from before the first start that were never fetched are history, and wait their turn.
                if at >= watched_since || fetches.get(self.id, &sha)?.is_some_and(|fetch| fetch.at.is_some()) {
                    commits.push((sha, Freshness::Stored));
                }
            }
        }
        let red = fetches.red_commits(self.id, &self.repo.default_branch, since, RED_COMMITS_RECHECKED)?;
        Ok(commits.into_iter().chain(red.into_iter().map(|sha| (sha, Freshness::Latest))).collect())
    }
}
