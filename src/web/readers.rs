//! Runs a request's reads off the async threads: a few at a time, each on one view of the database, none for long.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

use super::response::PageError;
use crate::store::Store;

const AT_ONCE: usize = 4;
/// It includes the wait for a turn.
const TIME_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Readers {
    db: PathBuf,
    turns: Arc<Semaphore>,
    /// Connections keep their prepared statements and pages, so they are used again.
    idle: Arc<Mutex<Vec<Store>>>,
}

impl Readers {
    pub fn new(db: PathBuf) -> Self {
        Self { db, turns: Arc::new(Semaphore::new(AT_ONCE)), idle: Arc::default() }
    }

    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&Store) -> Result<T, PageError> + Send + 'static,
    ) -> Result<T, PageError> {
        let (opened, mut interrupter) = oneshot::channel();
        let read = async {
            let turn = self.turns.acquire_owned().await?;
            let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            let used = idle().pop();
            // The thread keeps the turn, so work whose visitor has left still counts against the bound.
            let work = move || {
                let store = used.map_or_else(|| Store::open_read_only(&self.db), Ok)?;
                let _ = opened.send(store.interrupter());
                anyhow::Ok((store.read_transaction(|| Ok(work(&store)))?, store, turn))
            };
            // A read that ran out of time never gets here, so its interrupt cannot hit another's query.
            let (answer, store, _turn) = tokio::task::spawn_blocking(work).await??;
            idle().push(store);
            answer
        };
        tokio::time::timeout(TIME_LIMIT, read).await.unwrap_or_else(|_| {
            if let Ok(query) = interrupter.try_recv() {
                query.interrupt();
            }
            Err(PageError::Busy)
        })
    }
}
