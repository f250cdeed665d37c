//! Who may see what. A repository is private unless it is known to be public, and to a visitor who may not see it, a
//! private repository is exactly like one that does not exist.

use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Version, header};
use axum::middleware::Next;
use axum::response::Response;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::{Host, Url};

use super::Site;
use super::readers::Readers;
use crate::model::Repo;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Everything,
    PublicOnly,
    /// A password is set, and the request lacks it.
    Nothing,
}

impl Access {
    pub fn of(site: &Site, request: &Request) -> Self {
        let web = &site.settings.config.web;
        // A public address says that something passes strangers' requests on to this listener.
        let is_unpublished =
            web.listen.ip().is_loopback() && web.public_url.as_ref().is_none_or(|url| is_loopback(&url.0));
        match &site.password {
            Some(password) if has_password(request, password) => Self::Everything,
            Some(_) => Self::Nothing,
            None if web.guarded_by_proxy || (is_unpublished && is_direct(request)) => Self::Everything,
            None => Self::PublicOnly,
        }
    }

    pub fn allows(self, repo: &Repo) -> bool {
        self == Self::Everything || (self == Self::PublicOnly && repo.private == Some(false))
    }
}

/// HTTP Basic, with any user name.
fn has_password(request: &Request, password: &SecretString) -> bool {
    let given = request.headers().typed_get::<Authorization<Basic>>().map(|basic| Sha256::digest(basic.password()));
    // Digests have one length, so not even the password's length shows in the time taken.
    given.is_some_and(|given| given[..].ct_eq(&Sha256::digest(password.expose_secret())[..]).into())
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether the request was addressed to this machine by name, and shows no trace of a proxy. A page on another site
/// whose name was pointed at 127.0.0.1 still sends its own name.
fn is_direct(request: &Request) -> bool {
    let is_forwarding = |name: &str| {
        name.contains("forwarded") || name.ends_with("-ip") || name == "via" || name.starts_with("x-original-")
    };
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    host.and_then(|host| Url::parse(&format!("http://{host}")).ok()).is_some_and(|url| is_loopback(&url))
        && !request.headers().keys().any(|name| is_forwarding(name.as_str()))
        // A bare nginx proxy rewrites the host and adds no header, but it speaks HTTP/1.0, which no browser does.
        && request.version() >= Version::HTTP_11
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
