//! The stretch of a log that is in memory: cleaned rows, each with the rules that could match it.
//!
//! A row is visited once [`REACH`] rows after it have been read, and as many before it are still held. Nothing may
//! look further than that, or the result would depend on where the window happens to start.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use super::clean::{head, printable_rows};
use super::frame::{Columns, Frame, Marker};
use super::prefilter::{Candidates, Prefilter};
use super::secrets::{self, Masker};

/// How many rows a rule can see before and after its match.
pub const REACH: usize = 300;
const BATCH: usize = 2400;
/// A log that reaches this many rows gets room for a whole window at once.
const SMALL_LOG: usize = 64;
const TYPICAL_ROW: usize = 128;
const COLUMNS_SHOW_BY: u64 = 30;
const LONGEST_CONTEXT_LINE: usize = 300;

struct Row {
    text: Range<usize>,
    frame: Frame,
    line: u64,
    rules: Range<usize>,
}

/// Rows are numbered from the start of the log.
#[derive(Default)]
pub struct Window {
    text: String,
    rules: Vec<u32>,
    rows: Vec<Row>,
    dropped_rows: usize,
    dropped_text: usize,
    dropped_rules: usize,
}

impl Window {
    /// Calls `visit` for each row of `log` in turn. The prefilter's first patterns must be those of secrets.
    pub fn slide(log: &mut dyn Read, prefilter: &Prefilter, mut visit: impl FnMut(&Self, usize)) -> io::Result<Self> {
        let mut window = Self::default();
        let (mut masker, mut candidates) = (Masker::default(), Candidates::default());
        let (mut visited, mut columns) = (0, Columns::Unknown);
        let secret_count = secrets::PATTERNS.len() as u32;
        printable_rows(log, |row, line| {
            let mut frame = Frame::of(row, columns);
            let mut found =
                prefilter.search(&row[frame.stamp.into()..], (frame.body - frame.stamp).into(), &mut candidates);
            let row = masker.mask_with(row, &found[..found.iter().take_while(|&&index| index < secret_count).count()]);
            if let Cow::Owned(masked) = &row {
                frame = Frame::of(masked, columns);
                found = prefilter.search(masked, frame.body.into(), &mut candidates);
            }
            if columns == Columns::Unknown && (frame.columns || line > COLUMNS_SHOW_BY) {
                columns = if frame.columns { Columns::Present } else { Columns::Absent };
            }
            window.push(&row, frame, line, found.iter().filter_map(|index| index.checked_sub(secret_count)));
            if window.rows.len() == BATCH + 2 * REACH {
                let ready = window.end() - REACH;
                (visited..ready).for_each(|at| visit(&window, at));
                visited = ready;
                window.drop_first(BATCH);
            }
            Ok(())
        })?;
        (visited..window.end()).for_each(|at| visit(&window, at));
        Ok(window)
    }

    #[inline]
    fn push(&mut self, row: &str, frame: Frame, line: u64, rules: impl Iterator<Item = u32>) {
        let (text_start, rules_start) = (self.dropped_text + self.text.len(), self.dropped_rules + self.rules.len());
        if self.rows.len() == SMALL_LOG {
            self.rows.reserve(BATCH + 2 * REACH);
            self.text.reserve((BATCH + 2 * REACH) * TYPICAL_ROW);
        }
        self.text.push_str(row);
        rules.for_each(|rule| self.rules.push(rule));
        let rules = rules_start..self.dropped_rules + self.rules.len();
        self.rows.push(Row { text: text_start..text_start + row.len(), frame, line, rules });
    }

    fn drop_first(&mut self, count: usize) {
        let (text, rules) = (self.rows[count].text.start, self.rows[count].rules.start);
        self.text.drain(..text - self.dropped_text);
        self.rules.drain(..rules - self.dropped_rules);
        self.rows.drain(..count);
        (self.dropped_text, self.dropped_rules) = (text, rules);
        self.dropped_rows += count;
    }

    #[inline]
    fn row(&self, at: usize) -> &Row {
        &self.rows[at - self.dropped_rows]
    }

    /// One past the last row read.
    pub fn end(&self) -> usize {
        self.dropped_rows + self.rows.len()
    }

    /// Up to `count` rows before `at`.
    pub fn before(&self, at: usize, count: usize) -> Range<usize> {
        at.saturating_sub(count.min(REACH))..at
    }

    /// Up to `count` rows after `at`.
    pub fn after(&self, at: usize, count: usize) -> Range<usize> {
        at + 1..(at + 1 + count.min(REACH)).min(self.end())
    }

    #[inline]
    pub fn whole(&self, at: usize) -> &str {
        let text = &self.row(at).text;
        &self.text[text.start - self.dropped_text..text.end - self.dropped_text]
    }

    /// The row as a rule sees it.
    #[inline]
    pub fn body(&self, at: usize) -> &str {
        let Row { text, frame, .. } = self.row(at);
        &self.text[text.start + usize::from(frame.body) - self.dropped_text..text.end - self.dropped_text]
    }

    #[inline]
    pub fn frame(&self, at: usize) -> Frame {
        self.row(at).frame
    }

    #[inline]
    pub fn marker(&self, at: usize) -> Option<Marker<'_>> {
        Marker::of(self.body(at), self.row(at).frame.flagged)
    }

    pub fn line(&self, at: usize) -> u64 {
        self.row(at).line
    }

    /// Whether a row is another frame of a progress display: on the line of the row before, and starting like it.
    #[inline]
    pub fn is_redraw(&self, at: usize) -> bool {
        at > 0 && self.line(at - 1) == self.line(at) && head(self.body(at - 1), 4) == head(self.body(at), 4)
    }

    /// The indexes of the rules that could match, in the order in which to try them.
    #[inline]
    pub fn candidates(&self, at: usize) -> impl Iterator<Item = usize> {
        let rules = &self.row(at).rules;
        self.rules[rules.start - self.dropped_rules..rules.end - self.dropped_rules].iter().map(|&rule| rule as usize)
    }

    /// One text for each line of `rows`: the row `main` for its own line, else what a terminal would be left showing.
    pub fn context(&self, rows: Range<usize>, main: usize) -> Vec<String> {
        let is_last_of_line = |at: usize| at + 1 == rows.end || self.line(at + 1) != self.line(at);
        let shown =
            rows.clone().filter(|&at| if self.line(at) == self.line(main) { at == main } else { is_last_of_line(at) });
        shown.map(|at| head(&self.whole(at)[self.frame(at).output.into()..], LONGEST_CONTEXT_LINE).to_owned()).collect()
    }
}
