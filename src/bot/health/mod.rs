//! What the cycle does for the repository as a whole: it follows the default branch's breakages, says when they open
//! and end, narrows their suspects, keeps an issue for each flake, and sends the weekly digest.

mod dry_run;
mod flake_issues;
mod narrow;
mod notices;

use std::sync::Arc;

use anyhow::Result;

pub use self::dry_run::DryRun;
use super::metrics::Metrics;
use super::outlets::Outlets;
use crate::github::Need;
use crate::query::branch::DEPTH;
use crate::sync::{self, SyncContext, is_out_of_quota, tolerate};

/// All of it can wait for another cycle, so a lack of quota is no failure.
pub async fn look_after(c: &SyncContext, metrics: &Metrics, outlets: &Outlets, dry_run: &DryRun) -> Result<()> {
    let results = [breakages(c, metrics, outlets, dry_run).await, flake_issues::update(c, dry_run).await];
    for result in results.into_iter().filter(|result| !result.as_ref().is_err_and(is_out_of_quota)) {
        tolerate(&c.repo.name, result)?;
    }
    Ok(())
}

async fn breakages(c: &SyncContext, metrics: &Metrics, outlets: &Outlets, dry_run: &DryRun) -> Result<()> {
    let (branch, config) = (&c.repo.default_branch, c.config());
    if c.api.can_afford(Need::Spare) {
        Box::pin(sync::collect_breakages(c, branch)).await?;
    }
    let announces = config.notices.comment || config.notices.webhook;
    let health = sync::branch_health(c, branch, if announces { DEPTH } else { 1 }).await?.map(Arc::new);
    health.iter().for_each(|health| metrics.note_breakages(c.repo.name.as_str(), branch, health.open().count()));
    if announces || config.notices.digest {
        notices::update(c, outlets, health.as_ref().filter(|_| announces)).await?;
    }
    match health.filter(|_| config.retry.narrow) {
        Some(health) => narrow::narrow(c, &health, dry_run).await,
        None => Ok(()),
    }
}
