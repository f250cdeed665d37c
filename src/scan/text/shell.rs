//! The one parser of shell scripts. It splits a script into its simple commands, and runs and expands nothing.
//!
//! Any text gives an answer. What it misreads, such as another shell's syntax, comes out as further unknown commands.
//! So a quote or a here-document that never ends hides nothing.

use std::ops::Range;

/// `$(…)` inside more than this is read as a word.
const DEEPEST: usize = 8;
/// These run the rest of their line.
const LAUNCHERS: [&str; 12] =
    ["sudo", "env", "cross-env", "time", "nice", "exec", "command", "timeout", "xvfb-run", "npx", "bunx", "uvx"];
/// The same, after a second word.
const LAUNCHING_WORDS: [&str; 6] = ["run", "exec", "dlx", "x", "-m", "tool"];
const LAUNCHING_PROGRAMS: [&str; 10] =
    ["uv", "poetry", "pipenv", "pdm", "hatch", "bundle", "pipx", "python", "coverage", "conda"];

/// What follows a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Joint {
    /// `;`, `&` or the end of a line.
    #[default]
    Then,
    And,
    Or,
    Pipe,
}

/// The part of an `if` or a `case` in which a command stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    Then,
    Else,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// Where it stands in the script, with them.
    pub span: Range<usize>,
    /// The shell would put something else in its place.
    pub is_expanded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShellCommand {
    /// Never empty. Keywords and redirections are left out.
    pub words: Vec<Word>,
    pub joint: Joint,
    /// It reads the output of the command before.
    pub is_piped: bool,
    /// It follows `if`, `while` or `!`, so its failure does not end the script.
    pub is_condition: bool,
    /// It follows `!`.
    pub is_negated: bool,
    /// It stands in `$(…)`.
    pub is_substituted: bool,
    pub in_loop: bool,
    /// It stands in an `if`, a `case`, braces or parentheses.
    pub in_block: bool,
    /// The innermost. The first condition of an `if` is in none of its branches.
    pub branch: Option<Arm>,
    /// The here-document or here-string that it reads.
    pub document: Option<String>,
}

impl Word {
    pub fn is_assignment(&self) -> bool {
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        self.text.split_once('=').is_some_and(|(name, _)| is_name(name.trim_end_matches('+')))
    }

    /// A program's name without its folder, its version or its ending.
    pub fn name(&self) -> &str {
        let name = self.text.rsplit(['/', '\\']).next().unwrap_or_default().trim_end_matches(".exe");
        if name.starts_with("python") { "python" } else { name.split('@').next().unwrap_or(name) }
    }
}

impl ShellCommand {
    /// Where the program stands, after assignments and after launchers such as `sudo`, `npx` and `uv run`.
    pub fn program_at(&self) -> usize {
        let (mut at, mut is_launched) = (0, false);
        while let Some(word) = self.words.get(at) {
            let second = self.words.get(at + 1).map_or("", |word| &word.text);
            let is_setting = word.text.starts_with(|c: char| c == '-' || c.is_ascii_digit());
            at += match word.name() {
                _ if word.is_assignment() || (is_launched && is_setting) => 1,
                name if LAUNCHERS.contains(&name) && !second.is_empty() => 1,
                name if LAUNCHING_PROGRAMS.contains(&name) && LAUNCHING_WORDS.contains(&second) => 2,
                "npm" | "pnpm" | "yarn" if matches!(second, "exec" | "dlx") => 2,
                _ => break,
            };
            is_launched |= !word.is_assignment();
        }
        at
    }

    /// Empty for a command that only assigns.
    pub fn program(&self) -> &str {
        self.words.get(self.program_at()).map_or("", Word::name)
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> + Clone {
        self.words.iter().skip(self.program_at() + 1).map(|word| word.text.as_str())
    }

    /// The arguments that are no options.
    pub fn operands(&self) -> impl Iterator<Item = &str> + Clone {
        self.arguments().filter(|word| !word.starts_with(['-', '+']))
    }

    /// The program and its arguments as one text, for patterns and for people.
    pub fn line(&self) -> String {
        let words = self.words.iter().skip(self.program_at());
        words.map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
    }
}

/// The commands in the order in which they would start.
pub fn parse(script: &str) -> Vec<ShellCommand> {
    let mut parser = Parser { script, ..Parser::default() };
    parser.list(0, None);
    parser.commands
}

#[derive(Default)]
struct Parser<'a> {
    script: &'a str,
    at: usize,
    commands: Vec<ShellCommand>,
    loops: usize,
    /// Those that are open, each with the branch that it is in or has come to.
    blocks: Vec<Option<Arm>>,
    /// The words that end the here-documents which this line has opened, each with its command's index.
    documents: Vec<(String, usize)>,
    /// One had no end, so `<<` means something else here.
    has_false_document: bool,
}

