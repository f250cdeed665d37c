//! Buildkite: a status for the build and one for each job, logs with timestamps, and artifacts behind a redirect.

use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};

use super::build::{CiBuild, CiJob, CiState, find, status_word};
use super::exchange::{Call, Hosts, json, status, text};
use crate::repo::Repo;

fn job_id(build: &CiBuild, index: usize) -> String {
    format!("01900000-0000-4000-8000-{:06}{index:06}", build.number)
}

pub fn report(hosts: &Hosts, build: &CiBuild, repo: &mut Repo) {
    let link = format!("{}/acme/shop/builds/{}", hosts.site, build.number);
    let context = format!("buildkite/shop{}", if build.pull.is_some() { "/pr" } else { "" });
    for (index, job) in build.current().filter(|(_, job)| job.has_started()) {
        let (context, link) = (format!("{context}/{}", job.name), format!("{link}#{}", job_id(build, index)));
        build.post(repo, &context, status_word(job.state), "Finished (5 seconds)", link);
    }
    build.post(repo, &context, status_word(build.state()), &format!("Build #{} has ended", build.number), link);
}

fn state(state: CiState) -> &'static str {
    match state {
        CiState::Passed => "passed",
        CiState::Failed | CiState::SoftFailed | CiState::Lost => "failed",
        CiState::Running => "running",
        CiState::Cancelled => "canceled",
        CiState::LeftOut => "broken",
        CiState::Blocked => "waiting_failed",
        CiState::Approval => "blocked",
    }
}

fn job(build: &CiBuild, index: usize) -> Value {
    let job = &build.jobs[index];
    if job.state == CiState::Approval {
        return json!({ "id": job_id(build, index), "type": "manual", "label": job.name, "state": "blocked" });
    }
    let exit_status =
        job.ended_at().map(|_| if job.state == CiState::Lost { -1 } else { i32::from(job.state != CiState::Passed) });
    json!({
        "id": job_id(build, index), "type": "script", "name": job.name, "state": state(job.state), "command": "make check",
        "soft_failed": job.state == CiState::SoftFailed, "exit_status": exit_status,
        "signal_reason": job.cause, "agent": { "name": "agent-1" },
        "retried": build.successor(index).is_some(), "retried_in_job_id": build.successor(index).map(|it| job_id(build, it)),
        "started_at": job.started_at(), "finished_at": job.ended_at(),
    })
}

fn log(build: &CiBuild, job: &CiJob) -> Option<String> {
    let checkout = match &build.merge {
        Some((base, merge)) => format!("HEAD is now at {merge:.7} Merge {} into {base}", build.sha),
        None => format!("HEAD is now at {:.7} A change", build.sha),
    };
    let end = if matches!(job.state, CiState::Lost | CiState::Passed) {
        ""
    } else {
        "^^^ +++\n\x1b[31m🚨 Error: The command exited with status 1\x1b[0m"
    };
    let output = job.output.as_ref()?;
    let all = format!(
        "~~~ Preparing working directory\n{checkout}\n~~~ Running commands\n\x1b[90m$\x1b[0m make check\n{output}\n{end}"
    );
    Some(all.lines().map(|line| format!("\x1b_bk;t={}000\x07{line}\r\r\n", job.at)).collect())
}

pub fn answer(builds: &mut [CiBuild], call: &Call, has_own_bucket: bool) -> Option<Response> {
    let ["v2", "organizations", "acme", "pipelines", "shop", "builds", number, rest @ ..] = &call.path()[..] else {
        return None;
    };
    let build = find(builds, number)?;
    let ["jobs", id, rest @ ..] = rest else {
        let with_retried = call.param("include_retried_jobs") == Some("true");
        let shown = (0..build.jobs.len()).filter(|index| with_retried || build.successor(*index).is_none());
        let is_skipped = build.state() == CiState::LeftOut;
        let mut jobs: Vec<Value> = shown.filter(|_| !is_skipped).map(|index| job(build, index)).collect();
        jobs.push(json!({ "id": "01900000-0000-4000-8000-ffffffffffff", "type": "waiter" }));
        return json(json!({
            "number": build.number, "state": if is_skipped { "skipped" } else { state(build.state()) }, "commit": build.sha,
            "pull_request": build.pull.map(|id| json!({ "id": id.to_string(), "base": "main" })), "jobs": jobs,
        }));
    };
    let index = (0..build.jobs.len()).find(|index| job_id(build, *index) == *id)?;
    let own = &build.jobs[index];
    match (call.method.as_str(), rest) {
        ("GET", ["log.txt"]) => text(log(build, own)?),
        ("GET", ["artifacts"]) => {
            let reports = (0..own.tests.len()).map(|test| (test.to_string(), format!("reports/junit-{test}.xml")));
            let others = [("core", "core.dump"), ("coverage", "reports/coverage.xml")]
                .map(|(id, path)| (id.into(), path.into()));
            let all = others
                .into_iter()
                .chain(reports)
                .map(|(id, path)| json!({ "id": id, "path": path, "state": "finished" }));
            let (items, next) = call.page("page", all.collect());
            let link = next.map(|page| {
                [("link", format!("<{}/{}?page={page}>; rel=\"next\"", call.hosts.site, call.path().join("/")))]
            });
            Some((link, json(items.into())?).into_response())
        }
        ("GET", ["artifacts", file, "download"]) => Some(
            Redirect::temporary(&format!(
                "{}/{number}/{index}/{file}{}",
                call.hosts.storage,
                if has_own_bucket { "" } else { "?signature=abc" }
            ))
            .into_response(),
        ),
        ("PUT", ["retry"]) if own.is_red() && build.successor(index).is_none() => {
            let place = build.number - 1;
            builds[place].retry(index, call.now);
            json(job(&builds[place], builds[place].jobs.len() - 1))
        }
        ("PUT", ["retry"]) => Some(status(400)),
        _ => None,
    }
}

pub fn answer_storage(builds: &[CiBuild], call: &Call) -> Option<Response> {
    match call.path()[..] {
        _ if call.param("signature").is_none() => Some(status(403)),
        [_, _, "coverage"] => text("<coverage lines=\"12\"/>".to_owned()),
        [number, job, test] => {
            text(find(builds, number)?.jobs.get(job.parse::<usize>().ok()?)?.junit(test.parse().ok()?)?)
        }
        _ => None,
    }
}
