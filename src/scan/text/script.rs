//! What a step runs: its script or its action, and the commands that it echoed as it went.

use std::sync::LazyLock;

use super::dialect::Work;
use super::network;
use crate::pattern::Pattern;
use crate::sanitize::head;

const LONGEST_SCRIPT: usize = 2000;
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
        r"^(?:sudo(?: -\w+)* )?(?:\w+=\S* )*(?:apt|apt-get|add-apt-repository|apk|dnf|yum|zypper|pacman|snap|brew|choco|winget",
        r"|scoop|rustup|sdkmanager|curl|wget|codecov|coveralls|docker (?:pull|push|login)|git (?:clone|fetch|lfs)",
        r"|gh (?:run|release) download|aws s3|gsutil|xcrun simctl)(?: |$)",
    ))
});
/// Commands that neither check anything nor call on a service.
static PLAIN_COMMAND: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(
        r"^(?:#|(?:sudo )?(?:set|echo|printf|export|cd|mkdir|chmod|sleep|exit|true|false|then|else|fi)(?: |$)|if \[)",
    )
});

static FAIL_FAST: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(
        r"(?m) --?(?:bail|fail-?fast|stop-on-(?:failure|error|defect)|max-failures|gtest_fail_fast)(?:$|[ =][^0f])",
    )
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
    is_cut: bool,
    pub work: Work,
    /// It runs in a shell, so only its exit code fails it.
    pub is_shell: bool,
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
            (_, Echo::Script) => self.add_line(row),
            (_, Echo::Inputs) => self.note_command(row.trim_start()),
            (_, Echo::Environment) => {}
        }
    }

    pub fn add_line(&mut self, line: &str) {
        self.note_request(line);
        self.is_cut |= self.text.len() + line.len() > LONGEST_SCRIPT;
        if !self.is_cut || self.text.is_empty() {
            self.text.extend([head(line, LONGEST_SCRIPT), "\n"]);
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

    /// Whether a runner was told to give up after a failure, which many do without a word.
    pub fn fails_fast(&self) -> bool {
        self.matches(&FAIL_FAST)
    }

    /// The commands that do something, or `None` if the script is not known in full.
    fn commands(&self) -> Option<Vec<String>> {
        let text = self.text().filter(|_| !self.is_cut)?.replace("\\\n", " ").replace("&&", ";");
        let commands = text.split(['\n', ';', '|']).map(str::trim);
        Some(commands.filter(|it| !it.is_empty() && !PLAIN_COMMAND.is_match(it)).map(str::to_owned).collect())
    }

    /// Whether the step only prepares the machine or moves files, and runs none of the project's code.
    pub fn only_calls_services(&self) -> bool {
        let are_services =
            |commands: Vec<String>| !commands.is_empty() && commands.iter().all(|it| SERVICE_COMMAND.is_match(it));
        self.work == Work::System || SERVICE_ACTION.is_match(&self.text) || self.commands().is_some_and(are_services)
    }

    /// Whether the step only passes on what other steps made, and so fails when they made nothing.
    pub fn only_reports(&self) -> bool {
        !self.is_shell && (self.text.is_empty() || self.only_calls_services() || REPORTING_ACTION.is_match(&self.text))
    }

    /// Whether the script checks nothing itself, as with `exit 1` on behalf of an earlier step.
    pub fn only_exits(&self) -> bool {
        self.is_shell && self.commands().is_some_and(|commands| commands.is_empty())
    }
}
