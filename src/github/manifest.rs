//! The last step of registering an App from a manifest: exchanging GitHub's code for the App's credentials.

use std::sync::Arc;

use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::Deserialize;

use super::api::http_client;
use super::wire;
use crate::clock::Clock;
use crate::config;
use crate::http::{self, Activity, Answer, Caller, Explanation, Kind, Priority, Request, Result};

/// GitHub hands out the key and the secret only this once.
#[derive(Deserialize)]
pub struct RegisteredApp {
    pub id: u64,
    pub html_url: String,
    pub pem: String,
    pub webhook_secret: Option<String>,
}

/// The code is the only credential that the exchange takes.
struct Anonymous(Caller);

impl http::Service for Anonymous {
    const NAME: &'static str = wire::NAME;

    fn caller(&self) -> &Caller {
        &self.0
    }

    async fn headers(&self) -> Result<HeaderMap> {
        wire::headers(None)
    }

    fn explain(&self, answer: Answer) -> Explanation {
        wire::explain(answer)
    }
}

pub async fn register_app(config: &config::GitHub, clock: Arc<dyn Clock>, code: &str) -> Result<RegisteredApp> {
    let activity = Arc::new(Activity::new(clock.tick()));
    let http = http_client(config, clock)?;
    let request = Request::new(Kind::WriteOnce, Method::POST, http.url(["app-manifests", code, "conversions"], &[]));
    http.send(&Anonymous(Caller::new(&http.limits, Priority::Urgent, activity)), request).await?.json()
}
