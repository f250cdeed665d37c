//! Reads the totals that tools print, in whichever order they put the number and the word.

use std::collections::BTreeMap;

use crate::model::{Totals, WorkUnit};
use crate::sanitize::head;

/// Prose that happens to hold a number is longer.
const LONGEST_ROW: usize = 160;
const MOST_OTHER_COUNTS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum CountWord {
    Passed,
    Failed,
    Skipped,
    All,
    Of(WorkUnit),
    /// Parts of a test. One that fails leaves its later ones out.
    OfParts,
    /// Of no account.
    Harmless,
}

fn label(word: &str) -> Option<CountWord> {
    Some(match word {
        "flaky" | "passed" | "passing" | "pass" | "passes" | "ok" | "success" | "successes" | "successful"
        | "succeeded" => CountWord::Passed,
        "failed" | "failing" | "fail" | "fails" | "failure" | "failures" | "error" | "errors" | "errored" => {
            CountWord::Failed
        }
        "skipped" | "skip" | "skips" | "pending" | "ignored" | "todo" | "untested" | "disabled" => CountWord::Skipped,
        "total" | "run" | "ran" | "executed" => CountWord::All,
        "test" | "tests" | "example" | "examples" | "spec" | "specs" | "case" | "cases" | "scenario" | "scenarios"
        | "runs" | "check" | "checks" | "item" | "items" => CountWord::Of(WorkUnit::Tests),
        "suite" | "suites" | "feature" | "features" => CountWord::Of(WorkUnit::Suites),
        "file" | "files" => CountWord::Of(WorkUnit::Files),
        "package" | "packages" | "project" | "projects" | "module" | "modules" => CountWord::Of(WorkUnit::Packages),
        "task" | "tasks" | "target" | "targets" => CountWord::Of(WorkUnit::Tasks),
        "assertion" | "assertions" | "asserts" | "step" | "steps" | "snapshot" | "snapshots" | "expectations" => {
            CountWord::OfParts
        }
        "warning" | "warnings" | "cached" | "deselected" | "xfailed" | "rerun" | "reruns" | "flakes" | "retried"
        | "measured" | "filtered" | "slow" | "ms" | "s" | "sec" | "secs" | "second" | "seconds" | "wallclock"
        | "minutes" | "workers" | "worker" | "retries" => CountWord::Harmless,
        _ => return None,
    })
}

/// One number with what it counts.
struct StatedCount<'a> {
    number: u64,
    outcome: Option<CountWord>,
    of: Option<CountWord>,
    /// The word beside it, if that is none of the known ones.
    other: Option<&'a str>,
}

impl<'a> StatedCount<'a> {
    /// `words` lead away from the number.
    fn new(number: u64, words: impl Iterator<Item = &'a str> + Clone) -> Self {
        let near = words.take_while(|word| word.parse::<u64>().is_err() && !matches!(*word, "in" | "from")).take(3);
        let is_noun = |label: &CountWord| matches!(label, CountWord::Of(_) | CountWord::OfParts);
        let labels = near.clone().filter_map(label);
        let outcome = labels.clone().find(|label| !is_noun(label));
        let is_unknown =
            |word: &&str| label(word).is_none() && word.len() > 3 && word.bytes().all(|b| b.is_ascii_lowercase());
        let other = near.clone().last().filter(is_unknown).filter(|_| outcome.is_none() && near.count() <= 2);
        Self { number, outcome, of: labels.filter(is_noun).last(), other }
    }
}

/// The counts in a part of a row such as `3 tests passed` or `Total 4 Passed 3`.
fn counts(part: &str) -> Vec<StatedCount<'_>> {
    let words: Vec<&str> = part.split([' ', '\t', ':', '=']).map(|it| it.trim_matches(['.', '!', '[', ']'])).collect();
    let words: Vec<&str> = words.into_iter().filter(|word| word.contains(char::is_alphanumeric)).collect();
    let is_setting = |word: &&str| word.starts_with('-') || matches!(*word, "seed" | "code");
    let unset = || words.iter().enumerate().filter(|(at, _)| !words[..*at].last().is_some_and(is_setting));
    let numbers = || unset().filter_map(|(at, word)| Some((at, u64::from(word.parse::<u32>().ok()?))));
    let Some((last, _)) = numbers().next_back() else { return Vec::new() };
    let is_followed = words[last + 1..].iter().take(2).any(|word| label(word).is_some());
    let label_first = !is_followed && last + 1 == words.len() && last > 0 && words[last - 1] != "of";
    let count = |(at, number): (usize, u64)| {
        let after = words[at + 1..].iter().copied();
        if at > 0 && words[at - 1] == "of" {
            StatedCount { outcome: Some(CountWord::All), other: None, ..StatedCount::new(number, after) }
        } else if label_first {
            StatedCount::new(number, words[..at].iter().rev().copied())
        } else {
            // In `2 of 3 passed` the words are about the first number.
            let rest = after.clone().take(2).position(|word| word == "of").map_or(0, |of| of + 2);
            StatedCount::new(number, after.skip(rest))
        }
    };
    numbers().map(count).collect()
}

/// What a row counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts {
    Nothing,
    /// As in `collected 9 items`, but also in `expected 3 items`.
    Things,
    Results,
}

