//! What sort of line a tool has printed, told from words that tools have in common.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::model::{LineKey, LineSort, TroubleKind};
use crate::scan::text::signature::digest;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sense {
    Passed,
    /// Trouble, wherever it stands.
    Failed,
    /// Trouble, but also common in the names of tests.
    Amiss,
    Warning,
    /// Opens a line that announces some work.
    Starting,
    /// Depends on caches, clocks or chance.
    Incidental,
    /// Part of a closing line, which names no work.
    Filler,
}

const WORDS: [(Sense, &str); 7] = [
    (Sense::Passed, "ok pass passed success succeeded successful successfully done"),
    (
        Sense::Failed,
        "error errors errored err fail failed failure failures failing fatal panic panicked exception traceback crash \
        crashed abort aborted aborting segfault segmentation killed died leak leaks leaked obsolete unhandled uncaught dubious",
    ),
    (
        Sense::Amiss,
        "fails undefined unexpected unexpectedly cannot can't couldn't unable denied invalid missing mismatch violation \
        violations broken threshold exceeds exceeded stale outdated timeout timed unparsable unimplemented ambiguous \
        unused rejected refused corrupt differs wrong bad terminated exited interrupted incomplete",
    ),
    (Sense::Warning, "warning warnings warn deprecated deprecation notice hint"),
    (
        Sense::Starting,
        "running run testing checking linting executing validating verifying entering doc-tests suite feature",
    ),
    (
        Sense::Incidental,
        "download downloading downloaded install installing installed collecting fetching fetched resolving pulling cache \
        caching compiling compiled seed slow slowest duration elapsed took time debug trace",
    ),
    (
        Sense::Filler,
        "all no not none every everything is are was were has have been in of for the an and with at to test tests check \
        checks issues problems found good great fine clean green congratulations finished complete completed result \
        results status build passes passing skipped cached info ms sec secs a second seconds minute minutes looks valid",
    ),
];
const NEGATED: [&str; 9] = ["ok", "found", "met", "reached", "meet", "match", "run", "exist", "implemented"];
const TEST_WORDS: [&str; 8] = ["should", "scenario", "given", "when", "then", "and", "subtest", "it"];
const LONGEST_WORD: usize = 16;
const LONGEST_VERDICT: usize = 6;

static SENSES: LazyLock<FxHashMap<&str, Sense>> =
    LazyLock::new(|| WORDS.iter().flat_map(|(sense, words)| words.split(' ').map(|word| (word, *sense))).collect());

fn sense(word: &str) -> Option<Sense> {
    let mut lower = [0; LONGEST_WORD];
    let lower = lower.get_mut(..word.len())?;
    lower.copy_from_slice(word.as_bytes());
    lower.make_ascii_lowercase();
    SENSES.get(str::from_utf8(lower).ok()?).copied()
}

