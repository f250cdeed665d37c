//! The repositories on record.

use anyhow::{Context, Result};
use rusqlite::params;

use super::columns::RepoId;
use super::db::Db;
use super::state::State;
use crate::model::{Repo, RepoName, Time};

const NEW_IMPORT: &str = "new_import";
const IMPORTED_UNTIL: &str = "imported_until";

pub struct Repos<'a>(pub(super) &'a Db);

impl Repos<'_> {
    /// A repository keeps its history across a rename, by GitHub's id.
    pub fn save(&self, repo: &Repo, github_id: Option<i64>) -> Result<RepoId> {
        self.0.run("UPDATE OR IGNORE repos SET name = ? WHERE github_id = ?", params![repo.name, github_id])?;
        let sql = "INSERT INTO repos VALUES (NULL, ?1, ?2, ?3, ?4, ?5) ON CONFLICT (name) DO UPDATE
            SET github_id = coalesce(?2, github_id), default_branch = ?3, private = coalesce(?4, private),
                site = coalesce(?5, site)
            RETURNING id";
        let saved = self.0.value(sql, params![repo.name, github_id, repo.default_branch, repo.private, repo.site])?;
        saved.context("the repository was not saved")
    }

    pub fn all(&self) -> Result<Vec<(RepoId, Repo)>> {
        self.0.all("SELECT id, name, default_branch, private, site FROM repos ORDER BY name", [], |row| {
            let repo = Repo { name: row.get(1)?, default_branch: row.get(2)?, private: row.get(3)?, site: row.get(4)? };
            Ok((row.get(0)?, repo))
        })
    }

    pub fn find(&self, name: &RepoName) -> Result<Option<RepoId>> {
        self.0.value("SELECT id FROM repos WHERE name = ? COLLATE NOCASE", [name])
    }

    pub fn get(&self, id: RepoId) -> Result<Repo> {
        self.all()?.into_iter().find(|(own, _)| *own == id).map(|(_, repo)| repo).context("no such repository")
    }

    /// The moment that a repository's records describe: `now` if it is polled, else the end of what was imported.
    pub fn present(&self, repo: RepoId, now: Time) -> Result<Time> {
        let is_polled = self.0.value::<i64>("SELECT github_id FROM repos WHERE id = ?", [repo])?.is_some();
        Ok(State(self.0).get(repo, IMPORTED_UNTIL)?.filter(|_| !is_polled).unwrap_or(now))
    }

    /// Whether something was imported that the bot has not looked at yet.
    pub fn has_new_import(&self, repo: RepoId) -> Result<bool> {
        Ok(State(self.0).get(repo, NEW_IMPORT)?.unwrap_or(false))
    }

    pub fn note_import_seen(&self, repo: RepoId) -> Result<()> {
        State(self.0).remove(repo, NEW_IMPORT)
    }

    pub fn note_imported_until(&self, repo: RepoId, latest: Time) -> Result<()> {
        State(self.0).set(repo, NEW_IMPORT, &true)?;
        State(self.0).set(
            repo,
            IMPORTED_UNTIL,
            &State(self.0).get(repo, IMPORTED_UNTIL)?.map_or(latest, |before| latest.max(before)),
        )
    }
}
