//! What a passing run of a job printed. A line that it has too is not why another run failed.

use std::io::{self, Read};

use rustc_hash::FxHashSet;

use super::window::Window;
use crate::sanitize::pattern::Prefilter;

/// Lines beyond so many distinct ones count as new, which only makes the baseline less useful.
const MOST_LINES: usize = 200_000;

/// Hashes of lines, less the words that hold a digit and the names of temporary files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Baseline {
    lines: FxHashSet<u64>,
}

impl Baseline {
    pub(super) fn read(log: &mut dyn Read, prefilter: &Prefilter) -> io::Result<Self> {
        let mut lines = FxHashSet::default();
        Window::slide(log, prefilter, |window, at| {
            if lines.len() < MOST_LINES {
                lines.insert(hash(window.body(at)));
            }
        })?;
        Ok(Self { lines })
    }

    pub(super) fn has(&self, row: &str) -> bool {
        self.lines.contains(&hash(row))
    }
}

fn hash(row: &str) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    let pieces =
        row.split(' ').filter(|piece| !["/tmp/", "/var/folders/", "Temp\\"].iter().any(|it| piece.contains(it)));
    pieces.flat_map(super::volatile::words).for_each(|word| std::hash::Hash::hash(word, &mut hasher));
    std::hash::Hasher::finish(&hasher)
}
