//! Fetches all that one pull request's verdict needs: its head, its rules, the pull requests under it and its baseline.

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::baseline::{Forecast, Unexplained, collect_baselines};
use super::corrections::restore_corrections_if_new;
use super::head::collect_head;
use super::shared_head::tell_runs_apart;
use super::stack::collect_stack;
use crate::model::{Head, Sha, Source};
use crate::store::GapScope;
use crate::sync::commit::collect::collect_commit;
use crate::sync::context::SyncContext;
use crate::sync::freshness::{self, Freshness};
use crate::sync::lists::branches::{list_branch, read_rules};
use crate::sync::records::Records;

/// The pull request must have been noted. Returns the failures that more of the past might explain.
pub fn collect_pull(c: &SyncContext, pr: u32) -> BoxFuture<'_, Result<Vec<Unexplained>>> {
    collect_pull_with(c, pr, None)
}

pub fn collect_pull_with(
    c: &SyncContext,
    pr: u32,
    forecast: Option<Forecast>,
) -> BoxFuture<'_, Result<Vec<Unexplained>>> {
    Box::pin(async move {
        let Some(pull) = c.db(move |db| db.pull(pr)).await? else { return Ok(Vec::new()) };
        let rules =
            async { if pull.is_ghstack() { Ok(()) } else { read_rules(c, pull.ruling_branch()).await.map(drop) } };
        let (head, rules) = tokio::join!(collect_head(c, &pull), rules);
        let Some(head) = rules.and(head)? else { return Ok(Vec::new()) };
        tell_runs_apart(c, &head.sha).await?;
        let mut commits = vec![head.sha.clone()];
        if let Some(entry) = c.db(move |db| queue_entry_with_files(db, &head)).await? {
            collect_commit(c, &entry, Freshness::Stored).await?;
            commits.push(entry);
        }
        if !c.db(move |db| needs_baseline(db, &commits)).await? {
            return Ok(Vec::new());
        }
        let branches = async {
            let trunk = collect_stack(c, &pull).await?;
            // First, since the commits that both have stay the default branch's.
            list_branch(c, &c.repo.default_branch).await?;
            list_branch(c, &trunk).await.map(|()| trunk)
        };
        let (trunk, ()) = tokio::try_join!(branches, restore_corrections_if_new(c, pr))?;
        collect_baselines(c, pr, &trunk, forecast).await
    })
}

/// The entry may have been seen before the head's files were.
fn queue_entry_with_files(db: &Records, head: &Head) -> Result<Option<Sha>> {
    let Some(entry) = db.queue_entry(head)? else { return Ok(None) };
    if entry.files != head.files {
        db.store.pulls().save_head(db.id, &Head { files: head.files.clone(), ..entry.clone() }, true)?;
    }
    Ok(Some(entry.sha))
}

/// If none is needed, none is missing.
fn needs_baseline(db: &Records, commits: &[Sha]) -> Result<bool> {
    for sha in commits {
        if !db.store.jobs().unsuccessful_on(db.id, sha)?.is_empty() {
            return Ok(true);
        }
    }
    let clear = |sha| freshness::note_read(db, GapScope::Commit(sha), Source::Baseline, None);
    commits.iter().try_for_each(clear).map(|()| false)
}
