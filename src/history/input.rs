//! A history file as it is read: unpacked, decoded, and a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use tempfile::NamedTempFile;

/// A line holds at most one log.
const MAX_LINE_BYTES: u64 = 512 << 20;
const MAX_BLANK_LINES: usize = 100_000;

pub struct HistoryInput {
    pub(super) name: PathBuf,
    copy: Option<NamedTempFile>,
}

impl HistoryInput {
    pub(super) fn new(path: &Path) -> Self {
        Self { name: path.to_owned(), copy: None }
    }

    /// One that can be read twice, and without waiting for whoever writes it. `-` is standard input.
    pub fn settled(path: &Path) -> Result<Self> {
        let copy = || {
            let mut copy = NamedTempFile::new()?;
            match path == Path::new("-") {
                true => io::copy(&mut io::stdin().lock(), &mut copy),
                false => io::copy(&mut File::open(path)?, &mut copy),
            }
            .map(|_| copy)
        };
        let copy = (path == Path::new("-") || !path.is_file()).then(copy).transpose();
        Ok(Self { name: path.to_owned(), copy: copy.with_context(|| format!("cannot read {}", path.display()))? })
    }

    /// Where its logs' paths start. A pipe has no folder of its own.
    pub(super) fn folder(&self) -> &Path {
        self.name.parent().filter(|_| self.copy.is_none()).unwrap_or(Path::new("."))
    }

    pub(super) fn lines(&self) -> Result<Lines> {
        let file = open(self.copy.as_ref().map_or(&*self.name, NamedTempFile::path));
        let file = file.with_context(|| format!("cannot read {}", self.name.display()))?;
        let source = Box::new(BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)));
        Ok(Lines { source, number: 0 })
    }
}

/// Unpacks the file if it is gzipped, whatever its name.
pub(super) fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    let gzipped = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    Ok(if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

pub(super) struct Lines {
    source: Box<dyn BufRead>,
    pub number: usize,
}

impl Lines {
    /// The next line that is not blank.
    pub fn next(&mut self) -> Result<Option<String>> {
        for _ in 0..=MAX_BLANK_LINES {
            let mut bytes = Vec::new();
            self.number += 1;
            let length = self.source.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)?;
            ensure!(length as u64 <= MAX_LINE_BYTES, "the line is longer than the limit of 512 MiB");
            if length == 0 {
                return Ok(None);
            }
            let mut line = String::from_utf8(bytes).map_err(|_| anyhow!("the line is not UTF-8"))?;
            // Files that were joined end to end each bring their own mark.
            if line.starts_with('\u{feff}') {
                line.remove(0);
            }
            if !line.trim().is_empty() {
                return Ok(Some(line));
            }
        }
        Err(anyhow!("more than the limit of 100,000 blank lines in a row"))
    }
}
