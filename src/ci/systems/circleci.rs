//! CircleCI: one status for each job, and perhaps a check run for each workflow. A build here is a workflow.
//!
//! v2 of the API lists jobs and tests, and only v1.1 has logs.

use std::io::BufReader;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::ci::api::{Scheme, limit_log, missing};
use crate::ci::build::{Build, BuildJob, BuildOutcome, Log, RerunAnswer, TestResults};
use crate::ci::junit::{self, FailedTest};
use crate::ci::report::Report;
use crate::ci::system::{About, Address, ApiAddress, Context, Fetching, Link, System};
use crate::ci::system::{is_number, is_plain, root_before, time};
use crate::http::{Error, Result};

pub struct CircleCi;

const ABOUT: About = About {
    name: "circleci",
    title: "CircleCI",
    hosted: &["https://circleci.com", "https://app.circleci.com"],
    api: ApiAddress::Hosted { hosted: "https://circleci.com/api", below: "/api" },
    scheme: Scheme::Header("circle-token"),
    requests_per_minute: 300,
    quotas: &[],
    rerun_hint: None,
};

/// The first part of a project's slug, as links spell it.
const FORGES: [&str; 3] = ["gh", "github", "circleci"];

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    next_page_token: Option<String>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), next_page_token: None }
    }
}

#[derive(Deserialize)]
struct ListedJob {
    id: Option<String>,
    job_number: Option<u64>,
    project_slug: Option<String>,
    name: String,
    status: String,
    r#type: Option<String>,
    started_at: Option<String>,
    stopped_at: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    status: Option<String>,
    vcs_revision: Option<String>,
    start_time: Option<String>,
    stop_time: Option<String>,
    infrastructure_fail: Option<bool>,
    timedout: Option<bool>,
    workflows: Option<Membership>,
    steps: Option<Vec<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Membership {
    job_name: Option<String>,
    job_id: Option<String>,
    workflow_id: Option<String>,
    workflow_name: Option<String>,
}

#[derive(Deserialize)]
struct Step {
    name: String,
    actions: Vec<WireAction>,
}

/// One step on one of the job's parallel machines.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAction {
    failed: Option<bool>,
    status: Option<String>,
    background: Option<bool>,
    truncated: Option<bool>,
    output_url: Option<String>,
    /// Nothing for a built-in step.
    bash_command: Option<String>,
    index: Option<u32>,
    /// A step can be set to repeat by itself.
    auto_rerun_number: Option<u32>,
}

#[derive(Deserialize)]
struct Output {
    message: String,
    truncated: Option<bool>,
}

#[derive(Deserialize)]
struct Test {
    classname: Option<String>,
    name: String,
    file: Option<String>,
    result: String,
    message: Option<String>,
}

impl Details {
    /// The scripts of the first machine.
    fn script_actions(&self) -> impl Iterator<Item = &WireAction> {
        let actions = self.steps.iter().flatten().filter_map(|step| step.actions.first());
        actions.filter(|it| it.bash_command.is_some() && it.output_url.is_some() && it.background != Some(true))
    }

    /// With the names of their steps.
    fn failed_actions(&self) -> impl Iterator<Item = (&str, &WireAction)> {
        let actions = self.steps.iter().flatten().flat_map(|step| step.actions.iter().map(|it| (&*step.name, it)));
        let all = actions.clone();
        actions.filter(move |(name, it)| {
            let has_failed = matches!(it.status.as_deref(), Some("failed" | "timedout" | "infrastructure_fail"));
            let is_later_try = |(other_name, other): (&str, &WireAction)| {
                other_name == *name && other.index == it.index && other.auto_rerun_number > it.auto_rerun_number
            };
            (it.failed == Some(true) || has_failed) && it.background != Some(true) && !all.clone().any(is_later_try)
        })
    }
}

fn outcome(status: &str) -> BuildOutcome {
    match status {
        "success" | "fixed" => BuildOutcome::Passed,
        "running" | "queued" | "not_running" | "scheduled" => BuildOutcome::Running,
        "infrastructure_fail" => BuildOutcome::MachineLost("CircleCI's infrastructure failed".to_owned()),
        "timedout" => BuildOutcome::TimedOut,
        // Neither says anything about the code.
        "canceled" | "unauthorized" => BuildOutcome::Cancelled,
        "retried" | "skipped" => BuildOutcome::LeftOut,
        "blocked" | "not_run" => BuildOutcome::Blocked,
        "on_hold" => BuildOutcome::Approval,
        _ => BuildOutcome::Failed,
    }
}

