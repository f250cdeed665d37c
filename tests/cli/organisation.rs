//! `repos = ["acme/*"]`, and sections for single repositories.

use std::sync::Arc;

use triager_sandbox::{Job, PERSONAL_TOKEN, Pr, Sandbox, USER_LOGIN};

use crate::online::OUTPUT;
use crate::{Daemon, Shell, wait_until};

const UNPACED: &str =
    "github.write_gap = '0s'\ngithub.requests_per_minute = 100000\ngithub.server_time_per_minute = '1h'";

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn organisation(config: &str) -> (Shell, Sandbox) {
    let sandbox = Sandbox::start(Arc::new(now)).unwrap();
    let shell = Shell { api_url: sandbox.url(), token: PERSONAL_TOKEN.to_owned(), ..Shell::new() };
    shell.write("triager.toml", &format!("repos = ['acme/*']\n{UNPACED}\n{config}"));
    (shell, sandbox)
}

fn open_a_red_pull(sandbox: &Sandbox, name: &str, output: &str) {
    let mut repo = sandbox.repo(name);
    let base = repo.commit("main", "Start");
    repo.run(&base, [Job::passed("test")]);
    let pr = repo.open(Pr::new("Fix").files(&["shop/cart.py"]));
    repo.ci(pr, [Job::failed("test", output)]);
}

fn comments(sandbox: &Sandbox, name: &str) -> Vec<String> {
    sandbox.repo(name).comments_by(1, USER_LOGIN).iter().map(|comment| comment.body.clone()).collect()
}

#[test]
fn each_repository_has_its_own_settings_in_comments_pages_and_commands() {
    let (shell, sandbox) = organisation(
        "[repo.'acme/quiet']\npost = false\n\
         [repo.'acme/waived']\nverdicts.waivers = [{ job = 'ci / test', until = 2999-01-01, reason = 'New runners' }]\n\
         [repo.'acme/ruled']\nrules.disable = ['infra.dns']",
    );
    let dns = "curl: (6) Could not resolve host: downloads.example.com";
    for name in ["acme/shop", "acme/quiet", "acme/waived", "acme/old", "other/shop"] {
        open_a_red_pull(&sandbox, name, OUTPUT);
    }
    ["acme/ruled", "acme/plain"].into_iter().for_each(|name| open_a_red_pull(&sandbox, name, dns));
    sandbox.repo("acme/old").archived = true;
    let ran = shell.run("sync --post");
    assert!(ran.code == 0 && ran.out.contains("Would write on acme/quiet#1"), "{}", ran.err);
    assert!(["acme/quiet", "acme/old", "other/shop"].iter().all(|name| comments(&sandbox, name).is_empty()));
    assert!(comments(&sandbox, "acme/shop")[0].contains("1 failure is yours"));
    assert!(comments(&sandbox, "acme/waived")[0].contains("New runners"));
    assert!(
        comments(&sandbox, "acme/plain")[0].contains("infra.dns")
            && !comments(&sandbox, "acme/ruled")[0].contains("infra.dns")
    );

    let daemon = Daemon::start(shell.command("serve --post"));
    for name in ["acme/shop", "acme/waived", "acme/ruled", "acme/plain"] {
        for flag in [String::new(), format!(" --server {}", daemon.url)] {
            assert_eq!(
                [shell.run(&format!("classify {name}#1 --format markdown{flag}")).out],
                *comments(&sandbox, name)
            );
        }
        assert_eq!(shell.run(&format!("flakes --repo {name}")).err, "", "nothing is scanned again");
    }
}

#[test]
fn a_daemon_notices_a_new_repository_and_lets_go_of_an_archived_one() {
    let (shell, sandbox) = organisation("");
    open_a_red_pull(&sandbox, "acme/shop", OUTPUT);
    let _daemon = Daemon::start(shell.command("serve --post --interval 1s"));
    sandbox.repo("acme/shop").archived = true;
    open_a_red_pull(&sandbox, "acme/new", OUTPUT);
    wait_until(|| comments(&sandbox, "acme/new").len() == 1);
    sandbox.world().counters.lines.clear();
    let asked = |text: &str| sandbox.world().counters.lines.iter().filter(|line| line.contains(text)).count();
    wait_until(|| asked("/orgs/acme/repos") >= 3);
    assert_eq!(asked("/acme/shop"), 0);
}

#[test]
fn an_idle_repository_costs_two_free_requests_until_something_happens() {
    let (shell, sandbox) = organisation("");
    {
        let mut repo = sandbox.repo("acme/shop");
        let base = repo.at(now() - 7 * 86_400).commit("main", "Start");
        repo.run(&base, [Job::passed("test")]);
        repo.live();
    }
    let cost = || {
        let count = || {
            let world = sandbox.world();
            (world.counters.requests, world.counters.charged)
        };
        let (before, ran) = (count(), shell.run("sync --post"));
        assert_eq!(ran.code, 0, "{}", ran.err);
        (count().0 - before.0, count().1 - before.1)
    };
    cost();
    assert_eq!(cost(), (1 + 2, 0));
    let pr = sandbox.repo("acme/shop").open(Pr::new("Fix"));
    sandbox.repo("acme/shop").ci(pr, [Job::failed("test", OUTPUT)]);
    cost();
    assert_eq!(comments(&sandbox, "acme/shop").len(), 1);
}

#[test]
fn a_user_s_private_and_renamed_repositories_are_served_once() {
    let (shell, sandbox) = organisation("");
    shell.run("sync --post").assert_says("no organisation or user acme");
    sandbox.world().users.insert("acme".to_owned());
    ["acme/shop", "acme/vault"].into_iter().for_each(|name| open_a_red_pull(&sandbox, name, OUTPUT));
    sandbox.repo("acme/vault").private = true;
    sandbox.repo("acme/shop").former_names.push("acme/store".to_owned());
    shell.run("serve --repo acme/none-* --listen 127.0.0.1:0").err.find("matches no repository").unwrap();
    let ran = shell.run("sync --post --repo acme/store --repo acme/*");
    assert_eq!(ran.err.matches("cycle ended").count(), 2, "{}", ran.err);
    assert!(["acme/shop", "acme/vault"].iter().all(|name| comments(&sandbox, name).len() == 1));
}
