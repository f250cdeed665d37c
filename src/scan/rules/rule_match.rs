//! One match of a rule, with all that its groups captured. Several matches may turn out to be one failure.

use crate::sanitize::head;
use crate::scan::text::excerpt::Excerpt;
use crate::scan::text::message::Message;
use crate::scan::text::stack::StackFrame;
use crate::scan::text::window::Window;

pub const LONGEST_NAME: usize = 600;

#[derive(Clone, Default)]
pub struct RuleMatch {
    pub rule: usize,
    pub row: usize,
    /// The row before or after, if that is the one that says what failed.
    pub shown_row: usize,
    /// The last row of its block.
    pub last_row: usize,
    /// Its message had not ended there.
    pub runs_on: bool,
    /// The first row that holds some of the message, and its line.
    pub message_at: Option<(usize, u64)>,
    /// The first row that gives the place.
    pub place_row: Option<usize>,
    /// How many ordinary rows its step had printed by then.
    pub progress: usize,
    /// The CI system marked the row as an error.
    pub flagged: bool,
    pub shown: Excerpt,
    /// The rows around the message, if they lie beyond `shown`.
    pub far_message: Option<Box<Excerpt>>,
    pub test: Option<String>,
    pub suite: Option<String>,
    /// The package that the test is in.
    pub package: Option<String>,
    /// The package of the tests before, for runners that name it afterwards.
    pub scope: Option<String>,
    pub file: Option<String>,
    /// Where the tool that printed it ran.
    pub folder: Option<String>,
    /// The build tool's target in whose output it stands.
    pub target: Option<String>,
    pub file_line: Option<u32>,
    pub file_column: Option<u32>,
    pub message: Message,
    /// The line of code that failed, as the tool quotes it.
    pub source: Option<String>,
    /// The innermost frame in the project's own code, and the innermost in the test itself.
    pub own_frame: Option<StackFrame>,
    pub test_frame: Option<StackFrame>,
    /// All frames in the project's own code, innermost first.
    pub trace: Vec<StackFrame>,
    /// The tool's own count of failed tests, and of errors of any kind.
    pub tests: usize,
    pub count: usize,
    /// A package, target or file in which something failed.
    pub part: Option<String>,
    /// The runner says that the test passed in the end.
    pub flaky: bool,
    /// The runner says that it ran the test again.
    pub retried: bool,
    /// The test is listed like a failure, but is pending, or fails only through its subtests.
    pub not_failed: bool,
    /// It is laid out like a failure, and the runner counts it as none.
    pub is_harmless: bool,
    /// The runner fails the test for an error that it reports apart, such as a data race.
    pub is_bystander: bool,
    /// In which re-run the test failed, counted from 0 for the first run, and how many runs there were.
    pub attempt: Option<usize>,
    pub runs: usize,
}

impl RuleMatch {
    /// A row as it stands, by no rule.
    pub fn at(window: &Window, at: usize) -> Self {
        let (flagged, shown) = (window.layout(at).flagged, Excerpt::at(window, at));
        Self { row: at, shown_row: at, last_row: at, flagged, shown, ..Self::default() }
    }

    /// The rows of its message, or else the row that it shows.
    pub fn words(&self) -> impl Iterator<Item = &str> + Clone {
        self.message.rows().chain(self.message.is_empty().then_some(self.shown.text.as_str()))
    }

    /// The first value of a group stands; messages and counts add up.
    pub fn take(&mut self, groups: Option<Vec<(&str, &str)>>) {
        for (name, value) in groups.into_iter().flatten() {
            let value = value.trim();
            let text = || (!value.is_empty()).then(|| head(value, LONGEST_NAME).to_owned());
            let number = || value.parse().unwrap_or(0);
            match name {
                "test" => self.test = self.test.take().or_else(text),
                "suite" => self.suite = self.suite.take().or_else(text),
                "package" => self.package = self.package.take().or_else(text),
                "scope" => self.scope = text(),
                "part" => self.part = text(),
                "source" => self.source = self.source.take().or_else(text),
                "file" => self.file = self.file.take().or_else(|| Some(text()?.replace('\\', "/"))),
                "line" => self.file_line = self.file_line.or(value.parse().ok()),
                "column" => self.file_column = self.file_column.or(value.parse().ok()),
                "message" if !value.is_empty() => self.message.push(value),
                "cause" if !value.is_empty() => self.message.push_cause(value),
                "tests" => self.tests = self.tests.saturating_add(number()),
                "count" => self.count = self.count.saturating_add(number()),
                "attempt" => self.attempt = Some(number()),
                "runs" => self.runs = number(),
                "flaky" => self.flaky = true,
                "retried" => self.retried = true,
                "bystander" => self.is_bystander = true,
                "harmless" => self.is_harmless = true,
                "not_failed" => self.not_failed = true,
                _ => {}
            }
        }
    }
}
