//! Makes a stranger's bytes safe to store and show: valid UTF-8, no control codes, no secrets, bounded rows.
//!
//! Cleaning is idempotent and keeps the numbering of lines, so a cleaned log scans exactly like the raw one.

mod control;
mod rows;
pub mod secrets;

use std::io::{self, BufWriter, Read, Write};

use control::Scratch;
use rows::Raw;
pub use rows::decoded;
use secrets::Masker;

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
