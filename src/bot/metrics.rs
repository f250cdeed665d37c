//! What the daemon tells about itself: Prometheus metrics and its health.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::model::{Span, Time};

type By<M> = Family<[(&'static str, String); 1], M>;

#[derive(Default)]
pub struct Metrics {
    registry: Registry,
    pub(super) cycle_seconds: Gauge<f64, AtomicU64>,
    cycle_age: Gauge,
    /// When a cycle last succeeded; at first, when the daemon started.
    last_success: Gauge,
    quota: By<Gauge>,
    pub(super) requests: Counter,
    pub(super) charged: Counter,
    pub(super) verdicts: By<Counter>,
    pub(super) comments: Counter,
    pub(super) errors: Counter,
}

impl Metrics {
    pub fn new(started: Time) -> Self {
        let mut it = Self::default();
        let mut registry = Registry::with_prefix("triager");
        registry.register("cycle_duration_seconds", "How long the last cycle took", it.cycle_seconds.clone());
        registry.register("cycle_age_seconds", "Time since a cycle last succeeded", it.cycle_age.clone());
        registry.register("quota_remaining", "Requests left in GitHub's hourly quota", it.quota.clone());
        registry.register("requests", "Requests to GitHub's API", it.requests.clone());
        registry.register("charged_requests", "Requests that cost quota", it.charged.clone());
        registry.register("verdicts", "Failed jobs in the comments written", it.verdicts.clone());
        registry.register("comments_written", "Comments created or edited", it.comments.clone());
        registry.register("errors", "Pull requests and repositories that could not be served", it.errors.clone());
        it.registry = registry;
        it.succeeded(started);
        it
    }

    pub(super) fn succeeded(&self, at: Time) {
        self.last_success.set(at.0);
    }

    /// `web::access` hides a private repository's series by the name of this label.
    pub fn note_quota(&self, repo: &str, remaining: i64) {
        self.quota.get_or_create(&[("repo", repo.to_owned())]).set(remaining);
    }

    /// One or two bad cycles are no reason to restart it.
    pub fn is_healthy(&self, now: Time, interval: Span) -> bool {
        now - Time(self.last_success.get()) <= interval.times(3)
    }

    pub fn text(&self, now: Time) -> String {
        self.cycle_age.set(now.0 - self.last_success.get());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text).unwrap_or_default()
    }
}
