//! The failures of several steps together.

use crate::model::{Failure, FailureKind, Scan};
use crate::scan::text::script::Script;

/// Beyond so many, steps are not read.
const MOST_STEPS: usize = 200;

#[derive(Default)]
pub struct FailedSteps {
    pub scan: Scan,
    pub count: usize,
    /// A step failed without saying why.
    has_silent_step: bool,
    /// A step ran a check of its own.
    pub has_check: bool,
    /// The runner is gone, so whatever fails later fails for that.
    pub has_lost_runner: bool,
}

impl FailedSteps {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn is_full(&self) -> bool {
        self.count >= MOST_STEPS
    }

    pub fn add(&mut self, mut step: Scan, script: &Script) {
        self.count += 1;
        let has_cause = |scan: &Scan| scan.failures.iter().any(Failure::is_recognised);
        let is_silent = |scan: &Scan| scan.failures.iter().all(Failure::is_generic);
        let judges_code =
            |failure: &Failure| matches!(failure.kind, FailureKind::Test | FailureKind::Lint | FailureKind::Build);
        let is_consequence = if self.has_lost_runner {
            !step.failures.iter().any(judges_code)
        } else {
            has_cause(&self.scan) && !has_cause(&step) && script.only_reports()
        };
        if is_consequence {
            return;
        }
        if script.only_reports() && is_silent(&step) {
            step.outline = None;
        }
        self.has_check |= !script.only_exits();
        self.has_silent_step |= !script.only_reports() && is_silent(&step);
        let is_first_evidence = is_silent(&self.scan) && (self.scan.failures.is_empty() || !is_silent(&step));
        if is_first_evidence || (has_cause(&step) && !has_cause(&self.scan)) {
            std::mem::swap(&mut self.scan, &mut step);
        }
        self.scan.failures.append(&mut step.failures);
        self.scan.merge(step);
        self.scan.incomplete |= self.has_silent_step && !is_silent(&self.scan);
    }
}
