//! Forgets the runs that GitHub no longer has. No list of changes shows a deletion, so the stored runs are compared
//! with lists that should hold them, and each that is missing is asked for.

use std::collections::HashSet;

use anyhow::Result;

use super::context::SyncContext;
use super::freshness;
use super::records::Records;
use crate::github::{Need, RunInfo, RunWindow};
use crate::http::optional;
use crate::model::{Sha, Source, Span, Time};

/// GitHub lets older runs expire, and those stay history here.
const KEPT_BY_GITHUB: Span = Span::DAY.times(90);
/// Asked for at one time. The rest are met again.
const MOST_ASKED: usize = 20;
const AUDIT_KEY: &str = "runs_audited";
const AUDIT_EVERY: Span = Span::HOUR;
const AUDITED_RUNS: u32 = 500;

/// `listed` are all the runs that GitHub lists on the commit.
pub async fn forget_deleted_runs_on(c: &SyncContext, sha: &Sha, listed: &HashSet<i64>) -> Result<()> {
    let stored = c.db_with(sha, |db, sha| db.store.retention().runs_on(db.id, sha, db.now - KEPT_BY_GITHUB)).await?;
    forget_if_deleted(c, stored.into_iter().filter(|run| !listed.contains(run)).map(|run| (sha.clone(), run)).collect())
        .await
}

/// `listed` are all the runs created between two times.
pub async fn forget_deleted_runs_between(c: &SyncContext, first: Time, last: Time, listed: &[RunInfo]) -> Result<()> {
    let listed: HashSet<i64> = listed.iter().map(|info| info.run.id).collect();
    let most = (listed.len() + MOST_ASKED) as u32;
    let stored =
        c.db(move |db| db.store.retention().runs_between(db.id, first.max(db.now - KEPT_BY_GITHUB), last, most));
    let missing = stored.await?.into_iter().filter(|(_, run, _)| !listed.contains(run));
    forget_if_deleted(c, missing.map(|(sha, run, _)| (sha, run)).collect()).await
}

/// Once an hour, from spare quota, looks for deletions among the next older runs, and starts over at the end.
pub async fn audit_runs(c: &SyncContext) -> Result<()> {
    let now = c.now();
    let state = c.db(|db| db.store.state().get::<(Time, Option<Time>)>(db.id, AUDIT_KEY)).await?;
    let Some((_, reached)) = state.filter(|(at, _)| now - *at >= AUDIT_EVERY && c.api.can_afford(Need::Spare)) else {
        return if state.is_some() { Ok(()) } else { note_audit(c, None).await };
    };
    let last = reached.unwrap_or(now);
    let stored =
        c.db(move |db| db.store.retention().runs_between(db.id, now - KEPT_BY_GITHUB, last, AUDITED_RUNS)).await?;
    let Some(mut first) = stored.last().map(|(.., at)| *at) else { return note_audit(c, None).await };
    let mut is_at_the_end = stored.len() < AUDITED_RUNS as usize;
    loop {
        match c.read(Source::Runs, c.api.runs_between(first, last)).await? {
            Ok(RunWindow::Runs(listed)) => break forget_deleted_runs_between(c, first, last, &listed).await?,
            Ok(RunWindow::TooMany(_)) => (first, is_at_the_end) = (last - Span((last - first).0 / 2), false),
            Err(_) => return Ok(()),
        }
    }
    note_audit(c, (!is_at_the_end).then_some(first - Span(1))).await
}

async fn note_audit(c: &SyncContext, reached: Option<Time>) -> Result<()> {
    c.db(move |db| db.store.state().set(db.id, AUDIT_KEY, &(db.now, reached))).await
}

/// A list can leave out what is still there.
async fn forget_if_deleted(c: &SyncContext, missing: Vec<(Sha, i64)>) -> Result<()> {
    for (sha, run) in missing.into_iter().take(MOST_ASKED) {
        if optional(c.api.run(run).await)?.is_none() {
            let _only_one = c.repository.job_locks.lock(&sha).await;
            let forget = move |db: &Records, sha: &Sha| {
                db.store.retention().forget_run(db.id, sha, run)?;
                freshness::note_changed(db, sha)?;
                // One that has moved on needs no collecting, and would not be judged again until it had been.
                for pr in db.store.pulls().with_head(db.id, sha)? {
                    if db.watch(pr)?.is_some_and(|watch| watch.head == *sha) {
                        db.store.watches().mark_due(db.id, pr)?;
                    }
                }
                Ok(())
            };
            c.db_with(&sha, move |db, sha| db.store.atomically(|| forget(db, sha))).await?;
        }
    }
    Ok(())
}
