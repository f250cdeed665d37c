//! The vocabulary that every other module shares. It depends on none of them.

mod facts;
mod failure;
mod ids;
pub mod landing;
mod outcome;
mod policy;
mod records;
pub mod shards;
mod snapshot;
pub mod teaching;
mod time;
mod verdict;

pub use facts::*;
pub use failure::*;
pub use ids::*;
pub use outcome::*;
pub use policy::*;
pub use records::*;
pub use snapshot::*;
pub use time::*;
pub use verdict::*;
