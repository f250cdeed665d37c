//! Charts as inline SVG. Places are percentages, so a chart fills any width and its text keeps its size.

use std::borrow::Borrow;

use askama::Template;

use super::words;
use crate::model::{Span, Time};
use crate::query::accuracy::Score;

/// One day has too few outcomes for a share to mean much.
const SMOOTHING: Span = Span::DAY.times(7);

/// On an axis.
fn label(day: impl Borrow<Time>) -> String {
    day.borrow().format("%b %-d, %Y")
}

/// Failures over time.
#[derive(Template)]
#[template(path = "pages/trend.html")]
pub struct Trend {
    first: Time,
    last: Time,
    /// What one bar stands for: "a day".
    each: String,
    peak: usize,
    width: f64,
    bars: Vec<Bar>,
}

struct Bar {
    x: f64,
    height: f64,
    days: String,
    count: usize,
}

impl Trend {
    /// Each count is of `days_each` days, and the last of them end with the day of `until`.
    pub fn new(counts: &[usize], days_each: i64, until: Time) -> Self {
        let (peak, step) = (counts.iter().copied().max().unwrap_or(0), 100.0 / counts.len().max(1) as f64);
        let first = until - Span::DAY.times(counts.len() as i64 * days_each - 1);
        let bar = |(index, &count): (usize, &usize)| {
            let from = first + Span::DAY.times(index as i64 * days_each);
            let mut days = vec![words::day(from), words::day(from + Span::DAY.times(days_each - 1))];
            days.dedup();
            let height = (100.0 * count as f64 / peak as f64).max(4.0);
            Bar { x: index as f64 * step, height, days: days.join(" to "), count }
        };
        let bars = counts.iter().enumerate().filter(|(_, count)| **count > 0).map(bar).collect();
        let each = match days_each {
            1 => "a day".to_owned(),
            7 => "a week".to_owned(),
            days => format!("in {days} days"),
        };
        Self { first, last: until, each, peak, width: step * 0.8, bars }
    }
}

/// The two shares of the backtest, each over the week up to a day.
#[derive(Template)]
#[template(path = "pages/shares.html")]
pub struct Shares {
    first: Time,
    last: Time,
    lines: [Line; 2],
}

struct Line {
    style: &'static str,
    name: &'static str,
    points: Vec<Point>,
}

struct Point {
    x: f64,
    y: f64,
    day: Time,
    part: usize,
    whole: usize,
}

impl Shares {
    /// `days` are in order. Nothing if no outcome is known.
    pub fn new(days: &[(Time, Score)]) -> Option<Self> {
        let (first, last) = (days.first()?.0, days.last()?.0);
        let line = |style, name, share: fn(&Score) -> (usize, usize)| {
            let point = |(index, &(day, _)): (usize, &(Time, Score))| {
                let week = days[..=index].iter().rev().take_while(|(other, _)| day - *other < SMOOTHING);
                let (part, whole) = week.map(|(_, score)| share(score)).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
                let x = if first == last { 50.0 } else { 100.0 * (day - first).0 as f64 / (last - first).0 as f64 };
                (whole > 0).then(|| Point { x, y: 100.0 - 100.0 * part as f64 / whole as f64, day, part, whole })
            };
            Line { style, name, points: days.iter().enumerate().filter_map(point).collect() }
        };
        let lines = [
            line("right", "Unrelated failures excused", |score| (score.unrelated_excused, score.unrelated)),
            line("wrong", "Real failures wrongly excused", |score| (score.real_excused, score.real)),
        ];
        lines.iter().any(|line| !line.points.is_empty()).then_some(Self { first, last, lines })
    }
}
