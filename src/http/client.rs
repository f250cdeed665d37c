//! Sends one request: waits for its turn, follows redirects, and tries again where that can help.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};
use tokio::time::Instant;
use url::Url;

use super::answer::{Answer, BodyError, BodyLimits, brief, read_body};
use super::error::{Error, Refusal, Result};
use super::limits::{Caller, Limiter, Limits};
use super::request::{Kind, Request};
use crate::clock::Clock;
use crate::model::{Span, Time};

const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_millis(750), Duration::from_millis(2250)];
const MAX_WAITS: u32 = 3;
const MAX_REDIRECTS: usize = 5;
const MAX_JSON_BYTES: u64 = 64 << 20;

/// What is particular to one service, and to one account on it.
pub trait Service {
    const NAME: &'static str;
    /// Whether credentials follow a redirect that stays under the base address.
    const SIGNS_REDIRECTS: bool = true;
    /// Whether a request that timed out is worth the wait of sending it again.
    const RETRIES_TIMEOUTS: bool = true;

    /// Whether the dates of its answers set the clock.
    const KEEPS_TIME: bool = false;
    /// Whether it may refuse a token by sending its bearer to a sign-in page.
    const REDIRECTS_TO_SIGN_IN: bool = false;

    fn caller(&self) -> &Caller;

    /// Credentials and the like. They are sent only to the client's own base address.
    async fn headers(&self) -> Result<HeaderMap>;

    /// Reads a refusal.
    fn explain(&self, answer: Answer) -> Explanation;

    /// Told that these headers were rejected. Returns whether new ones could help.
    async fn renew(&self, _rejected: &HeaderMap) -> bool {
        false
    }

    /// When the service's own quota next allows a request, given how many are in flight.
    fn not_before(&self, _kind: Kind, _in_flight: usize) -> Option<Time> {
        None
    }

    /// Sees every answer from the base address.
    fn observe(&self, _answer: &Answer) {}
}

pub struct Explanation {
    pub message: Option<String>,
    /// Needed only where neither a 429 nor `Retry-After` tells it.
    pub limit: Option<RateLimit>,
}

pub enum RateLimit {
    /// A quota is spent until this time.
    Spent(Time),
    TooFast,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub requests: u64,
    /// Those that were not answered with "not modified".
    pub charged: u64,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    pub limits: Limits,
    pub clock: Arc<dyn Clock>,
    limiter: Limiter,
    requests: AtomicU64,
    charged: AtomicU64,
}

/// reqwest takes its cryptography from the process's default, which can be set only once.
pub fn builder() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which no service here needs")]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder()
}

