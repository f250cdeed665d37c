//! Applies one rule at one row, and gathers what the rows around it add.
//!
//! A block ends at the next row that its own rule's pattern matches, unless that row is nested in it.

use rustc_hash::FxHashMap;

use super::rule_match::{LONGEST_NAME, RuleMatch};
use super::set::Rule;
use super::spec::RuleKind;
use crate::sanitize::head;
use crate::scan::text::closing_lines;
use crate::scan::text::excerpt::Excerpt;
use crate::scan::text::network;
use crate::scan::text::stack::{self, StackFrame};
use crate::scan::text::trace;
use crate::scan::text::window::{REACH, Window};

const LONGEST_TRACEBACK: usize = 200;
/// A heading, a function's name or quoted code may stand between two frames.
const WIDEST_GAP_IN_TRACE: usize = 4;
const NEXT_ROWS: usize = 3;
const LONGEST_NAME_ROWS: usize = 8;
const EXCERPT_BEFORE: usize = 2;
/// A match with no block of its own usually ends a report, such as a traceback.
const LONE_EXCERPT_BEFORE: usize = 6;
const SHORTEST_EXCERPT_AFTER: usize = 6;
const USUAL_EXCERPT_AFTER: usize = 12;
/// A block of up to so many rows is quoted whole.
const SHORT_BLOCK: usize = 16;
/// How far an excerpt stretches to take in the error message and its place.
const LONGEST_EXCERPT: usize = 30;

/// For each rule, how far back its heading has been sought, and the row found.
pub type Headings = FxHashMap<usize, (usize, Option<String>)>;

/// Whether `rule` holds at a row.
pub fn holds(rule: &Rule, window: &Window, at: usize) -> bool {
    let body = window.body(at);
    rule.matches(body)
        && !(rule.spec.remote && network::names_local_host(body))
        && (rule.next.is_none() || next_row(rule, window, at).is_some())
        && rule
            .previous
            .as_ref()
            .is_none_or(|it| row_before(window, at).is_some_and(|row| it.is_match(window.body(row))))
}

/// The rows after `at` that the same task printed.
fn rows_after(window: &Window, at: usize, count: usize) -> impl Iterator<Item = usize> {
    let task = window.layout(at).task;
    window
        .after(at, count)
        .filter(move |&row| task.is_none() || window.layout(row).task.is_none_or(|it| Some(it) == task))
}

fn next_row(rule: &Rule, window: &Window, at: usize) -> Option<usize> {
    let next = rule.next.as_ref()?;
    let rows = rows_after(window, at, 3 * NEXT_ROWS).filter(|&row| !window.body(row).is_empty()).take(NEXT_ROWS);
    let mut rows = rows.map(|row| (row, next.is_match(window.body(row))));
    let (row, is_match) = rows.find(|&(row, is_match)| is_match || rule.pattern.is_match(window.body(row)))?;
    is_match.then_some(row)
}

fn row_before(window: &Window, at: usize) -> Option<usize> {
    let is_same_task = |row| window.layout(row).task == window.layout(at).task;
    window.before(at, 3).rfind(|&row| !window.body(row).is_empty() && is_same_task(row))
}

/// Reads the match of a rule that [`holds`] at the row.
pub fn read(index: usize, rule: &Rule, window: &Window, at: usize, headings: &mut Headings) -> RuleMatch {
    let found = RuleMatch { rule: index, ..RuleMatch::at(window, at) };
    let mut reader = Reader { rule, window, found };
    reader.take(at, rule.pattern.groups_of_match(window.body(at)));
    reader.read_neighbours();
    reader.read_heading(headings);
    let named_at = reader.read_name();
    if let (Some(suite), Some(test)) = (reader.found.suite.take(), &mut reader.found.test) {
        *test = format!("{suite}{}{test}", rule.spec.join.as_deref().unwrap_or("."));
    }
    reader.read_block(named_at);
    let mut found = reader.found;
    if matches!(rule.spec.kind, RuleKind::Test | RuleKind::TestOutput | RuleKind::Error) && !rule.spec.restates {
        found.trace = trace::own_frames(rows_of_trace(rule, window, &found).map(|row| window.body(row)));
    }
    if rule.spec.kind == RuleKind::Test && found.test.is_none() {
        found.test.clone_from(&found.file);
    }
    found
}

