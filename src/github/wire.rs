//! What all of GitHub's endpoints share: headers, the form of a refusal, and a few objects.

use anyhow::Context;
use reqwest::header::{self, HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quota::Quota;
use crate::http::{Answer, Explanation, RateLimit, Refusal, Result};
use crate::model::Conclusion;

pub const NAME: &str = "GitHub";

pub fn headers(token: Option<&SecretString>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCEPT, HeaderValue::from_static("application/vnd.github+json"));
    headers.insert("x-github-api-version", HeaderValue::from_static("2022-11-28"));
    if let Some(token) = token {
        let bearer = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()));
        let mut bearer = bearer.context("the token holds characters that no token has")?;
        bearer.set_sensitive(true);
        headers.insert(header::AUTHORIZATION, bearer);
    }
    Ok(headers)
}

/// Rate limits come as 403 too, and are told from other refusals only by their words.
pub fn explain(answer: Answer) -> Explanation {
    let spent = Quota::read(&answer).filter(|quota| quota.remaining == 0).map(|quota| RateLimit::Spent(quota.reset));
    let (is_429, is_409) = (answer.status == 429, answer.status == 409);
    let body: Value = answer.json().unwrap_or_default();
    let details =
        body["errors"].as_array().into_iter().flatten().filter_map(|it| it["message"].as_str().or(it.as_str()));
    // A merge in the background has its words in `details`. Its conflict is told by the status alone.
    let of_merge = body["details"]["message"].as_str().filter(|_| !is_409);
    let message = body["message"].as_str().or(of_merge).into_iter().chain(details).collect::<Vec<_>>().join(": ");
    let is_limit = is_429 || message.contains("rate limit") || message.contains("submitted too quickly");
    Explanation {
        limit: is_limit.then(|| spent.unwrap_or(RateLimit::TooFast)),
        message: Some(message).filter(|message| !message.is_empty()),
    }
}

pub fn refusal(message: impl Into<String>) -> Refusal {
    Refusal { service: NAME, message: message.into() }
}

/// While it runs again, a run or job may still show its last conclusion.
pub fn ending(status: Option<&str>, conclusion: Option<Conclusion>) -> Option<Conclusion> {
    (status == Some("completed")).then(|| conclusion.unwrap_or(Conclusion::Other))
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub login: String,
    pub r#type: String,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum WireLabel {
    Bare(String),
    Object { name: Option<String> },
}

pub fn label_names(labels: Vec<WireLabel>) -> Vec<String> {
    let name = |label| match label {
        WireLabel::Bare(name) => Some(name),
        WireLabel::Object { name } => name,
    };
    labels.into_iter().filter_map(name).collect()
}
