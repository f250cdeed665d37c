//! What the bot says when a breakage opens and when it ends: on a pull request, and in a chat.

use askama::Template;
use serde_json::{Value, json};

use super::addresses::breakages_url;
use super::branch::BreakageText;
use super::{Markup, count};
use crate::config::Config;
use crate::health::Breakage;
use crate::model::{BranchFacts, Sha};

const MAX_SUSPECTS: usize = 5;

#[derive(Template)]
#[template(path = "notice_opened.txt")]
struct Opened<'a> {
    m: Markup,
    facts: &'a BranchFacts,
    text: BreakageText<'a>,
    /// It goes on the pull request of the only suspect.
    on_pull: bool,
    /// That pull request, if a command may revert it.
    revertible: Option<u32>,
    url: Option<String>,
}

#[derive(Template)]
#[template(path = "notice_ended.txt")]
struct Ended<'a> {
    m: Markup,
    facts: &'a BranchFacts,
    name: &'a str,
    text: Option<BreakageText<'a>>,
    /// Other breakages are open.
    others: usize,
}

/// A pull request's comment is Markdown; a chat's message is in Slack's markup.
pub fn opened(m: Markup, config: &Config, facts: &BranchFacts, breakage: &Breakage) -> askama::Result<String> {
    let text = BreakageText { m, repo: &facts.repo, breakage };
    let url = breakages_url(config, &facts.repo.name, &breakage.first_bad.sha);
    let revertible =
        breakage.culprit().and_then(|it| it.pr).filter(|_| config.commands.enabled && config.commands.revert);
    Opened { m, facts, text, on_pull: m == Markup::Markdown, revertible, url }.render()
}

/// Its first test, or else its first job.
pub fn name(breakage: &Breakage) -> String {
    breakage
        .failures
        .iter()
        .find_map(|failure| failure.test.clone())
        .unwrap_or_else(|| breakage.jobs[0].key.to_string())
}

/// `breakage` is absent if what was announced no longer counts as one.
pub fn ended(
    m: Markup,
    facts: &BranchFacts,
    name: &str,
    breakage: Option<&Breakage>,
    others: usize,
) -> askama::Result<String> {
    let text = breakage.map(|breakage| BreakageText { m, repo: &facts.repo, breakage });
    Ended { m, facts, name, text, others }.render()
}

#[derive(Clone, Copy)]
pub enum NoticeMoment {
    Opened,
    Ended,
}

/// The last line of a comment, by which it is known to have been written already.
pub fn marker(culprit: &Sha, moment: NoticeMoment) -> String {
    let moment = match moment {
        NoticeMoment::Opened => "opened",
        NoticeMoment::Ended => "ended",
    };
    format!("<!-- triager:breakage {culprit} {moment} -->")
}

/// The body that Slack's incoming webhooks take, and the services that copy them.
pub fn chat_message(text: &str) -> Value {
    json!({ "text": text, "unfurl_links": false })
}
