//! A server on loopback, and a clock on which waiting takes no time.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use crate::clock::Clock;
use crate::model::Time;

/// It moves when it is told to, and by as much as anyone sleeps.
pub struct ManualClock(pub AtomicI64);

impl Clock for ManualClock {
    fn now(&self) -> Time {
        Time(self.0.load(Ordering::SeqCst))
    }

    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.0.fetch_add(length.as_secs_f64().ceil() as i64, Ordering::SeqCst);
        Box::pin(tokio::task::yield_now())
    }
}

/// A machine's clock, which somebody may set wrong at any time.
pub struct SkewedClock {
    pub right: Arc<ManualClock>,
    pub skew: AtomicI64,
}

impl Clock for SkewedClock {
    fn now(&self) -> Time {
        Time(self.right.now().0 + self.skew.load(Ordering::SeqCst))
    }

    fn sleep(&self, length: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.right.sleep(length)
    }

    fn elapsed(&self) -> Duration {
        self.right.elapsed()
    }
}

/// Serves on a loopback port for as long as the test runs, and gives the address.
pub async fn host(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}
