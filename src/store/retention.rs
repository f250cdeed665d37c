//! Forgets what is old. SQLite reuses the freed pages, so the file stops growing.

use anyhow::Result;
use rusqlite::params;

use super::columns::{RepoId, ShaId};
use super::db::Db;
use crate::model::{Span, Time};

const RESPONSES_KEPT: Span = Span::DAY.times(2);

pub struct Retention<'a>(pub(super) &'a Db);

/// What is past keeping: of each kind how many, and the date of the oldest.
pub struct Expired {
    pub jobs: Option<(usize, Time)>,
    pub logs: Option<(usize, Time)>,
}

impl Retention<'_> {
    pub fn expired(&self, repo: RepoId, logs: Time, history: Time) -> Result<Expired> {
        let count = |sql, before| {
            let found = self
                .0
                .one(sql, params![repo, before], |row| Ok((row.get::<_, u32>(0)?, row.get::<_, Option<Time>>(1)?)))?;
            anyhow::Ok(found.and_then(|(count, oldest)| Some((count as usize, oldest?))))
        };
        let old_jobs = "SELECT count(*), min(completed_at) FROM job_keys k CROSS JOIN jobs j ON j.job_key = k.id
            WHERE k.repo = ? AND completed_at < ?";
        let old_logs = "SELECT count(*), min(at) FROM failed_jobs t
            WHERE repo = ? AND at < ? AND EXISTS (SELECT 1 FROM logs WHERE failed_job = t.id)";
        Ok(Expired { jobs: count(old_jobs, history)?, logs: count(old_logs, logs)? })
    }

    /// The head of an open pull request stays, however old it is.
    pub fn forget_before(&self, repo: RepoId, logs: Time, history: Time, now: Time) -> Result<()> {
        self.0.atomically(|| {
            let sql = "DELETE FROM logs WHERE failed_job IN (SELECT id FROM failed_jobs WHERE repo = ? AND at < ? AND scanner IS NOT NULL)";
            self.0.run(sql, params![repo, logs])?;
            self.0.run("DELETE FROM responses WHERE used_at < ?", [now - RESPONSES_KEPT])?;
            for sha in self.expired_commits(repo, history)? {
                let sql = "DELETE FROM gaps WHERE repo = ? AND scope = (SELECT 'commit ' || sha FROM shas WHERE id = ?)";
                self.0.run(sql, params![repo, sha])?;
                for table in ["jobs", "failed_jobs", "outlines", "runs", "commits", "heads", "landed_heads", "artifacts", "actions", "builds", "fetches"] {
                    self.0.run(&format!("DELETE FROM {table} WHERE sha = ?"), [sha])?;
                }
            }
            for sql in [
                "DELETE FROM reverts WHERE repo = ?1 AND at < ?2",
                "DELETE FROM published WHERE repo = ?1 AND at < ?2",
                "DELETE FROM commands WHERE repo = ?1 AND at < ?2",
                "DELETE FROM pulls AS p WHERE repo = ?1 AND at < ?2 AND (
                    EXISTS (SELECT 1 FROM pulls WHERE repo = ?1 AND number = p.number AND at > p.at AND at < ?2)
                    OR NOT (EXISTS (SELECT 1 FROM heads WHERE repo = ?1 AND pr = p.number)
                        OR EXISTS (SELECT 1 FROM watches WHERE repo = ?1 AND pr = p.number)))",
                "DELETE FROM issues WHERE repo = ?1 AND number IN (
                    SELECT number FROM (SELECT number, max(at), record FROM issues WHERE repo = ?1 GROUP BY number)
                    WHERE unixepoch(record ->> 'closed_at') < ?2)",
            ] {
                self.0.run(sql, params![repo, history])?;
            }
            self.forget_unused_names(repo)
        })
    }

    fn expired_commits(&self, repo: RepoId, before: Time) -> Result<Vec<ShaId>> {
        let sql = "SELECT s.id FROM shas s WHERE s.repo = ?1
            AND NOT EXISTS (SELECT 1 FROM commits WHERE sha = s.id AND at >= ?2)
            AND NOT EXISTS (SELECT 1 FROM heads WHERE sha = s.id AND at >= ?2)
            AND NOT EXISTS (SELECT 1 FROM fetches WHERE sha = s.id AND at >= ?2)
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE sha = s.id AND completed_at >= ?2)
            AND s.sha NOT IN (SELECT record ->> 'head' FROM watches WHERE repo = ?1)";
        self.0.column(sql, params![repo, before])
    }

    fn forget_unused_names(&self, repo: RepoId) -> Result<()> {
        let signatures = "DELETE FROM signatures AS g WHERE repo = ?1
            AND NOT EXISTS (SELECT 1 FROM occurrences WHERE repo = ?1 AND signature = g.signature)";
        self.0.run(signatures, [repo])?;
        let shas = "DELETE FROM shas AS s WHERE repo = ?1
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
