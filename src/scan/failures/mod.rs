//! Turns one step's matches into its failures.

pub mod describe;
pub mod merge;
pub mod reproduce;
pub mod resolve;
pub mod test_names;
pub mod test_results;
pub mod topics;
