//! Follows a job through its steps, and keeps the findings of those that failed.
//!
//! Echoed scripts, steps that passed and clean-up after a failure yield nothing. A log with no markers is one step.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::finding::{self, Finding, Headings};
use super::findings::Findings;
use super::frame::{self, Marker};
use super::merge::MOST_FAILURES;
use super::resolve::resolve;
use super::rule::{RuleKind, Strength};
use super::ruleset::RuleSet;
use super::window::{REACH, Window};
use crate::model::{Checkout, Failure, FailureKind, Scan};
use crate::sanitize::head;
use crate::sanitize::pattern::Prefilter;

const TAIL_ROWS: usize = 14;
/// Rows that merely sound like errors are everywhere, so they count only this close to the end of a step.
const VAGUE_ROWS: usize = 100;
const MOST_STEPS: usize = 200;
const LONGEST_COMMAND_ROWS: usize = 60;
const LONGEST_STEP_NAME: usize = 200;

pub fn scan(rules: &RuleSet, prefilter: &Prefilter, log: &mut dyn Read, job: Option<&str>) -> io::Result<Scan> {
    let mut reader = Job {
        rules,
        name: job,
        step: Step::default(),
        failed: Outcome::default(),
        unmarked: Outcome::default(),
        flakes: Vec::new(),
        skip_to: 0,
        echoing: false,
        cleaning_up: false,
        in_gitlab: false,
        checkout: None,
    };
    let window = Window::slide(log, prefilter, |window, at| reader.visit(window, at))?;
    Ok(reader.finish(&window))
}

#[derive(Default)]
struct Step {
    name: Option<String>,
    first_row: usize,
    findings: Findings,
    headings: Headings,
    /// The last row that says something of its own.
    last_words: Option<usize>,
    /// Recent rows that only a vague rule could match, each with the progress then.
    doubts: VecDeque<(usize, usize)>,
    is_script: bool,
    /// Actions marked one of its rows as an error. That fails an action, but a script only by its exit code.
    flagged: bool,
    /// The script has said `exit`, so its last words are known, whatever its traps print.
    has_exited: bool,
    failed: bool,
}

impl Step {
    /// Goes on to another command, in a system that does not say how the last one ended.
    fn move_on(&mut self, name: &str) {
        self.findings.forget_weak();
        self.doubts.clear();
        self.name = Some(head(name, LONGEST_STEP_NAME).to_owned());
    }

    /// Counts a row that reports no failure.
    #[inline(always)]
    fn advance(&mut self, window: &Window, row: usize, body: &str) {
        if let Some(command) = body.strip_prefix("+ ") {
            self.findings.note_command(command);
        } else if !finding::is_trace(body) {
            self.findings.progress += usize::from(!window.is_redraw(row));
            self.last_words = Some(row);
        }
    }

    fn forget_doubts_before(&mut self, row: usize) {
        while self.doubts.pop_front_if(|(doubted, _)| *doubted < row).is_some() {}
    }
}

/// The failures of several steps together.
#[derive(Default)]
struct Outcome {
    scan: Scan,
    /// A script failed without saying why.
    has_silent_step: bool,
    steps: usize,
    /// The runner is gone, so whatever fails later fails for that.
    is_final: bool,
}

impl Outcome {
    fn add(&mut self, mut step: Scan, is_script: bool) {
        self.steps += 1;
        let has_cause = |scan: &Scan| scan.failures.iter().any(Failure::is_recognised);
        let judges_code =
            |failure: &Failure| matches!(failure.kind, FailureKind::Test | FailureKind::Lint | FailureKind::Build);
        if self.is_final && !step.failures.iter().any(judges_code) {
            return;
        }
        if has_cause(&self.scan) && !has_cause(&step) && !is_script {
            // An action that reports or uploads results fails because there are none.
            return;
        }
        self.has_silent_step |= is_script && step.failures.iter().all(Failure::is_generic);
        let is_first_evidence = self.scan.failures.iter().all(Failure::is_generic)
            && (self.scan.failures.is_empty() || !step.failures.iter().all(Failure::is_generic));
        if is_first_evidence || (has_cause(&step) && !has_cause(&self.scan)) {
            std::mem::swap(&mut self.scan, &mut step);
        }
        self.scan.failures.append(&mut step.failures);
        self.scan.merge(step);
        self.scan.incomplete |= self.has_silent_step && !self.scan.failures.iter().all(Failure::is_generic);
    }
}

struct Job<'a> {
    rules: &'a RuleSet,
    name: Option<&'a str>,
    step: Step,
    failed: Outcome,
    /// For a log that was cut off, or that never says which step failed.
    unmarked: Outcome,
    /// From steps that passed.
    flakes: Vec<Failure>,
    skip_to: usize,
    echoing: bool,
    cleaning_up: bool,
    in_gitlab: bool,
    /// Set by the first checkout, even if that was not of a merge.
    checkout: Option<Option<Checkout>>,
}

