//! The failures that were read from logs and test reports.

use anyhow::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Deserializer, Serialize};

use super::columns::{FailedJobId, Hashes, Json, Packed, RepoId, ShaId};
use super::db::Db;
use super::jobs::Details;
use super::logs::{Logs, PackedLog};
use super::passing_logs::PassingLogs;
use super::search;
use crate::model::{Failure, Family, JobKey, JobStep, LogCoverage, Scan, Sha, Signature, Time, outdated};
use crate::scan::PassingLines;

/// Failures, with the hash of the scanner that read them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadScan {
    pub scanner: Signature,
    #[serde(flatten, deserialize_with = "of_any_release")]
    pub scan: Scan,
}

/// A scan as any release has stored it.
#[derive(Deserialize)]
struct StoredScan(#[serde(deserialize_with = "of_any_release")] Scan);

/// A failure that was stored before there were families is alone in its own.
fn of_any_release<'de, D: Deserializer<'de>>(stored: D) -> Result<Scan, D::Error> {
    let mut scan = Scan::deserialize(stored)?;
    for failure in scan.failures.iter_mut().chain(&mut scan.flakes).filter(|it| it.family == Family::default()) {
        failure.family = Family(failure.signature.0);
    }
    Ok(scan)
}

impl ReadScan {
    /// From a row that starts with `scanner, scan`.
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let Packed(StoredScan(scan)) = row.get(1)?;
        Ok(Self { scanner: row.get(0)?, scan })
    }
}

/// All that can be read about one job that ended badly.
#[derive(Default)]
pub struct Sources {
    pub key: JobKey,
    pub annotations: Vec<String>,
    pub log_is_summary: bool,
    pub failed_step: Option<String>,
    pub steps: Vec<JobStep>,
    pub log: Option<PackedLog>,
    /// What was read from a log that is now gone.
    pub from_lost_log: Option<ReadScan>,
    pub test_report: Option<ReadScan>,
    /// The lines that its log shares with a passing run, or else such a run's log.
    pub passing_lines: Option<PassingLines>,
    pub passing_log: Option<PackedLog>,
}

pub struct Scans<'a>(pub(super) &'a Db);

