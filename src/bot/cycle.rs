//! One repository's turn: what is done in which order, and what gives way when the quota runs short.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;

use super::collect::{Collector, Freshness, is_out_of_quota, tolerate};
use super::publish::Publisher;
use super::{Bot, Scope, Summary};
use crate::github::Need;
use crate::model::{Span, Status, Time};
use crate::query::replay;
use crate::store::Watch;

/// Pull requests are collected this many at a time before they are published, so that an outage shows as one.
const BATCH: usize = 25;
/// What publishing one pull request may cost.
const PUBLISH_REQUESTS: i64 = 5;
/// History fetched before the first verdicts, so that a small repository's first comments are already right.
const FIRST_HISTORY_REQUESTS: u64 = 300;
/// History fetched in one cycle, so that the next one is not late.
const HISTORY_REQUESTS: u64 = 1_500;
const BRANCH_COMMITS: usize = 40;
const RED_COMMITS_RECHECKED: u32 = 5;

pub struct Cycle<'a> {
    pub(super) bot: &'a Bot,
    pub(super) c: &'a Collector<'a>,
    pub(super) scope: Scope,
    pub(super) summary: &'a mut Summary,
    /// Active pull requests that need serving and have not had it.
    pub(super) outstanding: BTreeSet<u32>,
    /// Those to be looked at closely: their comments may have been deleted.
    pub(super) to_verify: BTreeSet<u32>,
    has_first_history: bool,
}

impl<'a> Cycle<'a> {
    pub fn new(bot: &'a Bot, c: &'a Collector<'a>, scope: Scope, summary: &'a mut Summary) -> Self {
        Self {
            bot,
            c,
            scope,
            summary,
            outstanding: BTreeSet::new(),
            to_verify: BTreeSet::new(),
            has_first_history: false,
        }
    }

    pub fn unserved(&self) -> usize {
        self.outstanding.len()
    }

    pub async fn run(&mut self) -> Result<()> {
        let c = self.c;
        super::commands::record_start_time(c).await?;
        match self.scope {
            Scope::Events => return self.handle_events().await,
            Scope::Running if !c.api.can_afford(Need::Spare) => return self.run_commands(true).await,
            _ => {}
        }
        c.poll_pulls().await?;
        tolerate("commits", c.list_branch(&c.repo.default_branch).await)?;
        c.poll_runs().await?;
        tolerate("issues", c.poll_issues().await)?;

        let mut watches = c.store.watches().all(c.id)?;
        watches.sort_by_key(|watch| Reverse((watch.seen_at, watch.pr)));
        let (mut due, mut quiet) = (Vec::new(), Vec::new());
        for watch in watches {
            let unfinished = watch.running || self.scope == Scope::Everything && self.awaits_more(&watch)?;
            if (watch.due || unfinished) && self.may_be_active(&watch) { due.push(watch.pr) } else { quiet.push(watch) }
        }
        self.outstanding.extend(&due);
        self.update_pulls(&due).await?;
        self.run_commands(true).await?;
        if self.scope == Scope::Running {
            return Ok(());
        }

        // The rest can wait for another cycle, so a lack of quota is no failure here.
        let rest = async {
            self.refresh_branches().await?;
            self.rejudge().await?;
            self.update_pulls(&self.rechecks(quiet, due.len())?).await?;
            if self.fill_history(HISTORY_REQUESTS).await? {
                self.rejudge().await?;
            }
            // Judging again may have called for automatic retries.
            if c.config.retry.auto { self.run_commands(false).await } else { Ok(()) }
        };
        match rest.await {
            Err(error) if is_out_of_quota(&error) && self.outstanding.is_empty() => Ok(()),
            result => result,
        }
    }

    fn awaits_more(&self, watch: &Watch) -> Result<bool> {
        let Collector { store, id, .. } = self.c;
        Ok(store.fetches().is_unfinished(*id, &watch.head)? || store.fetches().is_behind(*id, &watch.head)?)
    }

    pub(super) fn may_be_active(&self, watch: &Watch) -> bool {
        Some(watch.seen_at).max(watch.active_at) >= Some(self.c.now() - self.c.config.comment.active_for)
    }

