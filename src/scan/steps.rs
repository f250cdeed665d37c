//! Follows a job through its steps, and keeps the findings of those that failed.
//!
//! Echoed scripts, steps that passed and clean-up after a failure yield nothing. A log with no markers is one step.

use std::io::{self, Read};

use super::clean::head;
use super::finding::{self, Finding, Headings};
use super::frame::{self, Marker};
use super::prefilter::Prefilter;
use super::resolve::Findings;
use super::rule::RuleKind;
use super::ruleset::RuleSet;
use super::window::{REACH, Window};
use crate::model::{Checkout, Failure, FailureKind, Scan};

const TAIL_ROWS: usize = 14;
const LONGEST_STEP_NAME: usize = 200;

pub fn scan(rules: &RuleSet, prefilter: &Prefilter, log: &mut dyn Read, job: Option<&str>) -> io::Result<Scan> {
    let mut reader = Job {
        rules,
        name: job,
        step: Step::default(),
        failed: Outcome::default(),
        unmarked: Outcome::default(),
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
    is_script: bool,
    /// Actions marked one of its rows as an error. That fails an action, but a script only by its exit code.
    flagged: bool,
    failed: bool,
}

/// The failures of several steps together.
#[derive(Default)]
struct Outcome {
    scan: Scan,
    /// A script failed without saying why.
    has_silent_step: bool,
}

impl Outcome {
    fn add(&mut self, mut step: Scan, is_script: bool) {
        let has_cause = |scan: &Scan| scan.failures.iter().any(Failure::is_recognised);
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
    echoing: bool,
    cleaning_up: bool,
    in_gitlab: bool,
    /// Set by the first checkout, even if that was not of a merge.
    checkout: Option<Option<Checkout>>,
}

impl Job<'_> {
    fn visit(&mut self, window: &Window, at: usize) {
        let body = window.body(at);
        if body.is_empty() {
            return;
        }
        let marker = window.marker(at);
        if self.echoing {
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
                self.step.flagged |= window.frame(at).flagged;
                // A runner that is used again first resets the last job's checkout, which says nothing of this one.
                if self.checkout.is_none()
                    && let Some(summary) = body.strip_prefix("HEAD is now at ")
                    && !window.before(at, 1).any(|row| window.body(row).ends_with("reset --hard HEAD"))
                {
                    self.checkout = self.checkout_of(summary);
                }
                self.read(window, at);
            }
            Some(marker) => self.follow(marker, window, at),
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
            Marker::Command(name) | Marker::Stage(name)
                if !self.cleaning_up && (self.in_gitlab || matches!(marker, Marker::Stage(_))) =>
            {
                // Jenkins opens the stages that it then skips.
                if !window.after(at, 2).any(|row| window.marker(row) == Some(Marker::CleanUp)) || self.in_gitlab {
                    self.step.findings.forget_weak();
                    self.step.name = Some(head(name, LONGEST_STEP_NAME).to_owned());
                }
            }
            Marker::Passed => self.step = Step { first_row: at + 1, ..Step::default() },
            Marker::Failed => {
                self.read(window, at);
                self.step.failed = true;
                self.begin(window, at, None);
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
    fn read(&mut self, window: &Window, at: usize) {
        let (body, step) = (window.body(at), &mut self.step);
        let rules = &self.rules.rules;
        let holds = |&index: &usize| rules[index].applies_to(self.name) && finding::holds(&rules[index], window, at);
        let is_flagged = window.frame(at).flagged;
        let stated = || is_flagged.then(|| rules.iter().position(|rule| rule.spec.id == "guess.error")).flatten();
        let Some(index) = window.candidates(at).find(holds).or_else(stated) else {
            if !finding::is_trace(body) && !body.starts_with("+ ") {
                step.findings.progress += 1;
                step.last_words = Some(at);
            }
            return;
        };
        let rule = &rules[index];
        if step.findings.wants(&rule.spec, at) {
            let mut finding = Finding::read(index, rule, window, at, &mut step.headings);
            if rule.spec.kind != RuleKind::TestOutput {
                finding.surround(window, step.first_row, step.findings.wants_context(index));
            }
            step.findings.add(&rule.spec, finding);
        }
    }

    /// Notes the step's last words while they are still in the window.
    fn keep_tail(&mut self, window: &Window, at: usize) {
        let Some(last) = self.step.last_words.take().filter(|last| at - last + TAIL_ROWS < REACH) else { return };
        let mut tail = Finding::at(window, last);
        tail.show(window, window.before(last, TAIL_ROWS).start.max(self.step.first_row).min(last)..last + 1, true);
        self.step.findings.tail = Some(tail);
    }

    /// Ends the current step at a row, and begins the next.
    fn begin(&mut self, window: &Window, at: usize, name: Option<&str>) {
        if self.step.failed || (self.step.flagged && !self.step.is_script) {
            let scan = self.resolve(window, at);
            self.failed.add(scan, self.step.is_script);
        } else if self.failed.scan.failures.is_empty() && self.step.findings.has_cause() {
            let mut scan = self.resolve(window, at);
            scan.failures.retain(|failure| failure.is_recognised() && failure.kind != FailureKind::Infra);
            self.unmarked.add(scan, false);
        }
        let name = name.map(|name| head(name, LONGEST_STEP_NAME).to_owned());
        self.step = Step { name, first_row: at + 1, ..Step::default() };
    }

    fn resolve(&mut self, window: &Window, at: usize) -> Scan {
        self.keep_tail(window, at);
        Scan { failed_step: self.step.name.clone(), ..self.step.findings.resolve(self.rules, self.name) }
    }

    fn finish(mut self, window: &Window) -> Scan {
        let has_failed_step = !self.failed.scan.failures.is_empty();
        let last = self.resolve(window, window.end());
        let mut scan = if has_failed_step {
            // Only a row that Actions flagged, or a runner's end, counts after the last step that failed.
            if self.step.flagged || self.step.findings.has_lost_runner(self.rules) {
                self.failed.add(last, false);
            }
            self.failed.scan.flakes.append(&mut self.unmarked.scan.flakes);
            self.failed.scan
        } else if self.in_gitlab || self.step.flagged || last.failures.iter().any(Failure::is_recognised) {
            last
        } else {
            // No step is known to have failed, so these may be errors that the job survived.
            self.unmarked.scan.incomplete |= !self.unmarked.scan.failures.is_empty();
            self.unmarked.scan.merge(last);
            self.unmarked.scan
        };
        scan.tidy();
        Scan { checkout: self.checkout.flatten(), ..scan }
    }
}
