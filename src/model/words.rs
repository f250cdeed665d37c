//! The one way in which a name or a line is split into words, and what the names of steps and files tell.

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

/// Whether a file of this name lists commands to run.
pub fn is_script(name: &str) -> bool {
    const ENDINGS: &str = ".sh .bash .ps1 .bat .cmd .mk akefile ustfile Taskfile.yml tox.ini noxfile.py";
    ENDINGS.split(' ').any(|ending| name.ends_with(ending))
}

/// A step whose name opens with one of these passes results on or tidies up, unless the rest says otherwise.
const AFTERWORK: [&str; 16] = [
    "post", "complete", "upload", "publish", "report", "save", "store", "archive", "cache", "clean", "cleanup", "stop",
    "notify", "comment", "deploy", "codecov",
];

const CHECKS: [&str; 8] = ["test", "tests", "check", "checks", "build", "lint", "spec", "specs"];
const CHECKING: [&str; 8] = ["check", "fail", "verify", "validate", "assert", "enforce", "threshold", "smoke"];

/// Only a skipped step's name is known. In Actions an unnamed one is called `Run OWNER/ACTION@VERSION` or `Run COMMAND`.
pub fn is_a_check_step(step: &str) -> bool {
    let action = step.strip_prefix("Run ").filter(|it| it.contains('@') && !it.contains(' '));
    let name = action.and_then(|action| action.split_once('/')).map_or(step, |(_, name)| name);
    let names_a_check = has_word(name, &CHECKING) || words(name).next_back().is_some_and(|it| has_word(it, &CHECKS));
    // The runner puts this before the name of a step that cleans up after itself.
    !step.starts_with("Post ") && (names_a_check || !words(name).next().is_some_and(|it| has_word(it, &AFTERWORK)))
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
        for step in
            ["Clean build", "Deploy and smoke test", "Store tests", "Post-install checks", "Report, fail under 90%"]
        {
            assert!(is_a_check_step(step), "{step}");
        }
        for step in
            ["Post Build", "Post Run actions/checkout@v4", "Upload test results", "Run actions/upload-artifact@v4"]
        {
            assert!(!is_a_check_step(step), "{step}");
        }
    }
}
