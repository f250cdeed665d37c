//! An organisation's or a user's repositories, and a cheap way to see that nothing has happened in one.

use std::sync::Arc;

use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use super::api::{Counted, GitHubClient};
use super::auth::Account;
use super::wire;
use crate::http::{self, Activity, Answer, Caller, Error, Explanation, Page, Priority, Result, optional};
use crate::model::{RepoName, Time};

/// Of a hundred repositories each.
const MAX_PAGES: usize = 200;

pub struct OwnerApi {
    client: Arc<GitHubClient>,
    account: Arc<Account>,
    owner: String,
    caller: Caller,
}

#[derive(Clone, Debug)]
pub struct ListedRepo {
    pub name: RepoName,
    pub pushed_at: Option<Time>,
}

#[derive(Serialize, Deserialize)]
struct WireRepo {
    full_name: RepoName,
    pushed_at: Option<Time>,
    #[serde(default)]
    archived: bool,
    #[serde(default)]
    disabled: bool,
}

/// What changes when an issue, a pull request or a run does.
#[derive(Serialize, Deserialize)]
struct Version {
    id: i64,
    updated_at: Time,
    status: Option<String>,
    comments: Option<u64>,
}

impl http::Service for OwnerApi {
    const NAME: &'static str = wire::NAME;
    const KEEPS_TIME: bool = true;

    fn caller(&self) -> &Caller {
        &self.caller
    }

    async fn headers(&self) -> Result<HeaderMap> {
        self.account.headers().await
    }

    fn explain(&self, answer: Answer) -> Explanation {
        wire::explain(answer)
    }

    async fn renew(&self, rejected: &HeaderMap) -> bool {
        self.account.discard_token(rejected).await
    }

    fn observe(&self, answer: &Answer) {
        self.account.quota.observe(answer);
    }
}

impl OwnerApi {
    pub async fn new(client: &Arc<GitHubClient>, owner: &str) -> Result<Self> {
        let account = client.accounts.for_owner(owner).await?;
        let activity = Arc::new(Activity::new(client.http.clock.tick()));
        let caller = Caller::new(&client.http.limits, Priority::Background, activity);
        Ok(Self { client: client.clone(), account, owner: owner.to_owned(), caller })
    }

    /// Those that can be seen and are not archived. A repository may come twice.
    pub async fn repositories(&self) -> Result<Vec<ListedRepo>> {
        #[derive(Serialize, Deserialize)]
        struct Installed {
            repositories: Vec<WireRepo>,
        }
        let (owner, all) = (self.owner.as_str(), std::convert::identity);
        let mut found = if self.account.app().is_some() {
            self.list(&["installation", "repositories"], |page: Installed| page.repositories).await?
        } else if let Some(found) = optional(self.list(&["orgs", owner, "repos"], all).await)? {
            found
        } else {
            let public = optional(self.list(&["users", owner, "repos"], all).await)?;
            let public =
                public.ok_or_else(|| Error::NotFound(wire::refusal(format!("organisation or user {owner}"))))?;
            // A user's private repositories are only in the list of the token's own, which not every token has.
            let own = self.list(&["user", "repos"], all).await;
            let own = own.or_else(|error| if error.is_denied() { Ok(Vec::new()) } else { Err(error) })?;
            public.into_iter().chain(own).collect()
        };
        found.retain(|it| !it.archived && !it.disabled);
        Ok(found.into_iter().map(|it| ListedRepo { name: it.full_name, pushed_at: it.pushed_at }).collect())
    }

    /// Changes with any push, pull request, issue, comment or recent run. It takes two requests, which cost no quota
    /// while it stays the same.
    pub async fn fingerprint(&self, repo: &ListedRepo) -> Result<String> {
        let url = |path: &'static str, query: &[(&str, &str)]| {
            self.client
                .http
                .url(["repos"].into_iter().chain(repo.name.as_str().split('/')).chain(path.split('/')), query)
        };
        let issues = self.page::<Vec<Version>>(url("issues", &[("state", "all"), ("sort", "updated")])).await?;
        let runs = self.page::<Counted<Version>>(url("actions/runs", &[("exclude_pull_requests", "true")])).await?;
        let all = serde_json::to_vec(&(repo.pushed_at, issues.value, runs.value)).unwrap_or_default();
        Ok(hex::encode(&Sha256::digest(all)[..16]))
    }

    async fn page<T: Serialize + DeserializeOwned>(&self, url: Url) -> Result<Page<T>> {
        Box::pin(self.client.http.page(self, url, Some(&*self.client.cache))).await
    }

    async fn list<P: Serialize + DeserializeOwned>(
        &self,
        path: &[&str],
        items: fn(P) -> Vec<WireRepo>,
    ) -> Result<Vec<WireRepo>> {
        let (mut url, mut all) = (self.client.http.url(path.iter().copied(), &[("per_page", "100")]), Vec::new());
        for _ in 0..MAX_PAGES {
            let Page { value, next } = self.page(url).await?;
            all.extend(items(value));
            let Some(next) = next else { return Ok(all) };
            url = next;
        }
        Err(Error::CutShort { path: path.join("/") })
    }
}
