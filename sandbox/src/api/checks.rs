//! Endpoints for check suites and check runs. An Actions job is also a check run, under the same id.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::{Value, json};

use super::exchange::{Call, Outcome, Refusal, Reply, invalid, not_found, parse_id, refuse};
use super::git;
use super::shapes::{self, node};
use crate::access::Kind;
use crate::job_output::{self, stamp};
use crate::repo::{Annotation, Check, Repo, Suite};

const CANNOT_READ: &[Kind] = &[Kind::FineGrained];
const MAX_OUTPUT: usize = 65_535;
const MAX_ANNOTATIONS_PER_REQUEST: usize = 50;
const MAX_BUTTONS: usize = 3;
const BUTTON_LIMITS: [(&str, usize); 3] = [("label", 20), ("description", 40), ("identifier", 20)];
const CONCLUSIONS: [&str; 7] =
    ["success", "failure", "neutral", "cancelled", "skipped", "timed_out", "action_required"];

/// What a job and any other check run have in common.
pub struct CheckRun<'a> {
    pub id: u64,
    pub suite: u64,
    pub name: &'a str,
    pub status: &'a str,
    pub conclusion: Option<&'a str>,
    pub started_at: i64,
    pub completed_at: Option<i64>,
}

impl<'a> CheckRun<'a> {
    pub fn find(repo: &'a Repo, id: u64) -> Option<Self> {
        if let Some(execution) = repo.jobs.get(&id) {
            return Some(Self {
                id,
                suite: repo.runs[&execution.run].suite,
                name: &execution.job.name,
                status: execution.job.ending.status(),
                conclusion: execution.job.ending.conclusion(),
                started_at: execution.started_at,
                completed_at: execution.completed_at,
            });
        }
        repo.checks.get(&id).map(|check| Self {
            id,
            suite: check.suite,
            name: &check.name,
            status: &check.status,
            conclusion: check.conclusion.as_deref(),
            started_at: check.started_at,
            completed_at: check.completed_at,
        })
    }

    pub fn page_url(&self, repo: &Repo) -> String {
        match repo.suites[&self.suite].run {
            Some(run) => format!("{}/actions/runs/{run}/job/{}", shapes::web_url(repo), self.id),
            None => format!("{}/runs/{}", shapes::web_url(repo), self.id),
        }
    }

