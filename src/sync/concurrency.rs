//! Small tools for doing several things at once. Each keeps polling all that it has started, so no future can sit on
//! a lock or a request slot unpolled.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::Result;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{OnceCell, OwnedMutexGuard};

/// For data that is never held across an `await`.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts `tasks` in order, `width()` at a time, and gives their results in the order in which they ended. After an
/// error it starts no more, and lets those under way end.
pub async fn in_parallel<T, F: Future<Output = Result<T>>>(tasks: Vec<F>, width: impl Fn() -> usize) -> Result<Vec<T>> {
    let (mut waiting, mut running, mut results) = (tasks.into_iter(), FuturesUnordered::new(), Ok(Vec::new()));
    loop {
        if results.is_ok() {
            running.extend(waiting.by_ref().take(width().max(1).saturating_sub(running.len())));
        }
        match (running.next().await, &mut results) {
            (None, _) => return results,
            (Some(Ok(result)), Ok(all)) => all.push(result),
            (Some(Err(error)), Ok(_)) => results = Err(error),
            (Some(_), Err(_)) => {}
        }
    }
}

/// Runs work that takes the processor for a while, off the runtime's threads.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}

pub type LockGuard = OwnedMutexGuard<()>;

/// One lock for each key that is in use.
pub struct Locks<K>(Mutex<HashMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K> Default for Locks<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Locks<K> {
    pub async fn lock(&self, key: &K) -> LockGuard {
        self.of(key).lock_owned().await
    }

    pub fn try_lock(&self, key: &K) -> Option<LockGuard> {
        self.of(key).try_lock_owned().ok()
    }

    fn of(&self, key: &K) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = lock(&self.0);
        locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::default();
            locks.retain(|_, other| other.strong_count() > 0);
            locks.insert(key.clone(), Arc::downgrade(&new));
            new
        })
    }
}

/// Answers that are fetched once, however many ask at the same time. An error is not remembered.
pub struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub async fn get(&self, key: K, fetch: impl Future<Output = Result<V>>) -> Result<V> {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_try_init(|| fetch).await.cloned()
    }

    /// Gives an answer that is there, and forgets it.
    pub fn take(&self, key: &K) -> Option<V> {
        lock(&self.0).remove(key)?.get().cloned()
    }
}
