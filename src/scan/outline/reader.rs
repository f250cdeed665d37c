//! Takes a step's rows as they come, in bounded memory, and gives its outline.

use std::collections::{BTreeMap, BTreeSet};

use super::checks;
use super::claim::Claim;
use super::echoes::Echoes;
use super::ending::ClosingLines;
use super::last_lines::{LONGEST_TEXT, LastLines};
use super::progress::Signs;
use super::totals::{Counts, StepTotals};
use super::wording::{self, Wording};
use crate::model::{
    Announced, ExactLine, Failure, FailureKind, LineKey, LineSample, Scan, ScriptProgress, Shortfall, StepOutline,
    TroubleKind, TroubleLine, WorkUnit,
};
use crate::sanitize::head;
use crate::scan::text::script::Script;
use crate::scan::text::window::Window;
use crate::scan::text::{closing_lines, trace, volatile};

const MOST_WORK: usize = 2000;
const MOST_OUTPUT: usize = 500;
const MOST_TROUBLE: usize = 100;
const MOST_KNOWN_TROUBLE: usize = 1000;
const TRACE_REACH: usize = 6;

/// The lines with the lowest keys.
#[derive(Default)]
struct Lowest {
    lines: BTreeMap<LineKey, String>,
    is_partial: bool,
}

impl Lowest {
    fn add(&mut self, key: LineKey, text: &str, most: usize) {
        let is_full = self.lines.len() == most;
        if !is_full || self.lines.last_key_value().is_some_and(|(last, _)| key <= *last) {
            self.lines.entry(key).or_insert_with(|| head(text, LONGEST_TEXT).to_owned());
        } else {
            self.is_partial = true;
        }
        if self.lines.len() > most {
            self.lines.pop_last();
            self.is_partial = true;
        }
    }

    fn sample(self, with_texts: bool) -> LineSample {
        let (keys, texts) = self.lines.into_iter().unzip();
        LineSample { keys, texts: if with_texts { texts } else { Vec::new() }, is_partial: self.is_partial }
    }
}

#[derive(Default)]
pub struct OutlineReader {
    work: Lowest,
    output: Lowest,
    tally: StepTotals,
    ticks: u64,
    known_trouble: BTreeSet<LineKey>,
    trouble: Vec<TroubleLine>,
    is_noisy: bool,
    last_lines: LastLines,
    ending: ClosingLines,
    echoes: Echoes,
    /// The indentation of the row before, if that is a warning.
    warning: Option<usize>,
    /// The last row that spoke of trouble and is part of no failure.
    trouble_row: Option<usize>,
}

impl OutlineReader {
    pub fn take(&mut self, window: &Window, at: usize, claim: Claim, script: &Script) {
        let (label, body, indentation) = window.without_label(at);
        let wording = Wording::of(body);
        // A warning quotes the line that it is about.
        let is_quote = self.warning.take().is_some_and(|outer| indentation > outer);
        if wording.is_empty() {
            return;
        }
        self.ticks += u64::from(wording.is_ticked());
        self.warning = wording.is_warning().then_some(indentation);
        let counted =
            if !wording.has_name() || body.contains("Total") { self.tally.read(body) } else { Counts::Nothing };
        if let Some((key, label)) = label.and_then(|label| Some((Wording::of(label).subject()?, label))) {
            self.work.add(key, label, MOST_WORK);
        }
        let subject = wording.subject().filter(|_| counted == Counts::Nothing && (!is_quote || wording.reports_work()));
        if !is_quote && self.warning.is_none() {
            self.ending.add(body, &wording, subject, counted, claim);
        }
        match subject {
            Some(key) if wording.reports_work() => self.work.add(key, body, MOST_WORK),
            // A line that gives a failure as its result has the subject of the one that gave a pass.
            Some(key) => self.output.add(key, body, MOST_OUTPUT + MOST_WORK),
            None => {}
        }
        if claim != Claim::Failure {
            self.echoes.read(body, window.line(at), script);
        }
        if counted == Counts::Results {
            return;
        }
        // Two reports may differ in their stack traces alone.
        let is_frame =
            || self.trouble_row.is_some_and(|row| at - row <= TRACE_REACH) && trace::own_frame(body).is_some();
        let trouble = wording.trouble(indentation >= 2);
        match trouble.or_else(|| (window.layout(at).flagged || is_frame()).then_some(TroubleKind::Stated)) {
            Some(kind) => {
                self.note_trouble(wording.key(), body, kind, claim);
                self.trouble_row = Some(at).filter(|_| claim == Claim::Nothing && kind == TroubleKind::Stated);
            }
            None if is_quote || wording.is_incidental() => return,
            None => {}
        }
        if claim == Claim::Nothing {
            self.last_lines.add(body, &wording, indentation);
        }
    }

    fn note_trouble(&mut self, key: LineKey, body: &str, kind: TroubleKind, claim: Claim) {
        if claim == Claim::Failure || self.trouble.len() == MOST_TROUBLE {
            self.is_noisy |= claim != Claim::Failure;
            self.known_trouble.extend((self.known_trouble.len() < MOST_KNOWN_TROUBLE).then_some(key));
        } else if self.trouble.iter().all(|known| known.key != key) {
            let kind = match claim {
                Claim::Routine => TroubleKind::Routine,
                _ if closing_lines::sums_up_tests(body) => TroubleKind::Doubtful,
                _ => kind,
            };
            self.trouble.push(TroubleLine { key, kind, text: head(body, 2 * LONGEST_TEXT).to_owned() });
        }
    }

