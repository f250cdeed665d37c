//! Commands from comments, and automatic retries, each with how far it has come.

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::columns::{Json, RepoId};
use super::db::Db;
use crate::model::Time;

pub struct Commands<'a>(pub(super) &'a Db);

impl Commands<'_> {
    pub fn contains(&self, repo: RepoId, (comment, line): (i64, u32)) -> Result<bool> {
        let sql = "SELECT 1 FROM commands WHERE repo = ? AND comment = ? AND line = ?";
        Ok(self.0.value::<i64>(sql, params![repo, comment, line])?.is_some())
    }

    /// Commands that came from no comment.
    pub fn count_automatic_since(&self, repo: RepoId, since: Time) -> Result<usize> {
        let sql = "SELECT count(*) FROM commands WHERE repo = ? AND comment < 0 AND at > ?";
        Ok(self.0.value::<u32>(sql, params![repo, since])?.unwrap_or(0) as usize)
    }

    /// How many commands were taken since a time: from one person, and on one pull request.
    pub fn count_since(&self, repo: RepoId, since: Time, by: &str, pr: u32) -> Result<(u32, u32)> {
        let sql = "SELECT count(*) FILTER (WHERE record ->> 'by' = ?), count(*) FILTER (WHERE record ->> 'pr' = ?)
            FROM commands WHERE repo = ? AND at > ? AND json_valid(record) AND record ->> 'by' IS NOT NULL";
        Ok(self.0.one(sql, params![by, pr, repo, since], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default())
    }

    /// A command is known by its comment and its place in it.
    pub fn save<T: Serialize>(
        &self,
        repo: RepoId,
        (comment, line): (i64, u32),
        at: Time,
        done: bool,
        command: &T,
    ) -> Result<()> {
        self.0
            .run(
                "REPLACE INTO commands VALUES (?, ?, ?, ?, ?, ?)",
                params![repo, comment, line, at, done, Json(command)],
            )
            .map(drop)
    }

    /// In the order in which they were given.
    pub fn open<T: DeserializeOwned>(&self, repo: RepoId) -> Result<Vec<T>> {
        self.0
            .readable_records("SELECT record FROM commands WHERE repo = ? AND NOT done ORDER BY comment, line", [repo])
    }
}
