//! When a flake has gone, and whether it has an owner.

use super::flakes::{Flake, RECENT};
use crate::model::{FlakeIssue, Time};

/// A few failures close together would otherwise give a rate that a few passes refute.
const MIN_RUNS: usize = 40;

/// A flake's jobs from its first failure to its last, and since.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lull {
    pub failures: usize,
    pub runs: usize,
    pub passes_since: usize,
}

impl Lull {
    /// The chance of so many passes in a row if the flake were as frequent as it was.
    pub fn chance(self) -> f64 {
        let rate = self.failures as f64 / self.runs.max(MIN_RUNS).max(2 * self.failures) as f64;
        (1.0 - rate).powf(self.passes_since as f64)
    }
}

/// Whether a flake is still about, and nobody has waived it, taken its issue or closed that.
pub fn needs_an_owner(flake: &Flake, issue: Option<&FlakeIssue>, now: Time) -> bool {
    now - flake.last_seen <= RECENT
        && flake.waived_by.is_none()
        && issue.is_none_or(|issue| issue.is_open && issue.owners.is_empty())
}
