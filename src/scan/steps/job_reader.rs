//! Follows a job through its steps, and keeps the failures of those that failed it.
//!
//! Echoed scripts, steps that passed or were allowed to fail, and clean-up yield nothing. A log with no markers is
//! one step. A marker that a test may have printed never drops a cause.

use std::io::{self, Read};

use super::combine::FailedSteps;
use super::listed::{self, ListedSteps};
use super::step_reader::{Criteria, Outlining, StepReader};
use crate::model::{Checkout, Failure, FailureKind, JobStep, Outline, Scan, StepOutline, Time};
use crate::pattern::Prefilter;
use crate::scan::failures::resolve::TAIL_RULE;
use crate::scan::rules::MOST_FAILURES;
use crate::scan::text::dialect::Marker;
use crate::scan::text::script::Script;
use crate::scan::text::window::{REACH, Window};

const MOST_OUTLINES: usize = 200;
const MOST_NEW_ERRORS: usize = 3;

pub struct JobReader<'a> {
    by: Criteria<'a>,
    /// The first step that failed the job, as the CI system names it.
    failed_step: Option<&'a str>,
    listed: &'a [JobStep],
    step: StepReader<'a>,
    /// When the current step began.
    began: Option<Time>,
    /// The steps that failed although the CI system lists them as passed.
    set_aside: FailedSteps,
    /// Those of the steps that did not fail the job.
    outlines: Vec<StepOutline>,
    has_ended: bool,
    /// The current step has that name, and has not yet ended.
    is_in_failed_step: bool,
    failed: FailedSteps,
    /// The steps that failed before the one with that name, once it has been met.
    tolerated: Option<FailedSteps>,
    /// For a log that was cut off, or that never says which step failed.
    unmarked: FailedSteps,
    /// From steps that did not fail the job.
    flakes: Vec<Failure>,
    /// What those steps stated that the passing log lacks, latest last.
    new_errors: Vec<Failure>,
    skip_to: usize,
    echoing: bool,
    cleaning_up: bool,
    /// Set by the first checkout, even if that was not of a merge.
    checkout: Option<Option<Checkout>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StepEnding {
    Failed,
    /// Passed, as far as the log tells.
    Unmarked,
}

impl<'a> JobReader<'a> {
    pub fn new(by: Criteria<'a>, failed_step: Option<&'a str>, listed: &'a [JobStep]) -> Self {
        Self {
            by,
            failed_step,
            step: StepReader::new(by, 0),
            listed,
            began: None,
            set_aside: FailedSteps::default(),
            outlines: Vec::new(),
            has_ended: false,
            is_in_failed_step: false,
            failed: FailedSteps::default(),
            tolerated: None,
            unmarked: FailedSteps::default(),
            flakes: Vec::new(),
            new_errors: Vec::new(),
            skip_to: 0,
            echoing: false,
            cleaning_up: false,
            checkout: None,
        }
    }

    pub fn scan(mut self, log: &mut dyn Read, prefilter: &Prefilter) -> io::Result<Scan> {
        let window = Window::slide(log, prefilter, |window, at| self.visit(window, at))?;
        Ok(self.finish(&window))
    }

    #[inline]
    fn visit(&mut self, window: &Window, at: usize) {
        let body = window.unmasked_body(at);
        if body.is_empty() || at < self.skip_to {
            return;
        }
        match window.marker(at) {
            marker if self.echoing => self.read_echo(marker, window, at),
            Some(marker) => self.follow(marker, window, at),
            None if self.cleaning_up => {}
            None => {
                if self.checkout.is_none() && body.starts_with("HEAD is now at ") {
                    self.checkout = self.checkout_at(window, at);
                }
                self.step.take(window, at);
            }
        }
    }

    #[inline(never)]
    fn read_echo(&mut self, marker: Option<Marker>, window: &Window, at: usize) {
        self.step.first_row = at + 1;
        match marker {
            None => self.step.script.read_echo(window.output(at)),
            Some(Marker::Hidden) => {}
            Some(marker) => {
                self.echoing = false;
                self.follow(marker, window, at);
            }
        }
    }

