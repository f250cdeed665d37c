//! What the defaults must neither leak nor lose.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;

use triager_sandbox::USER_LOGIN;

use crate::online::project;
use crate::{Daemon, NOWHERE, Ran, Shell};

const REPO: &str = "{\"type\":\"repo\",\"name\":\"acme/shop\",\"default_branch\":\"main\"}\n";

fn job(id: usize) -> String {
    let job = serde_json::json!({
        "type": "job", "id": id, "sha": format!("{id:040}"), "name": "old", "source": "drone",
        "conclusion": "failure", "completed_at": "2020-01-01T00:00:00Z", "log_text": "error: no",
    });
    format!("{job}\n")
}

fn imported_jobs(shell: &Shell) -> usize {
    shell
        .run("export")
        .json()
        .iter()
        .filter(|record| record["source"] == "drone" && record["log_text"].is_string())
        .count()
}

#[test]
fn a_file_that_is_merely_found_does_not_switch_writing_on() {
    for config in ["post = true", "[repo.'acme/shop']\npost = true"] {
        let (shell, sandbox, _) = project();
        shell.write("triager.toml", config);
        let ran = shell.run("sync --repo acme/shop");
        assert!(ran.code == 0 && ran.err.contains("pass --post or --config"), "{}", ran.err);
        assert_eq!(sandbox.world().counters.writes, []);
        shell.run("sync --repo acme/shop --config triager.toml");
        assert_eq!(sandbox.repo("acme/shop").comments_by(1, USER_LOGIN).len(), 1);
    }
}

#[test]
fn a_private_repository_needs_the_token_from_a_file_that_only_its_owner_reads() {
    let (shell, sandbox, _) = project();
    sandbox.repo("acme/shop").private = true;
    // A file that is merely found cannot switch the guard off.
    shell.write("triager.toml", "web.guarded_by_proxy = true");
    let daemon = Daemon::start(shell.command("serve --repo acme/shop"));
    let (ask, file) =
        (format!("classify acme/shop#1 --server {}", daemon.url), shell.folder.path().join("triager.db.token"));
    shell.run(&ask).assert_says("TRIAGER_WEB_PASSWORD");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(file).unwrap();
    assert_eq!(Ran::wait_for(shell.command(&ask).env("TRIAGER_WEB_PASSWORD", token.trim()).spawn().unwrap()).code, 1);
}

#[test]
fn the_daemon_shows_what_it_has_while_github_is_down() {
    let (mut shell, _sandbox, _) = project();
    shell.run("sync --repo acme/shop");
    shell.api_url = NOWHERE.into();
    let mut child = shell.command("serve --repo acme/shop --listen 127.0.0.1:0").spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
    let url = log.find_map(|line| line.split(' ').find(|word| word.starts_with("http://")).map(str::to_owned));
    let daemon = Daemon { child, url: url.unwrap() };
    assert!(log.any(|line| line.contains("cannot reach")));
    assert_eq!(shell.run(&format!("classify acme/shop#1 --server {}", daemon.url)).code, 1);
}

#[test]
fn imports_that_start_together_all_count_and_outlast_a_sync() {
    let (shell, _sandbox, _) = project();
    let start = |id| {
        let mut child = shell.command("import -").spawn().unwrap();
        child.stdin.take().unwrap().write_all(format!("{REPO}{}", job(id)).as_bytes()).unwrap();
        child
    };
    for ran in Vec::from_iter((1..=4).map(start)).into_iter().map(Ran::wait_for) {
        assert_eq!(ran.code, 0, "{}", ran.err);
    }
    assert_eq!((shell.run("sync --repo acme/shop").code, imported_jobs(&shell)), (0, 4));
}

#[test]
fn an_import_from_a_slow_pipe_holds_no_lock() {
    let (shell, _sandbox, _) = project();
    let mut slow = shell.command("import /dev/stdin").spawn().unwrap();
    let mut pipe = slow.stdin.take().unwrap();
    // More than a pipe holds, so the import has begun to read when this returns.
    pipe.write_all(format!("{REPO}{}\n", " ".repeat(1 << 20)).as_bytes()).unwrap();
    assert_eq!(shell.run("sync --repo acme/shop").code, 0);
    pipe.write_all(job(1).as_bytes()).unwrap();
    drop(pipe);
    assert_eq!((Ran::wait_for(slow).code, imported_jobs(&shell)), (0, 1));
}
