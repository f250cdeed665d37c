//! The checks, in the order in which they are tried. The first to answer decides.

use super::{JobContext, baseline, blame, flakes, gates, infra, learned, waivers};
use crate::model::{ActionKind, Class, Evidence, Failure, Finding, JobVerdict, Reason};

/// Checks that settle a whole job, whatever its log says.
const JOB_CHECKS: [fn(JobContext) -> Option<Finding>; 2] = [marked_by_a_maintainer, waivers::waived_job];

/// Checks on each failure that names a cause. Where none answers, the baseline does.
const FAILURE_CHECKS: [fn(JobContext, &Failure) -> Option<Finding>; 13] = [
    // What no excuse outweighs.
    blame::broke_it_last_time,
    blame::claims_to_fix_it,
    // What maintainers have said.
    waivers::waived_test,
    waivers::described_in_an_issue,
    // What is not the change's doing.
    infra::recurs_in_edited_setup,
    infra::known_to_a_rule,
    baseline::fails_on_base,
    infra::outage,
    flakes::known_to_a_rule,
    flakes::proven,
    // What points at the change.
    blame::comes_from_lower_in_the_stack,
    blame::is_in_an_edited_file,
    blame::keeps_repeating,
];

pub fn judge(cx: JobContext) -> JobVerdict {
    let failures = &cx.failed.scan.failures;
    let mut verdict =
        JobVerdict { flakes: cx.failed.scan.flakes.clone(), ..JobVerdict::unjudged(cx.failed.job.clone()) };
    if let Some(finding) = JOB_CHECKS.iter().find_map(|check| check(cx)) {
        verdict.failures = failures.iter().map(|failure| (failure.clone(), finding.reason)).collect();
        return decided(verdict, finding);
    }
    if let Some((class, causes)) = gates::follows_others(cx) {
        let reason = if causes.is_empty() { Reason::NoCause } else { Reason::FollowsOthers };
        verdict.failures = failures.iter().map(|failure| (failure.clone(), reason)).collect();
        return JobVerdict { class: Some(class), reason: Some(reason), caused_by: causes, ..verdict };
    }

    let mut findings: Vec<(&Failure, Finding)> =
        failures.iter().map(|failure| (failure, explain(cx, failure))).collect();
    findings.sort_by_key(|(_, finding)| finding.reason);
    let mut finding = worst_of(cx, &findings);
    verdict.assessment = learned::assess(cx, finding.reason, &findings);
    if let Some(excuse) = verdict.assessment.as_ref().and_then(|assessment| learned::excuse(cx, assessment)) {
        findings.iter_mut().filter(|(_, it)| !it.reason.class().is_excused()).for_each(|(_, it)| *it = excuse.clone());
        findings.sort_by_key(|(_, finding)| finding.reason);
        finding = if findings.is_empty() { excuse } else { combined(&findings) };
    }
    verdict.failures = findings.into_iter().map(|(failure, finding)| (failure.clone(), finding.reason)).collect();
    decided(verdict, finding)
}

fn decided(verdict: JobVerdict, finding: Finding) -> JobVerdict {
    JobVerdict {
        class: Some(finding.reason.class()),
        reason: Some(finding.reason),
        evidence: finding.evidence,
        ..verdict
    }
}

fn explain(cx: JobContext, failure: &Failure) -> Finding {
    if failure.is_generic() {
        return Finding::new(Reason::NoCause, []);
    }
    let is_muted = |finding: &Finding| {
        cx.facts.snapshot.as_ref().is_some_and(|snapshot| snapshot.muted.contains(&(finding.reason, failure.signature)))
    };
    let mut distrusted = false;
    for finding in FAILURE_CHECKS.iter().filter_map(|check| check(cx, failure)) {
        if !is_muted(&finding) {
            return finding;
        }
        distrusted = true;
    }
    if distrusted { Finding::new(Reason::Distrusted, []) } else { baseline::is_new(cx, failure) }
}

/// The finding for the job. Its failures' excuses count only if they are known to be all its failures.
fn worst_of(cx: JobContext, findings: &[(&Failure, Finding)]) -> Finding {
    let failed = cx.failed;
    let worst = combined(findings);
    // With no failed step there is nothing that a log could have added.
    let runner_died = failed.failed_step.is_none() && findings.iter().all(|(_, it)| it.reason.class() == Class::Infra);
    let gap = if failed.timed_out {
        Some(Reason::TimedOut)
    } else if !failed.has_log && (findings.is_empty() || !runner_died) {
        Some(Reason::NoLog)
    } else {
        (failed.scan.incomplete && worst.reason != Reason::NoCause).then_some(Reason::Incomplete)
    };
    // Without the log, a failure that is merely new may still be the consequence of something unseen.
    let stands = worst.reason.class() == Class::Real && (failed.has_log || worst.reason != Reason::NewFailure);
    match gap {
        Some(reason) if !stands => Finding::new(reason, []),
        _ => worst,
    }
}

/// The first finding's reason, with the evidence for every failure that has a say in it.
fn combined(findings: &[(&Failure, Finding)]) -> Finding {
    const MAX_EVIDENCE: usize = 12;
    let reason = findings.first().map_or(Reason::NoCause, |(_, finding)| finding.reason);
    let has_a_say = |finding: &&Finding| reason.class().is_excused() || finding.reason.class() == reason.class();
    let mut evidence: Vec<Evidence> = Vec::new();
    for item in findings.iter().map(|(_, finding)| finding).filter(has_a_say).flat_map(|finding| &finding.evidence) {
        if evidence.len() < MAX_EVIDENCE && !evidence.contains(item) {
            evidence.push(item.clone());
        }
    }
    Finding { reason, evidence }
}

/// The latest word counts, and only for executions that had ended when it was given.
fn marked_by_a_maintainer(cx: JobContext) -> Option<Finding> {
    let job = &cx.failed.job;
    cx.facts.actions.iter().rev().filter(|action| Some(action.at) >= job.completed_at).find_map(|action| {
        let ActionKind::Correction { job: named, class, reason } = &action.kind else { return None };
        let marked = match class {
            Class::Infra => Reason::MarkedInfra,
            Class::Flaky => Reason::MarkedFlaky,
            _ => Reason::MarkedReal,
        };
        let evidence = || Evidence::Correction { by: action.by.clone().unwrap_or_default(), reason: reason.clone() };
        job.key.is_called(named).then(|| Finding::new(marked, [evidence()]))
    })
}
