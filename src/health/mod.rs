//! A repository's health: its flakes, and its branches' breakages. No network, database, clock or prose.
//!
//! What a flake or a breakage is comes from `classify`, so a page never contradicts a comment.

mod flakes;

pub use flakes::{FamilyFacts, Flake, flake};
