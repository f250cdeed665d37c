//! The vocabulary that every other module shares. It depends on none of them.

mod branch;
mod completeness;
pub mod directives;
mod execution;
mod facts;
mod failure;
mod flake_issue;
mod ids;
pub mod landing;
mod outcome;
pub mod outdated;
mod outline;
mod past;
mod policy;
mod records;
mod response;
mod results;
pub mod shards;
mod snapshot;
#[cfg(test)]
mod tests;
mod time;
mod trigger;
mod verdict;
mod words;
mod wrapped;

pub use branch::*;
pub use completeness::*;
pub use execution::*;
pub use facts::*;
pub use failure::*;
pub use flake_issue::*;
pub use ids::*;
pub use outcome::*;
pub use outline::*;
pub use past::*;
pub use policy::*;
pub use records::*;
pub use response::SavedResponse;
pub use results::*;
pub use snapshot::*;
pub use time::*;
pub use trigger::Trigger;
pub use verdict::*;
pub use words::*;
pub use wrapped::*;
