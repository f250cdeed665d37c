//! Collects what one step has printed, in bounded memory.
//!
//! Causes are all kept, or the step is marked incomplete. Of what passing runs print too, the latest few are kept.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::rule_match::RuleMatch;
use super::spec::{RuleKind, RuleSpec, RunEvent, Strength};
use super::{MOST_FAILURES, WITH_CONTEXT};
use crate::scan::text::window::REACH;

/// A test is often mentioned three times.
const MOST_CAUSES: usize = 3 * MOST_FAILURES;
const MOST_TEST_OUTPUTS: usize = 1000;
const MOST_OF_A_WEAK_KIND: usize = 40;
/// A notice of another attempt withdraws the infrastructure errors of so many ordinary rows before it.
const RETRY_REACH: usize = 3;

#[derive(Default)]
pub struct Latest {
    pub matches: VecDeque<RuleMatch>,
    pub overflowed: bool,
}

impl Latest {
    fn push(&mut self, found: RuleMatch, limit: usize) {
        if self.matches.len() == limit {
            self.matches.pop_front();
            self.overflowed = true;
        }
        self.matches.push_back(found);
    }

    /// A repeat moves the first mention along: what counts is how close to the end it was last said.
    /// It replaces a mention from before the row `attempt`, where the step began to try again.
    fn push_distinct(&mut self, found: RuleMatch, attempt: usize) {
        let is_same = |known: &RuleMatch| known.shown.text == found.shown.text && known.words().eq(found.words());
        let known = self.matches.iter().position(is_same);
        match known.and_then(|at| self.matches.remove(at)).filter(|first| first.row >= attempt) {
            Some(first) => self.matches.push_back(RuleMatch { row: found.row, progress: found.progress, ..first }),
            None => self.push(found, MOST_OF_A_WEAK_KIND),
        }
    }
}

#[derive(Default)]
pub struct StepMatches {
    pub causes: Vec<RuleMatch>,
    pub test_output: Latest,
    pub infra: Latest,
    pub hints: Latest,
    pub guesses: Latest,
    pub warnings: Latest,
    pub generic: Latest,
    /// The highest counts that the tools gave themselves.
    pub counted_tests: usize,
    pub counted_errors: usize,
    /// The counts of failed tests of all runs together.
    pub summed_tests: usize,
    /// A tool, or this collection, stopped before the last failure.
    pub cut_short: bool,
    /// A tool says that it left checks out after a failure.
    pub stopped_early: bool,
    /// A runner has started and not printed its totals, or the process was killed.
    pub is_unfinished: bool,
    /// How many more runners have started than have printed their totals. A test that exits with 0 ends its own.
    pub open_runs: usize,
    /// The row of the latest totals.
    pub totals_row: Option<usize>,
    /// How often the runner says that it ran the failed tests.
    pub runs: usize,
    /// For each rule, the packages, targets or files in which it says that something failed.
    pub failed_parts: FxHashMap<usize, FxHashSet<String>>,
    /// How many ordinary rows the step has printed.
    pub progress: usize,
    /// The last row after an infrastructure error that shows the step going on with its work.
    pub went_on_at: usize,
    /// The step's last words, for when it states no error.
    pub tail: Option<RuleMatch>,
    /// The place in `causes` of each distinct one.
    seen: FxHashMap<u64, usize>,
    per_rule: FxHashMap<usize, usize>,
    /// The row of the latest notice of another attempt.
    attempt: usize,
    /// The row at which the current stage began.
    stage: Option<usize>,
    /// How many of `causes` have been given their scope.
    scoped: usize,
    /// The last row of the latest cause's block: lesser matches up to there are part of that cause.
    pub covered_to: Option<usize>,
    /// The last row of the latest block that quotes a failure.
    enclosed_to: Option<usize>,
}

pub fn is_cause(spec: &RuleSpec) -> bool {
    use RuleKind::{Build, Error, Flaky, Lint, Setup, Test};
    matches!(spec.kind, Test | Lint | Build | Setup | Error | Flaky) && spec.strength != Strength::Hint
}

impl StepMatches {
    /// Notes that a rule matched at a row, and says whether the match is worth reading.
    pub fn admit(&mut self, rule: usize, spec: &RuleSpec, row: usize) -> bool {
        // Before anything has failed, a list that breaks off is no list of failures.
        let has_failure = !self.causes.is_empty() || !self.hints.matches.is_empty() || !self.guesses.matches.is_empty();
        self.cut_short |= spec.incomplete && (has_failure || spec.strength != Strength::Hint);
        self.stopped_early |= spec.stops_early;
        match spec.run {
            Some(RunEvent::Start) => (self.is_unfinished, self.open_runs) = (true, self.open_runs + 1),
            Some(RunEvent::Killed) => self.is_unfinished = true,
            Some(RunEvent::End) => {
                (self.is_unfinished, self.open_runs, self.totals_row) =
                    (false, self.open_runs.saturating_sub(1), Some(row));
            }
            Some(RunEvent::Stage) => self.stage = Some(row),
            Some(RunEvent::StagePassed) => self.forget_stage(),
            None => {}
        }
        match spec.kind {
            _ if matches!(spec.run, Some(RunEvent::Start | RunEvent::Stage | RunEvent::StagePassed)) => false,
            RuleKind::Attempt | RuleKind::Folder | RuleKind::Ignore => false,
            RuleKind::Retry => {
                self.attempt = row;
                self.infra.matches.retain(|error| error.progress + RETRY_REACH < self.progress);
                false
            }
            RuleKind::Generic | RuleKind::TestOutput => true,
            _ if is_cause(spec) => {
                let is_full = self.causes.len() == MOST_CAUSES || self.per_rule.get(&rule) > Some(&MOST_FAILURES);
                self.cut_short |= is_full;
                !is_full
            }
            _ if spec.kind == RuleKind::Warning || spec.is_vague() => self.covered_to.is_none(),
            _ => !self.is_covered(row),
        }
    }

