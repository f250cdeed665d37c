//! What can go wrong with a request, told apart as far as a caller acts differently.

use crate::model::Time;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("GitHub rejected the credentials ({0}); check that the token or App key is right and has not expired")]
    Unauthorized(String),
    #[error("GitHub refused: {0}")]
    Forbidden(String),
    #[error("GitHub has no {0}")]
    NotFound(String),
    /// A well-formed request that GitHub will not carry out.
    #[error("GitHub refused: {0}")]
    Refused(String),
    #[error("the API quota is spent until {0}")]
    OutOfQuota(Time),
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    /// A write that ends so may have been carried out all the same.
    #[error("no usable answer for {path}: {cause}")]
    NoAnswer { path: String, cause: String },
    /// Not transparent, which would hide a database error from those who look for one among the causes.
    #[error("a fault on this machine")]
    Local(#[from] anyhow::Error),
}

impl Error {
    /// Whether the next request would fare no better.
    pub fn stops_everything(&self) -> bool {
        matches!(self, Self::Unauthorized(_) | Self::OutOfQuota(_) | Self::Unreachable { .. } | Self::Local(_))
    }

    /// Whether the token may not use what was asked for.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::NotFound(_))
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}
