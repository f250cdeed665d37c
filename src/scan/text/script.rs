//! What a step runs: its script or its action, and the commands that it echoed as it went.

use std::cell::OnceCell;
use std::sync::LazyLock;

use super::dialect::Work;
use super::network;
use super::shell::{self, ShellCommand};
use crate::model::has_word;
use crate::pattern::Pattern;
use crate::sanitize::head;

const LONGEST_SCRIPT: usize = 20_000;
const KEPT_OF_ECHOES: usize = 2000;

static SERVICE_ACTION: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?i)^[\w.-]+/[\w./-]*(?:setup|checkout|cache|artifact|login|credentials|auth\b|toolchain|install|codecov|coveralls",
        r"|free-disk)[\w./-]*@",
    ))
});
static REPORTING_ACTION: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(r"(?i)^\S*(?:upload|report|publish|junit|comment|summary|annotat|notif|slack)\S*@")
});
static SERVICE_COMMAND: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"^(?:apt|apt-get|add-apt-repository|apk|dnf|yum|zypper|pacman|snap|brew|choco|winget",
        r"|scoop|rustup|sdkmanager|curl|wget|codecov|coveralls|docker (?:pull|push|login)|git (?:clone|fetch|lfs)",
        r"|gh (?:run|release) download|aws s3|gsutil|xcrun simctl)(?: |$)",
    ))
});
/// Programs that neither check anything nor call on a service.
const PLAIN_PROGRAMS: [&str; 23] = [
    "", "set", "echo", "printf", "export", "cd", "pushd", "popd", "mkdir", "chmod", "sleep", "exit", "true", "false",
    ":", "for", "case", "unset", "ulimit", "shopt", "trap", "break", "continue",
];
/// How a CI system words a job's result.
const RESULTS: [&str; 5] = ["success", "failure", "cancelled", "skipped", "needs"];

static LISTING_FORMATTER: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(
        r"\b(?:\w*fmt|gofumpt|goimports|prettier|stylua)\b[^\n;|&]* (?:-l|--list-different|-check|-list)\b",
    )
});
static FAIL_FAST: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"(?m)(?:[ =']--?(?:bail|fail-?fast|stop-on-(?:failure|error|defect)|max-failures|gtest_fail_fast)",
        r"|\bunittest\b[^\n;|&]* -[bcv]*f[bcv]*|\b(?:mocha|jest|uvu)\b[^\n;|&]* -b|\bplaywright test\b[^\n;|&]* -x)",
        r#"(?:$|['";)&|]|[ =](?:[^0f]|f[^a]|fa[^l]))"#,
    ))
});
/// A step does the same with and without it.
static WRAPPER: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(r#"[^\s;&|(]*triager(?:\.exe)?["']? run (?:(?:[^\n;&|]|\\\n)*?\s)??--\s(?:\s|\\\n)*"#)
});

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Echo {
    #[default]
    Script,
    Inputs,
    Environment,
}

#[derive(Default)]
pub struct Script {
    /// The script, or the name of the action.
    text: String,
    /// The action's inputs, and the latest commands that were echoed.
    echoes: String,
    reading: Echo,
    parsed: OnceCell<Option<Vec<ShellCommand>>>,
    is_cut: bool,
    /// The name that the log gives its step.
    pub title: String,
    pub work: Work,
    /// It runs in a shell, so only its exit code fails it.
    pub is_shell: bool,
    /// The CI system has echoed all of it, and not only the command that it began with or got to.
    pub is_echoed: bool,
    /// It makes a request to this machine.
    pub calls_local_host: bool,
}

impl Script {
    pub fn of_command(command: &str) -> Self {
        let mut script = Self { is_shell: true, ..Self::default() };
        script.add_line(command);
        script
    }

    /// Takes a row of the CI system's echo of the step: first the script, then its settings.
    pub fn read_echo(&mut self, row: &str) {
        match (row, self.reading) {
            ("with:", _) => self.reading = Echo::Inputs,
            ("env:", _) => self.reading = Echo::Environment,
            _ if row.starts_with("shell: ") => (self.is_shell, self.reading) = (true, Echo::Environment),
            (_, Echo::Script) => {
                self.is_echoed = true;
                self.add_line(row);
            }
            (_, Echo::Inputs) => self.note_command(row.trim_start()),
            (_, Echo::Environment) => {}
        }
    }

    pub fn add_line(&mut self, line: &str) {
        self.note_request(line);
        self.parsed.take();
        self.is_cut |= self.text.len() + line.len() > LONGEST_SCRIPT;
        if !self.is_cut || self.text.is_empty() {
            self.text.extend([head(line, LONGEST_SCRIPT), "\n"]);
            if line.contains("-- ") && self.text.contains("triager") {
                self.text = WRAPPER.replace(&self.text, "").unwrap_or_else(|| self.text.clone());
            }
        }
    }

    pub fn note_command(&mut self, command: &str) {
        self.note_request(command);
        if self.echoes.len() > 2 * KEPT_OF_ECHOES {
            self.echoes.drain(..self.echoes.floor_char_boundary(KEPT_OF_ECHOES));
        }
        self.echoes.extend([head(command, KEPT_OF_ECHOES), "\n"]);
    }

