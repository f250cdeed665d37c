//! Keeps what is derived from several records in step with them: branch order, reverts and sequels.

use anyhow::Result;
use rusqlite::params;
use rustc_hash::FxHashSet;

use super::columns::{Json, LaneId, ShaId, Signatures};
use super::records::{COMMIT_COLUMNS, read_commit};
use super::{RepoId, Store, TroubleId};
use crate::model::{Action, Attempt, Conclusion, Lane, Sequel, Span, Time, landing};

/// A landing older than this is not looked for when a revert arrives.
const REVERT_REACH: Span = Span::DAY.times(30);

/// Gives the sequel of each of one job's attempts on one change; `learn` knows how.
pub type SequelRule<'a> = &'a dyn Fn(&Lane, &[Attempt], &[Action]) -> Vec<Sequel>;

/// One commit of a change, as the `heads` table has it.
struct Version {
    sha: ShaId,
    pushed_at: Option<Time>,
    base: Option<ShaId>,
    patch: Option<String>,
}

impl Store {
    pub fn is_settled(&self) -> Result<bool> {
        Ok(self.value::<i64>("SELECT 1 FROM unsettled LIMIT 1", [])?.is_none())
    }

    pub fn settle(&self, sequels: SequelRule<'_>) -> Result<()> {
        self.atomically(|| {
            let sql = "SELECT c.repo, c.branch, min(c.at) FROM unsettled u CROSS JOIN commits c ON c.sha = u.sha GROUP BY 1, 2";
            for (repo, branch, since) in self.all(sql, [], |row| Ok((row.get(0)?, row.get::<_, String>(1)?, row.get(2)?)))? {
                self.settle_branch(repo, &branch, since)?;
            }
            let mut done = FxHashSet::default();
            for sha in self.column::<ShaId>("SELECT sha FROM unsettled", [])? {
                let alone = Version { sha, pushed_at: None, base: None, patch: None };
                let sql = "SELECT repo, pr FROM heads WHERE sha = ? AND NOT queued ORDER BY at, pr";
                let pulls: Vec<(RepoId, u32)> = self.all(sql, [sha], |row| Ok((row.get(0)?, row.get(1)?)))?;
                if pulls.is_empty() {
                    self.settle_change(&[alone], &|_| Ok(true), sequels)?;
                }
                for (repo, pr) in pulls.into_iter().filter(|pull| done.insert(*pull)) {
                    // A commit in two pull requests belongs to the first.
                    let owner = "SELECT pr FROM heads WHERE sha = ? AND NOT queued ORDER BY at, pr LIMIT 1";
                    let owns = |sha: ShaId| Ok(self.value(owner, [sha])? == Some(pr));
                    self.settle_change(&self.versions(repo, pr)?, &owns, sequels)?;
                }
            }
            self.run("DELETE FROM unsettled", []).map(drop)
        })
    }

    fn settle_branch(&self, repo: RepoId, branch: &str, since: Time) -> Result<()> {
        self.run(
            "UPDATE commits AS c SET previous = (
                SELECT p.sha FROM commits p JOIN shas s ON s.id = p.sha
                WHERE p.repo = ?1 AND p.branch = ?2 AND p.at <= c.at AND p.parent IS NOT c.sha
                    AND (p.at < c.at OR s.sha < (SELECT sha FROM shas WHERE id = c.sha))
                ORDER BY p.at DESC, s.sha DESC LIMIT 1)
            WHERE repo = ?1 AND branch = ?2 AND at >= ?3 AND parent IS NULL",
            params![repo, branch, since],
        )?;
        let sql =
            format!("SELECT {COMMIT_COLUMNS} FROM commits c WHERE repo = ? AND branch = ? AND at >= ? ORDER BY at, 1");
        let commits = self.all(&sql, params![repo, branch, since - REVERT_REACH], read_commit)?;
        for revert in landing::reverts(&self.repo(repo)?.name, &commits).into_iter().filter(|it| it.at >= since) {
            let (sha, landed) = (self.intern(repo, &revert.sha)?, self.intern(repo, &revert.landed)?);
            let row = params![sha, landed, repo, revert.at, revert.pr, revert.diff, revert.title];
            self.run("REPLACE INTO reverts VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
        }
        Ok(())
    }

