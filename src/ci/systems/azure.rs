//! Azure Pipelines: a check run for a build, and one for each job.

use std::collections::{BTreeSet, HashMap};

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::ci::api::{MAX_PAGES, Scheme, cut_short, limit_log, missing};
use crate::ci::build::{Build, BuildJob, BuildOutcome, ClaimedBase, Log, RerunAnswer, TestResults};
use crate::ci::junit::{self, FailedTest};
use crate::ci::report::Report;
use crate::ci::system::{About, Address, ApiAddress, Context, Fetching, Link, System};
use crate::ci::system::{full_sha, is_number, root_before, time};
use crate::http::{Result, optional};
use crate::model::{Trigger, is_a_check_step};

pub struct Azure;

const ABOUT: About = About {
    name: "azure",
    title: "Azure Pipelines",
    hosted: &["https://dev.azure.com"],
    api: ApiAddress::Below(""),
    scheme: Scheme::Basic,
    requests_per_minute: 200,
    quotas: &[],
    rerun_hint: None,
};

const RESULTS_A_PAGE: usize = 1_000;
/// The name of a stage or a job that the pipeline does not spell out.
const UNNAMED: &str = "__default";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireBuild {
    status: Option<String>,
    result: Option<String>,
    reason: Option<String>,
    source_branch: Option<String>,
    source_version: Option<String>,
    trigger_info: Option<HashMap<String, serde_json::Value>>,
    definition: Definition,
}

#[derive(Default, Deserialize)]
struct Definition {
    name: String,
}

