//! Fetches what other CI systems report on a commit: check runs and commit statuses.

use anyhow::Result;

use super::collector::Collector;
use super::records::Records;
use super::runs::summary_log;
use crate::github::{CommitKind, OtherJob, STATUS_SOURCE, Suite};
use crate::model::{CiSystem, Gap, GapCause, Job, Sha, Source};

pub struct OtherCi {
    /// Those of Actions too; nothing if they were not read.
    pub suites: Option<Vec<Suite>>,
    pub gaps: Vec<Gap>,
}

/// Where a job of this system is listed.
pub fn source_of(system: &CiSystem) -> Source {
    match system.name() {
        None => Source::Runs,
        Some(STATUS_SOURCE) => Source::Statuses,
        Some(_) => Source::CheckRuns,
    }
}

impl Collector {
    pub(super) async fn fetch_other_ci(&self, sha: &Sha, kind: CommitKind) -> Result<OtherCi> {
        let own_name = &self.config().check.name;
        let checks = async {
            let suites = self.api.suites(sha, kind).await?;
            let of_other_apps: Vec<&Suite> =
                suites.iter().filter(|it| !it.is_of_actions() && it.has_checks()).collect();
            let checks = self.api.checks(sha, of_other_apps, own_name).await?;
            Ok((suites, checks))
        };
        let (checks, statuses) = tokio::try_join!(
            self.read_if_used(Source::CheckRuns, checks),
            self.read_if_used(Source::Statuses, self.api.statuses(sha, own_name))
        )?;
        let (mut found, mut jobs) = (OtherCi { suites: None, gaps: Vec::new() }, Vec::new());
        match checks {
            Some(Ok((suites, checks))) => (found.suites, jobs) = (Some(suites), checks),
            Some(Err(gap)) => found.gaps.push(gap),
            None => {}
        }
        let stored = self.db_with(sha, |db, sha| db.other_jobs(sha)).await?;
        match statuses {
            // A status is never taken back.
            Some(Ok(none))
                if none.is_empty() && stored.iter().any(|job| source_of(&job.source) == Source::Statuses) =>
            {
                found.gaps.push(Gap { source: Source::Statuses, cause: GapCause::CutShort });
            }
            Some(Ok(statuses)) => jobs.extend(statuses),
            Some(Err(gap)) => found.gaps.push(gap),
            None => {}
        }
        self.save_other_jobs(sha, jobs, stored, &mut found.gaps).await?;
        Ok(found)
    }

    async fn read_if_used<T>(
        &self,
        source: Source,
        work: impl Future<Output = Result<T, crate::github::Error>>,
    ) -> Result<Option<Result<T, Gap>>> {
        if self.config().github.uses(source) { self.read(source, work).await.map(Some) } else { Ok(None) }
    }

    async fn save_other_jobs(
        &self,
        sha: &Sha,
        mut jobs: Vec<OtherJob>,
        stored: Vec<Job>,
        gaps: &mut Vec<Gap>,
    ) -> Result<()> {
        // A check run can be changed after it has ended, so the stored ones are compared too.
        let is_same = |a: &Job, b: &Job| (&a.source, a.id) == (&b.source, b.id);
        let is_stored = |job: &Job| stored.iter().any(|it| is_same(it, job) && it.conclusion == job.conclusion);
        let is_unlisted = |job: &&Job| job.conclusion.is_none() && !jobs.iter().any(|it| is_same(&it.job, job));
        let (unread, vanished): (Vec<Job>, Vec<Job>) = stored
            .iter()
            .filter(is_unlisted)
            .cloned()
            .partition(|job| gaps.iter().any(|gap| gap.source == source_of(&job.source)));
        if vanished.is_empty() && jobs.iter().all(|other| is_stored(&other.job)) {
            return Ok(());
        }
        self.db_with(sha, |db, sha| db.store.fetches().note_stale(db.id, sha)).await?;
        jobs.retain(|it| it.job.conclusion.is_none() || !is_stored(&it.job));
        for other in &mut jobs {
            if other.job.log_is_summary && other.has_annotations {
                gaps.extend(self.add_annotations(&mut other.job).await?);
            }
        }
        self.db_with(sha, move |db, sha| {
            db.store.atomically(|| {
                db.store.jobs().forget_running(db.id, sha, None)?;
                unread.iter().try_for_each(|job| db.store.jobs().save(db.id, db.repo, job).map(drop))?;
                jobs.iter().try_for_each(|other| db.save_other_job(other))
            })
        })
        .await
    }
}

impl Records<'_> {
    fn other_jobs(&self, sha: &Sha) -> Result<Vec<Job>> {
        let jobs = self.store.jobs().on(self.id, sha)?.into_iter().map(|stored| stored.job);
        Ok(jobs.filter(|job| !job.source.is_actions()).collect())
    }

    fn save_other_job(&self, OtherJob { job, summary, .. }: &OtherJob) -> Result<()> {
        // A check run that had ended can be started again under its old id.
        if job.conclusion.is_none() {
            self.store.jobs().forget(self.id, job)?;
        }
        let failed_job = self.store.jobs().save(self.id, self.repo, job)?;
        failed_job.map_or(Ok(()), |id| self.store.logs().save(id, &summary_log(summary, job)?))
    }
}
