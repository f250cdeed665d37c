//! Forgets what is old, and what a service no longer has. SQLite reuses the freed pages, so the file stops growing.

use anyhow::Result;
use rusqlite::params;

use super::columns::{Json, RepoId, ShaId};
use super::db::Db;
use super::fetches::Fetches;
use super::repos::Repos;
use super::runs::Runs;
use crate::model::{Sha, Span, Time};

const RESPONSES_KEPT: Span = Span::DAY.times(2);

pub struct Retention<'a>(pub(super) &'a Db);

/// What is dated before these is forgotten.
#[derive(Clone, Copy)]
pub struct Horizons {
    pub logs: Time,
    pub history: Time,
    pub keep_imported: bool,
}

impl Retention<'_> {
    /// The head of an open pull request stays, however old it is.
    pub fn forget_before(&self, repo: RepoId, horizons: Horizons, now: Time) -> Result<()> {
        let Horizons { logs, history, keep_imported } = horizons;
        self.0.atomically(|| {
        self.0.run("DELETE FROM imported WHERE NOT ? AND sha IN (SELECT id FROM shas WHERE repo = ?)", params![keep_imported, repo])?;
        let sql = "DELETE FROM logs WHERE failed_job IN (SELECT id FROM failed_jobs
            WHERE repo = ? AND at < ? AND scanner IS NOT NULL AND (sha NOT IN imported OR EXISTS (
                SELECT 1 FROM jobs j JOIN runs r ON r.sha = j.sha AND r.id = j.run AND r.has_jobs
                WHERE j.sha = failed_jobs.sha AND j.failed_job = failed_jobs.id)))";
        self.0.run(sql, params![repo, logs])?;
        let sql = "UPDATE passing_scans SET gzip = NULL WHERE repo = ? AND gzip IS NOT NULL AND scanner IS NOT NULL AND at < ?";
        self.0.run(sql, params![repo, logs])?;
        self.0.run("DELETE FROM responses WHERE used_at < ?", [now - RESPONSES_KEPT])?;
        // A repository that nobody has served in so long has no open pull requests to speak of.
        let is_abandoned = Fetches(self.0).polled(repo)?.is_some_and(|polled| polled.at < history);
        self.0.run("DELETE FROM watches WHERE repo = ? AND ?", params![repo, is_abandoned])?;
        for sha in self.expired_commits(repo, history)? {
            self.forget_commit(repo, sha)?;
        }
        let imported_until = Repos(self.0).imported_until(repo)?.filter(|_| keep_imported).unwrap_or(Time(i64::MIN));
        for sql in [
            "DELETE FROM reverts WHERE repo = ?1 AND at < ?2 AND at > ?3",
            "DELETE FROM published WHERE repo = ?1 AND at < ?2 AND at > ?3",
            "DELETE FROM pulls AS p WHERE repo = ?1 AND at < ?2 AND at > ?3 AND (
                EXISTS (SELECT 1 FROM pulls WHERE repo = ?1 AND number = p.number AND at > p.at AND at < ?2)
                OR NOT (EXISTS (SELECT 1 FROM heads WHERE repo = ?1 AND pr = p.number)
                    OR EXISTS (SELECT 1 FROM watches WHERE repo = ?1 AND pr = p.number)))",
            "DELETE FROM issues WHERE repo = ?1 AND number IN (
                SELECT number FROM (SELECT number, max(at), record FROM issues WHERE repo = ?1 GROUP BY number)
                WHERE unixepoch(record ->> 'closed_at') BETWEEN ?3 + 1 AND ?2 - 1)",
            "DELETE FROM required_checks AS r WHERE repo = ?1 AND at < ?2 AND at > ?3 AND (
                EXISTS (SELECT 1 FROM required_checks WHERE repo = ?1 AND branch = r.branch AND at > r.at AND at < ?2)
                OR branch NOT IN (SELECT coalesce(record ->> 'stack_base', record ->> 'target') FROM pulls WHERE repo = ?1))",
        ] {
            self.0.run(sql, params![repo, history, imported_until])?;
        }
        self.0.run("DELETE FROM commands WHERE repo = ? AND at < ?", params![repo, history])?;
        // Its rows have no date when they are made, so each gets the first time that it is seen here.
        self.0.run("UPDATE unreadable SET at = ? WHERE repo = ? AND at IS NULL", params![now, repo])?;
        self.0.run("DELETE FROM unreadable WHERE repo = ? AND at < ?", params![repo, history])?;
        self.forget_unused_names(repo, logs)?;
        if is_abandoned { self.forget_if_empty(repo) } else { Ok(()) }
    })
    }

    fn forget_commit(&self, repo: RepoId, sha: ShaId) -> Result<()> {
        Runs(self.0).forget_weeks_of(sha)?;
        let sql = "DELETE FROM gaps WHERE repo = ? AND scope = (SELECT 'commit ' || sha FROM shas WHERE id = ?)";
        self.0.run(sql, params![repo, sha])?;
        let tables = [
            "jobs",
            "failed_jobs",
            "outlines",
            "passing_scans",
            "runs",
            "commits",
            "heads",
            "landed_heads",
            "artifacts",
            "actions",
            "builds",
            "fetches",
        ];
        tables.iter().try_for_each(|table| self.0.run(&format!("DELETE FROM {table} WHERE sha = ?"), [sha]).map(drop))
    }

    fn forget_if_empty(&self, repo: RepoId) -> Result<()> {
        if self.0.value::<i64>("SELECT 1 FROM shas WHERE repo = ? LIMIT 1", [repo])?.is_some() {
            return Ok(());
        }
        let tables = [
            "state",
            "pulls",
            "issues",
            "required_checks",
            "snapshots",
            "gaps",
            "unreadable",
            "former_names",
            "files",
            "file_lists",
            "weeks",
        ];
        for table in tables {
            self.0.run(&format!("DELETE FROM {table} WHERE repo = ?"), [repo])?;
        }
        self.0.run("DELETE FROM repos WHERE id = ?", [repo]).map(drop)
    }

    /// Takes off a branch what a force-push took off it: all that followed `last_kept`, or everything. Returns the commits.
    pub fn forget_commits_after(
        &self,
        repo: RepoId,
        branch: &str,
        last_kept: Option<&Sha>,
        line: &[Sha],
    ) -> Result<Vec<Sha>> {
        let sql = "WITH RECURSIVE later(sha) AS (
            SELECT sha FROM commits WHERE ?3 IS NULL AND repo = ?1 AND branch = ?2
            UNION SELECT sha FROM commits WHERE previous = ?3 AND +branch = ?2
            UNION SELECT c.sha FROM later CROSS JOIN commits c ON c.previous = later.sha AND +c.branch = ?2)
        SELECT s.id, s.sha FROM later CROSS JOIN shas s ON s.id = later.sha WHERE s.id NOT IN imported";
        let last_kept = self.0.intern_known(repo, last_kept)?;
        let mut gone: Vec<(ShaId, Sha)> =
            self.0.all(sql, params![repo, branch, last_kept], |row| Ok((row.get(0)?, row.get(1)?)))?;
        gone.retain(|(_, sha)| !line.contains(sha));
        for (id, _) in &gone {
            self.0.run("DELETE FROM commits WHERE sha = ? AND branch = ?", params![id, branch])?;
            if self.0.value::<i64>("SELECT 1 FROM commits WHERE sha = ?", [id])?.is_some() {
                continue;
            }
            for sql in [
                "DELETE FROM reverts WHERE ?1 IN (sha, landed)",
                "INSERT OR IGNORE INTO unsettled SELECT sha FROM landed_heads WHERE landing = ?1",
                "DELETE FROM landed_heads WHERE landing = ?1",
            ] {
                self.0.run(sql, [id])?;
            }
            if self.0.value::<i64>("SELECT 1 FROM heads WHERE sha = ?", [id])?.is_none() {
                self.forget_commit(repo, *id)?;
            }
        }
        Ok(gone.into_iter().map(|(_, sha)| sha).collect())
    }

    /// Forgets that the jobs on a head were tested on one of `bases`. Returns whether any was.
    pub fn forget_bases(&self, repo: RepoId, head: &Sha, bases: &[Sha]) -> Result<bool> {
        let sql = "UPDATE jobs SET base = NULL WHERE sha = ?2 AND base IN (
            SELECT id FROM shas WHERE repo = ?1 AND sha IN (SELECT value FROM json_each(?3)))";
        Ok(self.0.run(sql, params![repo, self.0.sha_id(repo, head)?, Json(bases)])? > 0)
    }

    /// Moves the pushes that stood on commits which a branch has lost onto the last that it kept. The lost commits are
    /// then part of their diffs, which are no longer known.
    pub fn rebase_heads(&self, repo: RepoId, gone: &[Sha], last_kept: Option<&Sha>) -> Result<()> {
        const GONE: &str = "base IN (SELECT id FROM shas WHERE repo = ?1 AND sha IN (SELECT value FROM json_each(?2)))";
        let sql =
            format!("UPDATE heads SET base = ?3, files = NULL, patch = NULL WHERE repo = ?1 AND {GONE} RETURNING sha");
        let moved: Vec<ShaId> =
            self.0.column(&sql, params![repo, Json(gone), self.0.intern_known(repo, last_kept)?])?;
        for sha in moved {
            self.0.run(
                &format!("UPDATE jobs SET base = NULL WHERE sha = ?3 AND {GONE}"),
                params![repo, Json(gone), sha],
            )?;
            self.0.unsettle(sha)?;
        }
        Ok(())
    }

    /// The fetched runs created between two times, newest first.
    pub fn runs_between(&self, repo: RepoId, first: Time, last: Time, most: u32) -> Result<Vec<(Sha, i64, Time)>> {
        let sql = "SELECT s.sha, r.id, r.at FROM runs r INDEXED BY runs_by_time CROSS JOIN shas s ON s.id = r.sha
        WHERE r.at BETWEEN ? AND ? AND s.repo = ? AND (r.has_jobs OR r.updated_at IS NOT NULL OR r.sha NOT IN imported)
        ORDER BY r.at DESC LIMIT ?";
        self.0.all(sql, params![first, last, repo, most], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))
    }

    pub fn runs_on(&self, repo: RepoId, sha: &Sha, since: Time) -> Result<Vec<i64>> {
        let sql = "SELECT id FROM runs WHERE sha = ? AND at >= ? AND (has_jobs OR updated_at IS NOT NULL OR sha NOT IN imported)";
        self.0.column(sql, params![self.0.sha_id(repo, sha)?, since])
    }

    pub fn forget_run(&self, repo: RepoId, sha: &Sha, run: i64) -> Result<()> {
        const OWN_JOBS: &str = "sha = ?1 AND run = ?2 AND (SELECT source FROM job_keys WHERE id = job_key) = ''";
        let sha = self.0.intern(repo, sha)?;
        Runs(self.0).forget_weeks_of(sha)?;
        for sql in [
            &format!("DELETE FROM failed_jobs WHERE id IN (SELECT failed_job FROM jobs WHERE {OWN_JOBS})"),
            &format!(
                "DELETE FROM passing_scans WHERE sha = ?1 AND (job_key, job) IN (SELECT job_key, id FROM jobs WHERE {OWN_JOBS})"
            ),
            &format!("DELETE FROM jobs WHERE {OWN_JOBS}"),
            "DELETE FROM artifacts WHERE sha = ?1 AND run = ?2",
            "DELETE FROM runs WHERE sha = ?1 AND id = ?2",
        ] {
            self.0.run(sql, params![sha, run])?;
        }
        self.0.unsettle(sha)
    }

    fn expired_commits(&self, repo: RepoId, before: Time) -> Result<Vec<ShaId>> {
        let sql = "SELECT s.id FROM shas s WHERE s.repo = ?1 AND s.id NOT IN imported
            AND NOT EXISTS (SELECT 1 FROM commits WHERE sha = s.id AND at >= ?2)
            AND NOT EXISTS (SELECT 1 FROM heads WHERE sha = s.id AND at >= ?2)
            AND NOT EXISTS (SELECT 1 FROM fetches WHERE sha = s.id AND at >= ?2)
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE sha = s.id AND completed_at >= ?2)
            AND s.sha NOT IN (SELECT record ->> 'head' FROM watches WHERE repo = ?1)";
        self.0.column(sql, params![repo, before])
    }

    fn forget_unused_names(&self, repo: RepoId, logs: Time) -> Result<()> {
        let passing_logs = "DELETE FROM passing_logs AS p WHERE job_key IN (SELECT id FROM job_keys WHERE repo = ?1) AND at < ?2
            AND NOT EXISTS (SELECT 1 FROM failed_jobs t JOIN logs l ON l.failed_job = t.id WHERE t.repo = ?1 AND t.job_key = p.job_key)";
        self.0.run(passing_logs, params![repo, logs])?;
        let job_keys = "DELETE FROM job_keys AS k WHERE repo = ?1
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE job_key = k.id AND completed_at IS NOT NULL)
            AND id NOT IN (SELECT job_key FROM passing_logs)
            AND id NOT IN (SELECT j.job_key FROM shas s CROSS JOIN jobs j ON j.sha = s.id WHERE s.repo = ?1 AND j.completed_at IS NULL)";
        self.0.run(job_keys, [repo])?;
        let signatures = "DELETE FROM signatures AS g WHERE repo = ?1
            AND NOT EXISTS (SELECT 1 FROM occurrences WHERE repo = ?1 AND signature = g.signature)";
        self.0.run(signatures, [repo])?;
        let shas = "DELETE FROM shas AS s WHERE repo = ?1 AND id NOT IN imported
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE sha = s.id) AND NOT EXISTS (SELECT 1 FROM runs WHERE sha = s.id)
            AND NOT EXISTS (SELECT 1 FROM heads WHERE sha = s.id) AND NOT EXISTS (SELECT 1 FROM fetches WHERE sha = s.id)
            AND NOT EXISTS (SELECT 1 FROM commits WHERE sha = s.id) AND NOT EXISTS (SELECT 1 FROM commits WHERE previous = s.id)
            AND id NOT IN (
                SELECT base FROM heads WHERE base IS NOT NULL
                UNION SELECT j.base FROM failed_jobs t JOIN jobs j ON j.sha = t.sha AND j.job_key = t.job_key WHERE j.base IS NOT NULL
                UNION SELECT landed FROM reverts UNION SELECT sha FROM reverts UNION SELECT sha FROM published
                UNION SELECT sha FROM actions UNION SELECT sha FROM artifacts UNION SELECT sha FROM unsettled)";
        self.0.run(shas, [repo]).map(drop)
    }
}
