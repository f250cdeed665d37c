//! Replaces the statuses and check runs of configured CI systems by the jobs of their builds. Until those are known,
//! the newest report of each name stands as a job itself, with the cause.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::build_output::fetch_build_output;
use super::build_record::{BuildRecord, Linked, ReadBuild, ci_commit, stored_builds};
use super::reports::list_reports;
use crate::ci::{Build, Located, Report, SiteTroubleKind, Trouble, Visit};
use crate::github::CommitKind;
use crate::model::{Conclusion, Execution, Job, JobId, Sha, Span};
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::patience::NOT_YET;
use crate::sync::records::Records;

/// A build that cannot be found may only be hidden from a token that somebody is about to mend.
const MISSING_BUILD_PATIENCE: Span = Span::DAY;
const MOST_BUILDS_TRIED: usize = 4;

type Group<'a> = Vec<(&'a Report, &'a Located)>;

/// The commit's lock must be held.
pub async fn fetch_builds(c: &SyncContext, sha: &Sha, linked: Linked) -> Result<()> {
    if linked.is_frozen || (linked.reports.is_empty() && linked.stored == BuildRecord::default()) {
        return Ok(());
    }
    let all: Group = linked.reports.iter().map(|(report, link)| (report, link)).collect();
    let (mut left, mut read, mut causes) = (all.clone(), Vec::<ReadBuild>::new(), HashMap::new());
    while let Some(&(first, link)) = left.first() {
        let known = linked.stored.read.iter().rfind(|build| build.has(first));
        let is_with_first = |(report, other): &(&Report, &Located)| {
            other.is_same_build(link) || known.is_some_and(|build| build.has(report))
        };
        let group: Group = left.iter().copied().filter(is_with_first).collect();
        let build = match known.filter(|build| build.is_complete && group.iter().all(|it| build.has(it.0))) {
            Some(unchanged) => unchanged.clone(),
            None => match read_build(c, sha, &group, &all, &linked.stored).await? {
                Ok(build) => build,
                Err(trouble) => {
                    causes.extend(group.iter().map(|(report, _)| (report.job.id, trouble.cause.clone())));
                    unread_build(c, &group, known, trouble)
                }
            },
        };
        left.retain(|it| !is_with_first(it) && !build.has(it.0));
        read.retain(|earlier| !earlier.reports.iter().all(|report| build.reports.contains(report)));
        read.push(build);
    }
    let standing = standing_reports(&linked, &read, &causes);
    let is_unfinished = read.iter().any(|build| !build.is_complete);
    let builds = BuildRecord {
        read,
        standing: standing.iter().map(|job| job.id).collect(),
        unfinished_since: linked.stored.unfinished_since.or(Some(c.now())).filter(|_| is_unfinished),
    };
    c.db_with(sha, move |db, sha| db.store.atomically(|| save_builds(db, sha, &linked, &builds, standing))).await
}

pub async fn visit_build(c: &SyncContext, sha: &Sha, report: &Report, link: &Located) -> Result<Visit> {
    let commit = c.db_with(sha, ci_commit).await?;
    Ok(link.visit(report.clone(), commit, c.api.priority(), c.repository.activity.clone()))
}

/// `group` are the reports known to lead to the build. More of `all` may turn out to.
async fn read_build(
    c: &SyncContext,
    sha: &Sha,
    group: &Group<'_>,
    all: &Group<'_>,
    stored: &BuildRecord,
) -> Result<Result<ReadBuild, Trouble>> {
    let Some(&(report, link)) = group.last() else { return Ok(Ok(ReadBuild::default())) };
    let visit = visit_build(c, sha, report, link).await?;
    let build = match c.pass.put_off.ask(c.patience, link, sha, visit.build()).await {
        Ok(build) => build,
        Err(trouble) => return Ok(Err(trouble)),
    };
    let reports: Group = all.iter().copied().filter(|(_, other)| other.leads_to(link, &build)).collect();
    let known = c.db_with(sha, |db, sha| db.other_jobs(sha)).await?;
    let jobs = visit.jobs(&build, &reports, &known, c.now());
    let jobs = c.db_with(sha, move |db, sha| db.store.atomically(|| save_build_jobs(db, sha, jobs, known))).await?;
    let awaited = fetch_build_output(c, sha, (link, &visit, &build), stored).await?;
    Ok(Ok(as_read(&build, &reports, &jobs, awaited)))
}

