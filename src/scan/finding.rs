//! Applies one rule at one row, and gathers what the rows around it add.
//!
//! A block ends at the next row that its own rule's pattern matches, so no rule reads a row twice.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::network;
use super::rule::RuleKind;
use super::ruleset::Rule;
use super::window::Window;
use crate::sanitize::head;

const NEXT_ROWS: usize = 3;
const LONGEST_NAME_ROWS: usize = 8;
const MESSAGE_ROWS: usize = 8;
const LONGEST_MESSAGE_ROW: usize = 600;
const LONGEST_NAME: usize = 600;
pub const LONGEST_TEXT: usize = 1000;
const EXCERPT_BEFORE: usize = 2;
/// A match with no block of its own is usually the end of a story, such as a traceback.
const LONE_EXCERPT_BEFORE: usize = 6;
const EXCERPT_AFTER: Range<usize> = 6..12;
/// How far an excerpt stretches to take in the error message.
const LONGEST_EXCERPT: usize = 30;
const LONGEST_PARAGRAPH: usize = 6;

/// One match of a rule. Several may turn out to be one failure.
#[derive(Clone, Default)]
pub struct Finding {
    pub rule: usize,
    pub row: usize,
    /// The row before or after, if that is the one that says what failed.
    pub shown_row: usize,
    /// The last row of its block.
    pub last_row: usize,
    /// The first row of its block that a `detail` took for the error message.
    pub message_row: Option<usize>,
    /// How many ordinary rows its step had printed by then.
    pub progress: usize,
    /// Actions marked the row as an error.
    pub flagged: bool,
    pub line: u64,
    pub excerpt: [u64; 2],
    pub text: String,
    /// Lines, each ended by a line feed: most findings are dropped, and one text is cheaper than many.
    pub context: String,
    pub test: Option<String>,
    pub suite: Option<String>,
    /// The package that a test is in, where the runner names it only after its tests.
    pub scope: Option<String>,
    pub file: Option<String>,
    pub file_line: Option<u32>,
    pub file_column: Option<u32>,
    pub message: Vec<String>,
    /// The tool's own count of failed tests, and of errors of any kind.
    pub tests: usize,
    pub count: usize,
    /// The runner says that the test passed in the end.
    pub flaky: bool,
    /// The runner says that it ran the test again.
    pub retried: bool,
}

/// For each rule, how far back its heading has been sought, and the row found.
pub type Headings = FxHashMap<usize, (usize, Option<String>)>;

/// Whether `rule` holds at a row.
pub fn holds(rule: &Rule, window: &Window, at: usize) -> bool {
    let body = window.body(at);
    rule.matches(body)
        && !(rule.spec.remote && network::names_local_host(body))
        && (rule.next.is_none() || next_row(rule, window, at).is_some())
        && (rule.previous.is_none() || previous_row(rule, window, at).is_some())
}

fn next_row(rule: &Rule, window: &Window, at: usize) -> Option<usize> {
    let next = rule.next.as_ref()?;
    let rows = window.after(at, 3 * NEXT_ROWS).filter(|&row| !window.body(row).is_empty()).take(NEXT_ROWS);
    let mut rows = rows.map(|row| (row, next.is_match(window.body(row))));
    let (row, is_match) = rows.find(|&(row, is_match)| is_match || rule.pattern.is_match(window.body(row)))?;
    is_match.then_some(row)
}

fn previous_row(rule: &Rule, window: &Window, at: usize) -> Option<usize> {
    let row = window.before(at, 3).rfind(|&row| !window.body(row).is_empty())?;
    rule.previous.as_ref()?.is_match(window.body(row)).then_some(row)
}

/// Whether a row is a stack frame, quoted source or a ruler: part of an error's report but not of its message.
#[inline]
pub fn is_trace(body: &str) -> bool {
    let after_number = || body.trim_start_matches(['>', ' ']).trim_start_matches(|c: char| c.is_ascii_digit());
    // Most rows start with a word, and one test spares them a jump that the processor cannot foresee.
    if let [first, second, ..] = *body.as_bytes()
        && first.is_ascii_alphabetic() & ([first, second] != *b"at") & (first | 0x20 != b'f')
    {
        return false;
    }
    match body.as_bytes() {
        [b'a', b't', b' ', ..] | [b'#', b' ' | b'0'..=b'9', ..] | [b'.', b'.', b'.', b' ', ..] => true,
        [b'F' | b'f', ..] => body.starts_with("File \"") || body.starts_with("from /"),
        [b'0'..=b'9' | b'>' | b'|', ..] => after_number().trim_ascii_start().starts_with(['|', '│', '▕']),
        [first, ..] if first.is_ascii_alphabetic() => false,
        _ => body.starts_with('❯') || !body.bytes().any(|b| b.is_ascii_alphanumeric()),
    }
}

