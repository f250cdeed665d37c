//! Events from webhooks, waiting for the bot. An event only says where to look, and the bot then asks GitHub, so
//! repeated, late and lost deliveries do no harm.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;
use tokio::sync::Notify;

use crate::model::Sha;

/// Beyond this, events are dropped and polling finds their news.
const MAX_EVENTS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Pull(u32),
    Commit(Sha),
    Branch(String),
    Runs,
    Comments,
    Issues,
}

impl Event {
    /// Nothing for an event that cannot change what a comment says.
    fn read(event: &str, payload: &Value) -> Option<Self> {
        let commit = |sha: &Value| sha.as_str()?.parse().ok().map(Self::Commit);
        let (action, subject) = (payload["action"].as_str().unwrap_or_default(), &payload[event]);
        let ended_badly =
            action == "completed" && !matches!(subject["conclusion"].as_str(), Some("success" | "skipped"));
        match event {
            "pull_request" => Some(Self::Pull(subject["number"].as_u64()?.try_into().ok()?)),
            "workflow_run" if subject["event"] == "merge_group" => Some(Self::Runs),
            "workflow_run" if action != "in_progress" || subject["run_attempt"] != 1 => commit(&subject["head_sha"]),
            "workflow_job" if ended_badly => commit(&subject["head_sha"]),
            "check_run" if action == "completed" && subject["app"]["slug"] != "github-actions" => {
                commit(&subject["head_sha"])
            }
            "status" => commit(&payload["sha"]),
            "push" => Some(Self::Branch(payload["ref"].as_str()?.strip_prefix("refs/heads/")?.to_owned())),
            "merge_group" => Some(Self::Runs),
            "issues" => Some(Self::Issues),
            "issue_comment" if payload["issue"]["pull_request"].is_null() => None,
            "issue_comment" if action == "deleted" => {
                Some(Self::Pull(payload["issue"]["number"].as_u64()?.try_into().ok()?))
            }
            "issue_comment" if action == "created" => Some(Self::Comments),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct EventQueue {
    /// By repository, in lower case.
    events: Mutex<HashMap<String, HashSet<Event>>>,
    pub(super) arrival: Notify,
}

impl EventQueue {
    /// Takes a delivery whose signature has been checked.
    pub fn deliver(&self, event: &str, payload: &Value) {
        let Some((repo, event)) = payload["repository"]["full_name"].as_str().zip(Event::read(event, payload)) else {
            return;
        };
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        if events.values().map(HashSet::len).sum::<usize>() < MAX_EVENTS {
            events.entry(repo.to_lowercase()).or_default().insert(event);
            self.arrival.notify_one();
        }
    }

    /// Announces again the events whose arrival fell together with a cycle that did not follow them.
    pub(super) fn remind(&self) {
        if !self.events.lock().unwrap_or_else(PoisonError::into_inner).is_empty() {
            self.arrival.notify_one();
        }
    }

    pub(super) fn has(&self, repo: &str) -> bool {
        self.events.lock().unwrap_or_else(PoisonError::into_inner).contains_key(&repo.to_lowercase())
    }

    pub(super) fn take(&self, repo: &str) -> HashSet<Event> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner).remove(&repo.to_lowercase()).unwrap_or_default()
    }

    /// Drops the events about repositories that are not served.
    pub(super) fn keep_only(&self, served: &[String]) {
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.retain(|repo, _| served.iter().any(|name| name.eq_ignore_ascii_case(repo)));
    }
}
