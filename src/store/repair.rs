//! Takes stored JSON that does not parse out of the way, so that one record stops no other. Nothing is deleted: it
//! moves to the table `unreadable`, and what can be fetched or derived again is.

use anyhow::Result;
use rusqlite::params;
use rusqlite::types::FromSql;

use super::columns::{Json, Packed, RepoId};
use super::db::Db;
use super::jobs::Details;
use super::watches::Watch;
use crate::model::{Action, FollowUp, Gap, Issue, Pull, RequiredChecks, Scan, Snapshot};

pub struct Repair<'a>(pub(super) &'a Db);

/// Whether an error comes from one stored value, and not from the database as a whole.
pub fn is_unreadable_record(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref()).any(|cause| match cause {
        rusqlite::Error::FromSqlConversionFailure(..) => true,
        rusqlite::Error::SqliteFailure(_, Some(message)) => message.contains("malformed JSON"),
        _ => false,
    })
}

impl Repair<'_> {
    /// Returns how many records it moved.
    pub fn set_aside_unreadable(&self, repo: RepoId) -> Result<usize> {
        const OWN: &str = "repo = ?1";
        const OF_OWN_JOB: &str = "failed_job IN (SELECT id FROM failed_jobs WHERE repo = ?1)";
        const DELETE: &str = "DELETE FROM {table} WHERE {row}";
        const RESCAN: &str =
            "UPDATE failed_jobs SET scanner = NULL WHERE id IN (SELECT failed_job FROM {table} WHERE {row})";
        self.0.atomically(|| {
            let counts = [
                self.sweep::<Json<Watch>>(repo, ("watches", "record"), OWN, &[DELETE]),
                self.sweep::<Json<Pull>>(repo, ("pulls", "record"), OWN, &[DELETE]),
                self.sweep::<Json<Issue>>(repo, ("issues", "record"), OWN, &[DELETE]),
                self.sweep::<Json<RequiredChecks>>(repo, ("required_checks", "record"), OWN, &[DELETE]),
                self.sweep::<Json<Action>>(repo, ("actions", "record"), OWN, &[DELETE]),
                self.sweep::<Json<Snapshot>>(repo, ("snapshots", "record"), OWN, &[DELETE]),
                self.sweep::<Json<Gap>>(repo, ("gaps", "record"), OWN, &[DELETE]),
                self.sweep::<Packed<Scan>>(repo, ("scans", "scan"), OF_OWN_JOB, &[RESCAN, DELETE]),
                self.sweep::<Packed<Scan>>(repo, ("test_reports", "scan"), OF_OWN_JOB, &[RESCAN, DELETE]),
                self.sweep::<Json<Vec<String>>>(
                    repo,
                    ("heads", "files"),
                    OWN,
                    &["UPDATE {table} SET files = NULL WHERE {row}"],
                ),
                self.sweep::<Json<FollowUp>>(
                    repo,
                    ("failed_jobs", "follow_up"),
                    OWN,
                    &["UPDATE {table} SET follow_up = NULL WHERE {row}"],
                ),
                self.sweep::<Json<Details>>(
                    repo,
                    ("failed_jobs", "details"),
                    OWN,
                    // Without them it is not known that the job ran its checks.
                    &[r#"UPDATE {table} SET details = '{"skipped_checks":true}', scanner = NULL WHERE {row}"#],
                ),
            ];
            counts.into_iter().sum()
        })
    }

    /// Copies each value of a column that is no `T`, and then runs `remedies` on the rows that hold it.
    fn sweep<T: FromSql>(
        &self,
        repo: RepoId,
        (table, column): (&str, &str),
        filter: &str,
        remedies: &[&str],
    ) -> Result<usize> {
        let sql = format!("SELECT {column} FROM {table} WHERE {filter} AND {column} IS NOT NULL");
        let rows = self.0.all(&sql, [repo], |row| row.get::<_, T>(0).is_err().then(|| row.get(0)).transpose())?;
        let unreadable: Vec<rusqlite::types::Value> = rows.into_iter().flatten().collect();
        for value in &unreadable {
            self.0.run(
                "INSERT INTO unreadable VALUES (?, ?, ?, NULL)",
                params![repo, format!("{table}.{column}"), value],
            )?;
            for remedy in remedies {
                let sql = remedy.replace("{table}", table).replace("{row}", &format!("{filter} AND {column} = ?2"));
                self.0.run(&sql, params![repo, value])?;
            }
        }
        Ok(unreadable.len())
    }
}
