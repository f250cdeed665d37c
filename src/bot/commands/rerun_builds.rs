//! Re-runs failed jobs of other CI systems. A request that may have arrived is never sent again, since some systems
//! would start a second build.

use anyhow::Result;

use super::invocation::{BuildRerun, RerunProgress};
use crate::ci::{self, BuildJob, RerunAnswer, SiteTroubleKind};
use crate::model::{JobVerdict, Sha, State};
use crate::report::Reply;
use crate::sync::{self, Records, SyncContext};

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
    for build in if left.is_empty() { Vec::new() } else { sync::unsuccessful_by_build(db, sha)? }.iter().rev() {
        let own: Vec<&JobVerdict> = left.extract_if(.., |it| build.contains(&it.job.id)).collect();
        let jobs = own.iter().map(|it| (it.job.id, it.job.key.to_string(), it.job.attempt)).collect();
        reruns.extend(own.first().map(|first| BuildRerun { run: first.job.run, jobs, sent: false }));
    }
    Ok(reruns)
}

/// Jobs that have been run again already are left alone.
pub async fn ask(
    c: &SyncContext,
    (pr, sha): (u32, &Sha),
    rerun: &BuildRerun,
    before_sending: impl Future<Output = Result<()>>,
) -> Result<RerunProgress> {
    if rerun.sent {
        return Ok(RerunProgress::Started);
    }
    let (ids, names): (Vec<_>, Vec<_>) = rerun.jobs.iter().map(|(id, name, _)| (*id, name.clone())).unzip();
    let refused = |why| Ok(RerunProgress::Refused(Reply::NotRerun { jobs: names, why }));
    let (visit, build) = match sync::find_build(c, sha, &ids).await? {
        Ok(found) => found,
        Err(it) if matches!(it.kind, SiteTroubleKind::NoAnswer | SiteTroubleKind::NotSent) => {
            return Ok(RerunProgress::Waiting);
        }
        Err(trouble) => return refused(trouble.cause),
    };
    let is_newest = |job: &&BuildJob| {
        build.jobs.iter().all(|it| it.name != job.name || it.earlier_attempts <= job.earlier_attempts)
    };
    let asked: Vec<_> = build.jobs.iter().filter(|job| ids.contains(&visit.id_of(job))).filter(is_newest).collect();
    if asked.is_empty() {
        return Ok(RerunProgress::Started);
    }
    before_sending.await?;
    match visit.rerun(&build, &asked).await {
        Ok(RerunAnswer::Started) => Ok(RerunProgress::Started),
        Ok(RerunAnswer::NotYet) => Ok(RerunProgress::Waiting),
        Ok(RerunAnswer::ByComment(line)) => match c.api.create_comment(pr, &line).await {
            Ok(_) | Err(crate::github::Error::NoAnswer { .. }) => Ok(RerunProgress::Started),
            Err(error) => refused(error.to_string()),
        },
        Ok(RerunAnswer::Impossible) => {
            let stored = c.db_with(sha, |db, sha| db.store.jobs().unsuccessful_on(db.id, sha)).await?;
            let hint = stored.iter().find(|it| ids.contains(&it.job)).and_then(|it| ci::rerun_hint(&it.key.source));
            refused(hint.unwrap_or("its system cannot re-run just these jobs").to_owned())
        }
        Err(trouble) if trouble.kind == SiteTroubleKind::NotSent => Ok(RerunProgress::Waiting),
        Err(trouble) => refused(trouble.cause),
    }
}
