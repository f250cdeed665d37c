//! Charts as inline SVG. Places are percentages, so a chart fills any width and its text keeps its size.
//!
//! A phone has no hover, so every chart shows its values: above the bars where they fit, and otherwise on a scale.

use askama::Template;

use super::words;
use crate::model::{Span, Time};

/// In pixels: a chart on a phone, and one character of a value.
const NARROWEST: usize = 320;
const CHARACTER: usize = 6;
const MAX_DATES: usize = 7;

/// What was measured over some days.
pub struct Column {
    pub from: Time,
    pub days: i64,
    /// Nothing if it is not known.
    pub value: Option<f64>,
    pub text: String,
    /// Not all of the days are on record.
    pub is_partial: bool,
}

#[derive(Template)]
#[template(path = "pages/bars.html")]
pub struct Bars {
    /// What one bar is: "Failures per day".
    what: String,
    first: String,
    last: String,
    width: f64,
    bars: Vec<Bar>,
    /// The top and the middle.
    scale: Option<[String; 2]>,
    /// If there is room for a date under each bar: its place, and the first day.
    dates: Vec<(f64, String)>,
}

struct Bar {
    middle: f64,
    height: f64,
    days: String,
    column: Column,
}

impl Column {
    fn last_day(&self) -> Time {
        self.from + Span::DAY.times(self.days - 1)
    }
}

impl Bars {
    pub fn new(what: impl Into<String>, columns: Vec<Column>, in_words: fn(f64) -> String) -> Self {
        let label = |day: Option<Time>| day.map(|day| day.format("%b %-d, %Y")).unwrap_or_default();
        let (first, last) = (label(columns.first().map(|it| it.from)), label(columns.last().map(Column::last_day)));
        let peak = columns.iter().filter_map(|it| it.value).fold(0.0, f64::max);
        let longest = columns.iter().map(|it| it.text.chars().count()).max().unwrap_or(0);
        let scale = (columns.len() * (longest * CHARACTER + 3) > NARROWEST).then(|| [peak, peak / 2.0].map(in_words));
        let step = 100.0 / columns.len().max(1) as f64;
        let bar = |(index, column): (usize, Column)| {
            let mut days = vec![words::day(column.from), words::day(column.last_day())];
            days.dedup();
            let height = column.value.map(|value| if value > 0.0 { (100.0 * value / peak).max(2.0) } else { 0.0 })?;
            Some(Bar { middle: (index as f64 + 0.5) * step, height, days: days.join(" to "), column })
        };
        let dated = columns.iter().enumerate().filter(|_| columns.len() <= MAX_DATES);
        let dates = dated.map(|(index, it)| ((index as f64 + 0.5) * step, it.from.format("%b %-d"))).collect();
        let bars = columns.into_iter().enumerate().filter_map(bar).collect();
        Self { what: what.into(), first, last, width: (step * 0.7).min(12.0), bars, scale, dates }
    }

    /// Each count is of `days_each` days, and the last of them end with the day of `until`.
    pub fn of_failures(counts: &[usize], days_each: i64, until: Time) -> Self {
        let first = until - Span::DAY.times(counts.len() as i64 * days_each - 1);
        let column = |(index, &count): (usize, &usize)| Column {
            from: first + Span::DAY.times(index as i64 * days_each),
            days: days_each,
            value: (count > 0).then_some(count as f64),
            text: count.to_string(),
            is_partial: false,
        };
        let columns = counts.iter().enumerate().map(column).collect();
        Self::new(format!("Failures {}", each(days_each)), columns, whole)
    }
}

/// Half a failure gets no label.
fn whole(count: f64) -> String {
    if count.fract() == 0.0 { count.to_string() } else { String::new() }
}

/// "per day", "per 2 weeks".
pub fn each(days: i64) -> String {
    match days {
        1 => "per day".to_owned(),
        7 => "per week".to_owned(),
        _ if days % 7 == 0 => format!("per {} weeks", days / 7),
        _ => format!("per {days} days"),
    }
}

/// The shape of some values, small enough for a table's cell.
#[derive(Template)]
#[template(path = "pages/sparkline.html")]
pub struct Sparkline {
    /// In percent.
    heights: Vec<i64>,
    label: String,
}

impl Sparkline {
    pub fn new(values: &[i64], label: String) -> Self {
        let peak = values.iter().copied().max().unwrap_or(0).max(1);
        Self {
            heights: values.iter().map(|value| if *value > 0 { (100 * value / peak).max(6) } else { 0 }).collect(),
            label,
        }
    }
}
