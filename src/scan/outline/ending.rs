//! How a step's output ends. A later check in a script may print no more than `All checks passed!`, which names no
//! work, so a failed run must also have the lines that close a passing one.

use std::collections::VecDeque;

use super::claim::Claim;
use super::last_lines::LONGEST_TEXT;
use super::totals::Counts;
use super::wording::{self, ResultWord, Wording};
use crate::model::{ClosingLine, LineKey};
use crate::sanitize::head;

/// Of a failed run. It has its errors besides, so a passing one is read for fewer.
const ROWS: usize = 200;
const PASSING_ROWS: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum LineRole {
    /// It names work or counts it, which is compared elsewhere.
    Work,
    Totals,
    Closing,
}

#[derive(Default)]
pub struct ClosingLines {
    rows: VecDeque<(LineKey, LineRole, String)>,
    /// Lines such as `Some checks failed` since the last totals. Each may stand in place of a word of success.
    failure_notices: usize,
}

impl ClosingLines {
    pub fn add(&mut self, body: &str, wording: &Wording, subject: Option<LineKey>, counted: Counts, claim: Claim) {
        let is_totals = counted != Counts::Nothing && body.contains(|c| matches!(c, '1'..='9'));
        if is_totals {
            self.failure_notices = 0;
        }
        let (key, role) = match (wording.verdict(), subject) {
            (Some(ResultWord::InCapitals), _) => (key_of(ResultWord::InCapitals), LineRole::Closing),
            _ if is_totals => (wording.shape(), LineRole::Totals),
            _ if claim == Claim::Failure => return,
            (Some(ResultWord::Failure), _) => return self.failure_notices += 1,
            (_, Some(subject)) => (subject, LineRole::Work),
            (Some(ResultWord::Success), _) => (key_of(ResultWord::Success), LineRole::Closing),
            (None, None) => (wording.shape(), LineRole::Closing),
        };
        let oldest = (self.rows.len() == ROWS).then(|| self.rows.pop_front());
        let mut text = oldest.flatten().map(|(.., text)| text).unwrap_or_default();
        head(body, LONGEST_TEXT).clone_into(&mut text);
        self.rows.push_back((key, role, text));
    }

    /// What follows the last totals or work. That work is among them if only its number tells it from earlier work.
    pub fn of_pass(&self) -> Vec<ClosingLine> {
        let rows = || self.rows.iter().rev().take(PASSING_ROWS);
        let mut lines = Vec::new();
        for (key, role, text) in rows() {
            let times = rows().filter(|(other, ..)| other == key).count();
            if *role == LineRole::Closing || (*role == LineRole::Work && times > 1) {
                lines.insert(0, ClosingLine { key: *key, times, text: text.clone() });
            }
            if *role != LineRole::Closing {
                break;
            }
        }
        lines
    }

    pub fn of_failure(&self) -> Vec<LineKey> {
        let notices = std::iter::repeat_n(key_of(ResultWord::Success), self.failure_notices.min(ROWS));
        self.rows.iter().map(|(key, ..)| *key).chain(notices).collect()
    }
}

fn key_of(verdict: ResultWord) -> LineKey {
    wording::key([[verdict as u8]])
}
