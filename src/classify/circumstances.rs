//! Failures that are neither flakes nor a bug in the change. None of these is excused; each has its own next step.

use super::change::is_deterministic;
use super::context::JobContext;
use crate::model::{
    Comparison, Evidence, Execution, Failure, FailureKind, FailureTopic, Finding, Reason, State, Trigger, has_word,
    words,
};

/// A run for a fork, or for Dependabot, gets no secrets and a token that can only read.
pub fn needs_secrets(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let pull = &cx.facts.change.as_ref().filter(|change| !change.queued)?.pull;
    let is_untrusted = (pull.fork || pull.author.as_deref() == Some("dependabot[bot]"))
        && cx.failed.job.trigger != Trigger::PullTarget;
    let may_be_own = is_deterministic(failure) || cx.commit.change.edited_test(failure).is_some();
    (is_untrusted && !may_be_own && failure.is_about(FailureTopic::MissingCredential))
        .then(|| Finding::new(Reason::NeedsSecrets, []))
}

/// For a line that cannot be compared with other runs, in a run that does get secrets.
pub fn lacks_access(_: JobContext, failure: &Failure) -> Option<Finding> {
    failure.is_about(FailureTopic::MissingCredential).then(|| Finding::new(Reason::LacksAccess, []))
}

/// Such a check passes on the same commit once someone acts, which is no sign of a flake.
pub fn policy_check(cx: JobContext, failure: &Failure) -> Option<Finding> {
    (cx.facts.change.is_some() && failure.is_about(FailureTopic::PullRequest))
        .then(|| Finding::new(Reason::PolicyCheck, []))
}

/// The job only waits for another, which had not ended when it gave up.
pub fn gave_up_waiting(cx: JobContext) -> Option<Finding> {
    let (failed, own) = (cx.failed, &cx.failed.job);
    let failures = &failed.scan.failures;
    let ran_a_check = failures.iter().any(|it| it.kind == FailureKind::Test || is_deterministic(it));
    if ran_a_check || !(failed.timed_out() || failures.iter().any(|failure| failure.is_about(FailureTopic::GaveUp))) {
        return None;
    }
    let said = failed.scan.awaited.as_deref()?;
    let names = |name: &str| words(name).next().is_some() && words(name).all(|word| has_word(said, &[word]));
    let is_awaited = |job: &&std::sync::Arc<Execution>| {
        let was_unfinished = job.completed_at.is_none_or(|end| Some(end) > own.completed_at);
        let in_other_workflow = job.key.workflow != own.key.workflow;
        was_unfinished
            && (names(job.key.matrix()) || (in_other_workflow && names(&job.key.workflow)))
            && job.key.matrix() != own.key.matrix()
    };
    let awaited = cx.commit.current.iter().find(is_awaited)?;
    let evidence = Evidence::WaitsFor { name: awaited.key.to_string(), witness: awaited.as_ref().into() };
    Some(Finding::new(Reason::GaveUpWaiting, [evidence]))
}

/// In a merge queue the failure may belong to the entry ahead, which has not shown yet whether it has it.
pub fn queued_behind(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (pr, ahead) =
        cx.failed.history.below.first().filter(|_| cx.facts.change.as_ref().is_some_and(|it| it.queued))?;
    let is_open =
        matches!(ahead.compare(failure), Comparison::Silent) || ahead.jobs.iter().any(|it| it.state == State::Pending);
    is_open.then(|| Finding::new(Reason::QueuedBehind, [Evidence::QueuedBehind { pr: *pr }]))
}
