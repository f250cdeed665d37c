//! What CI costs, as text and as JSON, and the words for it that the page and the digest share.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use askama::Template;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::json::SCHEMA;
use super::table::table;
use super::{Markup, count, percent};
use crate::health::{JobStats, Shift, ShiftKind, Spread, Stats, Week};
use crate::model::{Class, Repo, RepoName, Sha, Time};

pub const LOST: &str = "Time is lost in runs that failed for a reason other than the change, and in their re-runs.";
/// For a figure that is not known.
const UNKNOWN: &str = "-";

/// To about two digits: "45 s", "7.5 min", "26 min", "3.3 h", "120 h".
pub fn rounded(seconds: impl Borrow<i64>) -> String {
    let (amount, unit) = match *seconds.borrow() {
        0 => return "0".to_owned(),
        seconds @ ..90 => return format!("{seconds} s"),
        seconds @ ..6_000 => (seconds as f64 / 60.0, "min"),
        seconds => (seconds as f64 / 3_600.0, "h"),
    };
    format!("{} {unit}", if amount < 10.0 { (amount * 10.0).round() / 10.0 } else { amount.round() })
}

pub fn median(spread: impl Borrow<Option<Spread>>) -> String {
    spread.borrow().map_or(UNKNOWN.to_owned(), |it| rounded(it.median))
}

pub fn p95(spread: impl Borrow<Option<Spread>>) -> String {
    spread.borrow().map_or(UNKNOWN.to_owned(), |it| rounded(it.p95))
}

/// One of the figures that are followed from week to week. Less is better.
#[derive(Clone, Copy)]
pub struct Measure {
    pub name: &'static str,
    /// For a column.
    pub short_name: &'static str,
    pub of: fn(&Week) -> Option<f64>,
    pub in_words: fn(f64) -> String,
}

pub const MEASURES: [Measure; 4] = [
    Measure {
        name: "Pull requests that met a failure not their own",
        short_name: "PRs hurt",
        of: |week| (week.pulls > 0).then(|| week.pulls_hurt as f64 / week.pulls as f64),
        in_words: |share| format!("{:.0}%", 100.0 * share),
    },
    Measure {
        name: "CI time lost",
        short_name: "Time lost",
        of: |week| (week.seconds > 0 || week.failed == 0).then_some(week.seconds_lost as f64),
        in_words: |seconds| rounded(seconds as i64),
    },
    Measure {
        name: "Time the default branch was red",
        short_name: "Branch red",
        of: |week| week.seconds_red.map(|seconds| seconds as f64),
        in_words: |seconds| rounded(seconds as i64),
    },
    Measure {
        name: "Median time from a push to its last result",
        short_name: "Push to result",
        of: |week| week.feedback.map(|it| it.median as f64),
        in_words: |seconds| rounded(seconds as i64),
    },
];

impl Measure {
    pub fn shown(&self, week: &Week) -> String {
        (self.of)(week).map_or(UNKNOWN.to_owned(), self.in_words)
    }

    /// Nothing if it is not known for `week`.
    pub fn figure(&self, week: &Week, before: Option<&Week>) -> Option<Figure> {
        let (now, then) = ((self.of)(week)?, before.and_then(self.of));
        let (value, before) = ((self.in_words)(now), then.map(self.in_words));
        let is_worse = then.filter(|_| before.as_ref() != Some(&value)).map(|then| now > then);
        Some(Figure { name: self.name, value, before, is_worse })
    }
}

/// A measure in one week, beside the week before.
pub struct Figure {
    pub name: &'static str,
    pub value: String,
    pub before: Option<String>,
    /// Nothing if the two read the same.
    pub is_worse: Option<bool>,
}

pub fn figures(week: &Week, before: Option<&Week>) -> Vec<Figure> {
    MEASURES.iter().filter_map(|measure| measure.figure(week, before)).collect()
}

