//! The store for async code. Closures that may write run one after another on a thread of their own; those that only
//! read run side by side, each on a connection of its own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use tokio::sync::{Semaphore, oneshot};

use super::Store;

type Work = Box<dyn FnOnce(&Store) + Send>;

const READERS: usize = 4;

pub struct StoreThread {
    /// Nothing for a scratch database, which has only one connection.
    path: Option<PathBuf>,
    idle_readers: Mutex<Vec<Store>>,
    reader_slots: Arc<Semaphore>,
    writer: Option<(mpsc::Sender<Work>, JoinHandle<()>)>,
}

impl StoreThread {
    pub fn start(store: Store) -> Result<Self> {
        let path = store.db.connection.path().filter(|path| !path.is_empty()).map(PathBuf::from);
        let (sender, queue) = mpsc::channel::<Work>();
        let run = move || queue.into_iter().for_each(|work| work(&store));
        let writer = Some((sender, thread::Builder::new().name("store".into()).spawn(run)?));
        Ok(Self { path, idle_readers: Mutex::default(), reader_slots: Arc::new(Semaphore::new(READERS)), writer })
    }

    /// Runs `prepare` as a write, and then `work` on the database exactly as that left it.
    pub async fn read<T: Send + 'static>(
        &self,
        prepare: fn(&Store) -> Result<()>,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(path) = self.path.clone() else {
            return self.run(move |store| prepare(store).and_then(|()| work(store))).await;
        };
        let slot = self.reader_slots.clone().acquire_owned().await?;
        let idle = self.idle_readers.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let begin = move |store: &Store| {
            prepare(store)?;
            let mut reader = idle.map_or_else(|| Store::open_read_only(&path), Ok)?;
            reader.db.directives = store.db.directives.clone();
            // A transaction takes its view of the database at its first read.
            reader.db.connection.execute_batch("BEGIN")?;
            reader.db.value::<i64>("SELECT 1 FROM repos LIMIT 1", []).map(|_| reader)
        };
        let reader = self.run(begin).await?;
        let read = tokio::task::spawn_blocking(move || {
            let (_slot, result) = (slot, work(&reader));
            (reader.db.connection.execute_batch("ROLLBACK").ok().map(|()| reader), result)
        });
        let (reader, result) = match read.await {
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            ended => ended?,
        };
        self.idle_readers.lock().unwrap_or_else(PoisonError::into_inner).extend(reader);
        result
    }

    /// Nothing else writes during the closure, so what it reads is still true when it writes. If the caller gives up
    /// before its turn, it is not run.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let work: Work = Box::new(move |store| {
            if !answer.is_closed() {
                let _ = answer.send(catch_unwind(AssertUnwindSafe(|| work(store))));
            }
        });
        // If the thread has ended, the answer's absence says so.
        let _ = self.writer.as_ref().map(|(sender, _)| sender.send(work));
        answered.await.context("the database's thread has ended")?.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Drop for StoreThread {
    /// Waits until the database is closed.
    fn drop(&mut self) {
        // The writer closes last, since only it can fold the write-ahead log back into the file.
        self.idle_readers = Mutex::default();
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
