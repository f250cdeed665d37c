//! The bot's short answers to commands.

use std::collections::BTreeSet;

use askama::Template;
use serde::{Deserialize, Serialize};

use super::{Markup, phrases};
use crate::config::Config;
use crate::model::{CommitVerdict, Hold, Notice, Repo};

/// It is stored until it has been posted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Help,
    UnknownCommand(String),
    MarkUsage,
    MergeUsage,
    QuarantineUsage,
    RebaseUsage,
    RevertUsage,
    NeedsWriteAccess,
    NeedsAuthorOrWriteAccess,
    RightsUnknown,
    Closed,
    RefreshedJustNow,
    NothingToRetry,
    NoSuchFailedJob(RefusedName),
    AmbiguousJob(RefusedName),
    NoSuchFailure(RefusedName),
    AmbiguousFailure(RefusedName),
    OwnFailure(String),
    IssuesAreOff,
    AlreadyWaived(u32),
    NotLabelled,
    Quarantined {
        name: String,
        issue: u32,
    },
    /// It goes on the issue.
    QuarantineReason {
        by: String,
        pr: u32,
        reason: String,
    },
    ManagedByGhstack,
    NotMerged,
    /// With the pull request that does it.
    Reverting(u32),
    MergingIsOff,
    /// With the command, which is also its key.
    SwitchedOff(String),
    Stacked,
    RulesUnknown,
    Enqueued,
    HeadUnsure,
    HeadMoved,
    RealFailures(Vec<String>),
    Held(Vec<Hold>),
    Incident(u32),
    /// What jobs left out, as finished markup.
    NotChecked(String),
    Expired,
    GitHubRefused(String),
    /// Another CI system's jobs, and why they were not run again.
    NotRerun {
        jobs: Vec<String>,
        why: String,
    },
}

impl Reply {
    /// Why a commit that must wait was not merged.
    pub fn held(verdict: &CommitVerdict) -> askama::Result<Self> {
        let incident = verdict.notices.iter().find_map(|notice| match notice {
            Notice::Incident { issue, .. } if verdict.holds.contains(&Hold::Incident) => Some(*issue),
            _ => None,
        });
        Ok(match incident {
            Some(issue) => Self::Incident(issue),
            None if verdict.holds.contains(&Hold::NotChecked) => {
                Self::NotChecked(phrases::holds_in_full(Markup::Markdown, verdict)?)
            }
            None => Self::Held(verdict.holds.clone()),
        })
    }
}

/// A name in a command that stands for nothing, or for too much.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedName {
    name: String,
    /// The first of the names that would do, and how many more there are.
    known: Vec<String>,
    more: usize,
}

impl RefusedName {
    pub fn new(name: &str, known: impl IntoIterator<Item = String>) -> Self {
        const MOST: usize = 20;
        let known: BTreeSet<String> = known.into_iter().collect();
        let more = known.len().saturating_sub(MOST);
        Self { name: name.to_owned(), known: known.into_iter().take(MOST).collect(), more }
    }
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