    fn annotations(&self, repo: &'a Repo) -> Cow<'a, [Annotation]> {
        match repo.jobs.get(&self.id) {
            Some(execution) => job_output::annotations(execution).into(),
            None => repo.checks[&self.id].annotations.as_slice().into(),
        }
    }

    fn json(&self, repo: &Repo, call: &Call) -> Value {
        let url = format!("{}/check-runs/{}", shapes::api_url(call, repo), self.id);
        let suite = &repo.suites[&self.suite];
        let of_job = Check { details_url: Some(self.page_url(repo)), ..Check::default() };
        let check = repo.checks.get(&self.id).unwrap_or(&of_job);
        let mut object = json!({
            "name": self.name, "head_sha": suite.sha, "status": self.status, "conclusion": self.conclusion,
            "started_at": stamp(self.started_at), "completed_at": self.completed_at.map(stamp),
            "html_url": self.page_url(repo), "details_url": check.details_url, "external_id": check.external_id,
            "check_suite": {"id": suite.id},
            "output": {
                "title": check.title, "summary": check.summary, "text": check.text,
                "annotations_count": self.annotations(repo).len(), "annotations_url": format!("{url}/annotations"),
            },
        });
        object["app"] = shapes::app(call, &suite.app);
        object["pull_requests"] = shapes::linked_pulls(call, repo, &suite.sha);
        node(self.id, &url, "", object)
    }
}

pub fn suites(repo: &Repo, call: &Call, name: &str) -> Outcome {
    call.deny(CANNOT_READ)?;
    let ids = &git::find(repo, name)?.suites;
    Ok(call.page(ids, |id| suite_json(repo, call, &repo.suites[id])).counted("check_suites", ids.len()))
}

pub fn of_commit(repo: &Repo, call: &Call, name: &str) -> Outcome {
    list(repo, call, &git::find(repo, name)?.suites)
}

pub fn of_suite(repo: &Repo, call: &Call, id: &str) -> Outcome {
    list(repo, call, &[repo.suites.get(&parse_id(id)?).ok_or_else(not_found)?.id])
}

fn list(repo: &Repo, call: &Call, suites: &[u64]) -> Outcome {
    call.deny(CANNOT_READ)?;
    let latest_only = call.admits("filter", "latest");
    let found: Vec<_> = (suites.iter().rev())
        .flat_map(|id| members(repo, &repo.suites[id], latest_only))
        .filter(|check| call.admits("check_name", check.name) && call.admits("status", check.status))
        .collect();
    Ok(call.page(&found, |check| check.json(repo, call)).counted("check_runs", found.len()))
}

/// A suite's check runs, newest first. Jobs of earlier attempts stay in the list even when it is to be `latest_only`.
fn members<'a>(repo: &'a Repo, suite: &'a Suite, latest_only: bool) -> Vec<CheckRun<'a>> {
    let mut names = HashSet::new();
    let checks = suite.checks.iter().rev().filter(|id| names.insert(&repo.checks[id].name) || !latest_only);
    let jobs = suite.run.iter().flat_map(|run| repo.runs[run].attempts.iter().flatten().rev());
    checks.chain(jobs).filter_map(|&id| CheckRun::find(repo, id)).collect()
}

pub fn get(repo: &Repo, call: &Call, id: &str) -> Outcome {
    call.deny(CANNOT_READ)?;
    Ok(Reply::ok(find(repo, parse_id(id)?)?.json(repo, call)))
}

pub fn annotations(repo: &Repo, call: &Call, id: &str) -> Outcome {
    call.deny(CANNOT_READ)?;
    Ok(call.page(&find(repo, parse_id(id)?)?.annotations(repo), |annotation| {
        json!({
            "path": annotation.path, "start_line": annotation.line, "end_line": annotation.line,
            "annotation_level": annotation.level, "title": annotation.title, "message": annotation.message,
            "blob_href": format!("{}/blob/HEAD/{}", shapes::web_url(repo), annotation.path),
            "start_column": null, "end_column": null, "raw_details": null,
        })
    }))
}

pub fn create(repo: &mut Repo, call: &Call) -> Outcome {
    let app = writing_app(call)?.to_owned();
    let sha = git::find(repo, &call.required_field("head_sha")?)?.sha.clone();
    let blank = Check { app, name: call.required_field("name")?, status: "queued".into(), ..Check::default() };
    let id = repo.check(&sha, apply(blank, call)?);
    Ok(Reply::created(find(repo, id)?.json(repo, call)))
}

pub fn update(repo: &mut Repo, call: &Call, id: &str) -> Outcome {
    let (app, id) = (writing_app(call)?, parse_id(id)?);
    let check = repo.checks.get(&id).ok_or_else(not_found)?;
    if check.app != app {
        return Err(refuse(403, "Invalid app_id: a check run can only be modified by the App that created it"));
    }
    let updated = apply(check.clone(), call)?;
    repo.update_check(id, |check| *check = updated);
    Ok(Reply::ok(find(repo, id)?.json(repo, call)))
}

fn find(repo: &Repo, id: u64) -> Result<CheckRun<'_>, Refusal> {
    CheckRun::find(repo, id).ok_or_else(not_found)
}

fn writing_app(call: &Call) -> Result<&str, Refusal> {
    call.deny(&[Kind::FineGrained])?;
    call.caller.login.strip_suffix("[bot]").ok_or_else(|| refuse(403, "You must authenticate via a GitHub App."))
}

