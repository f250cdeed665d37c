//! Reads records back out as they went in: all of a repository's, or those that one verdict rests on.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Row, params};

use super::columns::{Json, LaneId, ShaId};
use super::records::{Details, HEAD_COLUMNS, read_commit, read_head};
use super::{RepoId, Store, TroubleId};
use crate::model::{Action, Artifact, Commit, Head, Issue, Job, Pull, RequiredChecks, Run, Sha};

pub(super) const RUN_COLUMNS: &str =
    "r.id, (SELECT sha FROM shas WHERE id = r.sha), r.workflow, r.conclusion, r.at, r.path, r.event";

pub(super) fn read_run(row: &Row) -> rusqlite::Result<Run> {
    let (id, sha, workflow) = (row.get(0)?, row.get(1)?, row.get(2)?);
    Ok(Run { id, sha, workflow, conclusion: row.get(3)?, at: row.get(4)?, path: row.get(5)?, event: row.get(6)? })
}

/// A part of one repository's history.
#[derive(Debug, Default)]
pub struct Selection {
    pub(super) shas: BTreeSet<ShaId>,
    pub(super) pulls: BTreeSet<u32>,
    /// Commits with all their jobs.
    pub(super) whole: BTreeSet<ShaId>,
    /// Commits with some of them.
    pub(super) parts: BTreeSet<(ShaId, LaneId)>,
}

pub struct StoredJob {
    pub job: Job,
    pub trouble: Option<TroubleId>,
}

/// The records that hang on one commit.
pub struct CommitRecords {
    pub commits: Vec<Commit>,
    /// Each with whether a merge queue made it.
    pub heads: Vec<(Head, bool)>,
    pub runs: Vec<Run>,
    pub jobs: Vec<StoredJob>,
    pub actions: Vec<Action>,
    pub artifacts: Vec<Artifact>,
    /// The commit, if the collector could not get everything about it.
    pub gap: Option<Sha>,
}

/// The records that hang on no commit.
pub struct RepoRecords {
    pub pulls: Vec<Pull>,
    pub issues: Vec<Issue>,
    pub required_checks: Vec<RequiredChecks>,
}

impl Store {
    pub fn select_all(&self, repo: RepoId) -> Result<Selection> {
        let shas: BTreeSet<ShaId> = self.column("SELECT id FROM shas WHERE repo = ?", [repo])?.into_iter().collect();
        let pulls = self.column("SELECT DISTINCT number FROM pulls WHERE repo = ?", [repo])?.into_iter().collect();
        Ok(Selection { whole: shas.clone(), shas, pulls, parts: BTreeSet::new() })
    }

    /// Adds what the selected failures' sequels and the selected reverts are derived from.
    pub fn widen(&self, repo: RepoId, mut selection: Selection) -> Result<Selection> {
        for (sha, lane) in selection.parts.clone() {
            let sql = "SELECT other.sha FROM heads own JOIN heads other ON other.repo = own.repo AND other.pr = own.pr
                WHERE own.sha = ?1 AND EXISTS (SELECT 1 FROM troubles WHERE sha = ?1 AND lane = ?2)";
            for other in self.column::<ShaId>(sql, params![sha, lane])? {
                selection.shas.insert(other);
                selection.parts.insert((other, lane));
            }
        }
        let reverts =
            self.all("SELECT landed, sha FROM reverts WHERE repo = ?", [repo], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let undone: Vec<ShaId> =
            reverts.into_iter().filter(|(landed, _)| selection.shas.contains(landed)).map(|it| it.1).collect();
        selection.shas.extend(undone);
        Ok(selection)
    }

    pub fn repo_records(&self, repo: RepoId, selection: &Selection) -> Result<RepoRecords> {
        let mut pulls = Vec::new();
        for number in &selection.pulls {
            let sql = "SELECT record FROM pulls WHERE repo = ? AND number = ? ORDER BY at";
            pulls.extend(self.records::<Pull>(sql, params![repo, number])?);
        }
        Ok(RepoRecords {
            pulls,
            issues: self.records("SELECT record FROM issues WHERE repo = ? ORDER BY number, at", [repo])?,
            required_checks: self
                .records("SELECT record FROM required_checks WHERE repo = ? ORDER BY branch, at", [repo])?,
        })
    }

    pub fn commit_records<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = Result<CommitRecords>> + 'a {
        selection.shas.iter().map(move |&sha| {
            let mut jobs = Vec::new();
            if selection.whole.contains(&sha) {
                jobs = self.stored_jobs(sha, None)?;
            } else {
                for (_, lane) in selection.parts.range((sha, LaneId(i64::MIN))..=(sha, LaneId(i64::MAX))) {
                    jobs.extend(self.stored_jobs(sha, Some(*lane))?);
                }
            }
            // In a part of a branch, the commit before in time may be missing, so the parent is spelled out.
            let commits = "SELECT (SELECT sha FROM shas WHERE id = c.sha), branch, at,
                (SELECT sha FROM shas WHERE id = c.previous), author, message FROM commits c WHERE sha = ?";
            let heads = format!("SELECT {HEAD_COLUMNS}, queued FROM heads h WHERE sha = ?");
            let runs =
                format!("SELECT {RUN_COLUMNS} FROM runs r WHERE sha = ? AND (NOT has_jobs OR conclusion IS NULL)");
            let gap =
                "SELECT s.sha FROM fetches f JOIN shas s ON s.id = f.sha WHERE f.sha = ? AND (stale OR NOT complete)";
            Ok(CommitRecords {
                commits: self.all(commits, [sha], read_commit)?,
                heads: self.all(&heads, [sha], |row| Ok((read_head(row)?, row.get(6)?)))?,
                runs: self.all(&runs, [sha], read_run)?,
                jobs,
                actions: self.records("SELECT record FROM actions WHERE sha = ? ORDER BY at, record", [sha])?,
                artifacts: self.artifacts_on(sha)?,
                gap: self.value(gap, [sha])?,
            })
        })
    }

