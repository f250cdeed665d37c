//! One repository's API: its addresses, quota and lists. The endpoints are in the sibling modules.

use std::sync::{Arc, Mutex, PoisonError};

use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::SpooledTempFile;
use url::Url;

use super::auth::{Account, Accounts, Credentials};
use super::quota::{Need, Quota, Spending};
use super::wire::{self, User};
use crate::clock::Clock;
use crate::config;
use crate::http::{self, Activity, Answer, Caller, Counters, Error, Explanation, Kind, Limits, Page};
use crate::http::{Priority, Request, ResponseCache, Result};
use crate::model::{RepoName, Span, Time};

/// GitHub's secondary limit on creating content.
const WRITES_PER_HOUR: usize = 500;
/// Of those, the ones that only checks may use, so that no passed check stays for want of a write.
const WRITES_FOR_CHECKS: usize = 50;
/// Who a workflow's token acts as. It may not ask.
const WORKFLOW_LOGIN: &str = "github-actions[bot]";

/// What the APIs of all repositories share.
pub struct GitHubClient {
    pub(super) http: Arc<http::Client>,
    pub(super) accounts: Accounts,
    pub(super) cache: Arc<dyn ResponseCache>,
    quota_reserve: f64,
    login: Mutex<Option<String>>,
    /// Held while the login is asked for, so that many callers at once ask only once.
    asking_login: tokio::sync::Mutex<()>,
}

pub(super) fn http_client(config: &config::GitHub, clock: Arc<dyn Clock>) -> anyhow::Result<http::Client> {
    let limits = Limits {
        reads_in_flight: config.parallel_reads.get().into(),
        requests_per_minute: config.requests_per_minute.get() as usize,
        time_per_minute: Some(config.server_time_per_minute.0.duration()),
        writes_per_hour: WRITES_PER_HOUR,
        write_gap: config.write_gap,
        timeout: config.timeout.0.duration(),
    };
    http::Client::new(config.api_url.0.clone(), limits, clock)
}

impl GitHubClient {
    pub fn new(
        config: &config::GitHub,
        credentials: Credentials,
        clock: Arc<dyn Clock>,
        cache: Arc<dyn ResponseCache>,
    ) -> anyhow::Result<Arc<Self>> {
        let http = Arc::new(http_client(config, clock)?);
        let (accounts, login) = (Accounts::new(credentials, &http), config.login.clone().into());
        Ok(Arc::new(Self {
            http,
            accounts,
            cache,
            quota_reserve: config.quota_reserve.0,
            login,
            asking_login: ().into(),
        }))
    }

    pub fn counters(&self) -> Counters {
        self.http.counters()
    }

    /// Its requests are counted in `activity`.
    pub async fn api(self: &Arc<Self>, repo: &RepoName, priority: Priority, activity: Arc<Activity>) -> Result<Api> {
        let account = self.accounts.for_repo(repo).await?;
        let spending = account.quota.spending_of(repo);
        let caller = Arc::new(Caller::new(&self.http.limits, priority, activity));
        Ok(Api { client: self.clone(), account, repo: repo.clone(), need: Need::Now, caller, spending })
    }
}

/// The API of one repository.
#[derive(Clone)]
pub struct Api {
    client: Arc<GitHubClient>,
    pub(super) account: Arc<Account>,
    pub(super) repo: RepoName,
    need: Need,
    caller: Arc<Caller>,
    spending: Arc<Spending>,
}

/// Whether an answer is kept, to ask later whether it has changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Yes,
    No,
}

/// A page of a list that comes with its length.
#[derive(Serialize, Deserialize)]
pub(super) struct Counted<T> {
    /// It also makes a saved page change when a later page appears.
    pub total_count: usize,
    #[serde(alias = "workflows", alias = "workflow_runs", alias = "jobs", alias = "artifacts")]
    #[serde(alias = "check_suites", alias = "check_runs")]
    pub items: Vec<T>,
}

impl http::Service for Api {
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

