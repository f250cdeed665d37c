//! The simulated GitHub, seen over HTTP by a client that shares no code with the real one.

mod access;
mod actions;
mod demo;
mod faults;
mod pulls;
mod spec;
mod writing;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, redirect};
use serde_json::{Value, json};

use crate::{APP_ID, PERSONAL_TOKEN, Repo, Sandbox};

/// 2027-01-15T08:00:00Z.
const START: i64 = 1_800_000_000;
const SHOP: &str = "acme/shop";

struct Site {
    sandbox: Sandbox,
    clock: Arc<AtomicI64>,
    client: Client,
    token: String,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    bytes: Vec<u8>,
    json: Value,
}

impl Site {
    fn new() -> Self {
        let clock = Arc::new(AtomicI64::new(START));
        let reader = Arc::clone(&clock);
        let sandbox = Sandbox::start(Arc::new(move || reader.load(Ordering::SeqCst))).unwrap();
        sandbox.repo(SHOP);
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, which no service here needs")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let client = Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none());
        Self { sandbox, clock, client: client.build().unwrap(), token: PERSONAL_TOKEN.into() }
    }

    fn shop(&self) -> impl std::ops::DerefMut<Target = Repo> {
        self.sandbox.repo(SHOP)
    }

    fn wait(&self, seconds: i64) {
        self.clock.fetch_add(seconds, Ordering::SeqCst);
    }

    /// A path without a leading slash is under the repository.
    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let url = match path {
            _ if path.starts_with("http://") => path.to_owned(),
            _ if path.starts_with('/') => self.sandbox.url() + path,
            _ => format!("{}/repos/{SHOP}/{path}", self.sandbox.url()),
        };
        self.client.request(method.parse().unwrap(), url).header("user-agent", "tests").bearer_auth(&self.token)
    }

    async fn get(&self, path: &str) -> Answer {
        answer(self.request("GET", path)).await
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        answer(self.request(method, path).json(&body)).await
    }

    async fn post(&self, path: &str) -> Answer {
        self.send("POST", path, json!({})).await
    }

    /// Follows a redirect to blob storage, leaving the token behind.
    async fn download(&self, path: &str) -> Answer {
        answer(self.client.get(self.get(path).await.header("location"))).await
    }
}

async fn answer(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let bytes = response.bytes().await.unwrap().to_vec();
    Answer { status, headers, json: serde_json::from_slice(&bytes).unwrap_or_default(), bytes }
}

impl Answer {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn text(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, status: u16, reason: &str) {
        assert!(self.status == status && self.text().contains(reason), "{} {}", self.status, self.text());
    }
}

/// One field of every element of an array.
fn column(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}

fn app_claims(issued_at: i64, expires_at: i64) -> Value {
    json!({"iss": APP_ID.to_string(), "iat": issued_at, "exp": expires_at})
}

/// A JWT with a made-up signature, which passes while the sandbox has no key.
fn unsigned_jwt(claims: &Value) -> String {
    let parts = [json!({"alg": "RS256"}).to_string(), claims.to_string(), "signature".into()];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}
