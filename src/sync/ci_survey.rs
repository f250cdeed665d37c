//! What else is asked about other CI systems: which report here, what is left to read, and re-runs.

use anyhow::Result;

use super::build_record::{Linked, as_report};
use super::collector::{Collector, tolerate};
use super::commit::Freshness;
use crate::ci::{self, BuildJob, Rerun, Trouble, TroubleKind};
use crate::github::{CommitKind, Need};
use crate::model::{JobId, Sha};
use crate::store::Watch;
use crate::sync::concurrency::in_parallel;

const COMMITS_SURVEYED: usize = 3;
const RETRIED_A_CYCLE: u32 = 100;

/// A CI system that reports to the repository.
#[derive(PartialEq)]
pub enum Sighting {
    /// With the lines that would configure it.
    Unconfigured { title: &'static str, lines: String },
    /// With why one of its builds, or a failed job's log, could not be read.
    Configured { title: &'static str, trouble: Option<String> },
}

impl Collector {
    /// Looks at the newest commits and pull requests. It saves nothing.
    pub async fn survey_ci(&self) -> Result<Vec<Sighting>> {
        let branch = &self.repo.default_branch;
        let commits = self.api.walk_commits(branch, branch).next_page().await?.unwrap_or_default();
        let heads = self.api.recent_pulls().await?.into_iter().take(COMMITS_SURVEYED).map(|info| info.head);
        let (mut found, mut tried) = (Vec::new(), Vec::new());
        for sha in heads.chain(commits.into_iter().take(COMMITS_SURVEYED).map(|commit| commit.sha)) {
            let mut reports: Vec<_> =
                self.list_reports(&sha, CommitKind::OnBranch).await?.1.iter().map(as_report).collect();
            reports.sort_by_key(|report| !report.is_unsuccessful());
            for report in reports {
                let sighting =
                    match report.link.as_deref().and_then(|link| self.repository.connection.sites.locate(link)) {
                        Some(link) if tried.contains(&link.entry()) => None,
                        Some(link) => {
                            tried.push(link.entry());
                            let trouble = self.visit(&sha, &report, &link).await?.probe().await.err();
                            Some(Sighting::Configured { title: link.title(), trouble: trouble.map(|it| it.cause) })
                        }
                        None if self.repository.connection.sites.is_configured(&report) => None,
                        None => {
                            ci::suggest_config(&report).map(|(title, lines)| Sighting::Unconfigured { title, lines })
                        }
                    };
                found.extend(sighting.filter(|sighting| !found.contains(sighting)));
            }
        }
        Ok(found)
    }

    /// Brings a commit's builds up to date, if any system is configured.
    pub async fn collect_builds(&self, sha: &Sha) -> Result<()> {
        if self.repository.connection.sites.is_empty() {
            return Ok(());
        }
        self.expect_news(sha);
        self.collect_commit(sha, Freshness::Latest).await
    }

    /// The open pull requests on which what was put off in this pass may bear.
    pub async fn take_put_off(&self) -> Result<Vec<Watch>> {
        let commits = self.fetched.put_off.take();
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        commits.iter().for_each(|sha| self.expect_news(sha));
        self.db(move |db| {
            let mut watches = Vec::new();
            for watch in db.store.watches().all(db.id)? {
                let has_failed = db.unsuccessful_by_build(&watch.head)?.iter().any(|jobs| !jobs.is_empty());
                watches.extend((has_failed || commits.contains(&watch.head)).then_some(watch));
            }
            Ok(watches)
        })
        .await
    }

    /// No list of GitHub's shows that a system is back, or that a build on the branch has ended.
    pub async fn retry_unread_builds(&self) -> Result<()> {
        if self.repository.connection.sites.is_empty() || !self.api.can_afford(Need::Spare) {
            return Ok(());
        }
        let (due, c) =
            (self.db(|db| db.store.builds().due(db.id, db.now, RETRIED_A_CYCLE)).await?, self.with_need(Need::Spare));
        let fetch = async |sha: Sha| tolerate(&sha, c.collect_commit(&sha, Freshness::Stored).await);
        in_parallel(due.into_iter().map(fetch).collect(), || c.width()).await.map(drop)
    }

    /// Asks the system whose build has these jobs to run them again. `before_sending` comes once the build has been
    /// found. Jobs that have been run again already are left alone.
    pub async fn rerun_build_jobs(
        &self,
        sha: &Sha,
        jobs: &[JobId],
        before_sending: impl Future<Output = Result<()>>,
    ) -> Result<Result<Rerun, Trouble>> {
        let (mut listed, stored) =
            (self.list_reports(sha, CommitKind::Head).await?.1, self.db_with(sha, |db, sha| db.builds(sha)).await?);
        let Linked { reports, stored, .. } = Linked::take(&mut listed, &self.repository.connection.sites, stored, &[]);
        let read = stored.read.iter().rfind(|build| jobs.iter().all(|job| build.unsuccessful.contains(job)));
        let leads_there = |id: JobId| read.is_some_and(|build| build.reports.iter().any(|(own, _)| *own == id));
        let Some((report, link)) = reports.iter().rfind(|(report, _)| leads_there(report.job.id)) else {
            return Ok(Err(Trouble {
                kind: TroubleKind::Gone,
                cause: "no status leads to its build any more".to_owned(),
            }));
        };
        let visit = self.visit(sha, report, link).await?;
        let build = match visit.build().await {
            Ok(build) => build,
            Err(trouble) if trouble.kind == TroubleKind::NoAnswer => return Ok(Ok(Rerun::NotYet)),
            Err(trouble) => return Ok(Err(trouble)),
        };
        let is_newest = |job: &&BuildJob| {
            build.jobs.iter().all(|it| it.name != job.name || it.earlier_attempts <= job.earlier_attempts)
        };
        let asked: Vec<&BuildJob> =
            build.jobs.iter().filter(|job| jobs.contains(&visit.id_of(job))).filter(is_newest).collect();
        if asked.is_empty() {
            return Ok(Ok(Rerun::Started));
        }
        before_sending.await?;
        Ok(visit.rerun(&build, &asked).await)
    }
}
