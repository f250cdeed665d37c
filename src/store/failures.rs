//! Failures by signature: what each one says, and where it occurred.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Params, Row, params};
use rustc_hash::FxHashMap;

use super::columns::{FailedJobId, JobKeyId, Json, RepoId, TRIGGER};
use super::db::{Db, Slice};
use crate::model::{Family, FollowUp, JobId, JobKey, KnownFailure, Sha, Signature, Time, Trigger};

/// One failure in one job.
#[derive(Clone, Debug)]
pub struct OccurrenceRow {
    pub signature: Signature,
    pub at: Time,
    /// The test passed on the runner's own retry.
    pub retried: bool,
    pub failed_job: FailedJobId,
    pub job: JobId,
    pub sha: Sha,
    pub key: Arc<JobKey>,
    pub follow_up: FollowUp,
    /// The branch that the job tested; none on a pull request.
    pub branch: Option<String>,
    /// The pull request that the commit is a head of, or that it landed.
    pub pr: Option<u32>,
    pub has_log: bool,
}

pub(super) const FAILURE_COLUMNS: &str = "g.signature, g.recognised, g.rule, g.test, g.text";

pub(super) fn read_failure(row: &Row) -> rusqlite::Result<KnownFailure> {
    let (signature, recognised) = (row.get(0)?, row.get(1)?);
    Ok(KnownFailure { signature, recognised, rule: row.get(2)?, test: row.get(3)?, text: row.get(4)? })
}

pub struct Failures<'a>(pub(super) &'a Db);

