//! The paths of a repository's files.

use anyhow::Result;
use rusqlite::params;

use super::columns::RepoId;
use super::db::Db;
use crate::model::{FileList, Time};

pub struct Files<'a>(pub(super) &'a Db);

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Files<'_> {
    pub fn save(&self, repo: RepoId, list: &FileList) -> Result<()> {
        self.0.run("REPLACE INTO file_lists VALUES (?, ?)", params![repo, list.at])?;
        self.0.run("DELETE FROM files WHERE repo = ?", [repo])?;
        let insert =
            |path: &String| self.0.run("INSERT OR IGNORE INTO files VALUES (?, ?, ?)", params![repo, name(path), path]);
        list.paths.iter().try_for_each(|path| insert(path).map(drop))
    }

    /// When they were last asked for, and whether any came.
    pub fn listed(&self, repo: RepoId) -> Result<Option<(Time, bool)>> {
        let sql = "SELECT at, EXISTS (SELECT 1 FROM files WHERE repo = ?1) FROM file_lists WHERE repo = ?1";
        self.0.one(sql, [repo], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn list(&self, repo: RepoId) -> Result<Option<FileList>> {
        let paths = self.0.column("SELECT path FROM files WHERE repo = ? ORDER BY path", [repo])?;
        Ok(self.listed(repo)?.map(|(at, _)| FileList { at, paths }))
    }

    /// The files with the same name as the one at `path`.
    pub fn namesakes(&self, repo: RepoId, path: &str) -> Result<Vec<String>> {
        self.0.column("SELECT path FROM files WHERE repo = ? AND name = ?", params![repo, name(path)])
    }
}
