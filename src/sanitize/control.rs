//! Makes one row printable: drops escape sequences, control codes and invisible marks, and shortens a long row.

use crate::pattern::swar::{self, within};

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

#[derive(Default)]
pub struct Scratch {
    text: String,
}

impl Scratch {
    pub fn printable(&mut self, raw: &[u8]) -> &str {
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

/// The place of the first byte that is a control code or may spell one.
#[inline]
fn first_control(raw: &[u8]) -> Option<usize> {
    swar::position(raw, |word| within(word, 0..=0x1f) | within(word, 0x7f..=0x7f) | within(word, b'^'..=b'^'))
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
        // Jenkins conceals notes to itself, in Base64.
        [b'[', b'8', b'm', b'h', b'a', b':', rest @ ..] => {
            &rest[rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte)).count()..]
        }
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
    let mark = Dropped::default().with(&text.as_bytes()[start - back..end + forth]).mark();
    text.replace_range(start - back..end + forth, &mark);
}

/// A hash of what was cut from a row, so that two rows which differ only there still differ.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Dropped(u32);

impl Dropped {
    /// Byte by byte, so that it does not matter in which pieces they come.
    pub fn with(self, bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(self.0, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
    }

    /// In letters and a digit, so that it is taken neither for an id nor for a word.
    pub fn mark(self) -> String {
        let letters: String = (0..8).map(|at| char::from(b'g' + (self.0 >> (4 * at) & 15) as u8)).collect();
        format!(" …{letters}0… ")
    }
}
