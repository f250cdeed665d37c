//! One request's way to GitHub and back: quota, pacing, retries and redirects.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io::{Seek, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::SpooledTempFile;
use url::Url;

use super::auth::Account;
use super::{Credentials, Error, Need, Quota, ResponseCache, Result, quota};
use crate::clock::Clock;
use crate::config;
use crate::model::{Span, Time};
use crate::sanitize::clean_text;

/// A longer wait for a rate limit is left to the next cycle.
const LONGEST_WAIT: Span = Span(90);
const MAX_WAITS: u32 = 3;
const MAX_REDIRECTS: usize = 5;
const MAX_JSON_BYTES: u64 = 64 << 20;
/// GitHub's secondary limit on creating content.
const WRITES_PER_HOUR: usize = 500;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub requests: u64,
    /// Those that cost quota.
    pub charged: u64,
}

pub struct Client {
    http: reqwest::Client,
    pub(super) config: config::GitHub,
    pub(super) credentials: Credentials,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) cache: Rc<dyn ResponseCache>,
    pub(super) accounts: RefCell<HashMap<Option<i64>, Rc<Account>>>,
    pub(super) login: RefCell<Option<String>>,
    /// When each write of the last hour was made.
    writes: RefCell<VecDeque<Time>>,
    counters: Cell<Counters>,
}

pub(super) struct Request {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    pub etag: Option<String>,
    pub need: Need,
    /// Doing it twice would do harm, so a lost answer is the caller's to look into.
    pub once: bool,
    /// It may lead to another host, and bring this many bytes.
    pub download: Option<u64>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, body: None, etag: None, need: Need::Now, once: false, download: None }
    }
}

pub(super) struct Answer {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: SpooledTempFile,
    path: String,
}

impl Answer {
    pub fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let text = std::io::read_to_string(&mut self.body).map_err(|error| error.to_string());
        let parsed = text.and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string()));
        parsed
            .map_err(|cause| Error::NoAnswer { path: self.path, cause: brief(&format!("not GitHub's JSON ({cause})")) })
    }

    pub fn header(&self, name: header::HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// GitHub's own words for a refusal.
    fn message(self) -> String {
        let status = self.status.to_string();
        let body: Value = self.json().unwrap_or_default();
        let details =
            body["errors"].as_array().into_iter().flatten().filter_map(|it| it["message"].as_str().or(it.as_str()));
        let words: Vec<&str> = body["message"].as_str().into_iter().chain(details).collect();
        if words.is_empty() { status } else { brief(&words.join(": ")) }
    }
}

fn brief(text: &str) -> String {
    clean_text(text).replace('\n', " ").chars().take(300).collect()
}