impl Scans<'_> {
    pub fn sources(&self, failed_job: FailedJobId) -> Result<Option<Sources>> {
        let sql = "SELECT l.source, l.workflow, l.name, t.details FROM failed_jobs t JOIN job_keys l ON l.id = t.job_key WHERE t.id = ?";
        let found = self.0.one(sql, [failed_job], |row| {
            let key = JobKey { source: row.get(0)?, workflow: row.get(1)?, name: row.get(2)? };
            Ok((key, row.get::<_, Json<Details>>(3)?.0))
        })?;
        let Some((key, details)) = found else { return Ok(None) };
        let read = |sql: &str| self.0.one(sql, [failed_job], ReadScan::from_row);
        let log = Logs(self.0).get(failed_job)?;
        let from_lost_log = match log {
            Some(_) => None,
            None => read("SELECT scanner, scan FROM scans WHERE failed_job = ? AND from_log")?,
        };
        let test_report = read("SELECT scanner, scan FROM test_reports WHERE failed_job = ?")?;
        let passing_lines = PassingLogs(self.0).passing_lines(failed_job)?;
        let passing_log = if passing_lines.is_none() { PassingLogs(self.0).of_job(failed_job)? } else { None };
        let Details { annotations, log_is_summary, failed_step, steps, .. } = details;
        Ok(Some(Sources {
            key,
            annotations,
            log_is_summary,
            failed_step,
            steps,
            log,
            from_lost_log,
            test_report,
            passing_lines,
            passing_log,
        }))
    }

    /// Records a job's failures and indexes them by signature and family. A scan by another scanner than the
    /// `current` one is never a baseline, and is indexed by test and line.
    pub fn save(
        &self,
        failed_job: FailedJobId,
        read: &ReadScan,
        from_log: bool,
        current: Signature,
        coverage: LogCoverage,
    ) -> Result<()> {
        self.0.run(
            "REPLACE INTO scans VALUES (?, ?, ?, ?)",
            params![failed_job, read.scanner, from_log, Packed(&read.scan)],
        )?;
        self.0.run("DELETE FROM occurrences WHERE failed_job = ?", [failed_job])?;
        let is_outdated = read.scanner != current;
        let family = |failure: &Failure| if is_outdated { outdated::key(failure) } else { failure.family };
        let failures = || read.scan.failures.iter();
        let signatures = Hashes(failures().filter(|_| !is_outdated).map(|failure| failure.signature).collect());
        let families = Hashes(failures().filter(|failure| failure.is_comparable()).map(family).collect());
        let sql = "UPDATE failed_jobs SET scanner = ?, signatures = ?, families = ?, coverage = ? WHERE id = ?
            RETURNING repo, sha, at, failed";
        let place = self.0.one(sql, params![current, signatures, families, coverage, failed_job], |row| {
            Ok((row.get::<_, RepoId>(0)?, row.get::<_, ShaId>(1)?, row.get::<_, Time>(2)?, row.get::<_, bool>(3)?))
        })?;
        let Some((repo, sha, at, true)) = place else { return Ok(()) };
        let seen = failures().map(|it| (it, false)).chain(read.scan.flakes.iter().map(|it| (it, true)));
        for (failure, retried) in seen {
            let family = failure.is_comparable().then(|| family(failure));
            let row = params![repo, failure.signature, at, failed_job, retried, family, is_outdated];
            self.0.run("INSERT OR IGNORE INTO occurrences VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
            let row = params![
                repo,
                failure.signature,
                failure.is_recognised(),
                failure.rule,
                failure.test,
                failure.text,
                search::details(failure),
                failure.is_generic()
            ];
            self.0.run(
                "INSERT INTO signatures VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                ON CONFLICT DO UPDATE SET recognised = ?3, rule = ?4, details = ?7, generic = generic AND ?8
                WHERE rule != ?4 OR generic > ?8 OR length(details) * 2 < length(?7)",
                row,
            )?;
        }
        self.0.unsettle(sha)
    }

    /// Changes whenever a job is scanned, or what it is scanned from changes. Nothing for a job that was forgotten.
    pub fn version(&self, failed_job: FailedJobId) -> Result<Option<i64>> {
        self.0.value("SELECT scan_version FROM failed_jobs WHERE id = ?", [failed_job])
    }

    /// A job's failures, and whether they were read from its log.
    pub fn get(&self, failed_job: FailedJobId) -> Result<Option<(ReadScan, bool)>> {
        self.0.one("SELECT scanner, scan, from_log FROM scans WHERE failed_job = ?", [failed_job], |row| {
            Ok((ReadScan::from_row(row)?, row.get(2)?))
        })
    }

    /// Keeps what was read from a log that this database does not have.
    pub fn save_for_lost_log(&self, failed_job: FailedJobId, read: &ReadScan) -> Result<()> {
        self.0.run("REPLACE INTO scans VALUES (?, ?, 1, ?)", params![failed_job, read.scanner, Packed(&read.scan)])?;
        self.0.run("UPDATE failed_jobs SET scanner = NULL WHERE id = ?", [failed_job]).map(drop)
    }

    pub fn save_test_report(&self, failed_job: FailedJobId, report: &ReadScan) -> Result<()> {
        self.0.run(
            "REPLACE INTO test_reports VALUES (?, ?, ?)",
            params![failed_job, report.scanner, Packed(&report.scan)],
        )?;
        self.0.run("UPDATE failed_jobs SET scanner = NULL WHERE id = ?", [failed_job]).map(drop)
    }

    pub fn has_test_report(&self, failed_job: FailedJobId, scanner: Signature) -> Result<bool> {
        Ok(self.0.value("SELECT scanner FROM test_reports WHERE failed_job = ?", [failed_job])? == Some(scanner))
    }

    /// A repository's jobs whose failures have not been derived under `scanner`.
    pub fn unscanned_in(&self, repo: RepoId, scanner: Signature, most: u32) -> Result<Vec<FailedJobId>> {
        let select = "SELECT id FROM failed_jobs WHERE +repo = ?1 AND scanner";
        let sql = format!("{select} IS NULL UNION ALL {select} < ?2 UNION ALL {select} > ?2 LIMIT ?3");
        self.0.column(&sql, params![repo, scanner, most])
    }

    /// The same, of one commit.
    pub fn unscanned_on(&self, repo: RepoId, sha: &Sha, scanner: Signature, most: u32) -> Result<Vec<FailedJobId>> {
        let sql = "SELECT id FROM failed_jobs WHERE sha = ? AND scanner IS NOT ? LIMIT ?";
        self.0.column(sql, params![self.0.sha_id(repo, sha)?, scanner, most])
    }

    /// Whether any of a repository's failures were derived under other rules than `scanner`'s.
    pub fn any_by_other_scanner(&self, repo: RepoId, scanner: Signature) -> Result<bool> {
        let select = "SELECT 1 FROM failed_jobs WHERE +repo = ?1 AND scanner";
        let sql = format!("{select} < ?2 UNION ALL {select} > ?2 LIMIT 1");
        Ok(self.0.value::<i64>(&sql, params![repo, scanner])?.is_some())
    }
}
