//! One passing log for each job with failures that no rule explains, and the lines that each such failure shares with it.
//!
//! Those lines stay with the failure, so that it reads the same after the passing log has been replaced.

use anyhow::Result;
use rusqlite::params;

use super::columns::{FailedJobId, JobKeyId, Packed, RepoId};
use super::db::Db;
use super::logs::PackedLog;
use crate::model::{CiSystem, Conclusion, JobId, Span, Time};
use crate::scan::PassingLines;

/// A passing log serves the failures of so long after it.
const USEFUL_FOR: Span = Span::DAY.times(7);
/// Of a row `t` of `failed_jobs`.
const IS_UNEXPLAINED: &str = "t.failed AND EXISTS (SELECT 1 FROM logs WHERE failed_job = t.id)
    AND NOT EXISTS (SELECT 1 FROM occurrences o JOIN signatures s USING (repo, signature)
        WHERE o.failed_job = t.id AND s.recognised AND NOT o.retried)";

/// A passing job whose log would be of use.
#[derive(Clone, Copy)]
pub struct WantedLog {
    key: JobKeyId,
    pub job: JobId,
    at: Time,
}

pub struct PassingLogs<'a>(pub(super) &'a Db);

impl PassingLogs<'_> {
    /// Only runs on the default branch count, since a pull request can print any line.
    pub fn wanted(&self, repo: RepoId, branch: &str, source: &CiSystem, now: Time) -> Result<Vec<WantedLog>> {
        let sql = format!(
            "SELECT j.job_key, j.id, max(j.completed_at) FROM jobs j
            WHERE j.job_key IN (SELECT t.job_key FROM failed_jobs t JOIN job_keys k ON k.id = t.job_key
                    WHERE t.repo = ?1 AND t.at >= ?2 AND k.source = ?5 AND t.scanner IS NOT NULL AND {IS_UNEXPLAINED})
                AND j.conclusion = ?3 AND j.completed_at IS NOT NULL
                AND j.completed_at > coalesce((SELECT at + ?6 FROM passing_logs WHERE job_key = j.job_key), ?7)
                AND EXISTS (SELECT 1 FROM commits c WHERE c.sha = j.sha AND c.branch = ?4)
            GROUP BY j.job_key"
        );
        let oldest = now - USEFUL_FOR.times(12);
        let values = params![repo, now - USEFUL_FOR, Conclusion::Success, branch, source, USEFUL_FOR.0, oldest];
        self.0.all(&sql, values, |row| Ok(WantedLog { key: row.get(0)?, job: row.get(1)?, at: row.get(2)? }))
    }

    /// Has the job's unexplained failures read again, so that a change's and its base's are read alike. A log that
    /// could not be had is noted too, and not asked for again.
    pub fn save(&self, wanted: WantedLog, log: Option<&PackedLog>) -> Result<()> {
        let sql =
            "INSERT INTO passing_logs VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET at = ?2, gzip = coalesce(?3, gzip)";
        self.0.run(sql, params![wanted.key, wanted.at, log.map(|log| &log.0)])?;
        if log.is_some() {
            let affected = format!("SELECT id FROM failed_jobs t WHERE job_key = ?1 AND at >= ?2 AND {IS_UNEXPLAINED}");
            let values = params![wanted.key, wanted.at - USEFUL_FOR.times(4)];
            self.0.run(&format!("DELETE FROM baselines WHERE failed_job IN ({affected})"), values)?;
            self.0.run(&format!("UPDATE failed_jobs SET scanner = NULL WHERE id IN ({affected})"), values)?;
        }
        Ok(())
    }

    pub fn of_job(&self, failed_job: FailedJobId) -> Result<Option<PackedLog>> {
        let sql =
            "SELECT gzip FROM passing_logs JOIN failed_jobs t USING (job_key) WHERE t.id = ? AND gzip IS NOT NULL";
        Ok(self.0.value(sql, [failed_job])?.map(PackedLog))
    }

    pub fn passing_lines(&self, failed_job: FailedJobId) -> Result<Option<PassingLines>> {
        let sql = "SELECT lines FROM baselines WHERE failed_job = ?";
        self.0.one(sql, [failed_job], |row| Ok(row.get::<_, Packed<_>>(0)?.0))
    }

    pub fn save_passing_lines(&self, failed_job: FailedJobId, passing_lines: &PassingLines) -> Result<()> {
        self.0.run("REPLACE INTO baselines VALUES (?, ?)", params![failed_job, Packed(passing_lines)]).map(drop)
    }
}
