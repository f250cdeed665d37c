//! What replays read and write: past failures, their replayed verdicts, and snapshots.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Row, params};

use super::columns::{FailedJobId, Hashes, Json, Packed, RepoId};
use super::db::Db;
use crate::model::{AsOf, Example, JobKey, PastFailure, Replay, Signature, Snapshot, Time};

/// Older snapshots serve only jobs that arrive late.
const SNAPSHOTS_KEPT: u32 = 7;

pub struct StoredFailure {
    pub failed_job: FailedJobId,
    pub job: PastFailure,
}

const FAILED: &str = "t.id, t.job, s.sha, l.source, l.workflow, l.name, t.at, j.run, j.url, t.signatures, t.follow_up,
    t.families
    FROM failed_jobs t INDEXED BY failed_jobs_by_time JOIN shas s ON s.id = t.sha JOIN job_keys l ON l.id = t.job_key
    JOIN jobs j ON j.sha = t.sha AND j.job_key = t.job_key AND j.id = t.job
    WHERE t.repo = ? AND t.failed";

const REPLAYED: &str = "EXISTS (SELECT 1 FROM replays WHERE failed_job = t.id)";

/// `first` is the column at which those of `FAILED` begin.
fn read_failed(row: &Row, first: usize) -> rusqlite::Result<StoredFailure> {
    let key = JobKey { source: row.get(first + 3)?, workflow: row.get(first + 4)?, name: row.get(first + 5)? };
    let job = PastFailure {
        id: row.get(first + 1)?,
        sha: row.get(first + 2)?,
        key: Arc::new(key),
        at: row.get(first + 6)?,
        run: row.get(first + 7)?,
        url: row.get(first + 8)?,
        signatures: row.get::<_, Hashes<_>>(first + 9)?.0,
        families: row.get::<_, Hashes<_>>(first + 11)?.sorted(),
        follow_up: row.get::<_, Option<Json<_>>>(first + 10)?.map(|Json(follow_up)| follow_up).unwrap_or_default(),
    };
    Ok(StoredFailure { failed_job: row.get(first)?, job })
}

pub struct Learning<'a>(pub(super) &'a Db);

impl Learning<'_> {
    /// In time order.
    pub fn failed_jobs(&self, repo: RepoId) -> Result<Vec<StoredFailure>> {
        self.0.all(&format!("SELECT {FAILED} ORDER BY t.at, t.job, l.source"), [repo], |row| read_failed(row, 0))
    }

    /// The oldest `most` that ended by `until`, in time order.
    pub fn unreplayed_jobs(&self, repo: RepoId, until: Time, most: u32) -> Result<Vec<StoredFailure>> {
        let sql = format!("SELECT {FAILED} AND t.at <= ? AND NOT {REPLAYED} ORDER BY t.at, t.job, l.source LIMIT ?");
        self.0.all(&sql, params![repo, until, most], |row| read_failed(row, 0))
    }

    /// How many failed jobs that ended before `until` have been replayed, and how many have not.
    pub fn replay_counts(&self, repo: RepoId, until: Time) -> Result<(u32, u32)> {
        let sql = format!(
            "SELECT coalesce(sum({REPLAYED}), 0), count(*) FROM failed_jobs t WHERE repo = ? AND at < ? AND failed"
        );
        let counts =
            self.0.one(&sql, params![repo, until], |row| Ok((row.get::<_, u32>(0)?, row.get::<_, u32>(1)?)))?;
        Ok(counts.map_or((0, 0), |(replayed, all)| (replayed, all - replayed)))
    }

    /// The newest `most` replayed jobs, in time order.
    pub fn examples(&self, repo: RepoId, most: u32) -> Result<Vec<Example>> {
        let sql = format!(
            "SELECT (SELECT record FROM replays WHERE failed_job = t.id), {FAILED} AND {REPLAYED}
            ORDER BY t.at DESC, t.job DESC, l.source DESC LIMIT ?"
        );
        let read = |row: &Row| Ok(Example { job: read_failed(row, 1)?.job, replay: row.get::<_, Packed<_>>(0)?.0 });
        let mut examples = self.0.all(&sql, params![repo, most], read)?;
        examples.reverse();
        Ok(examples)
    }

    pub fn save_replay(&self, failed_job: FailedJobId, replay: &Replay) -> Result<()> {
        self.0.run("REPLACE INTO replays VALUES (?, ?)", params![failed_job, Packed(replay)]).map(drop)
    }

    pub fn save_snapshot(&self, repo: RepoId, scanner: Signature, snapshot: &Snapshot) -> Result<()> {
        self.0
            .run("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", params![repo, snapshot.at, scanner, Json(snapshot)])?;
        let sql = "DELETE FROM snapshots WHERE repo = ?1
            AND at <= (SELECT at FROM snapshots WHERE repo = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2)";
        self.0.run(sql, params![repo, SNAPSHOTS_KEPT]).map(drop)
    }

    pub fn snapshot(&self, repo: RepoId, scanner: Signature, at: impl Into<AsOf>) -> Result<Option<Arc<Snapshot>>> {
        let sql = "SELECT record FROM snapshots WHERE repo = ? AND scanner = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        self.0.one(sql, params![repo, scanner, at.into()], |row| {
            let text = row.get_ref(0)?.as_bytes().unwrap_or_default();
            let (text, snapshot) = match self.0.snapshot.take().filter(|(known, _)| known == text) {
                Some(known) => known,
                None => (text.to_vec(), Arc::new(row.get::<_, Json<_>>(0)?.0)),
            };
            self.0.snapshot.set(Some((text, snapshot.clone())));
            Ok(snapshot)
        })
    }

    pub fn forget(&self, repo: RepoId) -> Result<()> {
        self.0.run("DELETE FROM replays WHERE failed_job IN (SELECT id FROM failed_jobs WHERE repo = ?)", [repo])?;
        self.0.run("DELETE FROM snapshots WHERE repo = ?", [repo]).map(drop)
    }
}
