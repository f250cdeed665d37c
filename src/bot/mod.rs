//! The cycle: sync, judge, publish, run commands. It holds no SQL and no markup.
//!
//! Each repository has a task of its own, in which its cycle, its webhooks and its commands go on side by side.
//! Everything that must be remembered is in the store before the write that depends on it, so the bot can be stopped
//! at any `await`.

mod check;
mod commands;
mod cycle;
mod daemon;
pub mod discovery;
mod draft;
mod events;
mod health;
mod idle;
mod metrics;
mod outlets;
mod publish;
#[cfg(test)]
mod tests;
mod update;
mod webhooks;
mod worker;

pub use cycle::LastCycle;
pub use daemon::{Bot, Scope};
pub use metrics::{Liveness, Metrics};
pub use outlets::{Outlets, Preview, ShowDryRun, WEBHOOK_VARIABLE, Webhook};
pub use webhooks::EventQueue;
