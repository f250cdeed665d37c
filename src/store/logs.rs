//! Failed jobs' logs, test reports, and the failures that were read from them.

use std::io::{self, Cursor, Read};

use anyhow::Result;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::columns::{Json, Packed, ShaId, Signatures};
use super::records::Details;
use super::{RepoId, Store, TroubleId};
use crate::model::{JobId, Lane, Reading, Scan, Sha, Signature, Time};
use crate::sanitize::clean_log;

/// A log as it is stored: masked, then compressed. There is no way to make one that skips the masking.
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

    pub fn packed_bytes(&self) -> usize {
        self.0.len()
    }
}

/// Failures, with the hash of the scanner that read them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadScan {
    pub scanner: Signature,
    #[serde(flatten)]
    pub scan: Scan,
}

/// All that can be read about one job that ended badly.
#[derive(Default)]
pub struct Sources {
    pub lane: Lane,
    pub annotations: Vec<String>,
    pub log_is_summary: bool,
    pub log: Option<PackedLog>,
    /// What was read from a log that is now gone.
    pub from_lost_log: Option<ReadScan>,
    pub test_report: Option<ReadScan>,
}

/// A stored log, for listing.
pub struct LogEntry {
    pub trouble: TroubleId,
    pub job: JobId,
    pub lane: Lane,
    pub sha: Sha,
}

impl Store {
    pub fn save_log(&self, trouble: TroubleId, log: &PackedLog) -> Result<()> {
        let sql = "INSERT INTO logs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET gzip = ?2 WHERE gzip != ?2";
        let changed = self.run(sql, params![trouble, log.0])? > 0;
        let sql = "UPDATE troubles SET log_wanted = 0, scanner = iif(?, NULL, scanner) WHERE id = ?";
        self.run(sql, params![changed, trouble]).map(drop)
    }

    pub fn log(&self, trouble: TroubleId) -> Result<Option<PackedLog>> {
        Ok(self.value("SELECT gzip FROM logs WHERE trouble = ?", [trouble])?.map(PackedLog))
    }

    /// Newest first.
    pub fn stored_logs(&self, repo: RepoId) -> Result<Vec<LogEntry>> {
        let sql = "SELECT t.id, t.job, l.source, l.workflow, l.name, s.sha FROM troubles t
            JOIN lanes l ON l.id = t.lane JOIN shas s ON s.id = t.sha
            WHERE t.repo = ? AND EXISTS (SELECT 1 FROM logs WHERE trouble = t.id) ORDER BY t.at DESC";
        self.all(sql, [repo], |row| {
            let lane = Lane { source: row.get(2)?, workflow: row.get(3)?, name: row.get(4)? };
            Ok(LogEntry { trouble: row.get(0)?, job: row.get(1)?, lane, sha: row.get(5)? })
        })
    }

    pub fn save_test_report(&self, trouble: TroubleId, report: &ReadScan) -> Result<()> {
        self.run("REPLACE INTO test_reports VALUES (?, ?, ?)", params![trouble, report.scanner, Packed(&report.scan)])?;
        self.run("UPDATE troubles SET scanner = NULL WHERE id = ?", [trouble]).map(drop)
    }

    pub fn has_test_report(&self, trouble: TroubleId, scanner: Signature) -> Result<bool> {
        Ok(self.value("SELECT scanner FROM test_reports WHERE trouble = ?", [trouble])? == Some(scanner))
    }

    /// Keeps what was read from a log that this database does not have.
    pub fn save_scan_of_lost_log(&self, trouble: TroubleId, read: &ReadScan) -> Result<()> {
        self.run("REPLACE INTO scans VALUES (?, ?, 1, ?)", params![trouble, read.scanner, Packed(&read.scan)])?;
        self.run("UPDATE troubles SET scanner = NULL WHERE id = ?", [trouble]).map(drop)
    }

    /// Jobs whose failures have not been derived under `scanner`.
    pub fn unscanned(&self, scanner: Signature, most: u32) -> Result<Vec<TroubleId>> {
        let sql = "SELECT id FROM troubles WHERE scanner IS NULL
            UNION ALL SELECT id FROM troubles WHERE scanner < ?1 UNION ALL SELECT id FROM troubles WHERE scanner > ?1
            LIMIT ?2";
        self.column(sql, params![scanner, most])
    }

