//! One repository's cycle: what is done in which order, and what gives way when the quota runs short.

use std::cmp::Reverse;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::commands::{self, Comments};
use super::update::{Depth, Pass};
use crate::github::{Need, Quota};
use crate::model::{Sha, Span, Status, Time};
use crate::query::{replay, rollup};
use crate::store::{Horizons, Watch};
use crate::sync::concurrency::in_parallel;
use crate::sync::{self, Records, SyncContext, freshness, is_out_of_quota, tolerate};

/// History fetched in one cycle, so that the next one is not late.
const HISTORY_REQUESTS: u64 = 1_500;
/// What refreshing the branches leaves of the quota, for publishing.
const LEFT_BY_BRANCHES: i64 = 125;

/// How a repository's last whole cycle went, for the overview page. One that could not poll does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastCycle {
    pub at: Time,
    pub quota: Option<Quota>,
    pub unserved: usize,
}

impl LastCycle {
    pub const KEY: &str = "last_cycle";
}

pub async fn whole_cycle(pass: &Pass<'_>) -> Result<()> {
    let (due, quiet) = poll(pass, Depth::Whole).await?;
    pass.update_due(&due, refresh_branches(pass)).await?;
    pass.run_commands(Comments::Read).await?;
    // The rest can wait for another cycle, so a lack of quota is no failure here.
    let rest = async {
        pass.rejudge().await?;
        pass.recheck(&rechecks(pass, quiet, due.len())).await?;
        let before = pass.c.requests();
        pass.catch_up_with_ci().await?;
        fill_history(pass).await?;
        sync::retry_unread_builds(&pass.c).await?;
        Box::pin(sync::fetch_passing_logs(&pass.c)).await?;
        tolerate("deleted runs", Box::pin(sync::audit_runs(&pass.c)).await)?;
        if pass.c.requests() > before {
            pass.rejudge().await?;
        }
        Box::pin(sync::sample_passing_jobs(&pass.c, pass.c.config().flakes.passing_logs)).await?;
        // Judging again may have called for automatic retries.
        if pass.c.config().retry.auto { pass.run_commands(Comments::Skip).await } else { Ok(()) }
    };
    match rest.await {
        Err(error) if is_out_of_quota(&error) && pass.summary().unserved == 0 => Ok(()),
        result => result,
    }
}

/// Between cycles: pull requests with news or with jobs running, and commands.
pub async fn refresh(pass: &Pass<'_>) -> Result<()> {
    if pass.c.api.can_afford(Need::Spare) {
        let (due, _) = poll(pass, Depth::Quick).await?;
        pass.update_due(&due, async { Ok(()) }).await?;
    }
    pass.rejudge_lapsed().await?;
    pass.run_commands(Comments::Read).await?;
    pass.catch_up_with_ci().await
}

/// Reads what has changed. Gives the pull requests to update, the latest active first, and the quiet ones.
async fn poll(pass: &Pass<'_>, depth: Depth) -> Result<(Vec<u32>, Vec<Watch>)> {
    let c = &pass.c;
    let commits = async { tolerate("commits", sync::list_branch(c, &c.repo.default_branch).await) };
    let pulls_and_commits = async { tokio::try_join!(sync::poll_pulls(c), commits).map(drop) };
    // The start is recorded first, since a first cycle may be long or may fail, and later commands count.
    commands::record_start_time(c).await?;
    let began = c.now();
    tokio::try_join!(sync::poll_runs(c, Box::pin(pulls_and_commits)), Box::pin(sync::poll_issues(c)))?;
    c.db(move |db| freshness::note_polled(db.store, db.id, db.config(), began)).await?;
    let with_news = move |db: &Records| {
        let has_news = |watch: &Watch| {
            anyhow::Ok(freshness::has_news(watch) || (depth == Depth::Whole && freshness::awaits_data(db, watch)?))
        };
        db.store.watches().all(db.id)?.into_iter().map(|watch| has_news(&watch).map(|news| (watch, news))).collect()
    };
    let mut watches: Vec<(Watch, bool)> = c.query(with_news).await?;
    watches.sort_by_key(|(watch, _)| Reverse((watch.seen_at, watch.pr)));
    let (due, quiet): (Vec<_>, Vec<_>) =
        watches.into_iter().partition(|(watch, news)| *news && pass.is_followed(watch));
    Ok((due.into_iter().map(|it| it.0.pr).collect(), quiet.into_iter().map(|it| it.0).collect()))
}

