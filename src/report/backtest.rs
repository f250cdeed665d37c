//! The backtest's summary, by which a maintainer decides whether to let the bot post.

use std::collections::BTreeMap;

use askama::Template;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{Markup, count, percent};
use crate::model::{Class, JobId, Reason, Repo, RepoName, Sha, Time};
use crate::query::accuracy::{Accuracy, Mistake, Moment, Score};
use crate::query::branch::RevertScore;

#[derive(Template)]
#[template(path = "backtest.txt")]
struct BacktestTemplate<'a> {
    m: Markup,
    repo: &'a Repo,
    accuracy: &'a Accuracy,
    overall: String,
    classes: String,
    reasons: [String; 2],
}

fn table(m: Markup, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(if m == Markup::Markdown { presets::ASCII_MARKDOWN } else { presets::NOTHING });
    table.set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

fn share(part: usize, whole: usize) -> String {
    format!("{} ({part} of {whole})", percent(part, whole))
}

pub fn backtest(m: Markup, repo: &Repo, accuracy: &Accuracy) -> askama::Result<String> {
    let moments = [&accuracy.when_ended, &accuracy.when_settled];
    let header = ["", "When the job ended", "When all had ended"];
    let row = |name: &str, cell: &dyn Fn(&Moment) -> String| {
        [name.to_owned()].into_iter().chain(moments.map(cell)).collect::<Vec<_>>()
    };
    let overall = [
        row("Unrelated failures excused", &|it| share(it.overall.unrelated_excused, it.overall.unrelated)),
        row("Unrelated failures wrongly blamed", &|it| share(it.overall.unrelated_blamed, it.overall.unrelated)),
        row("Unrelated failures left unknown", &|it| share(it.overall.unrelated_unknown, it.overall.unrelated)),
        row("Real failures blamed", &|it| share(it.overall.real_blamed, it.overall.real)),
        row("Real failures left unknown", &|it| share(it.overall.real_unknown, it.overall.real)),
        row("Real failures wrongly excused", &|it| share(it.overall.real_excused, it.overall.real)),
        row("Excuses that were wrong", &|it| share(it.overall.real_excused, it.overall.excuses())),
    ];
    let classes = Class::iter().map(|class| {
        row(class.name(), &|it| share(it.classes.get(&class).copied().unwrap_or(0), accuracy.failed_jobs))
    });
    let reasons = moments.map(|moment| {
        let all: Score = moment.overall;
        let rows = moment.reasons.iter().map(|(reason, (jobs, own))| {
            let class = if *reason == Reason::FollowsOthers { "any" } else { reason.class().name() };
            let counts = [jobs.to_string(), share(own.unrelated, all.unrelated), share(own.real, all.real)];
            [format!("{} ({class})", reason.name())]
                .into_iter()
                .chain(counts)
                .chain([(jobs - own.known()).to_string()])
                .collect()
        });
        table(m, &["Reason", "Jobs", "Of the unrelated", "Of the real", "Outcome not known"], rows)
    });
    let (overall, classes) = (table(m, &header, overall), table(m, &header, classes));
    Ok(BacktestTemplate { m, repo, accuracy, overall, classes, reasons }.render()? + "\n")
}

/// What `backtest --summary` prints. Fields may be added; none is ever renamed or dropped.
#[derive(Serialize)]
pub struct SummaryJson<'a> {
    schema: u32,
    repo: &'a RepoName,
    from: Option<Time>,
    until: Option<Time>,
    failed_jobs: usize,
    when_ended: MomentJson,
    when_settled: MomentJson,
    wrong_excuses: Vec<MistakeJson<'a>>,
    wrong_blames: Vec<MistakeJson<'a>>,
    reverts: RevertScore,
}

#[derive(Serialize)]
struct MomentJson {
    unrelated: OutcomeJson,
    real: OutcomeJson,
    classes: BTreeMap<Class, usize>,
    reasons: BTreeMap<Reason, ReasonJson>,
}

/// The verdicts on the failures that turned out one way. Each share is null where there are none.
#[derive(Serialize)]
struct OutcomeJson {
    jobs: usize,
    excused: usize,
    blamed: usize,
    unknown: usize,
    excused_share: Option<f64>,
    blamed_share: Option<f64>,
    unknown_share: Option<f64>,
}

#[derive(Serialize)]
struct ReasonJson {
    jobs: usize,
    unrelated: usize,
    real: usize,
}

#[derive(Serialize)]
struct MistakeJson<'a> {
    job: JobId,
    name: &'a str,
    sha: &'a Sha,
    pr: Option<u32>,
    at: Time,
    class: Class,
    reason: Reason,
    url: String,
}

pub fn summary<'a>(repo: &'a Repo, accuracy: &'a Accuracy) -> SummaryJson<'a> {
    let outcome = |jobs: usize, excused: usize, blamed: usize, unknown: usize| {
        let of = |part: usize| (jobs > 0).then(|| part as f64 / jobs as f64);
        OutcomeJson {
            jobs,
            excused,
            blamed,
            unknown,
            excused_share: of(excused),
            blamed_share: of(blamed),
            unknown_share: of(unknown),
        }
    };
    let moment = |Moment { classes, overall: it, reasons }: &Moment| MomentJson {
        unrelated: outcome(it.unrelated, it.unrelated_excused, it.unrelated_blamed, it.unrelated_unknown),
        real: outcome(it.real, it.real_excused, it.real_blamed, it.real_unknown),
        classes: classes.clone(),
        reasons: (reasons.iter())
            .map(|(reason, (jobs, own))| {
                (*reason, ReasonJson { jobs: *jobs, unrelated: own.unrelated, real: own.real })
            })
            .collect(),
    };
    let mistake = |it: &'a Mistake| {
        let Mistake { job, pr, at, class, reason, .. } = *it;
        MistakeJson { job, name: &it.name, sha: &it.sha, pr, at, class, reason, url: it.link(repo) }
    };
    let (from, until) = accuracy.span.unzip();
    SummaryJson {
        schema: 1,
        repo: &repo.name,
        from,
        until,
        failed_jobs: accuracy.failed_jobs,
        when_ended: moment(&accuracy.when_ended),
        when_settled: moment(&accuracy.when_settled),
        wrong_excuses: accuracy.mistakes.iter().map(mistake).collect(),
        wrong_blames: accuracy.wrong_blames.iter().map(mistake).collect(),
        reverts: accuracy.reverts,
    }
}
