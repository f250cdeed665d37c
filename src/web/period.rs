//! The period over which a reader wants flakes counted: `?days=N`, up to the end of `?until=YYYY-MM-DD`.

use askama::Template;

use super::context::RepoContext;
use super::response::PageError;
use super::words;
use crate::model::{Span, Time};
use crate::query::flakes::Period;

const CHOICES: [i64; 6] = [7, 30, 90, 365, 730, 1825];
const MAX_DAYS: i64 = 3_660;

/// Nothing if the address names none. What it leaves out is taken from `usual`.
pub fn chosen(v: &RepoContext, usual: Period) -> Result<Option<Period>, PageError> {
    let field = |name| v.params.field(name).map(str::trim).filter(|text| !text.is_empty());
    let days = field("days").map(|text| text.parse().ok().filter(|days| (1..=MAX_DAYS).contains(days)));
    let until = field("until").map(|day| format!("{day}T23:59:59Z").parse::<Time>().ok());
    if days == Some(None) || until == Some(None) {
        return Err(PageError::BadRequest(format!(
            "A period is written like ?days=90&until=2026-03-02, with at most {MAX_DAYS} days."
        )));
    }
    let end = until.flatten().map_or(usual.until, |until| until.min(v.now));
    let length = days.flatten().map_or(usual.until - usual.from, |days| Span::DAY.times(days));
    Ok((days.is_some() || until.is_some()).then_some(Period { from: end - length, until: end }))
}

/// What keeps a chosen period on the way to another page.
pub fn query(chosen: Option<Period>) -> String {
    chosen.map(|it| format!("?days={}&until={}", days(it), words::day(it.until))).unwrap_or_default()
}

fn days(period: Period) -> i64 {
    (period.until - period.from).0 / Span::DAY.0
}

#[derive(Template)]
#[template(path = "pages/period.html")]
pub struct PeriodForm {
    days: i64,
    choices: Vec<i64>,
    until: Time,
}

impl PeriodForm {
    pub fn new(period: Period) -> Self {
        let mut choices = [&CHOICES[..], &[days(period)]].concat();
        choices.sort_unstable();
        choices.dedup();
        Self { days: days(period), choices, until: period.until }
    }
}
