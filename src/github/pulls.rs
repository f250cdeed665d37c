//! Pull requests.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{Api, Keep};
use super::git::{Diff, WireFile, diff_if_any};
use super::wire::{NAME, User, WireLabel, label_names};
use crate::config::MergeMethod;
use crate::http::{Error, Refusal, Result};
use crate::model::{Pull, Sha, Time};

/// GitHub lists no more files than this for a pull request.
const LISTED_FILES: usize = 3_000;

#[derive(Serialize, Deserialize)]
struct WirePull {
    number: u32,
    title: String,
    body: Option<String>,
    user: Option<User>,
    #[serde(default)]
    labels: Vec<WireLabel>,
    head: Side,
    base: Side,
    created_at: Time,
    updated_at: Time,
    closed_at: Option<Time>,
    merged_at: Option<Time>,
    stack: Option<Stack>,
}

#[derive(Serialize, Deserialize)]
struct Stack {
    base: StackBase,
}

#[derive(Serialize, Deserialize)]
struct StackBase {
    r#ref: String,
}

#[derive(Serialize, Deserialize)]
struct WireMerge {
    status: String,
    #[serde(default)]
    details: MergeDetails,
}

#[derive(Default, Serialize, Deserialize)]
struct MergeDetails {
    uuid: Option<String>,
    message: Option<String>,
}

/// How far a merge in the background has come.
pub enum MergeProgress {
    /// With the id to ask by.
    Pending(String),
    Merged,
    Enqueued,
    Failed(String),
}

