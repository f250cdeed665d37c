//! Gives each repository a task, and runs its cycles, its webhooks and its commands side by side.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::cycle::{maintain, refresh, whole_cycle};
use super::discovery::{Discovered, NONE_MATCHES, discover};
use super::events::handle_events;
use super::health;
use super::idle::{self, Wakefulness};
use super::metrics::Metrics;
use super::outlets::Outlets;
use super::update::{Depth, Pass, Summary};
use super::webhooks::{Event, EventQueue, Pending};
use super::worker::Worker;
use crate::config::Settings;
use crate::http::Priority;
use crate::model::{RepoName, Span};
use crate::sync::concurrency::lock;
use crate::sync::{self, Connection, Repository, SyncContext, is_out_of_quota};
use crate::{github, store};

/// Deliveries come in bursts. Waiting this long after the first folds a burst into one write.
const BURST: Duration = Duration::from_millis(1500);
/// Passes that one queue of events may have under way, so that a slow one holds up no later event.
const PASSES_AT_ONCE: usize = 6;
/// Of the repositories that patterns found. More would only wait for the same few connections, and hold memory.
const CYCLES_AT_ONCE: usize = 16;
/// Longer than any wait for a rate limit.
const SHORTEST_STALL: Span = Span::MINUTE.times(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The whole cycle.
    Everything,
    /// Between cycles: pull requests with jobs running, and commands.
    Running,
    /// What webhooks have pointed at.
    Events,
}

pub struct Bot {
    connection: Connection,
    settings: Settings,
    outlets: Outlets,
    tasks: Mutex<Vec<Arc<Task>>>,
    cycle_slots: Arc<Semaphore>,
    pub events: Arc<EventQueue>,
    pub metrics: Arc<Metrics>,
}

/// One repository's work.
struct Task {
    /// As the config or its owner's list has it.
    name: RepoName,
    worker: Worker,
    events: Arc<EventQueue>,
    /// Nothing for a repository that the config names.
    discovered: Mutex<Option<Discovered>>,
    cycle_slots: Arc<Semaphore>,
}

impl Bot {
    /// Serves the repositories that `settings` names or has a pattern for, each with its own settings.
    pub fn new(connection: &Connection, settings: &Settings, outlets: Outlets) -> Self {
        let bot = Self {
            connection: connection.clone(),
            settings: settings.clone(),
            outlets,
            tasks: Mutex::default(),
            cycle_slots: Arc::new(Semaphore::new(CYCLES_AT_ONCE)),
            events: Arc::default(),
            metrics: Arc::new(Metrics::new(connection.clock.tick())),
        };
        *lock(&bot.tasks) = settings.config.named_repos().map(|name| bot.new_task(name)).collect();
        bot
    }

    fn new_task(&self, name: &RepoName) -> Arc<Task> {
        let repository = Repository::new(&self.connection, name, &self.settings);
        let worker = Worker::new(repository, self.metrics.clone(), self.outlets.clone());
        self.events.subscribe(name, &worker.mailbox);
        let (events, cycle_slots) = (self.events.clone(), self.cycle_slots.clone());
        Arc::new(Task { name: name.clone(), worker, events, discovered: Mutex::default(), cycle_slots })
    }

    /// Adds the repositories that have come to match a pattern, and drops those that no longer do. An owner whose list
    /// cannot be read keeps what it had.
    async fn update_tasks(&self) -> Vec<anyhow::Error> {
        let mut faults = Vec::new();
        for (owner, list) in discover(&self.connection, &self.settings.config).await {
            let Ok(list) = list.map_err(|fault| faults.push(fault)) else { continue };
            let mut tasks = lock(&self.tasks);
            let is_listed =
                |it: &mut Arc<Task>| it.discovered().is_some() && it.name.owner().eq_ignore_ascii_case(&owner);
            let mut known: HashMap<_, _> = tasks.extract_if(.., is_listed).map(|it| (it.name.clone(), it)).collect();
            for found in list {
                let task = known.remove(&found.repo.name).unwrap_or_else(|| self.new_task(&found.repo.name));
                *lock(&task.discovered) = Some(found);
                tasks.push(task);
            }
            known.keys().for_each(|repo| tracing::info!(%repo, "no longer served"));
        }
        if faults.is_empty() && lock(&self.tasks).is_empty() {
            faults.push(anyhow::anyhow!(NONE_MATCHES));
        }
        faults
    }