#[derive(Default, Deserialize)]
struct WireTimeline {
    records: Vec<Record>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    id: String,
    parent_id: Option<String>,
    r#type: String,
    name: String,
    identifier: Option<String>,
    order: Option<i64>,
    attempt: Option<u32>,
    previous_attempts: Option<Vec<PreviousAttempt>>,
    state: Option<String>,
    result: Option<String>,
    start_time: Option<String>,
    finish_time: Option<String>,
    worker_name: Option<String>,
    log: Option<LogReference>,
    issues: Option<Vec<TimelineIssue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PreviousAttempt {
    timeline_id: String,
}

#[derive(Deserialize)]
struct LogReference {
    id: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TimelineIssue {
    r#type: String,
    message: String,
}

#[derive(Default, Deserialize)]
struct List<T> {
    value: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TestRun {
    id: u64,
    pipeline_reference: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TestResult {
    automated_test_name: Option<String>,
    test_case_title: Option<String>,
    outcome: Option<String>,
    error_message: Option<String>,
    stack_trace: Option<String>,
}

impl Record {
    fn ended_as(&self, result: &str) -> bool {
        self.result.as_deref() == Some(result)
    }

    fn errors(&self) -> impl Iterator<Item = &str> {
        self.issues.iter().flatten().filter(|issue| issue.r#type == "error").map(|issue| issue.message.as_str())
    }

    /// Only a job's own issues count here: a task's hold whatever it printed.
    fn outcome(&self) -> BuildOutcome {
        let says = |words: &str| self.errors().any(|error| error.contains(words));
        match self.result.as_deref().filter(|_| self.state.as_deref() == Some("completed")) {
            None if self.r#type == "Checkpoint.Approval" => BuildOutcome::Approval,
            None => BuildOutcome::Running,
            Some("succeeded") => BuildOutcome::Passed,
            Some("succeededWithIssues") => BuildOutcome::SoftFailed,
            // It may have been skipped for its condition or for a failure, which only its time tells.
            Some("skipped") => BuildOutcome::LeftOut,
            _ if says("We stopped hearing from agent") || says("lost communication with the server") => {
                BuildOutcome::MachineLost("its agent was lost".to_owned())
            }
            _ if says("ran longer than the maximum time") => BuildOutcome::TimedOut,
            Some("canceled" | "abandoned") => BuildOutcome::Cancelled,
            Some(_) => BuildOutcome::Failed,
        }
    }
}

/// An address's ids are the path to the project, and then the build's number.
fn url(cx: &Context, path: &[&str], query: &[(&str, &str)]) -> Url {
    let mut project = cx.ids();
    project.next_back();
    cx.api.url(project.chain(["_apis"]).chain(path.iter().copied()), &[query, &[("api-version", "7.1")]].concat())
}

fn number(cx: &Context) -> &str {
    cx.ids().next_back().unwrap_or_default()
}

fn build_url(cx: &Context, more: &[&str], query: &[(&str, &str)]) -> Url {
    url(cx, &[&["build", "builds", number(cx)], more].concat(), query)
}

/// The records of every attempt, by id.
async fn records(cx: &Context) -> Result<Vec<Record>> {
    let mut records = cx.api.get::<WireTimeline>(build_url(cx, &["timeline"], &[])).await?.records;
    let attempts = records.iter().flat_map(|record| record.previous_attempts.iter().flatten());
    for id in attempts.map(|attempt| attempt.timeline_id.clone()).collect::<BTreeSet<_>>() {
        let earlier = optional(cx.api.get::<WireTimeline>(build_url(cx, &["timeline", &id], &[])).await)?;
        records.extend(earlier.unwrap_or_default().records);
    }
    Ok(records)
}

fn read_jobs(cx: &Context, records: &[Record]) -> Vec<BuildJob> {
    let by_id: HashMap<&str, &Record> = records.iter().rev().map(|record| (record.id.as_str(), record)).collect();
    let mut children: HashMap<&str, Vec<&Record>> = HashMap::new();
    records.iter().for_each(|it| children.entry(it.parent_id.as_deref().unwrap_or_default()).or_default().push(it));
    let parent = |record: &&Record| by_id.get(record.parent_id.as_deref()?).copied();
    let first_failure = records.iter().filter(|it| it.r#type == "Job" && it.ended_as("failed"));
    let first_failure = first_failure.filter_map(|job| time(job.finish_time.as_deref())).min();
    let (mut jobs, mut seen) = (Vec::<BuildJob>::new(), BTreeSet::new());
    let mut names: HashMap<&str, String> = HashMap::new();
    for record in records {
        let below = children.get(record.id.as_str()).map_or(&[][..], Vec::as_slice);
        // What was skipped as a whole never got any jobs.
        let stands_for_jobs =
            matches!(&*record.r#type, "Stage" | "Phase") && record.ended_as("skipped") && below.is_empty();
        let is_approval = record.outcome() == BuildOutcome::Approval;
        let (identifier, attempt) = (record.identifier.as_deref().unwrap_or(&record.id), record.attempt.unwrap_or(1));
        if !(record.r#type == "Job" || stands_for_jobs || is_approval) || !seen.insert((identifier, attempt)) {
            continue;
        }
        let mut above = std::iter::successors(parent(&record), parent).take(4);
        let stage = above.find(|it| it.r#type == "Stage" && it.name != UNNAMED);
        // An earlier attempt's timeline may lack the stage.
        let name = names.entry(identifier).or_insert_with(|| {
            stage.map_or_else(|| record.name.clone(), |stage| format!("{} {}", stage.name, record.name))
        });
        let mut tasks: Vec<&Record> =
            below.iter().copied().filter(|it| it.attempt.unwrap_or(attempt) == attempt).collect();
        tasks.sort_by_key(|task| task.order);
        let failed: Vec<&Record> = tasks.iter().copied().filter(|task| task.ended_as("failed")).collect();
        let log_of = |record: &Record| record.log.as_ref().map(|log| log.id.to_string());
        let own_logs = failed.iter().copied().map(log_of).collect::<Option<Vec<_>>>().filter(|logs| !logs.is_empty());
        let ended_at = time(record.finish_time.as_deref());
        let mut link = cx.link.clone();
        link.query_pairs_mut().clear().extend_pairs([("buildId", number(cx)), ("view", "logs"), ("jobId", &record.id)]);
        jobs.push(BuildJob {
            id: format!("{}/{identifier}/{attempt}", cx.address.build.join("/")),
            link_id: Some(record.id.to_lowercase()),
            link_alias: None,
            name: name.clone(),
            earlier_attempts: attempt.saturating_sub(1),
            outcome: match record.outcome() {
                BuildOutcome::LeftOut if first_failure.is_some() && ended_at >= first_failure => BuildOutcome::Blocked,
                other => other,
            },
            started_at: time(record.start_time.as_deref()),
            ended_at,
            url: Some(link.into()),
            machine: record.worker_name.clone(),
            failed_step: failed.first().map(|task| task.name.clone()),
            skipped_checks: (tasks.iter().skip_while(|task| !task.ended_as("failed")))
                .any(|task| task.ended_as("skipped") && is_a_check_step(&task.name)),
            errors: failed.iter().flat_map(|task| task.errors()).chain(record.errors()).map(str::to_owned).collect(),
            address: vec![identifier.to_owned()],
            // The job's whole log also holds the errors of tasks that were allowed to fail.
            logs: own_logs.unwrap_or_else(|| log_of(record).into_iter().collect()),
        });
    }
    jobs
}

/// Whether a run of tests is this attempt's. One that does not say can only be the one failed job's.
fn is_of(run: &TestRun, build: &Build, job: &BuildJob) -> bool {
    let part = |kind: &str, field: &str| run.pipeline_reference.as_ref()?.get(format!("{kind}Reference"))?.get(field);
    let names = ["stage", "phase", "job"].map(|kind| part(kind, &format!("{kind}Name")).and_then(|name| name.as_str()));
    if names.iter().all(Option::is_none) {
        let may_have_failures = |it: &&BuildJob| it.outcome.is_failure() || it.outcome == BuildOutcome::SoftFailed;
        return build.jobs.iter().filter(may_have_failures).count() == 1;
    }
    let named = names.into_iter().flatten().flat_map(|name| name.split('.')).filter(|name| *name != UNNAMED);
    let own = job.address.iter().flat_map(|identifier| identifier.split('.')).filter(|name| *name != UNNAMED);
    let attempt = part("job", "attempt").and_then(|attempt| attempt.as_u64());
    named.eq(own) && attempt.is_none_or(|attempt| attempt == u64::from(job.earlier_attempts) + 1)
}

async fn failed_tests(cx: &Context, run: u64) -> Result<Vec<TestResult>> {
    let (mut all, run, top) = (Vec::new(), run.to_string(), RESULTS_A_PAGE.to_string());
    let page_url = |skip: usize| {
        url(
            cx,
            &["test", "Runs", &run, "results"],
            &[("outcomes", "Failed"), ("$skip", &skip.to_string()), ("$top", &top)],
        )
    };
    for _ in 0..MAX_PAGES {
        let page = cx.api.get::<List<TestResult>>(page_url(all.len())).await?.value;
        let is_last = page.len() < RESULTS_A_PAGE;
        all.extend(page);
        if is_last {
            return Ok(all);
        }
    }
    Err(cut_short(&page_url(0)))
}

impl System for Azure {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn locate(&self, link: &Link) -> Option<Address> {
        let [project @ .., "_build", "results"] = link.rest else { return None };
        let value =
            |name: &str| link.url.query_pairs().find(|(own, _)| own == name).map(|(_, value)| value.to_lowercase());
        let number = value("buildId").filter(|number| is_number(number))?;
        Some(Address::new(&[project, &[&number]].concat(), value("jobId").as_deref()))
    }

    fn recognise(&self, _: &Report, link: &Url) -> Option<String> {
        root_before(link, &["_build"]).map(|_| link.origin().ascii_serialization())
    }

    fn build<'a>(&self, cx: &'a Context) -> Fetching<'a, Build> {
        Box::pin(async {
            let wire: WireBuild = cx.api.get(build_url(cx, &[], &[])).await?;
            let head = wire.trigger_info.as_ref().and_then(|info| Some(info.get("pr.sourceSha")?.as_str()?.to_owned()));
            let is_for_pull = head.is_some()
                || wire.reason.as_deref() == Some("pullRequest")
                || wire.source_branch.is_some_and(|branch| branch.starts_with("refs/pull/"));
            let merge =
                wire.source_version.as_deref().and_then(full_sha).filter(|it| is_for_pull && *it != cx.commit.sha);
            Ok(Build {
                pipeline: wire.definition.name,
                number: number(cx).parse().ok(),
                trigger: if is_for_pull { Trigger::PullMerge } else { Trigger::Push },
                outcome: match wire.result.as_deref().filter(|_| wire.status.as_deref() == Some("completed")) {
                    None => BuildOutcome::Running,
                    Some("succeeded" | "partiallySucceeded") => BuildOutcome::Passed,
                    Some("canceled") => BuildOutcome::Cancelled,
                    Some(_) => BuildOutcome::Failed,
                },
                commits: if is_for_pull { head } else { wire.source_version }.into_iter().collect(),
                tested: merge.map(ClaimedBase::Merge),
                aliases: Vec::new(),
                jobs: read_jobs(cx, &records(cx).await?),
            })
        })
    }

    fn log<'a>(&self, cx: &'a Context, job: &'a BuildJob) -> Fetching<'a, Log> {
        Box::pin(async {
            let mut log = job.logs.first().map(|_| Log::empty()).ok_or_else(|| missing("log"))?;
            for id in &job.logs {
                limit_log(log.append(cx.api.download_log(build_url(cx, &["logs", id], &[])).await?)?)?;
            }
            Ok(log)
        })
    }

    fn test_results<'a>(&self, cx: &'a Context, build: &'a Build, job: &'a BuildJob) -> Fetching<'a, TestResults> {
        Box::pin(async {
            let uri = format!("vstfs:///Build/Build/{}", number(cx));
            let runs: List<TestRun> =
                cx.api.get(url(cx, &["test", "runs"], &[("buildUri", &uri), ("includeRunDetails", "true")])).await?;
            let mut failed = Vec::new();
            for run in runs.value.iter().filter(|run| is_of(run, build, job)) {
                failed.extend(failed_tests(cx, run.id).await?);
            }
            failed.retain(|test| test.outcome.as_deref().is_none_or(|outcome| outcome == "Failed"));
            junit::as_results(failed.into_iter().map(|test| FailedTest {
                name: test.automated_test_name.or(test.test_case_title).unwrap_or_default(),
                message: test.error_message,
                trace: test.stack_trace,
                ..FailedTest::default()
            }))
        })
    }

    /// No call re-runs one job, only all that failed.
    fn rerun<'a>(&self, cx: &'a Context, build: &'a Build, jobs: &'a [&'a BuildJob]) -> Fetching<'a, RerunAnswer> {
        Box::pin(async move {
            let is_newest = |job: &&BuildJob| {
                build.jobs.iter().all(|it| it.address != job.address || it.earlier_attempts <= job.earlier_attempts)
            };
            let mut failed = build.jobs.iter().filter(|job| job.outcome.is_failure()).filter(is_newest);
            if build.is_running() {
                Ok(RerunAnswer::NotYet)
            } else if failed.all(|failed| jobs.iter().any(|job| job.id == failed.id)) {
                let url = build_url(cx, &[], &[("retry", "true")]);
                cx.api.write(Method::PATCH, url, json!({})).await.map(|()| RerunAnswer::Started)
            } else {
                Ok(RerunAnswer::Impossible)
            }
        })
    }
}
