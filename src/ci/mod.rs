//! Other CI systems: from a status or check run on GitHub to that build's jobs, their output, and a re-run.
//!
//! [`system::System`] is all that a system must supply, and `systems` holds one file for each. A link is a stranger's
//! text: only ids are taken from it, and every request goes to the configured API.

mod api;
mod build;
mod health;
mod jobs;
mod junit;
mod report;
mod sites;
mod system;
mod systems;
#[cfg(test)]
mod tests;

pub use build::{Build, BuildJob, ClaimedBase, Log, RerunAnswer, TestResults};
pub use health::{SiteTroubleKind, Trouble};
pub use report::Report;
pub use sites::{Located, Sites, Visit, check_config};
pub use system::ReportedCommit;
pub use systems::{rerun_hint, suggest_config};
