//! What a request ends in, and how that becomes a response: the frame around every page, and the headers on all.

use askama::Template;
use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde_json::json;

use super::links::{Links, Tab};

/// No script runs at all, and nothing is loaded from elsewhere.
const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub type PageResult = Result<PageAnswer, PageError>;

pub enum PageAnswer {
    Page {
        title: String,
        tab: Option<Tab>,
        body: String,
    },
    Json(String),
    /// The name holds only characters that are safe in a header.
    Gzip {
        name: String,
        bytes: Vec<u8>,
    },
}

impl PageAnswer {
    pub fn page(title: impl Into<String>, tab: impl Into<Option<Tab>>, body: &impl Template) -> PageResult {
        Ok(Self::Page { title: title.into(), tab: tab.into(), body: body.render()? })
    }

    pub fn json(value: &impl serde::Serialize) -> PageResult {
        Ok(Self::Json(serde_json::to_string(value)? + "\n"))
    }
}

pub enum PageError {
    /// With what is missing and what to do about it, in plain text.
    NotFound(String),
    /// With what the address should look like.
    BadRequest(String),
    PastTheEnd {
        first_page: String,
    },
    NeedsPassword,
    Busy,
    Fault(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self::Fault(error.into())
    }
}

impl PageError {
    fn explain(self) -> (StatusCode, String) {
        match self {
            Self::NotFound(why) => (StatusCode::NOT_FOUND, why),
            Self::BadRequest(why) => (StatusCode::BAD_REQUEST, why),
            Self::PastTheEnd { .. } => (StatusCode::NOT_FOUND, "The list ends before this page.".to_owned()),
            Self::NeedsPassword => {
                (StatusCode::UNAUTHORIZED, "These pages need a password. Any user name will do.".to_owned())
            }
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "That took too long. Try again in a moment.".to_owned()),
            Self::Fault(error) => {
                tracing::error!("a page failed: {error:#}");
                (StatusCode::INTERNAL_SERVER_ERROR, "The page could not be made. The daemon's log says why.".to_owned())
            }
        }
    }
}

#[derive(Template)]
#[template(path = "pages/frame.html")]
struct Frame<'a> {
    links: &'a Links,
    title: &'a str,
    tab: Option<Tab>,
    body: &'a str,
}

#[derive(Template)]
#[template(path = "pages/refusal.html")]
struct RefusalPage<'a> {
    links: &'a Links,
    title: &'a str,
    why: &'a str,
    first_page: Option<String>,
}

fn framed(links: &Links, title: &str, tab: Option<Tab>, body: &str) -> askama::Result<Response> {
    Ok(Html(Frame { links, title, tab, body }.render()?).into_response())
}

pub fn respond(outcome: PageResult, links: &Links, wants_json: bool) -> Response {
    rendered(outcome, links, wants_json)
        .unwrap_or_else(|error| PageError::Fault(error.into()).explain().into_response())
}

fn rendered(outcome: PageResult, links: &Links, wants_json: bool) -> askama::Result<Response> {
    Ok(match outcome {
        Ok(PageAnswer::Page { title, tab, body }) => framed(links, &title, tab, &body)?,
        Ok(PageAnswer::Json(text)) => ([(header::CONTENT_TYPE, "application/json")], text).into_response(),
        Ok(PageAnswer::Gzip { name, bytes }) => {
            let saved_as = [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))];
            ([(header::CONTENT_TYPE, "application/gzip")], saved_as, bytes).into_response()
        }
        Err(refusal) => {
            let first_page =
                if let PageError::PastTheEnd { first_page } = &refusal { Some(first_page.clone()) } else { None };
            let (status, why) = refusal.explain();
            let title = status.canonical_reason().unwrap_or_default();
            let body = if wants_json {
                Json(json!({ "error": why })).into_response()
            } else {
                framed(links, title, None, &RefusalPage { links, title, why: &why, first_page }.render()?)?
            };
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"triager\", charset=\"UTF-8\"")];
            (status, (status == StatusCode::UNAUTHORIZED).then_some(challenge), body).into_response()
        }
    })
}

/// The redirect is relative, like every link, so it holds under a proxy's path and cannot lead to another site.
pub async fn drop_trailing_slash(request: Request, next: Next) -> Response {
    let (path, query) = (request.uri().path(), request.uri().query());
    let bare = path.trim_end_matches('/');
    match bare.rsplit_once('/').filter(|_| bare != path && request.method().is_safe()) {
        Some((_, last)) => {
            let query = query.map(|query| format!("?{query}")).unwrap_or_default();
            Redirect::permanent(&format!("{}{last}{query}", "../".repeat(path.len() - bare.len()))).into_response()
        }
        None => next.run(request).await,
    }
}

pub async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // A shared cache must not hand one visitor's page to the next.
        (header::CACHE_CONTROL, "private, no-cache"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
