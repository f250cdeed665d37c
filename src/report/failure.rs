//! One failure for reading: its line, its place, and the words that explain it.

use super::{Markup, printable};
use crate::model::directives::name_and_class;
use crate::model::{Facts, Failure, SourceFrame, may_be_source};
use crate::sanitize::head;

const EXCERPT_LINES: usize = 18;
/// Of the lines after the failing one, this many come before any that precede it.
const LINES_AFTER: usize = 8;
const LINES_BEFORE: usize = 3;
const MESSAGE_LINES: usize = 12;
/// The scanner cuts long lines, and not always at one length, so only their starts are compared.
const COMPARED_BYTES: usize = 150;
const LINE_CHARS: usize = 500;

/// The failing line, after the test's name where the line lacks it.
pub fn line(m: Markup, failure: &Failure) -> String {
    let (shown, text) = (printable(failure.text.trim(), LINE_CHARS), m.code_up_to(&failure.text, LINE_CHARS));
    match failure.test.as_deref().filter(|test| !shown.contains(name_and_class(test).0)) {
        Some(test) => format!("{}: {text}", m.code(test)),
        None => text,
    }
}

/// The same, after the position where the line lacks it.
pub fn line_with_position(m: Markup, failure: &Failure) -> String {
    match (&failure.file, failure.file_line) {
        (Some(file), Some(number)) if failure.test.is_none() && !failure.text.contains(file_name(file)) => {
            format!("{}: {}", m.code(format_args!("{file}:{number}")), line(m, failure))
        }
        _ => line(m, failure),
    }
}

/// How many failures share its error: "142 tests".
pub fn alike(failure: &Failure, count: usize) -> String {
    format!("{count} {}", if failure.test.is_some() { "tests" } else { "places" })
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Its file and line, as a link where the file is the repository's. Nothing if that would only repeat the failing line.
pub fn place(m: Markup, facts: &Facts, failure: &Failure) -> Option<String> {
    let changed = facts.change.as_ref().and_then(|change| change.head.files.as_deref()).unwrap_or_default();
    let (file, path) = (failure.file.as_deref()?, failure.repository_path(changed));
    let label = format!("{}{}", path.unwrap_or(file), failure.file_line.map(|it| format!(":{it}")).unwrap_or_default());
    let Some(path) = path.filter(|_| m != Markup::Terminal) else {
        return (!failure.text.contains(&label)).then(|| m.code(label));
    };
    let url = if !failure.is_from_root
        && path == file
        && failure.located_in(changed).is_none()
        && may_lack_its_folder(failure, path)
    {
        facts.repo.url(format_args!("search?type=code&q=path%3A{}", encode(path)))
    } else {
        blob_url(facts, path, failure.file_line)
    };
    Some(m.link(m.code(label), &url))
}

/// The innermost frame in the project's own code, if that is not in the failure's own file.
pub fn innermost_frame(m: Markup, facts: &Facts, failure: &Failure) -> Option<String> {
    let is_elsewhere =
        |frame: &&SourceFrame| failure.file.as_deref().is_none_or(|file| file_name(file) != file_name(&frame.file));
    let SourceFrame { file, line, is_from_root } = failure.frames.first().filter(is_elsewhere)?;
    let label = m.code(format_args!("{file}{}", line.map(|it| format!(":{it}")).unwrap_or_default()));
    let has_page = *is_from_root && may_be_source(file) && m != Markup::Terminal;
    Some(if has_page { m.link(label, &blob_url(facts, file, *line)) } else { label })
}

fn blob_url(facts: &Facts, path: &str, line: Option<u32>) -> String {
    let path = path.split('/').map(encode).collect::<Vec<_>>().join("/");
    let anchor = line.map(|it| format!("#L{it}")).unwrap_or_default();
    facts.repo.url(format_args!("blob/{}/{path}{anchor}", facts.sha))
}

/// Stack frames often give a file's name alone, and a tool that was started in a package gives paths from there.
fn may_lack_its_folder(failure: &Failure, path: &str) -> bool {
    let changes_folder =
        |word: &str| matches!(word, "cd" | "pushd" | "--cwd" | "--prefix") || word.starts_with("--workspace=");
    (failure.test.is_some() && !path.contains('/'))
        || failure.command.as_ref().is_some_and(|script| script.split_whitespace().any(changes_folder))
}

fn encode(segment: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(segment, RESERVED).to_string()
}

/// The error's own words; none if the failing line has them all.
pub fn message(failure: &Failure) -> Vec<&str> {
    let lines: Vec<&str> = failure.message.iter().flat_map(|it| it.lines()).take(MESSAGE_LINES).collect();
    if lines.iter().all(|line| failure.text.contains(line.trim())) { Vec::new() } else { lines }
}

/// The lines around the failing one, after whatever they lack of the message; none if they would only repeat it.
pub fn excerpt(failure: &Failure) -> Vec<&str> {
    // A test's own report says more than its line in the runner's summary.
    if let Some(report) = around_message(failure) {
        return report;
    }
    let main = usize::try_from(failure.line.saturating_sub(failure.excerpt[0])).unwrap_or(0);
    let is_text = |line: &&String| !line.trim().is_empty();
    let main = failure.context.iter().take(main).filter(is_text).count();
    let context: Vec<&str> = failure.context.iter().filter(is_text).map(String::as_str).collect();
    // As much as fits from the start, where the scanner puts what explains the line.
    let start = (main + 1 + LINES_AFTER).min(context.len()).saturating_sub(EXCERPT_LINES);
    let around: Vec<&str> = context.into_iter().skip(start).take(EXCERPT_LINES).collect();
    if around.len() < 2 {
        return message(failure);
    }
    let is_shown = |line: &&str| around.iter().any(|shown| shown.contains(head(line.trim(), COMPARED_BYTES)));
    let mut lines: Vec<&str> = message(failure).into_iter().filter(|line| !is_shown(line)).collect();
    lines.extend((!lines.is_empty()).then_some("…"));
    lines.extend(around);
    lines
}

/// What [`excerpt`] has beyond the lines around the failing one, for a reader who sees all of those.
pub fn apart(failure: &Failure) -> Vec<&str> {
    let is_shown = |line: &&str| failure.context.iter().any(|shown| shown.contains(head(line.trim(), COMPARED_BYTES)));
    match around_message(failure) {
        Some(report) if !report.iter().all(is_shown) => report,
        _ => message(failure).into_iter().filter(|line| failure.context.len() < 2 || !is_shown(line)).collect(),
    }
}

/// The lines of a report that stands apart from the failing line, from just before the message on.
fn around_message(failure: &Failure) -> Option<Vec<&str>> {
    let first = head(failure.message.as_deref()?.lines().next()?, COMPARED_BYTES);
    let lines: Vec<&str> = failure.report.iter().map(String::as_str).filter(|line| !line.trim().is_empty()).collect();
    let at = lines.iter().position(|line| line.contains(first))?;
    let is_heading = |line: &&str| line.starts_with("___") || line.starts_with("===") || line.starts_with("---");
    let end = lines[at..].iter().position(is_heading).map_or(lines.len(), |length| at + length.max(1));
    Some(lines[at.saturating_sub(LINES_BEFORE)..end].iter().copied().take(EXCERPT_LINES).collect())
}