/// "5210 runs, 97 failed; 12 h of 410 h lost (2.9%)".
pub fn totals(stats: &Stats) -> String {
    let (runs, failed) = stats.weeks.iter().fold((0, 0), |sum, week| (sum.0 + week.runs, sum.1 + week.failed));
    let (all, lost) = stats.weeks.iter().fold((0, 0), |sum, week| (sum.0 + week.seconds, sum.1 + week.seconds_lost));
    let share = percent(lost as usize, all as usize);
    let time = if all == 0 {
        String::new()
    } else {
        format!(", and {} of {} was lost ({share})", rounded(lost), rounded(all))
    };
    format!("{failed} of {} failed{time}", count(runs, "run"))
}

/// What a class is called where no reader is an author.
pub fn cause(class: impl Borrow<Class>) -> &'static str {
    match class.borrow() {
        Class::Real => "real",
        other => super::class_name(*other),
    }
}

/// A job's failure rate for each class that it has, the commonest first.
pub fn rates(job: &JobStats) -> Vec<(Class, String)> {
    let mut classes: Vec<_> = job.failed.iter().collect();
    classes.sort_by_key(|(_, failures)| std::cmp::Reverse(**failures));
    classes.into_iter().map(|(class, failures)| (*class, percent(failures, job.runs))).collect()
}

/// Markup: what changed, and since when.
pub fn shift(m: Markup, repo: &Repo, shift: &Shift) -> String {
    let change = match shift.change {
        ShiftKind::Slower { before, after } => format!("takes {}, up from {}", rounded(after), rounded(before)),
        ShiftKind::LessSteady { before, after } => {
            format!("fails by chance in {} of runs, up from {}", percent(after.0, after.1), percent(before.0, before.1))
        }
    };
    let commits = shift.commits.as_ref().map(|(last, first)| {
        let range = m.code(format_args!("{}..{}", last.short(), first.short()));
        format!(", around the commits {}", m.link(range, &repo.url(format_args!("compare/{last}...{first}"))))
    });
    format!("{change}, since {}{}", shift.since.format("%Y-%m-%d"), commits.unwrap_or_default())
}

/// Markup: a sentence for each shift of each job.
pub fn shifts(m: Markup, repo: &Repo, stats: &Stats) -> impl Iterator<Item = String> {
    let all = stats.jobs.iter().flat_map(|job| job.shifts.iter().map(move |it| (job, it)));
    all.map(move |(job, it)| format!("{} {}.", m.code(&job.key), shift(m, repo, it)))
}

#[derive(Template)]
#[template(path = "stats.txt")]
struct StatsTemplate<'a> {
    m: Markup,
    repo: &'a Repo,
    stats: &'a Stats,
    weeks: String,
    jobs: String,
    most: usize,
    shifts: Vec<String>,
}

/// With the first `most` jobs.
pub fn text(m: Markup, repo: &Repo, stats: &Stats, most: usize) -> askama::Result<String> {
    let week = |week: &Week| {
        let from = week.from.format(if week.is_partial { "%Y-%m-%d (part)" } else { "%Y-%m-%d" });
        [from, week.runs.to_string(), week.failed.to_string()]
            .into_iter()
            .chain(MEASURES.map(|it| it.shown(week)))
            .collect()
    };
    let header = [&["Week", "Runs", "Failed"][..], &MEASURES.map(|it| it.short_name)].concat();
    let weeks = table(m, &header, stats.weeks.iter().map(week));

    let listed = &stats.jobs[..most.min(stats.jobs.len())];
    let classes: Vec<Class> =
        Class::iter().filter(|class| listed.iter().any(|job| job.failed.contains_key(class))).collect();
    let has_waits = listed.iter().any(|job| job.wait.is_some());
    let job = |job: &JobStats| {
        let rate = |class| job.failed.get(class).map(|failures| percent(failures, job.runs)).unwrap_or_default();
        let mut row = vec![m.code_up_to(&job.key, 70), rounded(job.seconds_lost), job.runs.to_string()];
        row.extend(classes.iter().map(rate).chain([median(job.duration), p95(job.duration)]));
        row.extend(has_waits.then(|| median(job.wait)));
        row
    };
    let mut header = vec!["Job", "Lost", "Runs"];
    header.extend(classes.iter().map(cause).chain(["Median", "95th"]).chain(has_waits.then_some("Wait")));
    let (jobs, shifts) = (table(m, &header, listed.iter().map(job)), shifts(m, repo, stats).collect());
    Ok(StatsTemplate { m, repo, stats, weeks, jobs, most, shifts }.render()? + "\n")
}

