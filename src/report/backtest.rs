//! The backtest's summary, by which a maintainer decides whether to let the bot post.

use askama::Template;
use comfy_table::{CellAlignment, Table, presets};
use strum::IntoEnumIterator;

use super::{Markup, count, percent};
use crate::model::{Class, Repo};
use crate::query::accuracy::{Accuracy, Moment, Score};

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

pub fn backtest(m: Markup, repo: &Repo, accuracy: &Accuracy) -> String {
    let moments = [&accuracy.when_ended, &accuracy.when_settled];
    let header = ["", "When the job ended", "When all had ended"];
    let row = |name: &str, cell: &dyn Fn(&Moment) -> String| {
        [name.to_owned()].into_iter().chain(moments.map(cell)).collect::<Vec<_>>()
    };
    let overall = [
        row("Unrelated failures excused", &|it| share(it.overall.unrelated_excused, it.overall.unrelated)),
        row("Real failures wrongly excused", &|it| share(it.overall.real_excused, it.overall.real)),
        row("Excuses that were wrong", &|it| share(it.overall.real_excused, it.overall.excuses())),
    ];
    let classes = Class::iter().map(|class| {
        row(class.name(), &|it| share(it.classes.get(&class).copied().unwrap_or(0), accuracy.failed_jobs))
    });
    let reasons = moments.map(|moment| {
        let all: Score = moment.overall;
        let rows = moment.reasons.iter().map(|(reason, (jobs, own))| {
            let shares =
                [share(own.unrelated, all.unrelated), share(own.real, all.real), percent(own.real, own.excuses())];
            [reason.name().to_owned(), jobs.to_string()].into_iter().chain(shares).collect()
        });
        table(m, &["Reason", "Jobs", "Unrelated excused", "Real excused", "Wrong"], rows)
    });
    let (overall, classes) = (table(m, &header, overall), table(m, &header, classes));
    BacktestTemplate { m, repo, accuracy, overall, classes, reasons }.render().unwrap_or_default() + "\n"
}