    /// Every execution on a commit, as it was saved.
    pub fn jobs_on(&self, repo: RepoId, sha: &Sha) -> Result<Vec<StoredJob>> {
        self.sha_id(repo, sha)?.map_or(Ok(Vec::new()), |sha| self.stored_jobs(sha, None))
    }

    pub(super) fn artifacts_on(&self, sha: ShaId) -> Result<Vec<Artifact>> {
        let sql = "SELECT a.id, s.sha, run, name, bytes FROM artifacts a JOIN shas s ON s.id = a.sha WHERE a.sha = ?";
        self.all(sql, [sha], |row| {
            Ok(Artifact { id: row.get(0)?, sha: row.get(1)?, run: row.get(2)?, name: row.get(3)?, bytes: row.get(4)? })
        })
    }

    fn stored_jobs(&self, sha: ShaId, lane: Option<LaneId>) -> Result<Vec<StoredJob>> {
        let sql = "SELECT j.id, s.sha, l.source, l.workflow, l.name, j.run, (SELECT name FROM events WHERE id = j.event),
                j.attempt, j.conclusion, j.started_at, j.completed_at, j.runner, j.url,
                (SELECT sha FROM shas WHERE id = j.base), j.trouble, t.details
            FROM jobs j JOIN shas s ON s.id = j.sha JOIN lanes l ON l.id = j.lane LEFT JOIN troubles t ON t.id = j.trouble
            WHERE j.sha = ? AND j.lane BETWEEN ? AND ?";
        let (first, last) = lane.map_or((i64::MIN, i64::MAX), |lane| (lane.0, lane.0));
        self.all(sql, params![sha, first, last], |row| {
            let details = row.get::<_, Option<Json<Details>>>(15)?.map(|Json(details)| details).unwrap_or_default();
            let job = Job {
                id: row.get(0)?,
                sha: row.get(1)?,
                source: row.get(2)?,
                workflow: row.get(3)?,
                name: row.get(4)?,
                run: row.get(5)?,
                event: row.get(6)?,
                attempt: row.get(7)?,
                conclusion: row.get(8)?,
                started_at: row.get(9)?,
                completed_at: row.get(10)?,
                runner: row.get(11)?,
                url: row.get(12)?,
                base: row.get(13)?,
                failed_step: details.failed_step,
                skipped_checks: details.skipped_checks,
                annotations: details.annotations,
                log_is_summary: details.log_is_summary,
            };
            Ok(StoredJob { job, trouble: row.get(14)? })
        })
    }
}

impl Selection {
    pub fn pulls(&self) -> impl Iterator<Item = u32> + '_ {
        self.pulls.iter().copied()
    }
}
