//! Which of a commit's statuses and check runs lead to builds, and what has been read of those.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::ci::{Located, Report, ReportedCommit, Sites};
use crate::github::OtherJob;
use crate::model::{Gap, Job, JobId, Sha, Time};
use crate::sync::records::Records;

/// Stored for each commit that has such reports.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildRecord {
    pub read: Vec<ReadBuild>,
    /// The reports that are stored as jobs, for want of their builds' own.
    pub standing: Vec<JobId>,
    pub unfinished_since: Option<Time>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadBuild {
    /// The reports that led to it, each with the version that was current then.
    pub reports: Vec<(JobId, i64)>,
    /// Those of them that its jobs do not account for.
    pub unexplained: Vec<JobId>,
    /// Why it cannot be read, now or later.
    pub lost: Option<String>,
    pub running: Vec<JobId>,
    pub unsuccessful: Vec<JobId>,
    /// Failed jobs whose output is still to come.
    pub awaited: Vec<JobId>,
    /// There is nothing more to read until a report changes.
    pub is_complete: bool,
}

impl ReadBuild {
    pub fn has(&self, report: &Report) -> bool {
        self.reports.contains(&(report.job.id, report.version))
    }

    pub fn replaces(&self, report: &Report) -> bool {
        self.has(report) && !self.unexplained.contains(&report.job.id)
    }
}

impl BuildRecord {
    pub fn has_output_of(&self, job: JobId) -> bool {
        self.read.iter().any(|build| build.unsuccessful.contains(&job) && !build.awaited.contains(&job))
    }
}

#[derive(Default)]
pub struct Linked {
    /// Oldest first.
    pub reports: Vec<(Report, Located)>,
    /// Reports that a later one of their name, with no link to a build, has followed.
    pub outdated: HashSet<JobId>,
    /// Stored copies of these reports must go: builds, or later reports, take their place.
    pub replaced: Vec<Job>,
    pub stored: BuildRecord,
    /// GitHub's lists lack some of what was read before, or no system is configured for it any more.
    pub is_frozen: bool,
}

pub fn as_report(other: &OtherJob) -> Report {
    Report {
        job: other.job.clone(),
        link: other.link.clone(),
        description: other.summary.clone(),
        version: other.version,
    }
}

impl Linked {
    /// Takes out of `jobs` those that builds stand for, or will.
    pub fn take(jobs: &mut Vec<OtherJob>, sites: &Sites, stored: BuildRecord, gaps: &[Gap]) -> Self {
        let mut linked = Self { is_frozen: jobs.is_empty(), stored, ..Self::default() };
        if !gaps.is_empty() {
            let known = linked.stored.read.iter().filter(|it| it.is_complete).flat_map(|it| &it.reports);
            let mut known = known.map(|(id, _)| id).chain(&linked.stored.standing);
            linked.is_frozen |= known.any(|id| jobs.iter().all(|it| it.job.id != *id));
        }
        // From the newest of each name back.
        let (mut names_linked, mut names_unlinked, mut rest) = (HashSet::new(), HashSet::new(), Vec::new());
        for other in jobs.drain(..).rev() {
            let (report, key) = (as_report(&other), other.job.key());
            match other.link.as_deref().and_then(|link| sites.locate(link)) {
                Some(located) => {
                    linked.outdated.extend(names_unlinked.contains(&key).then_some(other.job.id));
                    linked.reports.push((report, located));
                    names_linked.insert(key);
                }
                None if linked.stored.read.iter().any(|build| build.replaces(&report)) => linked.is_frozen = true,
                None if names_linked.contains(&key) => {}
                None => {
                    names_unlinked.insert(key);
                    rest.push(other);
                    continue;
                }
            }
            linked.replaced.push(other.job);
        }
        jobs.extend(rest.into_iter().rev());
        linked.reports.reverse();
        linked.reports.sort_by_key(|(report, _)| (report.is_pending(), report.job.completed_at));
        linked.is_frozen &= !gaps.is_empty() || linked.reports.is_empty();
        linked
    }

    /// Whether a stored job is the builds' concern.
    pub fn owns(&self, job: &Job) -> bool {
        let is_replaced = |report: &Job| (&report.source, report.id) == (&job.source, job.id);
        let has_it = |build: &ReadBuild| build.running.contains(&job.id);
        self.stored.standing.contains(&job.id)
            || self.stored.read.iter().any(has_it)
            || self.replaced.iter().any(is_replaced)
    }
}

pub fn stored_builds(db: &Records, sha: &Sha) -> Result<BuildRecord> {
    Ok(db.store.builds().get(db.id, sha)?.unwrap_or_default())
}

/// The jobs that ended badly in each build that has been read.
pub fn unsuccessful_by_build(db: &Records, sha: &Sha) -> Result<Vec<Vec<JobId>>> {
    Ok(stored_builds(db, sha)?.read.into_iter().map(|build| build.unsuccessful).collect())
}

pub fn ci_commit(db: &Records, sha: &Sha) -> Result<ReportedCommit> {
    let mut branches = vec![db.repo.default_branch.clone()];
    branches.extend(db.store.commits().get(db.id, sha, None)?.map(|commit| commit.branch));
    for pr in db.store.pulls().with_head(db.id, sha)? {
        branches.extend(db.pull(pr)?.and_then(|pull| pull.branch));
    }
    Ok(ReportedCommit { sha: sha.clone(), branches, junit_artifacts: db.config().poll.junit_artifacts.clone() })
}
