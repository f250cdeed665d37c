//! The two strengths of likeness. A signature covers a failure's whole error, and a family only its words.
//!
//! Neither the order of the rows nor a repeat matters, so a runner may retry a test or restate its failure.

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::volatile;
use crate::model::{Family, Signature, stable_hash};

/// It need not resist forgery: an author who wants another failure's signature can print that failure.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    stable_hash(0, parts)
}

/// The same for hashes, in any order and however often each occurs.
fn digest_of_set(mut hashes: Vec<u64>) -> u64 {
    hashes.sort_unstable();
    hashes.dedup();
    digest(hashes.into_iter().map(u64::to_be_bytes))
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
        let mut seen = FxHashSet::with_capacity_and_hasher(masked.len() / 4, FxBuildHasher);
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
    let (mut exact, mut loose) = (Vec::new(), Vec::new());
    for part in parts {
        exact.push(part.exact);
        loose.extend(part.loose);
    }
    (Signature(digest_of_set(exact)), Family(digest_of_set(loose)))
}

/// The signature of the same diagnostic at a further position in its file.
pub fn repeated(first: Signature, ordinal: usize) -> Signature {
    Signature(digest([first.to_string().as_str(), &ordinal.to_string()]))
}
