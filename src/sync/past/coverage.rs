//! How much of the past has been fetched.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::{Span, Time};
use crate::sync::records::Records;

const KEY: &str = "coverage";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// The default branch's commits are listed back to here.
    pub listed_from: Time,
    /// Every run created between these two has been looked at.
    pub from: Time,
    pub until: Time,
}

pub fn stored_coverage(db: &Records) -> Result<Coverage> {
    let none = Coverage { listed_from: db.now, from: db.now + Span(1), until: db.now };
    Ok(db.store.state().get(db.id, KEY)?.unwrap_or(none))
}

pub fn all_of(reached: &[HistoryReach]) -> HistoryReach {
    if reached.contains(&HistoryReach::Partial) { HistoryReach::Partial } else { HistoryReach::Whole }
}

#[derive(Clone, Copy, PartialEq)]
pub enum HistoryReach {
    /// All that the lists showed has been fetched.
    Whole,
    /// The budget or the quota ran out first.
    Partial,
}

pub fn has_history(db: &Records) -> Result<bool> {
    Ok(stored_coverage(db)?.from <= db.now - db.config().poll.history + Span::MINUTE)
}

pub fn save_coverage(db: &Records, coverage: &Coverage) -> Result<()> {
    db.store.state().set(db.id, KEY, coverage)
}
