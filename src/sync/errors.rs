//! Which errors end a pass, and which concern one thing only.

use anyhow::Result;

use crate::{github, store};

/// Whether an error is about more than the one thing that was being done.
pub fn stops_everything(error: &anyhow::Error) -> bool {
    store::is_fault(error) || error.downcast_ref::<github::Error>().is_some_and(github::Error::stops_everything)
}

/// Logs an error that concerns one thing only, and passes on any other.
pub fn tolerate<T>(what: impl std::fmt::Display, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if !stops_everything(&error) => {
            tracing::warn!("{what}: {error:#}");
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub fn is_out_of_quota(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(github::Error::OutOfQuota(_)))
}
