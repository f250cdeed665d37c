//! Finds out which pull requests and runs have changed, from a few lists, so that nothing else need be asked for.

use anyhow::Result;

use crate::github::{CommitKind, PullInfo, RunFilter, RunInfo};
use crate::model::{Head, Pull, Source, Span, Time};
use crate::sanitize::clean_text;
use crate::store::{GapScope, Watch};
use crate::sync::context::SyncContext;
use crate::sync::deletions::forget_deleted_runs_between;
use crate::sync::errors::tolerate;
use crate::sync::freshness::{self, OVERLAP, PULLS_CURSOR};
use crate::sync::records::Records;

const RUNS_CURSOR: &str = "runs_read";

pub async fn poll_pulls(c: &SyncContext) -> Result<()> {
    let now = c.now();
    let changed = match c.db(|db| db.store.state().get::<Time>(db.id, PULLS_CURSOR)).await? {
        Some(cursor) => c.api.pulls_changed_since(cursor - OVERLAP).await?,
        None => {
            // Asking for the changes now is what makes the next cycle's question free.
            let (open, changed) = tokio::try_join!(c.api.open_pulls(), c.api.pulls_changed_since(now))?;
            open.into_iter().chain(changed).collect()
        }
    };
    c.db(move |db| {
        db.store.atomically(|| {
            for info in &changed {
                let is_forgotten = info.pull.closed_at.is_some_and(|closed| closed < db.horizon());
                if !is_forgotten || db.watch(info.pull.number)?.is_some() {
                    save_pull(db, info)?;
                }
            }
            db.store.state().set(db.id, PULLS_CURSOR, &now)
        })
    })
    .await
}

pub async fn poll_pulls_once(c: &SyncContext) -> Result<()> {
    c.pass.pulls.get((), poll_pulls(c)).await
}

/// Fetches a pull request as GitHub has it now, and records it.
pub async fn current_pull(c: &SyncContext, pr: u32) -> Result<PullInfo> {
    let info = c.api.pull(pr).await?;
    note_pull(c, &info).await.map(|()| info)
}

pub async fn note_pull(c: &SyncContext, info: &PullInfo) -> Result<()> {
    c.db_with(info, save_pull).await
}

/// New runs show in the list by creation; a re-run of an older one shows only while it is queued or running.
/// Runs are joined to what is on record, so `pulls_and_commits` is awaited before they are.
pub async fn poll_runs(c: &SyncContext, pulls_and_commits: impl Future<Output = Result<()>>) -> Result<()> {
    let now = c.now();
    let earliest = now - c.config().comment.active_for;
    let cursor = c.db(|db| db.store.state().get::<Time>(db.id, RUNS_CURSOR)).await?;
    let since = cursor.map_or(earliest, |cursor| earliest.max(cursor - OVERLAP));
    let lists = async {
        let list = |filter| c.api.recent_runs(filter);
        let (new, running, queued) = tokio::try_join!(
            list(RunFilter::Since(since)),
            list(RunFilter::Status("in_progress")),
            list(RunFilter::Status("queued"))
        )?;
        // The list may end in mid-second.
        let whole_since = new.last().map_or(since, |oldest| oldest.run.at + Span(1));
        Ok(([new, running, queued].concat(), whole_since))
    };
    let (listed, recorded) = tokio::join!(c.read(Source::Runs, Box::pin(lists)), pulls_and_commits);
    let listed = recorded.and(listed)?;
    if let Ok((runs, whole_since)) = &listed {
        tolerate("deleted runs", forget_deleted_runs_between(c, *whole_since, now, runs).await)?;
    }
    c.db(move |db| {
        db.store.atomically(|| {
            // Without the list, no verdict is known to be current.
            let gap = listed.as_ref().err().copied();
            freshness::note_read(db, GapScope::Repo, Source::Runs, gap)?;
            let Ok((runs, _)) = listed else { return Ok(()) };
            runs.iter().try_for_each(|run| note_run(db, run))?;
            db.store.state().set(db.id, RUNS_CURSOR, &now)
        })
    })
    .await
}

