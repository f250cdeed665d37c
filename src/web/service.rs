//! The routes that machines call: `/healthz`, `/metrics` and `/webhook`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::ExposeSecret;
use sha2::Sha256;

use super::Site;
use super::server::READ_TIMEOUT;
use crate::bot::Liveness;

/// GitHub sends nothing larger, and gives up on an answer sooner.
const MAX_PAYLOAD_BYTES: usize = 25 << 20;

pub fn routes(site: &Site) -> Router<Arc<Site>> {
    let routes = Router::new().route("/healthz", get(health)).route("/metrics", get(metrics));
    if site.webhook_secret.is_some() { routes.route("/webhook", post(webhook)) } else { routes }
}

async fn health(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    match site.metrics.health(site.clock.tick(), site.settings.config.poll.interval.0) {
        Liveness::Working => (StatusCode::OK, "ok\n"),
        Liveness::Stalled => (StatusCode::SERVICE_UNAVAILABLE, "work has stalled\n"),
        Liveness::Failing => (StatusCode::SERVICE_UNAVAILABLE, "no cycle has succeeded for three intervals\n"),
    }
}

async fn metrics(State(site): State<Arc<Site>>) -> impl IntoResponse {
    let format = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    (format, site.metrics.text(site.clock.tick()))
}

async fn webhook(State(site): State<Arc<Site>>, headers: HeaderMap, body: Body) -> (StatusCode, &'static str) {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let unsigned = (StatusCode::UNAUTHORIZED, "the signature does not match\n");
    let Some(Ok(signature)) = text("x-hub-signature-256").strip_prefix("sha256=").map(hex::decode) else {
        return unsigned;
    };
    let Ok(Ok(body)) = tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_PAYLOAD_BYTES)).await else {
        return (StatusCode::PAYLOAD_TOO_LARGE, "the payload is over 25 MiB, or did not arrive\n");
    };
    let mac = site
        .webhook_secret
        .as_ref()
        .and_then(|secret| Hmac::<Sha256>::new_from_slice(secret.expose_secret().as_bytes()).ok());
    // `verify_slice` compares in constant time.
    if mac.is_none_or(|mac| mac.chain_update(&body).verify_slice(&signature).is_err()) {
        return unsigned;
    }
    let field = url::form_urlencoded::parse(&body).find(|(name, _)| name == "payload").map(|(_, json)| json);
    let is_form = text("content-type").starts_with("application/x-www-form-urlencoded");
    match serde_json::from_slice(field.as_deref().filter(|_| is_form).map_or(&body, str::as_bytes)) {
        Ok(payload) => {
            site.events.deliver(text("x-github-event"), &payload);
            (StatusCode::ACCEPTED, "accepted\n")
        }
        Err(_) => (StatusCode::BAD_REQUEST, "the payload is not JSON\n"),
    }
}
