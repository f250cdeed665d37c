//! The repositories on record.

use anyhow::{Context, Result, ensure};
use rusqlite::params;

use super::columns::RepoId;
use super::db::Db;
use super::fetches::Fetches;
use super::state::RepoState;
use crate::model::{Repo, RepoName, Sha, Time};

const NEW_IMPORT: &str = "new_import";
const IMPORTED_ID: &str = "imported_id";
const IMPORTED_UNTIL: &str = "imported_until";

pub struct Repos<'a>(pub(super) &'a Db);

impl Repos<'_> {
    /// Saves a repository as GitHub shows it. It is known by GitHub's id, and never by its name: it keeps its history
    /// across a rename, and inherits none from another that had the name. `former` are names known to lead to it.
    pub fn save(&self, repo: &Repo, github_id: i64, former: &[RepoName]) -> Result<RepoId> {
        self.0.atomically(|| {
            let mut own = self.0.value("SELECT id FROM repos WHERE github_id = ? ORDER BY id DESC", [github_id])?;
            for name in [&repo.name].into_iter().chain(former) {
                let Some(id) = self.called(name)?.filter(|_| own.is_none()) else { continue };
                // Without an id, history that calls itself private is not taken to be a public repository's.
                let is_same = match self.github_id(id)? {
                    Some(known) => known == github_id,
                    None => !(self.get(id)?.private == Some(true) && repo.private == Some(false)),
                };
                own = is_same.then_some(id);
            }
            if let Some(other) = self.called(&repo.name)?.filter(|id| Some(*id) != own) {
                let sql =
                    "UPDATE repos SET name = substr(name, 1, instr(name, '/') + 70) || '.replaced-' || id, private = 1
                WHERE id = ? RETURNING name";
                let name: Option<String> = self.0.value(sql, [other])?;
                tracing::warn!(
                    "{} is another repository now; the earlier one's history is kept as {}",
                    repo.name,
                    name.unwrap_or_default()
                );
            }
            let before = own.map(|id| self.get(id)).transpose()?.map(|it| it.name);
            let sql = "INSERT INTO repos VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id) DO UPDATE
            SET name = ?2, github_id = ?3, default_branch = ?4, private = ?5, site = coalesce(?6, site) RETURNING id";
            let id =
                self.0.value(sql, params![own, repo.name, github_id, repo.default_branch, repo.private, repo.site])?;
            let id = id.context("the repository was not saved")?;
            for name in before.iter().chain(former).filter(|name| !name.is(repo.name.as_str())) {
                self.0.run("REPLACE INTO former_names VALUES (?, ?)", params![name, id])?;
            }
            Ok(id)
        })
    }

    /// Finds or adds the repository of a history file. A file overrules nothing that GitHub has said, and makes no
    /// repository public.
    pub fn save_imported(&self, repo: &Repo, github_id: Option<i64>) -> Result<RepoId> {
        let by_id = self.0.value("SELECT id FROM repos WHERE github_id = ? ORDER BY id DESC", [github_id])?;
        let id = match by_id.or(self.find(&repo.name)?) {
            Some(id) => id,
            None => {
                let sql = "INSERT INTO repos VALUES (NULL, ?, NULL, ?, ?, ?) RETURNING id";
                let id = self.0.value(sql, params![repo.name, repo.default_branch, repo.private, repo.site])?;
                id.context("the repository was not saved")?
            }
        };
        let (name, ids) = (&repo.name, self.github_id(id)?.zip(github_id));
        ensure!(
            ids.is_none_or(|(own, given)| own == given),
            "the file is of another repository than the {name} in the database"
        );
        if self.is_polled(id)? {
            let would_leak = ids.is_none() && repo.private == Some(true) && self.get(id)?.private == Some(false);
            ensure!(
                !would_leak,
                "the file is private and {name} is public; to publish it, take `private` out of its `repo` record"
            );
            return Ok(id);
        }
        let sql = "UPDATE repos SET default_branch = ?2, private = iif(?3, 1, private), site = coalesce(?4, site) WHERE id = ?1";
        self.0.run(sql, params![id, repo.default_branch, repo.private, repo.site])?;
        github_id.iter().try_for_each(|given| RepoState(self.0).set(id, IMPORTED_ID, given)).map(|()| id)
    }

    /// As GitHub or a history file gave it.
    pub fn github_id(&self, id: RepoId) -> Result<Option<i64>> {
        Ok(self.0.value("SELECT github_id FROM repos WHERE id = ?", [id])?.or(RepoState(self.0).get(id, IMPORTED_ID)?))
    }

    /// Whether GitHub has ever been asked about it.
    pub fn is_polled(&self, id: RepoId) -> Result<bool> {
        Ok(self.0.value::<i64>("SELECT github_id FROM repos WHERE id = ?", [id])?.is_some())
    }

    /// Those that GitHub has never been asked about.
    pub fn only_imported(&self) -> Result<Vec<RepoName>> {
        self.0.column("SELECT name FROM repos WHERE github_id IS NULL", [])
    }

    /// A repository that GitHub no longer shows may have become private.
    pub fn note_hidden(&self, name: &RepoName) -> Result<()> {
        self.0.run("UPDATE repos SET private = 1 WHERE name = ? AND github_id IS NOT NULL", [name]).map(drop)
    }

    /// Its present name, and then its former ones.
    pub fn names(&self, id: RepoId) -> Result<Vec<RepoName>> {
        self.0.column(
            "SELECT name FROM repos WHERE id = ?1 UNION ALL SELECT name FROM former_names WHERE repo = ?1",
            [id],
        )
    }

    pub fn all(&self) -> Result<Vec<(RepoId, Repo)>> {
        self.0.all("SELECT id, name, default_branch, private, site FROM repos ORDER BY name", [], |row| {
            let repo = Repo { name: row.get(1)?, default_branch: row.get(2)?, private: row.get(3)?, site: row.get(4)? };
            Ok((row.get(0)?, repo))
        })
    }

    /// The one that has this name, or else had it.
    pub fn find(&self, name: &RepoName) -> Result<Option<RepoId>> {
        Ok(self.called(name)?.or(self.0.value("SELECT repo FROM former_names WHERE name = ?", [name])?))
    }

    fn called(&self, name: &RepoName) -> Result<Option<RepoId>> {
        self.0.value("SELECT id FROM repos WHERE name = ? COLLATE NOCASE", [name])
    }

    pub fn get(&self, id: RepoId) -> Result<Repo> {
        self.all()?.into_iter().find(|(own, _)| *own == id).map(|(_, repo)| repo).context("no such repository")
    }

    /// The moment that a repository's records describe: the end of what was imported, unless it is polled. Then it is
    /// `now`, or the last poll if this machine's clock is behind that.
    pub fn present(&self, repo: RepoId, now: Time) -> Result<Time> {
        if self.is_polled(repo)? {
            return Ok(Fetches(self.0).polled(repo)?.map_or(now, |polled| now.max(polled.at)));
        }
        Ok(self.imported_until(repo)?.unwrap_or(now))
    }

    pub(super) fn imported_until(&self, repo: RepoId) -> Result<Option<Time>> {
        RepoState(self.0).get(repo, IMPORTED_UNTIL)
    }

    /// Keeps what is on a commit from retention.
    pub fn note_imported(&self, repo: RepoId, sha: &Sha) -> Result<()> {
        self.0.run("INSERT OR IGNORE INTO imported VALUES (?)", [self.0.intern(repo, sha)?]).map(drop)
    }

    /// Whether something was imported that the bot has not looked at yet.
    pub fn has_new_import(&self, repo: RepoId) -> Result<bool> {
        Ok(RepoState(self.0).get(repo, NEW_IMPORT)?.unwrap_or(false))
    }

    pub fn note_import_seen(&self, repo: RepoId) -> Result<()> {
        RepoState(self.0).remove(repo, NEW_IMPORT)
    }

    pub fn note_imported_until(&self, repo: RepoId, latest: Time) -> Result<()> {
        RepoState(self.0).set(repo, NEW_IMPORT, &true)?;
        RepoState(self.0).set(
            repo,
            IMPORTED_UNTIL,
            &RepoState(self.0).get(repo, IMPORTED_UNTIL)?.map_or(latest, |before| latest.max(before)),
        )
    }
}
