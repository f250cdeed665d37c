//! What is gone from GitHub stops counting, and an issue counts only as it was labelled.

use serde_json::json;
use triager_sandbox::{Job, Pr};

use super::{MAINTAINER, Scene, failing};

const DISABLED: &str = "DISABLED tests/test_cart.py::test_total";

fn class(scene: &Scene, pr: u64) -> serde_json::Value {
    scene.verdict(pr)["jobs"][0]["class"].clone()
}

#[tokio::test]
async fn a_deleted_issue_waives_no_longer_whether_it_was_open_or_closed() {
    let labels = &super::DEFAULTS.config.verdicts.labels;
    for (title, body, label, is_closed) in [
        ("UNSTABLE ci / test", "", &labels.unstable, false),
        (DISABLED, "", &labels.disabled, false),
        (DISABLED, "", &labels.disabled, true),
        ("Totals are off", "Error pattern: assert 3 == 4", &labels.known_issue, false),
    ] {
        let scene = Scene::new();
        let issue = scene.shop().issue(title, body, &[label]);
        let (pr, _) = scene.open([failing("test_total"), Job::passed("lint")]);
        if is_closed {
            scene.shop().close(issue);
        }
        scene.sync().await;
        assert_eq!(class(&scene, pr), "waived", "{title}");
        scene.shop().delete_issue(issue);
        scene.wait(if is_closed { 3600 } else { 0 });
        scene.sync().await;
        assert_eq!((class(&scene, pr), scene.decision(pr)), (json!("real"), "block".into()), "{title}");
    }
}

#[tokio::test]
async fn a_strangers_issue_that_changed_after_its_label_clears_no_merge_until_it_is_labelled_again() {
    for (author, is_edited, decision) in
        [("dev-9", true, "wait"), ("dev-9", false, "allow"), (MAINTAINER, true, "allow")]
    {
        let (scene, label) = (Scene::new(), &super::DEFAULTS.config.verdicts.labels.unstable);
        let issue = scene.shop().issue_by(
            author,
            if is_edited { "UNSTABLE ci / docs" } else { "UNSTABLE ci / test" },
            "",
            Vec::new(),
        );
        scene.wait(10);
        scene.shop().label(issue, label);
        scene.wait(10);
        if is_edited {
            scene.shop().edit(issue, |issue| issue.title = "UNSTABLE ci / test".into());
        }
        let (pr, _) = scene.open([failing("test_total"), Job::passed("lint")]);
        scene.sync().await;
        assert_eq!((class(&scene, pr), scene.decision(pr)), (json!("waived"), decision.into()), "{author}");
        scene.shop().unlabel(issue, label);
        scene.shop().label(issue, label);
        scene.sync().await;
        assert_eq!(scene.decision(pr), "allow");
    }
}

#[tokio::test]
async fn a_commit_that_was_pushed_off_the_branch_excuses_nothing() {
    let scene = Scene::new();
    let good = scene.shop().tip("main");
    scene.land([failing("test_total"), Job::passed("lint")]);
    let (pr, _) =
        scene.open_as(Pr::new("Change the cart").branched_at(&good), [failing("test_total"), Job::passed("lint")]);
    scene.sync().await;
    assert_eq!(class(&scene, pr), "broken_base");
    scene.shop().move_branch("main", &good);
    scene.sync().await;
    assert_eq!(class(&scene, pr), "real");
}

#[tokio::test]
async fn a_deleted_run_excuses_nothing_however_many_have_come_since() {
    for newer in [0, 101] {
        let scene = Scene::new();
        let (_, run) = scene.land([failing("test_total"), Job::passed("lint")]);
        let (tip, _) = scene.land([Job::passed("docs")]);
        let (pr, _) = scene.open([failing("test_total"), Job::passed("lint")]);
        for _ in 0..newer {
            scene.shop().run_workflow(
                triager_sandbox::Workflow::new("bot").event("issue_comment"),
                &tip,
                [Job::passed("greet")],
            );
        }
        scene.wait(3600);
        scene.sync().await;
        assert_eq!(class(&scene, pr), "broken_base");
        scene.shop().delete_run(run);
        scene.wait(if newer > 0 { 3600 } else { 0 });
        scene.sync().await;
        assert_ne!(class(&scene, pr), "broken_base", "{newer}");
    }
}

