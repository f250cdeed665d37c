//! Reads the output of one command that `triager run` started itself.
//!
//! All of it is one step, whatever it prints, and its script is the command's own words.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::failures::reproduce;
use super::outline::checks_nothing;
use super::scanner::{Scanner, outline_of_pass};
use super::steps::step_reader::{Criteria, Outlining, StepReader};
use super::text::dialect::Marker;
use super::text::script::Script;
use super::text::shell;
use super::text::window::Window;
use crate::model::{Failure, FailureKind, Outline, Scan, ScriptProgress, Shortfall, WorkUnit};
use crate::sanitize::printable_rows;

/// A longer line is read in pieces.
const LONGEST_LINE: u64 = 64 << 10;
/// The workflow commands that GitHub's runner keeps in the log, as `##[name]`, and those that it leaves out.
const LOGGED_COMMANDS: [&str; 5] = ["error", "warning", "notice", "group", "endgroup"];
const SILENT_COMMANDS: [&str; 7] =
    ["debug", "add-mask", "add-matcher", "remove-matcher", "set-output", "save-state", "echo"];

/// Where runners that give up without a word can be told to, besides their command lines. `$` starts a variable.
const FAIL_FAST_SETTINGS: [(&str, &str); 6] = [
    ("go.", "$GOFLAGS"),
    (
        "mocha.",
        "$MOCHA_OPTIONS .mocharc.js .mocharc.cjs .mocharc.mjs .mocharc.json .mocharc.jsonc .mocharc.yml .mocharc.yaml package.json",
    ),
    ("jest.", "jest.config.js jest.config.cjs jest.config.mjs jest.config.ts jest.config.json package.json"),
    ("vitest.", "vitest.config.js vitest.config.mjs vitest.config.ts vitest.config.mts vite.config.js vite.config.ts"),
    ("rspec.", "$SPEC_OPTS .rspec spec/spec_helper.rb spec/rails_helper.rb"),
    ("phpunit.", "phpunit.xml phpunit.xml.dist phpunit.dist.xml"),
];
static FAIL_FAST: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"\b(?:bail|fail[-_]?fast|stopOn(?:Failure|Error|Defect))\b";
    Regex::new(&format!(r#"{name}(?P<off>["']? *[:=] *["']?(?:false|0)\b)?"#)).expect("a fixed pattern")
});

/// A command's output as it would stand in a job's log, so that a failure has the same family in both.
struct AsLogged<R> {
    output: BufReader<R>,
    line: io::Cursor<Vec<u8>>,
}

impl<R: Read> AsLogged<R> {
    fn new(output: R) -> Self {
        // The first row fixes the dialect.
        Self { output: BufReader::new(output), line: io::Cursor::new(b"##[group]\n".to_vec()) }
    }
}

impl<R: Read> Read for AsLogged<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.line.read(buffer)?;
        while filled < buffer.len() {
            self.line.set_position(0);
            let line = self.line.get_mut();
            line.clear();
            if self.output.by_ref().take(LONGEST_LINE).read_until(b'\n', line)? == 0 {
                break;
            }
            if let Some(logged) = logged_form(line) {
                *line = logged.into_bytes();
            }
            filled += self.line.read(&mut buffer[filled..])?;
        }
        Ok(filled)
    }
}

/// Nothing unless the line is a workflow command.
fn logged_form(line: &[u8]) -> Option<String> {
    let (command, text) = str::from_utf8(line.trim_ascii().strip_prefix(b"::")?).ok()?.split_once("::")?;
    let name = command.split(' ').next()?;
    let text = || text.replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%");
    (LOGGED_COMMANDS.contains(&name).then(|| format!("##[{name}]{}\n", text())))
        .or_else(|| SILENT_COMMANDS.contains(&name).then(String::new))
}

/// The words as a script would have them, quoted only where they must be.
fn script_of(words: &[String]) -> Script {
    let is_plain = |c: char| c.is_alphanumeric() || "-_=+./:,@%^*[]".contains(c);
    let quoted = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    let mut script = Script::of_command(&words.iter().map(quoted).collect::<Vec<_>>().join(" "));
    script.is_echoed = true;
    script
}

/// The last command of `sh -c SCRIPT`, if it is no check. A merge can do without it, but here it may have been
/// skipped, or have given the exit code.
fn trailing_non_check(words: &[String]) -> Option<String> {
    let is_call = |it: &&[String]| it[0].ends_with("sh") && it[1].starts_with('-') && it[1].ends_with('c');
    let commands = shell::parse(&words.windows(3).find(is_call)?[2]);
    commands.iter().rfind(|it| !it.is_piped && !it.is_substituted).filter(|it| checks_nothing(it)).map(|it| it.line())
}