pub fn key(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> LineKey {
    (digest(parts) >> 32) as LineKey
}

/// A path, a package or a qualified name.
fn is_name(word: &str) -> bool {
    let joins = |it: &[u8]| matches!(it, [before, b'/' | b'\\' | b'.' | b':', after] if before.is_ascii_alphanumeric() && after.is_ascii_alphabetic());
    (word.as_bytes().windows(3).any(joins) || word.contains("::")) && !word.starts_with(|c: char| c.is_ascii_digit())
}

/// A word's parts less numbers and ids. Of a path only the end counts, since checkouts differ.
fn steady_parts(word: &str) -> impl Iterator<Item = &str> {
    let is_temporary = ["tmp/", "var/folders/", "Temp\\", "_temp/"].iter().any(|folder| word.contains(folder));
    let start = word.rmatch_indices(['/', '\\']).nth(2).map_or(0, |(at, _)| at);
    let is_id = |part: &str| part.len() > 6 && part.bytes().filter(u8::is_ascii_digit).count() > 1;
    let is_steady = move |part: &&str| !is_temporary && part.starts_with(char::is_alphabetic) && !is_id(part);
    word[start..].split(|c: char| !c.is_alphanumeric()).filter(is_steady)
}

/// A short line that gives a result and says no more.
#[derive(Clone, Copy)]
pub enum ResultWord {
    /// A tool's own, whichever way it went: `OK`, `Result: FAIL`.
    InCapitals,
    Success,
    Failure,
}

/// A row, as words without the punctuation around them.
pub struct Wording<'a> {
    body: &'a str,
    words: Vec<(&'a str, Option<Sense>)>,
}

impl<'a> Wording<'a> {
    pub fn of(body: &'a str) -> Self {
        let words = body.split([' ', '\t']).flat_map(|word| word.split("..")).flat_map(|word| word.split("**"));
        let words = words.map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
        // A row of progress such as `..F.s` is no word.
        let words = words.filter(|word| !word.bytes().all(|b| b".FEsxX".contains(&b)));
        Self { body, words: words.map(|word| (word, sense(word))).collect() }
    }

    fn has(&self, sense: Sense) -> bool {
        self.words.iter().any(|(_, own)| *own == Some(sense))
    }

    pub fn has_name(&self) -> bool {
        self.words.iter().any(|(word, _)| is_name(word))
    }

    pub fn is_warning(&self) -> bool {
        let is_warning = |(word, sense): &(&str, _)| *sense == Some(Sense::Warning) || word.ends_with("Warning");
        self.words.iter().take(4).any(is_warning)
    }

    /// The words that are no numbers.
    fn plain(&self) -> impl DoubleEndedIterator<Item = &(&'a str, Option<Sense>)> {
        self.words
            .iter()
            .filter(|(word, _)| !word.starts_with(|c: char| c.is_ascii_digit()) && !matches!(*word, "ms" | "sec"))
    }

    pub fn reports_pass(&self) -> bool {
        let is_pass =
            |word: Option<&(&str, Option<Sense>)>| word.is_some_and(|(_, sense)| *sense == Some(Sense::Passed));
        let is_negated = self.plain().rev().nth(1).is_some_and(|(word, _)| word.eq_ignore_ascii_case("not"));
        self.is_ticked() || is_pass(self.plain().next()) || (is_pass(self.plain().next_back()) && !is_negated)
    }

    pub fn announces_work(&self) -> bool {
        let first = self.plain().find(|(word, _)| *word != "INFO");
        ["> ", "$ ", "+ ", "==> "].iter().any(|start| self.body.starts_with(start))
            || first.is_some_and(|(_, sense)| *sense == Some(Sense::Starting))
    }

    /// Whether the row tells of one task, package, suite or test.
    pub fn reports_work(&self) -> bool {
        let lists_suite = self.words.first().is_some_and(|(word, _)| is_name(word)) && self.body.ends_with(['.', ']']);
        self.reports_pass() || self.announces_work() || (lists_suite && self.plain().count() == 1)
    }

    /// What the row is about, whatever the result that it gives. Nothing if it may come and go between passing runs.
    pub fn subject(&self) -> Option<LineKey> {
        // Build tools name each dependency that they have not cached with its version.
        let is_version =
            |word: &str| word.strip_prefix('v').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        let is_incidental = self.has(Sense::Incidental) || self.words.iter().any(|(word, _)| is_version(word));
        if self.body.contains("://")
            || self.is_warning()
            || (is_incidental && !self.reports_pass() && !self.has_result())
        {
            return None;
        }
        let has_name = self.has_name() && !self.body.starts_with(['>', '$', '+']);
        let tells = |(word, sense): &&(&str, Option<Sense>)| match has_name {
            true => is_name(word),
            false => !matches!(sense, Some(Sense::Passed | Sense::Failed | Sense::Filler)),
        };
        // What follows a result is about the result.
        let is_result = |(_, sense): &(&str, _)| matches!(sense, Some(Sense::Passed | Sense::Failed));
        let result = self.words.iter().position(is_result).filter(|&at| at == 1 && self.body.contains(": "));
        let mut parts = self.words[..result.unwrap_or(self.words.len())]
            .iter()
            .filter(tells)
            .flat_map(|(word, _)| steady_parts(word))
            .peekable();
        parts.peek().is_some().then(|| key(parts))
    }

    fn has_result(&self) -> bool {
        self.has(Sense::Failed) || self.has_cross()
    }

    fn has_cross(&self) -> bool {
        !self.body.is_ascii() && self.body.contains(['✗', '✘', '✖', '×', '✕', '❌', '⨯'])
    }

    /// Whether it speaks of failures only to count none, as `Failures: 0, Errors: 0` and `0 errors` do.
    fn counts_no_failure(&self) -> bool {
        let tokens: Vec<&str> =
            self.body.split_inclusive([' ', '\t', '=']).map(str::trim).filter(|it| !it.is_empty()).collect();
        let bare = |at: usize| tokens.get(at).map(|it| it.trim_matches(|c: char| !c.is_alphanumeric()));
        let is_zero = |at: usize| match tokens[at].ends_with([':', '=']) {
            true => {
                bare(at + 1) == Some("0")
                    && tokens.get(at + 1).is_some_and(|it| it.ends_with([',', ';']) || at + 2 == tokens.len())
            }
            false => at > 0 && tokens[at - 1] == "0",
        };
        let mut failures = (0..tokens.len()).filter(|at| bare(*at).and_then(sense) == Some(Sense::Failed)).peekable();
        failures.peek().is_some() && failures.all(is_zero) && !self.has(Sense::Amiss) && !self.has_cross()
    }

    /// `is_indented` rows are where runners list their tests' names.
    pub fn trouble(&self, is_indented: bool) -> Option<TroubleKind> {
        let is_type = |word: &str| word.len() > 5 && (word.ends_with("Error") || word.ends_with("Exception"));
        let is_negation = |pair: &[(&str, _)]| pair[0].0.eq_ignore_ascii_case("not") && NEGATED.contains(&pair[1].0);
        let is_shouted =
            |(word, sense): &(&str, _)| *sense == Some(Sense::Failed) && !word.contains(char::is_lowercase);
        let is_plain = self.has_cross()
            || self.words.iter().any(is_shouted)
            || self.plain().next().is_some_and(|(word, sense)| {
                (*sense == Some(Sense::Failed) || is_type(word)) && self.body.contains([':', '!'])
            });
        let sounds = is_plain
            || self.has(Sense::Failed)
            || self.has(Sense::Amiss)
            || self.words.iter().any(|(word, _)| is_type(word))
            || self.words.windows(2).any(is_negation);
        if !sounds
            || self.is_warning()
            || self.reports_pass()
            || self.words.iter().any(|(word, _)| matches!(*word, "SKIPPED" | "XFAIL"))
            || (self.announces_work() && !is_plain)
            || self.counts_no_failure()
        {
            return None;
        }
        let names_test =
            self.plain().next().is_some_and(|(word, _)| TEST_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it)));
        Some(if !is_plain && (is_indented || names_test) { TroubleKind::Doubtful } else { TroubleKind::Stated })
    }

    /// A hash of all its words that hold no number.
    pub fn key(&self) -> LineKey {
        let parts = self.words.iter().flat_map(|(word, _)| steady_parts(word));
        key(parts.filter(|part| part.len() > 1 && !part.contains(char::is_numeric)))
    }

    /// A hash of how it starts. All names are alike here, and all numbers.
    pub fn opening(&self) -> LineKey {
        let first = self.body.split([' ', '\t']).next().unwrap_or_default();
        key([if is_name(first) { "/".to_owned() } else { first.replace(|c: char| c.is_ascii_digit(), "") }])
    }

    /// A hash of its words, of which all names are alike, less numbers.
    pub fn shape(&self) -> LineKey {
        let words = self.words.iter().map(|(word, _)| if is_name(word) { "/" } else { word });
        // A formatter prints a file's name alone, where a test runner adds its progress.
        key(words.filter(|word| !word.contains(char::is_numeric)).chain(self.body.contains(' ').then_some(" ")))
    }

    pub fn marks(&self) -> [LineKey; 2] {
        let opening = self.opening().to_le_bytes();
        let (second, last) = (self.body.split_whitespace().nth(1), self.plain().next_back().map(|(word, _)| *word));
        [("second", second), ("last", last)]
            .map(|(place, word)| key([&opening, place.as_bytes(), word.unwrap_or_default().as_bytes()]))
    }

    pub fn sort(&self) -> LineSort {
        let opens_with_a_name = self.words.first().is_some_and(|(word, _)| is_name(word));
        match self.reports_pass() {
            true => LineSort::Pass,
            false if opens_with_a_name || self.is_warning() => LineSort::Finding,
            false => LineSort::Other,
        }
    }

    pub fn verdict(&self) -> Option<ResultWord> {
        if self.words.len() > LONGEST_VERDICT || self.has_name() || self.body.ends_with(':') {
            return None;
        }
        // `FAILURES` and `ERRORS` are headings.
        let is_result = |(word, sense): &(&str, _)| match sense {
            Some(Sense::Passed) => !word.contains(char::is_lowercase),
            _ => matches!(*word, "FAIL" | "FAILED" | "FAILURE"),
        };
        let has_count = self.words.iter().any(|(word, _)| word.bytes().all(|b| b.is_ascii_digit()));
        let mut senses = self.plain().map(|(_, sense)| *sense).peekable();
        if self.words.iter().take(2).any(is_result) {
            Some(ResultWord::InCapitals)
        } else if self.has(Sense::Failed) {
            (!has_count).then_some(ResultWord::Failure)
        } else {
            let is_said = senses.peek().is_some();
            (is_said && senses.all(|it| matches!(it, Some(Sense::Passed | Sense::Filler))))
                .then_some(ResultWord::Success)
        }
    }

    pub fn is_ticked(&self) -> bool {
        self.body.starts_with(['✓', '✔', '√', '✅'])
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// What a linter says of a file may hold any word.
    pub fn is_incidental(&self) -> bool {
        let is_about_a_file = || self.body.split(' ').next().is_some_and(|it| is_name(it) && it.ends_with(':'));
        self.has(Sense::Incidental) && !self.has_result() && !is_about_a_file()
    }
}

#[cfg(test)]
mod tests {
    use super::Wording;

    #[test]
    fn a_count_of_no_failures_is_no_trouble() {
        for (row, is_trouble) in [
            ("[INFO] Tests run: 4, Failures: 0, Errors: 0, Skipped: 0, Time elapsed: 2.1 s - in a.CartTest", false),
            ("12 examples, 0 failures, 0 errors", false),
            ("[INFO] Tests run: 4, Failures: 0, Errors: 1, Skipped: 0", true),
            ("0 failures, 2 errors", true),
            ("error: 0 is no valid port", true),
        ] {
            assert_eq!(Wording::of(row).trouble(false).is_some(), is_trouble, "{row}");
        }
    }
}
