//! Turns one step's findings into its failures: one for each test, causes before symptoms, consequences left out.
//!
//! A finding of strength `cause` is never dropped. Where one cannot be held, the result is marked incomplete.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::finding::Finding;
use super::merge::{MOST_FAILURES, WITH_CONTEXT};
use super::rule::{RuleKind, RuleSpec, Strength};
use super::ruleset::RuleSet;
use super::{network, signature, test_identity};
use crate::model::{Failure, FailureKind, Scan, Signature};

/// A test is often mentioned three times.
const MOST_CAUSES: usize = 3 * MOST_FAILURES;
const MOST_TEST_OUTPUTS: usize = 1000;
const MOST_OF_A_WEAK_KIND: usize = 40;
/// A step that prints more ordinary rows than this after an error went on working.
const NEAR: usize = 25;
/// A notice of another attempt withdraws the errors of so many rows before it.
const RETRY_REACH: usize = 6;

/// The latest few findings of a kind that passing runs print too.
#[derive(Default)]
struct Latest {
    findings: VecDeque<Finding>,
    overflowed: bool,
}

impl Latest {
    fn push(&mut self, finding: Finding, limit: usize) {
        if self.findings.len() == limit {
            self.findings.pop_front();
            self.overflowed = true;
        }
        self.findings.push_back(finding);
    }

    /// A repeat takes the place of the first: what counts is how close to the end it was last said.
    fn push_distinct(&mut self, finding: Finding) {
        self.findings.retain(|known| known.text != finding.text || known.message != finding.message);
        self.push(finding, MOST_OF_A_WEAK_KIND);
    }
}

/// What one step has printed so far.
#[derive(Default)]
pub struct Findings {
    causes: Vec<Finding>,
    seen: FxHashSet<u64>,
    per_rule: FxHashMap<usize, usize>,
    test_output: Latest,
    infra: Latest,
    hints: Latest,
    guesses: Latest,
    warnings: Latest,
    generic: Latest,
    counted_tests: usize,
    counted_errors: usize,
    incomplete: bool,
    /// The last row of the latest cause's block: lesser findings up to there are part of that cause.
    covered_to: Option<usize>,
    /// How many ordinary rows the step has printed.
    pub progress: usize,
    /// The step's last words, for when it states no error.
    pub tail: Option<Finding>,
}

fn is_cause(spec: &RuleSpec) -> bool {
    use RuleKind::{Build, Error, Flaky, Lint, Setup, Test};
    matches!(spec.kind, Test | Lint | Build | Setup | Error | Flaky) && spec.strength != Strength::Hint
}

impl Findings {
    /// Whether a match of this rule at this row is worth reading.
    pub fn wants(&mut self, spec: &RuleSpec, row: usize) -> bool {
        self.incomplete |= spec.incomplete;
        let is_covered = self.covered_to.is_some_and(|last| row <= last);
        match spec.kind {
            RuleKind::Ignore => false,
            RuleKind::Retry => {
                self.infra.findings.retain(|error| error.row + RETRY_REACH < row);
                self.guesses.findings.retain(|error| error.row + RETRY_REACH < row);
                false
            }
            RuleKind::Generic | RuleKind::TestOutput => true,
            _ if is_cause(spec) && self.causes.len() == MOST_CAUSES => {
                self.incomplete = true;
                false
            }
            _ => is_cause(spec) || !is_covered,
        }
    }

    pub fn wants_context(&self, rule: usize) -> bool {
        self.per_rule.get(&rule).is_none_or(|&count| count < WITH_CONTEXT)
    }

    pub fn add(&mut self, spec: &RuleSpec, mut finding: Finding) {
        finding.progress = self.progress;
        self.counted_tests = self.counted_tests.max(finding.tests);
        self.counted_errors = self.counted_errors.max(finding.count);
        match spec.kind {
            RuleKind::TestOutput => self.test_output.push(finding, MOST_TEST_OUTPUTS),
            RuleKind::Infra => self.infra.push_distinct(finding),
            RuleKind::Guess => self.guesses.push_distinct(finding),
            RuleKind::Warning => self.warnings.push_distinct(finding),
            RuleKind::Generic => self.generic.push_distinct(finding),
            _ if !is_cause(spec) => self.hints.push_distinct(finding),
            _ => {
                if spec.strength == Strength::Cause {
                    self.covered_to = self.covered_to.max(Some(finding.last_row));
                }
                let Finding { rule, test, file, file_line, file_column, message, flaky, .. } = &finding;
                let text = (test.is_none() && message.is_empty()).then_some(&finding.text);
                if self.seen.insert(FxBuildHasher.hash_one((
                    rule,
                    test,
                    file,
                    file_line,
                    file_column,
                    message,
                    flaky,
                    text,
                ))) {
                    *self.per_rule.entry(finding.rule).or_default() += 1;
                    self.causes.push(finding);
                }
            }
        }
    }

