//! Endpoints for workflow runs, jobs, logs, artifacts and re-runs.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::blobs;
use super::checks::CheckRun;
use super::exchange::{Call, Outcome, Refusal, Reply, not_found, parse_id, parse_time, refuse};
use super::shapes::{self, node};
use crate::access::Kind;
use crate::counters::Effect;
use crate::job::{Ending, Job, Log};
use crate::job_output::{self, Step, stamp};
use crate::repo::{Artifact, Execution, Repo, Run};

const DAY: i64 = 86_400;
const RETENTION: i64 = 90 * DAY;
const RERUN_PERIOD: i64 = 30 * DAY;
const MAX_RERUNS: usize = 50;
const FILTERS: [&str; 5] = ["head_sha", "created", "branch", "event", "status"];
const MAX_FILTERED_RUNS: usize = 1000;
/// A page with this many jobs takes GitHub too long.
const FATAL_JOB_PAGE: usize = 90;

pub fn list_runs(repo: &Repo, call: &Call, workflow_path: Option<&str>) -> Outcome {
    let created = call.param("created").map_or(Ok(i64::MIN..=i64::MAX), parse_period)?;
    let [sha, _, branch, event, status] = FILTERS.map(|name| call.param(name));
    let mut found: Vec<u64> = if created.is_empty() {
        Vec::new()
    } else if let Some(sha) = sha {
        repo.commits.get(sha).iter().flat_map(|commit| commit.runs.iter().rev().copied()).collect()
    } else {
        let unfinished = matches!(status, Some("queued" | "in_progress" | "waiting" | "requested" | "pending"));
        let index = if unfinished { &repo.unfinished_runs } else { &repo.runs_by_creation };
        index.range((*created.start(), 0)..=(*created.end(), u64::MAX)).rev().map(|&(_, id)| id).collect()
    };
    found.retain(|id| workflow_path.is_none_or(|path| repo.runs[id].path == path));
    let filtered = FILTERS.iter().any(|name| call.param(name).is_some());
    if filtered {
        found.retain(|id| {
            let run = &repo.runs[id];
            created.contains(&run.created_at)
                && branch.is_none_or(|branch| branch == run.branch)
                && event.is_none_or(|event| event == run.event)
                && status.is_none_or(|status| status == run.status || Some(status) == run.conclusion)
        });
    }
    let total = found.len();
    found.truncate(if filtered { MAX_FILTERED_RUNS } else { total });
    Ok(call.page(&found, |id| run_json(repo, call, &repo.runs[id])).counted("workflow_runs", total))
}

/// Reads `A..B`, `>=A`, `>A`, `<=B`, `<B` or `A`. A date stands for its whole day.
fn parse_period(text: &str) -> Result<RangeInclusive<i64>, Refusal> {
    let first = |time: &str| if time == "*" { Ok(i64::MIN + 1) } else { parse_time(time) };
    let last = |time: &str| match time {
        "*" => Ok(i64::MAX - 1),
        _ => parse_time(time).map(|start| if time.contains('T') { start } else { start + DAY - 1 }),
    };
    let time = text.trim_start_matches(['<', '>', '=']);
    Ok(match (&text[..text.len() - time.len()], time.split_once("..")) {
        (_, Some((from, to))) => first(from)?..=last(to)?,
        (">=", _) => first(time)?..=i64::MAX,
        (">", _) => last(time)? + 1..=i64::MAX,
        ("<=", _) => i64::MIN..=last(time)?,
        ("<", _) => i64::MIN..=first(time)? - 1,
        _ => first(time)?..=last(time)?,
    })
}

pub fn get_run(repo: &Repo, call: &Call, id: &str) -> Outcome {
    Ok(Reply::ok(run_json(repo, call, find_run(repo, id)?)))
}

pub fn list_jobs(repo: &Repo, call: &Call, id: &str) -> Outcome {
    let run = find_run(repo, id)?;
    let hidden_attempts = match call.param("filter") {
        _ if run.requested.is_some() => run.attempts.len(),
        Some("all") => 0,
        _ => run.attempts.len() - 1,
    };
    let checks = repo.suites[&run.suite].checks.iter().filter(|_| hidden_attempts < run.attempts.len());
    let ids: Vec<_> = run.attempts[hidden_attempts..].iter().flatten().chain(checks).copied().collect();
    if ids.len().saturating_sub(call.offset()).min(call.page_size()) >= FATAL_JOB_PAGE {
        return Err(refuse(502, "Server Error"));
    }
    Ok(call.page(&ids, |&id| job_json(repo, call, id).unwrap_or_default()).counted("jobs", ids.len()))
}

