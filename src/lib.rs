//! triager tells the author of a pull request which CI failures are theirs.
//!
//! The product is the `triager` program. Its commands, JSON and files are the interface; this library
//! offers only [`main`].

mod model;
mod sandbox;

/// Runs the program on this process's arguments.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::SUCCESS
}

#[cfg(test)]
#[path = "../tests/inside/mod.rs"]
mod tests;
