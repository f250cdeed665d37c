//! Prow: a status for each job, whose output is in a storage bucket.

use axum::response::Response;
use serde_json::json;

use super::build::{CiBuild, CiJob, CiState, JOB_SECONDS, status_word};
use super::exchange::{Call, Hosts, json, text};
use crate::repo::Repo;

const BUCKET: &str = "ci-logs";

fn name(build: &CiBuild, job: &CiJob) -> String {
    format!("{}-shop-{}", if build.pull.is_some() { "pull" } else { "post" }, job.name)
}

fn folder(build: &CiBuild, job: &CiJob) -> String {
    let start = build.pull.map_or("logs".to_owned(), |number| format!("pr-logs/pull/acme_shop/{number}"));
    format!("{start}/{}/17{:08}{}", name(build, job), build.number, job.attempt)
}

pub fn report(hosts: &Hosts, build: &CiBuild, repo: &mut Repo) {
    if build.pull.is_some() {
        build.post(
            repo,
            "tide",
            "pending",
            "Not mergeable. Needs approved, lgtm labels.",
            format!("{}/tide", hosts.site),
        );
    }
    for (_, job) in build.current().filter(|(_, job)| job.has_started()) {
        let (state, words) = match job.state {
            CiState::Lost => ("error", job.cause.unwrap_or("Job pod was evicted by the cluster.")),
            CiState::Running => ("pending", "Job triggered."),
            CiState::Passed | CiState::SoftFailed => ("success", "Job succeeded."),
            other => (status_word(other), "Job failed."),
        };
        let base = build.merge.iter().map(|(base, _)| format!("\u{2001}\u{2001} BaseSHA:{base}")).collect::<String>();
        let link = format!("{}/view/gs/{BUCKET}/{}", hosts.site, folder(build, job));
        build.post(repo, &name(build, job), state, &format!("{words}{base}"), link);
    }
}

/// The paths and contents of a job's objects.
fn objects(build: &CiBuild, job: &CiJob) -> Vec<(String, String)> {
    let Some(output) = job.output.as_ref().filter(|_| job.state != CiState::Lost) else { return Vec::new() };
    let refs = match (build.pull, &build.merge) {
        (Some(number), Some((base, _))) => format!("main:{base},{number}:{}", build.sha),
        (Some(number), None) => format!("main,{number}:{}", build.sha),
        (None, _) => format!("main:{}", build.sha),
    };
    let result = if job.state == CiState::Cancelled { "aborted" } else { "FAILURE" };
    let mut objects = vec![
        (
            "started.json".to_owned(),
            json!({ "timestamp": job.at - JOB_SECONDS, "repos": { "acme/shop": refs } }).to_string(),
        ),
        ("finished.json".to_owned(), json!({ "timestamp": job.at, "passed": false, "result": result }).to_string()),
        ("artifacts/events.xml".to_owned(), "<events/>".to_owned()),
        ("artifacts/metrics.json".to_owned(), "{}".to_owned()),
    ];
    match job.name.as_str() {
        // A pod with two containers.
        "e2e" => objects
            .extend([("db-build-log.txt".into(), "ready\n".into()), ("test-build-log.txt".into(), output.clone())]),
        _ => objects.push(("build-log.txt".to_owned(), format!("+ make check\n{output}\n"))),
    }
    objects.extend(
        (0..job.tests.len()).filter_map(|test| Some((format!("artifacts/junit_{test}.xml"), job.junit(test)?))),
    );
    objects.into_iter().map(|(path, content)| (format!("{}/{path}", folder(build, job)), content)).collect()
}

pub fn answer(builds: &[CiBuild], call: &Call) -> Option<Response> {
    let mut all = builds.iter().flat_map(|build| build.jobs.iter().flat_map(move |job| objects(build, job)));
    match call.path()[..] {
        ["storage", "v1", "b", BUCKET, "o"] => {
            let prefix = call.param("prefix")?;
            let is_listed = |rest: &str| call.param("delimiter").is_none_or(|delimiter| !rest.contains(delimiter));
            let names = all.filter(|(path, _)| path.strip_prefix(prefix).is_some_and(is_listed));
            let (items, next) = call.page("pageToken", names.map(|(path, _)| json!({ "name": path })).collect());
            json(if items.is_empty() { json!({}) } else { json!({ "items": items, "nextPageToken": next }) })
        }
        [BUCKET, ref path @ ..] => text(all.find(|(own, _)| *own == path.join("/"))?.1),
        _ => None,
    }
}
