//! `classify --watch` and `classify --server`.

use std::process::Command;

use triager_sandbox::{Change, Job, Pr, Sandbox, USER_LOGIN};

use crate::online::{OUTPUT, project};
use crate::{Daemon, NOWHERE, Ran, Shell, wait_until};

const WATCH: &str = "classify acme/shop#1 --watch --interval 1s --format json";

/// Returns the run.
fn push(sandbox: &Sandbox, jobs: impl IntoIterator<Item = Job>) -> u64 {
    let mut repo = sandbox.repo("acme/shop");
    repo.push(1, Change::new("Again").files(&["shop/cart.py"]));
    repo.ci(1, jobs)
}

/// Returns how many requests had been charged by then.
fn wait_for_looks(sandbox: &Sandbox, more: usize) -> usize {
    let looks = || sandbox.world().counters.lines.iter().filter(|line| line.ends_with("/pulls/1")).count();
    let wanted = looks() + more;
    wait_until(|| looks() >= wanted);
    sandbox.world().counters.charged as usize
}

fn git(shell: &Shell, line: &str) {
    let identity = ["-c", "user.name=dev", "-c", "user.email=dev@mail.example", "-c", "commit.gpgsign=false"];
    assert!(
        Command::new("git").args(identity).args(line.split(' ')).current_dir(&shell.folder).status().unwrap().success()
    );
}

pub fn check_out(shell: &Shell, remote: &str) {
    git(shell, "init -q -b fix");
    git(shell, &format!("remote add origin git@github.example:{remote}.git"));
    git(shell, "commit -q --allow-empty -m Unpushed");
}

#[test]
fn watching_is_free_follows_a_push_and_prints_one_result() {
    let (shell, sandbox, _) = project();
    push(&sandbox, [Job::failed("test", OUTPUT), Job::running("slow")]);
    let watcher = shell.command(&format!("{WATCH} --timeout 5m")).spawn().unwrap();
    let charged = [wait_for_looks(&sandbox, 3), wait_for_looks(&sandbox, 2)];
    let run = push(&sandbox, [Job::running("test")]);
    wait_for_looks(&sandbox, 2);
    sandbox.repo("acme/shop").finish_all(run);
    let ran = Ran::wait_for(watcher);
    assert_eq!((ran.code, ran.json().len(), charged[1] - charged[0]), (0, 1, 0), "{}", ran.err);
    assert_eq!(ran.json()[0]["sha"], sandbox.repo("acme/shop").head(1));
    assert!(ran.err.contains("Following the new push") && sandbox.world().counters.writes.is_empty());
}

#[test]
fn watching_ends_at_a_real_failure_or_when_time_is_up() {
    let (shell, sandbox, _) = project();
    push(&sandbox, [Job::failed("test", OUTPUT), Job::running("slow")]);
    let fast = shell.run(&format!("{WATCH} --fail-fast --timeout 5m"));
    assert!(fast.code == 1 && !fast.err.contains("Gave up"), "{}", fast.err);
    let late = shell.run(&format!("{WATCH} --timeout 10s"));
    assert!(late.code == 1 && late.err.contains("Gave up waiting after 10 seconds"), "{}", late.err);
    push(&sandbox, [Job::running("test")]);
    assert_eq!(shell.run(&format!("{WATCH} --fail-fast --timeout 1s")).code, 3);
    shell.run("classify - --watch").assert_says("--watch follows one pull request");
}

#[test]
fn a_local_head_that_was_not_judged_gets_a_warning() {
    for (remote, warns) in [("acme/shop", true), ("acme/tools", false)] {
        let (shell, _sandbox, _) = project();
        check_out(&shell, remote);
        let ran = shell.run("classify acme/shop#1");
        assert_eq!((ran.code, ran.err.contains("but HEAD here is")), (1, warns), "{}", ran.err);
    }
}

