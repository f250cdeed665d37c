//! The daemon's HTTP side: pages, JSON, health, metrics and webhooks. A thin entry point that never writes to the
//! database, and reads it on threads and connections of its own, so that no request holds up a cycle.

mod access;
mod chart;
mod context;
mod links;
mod marks;
mod pages;
mod paging;
mod period;
mod readers;
mod response;
mod server;
mod service;
#[cfg(test)]
mod tests;
mod words;

use std::path::PathBuf;
use std::sync::Arc;

use axum::{Extension, Router, middleware};
use secrecy::SecretString;

pub use self::access::{Guard, token_in};
pub use self::server::serve;
use crate::bot::{EventQueue, Metrics};
use crate::clock::Clock;
use crate::config::Settings;

/// All that the routes work with.
pub struct Site {
    /// Pages open it read-only, on connections of their own.
    pub db: PathBuf,
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub events: Arc<EventQueue>,
    pub metrics: Arc<Metrics>,
    /// Without one, `/webhook` is off.
    pub webhook_secret: Option<SecretString>,
    pub guard: Guard,
}

pub fn router(site: Site) -> Router {
    let site = Arc::new(site);
    let readers = readers::Readers::new(site.db.clone());
    service::routes(&site)
        .layer(middleware::from_fn_with_state(site.clone(), access::hide_private_metrics))
        .merge(pages::routes())
        .layer(middleware::from_fn_with_state(site.clone(), access::sign_in))
        .layer(middleware::from_fn(response::drop_trailing_slash))
        .layer(middleware::map_response(response::harden))
        .layer(Extension(readers))
        .with_state(site)
}
