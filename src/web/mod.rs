//! The daemon's HTTP side: health, metrics and webhooks. A thin entry point that holds no logic of its own.

mod service;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use secrecy::SecretString;

use crate::bot::{Inbox, Metrics};
use crate::clock::Clock;
use crate::config::Settings;

/// All that the routes work with.
pub struct Site {
    /// Pages open it read-only, on connections of their own.
    pub db: PathBuf,
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub inbox: Arc<Inbox>,
    pub metrics: Arc<Metrics>,
    /// Without one, `/webhook` is off.
    pub webhook_secret: Option<SecretString>,
    pub password: Option<SecretString>,
}

pub fn router(site: Site) -> Router {
    let site = Arc::new(site);
    service::routes(&site).with_state(site)
}
