//! Answers with an ETag, so that asking again costs no quota.

use anyhow::Result;
use rusqlite::params;

use super::columns::Packed;
use super::db::Db;
use crate::model::{SavedResponse, Span, Time};

pub struct Responses<'a>(pub(super) &'a Db);

impl Responses<'_> {
    pub fn get(&self, url: &str, now: Time) -> Result<Option<SavedResponse>> {
        let found = self.0.one("SELECT etag, next, body, used_at FROM responses WHERE url = ?", [url], |row| {
            let (etag, next) = (row.get(0)?, row.get(1)?);
            // One that does not parse is simply asked for again.
            let saved = row.get(2).ok().map(|Packed(body)| SavedResponse { etag, next, body });
            Ok((saved, row.get::<_, Time>(3)?))
        })?;
        if found.as_ref().is_some_and(|(_, used_at)| now - *used_at > Span::HOUR.times(6)) {
            self.0.run("UPDATE responses SET used_at = ? WHERE url = ?", params![now, url])?;
        }
        Ok(found.and_then(|(saved, _)| saved))
    }

    pub fn save(&self, url: &str, now: Time, saved: &SavedResponse) -> Result<()> {
        let row = params![url, now, saved.etag, saved.next, Packed(&saved.body)];
        self.0.run("REPLACE INTO responses VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }
}
