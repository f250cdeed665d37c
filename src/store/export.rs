//! Reads records back out as they went in: all of a repository's, or those that one verdict rests on.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::params;

use super::columns::{JobKeyId, RepoId, ShaId};
use super::commits::read_commit;
use super::db::Db;
use super::gaps::Gaps;
use super::jobs::{Jobs, RUN_COLUMNS, StoredJob, read_run};
use super::pulls::{HEAD_COLUMNS, read_head};
use crate::model::{Action, Artifact, Commit, Gap, Head, Issue, Pull, RequiredChecks, Run, Sha};

/// A part of one repository's history.
#[derive(Debug, Default)]
pub struct Selection {
    pub(super) shas: BTreeSet<ShaId>,
    pub(super) pulls: BTreeSet<u32>,
    /// Commits with all their jobs.
    pub(super) whole: BTreeSet<ShaId>,
    /// Commits with some of them.
    pub(super) parts: BTreeSet<(ShaId, JobKeyId)>,
}

impl Selection {
    pub fn pulls(&self) -> impl Iterator<Item = u32> + '_ {
        self.pulls.iter().copied()
    }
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
    pub gaps: Vec<(Sha, Gap)>,
}

/// The records that hang on no commit.
pub struct RepoRecords {
    pub pulls: Vec<Pull>,
    pub issues: Vec<Issue>,
    pub required_checks: Vec<RequiredChecks>,
}

pub struct Export<'a>(pub(super) &'a Db);

impl Export<'_> {
    pub fn select_all(&self, repo: RepoId) -> Result<Selection> {
        let shas: BTreeSet<ShaId> = self.0.column("SELECT id FROM shas WHERE repo = ?", [repo])?.into_iter().collect();
        let pulls = self.0.column("SELECT DISTINCT number FROM pulls WHERE repo = ?", [repo])?.into_iter().collect();
        Ok(Selection { whole: shas.clone(), shas, pulls, parts: BTreeSet::new() })
    }

    /// Adds what the selected failures' follow-ups, landings and reverts are derived from.
    pub fn widen(&self, repo: RepoId, mut selection: Selection) -> Result<Selection> {
        for (sha, key) in selection.parts.clone() {
            let sql = "SELECT other.sha FROM heads own JOIN heads other ON other.repo = own.repo AND other.pr = own.pr
                WHERE own.sha = ?1 AND EXISTS (SELECT 1 FROM failed_jobs WHERE sha = ?1 AND job_key = ?2)";
            for other in self.0.column::<ShaId>(sql, params![sha, key])? {
                selection.shas.insert(other);
                selection.parts.insert((other, key));
            }
        }
        // Whether a head landed unchanged follows from its pull request's landing and other pushes.
        for sha in selection.shas.clone() {
            for pr in self.0.column("SELECT DISTINCT pr FROM heads WHERE sha = ?", [sha])? {
                let sql = "SELECT sha FROM heads WHERE repo = ?1 AND pr = ?2 AND NOT queued
                    UNION SELECT sha FROM commits WHERE repo = ?1 AND pr = ?2";
                selection.shas.extend(self.0.column::<ShaId>(sql, params![repo, pr])?);
                selection.pulls.insert(pr);
            }
        }
        let reverts = self
            .0
            .all("SELECT landed, sha FROM reverts WHERE repo = ?", [repo], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let undone: Vec<ShaId> =
            reverts.into_iter().filter(|(landed, _)| selection.shas.contains(landed)).map(|it| it.1).collect();
        selection.shas.extend(undone);
        Ok(selection)
    }

    pub fn repo_records(&self, repo: RepoId, selection: &Selection) -> Result<RepoRecords> {
        let mut pulls = Vec::new();
        for number in &selection.pulls {
            let sql = "SELECT record FROM pulls WHERE repo = ? AND number = ? ORDER BY at";
            pulls.extend(self.0.records::<Pull>(sql, params![repo, number])?);
        }
        Ok(RepoRecords {
            pulls,
            issues: self.0.records("SELECT record FROM issues WHERE repo = ? ORDER BY number, at", [repo])?,
            required_checks: self
                .0
                .records("SELECT record FROM required_checks WHERE repo = ? ORDER BY branch, at", [repo])?,
        })
    }

    pub fn commit_records<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = Result<CommitRecords>> + 'a {
        selection.shas.iter().map(move |&sha| {
            let mut jobs = Vec::new();
            if selection.whole.contains(&sha) {
                jobs = Jobs(self.0).stored_jobs(sha, None)?;
            } else {
                for (_, key) in selection.parts.range((sha, JobKeyId(i64::MIN))..=(sha, JobKeyId(i64::MAX))) {
                    jobs.extend(Jobs(self.0).stored_jobs(sha, Some(*key))?);
                }
            }
            // In a part of a branch, the commit before in time may be missing, so the parent is spelled out.
            let commits = "SELECT (SELECT sha FROM shas WHERE id = c.sha), branch, at,
                (SELECT sha FROM shas WHERE id = c.previous), author, message, pr, files FROM commits c WHERE sha = ?";
            let heads = format!("SELECT {HEAD_COLUMNS}, queued FROM heads h WHERE sha = ?");
            let runs =
                format!("SELECT {RUN_COLUMNS} FROM runs r WHERE sha = ? AND (NOT has_jobs OR conclusion IS NULL)");
            let name: Option<Sha> = self.0.value("SELECT sha FROM shas WHERE id = ?", [sha])?;
            Ok(CommitRecords {
                commits: self.0.all(commits, [sha], read_commit)?,
                heads: self.0.all(&heads, [sha], |row| Ok((read_head(row)?, row.get(6)?)))?,
                runs: self.0.all(&runs, [sha], read_run)?,
                jobs,
                actions: self.0.records("SELECT record FROM actions WHERE sha = ? ORDER BY at, record", [sha])?,
                artifacts: Jobs(self.0).artifacts_on(sha)?,
                gaps: name.iter().cycle().cloned().zip(Gaps(self.0).bearing_on(sha)?).collect(),
            })
        })
    }
}
