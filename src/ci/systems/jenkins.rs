//! Jenkins: one status or check run for a build. A pipeline is one job, since its stages share one log; a matrix
//! build has a job for each configuration.

use std::io::{BufRead, BufReader, Read, Seek};

use anyhow::Context as _;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use crate::ci::api::Scheme;
use crate::ci::build::{Build, BuildJob, BuildOutcome, ClaimedBase, Log, RerunAnswer, TestResults};
use crate::ci::junit::{self, FailedTest};
use crate::ci::report::Report;
use crate::ci::system::{
    About, Address, ApiAddress, Context, Fetching, Link, System, full_sha, is_number, root_before,
};
use crate::http::Result;
use crate::model::{Sha, Time, Trigger};

pub struct Jenkins;

const ABOUT: About = About {
    name: "jenkins",
    title: "Jenkins",
    hosted: &[],
    api: ApiAddress::Below(""),
    scheme: Scheme::Basic,
    requests_per_minute: 300,
    quotas: &[],
    rerun_hint: Some("open the build in Jenkins and choose Rebuild or Build Now, which builds the newest commit"),
};

const RUN_FIELDS: &str = "number,url,result,building,timestamp,duration,builtOn,actions[causes[_class]]";
const CASE_FIELDS: &str = "suites[cases[className,name,status,errorDetails,errorStackTrace]]";
/// Longer lines are looked at in pieces, since only short ones of Jenkins' own matter.
const LINE_BYTES: u64 = 4 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireBuild {
    number: Option<i64>,
    url: Option<String>,
    result: Option<String>,
    building: Option<bool>,
    timestamp: Option<i64>,
    duration: Option<i64>,
    built_on: Option<String>,
    runs: Option<Vec<WireBuild>>,
    /// Among much else, why it was interrupted.
    actions: Option<Vec<serde_json::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TestReport {
    suites: Vec<Suite>,
    child_reports: Vec<ChildReport>,
}

#[derive(Deserialize)]
struct ChildReport {
    child: Option<WireBuild>,
    result: Option<TestReport>,
}

#[derive(Deserialize)]
struct Suite {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    class_name: Option<String>,
    name: String,
    status: String,
    error_details: Option<String>,
    error_stack_trace: Option<String>,
}

impl WireBuild {
    fn outcome(&self) -> BuildOutcome {
        match self.result.as_deref().filter(|_| self.building != Some(true)) {
            None => BuildOutcome::Running,
            Some("SUCCESS") => BuildOutcome::Passed,
            Some("ABORTED") if self.has_cause("$UserInterruption") => BuildOutcome::Cancelled,
            Some("ABORTED") if self.has_cause("$ExceededTimeout") => BuildOutcome::TimedOut,
            Some("ABORTED") if self.has_cause("$RemovedNodeCause") || self.has_cause("$RemovedNodeTimeoutCause") => {
                BuildOutcome::MachineLost("its agent was lost".to_owned())
            }
            Some("ABORTED") => BuildOutcome::Cancelled,
            Some("NOT_BUILT") => BuildOutcome::LeftOut,
            Some(_) => BuildOutcome::Failed,
        }
    }

    fn has_cause(&self, class: &str) -> bool {
        let mut causes = self.actions.iter().flatten().filter_map(|action| action["causes"].as_array()).flatten();
        causes.any(|cause| cause["_class"].as_str().is_some_and(|own| own.ends_with(class)))
    }

    /// A matrix run's address ends in its configuration and its number.
    fn configuration(&self) -> Option<String> {
        let segment = self.url.as_deref()?.trim_end_matches('/').rsplit('/').nth(1)?;
        Some(percent_decode_str(segment).decode_utf8_lossy().into_owned())
    }

    fn as_job(&self, cx: &Context, name: String, configuration: Option<String>) -> BuildJob {
        let address: Vec<String> = configuration.into_iter().collect();
        let (mut link, number) = (cx.link.clone(), cx.ids().next_back().unwrap_or_default());
        let path = format!("{}/", cx.link.path());
        let project = path.rsplit_once(&format!("/{number}/")).map_or("", |(project, _)| project);
        link.set_path(project);
        if let Ok(mut path) = link.path_segments_mut() {
            path.extend(&address).extend([number, ""]);
        }
        let seconds = |millis: i64| Time(millis / 1000);
        BuildJob {
            id: link.to_string(),
            name,
            outcome: self.outcome(),
            started_at: self.timestamp.map(seconds),
            ended_at: self.timestamp.zip(self.duration).map(|(start, length)| seconds(start.saturating_add(length))),
            url: Some(link.into()),
            machine: self.built_on.clone(),
            address,
            ..BuildJob::default()
        }
    }
}

/// An address's ids are the folders, the project and the build's number.
fn path<'a>(cx: &'a Context, configuration: &'a [String]) -> impl Iterator<Item = &'a str> {
    let mut ids = cx.ids();
    let number = ids.next_back();
    ids.flat_map(|name| ["job", name]).chain(configuration.iter().map(String::as_str)).chain(number)
}

fn url(cx: &Context, configuration: &[String], more: &[&str], query: &[(&str, &str)]) -> Url {
    cx.api.url(path(cx, configuration).chain(more.iter().copied()), query)
}

/// The project's name, without the branch or pull request that a multibranch project adds, and the trigger.
fn project(cx: &Context) -> (String, Trigger) {
    let mut names: Vec<&str> = cx.ids().collect();
    names.pop();
    let (last, context) = (names.last().copied().unwrap_or_default(), cx.report.name());
    let pull = last.strip_prefix("PR-").map(|rest| rest.split_once('-').unwrap_or((rest, "")));
    let is_branch = || cx.commit.branches.iter().any(|branch| percent_decode_str(last).decode_utf8_lossy() == *branch);
    let trigger = match pull.filter(|(number, _)| is_number(number)) {
        Some((_, strategy)) if strategy == "head" || context.ends_with("/pr-head") => Trigger::PullHead,
        Some(_) => Trigger::PullMerge,
        None if context.ends_with("/branch") || is_branch() => Trigger::Push,
        None => Trigger::Unknown,
    };
    names.truncate(names.len().saturating_sub(usize::from(trigger != Trigger::Unknown)));
    (if names.is_empty() { "build".to_owned() } else { names.join("/") }, trigger)
}

/// Notes what Jenkins itself says in a log: the base that it merged, and stages that a failure kept from running.
fn read_own_lines(log: &mut Log, head: &Sha) -> std::io::Result<()> {
    let (mut reader, mut line) = (BufReader::new(&mut log.text), Vec::new());
    while reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_end();
        log.skipped_checks |= text.ends_with("\" skipped due to earlier failure(s)");
        if let Some((before, merged)) = text.split_once(" into PR head commit ").filter(|_| log.tested.is_none()) {
            let base = before.rsplit_once(" commit ").filter(|_| merged == head.as_str());
            log.tested = base.and_then(|(_, base)| full_sha(base)).map(ClaimedBase::Base);
        }
        line.clear();
    }
    log.text.rewind()
}

