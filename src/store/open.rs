//! Opening, migrating, locking and copying the database. A file that is not ours, is newer or is damaged is
//! refused before anything is written to it.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction};
use rusqlite_migration::{HookResult, M, Migrations};

use super::Store;
use super::db::Db;
use super::logs::PackedLog;

/// A released migration is never edited; a change is a new file at the end.
fn migrations() -> Migrations<'static> {
    Migrations::new(vec![
        M::up(include_str!("migrations/1.sql")),
        M::up(include_str!("migrations/2.sql")),
        M::up_with_hook(include_str!("migrations/3.sql"), mask_logs_again),
        M::up(include_str!("migrations/4.sql")),
    ])
}

const FORMAT: usize = 4;
const APPLICATION_ID: i64 = 1_953_655_143;
/// Checking every page of a larger file would slow each start by seconds; `doctor` does it.
const CHECKED_ON_OPEN_BYTES: u64 = 128 << 20;

/// Earlier formats knew fewer kinds of secret. A log that does not unpack is left as it is.
fn mask_logs_again(db: &Transaction) -> HookResult {
    let ids =
        db.prepare("SELECT failed_job FROM logs")?.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?;
    for id in ids {
        let old = PackedLog(db.query_row("SELECT gzip FROM logs WHERE failed_job = ?", [id], |row| row.get(0))?);
        if let Ok(new) = PackedLog::pack(old.unpack()) {
            db.execute("UPDATE logs SET gzip = ?2 WHERE failed_job = ?1 AND gzip != ?2", (id, new.0))?;
        }
    }
    Ok(())
}

/// Creates a file that only its owner can read, unless it exists. SQLite gives its other files the same mode.
fn create_private(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Windows cannot lock a file that is open only for appending.
    options.create(true).read(true).append(true).open(path)
}

fn lock_file(db: &Path, extension: &str) -> Result<File> {
    let path = db.canonicalize().unwrap_or_else(|_| db.to_owned()).with_added_extension(extension);
    create_private(&path).with_context(|| format!("cannot create the database {}", db.display()))
}

/// Held by one import at a time.
pub struct ImportLock(#[expect(dead_code, reason = "held for its lock")] File);

impl ImportLock {
    pub fn wait_for(db: &Path) -> Result<Self> {
        let file = lock_file(db, "import.lock")?;
        file.lock().with_context(|| format!("cannot lock the database {}", db.display())).map(|()| Self(file))
    }
}

/// Proof that no other daemon uses a database. The operating system releases it when the process dies.
pub struct WriterLock(#[expect(dead_code, reason = "held for its lock")] File);

impl WriterLock {
    /// Nothing if another process holds it.
    pub fn try_take(db: &Path) -> Result<Option<Self>> {
        let file = lock_file(db, "lock")?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock the database {}", db.display()))
            }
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

/// Whether another process held the database for too long, which passes.
pub fn is_busy(error: &anyhow::Error) -> bool {
    let mut codes = error.chain().filter_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    codes.any(|code| code == rusqlite::ErrorCode::DatabaseBusy)
}

fn check(db: &Connection, pragma: &str) -> Result<()> {
    let finding: String = db.query_row(&format!("PRAGMA {pragma}(1)"), [], |row| row.get(0))?;
    ensure!(finding == "ok", "it is damaged ({}); restore a backup or move it away", finding.replace('\n', " "));
    Ok(())
}

impl Store {
    /// Creates the file if need be. A migration is one-way, so a copy is kept of a file in an earlier format.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Closing any handle of an open database would drop this process's locks on it.
            if !path.exists() {
                create_private(path)?;
            }
            let store = Self::connect(Connection::open(path)?)?;
            let found = store.version()?;
            if path.metadata().is_ok_and(|file| file.len() <= CHECKED_ON_OPEN_BYTES) {
                store.check_pages()?;
            }
            store.db.connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864",
            )?;
            if found == 0 || found == FORMAT {
                return store.migrated();
            }
            let names = (1..).map(|count| if count == 1 { String::new() } else { format!("-{count}") });
            let mut backups = names.map(|count| path.with_added_extension(format!("format-{found}{count}.backup")));
            let backup = backups.find(|backup| !backup.exists()).unwrap_or_default();
            store
                .back_up(&backup)
                .with_context(|| format!("cannot copy it to {} before migrating it", backup.display()))?;
            tracing::info!("migrating the database to format {FORMAT}; the old one is kept as {}", backup.display());
            // A migration that fails changes nothing, and each new try would leave another copy.
            let store = store.migrated().inspect_err(|_| drop(std::fs::remove_file(&backup)))?;
            #[cfg(unix)]
            for file in ["", "-wal", "-shm"].map(|ending| format!("{}{ending}", path.display())) {
                use std::os::unix::fs::PermissionsExt;
                let without_others =
                    |old: std::fs::Metadata| std::fs::Permissions::from_mode(old.permissions().mode() & !0o007);
                // Only the owner may change a mode.
                let _ = std::fs::metadata(&file).and_then(|old| std::fs::set_permissions(&file, without_others(old)));
            }
            Ok(store)
        };
        open().with_context(|| format!("cannot use the database {}", path.display()))
    }

    /// Opens a database that a daemon is using. Nothing until that has brought it to today's format.
    pub fn open_shared(path: &Path) -> Result<Option<Self>> {
        let open = || {
            if !path.exists() {
                return Ok(None);
            }
            let store = Self::connect(Connection::open(path)?)?;
            anyhow::Ok((store.version()? == FORMAT).then_some(store))
        };
        open().with_context(|| format!("cannot use the database {}", path.display()))
    }

    /// Commits the open transaction and begins another, after a pause longer than that of a waiting writer.
    pub fn let_others_write(&self) -> Result<()> {
        self.db.run("COMMIT", [])?;
        std::thread::sleep(Duration::from_millis(150));
        self.db.run("BEGIN IMMEDIATE", []).map(drop)
    }

    /// A file in an earlier format is read through a migrated copy.
    pub fn open_read_only(path: &Path) -> Result<Self> {
        let store = Self::open_as_it_is(path)?;
        let current = || if store.version()? < FORMAT { store.scratch_copy().map(Some) } else { Ok(None) };
        Ok(current().with_context(|| format!("cannot use the database {}", path.display()))?.unwrap_or(store))
    }

    /// Copies a file in the format that it has, so that the version that wrote it can read the copy.
    pub fn back_up_file(path: &Path, copy: &Path) -> Result<()> {
        Self::open_as_it_is(path)?.back_up(copy)
    }

    fn open_as_it_is(path: &Path) -> Result<Self> {
        ensure!(path.is_file(), "there is no database at {}; `triager sync` creates one", path.display());
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let store = Self::connect(Connection::open_with_flags(path, flags)?)?;
            store.version().map(|_| store)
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
        Ok(Self { db: Db { connection: db, snapshot: Default::default(), directives: Default::default() } })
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
        let (found, known) = (usize::try_from(number("PRAGMA user_version")?)?, FORMAT);
        ensure!(found <= known, "a newer triager wrote it (format {found}; this one reads up to {known}), so upgrade");
        Ok(found)
    }

    fn migrated(mut self) -> Result<Self> {
        migrations().to_latest(&mut self.db.connection)?;
        Ok(self)
    }
}
