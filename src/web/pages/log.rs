//! A stored log. It may be huge, so a page unpacks it only as far as the window of lines that it shows.

use std::io::{self, BufRead, BufReader, Read};

use askama::Template;

use crate::model::{Failure, JobKey, Sha, Time};
use crate::report::printable;
use crate::store::{FailedJobRow, PackedLog};
use crate::web::context::RepoContext;
use crate::web::links::LogLink;
use crate::web::response::{Answer, Outcome, PageError};
use crate::web::words;

const WINDOW_LINES: u64 = 500;
const MAX_LINE_BYTES: u64 = 4_096;
const MAX_FAILURES: usize = 20;

#[derive(Template)]
#[template(path = "pages/log.html")]
struct Log<'a> {
    v: &'a RepoContext<'a>,
    sha: &'a Sha,
    key: &'a JobKey,
    pr: Option<u32>,
    link: LogLink,
    failures: &'a [Failure],
    lines: Vec<Line>,
    earlier: Option<String>,
    later: Option<String>,
}

struct Line {
    number: u64,
    clock: String,
    text: String,
}

impl Line {
    fn new(number: u64, bytes: &[u8]) -> Self {
        let whole = String::from_utf8_lossy(bytes);
        let whole = whole.trim_end_matches('\n');
        let (stamp, rest) = whole.split_once(' ').unwrap_or((whole, ""));
        let (clock, text) = match stamp.parse::<Time>() {
            Ok(at) => (at.format("%H:%M:%S"), rest),
            Err(_) => (String::new(), whole),
        };
        // A carriage return parts the rows of one line.
        let rows: Vec<String> = text.split('\r').map(|row| printable(&row.replace('\t', "    "), usize::MAX)).collect();
        Self { number, clock, text: rows.join("\n") }
    }
}

impl Log<'_> {
    fn is_failure(&self, line: &Line) -> bool {
        self.failures.iter().any(|failure| failure.line == line.number)
    }

    fn is_most_telling(&self, line: &Line) -> bool {
        self.failures.first().is_some_and(|failure| failure.line == line.number)
    }
}

/// The lines from `first` on, and whether more follow them.
fn window(log: impl Read, first: u64) -> io::Result<(Vec<Line>, bool)> {
    let mut log = BufReader::with_capacity(1 << 16, log);
    for _ in 1..first {
        if log.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let mut lines = Vec::new();
    for number in first..first.saturating_add(WINDOW_LINES) {
        let mut bytes = Vec::new();
        if log.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if !bytes.ends_with(b"\n") && log.skip_until(b'\n')? > 1 {
            bytes.extend("…".bytes());
        }
        lines.push(Line::new(number, &bytes));
    }
    Ok((lines, !log.fill_buf()?.is_empty()))
}

fn find(v: &RepoContext) -> Result<(Sha, FailedJobRow, PackedLog), PageError> {
    let (sha, source) = (v.sha()?, v.params.field("source"));
    let is_asked = |it: &FailedJobRow| v.params.part("job").parse() == Ok(it.job.0) && it.key.source.name() == source;
    if let Some(failed_job) = v.store.jobs().unsuccessful_on(v.id, &sha)?.into_iter().find(is_asked)
        && let Some(log) = v.store.logs().get(failed_job.id)?
    {
        return Ok((sha, failed_job, log));
    }
    Err(PageError::NotFound(format!(
        "No log of job {} is stored for this commit. Only the logs of failed jobs are kept, for {}.",
        v.params.quoted("job"),
        v.settings.config.retention.logs.roughly()
    )))
}

pub fn page(v: &RepoContext) -> Outcome {
    let (sha, failed_job, log) = find(v)?;
    let mut failures = v.store.scans().get(failed_job.id)?.map(|(read, _)| read.scan.failures).unwrap_or_default();
    failures.retain(|failure| failure.line > 0);
    let number = |name| v.params.field(name).and_then(|text| text.parse::<u64>().ok());
    let middle = number("line").or(failures.first().map(|failure| failure.line)).unwrap_or(1);
    let first = number("from").unwrap_or(middle.saturating_sub(WINDOW_LINES / 2)).max(1);
    let (lines, has_more) = window(log.unpack(), first)?;
    let link = v.links.log(&sha, &failed_job.key, failed_job.job);
    let log = Log {
        v,
        sha: &sha,
        key: &failed_job.key,
        pr: v.store.pulls().head_with_sha(v.id, &sha)?.map(|head| head.pr),
        failures: &failures,
        earlier: (first > 1).then(|| link.starting_at(first.saturating_sub(WINDOW_LINES).max(1))),
        later: has_more.then(|| link.starting_at(first.saturating_add(WINDOW_LINES))),
        lines,
        link,
    };
    Answer::page(format!("Log of {}", words::text(&failed_job.key)), None, &log)
}

pub fn download(v: &RepoContext) -> Outcome {
    let (_, failed_job, log) = find(v)?;
    Ok(Answer::Gzip { name: format!("job-{}.log.gz", failed_job.job), bytes: log.into_gzip() })
}
