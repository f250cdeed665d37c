//! The commands that talk to GitHub, against the sandbox.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use crate::{NOWHERE, Shell};
use triager_sandbox::{Job, PERSONAL_TOKEN, Pr, Sandbox, USER_LOGIN};

const OUTPUT: &str = "FAILED tests/test_cart.py::test_total - assert 3 == 4";

/// Pull request 1 is red, from the branch `fix`. Returns the id of its run too.
fn project() -> (Shell, Sandbox, u64) {
    let sandbox = Sandbox::start(Arc::new(|| jiff::Timestamp::now().as_second())).unwrap();
    let mut repo = sandbox.repo("acme/shop");
    let base = repo.commit("main", "Start");
    repo.run(&base, [Job::passed("test")]);
    let pr = repo.open(Pr::new("Fix").branch("fix").files(&["shop/cart.py"]));
    let run = repo.ci(pr, [Job::failed("test", OUTPUT)]);
    drop(repo);
    (Shell { api_url: sandbox.url(), token: PERSONAL_TOKEN.to_owned(), ..Shell::new() }, sandbox, run)
}

#[test]
fn each_fault_of_set_up_gets_one_sentence() {
    let (mut shell, _sandbox, _) = project();
    shell.run("sync --repo acme/gone").assert_says("no repository acme/gone");
    shell.run("classify acme/shop#99").assert_says("no pull request 99");
    shell.token = "wrong".into();
    shell.run("sync --repo acme/shop").assert_says("rejected the credentials");
    shell.api_url = NOWHERE.into();
    shell.run("sync --repo acme/shop").assert_says("cannot reach http://127.0.0.1:1");
    shell.token.clear();
    shell.run("sync --repo acme/shop").assert_says("no GitHub token");
}

#[test]
fn the_way_in_writes_only_at_its_last_step() {
    let (shell, sandbox, _) = project();
    let doctor = shell.run("doctor --repo acme/shop");
    assert!(doctor.code == 0 && doctor.out.contains("signed in as"), "{}", doctor.out);
    assert!(shell.run("sync --repo acme/shop").out.contains("1 failure is yours"));
    assert!(shell.run("backfill --repo acme/shop --days 30").out.contains("That cost"));
    assert!(shell.run("backtest").out.contains("1 failed job"));
    let local = shell.pipe(OUTPUT, "classify - --db triager.db").out;
    assert!(local.contains("This failed 0 times on main and 1 time on pull requests this week."), "{local}");
    assert_eq!(sandbox.world().counters.writes.len(), 0);
    assert!(shell.run("sync --repo acme/shop --post").err.ends_with("Wrote 1 comment.\n"));
    assert!(shell.run("sync --repo acme/shop").err.contains("Nothing to write"));
    sandbox.repo("acme/shop").grant("dev-9", "write");
    sandbox.repo("acme/shop").comment(1, "dev-9", "/triager mark test infra the disk was full");
    assert_eq!(shell.run("sync --repo acme/shop --post").code, 0);
    assert_eq!(shell.run("classify acme/shop#1 --format json").json()[0]["jobs"][0]["reason"], "marked_infra");
    assert_eq!(sandbox.repo("acme/shop").comments_by(1, USER_LOGIN).len(), 1);
}

#[test]
fn a_pull_request_is_found_however_it_is_named() {
    let (mut shell, sandbox, run) = project();
    for words in [&["init", "-q", "-b", "fix"][..], &["remote", "add", "origin", "git@github.example:acme/shop.git"]] {
        assert!(Command::new("git").args(words).current_dir(&shell.folder).status().unwrap().success());
    }
    shell.write("gh", &format!("#!/bin/sh\necho {PERSONAL_TOKEN}\n"));
    std::fs::set_permissions(shell.folder.path().join("gh"), PermissionsExt::from_mode(0o755)).unwrap();
    shell.token.clear();
    let (site, job) = ("https://github.example/acme/shop", sandbox.repo("acme/shop").job_id(run, "test"));
    let urls = [
        format!(" {site}/pull/1/files"),
        format!(" {site}/actions/runs/{run}"),
        format!(" {site}/actions/runs/{run}/job/{job}?pr=1"),
    ];
    for name in ["", " 1", " acme/shop#1", " --pr 1"].into_iter().chain(urls.iter().map(String::as_str)) {
        let ran = shell.run(&format!("classify{name} --format json"));
        assert_eq!(
            (ran.code, ran.json().first().map(|it| it["pr"].clone())),
            (1, Some(1.into())),
            "{name}: {}",
            ran.err
        );
    }
    assert_eq!(shell.files(), [".git", "gh"]);
}

#[test]
fn a_daemon_refuses_a_second_lets_others_read_and_ends_cleanly() {
    let (shell, _sandbox, _) = project();
    let mut daemon = shell.command("serve --repo acme/shop --listen 127.0.0.1:0").spawn().unwrap();
    let mut log = BufReader::new(daemon.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("cycle ended")));
    let second = shell.run("sync --repo acme/shop");
    let codes = ["backtest", "backup copy.db", "classify acme/shop#1 --db triager.db"].map(|line| shell.run(line).code);
    Command::new("sh").args(["-c", &format!("kill -TERM {}", daemon.id())]).status().unwrap();
    assert_eq!((daemon.wait().unwrap().code(), codes), (Some(0), [0, 0, 1]));
    second.assert_says("another triager is already writing");
}
