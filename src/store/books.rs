//! The bot's own books: what it has fetched, published and been told to do. A restart goes on from them.

use anyhow::Result;
use rusqlite::params;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::columns::{Json, Packed};
use super::records::{COMMIT_COLUMNS, HEAD_COLUMNS, read_commit, read_head};
use super::{RepoId, Store, TroubleId};
use crate::github::{ResponseCache, SavedResponse};
use crate::model::{Commit, Head, Issue, JobId, Sha, Span, Status, Time};

/// When a commit's jobs were last fetched, and how that went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fetch {
    pub at: Time,
    pub complete: bool,
    /// GitHub has something newer.
    pub stale: bool,
    /// Rises whenever a fetch changes what is stored.
    pub revision: i64,
}

/// An open pull request, and what was last published about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub pr: u32,
    pub head: Sha,
    /// When GitHub last showed any sign of life on it.
    pub seen_at: Time,
    /// Its last CI activity, once its head has been collected.
    pub active_at: Option<Time>,
    /// It changed, and has not been served since.
    pub due: bool,
    /// Its head's base and files have been asked for.
    pub detailed: bool,
    pub checked_at: Time,
    /// When somebody last asked for a refresh.
    pub refreshed_at: Option<Time>,
    pub status: Option<Status>,
    pub running: bool,
    /// The revision of its head, and the state of the repository, on which it was last published.
    pub judged: Option<(i64, String)>,
    pub comment: Option<Posted>,
    /// A request to create the comment got no answer and was repeated, so the first may yet have been carried out.
    pub may_have_twin: bool,
    /// The digests of the checks on its head and on its commit in the merge queue.
    pub checks: [String; 2],
}

