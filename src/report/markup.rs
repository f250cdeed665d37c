//! Puts strangers' text into Markdown, HTML or a terminal so that it stays text.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use askama::filters::{Html, escape};
use url::Url;

use crate::model::{Class, Repo, Sha};

/// A longer name or line is cut.
const MAX_INLINE_CHARS: usize = 240;
const MAX_BLOCK_LINE_CHARS: usize = 500;
const MAX_COMMAND_CHARS: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markup {
    Markdown,
    Html,
    /// With colour codes, which the output stream drops unless it is a terminal.
    Terminal,
    /// What Slack's messages are written in.
    Slack,
}

/// One line without control characters, or the marks that reorder text.
pub fn printable(text: &str, most: usize) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}');
    let mut line: String =
        text.chars().take(most).map(|c| if c.is_control() || reorders(c) { ' ' } else { c }).collect();
    if text.chars().nth(most).is_some() {
        line.push('…');
    }
    line
}

/// What prose calls a class. JSON and metrics have names of their own.
pub fn class_name(class: Class) -> &'static str {
    match class {
        Class::Real => "yours",
        Class::Unknown => "undecided",
        Class::Infra => "infra",
        Class::Flaky => "flaky",
        Class::BrokenBase => "broken on base",
        Class::Waived => "waived",
    }
}

fn html(text: &str) -> String {
    let Ok(escaped) = escape(text, Html);
    escaped.to_string()
}

/// Slack reads mentions and links between angle brackets, and has no way to escape a backtick.
fn slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'")
}

/// Longer than any run of backticks in `text`.
fn fence(text: &str, shortest: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(shortest, usize::max))
}

impl Markup {
    /// A name or a line. In code, GitHub makes no mentions, references or links.
    pub fn code(self, text: impl Display) -> String {
        self.code_up_to(text, MAX_INLINE_CHARS)
    }

    /// A command to paste, exactly as it is. One that was cut or cleaned would be another command.
    pub fn command(self, text: &str) -> Option<String> {
        (printable(text, MAX_COMMAND_CHARS) == text).then(|| self.code_up_to(text, MAX_COMMAND_CHARS))
    }

    pub fn code_up_to(self, text: impl Display, chars: usize) -> String {
        let line = printable(text.to_string().trim(), chars);
        match self {
            Self::Markdown if line.is_empty() => "` `".to_owned(),
            Self::Markdown if line.contains('`') => format!("{0} {line} {0}", fence(&line, 1)),
            Self::Markdown => format!("`{line}`"),
            Self::Html => format!("<code>{}</code>", html(&line)),
            Self::Slack => format!("`{}`", slack(&line)),
            Self::Terminal => line,
        }
    }

    /// Lines of a log, on lines of their own.
    pub fn block(self, lines: &[impl AsRef<str>]) -> String {
        let line = |line: &dyn AsRef<str>| {
            let line = printable(&line.as_ref().replace('\t', "    "), MAX_BLOCK_LINE_CHARS);
            match self {
                // Bots obey a line that starts so, even inside a code block.
                Self::Markdown if line.trim_start().starts_with(['/', '@']) => format!("\u{200b}{line}"),
                Self::Markdown | Self::Html | Self::Slack => line,
                Self::Terminal => format!("    | {line}"),
            }
        };
        let text = lines.iter().map(|it| line(it)).collect::<Vec<_>>().join("\n");
        match self {
            Self::Markdown => format!("{0}text\n{text}\n{0}", fence(&text, 3)),
            Self::Html => format!("<pre>{}</pre>", html(&text)),
            Self::Slack => format!("```{}```", slack(&text)),
            Self::Terminal => text,
        }
    }

    /// The same, inside an item of a list.
    pub fn nested_block(self, lines: &[impl AsRef<str>]) -> String {
        let block = self.block(lines);
        if self == Self::Markdown { format!("  {}", block.replace('\n', "\n  ")) } else { block }
    }

    /// `label` is already markup. An address that is not the web's makes no link.
    pub fn link<'a>(self, label: impl Display, url: impl Into<Option<&'a String>>) -> String {
        let url = url.into().filter(|url| url.len() <= 1_000).and_then(|url| Url::parse(url).ok());
        match (self, url.filter(|url| matches!(url.scheme(), "http" | "https"))) {
            (Self::Markdown, Some(url)) => {
                let escaped =
                    |c: char| if "()<>`\\ \"|".contains(c) { format!("%{:02X}", u32::from(c)) } else { c.into() };
                format!("[{label}]({})", url.as_str().chars().map(escaped).collect::<String>())
            }
            (Self::Slack, Some(url)) => format!("<{}|{label}>", slack(url.as_str()).replace('|', "%7C")),
            (Self::Html, Some(url)) => format!("<a href=\"{}\">{label}</a>", html(url.as_str())),
            _ => label.to_string(),
        }
    }

    pub fn commit(self, repo: &Repo, sha: &Sha) -> String {
        self.link(self.code(sha.short()), &repo.url(format_args!("commit/{sha}")))
    }

    /// An issue or a pull request. By way of the redirecting host, a comment leaves no backlink on it.
    pub fn issue(self, repo: &Repo, number: impl Display) -> String {
        let url = repo.url(format_args!("issues/{number}"));
        let url = match url.strip_prefix("https://github.com/").filter(|_| self == Self::Markdown) {
            Some(path) => format!("https://redirect.github.com/{path}"),
            None => url,
        };
        self.link(format_args!("#{number}"), &url)
    }

    /// The maintainer's own words from the config, which may be Markdown.
    pub fn configured(self, text: &str) -> String {
        let line = printable(text, 1_000);
        if self == Self::Html { html(&line) } else { line }
    }

    /// `text` is already markup.
    pub fn strong(self, text: impl Display) -> String {
        match self {
            Self::Markdown => format!("**{text}**"),
            Self::Slack => format!("*{text}*"),
            Self::Html => format!("<strong>{text}</strong>"),
            Self::Terminal => format!("{0}{text}{0:#}", Style::new().bold()),
        }
    }

    /// The name of a class, coloured on a terminal.
    pub fn class(self, class: impl std::borrow::Borrow<Class>) -> String {
        let name = class_name(*class.borrow());
        let colour = match class.borrow() {
            Class::Real => AnsiColor::Red,
            Class::Unknown => AnsiColor::Yellow,
            Class::Infra | Class::Flaky | Class::BrokenBase | Class::Waived => AnsiColor::Cyan,
        };
        if self == Self::Terminal { format!("{0}{name}{0:#}", colour.on_default().bold()) } else { name.to_owned() }
    }
}
