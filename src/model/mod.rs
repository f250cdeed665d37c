//! The vocabulary that every other module shares. It depends on none of them.

mod failure;

pub use failure::*;
