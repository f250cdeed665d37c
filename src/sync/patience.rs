//! How long a pass waits for another CI system. One that is slow is put off until all else has been published.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use super::concurrency::lock;
use crate::ci::{Located, SiteTroubleKind, Trouble};
use crate::model::Sha;

const BRIEF_WAIT: Duration = Duration::from_secs(3);
/// The cause of what has merely been put off.
pub const NOT_YET: &str = "it has not been read yet";

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Brief,
    /// As long as the limits of time and rate allow.
    Whole,
}

#[derive(Default)]
pub struct PutOff {
    /// The `[[ci]]` entries that have kept this pass waiting.
    entries: Mutex<HashSet<usize>>,
    commits: Mutex<HashSet<Sha>>,
}

impl PutOff {
    /// Asks the system behind `link` for something about a commit.
    pub async fn ask<T>(
        &self,
        patience: Patience,
        link: &Located,
        sha: &Sha,
        work: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        if patience == Patience::Whole {
            return work.await;
        }
        if !lock(&self.entries).contains(&link.entry())
            && let Ok(result) = tokio::time::timeout(BRIEF_WAIT, work).await
        {
            return result;
        }
        lock(&self.entries).insert(link.entry());
        lock(&self.commits).insert(sha.clone());
        Err(Trouble { kind: SiteTroubleKind::NoAnswer, cause: NOT_YET.to_owned() })
    }

    /// The commits that were put off. Every system gets another chance.
    pub fn take(&self) -> HashSet<Sha> {
        lock(&self.entries).clear();
        std::mem::take(&mut lock(&self.commits))
    }
}
