//! Looks where webhooks have pointed.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::commands::{self, Comments};
use super::update::Pass;
use super::webhooks::Event;
use crate::github::Need;
use crate::sync::concurrency::in_parallel;
use crate::sync::{self, Freshness, Records, tolerate};

/// Whom an event's news bears on.
enum Affects {
    Pulls(Vec<u32>),
    Anyone,
}

pub async fn handle_events(pass: &Pass<'_>, mut events: HashSet<Event>) -> Result<()> {
    let c = &pass.c;
    commands::record_start_time(c).await?;
    let comments = if events.remove(&Event::Comments) { Comments::Read } else { Comments::Skip };
    // The events will be gone, and polling may not show their news, so a failure from here on must leave a trace.
    let named = c.db_with(&events, mark_named_pulls_due).await?;
    let can_fetch = c.api.can_afford(Need::Spare);
    if !can_fetch {
        // Until the next cycle, only commands and what may take back a passed check are worth a request.
        let has_passed_check =
            c.db(|db| Ok(db.store.watches().all(db.id)?.iter().any(|it| it.has_passed_check))).await?;
        events.retain(|event| has_passed_check && *event == Event::Issues);
        pass.defer(&named).await?;
    }
    // A commit is known as a head or a branch's only once the push has been looked at.
    let (commits, others): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|it| matches!(it, Event::Commit(_) | Event::Runs));
    let (mut pulls, mut affects_anyone) = (BTreeSet::new(), false);
    let look = async |event| tolerate("webhook", look_at(pass, event).await);
    for events in [others, commits] {
        let looks: Vec<_> = events.into_iter().map(look).collect();
        for affects in in_parallel(looks, || c.width()).await?.into_iter().flatten() {
            match affects {
                Affects::Pulls(numbers) => pulls.extend(numbers),
                Affects::Anyone => affects_anyone = true,
            }
        }
    }
    pulls.extend(named.into_iter().filter(|_| can_fetch));
    let due: Vec<u32> = pulls.into_iter().collect();
    c.db_with(&due, |db, due| due.iter().try_for_each(|pr| db.store.watches().mark_due(db.id, *pr))).await?;
    pass.update_due(&due, async { Ok(()) }).await?;
    if affects_anyone {
        pass.rejudge().await?;
    }
    pass.run_commands(comments).await
}

fn mark_named_pulls_due(db: &Records, events: &HashSet<Event>) -> Result<Vec<u32>> {
    let mut pulls = BTreeSet::new();
    for event in events {
        match event {
            Event::Pull(pr) => drop(pulls.insert(*pr)),
            Event::Commit(sha) => {
                for pr in db.store.pulls().with_head(db.id, sha)? {
                    pulls.extend(db.watch(pr)?.filter(|watch| watch.head == *sha).map(|_| pr));
                }
            }
            _ => {}
        }
    }
    pulls.iter().try_for_each(|pr| db.store.watches().mark_due(db.id, *pr)).map(|()| Vec::from_iter(pulls))
}

async fn look_at(pass: &Pass<'_>, event: Event) -> Result<Affects> {
    let c = &pass.c;
    Ok(match event {
        Event::Pull(pr) => {
            sync::current_pull(c, pr).await?;
            pass.verify_comment(pr);
            Affects::Pulls(vec![pr])
        }
        Event::Commit(sha) => {
            if c.db_with(&sha, |db, sha| db.store.commits().get(db.id, sha, None)).await?.is_some() {
                return sync::collect_commit(c, &sha, Freshness::Latest).await.map(|()| Affects::Anyone);
            }
            let pulls = || c.db_with(&sha, |db, sha| db.store.pulls().with_head(db.id, sha));
            // The delivery about the push may be late or lost.
            if pulls().await?.is_empty() {
                sync::poll_pulls_once(c).await?;
            }
            Affects::Pulls(pulls().await?)
        }
        Event::Branch(branch) => {
            if c.db_with(&branch, |db, branch| db.store.commits().has_branch(db.id, branch)).await? {
                sync::list_branch(c, &branch).await?;
            }
            Affects::Pulls(Vec::new())
        }
        Event::Runs => {
            sync::poll_runs(c, async { Ok(()) }).await?;
            let watches = c.db(|db| db.store.watches().all(db.id)).await?;
            Affects::Pulls(watches.iter().filter(|it| it.due && pass.is_followed(it)).map(|it| it.pr).collect())
        }
        Event::Issues => sync::poll_issues(c).await.map(|()| Affects::Anyone)?,
        Event::Comments => Affects::Pulls(Vec::new()),
    })
}
