//! Re-runs failed jobs of other CI systems. A request that may have arrived is never sent again, since some systems
//! would start a second build.

use anyhow::Result;

use super::invocation::{BuildRerun, Invocation, RetryPlan, Stage};
use crate::ci::{self, Rerun, TroubleKind};
use crate::model::{ActionKind, JobId, JobVerdict, Sha, State};
use crate::report::Reply;
use crate::sync::{Collector, Records};

/// The failed and cancelled jobs that are `wanted`, by build.
pub fn plan(
    db: &Records,
    sha: &Sha,
    jobs: &[JobVerdict],
    wanted: impl Fn(&JobVerdict) -> bool,
) -> Result<Vec<BuildRerun>> {
    let has_ended_badly = |it: &&JobVerdict| matches!(it.job.state, State::Failed | State::Cancelled);
    let mut left: Vec<&JobVerdict> =
        jobs.iter().filter(has_ended_badly).filter(|it| !it.job.key.source.is_actions() && wanted(it)).collect();
    let mut reruns = Vec::new();
    for build in if left.is_empty() { Vec::new() } else { db.unsuccessful_by_build(sha)? }.iter().rev() {
        let own: Vec<&JobVerdict> = left.extract_if(.., |it| build.contains(&it.job.id)).collect();
        let jobs = own.iter().map(|it| (it.job.id, it.job.key.to_string(), it.job.attempt)).collect();
        reruns.extend(own.first().map(|first| BuildRerun { run: first.job.run, jobs, sent: false }));
    }
    Ok(reruns)
}

enum Progress {
    Started,
    Waiting,
    Refused(String),
}

/// Leaves in the plan the builds that must wait.
pub async fn resume(c: &Collector, invocation: &mut Invocation, plan: &mut RetryPlan) -> Result<()> {
    let mut index = 0;
    while let Some(rerun) = plan.builds.get(index) {
        let progress = if rerun.sent { Progress::Started } else { ask(c, invocation, plan, index).await? };
        let mut started = None;
        match progress {
            Progress::Started => started = Some(plan.builds.remove(index)),
            Progress::Waiting => index += 1,
            Progress::Refused(why) => {
                tracing::warn!(repo = %c.repo.name, pr = invocation.pr, "not re-run: {why}");
                let jobs = plan.builds.remove(index).jobs.into_iter().map(|(_, name, _)| name).collect();
                plan.build_refusal.get_or_insert(Reply::NotRerun { jobs, why });
            }
        }
        invocation.stage = Stage::Retrying(plan.clone());
        let sha = plan.sha.clone();
        c.db_with(invocation, move |db, invocation| {
            db.store.atomically(|| {
                for (run, (_, name, attempt)) in
                    started.into_iter().flat_map(|it| it.jobs.into_iter().map(move |job| (it.run, job)))
                {
                    invocation.record(db, sha.clone(), ActionKind::Retry { run, attempt, jobs: vec![name] })?;
                }
                invocation.save(db)
            })
        })
        .await?;
        c.expect_news(&plan.sha);
    }
    Ok(())
}

async fn ask(c: &Collector, invocation: &mut Invocation, plan: &RetryPlan, index: usize) -> Result<Progress> {
    let (pr, mut marked) = (invocation.pr, plan.clone());
    marked.builds[index].sent = true;
    let jobs: Vec<JobId> = plan.builds[index].jobs.iter().map(|(id, ..)| *id).collect();
    Ok(match c.rerun_build_jobs(&plan.sha, &jobs, invocation.advance(c, Stage::Retrying(marked))).await? {
        Ok(Rerun::Started) => Progress::Started,
        Ok(Rerun::NotYet) => Progress::Waiting,
        Ok(Rerun::ByComment(line)) => match c.api.create_comment(pr, &line).await {
            Ok(_) | Err(crate::github::Error::NoAnswer { .. }) => Progress::Started,
            Err(error) => Progress::Refused(error.to_string()),
        },
        Ok(Rerun::Impossible) => {
            let stored = c.db_with(&plan.sha, |db, sha| db.store.jobs().unsuccessful_on(db.id, sha)).await?;
            let hint = stored.iter().find(|it| jobs.contains(&it.job)).and_then(|it| ci::rerun_hint(&it.key.source));
            Progress::Refused(hint.unwrap_or("its system cannot re-run just these jobs").to_owned())
        }
        Err(trouble) if trouble.kind == TroubleKind::NotSent => Progress::Waiting,
        Err(trouble) => Progress::Refused(trouble.cause),
    })
}
