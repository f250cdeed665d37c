//! A stored log, a window of lines at a time.

use askama::Template;

use crate::model::{Failure, JobId, JobKey, Sha};
use crate::query::log::{self, LogPage, Range, StoredLog};
use crate::report::printable;
use crate::web::context::RepoContext;
use crate::web::links::LogLink;
use crate::web::response::{PageAnswer, PageError, PageResult};
use crate::web::words;

const WINDOW_LINES: u64 = 500;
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

impl From<log::LogLine> for Line {
    fn from(log::LogLine { number, at, text }: log::LogLine) -> Self {
        let clock = at.map(|at| at.format("%H:%M:%S")).unwrap_or_default();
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

pub fn range(v: &RepoContext, lines: u64) -> Range {
    let number = |name| v.params.field(name).and_then(|text| text.parse().ok());
    Range { from: number("from"), around: number("line"), lines }
}

pub fn find(v: &RepoContext) -> Result<(Sha, StoredLog), PageError> {
    let sha = v.sha()?;
    if let Ok(job) = v.params.part("job").parse()
        && let Some(stored) = log::find(v.store, v.id, &sha, JobId(job), v.params.field("source"))?
    {
        return Ok((sha, stored));
    }
    Err(PageError::NotFound(format!(
        "No log of job {} is stored for this commit. Only the logs of failed jobs are kept, for {}.",
        v.params.quoted("job"),
        v.settings.config.retention.logs.roughly()
    )))
}

pub fn page(v: &RepoContext) -> PageResult {
    let (sha, StoredLog { job: failed_job, failures, log }) = find(v)?;
    let LogPage { first, lines, has_more } = log::window(log, &failures, range(v, WINDOW_LINES))?;
    let link = v.links.log(&sha, &failed_job.key, failed_job.job);
    let log = Log {
        v,
        sha: &sha,
        key: &failed_job.key,
        pr: v.store.pulls().head_with_sha(v.id, &sha)?.map(|head| head.pr),
        failures: &failures,
        earlier: (first > 1).then(|| link.starting_at(first.saturating_sub(WINDOW_LINES).max(1))),
        later: has_more.then(|| link.starting_at(first.saturating_add(WINDOW_LINES))),
        lines: lines.into_iter().map(Line::from).collect(),
        link,
    };
    PageAnswer::page(format!("Log of {}", words::text(&failed_job.key)), None, &log)
}

pub fn download(v: &RepoContext) -> PageResult {
    let (_, StoredLog { job: failed_job, log, .. }) = find(v)?;
    Ok(PageAnswer::Gzip { name: format!("job-{}.log.gz", failed_job.job), bytes: log.into_gzip() })
}
