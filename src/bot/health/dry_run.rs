//! What a dry run has shown, so that a daemon shows each thing once.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::sync::Collector;
use crate::sync::concurrency::lock;

#[derive(Default)]
pub struct DryRun(Mutex<HashSet<String>>);

impl DryRun {
    /// `what` says what would be done, and to what.
    pub fn show_once(&self, c: &Collector, what: String, text: &str) {
        if lock(&self.0).insert(what.clone()) {
            (c.repository.connection.outlets.show)(&what, text);
        }
    }
}
