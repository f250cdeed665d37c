//! Reads in flight, their limits, and work that goes on beside work that is stuck.

use std::time::Duration;

use super::{AUTHOR, SHOP, Scene, failing};
use crate::bot::{Liveness, Scope};
use crate::clock::Clock;
use crate::model::Span;
use triager_sandbox::{Damage, Job, PERSONAL_TOKEN, World};

const LATENCY: Duration = Duration::from_millis(30);

fn open_green(scene: &Scene, count: usize) -> Vec<u64> {
    (0..count).map(|_| scene.open([Job::passed("test")]).0).collect()
}

/// Waits for what other tasks bring about. The limit only keeps a broken test from hanging.
async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("it never came about");
}

#[tokio::test]
async fn as_many_reads_are_in_flight_as_the_config_allows() {
    for (allowed, expected) in [(1, 1..=1), (10, 3..=10)] {
        let scene = Scene::with(PERSONAL_TOKEN, |config| {
            (config.post, config.github.parallel_reads) = (false, allowed.try_into().unwrap());
        });
        open_green(&scene, 8);
        scene.github.world().faults.latency = LATENCY;
        scene.sync().await;
        let most = scene.traffic().most_in_flight;
        assert!(expected.contains(&most), "{most} of {allowed}");
    }
}

#[tokio::test]
async fn no_minute_holds_more_requests_than_the_limit() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| {
        (config.github.requests_per_minute, config.github.parallel_reads) =
            (30.try_into().unwrap(), 1.try_into().unwrap());
        config.post = false;
    });
    open_green(&scene, 12);
    scene.sync().await;
    let times = scene.traffic().times;
    assert!(times.len() > 60 && times.windows(31).all(|window| window[30] - window[0] > 60), "{times:?}");
}

#[tokio::test]
async fn after_a_secondary_limit_requests_go_one_at_a_time_for_a_while() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.post = false);
    open_green(&scene, 4);
    scene.github.world().faults.latency = LATENCY;
    scene.github.world().before("GET", |world| world.limits.blocked_until = world.now() + 30);
    scene.sync().await;
    assert_eq!(scene.traffic().most_in_flight, 1);
    scene.wait(600);
    scene.sync().await;
    assert!(scene.traffic().most_in_flight > 1);
}

#[tokio::test]
async fn a_download_that_is_too_slow_is_missing_and_comes_later() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.github.timeout.0 = Span(9));
    let (pr, _) = scene.open([failing("test_total")]);
    scene.github.world().faults.damage("/logs/", Damage::Trickle);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["gaps"], serde_json::json!([{ "source": "logs", "cause": "unavailable" }]));
    assert_eq!((scene.verdict(pr)["decision"].as_str(), scene.traffic().downloads), (Some("wait"), 1));
    scene.github.world().faults.damaged.clear();
    scene.sync().await;
    scene.says(pr, "1 failure is yours");
    scene.does_not_say(pr, "incomplete");
}

#[tokio::test]
async fn commands_webhooks_and_other_repositories_go_on_beside_a_stuck_download() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| {
        config.github.timeout.0 = Span::HOUR;
        config.repos.push("acme/tools".parse().unwrap());
    });
    let tool = scene.github.repo("acme/tools").open("Sharpen");
    let (stuck, run) = scene.open([failing("test_total")]);
    let log = format!("/logs/1/{}", scene.shop().job_id(run, "test"));
    scene.github.world().faults.damage(&log, Damage::Trickle);
    let meanwhile = async {
        until(|| scene.github.world().counters.downloads > 0).await;
        until(|| scene.github.repo("acme/tools").comments_on(tool).count() == 1).await;
        scene.github.world().take_deliveries();
        let help = scene.shop().comment(stuck, AUTHOR, "/triager help");
        let (other, _) = scene.open([failing("test_tax")]);
        scene.deliver();
        scene.cycle(Scope::Events).await;
        scene.answered(help, "Shows this list");
        scene.says(other, "1 failure is yours");

        scene.shop().comment(stuck, AUTHOR, "/triager retry");
        scene.deliver();
        tokio::select! {
            _ = scene.cycle(Scope::Events) => {}
            () = until(|| !scene.effects().is_empty()) => {}
        }
        assert_eq!(scene.effects().len(), 1);

        let health = || scene.bot.metrics.health(scene.clock.now(), Span::DAY.times(10));
        assert_eq!(health(), Liveness::Working);
        scene.wait(6 * 3600);
        assert_eq!(health(), Liveness::Stalled);
    };
    tokio::select! {
        ended = scene.bot.cycle(Scope::Everything) => panic!("the download ended: {ended:?}"),
        () = meanwhile => {}
    }
}

#[tokio::test]
async fn passes_at_the_same_time_write_one_comment_and_run_a_command_once() {
    let scene = Scene::new();
    scene.sync().await;
    let pulls: Vec<u64> = (0..4).map(|_| scene.open([failing("test_total")]).0).collect();
    let help = scene.shop().comment(pulls[0], AUTHOR, "/triager help");
    scene.shop().comment(pulls[1], AUTHOR, "/triager retry");
    scene.deliver();
    scene.github.world().faults.latency = Duration::from_millis(5);
    scene.traffic();
    tokio::join!(scene.sync(), scene.cycle(Scope::Events), scene.cycle(Scope::Running));
    scene.answered(help, "Shows this list");
    pulls.iter().for_each(|pr| drop(scene.report(*pr)));
    let traffic = scene.traffic();
    assert_eq!((traffic.effects().len(), traffic.downloads), (1, 4));
    assert!(traffic.writes.iter().all(|write| write.method != "DELETE"));
}

#[tokio::test]
async fn a_list_that_was_overtaken_does_not_bring_back_an_old_head() {
    let scene = Scene::new();
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.sync().await;
    let old = scene.shop().head(pr);
    let updated_at = scene.shop().issues[&pr].updated_at;
    scene.wait(10);
    let new = scene.shop().push(pr, "More");
    scene.sync().await;
    scene.github.world().before("sort=updated", move |world: &mut World| {
        let shop = world.repo(SHOP);
        (shop.pull_mut(pr).head, shop.issues.get_mut(&pr).unwrap().updated_at) = (old, updated_at);
    });
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["sha"], new);
}
