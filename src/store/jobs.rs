//! Workflow runs, their jobs and their artifacts. Every write can be repeated without changing anything.

use anyhow::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::columns::{FailedJobId, JobKeyId, Json, RepoId, ShaId, TRIGGER};
use super::db::Db;
use super::runs::Runs;
use crate::model::{Artifact, Conclusion, Interruption, Job, JobId, JobKey, JobStep, Repo, Run, Sha, State, Time};
use crate::sanitize::clean_text;

/// The fields of a job that are kept only if it ended badly.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<JobStep>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped_checks: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub log_is_summary: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_error: Option<String>,
}

pub(super) const RUN_COLUMNS: &str =
    "r.id, (SELECT sha FROM shas WHERE id = r.sha), r.workflow, r.conclusion, r.at, r.path, r.event, r.trigger";

pub(super) fn read_run(row: &Row) -> rusqlite::Result<Run> {
    let (id, sha, workflow) = (row.get(0)?, row.get(1)?, row.get(2)?);
    let (event, trigger) = (row.get(6)?, row.get(7)?);
    Ok(Run { id, sha, workflow, conclusion: row.get(3)?, at: row.get(4)?, path: row.get(5)?, event, trigger })
}

pub struct StoredJob {
    pub job: Job,
    pub failed_job: Option<FailedJobId>,
}

/// A job that ended badly.
pub struct FailedJobRow {
    pub id: FailedJobId,
    pub job: JobId,
    pub key: JobKey,
    pub has_log: bool,
}

pub struct Jobs<'a>(pub(super) &'a Db);

