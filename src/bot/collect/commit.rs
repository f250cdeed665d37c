//! Fetches every run, job and attempt on one commit.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;

use super::Collector;
use crate::github::{Annotation, JobInfo, OtherJob, RunInfo};
use crate::model::{AsOf, CiSystem, Conclusion, Job, JobId, Sha, Span, State, cancelled_by_fail_fast};
use crate::store::PackedLog;

pub const ACTIONS: &str = "reading workflow runs";
const CHECKS: &str = "reading checks and annotations";
/// Jobs cancelled within this long of each other were cancelled for one reason.
const ONE_CANCELLATION: Span = Span::MINUTE.times(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// Ask GitHub, which costs no quota if nothing has changed.
    Latest,
    /// What is stored will do, unless it is known to be behind or unfinished.
    Stored,
}

impl Collector<'_> {
    /// Returns whether it asked GitHub. After an error the commit counts as behind.
    pub async fn collect_commit(&self, sha: &Sha, freshness: Freshness) -> Result<bool> {
        let last = self.store.fetches().get(self.id, sha)?.unwrap_or_default();
        let is_whole = last.complete && !last.stale;
        let will_do =
            freshness == Freshness::Stored && is_whole && !self.store.fetches().is_unfinished(self.id, sha)?;
        if will_do || !last.stale && self.fetched.borrow().contains(sha) {
            return Ok(false);
        }
        match self.fetch_commit(sha).await {
            Ok(complete) => self.store.fetches().note_fetched(self.id, sha, self.now(), complete)?,
            Err(error) => {
                // Merely failing to look again at a finished commit leaves nothing behind.
                if !crate::store::is_fault(&error) && (!is_whole || self.store.fetches().is_unfinished(self.id, sha)?) {
                    self.store.fetches().note_stale(self.id, sha)?;
                }
                return Err(error);
            }
        }
        self.fetched.borrow_mut().insert(sha.clone());
        Ok(true)
    }

    async fn fetch_commit(&self, sha: &Sha) -> Result<bool> {
        let runs = self.if_allowed(ACTIONS, self.api.runs_on(sha)).await?;
        let known: HashSet<(CiSystem, JobId)> = (self.store.jobs().on(self.id, sha)?.into_iter())
            .filter_map(|stored| stored.job.conclusion.map(|_| (stored.job.source, stored.job.id)))
            .collect();
        let mut complete = runs.is_some();
        for mut info in runs.unwrap_or_default() {
            // A fork's own pushes are not this repository's history, whatever its branch is called.
            let is_ours = !info.fork || info.is_for_a_pull();
            let unchanged =
                self.store.jobs().run_version(self.id, sha, info.run.id)? == Some((info.attempt, info.updated_at));
            if is_ours && !(unchanged && info.run.conclusion.is_some()) {
                self.store.fetches().note_stale(self.id, sha)?;
                if let Some(name) = self.workflow_names().await?.get(&info.workflow_id) {
                    info.run.workflow.clone_from(name);
                }
                complete &= self.fetch_run(&info, &known).await?;
            }
        }
        self.fetch_other_jobs(sha, &known).await?;
        complete &= self.fetch_logs(sha).await?;
        // Only while it still counts as behind, so that this too is done again after an error or a crash.
        if self.store.fetches().get(self.id, sha)?.is_some_and(|fetch| fetch.stale) {
            for pr in self.store.pulls().with_head(self.id, sha)? {
                if let Some(pull) = self.store.pulls().get(self.id, pr, AsOf::Latest)? {
                    self.note_tested_bases(&pull, sha).await?;
                }
            }
        }
        Ok(complete)
    }

    /// A run's own name can be anything that its workflow computes.
    async fn workflow_names(&self) -> Result<Rc<std::collections::HashMap<i64, String>>> {
        if let Some(names) = self.workflow_names.borrow().clone() {
            return Ok(names);
        }
        let names = Rc::new(self.api.workflow_names().await?);
        self.workflow_names.replace(Some(names.clone()));
        Ok(names)
    }

    async fn fetch_run(&self, info: &RunInfo, known: &HashSet<(CiSystem, JobId)>) -> Result<bool> {
        let (run, store) = (&info.run, self.store);
        let mut listed = self.api.jobs(run).await?;
        // Under a workflow's token, the bot's own check is listed as a job.
        listed.retain(|it| it.has_steps || it.job.name != self.config.check.name);
        let has_jobs = !listed.is_empty() || info.attempt > 1 && run.conclusion.is_none();
        let still_running = listed.iter().any(|it| it.job.conclusion.is_none());
        let new = listed.into_iter().filter(|it| !known.contains(&(CiSystem::Actions, it.job.id)));
        let (unsuccessful, plain): (Vec<_>, Vec<_>) =
            new.partition(|it| it.job.conclusion.is_some_and(Conclusion::is_unsuccessful));

        store.atomically(|| {
            // Until the run's own record is saved below, it counts as unfinished.
            store.jobs().save_run(self.id, &crate::model::Run { conclusion: None, ..run.clone() }, has_jobs, None)?;
            store.jobs().forget_running(self.id, &run.sha, Some(run.id))?;
            plain.iter().try_for_each(|it| store.jobs().save(self.id, &self.repo, &it.job).map(drop))
        })?;
        let mut last_cancelled: Option<Job> = None;
        for info in unsuccessful {
            let job = self.fetch_unsuccessful_job(info, last_cancelled.as_ref()).await?;
            last_cancelled = Some(job).filter(|job| job.conclusion == Some(Conclusion::Cancelled)).or(last_cancelled);
        }
        let complete = self.fetch_artifacts(run).await?;
        let run = crate::model::Run { conclusion: run.conclusion.filter(|_| !still_running), ..run.clone() };
        store.jobs().save_run(self.id, &run, has_jobs, complete.then_some((info.attempt, info.updated_at)))?;
        Ok(complete)
    }

    async fn fetch_unsuccessful_job(&self, info: JobInfo, last_cancelled: Option<&Job>) -> Result<Job> {
        let JobInfo { mut job, has_steps } = info;
        // A superseded run cancels all its jobs with one message, which is not worth a request each.
        let same_cause = last_cancelled.filter(|other| {
            let wholesale = cancelled_by_fail_fast(&other.annotations)
                || other.annotations.iter().any(|it| it.contains("higher priority"));
            let gap = job.completed_at.zip(other.completed_at).map(|(own, other)| (own - other).0.abs());
            wholesale
                && job.conclusion == Some(Conclusion::Cancelled)
                && gap.is_some_and(|gap| gap <= ONE_CANCELLATION.0)
        });
        job.annotations = match same_cause {
            Some(other) => other.annotations.clone(),
            None => self.annotations(job.id).await?,
        };
        // A check that a workflow created for its test results has no steps and no log, only a summary.
        let is_only_a_check = !has_steps && job.conclusion == Some(Conclusion::Failure);
        let summary =
            if is_only_a_check { self.if_allowed(CHECKS, self.api.check_summary(job.id)).await? } else { None };
        let summary = summary.filter(|summary| !summary.trim().is_empty());
        job.log_is_summary = summary.is_some();
        let log_wanted = has_steps && State::of(job.conclusion, &job.annotations) == State::Failed;
        self.store.atomically(|| match (self.store.jobs().save(self.id, &self.repo, &job)?, &summary) {
            (Some(failed_job), Some(summary)) => self.store.logs().save(failed_job, &summary_log(summary, &job)?),
            (Some(failed_job), None) => self.store.logs().set_awaited(failed_job, log_wanted),
            (None, _) => Ok(()),
        })?;
        Ok(job)
    }

    async fn annotations(&self, job: JobId) -> Result<Vec<String>> {
        let text = |it: Annotation| match it.path.as_str() {
            "" | ".github" => it.message,
            path => format!("{path}:{}: error: {}", it.line, it.message),
        };
        Ok(self.if_allowed(CHECKS, self.api.annotations(job)).await?.into_iter().flatten().map(text).collect())
    }

    /// Other CI systems' check runs and commit statuses.
    async fn fetch_other_jobs(&self, sha: &Sha, known: &HashSet<(CiSystem, JobId)>) -> Result<()> {
        let mut jobs = self.if_allowed(CHECKS, self.api.other_checks(sha)).await?.unwrap_or_default();
        jobs.extend(self.if_allowed("reading commit statuses", self.api.statuses(sha)).await?.unwrap_or_default());
        jobs.retain(|other| other.job.name != self.config.check.name);
        // A check run can be changed after it has ended, so the stored ones are compared too.
        let stored: Vec<Job> = self
            .store
            .jobs()
            .on(self.id, sha)?
            .into_iter()
            .map(|it| it.job)
            .filter(|job| !job.source.is_actions())
            .collect();
        let is_stored = |job: &Job| {
            stored.iter().any(|it| (&it.source, it.id, it.conclusion) == (&job.source, job.id, job.conclusion))
        };
        let is_listed = |job: &Job| jobs.iter().any(|it| (&it.job.source, it.job.id) == (&job.source, job.id));
        let vanished = stored.iter().any(|job| job.conclusion.is_none() && !is_listed(job));
        if !vanished && jobs.iter().all(|other| is_stored(&other.job)) {
            return Ok(());
        }
        self.store.fetches().note_stale(self.id, sha)?;
        jobs.retain(|it| it.job.conclusion.is_none() || !is_stored(&it.job));
        for other in jobs.iter_mut().filter(|other| other.job.log_is_summary && other.has_annotations) {
            other.job.annotations = self.annotations(other.job.id).await?;
        }
        self.store.atomically(|| {
            self.store.jobs().forget_running(self.id, sha, None)?;
            for OtherJob { job, summary, .. } in &jobs {
                if job.conclusion.is_none() && known.contains(&(job.source.clone(), job.id)) {
                    self.store.jobs().forget(self.id, job)?;
                }
                if let Some(failed_job) = self.store.jobs().save(self.id, &self.repo, job)? {
                    self.store.logs().save(failed_job, &summary_log(summary, job)?)?;
                }
            }
            Ok(())
        })
    }
}

fn summary_log(summary: &str, job: &Job) -> std::io::Result<PackedLog> {
    PackedLog::pack(format!("{}\n{}", summary.trim_end(), job.annotations.join("\n")).as_bytes())
}
