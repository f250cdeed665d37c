//! A stored log. It may be huge, so it is unpacked only as far as the window of lines that is asked for.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;

use crate::model::{Failure, JobId, Sha, Time};
use crate::store::{FailedJobRow, PackedLog, RepoId, Store};

const MAX_LINE_BYTES: u64 = 4_096;

pub struct StoredLog {
    pub job: FailedJobRow,
    /// Those that have a line in it.
    pub failures: Vec<Failure>,
    pub log: PackedLog,
}

/// A job's id is unique only within its CI system, which `source` names unless it is GitHub Actions.
pub fn find(store: &Store, repo: RepoId, sha: &Sha, job: JobId, source: Option<&str>) -> Result<Option<StoredLog>> {
    let is_asked = |it: &FailedJobRow| it.job == job && it.key.source.name() == source;
    let Some(job) = store.jobs().unsuccessful_on(repo, sha)?.into_iter().find(is_asked) else { return Ok(None) };
    let mut failures = store.scans().get(job.id)?.map(|(read, _)| read.scan.failures).unwrap_or_default();
    failures.retain(|failure| failure.line > 0);
    Ok(store.logs().get(job.id)?.map(|log| StoredLog { job, failures, log }))
}

/// Which lines are wanted. With neither `from` nor `around`, those around the most telling failure.
#[derive(Clone, Copy)]
pub struct Range {
    pub from: Option<u64>,
    pub around: Option<u64>,
    pub lines: u64,
}

pub struct LogPage {
    pub first: u64,
    pub lines: Vec<LogLine>,
    pub has_more: bool,
}

pub struct LogLine {
    pub number: u64,
    pub at: Option<Time>,
    pub text: String,
}

impl LogLine {
    fn new(number: u64, bytes: &[u8]) -> Self {
        let whole = String::from_utf8_lossy(bytes);
        let whole = whole.trim_end_matches('\n');
        let (stamp, rest) = whole.split_once(' ').unwrap_or((whole, ""));
        let at = stamp.parse::<Time>().ok();
        Self { number, at, text: if at.is_some() { rest } else { whole }.to_owned() }
    }
}

pub fn window(log: PackedLog, failures: &[Failure], range: Range) -> io::Result<LogPage> {
    let middle = range.around.or(failures.first().map(|failure| failure.line)).unwrap_or(1);
    let first = range.from.unwrap_or(middle.saturating_sub(range.lines / 2)).max(1);
    let mut log = BufReader::with_capacity(1 << 16, log.unpack());
    for _ in 1..first {
        if log.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let mut lines = Vec::new();
    for number in first..first.saturating_add(range.lines) {
        let mut bytes = Vec::new();
        if log.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if !bytes.ends_with(b"\n") && log.skip_until(b'\n')? > 1 {
            bytes.extend("…".bytes());
        }
        lines.push(LogLine::new(number, &bytes));
    }
    Ok(LogPage { first, lines, has_more: !log.fill_buf()?.is_empty() })
}
