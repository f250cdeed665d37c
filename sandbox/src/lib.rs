//! A stateful simulated GitHub on loopback, for the demo, the tests and the benchmarks.
//!
//! A [`World`] is plain state, which its owner changes and inspects while a server answers REST requests from it.
//! It does not depend on triager, so it shares no mistake with the client.
//! All time comes from the clock it is given and all chance from a seed. A change with an unknown id is a bug in the
//! caller and panics; no HTTP request does.

mod access;
mod api;
mod counters;
pub mod demo;
mod faults;
mod job;
mod job_output;
mod limits;
mod other_ci;
mod repo;
mod server;
#[cfg(test)]
mod tests;
mod world;

pub use access::{
    APP_ID, APP_LOGIN, FINE_GRAINED_TOKEN, PERSONAL_TOKEN, READ_ONLY_TOKEN, USER_LOGIN, WEBHOOK_SECRET, WORKFLOW_LOGIN,
    WORKFLOW_TOKEN,
};
pub use counters::{Counters, Effect, Write};
pub use faults::{Damage, Faults};
pub use job::Job;
pub use other_ci::{CI_TOKEN, CiBuild, CiJob, CiState, CiSystem, CiWorld, OtherCi};
pub use repo::{Change, Check, Comment, Delivery, Issue, Pr, Repo, Workflow};
pub use server::Sandbox;
pub use world::{Clock, World};
