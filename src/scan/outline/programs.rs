//! What is known of the programs that scripts call. One that is not listed here may do anything.

use crate::model::{Failure, is_script};
use crate::scan::text::script;
use crate::scan::text::shell::ShellCommand;

/// How many words a wrapper may print before a command.
const LONGEST_PREFIX: usize = 12;

/// How the ids of a tool's rules begin, and the commands that start it. A rule that is not listed is for the program
/// that its id begins with.
const TOOLS: &[(&str, &[&str])] = &[
    ("pytest.", &["pytest", "py.test"]),
    ("unittest.", &["unittest", "nose2", "nosetests"]),
    ("python.lint", &["flake8", "ruff check", "pylint", "pycodestyle"]),
    ("python.format", &["black", "isort", "ruff format"]),
    ("python.coverage", &["pytest", "coverage report"]),
    ("ruff.format", &["ruff format"]),
    ("ruff.", &["ruff check"]),
    ("mypy.", &["mypy", "pyright"]),
    ("cargo.test", &["cargo test"]),
    ("nextest.", &["cargo nextest"]),
    ("rustfmt.", &["cargo fmt", "rustfmt"]),
    ("rustc.", &["cargo clippy"]),
    ("go.lint", &["golangci-lint", "staticcheck"]),
    ("go.audit", &["govulncheck"]),
    ("go.", &["go test", "gotestsum"]),
    ("gotestsum.", &["gotestsum"]),
    ("ginkgo.", &["ginkgo", "go test"]),
    ("jest.", &["jest", "react-scripts test"]),
    ("vitest.", &["vitest"]),
    ("mocha.", &["mocha", "cypress run", "hardhat test"]),
    ("playwright.", &["playwright test"]),
    ("node.", &["node --test"]),
    ("eslint.", &["eslint", "stylelint"]),
    ("prettier.", &["prettier"]),
    ("tsc.", &["tsc"]),
    ("js.audit", &["npm audit", "pnpm audit", "yarn audit"]),
    ("pip.audit", &["pip-audit"]),
    ("cargo.audit", &["cargo audit"]),
    ("surefire.", &["mvn", "mvnw"]),
    ("gradle.", &["gradle", "gradlew"]),
    ("dotnet.", &["dotnet test"]),
    ("xunit.", &["dotnet test"]),
    ("gtest.", &["ctest", "bazel test", "bazelisk test"]),
    ("bazel.", &["bazel test", "bazelisk test"]),
    ("xctest.", &["swift test", "xcodebuild"]),
    ("exunit.", &["mix test"]),
    ("dart.", &["dart test", "flutter test"]),
    ("tap.", &["bats", "tap", "tape", "prove", "node --test"]),
    ("perl.", &["prove"]),
    ("rubocop.", &["rubocop"]),
    ("shellcheck.", &["shellcheck"]),
    ("tools.lint", &["codespell", "markdownlint", "markdownlint-cli2", "hadolint", "yamllint", "shellcheck"]),
];

/// They get a step ready, and print no failed test or lint.
const PREPARING: [&str; 22] = [
    "source",
    ".",
    "git",
    "[",
    "[[",
    "test",
    "cmake",
    "venv",
    "virtualenv",
    "pip",
    "pip3",
    "corepack",
    "nvm",
    "go mod",
    "go build",
    "cargo build",
    "cargo fetch",
    "dotnet restore",
    "dotnet build",
    "uv sync",
    "npm ci",
    "docker compose up",
];
/// They show, move or send on what is there, and check nothing.
const TIDYING: [&str; 20] = [
    "rm",
    "cp",
    "mv",
    "ln",
    "ls",
    "cat",
    "head",
    "tail",
    "du",
    "df",
    "deactivate",
    "pwd",
    "touch",
    "kill",
    "tar",
    "date",
    "codecov",
    "coveralls",
    "docker stop",
    "docker compose down",
];
/// They pass on what they read, whatever it is.
const FILTERS: [&str; 11] = ["tee", "head", "tail", "sort", "uniq", "sed", "cut", "tr", "wc", "column", "base64"];
/// They run their goals in turn and stop at the first that fails.
const GOAL_RUNNERS: [&str; 13] = [
    "make",
    "gmake",
    "just",
    "task",
    "rake",
    "gradle",
    "gradlew",
    "run-s",
    "npm-run-all",
    "invoke",
    "mage",
    "sbt",
    "ninja",
];
const TASK_RUNNERS: [&str; 3] = ["turbo", "nx", "lerna"];
const PACKAGE_MANAGERS: [&str; 6] = ["npm", "pnpm", "yarn", "bun", "composer", "poe"];
/// Options of those that take a value.
const VALUED_OPTIONS: [&str; 12] =
    ["-C", "-f", "-j", "-p", "-x", "-w", "-F", "--workspace", "--prefix", "--filter", "--cwd", "--dir"];

