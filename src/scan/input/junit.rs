//! Reads JUnit XML, in the dialects of the common runners, as a stream.
//!
//! A report that breaks off after some failures gives those, marked incomplete; one that breaks before is an error.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::model::{Failure, FailureKind, Scan};
use crate::pattern::Pattern;
use crate::sanitize;
use crate::sanitize::{clean_text, head};
use crate::scan::failures::{describe, topics};
use crate::scan::rules::MOST_FAILURES;
use crate::scan::rules::rule_match::RuleMatch;
use crate::scan::rules::set::{self, RuleSet};
use crate::scan::scanner::Scanner;
use crate::scan::text::excerpt::{Excerpt, LONGEST_TEXT};
use crate::scan::text::message::Message;
use crate::scan::text::stack::{self, StackFrame};
use crate::scan::text::trace;

/// The parser holds one tag or text at a time, and so much at most.
const LARGEST_NODE: usize = 32 << 20;
const DEEPEST_NESTING: usize = 100;
const KEPT_OF_A_TEXT: usize = 16 * 1024;
const MOST_MESSAGES: usize = 20;
const CONTEXT_ROWS: usize = 12;

static OPENING: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(r"(?s)^\s*(?:(?:<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)\s*)*<(?:\w+:)?testsuites?[\s>/]")
});

/// Whether a file that starts with these bytes is a report.
pub fn is_report(mut start: &[u8]) -> bool {
    let mut text = Vec::new();
    start.iter().take(256).any(|&byte| byte == b'<')
        && sanitize::decoded(&mut start).read_to_end(&mut text).is_ok()
        && OPENING.is_match(&String::from_utf8_lossy(&text))
}

#[derive(Default)]
struct Case {
    test: String,
    file: Option<String>,
    file_line: Option<u32>,
    /// The line of the report that says what went wrong.
    line: u64,
    failed: bool,
    flaky: bool,
    skipped: bool,
    messages: Vec<String>,
    error_type: Option<String>,
    text: String,
    dropped: Message,
    /// The depth of the element whose text is the error's.
    reading: Option<usize>,
}

#[derive(Default)]
struct Report {
    scan: Scan,
    case: Option<Case>,
    depth: usize,
    has_suite: bool,
    suite_file: Option<String>,
    declared: usize,
    found: usize,
}

impl Scanner {
    /// Reads one JUnit XML report.
    pub fn scan_junit(&self, mut report: impl Read) -> Result<Scan> {
        scan(&self.rules, &mut report)
    }
}

fn scan(rules: &RuleSet, input: &mut dyn Read) -> Result<Scan> {
    // Runners copy any bytes that a test printed into the report, so those that are not UTF-8 are replaced.
    let input = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(input);
    let mut reader = Reader::from_reader(Counted { input: BufReader::new(input), line: 1, node_size: 0 });
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    let (mut report, mut buffer) = (Report::default(), Vec::new());
    let fault = loop {
        buffer.clear();
        reader.get_mut().node_size = 0;
        let line = reader.get_ref().line;
        match reader.read_event_into(&mut buffer) {
            Ok(Event::Start(_)) if report.depth == DEEPEST_NESTING => {
                break Some("elements nest too deeply".to_owned());
            }
            Ok(Event::Start(element)) => report.open(&element, line),
            Ok(Event::End(element)) => report.close(element.local_name().as_ref(), rules),
            Ok(Event::Text(text)) => report.read(&text),
            Ok(Event::CData(text)) => report.read(&text),
            Ok(Event::GeneralRef(name)) => report.read(&unescaped(&format!("&{};", &*name))),
            Ok(Event::Eof) => break (report.depth > 0).then(|| "the report ends early".to_owned()),
            Ok(_) => {}
            Err(error) => break Some(clean_text(&error.to_string())),
        }
    };
    let mut scan = report.scan;
    match fault {
        Some(fault) if scan.failures.is_empty() => Err(anyhow!("line {}: {fault}", reader.get_ref().line)),
        None if !report.has_suite => bail!("not a JUnit report: it has no <testsuite> element"),
        _ => {
            scan.incomplete |= fault.is_some() || report.declared > report.found;
            scan.tidy();
            Ok(scan)
        }
    }
}

/// Each reference on its own, so that one that XML forbids, such as `&#0;`, spoils no other.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once(';').unwrap_or_default();
        match quick_xml::escape::unescape(&format!("&{name};")) {
            Ok(character) => plain.extend([&*character, rest]),
            Err(_) if name.starts_with('#') => plain.push_str(rest),
            Err(_) => plain.extend(["&", piece]),
        }
    }
    plain
}

/// In XML a carriage return ends a line.
fn cleaned(text: &str) -> String {
    clean_text(&text.trim().replace("\r\n", "\n").replace('\r', "\n"))
}

fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    let found = element.attributes().with_checks(false).flatten().find(|attribute| attribute.key.as_ref() == name)?;
    Some(cleaned(head(&unescaped(&found.value), KEPT_OF_A_TEXT))).filter(|value| !value.is_empty())
}