/// Validates the body of a create or an update, and applies it.
fn apply(mut check: Check, call: &Call) -> Result<Check, Refusal> {
    match (call.field("status").as_deref(), call.field("conclusion")) {
        (_, Some(conclusion)) if CONCLUSIONS.contains(&conclusion.as_str()) => check = check.concluded(&conclusion),
        (Some(status @ ("queued" | "in_progress")), None) => (check.status, check.conclusion) = (status.into(), None),
        (None, None) => {}
        _ => return Err(invalid("status or conclusion is not valid; completed needs a conclusion")),
    }
    let buttons = call.body["actions"].as_array().map_or(&[][..], Vec::as_slice);
    let fits = |button: &Value| {
        BUTTON_LIMITS.iter().all(|&(key, limit)| button[key].as_str().is_some_and(|text| text.chars().count() <= limit))
    };
    if buttons.len() > MAX_BUTTONS || !buttons.iter().all(fits) {
        return Err(invalid("actions are too many or too long"));
    }
    check.name = call.field("name").unwrap_or(check.name);
    check.details_url = call.field("details_url").or(check.details_url);
    check.external_id = call.field("external_id").or(check.external_id);
    if call.body["output"].is_object() {
        apply_output(&mut check, &call.body["output"])?;
    }
    Ok(check)
}

fn apply_output(check: &mut Check, output: &Value) -> Result<(), Refusal> {
    let [title, summary, text] = ["title", "summary", "text"].map(|key| output[key].as_str());
    let annotations = output["annotations"].as_array().map_or(&[][..], Vec::as_slice);
    if title.is_none() || summary.is_none_or(|summary| summary.len() > MAX_OUTPUT) {
        return Err(invalid("output needs a title, and a summary of at most 65535 bytes"));
    }
    if text.is_some_and(|text| text.chars().count() > MAX_OUTPUT) {
        return Err(invalid("text is longer than 65535 characters"));
    }
    if annotations.len() > MAX_ANNOTATIONS_PER_REQUEST {
        return Err(invalid("no more than 50 annotations are allowed"));
    }
    for annotation in annotations {
        check.annotations.push(read_annotation(annotation).ok_or_else(|| invalid("an annotation is incomplete"))?);
    }
    (check.title, check.summary) = (title.map(str::to_owned), summary.map(str::to_owned));
    check.text = text.map(|text| text[..text.floor_char_boundary(MAX_OUTPUT)].to_owned());
    Ok(())
}

fn read_annotation(annotation: &Value) -> Option<Annotation> {
    let text = |key: &str| annotation[key].as_str().map(str::to_owned);
    Some(Annotation {
        path: text("path")?,
        line: annotation["end_line"].as_u64().and(annotation["start_line"].as_u64())?,
        level: text("annotation_level").filter(|level| ["notice", "warning", "failure"].contains(&level.as_str()))?,
        title: text("title").unwrap_or_default(),
        message: text("message")?,
    })
}

fn suite_json(repo: &Repo, call: &Call, suite: &Suite) -> Value {
    let members = members(repo, suite, true);
    let failed = members.iter().any(|check| !matches!(check.conclusion, Some("success" | "skipped" | "neutral")));
    let (status, conclusion) = match suite.run.map(|run| &repo.runs[&run]) {
        Some(run) => (run.status, run.conclusion),
        None if members.is_empty() => ("queued", None),
        None if members.iter().any(|check| check.conclusion.is_none()) => ("in_progress", None),
        None => ("completed", Some(if failed { "failure" } else { "success" })),
    };
    let commit = &repo.commits[&suite.sha];
    let url = format!("{}/check-suites/{}", shapes::api_url(call, repo), suite.id);
    let mut object = json!({
        "status": status, "conclusion": conclusion, "head_sha": suite.sha, "head_branch": commit.branch,
        "before": commit.parent, "after": suite.sha, "latest_check_runs_count": members.len(),
        "created_at": stamp(suite.created_at), "updated_at": stamp(suite.updated_at),
        "check_runs_url": format!("{url}/check-runs"),
    });
    object["app"] = shapes::app(call, &suite.app);
    object["head_commit"] = shapes::head_commit(commit);
    object["repository"] = shapes::repository(call, repo, None);
    object["pull_requests"] = shapes::linked_pulls(call, repo, &suite.sha);
    node(suite.id, &url, "", object)
}