/// Whether `command` starts with the words of `start`. Yarn and pnpm run a program that is no script of theirs.
fn is(command: &ShellCommand, start: &str) -> bool {
    let own = || [command.program()].into_iter().chain(command.arguments().filter(|word| !word.starts_with('+')));
    let starts = |skipped| start.split(' ').eq(own().skip(skipped).take(start.split(' ').count()));
    starts(0) || (matches!(command.program(), "yarn" | "pnpm") && start != "test" && starts(1))
}

/// Whether `command` starts the tool that reports such a failure.
pub fn reports(command: &ShellCommand, failure: &Failure) -> bool {
    match TOOLS.iter().find(|(rules, _)| failure.rule.starts_with(rules)) {
        Some((_, starts)) => starts.iter().any(|start| is(command, start)),
        None => failure.rule.split_once('.').is_some_and(|(tool, _)| failure.is_recognised() && is(command, tool)),
    }
}

pub fn is_known_tool(command: &ShellCommand) -> bool {
    TOOLS.iter().flat_map(|(_, starts)| *starts).any(|start| is(command, start))
}

/// The script in a line that a wrapper has printed after words of its own, from its first call of a known tool.
pub fn from_known_tool(line: &str) -> Option<&str> {
    let tails = [line].into_iter().chain(line.match_indices([' ', '\'', '"', '/']).map(|(at, _)| &line[at + 1..]));
    let starts_a_tool = |tail: &&str| {
        let mut rests = TOOLS.iter().flat_map(|(_, starts)| *starts).filter_map(|start| tail.strip_prefix(start));
        rests.any(|rest| rest.starts_with([' ', ';']))
    };
    tails.take(LONGEST_PREFIX).take_while(|tail| !tail.starts_with("install ")).find(starts_a_tool)
}

pub fn prepares(command: &ShellCommand) -> bool {
    command.is_substituted
        || script::calls_service(command)
        || PREPARING.iter().any(|start| is(command, start))
        || (command.program() == "yarn" && command.operands().next().is_none())
        || (command.operands().take(2).any(|word| word == "install") && !runs_goals(command) && !is_known_tool(command))
}

/// Whether a job that leaves this command out has checked as much.
pub fn checks_nothing(command: &ShellCommand) -> bool {
    let is_filter = command.is_piped && FILTERS.iter().any(|start| is(command, start));
    let only_finds = command.program() == "find" && !command.arguments().any(|word| word.starts_with("-exec"));
    let is_query = only_finds || command.arguments().eq(["--version"]);
    script::is_plain(command) || is_filter || is_query || TIDYING.iter().any(|start| is(command, start))
}

/// Whether it may fail without printing anything.
pub fn is_mute(command: &ShellCommand) -> bool {
    let is_quiet = command.arguments().any(|word| matches!(word, "-q" | "--quiet" | "-s" | "--silent"));
    matches!(command.program(), "[" | "[[" | "test") || (is_quiet && command.program() != "pytest")
}

/// Whether it only reads what a check before it in one pipeline prints, and so ran when that did.
pub fn reads_a_check(command: &ShellCommand) -> bool {
    command.is_piped && !matches!(command.program(), "xargs" | "parallel" | "sh" | "bash") && !is_known_tool(command)
}

pub fn is_exit_code(value: &str) -> bool {
    value.parse::<u8>().is_ok() || ["$?", "$((", "${PIPESTATUS"].iter().any(|start| value.starts_with(start))
}

/// Whether it only tests a variable in which `script` notes that something failed.
pub fn tests_a_status(command: &ShellCommand, script: &[ShellCommand]) -> bool {
    let is_status = |name: &str| {
        let assigned = script.iter().flat_map(|it| &it.words).filter(|word| word.is_assignment());
        let mut values = assigned.filter_map(|word| word.text.strip_prefix(name)?.strip_prefix('=')).peekable();
        name == "?" || name.starts_with("PIPESTATUS") || (values.peek().is_some() && values.all(is_exit_code))
    };
    let mut variables = command.arguments().filter_map(|word| word.strip_prefix('$')).peekable();
    matches!(command.program(), "[" | "[[" | "test")
        && !script::tests_a_file(command)
        && variables.peek().is_some()
        && variables.all(|name| is_status(name.trim_matches(['{', '}']).split(':').next().unwrap_or_default()))
}

