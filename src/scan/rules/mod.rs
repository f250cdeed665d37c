//! The rules, and what they match in the rows of one step.

pub mod apply;
pub mod collect;
pub mod examples;
pub mod rule_match;
pub mod set;
pub mod spec;

/// The most failures, and the most flakes, that a scan holds.
pub const MOST_FAILURES: usize = 1000;
/// Failures further down the list keep no context and no commands.
pub const WITH_CONTEXT: usize = 20;