    /// One pass over every repository. Fails only if the database does: one repository's trouble is in the summary,
    /// and stops no other.
    pub async fn cycle(&self, scope: Scope) -> Result<Summary> {
        let faults = if scope == Scope::Everything { self.update_tasks().await } else { Vec::new() };
        let (mut passes, tasks) = (JoinSet::new(), lock(&self.tasks).clone());
        for (index, task) in tasks.into_iter().enumerate() {
            let mailbox = &task.worker.mailbox;
            let events = match scope {
                Scope::Events => &mailbox.commands.take() | &mailbox.others.take(),
                _ => HashSet::new(),
            };
            if scope != Scope::Events || !events.is_empty() {
                passes.spawn(async move { (index, task.pass(scope, events).await) });
            }
        }
        let (mut ended, mut all) = (passes.join_all().await, Summary { faults, ..Summary::default() });
        ended.sort_by_key(|(index, _)| *index);
        for (_, summary) in ended {
            let Summary { served, written, unserved, faults, .. } = summary?;
            (all.served, all.written, all.unserved) =
                (all.served + served, all.written + written, all.unserved + unserved);
            all.faults.extend(faults);
        }
        Ok(all)
    }

    /// Returns only with an error that waiting cannot mend: the database's, or one of set-up in every repository's
    /// first cycle. `after_cycle` is called after each whole cycle of a repository.
    pub async fn run(&self, after_cycle: impl Fn()) -> Result<Infallible> {
        let (cycle_ended, mut ended_cycles) = mpsc::channel(1);
        let (mut running, mut handles) = (JoinSet::new(), HashMap::new());
        let (mut started, mut set_up_faults) = (HashSet::new(), 0);
        let (config, clock) = (&self.settings.config, &self.connection.clock);
        let has_patterns = config.named_repos().count() < config.repos.len();
        loop {
            let mut faults = self.update_tasks().await;
            let tasks = lock(&self.tasks).clone();
            if started.is_empty() && tasks.is_empty() && faults.iter().all(is_set_up_fault) {
                return Err(faults.pop().context("there is no repository to serve")?);
            }
            log_faults(&faults);
            let mut former = std::mem::take(&mut handles);
            for task in tasks {
                let (name, cycle_ended) = (task.name.clone(), cycle_ended.clone());
                let handle =
                    former.remove(&name).unwrap_or_else(|| running.spawn(async move { task.run(cycle_ended).await }));
                handles.insert(name, handle);
            }
            former.into_values().for_each(|handle| handle.abort());

            let pause = if faults.is_empty() {
                config.poll.interval.0
            } else {
                config.poll.interval.0.min(config.poll.running_interval.0)
            };
            let mut next_listing = std::pin::pin!(async { clock.sleep(pause.duration()).await });
            loop {
                let (name, mut faults) = tokio::select! {
                    Some(ended) = ended_cycles.recv() => ended,
                    Some(ended) = running.join_next() => match ended {
                        Err(error) if error.is_cancelled() => continue,
                        ended => return ended.context("a repository's task crashed")?,
                    },
                    () = &mut next_listing, if has_patterns => break,
                };
                set_up_faults += usize::from(started.insert(name) && faults.first().is_some_and(is_set_up_fault));
                if set_up_faults == started.len() && set_up_faults == handles.len() && !faults.is_empty() {
                    return Err(faults.swap_remove(0));
                }
                log_faults(&faults);
                after_cycle();
            }
        }
    }
}

