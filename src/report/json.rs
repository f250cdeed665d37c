//! The JSON that programs read. Fields may be added; none is ever renamed or dropped.

use serde::Serialize;

use super::view::tested_base;
use crate::model::{Class, Decision, Evidence, Example, Failure, Hold, JobId, JobVerdict, Notice, Reason, RepoName};
use crate::model::{Rerun, Scan, Sha, Signature, State, Status, Time};
use crate::query::Judgement;
use crate::query::precedents::Precedent;

pub(super) const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct FailureJson<'a> {
    line: u64,
    excerpt: [u64; 2],
    text: &'a str,
    test: Option<&'a str>,
    signature: Signature,
    rule: &'a str,
    kind: crate::model::FailureKind,
    generic: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file_line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file_column: Option<u32>,
    family: crate::model::Family,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reproduce: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    excerpt_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<&'a Precedent>,
}

impl<'a> From<&'a Failure> for FailureJson<'a> {
    fn from(failure: &'a Failure) -> Self {
        Self {
            line: failure.line,
            excerpt: failure.excerpt,
            text: &failure.text,
            test: failure.test.as_deref(),
            signature: failure.signature,
            rule: &failure.rule,
            kind: failure.kind,
            generic: failure.is_generic(),
            file: failure.file.as_deref(),
            file_line: failure.file_line,
            file_column: failure.file_column,
            family: failure.family,
            message: failure.message.as_deref(),
            error_type: failure.error_type.as_deref(),
            step: failure.step.as_deref(),
            command: failure.command.as_deref(),
            reproduce: failure.reproduce.as_deref(),
            fix: failure.fix.as_deref(),
            excerpt_text: failure.excerpt_text(),
            reason: None,
            history: None,
        }
    }
}

#[derive(Serialize)]
pub struct LogJson<'a> {
    schema: u32,
    source: &'a str,
    class: Class,
    failures: Vec<FailureJson<'a>>,
    flakes: Vec<FailureJson<'a>>,
    incomplete: bool,
    stopped_early: bool,
}

pub fn log<'a>(source: &'a str, class: Class, scan: &'a Scan, precedents: &'a [Option<Precedent>]) -> LogJson<'a> {
    let with_history =
        |failure: &'a Failure| FailureJson { history: Precedent::find(precedents, scan, failure), ..failure.into() };
    let (failures, flakes) =
        (scan.failures.iter().map(with_history).collect(), scan.flakes.iter().map(Into::into).collect());
    LogJson {
        schema: SCHEMA,
        source,
        class,
        failures,
        flakes,
        incomplete: scan.incomplete,
        stopped_early: scan.stopped_early,
    }
}

#[derive(Serialize)]
struct JobJson<'a> {
    id: JobId,
    workflow: &'a str,
    name: &'a str,
    state: State,
    class: Option<Class>,
    reason: Option<Reason>,
    caused_by: &'a [JobId],
    failures: Vec<FailureJson<'a>>,
    evidence: &'a [Evidence],
    #[serde(skip_serializing_if = "Option::is_none")]
    shortfall: Option<&'a crate::model::Shortfall>,
    flakes: Vec<FailureJson<'a>>,
    required: bool,
    attempt: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<&'a Sha>,
    url: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
}

impl<'a> From<&'a JobVerdict> for JobJson<'a> {
    fn from(verdict: &'a JobVerdict) -> Self {
        let job = &verdict.job;
        Self {
            id: job.id,
            workflow: &job.key.workflow,
            name: &job.key.name,
            state: job.state,
            class: verdict.class,
            reason: verdict.reason,
            caused_by: &verdict.caused_by,
            failures: verdict
                .failures
                .iter()
                .map(|(it, reason)| FailureJson { reason: Some(*reason), ..it.into() })
                .collect(),
            evidence: &verdict.evidence,
            shortfall: verdict.shortfall.as_ref(),
            flakes: verdict.flakes.iter().map(Into::into).collect(),
            required: verdict.required,
            attempt: job.attempt,
            base: verdict.base.as_ref(),
            url: job.url.as_deref(),
            source: job.key.source.name(),
        }
    }
}

#[derive(Serialize)]
pub struct ReportJson<'a> {
    schema: u32,
    repo: &'a RepoName,
    pr: Option<u32>,
    sha: &'a Sha,
    base: Option<&'a Sha>,
    /// The time of which it is true.
    as_of: Time,
    status: Status,
    decision: Decision,
    holds: &'a [Hold],
    passed: usize,
    notices: &'a [Notice],
    /// The sources that were not read in full.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    gaps: &'a [crate::model::Gap],
    reruns: &'a [Rerun],
    jobs: Vec<JobJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    merge_queue: Option<Box<ReportJson<'a>>>,
    /// Set only where a size limit has cut the report.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    rendered: Option<String>,
}

impl ReportJson<'_> {
    /// With the same report in prose, for a client that only prints it.
    pub fn with_rendered(self, rendered: Option<String>) -> Self {
        Self { rendered, ..self }
    }
}

pub fn report(judgement: &Judgement) -> ReportJson<'_> {
    let (facts, verdict) = (&judgement.facts, &judgement.verdict);
    ReportJson {
        schema: SCHEMA,
        repo: &facts.repo.name,
        pr: facts.change.as_ref().map(|change| change.pull.number),
        sha: &facts.sha,
        base: tested_base(judgement).or_else(|| verdict.failed().find_map(|job| job.base.as_ref())),
        as_of: facts.as_of,
        status: verdict.status,
        decision: verdict.decision,
        holds: &verdict.holds,
        passed: verdict.passed,
        notices: &verdict.notices,
        gaps: facts.completeness.gaps(),
        reruns: &verdict.reruns,
        jobs: verdict.jobs.iter().map(Into::into).collect(),
        merge_queue: judgement.queue.as_deref().map(|queue| Box::new(report(queue))),
        truncated: false,
        rendered: None,
    }
}

/// The report in a Markdown code block of at most `bytes`, cut if need be but always valid.
pub fn fenced(judgement: &Judgement, bytes: usize) -> serde_json::Result<String> {
    let mut report = report(judgement);
    loop {
        // With its backticks escaped, nothing in it can close the block.
        let json = serde_json::to_string(&report)?.replace('`', "\\u0060");
        if json.len() + 12 <= bytes || (report.truncated && report.jobs.is_empty()) {
            return Ok(format!("```json\n{json}\n```"));
        }
        let kept = if report.truncated { report.jobs.len() / 2 } else { usize::MAX };
        report.jobs.truncate(kept);
        report.jobs.iter_mut().for_each(|job| (job.failures, job.flakes) = Default::default());
        (report.truncated, report.merge_queue, report.notices, report.reruns) = (true, None, &[], &[]);
    }
}

/// One line of `backtest --format json`.
#[derive(Serialize)]
pub struct ReplayJson<'a> {
    job: JobId,
    class: Class,
    reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
}

pub fn replayed(example: &Example) -> ReplayJson<'_> {
    let first = &example.replay.first;
    ReplayJson { job: example.job.id, class: first.class, reason: first.reason, source: example.job.key.source.name() }
}
