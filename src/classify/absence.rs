//! What shows that a failure is absent without the change, and whether that still holds.

use super::context::JobContext;
use super::{baseline, peers};
use crate::model::{Comparison, Evidence, Execution, Failure, FailureKind, FailureTopic, LogCoverage, State, Time};

/// A run without the change and without the failure.
pub struct CleanRun {
    pub evidence: Evidence,
    pub ended: Option<Time>,
    /// It is that of the base itself.
    pub is_exact: bool,
    /// Too much may have changed since for it to speak of this failure.
    pub has_aged: bool,
}

impl CleanRun {
    fn new(cx: JobContext, failure: &Failure, job: &Execution, evidence: Evidence) -> Self {
        let distance = match evidence {
            Evidence::PassesOnBase { distance, .. } | Evidence::FailsOtherwiseOnBase { distance, .. } => Some(distance),
            _ => None,
        };
        let age = cx.failed.job.completed_at.zip(job.completed_at).map(|(own, other)| own - other);
        // Dependencies change without a commit, and a linter's finding in another file may have come with one since.
        let is_old = failure.is_about(FailureTopic::Dependencies) && age > Some(cx.policy.dependencies_age_after);
        let is_elsewhere = failure.kind == FailureKind::Lint
            && failure.file.is_some()
            && !cx.commit.change.files().is_empty()
            && cx.commit.change.edited_file(failure).is_none();
        let untested_between =
            distance.is_some_and(|distance| cx.failed.history.ancestors.iter().take(distance).any(|it| !it.skipped));
        Self {
            evidence,
            ended: job.completed_at,
            is_exact: distance == Some(0),
            has_aged: is_old || (is_elsewhere && untested_between),
        }
    }
}

/// The nearest result under the change, or else that of a peer or an earlier push.
pub fn near_the_base(cx: JobContext, failure: &Failure) -> Option<CleanRun> {
    let (job, evidence) = match baseline::nearest(cx, failure) {
        Some((distance, Comparison::Passes(job))) => (job, Evidence::PassesOnBase { witness: job.into(), distance }),
        Some((distance, Comparison::FailsOtherwise(job))) => {
            (job, Evidence::FailsOtherwiseOnBase { witness: job.into(), distance })
        }
        Some((_, Comparison::Fails(_))) => return None,
        _ => peers::clean_witness(cx, failure)?,
    };
    Some(CleanRun::new(cx, failure, job, evidence))
}

/// The job's latest run for anybody else that would have shown the failure. Its base may be any, so it supports only
/// blame that has other grounds too.
pub fn lately(cx: JobContext, failure: &Failure) -> Option<CleanRun> {
    let would_show = |job: &Execution| {
        job.state == State::Passed || job.coverage == LogCoverage::Whole || job.has_family(failure.family)
    };
    // A download can break between two runs a minute apart.
    if failure.is_about(FailureTopic::Dependencies) && failure.kind != FailureKind::Setup {
        return None;
    }
    let last = cx.others_runs().iter().map(|run| run.job.as_ref()).find(|job| would_show(job))?;
    let evidence = Evidence::AbsentElsewhere { witness: last.into() };
    (!last.has_family(failure.family)).then(|| CleanRun::new(cx, failure, last, evidence))
}
