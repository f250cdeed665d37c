//! Gathers a change's earlier landings, and what failed on the branch around each.

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use crate::model::landing::{self, Revert};
use crate::model::{Pull, Reland, Results, Span, Time};
use crate::store::columns::{Json, ShaId};

/// A revert older than this is not held against a reland.
const MEMORY: Span = Span::DAY.times(90);
const MAX_RELANDS: u32 = 3;
/// Not every job runs on every commit, so a few commits are read on each side.
const COMMITS_AROUND: usize = 5;
const MAX_COMMITS_BETWEEN: usize = 20;

impl Reader<'_> {
    pub(super) fn relands(&mut self, pull: &Pull, at: Time) -> Result<Vec<Reland>> {
        let any = "SELECT 1 FROM reverts WHERE repo = ? AND at BETWEEN ? AND ? LIMIT 1";
        if self.store.db.value::<i64>(any, params![self.id, at - MEMORY, at])?.is_none() {
            return Ok(Vec::new());
        }
        let Some(identity) = landing::identity(&self.repo.name, pull) else { return Ok(Vec::new()) };
        let sql =
            "SELECT r.sha, r.landed, s.sha, r.at, (SELECT sha FROM shas WHERE id = r.landed), r.pr, r.diff, r.title
            FROM reverts r JOIN shas s ON s.id = r.sha WHERE r.repo = ?1 AND r.at BETWEEN ?2 AND ?3 AND (
                r.pr IN (SELECT value FROM json_each(?4)) OR r.diff IN (SELECT value FROM json_each(?5))
                OR (r.title = ?6 AND ?6 != '')
                OR (?7 != '[]' AND EXISTS (SELECT 1 FROM json_each(?7) WHERE substr(s.sha, 1, length(value)) = value)))
            ORDER BY r.at DESC, s.sha LIMIT ?8";
        let (prs, diffs, undoes) = (Json(&identity.prs), Json(&identity.diffs), Json(&identity.undoes));
        let args = params![self.id, at - MEMORY, at, prs, diffs, identity.title, undoes, MAX_RELANDS];
        let reverts = self.store.db.all(sql, args, |row| {
            let (sha, at, landed) = (row.get(2)?, row.get(3)?, row.get(4)?);
            let revert = Revert { sha, at, landed, pr: row.get(5)?, diff: row.get(6)?, title: row.get(7)? };
            Ok((row.get(0)?, row.get(1)?, revert))
        })?;
        reverts.into_iter().map(|(sha, landed, revert)| self.reland(revert, landed, sha, at)).collect()
    }

    fn reland(&mut self, revert: Revert, landed: ShaId, reverted: ShaId, at: Time) -> Result<Reland> {
        let landing = self.place(landed)?;
        let branch = landing.commit(at).map(|commit| commit.branch.clone()).unwrap_or_default();
        let (mut before, mut next) = (Vec::new(), landing.commit(at).and_then(|commit| commit.previous));
        while let Some(sha) = next.filter(|_| before.len() < COMMITS_AROUND) {
            before.push(self.whole_commit(sha, at)?);
            next = self.place(sha)?.commit(at).and_then(|commit| commit.previous);
        }
        let mut onwards = |from: ShaId, most: usize, stop: Option<ShaId>| {
            let (mut found, mut next) = (Vec::new(), Some(from));
            while let Some(sha) = next.filter(|sha| found.len() < most && Some(*sha) != stop) {
                found.push(self.whole_commit(sha, at)?);
                next = self.child(sha, &branch, at)?;
            }
            anyhow::Ok(found)
        };
        let during = onwards(landed, MAX_COMMITS_BETWEEN, Some(reverted))?;
        Ok(Reland { revert, before, during, after: onwards(reverted, COMMITS_AROUND, None)? })
    }

    fn whole_commit(&mut self, sha: ShaId, at: Time) -> Result<Results> {
        let mut jobs = self.all_executions(sha, at)?;
        jobs.retain(|job| job.trigger.tests_branch());
        Ok(Results::new(self.place(sha)?.sha.clone(), jobs))
    }
}
