//! Labelled issues, one row for each version that was seen.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, PoisonError};

use anyhow::Result;
use rusqlite::params;

use super::columns::{Json, RepoId, ValidFrom};
use super::db::Db;
use super::workflows::Workflows;
use crate::model::directives::IssueDirectives;
use crate::model::{Issue, Labels};
use crate::sanitize::clean_text;

pub struct Issues<'a>(pub(super) &'a Db);

impl Issues<'_> {
    pub fn save(&self, repo: RepoId, issue: &Issue) -> Result<()> {
        let issue = Issue { title: clean_text(&issue.title), body: clean_text(&issue.body), ..issue.clone() };
        let row = params![repo, issue.number, ValidFrom(issue.at), Json(&issue)];
        self.0.run("REPLACE INTO issues VALUES (?, ?, ?, ?)", row).map(drop)
    }

    /// What the issues say. Compiling their patterns is slow, so it is done once for as long as they stay the same.
    pub fn directives(&self, repo: RepoId, labels: &Labels) -> Result<Arc<IssueDirectives>> {
        let texts: Vec<String> =
            self.0.column("SELECT record FROM issues WHERE repo = ? ORDER BY number, at", [repo])?;
        let renames = Workflows(self.0).renames(repo)?;
        let stamp =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((&texts, format!("{labels:?} {renames:?}")));
        let mut compiled = self.0.directives.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, directives)) = compiled.get(&repo).filter(|(known, _)| *known == stamp) {
            return Ok(directives.clone());
        }
        let issues: Vec<Issue> =
            self.0.records("SELECT record FROM issues WHERE repo = ? ORDER BY number, at", [repo])?;
        let directives = Arc::new(IssueDirectives::new(&issues, labels, renames));
        compiled.insert(repo, (stamp, directives.clone()));
        Ok(directives)
    }

    pub fn get(&self, repo: RepoId, number: u32) -> Result<Option<Issue>> {
        let sql = "SELECT record FROM issues WHERE repo = ? AND number = ? ORDER BY at DESC LIMIT 1";
        Ok(self.0.records(sql, params![repo, number])?.pop())
    }

    /// The newest version of each issue that has a label.
    pub fn labelled(&self, repo: RepoId) -> Result<Vec<Issue>> {
        let sql = "SELECT record FROM (SELECT record, max(at) FROM issues WHERE repo = ? GROUP BY number)
            WHERE json_array_length(record, '$.labels') > 0";
        self.0.records(sql, [repo])
    }
}
