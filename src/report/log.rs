//! The report on one log that has no pull request behind it.

use askama::Template;
use serde::Serialize;

use super::view::{excerpt, failure_line};
use super::{Markup, count};
use crate::model::{Class, Scan, Signature};

const EXCERPTS: usize = 5;

/// How often a failure occurred in a repository's last week.
#[derive(Debug, Serialize)]
pub struct Precedent {
    #[serde(skip)]
    pub signature: Signature,
    pub branch: String,
    pub on_branch: usize,
    pub on_pulls: usize,
    pub passed_on_rerun: usize,
}

struct Item<'a> {
    line: u64,
    text: String,
    excerpt: Option<String>,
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

pub fn log(m: Markup, source: &str, class: Class, scan: &Scan, precedents: &[Precedent]) -> String {
    let items = scan.failures.iter().enumerate().map(|(index, failure)| Item {
        line: failure.line,
        text: failure_line(m, failure),
        excerpt: excerpt(m, failure).filter(|_| index < EXCERPTS),
        precedent: precedents.iter().find(|precedent| precedent.signature == failure.signature),
    });
    let bullet = if m == Markup::Markdown { "- " } else { "  " };
    LogTemplate { m, source, class, scan, items: items.collect(), bullet }.render().unwrap_or_default() + "\n"
}
