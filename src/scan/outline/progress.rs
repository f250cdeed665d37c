//! Whether a failed step's script got to its last command, and so did each script that a wrapper echoed.
//!
//! A later command that is silent on success leaves no trace in any log, so only the script can show it.

use super::last_lines::LastLines;
use super::programs;
use super::totals::StepTotals;
use crate::model::{Failure, FailureKind, ScriptProgress, Shortfall, Totals, WorkUnit};
use crate::sanitize::head;
use crate::scan::text::shell::{self, Joint, ShellCommand};

const LONGEST_COMMAND: usize = 80;

/// A script that a wrapper printed before running it.
pub struct EchoedScript {
    pub line: u64,
    /// The name under which it was called, where the wrapper gives it.
    pub name: Option<String>,
    pub script: String,
}

/// What a step's output shows of where its script stood.
pub struct Signs<'a> {
    pub failures: &'a [Failure],
    pub echoes: &'a [EchoedScript],
    /// The goals that `make` and its like say have failed.
    pub failed_goals: &'a [String],
    pub tally: &'a StepTotals,
    pub last_lines: &'a LastLines,
}

/// The commands of a script that may check something.
struct Checks {
    commands: Vec<ShellCommand>,
    /// For each of them, whether the script notes its failure and goes on.
    survives: Vec<bool>,
}

impl Checks {
    fn of(script: Vec<ShellCommand>) -> Self {
        let (mut commands, mut survives) = (Vec::new(), Vec::new());
        let (mut exits_on_error, mut has_exited) = (true, false);
        let script: Vec<_> = script.into_iter().flat_map(inner_commands).collect();
        let checks_nothing = |it: &ShellCommand| programs::checks_nothing(it) || programs::tests_a_status(it, &script);
        let mut pipeline_has_check = false;
        for (at, command) in script.iter().enumerate() {
            let is_alone = at == 0 || script[at - 1].joint == Joint::Then;
            has_exited |= command.program() == "exit" && is_alone && !command.in_block;
            if command.program() == "set" {
                let mut options = command.arguments().filter(|it| it.starts_with(['+', '-']) && it.contains('e'));
                exits_on_error = options.next().map_or(exits_on_error, |option| option.starts_with('-'));
            }
            pipeline_has_check &= command.is_piped;
            let ran_with_a_check = pipeline_has_check && programs::reads_a_check(command);
            if !checks_nothing(command) && !ran_with_a_check {
                pipeline_has_check = true;
                let end = at + script[at..].iter().take_while(|it| it.joint == Joint::Pipe).count();
                let handler = script.iter().skip(end + 1).take(3).take_while(|it| checks_nothing(it));
                let is_noted = handler.clone().any(|it| it.program().is_empty())
                    && !handler.clone().any(|it| it.program() == "break" || (it.program() == "exit" && it.in_block));
                let goes_on = match script.get(end).map(|it| it.joint) {
                    Some(Joint::Or) => is_noted,
                    Some(Joint::Then) => is_noted && (command.is_condition || !exits_on_error),
                    _ => false,
                };
                survives.push(goes_on && !has_exited);
                commands.push(command.clone());
            }
        }
        Self { commands, survives }
    }

    fn calls(&self, name: &str) -> bool {
        self.commands.iter().any(|command| programs::package_script(command) == Some(name))
    }
}

/// The commands of `sh -c '…'` or `sh <<END`, or else the command itself.
fn inner_commands(command: ShellCommand) -> Vec<ShellCommand> {
    let is_shell = |word: &shell::Word| matches!(word.name(), "sh" | "bash");
    let is_call =
        |words: &&[shell::Word]| is_shell(&words[0]) && words[1].text.starts_with('-') && words[1].text.ends_with('c');
    let given = command.words.windows(3).find(is_call).map(|words| &words[2].text);
    let script = given.or(command.document.as_ref().filter(|_| command.words.iter().any(is_shell)));
    let mut inner = script.map(|it| shell::parse(it)).unwrap_or_default();
    inner.iter_mut().for_each(|it| it.in_loop |= command.in_loop);
    if inner.is_empty() { vec![command] } else { inner }
}

