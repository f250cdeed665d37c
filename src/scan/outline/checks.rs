//! The commands of a script that may check something, and what a failure of each does to the others.
//!
//! A failure is taken to end the script, unless the script plainly notes it and nothing stands before the later checks.

use super::programs;
use crate::sanitize::head;
use crate::scan::text::shell::{self, Arm, Joint, ShellCommand};

const LONGEST_COMMAND: usize = 80;
/// Scripts are not sought in text that is quoted deeper than this.
const DEEPEST_QUOTE: usize = 3;
/// How many commands may deal with the result of a check.
const LONGEST_HANDLER: usize = 3;

struct Check {
    command: ShellCommand,
    /// The script notes its failure and goes on to the next command.
    is_survived: bool,
    /// Something between it and the check before may act on a noted failure, and keep it from running.
    is_guarded: bool,
    /// Its failure is noted, and may print nothing.
    is_mute: bool,
    /// It cannot fail the step.
    is_advisory: bool,
    /// It is in a loop that its first pass ends.
    is_retried: bool,
}

impl Check {
    /// Reads what the commands after `script[at]` make of its result.
    fn new(script: &[ShellCommand], at: usize, exits_on_error: bool, checks_nothing: impl Fn(usize) -> bool) -> Self {
        let command = &script[at];
        let end = at + script[at..].iter().take_while(|it| it.joint == Joint::Pipe).count();
        let joint = script.get(end).map_or(Joint::Pipe, |it| it.joint);
        let next = || (end + 1..script.len()).take(LONGEST_HANDLER);
        let handler = || next().take_while(|it| checks_nothing(*it)).map(|it| &script[it]);
        let is_noted = handler().any(|it| it.program().is_empty());
        let is_survived = match joint {
            Joint::Or => is_noted,
            Joint::Then => is_noted && (command.is_condition || !exits_on_error),
            Joint::And | Joint::Pipe => false,
        };
        // A condition may only choose an option.
        let notes_a_status = joint == Joint::Or || handler().any(assigns_a_status);
        let is_ignored = joint == Joint::Or && handler().take(1).any(|it| matches!(it.program(), "true" | ":"));
        let mut on_a_pass =
            next().take_while(|it| script[it - 1].joint != Joint::Or && script[*it].branch != Some(Arm::Else));
        Self {
            command: command.clone(),
            is_survived,
            is_guarded: false,
            is_mute: is_survived && notes_a_status && programs::is_mute(command),
            is_advisory: is_ignored || command.arguments().any(|word| word == "--exit-zero"),
            is_retried: (joint == Joint::And || command.is_condition)
                && !command.is_negated
                && on_a_pass.any(|it| matches!(script[it].line().as_str(), "break" | "exit" | "exit 0")),
        }
    }
}

/// A script that stands in another as text: an argument, a here-document, a variable's value.
pub struct QuotedScript {
    /// The command that holds the text.
    pub holder: String,
    pub checks: Checks,
}

#[derive(Default)]
pub struct Checks {
    list: Vec<Check>,
    /// Also those within them.
    pub quoted: Vec<QuotedScript>,
    /// A loop may be left on a noted failure.
    has_guard_in_loop: bool,
}

impl Checks {
    pub fn of(script: Vec<ShellCommand>) -> Self {
        Self::at_depth(script, 0)
    }

    fn at_depth(script: Vec<ShellCommand>, depth: usize) -> Self {
        let script: Vec<_> = script.into_iter().flat_map(without_shell).collect();
        let tests_a_status: Vec<bool> = script.iter().map(|it| programs::tests_a_status(it, &script)).collect();
        let checks_nothing = |at: usize| tests_a_status[at] || programs::checks_nothing(&script[at]);
        let (mut checks, mut exits_on_error) = (Self::default(), true);
        let (mut pipeline_has_check, mut is_guarded) = (false, false);
        for (at, command) in script.iter().enumerate() {
            if depth < DEEPEST_QUOTE {
                quoted_scripts(command).for_each(|it| checks.add_quoted(command, Self::at_depth(it, depth + 1)));
            }
            if command.program() == "set" {
                let has = |sign| command.arguments().any(|it| it.starts_with(sign) && it.contains('e'));
                // In a block it may not be reached, or may hold for that block alone.
                exits_on_error &= !has("+") || command.in_block;
                exits_on_error |= has("-") || command.line().contains("-o errexit");
            }
            if tests_a_status[at] || may_leave(command) {
                is_guarded = true;
                checks.has_guard_in_loop |= command.in_loop && command.program() != "continue";
            }
            pipeline_has_check &= command.is_piped;
            if checks_nothing(at) || (pipeline_has_check && programs::reads_a_check(command)) {
                continue;
            }
            pipeline_has_check = true;
            let is_guarded = std::mem::take(&mut is_guarded) || command.branch.is_some();
            checks.list.push(Check { is_guarded, ..Check::new(&script, at, exits_on_error, checks_nothing) });
        }
        // A trap runs last, and may run a check only after a pass.
        for trap in script.iter().filter(|it| it.program() == "trap" && depth < DEEPEST_QUOTE) {
            let own = Self::at_depth(shell::parse(trap.operands().next().unwrap_or_default()), depth + 1);
            checks.list.extend(own.list.into_iter().filter(|it| it.is_guarded));
        }
        // Those that follow the last that can fail the step are not missed.
        if let Some(last) = checks.list.iter().rposition(|it| !it.is_advisory && !programs::prepares(&it.command))
            && checks.list[last + 1..].iter().all(|it| it.is_advisory)
        {
            checks.list.truncate(last + 1);
        }
        checks
    }