    fn is_covered(&self, row: usize) -> bool {
        self.covered_to.is_some_and(|last| row <= last)
    }

    /// Whether a row is in a block that quotes a failure, where only a test's output is sought.
    pub fn is_enclosed(&self, row: usize) -> bool {
        self.enclosed_to.is_some_and(|last| row <= last)
    }

    /// The cause or the test's output that was last found, if it began at this row.
    pub fn at_row(&mut self, row: usize) -> Option<&mut RuleMatch> {
        let latest = self.causes.iter_mut().rev().take(REACH).chain(self.test_output.matches.back_mut());
        latest.into_iter().find(|found| found.row == row)
    }

    /// Whether a match is in the output of a target that then passed on the build tool's own retry.
    pub fn was_retried_away(&self, found: &RuleMatch) -> bool {
        found.target.is_some() && self.causes.iter().any(|it| it.flaky && it.test == found.target)
    }

    pub fn wants_context(&self, rule: usize) -> bool {
        self.per_rule.get(&rule).is_none_or(|&count| count < WITH_CONTEXT)
    }

    pub fn add(&mut self, spec: &RuleSpec, mut found: RuleMatch) {
        self.counted_tests = self.counted_tests.max(found.tests);
        self.counted_errors = self.counted_errors.max(found.count);
        self.summed_tests = self.summed_tests.saturating_add(found.tests);
        self.runs = self.runs.max(found.runs);
        if found.tests + found.count > 0 {
            self.totals_row = Some(found.row);
        }
        if let Some(part) = found.part.take() {
            let parts = self.failed_parts.entry(found.rule).or_default();
            parts.extend((parts.len() <= MOST_FAILURES).then_some(part));
        }
        if spec.encloses {
            self.enclosed_to = self.enclosed_to.max(Some(found.last_row));
        }
        if found.scope.is_some() {
            let unscoped = self.causes[self.scoped..].iter_mut().filter(|cause| cause.package.is_none());
            unscoped.for_each(|cause| cause.package.clone_from(&found.scope));
            self.scoped = self.causes.len();
            self.seen.clear();
        }
        match spec.kind {
            _ if found.is_harmless => {}
            RuleKind::TestOutput if found.test.is_some() => self.test_output.push(found, MOST_TEST_OUTPUTS),
            // An assertion that fails outside any test, as in a suite's teardown, is a failure of its own.
            RuleKind::TestOutput if spec.strength == Strength::Cause && self.causes.len() < MOST_CAUSES => {
                self.add_cause(spec, found);
            }
            RuleKind::TestOutput => {}
            RuleKind::Infra => self.infra.push_distinct(found, self.attempt),
            RuleKind::Guess => self.guesses.push_distinct(found, self.attempt),
            RuleKind::Warning => self.warnings.push_distinct(found, self.attempt),
            RuleKind::Generic => self.generic.push_distinct(found, self.attempt),
            _ if is_cause(spec) => self.add_cause(spec, found),
            _ => self.hints.push_distinct(found, self.attempt),
        }
    }

    /// A tool says where it has run. That holds for what it reported, back to where another one said so.
    pub fn place_in(&mut self, folder: &str, since_row: usize) {
        let unplaced = self.causes.iter_mut().rev().take_while(|found| found.row >= since_row);
        unplaced.for_each(|found| _ = found.folder.get_or_insert_with(|| folder.to_owned()));
    }

    fn add_cause(&mut self, spec: &RuleSpec, found: RuleMatch) {
        if spec.stacks && !found.message.is_empty() {
            let above = self.causes.iter_mut().rev().zip((0..found.row).rev());
            for (other, _) in above.take_while(|(other, row)| other.row == *row && other.rule == found.rule) {
                (other.message, other.trace) = (found.message.clone(), found.trace.clone());
                (other.own_frame, other.message_at) = (found.own_frame.clone(), found.message_at);
                other.far_message = Some(Box::new(found.shown.clone()));
            }
        }
        if spec.strength == Strength::Cause {
            self.covered_to = self.covered_to.max(Some(found.last_row));
        }
        let RuleMatch { rule, test, package, file, file_line, file_column, message, .. } = &found;
        let text = (test.is_none() && message.is_empty()).then_some(&found.shown.text);
        let (place, outcome) = ((package, file, file_line, file_column), (found.flaky, found.retried, found.attempt));
        match self.seen.entry(FxBuildHasher.hash_one((rule, test, place, message, text, outcome))) {
            // Of several attempts to set something up, the last is the one that counted.
            Entry::Occupied(known) if spec.kind == RuleKind::Setup => self.causes[*known.get()] = found,
            Entry::Occupied(_) => {}
            Entry::Vacant(place) => {
                place.insert(self.causes.len());
                *self.per_rule.entry(found.rule).or_default() += 1;
                self.causes.push(found);
            }
        }
    }

    fn forget_stage(&mut self) {
        let Some(first) = self.stage.take() else { return };
        for list in [&mut self.infra, &mut self.hints, &mut self.guesses, &mut self.warnings, &mut self.generic] {
            list.matches.retain(|found| found.row < first);
            list.overflowed &= !list.matches.is_empty();
        }
        self.causes.retain(|found| found.row < first);
        self.scoped = self.scoped.min(self.causes.len());
        self.seen.clear();
    }

    /// Another command has begun, so the last one passed unless the script ignores failures. Causes stay in case.
    pub fn forget_weak(&mut self) {
        for list in [&mut self.infra, &mut self.hints, &mut self.guesses, &mut self.warnings, &mut self.generic] {
            *list = Latest::default();
        }
    }
}
