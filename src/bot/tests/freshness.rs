//! No answer, and no passed check, outlasts what it rests on.

use std::sync::atomic::Ordering;

use serde_json::json;
use triager_sandbox::{APP_LOGIN, Job, PERSONAL_TOKEN};

use super::{APP, AUTHOR, MAINTAINER, SHOP, Scene, failing};
use crate::bot::{LastCycle, Scope};
use crate::clock::Clock;
use crate::config::CheckMode;
use crate::health::{BranchStatus, Undecided};
use crate::http::Priority;
use crate::query::branch::{self, Stretch};
use crate::sync::{self, Freshness, Repository, SyncContext};

fn gated() -> Scene {
    Scene::with(APP, |config| config.check.mode = CheckMode::Gating)
}

fn green() -> [Job; 2] {
    [Job::passed("test"), Job::passed("lint")]
}

#[tokio::test]
async fn news_that_comes_during_a_fetch_is_fetched_too() {
    let scene = Scene::new();
    let (pr, run) = scene.open(green());
    scene.sync().await;
    let (db, id, head) = (scene.settings.config.db.clone(), scene.id(), scene.shop().head(pr).parse().unwrap());
    let sha = crate::model::Sha::clone(&head);
    scene.shop().run_workflow("docs", sha.as_str(), [Job::passed("links")]);
    // By now the commit's runs have been listed.
    scene.github.world().before("/jobs", move |world| {
        world.repo(SHOP).rerun(run, [failing("test_total")]);
        crate::store::Store::open(&db).unwrap().fetches().note_news(id, &head).unwrap();
    });
    let repository = Repository::new(&scene.connection, &SHOP.parse().unwrap(), &scene.settings);
    let c = SyncContext::open(&repository, Priority::Urgent).await.unwrap();
    sync::collect_commit(&c, &sha, Freshness::Latest).await.unwrap();
    scene.wait(10);
    assert_eq!(scene.verdict(pr)["jobs"][0]["state"], "failed");
}

#[tokio::test]
async fn an_answer_says_when_it_was_true_and_waits_once_that_is_long_ago() {
    let scene = Scene::new();
    scene.land(green());
    let (pr, _) = scene.open(green());
    scene.sync().await;
    let (fresh, last_cycle) =
        (scene.verdict(pr), || scene.store.state().get::<LastCycle>(scene.id(), LastCycle::KEY).unwrap().unwrap().at);
    let read_at = last_cycle();
    assert_eq!(fresh["decision"], "allow");
    scene.github.world().faults.fail("/pulls?");
    for _ in 0..4 {
        scene.wait(900);
        assert!(!scene.attempt(Scope::Everything).await.faults.is_empty());
    }
    let old = scene.verdict(pr);
    assert_eq!((&old["decision"], &old["as_of"], last_cycle()), (&json!("wait"), &fresh["as_of"], read_at));
    assert_eq!(old["gaps"], json!([{ "source": "runs", "cause": "outdated" }]));
    let (policy, scanner) = (&scene.settings.config.verdicts, crate::derive::scanner_hash(&scene.settings.scanner));
    let mut reader = crate::store::Reader::new(&scene.store, scene.id(), policy, scanner).unwrap();
    let main = branch::health(&mut reader, Stretch::tip_of("main"), scene.clock.now()).unwrap().unwrap();
    assert_eq!(main.status, BranchStatus::Undecided(Undecided::Outdated));
    scene.github.world().faults.failing.clear();
    scene.sync().await;
    assert_eq!(scene.decision(pr), "allow");
}

#[tokio::test]
async fn the_machines_clock_changes_nothing() {
    for (token, skew) in [(PERSONAL_TOKEN, -30), (PERSONAL_TOKEN, 660), (APP, -3600), (APP, 3600)] {
        let scene = Scene::with(token, |_| ());
        scene.machine.skew.store(skew, Ordering::SeqCst);
        let (pr, _) = scene.open([failing("test_total")]);
        scene.sync().await;
        scene.machine.skew.store(-skew, Ordering::SeqCst);
        assert_eq!(scene.connection.clock.now(), scene.clock.now());
        let command = scene.command(pr, AUTHOR, "/triager help").await;
        scene.answered(command, "Shows this list");
    }
}

#[tokio::test]
async fn a_quiet_pull_request_loses_its_passed_check_when_its_waiver_ends() {
    let mut scene = gated();
    scene.configure(
        "repos = ['acme/shop']\ncheck.mode = 'gating'\ncomment.active_for = '1h'\n\
         verdicts.waivers = [{ job = 'test', until = 2027-01-15, reason = 'Moving' }]",
    );
    let issue = scene.shop().issue("UNSTABLE ci / lint", "", &[&super::DEFAULTS.config.verdicts.labels.unstable]);
    let by_config = scene.open([failing("test_total"), Job::passed("lint")]).0;
    let by_issue = scene.open([Job::passed("test"), Job::failed("lint", "error: no")]).0;
    let passes = |scene: &Scene| [by_config, by_issue].map(|pr| scene.check(pr).as_deref() == Some("success"));
    scene.sync().await;
    scene.wait(7200);
    scene.sync().await;
    assert_eq!(passes(&scene), [true, true]);
    scene.shop().close(issue);
    scene.sync().await;
    assert_eq!(passes(&scene), [true, false]);
    scene.wait(86_400);
    scene.cycle(Scope::Running).await;
    assert_eq!(passes(&scene), [false, false]);
}