impl Jobs<'_> {
    /// `version` is the attempt and the time of the last change, by which the collector sees that a run has moved.
    pub fn save_run(&self, repo: RepoId, run: &Run, has_jobs: bool, version: Option<(u32, Time)>) -> Result<()> {
        let (sha, (attempt, updated_at)) = (self.0.intern(repo, &run.sha)?, version.unzip());
        let workflow = clean_text(&run.workflow);
        let row = params![
            sha,
            run.id,
            workflow,
            run.event,
            run.path,
            run.conclusion,
            run.at,
            has_jobs,
            attempt,
            updated_at,
            run.trigger
        ];
        self.0.run("REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    /// The attempt and time of change at which an ended run was last fetched whole.
    pub fn run_version(&self, repo: RepoId, sha: &Sha, run: i64) -> Result<Option<(u32, Time)>> {
        let sql = "SELECT attempt, updated_at FROM runs WHERE sha = ? AND id = ? AND updated_at IS NOT NULL AND conclusion IS NOT NULL";
        self.0.one(sql, params![self.0.sha_id(repo, sha)?, run], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Returns the job's row in `failed_jobs` if it ended badly. A job that has ended never goes back to running.
    pub fn save(&self, repo: RepoId, site: &Repo, job: &Job) -> Result<Option<FailedJobId>> {
        let sha = self.0.intern(repo, &job.sha)?;
        let completed_at = job.conclusion.map(|_| job.completed_at.or(job.started_at).unwrap_or_default());
        let key = self.0.intern_job_key(repo, &job.key(), completed_at.or(job.started_at).unwrap_or_default())?;
        let failed_job = match completed_at.filter(|_| job.conclusion.is_some_and(Conclusion::is_unsuccessful)) {
            Some(at) => self.save_failed_job(repo, (sha, key), at, job)?,
            None => None,
        };
        let derived = job.run.filter(|_| job.source.is_actions()).map(|run| site.job_url(run, job.id));
        let url = job.url.as_deref().filter(|url| Some(*url) != derived.as_deref()).map(clean_text);
        let event = job.event.as_deref().map(|name| self.0.intern_event(name, job.trigger)).transpose()?;
        let base = self.0.intern_known(repo, job.base.as_ref())?;
        let reported_as: Vec<String> = job.reported_as.iter().map(|name| clean_text(name)).collect();
        self.0.run(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15) ON CONFLICT DO UPDATE
            SET run = ?4, event = ?5, attempt = ?6, conclusion = ?7, started_at = ?8, completed_at = ?9, runner = ?10,
                url = ?11, base = coalesce(?12, base), failed_job = ?13, reported_as = ?14, waited = coalesce(?15, waited)
            WHERE ?7 IS NOT NULL OR conclusion IS NULL",
            params![
                sha,
                key,
                job.id,
                job.run,
                event,
                job.attempt,
                job.conclusion,
                job.started_at,
                completed_at,
                job.runner,
                url,
                base,
                failed_job,
                Some(&reported_as).filter(|names| !names.is_empty()).map(Json),
                job.started_at.zip(job.queued_at).map(|(started, queued)| (started - queued).0)
            ],
        )?;
        if failed_job.is_none() && completed_at.is_some() {
            self.0
                .run("DELETE FROM failed_jobs WHERE sha = ? AND job_key = ? AND job = ?", params![sha, key, job.id])?;
        }
        self.0.unsettle(sha)?;
        Ok(failed_job)
    }

    fn save_failed_job(
        &self,
        repo: RepoId,
        (sha, key): (ShaId, JobKeyId),
        at: Time,
        job: &Job,
    ) -> Result<Option<FailedJobId>> {
        let details = Details {
            failed_step: job.failed_step.as_deref().map(clean_text),
            annotations: job.annotations.iter().map(|text| clean_text(text)).collect(),
            steps: job.steps.iter().map(|step| JobStep { name: clean_text(&step.name), ..step.clone() }).collect(),
            skipped_checks: job.skipped_checks,
            log_is_summary: job.log_is_summary,
            log_error: job.log_error.as_deref().map(clean_text),
        };
        let timed_out = (job.conclusion == Some(Conclusion::TimedOut)).then_some(Interruption::TimedOut);
        self.0.value(
            "INSERT INTO failed_jobs (repo, sha, job_key, job, at, failed, details, interruption)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
            ON CONFLICT DO UPDATE SET scanner = iif(at = ?5 AND details = ?7, scanner, NULL), at = ?5, failed = ?6,
                details = ?7, interruption = ?8
            RETURNING id",
            params![
                repo,
                sha,
                key,
                job.id,
                at,
                job.state() == State::Failed,
                Json(details),
                job.interruption.or(timed_out)
            ],
        )
    }

    /// A job that waits can be renamed, or vanish, when it starts.
    pub fn forget_running(&self, repo: RepoId, sha: &Sha, run: i64) -> Result<()> {
        let sql = "DELETE FROM jobs WHERE sha = ? AND run = ? AND conclusion IS NULL
            AND (SELECT source FROM job_keys WHERE id = job_key) = ''";
        self.0.run(sql, params![self.0.sha_id(repo, sha)?, run]).map(drop)
    }

    /// For a check run that had ended and has been started again under its old id.
    pub fn forget(&self, repo: RepoId, job: &Job) -> Result<()> {
        let (sha, key) = (self.0.sha_id(repo, &job.sha)?, self.0.job_key_id(repo, &job.key())?);
        sha.into_iter().try_for_each(|sha| Runs(self.0).forget_weeks_of(sha))?;
        self.0.run("DELETE FROM failed_jobs WHERE sha = ? AND job_key = ? AND job = ?", params![sha, key, job.id])?;
        self.0.run("DELETE FROM jobs WHERE sha = ? AND job_key = ? AND id = ?", params![sha, key, job.id]).map(drop)
    }

    /// Every execution on a commit, as it was saved.
    pub fn on(&self, repo: RepoId, sha: &Sha) -> Result<Vec<StoredJob>> {
        self.0.sha_id(repo, sha)?.map_or(Ok(Vec::new()), |sha| self.stored_jobs(sha, None))
    }

    pub(super) fn stored_jobs(&self, sha: ShaId, key: Option<JobKeyId>) -> Result<Vec<StoredJob>> {
        let sql = format!("SELECT j.id, s.sha, l.source, l.workflow, l.name, j.run, (SELECT name FROM events WHERE id = j.event),
                j.attempt, j.conclusion, j.started_at, j.completed_at, j.runner, j.url,
                (SELECT sha FROM shas WHERE id = j.base), j.failed_job, t.details, j.reported_as, {TRIGGER},
                t.interruption, j.started_at - j.waited
            FROM jobs j JOIN shas s ON s.id = j.sha JOIN job_keys l ON l.id = j.job_key LEFT JOIN failed_jobs t ON t.id = j.failed_job
            WHERE j.sha = ? AND j.job_key BETWEEN ? AND ?");
        let (first, last) = key.map_or((i64::MIN, i64::MAX), |key| (key.0, key.0));
        self.0.all(&sql, params![sha, first, last], |row| {
            let details = row.get::<_, Option<Json<Details>>>(15)?.map(|Json(details)| details).unwrap_or_default();
            let job = Job {
                id: row.get(0)?,
                sha: row.get(1)?,
                source: row.get(2)?,
                workflow: row.get(3)?,
                name: row.get(4)?,
                run: row.get(5)?,
                event: row.get(6)?,
                trigger: row.get(17)?,
                interruption: row.get(18)?,
                attempt: row.get(7)?,
                conclusion: row.get(8)?,
                started_at: row.get(9)?,
                queued_at: row.get(19)?,
                completed_at: row.get(10)?,
                runner: row.get(11)?,
                url: row.get(12)?,
                base: row.get(13)?,
                failed_step: details.failed_step,
                steps: details.steps,
                skipped_checks: details.skipped_checks,
                annotations: details.annotations,
                log_is_summary: details.log_is_summary,
                log_error: details.log_error,
                reported_as: row.get::<_, Option<Json<_>>>(16)?.map(|Json(names)| names).unwrap_or_default(),
            };
            Ok(StoredJob { job, failed_job: row.get(14)? })
        })
    }

    pub fn unsuccessful_on(&self, repo: RepoId, sha: &Sha) -> Result<Vec<FailedJobRow>> {
        let sql =
            "SELECT t.id, t.job, l.source, l.workflow, l.name, EXISTS (SELECT 1 FROM logs WHERE failed_job = t.id)
            FROM failed_jobs t CROSS JOIN job_keys l ON l.id = t.job_key WHERE t.sha = ?";
        self.0.all(sql, [self.0.sha_id(repo, sha)?], |row| {
            let key = JobKey { source: row.get(2)?, workflow: row.get(3)?, name: row.get(4)? };
            Ok(FailedJobRow { id: row.get(0)?, job: row.get(1)?, key, has_log: row.get(5)? })
        })
    }

    /// When runs and jobs on a commit first began, and when one last began or ended.
    pub fn activity(&self, repo: RepoId, sha: &Sha) -> Result<Option<(Time, Time)>> {
        let sql = "SELECT min(first), max(last) FROM (
            SELECT coalesce(started_at, completed_at) AS first, coalesce(completed_at, started_at) AS last FROM jobs WHERE sha = ?1
            UNION ALL SELECT at, coalesce(updated_at, at) FROM runs WHERE sha = ?1)";
        let span = self.0.one(sql, [self.0.sha_id(repo, sha)?], |row| Ok(Option::zip(row.get(0)?, row.get(1)?)))?;
        Ok(span.flatten())
    }

    /// How often a job passed or failed. For roll-ups, too.
    pub fn count_runs(&self, repo: RepoId, key: &JobKey, from: Time, until: Time) -> Result<usize> {
        let sql =
            "SELECT count(*) FROM jobs WHERE job_key = ? AND completed_at BETWEEN ? AND ? AND conclusion IN (?, ?, ?)";
        let (passed, failed, timed_out) = (Conclusion::Success, Conclusion::Failure, Conclusion::TimedOut);
        let args = params![self.0.job_key_id(repo, key)?, from, until, passed, failed, timed_out];
        Ok(self.0.value::<u32>(sql, args)?.unwrap_or(0) as usize)
    }

    pub fn count_passes(&self, repo: RepoId, key: &JobKey, from: Time, until: Time) -> Result<usize> {
        let sql = "SELECT count(*) FROM jobs WHERE job_key = ? AND completed_at BETWEEN ? AND ? AND conclusion = ?";
        let args = params![self.0.job_key_id(repo, key)?, from, until, Conclusion::Success];
        Ok(self.0.value::<u32>(sql, args)?.unwrap_or(0) as usize)
    }

    pub fn save_artifact(&self, repo: RepoId, artifact: &Artifact) -> Result<()> {
        let sha = self.0.intern(repo, &artifact.sha)?;
        let row = params![sha, artifact.id, artifact.run, clean_text(&artifact.name), artifact.bytes];
        self.0.run("REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn artifacts(&self, repo: RepoId, sha: &Sha) -> Result<Vec<Artifact>> {
        self.0.sha_id(repo, sha)?.map_or(Ok(Vec::new()), |sha| self.artifacts_on(sha))
    }

    pub(super) fn artifacts_on(&self, sha: ShaId) -> Result<Vec<Artifact>> {
        let sql = "SELECT a.id, s.sha, run, name, bytes FROM artifacts a JOIN shas s ON s.id = a.sha WHERE a.sha = ?";
        self.0.all(sql, [sha], |row| {
            Ok(Artifact { id: row.get(0)?, sha: row.get(1)?, run: row.get(2)?, name: row.get(3)?, bytes: row.get(4)? })
        })
    }
}
