//! The part of a cycle that looks where webhooks have pointed.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Scope;
use super::collect::{Freshness, tolerate};
use super::cycle::Cycle;
use super::webhooks::Event;
use crate::github::Need;

impl Cycle<'_> {
    /// Lets webhooks in during a long cycle.
    pub(super) async fn interrupt(&mut self) -> Result<()> {
        if self.scope != Scope::Everything || !self.bot.events.has(self.c.repo.name.as_str()) {
            return Ok(());
        }
        Box::pin(Cycle::new(self.bot, self.c, Scope::Events, self.summary).handle_events()).await
    }

    pub(super) async fn handle_events(&mut self) -> Result<()> {
        let c = self.c;
        let events = self.bot.events.take(c.repo.name.as_str());
        let (mut pulls, mut news_from_elsewhere) = (BTreeSet::new(), false);
        // When the quota is short, commands are all that is worth a request before the next cycle.
        for event in events.iter().filter(|_| c.api.can_afford(Need::Spare)) {
            news_from_elsewhere |= tolerate("webhook", self.follow(event, &mut pulls).await)?.unwrap_or(false);
        }
        let mut due = Vec::new();
        for watch in pulls.iter().filter_map(|pr| c.store.watches().get(c.id, *pr).transpose()) {
            let watch = watch?;
            // The event is gone, and polling may not show its news, so a failure from here on must leave a trace.
            c.store.watches().mark_due(c.id, watch.pr)?;
            c.expect_news(&watch.head);
            due.push(watch.pr);
        }
        self.outstanding.extend(&due);
        self.update_pulls(&due).await?;
        if news_from_elsewhere {
            self.rejudge().await?;
        }
        self.run_commands(events.contains(&Event::Comments)).await
    }

    /// Adds the pull requests that an event is about. Returns whether it may bear on others too.
    async fn follow(&mut self, event: &Event, pulls: &mut BTreeSet<u32>) -> Result<bool> {
        let c = self.c;
        match event {
            Event::Pull(pr) => {
                c.note_pull(&c.api.pull(*pr).await?)?;
                self.to_verify.insert(*pr);
                pulls.insert(*pr);
            }
            Event::Commit(sha) => {
                c.expect_news(sha);
                let of = c.store.pulls().with_head(c.id, sha)?;
                if c.store.commits().get(c.id, sha, None)?.is_some() {
                    return c.collect_commit(sha, Freshness::Latest).await;
                } else if of.is_empty() {
                    // The delivery about the push may be late or lost.
                    c.poll_pulls().await?;
                }
                pulls.extend(c.store.pulls().with_head(c.id, sha)?);
            }
            Event::Branch(branch) if c.store.commits().has_branch(c.id, branch)? => c.list_branch(branch).await?,
            Event::Runs => {
                c.poll_runs().await?;
                pulls.extend(
                    c.store.watches().all(c.id)?.iter().filter(|it| it.due && self.may_be_active(it)).map(|it| it.pr),
                );
            }
            Event::Issues => return c.poll_issues().await.map(|()| true),
            Event::Branch(_) | Event::Comments => {}
        }
        Ok(false)
    }
}
