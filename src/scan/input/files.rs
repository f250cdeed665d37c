//! Opens what a user names as a log: a file, a gzip or zip archive, a folder, or standard input.
//!
//! The kind of a file is told from its content. No archive unpacks to more than [`UNPACKED_LIMIT`].

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;
use rayon::prelude::*;
use zip::ZipArchive;

use super::junit;
use crate::model::Scan;
use crate::pattern::swar::{self, within};
use crate::sanitize::{clean_text, decoded};
use crate::scan::scanner::{LogContext, Scanner};
use crate::scan::text::passing_lines::PassingLines;

pub const UNPACKED_LIMIT: u64 = 4 << 30;
/// A line takes time however short it is, so it counts as at least this many bytes.
const LEAST_LINE_BYTES: usize = 43;
const MOST_ENTRIES: usize = 50_000;
/// A zip archive cannot be streamed, so one from a pipe is held in memory.
const PIPED_ZIP_LIMIT: u64 = 256 << 20;
const SNIFFED_BYTES: u64 = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZIP_MAGICS: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

type Named = (String, Result<Scan>);
/// Reads a text, given a copy of its first bytes.
type ReadText<'a, T> = &'a (dyn Fn(&[u8], &mut dyn Read) -> Result<T> + Sync);
/// A file's name and index in an archive.
type Entry = (String, usize);

/// Scans every log that `paths` hold, on all cores. Results are in the order given, each with a name to print.
pub fn scan_inputs(
    scanner: &Scanner,
    paths: &[PathBuf],
    passing_lines: Option<&PassingLines>,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Vec<Named> {
    let read = |start: &[u8], text: &mut dyn Read| match junit::is_report(start) {
        true => scanner.scan_junit(text),
        false => {
            scanner.scan_log(text, LogContext { passing_lines, ..LogContext::default() }).context("cannot read it")
        }
    };
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        list(path, &mut files);
        if files.len() == before {
            files.push((path.clone(), Err(anyhow!("the folder holds no files"))));
        }
    }
    let (done, total) = (AtomicUsize::new(0), files.len());
    let scan = |(path, listed): (PathBuf, Result<()>)| {
        let name = clean_text(&path.to_string_lossy());
        let scans = listed.and_then(|()| scan_path(&read, &path, &name));
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
        scans.unwrap_or_else(|error| vec![(name, Err(error))])
    };
    files.into_par_iter().with_max_len(1).flat_map_iter(scan).collect()
}

/// Links to folders are followed only when named, so that no cycle can form.
fn list(path: &Path, files: &mut Vec<(PathBuf, Result<()>)>) {
    if path == Path::new("-") || !path.is_dir() {
        return files.push((path.to_owned(), Ok(())));
    }
    match fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(mut entries) => {
            entries.sort_by_key(fs::DirEntry::file_name);
            for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) || entry.path().is_file() {
                    list(&entry.path(), files);
                }
            }
        }
        Err(error) => files.push((path.to_owned(), Err(error).context("cannot list the folder"))),
    }
}

fn scan_path(read: ReadText<Scan>, path: &Path, name: &str) -> Result<Vec<Named>> {
    let is_stdin = path == Path::new("-");
    let mut input: Box<dyn Read> =
        if is_stdin { Box::new(io::stdin().lock()) } else { Box::new(File::open(path).context("cannot open it")?) };
    let start = sniff(&mut input)?;
    let mut input = start.as_slice().chain(input);
    if !ZIP_MAGICS.iter().any(|magic| start.starts_with(magic)) {
        return Ok(vec![(name.to_owned(), read_stream(read, &mut input, &mut { UNPACKED_LIMIT }))]);
    }
    if !is_stdin && path.is_file() {
        return scan_run(read, io::BufReader::new(File::open(path)?), name);
    }
    let mut bytes = Vec::new();
    input.take(PIPED_ZIP_LIMIT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= PIPED_ZIP_LIMIT, "a zip archive from a pipe may be 256 MiB at most; name the file");
    scan_run(read, Cursor::new(bytes), name)
}

fn sniff(input: &mut dyn Read) -> Result<Vec<u8>> {
    let mut start = Vec::with_capacity(SNIFFED_BYTES as usize);
    input.take(SNIFFED_BYTES).read_to_end(&mut start).context("cannot read it")?;
    Ok(start)
}

/// Reads the log of a passing run, gzipped or not.
pub fn read_passing_lines(scanner: &Scanner, path: &Path) -> Result<PassingLines> {
    let read = |_: &[u8], text: &mut dyn Read| scanner.passing_lines(text).context("cannot read it");
    read_stream(&read, &mut File::open(path).context("cannot open it")?, &mut { UNPACKED_LIMIT })
}

/// Reads a text, gzipped or not.
fn read_stream<T>(read: ReadText<T>, input: &mut dyn Read, allowance: &mut u64) -> Result<T> {
    let start = sniff(input)?;
    let mut input = start.as_slice().chain(input);
    if !start.starts_with(GZIP_MAGIC) {
        return ensure_text(&start).and_then(|()| read(&start, &mut input));
    }
    let mut unpacked = Limited { input: MultiGzDecoder::new(input), allowance };
    let start = sniff(&mut unpacked)?;
    ensure_text(&start).and_then(|()| read(&start, &mut start.as_slice().chain(unpacked)))
}

