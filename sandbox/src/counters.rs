//! What clients asked for and what their writes did, for tests to assert on.

use serde_json::Value;

/// Reset with [`std::mem::take`].
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Requests to the API port.
    pub requests: u64,
    /// Requests that cost primary quota.
    pub charged: u64,
    /// Requests sent while an earlier answer had told the same account to wait.
    pub sent_while_limited: u64,
    /// Requests to blob storage.
    pub downloads: u64,
    /// The most API requests that were waiting for their answers at once.
    pub most_in_flight: usize,
    /// When each API request came.
    pub times: Vec<i64>,
    /// `METHOD /path?query` of every API request.
    pub lines: Vec<String>,
    /// Every request other than a GET, refused ones too, except those that ask for an installation token.
    pub writes: Vec<Write>,
    /// `METHOD /path` of requests that no route serves.
    pub unknown_routes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub method: String,
    pub path: String,
    pub body: Value,
    /// The true outcome, even when the answer was `lost`.
    pub status: u16,
    pub lost: bool,
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Merged { pull: u64, head: String, commit: String },
    Rerun { run: u64, sha: String, jobs: Vec<String> },
}

impl Counters {
    /// How many request lines contain `text`.
    pub fn count(&self, text: &str) -> usize {
        self.lines.iter().filter(|line| line.contains(text)).count()
    }

    /// The merges and re-runs that took effect, in order.
    pub fn effects(&self) -> Vec<Effect> {
        self.writes.iter().filter_map(|write| write.effect.clone()).collect()
    }
}