impl Client {
    pub fn new(
        config: &config::GitHub,
        credentials: Credentials,
        clock: Arc<dyn Clock>,
        cache: Rc<dyn ResponseCache>,
    ) -> anyhow::Result<Rc<Self>> {
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("triager/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(config.timeout.0.duration());
        if matches!(config.api_url.0.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Rc::new(Self {
            http: http.build().context("cannot set up HTTPS")?,
            login: config.login.clone().into(),
            config: config.clone(),
            credentials,
            clock,
            cache,
            accounts: RefCell::default(),
            writes: RefCell::default(),
            counters: Cell::default(),
        }))
    }

    pub fn counters(&self) -> Counters {
        self.counters.get()
    }

    /// Each segment and value is escaped, so a stranger's branch name cannot change the request.
    pub(super) fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>, query: &[(&str, &str)]) -> Url {
        let mut url = self.config.api_url.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    fn is_api(&self, url: &Url) -> bool {
        let api = &self.config.api_url.0;
        url.origin() == api.origin() && url.path().starts_with(api.path().trim_end_matches('/'))
    }

    pub(super) async fn send(&self, account: Option<&Account>, request: Request) -> Result<Answer> {
        let first_pause = Duration::from_millis(250);
        let mut pauses =
            ExponentialBuilder::new().with_min_delay(first_pause).with_factor(3.0).with_max_times(3).build();
        let (mut waits, mut renewed) = (0, false);
        loop {
            if let Some(account) = account {
                self.wait_for_turn(account, &request).await?;
            }
            let fault = match self.follow(account, &request).await {
                Ok(answer) if answer.status.is_success() || answer.status == StatusCode::NOT_MODIFIED => {
                    return Ok(answer);
                }
                Ok(answer) => self.refusal(answer, waits),
                Err(error) => error,
            };
            match (&fault, account) {
                (Error::OutOfQuota(until), Some(account)) => {
                    account.blocked_until.set(*until);
                    waits += 1;
                    if waits > MAX_WAITS {
                        return Err(fault);
                    }
                }
                (Error::Unauthorized(_), Some(account)) if !renewed && account.discard_token() => renewed = true,
                (Error::NoAnswer { .. }, _) if request.once => return Err(fault),
                (Error::NoAnswer { .. } | Error::Unreachable { .. }, _) => {
                    self.clock.sleep(pauses.next().ok_or(fault)?).await
                }
                _ => return Err(fault),
            }
        }
    }

    async fn wait_for_turn(&self, account: &Account, request: &Request) -> Result<()> {
        let now = self.clock.now();
        let short = account.quota.get().filter(|quota| !quota.allows(request.need, self.config.quota_reserve.0, now));
        let mut until = short.map_or(now, |quota| quota.reset + Span(1)).max(account.blocked_until.get());
        if request.method != Method::GET {
            let mut writes = self.writes.borrow_mut();
            writes.retain(|at| now - *at < Span::HOUR);
            let hourly = writes.front().filter(|_| writes.len() >= WRITES_PER_HOUR).map(|first| *first + Span::HOUR);
            until = until.max(hourly.unwrap_or(now));
        }
        if until - now > LONGEST_WAIT {
            return Err(Error::OutOfQuota(until));
        }
        let last_write = self.writes.borrow().back().copied().filter(|_| request.method != Method::GET);
        let until = until.max(last_write.map_or(now, |last| last + self.config.write_gap));
        if until > now {
            self.clock.sleep((until - now).duration()).await;
        }
        if request.method != Method::GET {
            self.writes.borrow_mut().push_back(self.clock.now());
        }
        Ok(())
    }

    fn refusal(&self, answer: Answer, waits: u32) -> Error {
        let (status, path, now) = (answer.status.as_u16(), answer.path.clone(), self.clock.now());
        let retry_after = quota::number(&answer.headers, "retry-after").map(|seconds| now + Span(seconds));
        let spent = Quota::read(&answer.headers)
            .filter(|quota| quota.remaining == 0)
            .map(|quota| quota.reset.max(now) + Span(1));
        let message = answer.message();
        let too_fast = status == 429 || message.contains("rate limit") || message.contains("submitted too quickly");
        match status {
            403 | 422 | 429 if too_fast || retry_after.is_some() => {
                Error::OutOfQuota(retry_after.or(spent).unwrap_or(now + Span::MINUTE.times(1 << waits)))
            }
            401 => Error::Unauthorized(message),
            403 => Error::Forbidden(message),
            404 | 410 => Error::NotFound(path),
            408 | 500.. => Error::NoAnswer { path, cause: message },
            _ => Error::Refused(message),
        }
    }

    /// Redirects are followed here, since reqwest would turn a write into a read.
    async fn follow(&self, account: Option<&Account>, request: &Request) -> Result<Answer> {
        let mut url = request.url.clone();
        let no_answer = |cause: &str| Error::NoAnswer { path: request.url.path().to_owned(), cause: cause.to_owned() };
        for _ in 0..=MAX_REDIRECTS {
            let at_api = self.is_api(&url);
            if !at_api && request.download.is_none() {
                return Err(Error::Refused(format!("{} leads away from the API's host", request.url.path())));
            }
            let answer = self.exchange(account, request, &url, at_api).await;
            let answer =
                answer.map_err(|error| if at_api { error } else { no_answer("the storage host did not answer") })?;
            match answer.header(header::LOCATION).filter(|_| answer.status.is_redirection()) {
                Some(location) => url = url.join(location).map_err(|_| no_answer("a redirect to no address"))?,
                // The storage host's refusals say nothing about the token: its signed address may have run out.
                None if !at_api && matches!(answer.status.as_u16(), 401 | 403 | 429) => {
                    return Err(no_answer("the storage host refused"));
                }
                None => return Ok(answer),
            }
        }
        Err(no_answer("too many redirects"))
    }

    async fn exchange(&self, account: Option<&Account>, request: &Request, url: &Url, at_api: bool) -> Result<Answer> {
        let timeout = self.config.timeout.0.times(if request.download.is_some() { 10 } else { 1 });
        let mut builder = self.http.request(request.method.clone(), url.clone()).timeout(timeout.duration());
        if at_api {
            builder = builder
                .bearer_auth(self.bearer(account).await?.expose_secret())
                .header(header::ACCEPT, "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28");
            builder = request.etag.iter().fold(builder, |builder, etag| builder.header(header::IF_NONE_MATCH, etag));
            builder = request.body.iter().fold(builder, |builder, body| builder.json(body));
        }
        let path = request.url.path().to_owned();
        let broken = |error: reqwest::Error| {
            // A signed address is a secret, so the error goes without its address.
            let (unreachable, error) = (error.is_connect(), anyhow::Error::from(error.without_url()));
            let cause = error.root_cause().to_string();
            match unreachable {
                true => Error::Unreachable { host: self.config.api_url.as_str().to_owned(), cause },
                false => Error::NoAnswer { path: path.clone(), cause },
            }
        };
        let mut response = builder.send().await.map_err(broken)?;
        if at_api {
            let charged = u64::from(response.status() != StatusCode::NOT_MODIFIED);
            self.counters.update(|it| Counters { requests: it.requests + 1, charged: it.charged + charged });
            if let Some((account, quota)) = account.zip(Quota::read(response.headers())) {
                account.quota.set(Some(quota));
            }
        }
        let (mut body, mut length, limit) =
            (SpooledTempFile::new(8 << 20), 0, request.download.unwrap_or(MAX_JSON_BYTES));
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            length += chunk.len() as u64;
            if length > limit {
                return Err(Error::Refused(format!("{path} is larger than the limit of {} MiB", limit >> 20)));
            }
            body.write_all(&chunk).context("cannot write a temporary file")?;
        }
        body.rewind().context("cannot read a temporary file")?;
        Ok(Answer { status: response.status(), headers: response.headers().clone(), body, path })
    }
}
