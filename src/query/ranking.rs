//! A list of the worst of something.

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// A ranking is one row of the database, which a page reads whole.
const MAX_RANKED: usize = 500;

/// The worst of something within a window of time, worst first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking<T> {
    pub from: Time,
    pub until: Time,
    /// How many there were before the list was cut.
    pub total: usize,
    pub items: Vec<T>,
}

impl<T> Ranking<T> {
    pub fn new(from: Time, until: Time, mut items: Vec<T>) -> Self {
        let total = items.len();
        items.truncate(MAX_RANKED);
        Self { from, until, total, items }
    }
}
