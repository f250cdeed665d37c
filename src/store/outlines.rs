//! The outlines of jobs that passed. Only those on a branch are ever used, since a pull request can print any line.

use anyhow::Result;
use rusqlite::params;

use super::columns::{Packed, RepoId};
use super::db::Db;
use crate::model::{JobId, JobKey, Outline, Sha};

pub struct Outlines<'a>(pub(super) &'a Db);

impl Outlines<'_> {
    /// A log that could not be had is noted too, so that it is not asked for again.
    pub fn save(&self, repo: RepoId, job: (&Sha, &JobKey, JobId), outline: Option<&Outline>) -> Result<()> {
        let count = "INSERT INTO state VALUES (?, 'outlines', 1) ON CONFLICT DO UPDATE SET value = value + 1";
        self.0.atomically(|| self.0.run(count, [repo]).and_then(|_| self.write(repo, job, outline)))
    }

    /// It does not count as new evidence. No verdict waits for it, since each fetches the outline that it needs, and
    /// nearly every cycle brings one.
    pub fn save_sample(&self, repo: RepoId, job: (&Sha, &JobKey, JobId), outline: &Outline) -> Result<()> {
        self.write(repo, job, Some(outline))
    }

    fn write(&self, repo: RepoId, (sha, key, job): (&Sha, &JobKey, JobId), outline: Option<&Outline>) -> Result<()> {
        let (sha, key) = (self.0.sha_id(repo, sha)?, self.0.job_key_id(repo, key)?);
        let row = params![key, sha, job, outline.map_or(Outline::VERSION, |it| it.version), outline.map(Packed)];
        self.0.run("REPLACE INTO outlines VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn get(&self, repo: RepoId, (sha, key, job): (&Sha, &JobKey, JobId)) -> Result<Option<Outline>> {
        let sql = "SELECT outline FROM outlines WHERE job_key = ? AND sha = ? AND job = ? AND outline IS NOT NULL";
        let (sha, key) = (self.0.sha_id(repo, sha)?, self.0.job_key_id(repo, key)?);
        Ok(self.0.value(sql, params![key, sha, job])?.map(|Packed(outline)| outline))
    }
}
