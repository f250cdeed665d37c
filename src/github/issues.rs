//! Issues, comments and reactions.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, Keep};
use super::wire::{User, WireLabel, label_names};
use crate::http::{Error, Result, optional};
use crate::model::{Issue, Time};

const ACKNOWLEDGEMENT: &str = "eyes";

#[derive(Serialize, Deserialize)]
pub(super) struct WireIssue {
    pub number: u32,
    title: String,
    body: Option<String>,
    pub user: Option<User>,
    assignees: Option<Vec<User>>,
    #[serde(default)]
    labels: Vec<WireLabel>,
    created_at: Time,
    updated_at: Time,
    closed_at: Option<Time>,
    pull_request: Option<Present>,
}

#[derive(Serialize, Deserialize)]
struct Present {}

pub struct IssueInfo {
    /// Undated, and with its author's rights unknown.
    pub issue: Issue,
    pub author: Option<String>,
    pub assignees: Vec<String>,
    pub updated_at: Time,
}

impl IssueInfo {
    pub fn is_by(&self, login: &str) -> bool {
        self.author.as_ref().is_some_and(|author| author.eq_ignore_ascii_case(login))
    }
}

/// GitHub lists pull requests among the issues.
pub(super) fn issues(page: Vec<WireIssue>) -> Vec<IssueInfo> {
    let info = |wire: WireIssue| IssueInfo {
        author: wire.user.map(|user| user.login),
        assignees: wire.assignees.into_iter().flatten().map(|user| user.login).collect(),
        updated_at: wire.updated_at,
        issue: Issue {
            number: wire.number,
            title: wire.title,
            labels: label_names(wire.labels),
            opened_at: wire.created_at,
            body: wire.body.unwrap_or_default(),
            closed_at: wire.closed_at,
            at: None,
            author_can_write: false,
            may_be_edited: false,
            flake: None,
        },
    };
    page.into_iter().filter(|wire| wire.pull_request.is_none()).map(info).collect()
}

#[derive(Serialize, Deserialize)]
struct WireComment {
    id: i64,
    issue_url: String,
    user: Option<User>,
    body: Option<String>,
    created_at: Time,
    updated_at: Time,
}

#[derive(Clone, Debug)]
pub struct IssueComment {
    pub id: i64,
    /// The issue or pull request that it is on.
    pub number: u32,
    pub author: String,
    pub by_bot: bool,
    pub body: String,
    pub created_at: Time,
    pub updated_at: Time,
}

impl IssueComment {
    /// Anyone can copy a marker, so a comment is the bot's only by its author.
    pub fn is_by(&self, login: &str) -> bool {
        self.author.eq_ignore_ascii_case(login)
    }

    /// Anyone with write access can edit another's comment, and a bot can be made to repeat a stranger's text.
    pub fn may_hold_commands(&self) -> bool {
        self.created_at == self.updated_at && !self.by_bot && self.body.contains(['/', '@'])
    }
}

impl From<WireComment> for IssueComment {
    fn from(wire: WireComment) -> Self {
        let user = wire.user.unwrap_or_default();
        Self {
            id: wire.id,
            number: wire.issue_url.rsplit('/').next().and_then(|number| number.parse().ok()).unwrap_or_default(),
            by_bot: user.r#type == "Bot" || user.login.ends_with("[bot]"),
            author: user.login,
            body: wire.body.unwrap_or_default(),
            created_at: wire.created_at,
            updated_at: wire.updated_at,
        }
    }
}

fn comments(page: Vec<WireComment>) -> Vec<IssueComment> {
    page.into_iter().map(IssueComment::from).collect()
}

impl Api {
    pub async fn open_issues(&self, label: &str) -> Result<Vec<IssueInfo>> {
        self.list(self.url("issues", &[("labels", label), ("state", "open"), ("per_page", "100")]), Keep::Yes, issues)
            .await
    }

    /// The open ones, and those closed since `since`.
    pub async fn labelled_issues(&self, label: &str, since: Time) -> Result<Vec<IssueInfo>> {
        let (open, closed) = tokio::try_join!(self.open_issues(label), self.closed_issues(label, since))?;
        Ok(open.into_iter().chain(closed).collect())
    }

    /// The closed ones that changed since `since`.
    pub async fn closed_issues(&self, label: &str, since: Time) -> Result<Vec<IssueInfo>> {
        let since = since.to_string();
        self.list(
            self.url("issues", &[("labels", label), ("state", "closed"), ("since", &since), ("per_page", "100")]),
            Keep::Yes,
            issues,
        )
        .await
    }

