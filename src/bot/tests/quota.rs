//! What a cycle costs, and what gives way when the quota runs short.

use super::{Scene, failing};
use crate::bot::Scope;
use crate::clock::Clock;
use crate::sync::is_out_of_quota;
use triager_sandbox::{Job, USER_LOGIN};

const LIMIT: u32 = 5000;
const RESERVE: u32 = 500;

/// Starts a new hour in which others have spent all but this many requests above the reserve.
fn leave(scene: &Scene, requests: u32) {
    scene.wait(3600);
    scene.github.world().limits.spend(USER_LOGIN, LIMIT - RESERVE - requests, scene.clock.now().0);
    scene.traffic();
}

#[tokio::test]
async fn a_cycle_in_which_nothing_changed_is_free() {
    let scene = Scene::new();
    for _ in 0..5 {
        scene.open([failing("test_total"), Job::passed("lint")]);
    }
    scene.sync().await;
    scene.sync().await;
    scene.traffic();
    scene.sync().await;
    let traffic = scene.traffic();
    assert_eq!((traffic.charged, traffic.writes.len(), traffic.downloads), (0, 0, 0));
}

#[tokio::test]
async fn when_it_runs_short_the_newest_come_first_and_the_rest_say_so_and_resume() {
    let scene = Scene::new();
    let pulls: Vec<u64> = (0..12).map(|_| scene.open([Job::passed("test")]).0).collect();
    scene.sync().await;
    for pr in &pulls {
        scene.wait(10);
        scene.shop().push(*pr, "Break it");
        scene.shop().ci(*pr, [failing("test_total")]);
    }
    leave(&scene, 100);
    let summary = scene.attempt(Scope::Everything).await;
    assert!(summary.unserved > 0 && summary.faults.iter().all(is_out_of_quota), "{summary:?}");
    assert!(scene.traffic().charged <= 100);
    let served: Vec<bool> = pulls.iter().map(|pr| scene.report(*pr).body.contains("yours")).collect();
    assert!(served.is_sorted() && served[11] && !served[0], "{served:?}");
    scene.says(pulls[summary.unserved - 1], "incomplete or behind");
    scene.wait(3600);
    scene.sync().await;
    pulls.iter().for_each(|pr| scene.says(*pr, "1 failure is yours"));
    pulls.iter().for_each(|pr| scene.does_not_say(*pr, "incomplete or behind"));
}

#[tokio::test]
async fn the_reserve_is_left_for_others() {
    let scene = Scene::new();
    scene.open([failing("test_total")]);
    leave(&scene, 3);
    for _ in 0..3 {
        assert!(scene.attempt(Scope::Everything).await.faults.iter().any(is_out_of_quota));
        scene.attempt(Scope::Running).await;
    }
    assert!((1..=3).contains(&scene.traffic().charged));
}

#[tokio::test]
async fn both_kinds_of_limit_are_obeyed() {
    for status in [403, 429] {
        let scene = Scene::new();
        scene.github.world().limits.status = status;
        let (pr, _) = scene.open([failing("test_total")]);
        scene.github.world().before("/logs", |world| world.limits.blocked_until = world.now() + 60);
        scene.sync().await;
        scene.says(pr, "yours");
        scene.github.world().limits.spend(USER_LOGIN, LIMIT, scene.clock.now().0);
        for _ in 0..2 {
            assert!(scene.attempt(Scope::Everything).await.faults.iter().any(is_out_of_quota));
        }
        // Those that were in flight beside the first refusal cannot be called back.
        assert!(scene.traffic().sent_while_limited < 10);
        scene.attempt(Scope::Everything).await;
        assert_eq!(scene.traffic().requests, 0);
    }
}

#[tokio::test]
async fn writes_are_paced() {
    let scene = Scene::new();
    let pulls: Vec<u64> = (0..3).map(|_| scene.open([Job::passed("test")]).0).collect();
    scene.sync().await;
    let mut times: Vec<i64> = pulls.iter().map(|pr| scene.report(*pr).created_at).collect();
    times.sort_unstable();
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
}
