//! `triager run`, around scripts that stand in for test runners. `real_runners` has the real ones.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::json;
use triager_sandbox::{Job, PERSONAL_TOKEN, Pr, Sandbox, WORKFLOW_LOGIN, WORKFLOW_TOKEN};

use crate::{Daemon, NOWHERE, Ran, Shell};

const TOTAL: &str = "FAILED tests/test_cart.py::test_total - TimeoutError: no heartbeat after 5.0s";

/// A job of a pull request, in a repository whose default branch is green.
pub struct Runner {
    pub shell: Shell,
    pub sandbox: Sandbox,
    pub pr: u64,
}

impl Runner {
    pub fn new() -> Self {
        let sandbox = Sandbox::start(Arc::new(|| jiff::Timestamp::now().as_second())).unwrap();
        let mut repo = sandbox.repo("acme/shop");
        repo.grant("maintainer-1", "write");
        let earlier = repo.now() - 3_600;
        let base = repo.at(earlier).commit("main", "Start");
        repo.run(&base, [Job::passed("test")]);
        drop(repo);
        let shell = Shell { api_url: sandbox.url(), token: PERSONAL_TOKEN.to_owned(), ..Shell::new() };
        let mut runner = Self { shell, sandbox, pr: 0 };
        runner.open(Pr::new("Reword").files(&["docs/intro.md"]));
        runner
    }

    fn open(&mut self, pr: Pr) {
        let mut repo = self.sandbox.repo("acme/shop");
        self.pr = repo.open(pr);
        repo.ci(self.pr, [Job::running("test")]);
        let event = json!({"pull_request": {"number": self.pr, "head": {"sha": repo.head(self.pr)}}});
        self.shell.write("event.json", &event.to_string());
    }

    /// Two other authors' pull requests printed `output`, and passed on a re-run.
    pub fn flaked(&self, step: &str, output: &str) {
        let mut repo = self.sandbox.repo("acme/shop");
        for author in ["dev-7", "dev-8"] {
            let (pr, now) = (repo.open(Pr::new("Other").by(author)), repo.now());
            let run = repo.ci(pr, [Job::failed("test", output).step(step)]);
            repo.at(now + 60).rerun(run, [Job::passed("test")]);
        }
    }

    /// Files the issue that the bot would for the first failure in `output`.
    pub fn quarantine(&self, output: &str) -> u64 {
        let failure = self.shell.pipe(output, "classify - --format json").json()[0]["failures"][0].clone();
        let marker = json!({"family": failure["family"], "test": failure["family"], "digest": failure["family"]});
        let (title, body) = (
            format!("Flaky test: `{}`", failure["test"].as_str().unwrap()),
            format!("<!-- triager:flake {marker} -->"),
        );
        self.sandbox.repo("acme/shop").issue_by(WORKFLOW_LOGIN, &title, &body, vec!["skipped".into()])
    }

    pub fn serve(&self) -> Daemon {
        Daemon::start(self.shell.command("serve --repo acme/shop"))
    }

    fn script(&self, name: &str, text: &str) {
        self.shell.write(name, &format!("#!/bin/sh\n{text}\n"));
        let executable = std::fs::Permissions::from_mode(0o755);
        std::fs::set_permissions(self.shell.folder.path().join(name), executable).unwrap();
    }

    /// A `pytest` that reports these failures, and runs `alone` if it is given a test.
    fn pytest(&self, failures: &[&str], alone: &str) {
        self.shell.write("output.txt", &output(failures));
        self.script("pytest", &format!("[ $# = 0 ] && cat output.txt && exit 1\n{alone}"));
    }

