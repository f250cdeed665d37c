//! Shell commands, for the repository's root, that show one failure again and that mend it.
//!
//! They keep the step's own command with every option that is not known to select, report or change. A test's name is
//! a stranger's text, so every word is quoted, but for those of the step's own that hold a variable.

use super::runners::{self, LOCK_FILES, RUNNERS, Runner, SWITCHES, operand};
use crate::model::{Failure, FailureKind};
use crate::scan::text::script::Script;
use crate::scan::text::shell::{self, ShellCommand, Word};

/// Runners whose selection opens with a word for "everywhere", each with the rule that names where tests failed.
const NARROWED_BY: [(&str, &str); 2] = [("go.test", "go.package-failed"), ("gradle.test", "gradle.summary")];
/// What puts a Node.js project's own programs on the path.
const NODE_LAUNCHERS: [&str; 7] = ["npx", "npm", "pnpm", "yarn", "bun", "bunx", "node"];

/// How a step starts a runner.
struct Call {
    /// Up to the runner's name, then the options to keep.
    words: Vec<String>,
    /// A word may be an option's value or a path to check, so the step's own paths stay.
    is_whole: bool,
    /// The words that the shell expands, each with how the script writes it.
    as_written: Vec<(String, String)>,
}

/// `reproduce` and `fix`. `only_part` gives the one package or task in which a rule says that something failed.
pub fn commands(
    failure: &Failure,
    script: &Script,
    only_part: &dyn Fn(&str) -> Option<String>,
) -> (Option<String>, Option<String>) {
    let Some((runner, call, selection)) = call_for(failure, script, only_part) else {
        let renewal =
            LOCK_FILES.iter().find(|(said, _)| failure.kind == FailureKind::Setup && runners::says(failure, said));
        return (None, renewal.and_then(|(_, command)| line(failure, command.split(' '), &[])));
    };
    let checking =
        if failure.test.is_some() { 0 } else { selection.iter().take_while(|it| it.starts_with('-')).count() };
    let (checking, selection) = selection.split_at(checking);
    let with = |options: Vec<&str>| {
        let selection = selection.iter().filter(|_| !call.is_whole).map(String::as_str);
        line(failure, call.words.iter().map(String::as_str).chain(options).chain(selection), &call.as_written)
    };
    // A snapshot is renewed for one test or not at all.
    let fix = (runner.fix)(failure).filter(|_| !call.is_whole || failure.test.is_none());
    (with(checking.iter().map(String::as_str).collect()), fix.and_then(|options| with(options.to_vec())))
}

/// The words that run a failed test alone, if `script` is one call of its runner.
pub fn one_test(failure: &Failure, script: &str) -> Option<Vec<String>> {
    let [command] = &shell::parse(script)[..] else { return None };
    let mut runners = RUNNERS.iter().filter(|runner| runner.rules.iter().any(|it| failure.rule.starts_with(it)));
    let (runner, call) = runners.find_map(|runner| Some((runner, call(script, command, runner, failure)?)))?;
    Some([call.words, (runner.select)(failure)?].concat())
}

fn call_for(
    failure: &Failure,
    script: &Script,
    only_part: &dyn Fn(&str) -> Option<String>,
) -> Option<(&'static Runner, Call, Vec<String>)> {
    let is_of = |start: &&str| failure.rule.starts_with(start);
    let named = RUNNERS
        .iter()
        .filter(|runner| runner.rules.iter().any(is_of))
        .find_map(|runner| Some((runner, script.texts().into_iter().find_map(|text| call_in(text, runner, failure))?)));
    let usual = || {
        let runner = RUNNERS.iter().find(|runner| is_of(&runner.rules[0]))?;
        let words = runner.programs[0].split(' ').map(str::to_owned).collect();
        Some((runner, Call { words, is_whole: false, as_written: Vec::new() }))
    };
    let (runner, call) = named.or_else(usual)?;
    let mut selection = (runner.select)(failure)?;
    let part = NARROWED_BY.iter().find(|(name, _)| *name == runner.rules[0]).and_then(|(_, rule)| only_part(rule));
    // Go gives this name to files that are listed one by one.
    if let Some(part) = part.and_then(|part| operand(&part)).filter(|part| part != "command-line-arguments") {
        selection[0] = part;
    }
    Some((runner, call, selection))
}

/// In a subshell, so that the reader stays at the root.
pub fn in_folder(folder: &str, command: &str) -> Option<String> {
    Some(format!("(cd {} && {command})", quoted(&operand(folder)?)?))
}

fn line<'a>(
    failure: &Failure,
    words: impl Iterator<Item = &'a str>,
    as_written: &[(String, String)],
) -> Option<String> {
    let written = |word: &str| as_written.iter().find(|(text, _)| text == word).map(|(_, written)| written.clone());
    let command = words.map(|word| written(word).or_else(|| quoted(word))).collect::<Option<Vec<_>>>()?.join(" ");
    match failure.folder.as_deref() {
        Some(folder) => in_folder(folder, &command),
        None => Some(command),
    }
}

