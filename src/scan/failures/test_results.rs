//! Turns a step's mentions of tests into one failure for each test that failed, and one flake for each that then passed.

use rustc_hash::FxHashSet;

use super::describe::Description;
use super::test_names;
use crate::model::{Failure, Signature};
use crate::scan::rules::collect::StepMatches;
use crate::scan::rules::rule_match::RuleMatch;
use crate::scan::rules::set::{self, RuleSet};
use crate::scan::rules::spec::{RuleKind, RuleSpec};
use crate::scan::text::excerpt::Excerpt;

const USUAL_LINES_BEFORE: u64 = 2;

#[derive(Default)]
pub struct FailedTests {
    pub failures: Vec<Failure>,
    pub flakes: Vec<Failure>,
    /// The failures that say only that an error was reported while the test ran.
    pub bystanders: Vec<Signature>,
    /// How many failures the runner would count for these.
    pub count: usize,
}

pub fn collect(step: &StepMatches, rules: &RuleSet, job: Option<&str>) -> FailedTests {
    let (not_failed, mentions): (Vec<_>, Vec<_>) =
        step.causes.iter().filter(|found| found.test.is_some()).partition(|found| found.not_failed);
    let names = mentions.iter().filter_map(|found| found.test.as_deref());
    let parents: FxHashSet<_> = names.flat_map(|name| name.match_indices('/').map(|(at, _)| &name[..at])).collect();
    let (mut tests, mut failures) = (FailedTests { count: not_failed.len(), ..FailedTests::default() }, Vec::new());
    let groups = test_names::group(&mentions, step.test_output.matches.iter());
    let mut groups: Vec<_> = groups.into_iter().map(|members| Test { members, rules }).collect();
    // A summary may name a test after the hook that failed. If the reports add up to the totals, it adds nothing.
    let reported = groups.iter().filter(|test| test.is_reported() && !test.has_passed(step));
    if (1..=reported.map(Test::count).sum()).contains(&step.summed_tests) {
        groups.retain(|test| test.is_reported() || test.has_passed(step));
    }
    for test in groups {
        let Some(shown) = test.verdicts().min_by_key(|it| (it.flaky || it.retried, it.rule)) else { continue };
        let (reports, has_passed) = (test.reports(), test.has_passed(step));
        if !has_passed {
            tests.count += test.count();
        }
        // Such a test fails only because one of its subtests does.
        if reports.is_empty() && parents.contains(test.name()) {
            continue;
        }
        let mut failure = test.failure(shown, &reports);
        if reports.iter().map(|report| report.is_bystander && report.message.rows().count() == 1).eq([true]) {
            tests.bystanders.push(failure.signature);
        }
        if has_passed {
            tests.flakes.push(failure);
            continue;
        }
        let message: Vec<_> = reports.iter().flat_map(|report| report.message.rows()).collect();
        if let Some(excuse) = set::excuse_for(rules, &shown.shown.text, &message, job) {
            (failure.kind, failure.rule) = (excuse.spec.kind.failure_kind(), excuse.spec.id.clone());
        }
        failures.push((shown.row, failure));
    }
    failures.sort_by_key(|(row, _)| *row);
    FailedTests { failures: failures.into_iter().map(|(_, failure)| failure).collect(), ..tests }
}

/// All mentions of one test, led by the one with its fullest name.
struct Test<'a> {
    members: Vec<&'a RuleMatch>,
    rules: &'a RuleSet,
}

impl<'a> Test<'a> {
    fn spec(&self, found: &RuleMatch) -> &'a RuleSpec {
        &self.rules.rules[found.rule].spec
    }

    fn name(&self) -> &'a str {
        self.members[0].test.as_deref().unwrap_or_default()
    }

    /// The mentions that say how the test ended.
    fn verdicts(&self) -> impl Iterator<Item = &'a RuleMatch> {
        self.members.iter().copied().filter(|member| self.spec(member).kind != RuleKind::TestOutput)
    }

    /// The mentions that say what went wrong, in order. A summary shortens messages, so it counts only alone.
    fn reports(&self) -> Vec<&'a RuleMatch> {
        let mut reports: Vec<_> = self.members.iter().copied().filter(|member| !member.message.is_empty()).collect();
        let doubt = |report: &RuleMatch| (report.retried, self.spec(report).restates);
        let least = reports.iter().map(|report| doubt(report)).min();
        reports.retain(|report| Some(doubt(report)) == least);
        reports.sort_by_key(|report| report.row);
        reports
    }

    fn is_reported(&self) -> bool {
        self.verdicts().any(|verdict| !self.spec(verdict).restates)
    }

    fn has_passed(&self, step: &StepMatches) -> bool {
        let passed_at = self.members.iter().filter(|it| it.flaky).map(|it| it.row).max();
        let is_listed_after = |row| self.verdicts().any(|it| it.row > row && self.spec(it).restates && !it.flaky);
        let last_failed_run = self.verdicts().filter_map(|it| it.attempt).max();
        passed_at.is_some_and(|row| !is_listed_after(row))
            || last_failed_run.is_some_and(|attempt| attempt + 1 < step.runs)
            || self.verdicts().all(|it| it.retried || step.was_retried_away(it))
    }

    /// A runner counts a test twice if its teardown fails too.
    fn count(&self) -> usize {
        let mut rules: Vec<_> = self.verdicts().filter(|it| !it.retried).map(|it| it.rule).collect();
        rules.sort_unstable();
        rules.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0)
    }

    fn failure(&self, shown: &RuleMatch, reports: &[&RuleMatch]) -> Failure {
        let with_file = self.members.iter().copied().filter(|member| member.file.is_some());
        let first = with_file.clone().min_by_key(|member| (member.rule, member.row));
        let mut in_that_file = with_file.filter(|member| first.is_some_and(|first| first.file == member.file));
        let located = in_that_file.find(|member| member.file_line.is_some()).or(first).unwrap_or(shown);
        let packages = self.members.iter().filter_map(|member| member.package.as_deref());
        let (excerpt, apart) = excerpt(shown, reports.first().copied());
        let report = apart.as_ref().map(Excerpt::context_lines).unwrap_or_default();
        let description = Description {
            test: Some(self.name()),
            package: packages.max_by_key(|package| package.len()),
            located,
            reports,
            shown: &excerpt,
        };
        self.spec(shown).claim(Failure { report, ..description.failure() })
    }
}

/// A runner's summary names the test best, but its report says what went wrong. The excerpt takes in both if they
/// are close; otherwise the report's lines are returned beside it.
fn excerpt(shown: &RuleMatch, report: Option<&RuleMatch>) -> (Excerpt, Option<Excerpt>) {
    let without_lead = |excerpt: &Excerpt| excerpt.starting_at(excerpt.line.saturating_sub(USUAL_LINES_BEFORE));
    let alone = without_lead(&shown.shown);
    let Some((report, (_, line))) = report.and_then(|report| Some((report, report.message_at?))) else {
        return (alone, None);
    };
    let whole = report.far_message.as_deref().unwrap_or(&report.shown);
    let report = if report.far_message.is_some() { whole.clone() } else { without_lead(whole) };
    match shown.shown.joined_to(whole) {
        Some(joined) => (joined.starting_at(report.lines[0].min(alone.lines[0])), None),
        None => (alone, Some(report).filter(|_| !shown.shown.holds(line))),
    }
}
