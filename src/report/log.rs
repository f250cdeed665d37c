//! The report on one log that has no pull request behind it.

use askama::Template;
use rustc_hash::FxHashMap;

use super::tally::FailureIdentity;
use super::{Markup, count, failure};
use crate::model::{Class, Scan};
use crate::query::precedents::Precedent;

const EXCERPTS: usize = 5;

struct Item<'a> {
    line: u64,
    text: String,
    alike: Option<String>,
    /// Where it is not the previous failure's.
    step: Option<String>,
    excerpt: Option<String>,
    reproduce: Option<String>,
    fix: Option<String>,
    precedent: Option<&'a Precedent>,
}

#[derive(Template)]
#[template(path = "log.txt")]
struct LogTemplate<'a> {
    m: Markup,
    source: &'a str,
    class: Class,
    scan: &'a Scan,
    items: Vec<Item<'a>>,
    bullet: &'a str,
}

impl LogTemplate<'_> {
    fn are_known_flakes(&self) -> bool {
        self.class == Class::Real && self.items.iter().all(|item| item.precedent.is_some_and(|it| it.flake.is_some()))
    }
}

pub fn log(
    m: Markup,
    source: &str,
    class: Class,
    scan: &Scan,
    precedents: &[Option<Precedent>],
) -> askama::Result<String> {
    let mut last_step = None;
    let mut counts = FxHashMap::<FailureIdentity, usize>::default();
    let mut causes: Vec<_> = scan.failures.iter().collect();
    causes.retain(|it| *counts.entry((*it).into()).and_modify(|count| *count += 1).or_insert(1) == 1);
    let items = causes.into_iter().enumerate().map(|(index, failure)| {
        let lines = if index < EXCERPTS { failure::excerpt(failure) } else { failure::message(failure) };
        let step = failure.step.as_ref().filter(|step| last_step.replace(*step) != Some(*step));
        Item {
            line: failure.line,
            text: failure::line_with_position(m, failure),
            alike: Some(counts[&failure.into()]).filter(|count| *count > 1).map(|count| failure::alike(failure, count)),
            step: step.map(|step| m.code(step)),
            excerpt: (!lines.is_empty()).then(|| m.nested_block(&lines)),
            reproduce: failure.reproduce.as_deref().and_then(|command| m.command(command)),
            fix: failure.fix.as_deref().and_then(|command| m.command(command)),
            precedent: Precedent::find(precedents, scan, failure),
        }
    });
    let bullet = if m == Markup::Markdown { "- " } else { "  " };
    Ok(LogTemplate { m, source, class, scan, items: items.collect(), bullet }.render()? + "\n")
}
