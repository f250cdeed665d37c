//! The pull requests below one in a stack.

use anyhow::Result;

use super::head::collect_head;
use crate::model::{AsOf, Pull};
use crate::sync::concurrency::in_parallel;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::lists::branches::read_rules;
use crate::sync::lists::changes::{current_pull, note_pull};

const MAX_STACK: usize = 20;

/// The pull request that this one is stacked on.
pub async fn pull_below(c: &SyncContext, pull: &Pull) -> Result<Option<Pull>> {
    if pull.target == c.repo.default_branch {
        return Ok(None);
    }
    // Rules that cannot be read leave a gap, or else do not bear on the verdict.
    let _ = read_rules(c, &pull.target).await?;
    let stored = c.db_with(&pull.target, |db, branch| {
        Ok((
            db.store.pulls().may_be_a_layer(db.id, branch, AsOf::Latest)?,
            db.store.pulls().below(db.id, branch, AsOf::Latest)?,
        ))
    });
    let (may_be_a_layer, stored) = stored.await?;
    if !may_be_a_layer || stored.is_some() {
        return Ok(stored);
    }
    let owner = c.repo.name.as_str().split('/').next().unwrap_or_default();
    let listed = c.api.pulls_from(owner, &pull.target).await?;
    let Some(lower) = listed.into_iter().find(|it| it.pull.closed_at.is_none() && !it.pull.fork) else {
        return Ok(None);
    };
    note_pull(c, &lower).await.map(|()| Some(lower.pull))
}

/// Fetches the pull requests below. Returns the branch under them all.
pub async fn collect_stack(c: &SyncContext, pull: &Pull) -> Result<String> {
    if pull.is_ghstack() {
        let below = pull.ghstack_neighbours().1.into_iter().take(MAX_STACK);
        let fetches: Vec<_> = below.map(|number| collect_ghstack_entry(c, number)).collect();
        in_parallel(fetches, || c.width()).await?;
        return Ok(c.repo.default_branch.clone());
    }
    let mut upper = pull.clone();
    for _ in 0..MAX_STACK {
        let Some(lower) = pull_below(c, &upper).await? else { return Ok(upper.target) };
        collect_head(c, &lower).await?;
        upper = lower;
    }
    Ok(c.repo.default_branch.clone())
}

async fn collect_ghstack_entry(c: &SyncContext, number: u32) -> Result<()> {
    // The list is the author's own text, so a number in it may be anything.
    if c.db(move |db| db.pull(number)).await?.is_none() {
        tolerate("ghstack", current_pull(c, number).await)?;
    }
    let Some(lower) = c.db(move |db| db.pull(number)).await? else { return Ok(()) };
    collect_head(c, &lower).await.map(drop)
}