    /// Collects and publishes pull requests, in the order given.
    pub(super) async fn update_pulls(&mut self, pulls: &[u32]) -> Result<()> {
        let c = self.c;
        for batch in pulls.chunks(BATCH) {
            let (mut collected, mut failed, mut stop) = (Vec::new(), Vec::new(), None);
            for pr in batch {
                c.api.set_need(Need::Leaving(PUBLISH_REQUESTS * (collected.len() as i64 + 5)));
                match tolerate(format_args!("{}#{pr}", c.repo.name), c.collect_pull(*pr).await) {
                    Ok(Some(())) => collected.push(*pr),
                    Ok(None) => failed.push(*pr),
                    Err(error) => {
                        stop = Some(error);
                        break;
                    }
                }
                c.api.set_need(Need::Now);
                self.interrupt().await?;
            }
            c.api.set_need(Need::Now);
            if stop.is_none()
                && self.scope == Scope::Everything
                && !std::mem::replace(&mut self.has_first_history, true)
            {
                stop = self.prepare_first_verdicts().await.err().filter(|error| !is_out_of_quota(error));
            }
            if let Some(error) = stop.take_if(|error| !is_out_of_quota(error)) {
                return Err(error);
            }
            self.publish(&collected, true).await?;
            if let Some(error) = stop {
                self.publish_as_behind(&self.outstanding.iter().rev().copied().collect::<Vec<_>>()).await?;
                return Err(error);
            }
            self.publish_as_behind(&failed).await?;
        }
        Ok(())
    }

    async fn prepare_first_verdicts(&mut self) -> Result<()> {
        self.refresh_branches().await?;
        if self.c.coverage()?.from > self.c.now() - self.c.config.poll.history {
            self.fill_history(FIRST_HISTORY_REQUESTS).await?;
        }
        Ok(())
    }

    /// `fresh` says that they have just been collected.
    async fn publish(&mut self, pulls: &[u32], fresh: bool) -> Result<()> {
        if pulls.is_empty() {
            return Ok(());
        }
        let mut publisher = Publisher::new(self.bot, self.c, self.scope)?;
        for &pr in pulls {
            let verify = fresh && (self.to_verify.remove(&pr) || self.scope == Scope::Everything);
            let published = publisher.publish(pr, fresh, verify).await;
            if published.is_err() {
                self.outstanding.insert(pr);
            }
            if let Some(wrote) = tolerate(format_args!("{}#{pr}", self.c.repo.name), published)? {
                self.summary.written += usize::from(wrote);
                self.summary.served += usize::from(fresh && self.outstanding.remove(&pr));
            }
        }
        Ok(())
    }

    /// Makes the comments of pull requests that could not be collected say that they are behind.
    async fn publish_as_behind(&mut self, pulls: &[u32]) -> Result<()> {
        let mut commented = Vec::new();
        for watch in pulls.iter().filter_map(|pr| self.c.store.watches().get(self.c.id, *pr).transpose()) {
            let watch = watch?;
            if self.outstanding.contains(&watch.pr) && watch.comment.is_some() {
                self.c.store.fetches().note_stale(self.c.id, &watch.head)?;
                commented.push(watch.pr);
            }
        }
        self.publish(&commented, false).await
    }

    /// Judges again, from the store alone, the active pull requests that news from elsewhere may bear on.
    pub(super) async fn rejudge(&mut self) -> Result<()> {
        let watches = self.c.store.watches().all(self.c.id)?;
        let is_ready = |watch: &&Watch| !watch.due && watch.active_at.is_some() && self.may_be_active(watch);
        self.publish(&watches.iter().filter(is_ready).map(|watch| watch.pr).collect::<Vec<_>>(), false).await
    }

