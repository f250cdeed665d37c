//! triager tells the author of a pull request which CI failures are theirs.
//!
//! The product is the `triager` program. Its commands, JSON and files are the interface; this library
//! offers only [`main`].

mod bot;
mod ci;
mod classify;
mod cli;
mod clock;
mod config;
mod derive;
mod github;
mod health;
mod history;
mod http;
mod learn;
mod mcp;
mod model;
mod pattern;
mod query;
mod report;
mod sanitize;
mod scan;
mod store;
mod sync;
#[cfg(test)]
mod testing;
mod web;

/// Runs the program on this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