/// A tenth of the bytes of compressed data are control codes that no terminal uses, and more of a program's.
fn ensure_text(mut start: &[u8]) -> Result<()> {
    let mut text = Vec::new();
    decoded(&mut start).read_to_end(&mut text)?;
    let odd = swar::count(&text, |word| within(word, 0..=6) | within(word, 0x0e..=0x1a) | within(word, 0x1c..=0x1f));
    ensure!(
        odd < 4 || odd * 25 < text.len(),
        "it is not text; if it is a log packed with anything but gzip or zip, unpack it first"
    );
    Ok(())
}

/// Opens an archive, and lists its files by name.
fn open_zip<R: Read + Seek>(input: R) -> Result<(ZipArchive<R>, Vec<Entry>)> {
    let mut archive = ZipArchive::new(input).context("not a readable zip archive")?;
    ensure!(archive.len() <= MOST_ENTRIES, "the archive has more than {MOST_ENTRIES} entries");
    let (mut files, mut declared) = (Vec::new(), 0_u64);
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).context("not a readable zip archive")?;
        declared = declared.saturating_add(entry.size());
        let name = clean_text(&String::from_utf8_lossy(entry.name_raw()));
        if entry.is_file() && !name.starts_with("__MACOSX/") {
            files.push((name, index));
        }
    }
    ensure!(declared <= UNPACKED_LIMIT, too_large());
    files.sort();
    Ok((archive, files))
}

fn scan_run(read: ReadText<Scan>, input: impl Read + Seek, source: &str) -> Result<Vec<Named>> {
    let (mut archive, mut files) = open_zip(input)?;
    ensure!(!files.is_empty(), "the archive holds no files");
    // A run's archive has each job as `3_job.txt`, and again step by step in a folder `job`.
    let whole_jobs: rustc_hash::FxHashSet<_> =
        files.iter().filter_map(|(name, _)| Some(name.strip_suffix(".txt")?.split_once('_')?.1.to_owned())).collect();
    files.retain(|(name, _)| name.split_once('/').is_none_or(|(folder, _)| !whole_jobs.contains(folder)));
    let (mut allowance, mut nested_allowance) = (UNPACKED_LIMIT, UNPACKED_LIMIT);
    let scan = |(name, index)| {
        let scan = archive.by_index(index).context("cannot unpack it").and_then(|input| {
            read_stream(read, &mut Limited { input, allowance: &mut allowance }, &mut nested_allowance)
        });
        (format!("{source}/{name}"), scan)
    };
    Ok(files.into_iter().map(scan).collect())
}

impl Scanner {
    /// Reads every JUnit report in a zip archive, as one scan. One that cannot be read makes the result incomplete.
    pub fn scan_junit_archive(&self, archive: impl Read + Seek) -> Result<Scan> {
        scan_reports(self, archive)
    }
}

fn scan_reports(scanner: &Scanner, input: impl Read + Seek) -> Result<Scan> {
    let (mut archive, files) = open_zip(input)?;
    let (mut merged, mut allowance, mut readable, mut fault) = (Scan::default(), UNPACKED_LIMIT, 0, None);
    for (name, index) in files.into_iter().filter(|(name, _)| name.to_ascii_lowercase().ends_with(".xml")) {
        let scan = archive.by_index(index).context("cannot unpack it").and_then(|input| {
            let mut input = Limited { input, allowance: &mut allowance };
            let start = sniff(&mut input)?;
            junit::is_report(&start).then(|| scanner.scan_junit(start.as_slice().chain(input))).transpose()
        });
        match scan {
            Ok(Some(mut scan)) => {
                readable += 1;
                // Two reports are two runs, so one test may well have failed in two ways.
                merged.failures.append(&mut scan.failures);
                merged.flakes.append(&mut scan.flakes);
                merged.incomplete |= scan.incomplete;
                merged.tidy();
            }
            Ok(None) => {}
            Err(_) if allowance == 0 => bail!(too_large()),
            Err(error) => fault = Some(error.context(name)),
        }
    }
    merged.incomplete |= fault.is_some();
    match fault {
        Some(error) if readable == 0 => Err(error),
        _ => Ok(merged),
    }
}

fn too_large() -> String {
    format!("the archive unpacks to more than {} GiB, or 100 million lines", UNPACKED_LIMIT >> 30)
}

/// Fails, where `Take` would end quietly, once the allowance is spent.
pub struct Limited<'a, R> {
    pub input: R,
    pub allowance: &'a mut u64,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let lines =
            [b'\n', b'\r'].map(|end| memchr::memchr_iter(end, &buffer[..count]).count()).into_iter().max().unwrap_or(0);
        let left = self.allowance.checked_sub(count.max(lines * LEAST_LINE_BYTES) as u64);
        *self.allowance = left.unwrap_or(0);
        left.map(|_| count).ok_or_else(|| io::Error::other(too_large()))
    }
}
