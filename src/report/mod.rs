//! Verdicts as prose and as JSON. It never judges, and all escaping happens here.
//!
//! Each sentence is written once, in `templates/phrases`, and rendered for a comment, a terminal or a page through
//! [`Markup`]. Strangers' text reaches a template's output only through that type.

pub mod addresses;
pub mod backtest;
pub mod branch;
mod comment;
pub mod digest;
mod entries;
mod failure;
pub mod flake_issue;
pub mod flakes;
pub mod json;
mod log;
pub mod lookups;
mod markup;
pub mod notices;
pub mod phrases;
mod reply;
pub mod revert;
pub mod stats;
mod table;
mod tally;
#[cfg(test)]
mod tests;
pub mod view;
pub mod wrapped;

pub use comment::{Comment, Digest, comment, page_url, terminal};
pub use log::log;
pub use markup::{Markup, class_name, printable};
pub use reply::{RefusedName, Reply, reply, reply_marker};

/// Whether a comment ends in one of the bot's markers.
pub fn is_marked(body: &str) -> bool {
    body.trim_end().lines().next_back().is_some_and(|last| last.starts_with("<!-- triager:"))
}

/// `templates/` ends every file with a newline and lays out its branches on lines of their own; a phrase is one line.
fn one_line(template: &impl askama::Template) -> askama::Result<String> {
    Ok(template.render()?.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" "))
}

fn listed(phrases: impl Iterator<Item = askama::Result<String>>) -> askama::Result<String> {
    Ok(phrases.collect::<askama::Result<Vec<_>>>()?.join("; "))
}

/// "1 job", "2 jobs".
pub fn count(number: impl std::borrow::Borrow<usize>, noun: &str) -> String {
    let number = *number.borrow();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "12.5%", or a dash for a share of nothing.
pub fn percent(part: impl std::borrow::Borrow<usize>, whole: impl std::borrow::Borrow<usize>) -> String {
    match *whole.borrow() {
        0 => "-".to_owned(),
        whole => format!("{:.1}%", 100.0 * *part.borrow() as f64 / whole as f64),
    }
}
