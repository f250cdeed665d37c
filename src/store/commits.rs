//! Branches: their commits, reverts and required checks.

use anyhow::Result;
use rusqlite::{Row, params};

use super::columns::{Json, RepoId};
use super::db::Db;
use crate::model::{AsOf, Commit, Pull, RepoName, RequiredChecks, Sha, landing};
use crate::sanitize::clean_text;

pub(super) const COMMIT_COLUMNS: &str = "(SELECT sha FROM shas WHERE id = c.sha), c.branch, c.at,
    (SELECT sha FROM shas WHERE id = c.parent), c.author, c.message, c.pr, c.files";

pub(super) fn read_commit(row: &Row) -> rusqlite::Result<Commit> {
    let (sha, branch, at) = (row.get(0)?, row.get(1)?, row.get(2)?);
    let (pr, files) = (row.get(6)?, row.get::<_, Option<Json<_>>>(7)?.map(|Json(files)| files));
    Ok(Commit { sha, branch, at, parent: row.get(3)?, author: row.get(4)?, message: row.get(5)?, pr, files })
}

pub struct Commits<'a>(pub(super) &'a Db);

impl Commits<'_> {
    pub fn save(&self, repo: RepoId, name: &RepoName, commit: &Commit) -> Result<()> {
        let (sha, parent) = (self.0.intern(repo, &commit.sha)?, self.0.intern_known(repo, commit.parent.as_ref())?);
        let landed = commit.pr.or_else(|| landing::landed_pull(name, &commit.message));
        let files = commit.files.as_ref().map(|files| Json(files.iter().map(|it| clean_text(it)).collect::<Vec<_>>()));
        let message = clean_text(&commit.message);
        let row = params![sha, commit.branch, repo, commit.at, parent, landed, commit.author, message, files];
        self.0.run("REPLACE INTO commits VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7, ?8, ?9)", row)?;
        self.0.unsettle(sha)
    }

    /// The commit's record on `branch`, or on any branch.
    pub fn get(&self, repo: RepoId, sha: &Sha, branch: Option<&str>) -> Result<Option<Commit>> {
        let sql = format!("SELECT {COMMIT_COLUMNS} FROM commits c WHERE sha = ?1 AND (?2 IS NULL OR branch = ?2)");
        self.0.one(&sql, params![self.0.sha_id(repo, sha)?, branch], read_commit)
    }

    /// The commit with this id, or else the only one whose id starts with it. It may be given in upper case.
    pub fn find_sha(&self, repo: RepoId, start: &Sha) -> Result<Option<Sha>> {
        let sql = "SELECT sha FROM shas WHERE repo = ?1 AND sha >= ?2 AND sha < ?2 || '~' ORDER BY sha LIMIT 2";
        for start in [start.to_string(), start.as_str().to_lowercase()] {
            let found: Vec<Sha> = self.0.column(sql, params![repo, start])?;
            if let Some(sha) = found.first().filter(|first| first.as_str() == start || found.len() == 1) {
                return Ok(Some(sha.clone()));
            }
        }
        Ok(None)
    }

    pub fn has_branch(&self, repo: RepoId, branch: &str) -> Result<bool> {
        Ok(self
            .0
            .value::<i64>("SELECT 1 FROM commits WHERE repo = ? AND branch = ? LIMIT 1", params![repo, branch])?
            .is_some())
    }

    /// Those with commits on record.
    pub fn branches(&self, repo: RepoId) -> Result<Vec<String>> {
        self.0.column("SELECT DISTINCT branch FROM commits WHERE repo = ?", [repo])
    }

    /// Each pull request that landed and was reverted, with the revert and the last head pushed before it.
    pub fn reverted_heads(&self, repo: RepoId) -> Result<Vec<(Sha, Option<Sha>)>> {
        let sql = "SELECT (SELECT sha FROM shas WHERE id = r.sha), (
                SELECT s.sha FROM heads h JOIN shas s ON s.id = h.sha
                WHERE h.repo = r.repo AND h.pr = r.pr AND NOT h.queued
                    AND h.at <= (SELECT min(at) FROM commits WHERE sha = r.landed) ORDER BY h.at DESC LIMIT 1)
            FROM reverts r WHERE r.repo = ? AND r.pr IS NOT NULL";
        self.0.all(sql, [repo], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Each commit that is a revert, oldest first, with the landings that it took back.
    pub fn reverts(&self, repo: RepoId) -> Result<Vec<(Commit, Vec<Sha>)>> {
        let sql = format!(
            "SELECT {COMMIT_COLUMNS}, json_group_array((SELECT sha FROM shas WHERE id = r.landed)) AS landed
            FROM reverts r CROSS JOIN commits c ON c.sha = r.sha WHERE r.repo = ? GROUP BY c.sha, c.branch ORDER BY c.at"
        );
        self.0.all(&sql, [repo], |row| Ok((read_commit(row)?, row.get::<_, Json<_>>("landed")?.0)))
    }

    pub fn save_required_checks(&self, repo: RepoId, required: &RequiredChecks) -> Result<()> {
        let row = params![repo, required.branch, required.at, Json(required)];
        self.0.run("REPLACE INTO required_checks VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn rules(&self, repo: RepoId, branch: &str, at: impl Into<AsOf>) -> Result<Option<RequiredChecks>> {
        let sql =
            "SELECT record FROM required_checks WHERE repo = ? AND branch = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        Ok(self.0.records(sql, params![repo, branch, at.into()])?.pop())
    }

    /// The checks that a pull request must pass.
    pub fn required_checks(&self, repo: RepoId, pull: &Pull, at: impl Into<AsOf>) -> Result<Vec<String>> {
        Ok(self.rules(repo, pull.ruling_branch(), at)?.map(|rules| rules.checks).unwrap_or_default())
    }
}
