//! Has saved output scanned, off the store's thread.

use anyhow::Result;

use super::concurrency::compute;
use super::context::SyncContext;
use super::freshness;
use super::records::Records;
use crate::derive::{self, Unscanned, scanner_hash};
use crate::model::Sha;

/// Scans what other rules had scanned, or a crash left unscanned. It must come before any other work, and does
/// something only the first time.
pub async fn rescan(c: &SyncContext) -> Result<()> {
    let (mut done, scanner) = (c.repository.rescanned.lock().await, Some(scanner_hash(&c.settings.scanner)));
    if *done != scanner {
        scan_saved(c, None).await?;
        *done = scanner;
    }
    Ok(())
}

/// Scans the output that awaits it: one commit's, whose lock must be held, or the whole repository's.
pub async fn scan_saved(c: &SyncContext, sha: Option<&Sha>) -> Result<()> {
    let load = |db: &Records, sha: &Option<Sha>| {
        let (scans, scanner) = (db.store.scans(), scanner_hash(&db.settings.scanner));
        let jobs = match sha {
            Some(sha) => scans.unscanned_on(db.id, sha, scanner, derive::BATCH)?,
            None => scans.unscanned_in(db.id, scanner, derive::BATCH)?,
        };
        Unscanned::load(db.store, jobs)
    };
    while let Some(batch) = c.db_with(&sha.cloned(), load).await? {
        let scanner = c.settings.scanner.clone();
        let scanned = compute(move || batch.scan(&scanner)).await?;
        c.db(|db| scanned.save(db.store)).await?;
    }
    Ok(())
}

/// Sets aside the stored records that do not parse, and has what they held read again. Returns how many there were.
pub async fn repair(c: &SyncContext) -> Result<usize> {
    let count = c.db(|db| {
        let count = db.store.repair().set_aside_unreadable(db.id)?;
        if count > 0 {
            tracing::warn!(repo = %db.repo.name, "{count} stored records did not parse; they are now in the table `unreadable`");
            freshness::forget_cursors(db)?;
        }
        Ok(count)
    });
    let count = count.await?;
    scan_saved(c, None).await.map(|()| count)
}
