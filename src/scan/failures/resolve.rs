//! Turns one step's matches into its failures: causes before symptoms, consequences and repeats left out.
//!
//! Every error that no listed failure accounts for is listed itself, or makes the reading incomplete.

use rustc_hash::FxHashMap;

use super::{describe, test_results};
use crate::model::{Failure, FailureKind, Scan, Signature};
use crate::scan::outline;
use crate::scan::rules::collect::StepMatches;
use crate::scan::rules::rule_match::RuleMatch;
use crate::scan::rules::set::RuleSet;
use crate::scan::rules::spec::{RuleKind, RuleSpec, Strength};
use crate::scan::text::excerpt::Excerpt;
use crate::scan::text::network::{self, Fault};
use crate::scan::text::script::Script;
use crate::scan::text::shell::Joint;
use crate::scan::text::{closing_lines, signature};

/// A step that prints more ordinary rows than this after an error went on working.
const NEAR: usize = 30;
/// A row that merely sounds like an error is believed only among so many last ones.
const LAST: usize = 5;
/// How long a step may struggle on after a failure of its machine.
const FAR: usize = 200;
const WIDEST_GAP_IN_ERROR: u64 = 3;
/// Not rules of a file: these are for the step's last words, for a formatter's list, and for a service's fault in words that no rule knows.
pub const TAIL_RULE: &str = "tail";
const UNFORMATTED_RULE: &str = "formatter.listed-file";
const SERVICE_RULE: &str = "infra.service-step";

pub struct Resolver<'a> {
    pub step: &'a StepMatches,
    pub script: &'a Script,
    pub rules: &'a RuleSet,
    pub job: Option<&'a str>,
    /// A tool that no rule need know has counted failed tests.
    pub counts_failures: bool,
}

