//! A request to a simulated CI system, and the plain answers.

use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

/// Small, so that every client must page.
const PAGE_SIZE: usize = 2;

#[derive(Clone)]
pub struct Hosts {
    pub site: String,
    pub storage: String,
    pub has_old_links: bool,
}

pub struct Call {
    pub hosts: Hosts,
    /// `METHOD /path?query`.
    pub line: String,
    pub method: String,
    pub body: Value,
    pub now: i64,
    path: Vec<String>,
    query: Vec<(String, String)>,
    headers: HeaderMap,
}

impl Call {
    pub fn new(hosts: &Hosts, request: &Parts, body: &[u8], now: i64) -> Self {
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        Self {
            hosts: hosts.clone(),
            line: format!("{} {}", request.method, request.uri),
            method: request.method.to_string(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            now,
            path: request.uri.path().split('/').skip(1).map(decode).collect(),
            query: url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            headers: request.headers.clone(),
        }
    }

    pub fn path(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The page that `parameter` asks for, and the parameter's value for the next.
    pub fn page(&self, parameter: &str, items: Vec<Value>) -> (Vec<Value>, Option<String>) {
        let page = self.param(parameter).and_then(|page| page.parse::<u16>().ok()).map_or(1, usize::from).max(1);
        let next = (items.len() > page * PAGE_SIZE).then(|| (page + 1).to_string());
        (items.into_iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE).collect(), next)
    }
}

pub fn status(code: u16) -> Response {
    let code = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (code, axum::Json(json!({ "message": code.canonical_reason() }))).into_response()
}

pub fn json(body: Value) -> Option<Response> {
    Some(axum::Json(body).into_response())
}

pub fn text(body: String) -> Option<Response> {
    Some(body.into_response())
}
