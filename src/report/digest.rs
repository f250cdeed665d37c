//! The weekly digest, for a chat.

use std::cmp::Reverse;

use askama::Template;

use super::stats::{self, Figure, rounded};
use super::{Markup, count};
use crate::config::Config;
use crate::health::{JobStats, Week};
use crate::model::{FlakeIssue, Repo};
use crate::query::digest::{COSTLIEST, WeeklyDigest};

/// Of quarantines, and of jobs that have changed.
const MAX_LISTED: usize = 5;

#[derive(Template)]
#[template(path = "digest.txt")]
struct DigestTemplate<'a> {
    m: Markup,
    repo: &'a Repo,
    digest: &'a WeeklyDigest,
    week: &'a Week,
    figures: Vec<Figure>,
    jobs: Vec<(&'a JobStats, i64)>,
    shifts: Vec<String>,
    url: Option<String>,
}

impl DigestTemplate<'_> {
    fn owners(&self, issue: Option<&FlakeIssue>) -> String {
        let owners: Vec<String> = issue.iter().flat_map(|it| &it.owners).map(|owner| self.m.code(owner)).collect();
        if owners.is_empty() { "no owner".to_owned() } else { format!("owned by {}", owners.join(", ")) }
    }
}

/// Nothing for a week in which no job ran.
pub fn text(repo: &Repo, config: &Config, digest: &WeeklyDigest) -> askama::Result<Option<String>> {
    let (m, all) = (Markup::Slack, &digest.stats);
    let mut weeks = all.weeks.iter().rev().skip(1);
    let Some(week) = weeks.next().filter(|week| week.runs > 0) else { return Ok(None) };
    let mut jobs: Vec<_> = all.jobs.iter().map(|job| (job, all.lost_in(job, week))).filter(|it| it.1 > 0).collect();
    jobs.sort_by_key(|(_, seconds)| Reverse(*seconds));
    jobs.truncate(COSTLIEST);
    let figures = stats::figures(week, weeks.next().filter(|before| !before.is_partial));
    let shifts = stats::shifts(m, repo, all).take(MAX_LISTED).collect();
    let url = config.web.public_url.as_ref().map(|site| format!("{}/{}/stats", site.as_str(), repo.name));
    DigestTemplate { m, repo, digest, week, figures, jobs, shifts, url }.render().map(Some)
}
