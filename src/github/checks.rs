//! Check runs and commit statuses: other CI systems' as jobs, and the bot's own.

use std::collections::HashMap;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::actions::ending;
use super::api::{Api, Keep};
use crate::http::{Error, Result, optional};
use crate::model::{CiSystem, Conclusion, Job, JobId, JobKey, Sha, Time};

const ACTIONS_APP: &str = "github-actions";
const STATUS_SOURCE: &str = "status";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct App {
    slug: String,
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Suite {
    id: i64,
    app: Option<App>,
    latest_check_runs_count: usize,
    created_at: Option<Time>,
}

#[derive(Serialize, Deserialize)]
struct Suites {
    total_count: usize,
    check_suites: Vec<Suite>,
}

#[derive(Serialize, Deserialize)]
struct WireCheck {
    id: JobId,
    name: String,
    external_id: Option<String>,
    status: String,
    conclusion: Option<Conclusion>,
    started_at: Option<Time>,
    completed_at: Option<Time>,
    html_url: Option<String>,
    output: Output,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    annotations_count: usize,
}

impl Output {
    fn text(&self) -> String {
        self.title.iter().chain(&self.summary).map(|text| format!("{text}\n")).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Checks {
    total_count: usize,
    check_runs: Vec<WireCheck>,
}

#[derive(Serialize, Deserialize)]
struct WireStatus {
    id: JobId,
    context: String,
    state: String,
    description: Option<String>,
    target_url: Option<String>,
    created_at: Time,
}

#[derive(Serialize, Deserialize)]
struct WireAnnotation {
    path: Option<String>,
    start_line: Option<u32>,
    annotation_level: Option<String>,
    message: Option<String>,
}

/// A job of another CI system.
pub struct OtherJob {
    pub job: Job,
    pub summary: String,
    pub has_annotations: bool,
}

#[derive(PartialEq)]
pub struct Annotation {
    pub path: String,
    pub line: u32,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckState {
    Running,
    Success,
    Neutral,
    /// It blocks, though nothing is wrong with the change.
    Waiting,
    Failure,
}

/// The bot's own check.
pub struct CheckRun {
    pub name: String,
    pub sha: Sha,
    /// Equal for checks that say the same.
    pub digest: String,
    pub state: CheckState,
    pub url: String,
    pub title: String,
    pub summary: String,
    pub text: String,
    pub annotations: Vec<Annotation>,
}

/// Numbers the executions of each name, which come oldest first.
fn number_attempts(jobs: &mut [OtherJob]) {
    let mut seen: HashMap<JobKey, u32> = HashMap::new();
    for other in jobs {
        other.job.attempt = Some(*seen.entry(other.job.key()).and_modify(|count| *count += 1).or_insert(1));
    }
}

impl Api {
    async fn suites(&self, sha: &Sha) -> Result<Vec<Suite>> {
        let url = self.url(&format!("commits/{sha}/check-suites"), &[("per_page", "100")]);
        match self.list(url, Keep::Yes, |page: Suites| page.check_suites).await {
            // A commit that is gone has no checks.
            Err(Error::Refused(why)) if why.says("No commit found") => Ok(Vec::new()),
            listed => Ok(optional(listed)?.unwrap_or_default()),
        }
    }

    /// When GitHub first saw a commit pushed, by its own clock.
    pub async fn first_suite_at(&self, sha: &Sha) -> Result<Option<Time>> {
        Ok(self.suites(sha).await?.iter().filter_map(|suite| suite.created_at).min())
    }

    /// The check runs of Apps other than Actions. A suite with no runs may stay queued for ever, and is no job.
    pub async fn other_checks(&self, sha: &Sha) -> Result<Vec<OtherJob>> {
        let mut jobs = Vec::new();
        for suite in self.suites(sha).await? {
            let Some(app) = suite.app.filter(|app| app.slug != ACTIONS_APP && suite.latest_check_runs_count > 0) else {
                continue;
            };
            let url =
                self.url(&format!("check-suites/{}/check-runs", suite.id), &[("filter", "all"), ("per_page", "100")]);
            for check in self.list(url, Keep::Yes, |page: Checks| page.check_runs).await? {
                let conclusion = ending(Some(&check.status), check.conclusion);
                let job = Job {
                    conclusion,
                    started_at: check.started_at,
                    completed_at: conclusion.and(check.completed_at.or(check.started_at).or(suite.created_at)),
                    url: check.html_url,
                    log_is_summary: conclusion.is_some_and(Conclusion::is_unsuccessful),
                    ..Job::new(
                        check.id,
                        sha.clone(),
                        JobKey { source: CiSystem::named(&app.slug), workflow: app.name.clone(), name: check.name },
                    )
                };
                jobs.push(OtherJob {
                    job,
                    summary: check.output.text(),
                    has_annotations: check.output.annotations_count > 0,
                });
            }
        }
        jobs.sort_by_key(|other| other.job.id);
        number_attempts(&mut jobs);
        Ok(jobs)
    }

    /// Newest first.
    async fn status_history(&self, sha: &Sha) -> Result<Vec<WireStatus>> {
        let url = self.url(&format!("commits/{sha}/statuses"), &[("per_page", "100")]);
        Ok(optional(self.list(url, Keep::Yes, |page| page).await)?.unwrap_or_default())
    }

    /// Each time a context reached an end is one execution.
    pub async fn statuses(&self, sha: &Sha) -> Result<Vec<OtherJob>> {
        let mut history = self.status_history(sha).await?;
        history.reverse();
        history.sort_by(|a, b| a.context.cmp(&b.context));
        let mut jobs = Vec::new();
        for context in history.chunk_by(|a, b| a.context == b.context) {
            let (mut started_at, mut phases) = (None, context.chunk_by(|a, b| a.state == b.state).peekable());
            while let Some([status, ..]) = phases.next() {
                let conclusion = match status.state.as_str() {
                    "pending" => None,
                    "success" => Some(Conclusion::Success),
                    _ => Some(Conclusion::Failure),
                };
                if conclusion.is_none() {
                    started_at = Some(status.created_at);
                    if phases.peek().is_some() {
                        continue;
                    }
                }
                let key = JobKey {
                    source: CiSystem::named(STATUS_SOURCE),
                    workflow: String::new(),
                    name: status.context.clone(),
                };
                let job = Job {
                    conclusion,
                    started_at: started_at.take(),
                    completed_at: conclusion.map(|_| status.created_at),
                    url: status.target_url.clone(),
                    log_is_summary: conclusion == Some(Conclusion::Failure),
                    ..Job::new(status.id, sha.clone(), key)
                };
                jobs.push(OtherJob {
                    job,
                    summary: status.description.clone().unwrap_or_default(),
                    has_annotations: false,
                });
            }
        }
        number_attempts(&mut jobs);
        Ok(jobs)
    }

    /// A job's annotations of the level "failure"; the others are mostly unrelated warnings.
    pub async fn annotations(&self, job: JobId) -> Result<Vec<Annotation>> {
        let url = self.url(&format!("check-runs/{job}/annotations"), &[("per_page", "100")]);
        let all: Vec<WireAnnotation> = optional(self.list(url, Keep::No, |page| page).await)?.unwrap_or_default();
        let failures = all.into_iter().filter(|wire| wire.annotation_level.as_deref() == Some("failure"));
        let annotation = |wire: WireAnnotation| {
            Some(Annotation {
                path: wire.path.unwrap_or_default(),
                line: wire.start_line.unwrap_or(1),
                message: wire.message?,
            })
        };
        Ok(failures.filter_map(annotation).collect())
    }

    /// The title and summary of a job that is only a check run.
    pub async fn check_summary(&self, job: JobId) -> Result<String> {
        let check = optional(self.get(self.url(&format!("check-runs/{job}"), &[]), Keep::No).await)?;
        Ok(check.map(|check: WireCheck| check.output.text()).unwrap_or_default())
    }

    /// Annotations can only be added and an ended check cannot run again, so such a check is replaced
    /// by a new one, which hides it.
    pub async fn publish_check(&self, check: &CheckRun) -> Result<()> {
        let url = self.url(&format!("commits/{}/check-runs", check.sha), &[("check_name", &check.name)]);
        let listed: Checks = self.get(url, Keep::No).await?;
        let newest = listed.check_runs.into_iter().max_by_key(|wire| wire.id);
        if newest.as_ref().is_some_and(|wire| wire.external_id.as_ref() == Some(&check.digest)) {
            return Ok(());
        }
        let annotation = |it: &Annotation| json!({ "path": it.path, "start_line": it.line, "end_line": it.line, "annotation_level": "failure", "message": it.message });
        let annotations: Vec<_> = check.annotations.iter().take(50).map(annotation).collect();
        let mut body = json!({
            "name": check.name, "external_id": check.digest, "details_url": check.url, "status": "completed",
            "output": { "title": check.title, "summary": check.summary, "text": check.text, "annotations": annotations },
        });
        match check.state {
            CheckState::Running => body["status"] = "in_progress".into(),
            CheckState::Success => body["conclusion"] = "success".into(),
            CheckState::Neutral => body["conclusion"] = "neutral".into(),
            CheckState::Waiting => body["conclusion"] = "action_required".into(),
            CheckState::Failure => body["conclusion"] = "failure".into(),
        }
        let can_be_edited = |wire: &WireCheck| {
            wire.output.annotations_count == 0 && (wire.status != "completed" || check.state != CheckState::Running)
        };
        if let Some(wire) = newest.filter(can_be_edited) {
            self.put_once(Method::PATCH, &format!("check-runs/{}", wire.id), body).await?;
        } else {
            body["head_sha"] = check.sha.as_str().into();
            self.put_once(Method::POST, "check-runs", body).await?;
        }
        Ok(())
    }

    /// The same as a commit status, for tokens that cannot write checks.
    pub async fn publish_status(&self, check: &CheckRun) -> Result<()> {
        let state = match check.state {
            CheckState::Running | CheckState::Waiting => "pending",
            CheckState::Success | CheckState::Neutral => "success",
            CheckState::Failure => "failure",
        };
        let description: String = check.title.chars().take(140).collect();
        let newest = self.status_history(&check.sha).await?.into_iter().find(|status| status.context == check.name);
        if newest.is_some_and(|status| status.state == state && status.description.as_ref() == Some(&description)) {
            return Ok(());
        }
        let body =
            json!({ "state": state, "context": check.name, "description": description, "target_url": check.url });
        self.put_once(Method::POST, &format!("statuses/{}", check.sha), body).await.map(drop)
    }
}
