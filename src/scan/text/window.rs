//! The stretch of a log that is in memory: cleaned rows, each with the rules that could match it.
//!
//! A row is visited once [`REACH`] rows after it have been read, and as many before it are still held. Nothing may
//! look further than that, or the result would depend on where the window happens to start.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::ops::Range;

use super::dialect::{self, Dialect, LOOKAHEAD, Line, Marker};
use super::labels::{LOOKBACK, Label, LabelStanding, RowLabels};
use super::layout::{self, Layout, Layouts};
use crate::model::Time;
use crate::pattern::{Candidates, Prefilter};
use crate::sanitize::secrets::{self, Masker};
use crate::sanitize::{head, printable_rows};

/// How many rows a rule can see before and after its match.
pub const REACH: usize = 300;
/// A dialect looks on from the last row in reach.
const MARGIN: usize = REACH + LOOKAHEAD;
const BATCH: usize = 1500;
const MATCHED_AT_ONCE: usize = 60;
/// A log that reaches this many rows gets room for a whole window at once.
const SMALL_LOG: usize = 64;
const TYPICAL_ROW: usize = 128;
const LONGEST_CONTEXT_LINE: usize = 300;

struct Row {
    /// Where its text is, counted from the start of the log's.
    start: usize,
    length: u16,
    layout: Layout,
    line: u64,
    /// Its place among the rows that have hits, counted from the start of the log.
    hits: Option<NonZeroUsize>,
}

/// The patterns that could match a row.
struct Hits {
    row: usize,
    /// Those of secrets, and after them those of rules.
    patterns: Range<usize>,
    first_rule: usize,
    /// Most rows are never read, so one is masked only when it is. Nothing if it holds no secret after all.
    masked: OnceCell<Option<String>>,
}

/// Rows are numbered from the start of the log.
#[derive(Default)]
pub struct Window {
    /// The rows without their timestamps, each ended by a line feed.
    text: String,
    patterns: Vec<u32>,
    hits: Vec<Hits>,
    rows: Vec<Row>,
    /// When the CI system wrote its own notices.
    times: VecDeque<(usize, Time)>,
    dropped_rows: usize,
    dropped_text: usize,
    dropped_patterns: usize,
    dropped_hits: usize,
    /// The log's dialect, and the row from which it is known.
    dialect: Option<(&'static Dialect, usize)>,
}

/// Finds the patterns that could match each row, many rows at a time.
struct Matcher<'a> {
    prefilter: &'a Prefilter,
    masker: Masker,
    candidates: Candidates,
    found: Vec<u32>,
    /// The first row still to do.
    next_row: usize,
}

impl Matcher<'_> {
    #[inline(never)]
    fn advance(&mut self, window: &mut Window, end: usize) {
        let first_row = std::mem::replace(&mut self.next_row, end);
        let rows = &window.rows[first_row - window.dropped_rows..end - window.dropped_rows];
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return };
        let start = first.start;
        let stretch = &window.text[start - window.dropped_text..=last.end() - window.dropped_text];
        let bodies = rows.iter().map(|row| row.start + usize::from(row.layout.body) - start);
        let mut hits = self.prefilter.search(stretch, bodies, &mut self.candidates);
        let found = &mut self.found;
        for at in first_row..end {
            let row = window.row(at);
            let count = hits.iter().take_while(|hit| start + hit.at <= row.end()).count();
            if count == 0 && !self.masker.expects_secret() {
                continue;
            }
            let is_before_body = count > 0 && start + hits[0].at + 1 < row.start + usize::from(row.layout.body);
            self.prefilter.list_patterns(&hits[..count], found);
            hits = &hits[count..];
            let (text, secrets) = (window.unmasked(row), &found[..secrets_among(found)]);
            if is_before_body || self.masker.is_urgent(text, secrets) {
                if let Cow::Owned(masked) = self.masker.mask_with(text, secrets) {
                    let body = window.replace(at, &masked);
                    *found =
                        self.prefilter.search_row(window.unmasked(window.row(at)), body, &mut Candidates::default());
                }
                found.drain(..secrets_among(found));
            }
            window.note_hits(at, found);
        }
    }
}

