//! Buildkite: one status for a build, and perhaps one for each job.

use std::collections::HashMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::ci::api::{QuotaHeaders, Scheme, missing};
use crate::ci::build::{Build, BuildJob, BuildOutcome, Log, RerunAnswer, TestResults};
use crate::ci::report::Report;
use crate::ci::system::{About, Address, ApiAddress, Context, Fetching, Link, System, is_number, is_plain, time};
use crate::model::Trigger;

pub struct Buildkite;

const ABOUT: About = About {
    name: "buildkite",
    title: "Buildkite",
    hosted: &["https://buildkite.com"],
    api: ApiAddress::Hosted { hosted: "https://api.buildkite.com", below: "" },
    scheme: Scheme::Bearer,
    requests_per_minute: 50,
    quotas: &[
        QuotaHeaders { remaining: "ratelimit-user-remaining", reset: "ratelimit-user-reset" },
        QuotaHeaders { remaining: "ratelimit-remaining", reset: "ratelimit-reset" },
    ],
    rerun_hint: None,
};

#[derive(Default, Deserialize)]
struct WireBuild {
    state: String,
    commit: Option<String>,
    pull_request: Option<Value>,
    jobs: Vec<WireJob>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireJob {
    id: String,
    r#type: String,
    name: Option<String>,
    label: Option<String>,
    step_key: Option<String>,
    command: Option<String>,
    state: Option<String>,
    soft_failed: Option<bool>,
    exit_status: Option<i64>,
    signal_reason: Option<String>,
    retried_in_job_id: Option<String>,
    parallel_group_index: Option<u32>,
    parallel_group_total: Option<u32>,
    agent: Option<Agent>,
    started_at: Option<String>,
    finished_at: Option<String>,
}

#[derive(Deserialize)]
struct Agent {
    name: Option<String>,
}

#[derive(Deserialize)]
struct BuildArtifact {
    id: String,
    path: String,
    state: Option<String>,
}

impl WireJob {
    fn outcome(&self) -> BuildOutcome {
        let lost = |why: &str| BuildOutcome::MachineLost(why.to_owned());
        match (self.state.as_deref().unwrap_or_default(), self.signal_reason.as_deref()) {
            ("blocked", _) if self.r#type == "manual" => BuildOutcome::Approval,
            _ if self.r#type == "manual" => BuildOutcome::LeftOut,
            _ if self.soft_failed == Some(true) => BuildOutcome::SoftFailed,
            ("passed", _) => BuildOutcome::Passed,
            ("broken" | "skipped" | "blocked" | "not_run", _) => BuildOutcome::LeftOut,
            ("waiting_failed" | "blocked_failed" | "unblocked_failed" | "waiting", _) => BuildOutcome::Blocked,
            ("timed_out", _) => BuildOutcome::TimedOut,
            ("canceled", _) | ("failed", Some("cancel")) => BuildOutcome::Cancelled,
            ("expired", _) => lost("no agent took it"),
            ("failed", Some("agent_stop" | "agent_refused")) => lost("its agent was stopped"),
            ("failed", Some("agent_incompatible" | "process_run_error")) => lost("its agent could not start it"),
            ("failed", Some("stack_error")) => lost("no machine could be provided"),
            // With any other reason, such as a rejected signature, the agent was there and said no.
            ("failed", None | Some("agent_lost" | "none")) if self.exit_status == Some(-1) => {
                lost("its agent was lost")
            }
            ("failed", _) => BuildOutcome::Failed,
            _ if self.finished_at.is_none() => BuildOutcome::Running,
            _ if self.exit_status == Some(0) => BuildOutcome::Passed,
            _ => BuildOutcome::Failed,
        }
    }

