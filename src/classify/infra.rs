//! Failures of the runner, the network or a service: by rule, or by striking everyone at once.

use rustc_hash::FxHashSet;

use super::JobContext;
use super::baseline::Comparison;
use super::blame::{changed_files, edited_test, is_own_work, repeats};
use crate::model::{Evidence, Failure, FailureKind, Finding, Occurrence, Occurrences, Reason, Time};

pub fn known_to_a_rule(_: JobContext, failure: &Failure) -> Option<Finding> {
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Infra).then(|| Finding::new(Reason::InfraRule, [rule()]))
}

/// A mistyped host name looks like a network fault, but it comes back every time and for nobody else.
pub fn recurs_in_edited_setup(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (failed, policy) = (cx.failed, cx.policy);
    let ran = failed.failed_step.is_some() || failed.has_log;
    let times = Some(failure).filter(|it| ran && it.kind == FailureKind::Infra).map(|it| repeats(cx, it.signature))?;
    let end = failed.job.completed_at?;
    let others = failed.history.occurrences.get(&failure.signature).map_or(&[][..], |occurrences| &occurrences.latest);
    let strikes_others = others.iter().any(|it| is_near(cx, it, end) && !is_own_work(cx, it));
    if times < 2 || strikes_others {
        return None;
    }
    let is_setup = |path: &&String| {
        let name = path.rsplit('/').next().unwrap_or(path);
        let said = || failed.failed_step.iter().chain([&failure.text]).chain(&failure.context);
        policy.dependency_files.iter().chain(&policy.workflow_files).any(|pattern| pattern.matches_path(path))
            || [".sh", ".bash", ".ps1", ".bat", ".cmd", ".mk", "Makefile"].iter().any(|ending| name.ends_with(ending))
            || (name.contains('.') && said().any(|text| text.contains(name)))
    };
    let path = edited_test(cx.facts, failure).or_else(|| changed_files(cx.facts).iter().find(is_setup))?;
    Some(Finding::new(Reason::EditedSetup, [Evidence::Repeats { times }, Evidence::EditsFile { path: path.clone() }]))
}

pub fn outage(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let occurrences = cx.failed.history.occurrences.get(&failure.signature)?;
    let (on_branch, authors) = outage_at(cx, occurrences, cx.failed.job.completed_at?)?;
    // A pull request below that has it may be its source, and the one that it lands in.
    let from_below = (cx.failed.history.below.iter())
        .any(|(_, results)| matches!(super::baseline::compare(results, failure.signature), Comparison::Fails(job) if job.completed_at <= occurrences.first));
    let evidence = Evidence::Outage { witness: on_branch.job.as_ref().into(), authors };
    (edited_test(cx.facts, failure).is_none() && !from_below).then(|| Finding::new(Reason::Outage, [evidence]))
}

/// If the failure was an outage at `at`: a sighting on the default branch, and how many other authors it struck.
pub fn outage_at<'a>(cx: JobContext, occurrences: &'a Occurrences, at: Time) -> Option<(&'a Occurrence, usize)> {
    if at - occurrences.first? > cx.policy.outage_max_age {
        return None;
    }
    let near = || occurrences.latest.iter().filter(|it| !it.retried && is_near(cx, it, at));
    let default_branch = Some(cx.facts.repo.default_branch.as_str());
    let on_branch = near().rfind(|it| it.origin.branch.as_deref() == default_branch && !it.origin.reverted)?;
    // Those who merely inherit a broken commit show a breakage, not an outage.
    let broken: FxHashSet<_> =
        occurrences.latest.iter().filter(|it| it.origin.branch.is_some()).map(|it| &it.job.sha).collect();
    let own_author = cx.facts.change.as_ref().and_then(|change| change.pull.author.as_deref());
    let authors: FxHashSet<&str> = near()
        .filter(|it| it.origin.branch.is_none() && !is_own_work(cx, it))
        .filter(|it| it.origin.base.as_ref().is_none_or(|base| !broken.contains(base)))
        .filter_map(|it| it.origin.author.as_deref().filter(|author| Some(*author) != own_author))
        .collect();
    (authors.len() >= cx.policy.outage_authors).then_some((on_branch, authors.len()))
}

fn is_near(cx: JobContext, occurrence: &Occurrence, at: Time) -> bool {
    (occurrence.at - at).0.abs() <= cx.policy.outage_window.0
}