fn project_url(cx: &Context, version: &str, slug: &str, more: &[&str]) -> Url {
    cx.api.url([version, "project"].into_iter().chain(slug.split('/')).chain(more.iter().copied()), &[])
}

async fn details(cx: &Context, slug: &str, number: &str) -> Result<Details> {
    cx.api.get(project_url(cx, "v1.1", slug, &[number])).await
}

/// An address's ids are the project's slug, and then a job's number or a workflow's id. A link of the present form has
/// no slug, which the workflow's jobs then give.
fn slug_of(cx: &Context, jobs: &[ListedJob]) -> String {
    let listed = jobs.iter().filter_map(|job| job.project_slug.as_deref()).find(|slug| slug.split('/').all(is_plain));
    cx.ids().next().filter(|slug| !slug.is_empty()).or(listed).unwrap_or_default().to_owned()
}

/// A job's address is its project's slug, its workflow and its id.
fn slug_and_number(job: &BuildJob) -> Option<(&str, &str)> {
    job.address.first().map(String::as_str).zip(job.link_id.as_deref())
}

async fn list_jobs(cx: &Context, workflow: &str) -> Result<Vec<ListedJob>> {
    let url = cx.api.url(["v2", "workflow", workflow, "job"], &[]);
    cx.api.list_by_token(url, "page-token", |page: Page<_>| (page.items, page.next_page_token)).await
}

/// The workflow's id and jobs, and the details of one of them, which name the workflow and its commit.
async fn find_workflow(cx: &Context) -> Result<(Option<String>, Vec<ListedJob>, Details)> {
    let id = cx.ids().next_back().unwrap_or_default();
    if !is_number(id) {
        // A refusal by v2 is no reason to leave v1.1 alone.
        let jobs = match list_jobs(cx, id).await {
            Err(Error::Unauthorized(why)) => return Err(Error::Forbidden(why)),
            listed => listed?,
        };
        let number = jobs.iter().find_map(|job| job.job_number);
        let sample = if let Some(number) = number {
            details(cx, &slug_of(cx, &jobs), &number.to_string()).await?
        } else {
            Details::default()
        };
        return Ok((Some(id.to_owned()), jobs, sample));
    }
    let sample = details(cx, &slug_of(cx, &[]), id).await?;
    let membership = sample.workflows.as_ref();
    let workflow = membership.and_then(|it| it.workflow_id.clone());
    let mut jobs = match &workflow {
        // Each job has a status of its own, so a public project can do without v2, which may want a token.
        Some(workflow) => match list_jobs(cx, workflow).await {
            Err(Error::Unauthorized(_) | Error::Forbidden(_) | Error::NotFound(_)) => Vec::new(),
            listed => listed?,
        },
        None => Vec::new(),
    };
    if jobs.iter().all(|job| job.job_number != id.parse().ok()) {
        let reported = cx.report.name().trim_start_matches("ci/circleci: ");
        jobs = vec![ListedJob {
            id: membership.and_then(|it| it.job_id.clone()),
            job_number: id.parse().ok(),
            project_slug: None,
            name: membership.and_then(|it| it.job_name.clone()).unwrap_or_else(|| reported.to_owned()),
            status: sample.status.clone().unwrap_or_default(),
            r#type: None,
            started_at: sample.start_time.clone(),
            stopped_at: sample.stop_time.clone(),
        }];
    }
    Ok((workflow, jobs, sample))
}

