//! Azure Pipelines: a check run for the build and one for each job, and a flat timeline of nested records.

use axum::response::Response;
use serde_json::{Value, json};

use super::build::{CiBuild, CiJob, CiState, JOB_SECONDS, find, timestamp};
use super::exchange::{Call, Hosts, json, text};
use crate::repo::{Check, Repo};

/// Test runs are numbered across the project.
const RUNS_A_BUILD: usize = 1_000;

/// A job's record has the same id in every build.
fn record_id(job: &CiJob) -> String {
    format!("a2000000-{}-{}", job.name, job.attempt)
}

pub fn report(hosts: &Hosts, build: &CiBuild, repo: &mut Repo) {
    let link = format!("{}/acme/shop/_build/results?buildId={}", hosts.site, build.number);
    let mut post = |name: String, link: String, state: CiState| {
        let check = Check { details_url: Some(link), ..Check::running("azure-pipelines", &name) };
        let check = match state {
            CiState::Running | CiState::Approval => check,
            CiState::Failed | CiState::Lost => check.concluded("failure"),
            CiState::Cancelled => check.concluded("cancelled"),
            _ => check.concluded("success"),
        };
        let running = repo.checks_on(&build.sha).into_iter().find(|it| it.name == name && it.conclusion.is_none());
        match (running, &check.conclusion) {
            (Some(running), Some(conclusion)) => repo.finish_check(running.id, conclusion),
            (Some(_), None) => {}
            (None, _) => drop(repo.check(&build.sha, check)),
        }
    };
    post("shop-ci".to_owned(), link.clone(), build.state());
    for (_, job) in build.current().filter(|(_, job)| job.has_started()) {
        post(format!("shop-ci ({})", job.name), format!("{link}&view=logs&jobId={}", record_id(job)), job.state);
    }
}

fn result(state: CiState) -> Option<&'static str> {
    match state {
        CiState::Passed => Some("succeeded"),
        CiState::SoftFailed => Some("succeededWithIssues"),
        CiState::Failed | CiState::Lost => Some("failed"),
        CiState::Cancelled => Some("canceled"),
        CiState::LeftOut | CiState::Blocked => Some("skipped"),
        CiState::Running | CiState::Approval => None,
    }
}

fn records(index: usize, job: &CiJob) -> Vec<Value> {
    let (id, result) = (record_id(job), result(job.state));
    let record = |kind: &str, id: &str, parent: &str, name: &str| {
        let end = job.at - if job.state == CiState::LeftOut { JOB_SECONDS + 1 } else { 0 };
        json!({
            "id": id, "parentId": parent, "type": kind, "name": name, "attempt": job.attempt, "previousAttempts": [],
            "state": if result.is_some() { "completed" } else { "inProgress" }, "result": result, "log": null, "order": 1,
            "startTime": job.started_at(), "finishTime": result.map(|_| timestamp(end).replace('Z', ".1533333Z")),
        })
    };
    if job.state == CiState::Approval {
        return vec![record("Checkpoint.Approval", &id, "stage", "Checkpoint.Approval")];
    }
    let phase = format!("{id}-phase");
    let (mut own, mut task) =
        (record("Job", &id, &phase, &job.name), record("Task", &format!("{id}-task"), &id, "Run the tests"));
    own["identifier"] = format!("checks.{}.__default", job.name).into();
    own["previousAttempts"] =
        (1..job.attempt).map(|it| json!({ "attempt": it, "timelineId": format!("attempt-{it}") })).collect();
    let error = |message: &str| json!([{ "type": "error", "message": message }]);
    match job.state {
        CiState::Lost => {
            own["issues"] = error("We stopped hearing from agent pool-3. Verify the agent machine is running.");
            task["result"] = "abandoned".into();
        }
        CiState::Failed => {
            (task["log"], task["issues"]) = (json!({ "id": index }), error("Bash exited with code '1'."))
        }
        CiState::Passed => own["log"] = json!({ "id": index }),
        _ => {}
    }
    vec![task, record("Phase", &phase, "stage", &job.name), own]
}

