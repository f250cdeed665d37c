//! The most frequent failures that no rule knows: the rules to write next.

use std::cmp::Reverse;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::ranking::Ranking;
use crate::model::{KnownFailure, Span, Time};
use crate::store::{RepoId, Store};

const WINDOW: Span = Span::DAY.times(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unrecognised {
    pub failure: KnownFailure,
    pub jobs: usize,
    pub last_seen: Time,
}

pub fn rank(store: &Store, repo: RepoId, until: Time) -> Result<Ranking<Unrecognised>> {
    let counted = store.failures().unrecognised(repo, until - WINDOW, until)?.into_iter();
    let mut found: Vec<_> =
        counted.map(|(failure, jobs, last_seen)| Unrecognised { failure, jobs, last_seen }).collect();
    found.sort_by_key(|it| (Reverse((it.jobs, it.last_seen)), it.failure.signature));
    Ok(Ranking::new(until - WINDOW, until, found))
}
