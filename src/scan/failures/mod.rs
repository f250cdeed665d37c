//! Turns one step's matches into its failures.

pub mod describe;
pub mod merge;
pub mod paths;
pub mod reproduce;
pub mod resolve;
mod runners;
pub mod test_names;
pub mod test_results;
pub mod topics;