impl Job<'_> {
    #[inline]
    fn visit(&mut self, window: &Window, at: usize) {
        let body = window.body(at);
        if body.is_empty() || at < self.skip_to {
            return;
        }
        let flagged = window.frame(at).flagged;
        let marker = Marker::of(body, flagged);
        if self.echoing {
            self.step.findings.note_command(body);
            self.step.is_script |= body.starts_with("shell: ");
            self.echoing = !matches!(marker, Some(Marker::EndGroup | Marker::Failed));
            self.step.first_row = at + 1;
            if marker != Some(Marker::Failed) {
                return;
            }
        }
        match marker {
            None if self.cleaning_up => {}
            None => {
                self.step.flagged |= flagged;
                // A runner that is used again first resets the last job's checkout, which says nothing of this one.
                if self.checkout.is_none()
                    && let Some(summary) = body.strip_prefix("HEAD is now at ")
                    && !window.before(at, 1).any(|row| window.body(row).ends_with("reset --hard HEAD"))
                {
                    self.checkout = self.checkout_of(summary);
                }
                if flagged || window.candidates(at).next().is_some() {
                    self.read(window, at);
                } else {
                    self.step.advance(window, at, body);
                }
            }
            Some(marker) => {
                self.follow(marker, window, at);
                if let Marker::Command(command) = marker {
                    self.step.findings.note_command(command);
                }
            }
        }
    }

    /// `None` in a script, which can print anything.
    fn checkout_of(&self, summary: &str) -> Option<Option<Checkout>> {
        let is_sha = |text: &str| matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit());
        match summary.split(' ').collect::<Vec<_>>()[..] {
            _ if self.step.is_script => None,
            [_, "Merge", head, "into", base] if is_sha(head) && is_sha(base) => {
                Some(Some(Checkout { head: head.to_owned(), base: base.to_owned() }))
            }
            _ => Some(None),
        }
    }

    #[inline(never)]
    fn follow(&mut self, marker: Marker, window: &Window, at: usize) {
        match marker {
            Marker::Run(command) => {
                let column = window.frame(at).columns.then(|| frame::step_column(window.whole(at))).flatten();
                self.begin(window, at, Some(&column.map_or_else(|| format!("Run {command}"), str::to_owned)));
                (self.echoing, self.cleaning_up) = (true, false);
            }
            Marker::PostJob => {
                self.begin(window, at, None);
                self.cleaning_up = !self.failed.scan.failures.is_empty();
            }
            Marker::Section(name) => {
                // `after_script` runs after a script that passed, too.
                (self.in_gitlab, self.cleaning_up) = (true, false);
                self.begin(window, at, Some(name));
            }
            Marker::Command(command) if at > 0 && window.marker(at - 1) == Some(Marker::Timer) => {
                self.begin(window, at, Some(command));
                self.step.is_script = true;
            }
            Marker::Command(name) if self.in_gitlab && !self.cleaning_up => self.step.move_on(name),
            // Jenkins also opens the stages that it then skips.
            Marker::Stage(_) if window.after(at, 1).any(|row| window.body(row).starts_with("Stage \"")) => {}
            Marker::Stage(name) if !self.cleaning_up => self.step.move_on(name),
            Marker::Passed => self.begin(window, at, None),
            Marker::Failed => {
                self.read(window, at);
                self.step.failed = true;
                self.begin(window, at, None);
            }
            Marker::LongVerdict => {
                let is_end = |&row: &usize| {
                    window.body(row).contains("\" exited with ") || window.body(row).contains("\" failed and exited")
                };
                match window.after(at, LONGEST_COMMAND_ROWS).find(is_end) {
                    Some(end) => {
                        self.step.failed = !window.body(end).ends_with(" 0.");
                        self.begin(window, at, None);
                        self.skip_to = end + 1;
                    }
                    None => self.read(window, at),
                }
            }
            Marker::Exit => {
                self.step.has_exited = false;
                self.keep_tail(window, at);
                self.step.has_exited = true;
            }
            Marker::CleanUp => {
                self.keep_tail(window, at);
                self.cleaning_up = true;
            }
            Marker::JobFailed => {
                self.keep_tail(window, at);
                self.cleaning_up = false;
                if !window.body(at).starts_with('[') {
                    self.read(window, at);
                }
            }
            _ => {}
        }
    }

    /// Tries the rules on a row of output. The first that holds has it.
    #[inline(never)]
    fn read(&mut self, window: &Window, at: usize) {
        let spec = |index: usize| &self.rules.rules[index].spec;
        let is_ignore = |&index: &usize| spec(index).kind == RuleKind::Ignore;
        let mut deferred = false;
        let matched = window.candidates(at).filter(|index| !is_ignore(index)).find(|&index| {
            // A heading may be out of reach by the time that a deferred row is read.
            let is_vague = spec(index).is_vague() && spec(index).heading.is_none();
            deferred |= is_vague;
            !is_vague && self.holds(index, window, at)
        });
        let matched = matched.or(self.rules.flagged.filter(|_| window.frame(at).flagged));
        let matched = matched.filter(|&found| !self.is_ignored(found, window, at));
        let progress = self.step.findings.progress;
        if let Some(index) = matched {
            return self.record(index, window, at, progress);
        }
        if deferred {
            self.step.forget_doubts_before(at.saturating_sub(VAGUE_ROWS));
            self.step.doubts.push_back((at, progress));
        }
        self.step.advance(window, at, window.body(at));
    }

    /// Whether an earlier rule than `found` says that the row is harmless.
    fn is_ignored(&self, found: usize, window: &Window, at: usize) -> bool {
        self.rules.ignores.iter().any(|&index| index < found && self.holds(index, window, at))
    }

    fn holds(&self, index: usize, window: &Window, at: usize) -> bool {
        let rule = &self.rules.rules[index];
        rule.applies_to(self.name) && finding::holds(rule, window, at)
    }

    fn record(&mut self, index: usize, window: &Window, at: usize, progress: usize) {
        let (rule, step) = (&self.rules.rules[index], &mut self.step);
        if step.findings.admit(index, &rule.spec, at) {
            let mut finding = Finding { progress, ..Finding::read(index, rule, window, at, &mut step.headings) };
            if rule.spec.kind != RuleKind::TestOutput {
                finding.surround(window, step.first_row, step.findings.wants_context(index));
            }
            step.findings.add(&rule.spec, finding);
        }
    }

    /// Reads the step's last rows closely, while they are still in the window.
    fn keep_tail(&mut self, window: &Window, at: usize) {
        self.step.forget_doubts_before(at.saturating_sub(VAGUE_ROWS));
        if self.step.has_exited {
            return;
        }
        for (row, progress) in std::mem::take(&mut self.step.doubts) {
            if let Some(index) = window.candidates(row).find(|&index| self.holds(index, window, row))
                && !self.is_ignored(index, window, row)
            {
                self.record(index, window, row, progress);
            }
        }
        let Some(last) = self.step.last_words.take().filter(|last| at - last + TAIL_ROWS < REACH) else { return };
        let rows = window.before(last, TAIL_ROWS).start.max(self.step.first_row).min(last)..last + 1;
        let mut tail = Finding::at(window, finding::start_of_last_words(window, rows.clone()));
        tail.show(window, rows, true);
        self.step.findings.tail = Some(tail);
    }

    /// Ends the current step at a row, and begins the next.
    fn begin(&mut self, window: &Window, at: usize, name: Option<&str>) {
        let has_failed = self.step.failed || (self.step.flagged && !self.step.is_script);
        if has_failed && self.failed.steps >= MOST_STEPS {
            self.failed.scan.incomplete = true;
        } else if has_failed {
            let scan = self.resolve(window, at);
            self.failed.add(scan, self.step.is_script);
            self.failed.is_final |= self.has_lost_runner();
        } else if self.failed.steps == 0 && self.unmarked.steps < MOST_STEPS && !self.step.findings.causes.is_empty() {
            let mut scan = self.resolve(window, at);
            scan.failures.retain(|failure| failure.is_recognised() && failure.kind != FailureKind::Infra);
            self.flakes.append(&mut scan.flakes);
            self.flakes.truncate(MOST_FAILURES);
            self.unmarked.add(scan, false);
        }
        let name = name.map(|name| head(name, LONGEST_STEP_NAME).to_owned());
        self.step = Step { name, first_row: at + 1, ..Step::default() };
    }

    fn has_lost_runner(&self) -> bool {
        self.step
            .findings
            .infra
            .findings
            .iter()
            .any(|error| self.rules.rules[error.rule].spec.strength == Strength::Cause)
    }

    fn resolve(&mut self, window: &Window, at: usize) -> Scan {
        self.keep_tail(window, at);
        Scan { failed_step: self.step.name.clone(), ..resolve(&self.step.findings, self.rules, self.name) }
    }

    fn finish(mut self, window: &Window) -> Scan {
        let has_failed_step = !self.failed.scan.failures.is_empty();
        let last = self.resolve(window, window.end());
        let mut scan = if has_failed_step {
            // Only a row that Actions flagged, or a runner's end, counts after the last step that failed.
            if self.step.flagged || self.has_lost_runner() {
                self.failed.add(last, false);
            }
            self.failed.scan
        } else if self.in_gitlab || self.step.flagged || last.failures.iter().any(Failure::is_recognised) {
            last
        } else {
            // No step is known to have failed, so these may be errors that the job survived.
            self.unmarked.scan.incomplete |= !self.unmarked.scan.failures.is_empty();
            self.unmarked.scan.merge(last);
            self.unmarked.scan
        };
        scan.flakes.append(&mut self.flakes);
        scan.failures.sort_by_key(|failure| failure.kind != FailureKind::Test);
        scan.tidy();
        Scan { checkout: self.checkout.flatten(), ..scan }
    }
}
