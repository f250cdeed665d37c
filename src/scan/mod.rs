//! Turns the bytes of a log or a test report into failures, by the rules in `config/rules`.
//!
//! A log takes one streaming pass: `rows` splits it, `clean` and `secrets` make it safe, `prefilter` names the few
//! rules that could match a row, `finding` applies them, `steps` keeps what belongs to a step that failed, and
//! `resolve` tells causes from their consequences.
//!
//! Invariants: no network, database or clock; memory is bounded whatever the input; the result depends on the bytes
//! and the rules alone, never on how the reader delivers them.

mod check;
mod clean;
mod finding;
mod findings;
mod frame;
mod inputs;
mod junit;
mod keywords;
mod merge;
mod network;
mod pattern;
mod prefilter;
mod resolve;
mod rows;
mod rule;
mod ruleset;
mod secrets;
mod signature;
mod steps;
mod test_identity;
mod window;

use std::io::{self, Read, Seek};

pub use check::{Probe, RuleCheck};
pub use clean::{clean_log, clean_text};
pub use inputs::scan_inputs;
pub use rule::{RuleConfig, RuleError};

use crate::model::Scan;
use ruleset::RuleSet;

/// Raise this whenever a change of code can change a signature, so that stored logs are scanned again.
const VERSION: u32 = 1;

/// The built-in rules and a user's, ready to read logs on any number of threads.
pub struct Scanner {
    rules: RuleSet,
}

impl Scanner {
    /// Fails with every fault of the configuration at once.
    pub fn new(config: &RuleConfig) -> Result<Self, Vec<RuleError>> {
        RuleSet::new(config).map(|rules| Self { rules })
    }

    /// Identifies the scanner's version and the rules in force. Signatures are comparable only under one hash.
    pub fn hash(&self) -> u64 {
        self.rules.hash
    }

    /// Reads one job's log. `job` is "workflow / name", and selects the rules that are for some jobs only.
    pub fn scan_log(&self, mut log: impl Read, job: Option<&str>) -> io::Result<Scan> {
        steps::scan(&self.rules, self.rules.prefilter(), &mut log, job)
    }

    /// Reads one JUnit XML report.
    pub fn scan_junit(&self, mut report: impl Read) -> anyhow::Result<Scan> {
        junit::scan(&self.rules, &mut report)
    }

    /// Reads every JUnit report in a zip archive, as one scan.
    pub fn scan_junit_archive(&self, archive: impl Read + Seek) -> anyhow::Result<Scan> {
        inputs::scan_reports(self, archive)
    }

    /// Runs every rule on its own examples.
    pub fn check_examples(&self) -> RuleCheck {
        check::examples(&self.rules)
    }

    #[cfg(test)]
    pub fn examples(&self) -> impl Iterator<Item = &str> {
        self.rules.rules.iter().flat_map(|rule| rule.spec.matches.iter().chain(&rule.spec.rejects)).map(String::as_str)
    }

    /// [`Self::scan_log`] with no prefilter: every rule is tried on every row.
    #[cfg(test)]
    pub fn scan_log_plainly(&self, mut log: impl Read) -> io::Result<Scan> {
        let everything = prefilter::Prefilter::new(self.rules.patterns().map(|_| None));
        steps::scan(&self.rules, &everything, &mut log, None)
    }
}
