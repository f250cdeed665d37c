//! The part of a round that looks where webhooks have pointed.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Scope;
use super::collect::{Freshness, tolerate};
use super::inbox::Hint;
use super::round::Round;
use crate::github::Need;

impl Round<'_> {
    /// Lets webhooks in during a long cycle.
    pub(super) async fn interrupt(&mut self) -> Result<()> {
        if self.scope != Scope::Everything || !self.bot.inbox.has(self.c.repo.name.as_str()) {
            return Ok(());
        }
        Box::pin(Round::new(self.bot, self.c, Scope::Hints, self.summary).follow_hints()).await
    }

    pub(super) async fn follow_hints(&mut self) -> Result<()> {
        let c = self.c;
        let hints = self.bot.inbox.take(c.repo.name.as_str());
        let (mut pulls, mut news_from_elsewhere) = (BTreeSet::new(), false);
        // When the quota is short, commands are all that is worth a request before the next cycle.
        for hint in hints.iter().filter(|_| c.api.can_afford(Need::Spare)) {
            news_from_elsewhere |= tolerate("webhook", self.follow(hint, &mut pulls).await)?.unwrap_or(false);
        }
        let mut due = Vec::new();
        for watch in pulls.iter().filter_map(|pr| c.store.watches().get(c.id, *pr).transpose()) {
            let watch = watch?;
            // The hint is gone, and polling may not show its news, so a failure from here on must leave a trace.
            c.store.watches().mark_due(c.id, watch.pr)?;
            c.expect_news(&watch.head);
            due.push(watch.pr);
        }
        self.owed.extend(&due);
        self.serve(&due).await?;
        if news_from_elsewhere {
            self.rejudge().await?;
        }
        self.obey(hints.contains(&Hint::Comments)).await
    }

    /// Adds the pull requests that a hint is about. Returns whether it may bear on others too.
    async fn follow(&mut self, hint: &Hint, pulls: &mut BTreeSet<u32>) -> Result<bool> {
        let c = self.c;
        match hint {
            Hint::Pull(pr) => {
                c.note_pull(&c.api.pull(*pr).await?)?;
                self.suspect.insert(*pr);
                pulls.insert(*pr);
            }
            Hint::Commit(sha) => {
                c.expect_news(sha);
                let of = c.store.pulls().with_head(c.id, sha)?;
                if c.store.commits().get(c.id, sha, None)?.is_some() {
                    return c.collect_commit(sha, Freshness::Latest).await;
                } else if of.is_empty() {
                    // The delivery about the push may be late or lost.
                    c.pulls_feed().await?;
                }
                pulls.extend(c.store.pulls().with_head(c.id, sha)?);
            }
            Hint::Branch(branch) if c.store.commits().has_branch(c.id, branch)? => c.list_branch(branch).await?,
            Hint::Runs => {
                c.runs_feed().await?;
                pulls.extend(
                    c.store.watches().all(c.id)?.iter().filter(|it| it.due && self.may_be_active(it)).map(|it| it.pr),
                );
            }
            Hint::Issues => return c.issues_feed().await.map(|()| true),
            Hint::Branch(_) | Hint::Comments => {}
        }
        Ok(false)
    }
}