#[test]
fn the_server_gives_the_comment_s_answer_without_github() {
    let (host, sandbox, _) = project();
    let mut serve = host.command("serve --repo acme/shop --post");
    serve.env("TRIAGER_WEB_PASSWORD", "open sesame");
    let (daemon, shell) = (Daemon::start(serve), Shell::new());
    let ask =
        |line: &str| Ran::wait_for(shell.command(line).env("TRIAGER_WEB_PASSWORD", "open sesame").spawn().unwrap());
    let line = format!("classify acme/shop#1 --server {}", daemon.url);
    shell.run(&line).assert_says("needs its password");

    let comment = sandbox.repo("acme/shop").comments_by(1, USER_LOGIN)[0].body.clone();
    let markdown = ask(&format!("{line} --format markdown"));
    assert_eq!((markdown.code, markdown.out), (1, comment));
    assert_eq!(ask(&format!("{line} --watch")).out, host.run("classify acme/shop#1").out);
    let undated = |ran: Ran| {
        let mut report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
        assert!(report["as_of"].take().is_string());
        report
    };
    assert_eq!(undated(ask(&format!("{line} --format json"))), undated(host.run("classify acme/shop#1 --format json")));
    ask(&format!("classify acme/shop#9 --server {}", daemon.url)).assert_says("has no acme/shop/pull/9");
    ask(&format!("classify acme/shop#1 --server {NOWHERE}")).assert_says("cannot reach");

    check_out(&shell, "acme/shop");
    shell.write("triager.toml", &format!("server = '{}'", daemon.url));
    assert_eq!(ask("classify --config triager.toml --format json").json()[0]["pr"], 1);
    let unnamed = ask("classify");
    assert!(unnamed.code == 2 && unnamed.err.contains("pass --config triager.toml to agree"), "{}", unnamed.err);
}

#[test]
fn an_outdated_pass_from_the_server_is_no_pass() {
    let (host, sandbox, _) = project();
    push(&sandbox, [Job::passed("test")]);
    let daemon = Daemon::start(host.command("serve --repo acme/shop"));
    let ask = || {
        let ran = Shell::new().run(&format!("classify acme/shop#1 --server {} --format json", daemon.url));
        (ran.code, ran.json()[0]["decision"].clone())
    };
    assert_eq!(ask(), (0, "allow".into()));
    sandbox.world().access.tokens.clear();
    let a_day_passes = "UPDATE fetches SET at = at - 86400;
        UPDATE state SET value = json_set(value, '$.at', '2020-01-01T00:00:00Z') WHERE key = 'polled'";
    rusqlite::Connection::open(host.folder.path().join("triager.db")).unwrap().execute_batch(a_day_passes).unwrap();
    assert_eq!(ask(), (3, "wait".into()));
}

#[test]
fn a_proven_flake_behind_a_script_clears_the_merge_with_no_database() {
    let (shell, sandbox, _) = project();
    let flaky = "=== short test summary info ===\nFAILED tests/test_feed.py::test_poll - assert 3 == 4\n=== 1 failed, 12 passed in 0.3s ===";
    let job = |fails| match fails {
        true => Job::failed("script", flaky).step("Run ./test.sh"),
        false => Job::passed("script").step("Run ./test.sh").output("=== 13 passed in 0.3s ==="),
    };
    let pr = {
        let mut repo = sandbox.repo("acme/feed");
        let start = repo.now() - 6_000;
        for index in 0..9 {
            let sha = repo.at(start + 600 * index).commit("main", "Tidy up");
            repo.run(&sha, [job(index % 4 == 1)]);
        }
        let pr = repo.live().open(Pr::new("Reword the footer").by("dev-9"));
        repo.ci(pr, [job(true)]);
        pr
    };
    let ran = shell.run(&format!("classify acme/feed#{pr} --format json"));
    assert_eq!((ran.code, ran.json()[0]["decision"].as_str()), (0, Some("allow")), "{}", ran.json()[0]);
}
