//! The commands that talk to GitHub, against the sandbox.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use crate::{NOWHERE, Shell};
use triager_sandbox::{Damage, Job, PERSONAL_TOKEN, Pr, Sandbox, USER_LOGIN, WEBHOOK_SECRET};

pub const OUTPUT: &str = "FAILED tests/test_cart.py::test_total - assert 3 == 4";

/// Pull request 1 is red, from the branch `fix`. Returns the id of its run too.
pub fn project() -> (Shell, Sandbox, u64) {
    let sandbox = Sandbox::start(Arc::new(|| jiff::Timestamp::now().as_second())).unwrap();
    let mut repo = sandbox.repo("acme/shop");
    // A command speaks only of what failed before the second in which it was written.
    let earlier = repo.now() - 1;
    let base = repo.at(earlier).commit("main", "Start");
    repo.run(&base, [Job::passed("test")]);
    let pr = repo.open(Pr::new("Fix").branch("fix").files(&["shop/cart.py"]));
    let run = repo.ci(pr, [Job::failed("test", OUTPUT)]);
    repo.live();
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

#[test]
fn a_url_on_another_host_is_refused() {
    let (shell, sandbox, _) = project();
    shell.run("classify https://git.example.com/acme/shop/pull/1").assert_says("serves acme/shop on github.example");
    assert_eq!(sandbox.world().counters.requests, 1);
}

#[test]
fn classify_writes_to_a_database_only_under_its_lock() {
    let (shell, sandbox, _) = project();
    assert_eq!(shell.run("sync --repo acme/shop").code, 0);
    let pr = sandbox.repo("acme/shop").open("Another");
    sandbox.repo("acme/shop").ci(pr, [Job::failed("test", OUTPUT)]);
    let is_stored = || shell.run("export --pr 2").code == 0;
    let lock = std::fs::File::open(shell.folder.path().join("triager.db.lock")).unwrap();
    assert_eq!((shell.run("classify acme/shop#2").code, is_stored()), (1, false));
    lock.lock().unwrap();
    assert_eq!((shell.run("classify acme/shop#2 --db triager.db").code, is_stored()), (1, false));
    lock.unlock().unwrap();
    assert_eq!((shell.run("classify acme/shop#2 --db triager.db").code, is_stored()), (1, true));
}

#[test]
fn doctor_fails_on_a_blocked_log_host_a_refused_source_and_a_disk_without_room() {
    let (shell, sandbox, _) = project();
    assert!(shell.run("doctor --repo acme/shop").out.contains("downloaded a log"));
    for (path, words) in [("/logs/", "a firewall must let through"), ("statuses", "github.unused_sources")] {
        sandbox.world().faults.damaged = vec![(path.to_owned(), Damage::Refused)];
        let doctor = shell.run("doctor --repo acme/shop");
        assert!(doctor.code == 1 && doctor.out.contains(words), "{}", doctor.out);
    }
    sandbox.world().faults.damaged.clear();
    // A limit on the size of files makes writes fail as they do on a full disk.
    let script = format!("trap '' XFSZ; ulimit -f 8; exec \"$0\" doctor --repo acme/shop --api-url {}", shell.api_url);
    let mut limited = Command::new("sh");
    limited.args(["-c", &script, env!("CARGO_BIN_EXE_triager")]).env("GITHUB_TOKEN", PERSONAL_TOKEN);
    let output = limited.current_dir(&shell.folder).output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stdout).contains("no room"),
        "{output:?}"
    );
}

#[test]
fn a_damaged_database_gives_no_backup() {
    let (shell, _sandbox, _) = project();
    assert_eq!(shell.run("sync --repo acme/shop").code, 0);
    let path = shell.folder.path().join("triager.db");
    let sql = "SELECT (rootpage - 1) * (SELECT page_size FROM pragma_page_size) FROM sqlite_schema WHERE name = 'jobs'";
    let start: u32 = rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[start as usize..][..512].fill(0xff);
    std::fs::write(&path, bytes).unwrap();
    shell.run("backup copy.db").assert_says("does not pass its check");
    assert!(shell.files().iter().all(|name| name.starts_with("triager.db")), "{:?}", shell.files());
}

#[tokio::test]
async fn an_app_is_registered_through_the_browser() {
    let (shell, sandbox, _) = project();
    sandbox.world().access.manifest_codes.insert("c0de".into(), "the key".into());
    let mut command =
        shell.command("register-app --org acme --public-url https://triager.example.com").spawn().unwrap();
    let line = BufReader::new(command.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = line.split(' ').find(|word| word.starts_with("http://127.0.0.1")).unwrap();
    let (here, state) = address.rsplit_once('/').unwrap();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which no service here needs")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let page = browser.get(address).send().await.unwrap().text().await.unwrap();
    let expected = [
        format!("{}/organizations/acme/settings/apps/new?state={state}", sandbox.url()),
        format!("{here}/registered"),
        "https://triager.example.com/webhook".to_owned(),
    ];
    assert!(expected.iter().all(|text| page.contains(text)), "{page}");
    assert!(page.replace("&#34;", "").contains("issues:write"), "{page}");
    for (state, status) in [("forged", 400), (state, 200)] {
        let answer = browser.get(format!("{here}/registered?code=c0de&state={state}")).send().await.unwrap();
        assert_eq!(answer.status(), status);
    }
    let said = String::from_utf8(command.wait_with_output().unwrap().stdout).unwrap();
    assert!(said.contains("app_id = 4242") && !said.contains(WEBHOOK_SECRET) && !said.contains("the key"), "{said}");
    for (name, text) in [("triager-app.pem", "the key"), ("triager-app.env", WEBHOOK_SECRET)] {
        let path = shell.folder.path().join(name);
        assert!(std::fs::read_to_string(&path).unwrap().contains(text));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    shell.run("register-app --code c0de").assert_says("exists already");
    Shell { api_url: sandbox.url(), ..Shell::new() }.run("register-app --code c0de").assert_says("works once");
}