    fn add_quoted(&mut self, holder: &ShellCommand, mut checks: Self) {
        self.quoted.append(&mut checks.quoted);
        self.quoted.push(QuotedScript { holder: shown(holder), checks });
    }

    pub fn commands(&self) -> impl DoubleEndedIterator<Item = &ShellCommand> + ExactSizeIterator + Clone {
        self.list.iter().map(|check| &check.command)
    }

    pub fn last(&self) -> Option<&ShellCommand> {
        self.commands().next_back()
    }

    /// Those that may have failed in a script that got to its end.
    pub fn last_and_survived(&self) -> impl Iterator<Item = &ShellCommand> {
        self.list.iter().filter(|it| it.is_survived).map(|it| &it.command).chain(self.last())
    }

    /// A later command that a failure of the check at `failed` may have kept from running.
    pub fn cut_off_by(&self, failed: usize) -> Option<&ShellCommand> {
        let (own, later) = self.list.get(failed..)?.split_first()?;
        let goes_on = own.is_survived && later.iter().all(|it| it.is_survived && !it.is_guarded);
        let check = later.iter().find(|it| !programs::prepares(&it.command)).or(later.first());
        check.filter(|_| !goes_on).map(|it| &it.command)
    }

    /// Whether several checks may have failed, behind one exit code.
    pub fn keeps_going(&self) -> bool {
        self.list.iter().rev().skip(1).any(|it| it.is_survived)
    }

    /// Another check than the one at `failed` whose failure the script would note, and nothing might show.
    pub fn mute_beside(&self, failed: usize) -> Option<&ShellCommand> {
        self.list.iter().enumerate().find(|(at, it)| *at != failed && it.is_mute).map(|(_, it)| &it.command)
    }

    /// Whether a failure of the check at `failed` may have left out later rounds of a loop.
    pub fn ends_a_loop(&self, failed: usize) -> bool {
        let Check { command, is_survived, is_retried, .. } = &self.list[failed];
        command.in_loop && !is_retried && (!is_survived || self.has_guard_in_loop)
    }

    /// Whether nothing in the script deals with a failure of the check at `failed`.
    pub fn stops_at(&self, failed: usize) -> bool {
        let Check { command, is_survived, .. } = &self.list[failed];
        !is_survived && !command.is_condition
    }
}

fn may_leave(command: &ShellCommand) -> bool {
    match command.program() {
        "kill" => command.operands().any(|it| matches!(it, "$$" | "0")),
        program => matches!(program, "exit" | "break" | "continue" | "false"),
    }
}

fn assigns_a_status(command: &ShellCommand) -> bool {
    let mut values = command.words.iter().filter_map(|word| word.text.split_once('=')).map(|(_, value)| value);
    command.program().is_empty() && values.any(|it| programs::is_exit_code(it) || matches!(it, "true" | "false"))
}

/// The commands of `sh -c '…'`, or else the command itself.
fn without_shell(command: ShellCommand) -> Vec<ShellCommand> {
    let script = match command.arguments().collect::<Vec<_>>()[..] {
        [options, script] if options.starts_with('-') && options.ends_with('c') => Some(script),
        _ => None,
    };
    let mut inner = script.filter(|_| matches!(command.program(), "sh" | "bash")).map(shell::parse).unwrap_or_default();
    for it in &mut inner {
        (it.in_loop, it.in_block, it.branch) = (it.in_loop || command.in_loop, true, it.branch.or(command.branch));
    }
    if inner.is_empty() { vec![command] } else { inner }
}

/// What a command holds that may be run as a script. Any program may hand its text to a shell, and what is printed or
/// assigned may be run later.
fn quoted_scripts(command: &ShellCommand) -> impl Iterator<Item = Vec<ShellCommand>> {
    let is_unknown = !programs::is_known_tool(command) && !programs::prepares(command);
    let may_run_it = is_unknown && !programs::checks_nothing(command);
    let words = command.words.iter().map(|word| match word.text.split_once('=') {
        Some((name, value)) if !name.contains(char::is_whitespace) => value,
        _ => &word.text,
    });
    let texts = words.chain(command.document.as_deref()).filter(move |text| is_unknown && text.contains([' ', '\n']));
    let scripts = texts.filter_map(move |text| {
        let script = shell::parse(text);
        let is_list = text.contains("&&") || (may_run_it && text.contains([';', '\n']));
        (is_list || script.iter().any(|it| programs::is_known_tool(it) || programs::runs_goals(it))).then_some(script)
    });
    scripts.chain(programs::wrapped_goal_runner(command).filter(|_| may_run_it).map(|it| vec![it]))
}

pub fn shown(command: &ShellCommand) -> String {
    head(command.line().lines().next().unwrap_or_default(), LONGEST_COMMAND).trim_end().to_owned()
}

/// The first command of a script that may check something.
pub fn first_check(script: Vec<ShellCommand>) -> Option<String> {
    Checks::of(script).commands().find(|command| !programs::prepares(command)).map(shown)
}
