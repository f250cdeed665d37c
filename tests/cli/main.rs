//! The built binary, run as a user would run it, in an empty folder.

mod branch;
mod local;
mod mcp;
mod online;
mod organisation;
mod other_ci;
mod real_runners;
mod remote;
mod run;
mod safety;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Nothing listens there, so a command that should stay offline cannot reach anything else.
const NOWHERE: &str = "http://127.0.0.1:1";

struct Shell {
    folder: tempfile::TempDir,
    api_url: String,
    token: String,
}

struct Ran {
    code: i32,
    out: String,
    err: String,
}

/// A running `triager serve`, which ends when this is dropped.
struct Daemon {
    child: Child,
    url: String,
}

impl Daemon {
    fn start(mut command: Command) -> Self {
        let mut child = command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::null()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = |line: String| line.split(' ').find(|word| word.starts_with("http://")).map(str::to_owned);
        let daemon = Self { child, url: log.find_map(address).unwrap() };
        assert!(log.any(|line| line.contains("cycle ended")));
        std::thread::spawn(move || log.for_each(drop));
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The deadline only turns a hang into a failure.
#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never came to be");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Ran {
    fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    fn json(&self) -> Vec<serde_json::Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}\n{}", self.err)))
            .collect()
    }

    /// It failed with one clear sentence.
    #[track_caller]
    fn assert_says(&self, words: &str) {
        assert!(
            self.code == 2 && self.err.lines().count() == 1 && self.err.contains(words),
            "{}: {}",
            self.code,
            self.err
        );
    }
}

impl Shell {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), api_url: NOWHERE.to_owned(), token: String::new() }
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn files(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.folder.path().read_dir().unwrap().map(|it| it.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }

    /// The folder comes first on the path, so a test can stand in for `gh`.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_triager"));
        let path = format!("{}:{}", self.folder.path().display(), std::env::var("PATH").unwrap());
        command.args(line.split(' ')).args(["--api-url", &self.api_url]).current_dir(&self.folder);
        command.env_clear().env("PATH", path).env("HOME", self.folder.path()).env("GITHUB_TOKEN", &self.token);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn pipe(&self, input: &str, line: &str) -> Ran {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        Ran::wait_for(child)
    }

    fn run(&self, line: &str) -> Ran {
        self.pipe("", line)
    }
}
