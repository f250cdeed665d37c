//! Tells a line that says only that something failed from one that says what is wrong.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::volatile;
use crate::model::Failure;
use crate::pattern::Pattern;

/// The words of which tools make their closing lines. Any other word says something about the cause.
const EMPTY_WORDS: &str = "error errors err fatal fail fails failed failing failure failures test tests spec specs suite \
    suites case cases unit build command process script task step job run runs check checks lint target execution exit \
    exited code status non zero returned completed finished ended occurred encountered found detected problem problems \
    issue issues see please above below log logs console output details for more information some one or of in on with during \
    the an there was were is are has have had did not pass passed succeed successful successfully due to previous total ok";

static EXIT_REPORT: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(
        r"(?i)\bexit(?:ed)?(?: with)?(?: non-zero| exit| error)* (?:code|status|value)\b|\bcommand failed\b|\bnon-zero (?:exit|code)",
    )
});

static FAILED_WORK: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?i)execution failed for task|compilation (?:error|failed)|error compiling\b|could not compile|-failed$",
        r"|\bfailed \(exit \d|\bfailed to execute\.?$|unexpected exit code|encountered (?:an|one or more) errors?\b",
        r"|^\W*too many (?:retries|attempts)\b",
    ))
});
const ADVICE: [&str; 11] = [
    "try ",
    "see ",
    "for more ",
    "for help",
    "documentation:",
    "hint:",
    "help:",
    "re-run ",
    "rerun ",
    "to rerun",
    "learn more",
];

static NEW_WORK: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"^\W{0,4}(?:Running|Building|Compiling|Generating|Bundling|Checking|Testing|Linting|Validating|Analy[sz]ing) ",
        r"|^> [a-z@]|^added \d+ packages|^Successfully installed",
    ))
});

/// Whether a line shows a step going on to its own work, and not giving up.
pub fn shows_new_work(text: &str) -> bool {
    NEW_WORK.is_match(text)
}

/// Whether a wrapper says which of its tasks failed, and not why.
pub fn names_failed_work(text: &str) -> bool {
    FAILED_WORK.is_match(text)
}

/// Whether a line says why something failed, and not only that it did.
pub fn gives_a_reason(text: &str) -> bool {
    !is_summary(text) && !names_failed_work(text) && !reports_exit(text)
}

/// Whether a line says what to do next, and not what is wrong.
pub fn is_advice(text: &str) -> bool {
    ADVICE
        .iter()
        .any(|start| text.as_bytes().get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes())))
}

fn is_empty_word(word: &str) -> bool {
    static SET: LazyLock<FxHashSet<&str>> = LazyLock::new(|| EMPTY_WORDS.split(' ').collect());
    SET.contains(word.to_ascii_lowercase().as_str())
}

pub fn is_summary(text: &str) -> bool {
    volatile::words(text).all(is_empty_word)
}

/// The same, in the words of a job that only sums up others.
pub fn says_only_that_ci_failed(text: &str) -> bool {
    const ABOUT_CI: &str = "ci red green all any at least jobs workflow pipeline required needed upstream dependent \
        dependency dependencies cancelled canceled skipped something gate because so";
    volatile::words(text).all(|word| is_empty_word(word) || ABOUT_CI.split(' ').any(|it| it.eq_ignore_ascii_case(word)))
}

/// Whether `text` is a summary that at most names the tool which reported one of these failures.
pub fn sums_up(text: &str, failures: &[Failure]) -> bool {
    let is_tool = |word: &str| {
        failures.iter().filter_map(|it| it.rule.split_once('.')).any(|(tool, _)| tool.eq_ignore_ascii_case(word))
    };
    volatile::words(text).all(|word| is_empty_word(word) || is_tool(word))
}

/// Whether `text` says no more than that the tests at some path failed.
pub fn sums_up_tests(text: &str) -> bool {
    let mut words = text.split(' ').filter(|piece| !piece.contains(['/', '\\'])).flat_map(volatile::words);
    words.clone().any(|word| word.eq_ignore_ascii_case("test") || word.eq_ignore_ascii_case("tests"))
        && words.all(is_empty_word)
}

/// Whether a wrapper says how the command that it ran has ended.
pub fn reports_exit(text: &str) -> bool {
    EXIT_REPORT.is_match(text)
}

/// Whether `text` says no more than that one of these tests failed.
pub fn restates_test(text: &str, failures: &[Failure]) -> bool {
    let is_about = |test: &str| {
        let rest = text.split(' ').filter(|piece| !piece.contains(['/', '\\']));
        rest.flat_map(volatile::words).all(|word| is_empty_word(word) || test.contains(word))
    };
    failures.iter().filter_map(|failure| failure.test.as_deref()).any(|test| text.contains(test) && is_about(test))
}