/// What was read before still holds for the reports that had ended then.
fn unread_build(c: &SyncContext, group: &Group, known: Option<&ReadBuild>, trouble: Trouble) -> ReadBuild {
    let is_old =
        |(report, _): &(&Report, _)| report.job.completed_at.is_some_and(|at| c.now() - at > MISSING_BUILD_PATIENCE);
    let is_lost = trouble.kind == SiteTroubleKind::Rejected || (trouble.is_final() && group.iter().all(is_old));
    let mut build = ReadBuild { running: Vec::new(), is_complete: is_lost, ..known.cloned().unwrap_or_default() };
    for (report, _) in group.iter().filter(|(report, _)| report.is_pending() || known.is_none_or(|it| !it.has(report)))
    {
        build.reports.retain(|(id, _)| *id != report.job.id);
        build.reports.push((report.job.id, report.version));
        build.unexplained.extend((!build.unexplained.contains(&report.job.id)).then_some(report.job.id));
    }
    ReadBuild { lost: is_lost.then_some(trouble.cause), ..build }
}

fn as_read(build: &Build, reports: &Group, jobs: &[Job], awaited: Vec<JobId>) -> ReadBuild {
    let ids =
        |test: fn(Option<Conclusion>) -> bool| jobs.iter().filter(|it| test(it.conclusion)).map(|it| it.id).collect();
    ReadBuild {
        reports: reports.iter().map(|(report, _)| (report.job.id, report.version)).collect(),
        unexplained: reports.iter().filter(|(report, _)| !build.explains(report)).map(|it| it.0.job.id).collect(),
        lost: None,
        running: ids(|conclusion| conclusion.is_none_or(|it| it == Conclusion::ActionRequired)),
        unsuccessful: ids(|conclusion| conclusion.is_some_and(Conclusion::is_unsuccessful)),
        is_complete: awaited.is_empty() && !build.is_running(),
        awaited,
    }
}

/// A report's own words are no log: they are the same whatever failed.
fn standing_reports(linked: &Linked, read: &[ReadBuild], causes: &HashMap<JobId, String>) -> Vec<Job> {
    let mut names = HashSet::new();
    let newest = linked.reports.iter().rev().filter(|(report, _)| names.insert(report.job.key()));
    let stands =
        |report: &Report| !linked.outdated.contains(&report.job.id) && !read.iter().any(|it| it.replaces(report));
    let as_job = |(report, link): &(Report, Located)| {
        let lost = read.iter().filter(|build| build.has(report)).find_map(|build| build.lost.as_ref());
        let cause = causes.get(&report.job.id).or(lost).cloned();
        let cause = cause.unwrap_or_else(|| format!("{} lists no job that failed", link.title()));
        Job {
            source: link.source(),
            url: report.link.clone(),
            log_is_summary: false,
            log_error: report.is_unsuccessful().then_some(cause),
            ..report.job.clone()
        }
    };
    newest.filter(|(report, _)| stands(report)).map(as_job).collect()
}

/// Gives the jobs as they are stored now, with what had been learnt from their output.
fn save_build_jobs(db: &Records, sha: &Sha, jobs: Vec<Job>, known: Vec<Job>) -> Result<Vec<Job>> {
    let known: HashMap<JobId, Job> = known.into_iter().map(|job| (job.id, job)).collect();
    let save = |mut job: Job| {
        let old = known.get(&job.id);
        job.reported_as.extend(old.iter().flat_map(|old| old.reported_as.clone()));
        job.reported_as.sort();
        job.reported_as.dedup();
        match old {
            Some(old) if (old.conclusion, old.key()) == (job.conclusion, job.key()) => {
                job = Job { reported_as: job.reported_as, ..old.clone() };
            }
            Some(old) => db.store.jobs().forget(db.id, old)?,
            None => {}
        }
        if old != Some(&job) {
            freshness::note_partly_fetched(db, sha)?;
            db.store.jobs().save(db.id, db.repo, &job)?;
        }
        Ok(job)
    };
    jobs.into_iter().map(save).collect()
}

