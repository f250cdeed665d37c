//! Keeps the lines of a step that no rule has read, in which an unknown tool may have reported a failure.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::wording::{self, Wording};
use crate::model::{ExactLine, LineKey, LineSort, StepOutline};
use crate::pattern::Pattern;
use crate::sanitize::head;
use crate::scan::text::{closing_lines, stack, volatile};

const MOST_FINDINGS: usize = 500;
pub const LONGEST_TEXT: usize = 100;

/// The ways in which tools give a position or a serial number, which moves when a test is added.
static POSITION: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::built_in(r"(?:@ ?|\b[LP]: *|\w:|#|^(?:not )?ok )\d+\b|^\d+(?:[.):]|/\d+ )|^>? *\d+ +\|"));

#[derive(Default)]
pub struct LastLines {
    /// Each with its indentation.
    lines: VecDeque<(String, usize)>,
    /// The first finding of each shape, however early.
    findings: BTreeMap<LineKey, String>,
}

impl LastLines {
    pub fn add(&mut self, body: &str, wording: &Wording, indentation: usize) {
        // What a tick is indented under is the name of a suite.
        let is_heading = |(line, outer): &mut (String, usize)| {
            (1..indentation).contains(outer) && Wording::of(line).sort() == LineSort::Other
        };
        while wording.is_ticked() && self.lines.pop_back_if(is_heading).is_some() {}
        if wording.sort() == LineSort::Finding && self.findings.len() < MOST_FINDINGS {
            self.findings.entry(wording.shape()).or_insert_with(|| body.to_owned());
        }
        let oldest = (self.lines.len() == StepOutline::MOST_LAST_LINES).then(|| self.lines.pop_front());
        let (mut line, _) = oldest.flatten().unwrap_or_default();
        body.clone_into(&mut line);
        self.lines.push_back((line, indentation));
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().map(|(line, _)| line.as_str())
    }

    pub fn all(&self) -> impl Iterator<Item = ExactLine> {
        self.texts().map(exact)
    }

    /// Stack frames are left out, since they belong to a failure that a rule has read.
    pub fn one_of_each_shape(&self) -> Vec<ExactLine> {
        let (lines, mut shapes) =
            (self.findings.values().map(String::as_str).chain(self.texts()), FxHashSet::default());
        lines.filter(|line| !stack::is_trace(line) && shapes.insert(Wording::of(line).shape())).map(exact).collect()
    }
}

fn exact(line: &str) -> ExactLine {
    let (wording, masked) = (Wording::of(line), volatile::mask(line, volatile::LONGEST_TEST_NUMBER));
    ExactLine {
        key: wording::key([POSITION.replace(&masked, "#").as_deref().unwrap_or(&masked)]),
        opening: wording.opening(),
        shape: wording.shape(),
        marks: wording.marks(),
        sort: wording.sort(),
        is_specific: !closing_lines::is_summary(line) && !closing_lines::reports_exit(line),
        text: head(line, LONGEST_TEXT).to_owned(),
    }
}
