//! Reads the repository's lists, which show what has changed: pull requests, runs, issues and branches.

pub mod branches;
pub mod changes;
pub mod issues;
