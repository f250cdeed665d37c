//! What is left of one account's rate limits, and who may spend it.

use reqwest::header::HeaderMap;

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

pub fn number(headers: &HeaderMap, name: &str) -> Option<i64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok().filter(|number| (0..1 << 40).contains(number))
}

impl Quota {
    /// Nothing where limits are off, as on Enterprise Server by default.
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        Some(Self {
            limit: number(headers, "x-ratelimit-limit")?,
            remaining: number(headers, "x-ratelimit-remaining")?,
            reset: Time(number(headers, "x-ratelimit-reset")?),
        })
    }

    pub fn allows(&self, need: Need, reserve: f64, now: Time) -> bool {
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
        self.reset < now || self.remaining > floor
    }
}
