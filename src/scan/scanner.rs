//! The entry point for reading one log or one test report.

use std::io::{self, Read};
use std::sync::LazyLock;

use super::rules::examples::{self, RuleCheck};
use super::rules::set::RuleSet;
use super::rules::spec::{RuleConfig, RuleError};
use super::steps::job_reader::JobReader;
use super::steps::step_reader::{Criteria, Outlining};
use super::text::passing_lines::PassingLines;
use crate::model::{JobStep, Outline, Scan};

/// What is known of a log besides its text.
#[derive(Clone, Copy, Default)]
pub struct LogContext<'a> {
    /// "workflow / name". It selects the rules that are for some jobs only.
    pub job: Option<&'a str>,
    /// The first step that failed the job. Steps that failed before it were allowed to.
    pub failed_step: Option<&'a str>,
    /// Their times tell which of the log's steps they are.
    pub steps: &'a [JobStep],
    pub passing_lines: Option<&'a PassingLines>,
    /// Whether to outline the steps that failed.
    pub outline: bool,
}

/// Outlines the log of a run that passed. That needs no rules, so it stays valid when they change.
pub fn outline_of_pass(mut log: impl Read) -> io::Result<Outline> {
    static NO_RULES: LazyLock<RuleSet> = LazyLock::new(RuleSet::default);
    let by = Criteria { rules: &NO_RULES, job: None, passing_lines: None, outlining: Outlining::EveryStep };
    Ok(JobReader::new(by, None, &[]).scan(&mut log, NO_RULES.prefilter())?.outline.unwrap_or_default())
}

/// The built-in rules and a user's, ready to read logs on any number of threads.
pub struct Scanner {
    pub(super) rules: RuleSet,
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

    /// Reads one job's log.
    pub fn scan_log(&self, mut log: impl Read, context: LogContext) -> io::Result<Scan> {
        self.job(context).scan(&mut log, self.rules.prefilter())
    }

    fn job<'a>(&'a self, context: LogContext<'a>) -> JobReader<'a> {
        let outlining = if context.outline { Outlining::FailedSteps } else { Outlining::Nothing };
        let by = Criteria { rules: &self.rules, job: context.job, passing_lines: context.passing_lines, outlining };
        JobReader::new(by, context.failed_step, context.steps)
    }

    /// Reads the log of a run that passed.
    pub fn passing_lines(&self, mut log: impl Read) -> io::Result<PassingLines> {
        PassingLines::read(&mut log, self.rules.prefilter())
    }

    /// The part of `passing_lines` that bears on the end of `log`, which is small enough to keep.
    pub fn shared_lines(&self, mut log: impl Read, passing_lines: &PassingLines) -> io::Result<PassingLines> {
        passing_lines.shared_with(&mut log, self.rules.prefilter())
    }

    /// Runs every rule on its own examples.
    pub fn check_examples(&self) -> RuleCheck {
        examples::examples(&self.rules)
    }

    #[cfg(test)]
    pub fn examples(&self) -> impl Iterator<Item = &str> {
        self.rules.rules.iter().flat_map(|rule| rule.spec.matches.iter().chain(&rule.spec.rejects)).map(String::as_str)
    }

    /// [`Self::scan_log`] with no prefilter: every rule is tried on every row.
    #[cfg(test)]
    pub fn scan_log_plainly(&self, mut log: impl Read) -> io::Result<Scan> {
        let everything = crate::pattern::Prefilter::new(self.rules.patterns().map(|_| None));
        self.job(LogContext::default()).scan(&mut log, &everything)
    }
}
