//! A shell command that runs one failed test, or checks one file, alone.
//!
//! It starts as the step's own command does, and keeps the options that say how to build and configure. A test's name
//! is a stranger's text, so every word is quoted.

use crate::model::Failure;
use crate::scan::text::script::Script;
use crate::scan::text::shell;

struct Runner {
    /// How the ids of its rules begin. Those after the first are shared with other tools, so they count only if the
    /// step names this one.
    rules: &'static [&'static str],
    /// The ways to start it, the usual one first.
    programs: &'static [&'static str],
    /// The options to keep. One that ends in a space takes a value, and one that ends in `*` is a prefix.
    options: &'static [&'static str],
    select: fn(&Failure) -> Option<Vec<String>>,
}

const CARGO_OPTIONS: &[&str] = &[
    "-p ",
    "--package ",
    "--features ",
    "-F ",
    "--manifest-path ",
    "--target ",
    "--profile ",
    "--workspace",
    "--all",
    "--all-features",
    "--no-default-features",
    "--release",
    "--locked",
];

const RUNNERS: &[Runner] = &[
    Runner {
        rules: &["pytest."],
        programs: &["pytest"],
        options: &["-c ", "-p ", "--rootdir ", "--import-mode ", "--doctest-modules"],
        select: |it| operand(it.test.as_ref().filter(|test| test.contains(".py"))?).map(|test| vec![test]),
    },
    Runner {
        rules: &["unittest."],
        programs: &["python -m unittest", "python3 -m unittest", "manage.py test"],
        options: &["--settings "],
        select: |it| {
            let (name, rest) = it.test.as_ref()?.split_once(" (")?;
            let class = rest.split(')').next()?;
            Some(vec![if class.ends_with(&format!(".{name}")) { class.to_owned() } else { format!("{class}.{name}") }])
        },
    },
    Runner {
        rules: &["cargo.test"],
        programs: &["cargo test"],
        options: CARGO_OPTIONS,
        select: |it| Some(words(["--", "--exact", &operand(it.test.as_ref().filter(|test| !test.contains(' '))?)?])),
    },
    Runner {
        rules: &["nextest.", "cargo.test"],
        programs: &["cargo nextest run"],
        options: CARGO_OPTIONS,
        select: |it| Some(words(["-E", &format!("test(={})", it.test.as_ref()?.rsplit(' ').next()?)])),
    },
    Runner {
        rules: &["go"],
        programs: &["go test"],
        options: &["-race", "-short", "-tags ", "-timeout "],
        select: |it| {
            let levels: Vec<_> = it.test.as_ref()?.split('/').map(exactly).collect();
            Some(words(["./...", "-run", &levels.join("/")]))
        },
    },
    Runner {
        rules: &["jest.failed"],
        programs: &["npx jest", "jest"],
        options: &["--config ", "-c "],
        select: |it| in_file(it, "-t", &exactly(&it.test.as_ref()?.replace(" › ", " "))),
    },
    Runner {
        rules: &["vitest.failed"],
        programs: &["npx vitest run", "vitest run"],
        options: &["--config ", "-c ", "--project "],
        select: |it| {
            in_file(
                it,
                "-t",
                &format!("{}$", regex::escape(&it.test.as_ref()?.split_once(" > ")?.1.replace(" > ", " "))),
            )
        },
    },
    Runner {
        rules: &["mocha."],
        programs: &["npx mocha", "mocha"],
        options: &["--config ", "--require ", "-r "],
        select: |it| in_file(it, "--grep", &exactly(it.test.as_ref().filter(|test| !test.contains("\" hook"))?)),
    },
    Runner {
        rules: &["playwright."],
        programs: &["npx playwright test", "playwright test"],
        options: &["--config ", "-c ", "--project "],
        select: |it| it.test.as_ref().and(at_line(it)),
    },
    Runner {
        rules: &["surefire."],
        programs: &["mvn", "mvnw"],
        options: &["-B", "-o", "-am", "-P*", "-pl ", "-f ", "-s "],
        select: |it| {
            let (class, method) = method_of(it)?;
            Some(words(["test", &format!("-Dtest={class}#{method}"), "-Dsurefire.failIfNoSpecifiedTests=false"]))
        },
    },
    Runner {
        rules: &["gradle.test"],
        programs: &["./gradlew", "gradlew", "gradle"],
        options: &["--offline", "-P*", "-p "],
        select: |it| method_of(it).map(|(class, method)| words(["test", "--tests", &format!("{class}.{method}")])),
    },
    Runner {
        rules: &["dotnet.test", "xunit."],
        programs: &["dotnet test"],
        options: &["-c ", "--configuration ", "-f ", "--framework "],
        select: |it| {
            method_of(it).map(|(class, method)| words(["--filter", &format!("FullyQualifiedName={class}.{method}")]))
        },
    },
    Runner {
        rules: &["ctest.", "gtest.failed"],
        programs: &["ctest"],
        options: &["--test-dir ", "--preset ", "-C "],
        select: |it| Some(words(["--output-on-failure", "-R", &exactly(it.test.as_ref()?)])),
    },
    Runner { rules: &["rspec."], programs: &["rspec"], options: &["-I ", "-r "], select: at_line },
    Runner { rules: &["exunit."], programs: &["mix test"], options: &[], select: at_line },
    Runner {
        rules: &["phpunit."],
        programs: &["vendor/bin/phpunit", "phpunit"],
        options: &["-c ", "--configuration "],
        select: |it| {
            in_file(it, "--filter", &format!("/::{}\\b/", it.test.as_ref()?.split_once("::")?.1.split(' ').next()?))
        },
    },
    Runner {
        rules: &["bazel.test"],
        programs: &["bazel test", "bazelisk test"],
        options: &["--config ", "-c "],
        select: |it| Some(vec![operand(it.test.as_ref()?)?]),
    },
    Runner { rules: &["eslint."], programs: &["npx eslint", "eslint"], options: &["-c ", "--config "], select: file },
    Runner { rules: &["mypy."], programs: &["mypy"], options: &["--strict", "--config-file "], select: file },
    Runner {
        rules: &["ruff.", "python.lint"],
        programs: &["ruff check"],
        options: &["--config ", "--select "],
        select: file,
    },
    Runner {
        rules: &["flake8.", "python.lint"],
        programs: &["flake8"],
        options: &["--config ", "--select "],
        select: file,
    },
    Runner { rules: &["pylint.", "python.lint"], programs: &["pylint"], options: &["--rcfile "], select: file },
    Runner { rules: &["rubocop."], programs: &["rubocop"], options: &["-c ", "--config "], select: file },
    Runner { rules: &["shellcheck."], programs: &["shellcheck"], options: &["-x", "-S "], select: file },
];

