//! Compares a failure with the same job's result without the change.

use super::JobContext;
use crate::model::{Evidence, Execution, Failure, Finding, LogCoverage, Reason, Results, Signature, State, Witness};

/// What one commit's executions of a job say about one failure.
#[derive(Clone, Copy)]
pub enum Comparison<'a> {
    Fails(&'a Execution),
    /// The job failed, and it is not known how.
    Unreadable(&'a Execution),
    /// The job, or one of its shards, did not get to test the code.
    Silent,
    FailsOtherwise(&'a Execution),
    Passes(&'a Execution),
    Skipped,
}

impl Comparison<'_> {
    pub fn is_clean(self) -> bool {
        matches!(self, Self::Passes(_) | Self::FailsOtherwise(_))
    }

    pub fn says_something(self) -> bool {
        !matches!(self, Self::Silent | Self::Skipped)
    }

    /// Among shards, the lowest speaks for all.
    fn rank(self) -> u8 {
        match self {
            Self::Fails(_) => 0,
            Self::Unreadable(_) => 1,
            Self::Silent => 2,
            Self::FailsOtherwise(_) => 3,
            Self::Passes(_) => 4,
            Self::Skipped => 5,
        }
    }
}

pub fn compare(results: &Results, signature: Signature) -> Comparison<'_> {
    let shards = results.jobs.chunk_by(|a, b| a.key == b.key).map(|executions| {
        // A job that passed on any attempt is not broken.
        if let Some(passed) = executions.iter().find(|job| job.state == State::Passed) {
            return Comparison::Passes(passed);
        }
        let tested = |job: &&std::sync::Arc<Execution>| job.coverage != LogCoverage::Infra || job.has(signature);
        match executions.iter().rev().filter(|job| job.state == State::Failed).find(tested) {
            Some(job) if job.has(signature) => Comparison::Fails(job),
            Some(job) if job.coverage == LogCoverage::Whole => Comparison::FailsOtherwise(job),
            Some(job) => Comparison::Unreadable(job),
            None if executions.iter().all(|job| job.state == State::Skipped) => Comparison::Skipped,
            None => Comparison::Silent,
        }
    });
    shards.min_by_key(|compare| compare.rank()).unwrap_or(Comparison::Silent)
}

/// The nearest branch commit under the change on which the job finished, and its distance from the base.
fn on_branch<'a>(cx: JobContext<'a>, failure: &Failure) -> Option<(usize, Comparison<'a>)> {
    let near = cx.failed.history.ancestors.iter().take(cx.policy.max_base_distance + 1);
    near.map(|results| compare(results, failure.signature)).enumerate().find(|(_, compare)| compare.says_something())
}

/// The nearest result under the change: in its stack, or else on the branch.
fn nearest<'a>(cx: JobContext<'a>, failure: &Failure) -> Option<(usize, Comparison<'a>)> {
    let below = cx.failed.history.below.iter().map(|(_, results)| compare(results, failure.signature));
    below.enumerate().find(|(_, compare)| compare.says_something()).or_else(|| on_branch(cx, failure))
}

pub fn fails_on_base(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let history = &cx.failed.history;
    let of = |results| compare(results, failure.signature);
    // If a change lower in the stack has mended it, this one has brought it back.
    if history.below.iter().any(|(_, results)| of(results).is_clean()) {
        return None;
    }
    let (distance, Comparison::Fails(witness)) = on_branch(cx, failure)? else { return None };
    let mut evidence = vec![Evidence::FailsOnBase { witness: witness.into(), distance }];

    if let Some(last_good) = history.ancestors.iter().position(|results| of(results).is_clean()) {
        let first_bad =
            history.ancestors[..last_good].iter().rfind(|results| matches!(of(results), Comparison::Fails(_)));
        evidence.extend(first_bad.map(|results| Evidence::BrokenSince { sha: results.sha.clone() }));
    }
    let since_last_failure =
        history.descendants.iter().rev().take_while(|results| !matches!(of(results), Comparison::Fails(_)));
    let (reason, outlook) = match since_last_failure.filter(|results| of(results).is_clean()).last() {
        Some(fix) => (Reason::FixedOnBase, Evidence::FixedBy { sha: fix.sha.clone() }),
        None => (Reason::FailsOnBase, Evidence::StillBroken { branch: cx.facts.branch.clone() }),
    };
    evidence.push(outlook);
    Some(Finding { reason, evidence })
}

/// What shows that the failure is absent without the change.
pub fn clean_baseline(cx: JobContext, failure: &Failure) -> Option<Evidence> {
    match nearest(cx, failure)? {
        (distance, Comparison::Passes(job)) => Some(Evidence::PassesOnBase { witness: job.into(), distance }),
        (distance, Comparison::FailsOtherwise(job)) => {
            Some(Evidence::FailsOtherwiseOnBase { witness: job.into(), distance })
        }
        _ => None,
    }
}

/// The last word on a failure that nothing explains.
pub fn is_new(cx: JobContext, failure: &Failure) -> Finding {
    if let Some(evidence) = clean_baseline(cx, failure) {
        return Finding::new(Reason::NewFailure, [evidence]);
    }
    match nearest(cx, failure) {
        Some((distance, Comparison::Unreadable(job) | Comparison::Fails(job))) => Finding::new(
            Reason::BaselineUnreadable,
            [Evidence::BaseUnreadable { witness: Witness::from(job), distance }],
        ),
        _ => {
            let sha = cx.failed.job.base.clone().or_else(|| cx.facts.base.clone());
            Finding::new(Reason::NoBaseline, [Evidence::NoBaseline { sha }])
        }
    }
}
