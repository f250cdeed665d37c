//! What the collector has read of other CI systems' builds on each commit, and when to try the rest again.

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::columns::{Json, RepoId};
use super::db::Db;
use crate::model::{Sha, Time};

pub struct Builds<'a>(pub(super) &'a Db);

impl Builds<'_> {
    /// A record that does not parse counts as absent, so the builds are read again.
    pub fn get<T: DeserializeOwned>(&self, repo: RepoId, sha: &Sha) -> Result<Option<T>> {
        Ok(self.0.readable_records("SELECT record FROM builds WHERE sha = ?", [self.0.sha_id(repo, sha)?])?.pop())
    }

    pub fn save<T: Serialize>(&self, repo: RepoId, sha: &Sha, record: &T, retry_at: Option<Time>) -> Result<()> {
        let row = params![self.0.intern(repo, sha)?, retry_at, Json(record)];
        self.0.run("REPLACE INTO builds VALUES (?, ?, ?)", row).map(drop)
    }

    /// Commits with builds that are still to be read, the longest due first.
    pub fn due(&self, repo: RepoId, now: Time, most: u32) -> Result<Vec<Sha>> {
        let sql = "SELECT s.sha FROM builds b CROSS JOIN shas s ON s.id = b.sha
            WHERE b.retry_at <= ? AND s.repo = ? ORDER BY b.retry_at LIMIT ?";
        self.0.column(sql, params![now, repo, most])
    }

    /// Whether a commit has jobs that did not run in Actions.
    pub fn has_other_jobs(&self, repo: RepoId, sha: &Sha) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs j CROSS JOIN job_keys k ON k.id = j.job_key WHERE j.sha = ? AND k.source != ''";
        Ok(self.0.value::<i64>(sql, [self.0.sha_id(repo, sha)?])?.is_some())
    }
}
