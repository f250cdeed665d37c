//! Small things that many pages show. Those that return markup say so; the rest is text for a template to escape.

use std::borrow::Borrow;
use std::fmt::Display;

pub use crate::report::branch::subject;
pub use crate::report::flakes::duration;
pub use crate::report::stats::rounded;
pub use crate::report::{count, percent};

use crate::model::KnownFailure;
use crate::model::{Class, Facts, Span, Status, Time, has_word, words};
use crate::report::{Markup, class_name, printable};

/// A stranger's text as one line of bounded length that cannot reorder what is around it.
pub fn text(text: impl Display) -> String {
    printable(text.to_string().trim(), 300)
}

/// A failure's test, or else the start of its line.
pub fn heading(failure: &KnownFailure) -> String {
    failure.test.as_ref().map_or_else(|| printable(failure.text.trim(), 120), text)
}

/// Whether `text` has more than `most` words that `other` lacks.
pub fn adds_to(text: &str, other: &str, most: usize) -> bool {
    words(text).filter(|word| !has_word(other, &[word])).count() > most
}

/// Markup: "3 hours ago", or the date if it is long past, with the exact time behind it.
pub fn ago(at: impl Borrow<Time>, now: impl Borrow<Time>) -> String {
    let (at, age) = (*at.borrow(), *now.borrow() - *at.borrow());
    let words = match age {
        _ if age < Span::MINUTE => "just now".to_owned(),
        _ if age > Span::DAY.times(90) => format!("on {}", day(at)),
        _ => format!("{} ago", age.roughly()),
    };
    format!("<time datetime=\"{at}\" title=\"{}\">{words}</time>", at.format("%Y-%m-%d %H:%M UTC"))
}

pub fn day(at: impl Borrow<Time>) -> String {
    at.borrow().format("%Y-%m-%d")
}

pub fn size(bytes: impl Borrow<i64>) -> String {
    match *bytes.borrow() {
        bytes @ ..1_000 => format!("{bytes} B"),
        bytes @ ..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        bytes => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

/// Markup: a link to another site, if the address is the web's.
pub fn outside(label: &str, url: impl Display) -> String {
    let m = Markup::Html;
    m.link(m.configured(label), &url.to_string())
}

/// A state in a word and a sign as well as in a colour. It displays as markup.
#[derive(Clone, Copy)]
pub struct Badge {
    pub tone: &'static str,
    pub sign: &'static str,
    pub word: &'static str,
}

impl Display for Badge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tone, sign, word } = self;
        write!(f, "<span class=\"badge {tone}\"><span aria-hidden=\"true\">{sign}</span> {word}</span>")
    }
}

impl askama::filters::HtmlSafe for Badge {}

impl Badge {
    pub const fn new(tone: &'static str, sign: &'static str, word: &'static str) -> Self {
        Self { tone, sign, word }
    }

    pub fn of_status(status: Option<Status>) -> Self {
        match status {
            Some(Status::Real) => Self::new("bad", "✕", "yours"),
            Some(Status::Undecided) => Self::new("warn", "?", "undecided"),
            Some(Status::Pending) => Self::new("idle", "…", "pending"),
            Some(Status::Unrelated) => Self::new("calm", "≈", "not yours"),
            Some(Status::Passed) => Self::new("good", "✓", "passed"),
            None => Self::new("idle", "–", "not judged"),
        }
    }

    pub fn of_class(class: impl Borrow<Class>) -> Self {
        let (tone, sign) = match class.borrow() {
            Class::Real => ("bad", "✕"),
            Class::Unknown => ("warn", "?"),
            Class::Infra | Class::Flaky | Class::BrokenBase | Class::Waived => ("calm", "≈"),
        };
        Self::new(tone, sign, class_name(*class.borrow()))
    }

    /// On a branch nobody is "you", and the commit may be only one of several suspects.
    pub fn of_class_on(facts: &Facts, class: Class) -> Self {
        let badge = Self::of_class(class);
        if class == Class::Real && facts.change.is_none() { Self { word: "new", ..badge } } else { badge }
    }
}
