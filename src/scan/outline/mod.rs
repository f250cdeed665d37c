//! Outlines a step: what work it reported, what it counted, what trouble it spoke of, and how far its script got.
//!
//! Nothing here needs a rule for the tool. What cannot be told leaves the step unproven, never proven.

mod checks;
mod claim;
mod echoes;
mod ending;
mod last_lines;
mod programs;
mod progress;
mod reader;
mod totals;
mod wording;

pub use claim::Claim;
pub use programs::{checks_nothing, reports};
pub use reader::OutlineReader;
