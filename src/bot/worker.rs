//! What the passes over one repository share beyond its data: where results go, and the locks that keep two passes
//! from writing the same thing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::health::DryRun;
use super::metrics::Metrics;
use super::outlets::Outlets;
use super::webhooks::Mailbox;
use crate::report::Digest;
use crate::sync::Repository;
use crate::sync::concurrency::Locks;

pub struct Worker {
    pub repository: Arc<Repository>,
    pub mailbox: Arc<Mailbox>,
    pub metrics: Arc<Metrics>,
    pub outlets: Outlets,
    /// What a dry run has shown, so that a daemon does not show it every cycle.
    pub previewed: Mutex<HashMap<u32, Digest>>,
    pub dry_run: DryRun,
    /// Held from judging a pull request to the last write about it, so that no older verdict overwrites a newer one.
    pub publish_locks: Locks<u32>,
    /// Held while new commands are read and acknowledged.
    pub intake_lock: tokio::sync::Mutex<()>,
    /// Held while a pull request's commands are carried out, which is in the order in which they were given.
    pub command_locks: Locks<u32>,
}

impl Worker {
    pub fn new(repository: Arc<Repository>, metrics: Arc<Metrics>, outlets: Outlets) -> Self {
        Self {
            dry_run: DryRun::new(outlets.show.clone()),
            repository,
            mailbox: Arc::default(),
            metrics,
            outlets,
            previewed: Mutex::default(),
            publish_locks: Locks::default(),
            intake_lock: ().into(),
            command_locks: Locks::default(),
        }
    }
}
