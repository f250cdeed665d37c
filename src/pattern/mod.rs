//! A regular expression that is compiled when first needed: a log meets few of the rules.

mod engine;
mod keywords;
mod prefilter;
pub mod swar;

use std::ops::Range;
use std::sync::OnceLock;

use regex_automata::meta::{Config, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Input, PatternID};

use engine::Engine;
use keywords::Keywords;
pub use prefilter::{Candidates, Prefilter};

pub struct Pattern {
    source: String,
    /// Off for built-in patterns, whose classes such as `\w` are then far cheaper to compile.
    unicode: bool,
    /// `None` for a faulty pattern. A user's are refused up front, and a test compiles the built-in ones.
    engine: OnceLock<Option<Box<Engine>>>,
    /// For what the engine cannot answer, and for finding where matches begin.
    regex: OnceLock<Option<Regex>>,
    /// Those of its groups that have one, by index.
    names: OnceLock<Vec<(usize, String)>>,
}

impl Pattern {
    pub fn new(source: &str, unicode: bool) -> Self {
        let (engine, regex, names) = Default::default();
        Self { source: source.to_owned(), unicode, engine, regex, names }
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
    fn engine(&self) -> Option<&Engine> {
        self.engine.get_or_init(|| Engine::new(&self.source, self.syntax()).map(Box::new)).as_deref()
    }

    fn regex(&self) -> Option<&Regex> {
        let config = || Config::new().dfa(false).onepass(false).auto_prefilter(false).utf8_empty(false);
        let compile = || Regex::builder().configure(config()).syntax(self.syntax()).build(&self.source).ok();
        self.regex.get_or_init(compile).as_ref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        let quickly = self.engine().and_then(|engine| engine.is_match(text));
        quickly.unwrap_or_else(|| self.regex().is_some_and(|regex| regex.is_match(text)))
    }

    /// The first match from `start` on.
    fn search(&self, text: &str, start: usize) -> Option<Captures> {
        let regex = self.regex()?;
        let mut found = regex.create_captures();
        regex.search_captures(&Input::new(text).range(start..), &mut found);
        Some(found)
    }

    /// The named groups that took part in the match, less the digits that end a name: `test2` is `test`.
    pub fn groups<'a>(&'a self, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        self.is_match(text).then(|| self.groups_of_match(text))?
    }

    /// [`Self::groups`] for a text that is known to match.
    pub fn groups_of_match<'a>(&'a self, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let engine = self.engine()?;
        if !engine.has_groups() {
            return Some(Vec::new());
        }
        let found = engine.groups(text).or_else(|| self.search(text, 0))?;
        let names = self.names.get_or_init(|| {
            let all = found.group_info().pattern_names(PatternID::ZERO).enumerate();
            all.filter_map(|(index, name)| Some((index, name?.trim_end_matches(char::is_numeric).to_owned()))).collect()
        });
        let named = |(index, name): &'a (usize, String)| {
            Some((name.as_str(), &text[whole_characters(text, found.get_group(*index)?.range())]))
        };
        Some(names.iter().filter_map(named).collect())
    }

    /// Where it matches, from left to right.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let matches =
            self.is_match(text).then(|| self.regex()).flatten().into_iter().flat_map(move |it| it.find_iter(text));
        matches.map(move |found| whole_characters(text, found.range()))
    }

    /// Replaces every match, or only the first group of each if the pattern has groups. `None` if nothing changes.
    pub fn replace(&self, text: &str, replacement: &str) -> Option<String> {
        if !self.is_match(text) {
            return None;
        }
        let (mut replaced, mut copied, mut searched) = (String::with_capacity(text.len()), 0, 0);
        while searched < text.len() {
            let found = self.search(text, searched)?;
            let Some(whole) = found.get_match() else { break };
            searched = whole.end().max(searched + 1);
            let Some(span) = found.iter().skip(usize::from(found.group_len() > 1)).flatten().next() else { continue };
            let span = whole_characters(text, span.range());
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