impl<'a> Resolver<'a> {
    fn spec(&self, found: &RuleMatch) -> &'a RuleSpec {
        &self.rules.rules[found.rule].spec
    }

    /// How many ordinary rows followed it.
    fn distance(&self, found: &RuleMatch) -> usize {
        self.step.progress - found.progress
    }

    fn is_near_end(&self, found: &RuleMatch) -> bool {
        self.distance(found) <= NEAR
    }

    pub fn resolve(&self) -> Scan {
        let step = self.step;
        let tests = test_results::collect(step, self.rules, self.job);
        let mut scan = Scan { failures: tests.failures, flakes: tests.flakes, ..Scan::default() };
        let (errors, mut symptoms): (Vec<_>, Vec<_>) =
            self.errors(&scan.failures).into_iter().partition(|found| self.spec(found).strength == Strength::Cause);
        scan.failures.extend(self.failures(&errors));
        join_bystanders(&mut scan.failures, &tests.bystanders);
        self.drop_tolerated(&mut scan.failures);
        scan.failures.sort_by_key(|failure| failure.kind == FailureKind::Infra);

        let infra = self.decisive_infra();
        let others = symptoms.len() + infra.len() + step.hints.matches.len();
        let listed = errors.len() + tests.count + others;
        let failed_parts = step.failed_parts.values().map(|parts| parts.len()).max().unwrap_or(0);
        scan.incomplete = step.counted_tests > tests.count || step.counted_errors > listed;
        symptoms.retain(|symptom| !infra.iter().any(|error| self.explains(error, symptom)));
        symptoms.sort_by_key(|symptom| (!self.is_near_end(symptom), symptom.row));

        let has_cause = !scan.failures.is_empty() || symptoms.iter().any(|symptom| self.is_near_end(symptom));
        let mut weak = if has_cause { self.unaccounted(&scan.failures) } else { self.guesses() };
        if has_cause {
            scan.incomplete |= weak.iter().any(|found| !self.is_near_end(found));
            scan.incomplete |= infra.is_empty() && failed_parts > listed + scan.flakes.len() + weak.len();
            weak.retain(|found| self.is_near_end(found));
        } else if infra.is_empty() {
            // What the step said long before its end may have nothing to do with why it failed.
            let is_fresh =
                |found: &&RuleMatch| self.distance(found) <= if self.spec(found).is_vague() { LAST } else { FAR };
            let is_stale = !self.counts_failures && !weak.iter().chain(&symptoms).any(is_fresh);
            scan.incomplete |= is_stale || step.hints.overflowed || step.guesses.overflowed;
        }
        self.drop_consequences(&mut weak, &infra);
        self.drop_lesser_guesses(&mut weak);
        self.sort_by_likelihood(&mut weak);
        scan.failures.extend(self.failures(&symptoms).into_iter().chain(self.failures(&infra)));
        let guesses = self.weak_failures(&weak, scan.failures.is_empty());
        scan.failures.extend(guesses);
        if scan.failures.iter().all(|failure| failure.kind == FailureKind::Guess) {
            let files = self.unformatted_files();
            // Only the step's last rows are at hand, so there may be more.
            scan.incomplete |= files.len()
                >= step.tail.as_ref().map_or(usize::MAX, |tail| tail.shown.context.lines().count().max(NEAR / 2));
            scan.failures.splice(..0, files);
        }
        self.note_early_end(&mut scan);
        scan.incomplete |= scan.failures.iter().all(|it| it.kind == FailureKind::Infra) && self.went_on_after(&infra);
        if scan.failures.is_empty() {
            scan.failures = self.last_resort();
            scan.incomplete = step.counted_tests + step.counted_errors > 0 && scan.flakes.is_empty();
        }
        scan.tidy();
        scan
    }

    /// The causes that are no tests, less those that repeat another failure.
    fn errors(&self, tests: &[Failure]) -> Vec<&'a RuleMatch> {
        let mut errors: Vec<_> = self.step.causes.iter().filter(|found| found.test.is_none()).collect();
        let in_full = errors.iter().map(|it| self.spec(it)).filter(|spec| !spec.restates);
        // What could not be set up was not built either.
        let sort = |spec: &RuleSpec| {
            (if spec.kind == RuleKind::Setup { RuleKind::Build } else { spec.kind }, spec.stops_early)
        };
        let reported: std::collections::BTreeSet<_> = in_full.map(sort).collect();
        let located: Vec<_> = errors.iter().filter(|it| it.file_line.is_some()).map(|it| it.row).collect();
        errors.retain(|error| {
            let spec = self.spec(error);
            let is_repeat = spec.restates && reported.contains(&sort(spec));
            // A linter's heading stands above its findings.
            let is_below = |row: &usize| (error.row..=error.last_row + 2).contains(row);
            let is_heading = spec.kind == RuleKind::Lint
                && error.file.is_none()
                && located.get(located.partition_point(|row| *row < error.row)).is_some_and(is_below);
            !is_repeat
                && !is_heading
                && !self.step.was_retried_away(error)
                && !error.words().all(|row| closing_lines::restates_test(row, tests))
        });
        errors
    }

    /// What a command reported before `|| true` did not fail the step, if another's failure did.
    fn drop_tolerated(&self, failures: &mut Vec<Failure>) {
        let commands = self.script.commands().filter(|_| failures.len() > 1).unwrap_or_default();
        let is_tolerated = |failure: &Failure| {
            let mut calls = (0..commands.len()).filter(|&at| outline::reports(&commands[at], failure)).peekable();
            let is_ignored = |at: usize| {
                let next = commands.get(at + 1).filter(|it| it.joint == Joint::Then && !it.in_block);
                commands[at].joint == Joint::Or && next.is_some_and(|it| matches!(it.program(), "true" | ":" | "echo"))
            };
            calls.peek().is_some() && calls.all(is_ignored)
        };
        if !failures.iter().all(is_tolerated) {
            failures.retain(|failure| !is_tolerated(failure));
        }
    }

    /// A formatter that was asked only to list files prints nothing but their names.
    fn unformatted_files(&self) -> Vec<Failure> {
        let Some(tail) = self.step.tail.as_ref().filter(|_| self.script.lists_unformatted_files()) else {
            return Vec::new();
        };
        let is_path = |text: &&str| {
            let is_plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-/".contains(&b));
            is_plain && text.rsplit_once('.').is_some_and(|(_, ending)| ending.starts_with(char::is_alphabetic))
        };
        let failure = |(line, path): (u64, &str)| {
            let shown = Excerpt { line, text: path.to_owned(), ..tail.shown.clone() };
            let found = RuleMatch { file: Some(path.to_owned()), shown, ..RuleMatch::default() };
            Failure { kind: FailureKind::Lint, rule: UNFORMATTED_RULE.to_owned(), ..describe::alone(&found) }
        };
        let lines = (tail.shown.lines[0]..).zip(tail.shown.context.lines().map(str::trim));
        lines.filter(|(_, text)| is_path(text)).map(failure).collect()
    }

    fn note_early_end(&self, scan: &mut Scan) {
        let has = |wanted: &dyn Fn(FailureKind) -> bool| scan.failures.iter().any(|failure| wanted(failure.kind));
        let judges_code = has(&|kind| kind != FailureKind::Infra);
        // A crash that was listed says why the totals never came.
        let died_unheard = self.step.is_unfinished && !has(&|kind| kind == FailureKind::Error);
        let was_never_built = has(&|kind| matches!(kind, FailureKind::Build | FailureKind::Setup));
        scan.incomplete |= judges_code && (self.step.cut_short || died_unheard);
        let gave_up = self.step.stopped_early || (has(&|kind| kind == FailureKind::Test) && self.script.fails_fast());
        scan.stopped_early =
            judges_code && (gave_up || self.step.is_unfinished || self.step.open_runs > 0 || was_never_built);
    }

    /// The step got past these errors of the network, so they may or may not be why it failed in the end.
    fn went_on_after(&self, infra: &[&RuleMatch]) -> bool {
        let is_behind = |it: &&RuleMatch| self.spec(it).strength == Strength::Hint && it.row < self.step.went_on_at;
        !infra.is_empty() && infra.iter().all(is_behind) && !self.script.only_calls_services()
    }

    fn explains(&self, error: &RuleMatch, symptom: &RuleMatch) -> bool {
        if self.spec(error).strength != Strength::Hint {
            return symptom.progress + NEAR >= error.progress || symptom.words().any(network::is_about_writing);
        }
        error.progress.abs_diff(symptom.progress) <= NEAR
            && symptom.message.rows().chain([symptom.shown.text.as_str()]).any(network::is_about_fetching)
    }

    /// One failure for each match. The same diagnostic at a further position gets a signature of its own.
    fn failures(&self, matches: &[&RuleMatch]) -> Vec<Failure> {
        let mut positions: FxHashMap<Signature, Vec<_>> = FxHashMap::default();
        let failure = |found: &&RuleMatch| {
            let (spec, failure) = (self.spec(found), describe::alone(found));
            let known = positions.entry(failure.signature).or_default();
            let position = (found.file.clone(), found.file_line, found.file_column);
            let ordinal = known.iter().position(|other| *other == position).unwrap_or_else(|| {
                known.push(position);
                known.len() - 1
            });
            let signature =
                if ordinal == 0 { failure.signature } else { signature::repeated(failure.signature, ordinal) };
            spec.claim(Failure { signature, ..failure })
        };
        matches.iter().map(failure).collect()
    }

    /// The infrastructure errors that the step did not get past.
    fn decisive_infra(&self) -> Vec<&'a RuleMatch> {
        let is_decisive = |error: &&RuleMatch| match self.spec(error).strength {
            Strength::Cause => true,
            Strength::Symptom => self.distance(error) <= FAR,
            Strength::Hint => self.is_near_end(error),
        };
        // An error that names no host, in a script that calls this machine, may well be about this machine.
        let may_be_local = |error: &&RuleMatch| {
            self.script.calls_local_host && self.spec(error).remote && !network::names_outside_host(&error.shown.text)
        };
        self.step.infra.matches.iter().filter(is_decisive).filter(|error| !may_be_local(error)).collect()
    }

    /// The errors beside the causes that are another command's. Passing tests log errors too, so in a run of tests
    /// only what follows the runner's last word counts.
    fn unaccounted(&self, failures: &[Failure]) -> Vec<&'a RuleMatch> {
        let step = self.step;
        let last_word = step.causes.iter().map(|found| found.last_row).max().max(step.totals_row);
        let is_check = |failure: &Failure| matches!(failure.kind, FailureKind::Lint | FailureKind::Build);
        let ran_only_checks = !failures.is_empty() && failures.iter().all(is_check);
        let is_apart = |found: &&RuleMatch| match Some(found.row) > last_word {
            true => self.distance(found) <= FAR,
            false => ran_only_checks && self.is_near_end(found),
        };
        let says_more = |found: &&RuleMatch| {
            let text = &found.shown.text;
            let sums_up_tests = failures.iter().any(|it| it.test.is_some()) && closing_lines::sums_up_tests(text);
            !(sums_up_tests
                || closing_lines::names_failed_work(text)
                || closing_lines::sums_up(text, failures)
                || closing_lines::reports_exit(text)
                || closing_lines::restates_test(text, failures))
        };
        let is_repeat = |found: &&RuleMatch| {
            let text = found.words().next().unwrap_or_default();
            let untyped = text.split_once("Exception: ").map(|it| it.1).filter(|rest| rest.len() > 20).unwrap_or(text);
            step.causes
                .iter()
                .flat_map(|cause| cause.message.rows())
                .any(|row| row.contains(text) || (row.len() > 20 && text.contains(row)) || row.contains(untyped))
        };
        let guesses = step.guesses.matches.iter().filter(|guess| !failures.is_empty() && !self.spec(guess).is_vague());
        step.hints
            .matches
            .iter()
            .chain(guesses)
            .filter(is_apart)
            .filter(says_more)
            .filter(|it| !is_repeat(it))
            .collect()
    }

    /// All that may be the cause, where no rule found one.
    fn guesses(&self) -> Vec<&'a RuleMatch> {
        let step = self.step;
        // Such a step was stopped from outside, or only reports on other jobs.
        let has_no_cause = step.generic.matches.iter().any(|end| self.spec(end).strength == Strength::Cause);
        step.hints.matches.iter().chain(&step.guesses.matches).filter(|_| !has_no_cause).collect()
    }

    fn drop_consequences(&self, weak: &mut Vec<&RuleMatch>, infra: &[&RuleMatch]) {
        let Some(last) = infra.last() else { return };
        let strongest = infra.iter().map(|error| self.spec(error).strength).min();
        let is_service_step = self.script.only_calls_services();
        weak.retain(|found| {
            let is_guess = self.spec(found).kind == RuleKind::Guess;
            let is_apart = match strongest {
                Some(Strength::Hint) => !(is_guess && (found.row < last.row || is_service_step)),
                // The code went on after the machine's trouble, and then broke in a way of its own.
                Some(Strength::Symptom) => {
                    !is_guess && found.row > last.row && network::is_assertion(&found.shown.text)
                }
                _ => false,
            };
            let text = &found.shown.text;
            // A host that answers is no consequence of another that does not.
            let is_answer =
                network::refused_by(text).is_some_and(|host| infra.iter().all(|it| !it.shown.text.contains(host)));
            self.is_near_end(found)
                && (is_answer || (is_apart && !network::may_be_consequence(text) && !closing_lines::is_summary(text)))
        });
    }

    /// Beside an error that the step stated as it ended, what it carried on past is no failure, and neither is advice
    /// or a wrapper's word. If such a line is new, the step's outline still shows it.
    fn drop_lesser_guesses(&self, weak: &mut Vec<&RuleMatch>) {
        let is_lesser = |found: &RuleMatch| {
            let text = &found.shown.text;
            closing_lines::is_advice(text) || closing_lines::names_failed_work(text) || self.distance(found) > FAR
        };
        let is_stated = |it: &&RuleMatch| !self.spec(it).is_vague() && !closing_lines::is_summary(&it.shown.text);
        if weak.iter().filter(|it| is_stated(it)).any(|it| self.is_near_end(it) && !is_lesser(it)) {
            weak.retain(|found| !is_lesser(found) || self.spec(found).kind != RuleKind::Guess);
        }
        if weak.iter().any(|it| is_stated(it) && self.is_near_end(it) && !is_lesser(it)) {
            weak.retain(|found| !self.spec(found).is_vague() || found.file.is_some());
        }
    }

    fn sort_by_likelihood(&self, weak: &mut [&RuleMatch]) {
        weak.sort_by_key(|found| {
            let spec = self.spec(found);
            let (doubt, reach) = match spec.kind {
                _ if closing_lines::names_failed_work(&found.shown.text) => (4, NEAR),
                _ if spec.is_vague() => (3, NEAR),
                RuleKind::Guess => (if found.flagged { 1 } else { 2 }, 3 * NEAR),
                _ => (0, 3 * NEAR),
            };
            (self.distance(found).saturating_sub(reach), doubt, found.row)
        });
    }

    fn weak_failures(&self, weak: &[&RuleMatch], are_alone: bool) -> Vec<Failure> {
        let mut failures = self.failures(weak);
        // Beside a stated error, vague lines only add to what must match. Alone they prove nothing.
        let is_stated = |it: &&RuleMatch| {
            (!self.spec(it).is_vague() || it.file.is_some()) && !closing_lines::is_summary(&it.shown.text)
        };
        if weak.iter().any(is_stated) {
            failures.retain(|failure| !closing_lines::is_summary(&failure.text));
        } else if are_alone {
            failures.iter_mut().for_each(|failure| failure.tentative = true);
            drop_parts_of_one_error(&mut failures);
        }
        let are_guesses = are_alone && failures.iter().all(|failure| !failure.is_recognised());
        if are_guesses && self.script.only_calls_services() {
            match weak.iter().map(|found| network::fault_in(&found.shown.text)).max() {
                Some(Fault::Service) => {
                    failures.retain(|failure| network::fault_in(&failure.text) == Fault::Service);
                    for failure in &mut failures {
                        (failure.kind, failure.tentative, failure.rule) =
                            (FailureKind::Infra, false, SERVICE_RULE.to_owned());
                    }
                }
                Some(Fault::Unclear) => failures.iter_mut().for_each(|failure| failure.kind = FailureKind::Generic),
                Some(Fault::Request) | None => {}
            }
        }
        failures
    }

    /// What to show of a step that states no error.
    fn last_resort(&self) -> Vec<Failure> {
        let step = self.step;
        let warning = step.warnings.matches.iter().find(|warning| self.is_near_end(warning));
        let (ends, summaries): (Vec<_>, Vec<_>) =
            step.generic.matches.iter().partition(|found| self.spec(found).strength == Strength::Cause);
        let mut failures = self.failures(&ends.into_iter().chain(warning).collect::<Vec<_>>());
        failures.extend(step.tail.iter().map(|tail| Failure { rule: TAIL_RULE.to_owned(), ..describe::alone(tail) }));
        failures.extend(self.failures(&summaries[summaries.len().saturating_sub(3)..]));
        failures
    }
}

/// Lines that sound like errors and stand together are one error, which the likeliest of them shows.
fn drop_parts_of_one_error(failures: &mut Vec<Failure>) {
    let mut lines: Vec<u64> = Vec::new();
    failures.retain(|failure| {
        let is_part = lines.iter().any(|line| line.abs_diff(failure.line) <= WIDEST_GAP_IN_ERROR);
        lines.push(failure.line);
        !is_part
    });
}

/// Which tests a data race strikes is chance, so they are of the race's family.
fn join_bystanders(failures: &mut [Failure], bystanders: &[Signature]) {
    let Some(family) = failures.iter().filter(|it| it.kind == FailureKind::Error).map(|it| it.family).min() else {
        return;
    };
    for failure in failures.iter_mut().filter(|it| bystanders.contains(&it.signature)) {
        failure.signature = Signature(signature::digest([failure.signature.0, family.0].map(u64::to_be_bytes)));
        failure.family = family;
    }
}
