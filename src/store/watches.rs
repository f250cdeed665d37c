//! Open pull requests, and what has been published about them.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::columns::{Json, Packed, RepoId};
use super::db::Db;
use super::pulls::{HEAD_COLUMNS, read_head};
use crate::model::{Head, Sha, Status, Time};

/// An open pull request, and what was last published about it. Every field but the first two needs a default, so that
/// records of earlier versions still parse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub pr: u32,
    pub head: Sha,
    /// When GitHub last showed any sign of life on it.
    pub seen_at: Option<Time>,
    /// GitHub's time of change of the newest version that was recorded.
    pub updated_at: Option<Time>,
    /// Its last CI activity, once its head has been collected.
    pub active_at: Option<Time>,
    /// It changed, and has not been brought up to date since.
    #[serde(default)]
    pub due: bool,
    /// Counts the times that it fell due, so that news during an update is not lost.
    #[serde(default)]
    pub changes: u64,
    /// Its head's base and files have been asked for.
    #[serde(default)]
    pub detailed: bool,
    pub checked_at: Option<Time>,
    /// When somebody last asked for a refresh.
    pub refreshed_at: Option<Time>,
    pub status: Option<Status>,
    #[serde(default)]
    pub running: bool,
    /// The revision of its head, and the state of the repository, on which it was last published.
    pub judged: Option<(i64, String)>,
    pub comment: Option<Posted>,
    /// The bot may have a report there that is not on record: a request to create one got no answer, say.
    #[serde(default, rename = "may_have_twin")]
    pub may_have_duplicate: bool,
    /// The digests of the checks on its head and on its commit in the merge queue, where they are known.
    #[serde(default)]
    pub checks: [Option<String>; 2],
    /// A check run was written for this head, so a commit status cannot stand in for it.
    #[serde(default)]
    pub has_check_run: bool,
    /// A check on this head may say that it can merge.
    #[serde(default)]
    pub has_passed_check: bool,
    /// The last moment of which the published verdict is true, if time alone changes it.
    pub true_until: Option<Time>,
    /// GitHub took no new comment here while this was its head.
    #[serde(default)]
    pub refuses_comments: bool,
}

impl Watch {
    pub fn new(pr: u32, head: Sha) -> Self {
        Self {
            pr,
            head,
            seen_at: None,
            updated_at: None,
            active_at: None,
            due: true,
            changes: 0,
            detailed: false,
            checked_at: None,
            refreshed_at: None,
            status: None,
            running: false,
            judged: None,
            comment: None,
            may_have_duplicate: false,
            checks: Default::default(),
            has_check_run: false,
            has_passed_check: false,
            true_until: None,
            refuses_comments: false,
        }
    }

    pub fn mark_due(&mut self) {
        (self.due, self.changes) = (true, self.changes + 1);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Posted {
    pub id: i64,
    /// Unknown while a write may or may not have been carried out.
    pub digest: Option<String>,
}

/// A report's JSON as it was when it went to GitHub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub pr: u32,
    pub at: Time,
    pub sha: Sha,
    pub report: serde_json::Value,
}

pub struct Watches<'a>(pub(super) &'a Db);

impl Watches<'_> {
    pub fn all(&self, repo: RepoId) -> Result<Vec<Watch>> {
        self.0.records("SELECT record FROM watches WHERE repo = ? ORDER BY pr DESC", [repo])
    }

    pub fn get(&self, repo: RepoId, pr: u32) -> Result<Option<Watch>> {
        Ok(self.0.records("SELECT record FROM watches WHERE repo = ? AND pr = ?", params![repo, pr])?.pop())
    }

    pub fn save(&self, repo: RepoId, watch: &Watch) -> Result<()> {
        self.0.run("REPLACE INTO watches VALUES (?, ?, ?)", params![repo, watch.pr, Json(watch)]).map(drop)
    }

    /// Does nothing if the pull request is not open.
    pub fn update(&self, repo: RepoId, pr: u32, change: impl FnOnce(&mut Watch)) -> Result<()> {
        let Some(before) = self.get(repo, pr)? else { return Ok(()) };
        let mut watch = before.clone();
        change(&mut watch);
        if watch == before { Ok(()) } else { self.save(repo, &watch) }
    }

    pub fn mark_due(&self, repo: RepoId, pr: u32) -> Result<()> {
        self.update(repo, pr, Watch::mark_due)
    }

    pub fn remove(&self, repo: RepoId, pr: u32) -> Result<()> {
        self.0.run("DELETE FROM watches WHERE repo = ? AND pr = ?", params![repo, pr]).map(drop)
    }

    /// Whether an open pull request with a failure targets a branch.
    pub fn is_a_target(&self, repo: RepoId, branch: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM watches w JOIN pulls p ON p.repo = w.repo AND p.number = w.pr
            WHERE w.repo = ? AND w.record ->> 'status' != 'passed' AND p.record ->> 'target' = ? LIMIT 1";
        Ok(self.0.value::<i64>(sql, params![repo, branch])?.is_some())
    }

    /// Keeps a report as it was published.
    pub fn save_published(&self, repo: RepoId, published: &Published) -> Result<()> {
        let Published { pr, at, sha, report } = published;
        let sha = self.0.intern(repo, sha)?;
        self.0.run(
            "DELETE FROM published WHERE repo = ? AND pr = ? AND at = ? AND sha = ?",
            params![repo, pr, at, sha],
        )?;
        self.0.run("INSERT INTO published VALUES (?, ?, ?, ?, ?)", params![repo, pr, at, sha, Packed(report)]).map(drop)
    }

    /// Oldest first.
    pub fn published(&self, repo: RepoId, pr: u32) -> Result<Vec<Published>> {
        let sql = "SELECT at, s.sha, record FROM published p JOIN shas s ON s.id = p.sha WHERE p.repo = ? AND pr = ? ORDER BY at, p.rowid";
        self.0.all(sql, params![repo, pr], |row| {
            Ok(Published { pr, at: row.get(0)?, sha: row.get(1)?, report: row.get::<_, Packed<_>>(2)?.0 })
        })
    }

    /// A pull request's newest pushes, newest first, each with the last report that was published about it.
    pub fn pushes(&self, repo: RepoId, pr: u32, most: u32) -> Result<Vec<(Head, Option<Published>)>> {
        let sql = format!(
            "SELECT {HEAD_COLUMNS} FROM heads h WHERE repo = ? AND pr = ? AND NOT queued ORDER BY at DESC LIMIT ?"
        );
        let with_report = |head: Head| {
            let sql = "SELECT at, record FROM published WHERE repo = ? AND pr = ? AND sha = ? ORDER BY at DESC LIMIT 1";
            let published = self.0.one(sql, params![repo, pr, self.0.sha_id(repo, &head.sha)?], |row| {
                Ok(Published { pr, at: row.get(0)?, sha: head.sha.clone(), report: row.get::<_, Packed<_>>(1)?.0 })
            })?;
            Ok((head, published))
        };
        self.0.all(&sql, params![repo, pr, most], read_head)?.into_iter().map(with_report).collect()
    }
}
