//! What comes back after the database is lost or spoilt, and after the rules change.

use super::{AUTHOR, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use crate::config::Settings;
use triager_sandbox::{Job, PERSONAL_TOKEN, USER_LOGIN};

#[tokio::test]
async fn corrections_come_back_from_the_comments_for_the_heads_that_they_were_about() {
    let mut scene = Scene::new();
    let [marked, refused, pushed, closed] =
        ["test_a", "test_b", "test_c", "test_d"].map(|test| scene.open([failing(test)]).0);
    scene.sync().await;
    for (pr, by) in [(marked, MAINTAINER), (refused, AUTHOR), (pushed, MAINTAINER), (closed, MAINTAINER)] {
        scene.command(pr, by, "/triager mark test flaky Seen before").await;
    }
    scene.shop().push(pushed, "More");
    scene.shop().ci(pushed, [failing("test_e")]);
    scene.shop().close(closed);
    scene.sync().await;
    let before = scene.actions();
    scene.shop().grant(AUTHOR, "write");
    scene.lose_database();
    scene.traffic();
    scene.sync().await;
    assert_eq!((scene.actions(), before.len()), (before, 3));
    assert_eq!(scene.traffic().writes, []);
    assert_eq!([marked, refused, pushed].map(|pr| scene.verdict(pr)["status"].clone()), ["unrelated", "real", "real"]);
}

#[tokio::test]
async fn a_record_that_does_not_parse_stops_nothing_and_is_kept() {
    for (table, column) in [
        ("watches", "record"),
        ("pulls", "record"),
        ("issues", "record"),
        ("state", "value"),
        ("commands", "record"),
        ("responses", "body"),
        ("scans", "scan"),
        ("failed_jobs", "details"),
        ("heads", "files"),
    ] {
        let scene = Scene::new();
        let (old, _) = scene.open([failing("test_total")]);
        scene.shop().issue("Runners are down", "", &["ci: sev"]);
        scene.sync().await;
        scene.command(old, AUTHOR, "/triager help").await;
        let db = rusqlite::Connection::open(&scene.settings.config.db).unwrap();
        db.execute_batch(&format!("UPDATE commands SET done = 0; UPDATE {table} SET {column} = '{{\"pr\": [' "))
            .unwrap();
        let (new, _) = scene.open([failing("test_tax")]);
        scene.sync().await;
        scene.says(new, "1 failure is yours");
        scene.says(old, "1 failure is yours");
        scene.says(old, "Runners are down");
        let kept: i64 = db.query_row("SELECT count(*) FROM unreadable", [], |row| row.get(0)).unwrap();
        assert_eq!(kept > 0, !["state", "commands", "responses"].contains(&table), "{table}");
    }
}

#[test]
fn a_watch_needs_only_its_pull_request_and_head() {
    let watch: crate::store::Watch = serde_json::from_str(r#"{"pr": 7, "head": "abc"}"#).unwrap();
    assert_eq!((watch.pr, watch.comment), (7, None));
}

#[tokio::test]
async fn failures_from_a_test_report_survive_a_change_of_rules() {
    let mut scene = Scene::with(PERSONAL_TOKEN, |config| config.poll.junit_artifacts = vec!["junit".to_owned().into()]);
    let xml = r#"<testsuite><testcase classname="Cart" name="addsTax"><failure message="3 is not 4"/></testcase></testsuite>"#;
    let job = || Job::failed("test", "See the report").artifact("junit", &[("cart.xml", xml)]);
    scene.land([job()]);
    let (old, _) = scene.open([job()]);
    scene.sync().await;
    scene.settings.scanner = Settings::parse("rules.disable = ['infra.runner-lost']", "the test").unwrap().scanner;
    scene.restart();
    let (new, _) = scene.open([job()]);
    scene.sync().await;
    for pr in [old, new] {
        scene.says(pr, "addsTax");
        assert_eq!(scene.verdict(pr)["jobs"][0]["class"], "broken_base");
    }
}

#[tokio::test]
async fn of_two_comments_one_is_kept() {
    for commands in [true, false] {
        let scene = Scene::with(PERSONAL_TOKEN, |config| config.commands.enabled = commands);
        let (pr, _) = scene.open([Job::passed("test")]);
        scene.sync().await;
        let first = scene.report(pr);
        scene.shop().comment(pr, USER_LOGIN, &first.body);
        scene.cycle(Scope::Running).await;
        assert_eq!(scene.report(pr).id, first.id);
    }
}