    fn note_request(&mut self, command: &str) {
        self.calls_local_host |=
            (command.contains("curl ") || command.contains("wget ")) && network::names_local_host(command);
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn text(&self) -> Option<&str> {
        Some(self.text.trim_end()).filter(|text| !text.is_empty())
    }

    /// The script, then the commands that it echoed, which show what a wrapper ran.
    pub fn texts(&self) -> [&str; 2] {
        [&self.text, &self.echoes]
    }

    pub fn matches(&self, pattern: &Pattern) -> bool {
        self.texts().into_iter().any(|text| pattern.is_match(text))
    }

    pub fn lists_unformatted_files(&self) -> bool {
        self.texts().iter().any(|text| text.contains(" -l") || text.contains("fmt")) && self.matches(&LISTING_FORMATTER)
    }

    /// Whether a runner was told to give up after a failure, which many do without a word.
    pub fn fails_fast(&self) -> bool {
        self.matches(&FAIL_FAST)
    }

    /// `None` if the script is not known in full.
    pub fn commands(&self) -> Option<Vec<ShellCommand>> {
        self.parsed.get_or_init(|| self.text().filter(|_| !self.is_cut).map(shell::parse)).clone()
    }

    /// The commands that do something.
    fn actions(&self) -> Option<Vec<ShellCommand>> {
        let is_branch = |it: &ShellCommand| it.is_condition && matches!(it.program(), "[" | "[[");
        Some(self.commands()?.into_iter().filter(|it| !is_plain(it) && !is_branch(it)).collect())
    }

    /// Whether the step only prepares the machine or moves files, and runs none of the project's code.
    pub fn only_calls_services(&self) -> bool {
        let are_services = |commands: Vec<ShellCommand>| !commands.is_empty() && commands.iter().all(calls_service);
        self.work == Work::System || SERVICE_ACTION.is_match(&self.text) || self.actions().is_some_and(are_services)
    }

    /// Whether the step only passes on what other steps made, and so fails when they made nothing.
    pub fn only_reports(&self) -> bool {
        !self.is_shell && (self.text.is_empty() || self.only_calls_services() || REPORTING_ACTION.is_match(&self.text))
    }

    /// Whether the script checks nothing itself, as with `exit 1` on behalf of an earlier step.
    pub fn only_exits(&self) -> bool {
        self.is_shell && self.actions().is_some_and(|commands| commands.is_empty())
    }

    /// Whether the script does nothing but print, exit, and test other jobs' results. Unless it does test those, all
    /// that it prints must be `is_silent`.
    pub fn only_reports_results(&self, is_silent: &dyn Fn(&str) -> bool) -> bool {
        let Some(commands) = self.commands() else { return false };
        let (printing, others): (Vec<_>, Vec<_>) =
            commands.iter().partition(|it| matches!(it.program(), "echo" | "printf") && it.joint != shell::Joint::Pipe);
        // The parser leaves out what is fed to a command, which is where `jq` gets the results.
        let has_results = others.iter().any(|command| match command.program() {
            "jq" => has_word(&self.text, &RESULTS),
            _ => command.words.iter().any(|word| has_word(&word.text, &RESULTS)),
        });
        let compares_constants = has_word(&self.text, &["true", "false"]) && !self.text.contains('$');
        let is_harmless = |command: &&ShellCommand| match command.program() {
            "exit" | "true" | "false" | "set" | "echo" | "printf" => true,
            "[" | "[[" | "test" => (has_results || compares_constants) && !tests_a_file(command),
            "" | "for" | "case" | "jq" => has_results && !command.arguments().any(|word| word.ends_with(".json")),
            _ => false,
        };
        let says_nothing = |command: &&ShellCommand| is_silent(&command.operands().collect::<Vec<_>>().join(" "));
        others.iter().all(is_harmless) && (has_results || printing.iter().all(says_nothing))
    }
}

pub fn is_plain(command: &ShellCommand) -> bool {
    PLAIN_PROGRAMS.contains(&command.program())
}

pub fn calls_service(command: &ShellCommand) -> bool {
    SERVICE_COMMAND.is_match(&command.line())
}

pub fn tests_a_file(command: &ShellCommand) -> bool {
    command.arguments().any(|word| ["-e", "-f", "-d", "-s", "-x", "-r", "-nt", "-ot"].contains(&word))
}

#[cfg(test)]
mod tests {
    use super::Script;
    use crate::scan::text::closing_lines::says_only_that_ci_failed;

    #[test]
    fn a_script_is_a_gate_only_if_it_checks_and_says_nothing_of_its_own() {
        for (script, is_gate) in [
            ("exit 1", true),
            ("echo \"::error::CI is red; see above\" >&2\nexit 1", true),
            ("if [[ \"failure\" != \"success\" || \"success\" != \"success\" ]]; then\n  exit 1\nfi", true),
            ("jq --exit-status 'all(.result == \"success\")' <<< '{\"test\": {\"result\": \"failure\"}}'", true),
            ("# Fail if anything did\nresult=\"cancelled\"\ntest \"$result\" = success", true),
            ("echo 'Run make generate.' && exit 1", false),
            ("echo 'Code generation failure'; exit 1", false),
            ("if [ true = true ]; then echo 'The lock file is stale'; exit 1; fi", false),
            ("git diff --quiet || exit 1", false),
            ("test -f dist/app.js", false),
            ("[ -s report.txt ] && echo success", false),
            ("[ \"$(git status --porcelain)\" = \"\" ] || { echo failure; exit 1; }", false),
            ("[ \"$COVERAGE\" -ge 80 ]", false),
            ("jq -e '.status == \"success\"' report.json", false),
            ("./ci/check.sh", false),
        ] {
            assert_eq!(Script::of_command(script).only_reports_results(&says_only_that_ci_failed), is_gate, "{script}");
        }
    }
}
