//! The one way in which a name or a line is split into words.

/// The runs of letters and digits in `text`.
pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Whether one of the words of `text` is among `known`, in upper or lower case.
pub fn has_word(text: &str, known: &[&str]) -> bool {
    words(text).any(|word| known.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

/// The words without a digit, which are the same from one run to the next.
pub fn steady_words(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}

/// A step whose name opens with one of these passes results on or tidies up. Any other may check something.
const AFTERWORK: [&str; 16] = [
    "post", "complete", "upload", "publish", "report", "save", "store", "archive", "cache", "clean", "cleanup", "stop",
    "notify", "comment", "deploy", "codecov",
];

/// Only a skipped step's name is known. In Actions an unnamed one is called `Run OWNER/ACTION@VERSION` or `Run COMMAND`.
pub fn is_a_check_step(step: &str) -> bool {
    let action = step.strip_prefix("Run ").filter(|it| it.contains('@') && !it.contains(' '));
    let name = action.and_then(|action| action.split_once('/')).map_or(step, |(_, name)| name);
    !words(name).next().is_some_and(|first| has_word(first, &AFTERWORK))
}

#[cfg(test)]
mod tests {
    use super::is_a_check_step;

    #[test]
    fn a_skipped_step_may_be_a_check_unless_it_only_reports_or_tidies_up() {
        for step in
            ["Run cargo clippy", "e2e", "Test and upload the report", "Run ./upload-test.sh", "Run acme/mypy@v1"]
        {
            assert!(is_a_check_step(step), "{step}");
        }
        for step in ["Post Run actions/checkout@v4", "Upload test results", "Run actions/upload-artifact@v4"] {
            assert!(!is_a_check_step(step), "{step}");
        }
    }
}
