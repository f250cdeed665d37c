//! Standard output and standard error: colour only on a terminal, and a closed pipe is no error.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

use super::args::Format;
use crate::config::Config;
use crate::model::Status;
use crate::pattern::swar::{self, within};
use crate::query::Judgement;
use crate::report::{self, Markup};

/// Once the reader has gone the rest is dropped, and the exit code still tells the verdict.
pub fn print(text: &str) -> Result<()> {
    // Taking colours out goes byte by byte, and JSON, which can be long, has none.
    let (mut plain, mut coloured) = (io::stdout(), anstream::stdout());
    let out: &mut dyn Write = if has_control(text) { &mut coloured } else { &mut plain };
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Line feeds aside.
fn has_control(text: &str) -> bool {
    swar::count(text.as_bytes(), |word| within(word, 0..=9) | within(word, 11..=0x1f) | within(word, 0x7f..=0x7f)) > 0
        || memchr::memchr_iter(0xc2, text.as_bytes()).any(|at| text[at..].starts_with(char::is_control))
}

/// JSON leaves DEL and the C1 controls as they are, and a terminal would obey them.
pub fn json_line(value: &impl serde::Serialize) -> Result<String> {
    Ok(safe_json_line(serde_json::to_string(value)?))
}

/// For JSON that is on one line.
pub fn safe_json_line(json: String) -> String {
    let escaped = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    let safe = if has_control(&json) { json.chars().map(escaped).collect() } else { json };
    safe + "\n"
}

pub fn print_judgement(judgement: &Judgement, config: &Config, format: Format) -> Result<()> {
    print(&judgement_text(judgement, config, format)?)
}

pub fn judgement_text(judgement: &Judgement, config: &Config, format: Format) -> Result<String> {
    Ok(match format {
        Format::Text => report::terminal(judgement, config)?,
        Format::Json => json_line(&report::json::report(judgement))?,
        Format::Markdown => report::comment(judgement, config)?.body,
    })
}

impl Format {
    pub fn markup(self) -> Markup {
        if self == Self::Markdown { Markup::Markdown } else { Markup::Terminal }
    }
}

/// For people, beside the results.
pub fn remark(text: &str) {
    let lines: Vec<String> = text.lines().map(|line| report::printable(line, 2_000)).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

pub fn complain(error: &anyhow::Error) {
    remark(&format!("triager: {}", in_words(error)));
}

pub fn in_words(error: &anyhow::Error) -> String {
    // Libraries repeat their causes in their own words, and once is enough.
    let mut causes: Vec<String> = Vec::new();
    for cause in error.chain().map(ToString::to_string) {
        if !cause.starts_with("Error code ") && causes.last().is_none_or(|last| !last.contains(&cause)) {
            causes.push(cause);
        }
    }
    crate::sanitize::clean_text(&causes.join(": "))
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// It draws only on a terminal.
pub fn progress_bar(what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}% {msg}");
    ProgressBar::new(1).with_prefix(what).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// It draws only on a terminal, and is wiped when it is dropped.
pub fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let spinner = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    spinner.enable_steady_tick(std::time::Duration::from_millis(200));
    spinner
}

pub fn advance(bar: &ProgressBar, done: usize, total: usize) {
    bar.set_length(total as u64);
    bar.set_position(done as u64);
}

pub fn start_logging() {
    // Only this program's own events: a library's could hold a signed address.
    let level = std::env::var("TRIAGER_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("triager={level}")))
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    if std::env::var("TRIAGER_LOG_FORMAT").is_ok_and(|format| format == "json") {
        logs.json().init();
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init();
    }
}

pub fn exit_code(status: Status) -> u8 {
    match status {
        Status::Passed | Status::Unrelated => 0,
        Status::Real => 1,
        Status::Undecided | Status::Pending => 3,
    }
}
