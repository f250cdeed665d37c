//! The one source of the time, passed in so that tests can move it.

use std::pin::Pin;
use std::time::Duration;

use crate::model::Time;

pub trait Clock: Send + Sync {
    fn now(&self) -> Time;
    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>>;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time(jiff::Timestamp::now().as_second())
    }

    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(tokio::time::sleep(length))
    }
}
