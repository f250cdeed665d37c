//! Fetches the jobs of workflow runs, in every attempt.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::changes::OVERLAP;
use super::collector::Collector;
use super::records::Records;
use crate::github::{Annotation, JobInfo, RunInfo, Workflow};
use crate::history::vocabulary::interruption_of;
use crate::model::{Conclusion, Gap, GapCause, Interruption, Job, JobId, Run, Sha, Source, Span, State};
use crate::sanitize::clean_text;
use crate::store::PackedLog;
use crate::sync::concurrency::in_parallel;

const WORKFLOWS_KEY: &str = "workflows";
/// Jobs cancelled within this long of each other were cancelled for one reason.
const ONE_CANCELLATION: Span = Span::MINUTE.times(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Refetch {
    Changed,
    /// Every run, for the annotations that could not be read before.
    Annotations,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Artifacts {
    All,
    /// For a run that nobody will be shown.
    OnlyForReports,
}

/// A run whose jobs have been saved, and whose logs and artifacts are still to come.
pub struct FetchedRun {
    pub info: RunInfo,
    pub has_jobs: bool,
    /// Its jobs may yet be listed otherwise, though the run itself will not change.
    pub is_provisional: bool,
    pub gaps: Vec<Gap>,
}

/// A job that ended badly, with all that is fetched before it is saved.
struct Unsuccessful {
    job: Job,
    has_steps: bool,
    summary: Option<String>,
    gap: Option<Gap>,
}

/// The stored Actions jobs of a commit that have ended.
type Known = HashMap<JobId, Job>;

impl Collector {
    /// Fetches those of a commit's runs that have moved.
    pub(super) async fn fetch_runs(
        &self,
        sha: &Sha,
        mut runs: Vec<RunInfo>,
        refetch: Refetch,
    ) -> Result<Vec<FetchedRun>> {
        runs.retain(RunInfo::is_of_this_repo);
        let _only_one = self.repository.job_locks.lock(sha).await;
        let (mut runs, known) = self.db_with(sha, move |db, sha| db.runs_to_fetch(sha, runs, refetch)).await?;
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        // A run's own name can be anything that its workflow computes.
        let workflows = self.workflows().await?;
        for info in &mut runs {
            if let Some(workflow) = workflows.iter().find(|it| it.id == info.workflow_id) {
                info.run.workflow.clone_from(&workflow.name);
            }
        }
        let fetches: Vec<_> = runs.into_iter().map(|info| self.fetch_run(info, &known, refetch)).collect();
        in_parallel(fetches, || self.width()).await
    }

    pub async fn workflows(&self) -> Result<Arc<[Workflow]>> {
        let list = async {
            let listed: Arc<[Workflow]> = self.api.workflows().await?.into();
            self.db_with(&listed, |db, listed| db.follow_renames(listed)).await.map(|()| listed)
        };
        self.fetched.workflows.get((), list).await
    }

    async fn fetch_run(&self, mut info: RunInfo, known: &Known, refetch: Refetch) -> Result<FetchedRun> {
        let mut listed = match self.read(Source::Runs, self.api.jobs(&info)).await? {
            Ok(listed) => listed,
            Err(gap) => return Ok(FetchedRun { info, has_jobs: true, is_provisional: true, gaps: vec![gap] }),
        };
        // Under a workflow's token, the bot's own check is listed as a job.
        listed.retain(|it| it.has_steps || it.never_started || it.job.name != self.config().check.name);
        let mut gaps = Vec::from_iter(missing_jobs(&info.run, &listed));
        let is_recent = self.now() - info.updated_at < OVERLAP;
        let is_provisional = !gaps.is_empty() || (is_recent && listed.iter().any(|it| it.was_left_behind));
        let has_jobs = !listed.is_empty() || (info.attempt > 1 && info.run.conclusion.is_none());
        if listed.iter().any(|it| it.job.conclusion.is_none()) {
            info.run.conclusion = None;
        }
        let (mut unsuccessful, mut others): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| it.job.conclusion.is_some_and(Conclusion::is_unsuccessful));
        let is_new = |it: &JobInfo| known.get(&it.job.id).is_none_or(|old| old.conclusion != it.job.conclusion);
        others.retain(is_new);
        unsuccessful.retain(|it| refetch == Refetch::Annotations || is_new(it));
        let unsuccessful = self.explain_jobs(unsuccessful).await?;
        gaps.extend(unsuccessful.iter().filter_map(|it| it.gap));
        let had_failed: BTreeSet<JobId> = known.values().filter(|job| has_failed(job)).map(|job| job.id).collect();

        // All at once, since a reader would take some of a run's jobs for all of them.
        self.db_with(&info.run, move |db, run| {
            db.store.atomically(|| {
                db.store.jobs().save_run(db.id, run, has_jobs, None)?;
                db.store.jobs().forget_running(db.id, &run.sha, run.id)?;
                others.iter().try_for_each(|it| db.store.jobs().save(db.id, db.repo, &it.job).map(drop))?;
                unsuccessful.iter().try_for_each(|it| db.save_unsuccessful(it, had_failed.contains(&it.job.id)))
            })
        })
        .await?;
        Ok(FetchedRun { info, has_jobs, is_provisional, gaps })
    }

    async fn explain_jobs(&self, mut jobs: Vec<JobInfo>) -> Result<Vec<Unsuccessful>> {
        // A superseded run cancels all its jobs with one message, which is not worth a request each.
        let is_cancelled = |job: &Job| job.conclusion == Some(Conclusion::Cancelled);
        let mut explained = Vec::new();
        if let Some(index) = jobs.iter().position(|it| is_cancelled(&it.job)) {
            let first = self.explain_job(jobs.remove(index)).await?;
            let is_wholesale =
                matches!(first.job.interruption, Some(Interruption::FailFast | Interruption::Superseded));
            let has_same_cause = |it: &mut JobInfo| {
                let apart = it.job.completed_at.zip(first.job.completed_at).map(|(own, other)| (own - other).0.abs());
                is_wholesale && is_cancelled(&it.job) && apart.is_some_and(|apart| apart <= ONE_CANCELLATION.0)
            };
            explained.extend(jobs.extract_if(.., has_same_cause).map(|it| Unsuccessful {
                job: Job { annotations: first.job.annotations.clone(), interruption: first.job.interruption, ..it.job },
                has_steps: it.has_steps,
                summary: None,
                gap: None,
            }));
            explained.push(first);
        }
        let rest: Vec<_> = jobs.into_iter().map(|info| self.explain_job(info)).collect();
        explained.extend(in_parallel(rest, || self.width()).await?);
        explained.sort_by_key(|it| it.job.id);
        Ok(explained)
    }

    async fn explain_job(&self, info: JobInfo) -> Result<Unsuccessful> {
        let JobInfo { mut job, has_steps, .. } = info;
        let gap = self.add_annotations(&mut job).await?;
        // A check that a workflow created for its test results has no steps and no log, only a summary.
        let summary = match !has_steps && job.conclusion == Some(Conclusion::Failure) {
            true => self.read(Source::CheckRuns, self.api.check_summary(job.id)).await?.ok(),
            false => None,
        };
        let summary = summary.filter(|summary| !summary.trim().is_empty());
        job.log_is_summary = summary.is_some();
        Ok(Unsuccessful { job, has_steps, summary, gap })
    }

    pub(super) async fn add_annotations(&self, job: &mut Job) -> Result<Option<Gap>> {
        let text = |it: Annotation| match it.path.as_str() {
            "" | ".github" => it.message,
            path => format!("{path}:{}: error: {}", it.line, it.message),
        };
        Ok(match self.read(Source::CheckRuns, self.api.annotations(job.id)).await? {
            Ok(annotations) => {
                job.annotations = annotations.into_iter().map(text).collect();
                job.interruption = interruption_of(&job.annotations);
                None
            }
            Err(gap) => self.config().github.uses(Source::CheckRuns).then_some(gap),
        })
    }
}

/// A run that passed had jobs, and one that failed with jobs had one that did not pass.
fn missing_jobs(run: &Run, listed: &[JobInfo]) -> Option<Gap> {
    let all_passed = listed.iter().all(|it| it.job.conclusion.is_some_and(|it| !it.is_unsuccessful()));
    let contradicts = match run.conclusion? {
        Conclusion::Success => listed.is_empty(),
        Conclusion::Failure => !listed.is_empty() && all_passed,
        _ => false,
    };
    contradicts.then_some(Gap { source: Source::Runs, cause: GapCause::CutShort })
}

pub(super) fn has_failed(job: &Job) -> bool {
    job.state() == State::Failed
}

pub(super) fn summary_log(summary: &str, job: &Job) -> std::io::Result<PackedLog> {
    PackedLog::pack(format!("{}\n{}", summary.trim_end(), job.annotations.join("\n")).as_bytes())
}

impl Records<'_> {
    /// If there are any, the commit is behind until they have been fetched.
    fn runs_to_fetch(&self, sha: &Sha, runs: Vec<RunInfo>, refetch: Refetch) -> Result<(Vec<RunInfo>, Known)> {
        let mut wanted = Vec::new();
        for info in runs {
            if refetch == Refetch::Annotations || !self.has_run(&info)? {
                wanted.push(info);
            }
        }
        if wanted.is_empty() {
            return Ok(Default::default());
        }
        self.store.fetches().note_stale(self.id, sha)?;
        let jobs = self.store.jobs().on(self.id, sha)?.into_iter().map(|stored| stored.job);
        let ended = jobs.filter(|job| job.source.is_actions() && job.conclusion.is_some());
        Ok((wanted, ended.map(|job| (job.id, job)).collect()))
    }

    fn save_unsuccessful(&self, it: &Unsuccessful, had_failed: bool) -> Result<()> {
        match (self.store.jobs().save(self.id, self.repo, &it.job)?, &it.summary) {
            (Some(id), Some(summary)) => self.store.logs().save(id, &summary_log(summary, &it.job)?),
            (Some(id), None) if !had_failed => self.store.logs().set_awaited(id, it.has_steps && has_failed(&it.job)),
            _ => Ok(()),
        }
    }

    /// A workflow is its file, so what was stored under a name that it had before moves to its present one.
    fn follow_renames(&self, listed: &[Workflow]) -> Result<()> {
        let names: Vec<(String, String)> = listed.iter().map(|it| (it.path.clone(), clean_text(&it.name))).collect();
        if self.store.state().get(self.id, WORKFLOWS_KEY)?.as_ref() == Some(&names) {
            return Ok(());
        }
        self.store.atomically(|| {
            let stored = self.store.workflows().stored_names(self.id)?;
            let present = |path: &String| names.iter().find(|(own, _)| own == path).map(|(_, name)| name);
            let mut renames = BTreeSet::new();
            for (path, old) in &stored {
                // Jobs are stored by name, so those of a name that another listed file has used cannot be told apart.
                let is_shared =
                    stored.iter().any(|(other, name)| name == old && other != path && present(other).is_some());
                renames.extend(
                    present(path).filter(|new| *new != old && !is_shared).map(|new| (old.clone(), new.clone())),
                );
            }
            self.store.workflows().rename(self.id, &Vec::from_iter(renames))?;
            self.store.state().set(self.id, WORKFLOWS_KEY, &names)
        })
    }
}
