//! The line to show for a failure, and the lines around it that are worth reading.

use std::ops::Range;

use super::window::Window;
use crate::sanitize::head;

pub const LONGEST_TEXT: usize = 1000;

#[derive(Clone, Default)]
pub struct Excerpt {
    pub line: u64,
    pub text: String,
    pub lines: [u64; 2],
    /// The lines, each ended by a line feed: most excerpts are dropped, and one text is cheaper than many.
    pub context: String,
}

impl Excerpt {
    /// One row alone.
    pub fn at(window: &Window, row: usize) -> Self {
        let line = window.line(row);
        Self { line, text: head(window.body(row), LONGEST_TEXT).to_owned(), lines: [line; 2], context: String::new() }
    }

    /// Takes in `rows`, which hold the row `main` that it shows.
    pub fn widen(&mut self, window: &Window, main: usize, rows: Range<usize>, with_context: bool) {
        self.lines = [window.line(rows.start), window.line(rows.end - 1)];
        if with_context {
            self.context = window.context(rows, main);
        }
    }

    pub fn context_lines(&self) -> Vec<String> {
        self.context.split_terminator('\n').map(str::to_owned).collect()
    }

    /// This excerpt less any lines before `first`.
    pub fn starting_at(&self, first: u64) -> Self {
        let first = first.max(self.lines[0]);
        let context = self.context.split_inclusive('\n').skip((first - self.lines[0]) as usize).collect();
        Self { line: self.line, text: self.text.clone(), lines: [first, self.lines[1]], context }
    }

    pub fn holds(&self, line: u64) -> bool {
        (self.lines[0]..=self.lines[1]).contains(&line)
    }

    /// This excerpt widened to take in `other`, if no line lies between them.
    pub fn joined_to(&self, other: &Self) -> Option<Self> {
        if other.lines[0] > self.lines[1] + 1 || self.lines[0] > other.lines[1] + 1 {
            return None;
        }
        let part = |wanted: &dyn Fn(u64) -> bool| -> String {
            let numbered = (other.lines[0]..).zip(other.context.split_inclusive('\n'));
            numbered.filter(|(line, _)| wanted(*line)).map(|(_, text)| text).collect()
        };
        let has_context = !self.context.is_empty() && !other.context.is_empty();
        let context = || part(&|line| line < self.lines[0]) + &self.context + &part(&|line| line > self.lines[1]);
        Some(Self {
            lines: [self.lines[0].min(other.lines[0]), self.lines[1].max(other.lines[1])],
            context: if has_context { context() } else { String::new() },
            line: self.line,
            text: self.text.clone(),
        })
    }
}