impl Report {
    fn open(&mut self, element: &BytesStart, line: u64) {
        self.depth += 1;
        let number = |name| attribute(element, name).and_then(|value| value.parse::<u32>().ok());
        match (element.local_name().as_ref(), &mut self.case) {
            ("testsuite" | "testsuites", _) => {
                self.has_suite = true;
                self.suite_file = attribute(element, "file").or_else(|| attribute(element, "filepath"));
                let declared = ["failures", "errors"].into_iter().filter_map(number).map(|count| count as usize).sum();
                self.declared = self.declared.max(declared);
            }
            ("testcase", _) => {
                let name = attribute(element, "name").unwrap_or_default();
                let test = match attribute(element, "classname") {
                    Some(class) if name.is_empty() => class,
                    Some(class) if !name.starts_with(&class) => format!("{class}.{name}"),
                    _ => name,
                };
                let file = attribute(element, "file").or_else(|| self.suite_file.clone());
                self.case = Some(Case {
                    test: head(&test, LONGEST_TEXT).replace('\n', " "),
                    file: file.map(|file| head(&file, LONGEST_TEXT).replace('\\', "/")),
                    file_line: number("line"),
                    ..Case::default()
                });
            }
            (name @ ("failure" | "error" | "flakyFailure" | "flakyError"), Some(case)) => {
                let is_flaky = name.starts_with("flaky");
                self.found += usize::from(!is_flaky);
                if !case.failed && !case.flaky {
                    case.line = line;
                }
                case.failed |= !is_flaky;
                case.flaky |= is_flaky;
                case.reading = Some(self.depth);
                case.error_type = case.error_type.take().or_else(|| attribute(element, "type"));
                if case.messages.len() < MOST_MESSAGES {
                    case.messages.extend(attribute(element, "message"));
                }
            }
            ("skipped", Some(case)) => case.skipped = true,
            ("system-out" | "system-err", Some(case)) => case.reading = None,
            _ => {}
        }
    }

    fn read(&mut self, text: &str) {
        if let Some(case) = self.case.as_mut().filter(|case| case.reading.is_some()) {
            let kept = head(text, KEPT_OF_A_TEXT.saturating_sub(case.text.len()));
            case.text.push_str(kept);
            // Of a long diff the changed rows count, however far down.
            let dropped = text[kept.len()..].lines().map(str::trim).filter(|row| row.starts_with(['+', '-']));
            dropped.for_each(|row| case.dropped.push_unseen(row));
        }
    }

    fn close(&mut self, name: &str, rules: &RuleSet) {
        if let Some(case) = self.case.as_mut().filter(|case| case.reading == Some(self.depth)) {
            case.reading = None;
            case.text.push_str(head("\n", KEPT_OF_A_TEXT.saturating_sub(case.text.len())));
        }
        self.depth = self.depth.saturating_sub(1);
        let Some(case) = self.case.take_if(|_| name == "testcase") else { return };
        if !case.failed && !case.flaky {
            // Namesakes are common, so only the same file and line show that this is another attempt.
            let is_same = |it: &mut Failure| {
                it.test.as_ref() == Some(&case.test) && it.file == case.file && it.file_line == case.file_line
            };
            while let Some(attempt) =
                self.scan.failures.pop_if(|it| case.file_line.is_some() && !case.skipped && is_same(it))
            {
                self.scan.flakes.extend((self.scan.flakes.len() < MOST_FAILURES).then_some(attempt));
            }
            return;
        }
        let list = if case.failed { &mut self.scan.failures } else { &mut self.scan.flakes };
        if list.len() < MOST_FAILURES {
            list.push(case.into_failure(rules));
        } else {
            self.scan.incomplete |= case.failed;
        }
    }
}

impl Case {
    fn into_failure(self, rules: &RuleSet) -> Failure {
        let (text, stated) = (cleaned(&self.text), self.messages.join("\n"));
        let mut found =
            RuleMatch { file: self.file, file_line: self.file_line, message: self.dropped, ..RuleMatch::default() };
        let rows = |text| str::lines(text).map(str::trim);
        rows(&stated).filter(|row| !stack::is_trace(row)).for_each(|row| found.message.push(row));
        // Some runners put only "Failed" or the place of a panic in the attribute, and some only the first row of a diff.
        let is_terse = rows(&stated).all(|row| row.split(' ').count() < 3 || row.contains("panicked at"));
        let report = rows(&text).take_while(|row| !stack::is_trailing_frame(row) && !stack::starts_thread_dump(row));
        let is_message = |row: &&str| !stack::is_trace(row) && (is_terse || row.starts_with(['+', '-']));
        report.filter(is_message).for_each(|row| found.message.push(row));
        found.own_frame = rows(&text).filter(|row| stack::is_trace(row)).find_map(StackFrame::own);
        found.trace = trace::own_frames(rows(&text));

        let message: Vec<_> = found.message.rows().collect();
        let summary = message.first().map_or_else(|| self.test.clone(), |first| format!("{}: {first}", self.test));
        let excuse = set::excuse_for(rules, &summary, &message, None);
        let context: Vec<_> = text.lines().take(CONTEXT_ROWS).map(|row| head(row, 300).to_owned()).collect();
        let lines = [self.line, self.line + context.len().saturating_sub(1) as u64];
        found.shown =
            Excerpt { line: self.line, text: head(&summary, LONGEST_TEXT).to_owned(), lines, context: String::new() };
        found.test = Some(self.test);
        let failure = describe::alone(&found);
        let mut failure = Failure {
            kind: excuse.map_or(FailureKind::Test, |rule| rule.spec.kind.failure_kind()),
            rule: excuse.map_or("junit", |rule| &rule.spec.id).to_owned(),
            error_type: self.error_type.map(|name| head(&name, LONGEST_TEXT).to_owned()).or(failure.error_type),
            context,
            ..failure
        };
        topics::mark(&mut failure);
        failure
    }
}

/// Counts the lines that the parser has consumed, and refuses a node that would fill the memory.
struct Counted<R> {
    input: BufReader<R>,
    line: u64,
    node_size: usize,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl<R: Read> BufRead for Counted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.node_size > LARGEST_NODE {
            return Err(io::Error::other(format!("a tag or text is larger than {} MiB", LARGEST_NODE >> 20)));
        }
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.input.buffer()[..count]).count() as u64;
        self.node_size += count;
        self.input.consume(count);
    }
}
