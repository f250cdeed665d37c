//! Brings the store up to date with GitHub and the other CI systems. It only reads from them, so the daemon and
//! `classify` share it. Each step is a function of a [`SyncContext`]; [`freshness`] alone says what is stale or due.
//!
//! Whatever is learnt is saved before the cursor that led to it moves, so a crash at any moment only repeats work.
//! Several passes may work on one repository at once. A commit is fetched by one at a time, and a record is read,
//! changed and saved within one closure on the store's thread.

mod catch_up;
pub mod commands;
mod commit;
pub mod concurrency;
mod context;
mod deletions;
mod errors;
pub mod freshness;
mod identity;
mod imports;
mod lists;
mod past;
mod patience;
mod pull;
mod records;
mod repository;
mod scanning;
mod survey;

pub use catch_up::{collect_builds, retry_unread_builds, take_put_off};
pub use commit::build_record::unsuccessful_by_build;
pub use commit::builds::find_build;
pub use commit::collect::{collect_commit, collect_jobs, collect_run};
pub use commit::runs::list_workflows;
pub use context::{Feature, SyncContext};
pub use deletions::audit_runs;
pub use errors::{is_out_of_quota, stops_everything, tolerate};
pub use freshness::{Freshness, OVERLAP};
pub use imports::take_up_imports;
pub use lists::branches::{list_branch, list_from, read_rules};
pub use lists::changes::{current_pull, note_pull, note_run, poll_pulls, poll_pulls_once, poll_runs};
pub use lists::issues::{can_write, poll_issues};
pub use past::breakages::{branch_health, collect_branch, collect_breakages};
pub use past::coverage::{HistoryReach, has_history, stored_coverage};
pub use past::history::fill_history;
pub use past::passing_logs::fetch_passing_logs;
pub use past::passing_scans::sample_passing_jobs;
pub use past::witnesses::collect_witnesses;
pub use patience::Patience;
pub use pull::baseline::{Forecast, Unexplained, forecasts};
pub use pull::collect::{collect_pull, collect_pull_with};
pub use pull::corrections::{Named, failed_job_called, restore_corrections, save_action, take_comments};
pub use pull::outlines::fetch_late_outlines;
pub use pull::pushes::note_push;
pub use pull::stack::pull_below;
pub use records::Records;
pub use repository::{Connection, Repository};
pub use scanning::{repair, rescan};
pub use survey::{Sighting, survey_ci};
