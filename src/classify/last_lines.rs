//! Finds a further failure among lines that no rule has read. An unknown tool may report one in any words, so a new
//! line is suspect unless it is like those of a passing run.

use rustc_hash::FxHashMap;

use crate::model::{ExactLine, LineKey, LineSort, ScriptProgress, StepOutline, TroubleKind};

/// A word that opens more lines of a passing run is a level such as `[INFO]`, which says nothing of their sort.
const MOST_LINES_OF_A_SORT: usize = 50;

/// How many of some lines have each text, shape, opening and mark.
#[derive(Default)]
struct LineCounts {
    keys: FxHashMap<LineKey, usize>,
    shapes: FxHashMap<LineKey, usize>,
    openings: FxHashMap<LineKey, usize>,
    marks: FxHashMap<LineKey, usize>,
}

impl<'a> FromIterator<&'a ExactLine> for LineCounts {
    fn from_iter<T: IntoIterator<Item = &'a ExactLine>>(lines: T) -> Self {
        let mut tally = Self::default();
        for line in lines {
            *tally.keys.entry(line.key).or_default() += 1;
            *tally.shapes.entry(line.shape).or_default() += 1;
            *tally.openings.entry(line.opening).or_default() += 1;
            line.marks.iter().for_each(|mark| *tally.marks.entry(*mark).or_default() += 1);
        }
        tally
    }
}

impl LineCounts {
    fn count(&self, line: &ExactLine) -> usize {
        self.keys.get(&line.key).copied().unwrap_or(0)
    }

    fn has(&self, line: &ExactLine) -> bool {
        self.keys.contains_key(&line.key)
    }

    fn has_shape(&self, line: &ExactLine) -> bool {
        self.shapes.contains_key(&line.shape)
    }

    fn opens(&self, line: &ExactLine) -> usize {
        self.openings.get(&line.opening).copied().unwrap_or(0)
    }
}

/// One step in the runs that it is held against.
pub struct ComparedRuns<'a, 'b> {
    pub own: &'a StepOutline,
    pub passing: Option<&'a StepOutline>,
    pub alike: &'b [&'a StepOutline],
    pub base: Option<&'a StepOutline>,
}

/// The base's run, less what a passing run prints.
struct BaseFailure {
    passing: LineCounts,
    on_base: LineCounts,
    failure: LineCounts,
    /// Its lines that the step lacks.
    gone: LineCounts,
    /// The step lacks a whole sort of finding, so findings come and go.
    has_chance_findings: bool,
}

impl BaseFailure {
    fn new(passing: &StepOutline, base: &StepOutline, own: &LineCounts) -> Self {
        let [passing, on_base] = [passing, base].map(|it| LineCounts::from_iter(&it.last_lines));
        let failure = base.last_lines.iter().filter(|line| !passing.has(line));
        Self {
            failure: failure.clone().collect(),
            gone: failure.clone().filter(|line| !own.has(line)).collect(),
            has_chance_findings: failure.clone().any(|line| line.sort == LineSort::Finding && !own.has_shape(line)),
            passing,
            on_base,
        }
    }

    /// Whether it has a word such as `good`, which nearly all passing lines of its sort have and the failure lacks.
    fn has_mark_of_a_pass(&self, line: &ExactLine) -> bool {
        let is_regular = |count: &usize| *count > 1 && count * 10 >= self.passing.opens(line) * 9;
        let is_of_a_pass =
            |mark| self.passing.marks.get(mark).is_some_and(is_regular) && !self.failure.marks.contains_key(mark);
        line.marks.iter().any(is_of_a_pass)
    }

    /// What a line that neither run has may be.
    fn trouble(&self, line: &ExactLine) -> Option<TroubleKind> {
        let Self { passing, on_base, failure, gone, .. } = self;
        let is_finding = line.sort == LineSort::Finding;
        let is_usual = line.sort == LineSort::Pass
            || (passing.has_shape(line) && !failure.has_shape(line))
            || self.has_mark_of_a_pass(line);
        let is_like_the_failure = gone.opens(line) > 0 || (failure.opens(line) > 0 && !is_usual);
        match passing.opens(line) {
            0 if is_finding || on_base.opens(line) > 0 || !gone.keys.is_empty() => Some(TroubleKind::Stated),
            0 => Some(TroubleKind::Doubtful),
            ..=MOST_LINES_OF_A_SORT if is_like_the_failure => Some(TroubleKind::Stated),
            _ => (is_like_the_failure || (is_finding && !is_usual)).then_some(TroubleKind::Doubtful),
        }
    }
}

impl<'a> ComparedRuns<'a, '_> {
    pub fn suspect_lines(&self) -> Vec<(&'a String, TroubleKind)> {
        let (own, is_known_tool) = (&self.own.last_lines, self.own.progress == Some(ScriptProgress::KnownTool));
        if own.is_empty() || (self.passing.is_none() && (!is_known_tool || self.alike.is_empty())) {
            return Vec::new();
        }
        let others: LineCounts = self.alike.iter().chain(&self.passing).flat_map(|it| &it.last_lines).collect();
        let (new, here) = (own.iter().filter(|line| !others.has(line)), LineCounts::from_iter(own));
        let base = self.passing.zip(self.base).map(|(passing, base)| BaseFailure::new(passing, base, &here));
        if let Some(base) = base.as_ref().filter(|_| !self.own.is_read_in_full) {
            // With its position masked, a second error may read like the first.
            let repeated = own.iter().filter(|line| (1..here.count(line)).contains(&base.failure.count(line)));
            let new = new.filter_map(|line| Some((&line.text, base.trouble(line)?)));
            return new.chain(repeated.map(|line| (&line.text, TroubleKind::Stated))).collect();
        }
        // A flake's values vary, and so does what tests print, so here only a new sort of line counts.
        let findings_tell = !is_known_tool && base.is_some_and(|base| !base.has_chance_findings);
        let trouble = |line: &ExactLine| match line.sort {
            LineSort::Finding if findings_tell => Some(TroubleKind::Stated),
            LineSort::Finding => Some(TroubleKind::Doubtful),
            LineSort::Other => (others.opens(line) == 0).then_some(TroubleKind::Doubtful),
            LineSort::Pass => None,
        };
        new.filter(|line| !others.has_shape(line)).filter_map(|line| Some((&line.text, trouble(line)?))).collect()
    }

    /// The lines that say what failed, if a passing run lacks them, the base has them, and the step prints no others.
    pub fn shared_with_base(&self) -> Option<Vec<&'a str>> {
        let [passing, base] = [self.passing?, self.base?].map(|it| LineCounts::from_iter(&it.last_lines));
        let said = self.own.last_lines.iter().filter(|it| it.is_specific && !passing.has(it) && base.has(it));
        let said: Vec<_> = said.map(|line| line.text.as_str()).collect();
        let is_whole = self.own.last_lines.len() < StepOutline::MOST_LAST_LINES;
        let is_same = self.suspect_lines().iter().all(|(_, kind)| *kind == TroubleKind::Doubtful);
        (is_whole && is_same && !said.is_empty()).then_some(said)
    }
}
