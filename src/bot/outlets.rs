//! Where the bot's words go besides GitHub: a chat's webhook, or the terminal in a dry run.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use reqwest::Method;
use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::clock::Clock;
use crate::http::{self, Activity, Answer, Caller, Explanation, Kind, Limits, Priority, Request};
use crate::model::{RepoName, Span};
use crate::query::Judgement;
use crate::report::notices::chat_message;

pub const WEBHOOK_VARIABLE: &str = "TRIAGER_NOTICE_WEBHOOK_URL";

/// Shows a comment that a dry run would have written.
pub type Preview = Arc<dyn Fn(&RepoName, &Judgement, &str) + Send + Sync>;

/// Shows what else a dry run would have done: a few words, and the text that it would have written.
pub type ShowDryRun = Arc<dyn Fn(&str, &str) + Send + Sync>;

#[derive(Clone)]
pub struct Outlets {
    pub webhook: Option<Arc<Webhook>>,
    pub preview: Preview,
    pub show: ShowDryRun,
}

impl Default for Outlets {
    fn default() -> Self {
        Self { webhook: None, preview: Arc::new(|_, _, _| ()), show: Arc::new(|_, _| ()) }
    }
}

/// Its address is a secret, so no error repeats any part of it.
pub struct Webhook {
    url: Url,
    client: http::Client,
    caller: Caller,
}

impl Webhook {
    pub fn new(address: &SecretString, clock: Arc<dyn Clock>) -> Result<Self> {
        let url =
            Url::parse(address.expose_secret().trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| anyhow!("{WEBHOOK_VARIABLE} is not an address that starts with https:// or http://"))?;
        // Slack takes one message a second.
        let limits = Limits {
            reads_in_flight: 1,
            requests_per_minute: 60,
            time_per_minute: None,
            writes_per_hour: 3_600,
            write_gap: Span(1),
            timeout: Span(30).duration(),
        };
        let caller = Caller::new(&limits, Priority::Urgent, Arc::new(Activity::new(clock.tick())));
        Ok(Self { client: http::Client::new(url.clone(), limits, clock)?, url, caller })
    }

    pub async fn send(&self, text: &str) -> Result<()> {
        let request =
            Request { body: Some(chat_message(text)), ..Request::new(Kind::WriteOnce, Method::POST, self.url.clone()) };
        self.client.send(self, request).await.map(drop).map_err(|error| {
            anyhow!(match error {
                http::Error::Unreachable { .. } => "the webhook cannot be reached",
                http::Error::NotFound(_) => "the webhook does not exist",
                http::Error::OutOfQuota(_) => "the webhook asks for fewer messages",
                http::Error::Unauthorized(_) | http::Error::Forbidden(_) | http::Error::Refused(_) =>
                    "the webhook refused",
                _ => "the webhook gave no usable answer",
            })
        })
    }
}

impl http::Service for Webhook {
    const NAME: &'static str = "the webhook";

    fn caller(&self) -> &Caller {
        &self.caller
    }

    async fn headers(&self) -> http::Result<HeaderMap> {
        Ok(HeaderMap::new())
    }

    fn explain(&self, _: Answer) -> Explanation {
        Explanation { message: None, limit: None }
    }
}
