//! One connection, with the few ways in which the handles query it.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

use super::columns::Json;
use super::columns::RepoId;
use crate::model::Snapshot;
use crate::model::directives::IssueDirectives;

/// A part of a list.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub skip: usize,
    pub most: usize,
}

impl Slice {
    pub fn of<T>(self, all: &[T]) -> &[T] {
        let rest = all.get(self.skip..).unwrap_or_default();
        &rest[..self.most.min(rest.len())]
    }

    pub(super) fn limit(self) -> i64 {
        self.most.try_into().unwrap_or(i64::MAX)
    }

    pub(super) fn offset(self) -> i64 {
        self.skip.try_into().unwrap_or(i64::MAX)
    }
}

pub(super) struct Db {
    pub connection: Connection,
    /// The last snapshot read, with its stored text. Every verdict needs it, and a large one is slow to parse.
    pub snapshot: Cell<Option<(Vec<u8>, Arc<Snapshot>)>>,
    pub directives: CompiledDirectives,
}

/// By repository, each with a hash of what it was made from. The connections of one writer share them.
pub(super) type CompiledDirectives = Arc<Mutex<HashMap<RepoId, (u64, Arc<IssueDirectives>)>>>;

impl Db {
    /// Runs `work` in a transaction, or in the one that is already open.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within(TransactionBehavior::Immediate, work)
    }

    /// Runs `work` on one unchanging view of the database, without holding up its writer.
    pub fn read_transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.within(TransactionBehavior::Deferred, work)
    }

    fn within<T>(&self, behavior: TransactionBehavior, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return work();
        }
        let transaction = Transaction::new_unchecked(&self.connection, behavior)?;
        let value = work()?;
        transaction.commit()?;
        Ok(value)
    }

    pub(super) fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    /// The first column of the first row, unless there is none or it is null.
    pub(super) fn value<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.one(sql, params, |row| row.get::<_, Option<T>>(0))?.flatten())
    }

    pub(super) fn column<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0))
    }

    /// A column of JSON records that can be done without. One that does not parse is passed over, with a warning.
    pub(super) fn readable_records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let warn = |error: &rusqlite::Error| tracing::warn!("a stored record is ignored: {error}");
        let read = self.all(sql, params, |row| Ok(row.get(0).inspect_err(warn).ok()))?;
        Ok(read.into_iter().flatten().map(|Json(record)| record).collect())
    }

    /// A column of JSON records.
    pub(super) fn records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0).map(|Json(record)| record))
    }
}
