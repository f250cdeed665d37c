//! Fetches what one pull request's verdict needs beyond its head's jobs.

pub mod baseline;
pub mod collect;
pub mod corrections;
mod files;
pub mod head;
pub mod outlines;
pub mod pushes;
pub mod shared_head;
pub mod stack;
