//! Whether a failed step's script got to its last command, and so did each script that a wrapper echoed.
//!
//! A later command that is silent on success leaves no trace in any log, so only the script can show it.

use super::checks::{Checks, QuotedScript, shown};
use super::echoes::Echoes;
use super::last_lines::LastLines;
use super::programs;
use super::totals::StepTotals;
use crate::model::{Failure, FailureKind, ScriptProgress, Shortfall, Totals, WorkUnit};
use crate::scan::text::shell::{self, ShellCommand};

/// What a step's output shows of where its script stood.
pub struct Signs<'a> {
    pub failures: &'a [Failure],
    pub echoes: &'a Echoes,
    pub tally: &'a StepTotals,
    pub last_lines: &'a LastLines,
}

impl Signs<'_> {
    /// How far the step got, and whether only its output can show that it got to its end. `script` is `None` where
    /// the log does not show it.
    pub fn progress(&self, script: Option<Vec<ShellCommand>>) -> (ScriptProgress, bool) {
        let echoed = self.echoes.scripts.iter().map(|it| shell::parse(&it.script));
        let all: Vec<_> = [script.unwrap_or_default()].into_iter().chain(echoed).map(Checks::of).collect();
        let last_line = self.failures.iter().map(|failure| failure.line).max().unwrap_or(0);
        let scripts = &all[..=self.echoes.scripts.partition_point(|echo| echo.line < last_line)];
        let stopped = (0..scripts.len()).find_map(|at| self.shortfall(scripts, at));
        let progress = match stopped.or_else(|| self.tasks_left_out()) {
            Some(shortfall) => ScriptProgress::Short(shortfall),
            None if self.is_known_tool(scripts) => ScriptProgress::KnownTool,
            None => match scripts[0].commands().collect::<Vec<_>>()[..] {
                [only] if !programs::is_opaque(only) && !only.in_loop => ScriptProgress::LastCommand,
                _ => ScriptProgress::Opaque,
            },
        };
        (progress, ends_in_a_hidden_script(&all))
    }

    fn reports(&self, command: &ShellCommand) -> bool {
        self.failures.iter().any(|failure| programs::reports(command, failure))
    }

    fn has_tool(&self, script: &Checks) -> bool {
        script.commands().any(|command| self.reports(command))
    }

    /// What the script at `at` left out. The first is the step's own, and the others were echoed.
    fn shortfall(&self, scripts: &[Checks], at: usize) -> Option<Shortfall> {
        let script = &scripts[at];
        if at > 0 && self.had_ended(scripts, at) {
            return None;
        }
        let in_quotes = |QuotedScript { holder, checks }: &QuotedScript| {
            let shortfall = self.left_out(checks, at)?;
            // Otherwise the text may be another language's, whose lines are no commands.
            let is_shell = self.has_tool(checks) || checks.commands().any(programs::runs_goals);
            Some(if is_shell { shortfall } else { Shortfall::MayNotHaveRun { command: holder.clone() } })
        };
        let quoted = if self.has_tool(script) { &[] } else { &script.quoted[..] };
        self.left_out(script, at).or_else(|| quoted.iter().find_map(in_quotes))
    }

    /// The same for `script`, which is that one or is quoted in it.
    fn left_out(&self, script: &Checks, at: usize) -> Option<Shortfall> {
        let (commands, last): (Vec<_>, _) = (script.commands().collect(), script.last()?);
        let could_fail = |command: &&ShellCommand| !programs::prepares(command) && !programs::is_known_tool(command);
        // Each run of one tool gives its totals, so their number tells which of several calls was the last.
        let calls: Vec<usize> = (0..commands.len()).filter(|&it| self.reports(commands[it])).collect();
        let named = calls.get((self.tally.runs.max(1) as usize).min(calls.len()).saturating_sub(1)).copied();
        // Linters share their formats and may give no totals, so an unknown command before may have printed this.
        let is_lint = self.failures.iter().all(|failure| failure.kind == FailureKind::Lint);
        let is_rival = |command: &&ShellCommand| is_lint && could_fail(command) && !self.was_echoed(command, at);
        let named = named.filter(|named| !commands[..*named].iter().any(is_rival));
        let known = named.max(commands.iter().rposition(|it| self.was_echoed(it, at)));
        let failed = known.or_else(|| commands.iter().position(could_fail)).unwrap_or(0);
        if let Some(command) = script.cut_off_by(failed).map(shown) {
            return Some(match known.is_some() && script.stops_at(failed) {
                true => Shortfall::NeverRan { command },
                false => Shortfall::MayNotHaveRun { command },
            });
        }
        if script.ends_a_loop(failed) {
            return Some(Shortfall::MayNotHaveRun { command: shown(commands[failed]) });
        }
        self.goal_left_out(commands[failed]).or_else(|| self.goal_left_out(last))
    }

    /// One goal may stand for several, of which those that make does not echo may print nothing at all.
    fn goal_left_out(&self, command: &ShellCommand) -> Option<Shortfall> {
        let (last_goal, only_goal) = (programs::last_goal(command), programs::only_make_goal(command));
        let has_failed =
            |goal: &str| self.echoes.failed_goals.iter().any(|it| it.rsplit(':').next() == goal.rsplit(':').next());
        let is_echoed = || self.last_lines.texts().flat_map(shell::parse).any(|command| self.reports(&command));
        let goal = last_goal.or(only_goal).filter(|goal| !has_failed(goal) && (last_goal.is_some() || !is_echoed()))?;
        Some(Shortfall::MayNotHaveRun { command: format!("{} {goal}", command.program()).trim_end().to_owned() })
    }

    /// Whether a package's script that the script at `at` calls was seen to start.
    fn was_echoed(&self, command: &ShellCommand, at: usize) -> bool {
        let name = programs::package_script(command);
        name.is_some() && self.echoes.scripts[at..].iter().any(|echo| echo.name.as_deref() == name)
    }

    /// Whether an echoed script had passed, since the failure comes from a command of another.
    fn had_ended(&self, scripts: &[Checks], at: usize) -> bool {
        let calls_nothing = scripts[at].commands().all(|command| !programs::is_opaque(command));
        let is_called_from_outside = |later: usize| {
            let name = self.echoes.scripts[later - 1].name.as_deref();
            let mut outer = scripts[..at].iter().flat_map(Checks::commands);
            name.is_some() && outer.any(|command| programs::package_script(command) == name)
        };
        let later_has_it = (at + 1..scripts.len())
            .any(|it| self.has_tool(&scripts[it]) && (calls_nothing || is_called_from_outside(it)));
        !self.has_tool(&scripts[at]) && (later_has_it || scripts[..at].iter().any(|it| self.has_tool(it)))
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
        let Some(last) = scripts[0].last() else { return false };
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
        let mut commands = scripts.iter().flat_map(Checks::commands);
        // One call may give several totals, so only a passing run can show that a second call was made.
        let is_called_once = |failure: &Failure| {
            scripts.iter().all(|script| script.commands().filter(|it| programs::reports(it, failure)).count() <= 1)
        };
        self.failures.iter().any(is_check)
            && commands.clone().all(is_plain)
            && commands.any(|it| self.reports(it))
            && self.failures.iter().all(is_called_once)
    }
}

/// Any program but a known tool may run a list of commands.
fn ends_in_a_hidden_script(scripts: &[Checks]) -> bool {
    let is_echoed = scripts[0].last().and_then(programs::package_script).is_some();
    let (own, innermost) = (&scripts[0], &scripts[if is_echoed { scripts.len() - 1 } else { 0 }]);
    let outer = own.last_and_survived().filter(|it| programs::package_script(it).is_none());
    innermost.last().is_none()
        || outer.chain(innermost.last_and_survived()).any(|it| programs::is_opaque(it) || !programs::is_known_tool(it))
}
