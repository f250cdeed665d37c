//! Requests to one system's API, with its token and within its limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use headers::{Authorization, HeaderMapExt};
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::SpooledTempFile;
use url::Url;

use super::build::TestResults;
use crate::http::{self, Answer, Caller, Error, Explanation, Kind, RateLimit, Refusal, Request, Result, optional};
use crate::http::{MAX_ARTIFACT_BYTES, MAX_LOG_BYTES};
use crate::model::{Span, Time};

const NAME: &str = "the CI system";
/// A list that goes on for longer has a loop in it.
pub const MAX_PAGES: usize = 100;
const MAX_REPORTS: usize = 100;

/// How a system takes its token.
#[derive(Clone, Copy)]
pub enum Scheme {
    Bearer,
    /// `USER:TOKEN`, or a token alone as the password.
    Basic,
    Header(&'static str),
}

impl Scheme {
    /// Nothing if the token cannot go in a header.
    pub fn headers(self, token: &str) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        match self {
            Self::Bearer => headers.typed_insert(Authorization::bearer(token).ok()?),
            Self::Basic => {
                let (user, password) = token.split_once(':').unwrap_or(("", token));
                headers.typed_insert(Authorization::basic(user, password));
            }
            Self::Header(name) => drop(headers.insert(name, HeaderValue::from_str(token).ok()?)),
        }
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        Some(headers)
    }
}

/// The headers in which a system counts the requests that are left, and the seconds until there are more.
pub struct QuotaHeaders {
    pub remaining: &'static str,
    pub reset: &'static str,
}

/// One token's way to one API.
pub struct TokenAccount {
    http: Arc<http::Client>,
    credentials: HeaderMap,
    quotas: &'static [QuotaHeaders],
    spent_until: AtomicI64,
}

impl TokenAccount {
    pub fn new(http: Arc<http::Client>, credentials: HeaderMap, quotas: &'static [QuotaHeaders]) -> Self {
        Self { http, credentials, quotas, spent_until: AtomicI64::default() }
    }

    pub fn http(&self) -> &http::Client {
        &self.http
    }

    fn spent_until(&self, answer: &Answer) -> Option<Time> {
        let is_refused = answer.status == StatusCode::TOO_MANY_REQUESTS;
        let spent = self.quotas.iter().filter(|it| answer.number(it.remaining).map_or(is_refused, |left| left == 0));
        spent.filter_map(|it| answer.number(it.reset)).max().map(|seconds| self.http.clock.now() + Span(seconds))
    }
}

#[derive(Clone)]
pub struct SiteApi {
    account: Arc<TokenAccount>,
    caller: Arc<Caller>,
    accept: &'static str,
}

impl http::Service for SiteApi {
    const NAME: &'static str = NAME;
    const SIGNS_REDIRECTS: bool = false;
    const RETRIES_TIMEOUTS: bool = false;
    const REDIRECTS_TO_SIGN_IN: bool = true;

    fn caller(&self) -> &Caller {
        &self.caller
    }

    async fn headers(&self) -> Result<HeaderMap> {
        let mut headers = self.account.credentials.clone();
        headers.insert(header::ACCEPT, HeaderValue::from_static(self.accept));
        Ok(headers)
    }

    /// Only a refused write is explained in the server's words, since an answer to a bad token may quote the token.
    fn explain(&self, answer: Answer) -> Explanation {
        let limit = self.account.spent_until(&answer).filter(|_| answer.status == StatusCode::TOO_MANY_REQUESTS);
        let body = matches!(answer.status.as_u16(), 400 | 409 | 422).then(|| answer.json::<Value>().ok()).flatten();
        let message = body.and_then(|body| Some(body.get("message")?.as_str()?.to_owned()));
        Explanation { message, limit: limit.map(RateLimit::Spent) }
    }

    fn not_before(&self, _: Kind, _: usize) -> Option<Time> {
        Some(Time(self.account.spent_until.load(Ordering::Relaxed)))
    }

    fn observe(&self, answer: &Answer) {
        if let Some(until) = self.account.spent_until(answer) {
            self.account.spent_until.fetch_max(until.0, Ordering::Relaxed);
        }
    }
}

impl SiteApi {
    pub fn new(account: Arc<TokenAccount>, caller: Caller) -> Self {
        Self { account, caller: Arc::new(caller), accept: "application/json" }
    }

