//! What replays read and leave behind: past failures, their replayed verdicts, and snapshots.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Row, params};

use super::columns::{Json, Packed, Signatures};
use super::{RepoId, Store, TroubleId};
use crate::model::{Example, Lane, PastFailure, Replay, Sha, Signature, Snapshot, Time};

/// Older snapshots serve only jobs that arrive late.
const SNAPSHOTS_KEPT: u32 = 7;

pub struct FailedJob {
    pub trouble: TroubleId,
    pub job: PastFailure,
}

const FAILED: &str = "t.id, t.job, s.sha, l.source, l.workflow, l.name, t.at, j.run, j.url, t.signatures, t.sequel
    FROM troubles t INDEXED BY troubles_by_time JOIN shas s ON s.id = t.sha JOIN lanes l ON l.id = t.lane
    JOIN jobs j ON j.sha = t.sha AND j.lane = t.lane AND j.id = t.job
    WHERE t.repo = ? AND t.failed";
const REPLAYED: &str = "EXISTS (SELECT 1 FROM replays WHERE trouble = t.id)";

/// `first` is the column at which those of `FAILED` begin.
fn read_failed(row: &Row, first: usize) -> rusqlite::Result<FailedJob> {
    let lane = Lane { source: row.get(first + 3)?, workflow: row.get(first + 4)?, name: row.get(first + 5)? };
    let job = PastFailure {
        id: row.get(first + 1)?,
        sha: row.get(first + 2)?,
        lane: Arc::new(lane),
        at: row.get(first + 6)?,
        run: row.get(first + 7)?,
        url: row.get(first + 8)?,
        signatures: row.get::<_, Signatures>(first + 9)?.0,
        sequel: row.get::<_, Option<Json<_>>>(first + 10)?.map(|Json(sequel)| sequel).unwrap_or_default(),
    };
    Ok(FailedJob { trouble: row.get(first)?, job })
}

impl Store {
    /// In time order.
    pub fn failed_jobs(&self, repo: RepoId) -> Result<Vec<FailedJob>> {
        self.all(&format!("SELECT {FAILED} ORDER BY t.at, t.job, l.source"), [repo], |row| read_failed(row, 0))
    }

    /// The oldest `most` that ended by `until`, in time order.
    pub fn unreplayed_jobs(&self, repo: RepoId, until: Time, most: u32) -> Result<Vec<FailedJob>> {
        let sql = format!("SELECT {FAILED} AND t.at <= ? AND NOT {REPLAYED} ORDER BY t.at, t.job, l.source LIMIT ?");
        self.all(&sql, params![repo, until, most], |row| read_failed(row, 0))
    }

    /// How many failed jobs that ended before `until` have been replayed, and how many have not.
    pub fn replay_counts(&self, repo: RepoId, until: Time) -> Result<(u32, u32)> {
        let sql = format!(
            "SELECT coalesce(sum({REPLAYED}), 0), count(*) FROM troubles t WHERE repo = ? AND at < ? AND failed"
        );
        let counts = self.one(&sql, params![repo, until], |row| Ok((row.get::<_, u32>(0)?, row.get::<_, u32>(1)?)))?;
        Ok(counts.map_or((0, 0), |(replayed, all)| (replayed, all - replayed)))
    }

    /// The newest `most` replayed jobs, in time order.
    pub fn examples(&self, repo: RepoId, most: u32) -> Result<Vec<Example>> {
        let sql = format!(
            "SELECT (SELECT record FROM replays WHERE trouble = t.id), {FAILED} AND {REPLAYED}
            ORDER BY t.at DESC, t.job DESC, l.source DESC LIMIT ?"
        );
        let read = |row: &Row| Ok(Example { job: read_failed(row, 1)?.job, replay: row.get::<_, Packed<_>>(0)?.0 });
        let mut examples = self.all(&sql, params![repo, most], read)?;
        examples.reverse();
        Ok(examples)
    }

    pub fn save_replay(&self, trouble: TroubleId, replay: &Replay) -> Result<()> {
        self.run("REPLACE INTO replays VALUES (?, ?)", params![trouble, Packed(replay)]).map(drop)
    }

    pub fn save_snapshot(&self, repo: RepoId, scanner: Signature, snapshot: &Snapshot) -> Result<()> {
        self.run("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", params![repo, snapshot.at, scanner, Json(snapshot)])?;
        let sql = "DELETE FROM snapshots WHERE repo = ?1
            AND at <= (SELECT at FROM snapshots WHERE repo = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2)";
        self.run(sql, params![repo, SNAPSHOTS_KEPT]).map(drop)
    }

    pub fn snapshot(&self, repo: RepoId, scanner: Signature, at: Time) -> Result<Option<Snapshot>> {
        let sql = "SELECT record FROM snapshots WHERE repo = ? AND scanner = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        Ok(self.records(sql, params![repo, scanner, at])?.pop())
    }

    pub fn forget_learning(&self, repo: RepoId) -> Result<()> {
        self.run("DELETE FROM replays WHERE trouble IN (SELECT id FROM troubles WHERE repo = ?)", [repo])?;
        self.run("DELETE FROM snapshots WHERE repo = ?", [repo]).map(drop)
    }

    /// Each pull request that landed and was reverted, with the revert and the last head pushed before it.
    pub fn reverted_heads(&self, repo: RepoId) -> Result<Vec<(Sha, Option<Sha>)>> {
        let sql = "SELECT (SELECT sha FROM shas WHERE id = r.sha), (
                SELECT s.sha FROM heads h JOIN shas s ON s.id = h.sha
                WHERE h.repo = r.repo AND h.pr = r.pr AND NOT h.queued
                    AND h.at <= (SELECT min(at) FROM commits WHERE sha = r.landed) ORDER BY h.at DESC LIMIT 1)
            FROM reverts r WHERE r.repo = ? AND r.pr IS NOT NULL";
        self.all(sql, [repo], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}