/// Where the message that ends `rows` begins: a run of a traced script's `echo` commands, or a short paragraph of prose.
pub fn start_of_last_words(window: &Window, rows: Range<usize>) -> usize {
    let last = rows.end - 1;
    let is_echoed = |row: &usize| *row > rows.start && window.body(row - 1).starts_with("+ echo ");
    let echoed = rows.clone().rev().step_by(2).take_while(is_echoed).filter(|&row| !is_trace(window.body(row))).last();
    let paragraph = || {
        let first = rows.clone().rev().take(LONGEST_PARAGRAPH + 1).find(|&row| window.body(row).is_empty())? + 1;
        let is_prose = |row| window.body(row).starts_with(char::is_alphabetic) && window.marker(row).is_none();
        (window.body(last).ends_with('.') && (first..=last).all(is_prose)).then_some(first)
    };
    echoed.or_else(paragraph).unwrap_or(last)
}

impl Finding {
    /// Reads the match of a rule that [`holds`] at the row, without its context.
    pub fn read(index: usize, rule: &Rule, window: &Window, at: usize, headings: &mut Headings) -> Self {
        let mut finding = Self { rule: index, ..Self::at(window, at) };
        finding.take(rule.pattern.groups_of_match(window.body(at)));
        for (pattern, row) in
            [(&rule.next, next_row(rule, window, at)), (&rule.previous, previous_row(rule, window, at))]
        {
            if let (Some(pattern), Some(row)) = (pattern, row) {
                let was_silent = finding.message.is_empty() && finding.test.is_none();
                finding.take(pattern.groups_of_match(window.body(row)));
                finding.last_row = finding.last_row.max(row);
                if was_silent && (!finding.message.is_empty() || (finding.test.is_some() && rule.next.is_some())) {
                    let Self { line, text, .. } = Self::at(window, row);
                    (finding.shown_row, finding.line, finding.text) = (row, line, text);
                }
            }
        }
        if let Some(heading) = &rule.heading {
            let (searched, found) = headings.entry(index).or_default();
            let mut rows = window.before(at, at.saturating_sub(*searched));
            if let Some(row) = rows.rfind(|&row| heading.is_match(window.body(row))) {
                *found = Some(window.body(row).to_owned());
            }
            *searched = at;
            finding.take(found.as_ref().and_then(|row| heading.groups(row)));
        }
        let named_at = finding.read_name(rule, window);
        finding.read_block(rule, window, named_at);
        if let (Some(suite), Some(test)) = (finding.suite.take(), &mut finding.test) {
            *test = format!("{suite}{}{test}", rule.spec.join.as_deref().unwrap_or("."));
        }
        if rule.spec.kind == RuleKind::Test && finding.test.is_none() {
            finding.test.clone_from(&finding.file);
        }
        finding
    }

    /// A row as it stands, by no rule.
    pub fn at(window: &Window, at: usize) -> Self {
        let (line, text) = (window.line(at), head(window.body(at), LONGEST_TEXT).to_owned());
        Self {
            row: at,
            shown_row: at,
            last_row: at,
            flagged: window.frame(at).flagged,
            line,
            excerpt: [line; 2],
            text,
            ..Self::default()
        }
    }

    /// Widens the excerpt to the rows around the match, from `first_row` at the earliest.
    pub fn surround(&mut self, window: &Window, first_row: usize, with_context: bool) {
        let to_message = self.message_row.map(|row| row - self.row + EXCERPT_AFTER.start);
        let most = to_message.filter(|&rows| rows <= LONGEST_EXCERPT).unwrap_or(0).max(EXCERPT_AFTER.end);
        let after = (self.last_row - self.row).clamp(EXCERPT_AFTER.start, most);
        let is_output = |&row: &usize| !window.marker(row).is_some_and(|marker| marker.ends_output());
        let last = window.after(self.row, after).take_while(is_output).last().unwrap_or(self.row);
        let is_lone = self.last_row == self.row && self.file.is_none() && self.test.is_none();
        let first = window
            .before(self.row, if is_lone { LONE_EXCERPT_BEFORE } else { EXCERPT_BEFORE })
            .start
            .max(first_row)
            .min(self.row);
        self.show(window, first..last + 1, with_context);
    }

