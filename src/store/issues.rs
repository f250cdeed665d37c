//! Labelled issues, one row for each version that was seen.

use anyhow::Result;
use rusqlite::params;

use super::columns::{Json, RepoId, ValidFrom};
use super::db::Db;
use crate::model::Issue;
use crate::sanitize::clean_text;

pub struct Issues<'a>(pub(super) &'a Db);

impl Issues<'_> {
    pub fn save(&self, repo: RepoId, issue: &Issue) -> Result<()> {
        let issue = Issue { title: clean_text(&issue.title), body: clean_text(&issue.body), ..issue.clone() };
        let row = params![repo, issue.number, ValidFrom(issue.at), Json(&issue)];
        self.0.run("REPLACE INTO issues VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn get(&self, repo: RepoId, number: u32) -> Result<Option<Issue>> {
        let sql = "SELECT record FROM issues WHERE repo = ? AND number = ? ORDER BY at DESC LIMIT 1";
        Ok(self.0.records(sql, params![repo, number])?.pop())
    }

    /// The newest version of each issue that was last seen open.
    pub fn open(&self, repo: RepoId) -> Result<Vec<Issue>> {
        let sql = "SELECT record FROM (SELECT record, max(at) FROM issues WHERE repo = ? GROUP BY number)
            WHERE record ->> 'closed_at' IS NULL";
        self.0.records(sql, [repo])
    }
}
