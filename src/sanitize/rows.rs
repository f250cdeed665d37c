//! Splits a stream of bytes into rows: the stretches between line feeds and carriage returns.
//!
//! Lines are counted at `\n` only, so a line that a progress bar redrew is several rows with one number.
//! A row of any length takes bounded memory, and the rows do not depend on the sizes of the reads.

use std::io::{self, ErrorKind, Read};
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem::Finder;

use super::control::{Dropped, ESCAPE, LONGEST_ROW, SPELLED_ESCAPE, after_escape, has_invisible};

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
    let mut start = 0;
    while let Some(found) = memchr::memchr2(b'\n', b'\r', &piece[start..]) {
        let mut end = start + found;
        let row = text.map_or(Raw::Unchecked(&piece[start..end]), |text| Raw::Plain(&text[start..end]));
        end += usize::from(piece[end..].starts_with(b"\r\n"));
        visit(row, piece[end] == b'\n')?;
        start = end + 1;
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

/// `bytes` as text, if there is nothing to clean.
fn ordinary_text(bytes: &[u8]) -> Option<&str> {
    if has_rare_control(bytes) || SPELLED.find(bytes).is_some() {
        return None;
    }
    str::from_utf8(bytes).ok().filter(|text| !has_invisible(text))
}

/// In arithmetic with no comparison and no early exit, so that it compiles to vector instructions.
fn has_rare_control(bytes: &[u8]) -> bool {
    let unless_usual = |byte: u8| (byte ^ b'\t').min(byte ^ b'\n').min(byte ^ b'\r');
    let rare = bytes.iter().fold(0, |any, &byte| any | b' '.saturating_sub(byte).min(unless_usual(byte)));
    rare != 0 || memchr::memchr(DELETE, bytes).is_some()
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
