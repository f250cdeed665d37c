//! What the daemon tells about itself: Prometheus metrics and its health. Its times are the clock's ticks.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::http::{Activity, Counters};
use crate::model::{CommitVerdict, Span, Time};
use crate::sync::concurrency::lock;

type By<M> = Family<[(&'static str, String); 1], M>;

#[derive(Default)]
pub struct Metrics {
    registry: Registry,
    cycle_seconds: Gauge<f64, AtomicU64>,
    cycle_age: Gauge,
    /// When a cycle last succeeded; at first, when the daemon started.
    last_success: Gauge,
    quota: By<Gauge>,
    breakages: Family<[(&'static str, String); 2], Gauge>,
    requests: Counter,
    charged: Counter,
    verdicts: By<Counter>,
    comments: Counter,
    errors: Counter,
    /// The client's counts when they were last added to the two above.
    counted: Mutex<Counters>,
    under_way: Mutex<Vec<Weak<PassInProgress>>>,
}

/// A pass that is under way for as long as this is held.
pub struct PassInProgress {
    started: Time,
    activity: Arc<Activity>,
    stalls_after: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Working,
    /// A pass is under way, and nothing has arrived or been stored for it in a long time.
    Stalled,
    /// No cycle has succeeded for three intervals.
    Failing,
}

impl Metrics {
    pub fn new(started: Time) -> Self {
        let mut it = Self::default();
        let mut registry = Registry::with_prefix("triager");
        registry.register("cycle_duration_seconds", "How long the last cycle took", it.cycle_seconds.clone());
        registry.register("cycle_age_seconds", "Time since a cycle last succeeded", it.cycle_age.clone());
        registry.register("quota_remaining", "Requests left in GitHub's hourly quota", it.quota.clone());
        registry.register("open_breakages", "Breakages that are open on the default branch", it.breakages.clone());
        registry.register("requests", "Requests to GitHub's API", it.requests.clone());
        registry.register("charged_requests", "Requests that cost quota", it.charged.clone());
        registry.register("verdicts", "Failed jobs in the comments written", it.verdicts.clone());
        registry.register("comments_written", "Comments created or edited", it.comments.clone());
        registry.register("errors", "Pull requests and repositories that could not be served", it.errors.clone());
        it.registry = registry;
        it.last_success.set(started.0);
        it
    }

    pub(super) fn begin_work(
        &self,
        activity: &Arc<Activity>,
        started: Time,
        stalls_after: Span,
    ) -> Arc<PassInProgress> {
        let (work, mut under_way) =
            (Arc::new(PassInProgress { started, activity: activity.clone(), stalls_after }), lock(&self.under_way));
        under_way.retain(|other| other.strong_count() > 0);
        under_way.push(Arc::downgrade(&work));
        work
    }

    /// `so_far` counts all that the client has ever sent.
    pub(super) fn note_pass(&self, so_far: Counters, errors: usize) {
        let mut counted = lock(&self.counted);
        if so_far.requests > counted.requests {
            self.requests.inc_by(so_far.requests - counted.requests);
            self.charged.inc_by(so_far.charged.saturating_sub(counted.charged));
            *counted = so_far;
        }
        self.errors.inc_by(errors as u64);
    }

    /// One repository's success is enough, since a restart would not mend one among several.
    pub(super) fn note_cycle(&self, seconds: f64, succeeded_at: Option<Time>) {
        self.cycle_seconds.set(seconds);
        if let Some(at) = succeeded_at {
            self.last_success.set(at.0);
        }
    }

    pub(super) fn note_comment(&self, verdict: &CommitVerdict) {
        self.comments.inc();
        for class in verdict.jobs.iter().filter_map(|job| job.class) {
            self.verdicts.get_or_create(&[("class", class.name().to_owned())]).inc();
        }
    }

    /// `web::access` hides a private repository's series by the name of this label.
    pub fn note_quota(&self, repo: &str, remaining: i64) {
        self.quota.get_or_create(&[("repo", repo.to_owned())]).set(remaining);
    }

    pub(super) fn note_breakages(&self, repo: &str, branch: &str, open: usize) {
        // The encoder escapes nothing, and a branch's name may hold a quotation mark.
        let branch = branch.replace('\\', "\\\\").replace('"', "\\\"");
        self.breakages.get_or_create(&[("repo", repo.to_owned()), ("branch", branch)]).set(open as i64);
    }

    /// One or two bad cycles are no reason to restart it.
    pub fn health(&self, now: Time, interval: Span) -> Liveness {
        let has_stalled =
            |work: Arc<PassInProgress>| now - work.started.max(work.activity.last_progress()) > work.stalls_after;
        if lock(&self.under_way).iter().filter_map(Weak::upgrade).any(has_stalled) {
            Liveness::Stalled
        } else if now - Time(self.last_success.get()) > interval.times(3) {
            Liveness::Failing
        } else {
            Liveness::Working
        }
    }

    pub fn text(&self, now: Time) -> String {
        self.cycle_age.set(now.0 - self.last_success.get());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text).unwrap_or_default()
    }
}
