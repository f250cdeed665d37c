//! Events from webhooks, waiting for the bot. An event only says where to look, and the bot then asks GitHub, so
//! repeated, late and lost deliveries do no harm.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::Notify;

use crate::model::{RepoName, Sha};
use crate::report;
use crate::sync::concurrency::lock;

/// Beyond this many for one repository, events are dropped and polling finds their news.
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
            "issue_comment" if action == "created" => {
                let may_be_a_command = |body: &str| body.contains(['/', '@']) && !report::is_marked(body);
                payload["comment"]["body"].as_str().is_none_or(may_be_a_command).then_some(Self::Comments)
            }
            _ => None,
        }
    }
}

/// Events that wait for one kind of work.
#[derive(Default)]
pub struct Pending {
    events: Mutex<HashSet<Event>>,
    arrival: Notify,
}

impl Pending {
    pub fn push(&self, event: Event) {
        let mut events = lock(&self.events);
        if events.len() < MAX_EVENTS {
            events.insert(event);
            self.arrival.notify_one();
        }
    }

    /// Returns once there is one.
    pub async fn wait(&self) {
        while lock(&self.events).is_empty() {
            self.arrival.notified().await;
        }
    }

    pub fn take(&self) -> HashSet<Event> {
        std::mem::take(&mut lock(&self.events))
    }
}

/// One repository's events. Commands have a queue of their own, since somebody is waiting for the answer.
#[derive(Default)]
pub struct Mailbox {
    pub commands: Pending,
    pub others: Pending,
}

/// Hands deliveries to the repositories that are served, and drops the rest.
#[derive(Default)]
pub struct EventQueue {
    /// By repository, in lower case.
    mailboxes: Mutex<HashMap<String, Arc<Mailbox>>>,
}

impl EventQueue {
    /// Takes a delivery whose signature has been checked.
    pub fn deliver(&self, event: &str, payload: &Value) {
        let repo = payload["repository"]["full_name"].as_str().map(str::to_lowercase);
        let mailbox = repo.and_then(|repo| lock(&self.mailboxes).get(&repo).cloned());
        match mailbox.zip(Event::read(event, payload)) {
            Some((mailbox, Event::Comments)) => mailbox.commands.push(Event::Comments),
            Some((mailbox, event)) => mailbox.others.push(event),
            None => {}
        }
    }

    pub(super) fn subscribe(&self, repo: &RepoName, mailbox: &Arc<Mailbox>) {
        lock(&self.mailboxes).insert(repo.as_str().to_lowercase(), mailbox.clone());
    }
}
