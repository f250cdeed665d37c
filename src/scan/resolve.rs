//! Turns one step's findings into its failures: one for each test, causes before symptoms, consequences left out.
//!
//! A finding of strength `cause` is never dropped.

use rustc_hash::{FxHashMap, FxHashSet};

use super::finding::Finding;
use super::findings::Findings;
use super::rule::{RuleKind, RuleSpec, Strength};
use super::ruleset::RuleSet;
use super::{network, signature, test_identity};
use crate::model::{Failure, FailureKind, Scan, Signature};

/// A step that prints more ordinary rows than this after an error went on working.
const NEAR: usize = 30;
/// A row that merely sounds like an error is believed only among so many last ones.
const LAST: usize = 5;
/// How long a step may struggle on after a failure of its machine.
const FAR: usize = 200;

pub fn resolve(step: &Findings, rules: &RuleSet, job: Option<&str>) -> Scan {
    Resolver { step, rules, job }.resolve()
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

    /// How many ordinary rows followed it.
    fn distance(&self, finding: &Finding) -> usize {
        self.step.progress - finding.progress
    }

    fn is_near_end(&self, finding: &Finding) -> bool {
        self.distance(finding) <= NEAR
    }

    fn resolve(&self) -> Scan {
        let step = self.step;
        let mut scan = Scan::default();
        let (tests, errors): (Vec<_>, Vec<_>) = step.causes.iter().partition(|finding| finding.test.is_some());
        let (mut causes, failed_tests) = self.tests(&tests, &mut scan.flakes);
        let (errors, mut symptoms): (Vec<_>, Vec<_>) =
            errors.into_iter().partition(|finding| self.spec(finding).strength == Strength::Cause);
        causes.extend(self.errors(&errors));
        causes.sort_by_key(|failure| (failure.kind == FailureKind::Infra, failure.line));
        scan.failures = causes;

        let infra = self.decisive_infra();
        let found = scan.failures.len() + symptoms.len() + infra.len() + step.hints.findings.len();
        scan.incomplete = step.counted_tests > failed_tests || step.counted_errors > found;
        symptoms.retain(|symptom| !infra.iter().any(|error| self.explains(error, symptom)));
        symptoms.sort_by_key(|symptom| (!self.is_near_end(symptom), symptom.row));
        let has_cause = !scan.failures.is_empty() || symptoms.iter().any(|symptom| self.is_near_end(symptom));
        let weak = self.weak(has_cause, &infra);
        if !has_cause && infra.is_empty() {
            // What the step said long before its end may have nothing to do with why it failed.
            let is_fresh =
                |finding: &&Finding| self.distance(finding) <= if self.spec(finding).is_vague() { LAST } else { FAR };
            let is_stale = !weak.iter().chain(&symptoms).any(is_fresh);
            scan.incomplete |= is_stale || step.hints.overflowed || step.guesses.overflowed;
        }
        for findings in [symptoms, infra, weak] {
            scan.failures.extend(self.errors(&findings));
        }
        scan.incomplete |= step.cut_short && scan.failures.iter().any(|failure| failure.kind != FailureKind::Infra);
        if scan.failures.is_empty() {
            scan.failures = self.last_resort();
            scan.incomplete = step.counted_tests + step.counted_errors > 0 && scan.flakes.is_empty();
        }
        scan.tidy();
        scan
    }

    fn explains(&self, error: &Finding, symptom: &Finding) -> bool {
        if self.spec(error).strength != Strength::Hint {
            return symptom.progress + NEAR >= error.progress;
        }
        error.progress.abs_diff(symptom.progress) <= NEAR
            && symptom.message.iter().chain([&symptom.text]).any(|row| network::is_about_fetching(row))
    }

    /// Each failed test, and how many the runner would count.
    fn tests(&self, mentions: &[&'a Finding], flakes: &mut Vec<Failure>) -> (Vec<Failure>, usize) {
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
            // A runner's summary names the test best, but its report just above says what went wrong.
            let joined = verdicts().find_map(|report| shown.joined_to(report));
            let shown = joined.as_ref().unwrap_or(shown);
            let mut failure = Failure {
                test: Some(test.to_owned()),
                family: signature::family(
                    Some(test),
                    group.iter().map(|member| &member.message).find(|rows| !rows.is_empty()).into_iter().flatten(),
                ),
                message: Some(messages.join("\n")).filter(|message| !message.is_empty()),
                file_line: position.and_then(|member| member.file_line),
                file_column: position.and_then(|member| member.file_column),
                ..self.failure(shown, signature::of_test(test, file.as_deref(), messages.iter().chain(&group[0].scope)))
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
            if let Some(excuse) = network::excuse_for(self.rules, &failure.text, &messages, self.job) {
                (failure.kind, failure.rule) = (excuse.spec.kind.failure_kind(), excuse.spec.id.clone());
            }
            failures.push((shown.row, failure));
        }
        failures.sort_by_key(|(row, _)| *row);
        (failures.into_iter().map(|(_, failure)| failure).collect(), count)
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
        let is_decisive = |error: &&Finding| match self.spec(error).strength {
            Strength::Cause => true,
            Strength::Symptom => self.distance(error) <= FAR,
            Strength::Hint => self.is_near_end(error),
        };
        // An error that names no host, in a script that calls this machine, may well be about this machine.
        let may_be_local = |error: &&Finding| {
            self.step.calls_local_host && self.spec(error).remote && !network::names_outside_host(&error.text)
        };
        self.step.infra.findings.iter().filter(is_decisive).filter(|error| !may_be_local(error)).collect()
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
        } else if step.generic.findings.iter().any(|end| self.spec(end).strength == Strength::Cause) {
            // The step was stopped from outside, or only reports on other jobs.
            weak.clear();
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
            let (doubt, reach) = match spec.kind {
                _ if spec.is_vague() => (3, NEAR),
                RuleKind::Guess => (if finding.flagged { 1 } else { 2 }, 3 * NEAR),
                _ => (0, 3 * NEAR),
            };
            (self.distance(finding).saturating_sub(reach), doubt, finding.row)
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
        context: finding.context.split_terminator('\n').map(str::to_owned).collect(),
        test: finding.test.clone(),
        file: finding.file.clone(),
        file_line: finding.file_line,
        file_column: finding.file_column,
        signature,
        family: signature::family(finding.file.as_deref(), [&finding.text].into_iter()),
        ..Failure::default()
    }
}
