//! What the passes over one repository share beyond its collector: where results go, and the locks that keep two passes
//! from writing the same thing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::health::DryRun;
use super::metrics::Metrics;
use super::webhooks::Mailbox;
use crate::model::RepoName;
use crate::query::Judgement;
use crate::report::Digest;
use crate::sync::Repository;
use crate::sync::concurrency::Locks;

/// Shows a comment that a dry run would have written.
pub type Preview = Arc<dyn Fn(&RepoName, &Judgement, &str) + Send + Sync>;

pub struct Worker {
    pub repository: Arc<Repository>,
    pub mailbox: Arc<Mailbox>,
    pub metrics: Arc<Metrics>,
    pub preview: Preview,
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
    pub fn new(repository: Arc<Repository>, metrics: Arc<Metrics>, preview: Preview) -> Self {
        Self {
            repository,
            mailbox: Arc::default(),
            metrics,
            preview,
            previewed: Mutex::default(),
            dry_run: DryRun::default(),
            publish_locks: Locks::default(),
            intake_lock: ().into(),
            command_locks: Locks::default(),
        }
    }
}
