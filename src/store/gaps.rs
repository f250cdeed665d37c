//! The sources that the collector could not read in full when it last tried.

use anyhow::Result;
use rusqlite::params;

use super::columns::{Json, RepoId, ShaId};
use super::db::Db;
use crate::model::{Gap, Sha, Source};

/// What a gap is in.
#[derive(Clone, Copy)]
pub enum GapScope<'a> {
    Commit(&'a Sha),
    /// It bears on the open pull requests that target the branch.
    Branch(&'a str),
    /// It bears on every open pull request.
    Repo,
}

impl GapScope<'_> {
    fn key(self) -> String {
        match self {
            Self::Commit(sha) => format!("commit {sha}"),
            Self::Branch(branch) => format!("branch {branch}"),
            Self::Repo => "repo".to_owned(),
        }
    }
}

pub struct Gaps<'a>(pub(super) &'a Db);

impl Gaps<'_> {
    pub fn get(&self, repo: RepoId, scope: GapScope) -> Result<Vec<Gap>> {
        self.0.records("SELECT record FROM gaps WHERE repo = ? AND scope = ?", params![repo, scope.key()])
    }

    /// Those of the repository and its branches.
    pub fn shared(&self, repo: RepoId) -> Result<Vec<Gap>> {
        let sql = "SELECT record FROM gaps WHERE repo = ?1 AND scope = 'repo'
            UNION ALL SELECT record FROM gaps WHERE repo = ?1 AND scope GLOB 'branch *'";
        self.0.records(sql, [repo])
    }

    pub fn add(&self, repo: RepoId, scope: GapScope, gap: Gap) -> Result<()> {
        self.0.run("INSERT OR IGNORE INTO gaps VALUES (?, ?, ?)", params![repo, scope.key(), Json(gap)]).map(drop)
    }

    /// Records how reading `sources` went: `gaps` take the place of those that they had.
    pub fn replace(&self, repo: RepoId, scope: GapScope, sources: &[Source], gaps: &[Gap]) -> Result<()> {
        let stored = self.get(repo, scope)?;
        let closed: Vec<&Gap> = stored.iter().filter(|it| sources.contains(&it.source) && !gaps.contains(it)).collect();
        if closed.is_empty() && gaps.iter().all(|gap| stored.contains(gap)) {
            return Ok(());
        }
        self.0.atomically(|| {
            for gap in closed {
                let sql = "DELETE FROM gaps WHERE repo = ? AND scope = ? AND record = ?";
                self.0.run(sql, params![repo, scope.key(), Json(gap)])?;
            }
            if let GapScope::Commit(sha) = scope {
                self.0.run("UPDATE fetches SET revision = revision + 1 WHERE sha = ?", [self.0.sha_id(repo, sha)?])?;
            }
            gaps.iter().try_for_each(|gap| self.add(repo, scope, *gap))
        })
    }

    /// All that bear on a commit's verdict.
    pub(super) fn bearing_on(&self, sha: ShaId) -> Result<Vec<Gap>> {
        let sql = "SELECT g.record FROM shas s CROSS JOIN gaps g ON g.repo = s.repo AND g.scope = 'commit ' || s.sha
                WHERE s.id = ?1
            UNION SELECT g.record FROM heads h CROSS JOIN watches w ON w.repo = h.repo AND w.pr = h.pr
                CROSS JOIN gaps g ON g.repo = h.repo AND g.scope IN ('repo', 'branch ' || (
                    SELECT coalesce(record ->> 'stack_base', record ->> 'target') FROM pulls
                WHERE repo = h.repo AND number = h.pr ORDER BY at DESC LIMIT 1))
                WHERE h.sha = ?1";
        let mut gaps: Vec<Gap> = self.0.records(sql, [sha])?;
        let sql = "SELECT stale OR NOT (complete OR ?) FROM fetches WHERE sha = ?";
        let is_behind = self.0.value(sql, params![!gaps.is_empty(), sha])?.unwrap_or(false);
        gaps.extend(is_behind.then_some(Gap::BEHIND));
        gaps.sort();
        Ok(gaps)
    }
}
