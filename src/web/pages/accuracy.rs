//! How often the verdicts were right, from the stored roll-up, and where people overrode them.

use askama::Template;

use crate::model::{Action, ActionKind, Reason, Span, Time};
use crate::query::accuracy::{Accuracy, ErrorRate, Score};
use crate::query::readiness::Readiness;
use crate::query::rollup;
use crate::report::backtest::{self, AnswerRecord};
use crate::report::{Markup, phrases};
use crate::web::chart::{self, Bars, Column};
use crate::web::context::RepoContext;
use crate::web::links::Tab;
use crate::web::paging::{Pager, Paging};
use crate::web::response::{PageAnswer, PageResult};
use crate::web::words::{self, Badge};

const OVERRIDES_PER_PAGE: usize = 30;
/// Few enough for each to have some outcomes, and room for its figures.
const MAX_BARS: i64 = 8;

#[derive(Template)]
#[template(path = "pages/accuracy.html")]
struct AccuracyPage<'a> {
    v: &'a RepoContext<'a>,
    accuracy: &'a Accuracy,
    made_at: Option<Time>,
    /// Markup.
    advice: String,
    tone: &'static str,
    answers: [(AnswerRecord, Option<Bars>); 2],
    overrides: Vec<Action>,
    pager: Pager,
}

/// The share of one answer that was wrong, over time. Nothing unless there are two shares to compare.
fn chart(days: &[(Time, Score)], record: fn(&Score) -> ErrorRate) -> Option<Bars> {
    let (first, end) = (days.first()?.0, days.last()?.0 + Span::DAY);
    let length = Span::WEEK.times(1 + ((end - first).0 - 1) / Span::WEEK.times(MAX_BARS).0);
    let starts = (1..=MAX_BARS).rev().map(|back| end - length.times(back)).filter(|from| *from + length > first);
    let column = |from: Time| {
        let within = days.iter().filter(|(day, _)| (from..from + length).contains(day)).map(|(_, score)| record(score));
        let (wrong, known) = within.fold((0, 0), |sum, it| (sum.0 + it.wrong, sum.1 + it.known));
        let value = (known > 0).then(|| wrong as f64 / known as f64);
        Column { from, days: length.0 / Span::DAY.0, value, text: format!("{wrong}/{known}"), is_partial: false }
    };
    let columns: Vec<Column> = starts.map(column).collect();
    let what = format!("Wrong verdicts {}", chart::each(length.0 / Span::DAY.0));
    let is_worth_it =
        columns.iter().filter(|it| it.value.is_some()).count() > 1 && columns.iter().any(|it| it.value > Some(0.0));
    is_worth_it.then(|| Bars::new(what, columns, |share| format!("{:.1}%", 100.0 * share)))
}

pub fn page(v: &RepoContext) -> PageResult {
    let accuracy = rollup::stored_accuracy(v.store, v.id)?.unwrap_or_default();
    let (overrides, pager) =
        Paging::new(v.params, OVERRIDES_PER_PAGE).fetch(|slice| v.store.pulls().overrides(v.id, slice))?;
    let (score, policy) = (&accuracy.when_settled.overall, &v.settings.config.verdicts);
    let page = AccuracyPage {
        v,
        accuracy: &accuracy,
        made_at: rollup::made_at(v.store, v.id)?,
        advice: backtest::advice(Markup::Html, score, policy)?,
        tone: match Readiness::of(score, policy) {
            Readiness::TooFewOutcomes { .. } => "idle",
            Readiness::WrongBlames(_) | Readiness::WrongExcuses(_) => "warn",
            Readiness::Comment(_) => "calm",
            Readiness::Gate => "good",
        },
        answers: backtest::answers(&accuracy).map(|answer| {
            let chart = chart(&accuracy.days, answer.of);
            (answer, chart)
        }),
        overrides,
        pager,
    };
    PageAnswer::page("Accuracy", Tab::Accuracy, &page)
}
