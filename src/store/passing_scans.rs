//! The jobs that passed and whose logs were read, and the failures that those logs hid. No verdict reads these.

use anyhow::Result;
use rusqlite::params;

use super::columns::{JobKeyId, Packed, RepoId};
use super::db::Db;
use super::logs::PackedLog;
use super::scans::ReadScan;
use crate::model::{CiSystem, Conclusion, Failure, Family, JobId, JobKey, Scan, Sha, Signature, Time};

/// Of a job that has hidden nothing, so many logs are read at first, and after that one in so many.
const FIRST_SAMPLE: u32 = 8;
const ONE_IN: u32 = 10;
/// How many of a job's latest passes are considered, if it has hidden nothing and if it has.
const SAMPLED_AMONG: u32 = 30;
const READ_AMONG: u32 = 500;

/// One execution that passed.
#[derive(Clone)]
pub struct PassedJob {
    pub sha: Sha,
    pub key: JobKey,
    pub id: JobId,
    pub at: Time,
}

pub struct PassingScans<'a>(pub(super) &'a Db);

impl PassingScans<'_> {
    /// The passes since `since` that are worth reading, the best first. A job is read in full once it has hidden
    /// something, or has had a failure of one of the `waived` families, which `triager run` may now be hiding.
    pub fn wanted(&self, repo: RepoId, waived: &[Family], since: Time, most: usize) -> Result<Vec<PassedJob>> {
        let sql = "SELECT s.job_key FROM hidden_failures h JOIN passing_scans s ON s.id = h.scan WHERE h.repo = ? AND h.at >= ?";
        let mut telling: Vec<JobKeyId> = self.0.column(&format!("{sql} GROUP BY 1"), params![repo, since])?;
        for family in waived {
            let sql = "SELECT DISTINCT t.job_key FROM occurrences o INDEXED BY occurrences_by_family
                CROSS JOIN failed_jobs t ON t.id = o.failed_job WHERE o.repo = ? AND o.family = ?";
            telling.extend(self.0.column::<JobKeyId>(sql, params![repo, family])?);
        }
        let sql = "SELECT id, (SELECT count(*) FROM (SELECT 1 FROM passing_scans WHERE job_key = k.id LIMIT ?3))
            FROM job_keys k WHERE repo = ?1 AND source = ?2";
        let keys: Vec<(JobKeyId, u32)> =
            self.0.all(sql, params![repo, CiSystem::Actions, FIRST_SAMPLE], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut found = Vec::new();
        for (key, read) in keys {
            let (among, one_in, weight) = match (telling.contains(&key), read < FIRST_SAMPLE) {
                (true, _) => (READ_AMONG, 1, 1),
                (false, true) => (FIRST_SAMPLE, 1, 4),
                (false, false) => (SAMPLED_AMONG, ONE_IN, 4),
            };
            let sql = "SELECT (SELECT sha FROM shas WHERE id = j.sha), j.id, j.completed_at FROM (
                    SELECT sha, id, completed_at FROM jobs WHERE job_key = ?1 AND completed_at >= ?2 AND conclusion = ?3
                    ORDER BY completed_at DESC LIMIT ?4) j
                WHERE (j.id + j.completed_at / 60) % ?5 = 0
                    AND NOT EXISTS (SELECT 1 FROM passing_scans WHERE job_key = ?1 AND sha = j.sha AND job = j.id)
                ORDER BY j.completed_at DESC LIMIT ?6";
            let values = params![key, since, Conclusion::Success, among, one_in, most as i64];
            let passes: Vec<(Sha, JobId, Time)> =
                self.0.all(sql, values, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
            found.extend(passes.into_iter().zip(1..).map(|(pass, place)| (place * weight, key, pass)));
        }
        found.sort_by_key(|(turn, _, (.., at)): &(u32, _, _)| (*turn, std::cmp::Reverse(*at)));
        let job = |(_, key, (sha, id, at))| Ok(PassedJob { sha, key: self.0.job_key(key)?, id, at });
        found.into_iter().take(most).map(job).collect()
    }

    /// A log alone awaits its scan. With neither, the log could not be had and is not asked for again.
    /// A log is kept only while it may hide something.
    pub fn save(&self, repo: RepoId, job: &PassedJob, log: Option<&PackedLog>, read: Option<&ReadScan>) -> Result<()> {
        let Some((sha, key)) = self.0.sha_id(repo, &job.sha)?.zip(self.0.job_key_id(repo, &job.key)?) else {
            return Ok(());
        };
        let hidden = || {
            let scans = read.iter().map(|read| &read.scan);
            scans.flat_map(|it| it.failures.iter().map(|it| (it, true)).chain(it.flakes.iter().map(|it| (it, false))))
        };
        let log = log.filter(|_| read.is_none() || hidden().next().is_some()).map(|log| &log.0);
        self.0.atomically(|| {
            self.0.run(
                "DELETE FROM passing_scans WHERE job_key = ? AND sha = ? AND job = ?",
                params![key, sha, job.id],
            )?;
            let sql = "INSERT INTO passing_scans (repo, job_key, sha, job, at, scanner, gzip)
                VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id";
            let values = params![repo, key, sha, job.id, job.at, read.map(|it| it.scanner), log];
            let scan: Option<i64> = self.0.value(sql, values)?;
            for (failure, set_aside) in hidden() {
                // Some runners name a retried test and not its error.
                let bare_test = failure.test.as_ref().filter(|_| !set_aside && failure.message.is_none());
                let (family, signature, at) = (failure.family, failure.signature, job.at);
                let values = params![
                    scan,
                    repo,
                    family,
                    signature,
                    at,
                    failure.test,
                    bare_test.is_some(),
                    set_aside,
                    Packed(failure)
                ];
                self.0.run("INSERT OR IGNORE INTO hidden_failures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    /// What was read from one job's log.
    pub fn get(&self, repo: RepoId, (sha, key, job): (&Sha, &JobKey, JobId)) -> Result<Option<ReadScan>> {
        let sql =
            "SELECT id, scanner FROM passing_scans WHERE job_key = ? AND sha = ? AND job = ? AND scanner IS NOT NULL";
        let values = params![self.0.job_key_id(repo, key)?, self.0.sha_id(repo, sha)?, job];
        let Some((id, scanner)) = self.0.one(sql, values, |row| Ok((row.get::<_, i64>(0)?, row.get(1)?)))? else {
            return Ok(None);
        };
        let hidden = |set_aside: bool| {
            let sql = "SELECT failure FROM hidden_failures WHERE scan = ? AND set_aside = ? ORDER BY family";
            self.0.all(sql, params![id, set_aside], |row| Ok(row.get::<_, Packed<Failure>>(0)?.0))
        };
        Ok(Some(ReadScan {
            scanner,
            scan: Scan { failures: hidden(true)?, flakes: hidden(false)?, ..Scan::default() },
        }))
    }

    /// The kept logs that these rules have not read.
    pub fn unscanned(&self, repo: RepoId, scanner: Signature, most: u32) -> Result<Vec<(PassedJob, PackedLog)>> {
        let sql = "SELECT (SELECT sha FROM shas WHERE id = s.sha), k.source, k.workflow, k.name, s.job, s.at, s.gzip
            FROM passing_scans s INDEXED BY passing_scans_with_logs CROSS JOIN job_keys k ON k.id = s.job_key
            WHERE s.repo = ? AND s.gzip IS NOT NULL AND s.scanner IS NOT ? LIMIT ?";
        self.0.all(sql, params![repo, scanner, most], |row| {
            let key = JobKey { source: row.get(1)?, workflow: row.get(2)?, name: row.get(3)? };
            Ok((PassedJob { sha: row.get(0)?, key, id: row.get(4)?, at: row.get(5)? }, PackedLog(row.get(6)?)))
        })
    }

    /// Those of the hidden failures between two times, or of one test's.
    pub fn families(&self, repo: RepoId, test: Option<&str>, from: Time, until: Time) -> Result<Vec<Family>> {
        let sql = "SELECT DISTINCT family FROM hidden_failures
            WHERE repo = ?1 AND at BETWEEN ?2 AND ?3 AND (?4 IS NULL OR test = ?4) ORDER BY is_bare, family";
        self.0.column(sql, params![repo, from, until, test])
    }

    pub fn newest_of_family(&self, repo: RepoId, family: Family, until: Time) -> Result<Option<Failure>> {
        let sql =
            "SELECT failure FROM hidden_failures WHERE repo = ? AND family = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        Ok(self.0.value(sql, params![repo, family, until])?.map(|Packed(failure)| failure))
    }

    /// How many of a job's passes between two times were read. Nothing if none of its logs was ever asked for.
    pub fn count_read(&self, repo: RepoId, key: &JobKey, from: Time, until: Time) -> Result<Option<usize>> {
        let sql = "SELECT sum(scanner IS NOT NULL AND at BETWEEN ? AND ?) FROM passing_scans WHERE job_key = ?";
        let count: Option<Option<u32>> = self.0.value(sql, params![from, until, self.0.job_key_id(repo, key)?])?;
        Ok(count.flatten().map(|count| count as usize))
    }
}
