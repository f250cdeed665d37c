//! Keeps a workflow's history together when its name changes.

use anyhow::Result;
use rusqlite::params;

use super::columns::{JobKeyId, RepoId};
use super::db::Db;
use super::runs::Runs;
use super::state::RepoState;
use crate::model::CiSystem;
use crate::model::directives::WorkflowRename;
use crate::sanitize::clean_text;

const RENAMES: &str = "workflow_renames";

pub struct Workflows<'a>(pub(super) &'a Db);

impl Workflows<'_> {
    /// Each workflow's path with each name under which its runs are stored.
    pub fn stored_names(&self, repo: RepoId) -> Result<Vec<(String, String)>> {
        let sql = "SELECT DISTINCT path, workflow FROM runs r JOIN shas s ON s.id = r.sha
            WHERE s.repo = ? AND path IS NOT NULL";
        self.0.all(sql, [repo], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn renames(&self, repo: RepoId) -> Result<Vec<WorkflowRename>> {
        Ok(RepoState(self.0).get(repo, RENAMES)?.unwrap_or_default())
    }

    /// A name that one of `in_use` has again no longer leads anywhere else.
    pub fn note_renames(&self, repo: RepoId, new: &[WorkflowRename], in_use: &[String]) -> Result<()> {
        let mut all = self.renames(repo)?;
        for known in &mut all {
            known.to = new.iter().find(|it| it.from == known.to).map_or(&known.to, |it| &it.to).clone();
        }
        all.retain(|known| new.iter().all(|it| it.from != known.from));
        all.extend_from_slice(new);
        all.retain(|it| !in_use.contains(&it.from));
        RepoState(self.0).set(repo, RENAMES, &all)
    }

    /// Moves the jobs, runs and corrections of each old name to its new one. Two workflows may swap names.
    pub fn rename(&self, repo: RepoId, renames: &[(String, String)]) -> Result<()> {
        // No stored name holds a control character.
        let interim = |index: usize| format!("\u{1}{index}");
        self.0.atomically(|| {
            for (index, (old, _)) in renames.iter().enumerate() {
                self.rename_one(repo, old, &interim(index))?;
            }
            for (index, (_, new)) in renames.iter().enumerate() {
                self.rename_one(repo, &interim(index), &clean_text(new))?;
            }
            Ok(())
        })
    }

    fn rename_one(&self, repo: RepoId, old: &str, new: &str) -> Result<()> {
        Runs(self.0).forget_weeks(repo)?;
        let names = params![repo, old, new, CiSystem::Actions];
        self.0.run(
            "UPDATE OR IGNORE job_keys SET workflow = ?3 WHERE repo = ?1 AND source = ?4 AND workflow = ?2",
            names,
        )?;
        // Those that are left have already run under the new name.
        let sql = "SELECT o.id, n.id FROM job_keys o JOIN job_keys n USING (repo, source, name)
            WHERE repo = ?1 AND source = ?4 AND o.workflow = ?2 AND n.workflow = ?3";
        for (from, to) in self.0.all(sql, names, |row| Ok((row.get::<_, JobKeyId>(0)?, row.get::<_, JobKeyId>(1)?)))? {
            for sql in [
                "UPDATE OR REPLACE jobs SET job_key = ?2 WHERE job_key = ?1",
                "UPDATE OR REPLACE failed_jobs SET job_key = ?2 WHERE job_key = ?1",
                "UPDATE job_keys SET first_seen = min(first_seen, (SELECT first_seen FROM job_keys WHERE id = ?1)) WHERE id = ?2",
                "DELETE FROM job_keys WHERE id = ?1 AND id != ?2",
            ] {
                self.0.run(sql, [from, to])?;
            }
        }
        let names = params![repo, old, new];
        self.0.run(
            "UPDATE runs SET workflow = ?3 WHERE workflow = ?2 AND sha IN (SELECT id FROM shas WHERE repo = ?1)",
            names,
        )?;
        let sql = "UPDATE OR IGNORE actions SET record = json_set(record, '$.job', ?3 || substr(record ->> 'job', length(?2) + 1))
            WHERE repo = ?1 AND instr(record ->> 'job', ?2 || ' / ') = 1";
        self.0.run(sql, names).map(drop)
    }
}