impl From<WireMerge> for MergeProgress {
    fn from(WireMerge { status, details }: WireMerge) -> Self {
        match (status.as_str(), details.uuid) {
            ("merged", _) => Self::Merged,
            ("enqueued", _) => Self::Enqueued,
            ("pending", Some(uuid)) => Self::Pending(uuid),
            _ => Self::Failed(crate::sanitize::clean_text(&details.message.unwrap_or(status))),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Side {
    r#ref: String,
    sha: Sha,
    repo: Option<Identified>,
}

#[derive(Serialize, Deserialize)]
struct Identified {
    id: i64,
    owner: Option<User>,
}

#[derive(Clone, Debug)]
pub struct PullInfo {
    /// Undated.
    pub pull: Pull,
    pub head: Sha,
    /// Who owns the repository that its branch is in.
    pub head_owner: Option<String>,
    /// The target's tip at some time, which may lag what was tested.
    pub base_hint: Sha,
    pub created_at: Time,
    pub updated_at: Time,
    pub merged: bool,
}

impl From<WirePull> for PullInfo {
    fn from(wire: WirePull) -> Self {
        let pull = Pull {
            number: wire.number,
            fork: wire.head.repo.as_ref().map(|repo| repo.id) != wire.base.repo.map(|repo| repo.id),
            target: wire.base.r#ref,
            stack_base: wire.stack.map(|stack| stack.base.r#ref),
            author: wire.user.map(|user| user.login),
            branch: Some(wire.head.r#ref),
            title: wire.title,
            body: wire.body.unwrap_or_default(),
            labels: label_names(wire.labels),
            closed_at: wire.closed_at,
            merged: wire.merged_at.is_some(),
            at: None,
        };
        let (created_at, updated_at, merged) = (wire.created_at, wire.updated_at, wire.merged_at.is_some());
        let head_owner = wire.head.repo.and_then(|repo| repo.owner).map(|owner| owner.login);
        Self { pull, head: wire.head.sha, head_owner, base_hint: wire.base.sha, created_at, updated_at, merged }
    }
}

fn infos(page: Vec<WirePull>) -> Vec<PullInfo> {
    page.into_iter().map(PullInfo::from).collect()
}

impl Api {
    pub async fn pull(&self, number: u32) -> Result<PullInfo> {
        self.get::<WirePull>(self.url(&format!("pulls/{number}"), &[]), Keep::Yes).await.map(PullInfo::from)
    }

    pub async fn open_pulls(&self) -> Result<Vec<PullInfo>> {
        self.list(self.url("pulls", &[("state", "open"), ("per_page", "100")]), Keep::No, infos).await
    }

    /// Open or closed, the latest changed first. It may hold some that changed earlier too.
    pub async fn pulls_changed_since(&self, since: Time) -> Result<Vec<PullInfo>> {
        let url =
            self.url("pulls", &[("state", "all"), ("sort", "updated"), ("direction", "desc"), ("per_page", "50")]);
        self.list_while(url, 200, infos, |last| last.updated_at >= since).await
    }

    /// Open or closed: the hundred that changed last.
    pub async fn recent_pulls(&self) -> Result<Vec<PullInfo>> {
        let url =
            self.url("pulls", &[("state", "all"), ("sort", "updated"), ("direction", "desc"), ("per_page", "100")]);
        self.get(url, Keep::No).await.map(infos)
    }

    /// Open or closed, newest first.
    pub async fn pulls_from(&self, owner: &str, branch: &str) -> Result<Vec<PullInfo>> {
        let url = self.url("pulls", &[("state", "all"), ("head", &format!("{owner}:{branch}")), ("per_page", "30")]);
        self.get(url, Keep::No).await.map(infos)
    }

    /// The open pull requests that hold a commit. GitHub gives none for a fork's.
    pub async fn pulls_with_commit(&self, sha: &Sha) -> Result<Vec<PullInfo>> {
        self.get(self.url(&format!("commits/{sha}/pulls"), &[]), Keep::No).await.map(infos)
    }

    /// Of its present head. Nothing when GitHub cut the list, or gave none.
    pub async fn pull_diff(&self, number: u32) -> Result<Option<Diff>> {
        let url = self.url(&format!("pulls/{number}/files"), &[("per_page", "100")]);
        let files: Vec<WireFile> = diff_if_any(self.list(url, Keep::No, |page| page).await)?.unwrap_or_default();
        Ok((1..LISTED_FILES).contains(&files.len()).then(|| Diff::of(files)))
    }

    pub async fn is_target_of_a_pull(&self, branch: &str) -> Result<bool> {
        let url = self.url("pulls", &[("state", "all"), ("base", branch), ("per_page", "1")]);
        self.get(url, Keep::No).await.map(|page: Vec<WirePull>| !page.is_empty())
    }

    /// Merges the target into its branch, in the background. GitHub refuses if the head is no longer `sha`.
    pub async fn update_branch(&self, number: u32, sha: &Sha) -> Result<()> {
        let body = json!({ "expected_head_sha": sha });
        self.put_once(Method::PUT, &format!("pulls/{number}/update-branch"), body).await.map(drop)
    }

    /// Opens a pull request that reverts a merged one, and gives its number. The REST API has no such call.
    pub async fn revert(&self, number: u32, title: &str, body: &str) -> Result<u32> {
        const MUTATION: &str = "mutation($input: RevertPullRequestInput!) { \
            revertPullRequest(input: $input) { revertPullRequest { number } } }";
        #[derive(Serialize, Deserialize)]
        struct Node {
            node_id: String,
        }
        let Node { node_id } = self.get(self.url(&format!("pulls/{number}"), &[]), Keep::No).await?;
        let input = json!({ "pullRequestId": node_id, "title": title, "body": body });
        let answer = self.mutate(MUTATION, json!({ "input": input })).await?;
        let opened = answer["data"]["revertPullRequest"]["revertPullRequest"]["number"].as_u64();
        opened.and_then(|number| number.try_into().ok()).ok_or_else(|| {
            let message = answer["errors"][0]["message"].as_str().unwrap_or("no revert was opened");
            Error::Refused(Refusal { service: NAME, message: crate::sanitize::clean_text(message) })
        })
    }

    /// GitHub refuses if the head is no longer `sha`.
    pub async fn merge(&self, number: u32, sha: &Sha, method: MergeMethod) -> Result<()> {
        let body = json!({ "sha": sha, "merge_method": method });
        self.put_once(Method::PUT, &format!("pulls/{number}/merge"), body).await.map(drop)
    }

    /// Merges in the background, or adds to the target's merge queue if it has one. On a stack it takes the open
    /// layers below along. Nothing while an earlier request is pending.
    pub async fn merge_or_enqueue(&self, number: u32, sha: &Sha, method: MergeMethod) -> Result<Option<MergeProgress>> {
        let body = json!({ "sha": sha, "merge_method": method });
        match self.put_once(Method::PUT, &format!("pulls/{number}/merge-async"), body).await {
            Err(Error::Refused(why)) if why.says("409") => Ok(None),
            answer => Ok(Some(answer?.json::<WireMerge>()?.into())),
        }
    }

    pub async fn merge_progress(&self, number: u32, id: &str) -> Result<MergeProgress> {
        self.get::<WireMerge>(self.url(&format!("pulls/{number}/merge-async/{id}"), &[]), Keep::No)
            .await
            .map(Into::into)
    }
}
