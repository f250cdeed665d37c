//! Workflow runs, their jobs, logs and artifacts, and re-runs.

use std::collections::HashMap;
use std::io::{Read, Seek};

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{Api, Keep};
use super::wire::{User, refusal};
use crate::http::{Error, Result, optional};
use crate::model::{Artifact, CiSystem, Conclusion, Job, JobId, JobKey, Run, Sha, Time, has_word};

const MAX_LOG_BYTES: u64 = 1 << 30;
const MAX_ARTIFACT_BYTES: u64 = 256 << 20;
/// GitHub ends every filtered list of runs here.
const FILTERED_RUNS: usize = 1_000;
const CHECK_WORDS: [&str; 7] = ["test", "tests", "pytest", "lint", "check", "verify", "build"];

#[derive(Serialize, Deserialize)]
struct WireRun {
    id: i64,
    name: Option<String>,
    workflow_id: i64,
    path: Option<String>,
    event: String,
    status: Option<String>,
    conclusion: Option<Conclusion>,
    head_sha: Sha,
    head_branch: Option<String>,
    head_repository: Option<Owned>,
    repository: Option<Owned>,
    run_attempt: Option<u32>,
    created_at: Time,
    updated_at: Time,
}

#[derive(Serialize, Deserialize)]
struct Owned {
    id: i64,
    owner: Option<User>,
}

#[derive(Serialize, Deserialize)]
struct WireRuns {
    total_count: usize,
    workflow_runs: Vec<WireRun>,
}

#[derive(Clone, Debug)]
pub struct RunInfo {
    pub run: Run,
    pub workflow_id: i64,
    pub attempt: u32,
    pub updated_at: Time,
    pub branch: Option<String>,
    /// Who owns the repository that the branch is in.
    pub owner: Option<String>,
    pub fork: bool,
}

impl RunInfo {
    pub fn is_for_a_pull(&self) -> bool {
        matches!(self.run.event.as_deref(), Some("pull_request" | "pull_request_target"))
    }

    /// For a merge queue's run: the pull request, and the commit that it was put on top of.
    pub fn queue_entry(&self) -> Option<(u32, Sha)> {
        let branch = self.branch.as_deref().filter(|_| self.run.event.as_deref() == Some("merge_group"))?;
        let (number, base) = branch.strip_prefix("gh-readonly-queue/")?.rsplit_once("/pr-")?.1.split_once('-')?;
        Some((number.parse().ok()?, base.parse().ok()?))
    }
}

/// While it runs again, a run or job may still show its last conclusion.
pub(super) fn ending(status: Option<&str>, conclusion: Option<Conclusion>) -> Option<Conclusion> {
    (status == Some("completed")).then(|| conclusion.unwrap_or(Conclusion::Other))
}

impl From<WireRun> for RunInfo {
    fn from(wire: WireRun) -> Self {
        let run = Run {
            id: wire.id,
            sha: wire.head_sha,
            workflow: wire.name.or(wire.path.clone()).unwrap_or_default(),
            conclusion: ending(wire.status.as_deref(), wire.conclusion),
            at: wire.created_at,
            path: wire.path,
            event: Some(wire.event),
        };
        Self {
            run,
            workflow_id: wire.workflow_id,
            attempt: wire.run_attempt.unwrap_or(1),
            updated_at: wire.updated_at,
            branch: wire.head_branch,
            fork: wire.head_repository.as_ref().map(|repo| repo.id) != wire.repository.map(|repo| repo.id),
            owner: wire.head_repository.and_then(|repo| repo.owner).map(|owner| owner.login),
        }
    }
}

fn runs(page: WireRuns) -> Vec<RunInfo> {
    page.workflow_runs.into_iter().map(RunInfo::from).collect()
}

