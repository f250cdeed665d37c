//! Reads the rows of one step by the rules, and says what failed in it.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{Failure, FailureKind, Outline, Scan, StepOutline, Time};
use crate::sanitize::head;
use crate::scan::failures::resolve::Resolver;
use crate::scan::failures::{describe, paths, reproduce, topics};
use crate::scan::outline::{Claim, OutlineReader};
use crate::scan::rules::apply::{self, Headings, OpenBlock};
use crate::scan::rules::collect::{self, StepMatches};
use crate::scan::rules::rule_match::RuleMatch;
use crate::scan::rules::set::{Rule, RuleSet};
use crate::scan::rules::spec::{RuleKind, RuleSpec, Strength};
use crate::scan::rules::{MOST_FAILURES, WITH_CONTEXT};
use crate::scan::text::passing_lines::PassingLines;
use crate::scan::text::script::Script;
use crate::scan::text::window::{REACH, Window};
use crate::scan::text::{closing_lines, stack};

const TAIL_ROWS: usize = 14;
const LONGEST_PARAGRAPH: usize = 6;
/// Rows that merely sound like errors are everywhere, so they count only this close to the end of a step.
const VAGUE_ROWS: usize = 100;
const LONGEST_COMMAND: usize = 2000;
const LONGEST_STEP_NAME: usize = 200;

/// What all steps of a job are read by.
#[derive(Clone, Copy)]
pub struct Criteria<'a> {
    pub rules: &'a RuleSet,
    pub job: Option<&'a str>,
    pub passing_lines: Option<&'a PassingLines>,
    pub outlining: Outlining,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlining {
    Nothing,
    FailedSteps,
    /// For a job that passed.
    EveryStep,
}

pub struct StepReader<'a> {
    by: Criteria<'a>,
    pub name: Option<String>,
    pub script: Script,
    /// The folder of the checkout, once the log has named it.
    pub root: Option<String>,
    /// For each task, where its tool runs.
    folders: FxHashMap<Option<u8>, String>,
    /// The row at which a tool last said where it had run.
    left_folder: usize,
    /// The target whose output a build tool is repeating.
    target: Option<String>,
    /// The first row of its output.
    pub first_row: usize,
    /// The CI system marked one of its rows as an error. That fails an action, but a script only by its exit code.
    pub flagged: bool,
    /// When it last did.
    pub flagged_at: Option<Time>,
    outline: Option<OutlineReader>,
    /// The last row that a rule has taken, and for what.
    claimed: (usize, Claim),
    /// The task that printed it.
    claimant: Option<u8>,
    /// A message that goes on beyond a rule's reach.
    open_block: Option<OpenBlock>,
    pub matches: StepMatches,
    headings: Headings,
    /// The last row that says something of its own.
    last_words: Option<usize>,
    /// Recent rows that only a vague rule could match, each with the progress then.
    vague_rows: VecDeque<(usize, usize)>,
    /// The script has said `exit`, so its last words are known, whatever its traps print.
    has_exited: bool,
    /// The tests that failed or were retried before the step ran its command again.
    earlier_attempts: Scan,
}

impl<'a> StepReader<'a> {
    pub fn new(by: Criteria<'a>, first_row: usize) -> Self {
        Self {
            by,
            name: None,
            script: Script::default(),
            root: None,
            folders: FxHashMap::default(),
            left_folder: 0,
            target: None,
            first_row,
            flagged: false,
            flagged_at: None,
            outline: (by.outlining != Outlining::Nothing).then(OutlineReader::default),
            claimed: (0, Claim::Nothing),
            claimant: None,
            open_block: None,
            matches: StepMatches::default(),
            headings: Headings::default(),
            last_words: None,
            vague_rows: VecDeque::new(),
            has_exited: false,
            earlier_attempts: Scan::default(),
        }
    }

    pub fn set_name(&mut self, name: &str) {
        self.name = Some(head(name, LONGEST_STEP_NAME).to_owned());
    }

    /// Goes on to another command, with no word on how the last one ended. Causes stay in case.
    pub fn move_on(&mut self) {
        self.matches.forget_weak();
        self.vague_rows.clear();
    }

    /// Takes a row that the step printed.
    #[inline]
    pub fn take(&mut self, window: &Window, at: usize) {
        let flagged = window.layout(at).flagged;
        if flagged {
            (self.flagged, self.flagged_at) = (true, window.time(at));
        }
        if self.open_block.is_some() {
            self.continue_block(window, at);
        }
        if flagged || window.has_candidates(at) {
            let before = self.claimed;
            self.read(window, at);
            if self.claimed != before {
                self.claimant = window.layout(at).task;
            }
        } else {
            self.advance(window, at);
        }
        if let Some(outline) = &mut self.outline {
            let (last_row, claim) = self.claimed;
            let is_same_task = at <= last_row && window.layout(at).task.is_none_or(|task| Some(task) == self.claimant);
            outline.take(window, at, if is_same_task { claim } else { Claim::Nothing }, &self.script);
        }
    }