/// How many of these patterns, which are in order, are those of secrets.
fn secrets_among(patterns: &[u32]) -> usize {
    patterns.iter().take_while(|&&index| (index as usize) < secrets::COUNT).count()
}

impl Row {
    fn end(&self) -> usize {
        self.start + usize::from(self.length)
    }
}

impl Window {
    /// Calls `visit` for each row of `log` in turn. The prefilter's first patterns must be those of secrets.
    pub fn slide(log: &mut dyn Read, prefilter: &Prefilter, mut visit: impl FnMut(&Self, usize)) -> io::Result<Self> {
        let mut window = Self::default();
        let (masker, candidates) = Default::default();
        let mut matcher = Matcher { prefilter, masker, candidates, found: Vec::new(), next_row: 0 };
        let (mut visited, mut layouts, mut labels) = (0, Layouts::default(), RowLabels::default());
        printable_rows(log, |row, line| {
            let (whole, (row, layout)) = (row, layouts.next(row, line));
            if row.starts_with("##[")
                && let Ok(time) = whole[..whole.len() - row.len()].trim_end().parse()
            {
                window.times.push_back((window.end(), time));
            }
            window.push(row, layout, line);
            if let Some(label) = Label::of(&row[layout.body.into()..]) {
                window.remove_label(label.key, labels.note(label, window.end()));
            }
            // The last rows wait, since they may yet turn out to have a label.
            if window.end() == matcher.next_row + MATCHED_AT_ONCE + LOOKBACK {
                let end = window.end() - LOOKBACK;
                matcher.advance(&mut window, end);
                visited = window.move_on(visited..end.saturating_sub(MARGIN), &mut visit);
            }
            Ok(())
        })?;
        let end = window.end();
        matcher.advance(&mut window, end);
        (visited..end).for_each(|at| visit(&window, at));
        Ok(window)
    }

    /// Visits the rows that have enough after them, and returns the first that has not.
    #[inline(never)]
    fn move_on(&mut self, ready: Range<usize>, visit: &mut impl FnMut(&Self, usize)) -> usize {
        ready.clone().for_each(|at| visit(self, at));
        if ready.end >= self.dropped_rows + BATCH + MARGIN {
            self.drop_first(BATCH);
        }
        ready.end
    }

    #[inline(always)]
    fn push(&mut self, row: &str, layout: Layout, line: u64) {
        let start = self.dropped_text + self.text.len();
        if self.rows.len() == SMALL_LOG {
            self.rows.reserve(BATCH + 3 * MARGIN);
            self.text.reserve((BATCH + 3 * MARGIN) * TYPICAL_ROW);
        }
        if self.dialect.is_none() {
            self.dialect = dialect::shown_by(&row[layout.start.into()..]).map(|dialect| (dialect, self.end()));
        }
        self.text.push_str(row);
        self.text.push('\n');
        self.rows.push(Row { start, length: row.len() as u16, layout, line, hits: None });
    }

    /// Takes the label with this key off the last row, and off those before it if it is new.
    fn remove_label(&mut self, key: u64, standing: LabelStanding) {
        let count = match standing {
            LabelStanding::Unproven => return,
            LabelStanding::JustProven => LOOKBACK,
            LabelStanding::Proven => 1,
        };
        for row in self.rows.iter_mut().rev().take(count).filter(|row| row.layout.task.is_none()) {
            let text = &self.text[row.start - self.dropped_text..row.end() - self.dropped_text];
            if let Some(label) = Label::of(&text[row.layout.body.into()..]).filter(|label| label.key == key) {
                row.layout.set_output(text, label.output);
                row.layout.task = Some(key.to_be_bytes()[0]);
            }
        }
    }