impl Task {
    fn discovered(&self) -> Option<Discovered> {
        lock(&self.discovered).clone()
    }

    /// Sends the faults of each whole cycle.
    async fn run(&self, cycle_ended: mpsc::Sender<(RepoName, Vec<anyhow::Error>)>) -> Result<Infallible> {
        let (repository, mailbox) = (&self.worker.repository, &self.worker.mailbox);
        let (clock, poll) = (&repository.connection.clock, &repository.settings().config.poll);
        let cycles = async {
            let mut next_cycle = clock.tick();
            loop {
                let scope = if clock.tick() >= next_cycle { Scope::Everything } else { Scope::Running };
                next_cycle = if scope == Scope::Everything { clock.tick() + poll.interval.0 } else { next_cycle };
                let faults = tokio::select! {
                    summary = self.pass(scope, HashSet::new()) => summary?.faults,
                    never = self.poll_commands(poll.running_interval.0) => match never {},
                };
                match scope {
                    Scope::Everything => {
                        cycle_ended.send((self.name.clone(), faults)).await.ok().context("the daemon has ended")?
                    }
                    _ => log_faults(&faults),
                }
                clock.sleep((next_cycle - clock.tick()).min(poll.running_interval.0).duration()).await;
            }
        };
        tokio::select! {
            ended = cycles => ended,
            ended = self.serve_events(&mailbox.commands, Duration::ZERO) => ended,
            ended = self.serve_events(&mailbox.others, BURST) => ended,
        }
    }

    /// Without webhooks, this is how a command is noticed during a long cycle.
    async fn poll_commands(&self, every: Span) -> Infallible {
        loop {
            tokio::time::sleep(every.duration()).await;
            if self.discovered().is_none() || !idle::was_idle(&self.worker.repository).await.unwrap_or(false) {
                self.worker.mailbox.commands.push(Event::Comments);
            }
        }
    }

    async fn serve_events(&self, pending: &Pending, delay: Duration) -> Result<Infallible> {
        let mut passes = FuturesUnordered::new();
        loop {
            let arrival = async {
                pending.wait().await;
                tokio::time::sleep(delay).await;
            };
            tokio::select! {
                () = arrival, if passes.len() < PASSES_AT_ONCE => passes.push(self.pass(Scope::Events, pending.take())),
                Some(summary) = passes.next() => log_faults(&summary?.faults),
            }
        }
    }

    /// Fails only if the database does.
    async fn pass(&self, scope: Scope, events: HashSet<Event>) -> Result<Summary> {
        let repository = &self.worker.repository;
        match (scope, self.discovered()) {
            (Scope::Running, Some(_)) if idle::was_idle(repository).await? => Ok(Summary::default()),
            (Scope::Everything, Some(found)) => {
                let (_slot, started) = (self.cycle_slots.acquire().await?, Instant::now());
                let Wakefulness::Awake(fingerprint) = idle::probe(repository, &found).await? else {
                    let (metrics, connection) = (&self.worker.metrics, &repository.connection);
                    metrics.note_pass(connection.client.counters(), 0);
                    metrics.note_cycle(started.elapsed().as_secs_f64(), Some(connection.clock.tick()));
                    return Ok(Summary::default());
                };
                self.full_pass(scope, events, fingerprint).await
            }
            _ => self.full_pass(scope, events, None).await,
        }
    }

