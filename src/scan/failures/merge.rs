//! The union of two scans of one job.

use rustc_hash::{FxHashMap, FxHashSet};

use super::test_names::{agree, words};
use crate::model::{Failure, Scan};
use crate::scan::rules::{MOST_FAILURES, WITH_CONTEXT};

impl Scan {
    /// Adds what another source says of the same job. Of a test that both name, this scan's entry stays.
    pub fn merge(&mut self, other: Scan) {
        add_new(&mut self.failures, other.failures);
        add_new(&mut self.flakes, other.flakes);
        self.incomplete |= other.incomplete;
        self.stopped_early |= other.stopped_early;
        self.is_cut_off |= other.is_cut_off;
        if let Some(other) = other.outline {
            self.outline.get_or_insert_default().steps.extend(other.steps);
        }
        self.failed_step = self.failed_step.take().or(other.failed_step);
        self.checkout = self.checkout.take().or(other.checkout);
        self.tidy();
    }

    /// Restores what the type promises: distinct signatures, generic failures only alone, bounded lists.
    pub(in crate::scan) fn tidy(&mut self) {
        if self.failures.iter().any(|failure| !failure.is_generic()) {
            self.failures.retain(|failure| !failure.is_generic());
        }
        for list in [&mut self.failures, &mut self.flakes] {
            let mut seen = FxHashSet::default();
            list.retain(|failure| seen.insert(failure.signature));
            list.iter_mut().skip(WITH_CONTEXT).for_each(|failure| {
                (failure.context, failure.report, failure.command, failure.reproduce, failure.fix) = Default::default();
            });
        }
        self.incomplete |= self.failures.len() > MOST_FAILURES;
        self.failures.truncate(MOST_FAILURES);
        self.flakes.truncate(MOST_FAILURES);
    }
}

/// Each known test stands for one new entry only: a brief name must not swallow all its namesakes.
fn add_new(known: &mut Vec<Failure>, mut new: Vec<Failure>) {
    let mut unmatched: FxHashMap<&str, Vec<Vec<&str>>> = FxHashMap::default();
    for name in known.iter().filter_map(|failure| failure.test.as_deref()).map(words) {
        unmatched.entry(name.last().copied().unwrap_or_default()).or_default().push(name);
    }
    new.retain(|failure| {
        let Some(name) = failure.test.as_deref().map(words) else { return true };
        let Some(namesakes) = unmatched.get_mut(name.last().copied().unwrap_or_default()) else { return true };
        let same = namesakes.iter().position(|known| *known == name);
        let same = same.or_else(|| namesakes.iter().position(|known| agree(known, &name)));
        same.map(|at| namesakes.swap_remove(at)).is_none()
    });
    known.append(&mut new);
}
