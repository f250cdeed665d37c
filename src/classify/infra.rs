//! Failures of the runner, the network or a service: by rule, or by striking everyone at once.

use rustc_hash::FxHashSet;

use super::Trial;
use super::baseline::Standing;
use super::blame::{changed_files, edited_test, is_own_work, repeats};
use crate::model::{Evidence, Failure, FailureKind, Finding, Reason, Sighting, Sightings, Time};

pub fn known_to_a_rule(_: Trial, failure: &Failure) -> Option<Finding> {
    let rule = || Evidence::Rule { rule: failure.rule.clone() };
    (failure.kind == FailureKind::Infra).then(|| Finding::new(Reason::InfraRule, [rule()]))
}

/// A mistyped host name looks like a network fault, but it comes back every time and for nobody else.
pub fn recurs_in_edited_setup(trial: Trial, failure: &Failure) -> Option<Finding> {
    let (case, policy) = (trial.case, trial.policy);
    let ran = case.failed_step.is_some() || case.has_log;
    let times =
        Some(failure).filter(|it| ran && it.kind == FailureKind::Infra).map(|it| repeats(trial, it.signature))?;
    let end = case.job.completed_at?;
    let others = case.history.sightings.get(&failure.signature).map_or(&[][..], |sightings| &sightings.latest);
    let strikes_others = others.iter().any(|it| is_near(trial, it, end) && !is_own_work(trial, it));
    if times < 2 || strikes_others {
        return None;
    }
    let is_setup = |path: &&String| {
        let name = path.rsplit('/').next().unwrap_or(path);
        let said = || case.failed_step.iter().chain([&failure.text]).chain(&failure.context);
        policy.dependency_files.iter().chain(&policy.workflow_files).any(|pattern| pattern.matches_path(path))
            || [".sh", ".bash", ".ps1", ".bat", ".cmd", ".mk", "Makefile"].iter().any(|ending| name.ends_with(ending))
            || (name.contains('.') && said().any(|text| text.contains(name)))
    };
    let path = edited_test(trial.facts, failure).or_else(|| changed_files(trial.facts).iter().find(is_setup))?;
    Some(Finding::new(Reason::EditedSetup, [Evidence::Repeats { times }, Evidence::EditsFile { path: path.clone() }]))
}

pub fn outage(trial: Trial, failure: &Failure) -> Option<Finding> {
    let sightings = trial.case.history.sightings.get(&failure.signature)?;
    let (on_branch, authors) = outage_at(trial, sightings, trial.case.job.completed_at?)?;
    // A pull request below that has it may be its source, and the one that it lands in.
    let from_below = (trial.case.history.below.iter())
        .any(|(_, results)| matches!(super::baseline::standing(results, failure.signature), Standing::Fails(job) if job.completed_at <= sightings.first));
    let evidence = Evidence::Outage { witness: on_branch.job.as_ref().into(), authors };
    (edited_test(trial.facts, failure).is_none() && !from_below).then(|| Finding::new(Reason::Outage, [evidence]))
}

/// If the failure was an outage at `at`: a sighting on the default branch, and how many other authors it struck.
pub fn outage_at<'a>(trial: Trial, sightings: &'a Sightings, at: Time) -> Option<(&'a Sighting, usize)> {
    if at - sightings.first? > trial.policy.outage_max_age {
        return None;
    }
    let near = || sightings.latest.iter().filter(|it| !it.retried && is_near(trial, it, at));
    let default_branch = Some(trial.facts.repo.default_branch.as_str());
    let on_branch = near().rfind(|it| it.origin.branch.as_deref() == default_branch && !it.origin.reverted)?;
    // Those who merely inherit a broken commit show a breakage, not an outage.
    let broken: FxHashSet<_> =
        sightings.latest.iter().filter(|it| it.origin.branch.is_some()).map(|it| &it.job.sha).collect();
    let own_author = trial.facts.change.as_ref().and_then(|change| change.pull.author.as_deref());
    let authors: FxHashSet<&str> = near()
        .filter(|it| it.origin.branch.is_none() && !is_own_work(trial, it))
        .filter(|it| it.origin.base.as_ref().is_none_or(|base| !broken.contains(base)))
        .filter_map(|it| it.origin.author.as_deref().filter(|author| Some(*author) != own_author))
        .collect();
    (authors.len() >= trial.policy.outage_authors).then_some((on_branch, authors.len()))
}

fn is_near(trial: Trial, sighting: &Sighting, at: Time) -> bool {
    (sighting.at - at).0.abs() <= trial.policy.outage_window.0
}