fn timeline<'a>(jobs: impl Iterator<Item = (usize, &'a CiJob)>) -> Option<Response> {
    let stage = json!({ "id": "stage", "parentId": null, "type": "Stage", "name": "checks", "state": "completed" });
    json(json!({ "records": jobs.flat_map(|(index, job)| records(index, job)).chain([stage]).collect::<Vec<_>>() }))
}

fn log(job: &CiJob) -> Option<String> {
    let output = job.output.as_ref()?;
    let error = if job.state == CiState::Passed { "" } else { "##[error]Bash exited with code '1'.\n" };
    let all = format!("##[section]Starting: Run the tests\n{output}\n{error}##[section]Finishing: Run the tests");
    Some(all.lines().map(|line| format!("{} {line}\n", timestamp(job.at).replace('Z', ".1234567Z"))).collect())
}

fn summary(build: &CiBuild) -> Value {
    let result = result(build.state());
    json!({
        "id": build.number, "status": if result.is_some() { "completed" } else { "inProgress" }, "result": result,
        "definition": { "id": 2, "name": "shop-ci" }, "reason": if build.pull.is_some() { "pullRequest" } else { "individualCI" },
        "sourceVersion": build.merge.as_ref().map_or(&build.sha, |(_, merge)| merge),
        "triggerInfo": if build.pull.is_some() { json!({ "pr.sourceSha": build.sha }) } else { json!({}) },
    })
}

pub fn answer(builds: &mut [CiBuild], call: &Call) -> Option<Response> {
    let path = call.path();
    let path = path.strip_prefix(&["acme", "shop", "_apis"]).filter(|_| call.param("api-version") == Some("7.1"))?;
    match *path {
        ["build", "builds", number] => {
            let place = find(builds, number)?.number - 1;
            if call.method == "PATCH" && call.param("retry") == Some("true") {
                builds[place].retry_failed(call.now);
            }
            json(summary(&builds[place]))
        }
        ["build", "builds", number, "timeline"] => timeline(find(builds, number)?.current()),
        ["build", "builds", number, "timeline", id] => timeline(
            find(builds, number)?.jobs.iter().enumerate().filter(|(_, job)| format!("attempt-{}", job.attempt) == id),
        ),
        ["build", "builds", number, "logs", id] if call.header("accept")?.starts_with("text/plain") => {
            text(log(find(builds, number)?.jobs.get(id.parse::<usize>().ok()?)?)?)
        }
        ["test", "runs"] => {
            let build = find(builds, call.param("buildUri")?.strip_prefix("vstfs:///Build/Build/")?)?;
            let run = |(index, job): (usize, &CiJob)| {
                let reference = json!({
                    "stageReference": { "stageName": "checks" }, "phaseReference": { "phaseName": job.name },
                    "jobReference": { "jobName": "__default", "attempt": job.attempt },
                });
                json!({ "id": build.number * RUNS_A_BUILD + index, "pipelineReference": reference })
            };
            json(
                json!({ "value": build.jobs.iter().enumerate().filter(|(_, job)| !job.tests.is_empty()).map(run).collect::<Vec<_>>() }),
            )
        }
        ["test", "Runs", id, "results"] => {
            let (id, number) = (id.parse::<usize>().ok()?, |name| call.param(name)?.parse::<usize>().ok());
            let job = find(builds, &(id / RUNS_A_BUILD).to_string())?.jobs.get(id % RUNS_A_BUILD)?;
            let result = |(name, message): &(String, String)| json!({ "automatedTestName": format!("shop.{name}"), "outcome": "Failed", "errorMessage": message });
            json(
                json!({ "value": job.tests.iter().skip(number("$skip")?).take(number("$top")?).map(result).collect::<Vec<_>>() }),
            )
        }
        _ => None,
    }
}
