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
use super::request::{Kind, Request};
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
    /// The most that the answers of one minute may take in sum, where the service limits its own time.
    pub time_per_minute: Option<Duration>,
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

/// What has been done for one subject, such as a repository. Its times are the clock's ticks.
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

/// All but `paused_until` is in the clock's ticks.
#[derive(Default)]
struct Sent {
    in_flight: usize,
    last_minute: VecDeque<Time>,
    /// When each of the last minute's answers came, and how long it took.
    answers: VecDeque<(Time, Duration)>,
    writes_of_last_hour: VecDeque<Time>,
    /// The clock has only whole seconds, which cannot space writes evenly.
    last_write: Option<(Time, Instant)>,
    paused_until: Option<Time>,
}

/// The right to have one request in flight.
pub(super) struct Turn<'a> {
    limiter: &'a Limiter,
    began: Instant,
    _permits: Vec<SemaphorePermit<'a>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut sent = self.limiter.sent();
        sent.in_flight -= 1;
        sent.answers.push_back((self.limiter.clock.tick(), self.began.elapsed()));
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
        request: &Request,
        not_before: impl Fn(usize) -> Option<Time>,
    ) -> Result<Turn<'_>> {
        let kind = request.kind;
        loop {
            let mut permits = Vec::new();
            for queue in &(if kind.is_write() { &self.writes } else { &self.reads })[priority as usize..] {
                permits.extend(queue.acquire().await.ok());
            }
            if kind.is_write() {
                // A wait for the hour's writes is left to the caller, who may have reads and more urgent writes to make.
                match self.writes_spent_until(request.leaves_writes) {
                    Some(until) if until - self.clock.now() > LONGEST_WAIT => return Err(Error::OutOfWrites(until)),
                    Some(until) => {
                        drop(permits);
                        self.wait_until(until).await?;
                        continue;
                    }
                    None => self.keep_write_gap().await,
                }
            }
            let paused_until = self.sent().paused_until;
            if paused_until.is_some_and(|until| self.clock.now() < until + SERIAL_FOR) {
                permits.extend(self.serial.acquire().await.ok());
            }
            let Err(until) = self.enter(priority, kind, &not_before) else {
                return Ok(Turn { limiter: self, began: Instant::now(), _permits: permits });
            };
            drop(permits);
            self.wait_until(until).await?;
        }
    }

    /// When a write that leaves so many of the hour's to others can next go, unless that is now.
    pub fn writes_spent_until(&self, leaving: usize) -> Option<Time> {
        let (most, tick) = (self.limits.writes_per_hour.saturating_sub(leaving).max(1), self.clock.tick());
        room_at(&mut self.sent().writes_of_last_hour, most, Span::HOUR, tick).map(|at| self.clock.now() + (at - tick))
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
        let Some((at, instant)) = last.filter(|(at, _)| gap > Span(0) && self.clock.tick() - *at <= gap) else {
            return;
        };
        self.clock.sleep(gap.duration().saturating_sub(instant.elapsed())).await;
        let rest = (at + gap - self.clock.tick()).min(gap);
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
        let (now, tick, mut sent) = (self.clock.now(), self.clock.tick(), self.sent());
        let per_minute = priority.share_of(self.limits.requests_per_minute);
        let minute = room_at(&mut sent.last_minute, per_minute, Span::MINUTE, tick);
        while sent.answers.pop_front_if(|(at, _)| tick - *at > Span::MINUTE).is_some() {}
        let time = self.limits.time_per_minute.and_then(|most| {
            // Those in flight will take about as long as the last one did.
            let under_way = sent.answers.back()?.1 * sent.in_flight as u32;
            let spent = under_way + sent.answers.iter().map(|(_, took)| *took).sum::<Duration>();
            let is_spent = spent.as_millis() >= priority.share_of(most.as_millis() as usize) as u128;
            is_spent.then_some(sent.answers.front()?.0 + Span::MINUTE + Span(1))
        });
        let waits = [sent.paused_until, minute.max(time).map(|at| now + (at - tick)), not_before(sent.in_flight)];
        if let Some(until) = waits.into_iter().flatten().max().filter(|until| *until > now) {
            return Err(until);
        }
        sent.in_flight += 1;
        sent.last_minute.push_back(tick);
        if kind.is_write() {
            sent.writes_of_last_hour.push_back(tick);
            sent.last_write = Some((tick, Instant::now()));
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
