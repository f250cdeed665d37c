//! CircleCI: a status for each job and a check run for the workflow. A re-run is a new workflow.

use axum::response::Response;
use serde_json::{Value, json};

use super::build::{CiBuild, CiJob, CiState, find, status_word};
use super::exchange::{Call, Hosts, json, status};
use crate::repo::{Check, Repo};

/// Job numbers are counted across the project.
const JOBS_A_BUILD: usize = 1_000;

fn workflow_id(build: &CiBuild) -> String {
    format!("c1c1e000-0000-4000-8000-{:012}", build.number)
}

fn job_number(build: &CiBuild, index: usize) -> usize {
    build.number * JOBS_A_BUILD + index
}

fn find_job<'a>(builds: &'a [CiBuild], number: &str) -> Option<(&'a CiBuild, &'a CiJob)> {
    let number: usize = number.parse().ok()?;
    let build = find(builds, &(number / JOBS_A_BUILD).to_string())?;
    Some((build, build.jobs.get(number % JOBS_A_BUILD)?))
}

pub fn report(hosts: &Hosts, build: &CiBuild, repo: &mut Repo) {
    for (index, job) in build.current().filter(|(_, job)| job.has_started()) {
        let link = match hosts.has_old_links {
            true => format!("{}/gh/acme/shop/{}", hosts.site, job_number(build, index)),
            false => format!("{}/workflow/{}/job/job-{index}", hosts.site, workflow_id(build)),
        };
        build.post(
            repo,
            &format!("ci/circleci: {}", job.name),
            status_word(job.state),
            "Your tests ran on CircleCI",
            link,
        );
    }
    let path = if hosts.has_old_links { "pipelines/gh/acme/shop/9/workflows" } else { "workflow" };
    let link = format!("{}/{path}/{}?utm_source=github-checks-link", hosts.site, workflow_id(build));
    let check = Check { details_url: Some(link), ..Check::running("circleci-checks", "checks") };
    if build.state() != CiState::Running {
        repo.check(&build.sha, check.concluded(status_word(build.state())));
    }
}

fn state(job: &CiJob) -> &'static str {
    match job.state {
        CiState::Passed | CiState::SoftFailed => "success",
        CiState::Failed => "failed",
        CiState::Running => "running",
        CiState::Cancelled => "canceled",
        CiState::Lost => "infrastructure_fail",
        CiState::LeftOut => "not_run",
        CiState::Blocked => "blocked",
        CiState::Approval => "on_hold",
    }
}

fn details(call: &Call, build: &CiBuild, job: &CiJob, number: &str) -> Value {
    let step = |name: &str, is_script: bool| {
        let failed = is_script && job.state == CiState::Failed;
        let url = format!("{}/{number}/{is_script}?X-Amz-Signature=abc", call.hosts.storage);
        let command = is_script.then(|| format!("#!/bin/bash -eo pipefail\n{}\n", job.command));
        let action = json!({
            "index": 0, "failed": failed.then_some(true), "truncated": false, "output_url": url, "bash_command": command,
        });
        json!({ "name": name, "actions": [action] })
    };
    json!({
        "status": state(job), "vcs_revision": build.sha, "start_time": job.started_at(), "stop_time": job.ended_at(),
        "infrastructure_fail": job.state == CiState::Lost, "timedout": false,
        "workflows": { "job_name": job.name, "workflow_id": workflow_id(build), "workflow_name": "checks" },
        "steps": [step("Spin up environment", false), step("Run the tests", true)],
    })
}

pub fn answer(builds: &mut Vec<CiBuild>, call: &Call) -> Option<Response> {
    let page = |items| {
        let (items, next) = call.page("page-token", items);
        json(json!({ "items": items, "next_page_token": next }))
    };
    match call.path()[..] {
        ["api", "v1.1", "project", "gh", "acme", "shop", number] => {
            let (build, job) = find_job(builds, number)?;
            json(details(call, build, job, number))
        }
        ["api", "v2", "project", "gh", "acme", "shop", number, "tests"] => {
            let test = |name: &str, result: &str, message: &str| json!({ "classname": "shop", "name": name, "result": result, "message": message });
            let failed = find_job(builds, number)?.1.tests.iter().map(|(name, message)| test(name, "failure", message));
            page([test("adds", "success", ""), test("ships", "skipped", "")].into_iter().chain(failed).collect())
        }
        ["api", "v2", "workflow", id, "job"] => {
            let build = builds.iter().find(|build| workflow_id(build) == id)?;
            let job = |(index, job): (usize, &CiJob)| {
                json!({
                    "id": format!("job-{index}"), "project_slug": "gh/acme/shop", "name": job.name, "status": state(job),
                    "type": if job.state == CiState::Approval { "approval" } else { "build" },
                    "job_number": job.has_started().then(|| job_number(build, index)),
                    "started_at": job.started_at(), "stopped_at": job.ended_at(),
                })
            };
            page(build.current().map(job).collect())
        }
        ["api", "v2", "workflow", id, "rerun"] if call.method == "POST" => {
            let build = builds.iter().find(|build| workflow_id(build) == id)?;
            let is_asked = |(index, job): &(usize, &CiJob)| match call.body["jobs"].as_array() {
                Some(ids) => ids.contains(&format!("job-{index}").into()),
                None => call.body["from_failed"] == true && job.is_red(),
            };
            let again = |(_, job): (usize, &CiJob)| CiJob { state: CiState::Running, at: call.now, ..job.clone() };
            let jobs = build.current().filter(is_asked).map(again).collect();
            builds.push(CiBuild { number: builds.len() + 1, jobs, ..build.clone() });
            Some(status(202))
        }
        _ => None,
    }
}

pub fn answer_storage(builds: &[CiBuild], call: &Call) -> Option<Response> {
    let [number, is_script] = call.path()[..] else { return None };
    let job = find_job(builds, number)?.1;
    let output = job.output.as_ref()?;
    let out = |message: &str| json!({ "message": message.replace('\n', "\r\n"), "type": "out", "truncated": false });
    json(match is_script {
        "true" if job.state == CiState::Passed => json!([out(output)]),
        "true" => json!([out(output), out("\n\nExited with code exit status 1\n")]),
        _ => json!([out("error: a warm-up download failed, and was not needed\n")]),
    })
}
