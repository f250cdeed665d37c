//! What the unit tests of several modules share.

mod mutations;
pub mod network;
mod scenario;

pub use mutations::mutations;
pub use scenario::*;
