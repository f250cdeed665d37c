//! Signing in: with a token, or as an App whose installation tokens are renewed before they expire.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::Method;
use reqwest::header::HeaderMap;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Mutex;

use super::quota::QuotaTracker;
use super::wire;
use crate::http::{self, Activity, Answer, Caller, Error, Explanation, Kind, Priority, Request, Result, optional};
use crate::model::{RepoName, Span, Time};

const RENEW_BEFORE: Span = Span::MINUTE.times(5);

pub enum Credentials {
    Token(SecretString),
    App { id: u64, key: Box<RsaKeyPair> },
}

impl Credentials {
    pub fn token(token: &str) -> anyhow::Result<Self> {
        let token = token.trim();
        anyhow::ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token holds characters that no token has"
        );
        Ok(Self::Token(token.into()))
    }

    pub fn app(id: u64, pem: &[u8]) -> anyhow::Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(pem) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        Ok(Self::App { id, key: key.context("it is not an RSA private key in PEM form")?.into() })
    }
}

/// Whoever holds one quota: the token's user, or one installation of the App.
pub struct Account {
    token: Token,
    pub quota: QuotaTracker,
}

enum Token {
    Fixed(SecretString),
    /// The lock is held while a token is asked for, so that many requests at once ask only once.
    Installation {
        app: Arc<App>,
        id: i64,
        issued: Mutex<Option<(HeaderMap, Time)>>,
    },
}

impl Account {
    fn new(token: Token) -> Arc<Self> {
        Arc::new(Self { token, quota: QuotaTracker::default() })
    }

    pub fn app(&self) -> Option<&App> {
        match &self.token {
            Token::Fixed(_) => None,
            Token::Installation { app, .. } => Some(app),
        }
    }

    pub async fn headers(&self) -> Result<HeaderMap> {
        #[derive(Deserialize)]
        struct Issued {
            token: String,
            expires_at: Time,
        }
        let (app, id, mut issued) = match &self.token {
            Token::Fixed(token) => return wire::headers(Some(token)),
            Token::Installation { app, id, issued } => (app, id, issued.lock().await),
        };
        if let Some((headers, _)) = issued.as_ref().filter(|(_, end)| app.http.clock.now() + RENEW_BEFORE < *end) {
            return Ok(headers.clone());
        }
        let new: Issued = app.ask(Method::POST, &format!("app/installations/{id}/access_tokens")).await?;
        let headers = wire::headers(Some(&new.token.into()))?;
        *issued = Some((headers.clone(), new.expires_at));
        Ok(headers)
    }

    /// Returns whether a new token could help.
    pub async fn discard_token(&self, rejected: &HeaderMap) -> bool {
        let Token::Installation { issued, .. } = &self.token else { return false };
        issued.lock().await.take_if(|(headers, _)| headers == rejected);
        true
    }
}

/// The App, making requests in its own name.
pub struct App {
    id: u64,
    key: Box<RsaKeyPair>,
    http: Arc<http::Client>,
    caller: Caller,
}

impl App {
    /// Asking for a token changes nothing that anyone sees, so it is not paced like a write.
    pub async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        self.http.send(self, Request::new(Kind::Read, method, self.http.url(path.split('/'), &[]))).await?.json()
    }
}

impl http::Service for App {
    const NAME: &'static str = wire::NAME;
    const KEEPS_TIME: bool = true;

    /// The refusal has set the clock, by which the next signature is dated.
    async fn renew(&self, _: &HeaderMap) -> bool {
        true
    }

    fn caller(&self) -> &Caller {
        &self.caller
    }

    async fn headers(&self) -> Result<HeaderMap> {
        // A minute's slack on each side of GitHub's ten, for clocks that differ.
        let now = self.http.clock.now();
        let claims = json!({ "iss": self.id.to_string(), "iat": now.0 - 60, "exp": now.0 + 540 });
        let parts = [json!({ "typ": "JWT", "alg": "RS256" }), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        let outcome = self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature);
        outcome.ok().context("cannot sign with the App's private key")?;
        wire::headers(Some(&format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into()))
    }

    fn explain(&self, answer: Answer) -> Explanation {
        wire::explain(answer)
    }
}

pub enum Accounts {
    One(Arc<Account>),
    ByInstallation(Arc<App>, Mutex<HashMap<i64, Arc<Account>>>),
}

impl Accounts {
    pub fn new(credentials: Credentials, http: &Arc<http::Client>) -> Self {
        match credentials {
            Credentials::Token(token) => Self::One(Account::new(Token::Fixed(token))),
            Credentials::App { id, key } => {
                let caller = Caller::new(&http.limits, Priority::Urgent, Arc::new(Activity::new(http.clock.tick())));
                Self::ByInstallation(Arc::new(App { id, key, http: http.clone(), caller }), Mutex::default())
            }
        }
    }

    pub async fn for_repo(&self, repo: &RepoName) -> Result<Arc<Account>> {
        self.installed_on(&["repos"], repo.as_str()).await
    }

    pub async fn for_owner(&self, owner: &str) -> Result<Arc<Account>> {
        self.installed_on(&["orgs", "users"], owner).await
    }

    /// `kinds` are the things that `name` may be, as addresses call them.
    async fn installed_on(&self, kinds: &[&str], name: &str) -> Result<Arc<Account>> {
        #[derive(Deserialize)]
        struct Installation {
            id: i64,
        }
        let (app, known) = match self {
            Self::One(account) => return Ok(account.clone()),
            Self::ByInstallation(app, known) => (app, known),
        };
        let mut found = None;
        for kind in kinds {
            if found.is_none() {
                found = optional(app.ask(Method::GET, &format!("{kind}/{name}/installation")).await)?;
            }
        }
        let Installation { id } =
            found.ok_or_else(|| Error::Refused(wire::refusal(format!("the App is not installed on {name}"))))?;
        let new = || Account::new(Token::Installation { app: app.clone(), id, issued: Mutex::default() });
        Ok(known.lock().await.entry(id).or_insert_with(new).clone())
    }
}