fn save_builds(db: &Records, sha: &Sha, linked: &Linked, builds: &BuildRecord, mut standing: Vec<Job>) -> Result<()> {
    let is_listed = |job: &Job| builds.read.iter().any(|it| it.running.contains(&job.id));
    let is_waiting = |job: &Job| job.conclusion.is_none_or(|it| it == Conclusion::ActionRequired);
    let mut has_changed = false;
    for old in db.other_jobs(sha)?.iter().filter(|job| linked.owns(job) && !is_listed(job)) {
        // Being put off is no news about a system whose trouble is known.
        let is_same = |new: &Job| {
            let has_same_cause = new.log_error == old.log_error || new.log_error.as_deref() == Some(NOT_YET);
            (&new.source, new.id, new.conclusion) == (&old.source, old.id, old.conclusion)
                && linked.stored.standing.contains(&old.id)
                && has_same_cause
        };
        match standing.iter().position(is_same) {
            Some(index) => drop(standing.swap_remove(index)),
            // A job that was running at the last look, and has been saved with its result since.
            None if !is_waiting(old) && linked.stored.read.iter().any(|it| it.running.contains(&old.id)) => {}
            None => has_changed = db.store.jobs().forget(db.id, old).map(|()| true)?,
        }
    }
    standing.iter().try_for_each(|job| db.store.jobs().save(db.id, db.repo, job).map(drop))?;
    if has_changed || !standing.is_empty() {
        freshness::note_partly_fetched(db, sha)?;
    }
    if *builds == linked.stored && builds.unfinished_since.is_none() {
        return Ok(());
    }
    db.store.builds().save(
        db.id,
        sha,
        builds,
        builds.unfinished_since.map(|since| freshness::next_try_at_builds(since, db.now)),
    )
}

/// The build that holds these unsuccessful jobs of a head, as its system shows it now.
pub async fn find_build(c: &SyncContext, sha: &Sha, jobs: &[JobId]) -> Result<Result<(Visit, Build), Trouble>> {
    let (mut listed, stored) = (list_reports(c, sha, CommitKind::Head).await?.1, c.db_with(sha, stored_builds).await?);
    let Linked { reports, stored, .. } = Linked::take(&mut listed, &c.repository.connection.sites, stored, &[]);
    let read = stored.read.iter().rfind(|build| jobs.iter().all(|job| build.unsuccessful.contains(job)));
    let leads_there = |id: JobId| read.is_some_and(|build| build.reports.iter().any(|(own, _)| *own == id));
    let Some((report, link)) = reports.iter().rfind(|(report, _)| leads_there(report.job.id)) else {
        return Ok(Err(Trouble {
            kind: SiteTroubleKind::Gone,
            cause: "no status leads to its build any more".to_owned(),
        }));
    };
    let visit = visit_build(c, sha, report, link).await?;
    Ok(visit.build().await.map(|build| (visit, build)))
}

/// The build that holds a job which passed. No record says which that is, so the likeliest few are asked.
pub async fn find_passed_build(c: &SyncContext, job: &Execution) -> Result<Result<(Visit, Build), Trouble>> {
    let sha = &job.sha;
    let (mut listed, stored) = (list_reports(c, sha, CommitKind::Head).await?.1, c.db_with(sha, stored_builds).await?);
    let Linked { reports, .. } = Linked::take(&mut listed, &c.repository.connection.sites, stored, &[]);
    let mut left: Group = reports.iter().rev().map(|(report, link)| (report, link)).collect();
    left.retain(|(report, link)| link.source() == job.key.source && !report.is_pending());
    left.sort_by_key(|(report, _)| !report.name().contains(job.key.name.as_str()));
    for _ in 0..MOST_BUILDS_TRIED {
        let Some(&(report, link)) = left.first() else { break };
        let visit = visit_build(c, sha, report, link).await?;
        match visit.build().await {
            Ok(build) if build.jobs.iter().any(|own| visit.id_of(own) == job.id) => return Ok(Ok((visit, build))),
            Ok(build) => left.retain(|(_, other)| !other.is_same_build(link) && !other.leads_to(link, &build)),
            Err(trouble) if trouble.is_final() => left.retain(|(_, other)| !other.is_same_build(link)),
            Err(trouble) => return Ok(Err(trouble)),
        }
    }
    Ok(Err(Trouble { kind: SiteTroubleKind::Gone, cause: "no status leads to its build any more".to_owned() }))
}