/// Fields may be added; none is ever renamed or dropped.
#[derive(Serialize)]
pub struct StatsJson<'a> {
    schema: u32,
    repo: &'a RepoName,
    until: Time,
    unjudged: usize,
    weeks: Vec<WeekJson>,
    jobs: Vec<JobJson<'a>>,
}

#[derive(Serialize)]
struct WeekJson {
    from: String,
    partial: bool,
    runs: usize,
    failed: usize,
    seconds: i64,
    seconds_lost: i64,
    pull_requests: usize,
    pull_requests_hurt: usize,
    seconds_red: Option<i64>,
    median_feedback_seconds: Option<i64>,
    p95_feedback_seconds: Option<i64>,
}

#[derive(Serialize)]
struct JobJson<'a> {
    job: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    runs: usize,
    failed: usize,
    classes: &'a BTreeMap<Class, usize>,
    seconds_lost: i64,
    median_seconds: Option<i64>,
    p95_seconds: Option<i64>,
    median_wait_seconds: Option<i64>,
    p95_wait_seconds: Option<i64>,
    trend: &'a [i64],
    changes: Vec<ShiftJson<'a>>,
}

/// `before` and `after` are seconds for `slower`, and shares of runs for `less_steady`.
#[derive(Serialize)]
struct ShiftJson<'a> {
    kind: &'static str,
    before: serde_json::Value,
    after: serde_json::Value,
    since: Time,
    last_good: Option<&'a Sha>,
    first_bad: Option<&'a Sha>,
}

impl From<&Week> for WeekJson {
    fn from(week: &Week) -> Self {
        Self {
            from: week.from.format("%Y-%m-%d"),
            partial: week.is_partial,
            runs: week.runs,
            failed: week.failed,
            seconds: week.seconds,
            seconds_lost: week.seconds_lost,
            pull_requests: week.pulls,
            pull_requests_hurt: week.pulls_hurt,
            seconds_red: week.seconds_red,
            median_feedback_seconds: week.feedback.map(|it| it.median),
            p95_feedback_seconds: week.feedback.map(|it| it.p95),
        }
    }
}

impl<'a> From<&'a JobStats> for JobJson<'a> {
    fn from(job: &'a JobStats) -> Self {
        Self {
            job: job.key.to_string(),
            source: job.key.source.name(),
            runs: job.runs,
            failed: job.failures(),
            classes: &job.failed,
            seconds_lost: job.seconds_lost,
            median_seconds: job.duration.map(|it| it.median),
            p95_seconds: job.duration.map(|it| it.p95),
            median_wait_seconds: job.wait.map(|it| it.median),
            p95_wait_seconds: job.wait.map(|it| it.p95),
            trend: &job.trend,
            changes: job.shifts.iter().map(Into::into).collect(),
        }
    }
}

impl<'a> From<&'a Shift> for ShiftJson<'a> {
    fn from(shift: &'a Shift) -> Self {
        let rate = |(failures, runs): (usize, usize)| (failures as f64 / runs as f64).into();
        let (kind, before, after) = match shift.change {
            ShiftKind::Slower { before, after } => ("slower", before.into(), after.into()),
            ShiftKind::LessSteady { before, after } => ("less_steady", rate(before), rate(after)),
        };
        let (last_good, first_bad) = shift.commits.as_ref().map(|(last, first)| (last, first)).unzip();
        Self { kind, before, after, since: shift.since, last_good, first_bad }
    }
}

pub fn json<'a>(repo: &'a Repo, stats: &'a Stats) -> StatsJson<'a> {
    let (weeks, jobs) = (stats.weeks.iter().map(Into::into).collect(), stats.jobs.iter().map(Into::into).collect());
    StatsJson { schema: SCHEMA, repo: &repo.name, until: stats.until, unjudged: stats.unjudged, weeks, jobs }
}