    fn versions(&self, repo: RepoId, pr: u32) -> Result<Vec<Version>> {
        let sql = "SELECT sha, min(at), base, patch FROM heads WHERE repo = ? AND pr = ? AND NOT queued GROUP BY sha";
        self.all(sql, params![repo, pr], |row| {
            Ok(Version { sha: row.get(0)?, pushed_at: row.get(1)?, base: row.get(2)?, patch: row.get(3)? })
        })
    }

    fn settle_change(
        &self,
        versions: &[Version],
        owns: &dyn Fn(ShaId) -> Result<bool>,
        sequels: SequelRule<'_>,
    ) -> Result<()> {
        let (mut lanes, mut actions, mut owned) = (Vec::<LaneId>::new(), Vec::<Action>::new(), FxHashSet::default());
        for version in versions {
            let failing = self.column::<LaneId>("SELECT lane FROM troubles WHERE sha = ? AND failed", [version.sha])?;
            if !failing.is_empty() && owns(version.sha)? {
                lanes.extend(failing);
                owned.insert(version.sha.0);
                actions.extend(
                    self.records::<Action>("SELECT record FROM actions WHERE sha = ? ORDER BY at", [version.sha])?,
                );
            }
        }
        lanes.sort_unstable();
        lanes.dedup();
        for lane in lanes {
            let mut found = Vec::new();
            for version in versions {
                found.extend(self.attempts(version, lane)?);
            }
            found.sort_by(|(_, a), (_, b)| (a.completed_at, &a.sha, a.id).cmp(&(b.completed_at, &b.sha, b.id)));
            let (troubles, attempts): (Vec<_>, Vec<_>) = found.into_iter().unzip();
            for (trouble, sequel) in troubles.into_iter().zip(sequels(&self.lane(lane)?, &attempts, &actions)) {
                if let Some((trouble, _)) = trouble.filter(|(_, sha)| owned.contains(&sha.0)) {
                    let sequel = (sequel != Sequel::default()).then_some(Json(sequel));
                    self.run(
                        "UPDATE troubles SET sequel = ?1 WHERE id = ?2 AND sequel IS NOT ?1",
                        params![sequel, trouble],
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The passes and failures of one job on one commit.
    #[expect(clippy::type_complexity, reason = "used once, just above")]
    fn attempts(&self, version: &Version, lane: LaneId) -> Result<Vec<(Option<(TroubleId, ShaId)>, Attempt)>> {
        let sql = "SELECT j.trouble, j.id, s.sha, j.run, (SELECT name FROM events WHERE id = j.event), j.attempt,
                j.completed_at, t.signatures
            FROM jobs j JOIN shas s ON s.id = j.sha LEFT JOIN troubles t ON t.id = j.trouble
            WHERE j.sha = ? AND j.lane = ? AND (j.conclusion = ? OR t.failed)";
        self.all(sql, params![version.sha, lane, Conclusion::Success], |row| {
            let trouble: Option<TroubleId> = row.get(0)?;
            let attempt = Attempt {
                id: row.get(1)?,
                sha: row.get(2)?,
                run: row.get(3)?,
                event: row.get(4)?,
                number: row.get::<_, Option<u32>>(5)?.unwrap_or(1),
                completed_at: row.get(6)?,
                passed: trouble.is_none(),
                signatures: row.get::<_, Signatures>(7)?.0,
                pushed_at: version.pushed_at,
                base: version.base.map(|base| base.0),
                patch: version.patch.clone(),
            };
            Ok((trouble.map(|trouble| (trouble, version.sha)), attempt))
        })
    }

    pub(super) fn lane(&self, id: LaneId) -> Result<Lane> {
        let found = self.one("SELECT source, workflow, name FROM lanes WHERE id = ?", [id], |row| {
            Ok(Lane { source: row.get(0)?, workflow: row.get(1)?, name: row.get(2)? })
        })?;
        Ok(found.unwrap_or_default())
    }
}