pub fn get_job(repo: &Repo, call: &Call, id: &str) -> Outcome {
    job_json(repo, call, parse_id(id)?).map(Reply::ok).ok_or_else(not_found)
}

pub fn job_log(repo: &Repo, call: &Call, id: &str) -> Outcome {
    call.deny(&[Kind::Anonymous])?;
    let execution = find_job(repo, id)?;
    let (job, age) = (&execution.job, call.now - execution.completed_at.ok_or_else(not_found)?);
    match job.log {
        _ if execution.is_copy || !job.ending.had_runner() || job.ending == Ending::RunnerLost => Err(not_found()),
        Log::Late(delay) if age < delay => Err(not_found()),
        _ if age > RETENTION || matches!(job.log, Log::Expired) => Err(refuse(410, "Server Error")),
        _ => Ok(blobs::redirect(call, repo, "logs", execution.id)),
    }
}

pub fn list_artifacts(repo: &Repo, call: &Call, id: &str) -> Outcome {
    let all = find_run(repo, id)?.artifacts.iter().map(|id| &repo.artifacts[id]);
    let found: Vec<_> = all.filter(|artifact| call.admits("name", &artifact.name)).collect();
    Ok(call.page(&found, |artifact| artifact_json(repo, call, artifact)).counted("artifacts", found.len()))
}

pub fn artifact_zip(repo: &Repo, call: &Call, id: &str) -> Outcome {
    call.deny(&[Kind::Anonymous])?;
    let artifact = repo.artifacts.get(&parse_id(id)?).ok_or_else(not_found)?;
    if has_expired(artifact, call.now) {
        return Err(refuse(410, "Artifact has expired"));
    }
    Ok(blobs::redirect(call, repo, "artifacts", artifact.id))
}

pub fn rerun_job(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    let execution = find_job(repo, id)?;
    let run = &repo.runs[&execution.run];
    check_rerun(call, run)?;
    if execution.attempt != run.attempts.len() {
        return Err(refuse(403, "Only jobs from the current attempt can be re-run"));
    }
    let (run, name) = (run.id, execution.job.name.clone());
    accept_rerun(repo, run, |job| job.name == name)
}

pub fn rerun_failed(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    let run = find_run(repo, id)?;
    check_rerun(call, run)?;
    accept_rerun(repo, run.id, |job| job.ending.is_red())
}

/// It also starts a run that was cancelled before it had jobs.
pub fn rerun_all(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    let run = find_run(repo, id)?;
    check_rerun(call, run)?;
    let (run, jobs) = (run.id, repo.current_jobs(run.id).map(|execution| execution.job.name.clone()).collect());
    Ok(queue_rerun(repo, run, jobs))
}

fn check_rerun(call: &Call, run: &Run) -> Result<(), Refusal> {
    let reason = if call.caller.kind == Kind::ReadOnly {
        "Must have admin rights to Repository."
    } else if run.conclusion.is_none() {
        "This workflow is already running"
    } else if run.event == "dynamic" {
        "This workflow run cannot be retried"
    } else if call.now - run.created_at > RERUN_PERIOD {
        "Unable to retry this workflow run because it was created over a month ago"
    } else if run.attempts.len() > MAX_RERUNS {
        "This workflow run has reached its limit of re-runs"
    } else {
        return Ok(());
    };
    Err(refuse(403, reason))
}

fn accept_rerun(repo: &mut Repo, run: u64, chosen: impl Fn(&Job) -> bool) -> Outcome {
    let jobs = repo.current_jobs(run).map(|execution| &execution.job);
    let jobs: Vec<_> = jobs.filter(|job| chosen(job)).map(|job| job.name.clone()).collect();
    if jobs.is_empty() {
        return Err(refuse(403, "This workflow run cannot be retried"));
    }
    Ok(queue_rerun(repo, run, jobs))
}

fn queue_rerun(repo: &mut Repo, run: u64, jobs: Vec<String>) -> Reply {
    repo.request_rerun(run, jobs.clone());
    let effect = Effect::Rerun { run, sha: repo.runs[&run].sha.clone(), jobs };
    Reply { effect: Some(effect), ..Reply::created(json!({})) }
}

fn find_run<'a>(repo: &'a Repo, id: &str) -> Result<&'a Run, Refusal> {
    repo.runs.get(&parse_id(id)?).ok_or_else(not_found)
}

fn find_job<'a>(repo: &'a Repo, id: &str) -> Result<&'a Execution, Refusal> {
    repo.jobs.get(&parse_id(id)?).ok_or_else(not_found)
}

