//! Signing in: with a token, or as an App whose installation tokens are renewed before they expire.

use std::cell::{Cell, RefCell};

use anyhow::Context;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::client::{Client, Request};
use super::{Error, Quota, Result, User};
use crate::model::{RepoName, Span, Time};

const RENEW_BEFORE: Span = Span::MINUTE.times(5);
/// Who a workflow's token acts as. It may not ask.
const WORKFLOW_LOGIN: &str = "github-actions[bot]";

pub enum Credentials {
    Token(SecretString),
    App { id: u64, key: EncodingKey },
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
        let key = EncodingKey::from_rsa_pem(pem).ok().context("it is not an RSA private key in PEM form")?;
        Ok(Self::App { id, key })
    }
}

/// Whoever holds one quota: the token's user, or one installation of the App.
#[derive(Default)]
pub struct Account {
    installation: Option<i64>,
    token: RefCell<Option<(SecretString, Time)>>,
    pub quota: Cell<Option<Quota>>,
    pub blocked_until: Cell<Time>,
}

impl Account {
    /// Returns whether a new token could help.
    pub fn discard_token(&self) -> bool {
        self.token.take().is_some()
    }
}

impl Client {
    pub(super) async fn account_for(&self, repo: &RepoName) -> Result<std::rc::Rc<Account>> {
        #[derive(Deserialize)]
        struct Installation {
            id: i64,
        }
        let installation = match self.credentials {
            Credentials::Token(_) => None,
            Credentials::App { .. } => {
                let path = format!("repos/{repo}/installation");
                let found: Option<Installation> = super::error::optional(self.as_app(Method::GET, &path).await)?;
                Some(found.ok_or_else(|| Error::Refused(format!("the App is not installed on {repo}")))?.id)
            }
        };
        let mut accounts = self.accounts.borrow_mut();
        Ok(accounts
            .entry(installation)
            .or_insert_with(|| Account { installation, ..Account::default() }.into())
            .clone())
    }

    /// `account` is absent for a request that the App makes in its own name.
    pub(super) async fn bearer(&self, account: Option<&Account>) -> Result<SecretString> {
        #[derive(Deserialize)]
        struct Issued {
            token: String,
            expires_at: Time,
        }
        let (id, key) = match &self.credentials {
            Credentials::Token(token) => return Ok(token.expose_secret().into()),
            Credentials::App { id, key } => (*id, key),
        };
        let Some((account, installation)) = account.and_then(|account| Some((account, account.installation?))) else {
            return Ok(signed_claim(id, key, self.clock.now())?);
        };
        if let Some((token, _)) =
            account.token.borrow().as_ref().filter(|(_, end)| self.clock.now() + RENEW_BEFORE < *end)
        {
            return Ok(token.expose_secret().into());
        }
        let path = format!("app/installations/{installation}/access_tokens");
        let issued: Issued = Box::pin(self.as_app(Method::POST, &path)).await?;
        account.token.replace(Some((issued.token.as_str().into(), issued.expires_at)));
        Ok(issued.token.into())
    }

    pub(super) async fn as_app<T: serde::de::DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        self.send(None, Request::new(method, self.url(path.split('/'), &[]))).await?.json()
    }

    /// The login under which the bot writes.
    pub(super) async fn ask_login(&self, account: &Account) -> Result<String> {
        #[derive(Deserialize)]
        struct App {
            slug: String,
        }
        if let Credentials::App { .. } = self.credentials {
            return Ok(format!("{}[bot]", self.as_app::<App>(Method::GET, "app").await?.slug));
        }
        match self.send(Some(account), Request::new(Method::GET, self.url(["user"], &[]))).await {
            Err(Error::Forbidden(_)) => Ok(WORKFLOW_LOGIN.to_owned()),
            answer => Ok(answer?.json::<User>()?.login),
        }
    }
}

fn signed_claim(app: u64, key: &EncodingKey, now: Time) -> anyhow::Result<SecretString> {
    #[derive(Serialize)]
    struct Claims {
        iss: String,
        iat: i64,
        exp: i64,
    }
    // A minute's slack on each side of GitHub's ten, for clocks that differ.
    let claims = Claims { iss: app.to_string(), iat: now.0 - 60, exp: now.0 + 540 };
    let signed = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, key);
    Ok(signed.context("cannot sign with the App's private key")?.into())
}
