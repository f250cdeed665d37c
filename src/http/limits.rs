//! When a request may go: how many are in flight, how many in a minute, and the pause between writes.
//!
//! Each limit keeps a share for higher priorities, and each caller gets less than the whole, so that no backlog and
//! no hanging server holds up everyone.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::{Error, Result};
use super::request::Kind;
use crate::clock::Clock;
use crate::model::{Span, Time};

/// A longer wait for a rate limit is an error, and left to the caller.
const LONGEST_WAIT: Span = Span(90);
/// After a refusal for being too fast, requests go one at a time for this long.
const SERIAL_FOR: Span = Span::MINUTE.times(5);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub reads_in_flight: usize,
    pub requests_per_minute: usize,
    pub writes_per_hour: usize,
    pub write_gap: Span,
    /// The longest wait for one answer. A download may take ten times as long.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Polling and history.
    Background = 0,
    Normal = 1,
    /// Somebody is waiting for it.
    Urgent = 2,
}

impl Priority {
    /// How many requests the last minute may hold for one of this priority to go.
    fn share_of(self, per_minute: usize) -> usize {
        match self {
            Self::Background => per_minute - per_minute / 6,
            Self::Normal => per_minute - per_minute / 15,
            Self::Urgent => per_minute,
        }
    }
}

/// What has been done for one subject, such as a repository.
#[derive(Debug)]
pub struct Activity {
    requests: AtomicU64,
    last_progress: AtomicI64,
}

impl Activity {
    pub fn new(now: Time) -> Self {
        Self { requests: AtomicU64::new(0), last_progress: AtomicI64::new(now.0) }
    }

    /// Those sent so far, downloads too.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub fn last_progress(&self) -> Time {
        Time(self.last_progress.load(Ordering::Relaxed))
    }

    pub fn note_progress(&self, now: Time) {
        self.last_progress.fetch_max(now.0, Ordering::Relaxed);
    }

    pub(super) fn note_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
    }
}

/// One piece of work that makes requests, such as one cycle of one repository.
pub struct Caller {
    pub priority: Priority,
    pub activity: Arc<Activity>,
    /// Held through redirects, so that it also bounds downloads from other hosts.
    slots: Semaphore,
}

impl Caller {
    pub fn new(limits: &Limits, priority: Priority, activity: Arc<Activity>) -> Self {
        let kept_for_others = if priority == Priority::Urgent { 0 } else { limits.reads_in_flight / 5 };
        Self { priority, activity, slots: Semaphore::new(limits.reads_in_flight - kept_for_others) }
    }

    pub(super) async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        self.slots.acquire().await.ok()
    }
}

pub(super) struct Limiter {
    limits: Limits,
    clock: Arc<dyn Clock>,
    /// By priority. A request passes its own queue and then each higher one, so it waits behind few lower ones.
    reads: [Semaphore; 3],
    writes: [Semaphore; 3],
    serial: Semaphore,
    sent: Mutex<Sent>,
}

#[derive(Default)]
struct Sent {
    in_flight: usize,
    last_minute: VecDeque<Time>,
    writes_of_last_hour: VecDeque<Time>,
    /// The clock has only whole seconds, which cannot space writes evenly.
    last_write: Option<(Time, Instant)>,
    paused_until: Option<Time>,
}

/// The right to have one request in flight.
pub(super) struct Turn<'a> {
    limiter: &'a Limiter,
    _permits: Vec<SemaphorePermit<'a>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.limiter.sent().in_flight -= 1;
    }
}

impl Limiter {
    pub fn new(limits: Limits, clock: Arc<dyn Clock>) -> Self {
        let (all, most) = (limits.reads_in_flight, limits.reads_in_flight - usize::from(limits.reads_in_flight > 2));
        Self {
            limits,
            clock,
            reads: [most, most, all].map(Semaphore::new),
            writes: [1; 3].map(Semaphore::new),
            serial: Semaphore::new(1),
            sent: Mutex::default(),
        }
    }

    /// The service said that requests come too fast.
    pub fn pause_until(&self, until: Time) {
        let mut sent = self.sent();
        sent.paused_until = sent.paused_until.max(Some(until));
    }

    /// `not_before` is the service's own limit. It is told how many other requests are in flight.
    pub async fn turn(
        &self,
        priority: Priority,
        kind: Kind,
        not_before: impl Fn(usize) -> Option<Time>,
    ) -> Result<Turn<'_>> {
        loop {
            let mut permits = Vec::new();
            for queue in &(if kind.is_write() { &self.writes } else { &self.reads })[priority as usize..] {
                permits.extend(queue.acquire().await.ok());
            }
            if kind.is_write() {
                self.keep_write_gap().await;
            }
            let paused_until = self.sent().paused_until;
            if paused_until.is_some_and(|until| self.clock.now() < until + SERIAL_FOR) {
                permits.extend(self.serial.acquire().await.ok());
            }
            let Err(until) = self.enter(priority, kind, &not_before) else {
                return Ok(Turn { limiter: self, _permits: permits });
            };
            drop(permits);
            self.wait_until(until).await?;
        }
    }

    pub async fn wait_until(&self, until: Time) -> Result<()> {
        let wait = until - self.clock.now();
        if wait > LONGEST_WAIT {
            return Err(Error::OutOfQuota(until));
        }
        self.clock.sleep(wait.duration()).await;
        Ok(())
    }

    async fn keep_write_gap(&self) {
        let gap = self.limits.write_gap;
        let last = self.sent().last_write;
        let Some((at, instant)) = last.filter(|(at, _)| gap > Span(0) && self.clock.now() - *at <= gap) else { return };
        self.clock.sleep(gap.duration().saturating_sub(instant.elapsed())).await;
        let rest = (at + gap - self.clock.now()).min(gap);
        if rest > Span(0) {
            self.clock.sleep(rest.duration()).await;
        }
    }

    /// Counts the request as sent, or says when to ask again.
    fn enter(
        &self,
        priority: Priority,
        kind: Kind,
        not_before: &impl Fn(usize) -> Option<Time>,
    ) -> std::result::Result<(), Time> {
        let (now, mut sent) = (self.clock.now(), self.sent());
        let per_minute = priority.share_of(self.limits.requests_per_minute);
        let minute = room_at(&mut sent.last_minute, per_minute, Span::MINUTE, now);
        let hour = room_at(&mut sent.writes_of_last_hour, self.limits.writes_per_hour, Span::HOUR, now);
        let waits = [sent.paused_until, minute, hour.filter(|_| kind.is_write()), not_before(sent.in_flight)];
        if let Some(until) = waits.into_iter().flatten().max().filter(|until| *until > now) {
            return Err(until);
        }
        sent.in_flight += 1;
        sent.last_minute.push_back(now);
        if kind.is_write() {
            sent.writes_of_last_hour.push_back(now);
            sent.last_write = Some((now, Instant::now()));
        }
        Ok(())
    }

    fn sent(&self) -> MutexGuard<'_, Sent> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// When a window that is full will have room again. Times are whole seconds, so it is kept one second longer.
fn room_at(times: &mut VecDeque<Time>, most: usize, window: Span, now: Time) -> Option<Time> {
    while times.front().is_some_and(|first| now - *first > window) {
        times.pop_front();
    }
    Some(*times.get(times.len().checked_sub(most)?)? + window + Span(1))
}
