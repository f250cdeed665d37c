//! Re-runs failed jobs, on request or automatically. GitHub re-runs only a run that has ended, and only either one
//! of its jobs or all that failed.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Collector, Command, Invocation, Stage, current_pull, judge_afresh};
use crate::github::{self, PullInfo};
use crate::model::{ActionKind, Class, JobVerdict, Notice, Reason, Sha, Span, State, Status};
use crate::query::Judgement;
use crate::report::Reply;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    sha: Sha,
    reruns: Vec<Rerun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rerun {
    run: i64,
    /// The attempt that failed. Once the run is past it, it has been re-run.
    attempt: u32,
    /// As `workflow / name`.
    jobs: Vec<String>,
    /// The name of the one job to re-run, where others that failed must not be.
    only: Option<String>,
    /// A request may have reached GitHub.
    sent: bool,
}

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

pub async fn begin(c: &Collector<'_>, info: &PullInfo) -> Result<Stage> {
    let judgement = judge_afresh(c, info.pull.number).await?;
    let reruns: Vec<Rerun> =
        unsuccessful_runs(&judgement).iter().map(|(run, jobs)| rerun(&judgement, *run, jobs, None)).collect();
    Ok(if reruns.is_empty() {
        Stage::Replying(Reply::NothingToRetry)
    } else {
        Stage::Retrying(Plan { sha: judgement.facts.sha, reruns })
    })
}

pub async fn resume(c: &Collector<'_>, invocation: &mut Invocation, mut plan: Plan) -> Result<Stage> {
    // Re-running an old head can cancel the new head's run.
    let info = current_pull(c, invocation.pr).await?;
    let obstacle = match info.pull.closed_at {
        Some(_) => Some(Reply::Closed),
        None => (info.head != plan.sha).then_some(Reply::HeadMoved),
    };
    let mut index = 0;
    while let Some(rerun) = plan.reruns.get(index).cloned() {
        let run = c.api.run(rerun.run).await?;
        let (ended, moved_on) = (run.run.conclusion.is_some(), run.attempt > rerun.attempt);
        let must_wait = if ended { obstacle.is_some() } else { !rerun.sent };
        if must_wait && !moved_on {
            index += 1;
            continue;
        }
        if ended && !moved_on {
            plan.reruns[index].sent = true;
            invocation.advance(c, Stage::Retrying(plan.clone()))?;
            let asked = match &rerun.only {
                Some(name) => c.api.rerun_job(rerun.run, name).await,
                None => c.api.rerun_failed_jobs(rerun.run).await,
            };
            match asked {
                Err(github::Error::Forbidden(why)) if why.says("already running") => {}
                Err(github::Error::Forbidden(why) | github::Error::Refused(why)) => {
                    tracing::warn!(repo = %c.repo.name, pr = invocation.pr, "GitHub refused a re-run: {}", why.message);
                    return Ok(invocation.refusal(Reply::GitHubRefused(why.message)));
                }
                other => other?,
            }
        }
        let Rerun { run, attempt, jobs, sent, .. } = plan.reruns.remove(index);
        c.store.atomically(|| {
            if sent {
                invocation.record(c, &plan.sha, ActionKind::Retry { run, attempt, jobs })?;
            }
            c.store.watches().mark_due(c.id, invocation.pr)?;
            invocation.advance(c, Stage::Retrying(plan.clone()))
        })?;
        c.expect_news(&plan.sha);
    }
    Ok(match obstacle {
        _ if plan.reruns.is_empty() => Stage::Done,
        Some(reply) => invocation.refusal(reply),
        None => Stage::Retrying(plan),
    })
}

/// Orders the automatic retries that a verdict calls for.
pub fn plan_retries(c: &Collector, judgement: &Judgement) -> Result<()> {
    let (facts, verdict) = (&judgement.facts, &judgement.verdict);
    let Some(pr) =
        facts.change.as_ref().map(|change| change.pull.number).filter(|_| c.config.retry.auto && c.config.post)
    else {
        return Ok(());
    };
    let in_an_outage = verdict.notices.iter().any(|notice| matches!(notice, Notice::Incident { .. }))
        || verdict
            .jobs
            .iter()
            .flat_map(|job| &job.failures)
            .any(|(_, reason)| matches!(reason, Reason::Outage | Reason::Incident));
    if verdict.status == Status::Real || in_an_outage || facts.completeness.is_partial() {
        return Ok(());
    }
    for (run, jobs) in unsuccessful_runs(judgement) {
        let is_running = facts.runs.iter().any(|it| it.id == run)
            || verdict.jobs.iter().any(|it| it.job.run == Some(run) && it.job.state == State::Pending);
        // Whoever re-ran it before, and whether or not the database remembers, a job gets one second chance.
        let deserves = |it: &JobVerdict| {
            matches!(it.class, Some(Class::Infra | Class::Flaky))
                && !facts
                    .jobs
                    .iter()
                    .any(|other| other.run == Some(run) && other.key == it.job.key && other.attempt < it.job.attempt)
        };
        let own: Vec<&JobVerdict> = jobs.iter().copied().filter(|it| it.caused_by.is_empty()).collect();
        let Some(first) = own.iter().find(|it| deserves(it)).filter(|_| !is_running) else { continue };
        let planned = match own.iter().all(|it| deserves(it)) {
            true => rerun(judgement, run, &own, None),
            false => rerun(judgement, run, &[first], Some(first.job.key.name.clone())),
        };
        let key = (-run, planned.attempt);
        if !c.store.commands().contains(c.id, key)?
            && c.store.commands().count_automatic_since(c.id, c.now() - Span::HOUR)? < c.config.retry.per_hour
        {
            let stage = Stage::Retrying(Plan { sha: facts.sha.clone(), reruns: vec![planned] });
            Invocation { key, pr, by: None, at: c.now(), command: Command::Retry, stage: Stage::New }
                .advance(c, stage)?;
        }
    }
    Ok(())
}
