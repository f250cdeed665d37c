//! The bot's own check, required checks and the merge queue.

use super::{APP, Scene, failing};
use crate::bot::Scope;
use crate::config::CheckMode;
use triager_sandbox::{Check, Job, PERSONAL_TOKEN, Pr, WORKFLOW_TOKEN};

fn own_check(scene: &Scene, sha: &str) -> Check {
    scene.shop().checks_on(sha).into_iter().rfind(|check| check.name == "triager").unwrap()
}

/// Green, red, running and struck by the infrastructure.
fn four_heads(scene: &Scene) -> [String; 4] {
    [Job::passed("test"), failing("test_total"), Job::running("test"), Job::runner_lost("test")].map(|job| {
        let (pr, _) = scene.open([job]);
        scene.shop().head(pr)
    })
}

#[tokio::test]
async fn the_check_follows_the_decision_only_when_gating() {
    for (mode, expected) in [
        (CheckMode::Gating, ["success", "failure", "in_progress", "action_required"]),
        (CheckMode::Advisory, ["success", "neutral", "neutral", "neutral"]),
    ] {
        let scene = Scene::with(APP, |config| config.check.mode = mode);
        let heads = four_heads(&scene);
        scene.sync().await;
        assert_eq!(heads.map(|sha| own_check(&scene, &sha)).map(|it| it.conclusion.unwrap_or(it.status)), expected);
        scene.traffic();
        scene.sync().await;
        assert_eq!(scene.traffic().writes, []);
    }
}

#[tokio::test]
async fn a_status_stands_in_where_the_token_cannot_write_checks() {
    for (mode, expected) in
        [(CheckMode::Gating, ["success", "failure", "pending", "pending"]), (CheckMode::Advisory, ["success"; 4])]
    {
        let scene = Scene::with(PERSONAL_TOKEN, |config| config.check.mode = mode);
        let heads = four_heads(&scene);
        scene.sync().await;
        scene.sync().await;
        let states = |sha| scene.shop().commits[&sha].statuses.iter().map(|it| it.state.clone()).collect::<String>();
        assert_eq!(heads.map(states), expected);
        // Only those that were under way at the first refusal have tried.
        assert!((1..=4).contains(&scene.traffic().count("POST /repos/acme/shop/check-runs")));
    }
}

#[tokio::test]
async fn there_is_no_check_by_default() {
    let scene = Scene::with(APP, |_| ());
    four_heads(&scene);
    scene.sync().await;
    assert!(scene.traffic().writes.iter().all(|write| write.path.ends_with("/comments")));
}

#[tokio::test]
async fn the_check_carries_json_and_points_at_real_failures_until_they_are_gone() {
    let scene = Scene::with(APP, |config| config.check.mode = CheckMode::Gating);
    let error = Job::failed("lint", "src/cart.c:12:5: error: 'total' undeclared (first use in this function)");
    let (pr, run) = scene.open_as(Pr::new("Sum up").files(&["src/cart.c"]), [error]);
    scene.sync().await;
    let sha = scene.shop().head(pr);
    let check = own_check(&scene, &sha);
    assert_eq!(check.annotations.iter().map(|it| (&*it.path, it.line)).collect::<Vec<_>>(), [("src/cart.c", 12)]);
    let text = check.text.unwrap();
    let json: serde_json::Value =
        serde_json::from_str(&text[text.find('{').unwrap()..=text.rfind('}').unwrap()]).unwrap();
    assert_eq!(json["decision"], "block");
    scene.shop().rerun(run, [Job::passed("lint")]);
    scene.sync().await;
    let check = own_check(&scene, &sha);
    assert_eq!((check.conclusion.as_deref(), check.annotations.len()), (Some("success"), 0));
}

#[tokio::test]
async fn its_own_check_is_never_a_job_nor_a_missing_requirement() {
    for token in [APP, WORKFLOW_TOKEN, PERSONAL_TOKEN] {
        let scene = Scene::with(token, |config| config.check.mode = CheckMode::Gating);
        scene.shop().require_classic("main", &["triager"]);
        let (pr, run) = scene.open([Job::running("test")]);
        scene.sync().await;
        scene.shop().finish_all(run);
        scene.sync().await;
        scene.says(pr, "✅ The only job passed");
        assert_eq!(scene.shop().unmet_requirement(pr), None);
    }
}

#[tokio::test]
async fn required_checks_come_from_both_kinds_of_rule() {
    let scene = Scene::new();
    scene.shop().require_classic("main", &["test"]);
    scene.shop().require_by_ruleset("main", &["docs"]);
    scene.land([failing("test_total")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.says(pr, "GitHub will still block the merge, because it requires");
    scene.says(pr, "The required check `docs` has not reported");
}

#[tokio::test]
async fn a_failure_in_the_merge_queue_is_explained_apart_until_the_next_push() {
    let scene = Scene::with(APP, |config| config.check.mode = CheckMode::Gating);
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.sync().await;
    let entry = scene.shop().enqueue(pr);
    let run = scene.shop().run(&entry, [Job::running("test")]);
    scene.cycle(Scope::Running).await;
    assert_eq!(own_check(&scene, &entry).status, "in_progress");
    scene.shop().finish(run, failing("test_total"));
    scene.deliver();
    scene.cycle(Scope::Events).await;
    scene.says(pr, "The only job passed, and the merge queue's run failed");
    scene.says(pr, "In the merge queue: 1 failure is yours");
    assert_eq!(own_check(&scene, &entry).conclusion.unwrap(), "failure");
    scene.shop().push(pr, "Mend it");
    scene.sync().await;
    scene.does_not_say(pr, "merge queue");
}

#[tokio::test]
async fn a_long_run_in_the_merge_queue_is_followed_to_its_end() {
    let scene = Scene::new();
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.sync().await;
    let entry = scene.shop().enqueue(pr);
    let run = scene.shop().run(&entry, [Job::running("test")]);
    scene.wait(60);
    // Newer runs push it off the list that the bot reads.
    let tip = scene.shop().tip("main");
    for _ in 0..100 {
        scene.shop().run_without_jobs("greet", &tip, "skipped");
    }
    scene.wait(1800);
    scene.sync().await;
    scene.shop().finish(run, failing("test_total"));
    scene.cycle(Scope::Running).await;
    scene.says(pr, "In the merge queue: 1 failure is yours");
}

#[tokio::test]
async fn a_queue_entry_seen_at_the_first_start_can_be_excused() {
    let scene = Scene::with(APP, |config| config.check.mode = CheckMode::Gating);
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.land([failing("test_total")]);
    let entry = scene.shop().enqueue(pr);
    scene.shop().run(&entry, [failing("test_total")]);
    scene.sync().await;
    assert_eq!(own_check(&scene, &entry).conclusion.unwrap(), "success");
}
