//! The logs of jobs that failed, masked and compressed.

use std::io::{self, Cursor, Read};

use anyhow::Result;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use rusqlite::params;

use super::columns::{FailedJobId, RepoId};
use super::db::Db;
use crate::model::{JobId, JobKey, Sha};
use crate::sanitize::clean_log;

/// A log as it is stored: masked, then compressed. There is no way to make one that skips the masking.
#[derive(Clone)]
pub struct PackedLog(pub(super) Vec<u8>);

impl PackedLog {
    pub fn pack(raw: impl Read) -> io::Result<Self> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::new(2));
        clean_log(raw, &mut packed)?;
        packed.finish().map(Self)
    }

    pub fn unpack(self) -> impl Read {
        GzDecoder::new(Cursor::new(self.0))
    }

    pub fn text(&self) -> impl Read {
        GzDecoder::new(&self.0[..])
    }

    pub fn packed_bytes(&self) -> usize {
        self.0.len()
    }
}

impl PackedLog {
    pub fn into_gzip(self) -> Vec<u8> {
        self.0
    }
}

/// A stored log, for listing.
pub struct LogEntry {
    pub failed_job: FailedJobId,
    pub job: JobId,
    pub key: JobKey,
    pub sha: Sha,
}

pub struct Logs<'a>(pub(super) &'a Db);

impl Logs<'_> {
    pub fn save(&self, failed_job: FailedJobId, log: &PackedLog) -> Result<()> {
        let sql = "INSERT INTO logs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET gzip = ?2 WHERE gzip != ?2";
        let changed = self.0.run(sql, params![failed_job, log.0])? > 0;
        let sql = "UPDATE failed_jobs SET log_wanted = 0, scanner = iif(?, NULL, scanner) WHERE id = ?";
        self.0.run(sql, params![changed, failed_job]).map(drop)
    }

    pub fn get(&self, failed_job: FailedJobId) -> Result<Option<PackedLog>> {
        Ok(self.0.value("SELECT gzip FROM logs WHERE failed_job = ?", [failed_job])?.map(PackedLog))
    }

    /// Newest first.
    pub fn all(&self, repo: RepoId) -> Result<Vec<LogEntry>> {
        let sql = "SELECT t.id, t.job, l.source, l.workflow, l.name, s.sha FROM failed_jobs t
            JOIN job_keys l ON l.id = t.job_key JOIN shas s ON s.id = t.sha
            WHERE t.repo = ? AND EXISTS (SELECT 1 FROM logs WHERE failed_job = t.id) ORDER BY t.at DESC";
        self.0.all(sql, [repo], |row| {
            let key = JobKey { source: row.get(2)?, workflow: row.get(3)?, name: row.get(4)? };
            Ok(LogEntry { failed_job: row.get(0)?, job: row.get(1)?, key, sha: row.get(5)? })
        })
    }

    pub fn set_awaited(&self, failed_job: FailedJobId, wanted: bool) -> Result<()> {
        self.0.run("UPDATE failed_jobs SET log_wanted = ? WHERE id = ?", params![wanted, failed_job]).map(drop)
    }

    /// The failed jobs on a commit whose logs have not come yet.
    pub fn awaited(&self, repo: RepoId, sha: &Sha) -> Result<Vec<FailedJobId>> {
        self.0.column("SELECT id FROM failed_jobs WHERE sha = ? AND log_wanted", [self.0.sha_id(repo, sha)?])
    }
}
