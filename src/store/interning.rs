//! The row ids that stand for commits, events and job names, which keep the `jobs` table narrow.

use anyhow::{Context, Result};
use rusqlite::params;

use super::columns::{JobKeyId, RepoId, ShaId};
use super::db::Db;
use crate::model::{JobKey, Sha, Time, Trigger};
use crate::sanitize::clean_text;

impl Db {
    pub(super) fn sha_id(&self, repo: RepoId, sha: &Sha) -> Result<Option<ShaId>> {
        self.value("SELECT id FROM shas WHERE repo = ? AND sha = ?", params![repo, sha])
    }

    pub(super) fn intern(&self, repo: RepoId, sha: &Sha) -> Result<ShaId> {
        if let Some(id) = self.sha_id(repo, sha)? {
            return Ok(id);
        }
        self.run("INSERT INTO shas VALUES (NULL, ?, ?)", params![repo, sha])?;
        Ok(ShaId(self.connection.last_insert_rowid()))
    }

    pub(super) fn intern_known(&self, repo: RepoId, sha: Option<&Sha>) -> Result<Option<ShaId>> {
        sha.map(|sha| self.intern(repo, sha)).transpose()
    }

    pub(super) fn intern_event(&self, name: &str, trigger: Trigger) -> Result<i64> {
        if let Some(id) = self.value("SELECT id FROM events WHERE name = ?", [name])? {
            return Ok(id);
        }
        self.run("INSERT INTO events VALUES (NULL, ?, ?)", params![name, trigger])?;
        Ok(self.connection.last_insert_rowid())
    }

    pub(super) fn intern_job_key(&self, repo: RepoId, key: &JobKey, seen: Time) -> Result<JobKeyId> {
        let find = |workflow: &str, name: &str| {
            let sql = "SELECT id, first_seen FROM job_keys WHERE repo = ? AND source = ? AND workflow = ? AND name = ?";
            self.one(sql, params![repo, key.source, workflow, name], |row| Ok((row.get(0)?, row.get::<_, Time>(1)?)))
        };
        // Stored names are clean, so only a name that is not found needs cleaning.
        let (id, first_seen) = match find(&key.workflow, &key.name)? {
            Some(found) => found,
            None => {
                let (workflow, name) = (clean_text(&key.workflow), clean_text(&key.name));
                let row = params![repo, key.source, workflow, name, seen];
                self.run("INSERT OR IGNORE INTO job_keys VALUES (NULL, ?, ?, ?, ?, ?)", row)?;
                find(&workflow, &name)?.context("the job's name was not saved")?
            }
        };
        if seen < first_seen {
            self.run("UPDATE job_keys SET first_seen = ? WHERE id = ?", params![seen, id])?;
        }
        Ok(id)
    }

    pub(super) fn job_key_id(&self, repo: RepoId, key: &JobKey) -> Result<Option<JobKeyId>> {
        let sql = "SELECT id FROM job_keys WHERE repo = ? AND source = ? AND workflow = ? AND name = ?";
        self.value(sql, params![repo, key.source, key.workflow, key.name])
    }

    pub(super) fn job_key(&self, id: JobKeyId) -> Result<JobKey> {
        let found = self.one("SELECT source, workflow, name FROM job_keys WHERE id = ?", [id], |row| {
            Ok(JobKey { source: row.get(0)?, workflow: row.get(1)?, name: row.get(2)? })
        })?;
        Ok(found.unwrap_or_default())
    }

    pub(super) fn unsettle(&self, sha: ShaId) -> Result<()> {
        self.run("INSERT OR IGNORE INTO unsettled VALUES (?)", [sha]).map(drop)
    }
}
