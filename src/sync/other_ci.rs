//! Fetches what other CI systems report on a commit: check runs and commit statuses.

use anyhow::Result;

use super::build_record::Linked;
use super::collector::Collector;
use super::records::Records;
use super::runs::summary_log;
use crate::github::{CommitKind, OtherJob, STATUS_SOURCE, Suite};
use crate::model::{CiSystem, Gap, GapCause, Job, Sha, Source};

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

impl Collector {
    pub(super) async fn fetch_other_ci(&self, sha: &Sha, kind: CommitKind) -> Result<OtherCi> {
        let (mut found, mut jobs) = self.list_reports(sha, kind).await?;
        let (mut stored, builds) = self.db_with(sha, |db, sha| Ok((db.other_jobs(sha)?, db.builds(sha)?))).await?;
        // A status is never taken back.
        let had_statuses = stored.iter().any(|job| source_of(&job.source) == Source::Statuses);
        let has_statuses = jobs.iter().any(|it| source_of(&it.job.source) == Source::Statuses);
        let is_known_unread = found.gaps.iter().any(|gap| gap.source == Source::Statuses);
        if had_statuses && !has_statuses && !is_known_unread && self.config().github.uses(Source::Statuses) {
            found.gaps.push(Gap { source: Source::Statuses, cause: GapCause::CutShort });
        }
        found.linked = Linked::take(&mut jobs, &self.repository.connection.sites, builds, &found.gaps);
        // Imported jobs and those of builds are in no list of GitHub's.
        let is_listed =
            |name: &str| name == STATUS_SOURCE || found.suites.iter().flatten().any(|it| it.source() == name);
        stored.retain(|job| job.source.name().is_some_and(is_listed) && !found.linked.owns(job));
        self.save_other_jobs(sha, jobs, stored, &mut found.gaps).await?;
        Ok(found)
    }

    /// A commit's check runs and statuses, those of each name oldest first.
    pub(super) async fn list_reports(&self, sha: &Sha, kind: CommitKind) -> Result<(OtherCi, Vec<OtherJob>)> {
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
        Ok((found, jobs))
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
        let was_read = |job: &&Job| gaps.iter().all(|gap| gap.source != source_of(&job.source));
        let vanished: Vec<Job> = stored.iter().filter(is_unlisted).filter(was_read).cloned().collect();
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
        self.db(move |db| {
            db.store.atomically(|| {
                vanished.iter().try_for_each(|job| db.store.jobs().forget(db.id, job))?;
                jobs.iter().try_for_each(|other| db.save_other_job(other))
            })
        })
        .await
    }
}

impl Records<'_> {
    pub(super) fn other_jobs(&self, sha: &Sha) -> Result<Vec<Job>> {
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