async fn test_report(cx: &Context, job: &BuildJob) -> Result<Vec<Suite>> {
    let tree = format!("{CASE_FIELDS},childReports[child[url],result[{CASE_FIELDS}]]");
    let mut report: TestReport = cx.api.get(url(cx, &[], &["testReport", "api", "json"], &[("tree", &tree)])).await?;
    let is_own = |it: &ChildReport| {
        job.address.is_empty() || it.child.as_ref().and_then(WireBuild::configuration).as_ref() == job.address.first()
    };
    let children = report.child_reports.into_iter().filter(is_own).filter_map(|child| child.result);
    report.suites.extend(children.flat_map(|child| child.suites));
    Ok(report.suites)
}

impl System for Jenkins {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn locate(&self, link: &Link) -> Option<Address> {
        let (mut rest, mut ids) = (link.rest, Vec::new());
        while let [kind @ ("job" | "view"), name, tail @ ..] = rest {
            ids.extend((*kind == "job").then_some(*name));
            rest = tail;
        }
        let number = rest.first().filter(|number| is_number(number) && !ids.is_empty())?;
        ids.push(number);
        Some(Address::new(&ids, None))
    }

    fn recognise(&self, report: &Report, link: &Url) -> Option<String> {
        let says_so = report.name().to_lowercase().contains("jenkins") || link.path().ends_with("/display/redirect");
        root_before(link, &["job"]).filter(|_| says_so || link.path().starts_with("/job/"))
    }

    fn build<'a>(&self, cx: &'a Context) -> Fetching<'a, Build> {
        Box::pin(async {
            let tree = format!("{RUN_FIELDS},runs[{RUN_FIELDS}]");
            let wire: WireBuild = cx.api.get(url(cx, &[], &["api", "json"], &[("tree", &tree)])).await?;
            let ((project, trigger), number) = (project(cx), cx.ids().next_back().and_then(|it| it.parse().ok()));
            // The list includes older builds' runs of configurations that this one left out.
            let runs = wire.runs.iter().flatten().filter(|run| run.number == number);
            let as_job = |run: &WireBuild| run.configuration().map(|name| run.as_job(cx, name.clone(), Some(name)));
            let build = Build { trigger, outcome: wire.outcome(), ..Build::default() };
            let mut jobs: Vec<BuildJob> = runs.filter_map(as_job).collect();
            if wire.runs.is_none() {
                return Ok(Build { jobs: vec![wire.as_job(cx, project, None)], ..build });
            }
            // The parent can fail by itself, as in its checkout.
            if jobs.is_empty() || (build.outcome.is_failure() && !jobs.iter().any(|job| job.outcome.is_failure())) {
                jobs.push(wire.as_job(cx, project.clone(), None));
            }
            Ok(Build { pipeline: project, number, jobs, ..build })
        })
    }

    fn log<'a>(&self, cx: &'a Context, job: &'a BuildJob) -> Fetching<'a, Log> {
        Box::pin(async {
            let mut log = Log::new(cx.api.download_log(url(cx, &job.address, &["consoleText"], &[])).await?);
            let head = cx.commit.sha.clone();
            let read = tokio::task::spawn_blocking(move || read_own_lines(&mut log, &head).map(|()| log));
            Ok(read.await.context("a log was not read")?.context("cannot read a temporary file")?)
        })
    }

    fn test_results<'a>(&self, cx: &'a Context, _: &'a Build, job: &'a BuildJob) -> Fetching<'a, TestResults> {
        Box::pin(async {
            let cases = test_report(cx, job).await?.into_iter().flat_map(|suite| suite.cases);
            let failed = cases.filter(|case| matches!(case.status.as_str(), "FAILED" | "REGRESSION"));
            junit::as_results(failed.map(|case| FailedTest {
                class: case.class_name,
                name: case.name,
                file: None,
                message: case.error_details,
                trace: case.error_stack_trace,
            }))
        })
    }

    fn rerun<'a>(&self, _: &'a Context, _: &'a Build, _: &'a [&'a BuildJob]) -> Fetching<'a, RerunAnswer> {
        Box::pin(async { Ok(RerunAnswer::Impossible) })
    }
}
