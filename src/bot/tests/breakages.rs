//! Breakages through the real cycle: their suspects, their notices, and narrowing.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::routing::post;
use serde_json::{Value, json};
use triager_sandbox::{Change, Effect, Job, PERSONAL_TOKEN, Pr};

use super::{Scene, failing, host};
use crate::bot::Bot;
use crate::bot::{Outlets, Webhook};
use crate::config::Config;
use crate::http::Priority;
use crate::query::branch::{self, Stretch};
use crate::report;
use crate::store::Reader;
use crate::sync::{Repository, SyncContext};

const SECRET_PATH: &str = "/services/T0/B0/s3cr3t";

/// A chat's webhook on loopback.
#[derive(Clone, Default)]
struct Chat {
    messages: Arc<Mutex<Vec<String>>>,
    is_down: Arc<Mutex<bool>>,
    url: String,
}

impl Chat {
    async fn start() -> Self {
        let chat = Self::default();
        let shared = chat.clone();
        let receive = move |axum::Json(body): axum::Json<Value>| async move {
            if *shared.is_down.lock().unwrap() {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            shared.messages.lock().unwrap().push(body["text"].as_str().unwrap().to_owned());
            StatusCode::OK
        };
        Self { url: host(axum::Router::new().route(SECRET_PATH, post(receive))).await + SECRET_PATH, ..chat }
    }

    fn messages(&self) -> Vec<String> {
        self.messages.lock().unwrap().clone()
    }
}

impl Scene {
    /// Restarts the bot with a webhook. Gives what its dry run shows.
    pub(super) fn restart_with(&mut self, webhook: Option<&str>) -> Arc<Mutex<Vec<String>>> {
        self.restart();
        let (shown, clock) = (Arc::<Mutex<Vec<String>>>::default(), self.clock.clone());
        let seen = shown.clone();
        self.outlets = Outlets {
            preview: self.outlets.preview.clone(),
            webhook: webhook.map(|url| Arc::new(Webhook::new(&url.into(), clock).unwrap())),
            show: Arc::new(move |what, text| seen.lock().unwrap().push(format!("{what}: {text}"))),
        };
        self.bot = Bot::new(&self.connection, &self.settings, self.outlets.clone());
        shown
    }

    /// Merges a pull request that passed. Gives it, its commit, and that commit's run.
    fn merge(&self, file: &str, on_main: Job) -> (u64, String, u64) {
        let (pr, _) = self.open_as(Pr::new("Change something").files(&[file]), [Job::passed("test")]);
        let sha = self.shop().merge(pr);
        let run = self.shop().run(&sha, [on_main, Job::passed("lint")]);
        self.wait(600);
        (pr, sha, run)
    }

