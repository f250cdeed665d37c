//! Whether a failed step's script got to its last command, and so did each script that a wrapper echoed.
//!
//! A later command that is silent on success leaves no trace in any log, so only the script can show it.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::checks::{Checks, QuotedScript, shown};
use super::echoes::Echoes;
use super::last_lines::LastLines;
use super::programs;
use super::totals::StepTotals;
use crate::model::{Failure, FailureKind, ScriptProgress, Shortfall, Totals, WorkUnit};
use crate::pattern::Pattern;
use crate::scan::text::shell::{self, ShellCommand};

static NOT_PARSED: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(r"(?i)syntax[ -]?error|invalid[ -]syntax|pars(?:e|ing) error|(?:not|n't|to) parse\b")
});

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
        let has_ended = self.ended(scripts);
        let stopped = (0..scripts.len()).filter(|at| !has_ended[*at]).find_map(|at| self.shortfall(&scripts[at], at));
        let progress = match stopped.or_else(|| self.tasks_left_out()).or_else(|| self.file_left_out()) {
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
    fn shortfall(&self, script: &Checks, at: usize) -> Option<Shortfall> {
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
        let started = self.started(&commands, at);
        let named = named.filter(|named| !(is_lint && (0..*named).any(|it| could_fail(&commands[it]) && !started[it])));
        let by_goal = commands.iter().position(|it| programs::goals(it).iter().any(|goal| self.has_failed(goal)));
        let known = by_goal.or(named.max(started.iter().rposition(|it| *it)));
        // With no totals to count, any of several calls may have been the one.
        let is_certain = known.is_some() && (calls.len() < 2 || self.tally.runs > 0);
        let failed = known.or_else(|| commands.iter().position(could_fail)).unwrap_or(0);
        if let Some(command) = script.cut_off_by(failed).map(shown) {
            return Some(match is_certain && script.stops_at(failed) {
                true => Shortfall::NeverRan { command },
                false => Shortfall::MayNotHaveRun { command },
            });
        }
        if script.ends_a_loop(failed) || programs::kills_others(commands[failed]) {
            return Some(Shortfall::MayNotHaveRun { command: shown(commands[failed]) });
        }
        if let Some(command) = script.mute_beside(failed).map(shown) {
            return Some(Shortfall::MayHaveFailed { command });
        }
        let later = Some(last).filter(|_| failed + 1 < commands.len());
        self.goal_left_out(commands[failed]).or_else(|| self.goal_left_out(later?))
    }

    /// One goal may stand for several, of which those that make does not echo may print nothing at all.
    fn goal_left_out(&self, command: &ShellCommand) -> Option<Shortfall> {
        let (last_goal, only_goal) = (programs::last_goal(command), programs::only_make_goal(command));
        let is_echoed = || self.last_lines.texts().flat_map(shell::parse).any(|command| self.reports(&command));
        let goal =
            last_goal.or(only_goal).filter(|goal| !self.has_failed(goal) && (last_goal.is_some() || !is_echoed()))?;
        Some(Shortfall::MayNotHaveRun { command: format!("{} {goal}", command.program()).trim_end().to_owned() })
    }

    /// For each command of the script at `at`, whether it calls a package's script that was seen to start. Packages
    /// share the names of their scripts, so each call takes an echo of its own.
    fn started(&self, commands: &[&ShellCommand], at: usize) -> Vec<bool> {
        let mut unclaimed = FxHashMap::<&str, usize>::default();
        for name in self.echoes.scripts[at..].iter().filter_map(|echo| echo.name.as_deref()) {
            *unclaimed.entry(name).or_default() += 1;
        }
        let claim = |command: &&ShellCommand| {
            let left = programs::package_script(command).and_then(|name| unclaimed.get_mut(name));
            left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        };
        commands.iter().map(claim).collect()
    }

    fn has_failed(&self, goal: &str) -> bool {
        self.echoes.failed_goals.iter().any(|failed| failed.rsplit(':').next() == goal.rsplit(':').next())
    }

    /// For each script, whether it is an echoed one that had passed, since the failure comes from a command of another.
    fn ended(&self, scripts: &[Checks]) -> Vec<bool> {
        let with_tool: Vec<usize> = (0..scripts.len()).filter(|at| self.has_tool(&scripts[*at])).collect();
        let mut first_caller = FxHashMap::default();
        for (at, script) in scripts.iter().enumerate() {
            for name in script.commands().filter_map(programs::package_script) {
                first_caller.entry(name).or_insert(at);
            }
        }
        let caller = |at: &usize| first_caller.get(self.echoes.scripts[at.checked_sub(1)?].name.as_deref()?).copied();
        let outermost_caller = with_tool.iter().filter_map(caller).min();
        // A runner may be given a pattern such as `test:*`.
        let name = with_tool.first().and_then(|at| self.echoes.scripts[at.checked_sub(1)?].name.as_deref());
        let stem = name.and_then(|name| name.split(':').next());
        let may_call_it = |command: &ShellCommand| {
            let is_named = |word: &str| word.split(':').any(|part| Some(part.trim_end_matches('*')) == stem);
            programs::is_opaque(command) || (!programs::is_known_tool(command) && command.arguments().any(is_named))
        };
        let has_ended = |at: usize| match with_tool.first() {
            Some(first) if at < *first => {
                outermost_caller.is_some_and(|it| it < at) || !scripts[at].commands().any(may_call_it)
            }
            Some(_) => with_tool.binary_search(&at).is_err(),
            None => false,
        };
        (0..scripts.len()).map(|at| at > 0 && has_ended(at)).collect()
    }

    /// A linter reports nothing else of a file that it cannot parse.
    fn file_left_out(&self) -> Option<Shortfall> {
        let is_unparsed = |failure: &Failure| failure.kind == FailureKind::Lint && NOT_PARSED.is_match(&failure.text);
        self.failures.iter().any(is_unparsed).then_some(Shortfall::StoppedEarly)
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
            && !scripts.iter().any(Checks::keeps_going)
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
