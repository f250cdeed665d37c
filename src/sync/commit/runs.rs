//! Fetches the jobs of workflow runs, in every attempt.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use crate::github::{Annotation, JobInfo, RunInfo, Workflow};
use crate::history::vocabulary::interruption_of;
use crate::model::directives::WorkflowRename;
use crate::model::{Conclusion, Gap, GapCause, Interruption, Job, JobId, Run, Sha, Source, Span, State};
use crate::sanitize::clean_text;
use crate::store::PackedLog;
use crate::sync::concurrency::in_parallel;
use crate::sync::context::SyncContext;
use crate::sync::freshness::{self, OVERLAP};
use crate::sync::records::Records;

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

/// Fetches those of a commit's runs that have moved.
pub async fn fetch_runs(
    c: &SyncContext,
    sha: &Sha,
    mut runs: Vec<RunInfo>,
    refetch: Refetch,
) -> Result<Vec<FetchedRun>> {
    runs.retain(RunInfo::is_of_this_repo);
    let _only_one = c.repository.job_locks.lock(sha).await;
    let (mut runs, known) = c.db_with(sha, move |db, sha| runs_to_fetch(db, sha, runs, refetch)).await?;
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    // A run's own name can be anything that its workflow computes.
    let workflows = list_workflows(c).await?;
    for info in &mut runs {
        if let Some(workflow) = workflows.iter().find(|it| it.id == info.workflow_id) {
            info.run.workflow.clone_from(&workflow.name);
        }
    }
    let fetches: Vec<_> = runs.into_iter().map(|info| fetch_run(c, info, &known, refetch)).collect();
    in_parallel(fetches, || c.width()).await
}

pub async fn list_workflows(c: &SyncContext) -> Result<Arc<[Workflow]>> {
    let list = async {
        let listed: Arc<[Workflow]> = c.api.workflows().await?.into();
        c.db_with(&listed, |db, listed| follow_renames(db, listed)).await.map(|()| listed)
    };
    c.pass.workflows.get((), list).await
}

async fn fetch_run(c: &SyncContext, mut info: RunInfo, known: &Known, refetch: Refetch) -> Result<FetchedRun> {
    let mut listed = match c.read(Source::Runs, c.api.jobs(&info)).await? {
        Ok(listed) => listed,
        Err(gap) => return Ok(FetchedRun { info, has_jobs: true, is_provisional: true, gaps: vec![gap] }),
    };
    // Under a workflow's token, the bot's own check is listed as a job.
    listed.retain(|it| it.has_steps || it.never_started || it.job.name != c.config().check.name);
    let mut gaps = Vec::from_iter(missing_jobs(&info.run, &listed));
    let is_recent = c.now() - info.updated_at < OVERLAP;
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
    let unsuccessful = explain_jobs(c, unsuccessful).await?;
    gaps.extend(unsuccessful.iter().filter_map(|it| it.gap));
    let had_failed: BTreeSet<JobId> = known.values().filter(|job| has_failed(job)).map(|job| job.id).collect();

    // All at once, since a reader would take some of a run's jobs for all of them.
    c.db_with(&info.run, move |db, run| {
        db.store.atomically(|| {
            db.store.jobs().save_run(db.id, run, has_jobs, None)?;
            db.store.jobs().forget_running(db.id, &run.sha, run.id)?;
            others.iter().try_for_each(|it| db.store.jobs().save(db.id, db.repo, &it.job).map(drop))?;
            unsuccessful.iter().try_for_each(|it| save_unsuccessful(db, it, had_failed.contains(&it.job.id)))
        })
    })
    .await?;
    Ok(FetchedRun { info, has_jobs, is_provisional, gaps })
}

