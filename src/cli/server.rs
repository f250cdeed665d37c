//! Asks the team's running triager, which has the history that the comment rests on.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use headers::{Authorization, HeaderMapExt};
use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::setup::{Setup, secret};
use crate::config::{Settings, WebUrl};
use crate::http::{self, Activity, Answer, Caller, Explanation, Kind, Limits, Priority, Request};
use crate::model::{RepoName, Span};

pub const PASSWORD: &str = "TRIAGER_WEB_PASSWORD";

pub struct Server {
    url: WebUrl,
    http: http::Client,
    caller: Caller,
    headers: HeaderMap,
}

impl http::Service for Server {
    const NAME: &'static str = "the server";

    fn caller(&self) -> &Caller {
        &self.caller
    }

    async fn headers(&self) -> http::Result<HeaderMap> {
        Ok(self.headers.clone())
    }

    fn explain(&self, answer: Answer) -> Explanation {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        Explanation { message: answer.json().ok().map(|refusal: Refusal| refusal.error), limit: None }
    }
}

impl Server {
    /// Nothing if none is named.
    pub fn of(setup: &Setup) -> Result<Option<Self>> {
        let Some(url) = setup.server() else { return Ok(None) };
        let timeout = setup.settings.config.github.timeout.0.duration();
        let limits = Limits {
            reads_in_flight: 4,
            requests_per_minute: 600,
            time_per_minute: None,
            writes_per_hour: 1,
            write_gap: Span(0),
            timeout,
        };
        let mut headers = HeaderMap::new();
        if let Some(password) = secret(PASSWORD) {
            headers.typed_insert(Authorization::basic("triager", &password));
        }
        Ok(Some(Self {
            http: http::Client::new(url.0.clone(), limits, setup.clock.clone())?,
            caller: Caller::new(&limits, Priority::Urgent, Arc::new(Activity::new(setup.clock.tick()))),
            url: url.clone(),
            headers,
        }))
    }

    /// One of a repository's routes under `/api/v1/`: its answer, and that answer's text.
    pub async fn get<T: DeserializeOwned>(
        &self,
        repo: &RepoName,
        path: &str,
        query: &[(&str, String)],
    ) -> Result<(T, String)> {
        let query: Vec<_> = query.iter().map(|(name, value)| (*name, value.as_str())).collect();
        self.ask(repo, path, Request::get(self.address(repo, path, &query))).await
    }

    /// A question that is too long for an address. It changes nothing there.
    pub async fn post<T: DeserializeOwned>(&self, repo: &RepoName, path: &str, body: &impl Serialize) -> Result<T> {
        let request = Request::new(Kind::Read, Method::POST, self.address(repo, path, &[]));
        Ok(self.ask(repo, path, Request { body: Some(serde_json::to_value(body)?), ..request }).await?.0)
    }

    /// The defaults, with the repository's rules and labels as the server has them.
    pub async fn settings(&self, repo: &RepoName) -> Result<Settings> {
        #[derive(Deserialize)]
        struct Reading {
            toml: String,
        }
        Settings::parse(&self.get::<Reading>(repo, "rules", &[]).await?.0.toml, "the server's rules")
    }

    fn address(&self, repo: &RepoName, path: &str, query: &[(&str, &str)]) -> url::Url {
        self.http.url(format!("api/v1/{repo}/{path}").split('/'), query)
    }

    async fn ask<T: DeserializeOwned>(&self, repo: &RepoName, path: &str, request: Request) -> Result<(T, String)> {
        let at = self.url.as_str();
        let answer = match self.http.send(self, request).await {
            Err(http::Error::Unauthorized(_)) => Err(anyhow!("{at} needs its password in {PASSWORD}")),
            Err(http::Error::NotFound(_)) => Err(anyhow!(
                "{at} has no {repo}/{path}: it may not have seen that yet, or not serve the repository, or need {PASSWORD}"
            )),
            answer => Ok(answer?),
        }?;
        let text = std::io::read_to_string(answer.body).ok();
        let read = text.and_then(|text| Some((serde_json::from_str(&text).ok()?, text)));
        read.with_context(|| format!("{at} does not answer as a triager of this version does"))
    }
}
