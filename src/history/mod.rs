//! History files: JSON Lines in which one repository's records travel.

mod ids;
mod input;
mod log_parts;
mod read;
#[cfg(test)]
mod tests;
pub mod vocabulary;
mod write;

use serde::{Deserialize, Serialize};

pub use input::HistoryInput;
pub use read::{Imported, import, import_from, import_in_turns};
pub use write::{ExportScope, export};

use crate::model::{Gap, Sha, Signature, Snapshot, Time};
use crate::store::ReadScan;

const VERSION: u32 = 1;

/// The fields of a `repo` record that describe the file.
#[derive(Serialize, Deserialize)]
struct FileFields {
    version: Option<u32>,
    /// The moment that the file describes, where that is later than its records.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Time>,
    /// GitHub's id of the repository, which outlasts a rename.
    #[serde(skip_serializing_if = "Option::is_none")]
    github_id: Option<i64>,
}

/// The fields of a `job` record that hold its output.
#[derive(Default, Serialize, Deserialize)]
struct JobOutput {
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<std::path::PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log_text: Option<String>,
    /// A log too long for one line is in so many `log_part` records.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_parts: Option<usize>,
    /// What was read from a log that the file does not hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    scan: Option<ReadScan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_report: Option<ReadScan>,
    /// What was read from the log of a job that passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    outline: Option<crate::model::Outline>,
    /// The lines of the log that a passing run has too.
    #[serde(skip_serializing_if = "Option::is_none")]
    passing_lines: Option<crate::scan::PassingLines>,
}

#[derive(Serialize, Deserialize)]
struct SnapshotRecord {
    scanner: Signature,
    snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
struct ConfigRecord {
    toml: String,
}

/// A commit of which the collector could not get everything.
#[derive(Serialize, Deserialize)]
struct GapRecord {
    sha: Sha,
    /// Without it the commit is merely behind.
    #[serde(flatten)]
    gap: Option<Gap>,
}
