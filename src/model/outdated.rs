//! Matches a failure with one that other rules read from a log that is gone. Their signatures and families cannot be
//! compared, which leaves the test and the one stored line.

use rustc_hash::FxHashSet;

use super::directives::name_and_class;
use super::{Failure, Family, stable_hash, steady_words, words};

/// What an outdated failure is filed under in place of a family: its test, or else its line.
pub fn key(failure: &Failure) -> Family {
    Family(match &failure.test {
        Some(test) => stable_hash(1, [name_and_class(test).0]),
        None => stable_hash(2, steady_words(&failure.text)),
    })
}

/// Whether `failure` says all that an outdated failure's test and line said, numbers aside.
pub fn matches(failure: &Failure, test: Option<&str>, line: &str) -> bool {
    let parts = [&failure.test, &failure.message, &failure.file].into_iter().flatten();
    let said: FxHashSet<&str> = parts.chain([&failure.text]).chain(&failure.context).flat_map(|it| words(it)).collect();
    test.into_iter().chain([line]).flat_map(steady_words).all(|word| said.contains(word))
}
