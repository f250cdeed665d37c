//! Failures of the runner, the network or a service: by rule, or because everyone has them at once.

use super::context::JobContext;
use crate::model::{Comparison, Evidence, Failure, FailureKind, Finding, Interruption, Reason};

pub fn known_to_a_rule(_: JobContext, failure: &Failure) -> Option<Finding> {
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Infra).then(|| Finding::new(Reason::InfraRule, [rule()]))
}

pub fn found_no_runner(cx: JobContext) -> Option<Finding> {
    let never_started =
        cx.failed.interruption == Some(Interruption::NoRunner) && !cx.failed.has_log && cx.failed.failed_step.is_none();
    let rules = cx.failed.scan.failures.iter().filter(|failure| failure.kind == FailureKind::Infra).take(1);
    never_started.then(|| Finding::new(Reason::InfraRule, rules.map(|it| Evidence::Rule { rule: it.rule.clone() })))
}

/// A mistyped host name looks like a network fault, but it comes back every time and for nobody else.
pub fn recurs_in_edited_setup(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (failed, policy, change) = (cx.failed, cx.policy, &cx.commit.change);
    let ran = failed.failed_step.is_some() || failed.has_log;
    let times = Some(failure).filter(|it| ran && it.kind == FailureKind::Infra).map(|it| cx.repeats(it.family))?;
    let end = failed.job.completed_at?;
    let mut others = cx.facts.past.occurrences_of(failure.family).iter().filter(|it| !change.is_own_work(&it.origin));
    if times < 2 || others.any(|it| (it.at - end).0.abs() <= policy.outage_window.0) {
        return None;
    }
    let is_setup = |path: &&String| {
        let name = path.rsplit('/').next().unwrap_or(path);
        let said = || failed.failed_step.iter().chain([&failure.text]).chain(&failure.context);
        policy.is_dependency_file(path)
            || policy.is_workflow_file(path)
            || [".sh", ".bash", ".ps1", ".bat", ".cmd", ".mk", "Makefile"].iter().any(|ending| name.ends_with(ending))
            || (name.contains('.') && said().any(|text| text.contains(name)))
    };
    let path = change.edited_test(failure).or_else(|| change.files().iter().find(is_setup))?;
    Some(Finding::new(Reason::EditedSetup, [Evidence::Repeats { times }, Evidence::EditsFile { path: path.clone() }]))
}

pub fn outage(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let outage = cx.family(failure.family)?.outage.as_ref()?;
    // A pull request below that had it first may be its source.
    let from_below = cx.failed.history.below.iter().any(|(_, results)| {
        matches!(results.compare(failure), Comparison::Fails(job) if job.completed_at <= Some(outage.began))
    });
    let evidence = Evidence::Outage { witness: outage.on_branch.job.as_ref().into(), authors: outage.authors };
    (cx.commit.change.edited_test(failure).is_none() && !from_below).then(|| Finding::new(Reason::Outage, [evidence]))
}
