//! The checks, in the order in which they are tried. The first to answer decides.
//!
//! All get the same answers to two questions: how often a failure happens to others (`frequency`), and whether the
//! change can reach it (`reach`). Blame at first sight needs both; repeats beyond the failure's own rate need neither.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::context::{CommitContext, JobContext};
use super::gates::{self, FailFast};
use super::{baseline, blame, circumstances, flakes, infra, learned, peers, values, waivers, work};
use crate::model::{Class, Evidence, Execution, Failure, Finding, Interruption, JobVerdict, Reason, State};

/// Checks that settle a whole job, whatever its log says.
const JOB_CHECKS: [fn(JobContext) -> Option<Finding>; 4] =
    [marked_by_a_maintainer, waivers::waived_job, infra::found_no_runner, circumstances::gave_up_waiting];

/// Checks on each failure that names a cause. Where none answers, `blame::is_new` does.
const FAILURE_CHECKS: [fn(JobContext, &Failure) -> Option<Finding>; 22] = [
    // What no excuse outweighs.
    blame::broke_it_last_time,
    blame::claims_to_fix_it,
    // What maintainers have said.
    waivers::waived_test,
    waivers::described_in_an_issue,
    // What a person must see to.
    circumstances::policy_check,
    circumstances::needs_secrets,
    // What is not the change's doing.
    infra::recurs_only_here,
    infra::known_to_a_rule,
    values::differs_from_base,
    baseline::fails_on_base,
    infra::outage,
    baseline::fails_on_later_commits,
    peers::fails_for_others,
    flakes::known_to_a_rule,
    flakes::known_from_history,
    |cx, failure| flakes::happens_to_others(cx, failure).filter(|_| !values::is_far_from_others(cx, failure)),
    values::varies_on_base,
    // What may be another change's, or chance.
    blame::passed_on_this_commit,
    blame::comes_from_below,
    circumstances::queued_behind,
    // What points at the change.
    blame::is_in_an_edited_file,
    blame::keeps_repeating,
];

/// A verdict for each of `jobs`, in their order. A gate takes the worst class of the jobs behind it, which must be
/// among them.
pub fn judge_all<'a>(commit: &'a CommitContext<'a>, jobs: impl Iterator<Item = &'a Arc<Execution>>) -> Vec<JobVerdict> {
    let (mut verdicts, mut gates) = (Vec::new(), FxHashMap::default());
    for job in jobs {
        let verdict = commit.job(job).filter(|_| job.state == State::Failed).map(|cx| {
            if let Some(finding) = JOB_CHECKS.iter().find_map(|check| check(cx)) {
                return as_a_whole(cx, finding);
            }
            let Some(causes) = gates::gate_causes(cx) else { return by_its_failures(cx) };
            let reason = if causes.is_empty() { Reason::NoCause } else { Reason::FollowsOthers };
            let caused_by = causes.iter().map(|job| job.id).collect();
            gates.insert(verdicts.len(), causes);
            JobVerdict { caused_by, ..as_a_whole(cx, Finding::new(reason, [])) }
        });
        verdicts.push(verdict.unwrap_or_else(|| JobVerdict::unjudged(job.clone())));
    }

    let own_failures =
        verdicts.iter().enumerate().filter(|(at, it)| it.job.state == State::Failed && !gates.contains_key(at));
    let own_failures: Vec<Arc<Execution>> = own_failures.map(|(_, verdict)| verdict.job.clone()).collect();
    let fail_fast = FailFast::new(own_failures.iter().map(Arc::as_ref));
    for verdict in verdicts.iter_mut().filter(|it| it.job.state == State::Cancelled) {
        if let Some(cx) = commit.job(&verdict.job).filter(|cx| cx.failed.interruption == Some(Interruption::FailFast)) {
            verdict.caused_by = fail_fast.causes(&cx.failed.job);
        }
    }
    // What lies behind a cancelled leg or an earlier gate is among the causes itself.
    let class_of = |it: &JobVerdict| it.caused_by.is_empty().then(|| it.class.unwrap_or(Class::Unknown));
    let classes: FxHashMap<_, _> = verdicts.iter().map(|it| ((it.job.id, it.job.key.clone()), class_of(it))).collect();
    for (at, causes) in gates {
        let class =
            |job: &Arc<Execution>| classes.get(&(job.id, job.key.clone())).copied().unwrap_or(Some(Class::Unknown));
        verdicts[at].class = Some(causes.iter().filter_map(class).min().unwrap_or(Class::Unknown));
    }
    verdicts
}

fn as_a_whole(cx: JobContext, finding: Finding) -> JobVerdict {
    let failures = cx.failed.scan.failures.iter().map(|failure| (failure.clone(), finding.reason)).collect();
    let (holds, waived_whole) = (finding.hold.into_iter().collect(), finding.reason.class() == Class::Waived);
    JobVerdict { failures, holds, waived_whole, ..decided(cx, finding) }
}

