//! Makes a stranger's bytes safe to store and show: valid UTF-8, no control codes, no secrets, bounded rows.
//!
//! Cleaning is idempotent and keeps the numbering of lines, so a cleaned log scans exactly like the raw one.

use std::io::{self, BufWriter, Read, Write};

use super::rows::{self, Raw};
use super::secrets::Masker;

/// The longest row that is kept whole, in bytes.
pub const LONGEST_ROW: usize = 4096;
const KEPT_HEAD: usize = 3000;
const KEPT_TAIL: usize = 1000;
/// How far a cut moves to fall between words, so that it leaves no unrecognisable half of a secret.
const LONGEST_WORD: usize = 300;
pub const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
/// How `gh` and `cat -v` spell the start of a colour code.
pub const SPELLED_ESCAPE: &str = "^[[";

/// Streams a raw log to the form that is stored. A carriage return stays where it parts two rows of one line.
pub fn clean_log(mut log: impl Read, output: impl Write) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    let mut masker = Masker::default();
    let mut open_line = None;
    printable_rows(&mut log, |row, line| {
        if let Some(open) = open_line.replace(line) {
            output.write_all(if open == line { b"\r" } else { b"\n" })?;
        }
        output.write_all(masker.mask(row).as_bytes())
    })?;
    if open_line.is_some() {
        output.write_all(b"\n")?;
    }
    output.flush()
}

/// Cleans a short text, keeping its line feeds. A bare carriage return becomes a space.
pub fn clean_text(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    let (mut masker, mut scratch) = (Masker::default(), Scratch::default());
    for (index, line) in text.split('\n').enumerate() {
        if index > 0 {
            cleaned.push('\n');
        }
        let line = line.trim_end_matches('\r').replace('\r', " ");
        cleaned.push_str(&masker.mask(scratch.printable(line.as_bytes())));
    }
    cleaned
}

/// Calls `visit` with each row and its line number, not yet masked. Only an empty line gives an empty row.
pub fn printable_rows(log: &mut dyn Read, mut visit: impl FnMut(&str, u64) -> io::Result<()>) -> io::Result<()> {
    let mut scratch = Scratch::default();
    let (mut line, mut last_visited) = (1, 0);
    rows::split(log, |raw, ends_line| {
        let row = match raw {
            Raw::Plain(text) => text.trim_ascii_end(),
            Raw::Unchecked(bytes) => scratch.printable(bytes),
        };
        let is_redraw = last_visited == line && is_progress(row);
        if (!row.is_empty() && !is_redraw) || (ends_line && last_visited != line) {
            visit(row, line)?;
            last_visited = line;
        }
        line += u64::from(ends_line);
        Ok(())
    })
}

/// Git and its like redraw a line for every percent, which can be most of a log.
fn is_progress(row: &str) -> bool {
    memchr::memchr(b'%', row.as_bytes())
        .is_some_and(|at| matches!(row.as_bytes()[at..], [_, b' ', b'(', b'0'..=b'9', ..]))
}

/// At most `limit` bytes from the start of `text`.
pub fn head(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

#[derive(Default)]
struct Scratch {
    text: String,
}

impl Scratch {
    fn printable(&mut self, raw: &[u8]) -> &str {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        let has_caret = drop_control_codes(raw, &mut bytes);
        self.text = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        if has_invisible(&self.text) {
            self.text.retain(|c| !is_invisible(c));
        }
        if has_caret && self.text.contains(SPELLED_ESCAPE) {
            // What was dropped has brought these together, and a second cleaning must find nothing to do.
            self.text = self.text.replace(SPELLED_ESCAPE, "^[ [");
        }
        if self.text.len() > LONGEST_ROW {
            cut_middle(&mut self.text);
        }
        self.text.trim_ascii_end()
    }
}

#[inline]
pub fn has_invisible(text: &str) -> bool {
    !text.is_ascii()
        && memchr::memchr3_iter(0xc2, 0xe2, 0xef, text.as_bytes()).any(|at| text[at..].starts_with(is_invisible))
}

/// Control codes beyond ASCII, byte order marks, and the marks that reverse the direction of text.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{80}'..='\u{9f}' | '\u{feff}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The place of the first byte that is a control code or may spell one, sought eight bytes at a time.
#[inline]
fn first_control(raw: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the high bit of the first byte that is below `limit`, and perhaps of later ones.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = raw.as_chunks::<8>();
    for (index, word) in words.iter().map(|&word| u64::from_le_bytes(word)).enumerate() {
        let found = (below(word, b' ') | equal(word, 0x7f) | equal(word, b'^')) & (ONES << 7);
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|&b| b < b' ' || b == 0x7f || b == b'^').map(|at| words.len() * 8 + at)
}

/// Returns whether a `^` was kept.
fn drop_control_codes(mut raw: &[u8], kept: &mut Vec<u8>) -> bool {
    let mut has_caret = false;
    while let Some(at) = first_control(raw) {
        if at > 0 {
            kept.extend_from_slice(&raw[..at]);
        }
        raw = match &raw[at..] {
            [ESCAPE, rest @ ..] => after_escape(rest),
            [b'^', b'[', b'[', rest @ ..] => after_sequence(rest, 0x3f),
            [byte @ (b'^' | b'\t'), rest @ ..] => {
                has_caret |= *byte == b'^';
                kept.push(*byte);
                rest
            }
            [_, rest @ ..] => rest,
            [] => &[],
        };
    }
    kept.extend_from_slice(raw);
    has_caret
}

/// Skips what an escape byte has begun, never past the end of the row.
#[inline]
pub fn after_escape(bytes: &[u8]) -> &[u8] {
    match bytes {
        // By far the commonest: a colour, and its reset.
        [b'[', b'0'..=b'9', b'm', rest @ ..] | [b'[', b'0'..=b'9', b'0'..=b'9', b'm', rest @ ..] => rest,
        [b'[', rest @ ..] => after_sequence(rest, 0x3f),
        [b']' | b'P' | b'_', rest @ ..] => {
            &rest[rest.iter().take_while(|byte| !matches!(**byte, BELL | ESCAPE | b'\n' | b'\r')).count()..]
        }
        _ => after_sequence(bytes, 0x2f),
    }
}

/// Skips parameter bytes up to `last_parameter`, then the letter that ends the sequence.
fn after_sequence(bytes: &[u8], last_parameter: u8) -> &[u8] {
    let parameters = bytes.iter().take_while(|b| (b' '..=last_parameter).contains(b)).count();
    &bytes[parameters + usize::from(bytes.get(parameters).is_some_and(u8::is_ascii_graphic))..]
}

/// Both ends stay: a tool that prints a long command states what became of it last.
fn cut_middle(text: &mut String) {
    let is_gap = |b: &u8| matches!(b, b' ' | b'\t' | b'"' | b',');
    let start = text.floor_char_boundary(KEPT_HEAD);
    let end = text.ceil_char_boundary(text.len() - KEPT_TAIL);
    let back = text.as_bytes()[..start].iter().rev().take(LONGEST_WORD).position(is_gap).unwrap_or(0);
    let forth = text.as_bytes()[end..].iter().take(LONGEST_WORD).position(is_gap).unwrap_or(0);
    text.replace_range(start - back..end + forth, " … ");
}
