//! Prow: one status for each job. Its state is in the status, and its output in a storage bucket.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use crate::ci::api::{Scheme, denied, limit_log, missing};
use crate::ci::build::{Build, BuildJob, BuildOutcome, ClaimedBase, Log, RerunAnswer, TestResults};
use crate::ci::report::Report;
use crate::ci::system::{About, Address, ApiAddress, Context, Fetching, Link, System};
use crate::ci::system::{full_sha, is_number, is_plain, root_before};
use crate::http::{Result, optional};
use crate::model::{Time, Trigger};

pub struct Prow;

const ABOUT: About = About {
    name: "prow",
    title: "Prow",
    hosted: &[],
    api: ApiAddress::Fixed("https://storage.googleapis.com"),
    scheme: Scheme::Bearer,
    requests_per_minute: 600,
    quotas: &[],
    rerun_hint: None,
};

const LOG: &str = "build-log.txt";
/// What Prow says when its cluster could not run the job.
const CLUSTER_TROUBLE: [&str; 8] = [
    "Pod pending timeout",
    "Pod scheduling timeout",
    "Job pod was evicted",
    "Pod got deleted unexpectedly",
    "Pod can not be created",
    "Job pod reached max revivals",
    "Pod was in succeeded phase but",
    "Terminal error:",
];
/// Words before or after a name that only say when the job runs.
const WHEN: [&str; 8] = ["pull", "pre", "presubmit", "post", "postsubmit", "branch", "ci", "pr"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Started {
    timestamp: Option<i64>,
    node: Option<String>,
    /// For each repository, `BRANCH:BASE,PR:HEAD`.
    repos: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Finished {
    timestamp: Option<i64>,
    result: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Objects {
    items: Vec<Object>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Object {
    name: String,
}

/// An address's ids are the bucket and the path in it, which ends in the job's name and the build's id.
fn object(cx: &Context, path: &str) -> Url {
    cx.api.url(cx.ids().chain(path.split('/')), &[])
}

/// The paths, from the build's folder, of the objects that start with `start`.
async fn list(cx: &Context, start: &str, query: &[(&str, &str)]) -> Result<Vec<String>> {
    let folder: String = cx.ids().skip(1).map(|id| format!("{id}/")).collect();
    let (bucket, prefix) = (cx.ids().next().unwrap_or_default(), format!("{folder}{start}"));
    let query = [&[("prefix", prefix.as_str()), ("fields", "items(name),nextPageToken")], query].concat();
    let url = cx.api.url(["storage", "v1", "b", bucket, "o"], &query);
    let objects = cx.api.list_by_token(url, "pageToken", |page: Objects| (page.items, page.next_page_token)).await?;
    Ok(objects.iter().filter_map(|object| object.name.strip_prefix(&folder)).map(str::to_owned).collect())
}

fn job_name(cx: &Context) -> &str {
    cx.ids().nth_back(1).unwrap_or_default()
}

/// A maintainer passed it with `/override` or `/skip`.
fn is_forced(report: &Report) -> bool {
    ["Overridden by", "Skipped"].iter().any(|words| report.description.starts_with(words))
}

/// Google's host does not serve an S3 bucket, and one of its own with that name is a stranger's.
fn ensure_bucket_is_served(cx: &Context) -> Result<()> {
    let is_google = cx.api.url([], &[]).host_str() == Some("storage.googleapis.com");
    if is_google && cx.link.path().contains("/view/s3/") {
        Err(denied("an S3 bucket needs its address in `api_url`"))
    } else {
        Ok(())
    }
}

fn reported_outcome(report: &Report) -> BuildOutcome {
    let says = |words: &&str| report.description.starts_with(words);
    match CLUSTER_TROUBLE.into_iter().find(says) {
        _ if report.is_pending() => BuildOutcome::Running,
        // A maintainer's word is no sign that the code passes.
        _ if !report.is_unsuccessful() && is_forced(report) => BuildOutcome::SoftFailed,
        _ if !report.is_unsuccessful() => BuildOutcome::Passed,
        Some(words) => BuildOutcome::MachineLost(words.to_owned()),
        None if says(&"Aborted") || says(&"Job aborted") => BuildOutcome::Cancelled,
        None if says(&"Pod running timeout") => BuildOutcome::TimedOut,
        None => BuildOutcome::Failed,
    }
}

async fn read_build(cx: &Context) -> Result<Build> {
    let (report, is_for_pull) = (&cx.report, cx.ids().any(|id| id == "pr-logs"));
    let mut job = BuildJob {
        // An override comes under the link of the build that failed, and must not take its place in the history.
        id: format!("{} {}", cx.address.build.join("/"), is_forced(report)),
        name: job_name(cx).to_owned(),
        outcome: reported_outcome(report),
        started_at: report.job.started_at,
        ended_at: report.job.completed_at,
        ..BuildJob::default()
    };
    let mut base = report.description.rsplit_once("BaseSHA:").and_then(|(_, base)| full_sha(base.trim()));
    let mut commits = Vec::new();
    if job.outcome.is_failure() {
        ensure_bucket_is_served(cx)?;
    }
    if job.outcome == BuildOutcome::Failed {
        let started: Started = optional(cx.api.get(object(cx, "started.json")).await)?.unwrap_or_default();
        let finished: Finished = optional(cx.api.get(object(cx, "finished.json")).await)?.unwrap_or_default();
        for refs in started.repos.iter().flat_map(BTreeMap::values) {
            let built: Vec<&str> = refs.split(',').filter_map(|it| it.split(':').nth(1)).collect();
            if built.iter().skip(1).any(|head| *head == cx.commit.sha.as_str()) {
                base = base.or_else(|| full_sha(built[0]));
            }
            commits.extend(built.into_iter().map(str::to_owned));
        }
        if finished.result.is_some_and(|result| result.eq_ignore_ascii_case("aborted")) {
            job.outcome = BuildOutcome::Cancelled;
        }
        job.started_at = job.started_at.or(started.timestamp.map(Time));
        job.ended_at = job.ended_at.or(finished.timestamp.map(Time));
        job.machine = started.node;
    }
    Ok(Build {
        trigger: if is_for_pull { Trigger::PullMerge } else { Trigger::Push },
        outcome: job.outcome.clone(),
        commits,
        tested: base.filter(|_| is_for_pull).map(ClaimedBase::Base),
        jobs: vec![job],
        ..Build::default()
    })
}

impl System for Prow {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn locate(&self, link: &Link) -> Option<Address> {
        let start = link.path.windows(2).position(|it| matches!(it, ["view", "gs" | "gcs" | "s3"]))?;
        let ids @ [bucket, .., job, number] = &link.path[start + 2..] else { return None };
        // The bucket's name comes first in the path, where these would lead into the storage service's own API.
        let is_bucket = is_plain(bucket) && !["storage", "upload", "download", "batch"].contains(bucket);
        (is_bucket && is_plain(job) && is_number(number)).then(|| Address::new(ids, None))
    }

    fn recognise(&self, _: &Report, link: &Url) -> Option<String> {
        let is_viewer = ["/view/gs/", "/view/gcs/", "/view/s3/"].iter().any(|part| link.path().contains(part));
        root_before(link, &["view"]).filter(|_| is_viewer)
    }

    fn build<'a>(&self, cx: &'a Context) -> Fetching<'a, Build> {
        Box::pin(read_build(cx))
    }

    fn log<'a>(&self, cx: &'a Context, _: &'a BuildJob) -> Fetching<'a, Log> {
        Box::pin(async {
            if let Some(text) = optional(cx.api.download_log(object(cx, LOG)).await)? {
                return Ok(Log::new(text));
            }
            // A pod with several containers has a log for each.
            let mut paths = list(cx, "", &[("delimiter", "/")]).await?;
            paths.retain(|path| path.ends_with(LOG) && !path.contains('/'));
            let mut log = paths.first().map(|_| Log::empty()).ok_or_else(|| missing(LOG))?;
            for path in paths {
                limit_log(log.append(cx.api.download_log(object(cx, &path)).await?)?)?;
            }
            Ok(log)
        })
    }

    fn test_results<'a>(&self, cx: &'a Context, _: &'a Build, _: &'a BuildJob) -> Fetching<'a, TestResults> {
        Box::pin(async {
            let mut paths = list(cx, "artifacts/", &[]).await?;
            paths.retain(|path| cx.may_be_report(path, &["/junit"]));
            cx.api.download_reports(paths.iter().map(|path| object(cx, path)).collect()).await
        })
    }

    fn rerun<'a>(&self, cx: &'a Context, _: &'a Build, _: &'a [&'a BuildJob]) -> Fetching<'a, RerunAnswer> {
        Box::pin(async { Ok(RerunAnswer::ByComment(format!("/test {}", job_name(cx)))) })
    }

    fn paired_name<'a>(&self, mut name: &'a str) -> &'a str {
        while let Some((_, rest)) = name.split_once('-').filter(|(word, rest)| WHEN.contains(word) && !rest.is_empty())
        {
            name = rest;
        }
        let ending = name.rsplit_once(['-', '_']).filter(|(_, word)| matches!(*word, "presubmit" | "postsubmit"));
        ending.map_or(name, |(rest, _)| rest)
    }
}