fn by_its_failures(cx: JobContext) -> JobVerdict {
    let failures = &cx.failed.scan.failures;
    let inherited = work::same_output_as_base(cx);
    let is_excused = |found: &Finding| found.reason.class().is_excused();
    let explained = failures.iter().map(|failure| explain(cx, failure));
    let explained: Vec<Option<Finding>> =
        explained.map(|found| found.clone().filter(is_excused).or_else(|| inherited.clone()).or(found)).collect();
    let never_seen =
        failures.iter().zip(&explained).filter(|(it, found)| found.is_none() && !cx.frequency(it).is_known()).count();
    let mut findings: Vec<(&Failure, Finding)> = (failures.iter().zip(explained))
        .map(|(failure, found)| (failure, found.unwrap_or_else(|| blame::is_new(cx, failure, never_seen))))
        .collect();
    findings.sort_by_key(|(_, finding)| finding.reason);
    let mut finding = worst_of(cx, &findings);
    let assessment = learned::assess(cx, finding.reason, &findings);
    if let Some(excuse) = assessment.as_ref().and_then(|assessment| learned::excuse(cx, assessment)) {
        findings.iter_mut().filter(|(_, it)| !it.reason.class().is_excused()).for_each(|(_, it)| *it = excuse.clone());
        findings.sort_by_key(|(_, finding)| finding.reason);
        finding = if findings.is_empty() { excuse } else { combined(&findings) };
    }
    JobVerdict {
        holds: findings.iter().filter_map(|(_, finding)| finding.hold).collect(),
        failures: findings.into_iter().map(|(failure, finding)| (failure.clone(), finding.reason)).collect(),
        assessment,
        ..decided(cx, finding)
    }
}

fn decided(cx: JobContext, finding: Finding) -> JobVerdict {
    JobVerdict {
        class: Some(finding.reason.class()),
        reason: Some(finding.reason),
        evidence: finding.evidence,
        base: cx.failed.history.base.clone(),
        flakes: cx.failed.scan.flakes.clone(),
        ..JobVerdict::unjudged(cx.failed.job.clone())
    }
}

/// Nothing if no check has an answer.
pub fn explain(cx: JobContext, failure: &Failure) -> Option<Finding> {
    // A summary, or a line chosen for its position, would be the same for another cause.
    if !failure.is_comparable() {
        let checks = [circumstances::policy_check, circumstances::needs_secrets, circumstances::lacks_access];
        let asks_a_person = checks.iter().find_map(|check| check(cx, failure));
        return asks_a_person.or(Some(Finding::new(Reason::NoCause, [])));
    }
    let muted = cx.facts.snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.muted);
    let mut distrusted = false;
    for finding in FAILURE_CHECKS.iter().filter_map(|check| check(cx, failure)) {
        if !muted.contains(&(finding.reason, failure.signature)) {
            return Some(finding);
        }
        distrusted = true;
    }
    distrusted.then(|| Finding::new(Reason::Distrusted, []))
}

/// The finding for the job. Its failures' excuses count only if they are known to be all its failures.
fn worst_of(cx: JobContext, findings: &[(&Failure, Finding)]) -> Finding {
    let failed = cx.failed;
    let worst = combined(findings);
    // With no failed step there is nothing that a log could have added.
    let runner_died = failed.failed_step.is_none() && findings.iter().all(|(_, it)| it.reason.class() == Class::Infra);
    let gap = if failed.timed_out() {
        Some(Reason::TimedOut)
    } else if !failed.has_log && (findings.is_empty() || !runner_died) {
        Some(Reason::NoLog)
    } else {
        (failed.scan.incomplete && worst.reason != Reason::NoCause).then_some(Reason::Incomplete)
    };
    // Without the log, a failure that is merely new may still be the consequence of something unseen.
    let stands = worst.reason.class() == Class::Real && (failed.has_log || worst.reason != Reason::NewFailure);
    match gap {
        Some(reason) if !stands => {
            Finding::new(reason, failed.log_error.clone().map(|cause| Evidence::LogError { cause }))
        }
        _ if worst.reason.class() > Class::Infra => work::unexplained(cx).unwrap_or(worst),
        _ => worst,
    }
}

/// The first finding's reason, with the evidence for every failure that bears on it.
fn combined(findings: &[(&Failure, Finding)]) -> Finding {
    const MAX_EVIDENCE: usize = 12;
    let reason = findings.first().map_or(Reason::NoCause, |(_, finding)| finding.reason);
    let decides = |finding: &&Finding| reason.class().is_excused() || finding.reason.class() == reason.class();
    // The next step needs it, however much other evidence there is.
    let all = || findings.iter().flat_map(|(_, finding)| &finding.evidence);
    let fix = all().find(|it| matches!(it, Evidence::FixedBy { .. })).filter(|_| reason.class() != Class::Real);
    let mut evidence: Vec<Evidence> = Vec::new();
    for item in findings.iter().map(|(_, finding)| finding).filter(decides).flat_map(|finding| &finding.evidence) {
        if evidence.len() < MAX_EVIDENCE && !evidence.contains(item) {
            evidence.push(item.clone());
        }
    }
    evidence.extend(fix.filter(|fix| !evidence.contains(fix)).cloned());
    Finding::new(reason, evidence)
}

/// Uses the newest correction made after the job finished.
fn marked_by_a_maintainer(cx: JobContext) -> Option<Finding> {
    let job = &cx.failed.job;
    cx.facts.actions.iter().rev().find_map(|action| {
        let (class, reason) = action.correction_of(&job.key, job.completed_at)?;
        let marked = match class {
            Class::Infra => Reason::MarkedInfra,
            Class::Flaky => Reason::MarkedFlaky,
            _ => Reason::MarkedReal,
        };
        let evidence = Evidence::Correction { by: action.by.clone().unwrap_or_default(), reason: reason.to_owned() };
        Some(Finding::new(marked, [evidence]))
    })
}