/// Records a pull request as it is now, and marks it due if anything about it has changed.
pub fn save_pull(db: &Records, info: &PullInfo) -> Result<()> {
    let (store, id, number) = (db.store, db.id, info.pull.number);
    store.atomically(|| {
        let (known, before) = (db.pull(number)?, db.watch(number)?);
        // An answer can be overtaken by a later one on its way here.
        let known_as_of = before.as_ref().map_or(known.as_ref().and_then(|it| it.closed_at), |it| it.updated_at);
        if known.is_some() && Some(info.updated_at) < known_as_of && info.pull.closed_at.is_none() {
            return Ok(());
        }
        let pull = Pull { title: clean_text(&info.pull.title), body: clean_text(&info.pull.body), ..info.pull.clone() };
        let edited = known.as_ref().is_none_or(|known| *known != Pull { at: known.at, ..pull.clone() });
        if edited {
            let at = known.as_ref().map_or(Some(info.created_at.min(db.now)), |it| it.at.max(Some(db.now)));
            store.pulls().save(id, &Pull { at, ..pull })?;
        }
        if info.pull.closed_at.is_some() {
            note_merged_head(db, info)?;
            return store.watches().remove(id, number);
        }

        let newest = db.newest_head(number)?;
        if newest.as_ref().is_none_or(|head| head.sha != info.head) {
            let at = info.updated_at.min(db.now);
            let at = newest.map_or(at, |head| at.max(head.at + Span(1)));
            let head = Head { pr: number, sha: info.head.clone(), at, base: None, files: None, patch: None };
            store.pulls().save_head(id, &head, false)?;
            freshness::note_news(db, &info.head)?;
        }
        let mut watch = before.clone().unwrap_or_else(|| Watch::new(number, info.head.clone()));
        if watch.head != info.head {
            let Watch { comment, may_have_duplicate, changes, .. } = watch;
            watch = Watch { comment, may_have_duplicate, changes, ..Watch::new(number, info.head.clone()) };
            watch.mark_due();
        }
        watch.detailed &= known.is_some_and(|known| known.target == info.pull.target);
        if edited {
            watch.mark_due();
        }
        (watch.seen_at, watch.updated_at) = (watch.seen_at.max(Some(info.updated_at)), Some(info.updated_at));
        if before.as_ref() == Some(&watch) { Ok(()) } else { store.watches().save(id, &watch) }
    })
}

/// The last push may have started no run, or its runs may be deleted. An earlier one must not pass for what was merged.
pub fn note_merged_head(db: &Records, info: &PullInfo) -> Result<()> {
    let (pr, merged_at) = (info.pull.number, info.pull.closed_at.filter(|_| info.merged));
    let Some((merged_at, earlier)) = merged_at.zip(db.newest_head(pr)?.filter(|head| head.sha != info.head)) else {
        return Ok(());
    };
    let at = (merged_at - Span(1)).max(earlier.at + Span(1));
    db.store.pulls().save_head(
        db.id,
        &Head { pr, sha: info.head.clone(), at, base: None, files: None, patch: None },
        false,
    )
}

/// Marks a run's commit as behind if the run has moved. Runs are joined to pull requests by commit alone.
pub fn note_run(db: &Records, info: &RunInfo) -> Result<()> {
    let (store, id, sha) = (db.store, db.id, &info.run.sha);
    if freshness::has_run(db, info)? {
        return Ok(());
    }
    let mut pulls = store.pulls().with_head(id, sha)?;
    if let Some((pr, base)) = info.queue_entry().filter(|_| pulls.is_empty() && !info.fork) {
        let files = db.newest_head(pr)?.and_then(|head| head.files);
        let entry = Head { pr, sha: sha.clone(), at: info.run.at, base: Some(base), files, patch: None };
        store.pulls().save_head(id, &entry, true)?;
        pulls.push(pr);
    }
    let counts = match db.kind_of(sha)? {
        CommitKind::OnBranch => info.tests_its_commit() && !freshness::was_passed_over(db, info)?,
        CommitKind::Head => !pulls.is_empty(),
    };
    if !counts || !info.is_of_this_repo() {
        return Ok(());
    }
    freshness::note_news(db, sha)?;
    pulls.into_iter().try_for_each(|pr| {
        store.watches().update(id, pr, |watch| {
            if watch.head == *sha || info.queue_entry().is_some() {
                watch.mark_due();
                watch.seen_at = watch.seen_at.max(Some(info.updated_at));
            }
        })
    })
}
