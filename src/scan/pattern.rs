//! A regular expression that is compiled when first needed: a log meets few of the rules.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

use super::keywords::{self, Keywords};

pub struct Pattern {
    source: String,
    /// Off for built-in patterns, whose classes such as `\w` are then far cheaper to compile.
    unicode: bool,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl Pattern {
    pub fn new(source: &str, unicode: bool) -> Self {
        Self { source: source.to_owned(), unicode, compiled: OnceLock::new() }
    }

    pub fn built_in(source: &str) -> Self {
        Self::new(source, false)
    }

    pub fn compile(&self) -> Result<&Regex, &regex::Error> {
        self.compiled.get_or_init(|| RegexBuilder::new(&self.source).unicode(self.unicode).build()).as_ref()
    }

    /// `None` for a faulty pattern. A user's are refused up front, and a test compiles the built-in ones.
    pub fn regex(&self) -> Option<&Regex> {
        self.compile().ok()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// The named groups that took part in the match, less the digits that end a name: `test2` is `test`.
    pub fn groups<'a>(&'a self, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let regex = self.regex().filter(|regex| regex.is_match(text.as_bytes()))?;
        if regex.captures_len() == 1 {
            return Some(Vec::new());
        }
        let found = regex.captures(text.as_bytes())?;
        let named = regex.capture_names().zip(found.iter()).filter_map(|(name, group)| {
            let range = text.floor_char_boundary(group?.start())..text.ceil_char_boundary(group?.end());
            Some((name?.trim_end_matches(|c: char| c.is_ascii_digit()), &text[range]))
        });
        Some(named.collect())
    }

    pub fn keywords(&self) -> Option<Keywords> {
        let mut parser = regex_syntax::ParserBuilder::new().unicode(self.unicode).utf8(false).build();
        keywords::required(&parser.parse(&self.source).ok()?)
    }
}
