//! Pull requests, their pushes, and what people or the bot did about them.

use anyhow::Result;
use rusqlite::{Row, params};

use super::columns::{Json, RepoId, ValidFrom};
use super::commits::Commits;
use super::db::{Db, Slice};
use crate::model::{Action, AsOf, Head, Pull, Sha, Time};
use crate::sanitize::clean_text;

pub(super) const HEAD_COLUMNS: &str = "h.pr, (SELECT sha FROM shas WHERE id = h.sha), h.at,
    (SELECT sha FROM shas WHERE id = h.base), h.files, h.patch";

pub(super) fn read_head(row: &Row) -> rusqlite::Result<Head> {
    let files = row.get::<_, Option<Json<_>>>(4)?.map(|Json(files)| files);
    Ok(Head { pr: row.get(0)?, sha: row.get(1)?, at: row.get(2)?, base: row.get(3)?, files, patch: row.get(5)? })
}

pub struct Pulls<'a>(pub(super) &'a Db);

impl Pulls<'_> {
    pub fn save(&self, repo: RepoId, pull: &Pull) -> Result<()> {
        let pull = Pull { title: clean_text(&pull.title), body: clean_text(&pull.body), ..pull.clone() };
        let (at, branch) = (ValidFrom(pull.at), pull.branch.as_ref().filter(|_| !pull.fork));
        let row = params![repo, pull.number, at, branch, pull.author, pull.closed_at, Json(&pull)];
        self.0.run("REPLACE INTO pulls VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
        let sql = "INSERT OR IGNORE INTO unsettled SELECT sha FROM heads WHERE repo = ? AND pr = ? AND ?";
        self.0.run(sql, params![repo, pull.number, pull.merged]).map(drop)
    }

    pub fn get(&self, repo: RepoId, number: u32, at: impl Into<AsOf>) -> Result<Option<Pull>> {
        let at = at.into();
        let sql = "SELECT record FROM pulls WHERE repo = ? AND number = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        Ok(self.0.records(sql, params![repo, number, at])?.pop())
    }

    /// The newest head of each that is open. This reads all of them, so a polled repository has its watches instead.
    pub fn open_heads(&self, repo: RepoId) -> Result<Vec<Head>> {
        let sql = "SELECT number FROM (SELECT number, record, max(at) FROM pulls WHERE repo = ? GROUP BY number)
            WHERE record ->> 'closed_at' IS NULL";
        let numbers = self.0.column(sql, [repo])?;
        numbers.into_iter().filter_map(|pr| self.newest_head(repo, pr, false, AsOf::Latest).transpose()).collect()
    }

    /// The open pull request, not from a fork, whose own branch this is.
    pub fn opened_from(&self, repo: RepoId, branch: &str, at: impl Into<AsOf>) -> Result<Option<Pull>> {
        let at = at.into();
        let sql = "SELECT DISTINCT number FROM pulls INDEXED BY pulls_by_branch
            WHERE repo = ? AND branch = ? AND at <= ? ORDER BY number DESC LIMIT 10";
        for number in self.0.column(sql, params![repo, branch, at])? {
            if let Some(pull) =
                self.get(repo, number, at)?.filter(|it| it.closed_at.is_none_or(|closed| !at.includes(closed)))
            {
                return Ok(Some(pull));
            }
        }
        Ok(None)
    }

    /// Whether pull requests into a branch may be stacked on the branch's own. A lasting one is no layer of a stack, even
    /// while it is itself waiting to be merged somewhere.
    pub fn may_be_a_layer(&self, repo: RepoId, branch: &str, at: impl Into<AsOf>) -> Result<bool> {
        let is_default = self
            .0
            .value::<i64>("SELECT 1 FROM repos WHERE id = ? AND default_branch = ?", params![repo, branch])?
            .is_some();
        Ok(!is_default && !Commits(self.0).rules(repo, branch, at)?.is_some_and(|rules| rules.lasting))
    }

    /// The pull request on which those into `branch` are stacked.
    pub fn below(&self, repo: RepoId, branch: &str, at: impl Into<AsOf> + Copy) -> Result<Option<Pull>> {
        if self.may_be_a_layer(repo, branch, at)? { self.opened_from(repo, branch, at) } else { Ok(None) }
    }

    pub fn save_head(&self, repo: RepoId, head: &Head, queued: bool) -> Result<()> {
        let (sha, base) = (self.0.intern(repo, &head.sha)?, self.0.intern_known(repo, head.base.as_ref())?);
        let row = params![repo, head.pr, head.at, sha, queued, base, head.patch, head.files.as_ref().map(Json)];
        self.0.run("REPLACE INTO heads VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        self.0.unsettle(sha)
    }

    /// A pull request's newest push, or its newest commit in the merge queue.
    pub fn newest_head(&self, repo: RepoId, pr: u32, queued: bool, at: impl Into<AsOf>) -> Result<Option<Head>> {
        let at = at.into();
        let sql = format!(
            "SELECT {HEAD_COLUMNS} FROM heads h WHERE repo = ? AND pr = ? AND queued = ? AND at <= ?
            ORDER BY at DESC, 2 DESC LIMIT 1"
        );
        self.0.one(&sql, params![repo, pr, queued, at], read_head)
    }

    /// Records the base and the diff of every push of `head.sha` to its pull request, whatever their dates.
    pub fn describe_head(&self, repo: RepoId, head: &Head) -> Result<()> {
        let (sha, base) = (self.0.intern(repo, &head.sha)?, self.0.intern_known(repo, head.base.as_ref())?);
        let sql = "UPDATE heads SET base = ?, patch = ?, files = ? WHERE sha = ? AND pr = ? AND NOT queued";
        self.0.run(sql, params![base, head.patch, head.files.as_ref().map(Json), sha, head.pr])?;
        self.0.unsettle(sha)
    }

    /// The newest push of one commit to one pull request.
    pub fn head(&self, repo: RepoId, pr: u32, sha: &Sha) -> Result<Option<Head>> {
        let sql =
            format!("SELECT {HEAD_COLUMNS} FROM heads h WHERE sha = ? AND pr = ? AND NOT queued ORDER BY at DESC");
        self.0.one(&sql, params![self.0.sha_id(repo, sha)?, pr], read_head)
    }

    /// Moves a head's date back to `to`, but not past the push before it.
    pub fn backdate_head(&self, repo: RepoId, head: &Head, to: Time) -> Result<()> {
        let sql = "UPDATE OR IGNORE heads SET at = min(at, max(?4, coalesce(
                (SELECT max(at) + 1 FROM heads WHERE repo = ?1 AND pr = ?2 AND at < ?3 AND NOT queued), ?4)))
            WHERE repo = ?1 AND pr = ?2 AND at = ?3 AND NOT queued";
        self.0.run(sql, params![repo, head.pr, head.at, to]).map(drop)
    }

    /// The first push of a commit to any pull request.
    pub fn head_with_sha(&self, repo: RepoId, sha: &Sha) -> Result<Option<Head>> {
        let sql = format!("SELECT {HEAD_COLUMNS} FROM heads h WHERE sha = ? ORDER BY at, pr LIMIT 1");
        self.0.one(&sql, [self.0.sha_id(repo, sha)?], read_head)
    }

    /// The pull requests of which a commit is or was the head.
    pub fn with_head(&self, repo: RepoId, sha: &Sha) -> Result<Vec<u32>> {
        self.0.column("SELECT DISTINCT pr FROM heads WHERE sha = ?", [self.0.sha_id(repo, sha)?])
    }

    /// Every path that one of the latest pushes changes.
    pub fn changed_files(&self, repo: RepoId) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT value FROM (SELECT files FROM heads WHERE repo = ? ORDER BY pr DESC LIMIT 2000), json_each(files)";
        self.0.column(sql, [repo])
    }

    pub fn save_action(&self, repo: RepoId, action: &Action) -> Result<()> {
        let sha = self.0.intern(repo, &action.sha)?;
        self.0.run("INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?)", params![repo, sha, action.at, Json(action)])?;
        self.0.unsettle(sha)
    }

    /// Corrections and forced merges, newest first.
    pub fn overrides(&self, repo: RepoId, slice: Slice) -> Result<Vec<Action>> {
        let sql = "SELECT record FROM actions INDEXED BY overrides_by_time
            WHERE repo = ? AND record ->> 'kind' != 'retry' ORDER BY at DESC LIMIT ? OFFSET ?";
        self.0.records(sql, params![repo, slice.limit(), slice.offset()])
    }
}