    /// This finding with its excerpt begun where that of `report` begins, if the two meet and that holds a message.
    pub fn joined_to(&self, report: &Self) -> Option<Self> {
        let earlier = usize::try_from(self.excerpt[0].checked_sub(report.excerpt[0])?).ok()?;
        let lines: Vec<_> = report.context.split_inclusive('\n').take(earlier).collect();
        (report.message_row.is_some() && earlier > 0 && lines.len() == earlier && !self.context.is_empty()).then(|| {
            Self {
                excerpt: [report.excerpt[0], self.excerpt[1]],
                context: lines.concat() + &self.context,
                ..self.clone()
            }
        })
    }

    pub fn show(&mut self, window: &Window, rows: Range<usize>, with_context: bool) {
        self.excerpt = [window.line(rows.start), window.line(rows.end - 1)];
        if !rows.contains(&self.shown_row) {
            self.excerpt = [self.line; 2];
        } else if with_context {
            self.context = window.context(rows, self.shown_row);
        }
    }

    /// Returns the row on which the test's name ends.
    fn read_name(&mut self, rule: &Rule, window: &Window) -> usize {
        let Some(end) = rule.name_until.as_ref().filter(|end| !end.is_match(window.body(self.row))) else {
            return self.row;
        };
        let Some(last) = window.after(self.row, LONGEST_NAME_ROWS).find(|&row| end.is_match(window.body(row))) else {
            return self.row;
        };
        let rest = (self.row + 1..=last).map(|row| window.body(row));
        let name = self.test.as_deref().into_iter().chain(rest).collect::<Vec<_>>().join(" ");
        self.test = Some(head(name.trim().trim_end_matches(':'), LONGEST_NAME).to_owned());
        last
    }

    fn read_block(&mut self, rule: &Rule, window: &Window, named_at: usize) {
        let mut message_rows = rule.spec.message_rows;
        for row in window.after(self.row, rule.spec.block).skip(named_at - self.row) {
            let (body, marker) = (window.body(row), window.marker(row));
            let is_next_match =
                || window.candidates(row).any(|index| index == self.rule) && rule.pattern.is_match(body);
            if marker.is_some_and(|marker| marker.ends_output()) || is_next_match() {
                break;
            }
            if rule.until.as_ref().is_some_and(|until| until.is_match(body)) {
                // A stack trace ends a message, and its first frame may say where the test is.
                let groups = rule.detail.as_ref().filter(|_| is_trace(body)).and_then(|detail| detail.groups(body));
                return self.take(groups);
            }
            self.last_row = self.last_row.max(row);
            if row == self.shown_row {
                continue;
            }
            if let Some(groups) = rule.detail.as_ref().and_then(|detail| detail.groups(body)) {
                if groups.iter().any(|(name, _)| *name == "message") {
                    self.message_row.get_or_insert(row);
                }
                self.take(Some(groups));
            } else if message_rows > 0 && marker.is_none() && !is_trace(body) {
                message_rows -= 1;
                self.say(body);
            }
        }
    }

    /// The first value of a group stands; messages and counts add up.
    fn take(&mut self, groups: Option<Vec<(&str, &str)>>) {
        for (name, value) in groups.into_iter().flatten() {
            let value = value.trim();
            let text = || (!value.is_empty()).then(|| head(value, LONGEST_NAME).to_owned());
            match name {
                "test" => self.test = self.test.take().or_else(text),
                "suite" => self.suite = self.suite.take().or_else(text),
                "scope" => self.scope = text(),
                "file" => self.file = self.file.take().or_else(|| Some(text()?.replace('\\', "/"))),
                "line" => self.file_line = self.file_line.or(value.parse().ok()),
                "column" => self.file_column = self.file_column.or(value.parse().ok()),
                "message" if !value.is_empty() => self.say(value),
                "tests" => self.tests = self.tests.saturating_add(value.parse().unwrap_or(0)),
                "count" => self.count = self.count.saturating_add(value.parse().unwrap_or(0)),
                "flaky" => self.flaky = true,
                "retried" => self.retried = true,
                _ => {}
            }
        }
    }

    /// Of a long message the last rows stay too: a chain of exceptions ends with the one that was raised.
    fn say(&mut self, row: &str) {
        if self.message.len() == MESSAGE_ROWS {
            self.message.remove(MESSAGE_ROWS - 2);
        }
        self.message.push(head(row, LONGEST_MESSAGE_ROW).to_owned());
    }
}