pub fn shown(command: &ShellCommand) -> String {
    head(&command.line(), LONGEST_COMMAND).to_owned()
}

/// The first command of a script that may check something.
pub fn first_check(script: Vec<ShellCommand>) -> Option<String> {
    Checks::of(script).commands.iter().find(|command| !programs::prepares(command)).map(shown)
}

impl Signs<'_> {
    /// `script` is `None` where the log does not show it.
    pub fn progress(&self, script: Option<Vec<ShellCommand>>) -> ScriptProgress {
        let last_line = self.failures.iter().map(|failure| failure.line).max().unwrap_or(0);
        let echoes = &self.echoes[..self.echoes.partition_point(|echo| echo.line < last_line)];
        let own = Checks::of(script.unwrap_or_default());
        let scripts: Vec<_> =
            [own].into_iter().chain(echoes.iter().map(|it| Checks::of(shell::parse(&it.script)))).collect();
        let stopped = (0..scripts.len()).find_map(|at| self.shortfall(&scripts, at));
        match stopped.or_else(|| self.tasks_left_out()) {
            Some(shortfall) => ScriptProgress::Short(shortfall),
            None if self.is_known_tool(&scripts) => ScriptProgress::KnownTool,
            None => match &scripts[0].commands[..] {
                [only] if !programs::is_opaque(only) && !only.in_loop => ScriptProgress::LastCommand,
                _ => ScriptProgress::Opaque,
            },
        }
    }

    /// Whether only its output can show that the step got to its end.
    pub fn ends_in_a_hidden_script(&self, script: Option<Vec<ShellCommand>>) -> bool {
        let last_of = |script| Checks::of(script).commands.pop();
        let last = last_of(script.unwrap_or_default());
        let echoed = self.echoes.last().filter(|_| last.as_ref().and_then(programs::package_script).is_some());
        echoed.map_or(last, |it| last_of(shell::parse(&it.script))).is_none_or(|it| programs::is_opaque(&it))
    }

    fn reports(&self, command: &ShellCommand) -> bool {
        self.failures.iter().any(|failure| programs::reports(command, failure))
    }

    /// What the script at `at` left out. The first is the step's own, and the others were echoed.
    fn shortfall(&self, scripts: &[Checks], at: usize) -> Option<Shortfall> {
        let Checks { commands, survives } = &scripts[at];
        let last = commands.len().checked_sub(1)?;
        if at > 0 && self.had_ended(scripts, at) {
            return None;
        }
        let could_fail = |command: &ShellCommand| !programs::prepares(command) && !programs::is_known_tool(command);
        // Each run of one tool gives its totals, so their number tells which of several calls was the last.
        let calls: Vec<usize> = (0..=last).filter(|&it| self.reports(&commands[it])).collect();
        let named = calls.get((self.tally.runs.max(1) as usize).min(calls.len()).saturating_sub(1)).copied();
        let echoed = (0..=last).rfind(|&it| self.was_echoed(&commands[it], at));
        let known = named.max(echoed);
        let failed = known.or_else(|| commands.iter().position(could_fail)).unwrap_or(0);
        if failed < last && !survives[failed..].iter().all(|survives| *survives) {
            let later = &commands[failed + 1..];
            let command = shown(later.iter().find(|it| !programs::prepares(it)).unwrap_or(&later[0]));
            return Some(if known.is_some() {
                Shortfall::NeverRan { command }
            } else {
                Shortfall::MayNotHaveRun { command }
            });
        }
        // A loop that a failure ends has left out its later rounds. One that tries again until a pass has not.
        let stuck = &commands[failed];
        if stuck.in_loop && !survives[failed] && !stuck.is_condition && stuck.joint != Joint::And {
            return Some(Shortfall::MayNotHaveRun { command: shown(stuck) });
        }
        // One goal may stand for several, of which those that make does not echo may print nothing at all.
        let is_echoed = || self.last_lines.texts().flat_map(shell::parse).any(|command| self.reports(&command));
        let only_goal = || programs::only_make_goal(&commands[last]).filter(|_| !is_echoed());
        let goal = programs::last_goal(&commands[last]).or_else(only_goal)?;
        let has_failed = |failed: &String| failed.rsplit(':').next() == goal.rsplit(':').next();
        let command = format!("{} {goal}", commands[last].program()).trim_end().to_owned();
        (!self.failed_goals.iter().any(has_failed)).then_some(Shortfall::MayNotHaveRun { command })
    }

    /// Whether a package's script that the script at `at` calls was seen to start.
    fn was_echoed(&self, command: &ShellCommand, at: usize) -> bool {
        let name = programs::package_script(command);
        name.is_some() && self.echoes[at..].iter().any(|echo| echo.name.as_deref() == name)
    }

    /// Whether an echoed script had passed, since the failure comes from a command of another.
    fn had_ended(&self, scripts: &[Checks], at: usize) -> bool {
        let has_tool = |script: &Checks| script.commands.iter().any(|command| self.reports(command));
        let calls_nothing = scripts[at].commands.iter().all(|command| !programs::is_opaque(command));
        let is_called_from_outside = |later: usize| {
            let name = self.echoes[later - 1].name.as_deref();
            name.is_some_and(|name| scripts[..at].iter().any(|outer| outer.calls(name)))
        };
        let later_has_it =
            (at + 1..scripts.len()).any(|it| has_tool(&scripts[it]) && (calls_nothing || is_called_from_outside(it)));
        !has_tool(&scripts[at]) && (later_has_it || scripts[..at].iter().any(has_tool))
    }

    /// Whether each package that a task runner announced has given a result. Its totals leave out the tasks that it
    /// never started, so they count only if it was told to keep going.
    fn accounts_for_all_packages(&self, runner: &ShellCommand) -> bool {
        let has_ended = |tasks: &Totals| tasks.all > 0 && tasks.passed + tasks.failed >= tasks.all;
        let by_totals = programs::keeps_going(runner) && self.tally.totals.get(&WorkUnit::Tasks).is_some_and(has_ended);
        self.tally.announced.is_some_and(|all| by_totals || self.tally.runs >= all)
    }

    fn tasks_left_out(&self) -> Option<Shortfall> {
        let tasks = self.tally.totals.get(&WorkUnit::Tasks).filter(|tasks| tasks.passed + tasks.failed > 0)?;
        let ran = tasks.passed + tasks.failed + tasks.skipped;
        let of = if self.tally.announced == Some(tasks.all) { WorkUnit::Packages } else { WorkUnit::Tasks };
        (ran < tasks.all).then_some(Shortfall::Fewer { ran, usual: tasks.all, of })
    }

    /// Whether the scripts come down to tools that rules know, so that no passing run is needed to tell what they do.
    fn is_known_tool(&self, scripts: &[Checks]) -> bool {
        let Some(last) = scripts[0].commands.last() else { return false };
        let is_check = |failure: &Failure| matches!(failure.kind, FailureKind::Test | FailureKind::Lint);
        let is_plain = |command: &ShellCommand| {
            let is_tool = self.reports(command) || programs::is_known_tool(command);
            match programs::runs_tasks(command) {
                _ if command.in_loop => false,
                true => self.accounts_for_all_packages(command),
                false if is_tool => !programs::has_later_phases(command),
                false => programs::prepares(command) || programs::package_script(command).is_some(),
            }
        };
        // What a tool prints of its own may look like an echo.
        let scripts = if self.reports(last) { &scripts[..1] } else { scripts };
        let mut commands = scripts.iter().flat_map(|script| &script.commands);
        self.failures.iter().any(is_check) && commands.clone().all(is_plain) && commands.any(|it| self.reports(it))
    }
}