/// Runners whose selection opens with a word for "everywhere", each with the rule that names where tests failed.
const NARROWED_BY: [(&str, &str); 2] = [("go", "go.package-failed"), ("gradle.test", "gradle.summary")];
/// What puts a Node.js project's own programs on the path.
const NODE_LAUNCHERS: [&str; 7] = ["npx", "npm", "pnpm", "yarn", "bun", "bunx", "node"];

/// `only_part` gives the one package or task in which a rule says that something failed.
pub fn command(failure: &Failure, script: &Script, only_part: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let is_of = |start: &&str| failure.rule.starts_with(start);
    let named = RUNNERS
        .iter()
        .filter(|runner| runner.rules.iter().any(is_of))
        .find_map(|runner| Some((runner, script.texts().into_iter().find_map(|text| runner.as_run_by(text))?)));
    let usual = || {
        let runner = RUNNERS.iter().find(|runner| is_of(&runner.rules[0]))?;
        Some((runner, (None, runner.programs[0].split(' ').map(str::to_owned).collect())))
    };
    let (runner, (folder, mut command)) = named.or_else(usual)?;
    let mut selection = (runner.select)(failure)?;
    let part = NARROWED_BY.iter().find(|(name, _)| *name == runner.rules[0]).and_then(|(_, rule)| only_part(rule));
    // Go gives this name to files that are listed one by one.
    if let Some(part) = part.and_then(|part| operand(&part)).filter(|part| part != "command-line-arguments") {
        selection[0] = part;
    }
    command.extend(selection);
    let command = command.iter().map(|word| quoted(word)).collect::<Option<Vec<_>>>()?.join(" ");
    match folder {
        Some(folder) => Some(format!("cd {} && {command}", quoted(&folder)?)),
        None => Some(command),
    }
}

