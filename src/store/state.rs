//! Cursors and roll-ups, as JSON under a key.

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::columns::{Json, RepoId};
use super::db::Db;

pub struct State<'a>(pub(super) &'a Db);

impl State<'_> {
    pub fn get<T: DeserializeOwned>(&self, repo: RepoId, key: &str) -> Result<Option<T>> {
        let found = self.0.value("SELECT value FROM state WHERE repo = ? AND key = ?", params![repo, key])?;
        Ok(found.map(|Json(value)| value))
    }

    pub fn set<T: Serialize>(&self, repo: RepoId, key: &str, value: &T) -> Result<()> {
        self.0.run("REPLACE INTO state VALUES (?, ?, ?)", params![repo, key, Json(value)]).map(drop)
    }
}