#[tokio::test]
async fn a_webhook_takes_back_a_passed_check_even_without_spare_quota() {
    let scene = gated();
    let (pr, run) = scene.open(green());
    scene.sync().await;
    scene.github.world().take_deliveries();
    assert_eq!(scene.check(pr).as_deref(), Some("success"));
    let now = scene.clock.now().0;
    scene.github.world().limits.spend(APP_LOGIN, 3_500, now);
    scene.shop().rerun(run, [failing("test_total")]);
    scene.deliver();
    scene.cycle(Scope::Events).await;
    assert_eq!(scene.check(pr).as_deref(), Some("action_required"));
    scene.sync().await;
    scene.says(pr, "test_total");
}

#[tokio::test]
async fn a_flood_of_commands_gets_few_answers_and_locks_nobody_else_out() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    let flood: Vec<u64> =
        (0..75).map(|index| scene.shop().comment(pr, &format!("stranger-{}", index / 15), "/triager help")).collect();
    scene.cycle(Scope::Running).await;
    let answered = |commands: &[u64]| commands.iter().filter(|id| !scene.replies(**id).is_empty()).count();
    assert_eq!((answered(&flood[..15]), answered(&flood)), (10, 30));
    for by in [AUTHOR, MAINTAINER] {
        let command = scene.command(pr, by, "/triager help").await;
        scene.answered(command, "Shows this list");
    }
}

#[tokio::test]
async fn the_hours_last_writes_are_kept_for_checks() {
    let scene = gated();
    let (pr, run) = scene.open(green());
    scene.sync().await;
    let repository = Repository::new(&scene.connection, &SHOP.parse().unwrap(), &scene.settings);
    let (c, comment) = (SyncContext::open(&repository, Priority::Urgent).await.unwrap(), scene.report(pr));
    while c.api.edit_comment(comment.id as i64, &comment.body).await.is_ok() {}
    scene.shop().rerun(run, [failing("test_total")]);
    assert_eq!(scene.attempt(Scope::Everything).await.unserved, 1);
    assert_eq!(scene.check(pr).as_deref(), Some("action_required"));
}

#[tokio::test]
async fn a_conversation_that_is_full_is_no_failure_and_is_not_tried_again() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    for _ in 0..2_500 {
        scene.shop().comment(pr, AUTHOR, "More");
    }
    scene.wait(3600);
    scene.sync().await;
    scene.traffic();
    scene.sync().await;
    let traffic = scene.traffic();
    assert_eq!((traffic.writes.len(), traffic.count(&format!("issues/{pr}/comments"))), (0, 0));
}

#[tokio::test]
async fn a_saved_answer_holds_no_secret() {
    let scene = Scene::new();
    let pr = triager_sandbox::Pr::new("Log in").body("Try it with `mysql -u ci -pzq7zq7 shop`");
    let (pr, _) = scene.open_as(pr, [failing("test_total")]);
    scene.shop().comment(pr, AUTHOR, "Or with\r\n\r\npassword:\tzq7zq7\r\n");
    scene.sync().await;
    let db = rusqlite::Connection::open(&scene.settings.config.db).unwrap();
    let mut urls = db.prepare("SELECT url FROM responses").unwrap();
    let saved = |url: String| scene.store.responses().get(&url, scene.clock.now()).unwrap().unwrap().body.to_string();
    let all: String = urls.query_map([], |row| row.get(0)).unwrap().map(|url| saved(url.unwrap())).collect();
    assert!(all.contains("Try it with") && all.contains("Or with") && !all.contains("zq7"));
}

#[tokio::test]
async fn after_idle_cycles_a_recheck_still_finds_a_deleted_comment_and_a_quick_rerun() {
    let scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total")]);
    for _ in 0..3 {
        scene.wait(900);
        scene.sync().await;
    }
    let report = scene.report(pr);
    scene.shop().delete_comment(report.id);
    scene.sync().await;
    assert_eq!(scene.report(pr).body, report.body);
    scene.shop().rerun(run, [Job::passed("test")]);
    scene.sync().await;
    scene.says(pr, "The only job passed");
}

#[tokio::test]
async fn after_idle_cycles_news_from_elsewhere_still_changes_a_verdict() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.poll.rechecks = 0);
    let (_, base_run) = scene.land(green());
    let (pr, _) = scene.open([failing("test_total"), Job::passed("lint")]);
    let settle = async || {
        for _ in 0..3 {
            scene.sync().await;
        }
    };
    settle().await;
    let blamed = scene.report(pr).body;
    let issue = scene.shop().issue("UNSTABLE ci / test", "", &[&super::DEFAULTS.config.verdicts.labels.unstable]);
    settle().await;
    scene.says(pr, &format!("#{issue}"));
    scene.shop().delete_issue(issue);
    settle().await;
    assert_eq!(scene.report(pr).body, blamed);
    scene.shop().rerun(base_run, [failing("test_total")]);
    scene.sync().await;
    assert_ne!(scene.report(pr).body, blamed);
}
