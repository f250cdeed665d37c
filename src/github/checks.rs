//! Check runs and commit statuses: other CI systems' results, as jobs.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::api::{Api, Counted, Keep};
use super::runs::CommitKind;
use super::wire::{User, ending};
use crate::http::{Error, Result, optional};
use crate::model::{CiSystem, Conclusion, Decision, Job, JobId, JobKey, Sha, Time};

const ACTIONS_APP: &str = "github-actions";
const DELETED_APP: &str = "app";
pub const STATUS_SOURCE: &str = "status";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CheckApp {
    pub slug: String,
    name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Suite {
    pub id: i64,
    app: Option<CheckApp>,
    conclusion: Option<Conclusion>,
    latest_check_runs_count: usize,
    created_at: Option<Time>,
}

impl Suite {
    pub fn is_of_actions(&self) -> bool {
        self.app.as_ref().is_some_and(|app| app.slug == ACTIONS_APP)
    }

    /// The `source` of its check runs as jobs.
    pub fn source(&self) -> &str {
        self.app.as_ref().map_or(DELETED_APP, |app| &app.slug)
    }

    /// A suite with no check runs may stay queued for ever, and is no job.
    pub fn has_checks(&self) -> bool {
        self.latest_check_runs_count > 0
    }

    pub fn has_passed(&self) -> bool {
        self.conclusion.is_some_and(|conclusion| !conclusion.is_unsuccessful())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct WireCheck {
    pub id: JobId,
    name: String,
    pub app: Option<CheckApp>,
    pub external_id: Option<String>,
    pub status: String,
    conclusion: Option<Conclusion>,
    started_at: Option<Time>,
    completed_at: Option<Time>,
    html_url: Option<String>,
    details_url: Option<String>,
    pub output: Output,
}

impl WireCheck {
    /// Told by its digest, since the reader may not be the one who wrote it. An App that copied the form would hide
    /// only its own result.
    pub fn is_from_triager(&self) -> bool {
        let last_part = self.external_id.as_deref().and_then(|digest| digest.rsplit_once('-'));
        last_part.is_some_and(|(_, last)| {
            [Decision::Allow, Decision::Wait, Decision::Block].iter().any(|it| it.name() == last)
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Output {
    title: Option<String>,
    summary: Option<String>,
    pub annotations_count: usize,
}

impl Output {
    fn text(&self) -> String {
        self.title.iter().chain(&self.summary).map(|text| format!("{text}\n")).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct WireStatus {
    id: JobId,
    pub context: String,
    pub state: String,
    pub description: Option<String>,
    creator: Option<User>,
    target_url: Option<String>,
    created_at: Time,
}

impl WireStatus {
    /// Told by its author, or by its link to a pull request, which a CI system's status does not have.
    fn is_from_triager(&self, login: Option<&str>) -> bool {
        let link_end = self.target_url.as_deref().and_then(|url| url.rsplit_once("/pull/"));
        link_end.is_some_and(|(_, number)| number.parse::<u32>().is_ok())
            || self.creator.as_ref().is_some_and(|creator| Some(creator.login.as_str()) == login)
    }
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
    /// Where its system shows it.
    pub link: Option<String>,
    /// Changes whenever it is posted again.
    pub version: i64,
}

#[derive(PartialEq)]
pub struct Annotation {
    pub path: String,
    pub line: u32,
    pub message: String,
}

/// Numbers the executions of each name, which come oldest first.
fn number_attempts(jobs: &mut [OtherJob]) {
    let mut seen: HashMap<JobKey, u32> = HashMap::new();
    for other in jobs {
        other.job.attempt = Some(*seen.entry(other.job.key()).and_modify(|count| *count += 1).or_insert(1));
    }
}

impl Api {
    pub async fn suites(&self, sha: &Sha, kind: CommitKind) -> Result<Vec<Suite>> {
        let url = |more: &[(&str, &str)]| {
            self.url(&format!("commits/{sha}/check-suites"), &[&[("per_page", "100")], more].concat())
        };
        let first = match self.page::<Counted<Suite>>(url(&[]), Keep::Yes).await {
            // A commit that is gone has no checks.
            Err(Error::Refused(why)) if why.says("No commit found") => return Ok(Vec::new()),
            first => first?,
        };
        let pages = first.value.total_count.div_ceil(100);
        if kind == CommitKind::Head || pages <= 2 {
            return self.rest_of_counted(&url(&[]), first, Keep::Yes).await;
        }
        // Each run on a tip adds a suite. Other Apps' suites are made at the push, so they are at one end of the list.
        let mut ends = first.value.items;
        ends.extend(self.get::<Counted<Suite>>(url(&[("page", &pages.to_string())]), Keep::Yes).await?.items);
        Ok(ends)
    }

    /// When GitHub first saw a commit pushed, by its own clock.
    pub async fn first_suite_at(&self, sha: &Sha) -> Result<Option<Time>> {
        let suites = optional(self.suites(sha, CommitKind::Head).await)?.unwrap_or_default();
        Ok(suites.iter().filter_map(|suite| suite.created_at).min())
    }

    /// The check runs of some suites, without triager's own, which is called `own_name`.
    pub async fn checks(&self, sha: &Sha, suites: Vec<&Suite>, own_name: &str) -> Result<Vec<OtherJob>> {
        let reads: Vec<_> = suites.into_iter().map(|suite| self.checks_of_suite(sha, suite, own_name)).collect();
        let mut jobs: Vec<OtherJob> = try_join_all(reads).await?.into_iter().flatten().collect();
        jobs.sort_by_key(|other| other.job.id);
        number_attempts(&mut jobs);
        Ok(jobs)
    }

    async fn checks_of_suite(&self, sha: &Sha, suite: &Suite, own_name: &str) -> Result<Vec<OtherJob>> {
        let url = self.url(&format!("check-suites/{}/check-runs", suite.id), &[("filter", "all"), ("per_page", "100")]);
        let mut checks: Vec<WireCheck> = self.counted(url.clone(), Keep::Yes).await?;
        if checks.len() < suite.latest_check_runs_count {
            return Err(Error::CutShort { path: url.path().to_owned() });
        }
        checks.retain(|check| !(check.name == own_name && check.is_from_triager()));
        let (slug, workflow) = suite.app.as_ref().map_or((DELETED_APP, DELETED_APP), |app| (&app.slug, &app.name));
        let as_job = |check: WireCheck| {
            let conclusion = ending(Some(&check.status), check.conclusion);
            let key = JobKey { source: CiSystem::named(slug), workflow: workflow.to_owned(), name: check.name };
            let job = Job {
                conclusion,
                started_at: check.started_at,
                completed_at: conclusion.and(check.completed_at.or(check.started_at).or(suite.created_at)),
                url: check.html_url,
                log_is_summary: conclusion.is_some_and(Conclusion::is_unsuccessful),
                ..Job::new(check.id, sha.clone(), key)
            };
            OtherJob {
                version: job.completed_at.unwrap_or_default().0,
                job,
                summary: check.output.text(),
                has_annotations: check.output.annotations_count > 0,
                link: check.details_url,
            }
        };
        Ok(checks.into_iter().map(as_job).collect())
    }

    /// Newest first.
    pub(super) async fn status_history(&self, sha: &Sha) -> Result<Vec<WireStatus>> {
        self.list(self.url(&format!("commits/{sha}/statuses"), &[("per_page", "100")]), Keep::Yes, |page| page).await
    }

    /// Each time a context reached an end is one execution. triager's own, called `own_name`, is left out.
    pub async fn statuses(&self, sha: &Sha, own_name: &str) -> Result<Vec<OtherJob>> {
        let mut history = self.status_history(sha).await?;
        let login = self.known_login();
        history.retain(|status| !(status.context == own_name && status.is_from_triager(login.as_deref())));
        history.reverse();
        history.sort_by(|a, b| a.context.cmp(&b.context));
        let mut jobs = Vec::new();
        for context in history.chunk_by(|a, b| a.context == b.context) {
            // A queued build's link may change when it starts, but a result with another link is another build's.
            let phases =
                context.chunk_by(|a, b| a.state == b.state && (a.state == "pending" || a.target_url == b.target_url));
            let (mut started_at, mut phases) = (None, phases.peekable());
            while let Some(phase @ [status, ..]) = phases.next() {
                let newest = phase.last().unwrap_or(status);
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
                    link: newest.target_url.clone(),
                    version: newest.id.0,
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
}
