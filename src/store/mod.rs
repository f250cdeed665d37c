//! SQLite: the schema, what was observed, what was derived from it, and the facts for one commit as of one moment.
//!
//! It never judges. All SQL is in this module. Strangers' text is masked on its way in.

mod books;
mod columns;
mod derived;
mod dump;
mod facts;
mod learning;
mod logs;
mod occurrences;
mod open;
mod pages;
mod records;
mod retention;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use books::{Posted, Published, Watch};
use columns::Json;
pub use dump::{Selection, StoredJob};
pub use facts::{Reader, Subject};
pub use logs::{PackedLog, ReadScan, Sources};
pub use occurrences::{KnownFailure, Occurrence};
pub use open::{WriterLock, is_fault};
pub use pages::{Slice, Trouble};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RepoId(i64);

/// The row of a job that ended badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TroubleId(i64);

pub struct Store {
    db: Connection,
}

impl Store {
    /// Runs `work` in a transaction, or in the one that is already open.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within("BEGIN IMMEDIATE", work)
    }

    /// Runs `work` on one unchanging view of the database, without holding up its writer.
    pub fn reading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within("BEGIN", work)
    }

    fn within<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.db.is_autocommit() {
            return work();
        }
        self.run(begin, [])?;
        let result = work().and_then(|value| self.run("COMMIT", []).map(|_| value));
        // After some faults, such as a full disk, SQLite has rolled back by itself.
        if !self.db.is_autocommit() {
            self.run("ROLLBACK", [])?;
        }
        result
    }

    pub fn state<T: DeserializeOwned>(&self, repo: RepoId, key: &str) -> Result<Option<T>> {
        let found = self.value("SELECT value FROM state WHERE repo = ? AND key = ?", params![repo, key])?;
        Ok(found.map(|Json(value)| value))
    }

    pub fn set_state<T: Serialize>(&self, repo: RepoId, key: &str, value: &T) -> Result<()> {
        self.run("REPLACE INTO state VALUES (?, ?, ?)", params![repo, key, Json(value)]).map(drop)
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    /// The first column of the first row, unless there is none or it is null.
    fn value<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.one(sql, params, |row| row.get::<_, Option<T>>(0))?.flatten())
    }

    fn column<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0))
    }

    /// A column of JSON records.
    fn records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0).map(|Json(record)| record))
    }
}
