//! Opens what is to be scanned: files, folders and archives, and JUnit reports.

pub mod files;
pub mod junit;
