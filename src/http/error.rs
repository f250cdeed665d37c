//! What can go wrong with a request, told apart as far as a caller acts differently.

use crate::model::Time;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} rejected the credentials ({}); check that the token or key is right and has not expired",
        .0.service, .0.message
    )]
    Unauthorized(Refusal),
    #[error("{} refused: {}", .0.service, .0.message)]
    Forbidden(Refusal),
    /// The message names what is missing.
    #[error("{} has no {}", .0.service, .0.message)]
    NotFound(Refusal),
    /// A well-formed request that the service will not carry out.
    #[error("{} refused: {}", .0.service, .0.message)]
    Refused(Refusal),
    #[error("the API quota is spent until {0}")]
    OutOfQuota(Time),
    /// Reads, and writes that may use the reserve, can go on.
    #[error("the hour's writes are spent until {0}")]
    OutOfWrites(Time),
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    /// A write that ends so may have been carried out all the same.
    #[error("no usable answer for {path}: {cause}")]
    NoAnswer { path: String, cause: String },
    /// A download missed its deadline or its minimum rate. Trying again at once would only wait as long again.
    #[error("the download of {path} was too slow")]
    TooSlow { path: String },
    /// A list held fewer items than it has.
    #[error("the list {path} was cut short")]
    CutShort { path: String },
    /// Not transparent, which would hide a database error from those who look for one among the causes.
    #[error("a fault on this machine")]
    Local(#[from] anyhow::Error),
}

/// Who refused, and in which words.
#[derive(Debug)]
pub struct Refusal {
    pub service: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn says(&self, fragment: &str) -> bool {
        self.message.contains(fragment)
    }
}

impl Error {
    /// Whether the next request to this service would fare no better.
    pub fn stops_everything(&self) -> bool {
        matches!(self, Self::Unauthorized(_) | Self::OutOfQuota(_) | Self::Unreachable { .. } | Self::Local(_))
    }

    /// Whether waiting may mend it.
    pub fn may_pass(&self) -> bool {
        !matches!(
            self,
            Self::Unauthorized(_) | Self::Forbidden(_) | Self::NotFound(_) | Self::Refused(_) | Self::Local(_)
        )
    }

    /// Whether the token may not use what was asked for.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::NotFound(_))
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}
