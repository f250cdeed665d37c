//! Re-runs cancelled runs among a breakage's suspects, one at a time.
//!
//! Workflows that share a concurrency group cancel each other whichever commit is newer. So nothing is re-run while any
//! run of the branch is queued or going on.

use anyhow::Result;

use super::dry_run::DryRun;
use crate::github::{self, RunFilter};
use crate::health::{self, Probe, ProbeJobs};
use crate::model::Span;
use crate::query::branch::BranchHealth;
use crate::sync::{SyncContext, freshness};

/// A new push may cancel the re-run too, so it gets one more try.
const MAX_ATTEMPTS: u32 = 2;
/// GitHub re-runs nothing older.
const RERUN_PERIOD: Span = Span::DAY.times(30);
/// The runs that are asked about in one cycle.
const MAX_CONSIDERED: usize = 10;

pub async fn narrow(c: &SyncContext, health: &BranchHealth, dry_run: &DryRun) -> Result<()> {
    let probes: Vec<Probe> =
        health.open().flat_map(|it| health::probes(&health.facts, it)).take(MAX_CONSIDERED).collect();
    let has_budget = c.query(|db| {
        let used = db.store.commands().count_automatic_since(db.id, db.now - Span::HOUR)?;
        Ok(used < db.config().retry.per_hour && db.reader()?.directives().incidents(db.now).is_empty())
    });
    if probes.is_empty() || !has_budget.await? {
        return Ok(());
    }
    let runs = c.api.recent_runs(RunFilter::Branch(&health.facts.branch)).await?;
    if runs.iter().any(|it| it.is_of_this_repo() && !it.is_for_a_pull() && it.run.conclusion.is_none()) {
        return Ok(());
    }
    for Probe { sha, run, jobs } in probes {
        let info = c.api.run(run).await?;
        if info.run.conclusion.is_none() {
            return Ok(());
        }
        // The key is that of an automatic retry, so the two share one budget.
        let key = (-run, info.attempt);
        let was_tried = c.db(move |db| db.store.commands().contains(db.id, key)).await?;
        if was_tried || info.attempt > MAX_ATTEMPTS || c.now() - info.run.at > RERUN_PERIOD {
            continue;
        }
        if !c.config().post {
            dry_run.show_once(format!("re-run the cancelled run {run} on {} of {}", sha.short(), c.repo.name), "");
            return Ok(());
        }
        let ask = async {
            match &jobs {
                ProbeJobs::One(name) => c.api.rerun_job(run, name).await,
                ProbeJobs::Unsuccessful => c.api.rerun_failed_jobs(run).await,
                ProbeJobs::All => c.api.rerun_all(run).await,
            }
        };
        c.db_with(&sha, move |db, sha| {
            db.store.commands().save(db.id, key, db.now, true, &serde_json::json!({ "narrows": sha }))?;
            freshness::note_news(db, sha)
        })
        .await?;
        match ask.await {
            Err(github::Error::Forbidden(why) | github::Error::Refused(why)) => {
                tracing::warn!(repo = %c.repo.name, run, "GitHub refused a re-run: {}", why.message);
            }
            asked => asked?,
        }
        return Ok(());
    }
    Ok(())
}
