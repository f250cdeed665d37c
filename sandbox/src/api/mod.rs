//! The REST API: requests in, answers out, with no I/O of its own.
//!
//! The gateway does what all endpoints share, `routes` picks one, and each other file serves one area.

mod account;
mod actions;
mod blobs;
mod checks;
mod damage;
mod exchange;
mod gateway;
mod git;
mod issue_writes;
mod issues;
mod owners;
mod pull_writes;
mod pulls;
mod routes;
mod shapes;
mod statuses;
mod workflows;

pub use blobs::answer_blob;
pub use gateway::answer;

pub const ENTERPRISE_PREFIX: &str = "/api/v3";

/// `http://host:port` of the two servers.
pub struct Origins {
    pub api: String,
    pub blobs: String,
}
