//! What maintainers have said does not count. A waiver covers only what it names.

use super::Trial;
use super::blame::claims_issue;
use crate::model::teaching::{Lesson, Teaching};
use crate::model::{Evidence, Failure, Finding, Reason, Waiver};

pub fn waived_job(trial: Trial) -> Option<Finding> {
    let (facts, lane) = (trial.facts, &trial.case.job.lane);
    let unstable = facts.teachings.at(facts.at).find(|teaching| {
        let Lesson::Unstable { job } = &teaching.lesson else { return false };
        let names_it = || trial.case.history.shards.iter().any(|shard| shard.is_called(job));
        teaching.is_open(facts.at) && names_it() && !claims_issue(facts, teaching.issue)
    });
    if let Some(teaching) = unstable {
        return Some(by_issue(Reason::UnstableJob, teaching));
    }
    let labelled = trial.policy.label_waivers.iter().find(|waiver| {
        waiver.job.matches_job(lane) && facts.change.as_ref().is_some_and(|change| change.pull.has_label(&waiver.label))
    });
    let by_label =
        labelled.map(|waiver| Finding::new(Reason::Waiver, [Evidence::WaiverLabel { label: waiver.label.clone() }]));
    by_label.or_else(|| configured(trial, |waiver| waiver.test.is_none()))
}

pub fn waived_test(trial: Trial, failure: &Failure) -> Option<Finding> {
    let (facts, test) = (trial.facts, failure.test.as_deref()?);
    let by_issue =
        facts.teachings.at(facts.at).filter(|teaching| disables(trial, teaching, failure)).filter_map(|teaching| {
            if teaching.is_open(facts.at) {
                return Some(by_issue(Reason::DisabledTest, teaching));
            }
            // The test was mended after this change's base was made, so the change cannot have the fix.
            (trial.case.history.base_at? < teaching.closed_at?).then(|| by_issue(Reason::ClosedIssue, teaching))
        });
    let open_first = by_issue.max_by_key(|finding| finding.reason);
    open_first.or_else(|| configured(trial, |waiver| waiver.test.as_ref().is_some_and(|named| named.matches(test))))
}

/// An incident's symptom is infrastructure; a known issue's is waived.
pub fn described_in_an_issue(trial: Trial, failure: &Failure) -> Option<Finding> {
    let at = trial.facts.at;
    let mut describing = trial.facts.teachings.at(at).filter(|teaching| describes(trial, teaching, failure));
    describing.find_map(|teaching| match teaching.lesson {
        // A job that an incident struck stays its victim after the incident is over.
        Lesson::Incident { .. } => {
            teaching.is_open(trial.case.job.started_at.unwrap_or(at)).then(|| by_issue(Reason::Incident, teaching))
        }
        _ => teaching.is_open(at).then(|| by_issue(Reason::KnownIssue, teaching)),
    })
}

/// The issues, open or closed, that are about this failure or its job.
pub fn issues_about<'a>(trial: Trial<'a>, failure: &'a Failure) -> impl Iterator<Item = u32> + 'a {
    let about = move |teaching: &&Teaching| match &teaching.lesson {
        Lesson::Unstable { job } => trial.case.history.shards.iter().any(|shard| shard.is_called(job)),
        _ => disables(trial, teaching, failure) || describes(trial, teaching, failure),
    };
    trial.facts.teachings.at(trial.facts.at).filter(about).map(|teaching| teaching.issue)
}

fn disables(trial: Trial, teaching: &Teaching, failure: &Failure) -> bool {
    let (Lesson::Disabled(disabled), Some(test)) = (&teaching.lesson, &failure.test) else { return false };
    disabled.names(test) && disabled.applies_to(&trial.case.job.lane)
}

fn describes(trial: Trial, teaching: &Teaching, failure: &Failure) -> bool {
    match &teaching.lesson {
        Lesson::Incident { symptom: Some(symptom), .. } | Lesson::KnownIssue(symptom) => {
            symptom.matches(&trial.case.job.lane, failure)
        }
        _ => false,
    }
}

fn by_issue(reason: Reason, teaching: &Teaching) -> Finding {
    Finding::new(reason, [Evidence::Issue { issue: teaching.issue }])
}

fn configured(trial: Trial, covers: impl Fn(&Waiver) -> bool) -> Option<Finding> {
    let holds = |waiver: &&Waiver| trial.facts.at <= waiver.until.end() && waiver.job.matches_job(&trial.case.job.lane);
    let waiver = trial.policy.waivers.iter().filter(holds).find(|waiver| covers(waiver))?;
    Some(Finding::new(
        Reason::Waiver,
        [Evidence::Waiver { reason: waiver.reason.clone(), until: Some(waiver.until.end()) }],
    ))
}