    #[inline(never)]
    fn continue_block(&mut self, window: &Window, at: usize) {
        let Some(block) = self.open_block.filter(|block| at > block.last_row) else { return };
        match self.matches.at_row(block.row) {
            Some(found) if block.holds(&self.by.rules.rules[found.rule], window, at) => {
                apply::read_beyond_reach(&self.by.rules.rules[found.rule], window.body(at), found);
                self.claimed = (at, Claim::Failure);
            }
            _ => self.open_block = None,
        }
    }

    /// Its outline as a step that did not fail the job. Nothing for what lies between two steps of a failed job.
    pub fn outline_as_passed(&mut self) -> Option<StepOutline> {
        match self.by.outlining {
            Outlining::Nothing => None,
            Outlining::FailedSteps => self.script.text().map(|_| OutlineReader::bare(&self.script)),
            Outlining::EveryStep => Some(self.outline.take()?.of_pass(&self.script)),
        }
    }

    /// Counts a row that reports no failure.
    #[inline(always)]
    fn advance(&mut self, window: &Window, at: usize) {
        let body = window.unmasked_body(at);
        if matches!(body.as_bytes(), [b'+' | b'>' | b'$', b' ', ..]) {
            self.note_echo(window, at);
        }
        if !is_shell_trace(body) && !stack::is_trace(body) {
            self.matches.progress += usize::from(!window.is_redraw(at));
            if !self.matches.infra.matches.is_empty() && closing_lines::shows_new_work(window.body(at)) {
                self.matches.went_on_at = at;
            }
            if self.by.passing_lines.is_none_or(|passing_lines| !passing_lines.has(window.body(at))) {
                self.last_words = Some(at);
            }
        }
    }

    /// Shells, npm and Yarn echo the commands that they run.
    #[inline(never)]
    fn note_echo(&mut self, window: &Window, at: usize) {
        let body = window.body(at);
        self.script.note_command(&body[2..]);
        if body.strip_prefix("+ exit ").is_some_and(|code| code != "0") {
            self.has_exited = false;
            self.keep_tail(window, at);
            self.has_exited = true;
        }
    }