    fn not_before(&self, kind: Kind, in_flight: usize) -> Option<Time> {
        let available = self.available(if kind.is_write() { Need::Now } else { self.need })?;
        self.quota().filter(|_| available <= in_flight as i64).map(|quota| quota.reset + Span(1))
    }

    fn observe(&self, answer: &Answer) {
        self.account.quota.observe(answer);
        self.spending.observe(answer);
    }
}

impl Api {
    /// The same API, whose reads have another claim on the quota.
    pub fn with_need(&self, need: Need) -> Self {
        Self { need, ..self.clone() }
    }

    /// The same API for another piece of work.
    pub fn with_priority(&self, priority: Priority) -> Self {
        let caller = Caller::new(&self.client.http.limits, priority, self.caller.activity.clone());
        Self { caller: Arc::new(caller), ..self.clone() }
    }

    pub fn priority(&self) -> Priority {
        self.caller.priority
    }

    pub fn quota(&self) -> Option<Quota> {
        self.account.quota.get()
    }

    /// How many more requests of this need the quota allows; nothing where there is no quota.
    pub fn available(&self, need: Need) -> Option<i64> {
        self.account.quota.available(&self.spending, need, self.client.quota_reserve, self.client.http.clock.now())
    }

    pub fn can_afford(&self, need: Need) -> bool {
        self.available(need).is_none_or(|requests| requests > 0)
    }

    /// Fails if the hour has no write left but for checks.
    pub fn ensure_writes_left(&self) -> Result<()> {
        let until = self.client.http.writes_spent_until(WRITES_FOR_CHECKS);
        until
            .filter(|until| *until - self.client.http.clock.now() > Span::MINUTE)
            .map_or(Ok(()), |until| Err(Error::OutOfWrites(until)))
    }

    /// The login under which the bot writes.
    pub async fn login(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct App {
            slug: Option<String>,
            name: String,
        }
        let _asking = self.client.asking_login.lock().await;
        if let Some(login) = self.known_login() {
            return Ok(login);
        }
        let login = match self.account.app() {
            Some(app) => {
                let App { slug, name } = app.ask(Method::GET, "app").await?;
                format!("{}[bot]", slug.unwrap_or_else(|| name.to_lowercase().replace(' ', "-")))
            }
            None => match self.get::<User>(self.client.http.url(["user"], &[]), Keep::No).await {
                Err(Error::Forbidden(_)) => WORKFLOW_LOGIN.to_owned(),
                user => user?.login,
            },
        };
        self.learn_login(&login);
        Ok(login)
    }

    pub fn known_login(&self) -> Option<String> {
        self.client.login.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A write's answer is the last word on who the bot is.
    pub(super) fn learn_login(&self, login: &str) {
        *self.client.login.lock().unwrap_or_else(PoisonError::into_inner) = Some(login.to_owned());
    }

    pub(super) fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let segments = ["repos"].into_iter().chain(self.repo.as_str().split('/')).chain(path.split('/'));
        self.client.http.url(segments.filter(|segment| !segment.is_empty()), query)
    }

    pub(super) async fn page<T: Serialize + DeserializeOwned>(&self, url: Url, keep: Keep) -> Result<Page<T>> {
        Box::pin(self.client.http.page(self, url, (keep == Keep::Yes).then_some(&*self.client.cache))).await
    }

    pub(super) async fn get<T: Serialize + DeserializeOwned>(&self, url: Url, keep: Keep) -> Result<T> {
        Ok(self.page(url, keep).await?.value)
    }

    /// Follows `Link` for up to `most` pages, while `more` wants the next one. Returns whether it saw the last.
    pub(super) async fn pages<T: Serialize + DeserializeOwned>(
        &self,
        first: Url,
        keep: Keep,
        most: usize,
        mut more: impl FnMut(T) -> bool,
    ) -> Result<bool> {
        let mut url = first;
        for _ in 0..most {
            let Page { value, next } = self.page(url, keep).await?;
            match (more(value), next) {
                (_, None) => return Ok(true),
                (false, Some(_)) => break,
                (true, Some(next)) => url = next,
            }
        }
        Ok(false)
    }

