//! Re-runs failed jobs, on request or automatically. GitHub re-runs only a run that has ended, and only either one
//! of its jobs or all that failed.

use std::collections::BTreeMap;

use anyhow::Result;

use super::invocation::{Invocation, Rerun, RetryPlan, Stage};
use super::retry_builds;
use crate::github::{self, PullInfo};
use crate::http::optional;
use crate::model::{ActionKind, Class, Gap, JobVerdict, Notice, Reason, Span, State, Status, Trigger};
use crate::query::Judgement;
use crate::report::Reply;
use crate::sync::commands::Command;
use crate::sync::{Collector, Records};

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

fn rerun(judgement: &Judgement, run: i64, jobs: &[&JobVerdict], only: Option<String>) -> Rerun {
    let attempts = judgement.facts.jobs.iter().filter(|job| job.run == Some(run)).map(|job| job.attempt);
    let own = jobs.iter().filter(|it| it.caused_by.is_empty() || jobs.iter().all(|other| !other.caused_by.is_empty()));
    Rerun {
        run,
        attempt: attempts.max().unwrap_or(1),
        jobs: own.map(|it| it.job.key.to_string()).collect(),
        only,
        sent: false,
    }
}

/// It needs no logs, and so waits for no download.
pub async fn begin(c: &Collector, invocation: &Invocation, info: &PullInfo) -> Result<Stage> {
    c.collect_jobs(&info.head).await?;
    c.collect_builds(&info.head).await?;
    c.db_with(invocation, |db, invocation| db.store.watches().mark_due(db.id, invocation.pr)).await?;
    let judgement = invocation.judge_stored(c).await?;
    let reruns: Vec<Rerun> =
        unsuccessful_runs(&judgement).iter().map(|(run, jobs)| rerun(&judgement, *run, jobs, None)).collect();
    let (sha, jobs) = (judgement.facts.sha.clone(), judgement.verdict.jobs);
    let builds = c.db_with(&sha, move |db, sha| retry_builds::plan(db, sha, &jobs, |_| true)).await?;
    Ok(if reruns.is_empty() && builds.is_empty() {
        Stage::Replying(Reply::NothingToRetry)
    } else {
        Stage::Retrying(RetryPlan::new(sha, reruns, builds))
    })
}

/// A run that GitHub refuses is dropped from the plan, and the others go ahead.
pub async fn resume(c: &Collector, invocation: &mut Invocation, mut plan: RetryPlan) -> Result<Stage> {
    // Re-running an old head can cancel the new head's run.
    let info = c.current_pull(invocation.pr).await?;
    let obstacle = match info.pull.closed_at {
        Some(_) => Some(Reply::Closed),
        None => (info.head != plan.sha).then_some(Reply::HeadMoved),
    };
    let mut index = 0;
    while let Some(rerun) = plan.reruns.get(index).cloned() {
        let run = optional(c.api.run(rerun.run).await)?;
        let (ended, moved_on) =
            run.map_or((true, false), |it| (it.run.conclusion.is_some(), it.attempt > rerun.attempt));
        let must_wait = if ended { obstacle.is_some() } else { !rerun.sent };
        if must_wait && !moved_on {
            index += 1;
            continue;
        }
        if ended && !moved_on {
            plan.reruns[index].sent = true;
            invocation.advance(c, Stage::Retrying(plan.clone())).await?;
            if let Some(why) = ask_for(c, &rerun).await? {
                tracing::warn!(repo = %c.repo.name, pr = invocation.pr, run = rerun.run, "GitHub refused a re-run: {why}");
                plan.reruns[index].sent = false;
                plan.refusal.get_or_insert(why);
            }
        }
        let (Rerun { run, attempt, jobs, sent, .. }, sha) = (plan.reruns.remove(index), plan.sha.clone());
        invocation.stage = Stage::Retrying(plan.clone());
        c.db_with(invocation, move |db, invocation| {
            db.store.atomically(|| {
                if sent {
                    invocation.record(db, sha, ActionKind::Retry { run: Some(run), attempt, jobs })?;
                }
                db.store.watches().mark_due(db.id, invocation.pr)?;
                invocation.save(db)
            })
        })
        .await?;
        c.expect_news(&plan.sha);
    }
    if obstacle.is_none() {
        retry_builds::resume(c, invocation, &mut plan).await?;
    }
    Ok(match obstacle {
        _ if plan.reruns.is_empty() && plan.builds.is_empty() => plan
            .refusal
            .map(Reply::GitHubRefused)
            .or(plan.build_refusal)
            .map_or(Stage::Done, |it| invocation.refusal(it)),
        Some(reply) => invocation.refusal(reply),
        None => Stage::Retrying(plan),
    })
}

/// Returns GitHub's reason, if it refuses.
async fn ask_for(c: &Collector, rerun: &Rerun) -> Result<Option<String>> {
    let asked = match &rerun.only {
        Some(name) => c.api.rerun_job(rerun.run, name).await,
        None => c.api.rerun_failed_jobs(rerun.run).await,
    };
    match asked {
        Err(github::Error::Forbidden(why)) if why.says("already running") => Ok(None),
        Err(github::Error::Forbidden(why) | github::Error::Refused(why)) => Ok(Some(why.message)),
        Err(github::Error::NotFound(_)) => Ok(Some("the run no longer exists".to_owned())),
        other => Ok(other.map(|()| None)?),
    }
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
            && !(facts.jobs.iter())
                .any(|other| other.run == it.job.run && other.key == it.job.key && other.attempt < it.job.attempt)
    };
    let order = |key, reruns, builds| {
        if !db.store.commands().contains(db.id, key)?
            && db.store.commands().count_automatic_since(db.id, db.now - Span::HOUR)? < db.config().retry.per_hour
        {
            let stage = Stage::Retrying(RetryPlan::new(facts.sha.clone(), reruns, builds));
            Invocation { key, pr, by: None, at: db.now, command: Command::Retry, stage }.save(db)?;
        }
        anyhow::Ok(())
    };
    let can_rerun = |it: &JobVerdict| deserves(it) && crate::ci::rerun_hint(&it.job.key.source).is_none();
    for build in retry_builds::plan(db, &facts.sha, &verdict.jobs, can_rerun)? {
        if let Some(&(id, _, attempt)) = build.jobs.first() {
            order((-id.0, attempt), Vec::new(), vec![build])?;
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
        order((-run, planned.attempt), vec![planned], Vec::new())?;
    }
    Ok(())
}