    /// Puts a row's masked text in its place, and returns where its body begins.
    fn replace(&mut self, at: usize, masked: &str) -> usize {
        let row = &mut self.rows[at - self.dropped_rows];
        let place = row.start - self.dropped_text..row.end() - self.dropped_text;
        // Masking never lengthens a row, so the rows after it can stay where they are.
        let masked = head(masked, place.len());
        (row.layout, row.length) = (row.layout.after_masking(&self.text[place.clone()], masked), masked.len() as u16);
        self.text.replace_range(place.clone(), &(masked.to_owned() + &" ".repeat(place.len() - masked.len())));
        row.layout.body.into()
    }

    fn note_hits(&mut self, row: usize, patterns: &[u32]) {
        let start = self.dropped_patterns + self.patterns.len();
        let (all, first_rule) = (start..start + patterns.len(), start + secrets_among(patterns));
        self.patterns.extend_from_slice(patterns);
        self.hits.push(Hits { row, patterns: all, first_rule, masked: OnceCell::new() });
        self.rows[row - self.dropped_rows].hits = NonZeroUsize::new(self.dropped_hits + self.hits.len());
    }

    fn drop_first(&mut self, count: usize) {
        let (text, first_row) = (self.rows[count].start, self.dropped_rows + count);
        let hits = self.hits.partition_point(|hits| hits.row < first_row);
        let patterns = self.hits[..hits].last().map_or(self.dropped_patterns, |hits| hits.patterns.end);
        self.text.drain(..text - self.dropped_text);
        self.patterns.drain(..patterns - self.dropped_patterns);
        self.hits.drain(..hits);
        self.rows.drain(..count);
        self.times.retain(|(row, _)| *row >= first_row);
        (self.dropped_text, self.dropped_patterns, self.dropped_rows) = (text, patterns, first_row);
        self.dropped_hits += hits;
    }

    #[inline]
    fn hits(&self, row: &Row) -> Option<&Hits> {
        row.hits.map(|place| &self.hits[place.get() - 1 - self.dropped_hits])
    }

    #[inline]
    fn patterns(&self, range: Range<usize>) -> &[u32] {
        &self.patterns[range.start - self.dropped_patterns..range.end - self.dropped_patterns]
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
    fn unmasked(&self, row: &Row) -> &str {
        &self.text[row.start - self.dropped_text..row.end() - self.dropped_text]
    }

    #[inline]
    fn whole(&self, at: usize) -> &str {
        let row = self.row(at);
        match self.hits(row).filter(|hits| hits.patterns.start < hits.first_rule) {
            Some(hits) => self.masked(row, hits),
            None => self.unmasked(row),
        }
    }

    #[inline(never)]
    fn masked<'a>(&'a self, row: &Row, hits: &'a Hits) -> &'a str {
        let (text, secrets) = (self.unmasked(row), self.patterns(hits.patterns.start..hits.first_rule));
        let mask = || match Masker::default().mask_with(text, secrets) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        };
        hits.masked.get_or_init(mask).as_deref().unwrap_or(text)
    }

    /// The row as a rule sees it.
    #[inline]
    pub fn body(&self, at: usize) -> &str {
        self.whole(at).get(self.layout(at).body.into()..).unwrap_or_default()
    }

    /// The same with any secret still in it, to tell what sort of row it is. It must never be kept.
    #[inline]
    pub fn unmasked_body(&self, at: usize) -> &str {
        let row = self.row(at);
        &self.text[row.start + usize::from(row.layout.body) - self.dropped_text..row.end() - self.dropped_text]
    }

    /// The row as the tool printed it, with its indentation.
    #[inline]
    pub fn output(&self, at: usize) -> &str {
        self.whole(at).get(self.layout(at).output.into()..).unwrap_or_default()
    }

    pub fn indentation(&self, at: usize) -> u16 {
        self.layout(at).body - self.layout(at).output
    }

    #[inline]
    pub fn layout(&self, at: usize) -> Layout {
        self.row(at).layout
    }

