//! What CI costs and how that changes, from the stored roll-up.

use askama::Template;

use crate::health::{JobStats, ShiftKind, Stats, Week};
use crate::model::Span;
use crate::query::rollup::{self, STATS_PERIODS};
use crate::report::Markup;
use crate::report::stats::{self as text, Figure, Measure};
use crate::web::chart::{Bars, Column, Sparkline};
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words::{self, Badge};

const JOBS_PER_PAGE: usize = 25;
/// More are folded away.
const MAX_SHIFTS: usize = 5;
const OPEN_WEEKS: usize = 12;
/// A job is marked once the week of its last run began this long ago.
const GONE_AFTER: Span = Span::WEEK.times(3);

#[derive(Template)]
#[template(path = "pages/stats.html")]
struct StatsPage<'a> {
    v: &'a RepoContext<'a>,
    /// Nothing until some job has been counted.
    stats: Option<&'a Stats>,
    /// Each one's name and address, and whether it is shown.
    periods: Vec<(String, String, bool)>,
    json: String,
    /// Markup.
    shifts: Vec<String>,
    headline_week: Option<&'a Week>,
    panels: Vec<Panel>,
    jobs: &'a [JobStats],
    has_waits: bool,
    pager: Pager,
}

struct Panel {
    name: &'static str,
    figure: Option<Figure>,
    chart: Bars,
}

/// Nothing for a measure that is known for no week.
fn panel(measure: &Measure, weeks: &[Week], compared: Option<(&Week, Option<&Week>)>) -> Option<Panel> {
    weeks.iter().find_map(measure.of)?;
    let column = |week: &Week| Column {
        from: week.from,
        days: 7,
        value: (measure.of)(week),
        text: measure.shown(week),
        is_partial: week.is_partial,
    };
    let chart = Bars::new("Per week", weeks.iter().map(column).collect(), measure.in_words);
    Some(Panel { name: measure.name, figure: compared.and_then(|(week, before)| measure.figure(week, before)), chart })
}

fn direction(figure: &Figure) -> Badge {
    match figure.is_worse {
        Some(true) => Badge::new("bad", "▲", "worse"),
        Some(false) => Badge::new("good", "▼", "better"),
        None => Badge::new("idle", "=", "same"),
    }
}

fn is_partial(week: &Week) -> bool {
    week.is_partial
}

fn marks(stats: &Stats, job: &JobStats) -> Vec<Badge> {
    let shifts = job.shifts.iter().map(|shift| match shift.change {
        ShiftKind::Slower { .. } => Badge::new("warn", "▲", "slower"),
        ShiftKind::LessSteady { .. } => Badge::new("warn", "▲", "less steady"),
    });
    shifts
        .chain((stats.until - job.last_week > GONE_AFTER).then_some(Badge::new("idle", "–", "not run lately")))
        .collect()
}

fn sparkline(job: &JobStats) -> Sparkline {
    let (weeks, peak) = (words::count(job.trend.len(), "week"), job.trend.iter().max().unwrap_or(&0));
    Sparkline::new(&job.trend, format!("Time lost in each of the last {weeks}, at most {}", text::rounded(*peak)))
}

/// The number of weeks that the address asks for. Nothing stands for all.
fn period(v: &RepoContext) -> Result<Option<usize>, PageError> {
    let asked = v.params.field("weeks").map(|text| text.parse().unwrap_or(0));
    if STATS_PERIODS.contains(&asked) {
        return Ok(asked);
    }
    let choices: Vec<String> = STATS_PERIODS.iter().flatten().map(usize::to_string).collect();
    Err(PageError::BadRequest(format!("?weeks= is one of {}. `triager stats --weeks` takes any.", choices.join(", "))))
}

fn query(weeks: Option<usize>) -> String {
    weeks.map(|weeks| format!("?weeks={weeks}")).unwrap_or_default()
}

pub fn page(v: &RepoContext) -> PageResult {
    let (chosen, paging) = (period(v)?, Paging::new(v.params, JOBS_PER_PAGE));
    let stored = rollup::stored_stats(v.store, v.id, chosen)?;
    let stats = stored.as_ref().filter(|stats| !stats.weeks.is_empty());
    let (weeks, jobs) = stats.map_or((&[][..], &[][..]), |stats| (&stats.weeks, &stats.jobs));
    let compared =
        stats.and_then(Stats::last_whole_weeks).or(weeks.iter().rfind(|week| week.runs > 0).map(|week| (week, None)));
    let link = |weeks: Option<usize>| {
        let name = weeks.map_or("All".to_owned(), |weeks| format!("{weeks} weeks"));
        (name, v.links.stats() + &query(weeks), weeks == chosen)
    };
    let page = StatsPage {
        v,
        stats,
        periods: STATS_PERIODS.map(link).into(),
        json: v.links.api(format_args!("stats{}", query(chosen))),
        shifts: stats.into_iter().flat_map(|stats| text::shifts(Markup::Html, &v.repo, stats)).collect(),
        headline_week: compared.map(|(week, _)| week),
        panels: text::MEASURES.iter().filter_map(|measure| panel(measure, weeks, compared)).collect(),
        jobs: paging.slice().of(jobs),
        has_waits: jobs.iter().any(|job| job.wait.is_some()),
        pager: paging.pager(jobs.len())?,
    };
    PageAnswer::page("Trends", Tab::Stats, &page)
}

pub fn json(v: &RepoContext) -> PageResult {
    match rollup::stored_stats(v.store, v.id, period(v)?)? {
        Some(stats) => PageAnswer::json(&text::json(&v.repo, &stats)),
        None => Err(PageError::NotFound("The figures are counted at the end of a cycle or an import.".to_owned())),
    }
}
