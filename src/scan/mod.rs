//! Turns the bytes of a log or a test report into failures, by the rules in `config/rules`.
//!
//! A log takes one streaming pass. `input` opens it; `steps` follows the job through it; for each step, `text` gives
//! the cleaned rows, `rules` what matches in them, and `failures` what those matches amount to; `outline` sums up its work. Imports run one way:
//! `input`, `scanner`, `steps`, `failures`, `outline`, `rules`, `text`.
//!
//! Invariants: no network, database or clock; memory is bounded whatever the input; the result depends on the bytes
//! and the rules alone, never on how the reader delivers them.

mod failures;
mod input;
mod outline;
mod passed;
mod rules;
mod scanner;
mod steps;
#[cfg(test)]
mod tests;
mod text;
mod wrapped;

pub use failures::paths::place_at;
pub use failures::topics::awaited;
pub use input::files::{Limited, UNPACKED_LIMIT, read_passing_lines, scan_inputs};
pub use input::junit::is_report;
pub use rules::examples::TrialPattern;
pub use rules::spec::{RuleConfig, RuleError};
pub use scanner::{LogContext, Scanner, outline_of_pass};
pub use text::passing_lines::PassingLines;
pub use wrapped::{has_a_later_script, is_set_to_fail_fast, reports_a_pass, words_for_one_test};