pub enum RunFilter<'a> {
    /// The newest, back to this time. It may hold some older ones too.
    Since(Time),
    Status(&'a str),
    Branch(&'a str),
}

#[derive(Serialize, Deserialize)]
struct WireJob {
    id: JobId,
    run_id: i64,
    name: String,
    run_attempt: Option<u32>,
    status: String,
    conclusion: Option<Conclusion>,
    created_at: Option<Time>,
    started_at: Option<Time>,
    completed_at: Option<Time>,
    runner_name: Option<String>,
    #[serde(default)]
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    name: String,
    conclusion: Option<Conclusion>,
}

#[derive(Serialize, Deserialize)]
struct WireJobs {
    /// It makes the page change when a later page appears.
    total_count: usize,
    jobs: Vec<WireJob>,
}

pub struct JobInfo {
    pub job: Job,
    /// Without steps it never ran, or it is a check that a workflow's token created.
    pub has_steps: bool,
}

impl WireJob {
    /// A partial re-run lists the jobs that it did not run again under new ids.
    fn is_copy_of(&self, earlier: &Self) -> bool {
        let same_times = (self.started_at, self.completed_at) == (earlier.started_at, earlier.completed_at);
        let ended_before_it_existed =
            self.completed_at.is_some() && self.completed_at < self.created_at && self.conclusion == earlier.conclusion;
        self.name == earlier.name && earlier.run_attempt < self.run_attempt && (same_times || ended_before_it_existed)
    }

    fn info(&self, run: &Run) -> JobInfo {
        let failed = self.steps.iter().position(|step| step.conclusion == Some(Conclusion::Failure));
        let is_skipped_check = |step: &Step| {
            let is_afterthought =
                ["post ", "upload", "publish", "report"].iter().any(|word| step.name.to_lowercase().contains(word));
            step.conclusion == Some(Conclusion::Skipped) && !is_afterthought && has_word(&step.name, &CHECK_WORDS)
        };
        let key = JobKey { source: CiSystem::Actions, workflow: run.workflow.clone(), name: self.name.clone() };
        let conclusion = ending(Some(&self.status), self.conclusion);
        let job = Job {
            conclusion,
            started_at: self.started_at,
            completed_at: conclusion.and(self.completed_at.or(self.started_at).or(Some(run.at))),
            run: Some(run.id),
            event: run.event.clone(),
            attempt: self.run_attempt,
            runner: self.runner_name.clone(),
            failed_step: failed.map(|index| self.steps[index].name.clone()),
            skipped_checks: failed.is_some_and(|index| self.steps[index..].iter().any(is_skipped_check)),
            ..Job::new(self.id, run.sha.clone(), key)
        };
        JobInfo { job, has_steps: !self.steps.is_empty() }
    }
}

#[derive(Serialize, Deserialize)]
struct WireArtifact {
    id: i64,
    name: String,
    size_in_bytes: i64,
    expired: bool,
    created_at: Option<Time>,
}

pub struct ArtifactInfo {
    pub artifact: Artifact,
    pub created_at: Option<Time>,
}

impl Api {
    /// Each workflow's name by its id. Where two files give one name, the later one is told apart by its path.
    pub async fn workflow_names(&self) -> Result<HashMap<i64, String>> {
        #[derive(Serialize, Deserialize)]
        struct Workflow {
            id: i64,
            name: String,
            path: String,
        }
        #[derive(Serialize, Deserialize)]
        struct Page {
            total_count: usize,
            workflows: Vec<Workflow>,
        }
        let url = self.url("actions/workflows", &[("per_page", "100")]);
        let mut listed = optional(self.list(url, Keep::Yes, |page: Page| page.workflows).await)?.unwrap_or_default();
        listed.sort_by_key(|workflow| workflow.id);
        let mut taken = std::collections::HashSet::new();
        let named = |it: Workflow| {
            (it.id, if taken.insert(it.name.clone()) { it.name } else { format!("{} ({})", it.name, it.path) })
        };
        Ok(listed.into_iter().map(named).collect())
    }

    pub async fn run(&self, id: i64) -> Result<RunInfo> {
        self.get::<WireRun>(self.url(&format!("actions/runs/{id}"), &[]), Keep::No).await.map(RunInfo::from)
    }

    pub async fn runs_on(&self, sha: &Sha) -> Result<Vec<RunInfo>> {
        let query = [("head_sha", sha.as_str()), ("exclude_pull_requests", "true"), ("per_page", "100")];
        self.list(self.url("actions/runs", &query), Keep::Yes, runs).await
    }

    /// Newest first.
    pub async fn recent_runs(&self, filter: RunFilter<'_>) -> Result<Vec<RunInfo>> {
        let (chosen, since, pages) = match filter {
            RunFilter::Since(since) => (None, Some(since), 20),
            RunFilter::Status(status) => (Some(("status", status)), None, 3),
            RunFilter::Branch(branch) => (Some(("branch", branch)), None, 1),
        };
        let query: Vec<_> =
            chosen.into_iter().chain([("exclude_pull_requests", "true"), ("per_page", "100")]).collect();
        self.list_while(self.url("actions/runs", &query), pages, runs, |last| Some(last.run.at) >= since).await
    }

    /// Newest first. Nothing if the window holds more than GitHub will list, unless it cannot be narrowed.
    pub async fn runs_between(&self, first: Time, last: Time) -> Result<Option<Vec<RunInfo>>> {
        let created = format!("{first}..{last}");
        let url =
            self.url("actions/runs", &[("created", &created), ("exclude_pull_requests", "true"), ("per_page", "100")]);
        let (mut found, mut fits) = (Vec::new(), true);
        let read = self.pages(url, Keep::No, FILTERED_RUNS / 100, |page: WireRuns| {
            fits = page.total_count < FILTERED_RUNS || (last - first).0 <= 1;
            found.extend(runs(page));
            fits
        });
        read.await?;
        Ok(fits.then_some(found))
    }

    /// Every execution in every attempt, without the copies.
    pub async fn jobs(&self, run: &Run) -> Result<Vec<JobInfo>> {
        // An ended run is read once, so its answer is not worth keeping.
        let all = self.list_jobs(run.id, "all", if run.conclusion.is_some() { Keep::No } else { Keep::Yes }).await?;
        let mut by_name: HashMap<&str, Vec<&WireJob>> = HashMap::new();
        all.iter().for_each(|job| by_name.entry(&job.name).or_default().push(job));
        let is_copy = |job: &WireJob| by_name[job.name.as_str()].iter().any(|earlier| job.is_copy_of(earlier));
        Ok(all.iter().filter(|job| !is_copy(job)).map(|job| job.info(run)).collect())
    }

    async fn list_jobs(&self, run: i64, filter: &str, keep: Keep) -> Result<Vec<WireJob>> {
        // Large pages of jobs can fail every time; smaller ones then work.
        let list = |size| {
            let url = self.url(&format!("actions/runs/{run}/jobs"), &[("filter", filter), ("per_page", size)]);
            self.list(url, keep, |page: WireJobs| page.jobs)
        };
        match list("75").await {
            Err(Error::NoAnswer { .. }) => list("30").await,
            result => result,
        }
    }

    /// The run that a job belongs to.
    pub async fn run_of_job(&self, job: JobId) -> Result<i64> {
        Ok(self.get::<WireJob>(self.url(&format!("actions/jobs/{job}"), &[]), Keep::No).await?.run_id)
    }

    /// Nothing if it has not appeared yet, never will, or has expired.
    pub async fn log(&self, job: JobId) -> Result<Option<impl Read + use<>>> {
        optional(self.download(&format!("actions/jobs/{job}/logs"), MAX_LOG_BYTES).await)
    }

    /// Those that have not expired.
    pub async fn artifacts(&self, run: &Run) -> Result<Vec<ArtifactInfo>> {
        #[derive(Serialize, Deserialize)]
        struct Page {
            artifacts: Vec<WireArtifact>,
        }
        let url = self.url(&format!("actions/runs/{}/artifacts", run.id), &[("per_page", "100")]);
        let info = |wire: WireArtifact| ArtifactInfo {
            artifact: Artifact {
                id: wire.id,
                sha: run.sha.clone(),
                run: run.id,
                name: wire.name,
                bytes: wire.size_in_bytes,
            },
            created_at: wire.created_at,
        };
        Ok(self
            .list(url, Keep::No, |page: Page| page.artifacts)
            .await?
            .into_iter()
            .filter(|it| !it.expired)
            .map(info)
            .collect())
    }

    pub async fn artifact_zip(&self, id: i64) -> Result<Option<impl Read + Seek + use<>>> {
        optional(self.download(&format!("actions/artifacts/{id}/zip"), MAX_ARTIFACT_BYTES).await)
    }

    pub async fn rerun_failed_jobs(&self, run: i64) -> Result<()> {
        self.put_once(Method::POST, &format!("actions/runs/{run}/rerun-failed-jobs"), json!({})).await.map(drop)
    }

    /// Only the newest attempt's ids can be re-run, and a copy has an id of its own, so the job goes by name.
    pub async fn rerun_job(&self, run: i64, name: &str) -> Result<()> {
        let current = self.list_jobs(run, "latest", Keep::No).await?;
        let job =
            current.iter().find(|job| job.name == name && job.conclusion.is_some_and(Conclusion::is_unsuccessful));
        let job = job.ok_or_else(|| Error::Refused(refusal("the job is not among the run's failed jobs")))?;
        self.put_once(Method::POST, &format!("actions/jobs/{}/rerun", job.id), json!({})).await.map(drop)
    }
}
