//! Splits a stream of bytes into rows: the stretches between line feeds and carriage returns.
//!
//! Lines are counted at `\n` only, so a line that a progress bar redrew is several rows with one number.
//! A row of any length takes bounded memory, and the rows do not depend on the sizes of the reads.

use std::io::{self, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Of a longer row only this much of each end is kept.
const KEPT_AT_EACH_END: usize = 8 * 1024;
const FIRST_READ: usize = 1024;
const LARGEST_READ: usize = 64 * 1024;

/// The stream as UTF-8 if it opens with the mark of UTF-16, else as it is, less any opening mark.
pub fn decoded<'a>(input: &'a mut dyn Read) -> impl Read + 'a {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Calls `visit` with each raw row, and whether a line ends with it.
pub fn split(input: &mut dyn Read, mut visit: impl FnMut(&[u8], bool) -> io::Result<()>) -> io::Result<()> {
    let mut input = decoded(input);
    // Most logs in a history are tiny, so the buffer is earned.
    let mut buffer = vec![0; FIRST_READ];
    let mut partial = Vec::new();
    loop {
        let filled = match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(filled) => filled,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        let chunk = &buffer[..filled];
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            let (row, ends_line) = (&chunk[start..end], chunk[end] == b'\n');
            if partial.is_empty() && row.len() <= 2 * KEPT_AT_EACH_END {
                visit(row, ends_line)?;
            } else {
                append(&mut partial, row);
                visit(&partial, ends_line)?;
                partial.clear();
            }
            start = end + 1;
        }
        append(&mut partial, &chunk[start..]);
        if filled == buffer.len() && filled < LARGEST_READ {
            buffer.resize(filled * 8, 0);
        }
    }
    if partial.is_empty() { Ok(()) } else { visit(&partial, true) }
}

fn append(row: &mut Vec<u8>, more: &[u8]) {
    row.extend_from_slice(more);
    if row.len() > 2 * KEPT_AT_EACH_END {
        row.drain(KEPT_AT_EACH_END..row.len() - KEPT_AT_EACH_END);
    }
}
