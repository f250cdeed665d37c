//! Takes in what `triager import` has written, perhaps while the bot was running.

use anyhow::Result;

use super::context::SyncContext;
use super::freshness;
use super::records::Records;
use super::scanning::scan_saved;
use crate::store::Watch;

pub async fn take_up_imports(c: &SyncContext) -> Result<()> {
    if c.db(|db| db.store.repos().has_new_import(db.id)).await? {
        c.db(|db| db.store.atomically(|| note_import(db))).await?;
        scan_saved(c, None).await?;
    }
    Ok(())
}

/// GitHub shows no sign of an imported job, so each head that may have one is brought up to date.
fn note_import(db: &Records) -> Result<()> {
    for Watch { pr, head, .. } in db.store.watches().all(db.id)? {
        if db.store.builds().has_other_jobs(db.id, &head)? {
            let last_activity = db.store.jobs().activity(db.id, &head)?.map(|(_, last)| last);
            freshness::note_changed(db, &head)?;
            db.store.watches().update(db.id, pr, |watch| {
                watch.mark_due();
                watch.seen_at = watch.seen_at.max(last_activity);
            })?;
        }
    }
    db.store.repos().note_import_seen(db.id)
}
