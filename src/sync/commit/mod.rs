//! Fetches all that is on one commit: runs, other systems' reports and builds, and what failed jobs left behind.

pub mod actions_output;
pub mod build_output;
pub mod build_record;
pub mod builds;
pub mod collect;
pub mod output;
pub mod reports;
pub mod runs;
pub mod tested_base;
