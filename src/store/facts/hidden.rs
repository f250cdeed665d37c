//! A failure's occurrences in jobs that passed. They are for the list of flakes alone.

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use crate::model::{Failure, FollowUp, JobId, Occurrence, Time};

impl Reader<'_> {
    /// The latest `most` in the window before `at`, newest first: those of its family, and then the retries of its
    /// test for which the runner gave no error.
    pub fn hidden_occurrences(&mut self, failure: &Failure, most: usize, at: Time) -> Result<[Vec<Occurrence>; 2]> {
        let mut found = [Vec::new(), Vec::new()];
        let conditions = ["h.family = ?2 AND ?3 IS ?3", "h.family != ?2 AND h.test = ?3 AND h.is_bare"];
        for (found, condition) in found.iter_mut().zip(conditions) {
            let sql = format!(
                "SELECT s.sha, s.job_key, s.job, h.signature, h.at FROM hidden_failures h CROSS JOIN passing_scans s ON s.id = h.scan
                WHERE h.repo = ?1 AND {condition} AND h.at BETWEEN ?4 AND ?5 ORDER BY h.at DESC LIMIT ?6"
            );
            let values = params![self.id, failure.family, failure.test, at - self.policy.window, at, most as i64];
            let rows = self.store.db.all(&sql, values, |row| {
                Ok((row.get(0)?, row.get(1)?, row.get::<_, JobId>(2)?, row.get(3)?, row.get(4)?))
            })?;
            for (sha, key, job, signature, seen_at) in rows {
                let stored = self.stored_in(sha, key)?;
                let Some(row) = stored.iter().find(|row| row.job.id == job) else { continue };
                found.push(Occurrence {
                    job: row.job.clone(),
                    signature,
                    at: seen_at,
                    origin: self.origin(row, at)?,
                    retried: true,
                    outdated: false,
                    passed_after_rebase: false,
                    follow_up: FollowUp::default(),
                });
            }
        }
        Ok(found)
    }
}
