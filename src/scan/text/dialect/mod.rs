//! How each CI system marks the steps of a job in its log. To add one, write its file and list it here.
//!
//! A log has one dialect, fixed by the first row that only one system prints. Other systems' markers are then
//! ordinary output, so a test that prints them changes nothing.

mod actions;
mod azure;
mod buildkite;
mod circleci;
mod gitlab;
mod jenkins;
mod marker;
mod prow;
mod travis;

use std::sync::LazyLock;

pub use marker::{Dialect, LOOKAHEAD, Line, Marker, Work};

const DIALECTS: &[Dialect] = &[
    actions::DIALECT,
    azure::DIALECT,
    buildkite::DIALECT,
    circleci::DIALECT,
    gitlab::DIALECT,
    jenkins::DIALECT,
    prow::DIALECT,
    travis::DIALECT,
];

/// For each first byte of a banner, a bit for each second byte. Most rows are turned away by this one look-up.
static OPENINGS: LazyLock<[u32; 256]> = LazyLock::new(|| {
    let mut table = [0; 256];
    for banner in DIALECTS.iter().flat_map(|dialect| dialect.banners).map(|banner| banner.as_bytes()) {
        table[usize::from(banner[0])] |= 1 << (banner[1] % 32);
    }
    table
});

/// The dialect with the longest banner that `row` starts with.
#[inline]
pub fn shown_by(row: &str) -> Option<&'static Dialect> {
    let &[first, second] = row.as_bytes().first_chunk()?;
    if OPENINGS[usize::from(first)] >> (second % 32) & 1 == 0 {
        return None;
    }
    let banners = DIALECTS.iter().flat_map(|dialect| dialect.banners.iter().map(move |banner| (banner, dialect)));
    banners.filter(|(banner, _)| row.starts_with(**banner)).max_by_key(|(banner, _)| banner.len()).map(|(_, it)| it)
}