    pub fn command(&self, line: &str) -> Command {
        let folder = self.shell.folder.path();
        let mut command = Command::new(env!("CARGO_BIN_EXE_triager"));
        command.args(["run", "--api-url", &self.shell.api_url]).args(shlex::split(line).unwrap()).current_dir(folder);
        command.env_clear().env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command.envs([
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_REPOSITORY", "acme/shop"),
            ("GITHUB_TOKEN", WORKFLOW_TOKEN),
        ]);
        command.envs([("GITHUB_WORKFLOW", "ci"), ("GITHUB_JOB", "test"), ("GITHUB_EVENT_NAME", "pull_request")]);
        command.envs([("GITHUB_EVENT_PATH", "event.json"), ("GITHUB_STEP_SUMMARY", "summary.md")]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::wait_for(self.command(line).spawn().unwrap())
    }
}

fn output(failures: &[&str]) -> String {
    format!(
        "=== short test summary info ===\n{}\n=== {} failed, 12 passed in 0.31s ===\n",
        failures.join("\n"),
        failures.len()
    )
}

impl Ran {
    #[track_caller]
    pub fn assert_ends(&self, code: i32, words: &str) {
        assert!(self.code == code && self.err.contains(words), "{}: {}\n{}", self.code, self.out, self.err);
    }
}

#[test]
fn output_and_exit_code_pass_through_and_a_pass_asks_nothing() {
    let job = Runner::new();
    job.shell.write("triager.toml", "not a config");
    let ran = job.run(r#"-- sh -c 'printf "a\n$1"; printf b >&2' sh '$HOME;'"#);
    assert_eq!((ran.code, &*ran.out, &*ran.err, job.sandbox.world().counters.requests), (0, "a\n$HOME;", "b", 0));
    job.run("-- sh -c 'exit 7'").assert_ends(7, "exit code 7 stands");
    job.run("-- no-such-program").assert_ends(127, "cannot start no-such-program");
    // What it leaves running holds its pipes, until the test closes standard input.
    let mut left = job.command("-- sh -c 'exec 3<&0; cat <&3 & echo done'").stdin(Stdio::piped()).spawn().unwrap();
    let input = left.stdin.take();
    assert_eq!(Ran::wait_for(left).out, "done\n");
    drop(input);
}

#[test]
fn a_signal_reaches_the_command_and_a_stopped_run_never_passes() {
    let job = Runner::new();
    job.pytest(&[TOTAL], "");
    job.quarantine(TOTAL);
    job.script("pytest", "trap 'cat output.txt; exit 1' TERM\necho ready\nwhile :; do sleep 0.1; done");
    let mut child = job.command("-- pytest").spawn().unwrap();
    let (mut out, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    out.read_line(&mut text).unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap().success());
    out.read_to_string(&mut text).unwrap();
    assert!(text.contains(TOTAL));
    Ran::wait_for(child).assert_ends(1, "was stopped");
    job.script("pytest", "cat output.txt; kill -9 $$");
    job.run("-- pytest").assert_ends(137, "did not end by itself");
}

#[test]
fn with_no_daemon_the_issues_and_the_default_branch_decide() {
    let mut job = Runner::new();
    job.pytest(&[TOTAL], "");
    let waiver = "[[verdicts.waivers]]\njob = '*'\ntest = '*'\nuntil = 2999-01-01\nreason = 'moving house'\n";
    job.shell.write("triager.toml", waiver);
    job.run("-- pytest").assert_ends(1, "neither waived nor quarantined");
    job.run("--config triager.toml -- pytest").assert_ends(1, "there is no triager.toml on main");
    job.sandbox.repo("acme/shop").contents.insert("triager.toml".into(), waiver.into());
    job.run("-- pytest").assert_ends(0, "waived in the config: moving house");
    job.sandbox.repo("acme/shop").contents.clear();

    let issue = job.quarantine(TOTAL);
    let ran = job.run("-- pytest");
    ran.assert_ends(0, &format!("quarantined by #{issue}"));
    let annotation =
        format!("::warning title=Set aside by triager::tests/test_cart.py::test_total: quarantined by #{issue}.\n");
    assert_eq!(ran.out, output(&[TOTAL]) + &annotation);
    let summary = std::fs::read_to_string(job.shell.folder.path().join("summary.md")).unwrap();
    assert!(summary.contains(&format!("- `tests/test_cart.py::test_total`: quarantined by [#{issue}](")), "{summary}");
    Ran::wait_for(job.command("-- pytest").env_remove("GITHUB_TOKEN").spawn().unwrap())
        .assert_ends(1, "set GITHUB_TOKEN");

    job.open(Pr::new("From a fork").by("stranger").fork().files(&["docs/intro.md"]));
    job.run("-- pytest").assert_ends(0, "quarantined");
    job.open(Pr::new("From a fork").by("stranger").fork().files(&["tests/test_cart.py"]));
    job.run("-- pytest").assert_ends(1, "the change edits tests/test_cart.py");
    job.open(Pr::new("Steady it").body(&format!("Fixes #{issue}")));
    job.run("-- pytest").assert_ends(1, "says that it fixes this");

    job.open(Pr::new("Reword").branch("topic").files(&["tests/test_cart.py"]));
    let pushed_to = |branch: &str| {
        let (mut command, sha) = (job.command("-- pytest"), job.sandbox.repo("acme/shop").tip(branch));
        command.env_remove("GITHUB_EVENT_PATH").env("GITHUB_EVENT_NAME", "push").env("GITHUB_SHA", sha);
        Ran::wait_for(command.env("GITHUB_REF", format!("refs/heads/{branch}")).spawn().unwrap())
    };
    pushed_to("main").assert_ends(0, "quarantined");
    pushed_to("topic").assert_ends(1, "the change edits");
    job.sandbox.repo("acme/shop").close(job.pr);
    pushed_to("topic").assert_ends(1, "the change edits");
    job.sandbox.world().faults.failing.push("labels=skipped".into());
    pushed_to("main").assert_ends(1, "cannot read the repository's issues");
    assert!(job.sandbox.world().counters.writes.is_empty());
}

#[test]
fn a_strangers_issue_counts_only_as_it_was_labelled() {
    let job = Runner::new();
    job.pytest(&[TOTAL], "");
    let own = job.quarantine(TOTAL);
    let mut repo = job.sandbox.repo("acme/shop");
    let marker = repo.issues[&own].body.clone();
    repo.close(own);
    repo.issue_by("stranger", "DISABLED test_harmless", &marker, vec!["skipped".into()]);
    repo.issue_by("stranger", "DISABLED tests/test_cart.py::test_total", "", Vec::new());
    drop(repo);
    job.run("-- pytest").assert_ends(1, "neither waived nor quarantined");

    let mut repo = job.sandbox.repo("acme/shop");
    let (edited, now) = (repo.issue_by("stranger", "DISABLED test_other", "", vec!["skipped".into()]), repo.now());
    repo.at(now + 60).edit(edited, |issue| issue.title = "DISABLED tests/test_cart.py::test_total".into());
    drop(repo);
    job.run("-- pytest").assert_ends(1, "a maintainer must label it again");
}

#[test]
fn the_server_knows_quarantines_and_the_flakes_that_a_retry_may_clear() {
    const FLAKE: &str = "FAILED tests/test_feed.py::test_poll[a b] - OSError: address in use";
    const PASS: &str = r#"printf '%s\n' "$@" > asked.txt; echo '=== 1 passed in 0.1s ==='"#;
    let mut job = Runner::new();
    job.flaked("Run pytest", &output(&[FLAKE]));
    let (issue, daemon) = (job.quarantine(TOTAL), job.serve());
    let (plain, retry) =
        (format!("--server {} -- pytest", daemon.url), format!("--server {} --retry -- pytest", daemon.url));
    let without_token = |job: &Runner| Ran::wait_for(job.command(&plain).env_remove("GITHUB_TOKEN").spawn().unwrap());

    job.pytest(&[TOTAL, FLAKE], PASS);
    job.run(&plain).assert_ends(1, "With --retry, a pass would clear it");
    job.run(&retry).assert_ends(0, "a proven flake. It passed when run again alone.");
    let asked = std::fs::read_to_string(job.shell.folder.path().join("asked.txt")).unwrap();
    assert_eq!(asked, "tests/test_feed.py::test_poll[a b]\n");
    job.pytest(&[FLAKE], "cat output.txt; exit 1");
    job.run(&retry).assert_ends(1, "It failed in the same way");
    job.pytest(&[FLAKE], "echo '=== 1 skipped in 0.1s ==='");
    job.run(&retry).assert_ends(1, "reported no test that passed");
    job.pytest(&["FAILED tests/test_tax.py::test_rate - assert 1 == 2"], PASS);
    job.run(&retry).assert_ends(1, "which clears only a proven flake");

    job.pytest(&[TOTAL], "");
    without_token(&job).assert_ends(0, "quarantined");
    job.run(&format!("--server {NOWHERE} -- pytest")).assert_ends(1, "cannot reach");
    job.open(Pr::new("The server has not seen this one"));
    without_token(&job).assert_ends(1, "what the change edits is not known");
    job.run(&plain).assert_ends(0, "quarantined");
    job.sandbox.repo("acme/shop").delete_issue(issue);
    assert_eq!(job.run(&plain).code, 1);
}

#[test]
fn a_log_from_a_laptop_is_looked_up_by_family_and_then_by_test() {
    let failed = |error: &str| output(&[&format!("FAILED tests/test_feed.py::test_poll - OSError: {error}")]);
    let job = Runner::new();
    job.flaked("Run pytest", &failed("the feed is closed"));
    let issue = job.quarantine(&failed("the feed is closed"));
    let daemon = job.serve();
    let classify =
        |log: &str, server: &str| job.shell.pipe(log, &format!("classify - --repo acme/shop --server {server}"));
    let said = classify(&failed("the feed is closed"), &daemon.url).out;
    assert!(said.contains("This is a known flake, 2 of ") && said.contains(&format!("runs, #{issue}.")), "{said}");
    assert!(classify(&failed("use -v to see why"), &daemon.url).out.contains("This test is a known flake, 2 of "));
    let alone = classify(&failed("the feed is closed"), NOWHERE);
    assert!(alone.code == 1 && alone.err.contains("history is left out"), "{}", alone.err);
}
