//! A branch as a line of commits, and one job's results along it, for the pages.

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use crate::model::{AsOf, Conclusion, JobKey, Results, Sha, Span, Time};
use crate::store::columns::ShaId;

/// Commits that were pushed together share a time, so the tip may be this far beyond the one that sorts last.
const MAX_PUSH: usize = 100;

impl Reader<'_> {
    /// Up to `most` commits from `from`, or from the tip, backwards. It follows parents, so what a force-push
    /// dropped is left out, and it crosses a gap in the history by time.
    pub fn branch_line(&self, branch: &str, from: Option<&Sha>, most: usize) -> Result<Vec<Sha>> {
        let mut next = match from {
            Some(sha) => self.store.db.sha_id(self.id, sha)?,
            None => self.tip(branch)?,
        };
        let (mut line, mut reached) = (Vec::new(), None::<Time>);
        while line.len() < most {
            let sql = "SELECT (SELECT sha FROM shas WHERE id = c.sha), at, previous FROM commits c WHERE sha = ? AND branch = ?";
            let found =
                self.store.db.one(sql, params![next, branch], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
            if let Some((sha, at, previous)) = found {
                line.push(sha);
                (reached, next) = (Some(at), previous);
            } else if let Some(at) = reached.take() {
                next = self.newest(branch, AsOf::At(at - Span(1)))?;
            } else {
                break;
            }
        }
        Ok(line)
    }

    /// What one job did on each of some branch commits.
    pub fn results_along(&mut self, key: &JobKey, line: &[Sha], at: Time) -> Result<Vec<Results>> {
        let key = self.store.db.job_key_id(self.id, key)?;
        let mut found = Vec::new();
        for sha in line {
            let Some(place) = self.place_of(sha)? else { continue };
            found.push(self.on_branch(place.id, key.as_slice(), at)?);
        }
        Ok(found)
    }

    /// A quick sieve: the commit has jobs, no run is going on, and each job that ended badly passed later.
    pub fn may_be_green(&self, sha: &Sha) -> Result<bool> {
        let sql = "SELECT NOT EXISTS (SELECT 1 FROM failed_jobs t WHERE sha = ?1 AND NOT EXISTS (
                SELECT 1 FROM jobs WHERE sha = ?1 AND job_key = t.job_key AND conclusion = ?2 AND +completed_at >= t.at))
            AND EXISTS (SELECT 1 FROM jobs WHERE sha = ?1)
            AND NOT EXISTS (SELECT 1 FROM runs WHERE sha = ?1 AND conclusion IS NULL)";
        Ok(self
            .store
            .db
            .value(sql, params![self.store.db.sha_id(self.id, sha)?, Conclusion::Success])?
            .unwrap_or(false))
    }

    fn tip(&self, branch: &str) -> Result<Option<ShaId>> {
        let Some(mut tip) = self.newest(branch, AsOf::Latest)? else { return Ok(None) };
        for _ in 0..MAX_PUSH {
            let Some(child) = self.child(tip, branch, AsOf::Latest)? else { break };
            tip = child;
        }
        Ok(Some(tip))
    }

    fn newest(&self, branch: &str, at: AsOf) -> Result<Option<ShaId>> {
        let sql = "SELECT sha FROM commits WHERE repo = ? AND branch = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        self.store.db.value(sql, params![self.id, branch, at])
    }
}
