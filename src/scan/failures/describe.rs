//! Makes one failure of the matches that speak of it: its message, its place, its signature and its family.

use super::topics;
use crate::model::Failure;
use crate::scan::rules::rule_match::RuleMatch;
use crate::scan::text::excerpt::Excerpt;
use crate::scan::text::signature::{self, Part};
use crate::scan::text::{message, trace, volatile};

/// What the matches about one failure say of it.
pub struct Description<'a> {
    pub test: Option<&'a str>,
    pub package: Option<&'a str>,
    /// The match whose file and line stand.
    pub located: &'a RuleMatch,
    /// Those whose messages and stack traces count.
    pub reports: &'a [&'a RuleMatch],
    pub shown: &'a Excerpt,
}

impl Description<'_> {
    /// The failure, as yet of no kind and no rule.
    pub fn failure(&self) -> Failure {
        let rows = || self.reports.iter().flat_map(|report| report.message.rows());
        let is_wordless = self.test.is_none() && rows().next().is_none();
        let error_type = message::error_type(rows().chain(is_wordless.then_some(self.shown.text.as_str())));
        // Where the code stood when time ran out is worth showing, but it is chance and so no part of the identity.
        let is_timeout = error_type.as_deref().into_iter().chain(rows().take(1)).any(topics::says_time_ran_out);
        let own_frames = || self.reports.iter().filter_map(|report| report.own_frame.as_ref());

        let longest_number =
            if self.test.is_some() { volatile::LONGEST_TEST_NUMBER } else { volatile::LONGEST_TOOL_NUMBER };
        let names = [
            self.test.map(volatile::mask_name).map(|test| Part::of_test(&test, &self.as_declared(&test))),
            self.package.map(|package| Part::of_name("package", package)),
            self.located.file.as_deref().map(|file| Part::of_name("file", &volatile::stable_path(file))),
            is_wordless.then(|| Part::of_row(&self.shown.text, longest_number)),
        ];
        let in_words = |role, text: &str| Part::of_name(role, &volatile::words(text).collect::<Vec<_>>().join(" "));
        let frames = own_frames()
            .filter(|_| !is_timeout)
            .map(|frame| in_words("frame", &format!("{} {}", frame.file_name(), frame.function)));
        let sources = self.reports.iter().filter(|_| !is_timeout).filter_map(|report| report.source.as_deref());
        let messages = self.reports.iter().flat_map(|report| report.message.parts(longest_number));
        let parts = names.into_iter().flatten().chain(frames).chain(sources.map(|code| in_words("source", code)));
        let (signature, family) = signature::identity(parts.chain(messages));

        let RuleMatch { file, file_line, file_column, .. } = self.located;
        let mut frames = self.reports.iter().filter_map(|report| report.test_frame.as_ref()).chain(own_frames());
        let frame =
            frames.find(|it| file_line.is_none() && file.as_ref().is_none_or(|file| file.ends_with(it.file_name())));
        Failure {
            line: self.shown.line,
            excerpt: self.shown.lines,
            text: self.shown.text.clone(),
            context: self.shown.context_lines(),
            test: self.test.map(str::to_owned),
            file: file.clone().or_else(|| frame.map(|frame| frame.file.clone())),
            file_line: file_line.or(frame.and_then(|frame| frame.line)),
            file_column: *file_column,
            message: message::shown(self.reports.iter().map(|report| &report.message), longest_number),
            error_type,
            folder: self.located.folder.clone(),
            frames: trace::distinct(self.reports.iter().flat_map(|report| &report.trace), self.test),
            values: self
                .reports
                .first()
                .map(|report| volatile::values(report.words(), longest_number))
                .unwrap_or_default(),
            signature,
            family,
            ..Failure::default()
        }
    }

    /// A test method that several classes inherit is one test in several set-ups, like the legs of a matrix, so its
    /// family goes by the class that the trace shows to declare it.
    fn as_declared(&self, test: &str) -> String {
        let inherited = self.reports.iter().filter_map(|report| report.test_frame.as_ref()).find_map(|frame| {
            let (class, method) = frame.function.rsplit_once('.')?;
            let (own_class, rest) = test.rsplit_once(&format!(".{method}"))?;
            let is_whole_name = rest.is_empty() || rest.starts_with(['[', '(']);
            (is_whole_name && class.contains('.') && class != own_class).then(|| format!("{class}.{method}{rest}"))
        });
        inherited.unwrap_or_else(|| test.to_owned())
    }
}

/// The failure that one match makes alone.
pub fn alone(found: &RuleMatch) -> Failure {
    let test = found.test.as_deref();
    Description { test, package: None, located: found, reports: &[found], shown: &found.shown }.failure()
}
