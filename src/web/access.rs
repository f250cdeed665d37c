//! Who may see what. A repository is private unless it is known to be public, and to a visitor who may not see it, a
//! private repository is exactly like one that does not exist.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use headers::authorization::Basic;
use headers::{Authorization, Cookie, HeaderMapExt};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Site;
use super::readers::Readers;
use crate::model::Repo;

const TOKEN_BYTES: usize = 24;

/// What a visitor must show. Where a request comes from proves nothing, since any proxy can pass for this machine.
pub enum Guard {
    /// Every page needs it.
    Password(SecretString),
    /// A private repository's pages need it.
    Token(SecretString),
    /// The operator has promised that a proxy checks every visitor.
    Proxy,
}

/// The token in a file, which is made if need be. Only its owner can read it.
pub fn token_in(path: &Path) -> Result<SecretString> {
    let read = || {
        if !path.exists() {
            let mut bytes = [0; TOKEN_BYTES];
            getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
            let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
            writeln!(file, "{}", hex::encode(bytes))?;
            file.persist_noclobber(path)?;
        }
        let token = std::fs::read_to_string(path)?.trim().to_owned();
        ensure!(hex::decode(&token).is_ok_and(|bytes| bytes.len() >= TOKEN_BYTES), "delete it to get a new token");
        Ok(token.into())
    };
    read().with_context(|| format!("cannot use the token in {}", path.display()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Everything,
    PublicOnly,
    /// A password is set, and the request lacks it.
    Nothing,
}

impl Access {
    pub fn of(site: &Site, request: &Request) -> Self {
        match &site.guard {
            Guard::Password(password) if has_password(request, password) => Self::Everything,
            Guard::Password(_) => Self::Nothing,
            Guard::Token(token) if has_password(request, token) || has_cookie(request, token) => Self::Everything,
            Guard::Token(_) => Self::PublicOnly,
            Guard::Proxy => Self::Everything,
        }
    }

    pub fn allows(self, repo: &Repo) -> bool {
        self == Self::Everything || (self == Self::PublicOnly && repo.private == Some(false))
    }
}

/// HTTP Basic, with any user name.
fn has_password(request: &Request, password: &SecretString) -> bool {
    request.headers().typed_get::<Authorization<Basic>>().is_some_and(|basic| is_same(basic.password(), password))
}

fn has_cookie(request: &Request, token: &SecretString) -> bool {
    let cookies = request.headers().typed_get::<Cookie>();
    cookies.is_some_and(|cookies| cookies.get(&cookie_name(token)).is_some_and(|given| is_same(given, token)))
}

/// Digests have one length, so not even the secret's length shows in the time taken.
fn is_same(given: &str, secret: &SecretString) -> bool {
    Sha256::digest(given)[..].ct_eq(&Sha256::digest(secret.expose_secret())[..]).into()
}

/// Cookies know no ports, so two daemons on one host need two names.
fn cookie_name(token: &SecretString) -> String {
    format!("triager-{}", hex::encode(&Sha256::digest(token.expose_secret())[..4]))
}

/// Trades `/?token=…` for a cookie, so that the token does not stay in the address bar.
pub async fn sign_in(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let given = request.uri().query().and_then(|query| query.strip_prefix("token="));
    match (&site.guard, given) {
        (Guard::Token(token), Some(given)) if request.uri().path() == "/" && is_same(given, token) => {
            let cookie = format!("{}={given}; Path=/; Max-Age=2592000; HttpOnly; SameSite=Lax", cookie_name(token));
            ([(header::SET_COOKIE, cookie)], Redirect::to("./")).into_response()
        }
        _ => next.run(request).await,
    }
}

/// Takes the series that name a repository out of `/metrics`, unless the visitor may see that repository.
pub async fn hide_private_metrics(
    State(site): State<Arc<Site>>,
    Extension(readers): Extension<Readers>,
    request: Request,
    next: Next,
) -> Response {
    let access = Access::of(&site, &request);
    if request.uri().path() != "/metrics" || access == Access::Everything {
        return next.run(request).await;
    }
    let repos = readers.read(|store| Ok(store.repos().all()?)).await.unwrap_or_default();
    let visible = repos.iter().filter(|(_, repo)| access.allows(repo));
    let labels: Vec<String> = visible.map(|(_, repo)| format!("repo=\"{}\"", repo.name)).collect();
    let (mut parts, body) = next.run(request).await.into_parts();
    let text = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let may_show = |line: &&str| !line.contains("repo=\"") || labels.iter().any(|label| line.contains(label));
    let shown: String = String::from_utf8_lossy(&text).split_inclusive('\n').filter(may_show).collect();
    parts.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(parts, Body::from(shown))
}
