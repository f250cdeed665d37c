//! Follows a job through its steps, and keeps the failures of those that failed it.

pub mod combine;
pub mod job_reader;
mod listed;
pub mod step_reader;
