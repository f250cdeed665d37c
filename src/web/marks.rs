//! The sign and the word for how one job did on one commit.

use super::words::Badge;
use crate::health::Cell;
use crate::model::State;

/// It failed with a failure of the job that it is shown beside.
pub const FAILED_ALIKE: Badge = Badge::new("bad", "=", "failed in the same way");

pub fn badge(cell: impl std::borrow::Borrow<Cell>) -> Badge {
    match cell.borrow() {
        Cell::NotFetched => Badge::new("none", "?", "not fetched"),
        Cell::DidNotRun => Badge::new("none", "·", "did not run"),
        Cell::Recovered => Badge::new("warn", "↻", "failed and passed"),
        Cell::Ended(State::Failed) => Badge::new("bad", "✕", "failed"),
        Cell::Ended(State::Passed) => Badge::new("good", "✓", "passed"),
        Cell::Ended(State::Cancelled) => Badge::new("idle", "⊘", "cancelled"),
        Cell::Ended(State::NeedsApproval) => Badge::new("warn", "!", "needs approval"),
        Cell::Ended(State::Pending) => Badge::new("idle", "…", "running"),
        Cell::Ended(State::Skipped) => Badge::new("none", "–", "skipped"),
    }
}

/// The key to the signs among `used`.
pub fn legend(used: impl IntoIterator<Item = Badge>) -> Vec<Badge> {
    let mut badges: Vec<Badge> = Vec::new();
    for badge in used {
        if badges.iter().all(|known| known.word != badge.word) {
            badges.push(badge);
        }
    }
    badges.sort_by_key(|badge| badge.tone);
    badges
}