impl Parser<'_> {
    fn peek(&self) -> Option<char> {
        self.script[self.at..].chars().next()
    }

    fn next(&mut self) -> Option<char> {
        self.peek().inspect(|c| self.at += c.len_utf8())
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_there = self.script[self.at..].starts_with(text);
        self.at += if is_there { text.len() } else { 0 };
        is_there
    }

    fn rest_of_line(&mut self) -> &str {
        let start = self.at;
        self.at = self.script[start..].find('\n').map_or(self.script.len(), |end| start + end);
        &self.script[start..self.at]
    }

    /// Reads commands up to `end`, which closes a substitution.
    fn list(&mut self, depth: usize, end: Option<char>) {
        let (mut command, mut groups) = (ShellCommand::default(), 0_usize);
        loop {
            let words = &command.words;
            let in_test =
                words.first().is_some_and(|it| it.text == "[[") && words.last().is_some_and(|it| it.text != "]]");
            let (next, in_group) = (self.peek(), groups > 0);
            let is_end = next.is_none() || (next == end && (groups == 0 || end == Some('`')));
            let joint = match next {
                _ if is_end => Joint::Then,
                _ if self.eat(" ") || self.eat("\t") || self.eat("\r") || self.eat("\\\n") => continue,
                Some('&' | '|' | '(' | ')' | '<' | '>') if in_test => {
                    self.next();
                    continue;
                }
                Some('#') => {
                    self.rest_of_line();
                    continue;
                }
                _ if self.redirection(&mut command, depth, end) => continue,
                _ if self.eat("&&") => Joint::And,
                _ if self.eat("||") => Joint::Or,
                _ if self.eat("|&") || self.eat("|") => Joint::Pipe,
                _ if self.eat(";") || self.eat("&") => Joint::Then,
                _ if self.eat("\n") => Joint::Then,
                // A function's name, or a pattern of `case`.
                _ if self.eat("()") || (groups == 0 && self.eat(")")) => {
                    command.words.clear();
                    continue;
                }
                Some(bracket @ ('(' | ')')) => {
                    self.next();
                    groups = if bracket == '(' { groups + 1 } else { groups - 1 };
                    Joint::Then
                }
                _ => {
                    let word = self.word(depth, end);
                    if !command.words.is_empty() || !self.keyword(&word, &mut command) {
                        command.words.push(word);
                    }
                    continue;
                }
            };
            if command.words.is_empty() {
                // What follows a group follows its last command.
                self.commands.last_mut().filter(|_| joint != Joint::Then).into_iter().for_each(|it| it.joint = joint);
            } else {
                let following = ShellCommand { is_condition: command.is_condition, ..ShellCommand::default() };
                self.commands.push(ShellCommand {
                    joint,
                    is_substituted: depth > 0,
                    in_loop: self.loops > 0,
                    in_block: !self.blocks.is_empty() || in_group,
                    branch: self.branch(),
                    ..std::mem::replace(&mut command, following)
                });
            }
            if next == Some('\n') {
                self.read_documents();
            }
            command.is_piped |= joint == Joint::Pipe;
            command.is_condition &= joint != Joint::Then;
            if is_end {
                self.next();
                return;
            }
        }
    }

    fn branch(&self) -> Option<Arm> {
        self.blocks.last().copied().flatten()
    }

    /// Whether the first word of a command is a keyword. `for` and `case` stay, with the values that they go through.
    fn keyword(&mut self, word: &Word, command: &mut ShellCommand) -> bool {
        let keyword = &self.script[word.span.clone()];
        command.is_condition |= matches!(keyword, "if" | "elif" | "while" | "until" | "!");
        match keyword {
            "if" | "{" => self.blocks.push(self.branch()),
            "then" => self.blocks.last_mut().into_iter().for_each(|it| *it = Some(Arm::Then)),
            "else" | "elif" => self.blocks.last_mut().into_iter().for_each(|it| *it = Some(Arm::Else)),
            "fi" | "esac" | "}" => drop(self.blocks.pop()),
            "!" => command.is_negated = true,
            "while" | "until" => {}
            "do" => self.loops += 1,
            "done" => self.loops = self.loops.saturating_sub(1),
            other => {
                self.blocks.extend((other == "case").then_some(Some(Arm::Then)));
                return false;
            }
        }
        true
    }

    /// Passes over a redirection with its target.
    fn redirection(&mut self, command: &mut ShellCommand, depth: usize, end: Option<char>) -> bool {
        let rest = &self.script[self.at..];
        let operator = rest.strip_prefix(|c: char| c.is_ascii_digit() || c == '&').unwrap_or(rest);
        if !operator.starts_with(['<', '>']) {
            return false;
        }
        let target = operator.trim_start_matches(['<', '>']).trim_start_matches(['&', '-', ' ']);
        self.at = self.script.len() - target.len();
        let target = self.word(depth, end);
        if operator.starts_with("<<<") {
            command.document = Some(target.text);
        } else if operator.starts_with("<<") {
            self.documents.push((target.text, self.commands.len()));
        }
        true
    }

    fn read_documents(&mut self) {
        for (end, index) in std::mem::take(&mut self.documents) {
            let (start, mut last) = (self.at, self.at);
            while !self.has_false_document && self.rest_of_line().trim() != end {
                self.has_false_document = self.next().is_none();
                last = self.at;
            }
            if self.has_false_document {
                self.at = start;
                return;
            }
            if let Some(command) = self.commands.get_mut(index) {
                command.document = Some(self.script[start..last].to_owned());
            }
        }
    }

    fn word(&mut self, depth: usize, end: Option<char>) -> Word {
        let (start, mut word, mut quote) = (self.at, Word::default(), None);
        while let Some(c) = self.peek() {
            if quote.is_none() && (" \t\r\n;&|()<>".contains(c) || Some(c) == end) {
                break;
            }
            let from = self.at;
            self.next();
            match c {
                _ if quote == Some(c) => quote = None,
                _ if quote == Some('\'') => word.text.push(c),
                '\'' | '"' if quote.is_none() && self.script[self.at..].contains(c) => quote = Some(c),
                '\\' if quote.is_none() || self.peek().is_some_and(|it| "\"\\$`\n".contains(it)) => {
                    word.text.extend(self.next().filter(|&it| it != '\n'));
                }
                '$' | '`' => {
                    self.expansion(c, depth);
                    word.text.push_str(&self.script[from..self.at]);
                    word.is_expanded = true;
                }
                _ => word.text.push(c),
            }
        }
        Word { span: start..self.at, ..word }
    }

    fn expansion(&mut self, opening: char, depth: usize) {
        let skip_to = |parser: &mut Self, end: &str| while !parser.eat(end) && parser.next().is_some() {};
        match opening {
            '$' if self.eat("((") => skip_to(self, "))"),
            '$' if self.eat("{") => skip_to(self, "}"),
            '$' if depth < DEEPEST && self.eat("(") => self.list(depth + 1, Some(')')),
            '`' if depth < DEEPEST => self.list(depth + 1, Some('`')),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(script: &str) -> Vec<String> {
        parse(script).iter().map(ShellCommand::line).collect()
    }

    #[test]
    fn it_finds_each_command_and_no_other() {
        for (script, expected) in [
            ("a 'x; y' && b \"|\" | c # d", &["a x; y", "b |", "c"][..]),
            ("TZ=UTC sudo -E uv run python -m pytest \\\n  -q 2>&1 >out.txt", &["pytest -q"]),
            ("if [[ a && b ]]; then x=$(git status); fi", &["[[ a b ]]", "git status", ""]),
            ("cat <<'END' > a\nrm; it's\nEND\nb", &["cat", "b"]),
            ("for d in a b; do (cd $d && make) || rc=$((rc+1)); done", &["for d in a b", "cd $d", "make", ""]),
            ("case $x in a) b;; *) c;; esac", &["b", "c"]),
            ("a it's\nb", &["a it's", "b"]),
            ("((n << 2))\nb", &["n", "b"]),
        ] {
            assert_eq!(lines(script), expected, "{script}");
        }
    }

    #[test]
    fn it_knows_what_follows_a_group() {
        let make = &parse("for d in a; do (cd $d && make) || rc=1; done")[2];
        assert_eq!((make.joint, make.in_loop), (Joint::Or, true));
    }

    #[test]
    fn any_text_is_read_to_its_end() {
        let pieces =
            ["$(", "`", "'", "\"", "\\", "<<", "(", ")", "[[", " ", "\n", "é", "&", "|", "${", "do", "2>", "#"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let script: String = (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let commands = parse(&script);
            assert!(commands.iter().flat_map(|it| &it.words).all(|word| script.get(word.span.clone()).is_some()));
        }
    }
}