async fn refresh_branches(pass: &Pass<'_>) -> Result<()> {
    let c = pass.c.with_need(Need::Leaving(LEFT_BY_BRANCHES));
    for branch in c.db(targets_of_failures).await? {
        tolerate("commits", sync::list_branch(&c, &branch).await)?;
    }
    let fetch = async |sha: Sha, freshness| tolerate(&sha, sync::collect_commit(&c, &sha, freshness).await);
    let commits = c.db(freshness::commits_to_refresh).await?;
    let fetches: Vec<_> = commits.into_iter().map(|(sha, freshness)| fetch(sha, freshness)).collect();
    in_parallel(fetches, || c.width()).await.map(drop)
}

/// No list shows a re-run that began and ended between two cycles, another CI system's result, or a deleted
/// comment. So quiet pull requests are looked at in turn: red and recent ones more often.
fn rechecks(pass: &Pass<'_>, quiet: Vec<Watch>, due: usize) -> Vec<u32> {
    let (now, most) = (pass.c.now(), pass.c.config().poll.rechecks);
    let (mut known, unknown): (Vec<Watch>, Vec<Watch>) = quiet.into_iter().partition(|watch| watch.active_at.is_some());
    known.sort_by_key(|watch| {
        let weight = match (freshness::may_be_active(watch, pass.active_since()), watch.status) {
            (false, _) => 1,
            (true, Some(Status::Passed)) => 4,
            (true, _) => 12,
        };
        watch.checked_at.map(|at| Reverse(((now - at).0 + 1) * weight))
    });
    known.truncate(most.saturating_sub(due / 2).max(most / 4));
    // One that was never collected costs quota, so each cycle takes only one.
    let newcomer = unknown.first().filter(|_| most > 0 && pass.c.api.can_afford(Need::Spare));
    known.iter().chain(newcomer).map(|watch| watch.pr).collect()
}

async fn fill_history(pass: &Pass<'_>) -> Result<()> {
    let (c, limit) = (&pass.c, pass.c.requests() + HISTORY_REQUESTS);
    let may_go_on = |_| c.requests() < limit && c.api.can_afford(Need::Spare);
    let (now, span) = (c.now(), c.config().poll.history);
    if span > Span(0) && may_go_on(now) {
        tolerate("history", Box::pin(sync::fill_history(c, now - span, &may_go_on)).await)?;
    }
    Ok(())
}

/// What needs no network: learning, forgetting what is old, and roll-ups for the pages. Each is a turn of its own
/// on the store's thread, so that other work gets in between.
pub async fn maintain(c: &SyncContext, unserved: usize) -> Result<()> {
    let quota = c.api.quota();
    c.db(move |db| {
        freshness::polled_at(db)?
            .iter()
            .try_for_each(|at| db.store.state().set(db.id, LastCycle::KEY, &LastCycle { at: *at, quota, unserved }))
    })
    .await?;
    c.db(|db| crate::derive::update_follow_ups(db.store)).await?;
    c.db(|db| {
        // While history is still arriving, all that is learnt would have to be learnt again.
        if sync::has_history(db)? { replay::learn_some(db.store, db.id, db.settings, db.now).map(drop) } else { Ok(()) }
    })
    .await?;
    c.db(|db| {
        let retention = &db.config().retention;
        let horizons =
            Horizons { logs: db.now - retention.logs, history: db.horizon(), keep_imported: retention.keep_imported };
        // Nobody else would do it for a repository that is no longer served.
        for (id, _) in db.store.repos().all()? {
            let patience = Span::DAY.times(if id == db.id { 1 } else { 2 });
            let is_due = db.store.state().get::<Time>(id, "pruned")?.is_none_or(|last| db.now - last >= patience);
            if is_due && (id == db.id || freshness::is_unserved(db, id)?) {
                db.store.state().set(id, "pruned", &db.now)?;
                db.store.retention().forget_before(id, horizons, db.now)?;
            }
        }
        Ok(())
    })
    .await?;
    c.db(|db| {
        crate::derive::update_follow_ups(db.store)?;
        rollup::refresh_if_due(db.store, db.id, db.settings, db.now, sync::stored_coverage(db)?.from)
    })
    .await
}

fn targets_of_failures(db: &Records) -> Result<Vec<String>> {
    let mut targets = Vec::new();
    for branch in db.store.commits().branches(db.id)? {
        if db.store.watches().is_a_target(db.id, &branch)? {
            targets.push(branch);
        }
    }
    Ok(targets)
}