    /// Another command has begun, so the last one passed unless the script ignores failures. Causes stay in case.
    pub fn forget_weak(&mut self) {
        for list in [&mut self.infra, &mut self.hints, &mut self.guesses, &mut self.warnings, &mut self.generic] {
            *list = Latest::default();
        }
    }

    pub fn has_cause(&self) -> bool {
        !self.causes.is_empty()
    }

    /// Whether an error was found that ends a job wherever it is.
    pub fn has_lost_runner(&self, rules: &RuleSet) -> bool {
        self.infra.findings.iter().any(|error| rules.rules[error.rule].spec.strength == Strength::Cause)
    }

    pub fn resolve(&self, rules: &RuleSet, job: Option<&str>) -> Scan {
        Resolver { step: self, rules, job }.resolve()
    }
}

struct Resolver<'a> {
    step: &'a Findings,
    rules: &'a RuleSet,
    job: Option<&'a str>,
}

impl<'a> Resolver<'a> {
    fn spec(&self, finding: &Finding) -> &'a RuleSpec {
        &self.rules.rules[finding.rule].spec
    }

    fn is_near_end(&self, finding: &Finding) -> bool {
        self.step.progress - finding.progress <= NEAR
    }

    fn resolve(&self) -> Scan {
        let step = self.step;
        let mut scan = Scan { incomplete: step.incomplete, ..Scan::default() };
        let (tests, errors): (Vec<_>, Vec<_>) = step.causes.iter().partition(|finding| finding.test.is_some());
        let (mut causes, failed_tests) = self.tests(&tests, &mut scan.flakes);
        let (errors, mut symptoms): (Vec<_>, Vec<_>) =
            errors.into_iter().partition(|finding| self.spec(finding).strength == Strength::Cause);
        causes.extend(errors.iter().map(|finding| finding.row).zip(self.errors(&errors)));
        causes.sort_by_key(|(row, failure)| (failure.kind == FailureKind::Infra, *row));
        scan.failures = causes.into_iter().map(|(_, failure)| failure).collect();

        let infra = self.decisive_infra();
        let found = scan.failures.len() + symptoms.len() + infra.len() + step.hints.findings.len();
        scan.incomplete |= step.counted_tests > failed_tests || step.counted_errors > found;
        if !infra.is_empty() || scan.failures.iter().any(|failure| failure.kind == FailureKind::Infra) {
            // A symptom that came well before the first such error is not its doing.
            let first = infra.iter().map(|error| error.progress).min().unwrap_or(usize::MAX);
            symptoms.retain(|symptom| symptom.progress.saturating_add(NEAR) < first && !self.is_near_end(symptom));
        }
        let weak = self.weak(!scan.failures.is_empty() || !symptoms.is_empty(), &infra);
        if scan.failures.is_empty() && symptoms.is_empty() && infra.is_empty() {
            scan.incomplete |= step.hints.overflowed || step.guesses.overflowed;
        }
        for findings in [symptoms, infra, weak] {
            scan.failures.extend(self.errors(&findings));
        }
        if scan.failures.is_empty() {
            scan.failures = self.last_resort();
        }
        scan.tidy();
        scan
    }

    /// Each failed test with the row of its first mention, and how many the runner would count.
    fn tests(&self, mentions: &[&'a Finding], flakes: &mut Vec<Failure>) -> (Vec<(usize, Failure)>, usize) {
        let (mut failures, mut count) = (Vec::new(), 0);
        let parents: FxHashSet<_> =
            mentions.iter().filter_map(|finding| Some(finding.test.as_deref()?.rsplit_once('/')?.0)).collect();
        for group in test_identity::group(mentions, self.step.test_output.findings.iter()) {
            let verdicts = || group.iter().filter(|member| self.spec(member).kind != RuleKind::TestOutput);
            let Some(shown) = verdicts().min_by_key(|member| (member.flaky || member.retried, member.rule)) else {
                continue;
            };
            let test = group[0].test.as_deref().unwrap_or_default();
            let located = group.iter().filter(|member| member.file.is_some());
            let file = located.clone().min_by_key(|member| member.rule).and_then(|member| member.file.clone());
            let position = located.filter(|member| member.file == file).find(|member| member.file_line.is_some());
            let messages: Vec<_> = group.iter().flat_map(|member| &member.message).cloned().collect();
            let mut failure = Failure {
                test: Some(test.to_owned()),
                file_line: position.and_then(|member| member.file_line),
                file_column: position.and_then(|member| member.file_column),
                ..self.failure(shown, signature::of_test(test, file.as_deref(), messages.iter()))
            };
            failure.file = file;
            if verdicts().any(|member| member.flaky) || verdicts().all(|member| member.retried) {
                flakes.push(failure);
                continue;
            }
            count += verdicts().filter(|member| member.rule == shown.rule).count();
            if messages.is_empty() && parents.contains(test) {
                continue;
            }
            if network::explains_test(self.rules, &messages, self.job) {
                failure.kind = FailureKind::Infra;
            }
            failures.push((verdicts().map(|member| member.row).min().unwrap_or(shown.row), failure));
        }
        (failures, count)
    }

    /// One failure for each finding. The same diagnostic at a further position gets a signature of its own.
    fn errors(&self, findings: &[&Finding]) -> Vec<Failure> {
        let mut positions: FxHashMap<Signature, Vec<_>> = FxHashMap::default();
        let failure = |finding: &&Finding| {
            let message = if finding.message.is_empty() { finding.text.clone() } else { finding.message.join("\n") };
            let first = signature::of_error(finding.file.as_deref(), &message);
            let (known, position) =
                (positions.entry(first).or_default(), (finding.file.clone(), finding.file_line, finding.file_column));
            let ordinal = known.iter().position(|other| *other == position).unwrap_or_else(|| {
                known.push(position);
                known.len() - 1
            });
            self.failure(finding, if ordinal == 0 { first } else { signature::repeated(first, ordinal) })
        };
        findings.iter().map(failure).collect()
    }

    /// The infrastructure errors that the step did not get past.
    fn decisive_infra(&self) -> Vec<&'a Finding> {
        let is_decisive = |error: &&Finding| self.spec(error).strength == Strength::Cause || self.is_near_end(error);
        self.step.infra.findings.iter().filter(is_decisive).collect()
    }

    /// The hints and guesses that nothing better accounts for, likeliest first.
    fn weak(&self, has_cause: bool, infra: &[&Finding]) -> Vec<&'a Finding> {
        let step = self.step;
        let mut weak: Vec<_> = step.hints.findings.iter().collect();
        if has_cause {
            // An exception after the last word on the causes is another command's.
            let summaries = step.generic.findings.iter().filter(|summary| summary.tests + summary.count > 0);
            let last = step.causes.iter().chain(summaries).map(|finding| finding.last_row).max();
            weak.retain(|hint| {
                self.spec(hint).kind == RuleKind::Error && Some(hint.row) > last && self.is_near_end(hint)
            });
        } else {
            weak.extend(&step.guesses.findings);
        }
        if let Some(last) = infra.last() {
            let stops_everything = infra.iter().any(|error| self.spec(error).strength != Strength::Hint);
            weak.retain(|finding| {
                let is_guess = self.spec(finding).kind == RuleKind::Guess;
                let is_apart = !(stops_everything || is_guess && finding.row < last.row);
                is_apart && self.is_near_end(finding) && !network::may_be_consequence(&finding.text)
            });
        }
        weak.sort_by_key(|finding| {
            let spec = self.spec(finding);
            let is_vague = spec.kind == RuleKind::Guess && spec.strength == Strength::Hint;
            let distance = step.progress - finding.progress;
            (if self.is_near_end(finding) { 0 } else { distance }, is_vague, spec.kind == RuleKind::Guess, finding.row)
        });
        weak
    }

    /// What to show of a step that states no error.
    fn last_resort(&self) -> Vec<Failure> {
        let step = self.step;
        let warning = step.warnings.findings.iter().find(|warning| self.is_near_end(warning));
        let (ends, summaries): (Vec<_>, Vec<_>) =
            step.generic.findings.iter().partition(|finding| self.spec(finding).strength == Strength::Cause);
        let mut failures = self.errors(&ends.into_iter().chain(warning).collect::<Vec<_>>());
        failures.extend(step.tail.iter().map(|tail| Failure {
            rule: "tail".to_owned(),
            ..plain_failure(tail, signature::of_error(None, &tail.text))
        }));
        failures.extend(self.errors(&summaries[summaries.len().saturating_sub(3)..]));
        failures
    }

    fn failure(&self, finding: &Finding, signature: Signature) -> Failure {
        let spec = self.spec(finding);
        Failure { kind: spec.kind.failure_kind(), rule: spec.id.clone(), ..plain_failure(finding, signature) }
    }
}

fn plain_failure(finding: &Finding, signature: Signature) -> Failure {
    Failure {
        kind: FailureKind::Generic,
        line: finding.line,
        excerpt: finding.excerpt,
        text: finding.text.clone(),
        context: finding.context.clone(),
        test: finding.test.clone(),
        file: finding.file.clone(),
        file_line: finding.file_line,
        file_column: finding.file_column,
        signature,
        rule: String::new(),
    }
}