    /// When an issue last got one of these labels. Nothing if that is not known.
    pub async fn labelled_at(&self, number: u32, labels: &[&str]) -> Result<Option<Time>> {
        #[derive(Serialize, Deserialize)]
        struct Event {
            event: String,
            label: Option<WireLabel>,
            created_at: Time,
        }
        let url = self.url(&format!("issues/{number}/events"), &[("per_page", "100")]);
        let events: Vec<Event> = optional(self.list(url, Keep::No, |page| page).await)?.unwrap_or_default();
        let time = |it: Event| {
            let names = label_names(it.label.into_iter().collect());
            let is_wanted = names.iter().any(|name| labels.iter().any(|label| label.eq_ignore_ascii_case(name)));
            (it.event == "labeled" && is_wanted).then_some(it.created_at)
        };
        Ok(events.into_iter().filter_map(time).max())
    }

    /// Nothing if it was deleted, or moved to another repository.
    pub async fn issue(&self, number: u32) -> Result<Option<IssueInfo>> {
        #[derive(Serialize, Deserialize)]
        struct Placed {
            repository_url: Option<String>,
            #[serde(flatten)]
            issue: WireIssue,
        }
        let found: Option<Placed> = optional(self.get(self.url(&format!("issues/{number}"), &[]), Keep::Yes).await)?;
        let is_here =
            |it: &Placed| it.repository_url.as_ref().is_none_or(|url| url.ends_with(&format!("/{}", self.repo)));
        Ok(found.filter(is_here).and_then(|it| issues(vec![it.issue]).pop()))
    }

    /// With any labels or none, so that a label's removal is seen.
    pub async fn issues_changed_since(&self, since: Time) -> Result<Vec<IssueInfo>> {
        let url =
            self.url("issues", &[("state", "all"), ("sort", "updated"), ("direction", "desc"), ("per_page", "50")]);
        let mut found = Vec::new();
        let read = self.pages(url, Keep::Yes, 100, |page: Vec<WireIssue>| {
            let more = page.last().is_some_and(|last| last.updated_at >= since);
            found.extend(issues(page));
            more
        });
        read.await?;
        Ok(found)
    }

    /// On any issue or pull request, the latest changed first. It may hold some that changed earlier too.
    pub async fn comments_since(&self, since: Time) -> Result<Vec<IssueComment>> {
        let url = self.url("issues/comments", &[("sort", "updated"), ("direction", "desc"), ("per_page", "50")]);
        self.list_while(url, 100, comments, |last| last.updated_at >= since).await
    }

    /// Oldest first.
    pub async fn comments_on(&self, number: u32) -> Result<Vec<IssueComment>> {
        // The list is large, and worth keeping only for somebody who is waiting and will ask again.
        let keep = if self.priority() == crate::http::Priority::Urgent { Keep::Yes } else { Keep::No };
        self.list(self.url(&format!("issues/{number}/comments"), &[("per_page", "100")]), keep, comments).await
    }

    /// A comment's text, unless it was deleted.
    pub async fn comment_text(&self, id: i64) -> Result<Option<String>> {
        let found = optional(self.get(self.url(&format!("issues/comments/{id}"), &[]), Keep::Yes).await)?;
        Ok(found.map(|wire: WireComment| wire.body.unwrap_or_default()))
    }

    pub async fn create_comment(&self, number: u32, body: &str) -> Result<i64> {
        let answer = self.put_once(Method::POST, &format!("issues/{number}/comments"), json!({ "body": body })).await?;
        let created = IssueComment::from(answer.json::<WireComment>()?);
        self.learn_login(&created.author);
        Ok(created.id)
    }

    /// Returns whether the comment still exists.
    pub async fn edit_comment(&self, id: i64, body: &str) -> Result<bool> {
        Ok(optional(self.put(Method::PATCH, &format!("issues/comments/{id}"), json!({ "body": body })).await)?
            .is_some())
    }

    pub async fn delete_comment(&self, id: i64) -> Result<()> {
        optional(self.put(Method::DELETE, &format!("issues/comments/{id}"), json!({})).await).map(drop)
    }

    /// Returns whether the comment still exists.
    pub async fn acknowledge(&self, comment: i64) -> Result<bool> {
        let path = format!("issues/comments/{comment}/reactions");
        match self.put(Method::POST, &path, json!({ "content": ACKNOWLEDGEMENT })).await {
            // A locked conversation, or an author who has blocked the bot, says nothing about the token's rights.
            Err(Error::Forbidden(why)) if why.says("locked") => Ok(true),
            answer => Ok(optional(answer)?.is_some()),
        }
    }

    pub async fn has_acknowledged(&self, comment: i64) -> Result<bool> {
        let login = self.login().await?;
        let url = self
            .url(&format!("issues/comments/{comment}/reactions"), &[("content", ACKNOWLEDGEMENT), ("per_page", "100")]);
        let reactions: Vec<Value> = optional(self.list(url, Keep::No, |page| page).await)?.unwrap_or_default();
        Ok(reactions.iter().any(|it| it["content"] == ACKNOWLEDGEMENT && it["user"]["login"] == login.as_str()))
    }
}
