//! The stretch of a log that is in memory: cleaned rows, each with the rules that could match it.
//!
//! A row is visited once [`REACH`] rows after it have been read, and as many before it are still held. Nothing may
//! look further than that, or the result would depend on where the window happens to start.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use super::dialect::{self, Dialect, LOOKAHEAD, Line, Marker};
use super::labels::{LOOKBACK, Label, Labels, Standing};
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
    text: Range<usize>,
    layout: Layout,
    line: u64,
    /// When the CI system wrote it, for its own notices only.
    time: Option<Time>,
    rules: Range<usize>,
}

/// Rows are numbered from the start of the log.
#[derive(Default)]
pub struct Window {
    /// The rows without their timestamps, each ended by a line feed.
    text: String,
    rules: Vec<u32>,
    rows: Vec<Row>,
    dropped_rows: usize,
    dropped_text: usize,
    dropped_rules: usize,
    /// The log's dialect, and the row from which it is known.
    dialect: Option<(&'static Dialect, usize)>,
}

/// Masks rows and finds their rules, many at a time.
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
        let Window { text, rules, rows, dropped_text, dropped_rules, dropped_rows, .. } = window;
        let rows = &mut rows[self.next_row - *dropped_rows..end - *dropped_rows];
        self.next_row += rows.len();
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return };
        let start = first.text.start;
        let stretch = &text[start - *dropped_text..=last.text.end - *dropped_text];
        let bodies = rows.iter().map(|row| row.text.start + usize::from(row.layout.body) - start);
        let mut hits = self.prefilter.search(stretch, bodies, &mut self.candidates);
        let (found, secret_count) = (&mut self.found, secrets::PATTERNS.len() as u32);
        for row in rows {
            let count = hits.iter().take_while(|hit| start + hit.at <= row.text.end).count();
            if count == 0 && !self.masker.expects_secret() {
                row.rules = *dropped_rules + rules.len()..*dropped_rules + rules.len();
                continue;
            }
            found.clear();
            found.extend(hits[..count].iter().map(|hit| hit.pattern));
            found.sort_unstable();
            found.dedup();
            hits = &hits[count..];
            let place = row.text.start - *dropped_text;
            let secrets = &found[..found.iter().take_while(|&&index| index < secret_count).count()];
            if let Cow::Owned(masked) = self.masker.mask_with(&text[place..place + row.text.len()], secrets) {
                // Masking never lengthens a row, so the rows after it can stay where they are.
                let masked = head(&masked, row.text.len());
                row.layout = row.layout.after_masking(&text[place..place + row.text.len()], masked);
                text.replace_range(
                    place..place + row.text.len(),
                    &(masked.to_owned() + &" ".repeat(row.text.len() - masked.len())),
                );
                row.text.end = row.text.start + masked.len();
                *found = self.prefilter.search_row(masked, row.layout.body.into(), &mut Candidates::default());
            }
            let first = *dropped_rules + rules.len();
            rules.extend(found.iter().filter_map(|index| index.checked_sub(secret_count)));
            row.rules = first..*dropped_rules + rules.len();
        }
    }
}

impl Window {
    /// Calls `visit` for each row of `log` in turn. The prefilter's first patterns must be those of secrets.
    pub fn slide(log: &mut dyn Read, prefilter: &Prefilter, mut visit: impl FnMut(&Self, usize)) -> io::Result<Self> {
        let mut window = Self::default();
        let (masker, candidates) = Default::default();
        let mut matcher = Matcher { prefilter, masker, candidates, found: Vec::new(), next_row: 0 };
        let (mut visited, mut layouts, mut labels) = (0, Layouts::default(), Labels::default());
        printable_rows(log, |row, line| {
            let (whole, (row, layout)) = (row, layouts.next(row, line));
            let time =
                row.starts_with("##[").then(|| whole[..whole.len() - row.len()].trim_end().parse().ok()).flatten();
            window.push(row, layout, line, time);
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
    fn push(&mut self, row: &str, layout: Layout, line: u64, time: Option<Time>) {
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
        self.rows.push(Row { text: start..start + row.len(), layout, line, time, rules: 0..0 });
    }

    /// Takes the label with this key off the last row, and off those before it if it is new.
    fn remove_label(&mut self, key: u64, standing: Standing) {
        let count = match standing {
            Standing::Unproven => return,
            Standing::JustProven => LOOKBACK,
            Standing::Proven => 1,
        };
        for row in self.rows.iter_mut().rev().take(count).filter(|row| row.layout.task.is_none()) {
            let text = &self.text[row.text.start - self.dropped_text..row.text.end - self.dropped_text];
            if let Some(label) = Label::of(&text[row.layout.body.into()..]).filter(|label| label.key == key) {
                row.layout.set_output(text, label.output);
                row.layout.task = Some(key.to_be_bytes()[0]);
            }
        }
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
    fn whole(&self, at: usize) -> &str {
        let text = &self.row(at).text;
        &self.text[text.start - self.dropped_text..text.end - self.dropped_text]
    }

    /// The row as a rule sees it.
    #[inline]
    pub fn body(&self, at: usize) -> &str {
        let Row { text, layout, .. } = self.row(at);
        &self.text[text.start + usize::from(layout.body) - self.dropped_text..text.end - self.dropped_text]
    }

    /// The row as the tool printed it, with its indentation.
    #[inline(always)]
    pub fn output(&self, at: usize) -> &str {
        let Row { text, layout, .. } = self.row(at);
        &self.text[text.start + usize::from(layout.output) - self.dropped_text..text.end - self.dropped_text]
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
        layout::step_column(&self.whole(at)[..self.layout(at).start.into()])
    }

    pub fn dialect(&self) -> Option<&'static Dialect> {
        self.dialect.map(|(dialect, _)| dialect)
    }

    /// A row with a label came from a task, never from the CI system.
    #[inline]
    pub fn marker(&self, at: usize) -> Option<Marker<'_>> {
        let layout = self.layout(at);
        let (dialect, _) = self.dialect.filter(|(_, first)| at >= *first && layout.task.is_none())?;
        let nearby = |distance| {
            let row = at.checked_add_signed(distance).filter(|row| (self.dropped_rows..self.end()).contains(row));
            row.map_or("", |row| self.body(row))
        };
        (dialect.marker)(&Line { text: self.output(at), flagged: layout.flagged, nearby: &nearby })
    }

    pub fn time(&self, at: usize) -> Option<Time> {
        self.row(at).time
    }

    /// The label of the task that printed the row.
    pub fn label(&self, at: usize) -> Option<&str> {
        let layout = self.layout(at);
        layout.task.map(|_| self.whole(at)[layout.start.into()..layout.output.into()].trim())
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
