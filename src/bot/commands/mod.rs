//! Commands from comments, and automatic retries. Each is an invocation that is stored before it is acted on and moves
//! through stages, so that a restart neither loses it nor repeats it.

mod intake;
mod invocation;
mod merge;
mod quarantine;
mod rebase;
mod rerun_builds;
mod retry;
mod revert;
mod run;

pub use intake::record_start_time;
pub use retry::plan_retries;
pub use run::{Comments, run};
