//! Fetches, from spare quota, a passing log of each job whose failures no rule explains.

use anyhow::Result;

use crate::github::Need;
use crate::model::CiSystem;
use crate::store::PackedLog;
use crate::sync::concurrency::compute;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::scanning::scan_saved;

const MOST_IN_A_CYCLE: usize = 10;

pub async fn fetch_passing_logs(c: &SyncContext) -> Result<()> {
    let now = c.now();
    let wanted = c.db_with(&c.repo.default_branch, move |db, branch| {
        db.store.passing_logs().wanted(db.id, branch, &CiSystem::Actions, now)
    });
    for wanted in wanted.await?.into_iter().take(MOST_IN_A_CYCLE) {
        if !c.api.can_afford(Need::Spare) {
            break;
        }
        let _slot = c.downloads.acquire().await?;
        let Some(log) = tolerate("no passing log", c.api.log(wanted.job).await.map_err(Into::into))? else {
            continue;
        };
        let log = compute(|| log.map(PackedLog::pack).transpose()).await??;
        c.db(move |db| db.store.atomically(|| db.store.passing_logs().save(wanted, log.as_ref()))).await?;
        scan_saved(c, None).await?;
    }
    Ok(())
}
