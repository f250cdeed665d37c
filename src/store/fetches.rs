//! Which commits have been fetched, and which are behind. A restart goes on from here.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::columns::RepoId;
use super::db::Db;
use super::state::RepoState;
use crate::model::{Sha, Span, Time};

/// When a commit's jobs were last fetched, and how that went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fetch {
    /// Nothing if it is known only to be behind.
    pub at: Option<Time>,
    pub complete: bool,
    /// GitHub has something newer.
    pub stale: bool,
    /// Rises whenever a fetch changes what is stored.
    pub revision: i64,
    /// Rises with each piece of news from a service.
    pub generation: i64,
}

/// When a repository's lists of changes were last read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Polled {
    pub at: Time,
    /// How long an answer that rests on them stays good.
    pub good_for: Span,
}

const POLLED: &str = "polled";
/// For what a command fetched, where no cycle says how often it runs.
const GOOD_FOR: Span = Span::MINUTE.times(45);

pub struct Fetches<'a>(pub(super) &'a Db);

impl Fetches<'_> {
    pub fn polled(&self, repo: RepoId) -> Result<Option<Polled>> {
        RepoState(self.0).get(repo, POLLED)
    }

    pub fn note_polled(&self, repo: RepoId, polled: Polled) -> Result<()> {
        RepoState(self.0).set(repo, POLLED, &polled)
    }

    /// The time up to `at` of which what is stored about a commit is true, and whether that is too long ago. What was
    /// only imported is true of any time.
    pub fn as_of(&self, repo: RepoId, sha: &Sha, at: Time) -> Result<(Time, bool)> {
        let (polled, fetched_at) = (self.polled(repo)?, self.get(repo, sha)?.and_then(|fetch| fetch.at));
        let as_of = polled.map(|it| it.at).max(fetched_at).map_or(at, |known| known.min(at));
        Ok((as_of, at - as_of > polled.map_or(GOOD_FOR, |it| it.good_for)))
    }

    pub fn get(&self, repo: RepoId, sha: &Sha) -> Result<Option<Fetch>> {
        let sql = "SELECT nullif(at, 0), complete, stale, revision, generation FROM fetches WHERE sha = ?";
        self.0.one(sql, [self.0.sha_id(repo, sha)?], |row| {
            Ok(Fetch {
                at: row.get(0)?,
                complete: row.get(1)?,
                stale: row.get(2)?,
                revision: row.get(3)?,
                generation: row.get(4)?,
            })
        })
    }

    /// The commit stays behind if it has had news since `generation`.
    pub fn note_fetched(&self, repo: RepoId, sha: &Sha, at: Time, complete: bool, generation: i64) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?1, ?2, ?3, 0, 0, 0) ON CONFLICT DO UPDATE
            SET at = ?2, revision = revision + (stale OR complete != ?3), complete = ?3, stale = generation != ?4";
        self.0.run(sql, params![self.0.intern(repo, sha)?, at, complete, generation]).map(drop)
    }

    pub fn note_news(&self, repo: RepoId, sha: &Sha) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?, 0, 0, 1, 0, 1)
            ON CONFLICT DO UPDATE SET stale = 1, generation = generation + 1";
        self.0.run(sql, [self.0.intern(repo, sha)?]).map(drop)
    }

    pub fn note_changed(&self, repo: RepoId, sha: &Sha) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?, 0, 0, 1, 1, 0) ON CONFLICT DO UPDATE SET revision = revision + 1";
        self.0.run(sql, [self.0.intern(repo, sha)?]).map(drop)
    }

    /// Marks a commit as behind until it is next fetched whole.
    pub fn note_stale(&self, repo: RepoId, sha: &Sha) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?, 0, 0, 1, 0, 0) ON CONFLICT DO UPDATE SET stale = 1 WHERE NOT stale";
        self.0.run(sql, [self.0.intern(repo, sha)?]).map(drop)
    }

    /// Whether something about a commit is known to be missing.
    pub fn is_behind(&self, repo: RepoId, sha: &Sha) -> Result<bool> {
        Ok(self.get(repo, sha)?.is_some_and(|fetch| fetch.stale || !fetch.complete))
    }

    /// Whether anything on a commit is still to end or to arrive.
    pub fn is_unfinished(&self, repo: RepoId, sha: &Sha) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM runs WHERE sha = ?1 AND conclusion IS NULL)
            OR EXISTS (SELECT 1 FROM failed_jobs WHERE sha = ?1 AND log_wanted)
            OR EXISTS (SELECT 1 FROM builds WHERE sha = ?1 AND retry_at IS NOT NULL)
            OR EXISTS (SELECT 1 FROM jobs WHERE sha = ?1 AND conclusion IS NULL)";
        Ok(self.0.value(sql, [self.0.sha_id(repo, sha)?])?.unwrap_or(false))
    }

    /// Branch commits since `since` that are unfetched, behind, or have jobs running or logs to come. Newest first.
    pub fn unfinished_commits(&self, repo: RepoId, branch: &str, since: Time) -> Result<Vec<(Sha, Time)>> {
        let sql = "SELECT s.sha, c.at FROM commits c JOIN shas s ON s.id = c.sha LEFT JOIN fetches f ON f.sha = c.sha
            WHERE c.repo = ? AND c.branch = ? AND c.at >= ? AND (f.sha IS NULL OR f.stale OR NOT f.complete
                OR EXISTS (SELECT 1 FROM runs WHERE sha = c.sha AND conclusion IS NULL)
                OR EXISTS (SELECT 1 FROM failed_jobs WHERE sha = c.sha AND log_wanted))
            ORDER BY c.at DESC";
        self.0.all(sql, params![repo, branch, since], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Branch commits since `since` on which a job failed, the least recently fetched first.
    pub fn red_commits(&self, repo: RepoId, branch: &str, since: Time, most: u32) -> Result<Vec<Sha>> {
        let sql = "SELECT s.sha FROM commits c JOIN shas s ON s.id = c.sha JOIN fetches f ON f.sha = c.sha
            WHERE c.repo = ? AND c.branch = ? AND c.at >= ? AND EXISTS (SELECT 1 FROM failed_jobs WHERE sha = c.sha AND failed)
            ORDER BY f.at, c.at DESC LIMIT ?";
        self.0.column(sql, params![repo, branch, since, most])
    }

    /// Former heads pushed since `since` that are behind, were last seen running, or have logs to come. Newest first.
    pub fn unfinished_heads(&self, repo: RepoId, since: Time) -> Result<Vec<Sha>> {
        let sql = "SELECT s.sha FROM heads h JOIN shas s ON s.id = h.sha JOIN fetches f ON f.sha = h.sha
            WHERE h.repo = ?1 AND h.at >= ?2 AND (f.stale OR EXISTS (SELECT 1 FROM runs WHERE sha = h.sha AND conclusion IS NULL)
                    OR EXISTS (SELECT 1 FROM failed_jobs WHERE sha = h.sha AND log_wanted))
                AND s.sha NOT IN (SELECT record ->> 'head' FROM watches WHERE repo = ?1)
            ORDER BY h.at DESC";
        self.0.column(sql, params![repo, since])
    }
}