    fn breakages(&self) -> Vec<Value> {
        let scanner = crate::derive::scanner_hash(&self.settings.scanner);
        let mut reader = Reader::new(&self.store, self.id(), &self.settings.config.verdicts, scanner).unwrap();
        let health = branch::health(&mut reader, Stretch::tip_of("main"), crate::clock::Clock::now(&*self.clock));
        serde_json::to_value(report::branch::json(&health.unwrap().unwrap())).unwrap()["breakages"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn notices_on(&self, pr: u64) -> Vec<String> {
        let shop = self.shop();
        shop.comments_on(pr).map(|it| it.body.clone()).filter(|body| body.contains("<!-- triager:breakage")).collect()
    }
}

fn suspects(breakage: &Value) -> Vec<&str> {
    breakage["suspects"].as_array().unwrap().iter().map(|it| it["sha"].as_str().unwrap()).collect()
}

fn both(first: &str, second: &str) -> Job {
    let line = |test: &str| format!("FAILED tests/test_cart.py::{test} - assert 3 == 4");
    Job::failed("test", &format!("=== short test summary info ===\n{}\n{}", line(first), line(second)))
        .step("Run pytest")
}

fn announcing(config: &mut Config) {
    (config.notices.comment, config.notices.webhook) = (true, true);
}

#[tokio::test]
async fn green_cancelled_cancelled_red_has_three_suspects_and_the_one_that_edits_the_test_is_first() {
    let scene = Scene::new();
    let (first_pr, first, _) = scene.merge("shop/a.py", Job::superseded("test"));
    let pushed =
        scene.shop().commit("main", Change::new("Tighten the totals").by("dev-2").files(&["tests/test_cart.py"]));
    scene.shop().run_without_jobs("ci", &pushed, "cancelled");
    let (_, last, _) = scene.merge("shop/c.py", failing("test_total"));
    scene.sync().await;
    let breakages = scene.breakages();
    assert_eq!(breakages.iter().map(suspects).collect::<Vec<_>>(), [[&pushed, &first, &last]]);
    let [best, second, _] = [0, 1, 2].map(|rank| &breakages[0]["suspects"][rank]);
    assert_eq!(
        json!([best["author"], best["subject"], best["edits"]]),
        json!(["dev-2", "Tighten the totals", "tests/test_cart.py"])
    );
    assert_eq!(second["pr"], first_pr);
    let metrics = scene.bot.metrics.text(crate::model::Time(super::START));
    assert!(metrics.contains("triager_open_breakages{repo=\"acme/shop\",branch=\"main\"} 1"), "{metrics}");
    assert_eq!(scene.effects(), []);
}

#[tokio::test]
async fn two_breakages_in_one_job_get_one_notice_each_when_they_open_and_end_across_restarts() {
    let (mut scene, chat) = (Scene::with(PERSONAL_TOKEN, announcing), Chat::start().await);
    let steps = [
        (failing("test_total"), 1),
        (failing("test_total"), 1),
        (both("test_total", "test_tax"), 2),
        (failing("test_tax"), 3),
        (Job::passed("test"), 4),
    ];
    let mut pulls = Vec::new();
    for (job, messages) in steps {
        pulls.push(scene.merge("shop/a.py", job));
        for _ in 0..2 {
            scene.restart_with(Some(&chat.url));
            scene.sync().await;
            assert_eq!(chat.messages().len(), messages, "{:#?}", chat.messages());
        }
    }
    let breakages = scene.breakages();
    assert_eq!(breakages.iter().map(suspects).collect::<Vec<_>>(), [[&pulls[2].1], [&pulls[0].1]]);
    assert_eq!([&breakages[0]["fixed_by"], &breakages[1]["fixed_by"]], [&pulls[4].1, &pulls[3].1]);
    assert_eq!(pulls.iter().map(|it| scene.notices_on(it.0).len()).collect::<Vec<_>>(), [2, 0, 2, 0, 0]);
    let said = [chat.messages(), scene.notices_on(pulls[0].0)].concat().join("\n--------\n");
    insta::assert_snapshot!(said);
}

#[tokio::test]
async fn a_notice_waits_for_a_webhook_that_is_down_and_a_lost_database_repeats_no_comment() {
    let (mut scene, chat) = (Scene::with(PERSONAL_TOKEN, announcing), Chat::start().await);
    let (pr, ..) = scene.merge("shop/a.py", failing("test_<!channel>"));
    *chat.is_down.lock().unwrap() = true;
    scene.restart_with(Some(&chat.url));
    scene.sync().await;
    assert_eq!((chat.messages().len(), scene.notices_on(pr).len()), (0, 1));
    let error = scene.outlets.webhook.as_ref().unwrap().send("Hello").await.unwrap_err();
    assert_eq!(format!("{error:#}"), "the webhook gave no usable answer");

    *chat.is_down.lock().unwrap() = false;
    scene.restart_with(Some(&chat.url));
    scene.sync().await;
    scene.sync().await;
    assert!(matches!(&chat.messages()[..], [only] if only.contains("test_&lt;!channel&gt;") && !only.contains("<!")));
    let stored = ["", "-wal"]
        .map(|end| std::fs::read(format!("{}{end}", scene.settings.config.db.display())).unwrap_or_default());
    assert!(!String::from_utf8_lossy(&stored.concat()).contains("s3cr3t"));

    scene.lose_database();
    scene.sync().await;
    assert_eq!(scene.notices_on(pr).len(), 1);
}

#[tokio::test]
async fn a_dry_run_shows_notices_and_leaves_them_to_be_sent_later() {
    let (mut scene, chat) = (Scene::with(PERSONAL_TOKEN, announcing), Chat::start().await);
    let (pr, ..) = scene.merge("shop/a.py", failing("test_total"));
    scene.settings.config.post = false;
    let shown = scene.restart_with(Some(&chat.url));
    scene.sync().await;
    scene.sync().await;
    let what: Vec<String> = shown.lock().unwrap().iter().map(|it| it.split(':').next().unwrap().to_owned()).collect();
    assert_eq!(what, ["send to the webhook".to_owned(), format!("write on acme/shop#{pr}")]);
    assert_eq!((chat.messages().len(), scene.traffic().writes.len()), (0, 0));

    scene.settings.config.post = true;
    scene.restart_with(Some(&chat.url));
    scene.sync().await;
    assert_eq!((chat.messages().len(), scene.notices_on(pr).len()), (1, 1));
}

fn narrowing(config: &mut Config) {
    (config.retry.narrow, config.notices.comment) = (true, true);
}

fn reruns(scene: &Scene) -> Vec<(u64, Vec<String>)> {
    let rerun = |effect| if let Effect::Rerun { run, jobs, .. } = effect { Some((run, jobs)) } else { None };
    scene.effects().into_iter().filter_map(rerun).collect()
}

#[tokio::test]
async fn narrowing_halves_the_range_one_run_at_a_time_and_never_beside_a_newer_run() {
    let scene = Scene::with(PERSONAL_TOKEN, narrowing);
    let cancelled = [(); 3].map(|()| scene.merge("shop/a.py", Job::superseded("test")));
    scene.merge("shop/a.py", failing("test_total"));
    let (_, newest) = scene.land([Job::running("test")]);
    scene.sync().await;
    assert_eq!(reruns(&scene), []);

    scene.shop().finish(newest, failing("test_total"));
    scene.sync().await;
    scene.sync().await;
    let only_the_job = |index: usize| (cancelled[index].2, vec!["test".to_owned()]);
    assert_eq!(reruns(&scene), [only_the_job(1)]);
    scene.shop().rerun(cancelled[1].2, [Job::passed("test")]);
    scene.wait(600);
    scene.sync().await;
    assert_eq!(reruns(&scene), [only_the_job(1), only_the_job(2)]);
    assert!(cancelled.iter().all(|it| scene.notices_on(it.0).is_empty()));

    scene.shop().rerun(cancelled[2].2, [failing("test_total")]);
    scene.wait(600);
    scene.sync().await;
    assert_eq!(suspects(&scene.breakages()[0]), [&cancelled[2].1]);
    assert_eq!((reruns(&scene).len(), scene.notices_on(cancelled[2].0).len()), (2, 1));
}

#[tokio::test]
async fn narrowing_keeps_to_the_budget_and_starts_a_run_that_never_had_jobs() {
    let mut scene = Scene::with(PERSONAL_TOKEN, |config| (config.retry.narrow, config.retry.per_hour) = (true, 0));
    let sha = scene.shop().commit("main", "Queued and replaced");
    let run = scene.shop().run_without_jobs("ci", &sha, "cancelled");
    scene.merge("shop/a.py", failing("test_total"));
    scene.sync().await;
    assert_eq!(reruns(&scene), []);
    scene.settings.config.retry.per_hour = 1;
    scene.restart();
    scene.sync().await;
    assert_eq!(reruns(&scene), [(run, Vec::new())]);
}

#[tokio::test]
async fn a_rerun_of_the_last_green_commit_that_fails_clears_the_suspects() {
    let scene = Scene::new();
    let (_, green) = scene.land([Job::passed("test")]);
    scene.merge("shop/a.py", failing("test_total"));
    scene.sync().await;
    scene.shop().rerun(green, [failing("test_total")]);
    scene.wait(600);
    scene.sync().await;
    assert_eq!(json!([scene.breakages()[0]["cause"], scene.breakages()[0]["suspects"]]), json!(["no_commit", []]));
}

#[tokio::test]
async fn a_command_without_a_database_follows_a_long_breakage_to_its_start_and_writes_nothing() {
    let scene = Scene::new();
    let (pr, culprit, _) = scene.merge("shop/a.py", failing("test_total"));
    (0..25).for_each(|_| _ = scene.land([failing("test_total"), Job::passed("lint")]));
    scene.wait(600);
    let repository = Repository::new(&scene.connection, &super::SHOP.parse().unwrap(), &scene.settings);
    crate::sync::collect_branch(&SyncContext::open(&repository, Priority::Urgent).await.unwrap(), "main")
        .await
        .unwrap();
    let breakage = &scene.breakages()[0];
    assert_eq!((suspects(breakage), &breakage["suspects"][0]["pr"]), (vec![culprit.as_str()], &json!(pr)));
    assert_eq!(scene.traffic().writes, []);
}

#[tokio::test]
async fn the_digest_is_sent_once_a_week_across_restarts() {
    const WEEK: i64 = 7 * 86_400;
    let (mut scene, chat) = (Scene::with(PERSONAL_TOKEN, |config| config.notices.digest = true), Chat::start().await);
    scene.shop().issue("DISABLED tests/test_tax.py::test_vat", "", &["skipped"]);
    scene.wait(4 * WEEK);
    for (flakes, sent) in [(1, 0), (2, 1), (0, 2), (0, 2)] {
        for _ in 0..flakes {
            let (_, run) = scene.open([failing("test_total").took(600)]);
            scene.wait(700);
            scene.shop().rerun(run, [Job::passed("test").took(300)]);
            scene.wait(400);
        }
        for _ in 0..2 {
            scene.restart_with(Some(&chat.url));
            scene.sync().await;
            assert_eq!(chat.messages().len(), sent, "{:#?}", chat.messages());
        }
        scene.wait(WEEK);
    }
    insta::assert_snapshot!(chat.messages()[1]);
}
