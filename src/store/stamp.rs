//! Tells cheaply whether anything that verdicts rest on has changed.

use anyhow::Result;
use rusqlite::params;

use super::Store;
use super::columns::RepoId;
use crate::model::{Time, stable_hash};

/// Jobs, runs and artifacts are too many to count, and raise their commit's revision instead.
const SUMS: [&str; 11] = [
    "count(*), total(revision), total(stale * s.id) FROM shas s CROSS JOIN fetches f ON f.sha = s.id WHERE s.repo = ?1 AND ?2",
    "count(*), total(scan_version >> 40), total(log_wanted) FROM failed_jobs WHERE repo = ?1 AND at <= ?2",
    "count(*), total(sha), total(length(files)) FROM commits WHERE repo = ?1 AND at <= ?2",
    "count(*), total(base), total(length(files)) FROM heads WHERE repo = ?1 AND at <= ?2",
    "count(*), total(at), total(length(record)) FROM pulls WHERE repo = ?1 AND at <= ?2",
    "count(*), total(at), total(length(record)) FROM issues WHERE repo = ?1 AND at <= ?2",
    "count(*), total(at), total(length(record)) FROM actions WHERE repo = ?1 AND at <= ?2",
    "count(*), total(at), total(length(record)) FROM required_checks WHERE repo = ?1 AND at <= ?2",
    "count(*), total(at), total(length(record)) FROM snapshots WHERE repo = ?1 AND at <= ?2",
    "count(*), total(length(scope)), total(length(record)) FROM gaps WHERE repo = ?1 AND ?2",
    "count(*), total(value), 0.0 FROM state WHERE repo = ?1 AND key = 'outlines' AND ?2",
];

impl Store {
    /// Changes with what is known about a repository at `at`.
    pub fn evidence_stamp(&self, repo: RepoId, at: Time) -> Result<u64> {
        let mut sums = Vec::new();
        for sql in SUMS {
            let read = |row: &rusqlite::Row| Ok(format!("{:?}", <(i64, f64, f64)>::try_from(row)?));
            sums.extend(self.db.one(&format!("SELECT {sql}"), params![repo, at], read)?);
        }
        Ok(stable_hash(0, sums))
    }

    /// Changes when a verdict is overruled and, up to `most` failed jobs, when one of them or its outcome is new.
    pub fn outcomes_stamp(&self, repo: RepoId, most: u32) -> Result<u64> {
        let sql = "SELECT iif(count(*) > ?2, '', count(*) || ' ' || total(length(follow_up)) || ' ' || total(scan_version >> 40))
                || ' ' || (SELECT count(*) FROM actions INDEXED BY overrides_by_time WHERE repo = ?1 AND record ->> 'kind' != 'retry')
            FROM (SELECT follow_up, scan_version FROM failed_jobs WHERE repo = ?1 LIMIT ?2 + 1)";
        Ok(stable_hash(0, self.db.value::<String>(sql, params![repo, most])?))
    }
}