fn call_in(script: &str, runner: &Runner, failure: &Failure) -> Option<Call> {
    // Parsing a script costs far more than this.
    let mut names = runner.programs.iter().filter_map(|program| program.rsplit([' ', '/']).next());
    names
        .any(|name| script.contains(name))
        .then(|| shell::parse(script).iter().find_map(|it| call(script, it, runner, failure)))?
}

fn call(script: &str, command: &ShellCommand, runner: &Runner, failure: &Failure) -> Option<Call> {
    let words = &command.words;
    let end = runner.programs.iter().find_map(|program| {
        let program: Vec<_> = program.split(' ').collect();
        let is_program = |run: &[Word]| {
            run[0].text.rsplit('/').next() == program[0].rsplit('/').next()
                && run[1..].iter().map(|word| &word.text).eq(&program[1..])
        };
        Some(words.windows(program.len()).position(is_program)? + program.len())
    })?;
    if words[..end].iter().any(|word| matches!(word.text.as_str(), "install" | "add" | "echo")) {
        return None;
    }
    let mut start: Vec<&str> = words[..end].iter().map(|it| it.text.as_str()).collect();
    // A package's script finds its programs by name, and a developer's shell does not.
    let is_launcher = |word: &&str| NODE_LAUNCHERS.contains(word) || (word.contains('/') && !word.contains('='));
    if runner.programs[0].starts_with("npx ") && !start.iter().any(is_launcher) {
        start.retain(|word| word.contains('=') && !word.starts_with('-'));
        start.extend(runner.programs[0].split(' '));
    }
    if start.first().is_some_and(|word| word.contains('=')) {
        start.insert(0, "env");
    }
    let arguments = arguments(&words[end..], runner, failure);
    let is_whole = arguments.iter().any(|(_, role)| *role == Role::Unclear);
    // These select by a pattern, within the files that they are given.
    let needs_paths = failure.file.is_none() && runner.programs[0].starts_with("npx ");
    let kept = arguments
        .into_iter()
        .filter(|(_, role)| is_whole || needs_paths || *role == Role::Option)
        .map(|(word, _)| word);
    let written = |word: &Word| Some((word.text.clone(), script.get(word.span.clone())?.to_owned()));
    let as_written = words.iter().filter(|word| word.is_expanded).map(written).collect::<Option<_>>()?;
    Some(Call { words: start.into_iter().chain(kept).map(str::to_owned).collect(), is_whole, as_written })
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// An option or its value.
    Option,
    /// It says what to check.
    Operand,
    Unclear,
}

/// A runner's arguments less the dropped options.
fn arguments<'a>(words: &'a [Word], runner: &Runner, failure: &Failure) -> Vec<(&'a str, Role)> {
    let file = runners::path(failure).unwrap_or_default();
    let may_select = |word: &str| {
        let path = word.trim_start_matches("./").trim_end_matches("...");
        path == "."
            || path.contains('*')
            || file.starts_with(path)
            || matches!(word, "test" | "check" | "verify" | "build" | "install" | "clean")
    };
    let (mut kept, mut rest) = (Vec::new(), words.iter().peekable());
    while let Some(word) = rest.next() {
        let (text, name) = (word.text.as_str(), word.text.split('=').next().unwrap_or_default());
        let listed = runner
            .dropped
            .iter()
            .find(|it| it.strip_suffix('*').map_or(it.trim_end() == name, |it| text.starts_with(it)));
        let is_switch = SWITCHES.split(' ').any(|it| it == text) || text.starts_with("--no-") || text == "--";
        let may_have_value = text.starts_with('-') && name == text && listed.map_or(!is_switch, |it| it.ends_with(' '));
        let value = rest.next_if(|next| may_have_value && !next.text.starts_with('-'));
        match value {
            _ if listed == Some(&"--") => break,
            _ if listed.is_some() => {}
            Some(value) if may_select(&value.text) => kept.extend([(text, Role::Option), (&value.text, Role::Unclear)]),
            Some(value) => kept.extend([(text, Role::Option), (&value.text, Role::Option)]),
            None => kept.push((text, if text.starts_with('-') { Role::Option } else { Role::Operand })),
        }
    }
    kept
}

/// One pair of quotes reads best. It serves unless the word has what fish, unlike other shells, takes for an escape.
fn quoted(word: &str) -> Option<String> {
    let safest = shlex::try_quote(word).ok()?;
    let is_simple = !word.contains('\'') && !word.contains(r"\\") && !word.ends_with('\\');
    Some(if safest != word && is_simple { format!("'{word}'") } else { safest.into_owned() })
}
