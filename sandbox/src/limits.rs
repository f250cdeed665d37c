//! The hourly primary quota and the secondary limits, kept per account on the world's clock.

use std::collections::{HashMap, VecDeque};

use super::access::{Caller, Kind};

const MINUTE: i64 = 60;
const HOUR: i64 = 3600;

pub struct Limits {
    /// When false nothing is limited and no quota headers are sent, as on a default Enterprise Server.
    pub enabled: bool,
    /// Replaces the hourly quota that goes with the kind of token.
    pub hourly: Option<u32>,
    /// Content-creating requests allowed in any minute.
    pub creations_per_minute: usize,
    pub creations_per_hour: usize,
    /// Every request meets a secondary limit until this time.
    pub blocked_until: i64,
    /// The status of a refusal: GitHub uses both 403 and 429.
    pub status: u16,
    accounts: HashMap<String, Account>,
}

#[derive(Default)]
struct Account {
    used: u32,
    reset: i64,
    told_to_wait_until: i64,
    creations: VecDeque<i64>,
}

#[derive(Clone, Copy)]
pub struct Quota {
    pub limit: u32,
    pub used: u32,
    pub reset: i64,
}

impl Quota {
    pub fn remaining(self) -> u32 {
        self.limit.saturating_sub(self.used)
    }
}

pub enum Exceeded {
    Primary,
    Secondary { retry_after: i64 },
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            enabled: true,
            hourly: None,
            creations_per_minute: 80,
            creations_per_hour: 500,
            blocked_until: 0,
            status: 403,
            accounts: HashMap::new(),
        }
    }
}

impl Limits {
    /// Uses up quota of the account `login`, as another program sharing it would.
    pub fn spend(&mut self, login: &str, requests: u32, now: i64) {
        self.account(login, now).used += requests;
    }

    pub(super) fn quota(&mut self, caller: &Caller, now: i64) -> Quota {
        let limit = self.hourly.unwrap_or(match caller.kind {
            Kind::Anonymous => 60,
            Kind::Workflow => 1000,
            _ => 5000,
        });
        let account = self.account(&caller.login, now);
        Quota { limit, used: account.used, reset: account.reset }
    }

    pub(super) fn was_told_to_wait(&mut self, caller: &Caller, now: i64) -> bool {
        now < self.account(&caller.login, now).told_to_wait_until
    }

    /// Decides whether a request may go ahead, and counts it if it `creates` content.
    pub(super) fn admit(&mut self, caller: &Caller, creates: bool, now: i64) -> Result<(), Exceeded> {
        let quota = self.quota(caller, now);
        let windows = [(self.creations_per_minute, MINUTE), (self.creations_per_hour, HOUR)];
        let mut free_at = self.blocked_until;
        let account = self.account(&caller.login, now);
        if quota.remaining() == 0 {
            account.told_to_wait_until = quota.reset;
            return Err(Exceeded::Primary);
        }
        if creates {
            account.creations.retain(|&at| at > now - HOUR);
            for (allowed, span) in windows {
                if let Some(oldest) = account.creations.iter().rev().nth(allowed.saturating_sub(1)) {
                    free_at = free_at.max(oldest + span);
                }
            }
        }
        if now < free_at {
            account.told_to_wait_until = free_at;
            return Err(Exceeded::Secondary { retry_after: free_at - now });
        }
        account.creations.extend(creates.then_some(now));
        Ok(())
    }

    fn account(&mut self, login: &str, now: i64) -> &mut Account {
        let account = self.accounts.entry(login.to_owned()).or_default();
        if now >= account.reset {
            (account.used, account.reset) = (0, now + HOUR);
        }
        account
    }
}
