//! Brings what GitHub has into the store. It reads only, so the daemon and `classify` share it.
//!
//! Whatever is learnt is saved before the cursor that led to it moves, so a crash at any moment only repeats work.
//! Several collectors may work on one repository at once. A commit is fetched by one at a time, and a record is read,
//! changed and saved within one closure on the store's thread.

mod baseline;
mod branch;
mod breakages;
mod build_output;
mod build_record;
mod builds;
mod changes;
mod ci_survey;
mod collector;
pub mod commands;
mod commit;
pub mod concurrency;
mod corrections;
mod history;
mod imports;
mod issues;
mod other_ci;
mod outlets;
mod output;
mod passing_logs;
mod patience;
mod pull;
mod pushes;
mod records;
mod repository;
mod runs;
mod witnesses;

pub use changes::OVERLAP;
pub use ci_survey::Sighting;
pub use collector::{Collector, Feature, is_out_of_quota, stops_everything, tolerate};
pub use commit::Freshness;
pub use corrections::{Named, failed_job_called};
pub use outlets::{Outlets, ShowDryRun, WEBHOOK_VARIABLE, Webhook};
pub use patience::Patience;
pub use records::Records;
pub use repository::{Connection, Repository};
pub use witnesses::{Reach, Unexplained};