/// A block whose message goes on beyond the rows that a rule can see. The rest is taken as it comes.
#[derive(Clone, Copy)]
pub struct OpenBlock {
    pub row: usize,
    pub last_row: usize,
    indentation: u16,
}

impl OpenBlock {
    pub fn of(found: &RuleMatch, window: &Window) -> Option<Self> {
        found.runs_on.then(|| Self {
            row: found.row,
            last_row: found.last_row,
            indentation: window.indentation(found.row),
        })
    }

    /// Whether a row still belongs to it.
    pub fn holds(self, rule: &Rule, window: &Window, at: usize) -> bool {
        let body = window.body(at);
        match rule.spec.indented {
            true => window.indentation(at) > self.indentation,
            false => !rule.pattern.is_match(body) && !rule.until.as_ref().is_some_and(|until| until.is_match(body)),
        }
    }
}

/// Adds a row of an [`OpenBlock`] to the signature.
pub fn read_beyond_reach(rule: &Rule, body: &str, found: &mut RuleMatch) {
    let said = match rule.detail.as_ref().and_then(|detail| detail.groups(body)) {
        Some(groups) => groups.into_iter().find(|(name, _)| *name == "message").map(|(_, text)| text),
        None => Some(body).filter(|_| rule.spec.message_rows > 0 && !stack::is_trace(body)),
    };
    said.into_iter().for_each(|row| found.message.push_unseen(row));
}

/// A match's block, with the stack trace that runs on after it, or the traceback that leads up to it.
fn rows_of_trace(rule: &Rule, window: &Window, found: &RuleMatch) -> impl Iterator<Item = usize> {
    let at = found.row;
    let in_traceback = |&row: &usize| {
        let (body, above) = (window.body(row), window.body(row.saturating_sub(1)));
        stack::is_python_frame(body) || stack::is_python_frame(above) || !body.contains(char::is_alphanumeric)
    };
    let first = window.before(at, LONGEST_TRACEBACK).rev().take_while(in_traceback).last();
    let first = first.filter(|_| found.test.is_none()).unwrap_or(at);
    let mut last = found.last_row;
    for row in rows_after(window, at, REACH).filter(|&row| row > found.last_row && rule.spec.block > 0) {
        if row > last + WIDEST_GAP_IN_TRACE || rule.pattern.is_match(window.body(row)) {
            break;
        }
        last = if trace::is_frame(window.body(row)) { row } else { last };
    }
    (first..=at).chain(rows_after(window, at, last - at))
}

/// Widens a match's excerpt to the rows around the match, from `first_row` at the earliest.
pub fn surround(found: &mut RuleMatch, rule: &Rule, window: &Window, first_row: usize, with_context: bool) {
    let (row, message_row) = (found.row, found.message_at.map(|(row, _)| row));
    let rows = |main: usize, before: usize, after: usize| {
        let is_output = |&row: &usize| !window.marker(row).is_some_and(|marker| marker.ends_output());
        // The reach of the window is counted from the match.
        let last = window.after(row, main - row + after).skip(main - row).take_while(is_output).last().unwrap_or(main);
        window.before(main, before).start.max(first_row).min(main)..last + 1
    };
    let wanted = [
        message_row.map(|row| row + SHORTEST_EXCERPT_AFTER),
        message_row.map(|row| row + USUAL_EXCERPT_AFTER),
        found.place_row,
        Some(found.last_row).filter(|last| last - row <= SHORT_BLOCK),
    ]
    .into_iter()
    .flatten();
    let most = wanted
        .map(|it| it.saturating_sub(row))
        .filter(|&rows| rows <= LONGEST_EXCERPT)
        .fold(USUAL_EXCERPT_AFTER, usize::max);
    let is_lone = found.last_row == row && found.file.is_none() && found.test.is_none();
    let before = match is_lone {
        // Enough to reach back to the test's other mention. What is not needed for that is dropped later.
        _ if rule.spec.restates && found.test.is_some() => LONGEST_EXCERPT / 2,
        _ if rule.spec.kind == RuleKind::TestOutput => LONE_EXCERPT_BEFORE + EXCERPT_BEFORE,
        true if matches!(rule.spec.kind, RuleKind::Guess | RuleKind::Error) => {
            rows_since_file_was_named(window, row).unwrap_or(0).max(LONE_EXCERPT_BEFORE)
        }
        true => LONE_EXCERPT_BEFORE,
        false => EXCERPT_BEFORE,
    };
    let near = rows(row, before, (found.last_row - row).clamp(SHORTEST_EXCERPT_AFTER, most));
    if let Some(far) = message_row.filter(|&far| far >= near.end) {
        let mut excerpt = Excerpt::at(window, far);
        excerpt.widen(window, far, rows(far, LONE_EXCERPT_BEFORE, USUAL_EXCERPT_AFTER), with_context);
        found.far_message = Some(Box::new(excerpt));
    }
    if near.contains(&found.shown_row) {
        found.shown.widen(window, found.shown_row, near, with_context);
    }
}