impl Client {
    pub fn new(base: Url, limits: Limits, clock: Arc<dyn Clock>) -> anyhow::Result<Self> {
        let mut http = builder()
            .user_agent(concat!("triager/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(limits.timeout.mul_f32(0.9));
        if matches!(base.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self {
            http: http.build().context("cannot set up HTTPS")?,
            base,
            limits,
            limiter: Limiter::new(limits, clock.clone()),
            clock,
            requests: AtomicU64::new(0),
            charged: AtomicU64::new(0),
        })
    }

    /// Of the requests to the base address.
    pub fn counters(&self) -> Counters {
        Counters { requests: self.requests.load(Ordering::Relaxed), charged: self.charged.load(Ordering::Relaxed) }
    }

    /// When a write that leaves so many of the hour's to others can next go, unless that is now.
    pub fn writes_spent_until(&self, leaving: usize) -> Option<Time> {
        self.limiter.writes_spent_until(leaving)
    }

    /// Each segment and value is escaped, so a stranger's branch name cannot change the request.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>, query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    fn is_under_base(&self, url: &Url) -> bool {
        let rest = url.path().strip_prefix(self.base.path().trim_end_matches('/'));
        url.origin() == self.base.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Gives a success or a "not modified"; any other answer is an error.
    pub async fn send<S: Service>(&self, service: &S, request: Request) -> Result<Answer> {
        let mut pauses = RETRY_PAUSES.into_iter();
        let (mut waits, mut renewed) = (0, false);
        loop {
            let slot = service.caller().slot().await;
            // Boxed, since callers nest and join this future many times over.
            let headers = Box::pin(service.headers()).await?;
            let fault = match Box::pin(self.follow(service, &request, &headers)).await {
                Ok(answer) if answer.status.is_success() || answer.status == StatusCode::NOT_MODIFIED => {
                    return Ok(answer);
                }
                Ok(answer) => self.refusal(service, answer, waits),
                Err(error) => error,
            };
            drop(slot);
            match &fault {
                Error::OutOfQuota(until) if waits < MAX_WAITS => {
                    waits += 1;
                    self.limiter.wait_until(*until).await?;
                }
                Error::Unauthorized(_) if !renewed && service.renew(&headers).await => renewed = true,
                Error::NoAnswer { .. } if request.kind == Kind::WriteOnce => return Err(fault),
                Error::NoAnswer { .. } | Error::Unreachable { .. } => {
                    self.clock.sleep(pauses.next().ok_or(fault)?).await
                }
                _ => return Err(fault),
            }
        }
    }

    fn refusal<S: Service>(&self, service: &S, answer: Answer, waits: u32) -> Error {
        let (status, path, now) = (answer.status, answer.path.clone(), self.clock.now());
        let retry_after = answer.number("retry-after").map(|seconds| now + Span(seconds));
        let Explanation { message, limit } = service.explain(answer);
        let message = message.map_or_else(|| status.to_string(), |text| brief(&text));
        let said = |message| Refusal { service: S::NAME, message };
        match (status.as_u16(), limit) {
            (403 | 422 | 429, Some(RateLimit::Spent(until))) if retry_after.is_none() => {
                Error::OutOfQuota(until.max(now) + Span(1))
            }
            (code @ (403 | 422 | 429), limit) if code == 429 || limit.is_some() || retry_after.is_some() => {
                let until = retry_after.unwrap_or(now + Span::MINUTE.times(1 << waits));
                self.limiter.pause_until(until);
                Error::OutOfQuota(until)
            }
            (401, _) => Error::Unauthorized(said(message)),
            (403, _) => Error::Forbidden(said(message)),
            (404 | 410, _) => Error::NotFound(said(path)),
            (408 | 500.., _) => Error::NoAnswer { path, cause: message },
            _ => Error::Refused(said(message)),
        }
    }

    /// Redirects are followed here, since reqwest would turn a write into a read.
    async fn follow<S: Service>(&self, service: &S, request: &Request, headers: &HeaderMap) -> Result<Answer> {
        let (mut url, path) = (request.url.clone(), request.url.path());
        let no_answer = |cause: &str| Error::NoAnswer { path: path.to_owned(), cause: cause.to_owned() };
        for hop in 0..=MAX_REDIRECTS {
            // The address of a write is never taken from an answer, so it may lie beside the base.
            let is_own_write = hop == 0 && request.kind == Kind::WriteOnce && url.origin() == self.base.origin();
            let answer = if self.is_under_base(&url) || is_own_write {
                let headers = if hop == 0 || S::SIGNS_REDIRECTS { headers } else { &HeaderMap::new() };
                self.ask_service(service, request, &url, headers).await?
            } else if matches!(request.kind, Kind::Download { .. }) {
                let host = url.host_str().unwrap_or_default();
                match self.exchange(service, request, self.http.get(url.clone())).await {
                    // An address with no signature will be refused every time.
                    Ok(answer) if matches!(answer.status.as_u16(), 401 | 403) && url.query().is_none() => {
                        return Err(Error::Forbidden(Refusal {
                            service: S::NAME,
                            message: format!("the storage host {host} is private"),
                        }));
                    }
                    // Its refusals say nothing about the token: the signed address may have run out.
                    Ok(answer) if matches!(answer.status.as_u16(), 401 | 403 | 429) => {
                        return Err(no_answer(&format!("the storage host {host} refused")));
                    }
                    Err(Error::Unreachable { .. } | Error::NoAnswer { .. }) => {
                        return Err(no_answer(&format!("the storage host {host} did not answer")));
                    }
                    answer => answer?,
                }
            } else if S::REDIRECTS_TO_SIGN_IN && hop > 0 {
                return Err(Error::Unauthorized(Refusal {
                    service: S::NAME,
                    message: "a redirect to sign in".to_owned(),
                }));
            } else {
                let message = format!("{path} leads away from the API's host");
                return Err(Error::Refused(Refusal { service: S::NAME, message }));
            };
            match answer.header(header::LOCATION).filter(|_| answer.status.is_redirection()) {
                Some(location) => url = url.join(location).map_err(|_| no_answer("a redirect to no address"))?,
                None => return Ok(Answer { was_redirected: hop > 0, ..answer }),
            }
        }
        Err(no_answer("too many redirects"))
    }

    async fn ask_service<S: Service>(
        &self,
        service: &S,
        request: &Request,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Answer> {
        let mut builder = self.http.request(request.method.clone(), url.clone()).headers(headers.clone());
        builder = request.etag.iter().fold(builder, |builder, etag| builder.header(header::IF_NONE_MATCH, etag));
        builder = request.body.iter().fold(builder, |builder, body| builder.json(body));
        let not_before = |in_flight| service.not_before(request.kind, in_flight);
        let _turn = self.limiter.turn(service.caller().priority, request, not_before).await?;
        let asked_at = self.clock.elapsed();
        let answer = self.exchange(service, request, builder).await?;
        let date = answer.header(header::DATE).and_then(|date| jiff::fmt::rfc2822::parse(date).ok());
        if let Some(date) = date.filter(|_| S::KEEPS_TIME) {
            self.clock.observe(Time(date.timestamp().as_second()) + Span(answer.number("age").unwrap_or(0)), asked_at);
        }
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.charged.fetch_add(u64::from(answer.status != StatusCode::NOT_MODIFIED), Ordering::Relaxed);
        service.observe(&answer);
        Ok(answer)
    }

    async fn exchange<S: Service>(
        &self,
        service: &S,
        request: &Request,
        builder: reqwest::RequestBuilder,
    ) -> Result<Answer> {
        let (timeout, activity, path) = (self.limits.timeout, &service.caller().activity, request.url.path());
        let limits = match request.kind {
            Kind::Download { max_bytes } => {
                let period = (timeout / 3).max(Duration::from_secs(1));
                BodyLimits { max_bytes, period, deadline: Instant::now() + timeout * 10 }
            }
            _ => BodyLimits { max_bytes: MAX_JSON_BYTES, period: timeout, deadline: Instant::now() + timeout },
        };
        let too_slow = || match request.kind {
            Kind::Download { .. } => Error::TooSlow { path: path.to_owned() },
            _ if !S::RETRIES_TIMEOUTS => Error::TooSlow { path: path.to_owned() },
            _ => Error::NoAnswer { path: path.to_owned(), cause: "it timed out".to_owned() },
        };
        activity.note_request();
        let sent = tokio::time::timeout(timeout, builder.send()).await.map_err(|_| too_slow())?;
        let mut response = sent.map_err(|error| self.broken(error, path))?;
        let progressed = || activity.note_progress(self.clock.tick());
        let body = read_body(&mut response, &limits, progressed).await.map_err(|error| match error {
            BodyError::TooLarge => {
                let message = format!("{path} is larger than the limit of {} MiB", limits.max_bytes >> 20);
                Error::Refused(Refusal { service: S::NAME, message })
            }
            BodyError::TooSlow => too_slow(),
            BodyError::Broken(error) => self.broken(error, path),
            BodyError::Local(error) => Error::Local(error),
        })?;
        progressed();
        Ok(Answer {
            status: response.status(),
            headers: response.headers().clone(),
            body,
            was_redirected: false,
            path: path.to_owned(),
        })
    }

    fn broken(&self, error: reqwest::Error, path: &str) -> Error {
        // A signed address is a secret, so the error goes without its address.
        let (unreachable, error) = (error.is_connect(), anyhow::Error::from(error.without_url()));
        let cause = error.root_cause().to_string();
        match unreachable {
            true => Error::Unreachable { host: self.base.as_str().trim_end_matches('/').to_owned(), cause },
            false => Error::NoAnswer { path: path.to_owned(), cause },
        }
    }
}