    fn spec(&self, index: usize) -> &'a RuleSpec {
        &self.by.rules.rules[index].spec
    }

    /// Tries the rules on a row. The first that holds has it.
    #[inline(never)]
    pub fn read(&mut self, window: &Window, at: usize) {
        let is_enclosed = self.matches.is_enclosed(at);
        let is_tried = |&index: &usize| match self.spec(index).kind {
            RuleKind::Ignore => false,
            // The other stream may put such a notice in the middle of a report.
            RuleKind::Generic if self.spec(index).stops_early => true,
            kind => !is_enclosed || kind == RuleKind::TestOutput,
        };
        let mut is_vague = false;
        let matched = window.candidates(at).filter(is_tried).find(|&index| {
            // A heading may be out of reach by the time that a deferred row is read.
            let is_deferred = self.spec(index).is_vague() && self.spec(index).heading.is_none();
            is_vague |= is_deferred;
            !is_deferred && self.holds(index, window, at)
        });
        let matched = matched.or(self.by.rules.flagged.filter(|_| window.layout(at).flagged));
        let progress = self.matches.progress;
        if let Some(index) = matched.filter(|&found| !self.is_harmless(found, window, at)) {
            return self.record(index, window, at, progress);
        }
        if matched.is_some() && at > self.claimed.0 {
            self.claimed = (at, Claim::Failure);
        }
        if is_vague {
            self.forget_vague_rows_before(at.saturating_sub(VAGUE_ROWS));
            self.vague_rows.push_back((at, progress));
        }
        self.advance(window, at);
    }

    /// Whether an earlier rule than `found` says that the row is ordinary, or a passing run has it too.
    fn is_harmless(&self, found: usize, window: &Window, at: usize) -> bool {
        use RuleKind::{Attempt, Folder, Generic, Retry, Test, TestOutput};
        // Tests that differ in a number alone are different tests, and a passing log knows no numbers.
        let is_claim = !matches!(self.spec(found).kind, Attempt | Folder | Generic | Retry | Test | TestOutput);
        let ignores = window.candidates(at).filter(|&index| self.spec(index).kind == RuleKind::Ignore);
        (is_claim && self.by.passing_lines.is_some_and(|passing_lines| passing_lines.has(window.body(at))))
            || ignores.chain(self.by.rules.ignores.iter().copied()).any(|it| it < found && self.holds(it, window, at))
    }

    fn holds(&self, index: usize, window: &Window, at: usize) -> bool {
        let rule = &self.by.rules.rules[index];
        rule.applies_to(self.by.job)
            && apply::holds(rule, window, at)
            && rule.command.as_ref().is_none_or(|command| self.script.matches(command))
    }

    fn record(&mut self, index: usize, window: &Window, at: usize, progress: usize) {
        let rule = &self.by.rules.rules[index];
        if rule.spec.kind == RuleKind::Attempt {
            return self.start_again(at);
        }
        if matches!(rule.spec.kind, RuleKind::Generic | RuleKind::Folder)
            && (at > self.claimed.0 || self.claimed.1 == Claim::Nothing)
        {
            self.claimed = (at, Claim::Routine);
        }
        if rule.spec.kind == RuleKind::Folder {
            return self.note_folder(rule, window, at);
        }
        if self.matches.admit(index, &rule.spec, at) {
            let mut found = RuleMatch { progress, ..apply::read(index, rule, window, at, &mut self.headings) };
            found.target.clone_from(&self.target);
            // pnpm labels each row with its package's folder.
            let labelled =
                || window.label(at)?.split_once(' ').map(|it| it.0).filter(|it| it.contains('/') && !it.contains('@'));
            found.folder =
                self.folders.get(&window.layout(at).task).map(String::as_str).or_else(labelled).map(str::to_owned);
            // The end of one diagnostic says nothing about the next. A test's mentions do belong together.
            let earlier_end = self.matches.covered_to.filter(|&end| end < at && found.test.is_none());
            let first_row = earlier_end.filter(|_| found.file.is_some()).map_or(0, |end| end + 1).max(self.first_row);
            apply::surround(&mut found, rule, window, first_row, self.matches.wants_context(index));
            let is_report = rule.spec.kind == RuleKind::TestOutput || collect::is_cause(&rule.spec);
            if is_report {
                self.claimed = (found.last_row.max(self.claimed.0), Claim::Failure);
                self.open_block = OpenBlock::of(&found, window).or(self.open_block);
            }
            self.matches.add(&rule.spec, found);
        }
    }

    fn note_folder(&mut self, rule: &Rule, window: &Window, at: usize) {
        let task = window.layout(at).task;
        for (name, path) in rule.pattern.groups_of_match(window.body(at)).into_iter().flatten() {
            let path = path.replace('\\', "/");
            match name {
                "target" => self.target = Some(path).filter(|name| !name.is_empty()),
                "root" => _ = self.root.get_or_insert(path),
                "folder" => _ = self.folders.insert(task, path),
                _ => {
                    self.matches.place_in(&path, std::mem::replace(&mut self.left_folder, at));
                    self.folders.remove(&task);
                }
            }
        }
    }

    /// Sets aside all that the last attempt printed, but for its failed tests.
    fn start_again(&mut self, at: usize) {
        let (mut attempt, earlier) = (self.resolver().resolve(), &mut self.earlier_attempts);
        earlier.failures.extend(attempt.failures.into_iter().filter(|failure| failure.test.is_some()));
        earlier.flakes.append(&mut attempt.flakes);
        earlier.tidy();
        (self.matches, self.first_row, self.last_words, self.has_exited) =
            (StepMatches::default(), at + 1, None, false);
        self.vague_rows.clear();
        self.outline = self.outline.take().map(|_| OutlineReader::default());
    }

    fn forget_vague_rows_before(&mut self, row: usize) {
        while self.vague_rows.pop_front_if(|(vague, _)| *vague < row).is_some() {}
    }

    /// Reads the step's last rows closely, while they are still in the window.
    pub fn keep_tail(&mut self, window: &Window, at: usize) {
        self.forget_vague_rows_before(at.saturating_sub(VAGUE_ROWS));
        if self.has_exited {
            return;
        }
        for (row, progress) in std::mem::take(&mut self.vague_rows) {
            if let Some(index) =
                window.candidates(row).find(|&index| self.spec(index).is_vague() && self.holds(index, window, row))
                && !self.is_harmless(index, window, row)
            {
                self.record(index, window, row, progress);
            }
        }
        let Some(last) = self.last_words.take().filter(|last| at - last + TAIL_ROWS < REACH) else { return };
        let rows = window.before(last, TAIL_ROWS).start.max(self.first_row).min(last)..last + 1;
        let shown = start_of_last_words(window, rows.clone());
        let mut tail = RuleMatch::at(window, shown);
        tail.shown.widen(window, shown, rows, true);
        self.matches.tail = Some(tail);
    }

    pub fn has_lost_runner(&self) -> bool {
        self.matches.infra.matches.iter().any(|error| self.spec(error.rule).strength == Strength::Cause)
    }

    pub fn has_causes(&self) -> bool {
        !self.matches.causes.is_empty() || !self.earlier_attempts.failures.is_empty()
    }

    /// The first error that the step stated and the passing log lacks, as a guess at why a later step failed.
    pub fn new_error(&self) -> Option<Failure> {
        self.by.passing_lines?;
        let stated = [&self.matches.hints, &self.matches.guesses].into_iter().flat_map(|list| &list.matches);
        let error = stated.filter(|it| !self.spec(it.rule).is_vague()).min_by_key(|it| it.row)?;
        let (rule, step) = (self.spec(error.rule).id.clone(), self.name.clone());
        Some(Failure { kind: FailureKind::Guess, tentative: true, rule, step, ..describe::alone(error) })
    }

    fn resolver(&self) -> Resolver<'_> {
        let counts_failures = self.outline.as_ref().is_some_and(OutlineReader::counts_failures);
        Resolver { counts_failures, step: &self.matches, script: &self.script, rules: self.by.rules, job: self.by.job }
    }

    /// What failed in the step, which ends before the row `at`.
    pub fn finish(&mut self, window: &Window, at: usize) -> Scan {
        self.keep_tail(window, at);
        let mut scan = self.resolver().resolve();
        self.settle_attempts(&mut scan);
        for (index, failure) in scan.failures.iter_mut().enumerate().chain(scan.flakes.iter_mut().enumerate()) {
            failure.step.clone_from(&self.name);
            paths::from_root(failure, &self.script, self.root.as_deref());
            topics::mark(failure);
            topics::mark_gate(failure, &self.script);
            if index < WITH_CONTEXT {
                failure.command = self.script.text().map(|text| head(text, LONGEST_COMMAND).to_owned());
                (failure.reproduce, failure.fix) =
                    reproduce::commands(failure, &self.script, &|rule| self.only_failed_part(rule));
            }
        }
        let steps = self.outline.take().map(|outline| vec![outline.of_failure(&self.script, &scan)]);
        Scan {
            failed_step: self.name.clone(),
            outline: steps.map(|steps| Outline { steps, ..Outline::default() }),
            ..scan
        }
    }

    fn only_failed_part(&self, rule: &str) -> Option<String> {
        let (_, parts) = self.matches.failed_parts.iter().find(|(index, _)| self.spec(**index).id == rule)?;
        parts.iter().next().filter(|_| parts.len() == 1).cloned()
    }

    /// A test that failed only in an earlier attempt has passed, provided that the last one ran all tests.
    fn settle_attempts(&mut self, scan: &mut Scan) {
        let Scan { failures: mut earlier, mut flakes, .. } = std::mem::take(&mut self.earlier_attempts);
        earlier.retain(|old| scan.failures.iter().all(|last| last.test != old.test));
        let ran_tests = self.matches.totals_row.is_some() || scan.failures.iter().any(|it| it.test.is_some());
        if ran_tests && !scan.incomplete && !scan.stopped_early {
            flakes.append(&mut earlier);
        } else if !earlier.is_empty() {
            scan.failures.append(&mut earlier);
            scan.incomplete = true;
        }
        scan.flakes.extend(flakes.into_iter().take(MOST_FAILURES));
        scan.tidy();
    }
}

