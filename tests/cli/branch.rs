//! `classify --branch`, live and from a history file, and the backtest's figure about reverts.

use std::sync::Arc;

use serde_json::json;
use triager_sandbox::{Job, PERSONAL_TOKEN, Sandbox};

use crate::Shell;

#[test]
fn a_breakage_is_found_live_and_in_the_export_and_its_revert_is_scored() {
    let now = || jiff::Timestamp::now().as_second();
    let sandbox = Sandbox::start(Arc::new(now)).unwrap();
    let shell = Shell { api_url: sandbox.url(), token: PERSONAL_TOKEN.to_owned(), ..Shell::new() };
    let land = |hours_ago: i64, job: Job| {
        let mut repo = sandbox.repo("acme/shop");
        let sha = repo.at(now() - hours_ago * 3_600).commit("main", format!("Change {hours_ago}").as_str());
        repo.run(&sha, [job]);
        sha
    };
    land(9, Job::passed("test"));
    let untested = [land(8, Job::superseded("test")), land(7, Job::superseded("test"))];
    assert_eq!(shell.run("classify --branch main --repo acme/shop").code, 3);
    let red = land(6, Job::failed("test", "FAILED tests/test_cart.py::test_total - assert 3 == 4"));

    let live = shell.run("classify --branch main --repo acme/shop --format json");
    let breakage = &live.json()[0]["breakages"][0];
    let suspects: Vec<_> = breakage["suspects"].as_array().unwrap().iter().map(|it| &it["sha"]).collect();
    assert_eq!((live.code, json!(suspects)), (1, json!([untested[0], untested[1], red])));
    assert_eq!(json!([breakage["jobs"], breakage["fixed_by"]]), json!([["ci / test"], null]));
    assert!(shell.files().is_empty() && sandbox.world().counters.writes.is_empty());
    shell.run("classify --branch gone --repo acme/shop").assert_says("acme/shop has no branch gone");

    let revert = sandbox.repo("acme/shop").at(now() - 3_600).revert(&untested[1]);
    sandbox.repo("acme/shop").run(&revert, [Job::passed("test")]);
    assert_eq!(shell.run("backfill --repo acme/shop --days 2").code, 0);
    assert_eq!(shell.run("export history.jsonl").code, 0);
    let offline = shell.run("classify --history history.jsonl --branch main");
    assert!(offline.code == 0 && offline.out.contains("No job is failing"), "{}", offline.out);
    shell
        .run("classify --history history.jsonl --branch gone")
        .assert_says("no commit of the branch gone, only of main");
    let summary = shell.run("backtest --history history.jsonl --summary").json().remove(0);
    let reverts = json!({"reverts": 1, "during_breakage": 1, "named_a_suspect": 1, "named_the_first": 0});
    assert_eq!(summary["reverts"], reverts);
    assert!(shell.run("backtest").out.contains("100.0% (1 of 1) took back one of its suspects"));
}

#[test]
fn a_webhook_needs_its_address_and_a_bad_one_is_not_repeated() {
    let shell = Shell { token: PERSONAL_TOKEN.to_owned(), ..Shell::new() };
    shell.write("own.toml", "repos = ['acme/shop']\nnotices.webhook = true");
    shell.run("sync --post --config own.toml").assert_says("TRIAGER_NOTICE_WEBHOOK_URL is not set");
    shell.write("one.toml", "repos = ['acme/shop']\n[repo.'acme/shop']\nnotices.digest = true\nflakes.per_day = 1");
    shell.run("sync --post --config one.toml").assert_says("TRIAGER_NOTICE_WEBHOOK_URL is not set");
    let refused = shell.command("sync --config own.toml").env("TRIAGER_NOTICE_WEBHOOK_URL", "s3cr3t").output().unwrap();
    let said = String::from_utf8(refused.stderr).unwrap();
    assert!(said.contains("is not an address") && !said.contains("s3cr3t"), "{said}");
}
