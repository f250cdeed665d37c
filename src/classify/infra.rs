//! Failures of the runner, the network or a service: by rule, or because everyone has them at once.

use super::context::JobContext;
use crate::model::{Comparison, Evidence, Failure, FailureKind, Finding, Interruption, Reason, State, is_script};

/// A test that cannot reach a host may have been given the wrong one by the change that edits it.
pub fn known_to_a_rule(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let failure = Some(failure).filter(|it| it.kind == FailureKind::Infra)?;
    Some(match cx.commit.change.edited_test(failure).filter(|_| failure.test.is_some()) {
        Some(path) => Finding::new(Reason::EditedTest, [Evidence::EditsFile { path: path.clone() }]),
        None => Finding::new(Reason::InfraRule, [Evidence::Rule { rule: failure.rule.clone() }]),
    })
}

pub fn found_no_runner(cx: JobContext) -> Option<Finding> {
    let never_started =
        cx.failed.interruption == Some(Interruption::NoRunner) && !cx.failed.has_log && cx.failed.failed_step.is_none();
    let rules = cx.failed.scan.failures.iter().filter(|failure| failure.kind == FailureKind::Infra).take(1);
    never_started.then(|| Finding::new(Reason::InfraRule, rules.map(|it| Evidence::Rule { rule: it.rule.clone() })))
}

/// A mistyped host name looks like a network fault, and a test that exhausts the memory like a lost runner. But they
/// come back every time, and for nobody else.
pub fn recurs_only_here(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (failed, change) = (cx.failed, &cx.commit.change);
    let times = Some(failure).filter(|it| it.kind == FailureKind::Infra).map(|it| cx.repeats(it))?;
    let (end, pr) = (failed.job.completed_at?, cx.facts.change.as_ref().map(|change| change.pull.number));
    let occurrences = cx.facts.past.occurrences_of(failure.family).iter();
    let (own, others): (Vec<_>, Vec<_>) = occurrences.partition(|it| pr.is_some() && it.origin.pr == pr);
    let attempts = failed.history.own.iter().flat_map(|own| &own.jobs).filter(|job| job.has_family(failure.family));
    let first = own.iter().take(times - 1).map(|it| it.at).chain(attempts.filter_map(|job| job.completed_at)).min()?;
    let meanwhile = first - cx.policy.outage_window..=end + cx.policy.outage_window;
    if times < 2 || failed.follow_up.passed_unchanged.is_some() || others.iter().any(|it| meanwhile.contains(&it.at)) {
        return None;
    }
    let repeats = Evidence::Repeats { times };
    let ran = failed.failed_step.is_some() || failed.has_log;
    let path = change.edited_test(failure).or_else(|| change.files().iter().find(|path| is_setup(cx, failure, path)));
    if let Some(path) = path.filter(|_| ran) {
        return Some(Finding::new(Reason::EditedSetup, [repeats, Evidence::EditsFile { path: path.clone() }]));
    }
    let passed = cx.others_runs().iter().find(|it| it.job.state == State::Passed && it.job.completed_at > Some(first));
    let passed = passed.map(|it| Evidence::AbsentElsewhere { witness: it.job.as_ref().into() });
    (times > 2 || passed.is_some()).then(|| Finding::new(Reason::RecursOnlyHere, [repeats].into_iter().chain(passed)))
}

fn is_setup(cx: JobContext, failure: &Failure, path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let mut said = cx.failed.failed_step.iter().chain([&failure.text]).chain(&failure.context);
    cx.policy.is_dependency_file(path)
        || cx.policy.is_workflow_file(path)
        || is_script(name)
        || (name.contains('.') && said.any(|text| text.contains(name)))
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
