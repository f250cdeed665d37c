//! Turns the bytes of a log or a test report into failures, by the rules in `config/rules`.
//!
//! A log takes one streaming pass. `window` holds its cleaned rows, each with the few rules that could match it;
//! `job` follows its steps by the markers of a `dialect`; `step` and `matching` apply the rules; `resolve` tells causes
//! from their consequences; and `describe` gives each failure its message, signature and family.
//!
//! Invariants: no network, database or clock; memory is bounded whatever the input; the result depends on the bytes
//! and the rules alone, never on how the reader delivers them.

mod baseline;
mod check;
mod describe;
mod dialect;
mod excerpt;
mod failed_steps;
mod failed_tests;
mod finding;
mod findings;
mod inputs;
mod job;
mod junit;
mod labels;
mod layout;
mod matching;
mod merge;
mod message;
mod network;
mod reproduce;
mod resolve;
mod rule;
mod ruleset;
mod scanner;
mod script;
mod signature;
mod stack;
mod step;
mod summary;
mod test_identity;
#[cfg(test)]
mod tests;
mod volatile;
mod window;

pub use baseline::Baseline;
pub use check::Probe;
pub use inputs::{read_baseline, scan_inputs};
pub use junit::is_report;
pub use rule::{RuleConfig, RuleError};
pub use scanner::{LogContext, Scanner};
