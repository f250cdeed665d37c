//! Compares a failure with the same job's result without the change.

use super::Trial;
use crate::model::{Evidence, Execution, Failure, Finding, Reading, Reason, Results, Signature, State, Witness};

/// What one commit's executions of a job say about one failure.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    Fails(&'a Execution),
    /// The job failed, and it is not known how.
    Unreadable(&'a Execution),
    /// The job, or one of its shards, did not get to test the code.
    Silent,
    FailsOtherwise(&'a Execution),
    Passes(&'a Execution),
    Skipped,
}

impl Standing<'_> {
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

pub fn standing(results: &Results, signature: Signature) -> Standing<'_> {
    let shards = results.jobs.chunk_by(|a, b| a.lane == b.lane).map(|executions| {
        // A job that passed on any attempt is not broken.
        if let Some(passed) = executions.iter().find(|job| job.state == State::Passed) {
            return Standing::Passes(passed);
        }
        let tested = |job: &&std::sync::Arc<Execution>| job.reading != Reading::Infra || job.has(signature);
        match executions.iter().rev().filter(|job| job.state == State::Failed).find(tested) {
            Some(job) if job.has(signature) => Standing::Fails(job),
            Some(job) if job.reading == Reading::Whole => Standing::FailsOtherwise(job),
            Some(job) => Standing::Unreadable(job),
            None if executions.iter().all(|job| job.state == State::Skipped) => Standing::Skipped,
            None => Standing::Silent,
        }
    });
    shards.min_by_key(|standing| standing.rank()).unwrap_or(Standing::Silent)
}

/// The nearest branch commit under the change on which the job finished, and its distance from the base.
fn on_branch<'a>(trial: Trial<'a>, failure: &Failure) -> Option<(usize, Standing<'a>)> {
    let near = trial.case.history.ancestors.iter().take(trial.policy.max_base_distance + 1);
    near.map(|results| standing(results, failure.signature)).enumerate().find(|(_, standing)| standing.says_something())
}

/// The nearest result under the change: in its stack, or else on the branch.
fn nearest<'a>(trial: Trial<'a>, failure: &Failure) -> Option<(usize, Standing<'a>)> {
    let below = trial.case.history.below.iter().map(|(_, results)| standing(results, failure.signature));
    below.enumerate().find(|(_, standing)| standing.says_something()).or_else(|| on_branch(trial, failure))
}

pub fn fails_on_base(trial: Trial, failure: &Failure) -> Option<Finding> {
    let history = &trial.case.history;
    let of = |results| standing(results, failure.signature);
    // If a change lower in the stack has mended it, this one has brought it back.
    if history.below.iter().any(|(_, results)| of(results).is_clean()) {
        return None;
    }
    let (distance, Standing::Fails(witness)) = on_branch(trial, failure)? else { return None };
    let mut evidence = vec![Evidence::FailsOnBase { witness: witness.into(), distance }];

    if let Some(last_good) = history.ancestors.iter().position(|results| of(results).is_clean()) {
        let first_bad =
            history.ancestors[..last_good].iter().rfind(|results| matches!(of(results), Standing::Fails(_)));
        evidence.extend(first_bad.map(|results| Evidence::BrokenSince { sha: results.sha.clone() }));
    }
    let since_last_failure =
        history.descendants.iter().rev().take_while(|results| !matches!(of(results), Standing::Fails(_)));
    let (reason, outlook) = match since_last_failure.filter(|results| of(results).is_clean()).last() {
        Some(fix) => (Reason::FixedOnBase, Evidence::FixedBy { sha: fix.sha.clone() }),
        None => (Reason::FailsOnBase, Evidence::StillBroken { branch: trial.facts.branch.clone() }),
    };
    evidence.push(outlook);
    Some(Finding { reason, evidence })
}

/// What shows that the failure is absent without the change.
pub fn clean_baseline(trial: Trial, failure: &Failure) -> Option<Evidence> {
    match nearest(trial, failure)? {
        (distance, Standing::Passes(job)) => Some(Evidence::PassesOnBase { witness: job.into(), distance }),
        (distance, Standing::FailsOtherwise(job)) => {
            Some(Evidence::FailsOtherwiseOnBase { witness: job.into(), distance })
        }
        _ => None,
    }
}

/// The last word on a failure that nothing explains.
pub fn is_new(trial: Trial, failure: &Failure) -> Finding {
    if let Some(evidence) = clean_baseline(trial, failure) {
        return Finding::new(Reason::NewFailure, [evidence]);
    }
    match nearest(trial, failure) {
        Some((distance, Standing::Unreadable(job) | Standing::Fails(job))) => Finding::new(
            Reason::BaselineUnreadable,
            [Evidence::BaseUnreadable { witness: Witness::from(job), distance }],
        ),
        _ => {
            let sha = trial.case.job.base.clone().or_else(|| trial.facts.base.clone());
            Finding::new(Reason::NoBaseline, [Evidence::NoBaseline { sha }])
        }
    }
}