/// Where the message that ends `rows` begins: a run of a traced script's `echo` commands, or a short paragraph of prose.
fn start_of_last_words(window: &Window, rows: Range<usize>) -> usize {
    let is_said = |&row: &usize| !closing_lines::is_advice(window.body(row)) && !window.body(row).is_empty();
    let rows = rows.start
        ..rows.clone().rfind(is_said).filter(|&row| window.marker(row).is_none()).map_or(rows.end, |row| row + 1);
    let last = rows.end - 1;
    let is_echoed = |row: &usize| *row > rows.start && window.body(row - 1).starts_with("+ echo ");
    let echoed =
        rows.clone().rev().step_by(2).take_while(is_echoed).filter(|&row| !stack::is_trace(window.body(row))).last();
    let paragraph = || {
        let first = rows.clone().rev().take(LONGEST_PARAGRAPH + 1).find(|&row| window.body(row).is_empty())? + 1;
        let is_prose = |row| window.body(row).starts_with(char::is_alphabetic) && window.marker(row).is_none();
        (window.body(last).ends_with('.') && (first..=last).all(is_prose)).then_some(first)
    };
    echoed.or_else(paragraph).unwrap_or(last)
}

/// `set -x` repeats the sign for each level of subshell.
fn is_shell_trace(body: &str) -> bool {
    body.starts_with('+') && body.trim_start_matches('+').starts_with(' ')
}
