//! Re-runs failed jobs, on request or automatically. GitHub re-runs only a run that has ended, and only either one
//! of its jobs or all that failed.

use std::collections::BTreeMap;

use anyhow::Result;

use super::invocation::{Invocation, PlannedRerun, RerunProgress, RetryPlan, RunRerun, Stage};
use super::rerun_builds;
use crate::github::{self, PullInfo};
use crate::http::optional;
use crate::model::{Class, Gap, JobVerdict, Notice, Reason, Span, State, Status, Trigger};
use crate::query::Judgement;
use crate::report::Reply;
use crate::sync::commands::Command;
use crate::sync::{self, Records, SyncContext};

/// The failed and cancelled GitHub Actions jobs of each run. A run without jobs cannot be re-run.
fn unsuccessful_runs(judgement: &Judgement) -> BTreeMap<i64, Vec<&JobVerdict>> {
    let mut runs: BTreeMap<i64, Vec<&JobVerdict>> = BTreeMap::new();
    for verdict in judgement.verdict.jobs.iter().filter(|it| matches!(it.job.state, State::Failed | State::Cancelled)) {
        let is_a_job =
            verdict.job.key.source.is_actions() && judgement.facts.jobs.iter().any(|job| job.id == verdict.job.id);
        if let Some(run) = verdict.job.run.filter(|_| is_a_job) {
            runs.entry(run).or_default().push(verdict);
        }
    }
    runs
}

fn rerun(judgement: &Judgement, run: i64, jobs: &[&JobVerdict], only: Option<String>) -> RunRerun {
    let attempts = judgement.facts.jobs.iter().filter(|job| job.run == Some(run)).map(|job| job.attempt);
    let own = jobs.iter().filter(|it| it.caused_by.is_empty() || jobs.iter().all(|other| !other.caused_by.is_empty()));
    RunRerun {
        run,
        attempt: attempts.max().unwrap_or(1),
        jobs: own.map(|it| it.job.key.to_string()).collect(),
        only,
        sent: false,
    }
}

/// It needs no logs, and so waits for no download.
pub async fn begin(c: &SyncContext, invocation: &Invocation, info: &PullInfo) -> Result<Stage> {
    sync::collect_jobs(c, &info.head).await?;
    sync::collect_builds(c, &info.head).await?;
    c.db_with(invocation, |db, invocation| db.store.watches().mark_due(db.id, invocation.pr)).await?;
    let judgement = invocation.judge_stored(c).await?;
    let runs = unsuccessful_runs(&judgement).into_iter().map(|(run, jobs)| rerun(&judgement, run, &jobs, None));
    let mut reruns: Vec<PlannedRerun> = runs.map(PlannedRerun::Run).collect();
    let (sha, jobs) = (judgement.facts.sha.clone(), judgement.verdict.jobs);
    let builds = c.db_with(&sha, move |db, sha| rerun_builds::plan(db, sha, &jobs, |_| true)).await?;
    reruns.extend(builds.into_iter().map(PlannedRerun::Build));
    Ok(if reruns.is_empty() {
        Stage::Replying(Reply::NothingToRetry)
    } else {
        Stage::Retrying(RetryPlan { sha, reruns, refusal: None })
    })
}

/// A re-run that is refused is dropped from the plan, and the others go ahead.
pub async fn resume(c: &SyncContext, invocation: &mut Invocation, mut plan: RetryPlan) -> Result<Stage> {
    // Re-running an old head can cancel the new head's run.
    let (pr, info) = (invocation.pr, sync::current_pull(c, invocation.pr).await?);
    let obstacle = match info.pull.closed_at {
        Some(_) => Some(Reply::Closed),
        None => (info.head != plan.sha).then_some(Reply::HeadMoved),
    };
    let mut index = 0;
    while let Some(rerun) = plan.reruns.get(index).cloned() {
        let mut marked = plan.clone();
        marked.reruns[index].mark_sent();
        let before_sending = invocation.advance(c, Stage::Retrying(marked));
        let progress = match &rerun {
            PlannedRerun::Run(run) => ask_github(c, run, obstacle.is_none(), before_sending).await?,
            PlannedRerun::Build(build) if obstacle.is_none() || build.sent => {
                rerun_builds::ask(c, (pr, &plan.sha), build, before_sending).await?
            }
            PlannedRerun::Build(_) => {
                drop(before_sending);
                RerunProgress::Waiting
            }
        };
        let mut actions = Vec::new();
        match progress {
            RerunProgress::Waiting if matches!(&invocation.stage, Stage::Retrying(saved) if *saved == plan) => {
                index += 1;
                continue;
            }
            RerunProgress::Waiting => index += 1,
            RerunProgress::Started => actions = plan.reruns.remove(index).actions(),
            RerunProgress::Needless => drop(plan.reruns.remove(index)),
            RerunProgress::Refused(reply) => {
                tracing::warn!(repo = %c.repo.name, pr, "a re-run was refused: {reply:?}");
                plan.reruns.remove(index);
                plan.refusal.get_or_insert(reply);
            }
        }
        invocation.stage = Stage::Retrying(plan.clone());
        let sha = plan.sha.clone();
        c.db_with(invocation, move |db, invocation| {
            db.store.atomically(|| {
                actions.into_iter().try_for_each(|action| invocation.record(db, sha.clone(), action))?;
                db.store.watches().mark_due(db.id, pr)?;
                invocation.save(db)
            })
        })
        .await?;
        c.fetched.expect_news(&plan.sha);
    }
    Ok(match obstacle {
        _ if plan.reruns.is_empty() => plan.refusal.map_or(Stage::Done, |it| invocation.refusal(it)),
        Some(reply) => invocation.refusal(reply),
        None => Stage::Retrying(plan),
    })
}

