//! One commit can be the head of pull requests into several branches. Each has runs of its own on it, and only a run's
//! log tells which base it tested.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::ci::ClaimedBase;
use crate::model::{Commit, Conclusion, Job, Sha, Source, Trigger};
use crate::scan::LogContext;
use crate::sync::commit::tested_base::{is_on_branch, trusted_base};
use crate::sync::concurrency::compute;
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::lists::branches::list_branch;
use crate::sync::records::Records;

/// The runs whose logs name no base, so that none is read twice.
const KEY: &str = "runs_without_base";
const REMEMBERED: usize = 500;

/// Learns the base of each run on a shared head, from one log of the run, and records it on each target that has it.
pub async fn tell_runs_apart(c: &SyncContext, head: &Sha) -> Result<()> {
    let targets: BTreeSet<String> = c.db_with(head, |db, head| db.merge_targets(head)).await?.into_iter().collect();
    if targets.len() < 2 {
        return Ok(());
    }
    let _only_one = c.repository.commit_locks.lock(head).await;
    for branch in [&c.repo.default_branch].into_iter().chain(&targets) {
        list_branch(c, branch).await?;
    }
    for job in c.db_with(head, samples).await? {
        let Ok(Some(log)) = c.read(Source::Logs, c.api.log(job.id)).await? else { continue };
        let scanner = c.settings.scanner.clone();
        let checkout = compute(move || scanner.scan_log(log, LogContext::default())).await??.checkout;
        let claim =
            checkout.filter(|it| it.head == head.as_str()).and_then(|it| it.base.parse().ok()).map(ClaimedBase::Base);
        let base = trusted_base(c, head, claim.as_ref()).await?;
        c.db(move |db| save_base(db, job, base)).await?;
    }
    let jobs = c.db_with(head, |db, head| db.store.jobs().on(db.id, head)).await?;
    for base in jobs.into_iter().filter_map(|it| it.job.base).collect::<BTreeSet<_>>() {
        for target in &targets {
            if is_on_branch(c, target, &base).await? {
                c.db_with(&(base.clone(), target.clone()), |db, (base, target)| note_on_branch(db, base, target))
                    .await?;
            }
        }
    }
    Ok(())
}

/// Of each run that tested a merge with an unknown base, the job that ran for the shortest time.
fn samples(db: &Records, head: &Sha) -> Result<Vec<Job>> {
    let mut told: Vec<i64> = db.store.state().get(db.id, KEY)?.unwrap_or_default();
    let mut jobs: Vec<Job> = db.store.jobs().on(db.id, head)?.into_iter().map(|it| it.job).collect();
    jobs.retain(|job| job.source.is_actions() && job.trigger == Trigger::PullMerge);
    told.extend(jobs.iter().filter(|job| job.base.is_some()).filter_map(|job| job.run));
    jobs.retain(|job| matches!(job.conclusion, Some(Conclusion::Success | Conclusion::Failure)));
    jobs.retain(|job| job.run.is_some_and(|run| !told.contains(&run)));
    jobs.sort_by_key(|job| std::cmp::Reverse(job.completed_at.zip(job.started_at).map(|(end, start)| end - start)));
    Ok(jobs.into_iter().map(|job| (job.run, job)).collect::<BTreeMap<_, _>>().into_values().collect())
}

fn save_base(db: &Records, job: Job, base: Option<Sha>) -> Result<()> {
    if base.is_none() {
        let known: Vec<i64> = db.store.state().get(db.id, KEY)?.unwrap_or_default();
        return db.store.state().set(db.id, KEY, &Vec::from_iter(job.run.into_iter().chain(known).take(REMEMBERED)));
    }
    freshness::note_changed(db, &job.sha)?;
    db.store.jobs().save(db.id, db.repo, &Job { base, ..job }).map(drop)
}

/// A commit that two branches share is otherwise on record for only one of them.
fn note_on_branch(db: &Records, sha: &Sha, branch: &str) -> Result<()> {
    match db.store.commits().get(db.id, sha, None)? {
        Some(commit) if db.store.commits().get(db.id, sha, Some(branch))?.is_none() => {
            db.store.commits().save(db.id, &db.repo.name, &Commit { branch: branch.to_owned(), ..commit })
        }
        _ => Ok(()),
    }
}
