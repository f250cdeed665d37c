//! Webhooks, health and metrics, over HTTP.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{AUTHOR, Scene, failing, host};
use crate::bot::Scope;
use crate::web::{self, Site};
use triager_sandbox::Job;

/// From the example in GitHub's documentation.
const SECRET: &str = "It's a Secret to Everybody";
const JSON: &str = "application/json";

struct Visitor {
    address: String,
    client: reqwest::Client,
}

impl Visitor {
    async fn of(scene: &Scene, secret: Option<&str>) -> Self {
        let site = Site {
            db: scene.settings.config.db.clone(),
            settings: scene.settings.clone(),
            clock: scene.clock.clone(),
            events: scene.bot.events.clone(),
            metrics: scene.bot.metrics.clone(),
            webhook_secret: secret.map(Into::into),
            guard: web::Guard::Proxy,
        };
        let client = crate::http::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { address: host(web::router(site)).await, client }
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let answer = self.client.get(format!("{}{path}", self.address)).send().await.unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    }

    async fn post(&self, event: &str, content_type: &str, signature: &str, body: &str) -> u16 {
        let request = self.client.post(format!("{}/webhook", self.address)).body(body.to_owned());
        let request = request.header("x-github-event", event).header("content-type", content_type);
        request.header("x-hub-signature-256", signature).send().await.unwrap().status().as_u16()
    }
}

fn sign(body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).unwrap().chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

#[tokio::test]
async fn only_signed_deliveries_are_read_and_none_without_a_secret() {
    let scene = Scene::new();
    let visitor = Visitor::of(&scene, Some(SECRET)).await;
    let known = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    assert_eq!(visitor.post("ping", JSON, known, "Hello, World!").await, 400, "signed, but not JSON");
    for signature in [known, "", "sha256=", "sha256=zz", &sign("{}")[..21]] {
        assert_eq!(visitor.post("ping", JSON, signature, "{}").await, 401);
    }
    let large = format!("\"{}\"", "x".repeat(3 << 20));
    assert_eq!(visitor.post("ping", JSON, &sign(&large), &large).await, 202);
    assert!([404, 405].contains(&Visitor::of(&scene, None).await.post("ping", JSON, &sign("{}"), "{}").await));
}

#[tokio::test]
async fn a_burst_in_either_content_type_and_any_order_is_one_write() {
    for content_type in [JSON, "application/x-www-form-urlencoded"] {
        let scene = Scene::new();
        let visitor = Visitor::of(&scene, Some(SECRET)).await;
        scene.sync().await;
        let (pr, run) = scene.open(["test", "lint"].map(Job::running));
        scene.shop().finish(run, failing("test_total"));
        scene.shop().finish_all(run);
        let deliveries = scene.github.world().take_deliveries();
        for delivery in deliveries.iter().rev().chain(&deliveries) {
            let json = delivery.payload.to_string();
            let body = if content_type == JSON {
                json
            } else {
                url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &json).finish()
            };
            assert_eq!(visitor.post(delivery.event, content_type, &sign(&body), &body).await, 202);
        }
        scene.cycle(Scope::Events).await;
        scene.says(pr, "1 failure is yours\n");
        assert_eq!(scene.traffic().writes.len(), 1);
        scene.cycle(Scope::Events).await;
        assert_eq!(scene.traffic().requests, 0);
    }
}

#[tokio::test]
async fn webhooks_alone_bring_commands_deletions_and_news_of_the_base() {
    let scene = Scene::new();
    let (_, base_run) = scene.land([Job::running("test")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.github.world().take_deliveries();
    scene.shop().finish(base_run, failing("test_total"));
    let help = scene.shop().comment(pr, AUTHOR, "/triager help");
    scene.deliver();
    scene.cycle(Scope::Events).await;
    scene.answered(help, "Shows this list");
    let id = scene.report(pr).id;
    scene.says(pr, "not yours");
    scene.shop().delete_comment(id);
    scene.deliver();
    scene.cycle(Scope::Events).await;
    scene.says(pr, "not yours");
}

#[tokio::test]
async fn the_daemon_refreshes_running_jobs_between_its_cycles() {
    let scene = Scene::new();
    let (pr, run) = scene.open([Job::running("test")]);
    let (cycles, done) = (std::cell::Cell::new(0), tokio::sync::Notify::new());
    let after_cycle = || match cycles.replace(cycles.get() + 1) {
        0 => scene.shop().finish(run, failing("test_total")),
        _ => done.notify_one(),
    };
    tokio::select! {
        ended = scene.bot.run(after_cycle) => panic!("{ended:?}"),
        () = done.notified() => {}
    }
    scene.says(pr, "yours");
    let report = scene.report(pr);
    assert_eq!(report.updated_at - report.created_at, 120);
}

#[tokio::test]
async fn a_clock_that_steps_back_delays_no_cycle() {
    let scene = Scene::new();
    let (ended, done) = (std::cell::RefCell::new(Vec::new()), tokio::sync::Notify::new());
    let after_cycle = || {
        ended.borrow_mut().push(scene.shop().now());
        scene.machine.skew.store(-3600, std::sync::atomic::Ordering::SeqCst);
        if ended.borrow().len() == 3 {
            done.notify_one();
        }
    };
    tokio::select! {
        ended = scene.bot.run(after_cycle) => panic!("{ended:?}"),
        () = done.notified() => {}
    }
    let interval = scene.settings.config.poll.interval.0.0;
    assert!(ended.borrow().windows(2).all(|pair| pair[1] - pair[0] <= interval + 60), "{ended:?}");
}

#[tokio::test]
async fn the_limit_on_server_time_spreads_a_cycle_s_requests() {
    let passed = async |limit: i64| {
        let scene =
            Scene::with(triager_sandbox::PERSONAL_TOKEN, |config| config.github.server_time_per_minute.0.0 = limit);
        let began = scene.shop().now();
        scene.sync().await;
        scene.shop().now() - began
    };
    assert!(passed(0).await > passed(86_400).await + 120);
}

#[tokio::test]
async fn the_overview_dates_the_last_cycle_that_worked() {
    let scene = Scene::new();
    let visitor = Visitor::of(&scene, None).await;
    scene.sync().await;
    assert!(visitor.get("/").await.1.contains("just now"));
    scene.github.world().faults.fail("/pulls?");
    scene.wait(7200);
    scene.attempt(Scope::Everything).await;
    assert!(!visitor.get("/").await.1.contains("just now"));
}

#[tokio::test]
async fn health_fails_once_cycles_have_stopped_succeeding_and_metrics_count() {
    let scene = Scene::new();
    let visitor = Visitor::of(&scene, None).await;
    scene.open([failing("test_total")]);
    scene.sync().await;
    scene.github.world().faults.fail("GET");
    for status in [200, 200, 503] {
        scene.wait(900);
        scene.attempt(Scope::Everything).await;
        assert_eq!(visitor.get("/healthz").await.0, status);
    }
    scene.github.world().faults.failing.clear();
    scene.sync().await;
    assert_eq!(visitor.get("/healthz").await.0, 200);
    let (metrics, requests) = (visitor.get("/metrics").await.1, scene.traffic().requests);
    for line in [
        &format!("requests_total {requests}\n"),
        "comments_written_total 1\n",
        "verdicts_total{class=\"real\"} 1\n",
        "errors_total 3\n",
        "cycle_age_seconds 0\n",
        "cycle_duration_seconds ",
        "quota_remaining{repo=\"acme/shop\"} ",
    ] {
        assert!(metrics.contains(&format!("\ntriager_{line}")), "no {line} in {metrics}");
    }
}
