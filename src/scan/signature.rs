//! The two strengths of likeness. A signature covers a failure's whole error, and a family only its words.
//!
//! Neither the order of the rows nor a repeat matters, so a runner may retry a test or restate its failure.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use sha2::{Digest, Sha256};

use super::volatile;
use crate::model::{Family, Signature};

/// A hash that is the same on every platform and in every release.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    shortened(hasher)
}

fn shortened(hasher: Sha256) -> u64 {
    hasher.finalize().iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// One part of a failure, as each strength of likeness sees it.
#[derive(Clone, Copy, Hash)]
pub struct Part {
    exact: u64,
    loose: Option<u64>,
}

impl Part {
    /// A row of a message.
    pub fn of_row(row: &str, longest_number: usize) -> Self {
        let masked = volatile::mask(row, longest_number);
        // A list or a chain of causes says the same words more often as it grows.
        let mut seen = FxHashSet::default();
        let words: Vec<_> = volatile::words(&masked).filter(|word| seen.insert(*word)).collect();
        Self { exact: digest([masked.as_str()]), loose: (!words.is_empty()).then(|| digest(words)) }
    }

    /// A name that counts as it is, such as that of a test or a file.
    pub fn of_name(role: &str, name: &str) -> Self {
        let hash = digest([role, name]);
        Self { exact: hash, loose: Some(hash) }
    }

    /// A test that the runner calls `name`, and whose code is that of `declared`.
    pub fn of_test(name: &str, declared: &str) -> Self {
        Self { exact: digest(["test", name]), loose: Some(digest(["test", declared])) }
    }

    /// The same, but of no account to the family.
    pub fn for_signature_only(self) -> Self {
        Self { loose: None, ..self }
    }
}

pub fn identity(parts: impl IntoIterator<Item = Part>) -> (Signature, Family) {
    let (mut exact, mut loose) = (BTreeSet::new(), BTreeSet::new());
    for part in parts {
        exact.insert(part.exact);
        loose.extend(part.loose);
    }
    let combined = |hashes: BTreeSet<u64>| {
        shortened(hashes.into_iter().fold(Sha256::new(), |hasher, hash| hasher.chain_update(hash.to_be_bytes())))
    };
    (Signature(combined(exact)), Family(combined(loose)))
}

/// The signature of the same diagnostic at a further position in its file.
pub fn repeated(first: Signature, ordinal: usize) -> Signature {
    Signature(digest([first.to_string().as_str(), &ordinal.to_string()]))
}