impl Failures<'_> {
    pub fn get(&self, repo: RepoId, signature: Signature) -> Result<Option<KnownFailure>> {
        let sql = format!("SELECT {FAILURE_COLUMNS} FROM signatures g WHERE repo = ? AND signature = ?");
        self.0.one(&sql, params![repo, signature], read_failure)
    }

    /// When a job last ended badly.
    pub fn last_time(&self, repo: RepoId) -> Result<Option<Time>> {
        self.0.value("SELECT max(at) FROM failed_jobs WHERE repo = ?", [repo])
    }

    pub fn newest_of_family(
        &self,
        repo: RepoId,
        family: Family,
        until: Time,
    ) -> Result<Option<(FailedJobId, Signature)>> {
        let sql = "SELECT failed_job, signature FROM occurrences INDEXED BY occurrences_by_family
            WHERE repo = ? AND family = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        self.0.one(sql, params![repo, family, until], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The families in which a test has failed since `from`, the commonest first.
    pub fn families_of_test(&self, repo: RepoId, test: &str, from: Time) -> Result<Vec<Family>> {
        let sql = "SELECT o.family FROM signatures g CROSS JOIN occurrences o ON o.repo = g.repo AND o.signature = g.signature
            WHERE g.repo = ? AND g.test = ? AND o.at >= ? AND o.family IS NOT NULL GROUP BY o.family ORDER BY count(*) DESC";
        self.0.column(sql, params![repo, test, from])
    }

    /// When a failure first and last occurred.
    pub fn seen_between(&self, repo: RepoId, signature: Signature) -> Result<Option<(Time, Time)>> {
        let sql = "SELECT (SELECT min(at) FROM occurrences WHERE repo = ?1 AND signature = ?2),
            (SELECT max(at) FROM occurrences WHERE repo = ?1 AND signature = ?2)";
        Ok(self.0.one(sql, params![repo, signature], |row| Ok(Option::zip(row.get(0)?, row.get(1)?)))?.flatten())
    }

    /// The newest occurrence of each family that may be a flake: one that was seen on innocent code, or whose diff
    /// also passed. Its cost grows with the span, so it is for roll-ups and not for pages.
    pub fn flake_candidates(&self, repo: RepoId, from: Time, until: Time) -> Result<Vec<(FailedJobId, Signature)>> {
        let sql = "SELECT o.failed_job, o.signature, max(o.at)
            FROM failed_jobs t INDEXED BY failed_jobs_by_time CROSS JOIN occurrences o ON o.failed_job = t.id
            WHERE t.repo = ? AND t.at BETWEEN ? AND ? AND o.family IS NOT NULL GROUP BY o.family
            HAVING sum(o.retried OR coalesce(
                    t.follow_up ->> 'passed_unchanged', t.follow_up ->> 'passed_rebased', t.follow_up ->> 'corrected') IS NOT NULL
                OR EXISTS (SELECT 1 FROM commits WHERE sha = t.sha) OR EXISTS (SELECT 1 FROM landed_heads WHERE sha = t.sha))
            ORDER BY o.outdated, o.family";
        self.0.all(sql, params![repo, from, until], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// How often a failure occurred, counting no further than `most`.
    pub fn count_occurrences(&self, repo: RepoId, signature: Signature, most: u32) -> Result<u32> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM occurrences WHERE repo = ? AND signature = ? LIMIT ?)";
        Ok(self.0.value(sql, params![repo, signature, most])?.unwrap_or(0))
    }

    /// Newest first.
    pub fn occurrences_of(&self, repo: RepoId, signature: Signature, slice: Slice) -> Result<Vec<OccurrenceRow>> {
        let source = "(SELECT * FROM occurrences WHERE repo = ? AND signature = ? ORDER BY at DESC, failed_job DESC
            LIMIT ? OFFSET ?) s CROSS JOIN failed_jobs t ON t.id = s.failed_job";
        let args = params![repo, signature, slice.limit(), slice.offset()];
        self.occurrences(source, "ORDER BY s.at DESC, s.failed_job DESC", args)
    }

    /// The failures that no rule knows, each with its count and its last time. For roll-ups, too.
    pub fn unrecognised(&self, repo: RepoId, from: Time, until: Time) -> Result<Vec<(KnownFailure, usize, Time)>> {
        let sql = format!(
            "SELECT {FAILURE_COLUMNS}, count(*), max(o.at)
            FROM failed_jobs t INDEXED BY failed_jobs_by_time CROSS JOIN occurrences o ON o.failed_job = t.id
            CROSS JOIN signatures g ON g.repo = o.repo AND g.signature = o.signature
            WHERE t.repo = ? AND t.at BETWEEN ? AND ? AND NOT g.recognised AND NOT g.generic AND NOT o.outdated GROUP BY g.id"
        );
        let read = |row: &Row| Ok((read_failure(row)?, row.get::<_, u32>(5)? as usize, row.get(6)?));
        self.0.all(&sql, params![repo, from, until], read)
    }

    /// `source` gives occurrences as `s` and their jobs as `t`.
    fn occurrences(&self, source: &str, clauses: &str, args: impl Params) -> Result<Vec<OccurrenceRow>> {
        let sql = format!(
            "SELECT s.signature, s.at, s.retried, t.id, t.job, (SELECT sha FROM shas WHERE id = t.sha), t.job_key,
                t.follow_up,
                (SELECT branch FROM commits WHERE sha = t.sha),
                coalesce((SELECT min(pr) FROM heads WHERE sha = t.sha), (SELECT pr FROM commits WHERE sha = t.sha)),
                EXISTS (SELECT 1 FROM logs WHERE failed_job = t.id), {TRIGGER}
            FROM {source} CROSS JOIN jobs j ON j.sha = t.sha AND j.job_key = t.job_key AND j.id = t.job {clauses}"
        );
        let mut statement = self.0.connection.prepare_cached(&sql)?;
        let (mut rows, mut found) = (statement.query(args)?, Vec::new());
        let mut keys = FxHashMap::<JobKeyId, Arc<JobKey>>::default();
        while let Some(row) = rows.next()? {
            let id = row.get(6)?;
            let key = keys.get(&id).cloned().map_or_else(|| self.0.job_key(id).map(Arc::new), Ok)?;
            keys.insert(id, key.clone());
            found.push(OccurrenceRow {
                signature: row.get(0)?,
                at: row.get(1)?,
                retried: row.get(2)?,
                failed_job: row.get(3)?,
                job: row.get(4)?,
                sha: row.get(5)?,
                key,
                follow_up: row.get::<_, Option<Json<_>>>(7)?.map(|Json(follow_up)| follow_up).unwrap_or_default(),
                branch: if row.get::<_, Trigger>(11)?.tests_branch() { row.get(8)? } else { None },
                pr: row.get(9)?,
                has_log: row.get(10)?,
            });
        }
        Ok(found)
    }
}
