//! Runs cycles for ever, and refreshes between them.

use std::time::Duration;

use anyhow::Result;

use super::{Bot, Scope};
use crate::github;

/// Deliveries come in bursts. Waiting this long after the first folds a burst into one write.
const BURST: Duration = Duration::from_millis(1500);

impl Bot {
    /// Returns only with an error that waiting cannot mend: the database's, or one of set-up in the first cycle.
    /// `after_cycle` is called after each whole cycle.
    pub async fn run(&self, after_cycle: impl Fn()) -> Result<std::convert::Infallible> {
        let (clock, poll) = (&self.connection.clock, &self.connection.settings.config.poll);
        let (mut next_cycle, mut next_refresh, mut first) = (clock.now(), clock.now(), true);
        loop {
            let pause = clock.sleep((next_cycle.min(next_refresh) - clock.now()).duration());
            tokio::select! {
                () = pause => {}
                () = self.events.arrival.notified() => clock.sleep(BURST).await,
            }
            let now = clock.now();
            let scope = if now >= next_cycle {
                next_cycle = now + poll.interval.0;
                Scope::Everything
            } else if now >= next_refresh {
                Scope::Running
            } else {
                Scope::Events
            };
            let mut summary = self.cycle(scope).await?;
            let repos = self.connection.settings.config.repos.len();
            if std::mem::take(&mut first) && summary.faults.len() == repos && summary.faults.iter().all(is_set_up_fault)
            {
                return Err(summary.faults.swap_remove(0));
            }
            summary.faults.iter().for_each(|fault| tracing::error!("{fault:#}"));
            if scope != Scope::Events {
                next_refresh = clock.now() + poll.running_interval.0;
                self.events.remind();
            }
            if scope == Scope::Everything {
                after_cycle();
            }
        }
    }
}

fn is_set_up_fault(error: &anyhow::Error) -> bool {
    !matches!(error.downcast_ref(), Some(github::Error::OutOfQuota(_) | github::Error::NoAnswer { .. }))
}
