//! What a dry run has shown, so that a daemon shows each thing once.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::bot::outlets::ShowDryRun;
use crate::sync::concurrency::lock;

pub struct DryRun {
    shown: Mutex<HashSet<String>>,
    show: ShowDryRun,
}

impl DryRun {
    pub fn new(show: ShowDryRun) -> Self {
        Self { shown: Mutex::default(), show }
    }

    /// `what` says what would be done, and to what.
    pub fn show_once(&self, what: String, text: &str) {
        if lock(&self.shown).insert(what.clone()) {
            (self.show)(&what, text);
        }
    }
}
