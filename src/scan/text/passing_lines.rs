//! What a passing run of a job printed. A line that it has too is not why another run failed.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::window::Window;
use super::{signature, volatile};
use crate::model::Signature;
use crate::pattern::Prefilter;

/// Lines beyond so many distinct ones count as new, which only makes the passing log less useful.
const MOST_LINES: usize = 200_000;
const MOST_SHARED_LINES: usize = 2000;

/// Hashes of lines, less the words that hold a digit and the names of temporary files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PassingLines {
    lines: BTreeSet<Signature>,
}

impl PassingLines {
    pub(in crate::scan) fn read(log: &mut dyn Read, prefilter: &Prefilter) -> io::Result<Self> {
        let mut lines = BTreeSet::new();
        Window::slide(log, prefilter, |window, at| {
            if lines.len() < MOST_LINES {
                lines.insert(hash(window.body(at)));
            }
        })?;
        Ok(Self { lines })
    }

    /// The last lines of `log` that this has too.
    pub(in crate::scan) fn shared_with(&self, log: &mut dyn Read, prefilter: &Prefilter) -> io::Result<Self> {
        let mut last = VecDeque::new();
        Window::slide(log, prefilter, |window, at| {
            last.extend(Some(hash(window.body(at))).filter(|line| self.lines.contains(line)));
            last.drain(..last.len().saturating_sub(MOST_SHARED_LINES));
        })?;
        Ok(Self { lines: last.into_iter().collect() })
    }

    pub(in crate::scan) fn has(&self, row: &str) -> bool {
        self.lines.contains(&hash(row))
    }
}

fn hash(row: &str) -> Signature {
    let is_temporary = |piece: &str| ["/tmp/", "/var/folders/", "Temp\\"].iter().any(|folder| piece.contains(folder));
    Signature(signature::digest(row.split(' ').filter(|piece| !is_temporary(piece)).flat_map(volatile::words)))
}