async fn read_job(
    cx: &Context,
    (slug, workflow): (&str, Option<&str>),
    listed: ListedJob,
    sample: &Details,
) -> Result<BuildJob> {
    let number = listed.job_number.map(|it| it.to_string());
    let root = root_before(&cx.link, &["pipelines", "gh", "github", "circleci", "workflow"]);
    let by_id = workflow.zip(listed.id.as_deref()).filter(|(_, id)| cx.ids().next() == Some("") && is_plain(id));
    let mut job = BuildJob {
        // A re-run of a workflow lists the jobs that it kept under their old numbers.
        id: format!("{slug}/{}", number.clone().unwrap_or_else(|| format!("{workflow:?}/{}", listed.name))),
        url: number.as_ref().zip(root).map(|(number, root)| match cx.link.path().split_once("/workflows/") {
            Some((pipeline, _)) => {
                let origin = cx.link.origin().ascii_serialization();
                format!("{origin}{pipeline}/workflows/{}/jobs/{number}", workflow.unwrap_or_default())
            }
            None => by_id.map_or_else(
                || format!("{root}/{slug}/{number}"),
                |(workflow, id)| format!("{root}/workflow/{workflow}/job/{id}"),
            ),
        }),
        link_id: number,
        link_alias: listed.id.clone(),
        name: listed.name,
        outcome: match outcome(&listed.status) {
            BuildOutcome::Approval => BuildOutcome::Approval,
            _ if listed.r#type.as_deref() == Some("approval") => BuildOutcome::LeftOut,
            other => other,
        },
        started_at: time(listed.started_at.as_deref()),
        ended_at: time(listed.stopped_at.as_deref()),
        address: [slug].into_iter().chain(workflow).map(str::to_owned).chain(listed.id.clone()).collect(),
        ..BuildJob::default()
    };
    let Some(number) = job.link_id.as_deref().filter(|_| job.outcome == BuildOutcome::Failed) else { return Ok(job) };
    let is_sample = cx.ids().next_back() == Some(number);
    let fetched = if is_sample { None } else { crate::http::optional(details(cx, slug, number).await)? };
    if let Some(details) = fetched.as_ref().or(is_sample.then_some(sample)) {
        job.failed_step = details.failed_actions().next().map(|(step, _)| step.to_owned());
        if details.infrastructure_fail == Some(true) {
            job.outcome = outcome("infrastructure_fail");
        } else if details.timedout == Some(true) {
            job.outcome = BuildOutcome::TimedOut;
        }
    }
    Ok(job)
}

impl System for CircleCi {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn locate(&self, link: &Link) -> Option<Address> {
        match *link.rest {
            ["workflow", id] if is_plain(id) && !is_number(id) => return Some(Address::new(&["", id], None)),
            ["workflow", id, "job", job, ..] if is_plain(id) && !is_number(id) && is_plain(job) => {
                return Some(Address::new(&["", id], Some(job)));
            }
            _ => {}
        }
        let start = link.path.iter().position(|it| *it == "pipelines").map(|at| at + 1);
        let start = start.filter(|at| link.path.get(*at).is_some_and(|it| FORGES.contains(it)));
        let start = start.or_else(|| link.path.len().checked_sub(4))?;
        let [forge, owner, project, rest @ ..] = link.path.get(start..)? else { return None };
        let slug = format!("{}/{owner}/{project}", if *forge == "github" { "gh" } else { forge });
        let address = match *rest {
            [number] if is_number(number) => Address::new(&[&slug, number], Some(number)),
            [_, "workflows", id] if is_plain(id) => Address::new(&[&slug, id], None),
            [_, "workflows", id, "jobs", number, ..] if is_plain(id) && is_number(number) => {
                Address::new(&[&slug, id], Some(number))
            }
            _ => return None,
        };
        FORGES.contains(forge).then_some(address)
    }

    fn recognise(&self, report: &Report, link: &Url) -> Option<String> {
        let origin = link.origin().ascii_serialization();
        (ABOUT.hosted.contains(&origin.as_str()) || report.name().starts_with("ci/circleci")).then_some(origin)
    }