    /// Whether any failures were derived under other rules than `scanner`'s.
    pub fn has_other_scans(&self, scanner: Signature) -> Result<bool> {
        let sql =
            "SELECT 1 FROM troubles WHERE scanner < ?1 UNION ALL SELECT 1 FROM troubles WHERE scanner > ?1 LIMIT 1";
        Ok(self.value::<i64>(sql, [scanner])?.is_some())
    }

    pub fn sources(&self, trouble: TroubleId) -> Result<Option<Sources>> {
        let sql = "SELECT l.source, l.workflow, l.name, t.details FROM troubles t JOIN lanes l ON l.id = t.lane WHERE t.id = ?";
        let found = self.one(sql, [trouble], |row| {
            let lane = Lane { source: row.get(0)?, workflow: row.get(1)?, name: row.get(2)? };
            Ok((lane, row.get::<_, Json<Details>>(3)?.0))
        })?;
        let Some((lane, details)) = found else { return Ok(None) };
        let read = |sql: &str| {
            self.one(sql, [trouble], |row| Ok(ReadScan { scanner: row.get(0)?, scan: row.get::<_, Packed<_>>(1)?.0 }))
        };
        let log = self.log(trouble)?;
        let from_lost_log = match log {
            Some(_) => None,
            None => read("SELECT scanner, scan FROM scans WHERE trouble = ? AND from_log")?,
        };
        let test_report = read("SELECT scanner, scan FROM test_reports WHERE trouble = ?")?;
        let Details { annotations, log_is_summary, .. } = details;
        Ok(Some(Sources { lane, annotations, log_is_summary, log, from_lost_log, test_report }))
    }

    /// Records a job's failures and indexes them by signature. A scan by another scanner than the `current` one is
    /// kept for display but never compared.
    pub fn save_scan(
        &self,
        trouble: TroubleId,
        read: &ReadScan,
        from_log: bool,
        current: Signature,
        reading: Reading,
    ) -> Result<()> {
        self.run(
            "REPLACE INTO scans VALUES (?, ?, ?, ?)",
            params![trouble, read.scanner, from_log, Packed(&read.scan)],
        )?;
        self.run("DELETE FROM sightings WHERE trouble = ?", [trouble])?;
        let empty = Scan::default();
        let scan = if read.scanner == current { &read.scan } else { &empty };
        let signatures = Signatures(scan.failures.iter().map(|failure| failure.signature).collect());
        let sql =
            "UPDATE troubles SET scanner = ?, signatures = ?, reading = ? WHERE id = ? RETURNING repo, sha, at, failed";
        let place = self.one(sql, params![current, signatures, reading, trouble], |row| {
            Ok((row.get::<_, RepoId>(0)?, row.get::<_, ShaId>(1)?, row.get::<_, Time>(2)?, row.get::<_, bool>(3)?))
        })?;
        let Some((repo, sha, at, true)) = place else { return Ok(()) };
        let seen = scan.failures.iter().map(|it| (it, false)).chain(scan.flakes.iter().map(|it| (it, true)));
        for (failure, retried) in seen.filter(|(failure, _)| !failure.is_generic()) {
            let row = params![repo, failure.signature, at, trouble, retried];
            self.run("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?, ?, ?)", row)?;
            let row =
                params![repo, failure.signature, failure.is_recognised(), failure.rule, failure.test, failure.text];
            self.run(
                "INSERT INTO signatures VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)
                ON CONFLICT DO UPDATE SET recognised = ?3, rule = ?4 WHERE rule != ?4",
                row,
            )?;
        }
        self.unsettle(sha)
    }

    /// A job's failures, and whether they were read from its log.
    pub fn scan(&self, trouble: TroubleId) -> Result<Option<(ReadScan, bool)>> {
        self.one("SELECT scanner, scan, from_log FROM scans WHERE trouble = ?", [trouble], |row| {
            Ok((ReadScan { scanner: row.get(0)?, scan: row.get::<_, Packed<_>>(1)?.0 }, row.get(2)?))
        })
    }
}
