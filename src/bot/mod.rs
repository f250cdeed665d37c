//! The cycle: collect, judge, publish, obey commands. It holds no SQL and no markup.
//!
//! It runs on one thread, one request at a time. Everything that it must remember is in the store before the write
//! that depends on it, so it can be stopped at any `await`.

pub mod collect;
mod commands;
mod cycle;
mod daemon;
mod events;
mod metrics;
mod publish;
#[cfg(test)]
mod tests;
mod webhooks;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[cfg(test)]
pub use commands::{Command, commands};
pub use metrics::Metrics;
pub use webhooks::EventQueue;

use self::collect::{Collector, Connection, is_out_of_quota};
use self::cycle::Cycle;
use crate::github::Quota;
use crate::model::{RepoName, Time};
use crate::report::Digest;
use crate::store::{self, RepoId};

/// Shows a comment that a dry run would have written.
pub type Preview = Box<dyn Fn(&RepoName, &crate::query::Judgement, &str)>;

pub struct Bot {
    connection: Connection,
    preview: Preview,
    /// What a dry run has shown, so that a daemon does not show it every cycle.
    previewed: RefCell<HashMap<(RepoId, u32), Digest>>,
    /// Each configured repository's present name.
    names: RefCell<HashMap<RepoName, String>>,
    pub events: Arc<EventQueue>,
    pub metrics: Arc<Metrics>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The whole cycle.
    Everything,
    /// Between cycles: pull requests with jobs running, and commands.
    Running,
    /// What webhooks have pointed at.
    Events,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub served: usize,
    pub written: usize,
    /// Active pull requests that an error, or the quota, kept from being served.
    pub unserved: usize,
    /// Why a repository, or the rest of one, could not be served.
    pub faults: Vec<anyhow::Error>,
}

/// How a repository's last whole cycle went, for the overview page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastCycle {
    pub at: Time,
    pub quota: Option<Quota>,
    pub unserved: usize,
}

impl LastCycle {
    pub const KEY: &str = "last_cycle";
}

impl Bot {
    pub fn new(connection: Connection, preview: Preview) -> Self {
        let metrics = Arc::new(Metrics::new(connection.clock.now()));
        Self {
            connection,
            preview,
            previewed: RefCell::default(),
            names: RefCell::default(),
            events: Arc::default(),
            metrics,
        }
    }

    /// Fails only if the database does. One repository's trouble is in the summary, and stops no other.
    pub async fn cycle(&self, scope: Scope) -> Result<Summary> {
        let Connection { settings, client, clock, .. } = &self.connection;
        let (started, before) = (std::time::Instant::now(), client.counters());
        let mut summary = Summary::default();
        for name in &settings.config.repos {
            let present = self.names.borrow().get(name).cloned().unwrap_or_else(|| name.to_string());
            if scope == Scope::Events && !self.events.has(&present) {
                continue;
            }
            match self.serve(name, scope, &mut summary).await {
                Err(error) if store::is_fault(&error) => {
                    return Err(error.context(format!("cannot use the database {}", settings.config.db.display())));
                }
                Err(error) => summary.faults.push(error.context(name.to_string())),
                Ok(()) => {}
            }
        }

        let after = client.counters();
        let (requests, charged) = (after.requests - before.requests, after.charged - before.charged);
        self.metrics.requests.inc_by(requests);
        self.metrics.charged.inc_by(charged);
        self.metrics.errors.inc_by((summary.unserved + summary.faults.len()) as u64);
        let Summary { served, written, unserved, .. } = summary;
        let seconds = (started.elapsed().as_secs_f64() * 100.0).round() / 100.0;
        if scope != Scope::Everything {
            tracing::debug!(served, written, unserved, requests, charged, seconds, ?scope, "refreshed");
            return Ok(summary);
        }
        // A restart would not bring back the quota, nor mend one repository among several.
        let some_repo_worked = summary.faults.len() < settings.config.repos.len() && (served > 0 || unserved == 0);
        if some_repo_worked || summary.faults.iter().any(is_out_of_quota) {
            self.metrics.succeeded(clock.now());
        }
        self.metrics.cycle_seconds.set(seconds);
        self.events.keep_only(&self.names.borrow().values().cloned().collect::<Vec<_>>());
        if requests > 1 || summary.faults.is_empty() {
            tracing::info!(served, written, unserved, requests, charged, seconds, "cycle ended");
        }
        Ok(summary)
    }

    async fn serve(&self, name: &RepoName, scope: Scope, summary: &mut Summary) -> Result<()> {
        let present =
            self.names.borrow().get(name).and_then(|present| present.parse().ok()).unwrap_or_else(|| name.clone());
        let collector = Collector::open(&self.connection, &present).await?;
        if !present.is(collector.repo.name.as_str()) {
            tracing::warn!("{present} is now called {}", collector.repo.name);
        }
        self.names.borrow_mut().insert(name.clone(), collector.repo.name.to_string());
        let mut cycle = Cycle::new(self, &collector, scope, summary);
        let result = cycle.run().await;
        let (quota, unserved) = (collector.api.quota(), cycle.unserved());
        if let Some(quota) = quota {
            self.metrics.note_quota(collector.repo.name.as_str(), quota.remaining);
        }
        summary.unserved += unserved;
        if scope == Scope::Everything && !result.as_ref().is_err_and(store::is_fault) {
            collector.store.state().set(
                collector.id,
                LastCycle::KEY,
                &LastCycle { at: collector.now(), quota, unserved },
            )?;
            collector.derive()?;
            cycle::maintain(&collector)?;
        }
        result
    }
}
