//! What the unit tests of several modules share.

mod mutations;
mod scenario;

pub use mutations::mutations;
pub use scenario::*;
