//! Fetches what other CI systems report on a commit: check runs and commit statuses.

use anyhow::Result;

use super::build_record::{Linked, stored_builds};
use super::runs::{add_annotations, summary_log};
use crate::github::{CommitKind, OtherJob, STATUS_SOURCE, Suite};
use crate::model::{CiSystem, Gap, GapCause, Job, Sha, Source};
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::records::Records;

pub struct OtherCi {
    /// Those of Actions too; nothing if they were not read.
    pub suites: Option<Vec<Suite>>,
    pub gaps: Vec<Gap>,
    /// The reports that lead to builds of configured systems. They have not been saved.
    pub linked: Linked,
}

/// Where a job of this system is listed.
pub fn source_of(system: &CiSystem) -> Source {
    match system.name() {
        None => Source::Runs,
        Some(STATUS_SOURCE) => Source::Statuses,
        Some(_) => Source::CheckRuns,
    }
}

pub async fn fetch_other_ci(c: &SyncContext, sha: &Sha, kind: CommitKind) -> Result<OtherCi> {
    let (mut found, mut jobs) = list_reports(c, sha, kind).await?;
    let (mut stored, builds) =
        c.db_with(sha, |db, sha| Ok((without_ignored(db, sha)?, stored_builds(db, sha)?))).await?;
    // A status is never taken back.
    let had_statuses = stored.iter().any(|job| source_of(&job.source) == Source::Statuses);
    let has_statuses = jobs.iter().any(|it| source_of(&it.job.source) == Source::Statuses);
    let is_known_unread = found.gaps.iter().any(|gap| gap.source == Source::Statuses);
    if had_statuses && !has_statuses && !is_known_unread && c.config().github.uses(Source::Statuses) {
        found.gaps.push(Gap { source: Source::Statuses, cause: GapCause::CutShort });
    }
    found.linked = Linked::take(&mut jobs, &c.repository.connection.sites, builds, &found.gaps);
    // Imported jobs and those of builds are in no list of GitHub's.
    let is_listed = |name: &str| name == STATUS_SOURCE || found.suites.iter().flatten().any(|it| it.source() == name);
    stored.retain(|job| job.source.name().is_some_and(is_listed) && !found.linked.owns(job));
    save_other_jobs(c, sha, jobs, stored, &mut found.gaps).await?;
    Ok(found)
}

/// A commit's check runs and statuses, those of each name oldest first.
pub async fn list_reports(c: &SyncContext, sha: &Sha, kind: CommitKind) -> Result<(OtherCi, Vec<OtherJob>)> {
    let own_name = &c.config().check.name;
    let checks = async {
        let suites = c.api.suites(sha, kind).await?;
        let of_other_apps: Vec<&Suite> = suites.iter().filter(|it| !it.is_of_actions() && it.has_checks()).collect();
        let checks = c.api.checks(sha, of_other_apps, own_name).await?;
        Ok((suites, checks))
    };
    let (checks, statuses) = tokio::try_join!(
        read_if_used(c, Source::CheckRuns, checks),
        read_if_used(c, Source::Statuses, c.api.statuses(sha, own_name))
    )?;
    let (mut found, mut jobs) = (OtherCi { suites: None, gaps: Vec::new(), linked: Linked::default() }, Vec::new());
    match checks {
        Some(Ok((suites, checks))) => (found.suites, jobs) = (Some(suites), checks),
        Some(Err(gap)) => found.gaps.push(gap),
        None => {}
    }
    match statuses {
        Some(Ok(statuses)) => jobs.extend(statuses),
        Some(Err(gap)) => found.gaps.push(gap),
        None => {}
    }
    jobs.retain(|other| !c.config().ignores_check(&other.job.name));
    Ok((found, jobs))
}

/// The commit's stored jobs of other systems, after forgetting those that the config has come to ignore.
fn without_ignored(db: &Records, sha: &Sha) -> Result<Vec<Job>> {
    let mut jobs = db.other_jobs(sha)?;
    for job in jobs.extract_if(.., |job| job.reported_as.is_empty() && db.config().ignores_check(&job.name)) {
        db.store.jobs().forget(db.id, &job)?;
        freshness::note_changed(db, sha)?;
    }
    Ok(jobs)
}

async fn read_if_used<T>(
    c: &SyncContext,
    source: Source,
    work: impl Future<Output = Result<T, crate::github::Error>>,
) -> Result<Option<Result<T, Gap>>> {
    if c.config().github.uses(source) { c.read(source, work).await.map(Some) } else { Ok(None) }
}

async fn save_other_jobs(
    c: &SyncContext,
    sha: &Sha,
    mut jobs: Vec<OtherJob>,
    stored: Vec<Job>,
    gaps: &mut Vec<Gap>,
) -> Result<()> {
    // A check run can be changed after it has ended, so the stored ones are compared too.
    let is_same = |a: &Job, b: &Job| (&a.source, a.id) == (&b.source, b.id);
    let is_stored = |job: &Job| stored.iter().any(|it| is_same(it, job) && it.conclusion == job.conclusion);
    let is_unlisted = |job: &&Job| job.conclusion.is_none() && !jobs.iter().any(|it| is_same(&it.job, job));
    let was_read = |job: &&Job| gaps.iter().all(|gap| gap.source != source_of(&job.source));
    let vanished: Vec<Job> = stored.iter().filter(is_unlisted).filter(was_read).cloned().collect();
    if vanished.is_empty() && jobs.iter().all(|other| is_stored(&other.job)) {
        return Ok(());
    }
    c.db_with(sha, freshness::note_partly_fetched).await?;
    jobs.retain(|it| it.job.conclusion.is_none() || !is_stored(&it.job));
    for other in &mut jobs {
        if other.job.log_is_summary && other.has_annotations {
            gaps.extend(add_annotations(c, &mut other.job).await?);
        }
    }
    c.db(move |db| {
        db.store.atomically(|| {
            vanished.iter().try_for_each(|job| db.store.jobs().forget(db.id, job))?;
            jobs.iter().try_for_each(|other| save_other_job(db, other))
        })
    })
    .await
}

fn save_other_job(db: &Records, OtherJob { job, summary, .. }: &OtherJob) -> Result<()> {
    // A check run that had ended can be started again under its old id.
    if job.conclusion.is_none() {
        db.store.jobs().forget(db.id, job)?;
    }
    let failed_job = db.store.jobs().save(db.id, db.repo, job)?;
    failed_job.map_or(Ok(()), |id| db.store.logs().save(id, &summary_log(summary, job)?))
}
