//! The bot's short answers to commands.

use askama::Template;
use serde::{Deserialize, Serialize};

use super::{Markup, phrases};
use crate::config::Config;
use crate::model::{Hold, Repo};

/// It is stored until it has been posted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Help,
    UnknownCommand(String),
    MarkUsage,
    MergeUsage,
    NeedsWriteAccess,
    NeedsAuthorOrWriteAccess,
    RightsUnknown,
    Closed,
    RefreshedJustNow,
    NothingToRetry,
    NoSuchFailedJob(String),
    AmbiguousJob(String),
    MergingIsOff,
    Stacked,
    RulesUnknown,
    Enqueued,
    HeadUnsure,
    HeadMoved,
    RealFailures(Vec<String>),
    Held(Vec<Hold>),
    Incident(u32),
    Expired,
    GitHubRefused(String),
    /// Another CI system's jobs, and why they were not run again.
    NotRerun {
        jobs: Vec<String>,
        why: String,
    },
}

#[derive(Template)]
#[template(path = "reply.md", escape = "none")]
struct ReplyTemplate<'a> {
    m: Markup,
    reply: &'a Reply,
    repo: &'a Repo,
    config: &'a Config,
}

/// The last line of the answer to one command, by which it is found again.
pub fn reply_marker(comment: i64, line: u32) -> String {
    format!("<!-- triager:reply {comment}.{line} -->")
}

pub fn reply(reply: &Reply, repo: &Repo, config: &Config, marker: &str) -> askama::Result<String> {
    let text = ReplyTemplate { m: Markup::Markdown, reply, repo, config }.render()?;
    Ok(format!("{}\n\n{marker}\n", text.trim()))
}
