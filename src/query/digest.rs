//! What the weekly digest is made of.

use std::cmp::Reverse;

use anyhow::Result;

use super::flakes::{self, Period};
use super::rollup;
use crate::config::Settings;
use crate::health::{Flake, Stats};
use crate::model::directives::{Directive, IssueDirective};
use crate::model::{FlakeIssue, Span, Time};
use crate::store::{RepoId, Store};

/// Of jobs, and of flakes.
pub const COSTLIEST: usize = 3;

pub struct WeeklyDigest {
    /// Its last week but one is the digest's.
    pub stats: Stats,
    /// With that week's figures.
    pub flakes: Vec<(Flake, Option<FlakeIssue>)>,
    /// Oldest first.
    pub quarantines: Vec<OldQuarantine>,
}

/// An open issue that has long waived a flake or disabled a test.
pub struct OldQuarantine {
    pub issue: u32,
    pub title: String,
    pub age: Span,
    pub filed: Option<FlakeIssue>,
}

/// Of the week before that of `now`. Nothing until a roll-up has judged all of it.
pub fn digest(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<Option<WeeklyDigest>> {
    let stats = rollup::stored_stats(store, repo, rollup::STATS_PERIODS[0])?;
    let Some(stats) = stats.filter(|it| it.until.monday() == now.monday() && it.unjudged == 0) else { return Ok(None) };
    let week = Period { from: now.monday() - Span::WEEK, until: now.monday() - Span(1) };
    let (mut ranked, issues) = (flakes::rank_within(store, repo, settings, week)?.items, flakes::issues(store, repo)?);
    ranked.retain(|flake| flake.pulls > 0 || flake.seconds_lost > 0);
    ranked.sort_by_key(|flake| Reverse(flake.recent));
    let with_issue = |flake: Flake| {
        let issue = issues.iter().find(|issue| issue.family == flake.family && issue.is_open).cloned();
        (flake, issue)
    };
    let old = |directive: &IssueDirective| {
        let since = match directive.kind {
            Directive::Quarantine { since, .. } => since,
            Directive::Disabled(_) => directive.opened_at,
            Directive::Incident { .. } | Directive::KnownIssue(_) | Directive::Unstable { .. } => return None,
        };
        let filed = issues.iter().find(|issue| issue.number == directive.issue).cloned();
        (directive.is_open(now) && now - since >= settings.config.notices.old_quarantine).then(|| OldQuarantine {
            issue: directive.issue,
            title: directive.title.clone(),
            age: now - since,
            filed,
        })
    };
    let directives = store.issues().directives(repo, &settings.config.verdicts.labels)?;
    let mut quarantines: Vec<_> = directives.at(now).filter_map(old).collect();
    quarantines.dedup_by_key(|it| it.issue);
    quarantines.sort_by_key(|it| Reverse(it.age));
    Ok(Some(WeeklyDigest { stats, flakes: ranked.into_iter().take(COSTLIEST).map(with_issue).collect(), quarantines }))
}
