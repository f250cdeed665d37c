//! The store for async code: closures run one after another on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::Store;

type Work = Box<dyn FnOnce(&Store) + Send>;

/// Nothing else runs during a closure, so what it reads is still true when it writes.
pub struct StoreThread(Option<(mpsc::Sender<Work>, JoinHandle<()>)>);

impl StoreThread {
    pub fn start(store: Store) -> Result<Self> {
        let (sender, queue) = mpsc::channel::<Work>();
        let run = move || queue.into_iter().for_each(|work| work(&store));
        Ok(Self(Some((sender, thread::Builder::new().name("store".into()).spawn(run)?))))
    }

    /// If the caller gives up before the closure's turn, it is not run.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let work: Work = Box::new(move |store| {
            if !answer.is_closed() {
                let _ = answer.send(catch_unwind(AssertUnwindSafe(|| work(store))));
            }
        });
        // If the thread has ended, the answer's absence says so.
        let _ = self.0.as_ref().map(|(sender, _)| sender.send(work));
        answered.await.context("the database's thread has ended")?.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Drop for StoreThread {
    /// Waits until the database is closed.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