    fn label(&self) -> &str {
        let names = [&self.name, &self.label, &self.step_key, &self.command];
        names.into_iter().flatten().find_map(|name| name.lines().next()).unwrap_or(&self.r#type)
    }

    /// Parallel jobs are named as shards of one. A label may count them itself, which would set each apart.
    fn name(&self, all: &[WireJob]) -> String {
        let label = self.label();
        let Some((index, total)) = self.parallel_group_index.zip(self.parallel_group_total) else {
            return label.into();
        };
        let is_shared = all.iter().any(|it| it.label() == label && it.parallel_group_index != Some(index));
        let is_a_count = |word: &&str| {
            let numbers = word.trim_matches(['(', ')', '[', ']', '#']).split('/').map(str::parse::<u32>);
            numbers.map(Result::ok).all(|it| it.is_some_and(|it| it.abs_diff(index) <= 1 || it == total))
        };
        let words: Vec<&str> = label.split(' ').filter(|word| is_shared || !is_a_count(word)).collect();
        format!("{} ({} of {total})", words.join(" "), index.saturating_add(1))
    }
}

fn url(cx: &Context, more: &[&str], query: &[(&str, &str)]) -> Url {
    let ids = ["organizations", "pipelines", "builds"].into_iter().zip(cx.ids()).flat_map(<[&str; 2]>::from);
    cx.api.url(["v2"].into_iter().chain(ids).chain(more.iter().copied()), query)
}

fn read_build(cx: &Context, wire: &WireBuild) -> Build {
    let replaces: HashMap<&str, &str> =
        wire.jobs.iter().filter_map(|job| Some((job.retried_in_job_id.as_deref()?, job.id.as_str()))).collect();
    let as_job = |job: &WireJob| {
        let earlier = std::iter::successors(replaces.get(job.id.as_str()), |id| replaces.get(*id));
        let mut link = cx.link.clone();
        link.set_fragment(Some(&job.id));
        BuildJob {
            id: job.id.clone(),
            link_id: Some(job.id.clone()),
            name: job.name(&wire.jobs),
            earlier_attempts: earlier.take(replaces.len()).count() as u32,
            outcome: job.outcome(),
            started_at: time(job.started_at.as_deref()),
            ended_at: time(job.finished_at.as_deref()),
            url: Some(link.into()),
            machine: job.agent.as_ref().and_then(|agent| agent.name.clone()),
            // A job that triggers another build has no output of its own.
            logs: Vec::from_iter((job.r#type == "script").then(|| job.id.clone())),
            ..BuildJob::default()
        }
    };
    let outcome = match wire.state.as_str() {
        "passed" | "blocked" => BuildOutcome::Passed,
        "failed" => BuildOutcome::Failed,
        "canceled" => BuildOutcome::Cancelled,
        "skipped" | "not_run" => BuildOutcome::LeftOut,
        _ => BuildOutcome::Running,
    };
    let mut jobs: Vec<BuildJob> = wire.jobs.iter().filter(|job| job.r#type != "waiter").map(as_job).collect();
    let [.., pipeline, number] = &cx.address.build[..] else { return Build::default() };
    if outcome == BuildOutcome::LeftOut {
        jobs.iter_mut().for_each(|job| job.outcome = BuildOutcome::LeftOut);
    }
    if jobs.is_empty() && matches!(outcome, BuildOutcome::LeftOut | BuildOutcome::Cancelled) {
        let id = cx.address.build.join("/");
        jobs.push(BuildJob { id, name: pipeline.clone(), outcome: outcome.clone(), ..BuildJob::default() });
    }
    let is_for_pull = wire.pull_request.is_some() || cx.report.name().split('/').skip(2).any(|part| part == "pr");
    Build {
        pipeline: pipeline.clone(),
        number: number.parse().ok(),
        trigger: if is_for_pull { Trigger::PullHead } else { Trigger::Push },
        outcome,
        commits: wire.commit.iter().cloned().collect(),
        jobs,
        ..Build::default()
    }
}

impl System for Buildkite {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn locate(&self, link: &Link) -> Option<Address> {
        let ids = link.path.windows(4).find(|it| it[2] == "builds" && is_number(it[3]))?;
        Some(Address::new(&[ids[0], ids[1], ids[3]], link.url.fragment().filter(|id| is_plain(id))))
    }

    fn recognise(&self, _: &Report, link: &Url) -> Option<String> {
        Some(link.origin().ascii_serialization()).filter(|origin| ABOUT.hosted.contains(&origin.as_str()))
    }

    fn build<'a>(&self, cx: &'a Context) -> Fetching<'a, Build> {
        Box::pin(async { Ok(read_build(cx, &cx.api.get(url(cx, &[], &[("include_retried_jobs", "true")])).await?)) })
    }

    fn log<'a>(&self, cx: &'a Context, job: &'a BuildJob) -> Fetching<'a, Log> {
        Box::pin(async {
            let id = job.logs.first().ok_or_else(|| missing("log of a triggered build"))?;
            cx.api.download_log(url(cx, &["jobs", id, "log.txt"], &[])).await.map(Log::new)
        })
    }

    fn test_results<'a>(&self, cx: &'a Context, _: &'a Build, job: &'a BuildJob) -> Fetching<'a, TestResults> {
        Box::pin(async {
            let Some(id) = job.logs.first() else { return Ok(TestResults::default()) };
            let mut artifacts: Vec<BuildArtifact> =
                cx.api.list(url(cx, &["jobs", id, "artifacts"], &[("per_page", "100")])).await?;
            artifacts.retain(|it| cx.may_be_report(&it.path, &["junit", "test", "spec", "report", "result"]));
            let is_there = |it: &&BuildArtifact| it.state.as_deref().is_none_or(|state| state == "finished");
            let address = |it: &BuildArtifact| url(cx, &["jobs", id, "artifacts", &it.id, "download"], &[]);
            let mut results = cx.api.download_reports(artifacts.iter().filter(is_there).map(address).collect()).await?;
            results.is_partial |= !artifacts.iter().all(|it| is_there(&it));
            Ok(results)
        })
    }

    fn rerun<'a>(&self, cx: &'a Context, _: &'a Build, jobs: &'a [&'a BuildJob]) -> Fetching<'a, RerunAnswer> {
        Box::pin(async move {
            for job in jobs {
                let Some(id) = &job.link_id else { return Ok(RerunAnswer::Impossible) };
                cx.api.write(Method::PUT, url(cx, &["jobs", id, "retry"], &[]), json!({})).await?;
            }
            Ok(RerunAnswer::Started)
        })
    }
}
