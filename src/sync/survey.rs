//! Finds out which other CI systems report to a repository, and whether they can be read.

use anyhow::Result;

use super::context::SyncContext;
use crate::ci;
use crate::github::CommitKind;
use crate::sync::commit::build_record::as_report;
use crate::sync::commit::builds::visit_build;
use crate::sync::commit::reports::list_reports;

const COMMITS_SURVEYED: usize = 3;

/// A CI system that reports to the repository.
#[derive(PartialEq)]
pub enum Sighting {
    /// With the lines that would configure it.
    Unconfigured { title: &'static str, lines: String },
    /// With why one of its builds, or a failed job's log, could not be read.
    Configured { title: &'static str, trouble: Option<String> },
}

/// Looks at the newest commits and pull requests. It saves nothing.
pub async fn survey_ci(c: &SyncContext) -> Result<Vec<Sighting>> {
    let branch = &c.repo.default_branch;
    let commits = c.api.walk_commits(branch, branch).next_page().await?.unwrap_or_default();
    let heads = c.api.recent_pulls().await?.into_iter().take(COMMITS_SURVEYED).map(|info| info.head);
    let (mut found, mut tried) = (Vec::new(), Vec::new());
    for sha in heads.chain(commits.into_iter().take(COMMITS_SURVEYED).map(|commit| commit.sha)) {
        let mut reports: Vec<_> = list_reports(c, &sha, CommitKind::OnBranch).await?.1.iter().map(as_report).collect();
        reports.sort_by_key(|report| !report.is_unsuccessful());
        for report in reports {
            let sighting = match report.link.as_deref().and_then(|link| c.repository.connection.sites.locate(link)) {
                Some(link) if tried.contains(&link.entry()) => None,
                Some(link) => {
                    tried.push(link.entry());
                    let trouble = visit_build(c, &sha, &report, &link).await?.probe().await.err();
                    Some(Sighting::Configured { title: link.title(), trouble: trouble.map(|it| it.cause) })
                }
                None if c.repository.connection.sites.is_configured(&report) => None,
                None => ci::suggest_config(&report).map(|(title, lines)| Sighting::Unconfigured { title, lines }),
            };
            found.extend(sighting.filter(|sighting| !found.contains(sighting)));
        }
    }
    Ok(found)
}
