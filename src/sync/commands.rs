//! Finds the commands in a comment.

use pulldown_cmark::{Event, Parser, Tag};
use serde::{Deserialize, Serialize};

use crate::model::Class;
use crate::report::{Reply, printable};

const MAX_COMMANDS: usize = 10;
const MAX_REASON_CHARS: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Refresh,
    Retry,
    Mark {
        job: String,
        class: Class,
        reason: String,
    },
    Merge(Merge),
    /// Where the test's name ends is known only once the failures are.
    Quarantine {
        arguments: String,
    },
    Rebase,
    Revert {
        reason: String,
    },
    Help,
    /// A typo, with the answer that it gets.
    Invalid(Reply),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Merge {
    WhenSafe,
    IgnoringPresentFailures,
    Forced(String),
}

/// Lines that start with `/triager`, or ask the bot by its login to retest, outside quotes, code and HTML.
pub fn commands(body: &str, login: &str) -> Vec<Command> {
    let mut shielded = Parser::new(body).into_offset_iter().filter_map(|(event, range)| {
        let shields = matches!(
            event,
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::HtmlBlock)
                | Event::Code(_)
                | Event::InlineHtml(_)
        );
        shields.then_some(range)
    });
    let (mut found, mut start, mut shield) = (Vec::<Command>::new(), 0, shielded.next());
    for line in body.split_inclusive('\n') {
        let first = start + (line.len() - line.trim_start().len());
        start += line.len();
        while shield.as_ref().is_some_and(|range| range.end <= first) {
            shield = shielded.next();
        }
        if shield.as_ref().is_some_and(|range| range.contains(&first)) {
            continue;
        }
        // One comment gets one answer to its typos, however many it has.
        let repeats = |command: &Command| {
            found.iter().any(|it| it == command || matches!((it, command), (Command::Invalid(_), Command::Invalid(_))))
        };
        if let Some(command) =
            read(line.trim(), login).filter(|command| found.len() < MAX_COMMANDS && !repeats(command))
        {
            found.push(command);
        }
    }
    found
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

fn read(line: &str, login: &str) -> Option<Command> {
    let (address, rest) = first_word(line);
    let is_login =
        |name: &str| [login, login.trim_end_matches("[bot]")].iter().any(|own| name.eq_ignore_ascii_case(own));
    let by_name = address.strip_prefix('@').is_some_and(|name| is_login(name.trim_end_matches([':', ','])));
    let (verb, arguments) = first_word(rest);
    let is_retest = verb.eq_ignore_ascii_case("retest") && arguments.to_lowercase().starts_with("this please");
    if !by_name && !address.eq_ignore_ascii_case("/triager") {
        return None;
    }
    // With a personal token the login may be a person's too, and what else is said to it is meant for them.
    let may_be_for_a_person = by_name && !login.to_lowercase().contains("bot");
    Some(match verb.trim_end_matches(['.', '!']).to_lowercase().as_str() {
        "quarantine" | "rebase" | "revert" if may_be_for_a_person => return None,
        "refresh" => Command::Refresh,
        "retry" => Command::Retry,
        "retest" if is_retest => Command::Retry,
        "mark" => mark(arguments).unwrap_or(Command::Invalid(Reply::MarkUsage)),
        "merge" => merge(arguments).map_or(Command::Invalid(Reply::MergeUsage), Command::Merge),
        "quarantine" if arguments.is_empty() => Command::Invalid(Reply::QuarantineUsage),
        "quarantine" => Command::Quarantine { arguments: printable(arguments, 1_000) },
        "rebase" if arguments.is_empty() => Command::Rebase,
        "rebase" => Command::Invalid(Reply::RebaseUsage),
        "revert" => reason(arguments).map_or(Command::Invalid(Reply::RevertUsage), |reason| Command::Revert { reason }),
        "help" => Command::Help,
        _ if may_be_for_a_person => return None,
        "" => Command::Help,
        _ => Command::Invalid(Reply::UnknownCommand(printable(verb, 40))),
    })
}

fn merge(arguments: &str) -> Option<Merge> {
    match first_word(arguments) {
        ("", _) => Some(Merge::WhenSafe),
        ("-i", "") => Some(Merge::IgnoringPresentFailures),
        ("-f", why) => reason(why).map(Merge::Forced),
        _ => None,
    }
}

/// A job's name may hold spaces: it runs to its closing quote, or else up to the class.
fn mark(arguments: &str) -> Option<Command> {
    let class = |word: &str| {
        word.to_lowercase().parse().ok().filter(|it| matches!(it, Class::Real | Class::Flaky | Class::Infra))
    };
    let (job, rest) = match arguments.chars().next().filter(|first| "`\"'".contains(*first)) {
        Some(quote) => arguments[1..].split_once(quote)?,
        None => {
            let mut gaps = arguments.match_indices(' ').map(|(at, _)| arguments.split_at(at));
            gaps.find(|(_, rest)| rest[1..].split(char::is_whitespace).next().and_then(class).is_some())?
        }
    };
    let (word, why) = first_word(rest.trim());
    Some(Command::Mark { job: printable(job.trim(), 500), class: class(word)?, reason: reason(why)? })
}

/// A name in quotes, or else the first word, and what follows it.
pub fn name_and_reason(arguments: &str) -> (&str, &str) {
    let quote = arguments.chars().next().filter(|first| "`\"'".contains(*first));
    quote.and_then(|quote| arguments[1..].split_once(quote)).unwrap_or_else(|| first_word(arguments))
}

pub fn reason(text: &str) -> Option<String> {
    let text = text.trim_matches(['"', '\'', ' ']);
    (!text.is_empty()).then(|| printable(text, MAX_REASON_CHARS))
}