impl Watch {
    pub fn new(pr: u32, head: Sha) -> Self {
        let never = Time::default();
        Self {
            pr,
            head,
            seen_at: never,
            active_at: None,
            due: true,
            detailed: false,
            checked_at: never,
            refreshed_at: None,
            status: None,
            running: false,
            judged: None,
            comment: None,
            may_have_twin: false,
            checks: Default::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Posted {
    pub id: i64,
    pub digest: String,
}

/// A failed job whose log has not come yet.
pub struct AwaitedLog {
    pub trouble: TroubleId,
    pub job: JobId,
    pub at: Time,
}

impl Store {
    pub fn fetch(&self, repo: RepoId, sha: &Sha) -> Result<Option<Fetch>> {
        let sql = "SELECT at, complete, stale, revision FROM fetches WHERE sha = ?";
        self.one(sql, [self.sha_id(repo, sha)?], |row| {
            Ok(Fetch { at: row.get(0)?, complete: row.get(1)?, stale: row.get(2)?, revision: row.get(3)? })
        })
    }

    pub fn note_fetched(&self, repo: RepoId, sha: &Sha, at: Time, complete: bool) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?1, ?2, ?3, 0, 0) ON CONFLICT DO UPDATE
            SET at = ?2, revision = revision + (stale OR complete != ?3), complete = ?3, stale = 0";
        self.run(sql, params![self.intern(repo, sha)?, at, complete]).map(drop)
    }

    pub fn note_changed(&self, repo: RepoId, sha: &Sha) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?, 0, 0, 1, 1) ON CONFLICT DO UPDATE SET revision = revision + 1";
        self.run(sql, [self.intern(repo, sha)?]).map(drop)
    }

    /// Marks a commit as behind until it is next fetched whole.
    pub fn note_stale(&self, repo: RepoId, sha: &Sha) -> Result<()> {
        let sql = "INSERT INTO fetches VALUES (?, 0, 0, 1, 0) ON CONFLICT DO UPDATE SET stale = 1 WHERE NOT stale";
        self.run(sql, [self.intern(repo, sha)?]).map(drop)
    }

    /// Branch commits since `since` that are unfetched, behind, or have jobs running or logs to come. Newest first.
    pub fn unfinished_commits(&self, repo: RepoId, branch: &str, since: Time) -> Result<Vec<(Sha, Time)>> {
        let sql = "SELECT s.sha, c.at FROM commits c JOIN shas s ON s.id = c.sha LEFT JOIN fetches f ON f.sha = c.sha
            WHERE c.repo = ? AND c.branch = ? AND c.at >= ? AND (f.sha IS NULL OR f.stale OR NOT f.complete
                OR EXISTS (SELECT 1 FROM runs WHERE sha = c.sha AND conclusion IS NULL)
                OR EXISTS (SELECT 1 FROM troubles WHERE sha = c.sha AND log_wanted))
            ORDER BY c.at DESC";
        self.all(sql, params![repo, branch, since], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Whether something about a commit is known to be missing.
    pub fn is_behind(&self, repo: RepoId, sha: &Sha) -> Result<bool> {
        Ok(self.fetch(repo, sha)?.is_some_and(|fetch| fetch.stale || !fetch.complete))
    }

    /// Whether anything on a commit is still to end or to arrive.
    pub fn is_unfinished(&self, repo: RepoId, sha: &Sha) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM runs WHERE sha = ?1 AND conclusion IS NULL)
            OR EXISTS (SELECT 1 FROM troubles WHERE sha = ?1 AND log_wanted)
            OR EXISTS (SELECT 1 FROM jobs WHERE sha = ?1 AND conclusion IS NULL)";
        Ok(self.value(sql, [self.sha_id(repo, sha)?])?.unwrap_or(false))
    }

    /// When runs and jobs on a commit first began, and when one last began or ended.
    pub fn activity(&self, repo: RepoId, sha: &Sha) -> Result<Option<(Time, Time)>> {
        let sql = "SELECT min(first), max(last) FROM (
            SELECT coalesce(started_at, completed_at) AS first, coalesce(completed_at, started_at) AS last FROM jobs WHERE sha = ?1
            UNION ALL SELECT at, coalesce(updated_at, at) FROM runs WHERE sha = ?1)";
        let span = self.one(sql, [self.sha_id(repo, sha)?], |row| Ok(Option::zip(row.get(0)?, row.get(1)?)))?;
        Ok(span.flatten())
    }

    /// Branch commits since `since` on which a job failed, the least recently fetched first.
    pub fn red_commits(&self, repo: RepoId, branch: &str, since: Time, most: u32) -> Result<Vec<Sha>> {
        let sql = "SELECT s.sha FROM commits c JOIN shas s ON s.id = c.sha JOIN fetches f ON f.sha = c.sha
            WHERE c.repo = ? AND c.branch = ? AND c.at >= ? AND EXISTS (SELECT 1 FROM troubles WHERE sha = c.sha AND failed)
            ORDER BY f.at, c.at DESC LIMIT ?";
        self.column(sql, params![repo, branch, since, most])
    }

    /// Former heads pushed since `since` that are behind, were last seen running, or have logs to come. Newest first.
    pub fn unfinished_heads(&self, repo: RepoId, since: Time) -> Result<Vec<Sha>> {
        let sql = "SELECT s.sha FROM heads h JOIN shas s ON s.id = h.sha JOIN fetches f ON f.sha = h.sha
            WHERE h.repo = ?1 AND h.at >= ?2 AND (f.stale OR EXISTS (SELECT 1 FROM runs WHERE sha = h.sha AND conclusion IS NULL)
                    OR EXISTS (SELECT 1 FROM troubles WHERE sha = h.sha AND log_wanted))
                AND s.sha NOT IN (SELECT record ->> 'head' FROM watches WHERE repo = ?1)
            ORDER BY h.at DESC";
        self.column(sql, params![repo, since])
    }

    /// Moves a head's date back to `to`, but not past the push before it.
    pub fn backdate_head(&self, repo: RepoId, head: &Head, to: Time) -> Result<()> {
        let sql = "UPDATE OR IGNORE heads SET at = min(at, max(?4, coalesce(
                (SELECT max(at) + 1 FROM heads WHERE repo = ?1 AND pr = ?2 AND at < ?3 AND NOT queued), ?4)))
            WHERE repo = ?1 AND pr = ?2 AND at = ?3 AND NOT queued";
        self.run(sql, params![repo, head.pr, head.at, to]).map(drop)
    }

    /// The attempt and time of change at which an ended run was last fetched whole.
    pub fn run_version(&self, repo: RepoId, sha: &Sha, run: i64) -> Result<Option<(u32, Time)>> {
        let sql = "SELECT attempt, updated_at FROM runs WHERE sha = ? AND id = ? AND updated_at IS NOT NULL AND conclusion IS NOT NULL";
        self.one(sql, params![self.sha_id(repo, sha)?, run], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The commit's record on `branch`, or on any branch.
    pub fn commit(&self, repo: RepoId, sha: &Sha, branch: Option<&str>) -> Result<Option<Commit>> {
        let sql = format!("SELECT {COMMIT_COLUMNS} FROM commits c WHERE sha = ?1 AND (?2 IS NULL OR branch = ?2)");
        self.one(&sql, params![self.sha_id(repo, sha)?, branch], read_commit)
    }

    pub fn has_branch(&self, repo: RepoId, branch: &str) -> Result<bool> {
        Ok(self
            .value::<i64>("SELECT 1 FROM commits WHERE repo = ? AND branch = ? LIMIT 1", params![repo, branch])?
            .is_some())
    }

    /// Those with commits on record.
    pub fn branches(&self, repo: RepoId) -> Result<Vec<String>> {
        self.column("SELECT DISTINCT branch FROM commits WHERE repo = ?", [repo])
    }

    /// Whether an open pull request with a failure targets a branch.
    pub fn is_a_target(&self, repo: RepoId, branch: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM watches w JOIN pulls p ON p.repo = w.repo AND p.number = w.pr
            WHERE w.repo = ? AND w.record ->> 'status' != 'passed' AND p.record ->> 'target' = ? LIMIT 1";
        Ok(self.value::<i64>(sql, params![repo, branch])?.is_some())
    }

    /// The first push of a commit to any pull request.
    pub fn head_with_sha(&self, repo: RepoId, sha: &Sha) -> Result<Option<Head>> {
        let sql = format!("SELECT {HEAD_COLUMNS} FROM heads h WHERE sha = ? ORDER BY at, pr LIMIT 1");
        self.one(&sql, [self.sha_id(repo, sha)?], read_head)
    }

    /// The pull requests of which a commit is or was the head.
    pub fn pulls_with_head(&self, repo: RepoId, sha: &Sha) -> Result<Vec<u32>> {
        self.column("SELECT DISTINCT pr FROM heads WHERE sha = ?", [self.sha_id(repo, sha)?])
    }

    /// The newest version of each issue that was last seen open.
    pub fn open_issues(&self, repo: RepoId) -> Result<Vec<Issue>> {
        let sql = "SELECT record FROM (SELECT record, max(at) FROM issues WHERE repo = ? GROUP BY number)
            WHERE record ->> 'closed_at' IS NULL";
        self.records(sql, [repo])
    }

    pub fn await_log(&self, trouble: TroubleId, wanted: bool) -> Result<()> {
        self.run("UPDATE troubles SET log_wanted = ? WHERE id = ?", params![wanted, trouble]).map(drop)
    }

    pub fn awaited_logs(&self, repo: RepoId, sha: &Sha) -> Result<Vec<AwaitedLog>> {
        let sql = "SELECT id, job, at FROM troubles WHERE sha = ? AND log_wanted ORDER BY at";
        self.all(sql, [self.sha_id(repo, sha)?], |row| {
            Ok(AwaitedLog { trouble: row.get(0)?, job: row.get(1)?, at: row.get(2)? })
        })
    }

    pub fn watches(&self, repo: RepoId) -> Result<Vec<Watch>> {
        self.records("SELECT record FROM watches WHERE repo = ? ORDER BY pr DESC", [repo])
    }

    pub fn watch(&self, repo: RepoId, pr: u32) -> Result<Option<Watch>> {
        Ok(self.records("SELECT record FROM watches WHERE repo = ? AND pr = ?", params![repo, pr])?.pop())
    }

    pub fn save_watch(&self, repo: RepoId, watch: &Watch) -> Result<()> {
        self.run("REPLACE INTO watches VALUES (?, ?, ?)", params![repo, watch.pr, Json(watch)]).map(drop)
    }

    pub fn mark_due(&self, repo: RepoId, pr: u32) -> Result<()> {
        let watch = self.watch(repo, pr)?.filter(|watch| !watch.due);
        watch.map_or(Ok(()), |watch| self.save_watch(repo, &Watch { due: true, ..watch }))
    }

    pub fn drop_watch(&self, repo: RepoId, pr: u32) -> Result<()> {
        self.run("DELETE FROM watches WHERE repo = ? AND pr = ?", params![repo, pr]).map(drop)
    }

    /// Keeps a report as it was published.
    pub fn save_published(&self, repo: RepoId, published: &Published) -> Result<()> {
        let Published { pr, at, sha, report } = published;
        let sha = self.intern(repo, sha)?;
        self.run("DELETE FROM published WHERE repo = ? AND pr = ? AND at = ? AND sha = ?", params![repo, pr, at, sha])?;
        self.run("INSERT INTO published VALUES (?, ?, ?, ?, ?)", params![repo, pr, at, sha, Packed(report)]).map(drop)
    }

    /// Oldest first.
    pub fn published(&self, repo: RepoId, pr: u32) -> Result<Vec<Published>> {
        let sql = "SELECT at, s.sha, record FROM published p JOIN shas s ON s.id = p.sha WHERE p.repo = ? AND pr = ? ORDER BY at, p.rowid";
        self.all(sql, params![repo, pr], |row| {
            Ok(Published { pr, at: row.get(0)?, sha: row.get(1)?, report: row.get::<_, Packed<_>>(2)?.0 })
        })
    }

    pub fn has_order(&self, repo: RepoId, (comment, line): (i64, u32)) -> Result<bool> {
        let sql = "SELECT 1 FROM orders WHERE repo = ? AND comment = ? AND line = ?";
        Ok(self.value::<i64>(sql, params![repo, comment, line])?.is_some())
    }

    /// Orders that came from no comment.
    pub fn automatic_orders_since(&self, repo: RepoId, since: Time) -> Result<usize> {
        let sql = "SELECT count(*) FROM orders WHERE repo = ? AND comment < 0 AND at > ?";
        Ok(self.value::<u32>(sql, params![repo, since])?.unwrap_or(0) as usize)
    }

    /// An order is known by its comment and its place in it.
    pub fn save_order<T: Serialize>(
        &self,
        repo: RepoId,
        (comment, line): (i64, u32),
        at: Time,
        done: bool,
        order: &T,
    ) -> Result<()> {
        self.run("REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?)", params![repo, comment, line, at, done, Json(order)])
            .map(drop)
    }

    /// In the order in which they were given.
    pub fn open_orders<T: DeserializeOwned>(&self, repo: RepoId) -> Result<Vec<T>> {
        self.records("SELECT record FROM orders WHERE repo = ? AND NOT done ORDER BY comment, line", [repo])
    }
}

impl ResponseCache for Store {
    fn response(&self, url: &str, now: Time) -> Result<Option<SavedResponse>> {
        let found = self.one("SELECT etag, next, body, used_at FROM responses WHERE url = ?", [url], |row| {
            let saved = SavedResponse { etag: row.get(0)?, next: row.get(1)?, body: row.get::<_, Packed<_>>(2)?.0 };
            Ok((saved, row.get::<_, Time>(3)?))
        })?;
        if found.as_ref().is_some_and(|(_, used_at)| now - *used_at > Span::HOUR.times(6)) {
            self.run("UPDATE responses SET used_at = ? WHERE url = ?", params![now, url])?;
        }
        Ok(found.map(|(saved, _)| saved))
    }

    fn save_response(&self, url: &str, now: Time, saved: &SavedResponse) -> Result<()> {
        let row = params![url, now, saved.etag, saved.next, Packed(&saved.body)];
        self.run("REPLACE INTO responses VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }
}

/// A report's JSON as it was when it went to GitHub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub pr: u32,
    pub at: Time,
    pub sha: Sha,
    pub report: serde_json::Value,
}