    /// Whether a tool has counted failed tests.
    pub fn counts_failures(&self) -> bool {
        self.tally.totals.get(&WorkUnit::Tests).is_some_and(|tests| tests.failed > 0)
    }

    /// A step that did not fail, in a job that did: only that it ran matters.
    pub fn bare(script: &Script) -> StepOutline {
        let key = wording::key([volatile::mask(script.text().unwrap_or(&script.title), volatile::LONGEST_TOOL_NUMBER)]);
        let check = script.commands().filter(|_| script.is_shell).and_then(checks::first_check);
        StepOutline { script: key, check, ..StepOutline::default() }
    }

    pub fn of_pass(mut self, script: &Script) -> StepOutline {
        let bare = Self::bare(script);
        if script.only_calls_services() {
            return bare;
        }
        self.known_trouble.extend(self.trouble.drain(..).map(|trouble| trouble.key));
        while self.output.lines.len() > MOST_OUTPUT {
            self.output.lines.pop_last();
            self.output.is_partial = true;
        }
        let last_lines = self.last_lines.all().map(|line| ExactLine { text: String::new(), ..line }).collect();
        StepOutline { last_lines, closing: self.ending.of_pass(), ..self.finish(bare, true) }
    }

    /// `scan` holds what failed in the step.
    pub fn of_failure(mut self, script: &Script, scan: &Scan) -> StepOutline {
        // A stack trace goes with the line above it.
        let mut was_restated = false;
        let is_restated = |trouble: &mut TroubleLine| {
            was_restated = (was_restated && trace::own_frame(&trouble.text).is_some())
                || scan.failures.iter().chain(&scan.flakes).any(|it| restates(&trouble.text, it));
            was_restated
        };
        self.known_trouble.extend(self.trouble.extract_if(.., is_restated).map(|trouble| trouble.key));
        // Some tools count only what failed, and others only what passed.
        if let Some(tests) = self.tally.totals.get_mut(&WorkUnit::Tests).filter(|it| it.passed + it.all == 0) {
            tests.passed = self.ticks;
        }
        for (of, totals) in self.tally.totals.iter_mut().filter(|(_, totals)| totals.failed == 0) {
            match of {
                WorkUnit::Tasks | WorkUnit::Packages => totals.failed = self.tally.failed_runs.max(1),
                WorkUnit::Tests if totals.passed > 0 => totals.failed = 1,
                _ => {}
            }
        }
        let signs =
            Signs { failures: &scan.failures, echoes: &self.echoes, tally: &self.tally, last_lines: &self.last_lines };
        let commands = script.commands().filter(|_| script.is_shell && script.is_echoed);
        let (progress, ends_in_a_hidden_script) = match commands {
            None if script.is_cut() => (ScriptProgress::Short(Shortfall::LogIncomplete), true),
            commands => signs.progress(commands),
        };
        let last_keys = ends_in_a_hidden_script.then(|| self.ending.of_failure());
        let is_read_in_full = scan.failures.iter().all(|it| matches!(it.kind, FailureKind::Test | FailureKind::Lint));
        let has_lint = scan.failures.iter().any(|it| it.kind == FailureKind::Lint);
        let last_lines = match progress {
            _ if !is_read_in_full => self.last_lines.all().collect(),
            // A linter may be set to fail on warnings, and says so only when it has no error to report.
            ScriptProgress::KnownTool if !has_lint => Vec::new(),
            _ => self.last_lines.one_of_each_shape(),
        };
        StepOutline {
            progress: Some(progress),
            is_read_in_full,
            last_lines,
            last_keys,
            ..self.finish(Self::bare(script), false)
        }
    }

    fn finish(self, bare: StepOutline, with_texts: bool) -> StepOutline {
        let tasks = self.tally.totals.get(&WorkUnit::Tasks).map_or(0, |tasks| tasks.passed + tasks.failed);
        StepOutline {
            work: self.work.sample(with_texts),
            output: self.output.sample(with_texts),
            announced: self.tally.announced.map(|all| Announced { all, ended: self.tally.runs.max(tasks) }),
            totals: self.tally.totals,
            other_counts: self.tally.other_counts,
            known_trouble: self.known_trouble,
            trouble: self.trouble,
            is_noisy: self.is_noisy || self.echoes.are_too_many,
            ..bare
        }
    }
}

/// Whether a line outside a failure's report is about that failure all the same.
fn restates(line: &str, failure: &Failure) -> bool {
    let name = failure.test.as_deref().and_then(|test| test.rsplit([':', '›', '>', '/', '.']).next()).map(str::trim);
    let is_whole =
        |(at, name): (usize, &str)| !line[at + name.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let said = line.trim_start_matches(|c: char| !c.is_alphanumeric());
    name.is_some_and(|name| name.len() > 5 && line.match_indices(name).any(is_whole))
        || (failure.is_recognised() && failure.message.as_deref().is_some_and(|message| message.contains(said)))
        || failure.text.starts_with(line)
}
