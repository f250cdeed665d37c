//! Turns the bytes of a log or a test report into failures, by the rules in `config/rules`.
//!
//! A log takes one streaming pass: `sanitize` splits it into safe rows, a prefilter names the few
//! rules that could match a row, `finding` applies them, `steps` keeps what belongs to a step that failed, and
//! `resolve` tells causes from their consequences.
//!
//! Invariants: no network, database or clock; memory is bounded whatever the input; the result depends on the bytes
//! and the rules alone, never on how the reader delivers them.

mod check;
mod finding;
mod findings;
mod frame;
mod inputs;
mod junit;
mod merge;
mod network;
mod resolve;
mod rule;
mod ruleset;
mod scanner;
mod signature;
mod steps;
mod test_identity;
#[cfg(test)]
mod tests;
mod window;

pub use check::Probe;
pub use inputs::scan_inputs;
pub use rule::{RuleConfig, RuleError};
pub use scanner::Scanner;