/// Whether a line is Vitest's count for one file, and all those failures were read. With no other run to compare
/// with, it would pass for further trouble.
fn restates(failures: &[Failure], line: &str) -> bool {
    let counted = || {
        let (file, counts) = line.strip_prefix("❯ ")?.rsplit_once(" (")?;
        let failed: usize = counts.split(['|', ')']).find_map(|it| it.trim().strip_suffix(" failed"))?.parse().ok()?;
        let is_in_it =
            |it: &&Failure| it.rule.starts_with("vitest.") && it.test.iter().any(|test| test.starts_with(file));
        Some(failures.iter().filter(is_in_it).count() == failed)
    };
    counted() == Some(true)
}

impl Scanner {
    /// Reads what the command `words` printed before it failed. `job` is "workflow / name".
    pub fn scan_wrapped(&self, words: &[String], output: impl Read, job: &str) -> io::Result<Scan> {
        let by =
            Criteria { rules: &self.rules, job: Some(job), passing_lines: None, outlining: Outlining::FailedSteps };
        let mut step = StepReader::new(by, 0);
        step.script = script_of(words);
        let window = Window::slide(&mut AsLogged::new(output), self.rules.prefilter(), |window, at| {
            if !window.body(at).is_empty() && !matches!(window.marker(at), Some(Marker::Hidden | Marker::EndOfEcho)) {
                step.take(window, at);
            }
        })?;
        let mut scan = step.finish(&window, window.end());
        // A line that announces another attempt sets aside what came before it, and any test can print one.
        scan.incomplete |= step.first_row > 0;
        scan.stopped_early |= words.iter().flat_map(|it| it.split(' ')).any(|it| it == "--sw" || it == "--stepwise");
        scan.outline.iter_mut().for_each(|outline| outline.version = Outline::VERSION);
        for step in scan.outline.iter_mut().flat_map(|outline| &mut outline.steps) {
            if let Some(command) = trailing_non_check(words).filter(|_| step.progress.is_some()) {
                step.progress = Some(ScriptProgress::Short(Shortfall::MayNotHaveRun { command }));
            }
            step.trouble.retain(|line| !restates(&scan.failures, &line.text));
        }
        Ok(scan)
    }
}

/// Whether the runner of a failed test is set to give up at a failure. `read` gives a file's text, or a `$VARIABLE`'s.
pub fn is_set_to_fail_fast(failure: &Failure, read: impl Fn(&str) -> Option<String>) -> bool {
    let places = FAIL_FAST_SETTINGS.iter().filter(|(rules, _)| failure.rule.starts_with(rules));
    let mut texts = places.flat_map(|(_, places)| places.split(' ')).filter_map(read);
    let says_so = |text: String| FAIL_FAST.captures_iter(&text).any(|found| found.name("off").is_none());
    failure.kind == FailureKind::Test && texts.any(says_so)
}

/// Whether the command calls a package's script that another follows, as `posttest` follows `test` if that passes.
/// Any word may be its name, since an unknown launcher or option may stand before it.
pub fn has_a_later_script(words: &[String], read: impl Fn(&str) -> Option<String>) -> bool {
    let words = || words.iter().flat_map(|it| it.split([' ', '/']));
    let manifest =
        words().any(|it| matches!(it, "npm" | "pnpm" | "yarn" | "bun")).then(|| read("package.json")).flatten();
    let manifest: serde_json::Value = manifest.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let name = |word| if word == "t" { "test" } else { word };
    words().any(|word| manifest["scripts"].get(format!("post{}", name(word))).is_some())
}

/// The program and arguments that run a failed test alone. Nothing unless `words` themselves start its runner: what
/// a command printed never chooses a program.
pub fn words_for_one_test(words: &[String], failure: &Failure) -> Option<Vec<String>> {
    failure.test.as_ref()?;
    let mut alone = reproduce::one_test(failure, script_of(words).text()?)?;
    if failure.rule.starts_with("go.") {
        // Otherwise Go answers from its cache, and prints the same for a test that it skipped or did not find.
        alone.extend(["-count=1", "-v"].map(str::to_owned));
    }
    Some(alone)
}

/// Whether a run that exited with 0 reports a test that passed. Runners also exit so when they find none, or skip it.
pub fn reports_a_pass(failure: &Failure, mut output: impl Read) -> io::Result<bool> {
    if failure.rule.starts_with("go.") {
        let (passed, mut found) = (format!("--- PASS: {} (", failure.test.as_deref().unwrap_or_default()), false);
        printable_rows(&mut output, |row, _| {
            found |= row.trim_start().starts_with(&passed);
            Ok(())
        })?;
        return Ok(found);
    }
    let outline = outline_of_pass(output)?;
    let mut totals = outline.steps.iter().filter_map(|step| step.totals.get(&WorkUnit::Tests));
    // pytest counts what it collected, and has outcomes that are none of these.
    let counts_only_faults = !failure.rule.starts_with("pytest.");
    Ok(totals.any(|it| it.passed > 0 || (counts_only_faults && it.all > 0 && it.skipped + it.failed == 0)))
}
