//! A regular expression that is compiled when first needed: a log meets few of the rules.

mod keywords;
mod prefilter;

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use regex_automata::meta::{Cache, Config, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Input, PatternID};

use keywords::Keywords;
pub use prefilter::{Candidates, Prefilter};

pub struct Pattern {
    source: String,
    /// Off for built-in patterns, whose classes such as `\w` are then far cheaper to compile.
    unicode: bool,
    /// `None` for a faulty pattern. A user's are refused up front, and a test compiles the built-in ones.
    compiled: OnceLock<Option<Box<Compiled>>>,
}

struct Compiled {
    regex: Regex,
    /// The automaton grows as it is used, which costs more than using it, so threads share one while they can.
    shared: Mutex<Cache>,
}

impl Compiled {
    fn is_match(&self, text: &str) -> bool {
        match self.shared.try_lock() {
            Ok(mut cache) => self.regex.search_half_with(&mut cache, &Input::new(text).earliest(true)).is_some(),
            Err(_) => self.regex.is_match(text),
        }
    }

    /// The first match from `start` on.
    fn search(&self, text: &str, start: usize, found: &mut Captures) {
        let input = Input::new(text).range(start..);
        match self.shared.try_lock() {
            Ok(mut cache) => self.regex.search_captures_with(&mut cache, &input, found),
            Err(_) => self.regex.search_captures(&input, found),
        }
    }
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
    fn compiled(&self) -> Option<&Compiled> {
        let compile = || {
            // A pattern runs on few rows, all short, so a whole automaton or a prefilter would not repay its making.
            let config = Config::new().dfa(false).auto_prefilter(false).utf8_empty(false);
            let regex = Regex::builder().configure(config).syntax(self.syntax()).build(&self.source).ok()?;
            Some(Box::new(Compiled { shared: Mutex::new(regex.create_cache()), regex }))
        };
        self.compiled.get_or_init(compile).as_deref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compiled().is_some_and(|compiled| compiled.is_match(text))
    }

    /// The named groups that took part in the match, less the digits that end a name: `test2` is `test`.
    pub fn groups<'a>(&'a self, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        self.is_match(text).then(|| self.groups_of_match(text))?
    }

    /// [`Self::groups`] for a text that is known to match.
    pub fn groups_of_match<'a>(&'a self, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let compiled = self.compiled()?;
        let regex = &compiled.regex;
        if regex.captures_len() == 1 {
            return Some(Vec::new());
        }
        let mut found = regex.create_captures();
        compiled.search(text, 0, &mut found);
        let named = regex.group_info().pattern_names(PatternID::ZERO).enumerate().filter_map(|(index, name)| {
            let span = whole_characters(text, found.get_group(index)?.range());
            Some((name?.trim_end_matches(|c: char| c.is_ascii_digit()), &text[span]))
        });
        Some(named.collect())
    }

    /// Where it matches, from left to right.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let matches =
            self.compiled().filter(|it| it.is_match(text)).into_iter().flat_map(move |it| it.regex.find_iter(text));
        matches.map(move |found| whole_characters(text, found.range()))
    }

    /// Replaces every match, or only the first group of each if the pattern has groups. `None` if nothing changes.
    pub fn replace(&self, text: &str, replacement: &str) -> Option<String> {
        let compiled = self.compiled().filter(|compiled| compiled.is_match(text))?;
        let mut found = compiled.regex.create_captures();
        let (mut replaced, mut copied, mut searched) = (String::with_capacity(text.len()), 0, 0);
        while searched < text.len() {
            compiled.search(text, searched, &mut found);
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
