//! Takes in what `triager import` has written, perhaps while the bot was running.

use anyhow::Result;

use super::collector::Collector;
use super::records::Records;
use crate::store::Watch;

impl Collector {
    pub async fn take_up_imports(&self) -> Result<()> {
        if self.db(|db| db.store.repos().has_new_import(db.id)).await? {
            self.db(|db| db.store.atomically(|| db.note_import())).await?;
            self.scan(None).await?;
        }
        Ok(())
    }
}

impl Records<'_> {
    /// GitHub shows no sign of an imported job, so each head that may have one is brought up to date.
    fn note_import(&self) -> Result<()> {
        for Watch { pr, head, .. } in self.store.watches().all(self.id)? {
            if self.store.builds().has_other_jobs(self.id, &head)? {
                let last_activity = self.store.jobs().activity(self.id, &head)?.map(|(_, last)| last);
                self.store.fetches().note_changed(self.id, &head)?;
                self.store.watches().update(self.id, pr, |watch| {
                    watch.mark_due();
                    watch.seen_at = watch.seen_at.max(last_activity);
                })?;
            }
        }
        self.store.repos().note_import_seen(self.id)
    }
}
