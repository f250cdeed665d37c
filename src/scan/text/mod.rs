//! A log as rows of text, and what a row says without any rule: its prefixes, its CI system's markers, its stack frames,
//! its shell commands and its volatile parts.

pub mod closing_lines;
pub mod dialect;
pub mod excerpt;
pub mod labels;
pub mod layout;
pub mod message;
pub mod network;
pub mod passing_lines;
pub mod script;
pub mod shell;
pub mod signature;
pub mod stack;
pub mod trace;
pub mod volatile;
pub mod window;