impl Runner {
    /// The folder in which a script starts this runner, and its command without what selects tests.
    fn as_run_by(&self, script: &str) -> Option<(Option<String>, Vec<String>)> {
        // Splitting a script into words costs far more than this.
        if !self.programs.iter().filter_map(|program| program.rsplit([' ', '/']).next()).any(|it| script.contains(it)) {
            return None;
        }
        let mut folder = None;
        for command in shell::parse(script) {
            let words: Vec<_> = command.words.iter().map(|word| word.text.as_str()).collect();
            if let ["cd", path] = words[..] {
                folder = operand(path).filter(|path| !path.contains('$'));
            } else if let Some(command) = self.start_in(&words) {
                return Some((folder, command));
            }
        }
        None
    }

    fn start_in(&self, words: &[&str]) -> Option<Vec<String>> {
        let end = self.programs.iter().find_map(|program| {
            let program: Vec<_> = program.split(' ').collect();
            let is_program =
                |run: &[&str]| run[0].rsplit('/').next() == program[0].rsplit('/').next() && run[1..] == program[1..];
            Some(words.windows(program.len()).position(is_program)? + program.len())
        })?;
        if words[..end].iter().any(|word| matches!(*word, "install" | "add" | "echo")) {
            return None;
        }
        // What the shell would have expanded is not known.
        let is_known = |word: &&str| !word.contains('$');
        let mut command: Vec<_> = words[..end].iter().copied().filter(is_known).collect();
        // A package's script finds its programs by name, and a developer's shell does not.
        let is_launcher = |word: &&str| NODE_LAUNCHERS.contains(word) || (word.contains('/') && !word.contains('='));
        if self.programs[0].starts_with("npx ") && !command.iter().any(is_launcher) {
            command.retain(|word| word.contains('=') && !word.starts_with('-'));
            command.extend(self.programs[0].split(' '));
        }
        if command.first().is_some_and(|word| word.contains('=')) {
            command.insert(0, "env");
        }
        let mut rest = words[end..].iter().copied();
        while let Some(word) = rest.next() {
            let name = word.split('=').next().unwrap_or_default();
            let takes_value = self.options.iter().any(|option| option.strip_suffix(' ') == Some(name));
            let is_flag =
                |option: &&str| option.strip_suffix('*').map_or(*option == word, |start| word.starts_with(start));
            let option: Vec<_> =
                [word].into_iter().chain((takes_value && name == word).then(|| rest.next()).flatten()).collect();
            if (takes_value || self.options.iter().any(is_flag)) && option.iter().all(is_known) {
                command.extend(option);
            }
        }
        Some(command.into_iter().map(str::to_owned).collect())
    }
}

/// One pair of quotes reads best. It serves unless the word has what fish, unlike other shells, takes for an escape.
fn quoted(word: &str) -> Option<String> {
    let safest = shlex::try_quote(word).ok()?;
    let is_simple = !word.contains('\'') && !word.contains(r"\\") && !word.ends_with('\\');
    Some(if safest != word && is_simple { format!("'{word}'") } else { safest.into_owned() })
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// A name that starts with a dash would be taken for an option.
fn operand(text: &str) -> Option<String> {
    (!text.starts_with('-')).then(|| text.to_owned())
}

fn exactly(name: &str) -> String {
    format!("^{}$", regex::escape(name))
}

/// The failure's file as a developer's checkout has it. Hosted runners check out to `work/NAME/NAME`.
fn path(failure: &Failure) -> Option<String> {
    let file = failure.file.as_deref()?;
    let inside =
        file.split_once("/work/").filter(|_| file.starts_with('/')).and_then(|(_, rest)| rest.splitn(3, '/').nth(2));
    operand(inside.unwrap_or(file))
}

fn file(failure: &Failure) -> Option<Vec<String>> {
    Some(vec![path(failure)?])
}

fn at_line(failure: &Failure) -> Option<Vec<String>> {
    Some(vec![format!("{}:{}", path(failure)?, failure.file_line?)])
}

fn in_file(failure: &Failure, option: &str, pattern: &str) -> Option<Vec<String>> {
    Some(path(failure).into_iter().chain(words([option, pattern])).collect())
}

/// From `pkg.Class.method(String)[1]`.
fn method_of(failure: &Failure) -> Option<(&str, &str)> {
    let name = failure.test.as_deref()?.split(['(', '[', '{']).next()?;
    name.rsplit_once('.')
        .filter(|(_, method)| !failure.rule.starts_with("surefire") || !method.starts_with(char::is_uppercase))
}
