//! Looks where webhooks have pointed.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::commands::{self, Comments};
use super::update::Pass;
use super::webhooks::Event;
use crate::github::Need;
use crate::sync::concurrency::in_parallel;
use crate::sync::{Freshness, tolerate};

/// Whom an event's news bears on.
enum Affects {
    Pulls(Vec<u32>),
    Anyone,
}

impl Pass<'_> {
    pub async fn handle_events(&self, mut events: HashSet<Event>) -> Result<()> {
        let c = &self.c;
        commands::record_start_time(c).await?;
        let comments = if events.remove(&Event::Comments) { Comments::Read } else { Comments::Skip };
        // When the quota is short, commands are all that is worth a request before the next cycle.
        events.retain(|_| c.api.can_afford(Need::Spare));
        // A commit is known as a head or a branch's only once the push has been looked at.
        let (commits, others): (Vec<_>, Vec<_>) =
            events.into_iter().partition(|it| matches!(it, Event::Commit(_) | Event::Runs));
        let (mut pulls, mut affects_anyone) = (BTreeSet::new(), false);
        let look = async |event| tolerate("webhook", self.look_at(event).await);
        for events in [others, commits] {
            let looks: Vec<_> = events.into_iter().map(look).collect();
            for affects in in_parallel(looks, || c.width()).await?.into_iter().flatten() {
                match affects {
                    Affects::Pulls(numbers) => pulls.extend(numbers),
                    Affects::Anyone => affects_anyone = true,
                }
            }
        }
        let due: Vec<u32> = pulls.into_iter().collect();
        // The event is gone, and polling may not show its news, so a failure from here on must leave a trace.
        c.db_with(&due, |db, due| due.iter().try_for_each(|pr| db.store.watches().mark_due(db.id, *pr))).await?;
        self.update_due(&due, async { Ok(()) }).await?;
        if affects_anyone {
            self.rejudge().await?;
        }
        self.run_commands(comments).await
    }

    async fn look_at(&self, event: Event) -> Result<Affects> {
        let c = &self.c;
        Ok(match event {
            Event::Pull(pr) => {
                c.current_pull(pr).await?;
                self.verify_comment(pr);
                Affects::Pulls(vec![pr])
            }
            Event::Commit(sha) => {
                if c.db_with(&sha, |db, sha| db.store.commits().get(db.id, sha, None)).await?.is_some() {
                    return c.collect_commit(&sha, Freshness::Latest).await.map(|()| Affects::Anyone);
                }
                let pulls = || c.db_with(&sha, |db, sha| db.store.pulls().with_head(db.id, sha));
                // The delivery about the push may be late or lost.
                if pulls().await?.is_empty() {
                    c.poll_pulls_once().await?;
                }
                Affects::Pulls(pulls().await?)
            }
            Event::Branch(branch) => {
                if c.db_with(&branch, |db, branch| db.store.commits().has_branch(db.id, branch)).await? {
                    c.list_branch(&branch).await?;
                }
                Affects::Pulls(Vec::new())
            }
            Event::Runs => {
                c.poll_runs(async { Ok(()) }).await?;
                let watches = c.db(|db| db.store.watches().all(db.id)).await?;
                Affects::Pulls(watches.iter().filter(|it| it.due && self.may_be_active(it)).map(|it| it.pr).collect())
            }
            Event::Issues => c.poll_issues().await.map(|()| Affects::Anyone)?,
            Event::Comments => Affects::Pulls(Vec::new()),
        })
    }
}
