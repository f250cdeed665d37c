//! What is left of one account's hourly quota, and who may spend it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use reqwest::StatusCode;

use crate::http::Answer;
use crate::model::{RepoName, Span, Time};

/// A repository may spend up to this many times what is still left. So one alone gets three quarters, equally busy ones
/// get equal parts, and something always remains for those that have spent little.
const SPENT_PER_LEFT: i64 = 3;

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
        // GraphQL has a quota of its own.
        if answer.header("x-ratelimit-resource") == Some("graphql") {
            return None;
        }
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

/// What one repository has been charged, with the end of the hour in which it was.
#[derive(Default)]
pub struct Spending(Mutex<(Time, i64)>);

impl Spending {
    pub fn observe(&self, answer: &Answer) {
        let Some(quota) = Quota::read(answer).filter(|_| answer.status != StatusCode::NOT_MODIFIED) else { return };
        let mut spent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *spent = if quota.reset > spent.0 { (quota.reset, 1) } else { (spent.0, spent.1 + 1) };
    }

    fn until(&self, reset: Time) -> i64 {
        let spent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if spent.0 == reset { spent.1 } else { 0 }
    }
}

#[derive(Default)]
pub struct QuotaTracker {
    quota: Mutex<Option<Quota>>,
    /// By repository, in lower case.
    spending: Mutex<HashMap<String, Arc<Spending>>>,
}

impl QuotaTracker {
    pub fn spending_of(&self, repo: &RepoName) -> Arc<Spending> {
        let mut all = self.spending.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(repo.as_str().to_lowercase()).or_default().clone()
    }

    /// How many more requests of this need one repository may make; nothing where there is no quota.
    pub fn available(&self, own: &Spending, need: Need, reserve: f64, now: Time) -> Option<i64> {
        let quota = self.get()?;
        let for_all = quota.available(need, reserve, now);
        if self.spending.lock().unwrap_or_else(PoisonError::into_inner).len() < 2 {
            return Some(for_all);
        }
        // What nobody has claimed is given away as the hour's second half runs out.
        let half_hour = Span::HOUR.0 / 2;
        let spent = own.until(quota.reset) * (quota.reset - now).0.clamp(0, half_hour) / half_hour;
        let left = quota.available(Need::Now, reserve, now);
        let kept_for_publishing = if matches!(need, Need::Leaving(_)) { left - for_all } else { 0 };
        Some(for_all.min((SPENT_PER_LEFT * left - spent) / (SPENT_PER_LEFT + 1) - kept_for_publishing))
    }

    pub fn get(&self) -> Option<Quota> {
        *self.quota.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers arrive in any order, so within one hour the lowest count is the newest.
    pub fn observe(&self, answer: &Answer) {
        let Some(seen) = Quota::read(answer) else { return };
        let mut known = self.quota.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_none_or(|it| (it.limit, it.reset) != (seen.limit, seen.reset) || seen.remaining < it.remaining) {
            *known = Some(seen);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The repositories take turns, each asking for as many requests as it is given here. Returns how many each got.
    fn share(tracker: &QuotaTracker, wanted: &[(&str, i64)], now: Time) -> Vec<i64> {
        let spending: Vec<_> = wanted.iter().map(|(name, _)| tracker.spending_of(&name.parse().unwrap())).collect();
        let mut got = vec![0; wanted.len()];
        for index in (0..wanted.len()).cycle().take(1000 * wanted.len()) {
            if got[index] < wanted[index].1 && tracker.available(&spending[index], Need::Now, 0.0, now) > Some(0) {
                got[index] += 1;
                spending[index].0.lock().unwrap().0 = Time(3600);
                spending[index].0.lock().unwrap().1 += 1;
                tracker.quota.lock().unwrap().as_mut().unwrap().remaining -= 1;
            }
        }
        got
    }

    fn tracker() -> QuotaTracker {
        let quota = Some(Quota { limit: 1000, remaining: 1000, reset: Time(3600) }).into();
        QuotaTracker { quota, ..QuotaTracker::default() }
    }

    #[test]
    fn a_busy_repository_leaves_some_for_the_others_until_the_hour_runs_out() {
        let tracker = tracker();
        assert_eq!(share(&tracker, &[("a/busy", 1000), ("a/quiet", 0)], Time(0)), [750, 0]);
        assert_eq!(share(&tracker, &[("a/busy", 1000), ("a/quiet", 100)], Time(900)), [0, 100]);
        assert!(share(&tracker, &[("a/busy", 1000)], Time(3590))[0] > 140);
    }

    #[test]
    fn equally_busy_ones_get_equal_parts_and_one_alone_gets_all() {
        assert_eq!(share(&tracker(), &[("a/a", 1000), ("a/b", 1000), ("a/c", 10)], Time(0)), [424, 424, 10]);
        assert_eq!(share(&tracker(), &[("a/a", 1000)], Time(0)), [1000]);
    }
}
