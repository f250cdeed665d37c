//! Retries, limits, caching and redirects for every client. It knows no service: a [`Service`] supplies the
//! credentials and reads its own refusals.
//!
//! A [`Client`] belongs to one base address. Credentials go there and nowhere else, and every answer is bounded in
//! size and time.

mod answer;
mod client;
mod error;
mod limits;
mod pages;
mod request;
#[cfg(test)]
mod tests;

pub use answer::Answer;
#[cfg(test)]
pub use client::builder;
pub use client::{Client, Counters, Explanation, RateLimit, Service};
pub use error::{Error, Refusal, Result, optional};
pub use limits::{Activity, Caller, Limits, Priority};
pub use pages::{Page, ResponseCache, next_page};
pub use request::{Kind, MAX_ARTIFACT_BYTES, MAX_LOG_BYTES, Request};