fn plain_operands(command: &ShellCommand) -> Vec<&str> {
    let before = [""].into_iter().chain(command.arguments());
    let arguments = before.zip(command.arguments()).take_while(|(_, word)| *word != "--");
    let is_operand = |(before, word): &(&str, &str)| {
        let is_value =
            VALUED_OPTIONS.contains(before) && (*before != "-j" || word.starts_with(['$', '1', '2', '4', '8']));
        !word.starts_with('-') && !word.contains('=') && !is_value
    };
    arguments.filter(is_operand).map(|(_, word)| word).collect()
}

pub fn runs_goals(command: &ShellCommand) -> bool {
    GOAL_RUNNERS.contains(&command.program())
}

/// The `make a b` of `docker run image make a b`.
pub fn wrapped_goal_runner(command: &ShellCommand) -> Option<ShellCommand> {
    let at = command.words.iter().position(|word| GOAL_RUNNERS.contains(&word.name()))?;
    (at > command.program_at()).then(|| ShellCommand { words: command.words[at..].to_vec(), ..command.clone() })
}

pub fn keeps_going(command: &ShellCommand) -> bool {
    let short = if matches!(command.program(), "run-s" | "run-p" | "npm-run-all") { "-c" } else { "-k" };
    command.arguments().any(|word| {
        word == short || matches!(word, "--keep-going" | "--continue" | "--continue=always" | "--continue-on-error")
    })
}

/// Whether it runs commands side by side, and ends the others when one fails.
pub fn kills_others(command: &ShellCommand) -> bool {
    let has = |short, long| command.arguments().any(|word| word == short || word.starts_with(long));
    match command.program() {
        "run-p" => !keeps_going(command),
        "npm-run-all" => has("-p", "--parallel") && !keeps_going(command),
        "concurrently" => has("-k", "--kill-others"),
        _ => false,
    }
}

/// The last of several goals, if an earlier one that fails keeps it from running.
pub fn last_goal(command: &ShellCommand) -> Option<&str> {
    let goals = plain_operands(command);
    let are_several = goals.len() > 1 || goals.iter().any(|goal| goal.contains('*'));
    goals.last().copied().filter(|_| runs_goals(command) && are_several && !keeps_going(command))
}

pub fn goals(command: &ShellCommand) -> Vec<&str> {
    if runs_goals(command) { plain_operands(command) } else { Vec::new() }
}

/// Empty for the default goal. Nothing if it keeps going.
pub fn only_make_goal(command: &ShellCommand) -> Option<&str> {
    let is_make = matches!(command.program(), "make" | "gmake") && !keeps_going(command);
    is_make.then(|| plain_operands(command).last().copied().unwrap_or_default())
}

/// Whether a known tool goes on to further work of its own when it passes.
pub fn has_later_phases(command: &ShellCommand) -> bool {
    match command.program() {
        "mvn" | "mvnw" => plain_operands(command).last() != Some(&"test"),
        // After a failure these do not check the coverage.
        "pytest" => command.arguments().any(|word| word == "--no-cov-on-fail"),
        "vitest" => command.arguments().any(|word| word.starts_with("--coverage")),
        _ => runs_goals(command) && !keeps_going(command),
    }
}

/// Whether it runs a script in each of several packages.
pub fn runs_tasks(command: &ShellCommand) -> bool {
    let is_recursive = |word: &str| {
        matches!(word, "-r" | "--recursive" | "-ws" | "--workspaces" | "workspaces" | "-F")
            || word.starts_with("--filter")
    };
    let packages = command.arguments().filter(|word| *word == "-w" || word.starts_with("--workspace")).count();
    TASK_RUNNERS.iter().any(|runner| is(command, runner))
        || (PACKAGE_MANAGERS.contains(&command.program()) && (packages > 1 || command.arguments().any(is_recursive)))
}

/// The name of the package's script that it runs.
pub fn package_script(command: &ShellCommand) -> Option<&str> {
    let is_call = PACKAGE_MANAGERS.contains(&command.program()) && !prepares(command) && !is_known_tool(command);
    let name = plain_operands(command).into_iter().find(|word| !matches!(*word, "run" | "run-script"));
    name.filter(|_| is_call).map(|name| if name == "t" { "test" } else { name })
}

/// Whether it runs the project's own list of commands, and not one program.
pub fn is_opaque(command: &ShellCommand) -> bool {
    let path = command.words.get(command.program_at()).map_or("", |word| &word.text);
    let is_interpreter =
        matches!(command.program(), "sh" | "bash" | "python" | "node" | "ruby" | "perl" | "pwsh" | "docker");
    let is_given_a_script = !is_known_tool(command) && command.operands().any(is_script);
    path.contains(['/', '$'])
        || is_interpreter
        || is_given_a_script
        || runs_goals(command)
        || package_script(command).is_some()
}