    /// An address under the configured API. Each segment and value is escaped.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>, query: &[(&str, &str)]) -> Url {
        self.account.http.url(segments, query)
    }

    async fn send(&self, request: Request) -> Result<Answer> {
        let answer = self.account.http.send(self, request).await?;
        // A sign-in page in place of what was asked for.
        let is_page = answer.header(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"))
            && answer.was_redirected;
        if is_page || answer.status == StatusCode::NON_AUTHORITATIVE_INFORMATION {
            Err(Error::Unauthorized(refusal("a sign-in page")))
        } else {
            Ok(answer)
        }
    }

    /// An answer without content gives the default.
    pub async fn get<T: DeserializeOwned + Default>(&self, url: Url) -> Result<T> {
        let answer = self.send(Request::get(url)).await?;
        if answer.status == StatusCode::NO_CONTENT { Ok(T::default()) } else { answer.json() }
    }

    /// A list whose pages are joined by `Link` headers. Only the query is taken from them.
    pub async fn list<T: DeserializeOwned>(&self, mut url: Url) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let answer = self.send(Request::get(url.clone())).await?;
            let next = http::next_page(&url, answer.header(header::LINK))?;
            all.extend(answer.json::<Vec<T>>()?);
            let Some(next) = next else { return Ok(all) };
            url.set_query(next.query());
        }
        Err(cut_short(&url))
    }

    /// A list whose pages each give their items and a token for the next, which goes in the query as `parameter`.
    pub async fn list_by_token<P: DeserializeOwned + Default, T>(
        &self,
        first: Url,
        parameter: &str,
        split: impl Fn(P) -> (Vec<T>, Option<String>),
    ) -> Result<Vec<T>> {
        let (mut all, mut url) = (Vec::new(), first.clone());
        for _ in 0..MAX_PAGES {
            let (items, next) = split(self.get(url).await?);
            all.extend(items);
            let Some(token) = next.filter(|token| !token.is_empty()) else { return Ok(all) };
            url = first.clone();
            url.query_pairs_mut().append_pair(parameter, &token);
        }
        Err(cut_short(&first))
    }

    /// It may be led to a storage host, which gets no token.
    pub async fn download_log(&self, url: Url) -> Result<SpooledTempFile> {
        self.download(Request::download(url, MAX_LOG_BYTES), "text/plain, */*;q=0.1").await
    }

    pub async fn download_file(&self, url: Url) -> Result<SpooledTempFile> {
        self.download(Request::download(url, MAX_ARTIFACT_BYTES), "*/*").await
    }

    async fn download(&self, request: Request, accept: &'static str) -> Result<SpooledTempFile> {
        Ok(Self { accept, ..self.clone() }.send(request).await?.body)
    }

    pub async fn download_reports(&self, urls: Vec<Url>) -> Result<TestResults> {
        let mut results = TestResults { reports: Vec::new(), is_partial: urls.len() > MAX_REPORTS };
        for url in urls.into_iter().take(MAX_REPORTS) {
            match optional(self.download_file(url).await)? {
                Some(report) => results.reports.push(report),
                None => results.is_partial = true,
            }
        }
        Ok(results)
    }

    /// It is never sent twice.
    pub async fn write(&self, method: Method, url: Url, body: Value) -> Result<()> {
        self.send(Request { body: Some(body), ..Request::new(Kind::WriteOnce, method, url) }).await.map(drop)
    }
}

fn refusal(message: &str) -> Refusal {
    Refusal { service: NAME, message: message.to_owned() }
}

/// For what can be read once the config is mended.
pub fn denied(why: &str) -> Error {
    Error::Forbidden(refusal(why))
}

/// For what is not there to be read, and never will be.
pub fn missing(what: &str) -> Error {
    Error::NotFound(refusal(what))
}

/// Refuses a log that was put together from parts and has grown too long.
pub fn limit_log(length: u64) -> Result<()> {
    let too_large =
        || Error::Refused(refusal(&format!("the log is larger than the limit of {} MiB", MAX_LOG_BYTES >> 20)));
    if length > MAX_LOG_BYTES { Err(too_large()) } else { Ok(()) }
}

pub fn cut_short(url: &Url) -> Error {
    Error::CutShort { path: url.path().to_owned() }
}
