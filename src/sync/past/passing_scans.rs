//! Reads a sample of passing jobs' logs, from spare quota, for the flakes that they hide.

use anyhow::Result;

use crate::derive::{self, scanner_hash};
use crate::github::Need;
use crate::model::{Family, Span};
use crate::query::rollup;
use crate::scan::outline_of_pass;
use crate::store::{PackedLog, PassedJob, ReadScan};
use crate::sync::concurrency::compute;
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::records::Records;

/// Logs expire, and old ones say little of what flakes now.
const NO_OLDER_THAN: Span = Span::DAY.times(30);

fn wanted(db: &Records, most: usize) -> Result<Vec<PassedJob>> {
    let ranked = rollup::stored_flakes(db.store, db.id)?.map(|ranking| ranking.items).unwrap_or_default();
    let mut waived: Vec<Family> = ranked.iter().filter(|it| it.waived_by.is_some()).map(|it| it.family).collect();
    let labelled = db.store.issues().labelled(db.id)?;
    waived.extend(labelled.iter().filter(|it| it.closed_at.is_none()).filter_map(|it| it.flake));
    db.store.passing_scans().wanted(db.id, &waived, db.now - NO_OLDER_THAN, most)
}

/// Reads at most `most`, and returns how many it did.
pub async fn sample_passing_jobs(c: &SyncContext, most: usize) -> Result<usize> {
    let stale =
        |db: &Records| db.store.passing_scans().unscanned(db.id, scanner_hash(&db.settings.scanner), derive::BATCH);
    for (job, log) in c.db(stale).await? {
        scan_and_save(c, job, Some(log)).await?;
    }
    let mut read = 0;
    if most == 0 || !c.api.can_afford(Need::Spare) {
        return Ok(read);
    }
    for job in c.query(move |db| wanted(db, most)).await? {
        if !c.api.can_afford(Need::Spare) {
            break;
        }
        let _slot = c.downloads.acquire().await?;
        // One that fails is not asked for again: another pass of the job will do as well.
        let log = tolerate("no passing log", c.api.log(job.id).await.map_err(Into::into))?.flatten();
        scan_and_save(c, job, compute(|| log.map(PackedLog::pack).transpose()).await??).await?;
        read += 1;
    }
    Ok(read)
}

/// A clean pass on the default branch also shows `triager run` what a whole run of the job looks like.
async fn scan_and_save(c: &SyncContext, job: PassedJob, log: Option<PackedLog>) -> Result<()> {
    let is_landed =
        |db: &Records, job: &PassedJob| db.store.commits().get(db.id, &job.sha, Some(&db.repo.default_branch));
    let (is_landed, scanner) = (c.db_with(&job, is_landed).await?.is_some(), c.settings.scanner.clone());
    let (job, log, read, outline) = compute(move || {
        let read = log.as_ref().map(|log| derive::read_passed(&scanner, &job, log));
        let is_clean = |read: &ReadScan| read.scan.failures.is_empty() && read.scan.flakes.is_empty();
        let clean_log = log.as_ref().filter(|_| is_landed && read.as_ref().is_some_and(is_clean));
        let outline = clean_log.and_then(|log| outline_of_pass(log.text()).ok());
        (job, log, read, outline)
    })
    .await?;
    c.db(move |db| {
        db.store.passing_scans().save(db.id, &job, log.as_ref(), read.as_ref())?;
        outline.map_or(Ok(()), |it| db.store.outlines().save_sample(db.id, (&job.sha, &job.key, job.id), &it))
    })
    .await
}