/// The totals of one step.
#[derive(Default)]
pub struct StepTotals {
    pub totals: BTreeMap<WorkUnit, Totals>,
    pub other_counts: BTreeMap<String, String>,
    /// How many runs of a test runner have given their result, and how many of those failed.
    pub runs: u64,
    pub failed_runs: u64,
    /// How many packages a task runner has said that it will go through.
    pub announced: Option<u64>,
}

impl StepTotals {
    pub fn read(&mut self, body: &str) -> Counts {
        if body.len() > LONGEST_ROW || !body.bytes().any(|b| b.is_ascii_digit()) {
            return Counts::Nothing;
        }
        let row = body.to_ascii_lowercase();
        if let Some(planned) = row.strip_prefix("1..").and_then(|rest| rest.parse::<u32>().ok()) {
            self.totals.entry(WorkUnit::Tests).or_default().all += u64::from(planned);
            return Counts::Results;
        }
        let counts: Vec<_> = row.split([',', '|', ';', '/', '(', ')', '│']).flat_map(counts).collect();
        let is_known =
            |count: &StatedCount| count.of.is_some() || count.outcome.is_some_and(|it| it != CountWord::Harmless);
        // `ok 3 - tax` and `test 3 failed` give a test's number.
        let is_numbered = ["ok ", "not ok ", "test "]
            .iter()
            .any(|start| row.strip_prefix(start).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())));
        if !counts.iter().any(is_known) || is_numbered {
            return Counts::Nothing;
        }
        let heading = row.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
        let nouns = heading.split(|c: char| !c.is_alphabetic()).filter_map(label);
        let heading = nouns.rev().find(|label| matches!(label, CountWord::Of(_) | CountWord::OfParts));
        let subject = counts[0].of.or(heading).unwrap_or(CountWord::Of(WorkUnit::Tests));
        if subject == CountWord::Of(WorkUnit::Packages) && ["running ", "scope: "].iter().any(|word| row.contains(word))
        {
            self.announced = self.announced.or(Some(counts[0].number));
            return Counts::Results;
        }
        let (mut has_passed, mut has_failed) = (false, false);
        for count in counts.iter().filter(|count| count.number > 0) {
            if let Some(other) = count.other.filter(|_| self.other_counts.len() < MOST_OTHER_COUNTS) {
                self.other_counts.entry(other.to_owned()).or_insert_with(|| head(body, LONGEST_ROW).to_owned());
            }
            let CountWord::Of(of) = count.of.unwrap_or(subject) else { continue };
            let totals = self.totals.entry(of).or_default();
            match count.outcome.or(count.of.map(|_| CountWord::All)) {
                Some(CountWord::Passed) => (totals.passed, has_passed) = (totals.passed + count.number, true),
                Some(CountWord::Failed) => (totals.failed, has_failed) = (totals.failed + count.number, true),
                Some(CountWord::Skipped) => totals.skipped += count.number,
                Some(CountWord::All) => totals.all += count.number,
                _ => {}
            }
        }
        if subject == CountWord::Of(WorkUnit::Tests) && (has_passed || (has_failed && counts.len() > 1)) {
            self.runs += 1;
            self.failed_runs += u64::from(has_failed);
        }
        if counts.iter().any(|it| it.outcome.is_some_and(|it| it != CountWord::Harmless)) {
            Counts::Results
        } else {
            Counts::Things
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_may_stand_before_or_after_its_word() {
        use WorkUnit::*;
        for (row, of, [passed, failed, skipped, all]) in [
            ("=== 1 failed, 213 passed, 2 warnings in 31.07s ===", Tests, [213, 1, 0, 0]),
            ("Test Suites: 1 failed, 11 passed, 12 total", Suites, [11, 1, 0, 12]),
            ("Tests  1 failed | 486 passed (487)", Tests, [486, 1, 0, 0]),
            ("Tests run: 9, Failures: 1, Errors: 2, Skipped: 3", Tests, [0, 3, 3, 9]),
            ("Total\t4\tPassed\t3\tSkipped\t0\tFailed\t1", Tests, [3, 1, 0, 4]),
            ("Files=3, Tests=9,  0 wallclock secs", Tests, [0, 0, 0, 9]),
            ("2 scenarios passed, 1 failed, 4 skipped", Tests, [2, 1, 4, 0]),
            ("80% tests passed, 2 tests failed out of 10", Tests, [0, 2, 0, 10]),
            ("7 of 8 checks passed", Tests, [7, 0, 0, 8]),
            ("Tasks:    4 successful, 5 total", Tasks, [4, 0, 0, 5]),
        ] {
            let mut tally = StepTotals::default();
            assert_ne!(tally.read(row), Counts::Nothing, "{row}");
            assert_eq!(tally.totals[&of], Totals { passed, failed, skipped, all }, "{row}");
        }
        assert!(
            [
                "ok 3 - adds tax",
                "got 2 entries, want 1",
                "Run options: --seed 30299",
                "Tests run with seed 7",
                "py: FAIL code 1"
            ]
            .iter()
            .all(|row| StepTotals::default().read(row) == Counts::Nothing)
        );
    }
}
