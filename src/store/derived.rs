//! Keeps what is derived from several records in step with them: branch order, reverts, landings and follow-ups.

use anyhow::Result;
use rusqlite::params;
use rustc_hash::FxHashSet;

use super::columns::{FailedJobId, Hashes, JobKeyId, Json, RepoId, ShaId, TRIGGER};
use super::commits::{COMMIT_COLUMNS, read_commit};
use super::db::Db;
use super::landings;
use super::repos::Repos;
use super::runs::Runs;
use crate::model::{Action, Attempt, Conclusion, FollowUp, JobKey, Span, Time, landing};

/// A landing older than this is not looked for when a revert arrives.
const REVERT_REACH: Span = Span::DAY.times(30);

/// Gives the follow-up of each of one job's attempts on one change; `learn` knows how.
pub type FollowUpRule<'a> = &'a dyn Fn(&JobKey, &[Attempt], &[Action]) -> Vec<FollowUp>;

/// One commit of a change, as the `heads` table has it.
struct Version {
    sha: ShaId,
    pushed_at: Option<Time>,
    base: Option<ShaId>,
    patch: Option<String>,
}

pub struct Derived<'a>(pub(super) &'a Db);

impl Derived<'_> {
    pub fn is_current(&self) -> Result<bool> {
        Ok(self.0.value::<i64>("SELECT 1 FROM unsettled LIMIT 1", [])?.is_none())
    }

    pub fn update(&self, follow_ups: FollowUpRule<'_>) -> Result<()> {
        self.0.atomically(|| {
            let sql = "SELECT c.repo, c.branch, min(c.at) FROM unsettled u CROSS JOIN commits c ON c.sha = u.sha GROUP BY 1, 2";
            for (repo, branch, since) in self.0.all(sql, [], |row| Ok((row.get(0)?, row.get::<_, String>(1)?, row.get(2)?)))? {
                self.update_branch(repo, &branch, since)?;
            }
            landings::update(self.0)?;
            let mut done = FxHashSet::default();
            for sha in self.0.column::<ShaId>("SELECT sha FROM unsettled", [])? {
                Runs(self.0).forget_weeks_of(sha)?;
                let alone = Version { sha, pushed_at: None, base: None, patch: None };
                let sql = "SELECT repo, pr FROM heads WHERE sha = ? AND NOT queued ORDER BY at, pr";
                let mut pulls: Vec<(RepoId, u32)> = self.0.all(sql, [sha], |row| Ok((row.get(0)?, row.get(1)?)))?;
                if pulls.is_empty() {
                    self.update_change(&[alone], &|_| Ok(true), follow_ups)?;
                }
                let landed = "SELECT repo, pr FROM commits WHERE sha = ? AND pr IS NOT NULL";
                pulls.extend(self.0.all(landed, [sha], |row| Ok((row.get(0)?, row.get(1)?)))?);
                for (repo, pr) in pulls.into_iter().filter(|pull| done.insert(*pull)) {
                    // A commit in two pull requests belongs to the first.
                    let owner = "SELECT pr FROM heads WHERE sha = ? AND NOT queued ORDER BY at, pr LIMIT 1";
                    let owns = |sha: ShaId| Ok(self.0.value(owner, [sha])? == Some(pr));
                    self.update_change(&self.versions(repo, pr)?, &owns, follow_ups)?;
                }
            }
            self.0.run("DELETE FROM unsettled", []).map(drop)
        })
    }

    fn update_branch(&self, repo: RepoId, branch: &str, since: Time) -> Result<()> {
        self.0.run(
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
        let commits = self.0.all(&sql, params![repo, branch, since - REVERT_REACH], read_commit)?;
        for revert in landing::reverts(&Repos(self.0).get(repo)?.name, &commits).into_iter().filter(|it| it.at >= since)
        {
            let (sha, landed) = (self.0.intern(repo, &revert.sha)?, self.0.intern(repo, &revert.landed)?);
            let row = params![sha, landed, repo, revert.at, revert.pr, revert.diff, revert.title];
            self.0.run("REPLACE INTO reverts VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
        }
        Ok(())
    }

    fn versions(&self, repo: RepoId, pr: u32) -> Result<Vec<Version>> {
        let sql = "SELECT sha, min(at), base, patch FROM heads WHERE repo = ? AND pr = ? AND NOT queued GROUP BY sha";
        self.0.all(sql, params![repo, pr], |row| {
            Ok(Version { sha: row.get(0)?, pushed_at: row.get(1)?, base: row.get(2)?, patch: row.get(3)? })
        })
    }

    fn update_change(
        &self,
        versions: &[Version],
        owns: &dyn Fn(ShaId) -> Result<bool>,
        follow_ups: FollowUpRule<'_>,
    ) -> Result<()> {
        let (mut keys, mut actions, mut owned) = (Vec::<JobKeyId>::new(), Vec::<Action>::new(), FxHashSet::default());
        for version in versions {
            let failing =
                self.0.column::<JobKeyId>("SELECT job_key FROM failed_jobs WHERE sha = ? AND failed", [version.sha])?;
            if !failing.is_empty() && owns(version.sha)? {
                keys.extend(failing);
                owned.insert(version.sha.0);
                actions.extend(
                    self.0.records::<Action>("SELECT record FROM actions WHERE sha = ? ORDER BY at", [version.sha])?,
                );
            }
        }
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let mut found = Vec::new();
            for version in versions {
                found.extend(self.attempts(version, key)?);
            }
            found.sort_by(|(_, a), (_, b)| (a.completed_at, &a.sha, a.id).cmp(&(b.completed_at, &b.sha, b.id)));
            let (failed_jobs, attempts): (Vec<_>, Vec<_>) = found.into_iter().unzip();
            for (failed_job, follow_up) in
                failed_jobs.into_iter().zip(follow_ups(&self.0.job_key(key)?, &attempts, &actions))
            {
                if let Some((failed_job, sha)) = failed_job.filter(|(_, sha)| owned.contains(&sha.0)) {
                    let sql = "SELECT min(max(l.at, j.completed_at)) FROM landed_heads l
                        CROSS JOIN jobs j ON j.sha = l.landing AND j.job_key = ? WHERE l.sha = ? AND j.conclusion = ?";
                    let passed_landed = self.0.value(sql, params![key, sha, Conclusion::Success])?;
                    let follow_up = FollowUp { passed_landed, ..follow_up };
                    let follow_up = (follow_up != FollowUp::default()).then_some(Json(follow_up));
                    self.0.run(
                        "UPDATE failed_jobs SET follow_up = ?1 WHERE id = ?2 AND follow_up IS NOT ?1",
                        params![follow_up, failed_job],
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The passes and failures of one job on one commit.
    #[expect(clippy::type_complexity, reason = "used once, just above")]
    fn attempts(&self, version: &Version, key: JobKeyId) -> Result<Vec<(Option<(FailedJobId, ShaId)>, Attempt)>> {
        let sql = format!(
            "SELECT j.failed_job, j.id, s.sha, j.run, (SELECT name FROM events WHERE id = j.event), j.attempt,
                j.completed_at, t.signatures, {TRIGGER}
            FROM jobs j JOIN shas s ON s.id = j.sha LEFT JOIN failed_jobs t ON t.id = j.failed_job
            WHERE j.sha = ? AND j.job_key = ? AND (j.conclusion = ? OR t.failed)"
        );
        self.0.all(&sql, params![version.sha, key, Conclusion::Success], |row| {
            let failed_job: Option<FailedJobId> = row.get(0)?;
            let attempt = Attempt {
                id: row.get(1)?,
                sha: row.get(2)?,
                run: row.get(3)?,
                event: row.get(4)?,
                trigger: row.get(8)?,
                number: row.get::<_, Option<u32>>(5)?.unwrap_or(1),
                completed_at: row.get(6)?,
                passed: failed_job.is_none(),
                signatures: row.get::<_, Hashes<_>>(7)?.sorted(),
                pushed_at: version.pushed_at,
                base: version.base.map(|base| base.0),
                patch: version.patch.clone(),
            };
            Ok((failed_job.map(|failed_job| (failed_job, version.sha)), attempt))
        })
    }
}
