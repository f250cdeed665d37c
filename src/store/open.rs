//! Opening, migrating, locking and copying the database. A file that is not ours, is newer or is damaged is
//! refused before anything is written to it.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

use super::Store;
use super::db::Db;

/// A released migration is never edited; a change is a new file at the end.
const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1.sql")),
    M::up(include_str!("migrations/2.sql")),
    M::up(include_str!("migrations/3.sql")),
];
const APPLICATION_ID: i64 = 1_953_655_143;
/// Checking every page of a larger file would slow each start by seconds; `doctor` does it.
const CHECKED_ON_OPEN_BYTES: u64 = 128 << 20;

/// Proof that no other daemon uses a database. The operating system releases it when the process dies.
pub struct WriterLock(#[expect(dead_code, reason = "held for its lock")] File);

impl WriterLock {
    /// Nothing if another process holds it.
    pub fn try_take(db: &Path) -> Result<Option<Self>> {
        let mut path = db.canonicalize().unwrap_or_else(|_| db.to_owned()).into_os_string();
        path.push(".lock");
        let cannot = || format!("cannot create the database {}", db.display());
        let file = File::options().create(true).append(true).open(&path).with_context(cannot)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
        }
    }

    pub fn take(db: &Path) -> Result<Self> {
        Self::try_take(db)?.with_context(|| format!("another triager is already writing to {}", db.display()))
    }
}

/// Whether the database itself failed, in which case going on with other work is pointless.
pub fn is_fault(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<rusqlite::Error>())
}

fn check(db: &Connection, pragma: &str) -> Result<()> {
    let finding: String = db.query_row(&format!("PRAGMA {pragma}(1)"), [], |row| row.get(0))?;
    ensure!(finding == "ok", "it is damaged ({}); restore a backup or move it away", finding.replace('\n', " "));
    Ok(())
}

impl Store {
    /// Creates the file if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let store = Self::connect(Connection::open(path)?)?;
            store.version()?;
            if path.metadata().is_ok_and(|file| file.len() <= CHECKED_ON_OPEN_BYTES) {
                store.check_pages()?;
            }
            store.db.connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864",
            )?;
            store.migrated()
        };
        open().with_context(|| format!("cannot use the database {}", path.display()))
    }

    /// Opens a database that a daemon is using. An older daemon would not survive its migration.
    pub fn open_shared(path: &Path) -> Result<Self> {
        let open = || {
            let store = Self::connect(Connection::open(path)?)?;
            ensure!(store.version()? == MIGRATIONS.len(), "an older triager is using it; upgrade that one first");
            Ok(store)
        };
        open().with_context(|| format!("cannot use the database {}", path.display()))
    }

    /// Commits the open transaction and begins another, after a pause longer than that of a waiting writer.
    pub fn let_others_write(&self) -> Result<()> {
        self.db.run("COMMIT", [])?;
        std::thread::sleep(Duration::from_millis(150));
        self.db.run("BEGIN IMMEDIATE", []).map(drop)
    }

    pub fn open_read_only(path: &Path) -> Result<Self> {
        ensure!(path.is_file(), "there is no database at {}; `triager sync` creates one", path.display());
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let store = Self::connect(Connection::open_with_flags(path, flags)?)?;
            if store.version()? < MIGRATIONS.len() { store.scratch_copy() } else { Ok(store) }
        };
        open().with_context(|| format!("cannot use the database {}", path.display()))
    }

    /// An empty database that vanishes when it is dropped. It stays in memory until it grows large.
    pub fn scratch() -> Result<Self> {
        Self::unnamed()?.migrated()
    }

    pub fn scratch_copy(&self) -> Result<Self> {
        let mut copy = Self::unnamed()?;
        self.copy_into(&mut copy.db.connection)?;
        copy.migrated()
    }

    /// Writes a consistent, verified copy, even while another process writes. The copy appears whole or not at all.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let partial = tempfile::NamedTempFile::new_in(folder)?;
        let mut copy = Connection::open(partial.path())?;
        self.copy_into(&mut copy)?;
        // Pages are copied as they are, damaged or not.
        check(&copy, "integrity_check").context("the copy does not pass its check, so none is kept")?;
        copy.close().map_err(|(_, error)| error)?;
        partial.persist_noclobber(path).map_err(|refused| refused.error)?;
        Ok(())
    }

    pub fn check_pages(&self) -> Result<()> {
        check(&self.db.connection, "quick_check")
    }

    /// Makes the database behave as on a disk with no room left.
    #[cfg(test)]
    pub fn forbid_growth(&self) {
        self.db.connection.pragma_update(None, "max_page_count", 1).unwrap();
    }

    fn unnamed() -> Result<Self> {
        let store = Self::connect(Connection::open("")?)?;
        store.db.connection.execute_batch("PRAGMA cache_size = -262144; PRAGMA synchronous = OFF")?;
        Ok(store)
    }

    fn connect(db: Connection) -> Result<Self> {
        db.busy_timeout(Duration::from_secs(30))?;
        db.set_prepared_statement_cache_capacity(200);
        // Otherwise SQLite plans a statement again for each new value that is bound to it.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        db.execute_batch("PRAGMA foreign_keys = ON; PRAGMA cache_size = -16384")?;
        Ok(Self { db: Db { connection: db, snapshot: Default::default() } })
    }

    fn copy_into(&self, target: &mut Connection) -> Result<()> {
        // One step reads under one snapshot; several would start over at each of the daemon's writes.
        match Backup::new(&self.db.connection, target)?.step(-1)? {
            StepResult::Done => Ok(()),
            _ => bail!("the database is locked"),
        }
    }

    fn version(&self) -> Result<usize> {
        let number = |sql: &str| self.db.connection.query_row(sql, [], |row| row.get::<_, i64>(0));
        let is_empty = number("SELECT count(*) FROM sqlite_schema")? == 0;
        ensure!(is_empty || number("PRAGMA application_id")? == APPLICATION_ID, "it belongs to another program");
        let (found, known) = (usize::try_from(number("PRAGMA user_version")?)?, MIGRATIONS.len());
        ensure!(found <= known, "a newer triager wrote it (format {found}; this one reads up to {known}), so upgrade");
        Ok(found)
    }

    fn migrated(mut self) -> Result<Self> {
        Migrations::from_slice(MIGRATIONS).to_latest(&mut self.db.connection)?;
        Ok(self)
    }
}
