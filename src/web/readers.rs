//! Runs a request's reads off the async threads: a few at a time, each on one view of the database, none for long.

use std::path::PathBuf;
use std::sync::Arc;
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
}

impl Readers {
    pub fn new(db: PathBuf) -> Self {
        Self { db, turns: Arc::new(Semaphore::new(AT_ONCE)) }
    }

    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&Store) -> Result<T, PageError> + Send + 'static,
    ) -> Result<T, PageError> {
        let (opened, mut interrupter) = oneshot::channel();
        let read = async {
            let turn = self.turns.acquire_owned().await?;
            // The thread keeps the turn, so work whose visitor has left still counts against the bound.
            tokio::task::spawn_blocking(move || {
                let _turn = turn;
                let store = Store::open_read_only(&self.db)?;
                let _ = opened.send(store.interrupter());
                store.read_transaction(|| Ok(work(&store)))?
            })
            .await?
        };
        tokio::time::timeout(TIME_LIMIT, read).await.unwrap_or_else(|_| {
            if let Ok(query) = interrupter.try_recv() {
                query.interrupt();
            }
            Err(PageError::Busy)
        })
    }
}