async fn explain_jobs(c: &SyncContext, mut jobs: Vec<JobInfo>) -> Result<Vec<Unsuccessful>> {
    // A superseded run cancels all its jobs with one message, which is not worth a request each.
    let is_cancelled = |job: &Job| job.conclusion == Some(Conclusion::Cancelled);
    let mut explained = Vec::new();
    if let Some(index) = jobs.iter().position(|it| is_cancelled(&it.job)) {
        let first = explain_job(c, jobs.remove(index)).await?;
        let is_wholesale = matches!(first.job.interruption, Some(Interruption::FailFast | Interruption::Superseded));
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
    let rest: Vec<_> = jobs.into_iter().map(|info| explain_job(c, info)).collect();
    explained.extend(in_parallel(rest, || c.width()).await?);
    explained.sort_by_key(|it| it.job.id);
    Ok(explained)
}

async fn explain_job(c: &SyncContext, info: JobInfo) -> Result<Unsuccessful> {
    let JobInfo { mut job, has_steps, .. } = info;
    let gap = add_annotations(c, &mut job).await?;
    // A check that a workflow created for its test results has no steps and no log, only a summary.
    let summary = match !has_steps && job.conclusion == Some(Conclusion::Failure) {
        true => c.read(Source::CheckRuns, c.api.check_summary(job.id)).await?.ok(),
        false => None,
    };
    let summary = summary.filter(|summary| !summary.trim().is_empty());
    job.log_is_summary = summary.is_some();
    Ok(Unsuccessful { job, has_steps, summary, gap })
}

pub async fn add_annotations(c: &SyncContext, job: &mut Job) -> Result<Option<Gap>> {
    let text = |it: Annotation| match it.path.as_str() {
        "" | ".github" => it.message,
        path => format!("{path}:{}: error: {}", it.line, it.message),
    };
    Ok(match c.read(Source::CheckRuns, c.api.annotations(job.id)).await? {
        Ok(annotations) => {
            job.annotations = annotations.into_iter().map(text).collect();
            job.interruption = interruption_of(&job.annotations);
            None
        }
        Err(gap) => c.config().github.uses(Source::CheckRuns).then_some(gap),
    })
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

/// If there are any, the commit is behind until they have been fetched.
fn runs_to_fetch(db: &Records, sha: &Sha, runs: Vec<RunInfo>, refetch: Refetch) -> Result<(Vec<RunInfo>, Known)> {
    let mut wanted = Vec::new();
    for info in runs {
        if refetch == Refetch::Annotations || !freshness::has_run(db, &info)? {
            wanted.push(info);
        }
    }
    if wanted.is_empty() {
        return Ok(Default::default());
    }
    freshness::note_partly_fetched(db, sha)?;
    let jobs = db.store.jobs().on(db.id, sha)?.into_iter().map(|stored| stored.job);
    let ended = jobs.filter(|job| job.source.is_actions() && job.conclusion.is_some());
    Ok((wanted, ended.map(|job| (job.id, job)).collect()))
}

fn save_unsuccessful(db: &Records, it: &Unsuccessful, had_failed: bool) -> Result<()> {
    match (db.store.jobs().save(db.id, db.repo, &it.job)?, &it.summary) {
        (Some(id), Some(summary)) => db.store.logs().save(id, &summary_log(summary, &it.job)?),
        (Some(id), None) if !had_failed => db.store.logs().set_awaited(id, it.has_steps && has_failed(&it.job)),
        _ => Ok(()),
    }
}

/// A workflow is its file, so what was stored under a name that it had before moves to its present one.
fn follow_renames(db: &Records, listed: &[Workflow]) -> Result<()> {
    let names: Vec<(String, String)> = listed.iter().map(|it| (it.path.clone(), clean_text(&it.name))).collect();
    if db.store.state().get(db.id, WORKFLOWS_KEY)?.as_ref() == Some(&names) {
        return Ok(());
    }
    db.store.atomically(|| {
        let stored = db.store.workflows().stored_names(db.id)?;
        let present = |path: &String| names.iter().find(|(own, _)| own == path).map(|(_, name)| name);
        let mut renames = BTreeSet::new();
        for (path, old) in &stored {
            // Jobs are stored by name, so those of a name that another listed file has used cannot be told apart.
            let is_shared = stored.iter().any(|(other, name)| name == old && other != path && present(other).is_some());
            renames.extend(present(path).filter(|new| *new != old && !is_shared).map(|new| (old.clone(), new.clone())));
        }
        let noted: Vec<_> = renames.iter().cloned().map(|(from, to)| WorkflowRename { from, to }).collect();
        db.store.workflows().note_renames(
            db.id,
            &noted,
            &Vec::from_iter(names.iter().map(|(_, name)| name.clone())),
        )?;
        db.store.workflows().rename(db.id, &Vec::from_iter(renames))?;
        db.store.state().set(db.id, WORKFLOWS_KEY, &names)
    })
}