    fn build<'a>(&self, cx: &'a Context) -> Fetching<'a, Build> {
        Box::pin(async {
            let (workflow, listed, sample) = find_workflow(cx).await?;
            let (slug, mut jobs) = (slug_of(cx, &listed), Vec::new());
            for job in listed {
                jobs.push(read_job(cx, (&slug, workflow.as_deref()), job, &sample).await?);
            }
            let is_running = jobs.iter().any(|job| job.outcome == BuildOutcome::Running);
            let ids = jobs.iter().filter_map(|job| job.link_id.clone()).chain(workflow.clone());
            Ok(Build {
                aliases: ids
                    .map(|id| vec![slug.clone(), id])
                    .chain(workflow.map(|id| vec![String::new(), id]))
                    .collect(),
                pipeline: sample.workflows.and_then(|it| it.workflow_name).unwrap_or_else(|| "workflow".to_owned()),
                outcome: if is_running { BuildOutcome::Running } else { BuildOutcome::Passed },
                commits: sample.vcs_revision.into_iter().collect(),
                jobs,
                ..Build::default()
            })
        })
    }

    /// The output of the steps that failed, or of a passed job's scripts. Its addresses are signed and run out, so
    /// they are asked for afresh.
    fn log<'a>(&self, cx: &'a Context, job: &'a BuildJob) -> Fetching<'a, Log> {
        Box::pin(async {
            let (slug, number) = slug_and_number(job).ok_or_else(|| missing("log"))?;
            let details = details(cx, slug, number).await?;
            let actions: Vec<&WireAction> = match job.outcome {
                BuildOutcome::Passed => details.script_actions().collect(),
                _ => details.failed_actions().map(|(_, action)| action).collect(),
            };
            if actions.iter().all(|action| action.output_url.is_none()) {
                return Err(missing("log"));
            }
            let mut log = Log::empty();
            for action in actions {
                let url = action.output_url.as_deref().and_then(|url| Url::parse(url).ok());
                log.is_partial |= url.is_none() || action.truncated == Some(true);
                let Some(url) = url else { continue };
                let file = BufReader::new(cx.api.download_file(url).await?);
                let outputs: Vec<Output> = serde_json::from_reader(file).map_err(|error| Error::NoAnswer {
                    path: "a step's output".to_owned(),
                    cause: format!("{:?}", error.classify()),
                })?;
                log.is_partial |= outputs.iter().any(|output| output.truncated == Some(true));
                let text: String = outputs.into_iter().map(|it| it.message).collect();
                // The output is only what the step printed, and its command may say that it stops early.
                let is_echoed = |command: &&str| command.lines().next().is_some_and(|first| text.starts_with(first));
                if let Some(command) = action.bash_command.as_deref().filter(|command| !is_echoed(command)) {
                    log.append(command.trim_end().as_bytes())?;
                }
                limit_log(log.append(text.as_bytes())?)?;
            }
            Ok(log)
        })
    }

    fn test_results<'a>(&self, cx: &'a Context, _: &'a Build, job: &'a BuildJob) -> Fetching<'a, TestResults> {
        Box::pin(async {
            let Some((slug, number)) = slug_and_number(job) else { return Ok(TestResults::default()) };
            let failed = |mut page: Page<Test>| {
                page.items.retain(|test| matches!(test.result.as_str(), "failure" | "error"));
                (page.items, page.next_page_token)
            };
            let tests =
                cx.api.list_by_token(project_url(cx, "v2", slug, &[number, "tests"]), "page-token", failed).await?;
            junit::as_results(tests.into_iter().map(|test| FailedTest {
                class: test.classname,
                name: test.name,
                file: test.file,
                trace: test.message,
                ..FailedTest::default()
            }))
        })
    }

    fn rerun<'a>(&self, cx: &'a Context, build: &'a Build, jobs: &'a [&'a BuildJob]) -> Fetching<'a, RerunAnswer> {
        Box::pin(async move {
            let Some(workflow) = jobs.first().and_then(|job| job.address.get(1)) else {
                return Ok(RerunAnswer::Impossible);
            };
            if build.is_running() {
                return Ok(RerunAnswer::NotYet);
            }
            let mut failed = build.jobs.iter().filter(|job| job.outcome.is_failure());
            let body = match failed.all(|failed| jobs.iter().any(|job| job.id == failed.id)) {
                true => json!({ "from_failed": true }),
                false => json!({ "jobs": jobs.iter().filter_map(|job| job.address.get(2)).collect::<Vec<_>>() }),
            };
            let url = cx.api.url(["v2", "workflow", workflow, "rerun"], &[]);
            cx.api.write(Method::POST, url, body).await.map(|()| RerunAnswer::Started)
        })
    }
}
