//! What is left of one account's hourly quota, and who may spend it.

use std::sync::{Mutex, PoisonError};

use crate::http::Answer;
use crate::model::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Quota {
    pub limit: i64,
    pub remaining: i64,
    pub reset: Time,
}

/// How badly a request is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// It may spend all but the share that is left for others.
    Now,
    /// It must also leave this many requests for publishing what has been collected.
    Leaving(i64),
    /// It can wait for another cycle. It leaves half of what is ours, and less as the hour's second half runs out.
    Spare,
}

impl Quota {
    /// Nothing where limits are off, as on Enterprise Server by default.
    pub(super) fn read(answer: &Answer) -> Option<Self> {
        Some(Self {
            limit: answer.number("x-ratelimit-limit")?,
            remaining: answer.number("x-ratelimit-remaining")?,
            reset: Time(answer.number("x-ratelimit-reset")?),
        })
    }

    /// How many more requests of this need it allows.
    pub(super) fn available(&self, need: Need, reserve: f64, now: Time) -> i64 {
        let reserved = (self.limit as f64 * reserve) as i64;
        let floor = match need {
            // What is about to be renewed is of no use to anyone else.
            _ if self.reset - now <= Span::MINUTE => 0,
            Need::Now => reserved,
            Need::Leaving(requests) => reserved + requests.min(self.limit / 4),
            Need::Spare => {
                reserved + (self.limit - reserved) * (self.reset - now).0.clamp(0, Span::HOUR.0 / 2) / Span::HOUR.0
            }
        };
        if self.reset < now { self.limit } else { self.remaining - floor }
    }
}

#[derive(Default)]
pub struct QuotaTracker(Mutex<Option<Quota>>);

impl QuotaTracker {
    pub fn get(&self) -> Option<Quota> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers arrive in any order, so within one hour the lowest count is the newest.
    pub fn observe(&self, answer: &Answer) {
        let Some(seen) = Quota::read(answer) else { return };
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_none_or(|it| (it.limit, it.reset) != (seen.limit, seen.reset) || seen.remaining < it.remaining) {
            *known = Some(seen);
        }
    }
}
