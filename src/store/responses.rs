//! Answers with an ETag, so that asking again costs no quota.

use anyhow::Result;
use rusqlite::params;

use super::columns::Packed;
use crate::github::{ResponseCache, SavedResponse};
use crate::model::{Span, Time};

impl ResponseCache for super::Store {
    fn response(&self, url: &str, now: Time) -> Result<Option<SavedResponse>> {
        let found = self.db.one("SELECT etag, next, body, used_at FROM responses WHERE url = ?", [url], |row| {
            let saved = SavedResponse { etag: row.get(0)?, next: row.get(1)?, body: row.get::<_, Packed<_>>(2)?.0 };
            Ok((saved, row.get::<_, Time>(3)?))
        })?;
        if found.as_ref().is_some_and(|(_, used_at)| now - *used_at > Span::HOUR.times(6)) {
            self.db.run("UPDATE responses SET used_at = ? WHERE url = ?", params![now, url])?;
        }
        Ok(found.map(|(saved, _)| saved))
    }

    fn save_response(&self, url: &str, now: Time, saved: &SavedResponse) -> Result<()> {
        let row = params![url, now, saved.etag, saved.next, Packed(&saved.body)];
        self.db.run("REPLACE INTO responses VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }
}