    /// Branch commits that are new or were last seen running, and a few red ones that may have been re-run.
    async fn refresh_branches(&self) -> Result<()> {
        let c = self.c;
        let need = c.api.set_need(Need::Leaving(PUBLISH_REQUESTS * BATCH as i64));
        let refresh = async {
            let since = c.now() - Span::DAY;
            let watched_since = c.store.state().get::<Time>(c.id, "watched_since")?.unwrap_or(c.now());
            c.store.state().set(c.id, "watched_since", &watched_since)?;
            for branch in c.store.commits().branches(c.id)? {
                if c.store.watches().is_a_target(c.id, &branch)? {
                    tolerate("commits", c.list_branch(&branch).await)?;
                }
                // Commits from before the first start that were never fetched are history, and wait their turn.
                for (sha, at) in
                    c.store.fetches().unfinished_commits(c.id, &branch, since)?.into_iter().take(BRANCH_COMMITS)
                {
                    if at >= watched_since || c.store.fetches().get(c.id, &sha)?.is_some_and(|fetch| fetch.at > Time(0))
                    {
                        tolerate(&sha, c.collect_commit(&sha, Freshness::Stored).await)?;
                    }
                }
            }
            for sha in c.store.fetches().red_commits(c.id, &c.repo.default_branch, since, RED_COMMITS_RECHECKED)? {
                tolerate(&sha, c.collect_commit(&sha, Freshness::Latest).await)?;
            }
            anyhow::Ok(())
        };
        let result = refresh.await;
        c.api.set_need(need);
        result
    }

    /// No list shows a re-run that began and ended between two cycles, another CI system's result, or a deleted
    /// comment. So quiet pull requests are looked at in turn: red and recent ones more often.
    fn rechecks(&self, quiet: Vec<Watch>, due: usize) -> Result<Vec<u32>> {
        let (now, most) = (self.c.now(), self.c.config.poll.rechecks);
        let (mut known, unknown): (Vec<Watch>, Vec<Watch>) =
            quiet.into_iter().partition(|watch| watch.active_at.is_some());
        known.sort_by_key(|watch| {
            let weight = match (self.may_be_active(watch), watch.status) {
                (false, _) => 1,
                (true, Some(Status::Passed)) => 4,
                (true, _) => 12,
            };
            Reverse(((now - watch.checked_at).0 + 1) * weight)
        });
        known.truncate(most.saturating_sub(due / 2).max(most / 4));
        // One that was never collected costs quota, so each cycle takes only one.
        let newcomer = unknown.first().filter(|_| most > 0 && self.c.api.can_afford(Need::Spare));
        Ok(known.iter().chain(newcomer).map(|watch| watch.pr).collect())
    }

    /// Returns whether it fetched anything.
    async fn fill_history(&mut self, requests: u64) -> Result<bool> {
        let c = self.c;
        let first = c.api.counters().requests;
        while c.api.can_afford(Need::Spare) && c.config.poll.history > Span(0) {
            let within_budget = || c.api.counters().requests < first + requests && c.api.can_afford(Need::Spare);
            let start = c.api.counters().requests;
            // It makes way for webhooks, but only after some progress, since it must find its place again.
            let makes_way = || self.bot.events.has(c.repo.name.as_str()) && c.api.counters().requests > start + 20;
            let filled = c.fill_history(c.now() - c.config.poll.history, &|_| within_budget() && !makes_way()).await;
            if tolerate("history", filled)?.unwrap_or(true) || !within_budget() {
                break;
            }
            self.interrupt().await?;
        }
        Ok(c.api.counters().requests > first)
    }

    /// Carries out commands and retries, and then brings up to date the comments that they touched.
    pub(super) async fn run_commands(&mut self, read_comments: bool) -> Result<()> {
        let touched = super::commands::run_commands(self.c, read_comments).await?;
        self.to_verify.extend(&touched);
        self.update_pulls(&touched).await
    }
}

/// What needs no network: learning, roll-ups for the pages, and forgetting what is old.
pub fn maintain(c: &Collector) -> Result<()> {
    let (store, now, retention) = (c.store, c.now(), &c.config.retention);
    // While history is still arriving, all that is learnt would have to be learnt again.
    if c.coverage()?.from <= now - c.config.poll.history + Span::MINUTE {
        replay::learn_some(store, c.id, c.settings(), now)?;
    }
    if store.state().get::<Time>(c.id, "pruned")?.is_none_or(|last| now - last >= Span::DAY) {
        store.retention().forget_before(c.id, now - retention.logs, now - retention.history.0, now)?;
        store.state().set(c.id, "pruned", &now)?;
    }
    crate::query::rollup::refresh_if_due(store, c.id, c.settings(), now, c.coverage()?.from)
}
