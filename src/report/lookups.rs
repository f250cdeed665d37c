//! JSON for a window of a log and for a failure's occurrences. Fields may be added; none is ever renamed or dropped.

use serde::Serialize;

use super::json::SCHEMA;
use super::printable;
use crate::model::{JobId, Sha, Signature, Time};
use crate::query::log::LogPage;
use crate::query::occurrences::OccurrenceList;
use crate::store::{FailedJobRow, OccurrenceRow};

pub const DEFAULT_LINES: u64 = 80;
pub const MAX_LINES: u64 = 200;
const MAX_LINE_CHARS: usize = 1_000;
/// A window of long lines ends early.
const MAX_WINDOW_BYTES: usize = 24_000;

#[derive(Serialize)]
pub struct WindowJson {
    schema: u32,
    job: JobId,
    name: String,
    from: u64,
    /// Each after its number.
    lines: Vec<String>,
    /// Where the next window begins; null at the log's end.
    next: Option<u64>,
}

pub fn window(job: &FailedJobRow, window: &LogPage) -> WindowJson {
    let text = |text: &str| printable(&text.replace('\t', "    "), MAX_LINE_CHARS);
    let mut bytes = 0;
    let fits = |line: &String| {
        bytes += serde_json::to_string(line).map_or(0, |json| json.len());
        bytes <= MAX_WINDOW_BYTES
    };
    let lines: Vec<_> =
        window.lines.iter().map(|it| format!("{}: {}", it.number, text(&it.text))).take_while(fits).collect();
    let next = (window.has_more || lines.len() < window.lines.len()).then(|| window.first + lines.len() as u64);
    WindowJson { schema: SCHEMA, job: job.job, name: job.key.to_string(), from: window.first, lines, next }
}

#[derive(Serialize)]
pub struct OccurrencesJson<'a> {
    schema: u32,
    signature: Signature,
    test: Option<&'a str>,
    text: &'a str,
    total: u32,
    first_seen: Option<Time>,
    last_seen: Option<Time>,
    occurrences: Vec<OccurrenceJson<'a>>,
}

#[derive(Serialize)]
struct OccurrenceJson<'a> {
    at: Time,
    job: JobId,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    sha: &'a Sha,
    branch: Option<&'a str>,
    pr: Option<u32>,
    /// The same code passed afterwards, on a re-run or on the runner's own retry.
    passed_unchanged: bool,
    has_log: bool,
}

pub fn occurrences<'a>(found: &'a OccurrenceList) -> OccurrencesJson<'a> {
    let occurrence = |it: &'a OccurrenceRow| OccurrenceJson {
        at: it.at,
        job: it.job,
        name: it.key.to_string(),
        source: it.key.source.name(),
        sha: &it.sha,
        branch: it.branch.as_deref(),
        pr: it.pr,
        passed_unchanged: it.retried || it.follow_up.passed_unchanged.is_some(),
        has_log: it.has_log,
    };
    let (first_seen, last_seen) = found.seen.unzip();
    OccurrencesJson {
        schema: SCHEMA,
        signature: found.failure.signature,
        test: found.failure.test.as_deref(),
        text: &found.failure.text,
        total: found.total,
        first_seen,
        last_seen,
        occurrences: found.latest.iter().map(occurrence).collect(),
    }
}
