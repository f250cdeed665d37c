//! SQLite: the schema, what was observed, what was derived from it, and the facts for one commit as of one moment.
//!
//! It never judges. All SQL is in this module, behind one small handle for each subject: `store.jobs().save(…)`.
//! Strangers' text is masked on its way in.

mod builds;
mod columns;
mod commands;
mod commits;
mod db;
mod derived;
mod export;
mod facts;
mod failures;
mod fetches;
mod files;
mod gaps;
mod interning;
mod issues;
mod jobs;
mod landings;
mod learning;
mod logs;
mod open;
mod outlines;
mod passing_logs;
mod passing_scans;
mod pulls;
mod repair;
mod repos;
mod responses;
mod retention;
mod runs;
mod scans;
mod search;
mod stamp;
mod state;
#[cfg(test)]
pub mod tests;
mod thread;
mod watches;
mod workflows;

use anyhow::Result;
use rusqlite::InterruptHandle;

pub use columns::{FailedJobId, RepoId};
use db::Db;
pub use db::Slice;
pub use export::Selection;
pub use facts::{BRANCH_REACH, Reader, Subject};
pub use failures::OccurrenceRow;
pub use fetches::{Fetch, Polled};
pub use gaps::GapScope;
pub use jobs::{FailedJobRow, StoredJob};
pub use learning::StoredFailure;
pub use logs::PackedLog;
pub use open::{ImportLock, WriterLock, is_busy, is_fault};
pub use passing_scans::PassedJob;
pub use repair::is_unreadable_record;
pub use retention::Horizons;
pub use runs::LandedFailure;
pub use scans::{ReadScan, Sources};
pub use search::Match;
pub use thread::StoreThread;
pub use watches::{Posted, Published, Watch};

pub struct Store {
    db: Db,
}

macro_rules! handles {
    ($($subject:ident: $handle:ident,)*) => {
        impl Store {$(
            pub fn $subject(&self) -> $subject::$handle<'_> {
                $subject::$handle(&self.db)
            }
        )*}
    };
}

handles! {
    builds: Builds,
    commands: Commands,
    commits: Commits,
    derived: Derived,
    export: Export,
    failures: Failures,
    fetches: Fetches,
    gaps: Gaps,
    issues: Issues,
    jobs: Jobs,
    learning: Learning,
    logs: Logs,
    files: Files,
    outlines: Outlines,
    passing_logs: PassingLogs,
    passing_scans: PassingScans,
    pulls: Pulls,
    repair: Repair,
    repos: Repos,
    responses: Responses,
    retention: Retention,
    runs: Runs,
    scans: Scans,
    search: Search,
    state: RepoState,
    watches: Watches,
    workflows: Workflows,
}

impl Store {
    /// Runs `work` in a transaction, or in the one that is already open.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.db.atomically(work)
    }

    /// Runs `work` on one unchanging view of the database, without holding up its writer.
    pub fn read_transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.db.read_transaction(work)
    }

    /// Lets another thread stop a query that takes too long.
    pub fn interrupter(&self) -> InterruptHandle {
        self.db.connection.get_interrupt_handle()
    }
}
