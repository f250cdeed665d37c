//! Reads what wrappers such as npm and make say of the scripts that they run.

use std::sync::LazyLock;

use super::programs;
use crate::pattern::Pattern;
use crate::scan::text::script::Script;
use crate::scan::text::shell::ShellCommand;

const MOST_ECHOES: usize = 500;
const LONGEST_ECHO: usize = 4000;

static FAILED_GOAL: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        r"^g?make: \*\*\* \[(?:[^\]]*: )?(?P<goal>[^\]]+)\] Error|^error: [Rr]ecipe `(?P<goal2>[^`]+)` failed",
        r#"|^(?:task: Failed to run task|ERROR:) "(?P<goal3>[^"]+)"|^> Task (?P<goal4>\S+) FAILED|^Tasks: TOP => (?P<goal5>\S+)"#,
    ))
});

/// A script that a wrapper printed before running it.
pub struct EchoedScript {
    /// Its last line in the log.
    pub line: u64,
    /// The name under which it was called, where the wrapper gives it.
    pub name: Option<String>,
    pub script: String,
}

#[derive(Default)]
pub struct Echoes {
    pub scripts: Vec<EchoedScript>,
    /// The goals that `make` and its like say have failed.
    pub failed_goals: Vec<String>,
    pub are_too_many: bool,
    /// The name of the script that the next echo is of.
    next_name: Option<String>,
    yarn_calls: usize,
    /// Whether the step calls a wrapper that echoes its commands with no mark.
    runs_goals: Option<bool>,
}

impl Echoes {
    /// `step` is the step's own script.
    pub fn read(&mut self, body: &str, line: u64, step: &Script) {
        if self.failed_goals.len() < MOST_ECHOES && body.starts_with(['m', 'g', 'e', 't', 'E', '>', 'T']) {
            self.failed_goals.extend(FAILED_GOAL.groups(body).into_iter().flatten().map(|(_, goal)| goal.to_owned()));
        }
        if self.continues_the_last(body, line) {
            return;
        }
        // Yarn names no script, but announces each call that the step itself makes.
        if body.starts_with("yarn run v") && self.yarn_calls < MOST_ECHOES {
            let calls = step.commands().unwrap_or_default();
            let is_run = |it: &&ShellCommand| it.program() == "yarn" && !programs::prepares(it);
            let call = calls.iter().filter(is_run).nth(self.yarn_calls);
            self.next_name = call.and_then(programs::package_script).map(str::to_owned);
            self.yarn_calls += 1;
        }
        let marked = ["> ", "$ ", "Poe => "].iter().find_map(|mark| body.strip_prefix(mark));
        // pnpm puts the package and the script's name first.
        let named = || body.split_once("$ ").filter(|(before, _)| before.split(' ').count() == 2);
        let text = marked.or_else(|| named().map(|(_, script)| script)).or_else(|| self.unmarked(body, step));
        let Some(text) = text else { return };
        let mut words = text.split(' ');
        let is_package = |word: &str| word.rfind('@').is_some_and(|at| at > 0);
        match (words.next(), words.next()) {
            (Some(package), Some(name)) if is_package(package) => self.next_name = Some(name.to_owned()),
            // A package need not have a name.
            (Some(name), None) if self.next_name.is_none() && body.starts_with('>') && self.is_called(name, step) => {
                self.next_name = Some(name.to_owned());
            }
            (Some("Task" | "Configure"), _) | (Some("nx"), Some("run")) => {}
            _ if self.scripts.len() < MOST_ECHOES => {
                self.scripts.push(EchoedScript { line, name: self.next_name.take(), script: text.to_owned() });
            }
            _ => self.are_too_many = true,
        }
    }

    /// Adds the row to the script before, if that ends in a backslash or is one whose every line npm marks.
    fn continues_the_last(&mut self, body: &str, line: u64) -> bool {
        let Some(last) = self.scripts.last_mut().filter(|it| it.line + 1 == line) else { return false };
        let marked = body.strip_prefix("> ").filter(|it| last.name.is_some() && !it.contains('@'));
        let Some(more) = marked.or(last.script.ends_with('\\').then_some(body)) else { return false };
        self.are_too_many |= last.script.len() > LONGEST_ECHO;
        if !self.are_too_many {
            last.script.extend(["\n", more]);
        }
        last.line = line;
        true
    }

    /// A list of commands behind any mark or none. A single command leaves nothing out.
    fn unmarked<'a>(&mut self, body: &'a str, step: &Script) -> Option<&'a str> {
        let is_chain = body.contains(" && ") || body.ends_with(" \\");
        if !is_chain && !body.contains("; ") {
            return None;
        }
        let calls_a_runner = || step.commands().is_some_and(|it| it.iter().any(programs::runs_goals));
        match is_chain && *self.runs_goals.get_or_insert_with(calls_a_runner) {
            true => Some(body.rsplit_once("] ").map_or(body, |it| it.1)),
            false => programs::from_known_tool(body),
        }
    }

    fn is_called(&self, name: &str, step: &Script) -> bool {
        let mut scripts = step.text().into_iter().chain(self.scripts.iter().map(|echo| echo.script.as_str()));
        scripts.any(|text| ["run ", "npm "].iter().any(|call| text.contains(&format!("{call}{name}"))))
    }
}