    /// The start of a sorted list: up to `most` whole pages, until one ends in an item that is no longer `wanted`.
    pub(super) async fn list_while<P: Serialize + DeserializeOwned, T>(
        &self,
        url: Url,
        most: usize,
        items: fn(P) -> Vec<T>,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        let read = self.pages(url, Keep::Yes, most, |page| {
            found.extend(items(page));
            found.last().is_some_and(&wanted)
        });
        read.await?;
        Ok(found)
    }

    /// Every item of a list; `items` takes them out of a page.
    pub(super) async fn list<P: Serialize + DeserializeOwned, T>(
        &self,
        url: Url,
        keep: Keep,
        items: fn(P) -> Vec<T>,
    ) -> Result<Vec<T>> {
        const MAX_PAGES: usize = 100;
        let (mut all, path) = (Vec::new(), url.path().to_owned());
        let whole = self.pages(url, keep, MAX_PAGES, |page| {
            all.extend(items(page));
            true
        });
        if whole.await? { Ok(all) } else { Err(Error::CutShort { path }) }
    }

    /// Every item of a list that comes with its length. Fewer than that are an error.
    pub(super) async fn counted<T: Serialize + DeserializeOwned>(&self, url: Url, keep: Keep) -> Result<Vec<T>> {
        let first = self.page(url.clone(), keep).await?;
        self.rest_of_counted(&url, first, keep).await
    }

    pub(super) async fn rest_of_counted<T: Serialize + DeserializeOwned>(
        &self,
        url: &Url,
        first: Page<Counted<T>>,
        keep: Keep,
    ) -> Result<Vec<T>> {
        let Counted { total_count, mut items } = first.value;
        if let Some(next) = first.next {
            items.extend(self.list(next, keep, |page: Counted<T>| page.items).await?);
        }
        if items.len() < total_count { Err(Error::CutShort { path: url.path().to_owned() }) } else { Ok(items) }
    }

    /// For a write that may safely be repeated.
    pub(super) async fn put(&self, method: Method, path: &str, body: Value) -> Result<Answer> {
        self.write(Request::new(Kind::Write, method, self.url(path, &[])), body, WRITES_FOR_CHECKS).await
    }

    /// For a write that must not be repeated blindly.
    pub(super) async fn put_once(&self, method: Method, path: &str, body: Value) -> Result<Answer> {
        self.write(Request::new(Kind::WriteOnce, method, self.url(path, &[])), body, WRITES_FOR_CHECKS).await
    }

    /// The same for a check, which may use the hour's last writes.
    pub(super) async fn put_check(&self, method: Method, path: &str, body: Value) -> Result<Answer> {
        self.write(Request::new(Kind::WriteOnce, method, self.url(path, &[])), body, 0).await
    }

    /// A GraphQL mutation. Its errors come in a successful answer.
    pub(super) async fn mutate(&self, query: &str, variables: Value) -> Result<Value> {
        let mut url = self.client.http.url(["graphql"], &[]);
        // On Enterprise Server it lies beside the REST API, and not under it.
        if let Some(root) = url.path().strip_suffix("/v3/graphql").map(str::to_owned) {
            url.set_path(&format!("{root}/graphql"));
        }
        let body = serde_json::json!({ "query": query, "variables": variables });
        self.write(Request::new(Kind::WriteOnce, Method::POST, url), body, WRITES_FOR_CHECKS).await?.json()
    }

    async fn write(&self, request: Request, body: Value, leaves_writes: usize) -> Result<Answer> {
        Box::pin(self.client.http.send(self, Request { body: Some(body), leaves_writes, ..request })).await
    }

    pub(super) async fn download(&self, path: &str, max_bytes: u64) -> Result<SpooledTempFile> {
        Ok(self.client.http.send(self, Request::download(self.url(path, &[]), max_bytes)).await?.body)
    }
}
