//! Whether a system is worth asking. One that is down, slow or refuses the token is left alone for a while, and all
//! who were waiting for it are released at once.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::clock::Clock;
use crate::http::{Error, Result};
use crate::model::{Span, Time};

/// Less than the shortest usual gap between two passes.
const PAUSE: Span = Span(45);
/// Fewer broken answers in a row may be one build's fault.
const BROKEN_IN_A_ROW: u32 = 3;

/// Why something could not be read or done.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub kind: SiteTroubleKind,
    /// It holds no address and no time, so that a comment that quotes it stays the same.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SiteTroubleKind {
    /// It does not exist, or no longer.
    Gone,
    /// The system will not do it, however often it is asked.
    Rejected,
    /// The token may not.
    Denied,
    /// The request did not arrive.
    NotSent,
    /// The request may have arrived.
    NoAnswer,
}

impl Trouble {
    pub fn is_final(&self) -> bool {
        matches!(self.kind, SiteTroubleKind::Gone | SiteTroubleKind::Rejected)
    }
}

/// What a refusal says about the token.
#[derive(Clone, Copy, PartialEq)]
pub enum TokenScope {
    /// Nothing works without this.
    Needed,
    /// It may take a scope of its own.
    Extra,
}

pub struct Health {
    title: &'static str,
    /// What to tell the operator beside a refusal.
    token_advice: String,
    clock: Arc<dyn Clock>,
    state: Mutex<SiteState>,
    paused: Notify,
}

#[derive(Default)]
struct SiteState {
    pause: Option<(Time, Trouble)>,
    successes: u64,
    broken_in_a_row: u32,
    warned: HashSet<SiteTroubleKind>,
}

impl Health {
    pub fn new(title: &'static str, token_advice: String, clock: Arc<dyn Clock>) -> Self {
        Self { title, token_advice, clock, state: Mutex::default(), paused: Notify::new() }
    }

    pub async fn guard<T>(
        &self,
        scope: TokenScope,
        work: impl Future<Output = Result<T>>,
    ) -> std::result::Result<T, Trouble> {
        let (paused, successes) = (self.paused.notified(), self.state().successes);
        if let Some((_, trouble)) = self.state().pause.clone().filter(|(until, _)| self.clock.tick() < *until) {
            return Err(Trouble { kind: SiteTroubleKind::NotSent, ..trouble });
        }
        let released = async {
            paused.await;
            let cause = self.state().pause.clone().map(|(_, trouble)| trouble.cause).unwrap_or_default();
            Trouble { kind: SiteTroubleKind::NoAnswer, cause }
        };
        let result = tokio::select! {
            biased;
            result = work => result,
            trouble = released => return Err(trouble),
        };
        let mut state = self.state();
        let error = match result {
            Ok(value) => {
                (state.successes, state.broken_in_a_row) = (state.successes + 1, 0);
                // Some work needs no request, so only a long run of successes shows that the trouble is over.
                if state.pause.take_if(|(until, _)| self.clock.tick() > *until + Span::HOUR).is_some() {
                    state.warned.clear();
                }
                return Ok(value);
            }
            Err(error) => error,
        };
        let trouble = self.describe(&error);
        if !trouble.is_final() && state.warned.insert(trouble.kind) {
            let advice = if trouble.kind == SiteTroubleKind::Denied { &self.token_advice } else { &error.to_string() };
            tracing::warn!("{}: {advice}", trouble.cause);
        }
        state.broken_in_a_row += u32::from(matches!(error, Error::NoAnswer { .. }));
        let concerns_all = match error {
            Error::Unreachable { .. } | Error::OutOfQuota(_) => true,
            Error::Unauthorized(_) => scope == TokenScope::Needed,
            Error::TooSlow { .. } => state.successes == successes,
            Error::NoAnswer { .. } => state.broken_in_a_row >= BROKEN_IN_A_ROW,
            _ => false,
        };
        if concerns_all {
            state.pause = Some((self.clock.tick() + PAUSE, trouble.clone()));
            self.paused.notify_waiters();
        }
        Err(trouble)
    }

    fn describe(&self, error: &Error) -> Trouble {
        let (kind, what) = match error {
            Error::Unauthorized(_) => (SiteTroubleKind::Denied, "refused the token".to_owned()),
            Error::Forbidden(_) => (SiteTroubleKind::Denied, "refused the token access".to_owned()),
            Error::NotFound(_) => (SiteTroubleKind::Gone, "no longer has it, or hides it from the token".to_owned()),
            Error::Refused(why) => (SiteTroubleKind::Rejected, format!("refused: {}", why.message)),
            Error::OutOfQuota(_) | Error::OutOfWrites(_) => {
                (SiteTroubleKind::NotSent, "allows no more requests for now".to_owned())
            }
            Error::Unreachable { .. } => (SiteTroubleKind::NotSent, "cannot be reached".to_owned()),
            Error::TooSlow { .. } => (SiteTroubleKind::NoAnswer, "is too slow to answer".to_owned()),
            Error::NoAnswer { .. } | Error::CutShort { .. } => {
                (SiteTroubleKind::NoAnswer, "gave no usable answer".to_owned())
            }
            Error::Local(_) => (SiteTroubleKind::NoAnswer, "answered, but the answer could not be saved".to_owned()),
        };
        Trouble { kind, cause: format!("{} {what}", self.title) }
    }

    fn state(&self) -> MutexGuard<'_, SiteState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
