//! The flakes worth fixing, and each one's own page.

use askama::Template;

use super::cards::FailureCard;
use crate::health::{self, Flake, FlakeDetail, Variant};
use crate::model::{Family, FlakeIssue, JobKey, KnownFailure, Time};
use crate::query::flakes::{self, Period};
use crate::query::{Ranking, rollup};
use crate::report::Markup;
use crate::report::flakes::{List, ReadyIssue};
use crate::web::chart::Bars;
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::period::{self, PeriodForm};
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words::{self, Badge};

const PER_PAGE: usize = 25;
const PER_JSON_PAGE: usize = 100;
const MAX_VARIANTS: usize = 20;
const MAX_JOBS: usize = 50;
const MAX_UNEXPLAINED: usize = 10;
const STOPPED: Badge = Badge::new("idle", "–", "stopped");

#[derive(Template)]
#[template(path = "pages/flakes.html")]
struct Flakes<'a> {
    v: &'a RepoContext<'a>,
    list: List<'a>,
    /// The jobs that flaked with no error to know the flake by, and how often.
    unexplained: Vec<(JobKey, usize)>,
    form: PeriodForm,
    /// Carries a chosen period on.
    query: String,
    pager: Pager,
}

impl<'a> Flakes<'a> {
    fn summary(&'a self, flake: &'a Flake) -> FlakeSummary<'a> {
        FlakeSummary::new(self.v, flake, &self.list.issues, self.list.ranking.until)
    }
}

/// What a card says beside its heading, which is the test or else the failing line.
fn error(flake: &Flake) -> Option<&String> {
    let (text, test) = (&flake.failure.text, flake.failure.test.as_ref());
    // One word more is only a mark such as FAILED.
    flake.error.as_ref().or(test.is_some_and(|test| words::adds_to(text, test, 1)).then_some(text))
}

/// A flake's figures, its trend, and who has it.
#[derive(Template)]
#[template(path = "pages/flake_summary.html")]
struct FlakeSummary<'a> {
    v: &'a RepoContext<'a>,
    flake: &'a Flake,
    issue: Option<&'a FlakeIssue>,
    trend: Bars,
}

impl<'a> FlakeSummary<'a> {
    fn new(v: &'a RepoContext, flake: &'a Flake, issues: &'a [FlakeIssue], until: Time) -> Self {
        let issue = issues.iter().find(|issue| issue.family == flake.family);
        Self { v, flake, issue, trend: Bars::of_failures(&flake.history, flake.days_each, until) }
    }
}

#[derive(Template)]
#[template(path = "pages/flake.html")]
struct OneFlake<'a> {
    v: &'a RepoContext<'a>,
    detail: &'a FlakeDetail,
    summary: FlakeSummary<'a>,
    period: Period,
    form: PeriodForm,
    excerpt: FailureCard<'a>,
    variants: Vec<(KnownFailure, &'a Variant)>,
    ready: ReadyIssue,
}

#[derive(Template)]
#[template(path = "pages/flake_absent.html")]
struct AbsentFlake<'a> {
    v: &'a RepoContext<'a>,
    failure: KnownFailure,
    period: Period,
    form: PeriodForm,
    last_seen: Option<Time>,
}

/// The roll-up's period, unless the history ended before that began.
fn usual_period(v: &RepoContext, stored: Option<&Ranking<Flake>>) -> anyhow::Result<Period> {
    flakes::latest_period(v.store, v.id, &v.settings, stored.map_or_else(|| v.present(), |it| Ok(it.until))?)
}

/// With the period that the reader chose, if any.
fn ranking(v: &RepoContext) -> Result<(Ranking<Flake>, Option<Period>), PageError> {
    let stored = rollup::stored_flakes(v.store, v.id)?;
    let usual = usual_period(v, stored.as_ref())?;
    let chosen = period::chosen(v, usual)?;
    let ranking = match (chosen, stored) {
        // Until the first cycle has ended, an empty window.
        (None, None) => Ranking { from: v.now, until: v.now, total: 0, items: Vec::new() },
        (None, Some(stored)) if stored.until == usual.until => stored,
        _ => flakes::rank_within(v.store, v.id, &v.settings, chosen.unwrap_or(usual))?,
    };
    Ok((ranking, chosen))
}

fn list<'a>(v: &'a RepoContext, ranking: &'a Ranking<Flake>, paging: &Paging) -> anyhow::Result<List<'a>> {
    let (issues, as_of) = (flakes::issues(v.store, v.id)?, flakes::as_of(v.store, v.id, ranking.until)?);
    Ok(List {
        repo: &v.repo,
        labels: &v.settings.config.verdicts.labels,
        ranking,
        slice: paging.slice(),
        issues,
        as_of,
    })
}

pub fn page(v: &RepoContext) -> PageResult {
    let ((ranking, chosen), paging) = (ranking(v)?, Paging::new(v.params, PER_PAGE));
    let page = Flakes {
        v,
        list: list(v, &ranking, &paging)?,
        unexplained: v.store.runs().unexplained_flakes(
            v.id,
            ranking.from..=ranking.until,
            v.settings.config.verdicts.gate_max_duration,
        )?,
        form: PeriodForm::new(Period { from: ranking.from, until: ranking.until }),
        query: period::query(chosen),
        pager: paging.pager(ranking.items.len())?,
    };
    PageAnswer::page("Flakes", Tab::Flakes, &page)
}

pub fn json(v: &RepoContext) -> PageResult {
    PageAnswer::json(&list(v, &ranking(v)?.0, &Paging::new(v.params, PER_JSON_PAGE))?.json())
}

pub fn one(v: &RepoContext) -> PageResult {
    let usual = usual_period(v, None)?;
    let period = period::chosen(v, usual)?.unwrap_or(usual);
    let family: Option<Family> = v.params.part("family").parse().ok();
    let detail = family.map(|family| flakes::one(v.store, v.id, &v.settings, family, period)).transpose()?.flatten();
    let Some(detail) = detail else { return absent(v, family, period) };
    let mut variants = Vec::new();
    for variant in detail.variants.iter().take(MAX_VARIANTS) {
        variants.extend(v.store.failures().get(v.id, variant.signature)?.map(|known| (known, variant)));
    }
    let issues = flakes::issues(v.store, v.id)?;
    let page = OneFlake {
        v,
        detail: &detail,
        summary: FlakeSummary::new(v, &detail.flake, &issues, period.until),
        period,
        form: PeriodForm::new(period),
        excerpt: FailureCard::alone(&detail.failure, None),
        variants,
        ready: ReadyIssue::new(&detail.flake, &v.settings.config.verdicts.labels),
    };
    PageAnswer::page(words::heading(&detail.flake.failure), Tab::Flakes, &page)
}

fn absent(v: &RepoContext, family: Option<Family>, period: Period) -> PageResult {
    let (failures, at) = (v.store.failures(), v.present()?);
    let newest = family.map(|family| failures.newest_of_family(v.id, family, at)).transpose()?.flatten();
    let Some(failure) = newest.map(|(_, signature)| failures.get(v.id, signature)).transpose()?.flatten() else {
        return Err(PageError::NotFound(format!(
            "No flake {} is on record. Families change with the rules, so look for it under Flakes.",
            v.params.quoted("family")
        )));
    };
    let last_seen = failures.seen_between(v.id, failure.signature)?.map(|(_, last)| last);
    let title = words::heading(&failure);
    PageAnswer::page(title, Tab::Flakes, &AbsentFlake { v, failure, period, form: PeriodForm::new(period), last_seen })
}
