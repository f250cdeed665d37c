//! Everything the simulated GitHub knows: repositories, credentials, limits, faults and counters.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::access::Access;
use super::counters::Counters;
use super::faults::Faults;
use super::limits::Limits;
use super::repo::{Delivery, Repo};

/// The present, in Unix seconds.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

type ScheduledChange = Box<dyn FnOnce(&mut World) + Send>;

pub struct World {
    pub repos: Vec<Repo>,
    /// The owners that are not organisations.
    pub users: BTreeSet<String>,
    pub access: Access,
    pub limits: Limits,
    pub faults: Faults,
    pub counters: Counters,
    /// Answers only under `/api/v3`, as Enterprise Server does. Otherwise the prefix is optional.
    pub require_prefix: bool,
    clock: Clock,
    /// Each with the text that it waits for, and how many such requests it lets pass.
    scheduled: Vec<(String, usize, ScheduledChange)>,
}

impl World {
    pub fn new(clock: Clock) -> Self {
        Self {
            repos: Vec::new(),
            users: BTreeSet::new(),
            access: Access::default(),
            limits: Limits::default(),
            faults: Faults::default(),
            counters: Counters::default(),
            require_prefix: false,
            clock,
            scheduled: Vec::new(),
        }
    }

    pub fn now(&self) -> i64 {
        (self.clock)()
    }

    /// The repository with this present or former `OWNER/NAME`, created empty on first use.
    pub fn repo(&mut self, name: &str) -> &mut Repo {
        let index = self.index_or_create(name);
        &mut self.repos[index]
    }

    /// Deletes a repository's name, and makes a new, empty repository under it.
    pub fn replace_repo(&mut self, name: &str) -> &mut Repo {
        let old = self.repo(name);
        old.name = format!("deleted/{}", old.id);
        self.repo(name)
    }

    /// Drains the webhook deliveries queued so far, oldest first within each repository.
    pub fn take_deliveries(&mut self) -> Vec<Delivery> {
        self.repos.iter_mut().flat_map(|repo| mem::take(&mut repo.deliveries)).collect()
    }

    /// Makes a change just before the next request whose `METHOD /path?query` contains `text` is answered.
    pub fn before(&mut self, text: &str, change: impl FnOnce(&mut World) + Send + 'static) {
        self.scheduled.push((text.to_owned(), 0, Box::new(change)));
    }

    /// Makes a change once this many more requests have been answered, just before the next one is.
    pub fn after(&mut self, requests: usize, change: impl FnOnce(&mut World) + Send + 'static) {
        self.scheduled.push((String::new(), requests, Box::new(change)));
    }

    /// Drops the changes that are still waiting for a request.
    pub fn cancel_scheduled(&mut self) {
        self.scheduled.clear();
    }

    pub(super) fn run_scheduled(&mut self, request_line: &str) {
        let is_due = |(text, to_pass, _): &mut (String, usize, ScheduledChange)| {
            request_line.contains(text.as_str()) && mem::replace(to_pass, to_pass.saturating_sub(1)) == 0
        };
        for (_, _, change) in self.scheduled.extract_if(.., is_due).collect::<Vec<_>>() {
            change(self);
        }
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        let same = |known: &String| known.eq_ignore_ascii_case(name);
        let present = self.repos.iter().position(|repo| same(&repo.name));
        present.or_else(|| self.repos.iter().position(|repo| repo.former_names.iter().any(same)))
    }

    pub(super) fn index_or_create(&mut self, name: &str) -> usize {
        self.index_of(name).unwrap_or_else(|| {
            let index = self.repos.len();
            self.repos.push(Repo::new(index as u64 + 1, name, Arc::clone(&self.clock)));
            index
        })
    }
}