/// The run itself shows whether an earlier request arrived, so a lost one is sent again.
async fn ask_github(
    c: &SyncContext,
    rerun: &RunRerun,
    may_start: bool,
    before_sending: impl Future<Output = Result<()>>,
) -> Result<RerunProgress> {
    let run = optional(c.api.run(rerun.run).await)?;
    let (ended, moved_on) = run.map_or((true, false), |it| (it.run.conclusion.is_some(), it.attempt > rerun.attempt));
    match (moved_on, ended) {
        (true, _) | (_, false) if rerun.sent => return Ok(RerunProgress::Started),
        (true, _) => return Ok(RerunProgress::Needless),
        (false, true) if may_start => before_sending.await?,
        _ => return Ok(RerunProgress::Waiting),
    }
    let asked = match &rerun.only {
        Some(name) => c.api.rerun_job(rerun.run, name).await,
        None => c.api.rerun_failed_jobs(rerun.run).await,
    };
    let why = match asked {
        Err(github::Error::Forbidden(why)) if why.says("already running") => return Ok(RerunProgress::Started),
        Err(github::Error::Forbidden(why) | github::Error::Refused(why)) => why.message,
        Err(github::Error::NotFound(_)) => "the run no longer exists".to_owned(),
        other => return Ok(other.map(|()| RerunProgress::Started)?),
    };
    Ok(RerunProgress::Refused(Reply::GitHubRefused(why)))
}

/// Stores the automatic retries that a verdict calls for.
pub fn plan_retries(db: &Records, judgement: &Judgement) -> Result<()> {
    let (facts, verdict) = (&judgement.facts, &judgement.verdict);
    let Some(pr) =
        facts.change.as_ref().map(|change| change.pull.number).filter(|_| db.config().retry.auto && db.config().post)
    else {
        return Ok(());
    };
    let in_an_outage = verdict.notices.iter().any(|notice| matches!(notice, Notice::Incident { .. }))
        || verdict
            .jobs
            .iter()
            .flat_map(|job| &job.failures)
            .any(|(_, reason)| matches!(reason, Reason::Outage | Reason::Incident));
    if verdict.status == Status::Real || in_an_outage || facts.completeness.gaps().iter().any(Gap::is_temporary) {
        return Ok(());
    }
    // Whoever re-ran it before, and whether or not the database remembers, a job gets one second chance.
    let deserves = |it: &JobVerdict| {
        (matches!(it.class, Some(Class::Infra | Class::Flaky)) || it.reason == Some(Reason::UnsteadyJob))
            && !it.has_inherited_failure()
            && !(facts.jobs.iter())
                .any(|other| other.run == it.job.run && other.key == it.job.key && other.attempt < it.job.attempt)
    };
    let order = |key, rerun| {
        if !db.store.commands().contains(db.id, key)?
            && db.store.commands().count_automatic_since(db.id, db.now - Span::HOUR)? < db.config().retry.per_hour
        {
            let stage = Stage::Retrying(RetryPlan { sha: facts.sha.clone(), reruns: vec![rerun], refusal: None });
            Invocation { key, pr, by: None, at: db.now, command: Command::Retry, stage }.save(db)?;
        }
        anyhow::Ok(())
    };
    let can_rerun = |it: &JobVerdict| deserves(it) && crate::ci::rerun_hint(&it.job.key.source).is_none();
    for build in rerun_builds::plan(db, &facts.sha, &verdict.jobs, can_rerun)? {
        if let Some(&(id, _, attempt)) = build.jobs.first() {
            order((-id.0, attempt), PlannedRerun::Build(build))?;
        }
    }
    for (run, jobs) in unsuccessful_runs(judgement) {
        let is_running = facts.runs.iter().any(|it| it.id == run)
            || verdict.jobs.iter().any(|it| it.job.run == Some(run) && it.job.state == State::Pending);
        // A dispatched run may deploy with its inputs, and GitHub's own dynamic ones refuse to run again.
        if jobs.iter().any(|it| it.job.trigger == Trigger::OnDemand) {
            continue;
        }
        let own: Vec<&JobVerdict> = jobs.iter().copied().filter(|it| it.caused_by.is_empty()).collect();
        let Some(first) = own.iter().find(|it| deserves(it)).filter(|_| !is_running) else { continue };
        let planned = match own.iter().all(|it| deserves(it)) {
            true => rerun(judgement, run, &own, None),
            false => rerun(judgement, run, &[first], Some(first.job.key.name.clone())),
        };
        order((-run, planned.attempt), PlannedRerun::Run(planned))?;
    }
    Ok(())
}
