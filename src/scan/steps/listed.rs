//! Joins the steps of a log to those that the CI system lists. A log does not name its steps, so only time can.

use crate::model::{Conclusion, JobStep, Span, Time, is_a_check_step};

/// The system's times are whole seconds, and it does not say how it rounds them.
const SLACK: Span = Span(1);

/// The listed steps that a step of the log may be, or be part of.
pub struct ListedSteps<'a> {
    steps: &'a [JobStep],
    span: Option<(Time, Time)>,
}

fn has_failed(step: &JobStep) -> bool {
    step.conclusion.is_none_or(Conclusion::is_unsuccessful)
}

impl<'a> ListedSteps<'a> {
    pub fn new(steps: &'a [JobStep], began: Option<Time>, ended: Option<Time>) -> Self {
        Self { steps, span: began.zip(ended.or(began)) }
    }

    fn within(&self, slack: Span) -> impl Iterator<Item = &'a JobStep> {
        self.steps.iter().filter(move |step| {
            let spans = |(began, ended): (Time, Time)| {
                step.started_at.is_some_and(|at| at <= began + slack)
                    && step.completed_at.is_none_or(|at| at >= ended - slack)
            };
            step.conclusion != Some(Conclusion::Skipped) && self.span.is_some_and(spans)
        })
    }

    /// Whether the step failed and was allowed to. Where time leaves any doubt, it was not.
    pub fn was_tolerated(&self) -> bool {
        self.within(Span(0)).next().is_some()
            && !self.within(SLACK).any(has_failed)
            && self.steps.iter().any(has_failed)
    }

    /// The name of a step that failed the job, if only one can be meant.
    pub fn name(&self) -> Option<&'a str> {
        let mut failed = self.within(Span(0)).filter(|step| has_failed(step));
        failed.next().filter(|_| failed.next().is_none()).map(|step| step.name.as_str())
    }
}

/// How many failed steps a whole log has at least.
pub fn failed_checks(steps: &[JobStep]) -> usize {
    steps.iter().filter(|step| step.conclusion == Some(Conclusion::Failure) && is_a_check_step(&step.name)).count()
}
