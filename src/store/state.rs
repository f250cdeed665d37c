//! Cursors and roll-ups, as JSON under a key.

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::columns::{Json, RepoId};
use super::db::Db;

pub struct RepoState<'a>(pub(super) &'a Db);

impl RepoState<'_> {
    /// A value that does not parse counts as absent, so it is made again.
    pub fn get<T: DeserializeOwned>(&self, repo: RepoId, key: &str) -> Result<Option<T>> {
        Ok(self.0.readable_records("SELECT value FROM state WHERE repo = ? AND key = ?", params![repo, key])?.pop())
    }

    pub fn remove(&self, repo: RepoId, key: &str) -> Result<()> {
        self.0.run("DELETE FROM state WHERE repo = ? AND key = ?", params![repo, key]).map(drop)
    }

    pub fn set<T: Serialize>(&self, repo: RepoId, key: &str, value: &T) -> Result<()> {
        self.0.run("REPLACE INTO state VALUES (?, ?, ?)", params![repo, key, Json(value)]).map(drop)
    }
}
