//! Fetches the past, as far as spare quota allows.

pub mod breakages;
pub mod coverage;
pub mod history;
pub mod passing_logs;
pub mod passing_scans;
pub mod witnesses;
