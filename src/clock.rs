//! The one source of the time, passed in so that tests can move it.

use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::model::{Span, Time};

pub trait Clock: Send + Sync {
    /// The time by which data is dated.
    fn now(&self) -> Time;
    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>>;

    /// The time since some fixed moment, which nobody can set.
    fn elapsed(&self) -> Duration {
        Span(self.now().0).duration()
    }

    /// The same in seconds, for schedules and limits. It means nothing beside [`Self::now`].
    fn tick(&self) -> Time {
        Time(self.elapsed().as_secs() as i64)
    }

    /// An answer bore this date. It was asked for when [`Self::elapsed`] was `asked_at`.
    fn observe(&self, _date: Time, _asked_at: Duration) {}
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time(jiff::Timestamp::now().as_second())
    }

    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(tokio::time::sleep(length))
    }

    fn elapsed(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// GitHub's time, which dates all its records. It is the machine's until the first answer, and then goes by the answers'
/// dates and the time elapsed, whatever is done to the machine's clock.
pub struct ServerClock {
    machine: Arc<dyn Clock>,
    /// What to add to the time elapsed, in milliseconds.
    offset: Mutex<Option<i128>>,
}

impl ServerClock {
    pub fn new(machine: Arc<dyn Clock>) -> Self {
        Self { machine, offset: Mutex::default() }
    }
}

impl Clock for ServerClock {
    fn now(&self) -> Time {
        let offset = *self.offset.lock().unwrap_or_else(PoisonError::into_inner);
        offset.map_or_else(
            || self.machine.now(),
            |offset| Time(((self.elapsed().as_millis() as i128 + offset) / 1000) as i64),
        )
    }

    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.machine.sleep(length)
    }

    fn elapsed(&self) -> Duration {
        self.machine.elapsed()
    }

    /// A date is cut to the second, and was written at some moment while the request was under way. So it bounds the
    /// offset from both sides, and the clock moves only when it is outside those bounds.
    fn observe(&self, date: Time, asked_at: Duration) {
        /// Servers behind one address need not agree to the second.
        const SLACK: i128 = 3000;
        let (date, elapsed) = (i128::from(date.0) * 1000, self.elapsed().as_millis() as i128);
        let (least, most) = (date - elapsed, date + SLACK - asked_at.as_millis() as i128);
        let mut offset = self.offset.lock().unwrap_or_else(PoisonError::into_inner);
        let known = offset.unwrap_or_else(|| i128::from(self.machine.now().0) * 1000 - elapsed);
        *offset = Some(if (least..=most).contains(&known) { known } else { least });
    }
}
