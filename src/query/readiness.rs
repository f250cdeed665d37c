//! What a backtest's figures allow: comments, a gating check, or neither yet.

use super::accuracy::{ErrorRate, Score};
use crate::model::Policy;

/// With fewer verdicts of known outcome, the figures say nothing.
pub const MIN_OUTCOMES: usize = 30;
/// One or two mistakes can be bad luck, whatever their share.
const MIN_MISTAKES: usize = 3;
/// Beyond these shares of wrong verdicts, people stop reading a comment.
pub const MAX_WRONG_BLAMES: f64 = 0.2;
pub const MAX_WRONG_EXCUSES: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    TooFewOutcomes {
        known: usize,
    },
    /// Blames that a new push seems to have borne out are counted as right.
    WrongBlames(ErrorRate),
    WrongExcuses(ErrorRate),
    Comment(ShortOfGate),
    Gate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShortOfGate {
    WrongExcuses {
        record: ErrorRate,
        limit: f64,
    },
    FewExcuses {
        known: usize,
        needed: usize,
    },
    /// Without real failures, no excuse had the chance to be wrong.
    FewRealFailures {
        known: usize,
        needed: usize,
    },
}

impl Readiness {
    pub fn of(score: &Score, policy: &Policy) -> Self {
        let (blames, excuses) = (score.blames(), score.excuses());
        // A wrong blame shows on a re-run, but a right one is mostly mended at once, which proves nothing.
        let likely = ErrorRate { known: blames.known + score.blamed_then_mended, ..blames };
        let exceeds = |record: ErrorRate, limit: f64| record.wrong as f64 > limit * record.known as f64;
        let (known, limit, needed) = (blames.known + excuses.known, policy.max_real_excused.0, policy.min_outcomes);
        if known < MIN_OUTCOMES {
            Self::TooFewOutcomes { known }
        } else if excuses.wrong >= MIN_MISTAKES && exceeds(excuses, MAX_WRONG_EXCUSES) {
            Self::WrongExcuses(excuses)
        } else if likely.wrong >= MIN_MISTAKES && exceeds(likely, MAX_WRONG_BLAMES) {
            Self::WrongBlames(likely)
        } else if exceeds(excuses, limit) {
            Self::Comment(ShortOfGate::WrongExcuses { record: excuses, limit })
        } else if excuses.known < needed {
            Self::Comment(ShortOfGate::FewExcuses { known: excuses.known, needed })
        } else if score.real < needed {
            Self::Comment(ShortOfGate::FewRealFailures { known: score.real, needed })
        } else {
            Self::Gate
        }
    }
}
