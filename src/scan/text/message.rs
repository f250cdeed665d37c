//! An error's message, of any length, in bounded memory: its first rows as text, and the rest as hashes.

use std::sync::LazyLock;

use super::signature::{Part, digest};
use super::volatile::{self, LONGEST_TEST_NUMBER};
use crate::pattern::Pattern;
use crate::sanitize::head;

const KEPT_BYTES: usize = 3000;
const SHOWN_ROWS: usize = 12;
const LONGEST_SHOWN_ROW: usize = 500;

static ERROR_TYPE: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"^(?:[A-Z_]+ |\*\* \()?(?P<type>(?:[\w$]+(?:\.|::|\\))*(?:[A-Z][\w$]*)?(?:Error|Exception|Failure|Timeout))(?:$| ?:| \[|\))",
        r"|^(?:error\[)?(?P<type2>[A-Z]{1,6}\d{3,5})\b|^(?P<type3>panic): |^(?P<type4>assert)(?:ion)? ",
    ))
});

#[derive(Clone, Default, Hash)]
pub struct Message {
    rows: Vec<String>,
    /// The errors that led to this one. They vary more than the failure does, so the family leaves them out.
    causes: Vec<String>,
    beyond: Vec<Part>,
    /// The last of the rows that were not kept: a chain of exceptions ends with the one that was raised.
    last: Option<String>,
    bytes: usize,
    /// The sum of the hashes of any number of further rows.
    unseen: u64,
}

impl Message {
    pub fn push(&mut self, row: &str) {
        if self.has_room(row) {
            self.rows.push(row.to_owned());
        } else {
            self.beyond.push(Part::of_row(row, LONGEST_TEST_NUMBER));
            self.last = Some(head(row, LONGEST_SHOWN_ROW).to_owned());
        }
    }

    pub fn push_cause(&mut self, row: &str) {
        if self.has_room(row) {
            self.causes.push(row.to_owned());
        } else {
            self.beyond.push(Part::of_row(row, LONGEST_TEST_NUMBER).for_signature_only());
        }
    }

    pub fn push_unseen(&mut self, row: &str) {
        self.unseen = self.unseen.wrapping_add(digest([volatile::mask(row, LONGEST_TEST_NUMBER)]));
    }

    /// It grows with every row.
    pub fn size(&self) -> usize {
        self.bytes
    }

    fn has_room(&mut self, row: &str) -> bool {
        let has_room = self.bytes < KEPT_BYTES;
        self.bytes += row.len() + size_of::<String>();
        has_room
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The rows that were kept as text.
    pub fn rows(&self) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().chain(&self.causes).chain(&self.last).map(String::as_str)
    }

    pub fn parts(&self, longest_number: usize) -> impl Iterator<Item = Part> {
        let part = move |row: &String| Part::of_row(row, longest_number);
        let causes = self.causes.iter().map(move |row| part(row).for_signature_only());
        let unseen = (self.unseen != 0).then(|| Part::of_name("unseen", &self.unseen.to_string()).for_signature_only());
        self.rows.iter().map(part).chain(causes).chain(self.beyond.iter().copied()).chain(unseen)
    }
}

/// A few rows for people to read. Of a long diff the changed rows come first.
pub fn shown<'a>(messages: impl ExactSizeIterator<Item = &'a Message>, longest_number: usize) -> Option<String> {
    // Each attempt at a test repeats its message, with other volatile text.
    let (has_several, mut seen) = (messages.len() > 1, rustc_hash::FxHashSet::default());
    let is_new = |row: &&str| !has_several || seen.insert(volatile::mask(row, longest_number));
    let mut rows: Vec<_> =
        messages.flat_map(Message::rows).filter(is_new).map(|row| head(row, LONGEST_SHOWN_ROW)).collect();
    let is_change = |row: &str| row.starts_with(['+', '-']);
    if rows.len() > SHOWN_ROWS
        && let Some(first) = rows.iter().position(|row| is_change(row))
    {
        let changes: Vec<_> = rows.drain(first.min(SHOWN_ROWS / 2)..).filter(|row| is_change(row)).collect();
        rows.extend(changes);
    }
    if rows.len() > SHOWN_ROWS {
        rows.drain(SHOWN_ROWS - 2..rows.len() - 2);
    }
    (!rows.is_empty()).then(|| rows.join("\n"))
}

/// The exception's class or the tool's code, if one of the first rows opens with it.
pub fn error_type<'a>(rows: impl Iterator<Item = &'a str>) -> Option<String> {
    rows.take(3).find_map(|row| Some(ERROR_TYPE.groups(head(row, 200))?.first()?.1.to_owned()))
}
