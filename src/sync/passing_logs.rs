//! Fetches, from spare quota, a passing log of each job whose failures no rule explains.

use anyhow::Result;

use super::collector::{Collector, tolerate};
use crate::github::Need;
use crate::model::CiSystem;
use crate::store::PackedLog;
use crate::sync::concurrency::compute;

const MOST_IN_A_CYCLE: usize = 10;

impl Collector {
    pub async fn fetch_passing_logs(&self) -> Result<()> {
        let now = self.now();
        let wanted = self.db_with(&self.repo.default_branch, move |db, branch| {
            db.store.passing_logs().wanted(db.id, branch, &CiSystem::Actions, now)
        });
        for wanted in wanted.await?.into_iter().take(MOST_IN_A_CYCLE) {
            if !self.api.can_afford(Need::Spare) {
                break;
            }
            let _slot = self.downloads.acquire().await?;
            let Some(log) = tolerate("no passing log", self.api.log(wanted.job).await.map_err(Into::into))? else {
                continue;
            };
            let log = compute(|| log.map(PackedLog::pack).transpose()).await??;
            self.db(move |db| db.store.atomically(|| db.store.passing_logs().save(wanted, log.as_ref()))).await?;
            self.scan(None).await?;
        }
        Ok(())
    }
}
