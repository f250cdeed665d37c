//! Other CI systems from the command line, and history files imported beside a daemon.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::Arc;

use serde_json::json;
use triager_sandbox::{CI_TOKEN, CiJob, CiSystem, Job, OtherCi, PERSONAL_TOKEN, Sandbox};

use crate::Shell;

const OUTPUT: &str = "FAILED tests/test_cart.py::test_total - assert 3 == 4\n=== 1 failed, 12 passed in 0.31s ===";

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Jenkins fails on the default branch, and in the same way on pull requests 1 and 2.
fn project() -> (Shell, Sandbox, OtherCi) {
    let (github, ci) =
        (Sandbox::start(Arc::new(now)).unwrap(), OtherCi::start(CiSystem::Jenkins, Arc::new(now)).unwrap());
    let mut repo = github.repo("acme/shop");
    repo.at(now() - 600).commit("main", "Start");
    ci.build_branch(&mut repo, [CiJob { output: Some("=== 13 passed in 0.31s ===".into()), ..CiJob::passed("unit") }]);
    repo.at(now() - 60).commit("main", "Break the cart");
    ci.build_branch(&mut repo, [CiJob::failed("unit", OUTPUT)]);
    for title in ["Fix", "Another"] {
        let pr = repo.open(title);
        ci.build_pull(&mut repo, pr, [CiJob::failed("unit", OUTPUT)]);
    }
    repo.live();
    drop(repo);
    (Shell { api_url: github.url(), token: PERSONAL_TOKEN.to_owned(), ..Shell::new() }, github, ci)
}

/// The exit code, and all that was printed.
fn run_with_token(shell: &Shell, token: &str, line: &str) -> (i32, String) {
    let output = shell.command(line).env("CI_TOKEN", token).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn hosts_and_tokens_count_only_in_a_file_that_is_named() {
    let (shell, _github, ci) = project();
    shell.write("triager.toml", &ci.config());
    let (code, printed) = run_with_token(&shell, CI_TOKEN, "classify acme/shop#1");
    assert!(code == 3 && printed.contains("pass --config triager.toml"), "{printed}");
    assert_eq!(ci.world().requests, []);
    let (code, printed) = run_with_token(&shell, CI_TOKEN, "classify acme/shop#1 --config triager.toml");
    assert!(code == 0 && printed.contains("test_total"), "{printed}");
}

#[test]
fn a_refused_token_gets_one_warning_and_is_not_shown() {
    let (shell, _github, ci) = project();
    shell.write("ci.toml", &ci.config());
    let (code, printed) = run_with_token(&shell, "robot:wrong-secret", "sync --repo acme/shop --config ci.toml");
    assert_eq!((code, printed.matches("check that the token in CI_TOKEN").count()), (0, 1), "{printed}");
    assert!(!printed.contains("wrong-secret"));
}

#[test]
fn an_exported_history_keeps_the_verdict() {
    let (shell, github, ci) = project();
    github.repo("acme/shop").require_by_ruleset("main", &["continuous-integration/jenkins/pr-merge"]);
    shell.write("ci.toml", &ci.config());
    assert_eq!(run_with_token(&shell, CI_TOKEN, "sync --repo acme/shop --config ci.toml").0, 0);
    shell.write("one.jsonl", &shell.run("export --pr 1").out);
    let verdict = &shell.run("classify --history one.jsonl --pr 1 --format json").json()[0];
    assert_eq!(
        (&verdict["decision"], &verdict["jobs"][0]["class"]),
        (&json!("allow"), &json!("broken_base")),
        "{verdict}"
    );
}

#[test]
fn init_and_doctor_print_the_lines_to_add_and_doctor_tries_them() {
    let (shell, _github, ci) = project();
    for line in ["doctor --repo acme/shop", "init --repo acme/shop --config new.toml"] {
        let ran = shell.run(line);
        let has_lines =
            ran.out.contains("system = \"jenkins\"\n") && ran.out.contains(&format!("url = \"{}\"\n", ci.url()));
        assert!(ran.code == 0 && has_lines && ran.out.matches("[[ci]]").count() == 1, "{}", ran.out);
    }
    assert_eq!(ci.world().requests, []);
    shell.write("ci.toml", &ci.config());
    let doctor = |token| run_with_token(&shell, token, "doctor --repo acme/shop --config ci.toml");
    assert!(
        matches!(doctor(CI_TOKEN), (0, printed) if printed.contains("read a build from Jenkins") && !printed.contains("[[ci]]"))
    );
    assert!(matches!(doctor("wrong"), (1, printed) if printed.contains("Jenkins refused the token")));
    assert!(matches!(doctor(""), (1, printed) if printed.contains("CI_TOKEN, which `token_env` names, is not set")));
}

#[test]
fn a_running_daemon_takes_in_an_import_and_nothing_of_a_faulty_one() {
    let github = Sandbox::start(Arc::new(now)).unwrap();
    let (base, head) = {
        let mut repo = github.repo("acme/shop");
        let (base, pr) = (repo.commit("main", "Start"), repo.open("Fix"));
        repo.ci(pr, [Job::passed("lint")]);
        (base, repo.head(pr))
    };
    let shell = Shell { api_url: github.url(), token: PERSONAL_TOKEN.to_owned(), ..Shell::new() };
    let job = |id: u32, sha: &str, name: &str| {
        let at = jiff::Timestamp::now().to_string();
        json!({ "type": "job", "source": "drone", "id": id, "sha": sha, "name": name, "conclusion": "failure", "completed_at": at, "log_text": OUTPUT })
    };
    let repo = json!({ "type": "repo", "name": "acme/shop", "default_branch": "main" });
    shell.write("bad.jsonl", &format!("{repo}\n{}\n{{", job(3, &head, "half-imported")));
    shell.write("good.jsonl", &format!("{repo}\n{}\n{}\n", job(1, &base, "unit"), job(2, &head, "unit")));

    let line = "serve --repo acme/shop --listen 127.0.0.1:0 --interval 1s --post";
    let mut daemon = shell.command(line).spawn().unwrap();
    let mut cycles = BufReader::new(daemon.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .filter(|line| line.contains("cycle ended"));
    cycles.next();
    let (bad, good) = (shell.run("import bad.jsonl"), shell.run("import good.jsonl"));
    let comment = || github.repo("acme/shop").comments_on(1).map(|it| it.body.clone()).collect::<String>();
    let was_updated = good.code == 0 && cycles.by_ref().take(30).any(|_| comment().contains("Not yours"));
    Command::new("sh").args(["-c", &format!("kill -TERM {}", daemon.id())]).status().unwrap();
    assert_eq!(daemon.wait().unwrap().code(), Some(0));
    bad.assert_says("bad.jsonl, line 3");
    assert!(was_updated && !comment().contains("half-imported"), "{}\n{}", good.err, comment());
}