/// What a step last said about a file often explains an error that names it.
fn rows_since_file_was_named(window: &Window, at: usize) -> Option<usize> {
    let is_file = |word: &&str| {
        word.rsplit_once('.').is_some_and(|(stem, ending)| {
            stem.len() > 2 && (2..=4).contains(&ending.len()) && ending.bytes().all(|b| b.is_ascii_lowercase())
        })
    };
    let name = window.body(at).split([' ', '/', '\'', '"', '`', ':']).rfind(is_file)?;
    window.before(at, LONGEST_EXCERPT / 2).rfind(|&row| window.body(row).contains(name)).map(|row| at - row)
}

struct Reader<'a> {
    rule: &'a Rule,
    window: &'a Window,
    found: RuleMatch,
}

impl Reader<'_> {
    fn take(&mut self, row: usize, groups: Option<Vec<(&str, &str)>>) {
        self.found.take(groups);
        self.note_row(row);
    }

    /// Remembers where the message and the place were first given.
    fn note_row(&mut self, row: usize) {
        let found = &mut self.found;
        if found.message_at.is_none() && !found.message.is_empty() {
            found.message_at = Some((row, self.window.line(row)));
        }
        if found.file_line.is_some() || found.own_frame.is_some() {
            found.place_row.get_or_insert(row);
        }
    }

    fn read_neighbours(&mut self) {
        let (rule, window, at) = (self.rule, self.window, self.found.row);
        let before = rule.previous.as_ref().and_then(|_| row_before(window, at));
        for (pattern, row) in [(&rule.next, next_row(rule, window, at)), (&rule.previous, before)] {
            let (Some(pattern), Some(row)) = (pattern, row) else { continue };
            let was_silent = self.found.message.is_empty() && self.found.test.is_none();
            self.take(row, pattern.groups_of_match(window.body(row)));
            let found = &mut self.found;
            found.last_row = found.last_row.max(row);
            if was_silent && (!found.message.is_empty() || (found.test.is_some() && rule.next.is_some())) {
                (found.shown_row, found.shown) = (row, Excerpt::at(window, row));
            }
        }
    }

    fn read_heading(&mut self, headings: &mut Headings) {
        let (Some(heading), window, at) = (&self.rule.heading, self.window, self.found.row) else { return };
        let (searched, last) = headings.entry(self.found.rule).or_default();
        let mut rows = window.before(at, at.saturating_sub(*searched));
        if let Some(row) = rows.rfind(|&row| heading.is_match(window.body(row))) {
            *last = Some(window.body(row).to_owned());
        }
        *searched = at;
        self.take(at, last.as_ref().and_then(|row| heading.groups(row)));
    }

    /// Returns the row on which the test's name ends.
    fn read_name(&mut self) -> usize {
        let (window, at) = (self.window, self.found.row);
        let Some(end) = self.rule.name_until.as_ref().filter(|end| !end.is_match(window.body(at))) else { return at };
        let Some(last) = window.after(at, LONGEST_NAME_ROWS).find(|&row| end.is_match(window.body(row))) else {
            return at;
        };
        let rest = (at + 1..=last).map(|row| window.body(row));
        let name = self.found.test.as_deref().into_iter().chain(rest).collect::<Vec<_>>().join(" ");
        self.found.test = Some(head(name.trim().trim_end_matches(':'), LONGEST_NAME).to_owned());
        last
    }

    fn read_block(&mut self, named_at: usize) {
        let (rule, window, at) = (self.rule, self.window, self.found.row);
        let mut message_rows = rule.spec.message_rows;
        // Rows that are indented more than this belong to a nested part.
        let mut nested_below = None;
        let mut last_said = at;
        for row in rows_after(window, at, rule.spec.block).filter(|&row| row > named_at) {
            let (body, marker) = (window.body(row), window.marker(row));
            if body.is_empty() && rule.spec.indented {
                continue;
            }
            let is_outside = rule.spec.indented && window.indentation(row) <= window.indentation(at);
            if is_outside || marker.is_some_and(|marker| marker.ends_output()) {
                return;
            }
            let is_next_match = window.candidates(row).any(|it| it == self.found.rule) && rule.pattern.is_match(body);
            let is_end = rule.until.as_ref().is_some_and(|until| until.is_match(body));
            if !rule.spec.indented && (is_end || is_next_match) {
                // A stack trace ends a message, and its first frame may say where the test is.
                let detail = rule.detail.as_ref().filter(|_| is_end && stack::is_trace(body));
                return self.take(row, detail.and_then(|detail| detail.groups(body)));
            }
            self.found.last_row = self.found.last_row.max(row);
            nested_below = nested_below.filter(|&outer| window.indentation(row) > outer);
            if is_end || (is_next_match && !rule.spec.encloses) {
                nested_below.get_or_insert(window.indentation(row));
            }
            if row != self.found.shown_row && marker.is_none() && !body.is_empty() {
                let has_stack = !matches!(rule.spec.kind, RuleKind::Lint | RuleKind::Build);
                let is_quote = has_stack && self.read_frame(row);
                if nested_below.is_none() {
                    let before = self.found.message.size();
                    self.read_row(row, is_quote, &mut message_rows);
                    last_said = if self.found.message.size() > before { row } else { last_said };
                }
            }
        }
        self.found.runs_on = last_said + USUAL_EXCERPT_AFTER >= at + REACH;
    }

    fn read_row(&mut self, row: usize, is_quote: bool, message_rows: &mut usize) {
        let body = self.window.body(row);
        if (stack::is_trailing_frame(body) && !self.found.message.is_empty()) || stack::starts_thread_dump(body) {
            *message_rows = 0;
        }
        if let Some(groups) = self.rule.detail.as_ref().and_then(|detail| detail.groups(body)) {
            let is_nested = groups.iter().any(|(name, _)| *name == "nested") && row == self.found.shown_row + 1;
            if is_nested && closing_lines::gives_a_reason(body) {
                (self.found.shown_row, self.found.shown) = (row, Excerpt::at(self.window, row));
            }
            self.found.take(Some(groups));
        } else if *message_rows > 0 && !is_quote && !stack::is_trace(body) {
            *message_rows -= 1;
            self.found.message.push(body);
        }
        self.note_row(row);
    }

    /// Notes the place that a row of a stack trace gives. Returns whether the row quotes the code at a frame.
    fn read_frame(&mut self, row: usize) -> bool {
        let (window, found) = (self.window, &mut self.found);
        let (body, above) = (window.body(row), window.body(row - 1));
        let quote = |code| Some(head(code, LONGEST_NAME).to_owned());
        if stack::is_python_frame(above) && window.indentation(row) > window.indentation(row - 1) {
            if StackFrame::own(above).is_some() {
                found.source = quote(body);
            }
            return true;
        }
        found.source = found.source.take().or_else(|| quote(stack::marked_source(body)?));
        // Python lists the innermost frame last, but first in the report of a crash.
        let is_innermost = stack::is_python_frame(body) && body.contains(", in ");
        let is_wanted = found.own_frame.is_none() || (found.test_frame.is_none() && found.test.is_some());
        let may_be_frame = stack::may_be_frame(body);
        if let Some(frame) = ((is_wanted || is_innermost) && may_be_frame).then(|| StackFrame::own(body)).flatten() {
            if found.test_frame.is_none() && found.test.as_deref().is_some_and(|test| frame.is_in(test)) {
                found.test_frame = Some(frame.clone());
            }
            if is_innermost || found.own_frame.is_none() {
                found.own_frame = Some(frame);
            }
        }
        false
    }
}