    /// The step that `gh run view --log` names beside the row.
    pub fn step_column(&self, at: usize) -> Option<&str> {
        layout::step_column(self.whole(at).get(..self.layout(at).start.into())?)
    }

    pub fn dialect(&self) -> Option<&'static Dialect> {
        self.dialect.map(|(dialect, _)| dialect)
    }

    /// A row with a label came from a task, never from the CI system.
    #[inline(always)]
    pub fn marker(&self, at: usize) -> Option<Marker<'_>> {
        let layout = self.layout(at);
        let (dialect, _) = self.dialect.filter(|(_, first)| at >= *first && layout.task.is_none())?;
        let nearby = |distance| {
            let row = at.checked_add_signed(distance).filter(|row| (self.dropped_rows..self.end()).contains(row));
            row.map_or("", |row| self.body(row))
        };
        let row = self.row(at);
        let text =
            &self.text[row.start + usize::from(layout.output) - self.dropped_text..row.end() - self.dropped_text];
        let line = Line { text, flagged: layout.flagged, nearby: &nearby };
        let marker = (dialect.marker)(&line)?;
        // A marker may quote its row, so it is read again from the masked one.
        if row.hits.is_none() { Some(marker) } else { (dialect.marker)(&Line { text: self.output(at), ..line }) }
    }

    pub fn time(&self, at: usize) -> Option<Time> {
        let found = self.times.binary_search_by_key(&at, |(row, _)| *row).ok()?;
        Some(self.times[found].1)
    }

    /// The label of the task that printed the row.
    pub fn label(&self, at: usize) -> Option<&str> {
        let layout = self.layout(at);
        layout.task.and_then(|_| self.whole(at).get(layout.start.into()..layout.output.into())).map(str::trim)
    }

    /// The label, the body and its indentation. A task may print too little for its label to be proven, and which
    /// does varies from run to run, so this takes off any that cannot be something else.
    pub fn without_label(&self, at: usize) -> (Option<&str>, &str, usize) {
        let body = self.body(at);
        match Label::of(body).filter(|label| !label.is_ambiguous && self.layout(at).task.is_none()) {
            Some(Label { output, .. }) => {
                let rest = output.trim_start();
                (Some(body[..body.len() - output.len()].trim()), rest, output.len() - rest.len())
            }
            None => (self.label(at), body, self.indentation(at).into()),
        }
    }

    pub fn line(&self, at: usize) -> u64 {
        self.row(at).line
    }

    /// Whether a row is another frame of a progress display: on the line of the row before, and starting like it.
    #[inline(always)]
    pub fn is_redraw(&self, at: usize) -> bool {
        at > 0 && self.line(at - 1) == self.line(at) && head(self.body(at - 1), 4) == head(self.body(at), 4)
    }

    /// The indexes of the rules that could match, in the order in which to try them.
    #[inline]
    pub fn candidates(&self, at: usize) -> impl Iterator<Item = usize> {
        let rules = self.hits(self.row(at)).map_or(&[][..], |hits| self.patterns(hits.first_rule..hits.patterns.end));
        rules.iter().map(|&pattern| pattern as usize - secrets::COUNT)
    }

    #[inline]
    pub fn has_candidates(&self, at: usize) -> bool {
        self.hits(self.row(at)).is_some_and(|hits| hits.first_rule < hits.patterns.end)
    }

    /// The lines of `rows`, each ended by a line feed: the row `main` for its own line, else what a terminal would be
    /// left showing.
    pub fn context(&self, rows: Range<usize>, main: usize) -> String {
        let is_last_of_line = |at: usize| at + 1 == rows.end || self.line(at + 1) != self.line(at);
        let shown =
            rows.clone().filter(|&at| if self.line(at) == self.line(main) { at == main } else { is_last_of_line(at) });
        let mut context = String::with_capacity(rows.len() * TYPICAL_ROW);
        for at in shown {
            context.push_str(head(self.output(at), LONGEST_CONTEXT_LINE));
            context.push('\n');
        }
        context
    }
}
