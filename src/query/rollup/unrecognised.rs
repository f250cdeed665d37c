//! The most frequent failures that no rule knows: the rules to write next.

use std::cmp::Reverse;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{MAX_RANKED, Ranking, Window};
use crate::model::Time;
use crate::store::KnownFailure;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unrecognised {
    pub failure: KnownFailure,
    pub jobs: usize,
    pub last_seen: Time,
}

pub(super) fn rank(window: &Window) -> Result<Ranking<Unrecognised>> {
    let mut found = Vec::new();
    for (signature, occurrences) in &window.failures {
        let failure = window.store.failures().get(window.repo, *signature)?.filter(|failure| !failure.recognised);
        if let Some((failure, last)) = failure.zip(occurrences.last()) {
            found.push(Unrecognised { failure, jobs: occurrences.len(), last_seen: last.at });
        }
    }
    found.sort_by_key(|it| (Reverse((it.jobs, it.last_seen)), it.failure.signature));
    let total = found.len();
    found.truncate(MAX_RANKED);
    Ok(window.ranking(total, found))
}
