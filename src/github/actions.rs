//! A run's jobs, logs and artifacts, and re-runs.

use std::collections::HashMap;
use std::io::{Read, Seek};

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::SpooledTempFile;

use super::api::{Api, Keep};
use super::runs::RunInfo;
use super::wire::{ending, refusal};
use crate::http::{Error, MAX_ARTIFACT_BYTES, MAX_LOG_BYTES, Result, optional};
use crate::model::{Artifact, CiSystem, Conclusion, Job, JobId, JobKey, JobStep, Run, Time};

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
    started_at: Option<Time>,
    completed_at: Option<Time>,
}

pub struct JobInfo {
    pub job: Job,
    /// Without steps it never ran, or it is a check that a workflow's token created.
    pub has_steps: bool,
    /// Its run has ended and it has not, so its conclusion is inferred.
    pub was_left_behind: bool,
    /// It waits for a runner, or never got one.
    pub never_started: bool,
}

impl WireJob {
    /// A partial re-run lists the jobs that it did not run again under new ids.
    fn is_copy_of(&self, earlier: &Self) -> bool {
        let same_times = (self.started_at, self.completed_at) == (earlier.started_at, earlier.completed_at);
        let ended_before_it_existed =
            self.completed_at.is_some() && self.completed_at < self.created_at && self.conclusion == earlier.conclusion;
        self.name == earlier.name && earlier.run_attempt < self.run_attempt && (same_times || ended_before_it_existed)
    }

    /// A job can stay queued or running after its run has ended. It never will end, and counts as cancelled unless
    /// its run and all its steps passed.
    fn inferred_conclusion(&self, of: &RunInfo) -> Option<Conclusion> {
        let attempt = self.run_attempt.unwrap_or(of.attempt);
        let is_over = attempt < of.attempt || (attempt == of.attempt && of.run.conclusion.is_some());
        let passed = of.run.conclusion == Some(Conclusion::Success)
            && attempt == of.attempt
            && !self.steps.is_empty()
            && self.steps.iter().all(|step| step.conclusion.is_some_and(|it| !it.is_unsuccessful()));
        (is_over && self.status != "completed").then_some(if passed {
            Conclusion::Success
        } else {
            Conclusion::Cancelled
        })
    }

    fn info(&self, of: &RunInfo) -> JobInfo {
        let (run, inferred) = (&of.run, self.inferred_conclusion(of));
        let key = JobKey { source: CiSystem::Actions, workflow: run.workflow.clone(), name: self.name.clone() };
        let conclusion = ending(Some(&self.status), self.conclusion).or(inferred);
        let job = Job {
            conclusion,
            started_at: self.started_at,
            queued_at: self.created_at.filter(|_| !self.steps.is_empty()),
            completed_at: conclusion
                .and(self.completed_at.or(inferred.map(|_| of.updated_at)).or(self.started_at).or(Some(run.at))),
            run: Some(run.id),
            event: run.event.clone(),
            trigger: run.trigger,
            attempt: self.run_attempt,
            runner: self.runner_name.clone(),
            ..Job::new(self.id, run.sha.clone(), key)
        };
        let steps = self.steps.iter().map(|Step { name, conclusion, started_at, completed_at }| JobStep {
            name: name.clone(),
            conclusion: *conclusion,
            started_at: *started_at,
            completed_at: *completed_at,
        });
        let job = job.with_steps(steps.collect());
        let never_started = !matches!(self.status.as_str(), "in_progress" | "completed")
            || self.conclusion == Some(Conclusion::Cancelled);
        JobInfo { job, has_steps: !self.steps.is_empty(), was_left_behind: inferred.is_some(), never_started }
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
    /// Every execution in every attempt, without the copies.
    pub async fn jobs(&self, of: &RunInfo) -> Result<Vec<JobInfo>> {
        let run = &of.run;
        // An ended run is read once, so its answer is not worth keeping.
        let all = self.list_jobs(run.id, "all", if run.conclusion.is_some() { Keep::No } else { Keep::Yes }).await?;
        let mut by_name: HashMap<&str, Vec<&WireJob>> = HashMap::new();
        all.iter().for_each(|job| by_name.entry(&job.name).or_default().push(job));
        let is_copy = |job: &WireJob| by_name[job.name.as_str()].iter().any(|earlier| job.is_copy_of(earlier));
        Ok(all.iter().filter(|job| !is_copy(job)).map(|job| job.info(of)).collect())
    }

    async fn list_jobs(&self, run: i64, filter: &str, keep: Keep) -> Result<Vec<WireJob>> {
        // Large pages of jobs can fail every time; smaller ones then work.
        let list = |size| {
            let url = self.url(&format!("actions/runs/{run}/jobs"), &[("filter", filter), ("per_page", size)]);
            self.counted(url, keep)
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
    pub async fn log(&self, job: JobId) -> Result<Option<SpooledTempFile>> {
        let log = optional(self.download(&format!("actions/jobs/{job}/logs"), MAX_LOG_BYTES).await)?;
        // Every job that ran has printed something.
        Ok(log.and_then(|mut log| {
            (log.read(&mut [0]).is_ok_and(|length| length > 0) && log.rewind().is_ok()).then_some(log)
        }))
    }

    /// Those that have not expired.
    pub async fn artifacts(&self, run: &Run) -> Result<Vec<ArtifactInfo>> {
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
        Ok(self.counted::<WireArtifact>(url, Keep::No).await?.into_iter().filter(|it| !it.expired).map(info).collect())
    }

    /// A zip, or the one file that was uploaded as it is.
    pub async fn artifact(&self, id: i64) -> Result<Option<SpooledTempFile>> {
        optional(self.download(&format!("actions/artifacts/{id}/zip"), MAX_ARTIFACT_BYTES).await)
    }

    pub async fn rerun_failed_jobs(&self, run: i64) -> Result<()> {
        self.put_once(Method::POST, &format!("actions/runs/{run}/rerun-failed-jobs"), json!({})).await.map(drop)
    }

    pub async fn rerun_all(&self, run: i64) -> Result<()> {
        self.put_once(Method::POST, &format!("actions/runs/{run}/rerun"), json!({})).await.map(drop)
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
