//! Failures that are neither flakes nor a bug in the change. None of these is excused; each has its own next step.

use std::sync::LazyLock;

use regex::Regex;

use super::change::is_deterministic;
use super::context::JobContext;
use crate::model::{
    Comparison, Evidence, Execution, Failure, FailureKind, Finding, Reason, State, Trigger, has_word, words,
};

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?i-u:{})", alternatives.join("|"))).expect("a fixed pattern")
}

/// A credential is missing or empty, or the token may not write.
static NO_CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let credential = r"(?:token|secret|password|credentials?|(?:api|access|private|ssh|deploy|licen[cs]e)[ _-]?key)";
    let absent = r"(?:missing|empty|required|unset|undefined|not (?:set|found|defined|provided|supplied|specified))";
    pattern(&[
        &format!(r"{credential}\b[ -~]{{0,30}}\b{absent}\b"),
        &format!(
            r"\b(?:{absent}|no|must (?:provide|set|specify)|(?:not|unable to) (?:load|locate|find|get))\b[ -~]{{0,40}}{credential}\b"
        ),
        &format!(r"KeyError: '\w*{credential}\w*'"),
        &format!(r"\bset the \w*{credential} environment variable"),
        r"not accessible by integration",
        r"permission to [!-~]+ denied to github-actions",
        r"denied: (?:installation not allowed|permission_denied: write)",
        r"ACTIONS_ID_TOKEN_REQUEST_",
    ])
});

/// The error is about the pull request's own label, title, description, sign-off or approvals.
static ABOUT_THE_PULL: LazyLock<Regex> = LazyLock::new(|| {
    let pull = r"\b(?:pull[ -]request|PR|merge request)s?\b";
    let part = r"\b(?:label(?:s|led|ed)?|title|description|body|milestone|assignees?|approvals?|draft|linked issue|checklist)\b";
    pattern(&[
        &format!(r"{pull}[ -~]{{0,80}}{part}|{part}[ -~]{{0,80}}{pull}"),
        r"\b(?:missing|requires?|needs?|required|add|no)\b[ -~]{0,40}\blabels?\b|\blabel (?:error|check)\b",
        r"signed-off-by|\bsign-?off\b|\bDCO\b|\bCLA\b|contributor licen[cs]e agreement",
    ])
});

static GAVE_UP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[r"timed? ?out|g[ai]v(?:e|ing) up|deadline|exceeded|(?:did not|never) (?:finish|complete|report)"])
});

fn says(failure: &Failure, pattern: &Regex) -> bool {
    pattern.is_match(&failure.text) || failure.message.as_ref().is_some_and(|message| pattern.is_match(message))
}

/// A run for a fork, or for Dependabot, gets no secrets and a token that can only read.
pub fn needs_secrets(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let pull = &cx.facts.change.as_ref().filter(|change| !change.queued)?.pull;
    let is_untrusted = (pull.fork || pull.author.as_deref() == Some("dependabot[bot]"))
        && cx.failed.job.trigger != Trigger::PullTarget;
    let may_be_own = is_deterministic(failure) || cx.commit.change.edited_test(failure).is_some();
    (is_untrusted && !may_be_own && says(failure, &NO_CREDENTIAL)).then(|| Finding::new(Reason::NeedsSecrets, []))
}

/// For a line that cannot be compared with other runs, in a run that does get secrets.
pub fn lacks_access(_: JobContext, failure: &Failure) -> Option<Finding> {
    says(failure, &NO_CREDENTIAL).then(|| Finding::new(Reason::LacksAccess, []))
}

/// Such a check passes on the same commit once someone acts, which is no sign of a flake.
pub fn is_policy_check(failure: &Failure) -> bool {
    failure.test.is_none()
        && failure.file.is_none()
        && failure.kind != FailureKind::Build
        && says(failure, &ABOUT_THE_PULL)
}

pub fn policy_check(cx: JobContext, failure: &Failure) -> Option<Finding> {
    (cx.facts.change.is_some() && is_policy_check(failure)).then(|| Finding::new(Reason::PolicyCheck, []))
}

/// The job only waits for another, which had not ended when it gave up.
pub fn gave_up_waiting(cx: JobContext) -> Option<Finding> {
    let (failed, own) = (cx.failed, &cx.failed.job);
    let failures = &failed.scan.failures;
    let ran_a_check = failures.iter().any(|it| it.kind == FailureKind::Test || is_deterministic(it));
    if ran_a_check || !(failed.timed_out() || failures.iter().any(|failure| says(failure, &GAVE_UP))) {
        return None;
    }
    let said = failures.iter().take(5).flat_map(|it| [Some(&it.text), it.command.as_ref()]).flatten();
    let said = said.chain(&failed.failed_step).chain([&own.key.name]).cloned().collect::<Vec<_>>().join("\n");
    if !has_word(&said, &["wait", "waits", "waiting", "await", "poll", "polling"]) {
        return None;
    }
    let names = |name: &str| words(name).next().is_some() && words(name).all(|word| has_word(&said, &[word]));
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
