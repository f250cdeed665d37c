//! Comes back to the builds of other CI systems that could not be read at the first try.

use anyhow::Result;

use super::concurrency::in_parallel;
use super::context::SyncContext;
use super::errors::tolerate;
use super::freshness::{self, Freshness};
use crate::github::Need;
use crate::model::Sha;
use crate::store::Watch;
use crate::sync::commit::build_record::unsuccessful_by_build;
use crate::sync::commit::collect::collect_commit;

/// Brings a commit's builds up to date, if any system is configured.
pub async fn collect_builds(c: &SyncContext, sha: &Sha) -> Result<()> {
    if c.repository.connection.sites.is_empty() {
        return Ok(());
    }
    c.fetched.expect_news(sha);
    collect_commit(c, sha, Freshness::Latest).await
}

/// The open pull requests on which what was put off in this pass may bear.
pub async fn take_put_off(c: &SyncContext) -> Result<Vec<Watch>> {
    let commits = c.pass.put_off.take();
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    commits.iter().for_each(|sha| c.fetched.expect_news(sha));
    c.db(move |db| {
        let mut watches = Vec::new();
        for watch in db.store.watches().all(db.id)? {
            let has_failed = unsuccessful_by_build(db, &watch.head)?.iter().any(|jobs| !jobs.is_empty());
            watches.extend((has_failed || commits.contains(&watch.head)).then_some(watch));
        }
        Ok(watches)
    })
    .await
}

/// No list of GitHub's shows that a system is back, or that a build on the branch has ended.
pub async fn retry_unread_builds(c: &SyncContext) -> Result<()> {
    if c.repository.connection.sites.is_empty() || !c.api.can_afford(Need::Spare) {
        return Ok(());
    }
    let (due, c) = (c.db(freshness::commits_with_builds_due).await?, c.with_need(Need::Spare));
    let fetch = async |sha: Sha| tolerate(&sha, collect_commit(&c, &sha, Freshness::Stored).await);
    in_parallel(due.into_iter().map(fetch).collect(), || c.width()).await.map(drop)
}
