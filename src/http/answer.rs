//! An answer, read to its end within limits of size and speed.

use std::io::{Seek, Write};
use std::time::Duration;

use anyhow::Context;
use reqwest::StatusCode;
use reqwest::header::{AsHeaderName, HeaderMap};
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;
use tokio::time::{Instant, timeout_at};

use super::error::{Error, Result};
use crate::sanitize::clean_text;

const IN_MEMORY_BYTES: usize = 8 << 20;
/// What a body must bring in each period of [`BodyLimits::period`].
const MIN_BYTES_A_PERIOD: u64 = 64 << 10;

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: SpooledTempFile,
    pub was_redirected: bool,
    pub(super) path: String,
}

impl Answer {
    pub fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let text = std::io::read_to_string(&mut self.body).map_err(|error| error.to_string());
        let parsed = text.and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string()));
        parsed.map_err(|cause| Error::NoAnswer { path: self.path, cause: brief(&format!("unexpected JSON ({cause})")) })
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A header that holds a count or a number of seconds.
    pub fn number(&self, name: &str) -> Option<i64> {
        self.header(name)?.trim().parse().ok().filter(|number| (0..1 << 40).contains(number))
    }
}

/// A server's words, fit for one line of a log.
pub(super) fn brief(text: &str) -> String {
    clean_text(text).replace('\n', " ").chars().take(300).collect()
}

pub(super) struct BodyLimits {
    pub max_bytes: u64,
    /// How often the rate is checked.
    pub period: Duration,
    pub deadline: Instant,
}

pub(super) enum BodyError {
    TooLarge,
    TooSlow,
    Broken(reqwest::Error),
    Local(anyhow::Error),
}

/// `progressed` is called after each period in which enough arrived.
pub(super) async fn read_body(
    response: &mut reqwest::Response,
    limits: &BodyLimits,
    progressed: impl Fn(),
) -> std::result::Result<SpooledTempFile, BodyError> {
    let (mut body, mut length) = (SpooledTempFile::new(IN_MEMORY_BYTES), 0);
    let (mut period_end, mut length_due) = (Instant::now() + limits.period, MIN_BYTES_A_PERIOD);
    loop {
        match timeout_at(period_end.min(limits.deadline), response.chunk()).await {
            Ok(Ok(Some(chunk))) => {
                length += chunk.len() as u64;
                if length > limits.max_bytes {
                    return Err(BodyError::TooLarge);
                }
                body.write_all(&chunk).context("cannot write a temporary file").map_err(BodyError::Local)?;
            }
            Ok(Ok(None)) => break,
            Ok(Err(error)) => return Err(BodyError::Broken(error)),
            Err(_) if length < length_due || Instant::now() >= limits.deadline => return Err(BodyError::TooSlow),
            Err(_) => {
                progressed();
                (period_end, length_due) = (Instant::now() + limits.period, length + MIN_BYTES_A_PERIOD);
            }
        }
    }
    body.rewind().context("cannot read a temporary file").map_err(BodyError::Local)?;
    Ok(body)
}
