//! When a commit's results are innocent. Verdicts, timelines and the list of flakes all take it from here.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use crate::model::{Origin, Time, Trigger};
use crate::store::columns::{Json, ShaId};

/// The dates of a commit that is on a branch, or is a head that landed unchanged.
pub struct Innocence {
    pub on_branch: Option<(Arc<str>, Time)>,
    landed_at: Option<Time>,
    /// When it, or the commit that landed it, was reverted.
    reverted_at: Option<Time>,
}

/// A landing and its revert, each with the time of its commit.
pub struct Reverted {
    pub landing: (ShaId, Time),
    pub revert: (ShaId, Time),
}

impl Innocence {
    /// What a job with this trigger had tested, as known at `at`. Whose change that was is left open.
    pub fn origin(&self, trigger: Trigger, at: Time) -> Origin {
        let by_then = |time: Option<Time>| time.is_some_and(|time| time <= at);
        let branch = self.on_branch.as_ref().filter(|(_, made)| *made <= at && trigger.tests_branch());
        Origin {
            landed: branch.is_none() && by_then(self.landed_at),
            branch: branch.map(|(branch, _)| branch.clone()),
            reverted: by_then(self.reverted_at),
            ..Origin::default()
        }
    }
}

impl Reader<'_> {
    /// Nothing for a commit that is never innocent.
    pub(super) fn innocence(&mut self, sha: ShaId) -> Result<Option<Arc<Innocence>>> {
        self.read_innocence([sha].into_iter())?;
        Ok(self.cache.innocence.get(&sha).cloned().flatten())
    }

    /// All jobs run on much the same commits, so each commit is looked up once, and not once for each job.
    pub(super) fn read_innocence(&mut self, commits: impl Iterator<Item = ShaId>) -> Result<()> {
        let mut new = Vec::new();
        for sha in commits {
            self.cache.innocence.entry(sha).or_insert_with(|| {
                new.push(sha.0);
                None
            });
        }
        if new.is_empty() {
            return Ok(());
        }
        let sql = "SELECT s.value, c.branch, c.at, l.at,
                (SELECT min(at) FROM reverts WHERE landed IN (s.value, l.landing))
            FROM json_each(?1) s LEFT JOIN landed_heads l ON l.sha = s.value
            LEFT JOIN commits c ON c.sha = s.value AND NOT EXISTS (SELECT 1 FROM commits o WHERE o.sha = c.sha
                AND (o.branch != ?2, o.at, o.branch) < (c.branch != ?2, c.at, c.branch))
            WHERE coalesce(c.sha, l.sha) IS NOT NULL";
        let found = self.store.db.all(sql, params![Json(new), self.repo.default_branch], |row| {
            let on_branch = Option::zip(row.get(1)?, row.get(2)?);
            Ok((row.get(0)?, Some(Arc::new(Innocence { on_branch, landed_at: row.get(3)?, reverted_at: row.get(4)? }))))
        })?;
        self.cache.innocence.extend(found);
        Ok(())
    }

    /// All the repository's, by the time of the revert.
    pub(super) fn reverts(&mut self) -> Result<Arc<[Reverted]>> {
        if let Some(known) = &self.cache.reverts {
            return Ok(known.clone());
        }
        let sql = "SELECT landed, min(c.at), r.sha, r.at FROM reverts r CROSS JOIN commits c ON c.sha = r.landed
            WHERE r.repo = ? GROUP BY landed, r.sha ORDER BY r.at";
        let all = self.store.db.all(sql, [self.id], |row| {
            Ok(Reverted { landing: (row.get(0)?, row.get(1)?), revert: (row.get(2)?, row.get(3)?) })
        })?;
        Ok(self.cache.reverts.insert(all.into()).clone())
    }
}
