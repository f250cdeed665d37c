//! From the jobs' verdicts to the commit's status, and to whether it may merge. "Not your fault" is not "safe".

use std::collections::BTreeSet;
use std::sync::Arc;

use super::blame::{broken_by, changed_files};
use super::failed_job_of;
use crate::model::{
    Class, CommitVerdict, Decision, Execution, Facts, FailedJob, FailureKind, Hold, JobVerdict, Notice,
};
use crate::model::{Policy, Reason, State, Status, shards};

const SET_UP_WORDS: [&str; 19] = [
    "set",
    "setup",
    "checkout",
    "install",
    "activate",
    "restore",
    "download",
    "pull",
    "login",
    "cache",
    "bootstrap",
    "prepare",
    "provision",
    "initialize",
    "fetch",
    "dependencies",
    "deps",
    "toolchain",
    "configure",
];

pub fn conclude(facts: &Facts, policy: &Policy, current: &[Arc<Execution>], jobs: Vec<JobVerdict>) -> CommitVerdict {
    let passed = current.iter().filter(|job| job.state == State::Passed).count();
    let status = jobs.iter().map(status_of).min().unwrap_or(if passed > 0 { Status::Passed } else { Status::Pending });
    let notices = notices(facts, current);

    let mut holds: BTreeSet<Hold> =
        jobs.iter().flat_map(|verdict| holds_of(facts, current, verdict)).flatten().collect();
    holds.extend((status == Status::Pending).then_some(Hold::Running));
    holds.extend(notices.iter().filter_map(|notice| match notice {
        Notice::RequiredCheckMissing { .. } => Some(Hold::RequiredCheckMissing),
        Notice::IncompleteData => Some(Hold::IncompleteData),
        Notice::Incident { .. } | Notice::RelandUntested { .. } => None,
    }));
    if jobs.iter().any(|verdict| verdict.class.is_some_and(Class::is_excused)) {
        let is_workflow = |path: &String| policy.workflow_files.iter().any(|pattern| pattern.matches_path(path));
        holds.extend(changed_files(facts).iter().any(is_workflow).then_some(Hold::WorkflowEdited));
        holds.extend(facts.change.as_ref().is_some_and(|it| it.head.files.is_none()).then_some(Hold::IncompleteData));
    }
    let decision = match status {
        Status::Real => Decision::Block,
        _ if holds.is_empty() => Decision::Allow,
        _ => Decision::Wait,
    };
    let holds = if decision == Decision::Wait { holds.into_iter().collect() } else { Vec::new() };
    CommitVerdict { status, decision, holds, jobs, passed, notices }
}

fn status_of(verdict: &JobVerdict) -> Status {
    match (verdict.job.state, verdict.class) {
        (State::Pending, _) => Status::Pending,
        (_, Some(Class::Real)) => Status::Real,
        (_, Some(class)) if class.is_excused() => Status::Unrelated,
        _ => Status::Undecided,
    }
}

fn holds_of(facts: &Facts, current: &[Arc<Execution>], verdict: &JobVerdict) -> [Option<Hold>; 3] {
    match status_of(verdict) {
        Status::Pending => return [Some(Hold::Running), None, None],
        Status::Unrelated if verdict.reason != Some(Reason::FollowsOthers) => {}
        Status::Undecided => return [Some(Hold::Undecided), None, None],
        _ => return [None; 3],
    }
    let reasons = verdict.reason.iter().chain(verdict.failures.iter().map(|(_, reason)| reason));
    let weak_excuse = reasons.filter_map(|reason| match reason {
        _ if reason.class() == Class::Infra => Some(Hold::Infra),
        Reason::Learned => Some(Hold::Learned),
        Reason::FlakyRule | Reason::MarkedFlaky => Some(Hold::Unproven),
        _ => None,
    });
    let compared = matches!(verdict.class, Some(Class::BrokenBase | Class::Flaky));
    let not_checked = compared && !failed_job_of(facts, &verdict.job).is_some_and(ran_its_checks);
    // A job that a condition rules out is skipped at once; one that waited for this job is skipped later.
    let job = &verdict.job;
    let is_behind = |other: &Arc<Execution>| {
        let same_run = other.run == job.run && other.key.workflow == job.key.workflow;
        other.state == State::Skipped
            && same_run
            && (other.completed_at > job.started_at || other.completed_at >= job.completed_at)
    };
    [
        weak_excuse.min(),
        not_checked.then_some(Hold::NotChecked),
        current.iter().any(is_behind).then_some(Hold::SkippedJobs),
    ]
}

/// Whether the job got as far as checking the change.
fn ran_its_checks(failed: &FailedJob) -> bool {
    let has_word = |text: &str, words: &[&str]| {
        text.split(|c: char| !c.is_alphanumeric())
            .any(|word| words.iter().any(|known| word.eq_ignore_ascii_case(known)))
    };
    let step = failed.failed_step.as_deref().unwrap_or_default();
    let in_set_up = has_word(step, &SET_UP_WORDS) || step.ends_with("npm ci");
    let runs_tests = has_word(&failed.job.key.name, &["test", "tests"]);
    let is_a_check = |kind: FailureKind| match kind {
        FailureKind::Test | FailureKind::Lint => true,
        FailureKind::Setup | FailureKind::Infra => false,
        // Compiling is the check of a build job, but only the preparation of a test job.
        FailureKind::Build => !runs_tests && !in_set_up,
        _ => !in_set_up,
    };
    !failed.skipped_checks && failed.scan.failures.iter().all(|failure| is_a_check(failure.kind))
}

fn notices(facts: &Facts, current: &[Arc<Execution>]) -> Vec<Notice> {
    let mut notices = facts.directives.incidents(facts.at);
    for reland in &facts.relands {
        for (broken, _) in broken_by(reland) {
            let similar = current.iter().filter(|job| {
                job.state != State::Skipped && shards::stem(&job.key.name) == shards::stem(&broken.key.name)
            });
            let names: Vec<&str> = similar.map(|job| job.key.name.as_str()).collect();
            let notice = Notice::RelandUntested { name: broken.key.to_string(), sha: reland.revert.sha.clone() };
            if !shards::same_job(&broken.key.name, &names).contains(&true) && !notices.contains(&notice) {
                notices.push(notice);
            }
        }
    }
    let missing = facts.required_checks.iter().filter(|name| current.iter().all(|job| job.key.name != **name));
    notices.extend(missing.map(|name| Notice::RequiredCheckMissing { name: name.clone() }));
    notices.extend(facts.completeness.is_partial().then_some(Notice::IncompleteData));
    notices
}