    /// `None` in a script, which can print anything.
    fn checkout_at(&self, window: &Window, at: usize) -> Option<Option<Checkout>> {
        let is_sha = |text: &str| matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit());
        // A runner that is used again first resets the last job's checkout, which says nothing of this one.
        let is_reset = window.before(at, 1).any(|row| window.body(row).ends_with("reset --hard HEAD"));
        match window.body(at).split(' ').skip(5).collect::<Vec<_>>()[..] {
            _ if self.step.script.is_shell || is_reset => None,
            ["Merge", head, "into", base] if is_sha(head) && is_sha(base) => {
                Some(Some(Checkout { head: head.to_owned(), base: base.to_owned() }))
            }
            _ => Some(None),
        }
    }

    #[inline(never)]
    fn follow(&mut self, marker: Marker, window: &Window, at: usize) {
        match marker {
            Marker::Step { name, work } => {
                self.begin(window, at, name);
                self.step.script.work = work;
            }
            Marker::EchoedStep { name, action } => {
                self.begin(window, at, window.step_column(at).unwrap_or(name));
                action.into_iter().for_each(|action| self.step.script.add_line(action));
                self.echoing = true;
            }
            Marker::Echo => (self.echoing, self.step.script.is_shell) = (true, true),
            Marker::CommandStep { command, more_rows } => {
                self.begin(window, at + more_rows, command);
                self.step.script = Script::of_command(command);
            }
            Marker::NextCommand(name) | Marker::NextStage(name) if !self.cleaning_up => {
                self.step.move_on();
                self.step.set_name(name);
                self.step.script =
                    if marker == Marker::NextCommand(name) { Script::of_command(name) } else { Script::default() };
            }
            Marker::Command(command) if self.step.script.text().is_none() => self.step.script.add_line(command),
            Marker::Command(command) => self.step.script.note_command(command),
            Marker::HiddenRows(more_rows) => self.skip_to = at + more_rows + 1,
            Marker::Passed { more_rows } => self.end_step(window, at + more_rows, StepEnding::Unmarked),
            Marker::Failed { more_rows } => {
                if more_rows == 0 {
                    self.step.read(window, at);
                }
                if !fails_further_on(window, at + more_rows) || !self.step.script.is_shell {
                    self.end_step(window, at + more_rows, StepEnding::Failed);
                }
            }
            Marker::PostJob
                if self.step.script.is_shell && (self.is_in_failed_step || fails_further_on(window, at)) => {}
            Marker::PostJob => {
                self.end_step(window, at, StepEnding::Unmarked);
                self.cleaning_up = !self.failed.scan.failures.is_empty();
            }
            Marker::CleanUp | Marker::JobEnded => {
                self.step.keep_tail(window, at);
                (self.cleaning_up, self.has_ended) =
                    (marker == Marker::CleanUp, self.has_ended || marker == Marker::JobEnded);
                if marker == Marker::JobEnded && !window.body(at).starts_with('[') {
                    self.step.read(window, at);
                }
            }
            _ => {}
        }
    }

    /// Begins a step after the row `at`, unless the last cannot have ended.
    fn begin(&mut self, window: &Window, at: usize, name: &str) {
        let is_running = self.is_in_failed_step || (self.step.matches.is_unfinished && self.step.has_causes());
        if is_running && self.step.script.is_shell {
            self.step.move_on();
            (self.step.matches.is_unfinished, self.step.script) = (false, Script::default());
        } else {
            self.end_step(window, at, StepEnding::Unmarked);
        }
        self.step.set_name(name);
        self.step.script.title = self.step.name.clone().unwrap_or_default();
        (self.cleaning_up, self.began) = (false, window.time(at));
        if self.tolerated.is_none() && self.failed_step.is_some_and(|failed| failed.trim() == name.trim()) {
            self.is_in_failed_step = true;
            let mut tolerated = std::mem::take(&mut self.failed);
            self.flakes.append(&mut tolerated.scan.flakes);
            (self.tolerated, self.unmarked) = (Some(tolerated), FailedSteps::default());
        }
    }

    /// Ends the current step with the row `at`.
    fn end_step(&mut self, window: &Window, at: usize, ending: StepEnding) {
        let mut step = std::mem::replace(&mut self.step, StepReader::new(self.by, at + 1));
        (self.skip_to, self.is_in_failed_step, self.step.root) = (at + 1, false, step.root.clone());
        if step.script.text().is_none()
            && let Some(command) = self.failed_step.and_then(|name| name.strip_prefix("Run "))
            && step.name.is_none()
        {
            step.script.add_line(command);
        }
        let has_failed = ending == StepEnding::Failed || (step.flagged && !step.script.is_shell);
        let ended = if ending == StepEnding::Failed { window.time(at) } else { step.flagged_at };
        let listed = ListedSteps::new(self.listed, self.began.take(), ended);
        let is_tolerated = has_failed && listed.was_tolerated();
        if (!has_failed || is_tolerated || self.by.outlining == Outlining::EveryStep)
            && self.outlines.len() < MOST_OUTLINES
        {
            self.outlines.extend(step.outline_as_passed());
        }
        if has_failed && (self.failed.is_full() || self.set_aside.is_full()) {
            self.failed.scan.incomplete = true;
        } else if is_tolerated {
            let mut scan = step.finish(window, at);
            self.flakes.append(&mut scan.flakes);
            self.set_aside.add(Scan { outline: None, ..scan }, &step.script);
        } else if has_failed {
            listed.name().into_iter().for_each(|name| step.set_name(name));
            self.failed.add(step.finish(window, at), &step.script);
            self.failed.has_lost_runner |= step.has_lost_runner();
        } else if self.failed.is_empty() {
            self.new_errors.extend(step.new_error());
            self.new_errors.drain(..self.new_errors.len().saturating_sub(MOST_NEW_ERRORS));
            if step.has_causes() && !self.unmarked.is_full() {
                let mut scan = step.finish(window, at);
                scan.failures.retain(|failure| failure.is_recognised() && failure.kind != FailureKind::Infra);
                self.flakes.append(&mut scan.flakes);
                self.flakes.truncate(MOST_FAILURES);
                self.unmarked.add(Scan { outline: None, ..scan }, &Script::default());
            }
        }
    }

    fn finish(mut self, window: &Window) -> Scan {
        let has_failed_step = !self.failed.scan.failures.is_empty();
        // Only a system that echoes its scripts is sure to say how each one failed.
        let is_open = self.step.script.is_shell && self.step.script.is_echoed;
        let is_cut_off = is_open || (has_failed_step && self.failed.count < listed::failed_checks(self.listed));
        if self.by.outlining == Outlining::EveryStep {
            self.outlines.extend(self.step.outline_as_passed());
        }
        let mut last = self.step.finish(window, window.end());
        last.outline.take_if(|_| window.dialect().is_some() && !self.has_ended && (is_open || !self.step.flagged));
        let is_last_failed = self.step.flagged || window.dialect().is_some_and(|dialect| dialect.last_step_failed);
        let mut scan = if has_failed_step {
            // Only a flagged row, or a runner's end, counts after the last step that failed.
            if self.step.flagged || self.step.has_lost_runner() {
                self.failed.add(last, &self.step.script);
            }
            // A step that only exits does so for the steps that were allowed to fail.
            let only_exits = !self.failed.has_check;
            for tolerated in
                self.tolerated.into_iter().chain([self.set_aside]).filter(|it| !it.is_empty() && only_exits)
            {
                self.failed.add(Scan { outline: None, ..tolerated.scan }, &Script::default());
            }
            self.failed.scan
        } else if is_last_failed || last.failures.iter().any(Failure::is_recognised) {
            last
        } else {
            // No step is known to have failed, so these may be errors that the job survived.
            self.unmarked.scan.incomplete |= !self.unmarked.scan.failures.is_empty();
            self.unmarked.scan.merge(last);
            self.unmarked.scan
        };
        // With nothing new in the failed step, an earlier one may have spoilt what it needed.
        if scan.failures.iter().all(|failure| failure.is_generic() && failure.rule != TAIL_RULE) {
            scan.failures.extend(self.new_errors.into_iter().rev());
        }
        scan.flakes.append(&mut self.flakes);
        scan.failures.sort_by_key(|failure| failure.kind != FailureKind::Test);
        scan.tidy();
        if self.by.outlining != Outlining::Nothing {
            let failed =
                scan.outline.take().filter(|_| self.by.outlining == Outlining::FailedSteps).unwrap_or_default();
            let steps = failed.steps.into_iter().chain(self.outlines).collect();
            scan.outline = Some(Outline { version: Outline::VERSION, steps });
        }
        Scan { checkout: self.checkout.flatten(), is_cut_off, ..scan }
    }
}

/// Whether the notice of a failed step follows with no step begun in between, so that the row at `at` was printed.
fn fails_further_on(window: &Window, at: usize) -> bool {
    let is_boundary = |marker: &Marker| marker.ends_output() && !matches!(marker, Marker::PostJob | Marker::Remark);
    let next = window.after(at, REACH).filter_map(|row| Some((row, window.marker(row).filter(is_boundary)?))).next();
    next.is_some_and(|(row, marker)| marker == Marker::FAILED && window.body(row).contains("exit code"))
}
