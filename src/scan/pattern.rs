//! A regular expression that is compiled when first needed: a log meets few of the rules.

use std::ops::Range;
use std::sync::OnceLock;

use regex_automata::PatternID;
use regex_automata::meta::{Config, Regex};
use regex_automata::util::syntax;

use super::keywords::{self, Keywords};

pub struct Pattern {
    source: String,
    /// Off for built-in patterns, whose classes such as `\w` are then far cheaper to compile.
    unicode: bool,
    /// `None` for a faulty pattern. A user's are refused up front, and a test compiles the built-in ones.
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub fn new(source: &str, unicode: bool) -> Self {
        Self { source: source.to_owned(), unicode, compiled: OnceLock::new() }
    }

    pub fn built_in(source: &str) -> Self {
        Self::new(source, false)
    }

    /// Checks the pattern, and lists the names of its groups.
    pub fn validate(&self) -> Result<Vec<String>, regex::Error> {
        let regex = regex::bytes::RegexBuilder::new(&self.source).unicode(self.unicode).build()?;
        Ok(regex.capture_names().flatten().map(str::to_owned).collect())
    }

    fn syntax(&self) -> syntax::Config {
        syntax::Config::new().unicode(self.unicode).utf8(false)
    }

    #[inline]
    fn regex(&self) -> Option<&Regex> {
        let compile = || {
            // A pattern runs on few rows, all short, so a whole automaton or a prefilter would not repay its making.
            let config = Config::new().dfa(false).auto_prefilter(false).utf8_empty(false);
            Regex::builder().configure(config).syntax(self.syntax()).build(&self.source).ok()
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }

    /// The named groups that took part in the match, less the digits that end a name: `test2` is `test`.
    pub fn groups<'a>(&'a self, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let regex = self.regex().filter(|regex| regex.is_match(text))?;
        if regex.captures_len() == 1 {
            return Some(Vec::new());
        }
        let mut found = regex.create_captures();
        regex.captures(text, &mut found);
        let named = regex.group_info().pattern_names(PatternID::ZERO).enumerate().filter_map(|(index, name)| {
            let span = whole_characters(text, found.get_group(index)?.range());
            Some((name?.trim_end_matches(|c: char| c.is_ascii_digit()), &text[span]))
        });
        Some(named.collect())
    }

    /// Replaces every match, or only the first group of each if the pattern has groups. `None` if nothing changes.
    pub fn replace(&self, text: &str, replacement: &str) -> Option<String> {
        let regex = self.regex().filter(|regex| regex.is_match(text))?;
        let spans: Vec<_> = if regex.captures_len() == 1 {
            regex.find_iter(text).map(|found| found.range()).collect()
        } else {
            regex.captures_iter(text).filter_map(|found| Some(found.iter().skip(1).flatten().next()?.range())).collect()
        };
        let (mut replaced, mut copied) = (String::with_capacity(text.len()), 0);
        for span in spans.into_iter().map(|span| whole_characters(text, span)) {
            replaced.push_str(text.get(copied..span.start).unwrap_or_default());
            replaced.push_str(replacement);
            copied = span.end;
        }
        (copied > 0).then(|| replaced + &text[copied..])
    }

    pub fn keywords(&self) -> Option<Keywords> {
        keywords::required(&syntax::parse_with(&self.source, &self.syntax()).ok()?)
    }
}

fn whole_characters(text: &str, span: Range<usize>) -> Range<usize> {
    text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end)
}