    async fn full_pass(&self, scope: Scope, events: HashSet<Event>, fingerprint: Option<String>) -> Result<Summary> {
        let (repository, metrics) = (&self.worker.repository, &self.worker.metrics);
        let (connection, config) = (&repository.connection, &repository.settings().config);
        let stalls_after = config.github.timeout.0.times(5).max(SHORTEST_STALL);
        let _working = metrics.begin_work(&repository.activity, connection.clock.tick(), stalls_after);
        let (started, before) = (Instant::now(), connection.client.counters());
        let mut summary = Summary::default();
        match Box::pin(self.try_pass(scope, events, fingerprint, &mut summary)).await {
            Err(error)
                if store::is_fault(&error) && !store::is_unreadable_record(&error) && !store::is_busy(&error) =>
            {
                return Err(error.context(format!("cannot use the database {}", config.db.display())));
            }
            result => summary.faults.extend(result.with_context(|| repository.name().to_string()).err()),
        }

        let after = connection.client.counters();
        metrics.note_pass(after, summary.unserved + summary.faults.len());
        let (requests, charged) = (after.requests - before.requests, after.charged - before.charged);
        let (Summary { served, written, unserved, .. }, repo) = (&summary, repository.name());
        let seconds = (started.elapsed().as_secs_f64() * 100.0).round() / 100.0;
        if scope != Scope::Everything {
            tracing::debug!(%repo, served, written, unserved, requests, charged, seconds, ?scope, "refreshed");
            return Ok(summary);
        }
        // A restart would not bring back the quota.
        let has_worked = summary.faults.is_empty() && (*served > 0 || *unserved == 0);
        metrics.note_cycle(
            seconds,
            (has_worked || summary.faults.iter().any(is_out_of_quota) || summary.is_out_of_writes)
                .then(|| connection.clock.tick()),
        );
        if requests > 1 || summary.faults.is_empty() {
            tracing::info!(%repo, served, written, unserved, requests, charged, seconds, "cycle ended");
        }
        Ok(summary)
    }

    async fn try_pass(
        &self,
        scope: Scope,
        events: HashSet<Event>,
        fingerprint: Option<String>,
        summary: &mut Summary,
    ) -> Result<()> {
        let priority = match scope {
            Scope::Everything | Scope::Running => Priority::Background,
            Scope::Events if events.iter().all(|event| *event == Event::Comments) => Priority::Urgent,
            Scope::Events => Priority::Normal,
        };
        let c = SyncContext::open(&self.worker.repository, priority).await?;
        self.events.subscribe(&c.repo.name, &self.worker.mailbox);
        let pass =
            Pass::new(&self.worker, c.clone(), if scope == Scope::Everything { Depth::Whole } else { Depth::Quick });
        let mut result = self.work(&pass, scope, events.clone()).await;
        if result.as_ref().is_err_and(store::is_unreadable_record) && sync::repair(&c).await? > 0 {
            result = self.work(&pass, scope, events).await;
        }
        *summary = pass.summary();
        if scope == Scope::Everything && self.discovered().is_some() {
            idle::note_cycle(&c, fingerprint.filter(|_| result.is_ok() && summary.unserved == 0)).await?;
        }
        if let Some(quota) = c.api.quota() {
            self.worker.metrics.note_quota(c.repo.name.as_str(), quota.remaining);
        }
        result
    }

    async fn work(&self, pass: &Pass<'_>, scope: Scope, events: HashSet<Event>) -> Result<()> {
        sync::rescan(&pass.c).await?;
        sync::take_up_imports(&pass.c).await?;
        match scope {
            Scope::Running => Box::pin(refresh(pass)).await,
            Scope::Events => {
                Box::pin(handle_events(pass, events)).await?;
                Box::pin(pass.catch_up_with_ci()).await
            }
            Scope::Everything => {
                let result = Box::pin(whole_cycle(pass)).await;
                if !result.as_ref().is_err_and(store::is_fault) {
                    maintain(&pass.c, pass.summary().unserved).await?;
                }
                result?;
                Box::pin(health::look_after(&pass.c, &self.worker.metrics, &self.worker.outlets, &self.worker.dry_run))
                    .await
            }
        }
    }
}

fn log_faults(faults: &[anyhow::Error]) {
    faults.iter().for_each(|fault| tracing::error!("{fault:#}"));
}

fn is_set_up_fault(error: &anyhow::Error) -> bool {
    !store::is_busy(error) && !error.downcast_ref().is_some_and(github::Error::may_pass)
}
