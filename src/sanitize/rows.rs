//! Splits a stream of bytes into rows: the stretches between line feeds and carriage returns.
//!
//! Lines are counted at `\n` only, so a line that a progress bar redrew is several rows with one number.
//! A row of any length takes bounded memory, and the rows do not depend on the sizes of the reads.

use std::io::{self, ErrorKind, Read};
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem::Finder;

use super::control::{Dropped, ESCAPE, LONGEST_ROW, SPELLED_ESCAPE, after_escape, has_invisible};
use crate::pattern::swar::{self, within};

/// Of a longer row only this much of each end is kept.
const KEPT_AT_EACH_END: usize = 8 * 1024;
/// So many bytes are checked at once: too few to hold a row that must be shortened.
const PIECE: usize = LONGEST_ROW;
const FIRST_READ: usize = 1024;
const LARGEST_READ: usize = 64 * 1024;
const DELETE: u8 = 0x7f;

static SPELLED: LazyLock<Finder> = LazyLock::new(|| Finder::new(SPELLED_ESCAPE));

/// The stream as UTF-8 if it opens with the mark of UTF-16, else as it is, less any opening mark.
pub fn decoded<'a>(input: &'a mut dyn Read) -> impl Read + 'a {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// A row as it was read.
#[derive(Clone, Copy)]
pub enum Raw<'a> {
    /// Valid UTF-8, free of control codes and invisible marks.
    Plain(&'a str),
    Unchecked(&'a [u8]),
}

/// Calls `visit` with each raw row, and whether a line ends with it.
pub fn split(input: &mut dyn Read, mut visit: impl FnMut(Raw, bool) -> io::Result<()>) -> io::Result<()> {
    let mut input = decoded(input);
    // Most logs in a history are tiny, so the buffer is earned.
    let mut buffer = vec![0; FIRST_READ];
    let (mut partial, mut scratch) = (LongRow::default(), Vec::new());
    loop {
        let filled = match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(filled) => filled,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        let mut rest = &buffer[..filled];
        while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
            partial.append(&rest[..end]);
            visit(partial.finish(), rest[end] == b'\n')?;
            partial.bytes.clear();
            rest = &rest[end + 1..];
            if let Some(last) = memchr::memrchr2(b'\n', b'\r', &rest[..rest.len().min(PIECE)]) {
                split_piece(&rest[..=last], &mut scratch, &mut visit)?;
                rest = &rest[last + 1..];
            }
        }
        partial.append(rest);
        if filled == buffer.len() && filled < LARGEST_READ {
            buffer.resize(filled * 8, 0);
        }
    }
    if partial.bytes.is_empty() { Ok(()) } else { visit(partial.finish(), true) }
}

/// Splits whole rows. Cleaning and checking many at once costs a fraction of doing each.
fn split_piece(
    piece: &[u8],
    scratch: &mut Vec<u8>,
    visit: &mut impl FnMut(Raw, bool) -> io::Result<()>,
) -> io::Result<()> {
    let text = ordinary_text(without_escapes(piece, scratch));
    let piece = text.map_or(piece, str::as_bytes);
    let (mut start, mut searched, mut plain) = (0, 0, text);
    while let Some(found) = swar::position(&piece[searched..], |word| within(word, 0..=0x1f)) {
        let end = searched + found;
        searched = end + 1;
        match piece[end] {
            b'\t' => {}
            b'\n' | b'\r' => {
                let row = plain.map_or(Raw::Unchecked(&piece[start..end]), |text| Raw::Plain(&text[start..end]));
                searched += usize::from(piece[end] == b'\r' && piece.get(searched) == Some(&b'\n'));
                visit(row, piece[searched - 1] == b'\n')?;
                (start, plain) = (searched, text);
            }
            _ => plain = None,
        }
    }
    Ok(())
}

fn without_escapes<'a>(mut bytes: &'a [u8], kept: &'a mut Vec<u8>) -> &'a [u8] {
    kept.clear();
    let length = bytes.len();
    while let Some(at) = memchr::memchr(ESCAPE, bytes) {
        kept.extend_from_slice(&bytes[..at]);
        bytes = &bytes[at..];
        while let [ESCAPE, rest @ ..] = bytes {
            bytes = after_escape(rest);
        }
    }
    if bytes.len() == length {
        return bytes;
    }
    kept.extend_from_slice(bytes);
    kept
}

/// `bytes` as text, if there is nothing to clean but control codes below the space.
fn ordinary_text(bytes: &[u8]) -> Option<&str> {
    if memchr::memchr(DELETE, bytes).is_some() || SPELLED.find(bytes).is_some() {
        return None;
    }
    str::from_utf8(bytes).ok().filter(|text| !has_invisible(text))
}

/// A row that is read in pieces.
#[derive(Default)]
struct LongRow {
    bytes: Vec<u8>,
    dropped: Option<Dropped>,
}

impl LongRow {
    fn append(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
        if self.bytes.len() > 2 * KEPT_AT_EACH_END {
            let middle = self.bytes.drain(KEPT_AT_EACH_END..self.bytes.len() - KEPT_AT_EACH_END);
            self.dropped = Some(self.dropped.unwrap_or_default().with(middle.as_slice()));
        }
    }

    fn finish(&mut self) -> Raw<'_> {
        if let Some(dropped) = self.dropped.take() {
            self.bytes.splice(KEPT_AT_EACH_END..KEPT_AT_EACH_END, dropped.mark().into_bytes());
        }
        Raw::Unchecked(&self.bytes)
    }
}
