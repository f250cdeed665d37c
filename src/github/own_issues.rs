//! Filing and editing the bot's own issues, and reading CODEOWNERS for them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{Api, Keep};
use super::issues::{IssueInfo, WireIssue, issues};
use crate::http::{Result, optional};

/// GitHub uses the first of these that exists.
const CODEOWNERS: [&str; 3] = [".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"];

/// What an edit does besides replacing the body.
#[derive(Clone, Debug, PartialEq)]
pub enum IssueChange {
    BodyOnly,
    Close,
    /// With the labels that it keeps, if it loses any.
    Reopen(Option<Vec<String>>),
}

impl Api {
    /// Open and closed, oldest first. The search is not used, since its index lags.
    pub async fn own_issues(&self) -> Result<Vec<IssueInfo>> {
        let login = self.login().await?;
        let query = [("creator", login.as_str()), ("state", "all"), ("sort", "created"), ("per_page", "100")];
        let mut listed = self.list(self.url("issues", &query), Keep::Yes, issues).await?;
        listed.retain(|info| info.is_by(&login));
        listed.sort_by_key(|info| info.issue.number);
        Ok(listed)
    }

    /// Gives its number.
    pub async fn create_issue(&self, title: &str, body: &str) -> Result<u32> {
        let created: WireIssue =
            self.put_once(Method::POST, "issues", json!({ "title": title, "body": body })).await?.json()?;
        created.user.iter().for_each(|user| self.learn_login(&user.login));
        Ok(created.number)
    }

    pub async fn edit_issue(&self, number: u32, body: &str, change: &IssueChange) -> Result<()> {
        let fields = match change {
            IssueChange::BodyOnly => json!({ "body": body }),
            IssueChange::Close => json!({ "body": body, "state": "closed", "state_reason": "completed" }),
            IssueChange::Reopen(None) => json!({ "body": body, "state": "open" }),
            IssueChange::Reopen(Some(labels)) => json!({ "body": body, "state": "open", "labels": labels }),
        };
        self.put(Method::PATCH, &format!("issues/{number}"), fields).await.map(drop)
    }

    /// As it is on the default branch; nothing if there is none.
    pub async fn codeowners(&self) -> Result<Option<String>> {
        for path in CODEOWNERS {
            if let Some(text) = self.file(path).await? {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// A file of the default branch; nothing if there is none. It is not kept, since a kept answer is masked.
    pub async fn file(&self, path: &str) -> Result<Option<String>> {
        #[derive(Serialize, Deserialize)]
        struct File {
            content: String,
        }
        let file: Option<File> = optional(self.get(self.url(&format!("contents/{path}"), &[]), Keep::No).await)?;
        let bytes = file.and_then(|file| BASE64_STANDARD.decode(file.content.replace('\n', "")).ok());
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}