fn has_expired(artifact: &Artifact, now: i64) -> bool {
    artifact.expired || now > artifact.created_at + RETENTION
}

fn run_json(repo: &Repo, call: &Call, run: &Run) -> Value {
    let commit = &repo.commits[&run.sha];
    let mut object = json!({
        "name": run.workflow, "path": run.path, "workflow_id": shapes::id_of(&run.path), "event": run.event,
        "run_number": run.number, "run_attempt": run.attempts.len(), "check_suite_id": run.suite,
        "status": run.status, "conclusion": run.conclusion, "head_sha": run.sha, "head_branch": run.branch,
        "display_title": commit.message.lines().next().unwrap_or_default(),
        "html_url": format!("{}/actions/runs/{}", shapes::web_url(repo), run.id),
        "created_at": stamp(run.created_at), "run_started_at": stamp(run.started_at),
        "updated_at": stamp(run.updated_at),
    });
    // Assigned one by one, because `json!` would copy each of these large values.
    object["actor"] = shapes::user(call, &commit.author);
    object["head_commit"] = shapes::head_commit(commit);
    object["pull_requests"] = shapes::linked_pulls(call, repo, &run.sha);
    object["repository"] = shapes::repository(call, repo, None);
    object["head_repository"] = shapes::repository(call, repo, run.pull.and_then(|n| repo.pulls[&n].fork.as_deref()));
    let url = format!("{}/actions/runs/{}", shapes::api_url(call, repo), run.id);
    node(run.id, &url, "artifacts cancel check_suite jobs logs rerun workflow", object)
}

/// A job, or a check run that was made with a workflow's token and so passes for one.
fn job_json(repo: &Repo, call: &Call, id: u64) -> Option<Value> {
    let check = CheckRun::find(repo, id)?;
    let run = &repo.runs[&repo.suites[&check.suite].run?];
    let execution = repo.jobs.get(&id);
    let runner = execution.map(|execution| &execution.job).filter(|job| job.ending.had_runner());
    let runner = runner.map(|job| job.runner.clone().unwrap_or_else(|| format!("GitHub Actions {}", id % 100_000)));
    let home = shapes::api_url(call, repo);
    let mut object = json!({
        "name": check.name, "status": check.status, "conclusion": check.conclusion,
        "run_id": run.id, "run_attempt": execution.map_or(run.attempts.len(), |execution| execution.attempt),
        "workflow_name": run.workflow, "head_sha": run.sha, "head_branch": run.branch,
        "created_at": stamp(execution.map_or(check.started_at, |execution| execution.created_at)),
        "started_at": stamp(check.started_at), "completed_at": check.completed_at.map(stamp),
        "run_url": format!("{home}/actions/runs/{}", run.id), "check_run_url": format!("{home}/check-runs/{id}"),
        "html_url": check.page_url(repo), "labels": ["ubuntu-latest"],
        "runner_id": runner.as_deref().map_or(0, shapes::id_of), "runner_name": runner.unwrap_or_default(),
        "runner_group_id": 0, "runner_group_name": "",
    });
    object["steps"] = execution.map(job_output::steps).unwrap_or_default().iter().map(step_json).collect();
    Some(node(id, &format!("{home}/actions/jobs/{id}"), "", object))
}

fn step_json(step: &Step) -> Value {
    let status = match (step.conclusion, step.started_at) {
        (Some(_), _) => "completed",
        (None, Some(_)) => "in_progress",
        (None, None) => "queued",
    };
    // Steps carry a fraction of a second where their job does not.
    let time = |at: Option<i64>| at.map(|at| stamp(at).replace('Z', ".000Z"));
    json!({
        "number": step.number, "name": step.name, "status": status, "conclusion": step.conclusion,
        "started_at": time(step.started_at), "completed_at": time(step.completed_at),
    })
}

fn artifact_json(repo: &Repo, call: &Call, artifact: &Artifact) -> Value {
    let url = format!("{}/actions/artifacts/{}", shapes::api_url(call, repo), artifact.id);
    let object = json!({
        "name": artifact.name, "size_in_bytes": artifact.zip.len(), "archive_download_url": format!("{url}/zip"),
        "expired": has_expired(artifact, call.now), "expires_at": stamp(artifact.created_at + RETENTION),
        "created_at": stamp(artifact.created_at), "updated_at": stamp(artifact.created_at),
        "workflow_run": {"id": artifact.run, "head_sha": repo.runs[&artifact.run].sha},
    });
    node(artifact.id, &url, "", object)
}