#[tokio::test]
async fn retention_leaves_nothing_of_a_repository_that_is_no_longer_served_but_what_was_imported() {
    let mut scene = Scene::new();
    scene.shop().require_by_ruleset("main", &["test"]);
    scene.open([failing("test_total"), Job::passed("lint")]);
    scene.sync().await;
    let history = crate::testing::Scenario::with_a_flake().text().replace("acme/shop", "acme/archive");
    let imported = crate::testing::import(&scene.store, history.as_bytes()).unwrap().repo;
    let db = rusqlite::Connection::open(&scene.settings.config.db).unwrap();
    let count =
        |rows: &str| db.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get::<_, i64>(0)).unwrap();
    let (imported_jobs, imported_logs) =
        ("jobs JOIN imported USING (sha)", scene.store.logs().all(imported).unwrap().len());
    let before = count(imported_jobs);
    db.execute_batch("INSERT INTO unreadable VALUES (1, 'pulls.record', 'x', 0); INSERT INTO passing_logs (job_key, at) VALUES (1, 0)").unwrap();
    scene.github.repo("acme/site").commit("main", "Start");
    scene.configure("repos = ['acme/site']");
    scene.wait(500 * 86_400);
    scene.sync().await;
    let names: Vec<String> = scene.store.repos().all().unwrap().iter().map(|(_, repo)| repo.name.to_string()).collect();
    assert_eq!(names, ["acme/archive", "acme/site"]);
    let left = ["job_keys WHERE repo = 1", "passing_logs", "required_checks WHERE repo = 1", "unreadable"];
    assert_eq!(left.map(count), [0; 4]);
    assert!(before > 0 && (count("jobs"), scene.store.logs().all(imported).unwrap().len()) == (before, imported_logs));

    scene.configure("repos = ['acme/site']\nretention.keep_imported = false");
    scene.wait(3 * 86_400);
    scene.sync().await;
    assert_eq!(count("jobs"), 0);
}

#[tokio::test]
async fn a_push_without_a_run_is_still_the_one_that_was_merged() {
    for is_watched in [true, false] {
        let scene =
            Scene::with(triager_sandbox::PERSONAL_TOKEN, |config| config.poll.history = crate::model::Span::DAY);
        let (pr, _) = scene.open([failing("test_total")]);
        if is_watched {
            scene.sync().await;
        }
        scene.wait(60);
        let last = scene.shop().push(pr, "Fix it [skip ci]");
        scene.wait(60);
        scene.shop().merge(pr);
        scene.wait(3600);
        scene.sync().await;
        let newest =
            scene.store.pulls().newest_head(scene.id(), pr as u32, false, crate::model::AsOf::Latest).unwrap().unwrap();
        assert_eq!(newest.sha.as_str(), last);
    }
}

#[tokio::test]
async fn an_earlier_push_does_not_stay_on_a_commit_that_was_force_pushed_away() {
    let scene = Scene::new();
    let kept = scene.shop().tip("main");
    scene.land([Job::passed("test")]);
    let (pr, _) = scene.open([Job::passed("test")]);
    let first = scene.shop().head(pr).parse().unwrap();
    scene.sync().await;
    scene.wait(60);
    scene.shop().push(pr, "More");
    scene.sync().await;
    scene.shop().move_branch("main", &kept);
    scene.sync().await;
    let earlier = scene.store.pulls().head(scene.id(), pr as u32, &first).unwrap().unwrap();
    assert_eq!(earlier.base.unwrap().as_str(), kept);
}

#[tokio::test]
async fn the_audit_s_findings_reach_the_comment_in_the_same_cycle() {
    let scene = Scene::new();
    let (_, base_run) = scene.land([failing("test_total")]);
    let (pr, earlier_run) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.shop().push(pr, "More");
    scene.shop().ci(pr, [failing("test_total")]);
    scene.wait(600);
    scene.sync().await;
    scene.says(pr, "broken on base");
    [base_run, earlier_run].into_iter().for_each(|run| scene.shop().delete_run(run));
    scene.wait(3600);
    scene.sync().await;
    assert!(!scene.report(pr).body.contains("broken on base"));
}

#[tokio::test]
async fn a_base_that_came_and_went_between_two_cycles_is_not_kept() {
    let scene = Scene::new();
    let kept = scene.shop().tip("main");
    scene.sync().await;
    scene.land([Job::passed("test")]);
    scene.github.world().take_deliveries();
    let (pr, _) = scene.open([Job::passed("test")]);
    for delivery in scene.github.world().take_deliveries() {
        scene.bot.events.deliver(delivery.event, &delivery.payload);
    }
    assert_eq!(scene.attempt(crate::bot::Scope::Events).await.served, 1);
    scene.shop().move_branch("main", &kept);
    scene.sync().await;
    let head = scene.store.pulls().newest_head(scene.id(), pr as u32, false, crate::model::AsOf::Latest);
    assert_eq!(head.unwrap().unwrap().base.unwrap().as_str(), kept);
}
