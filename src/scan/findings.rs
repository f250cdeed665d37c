//! Collects what one step has printed, in bounded memory.
//!
//! Causes are all kept, or the step is marked incomplete. Of what passing runs print too, the latest few are kept.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::finding::Finding;
use super::merge::{MOST_FAILURES, WITH_CONTEXT};
use super::network;
use super::rule::{RuleKind, RuleSpec, Strength};

/// A test is often mentioned three times.
const MOST_CAUSES: usize = 3 * MOST_FAILURES;
const MOST_TEST_OUTPUTS: usize = 1000;
const MOST_OF_A_WEAK_KIND: usize = 40;
/// A notice of another attempt withdraws the infrastructure errors of so many ordinary rows before it.
const RETRY_REACH: usize = 3;

#[derive(Default)]
pub struct Latest {
    pub findings: VecDeque<Finding>,
    pub overflowed: bool,
}

impl Latest {
    fn push(&mut self, finding: Finding, limit: usize) {
        if self.findings.len() == limit {
            self.findings.pop_front();
            self.overflowed = true;
        }
        self.findings.push_back(finding);
    }

    /// A repeat moves the first mention along: what counts is how close to the end it was last said.
    /// It replaces a mention from before the row `attempt`, where the step began to try again.
    fn push_distinct(&mut self, finding: Finding, attempt: usize) {
        let known =
            self.findings.iter().position(|known| known.text == finding.text && known.message == finding.message);
        match known.and_then(|at| self.findings.remove(at)).filter(|first| first.row >= attempt) {
            Some(first) => self.findings.push_back(Finding { row: finding.row, progress: finding.progress, ..first }),
            None => self.push(finding, MOST_OF_A_WEAK_KIND),
        }
    }
}

#[derive(Default)]
pub struct Findings {
    pub causes: Vec<Finding>,
    pub test_output: Latest,
    pub infra: Latest,
    pub hints: Latest,
    pub guesses: Latest,
    pub warnings: Latest,
    pub generic: Latest,
    /// The highest counts that the tools gave themselves.
    pub counted_tests: usize,
    pub counted_errors: usize,
    /// A tool, or this collection, stopped before the last failure.
    pub cut_short: bool,
    /// The step's script makes a request to this machine.
    pub calls_local_host: bool,
    /// How many ordinary rows the step has printed.
    pub progress: usize,
    /// The step's last words, for when it states no error.
    pub tail: Option<Finding>,
    /// The place in `causes` of each distinct one.
    seen: FxHashMap<u64, usize>,
    per_rule: FxHashMap<usize, usize>,
    /// The row of the latest notice of another attempt.
    attempt: usize,
    /// How many of `causes` have been given their scope.
    scoped: usize,
    /// The last row of the latest cause's block: lesser findings up to there are part of that cause.
    covered_to: Option<usize>,
}

fn is_cause(spec: &RuleSpec) -> bool {
    use RuleKind::{Build, Error, Flaky, Lint, Setup, Test};
    matches!(spec.kind, Test | Lint | Build | Setup | Error | Flaky) && spec.strength != Strength::Hint
}

impl Findings {
    /// Notes that a rule matched at a row, and says whether the match is worth reading.
    pub fn admit(&mut self, rule: usize, spec: &RuleSpec, row: usize) -> bool {
        self.cut_short |= spec.incomplete;
        match spec.kind {
            RuleKind::Ignore => false,
            RuleKind::Retry => {
                self.attempt = row;
                self.infra.findings.retain(|error| error.progress + RETRY_REACH < self.progress);
                false
            }
            RuleKind::Generic | RuleKind::TestOutput => true,
            _ if is_cause(spec) => {
                let is_full = self.causes.len() == MOST_CAUSES || self.per_rule.get(&rule) > Some(&MOST_FAILURES);
                self.cut_short |= is_full;
                !is_full
            }
            RuleKind::Guess | RuleKind::Warning => !self.has_sure_cause(),
            _ => self.covered_to.is_none_or(|last| row > last),
        }
    }

    /// Whether a cause has been found that nothing can explain away, so that guesses are of no use.
    pub fn has_sure_cause(&self) -> bool {
        self.covered_to.is_some()
    }

    pub fn wants_context(&self, rule: usize) -> bool {
        self.per_rule.get(&rule).is_none_or(|&count| count < WITH_CONTEXT)
    }

    pub fn add(&mut self, spec: &RuleSpec, finding: Finding) {
        self.counted_tests = self.counted_tests.max(finding.tests);
        self.counted_errors = self.counted_errors.max(finding.count);
        if finding.scope.is_some() {
            self.causes[self.scoped..].iter_mut().for_each(|cause| cause.scope.clone_from(&finding.scope));
            self.scoped = self.causes.len();
            self.seen.clear();
        }
        match spec.kind {
            RuleKind::TestOutput => self.test_output.push(finding, MOST_TEST_OUTPUTS),
            RuleKind::Infra => self.infra.push_distinct(finding, self.attempt),
            RuleKind::Guess => self.guesses.push_distinct(finding, self.attempt),
            RuleKind::Warning => self.warnings.push_distinct(finding, self.attempt),
            RuleKind::Generic => self.generic.push_distinct(finding, self.attempt),
            _ if is_cause(spec) => self.add_cause(spec, finding),
            _ => self.hints.push_distinct(finding, self.attempt),
        }
    }

    fn add_cause(&mut self, spec: &RuleSpec, finding: Finding) {
        if spec.strength == Strength::Cause {
            self.covered_to = self.covered_to.max(Some(finding.last_row));
        }
        let Finding { rule, test, file, file_line, file_column, message, flaky, retried, .. } = &finding;
        let text = (test.is_none() && message.is_empty()).then_some(&finding.text);
        match self.seen.entry(FxBuildHasher.hash_one((
            rule,
            test,
            file,
            file_line,
            file_column,
            message,
            flaky,
            retried,
            text,
        ))) {
            // Of several attempts to set something up, the last is the one that counted.
            Entry::Occupied(known) if spec.kind == RuleKind::Setup => self.causes[*known.get()] = finding,
            Entry::Occupied(_) => {}
            Entry::Vacant(place) => {
                place.insert(self.causes.len());
                *self.per_rule.entry(finding.rule).or_default() += 1;
                self.causes.push(finding);
            }
        }
    }

    pub fn note_command(&mut self, command: &str) {
        self.calls_local_host |=
            (command.contains("curl ") || command.contains("wget ")) && network::names_local_host(command);
    }

    /// Another command has begun, so the last one passed unless the script ignores failures. Causes stay in case.
    pub fn forget_weak(&mut self) {
        for list in [&mut self.infra, &mut self.hints, &mut self.guesses, &mut self.warnings, &mut self.generic] {
            *list = Latest::default();
        }
    }
}
