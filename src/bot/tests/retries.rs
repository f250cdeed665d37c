//! Re-runs, on request and automatic.

use super::{AUTHOR, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use triager_sandbox::{Effect, Job, PERSONAL_TOKEN, READ_ONLY_TOKEN};

const RETRY: &str = "/triager retry";

/// The jobs of each re-run.
fn reruns(scene: &Scene) -> Vec<String> {
    let jobs = |effect| if let Effect::Rerun { jobs, .. } = effect { Some(jobs.join(" ")) } else { None };
    scene.effects().into_iter().filter_map(jobs).collect()
}

fn automatic() -> Scene {
    Scene::with(PERSONAL_TOKEN, |config| (config.retry.auto, config.retry.per_hour) = (true, 2))
}

#[tokio::test]
async fn the_author_or_a_maintainer_can_retry_and_the_comment_says_how_it_went() {
    for (by, text) in [(AUTHOR, RETRY), (MAINTAINER, "Odd.\r\n\r\n@Triager-Bot retest this please")] {
        let scene = Scene::new();
        let (pr, _) = scene.open([failing("test_total"), Job::passed("lint")]);
        scene.sync().await;
        let command = scene.command(pr, by, text).await;
        assert!(scene.is_acknowledged(command) && scene.replies(command).is_empty());
        assert_eq!(reruns(&scene), ["test"]);
        scene.says(pr, &format!("was re-run for `{by}` and has not ended yet"));
        scene.shop().pass_reruns();
        scene.cycle(Scope::Running).await;
        scene.says(pr, "and passed");
        scene.answered(scene.command(pr, by, text).await, "no failed job that triager can re-run");
    }
}

#[tokio::test]
async fn a_retry_waits_for_its_run_to_end() {
    let scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total"), Job::running("lint")]);
    scene.sync().await;
    scene.command(pr, AUTHOR, RETRY).await;
    assert_eq!(scene.github.world().counters.count("rerun"), 0);
    scene.shop().finish_all(run);
    scene.cycle(Scope::Running).await;
    assert_eq!(reruns(&scene), ["test"]);
}

#[tokio::test]
async fn a_push_cancels_a_retry_that_has_not_reached_github() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.github.world().faults.fail("rerun");
    let command = scene.command(pr, AUTHOR, RETRY).await;
    scene.github.world().faults.failing.clear();
    scene.shop().push(pr, "Mend it");
    scene.sync().await;
    scene.answered(command, "Cancelled");
    assert!(reruns(&scene).is_empty());
}

#[tokio::test]
async fn a_retry_whose_answer_was_lost_is_not_repeated() {
    let scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.github.world().before("rerun", |world| world.faults.lose_next_answers = 1);
    scene.command(pr, AUTHOR, RETRY).await;
    scene.shop().rerun(run, [failing("test_total")]);
    scene.sync().await;
    assert_eq!(reruns(&scene), ["test"]);
    scene.says(pr, "and failed in the same way");
}

#[tokio::test]
async fn a_refused_retry_gets_githubs_reason() {
    let scene = Scene::with(READ_ONLY_TOKEN, |_| ());
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.answered(scene.command(pr, AUTHOR, RETRY).await, "Must have admin rights");
}

#[tokio::test]
async fn an_infra_failure_is_retried_once_after_its_run_has_ended() {
    let mut scene = automatic();
    let (pr, run) = scene.open([Job::runner_lost("test"), Job::running("lint")]);
    scene.sync().await;
    assert!(reruns(&scene).is_empty());
    scene.shop().finish_all(run);
    scene.cycle(Scope::Running).await;
    scene.shop().rerun(run, [Job::runner_lost("test")]);
    scene.sync().await;
    scene.says(pr, "was re-run automatically and failed in the same way");
    scene.lose_database();
    scene.sync().await;
    assert_eq!(reruns(&scene), ["test"]);
}

#[tokio::test]
async fn a_flake_is_retried() {
    let scene = automatic();
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.command(pr, MAINTAINER, "/triager mark test flaky It depends on the date").await;
    scene.cycle(Scope::Running).await;
    assert_eq!(reruns(&scene), ["test"]);
}

#[tokio::test]
async fn only_the_jobs_that_deserve_it_are_retried() {
    let scene = automatic();
    scene.land([failing("test_total"), Job::passed("lint"), Job::passed("docs")]);
    scene.open([failing("test_total"), Job::runner_lost("lint"), Job::runner_lost("docs")]);
    for _ in 0..3 {
        scene.sync().await;
        scene.shop().pass_reruns();
    }
    assert_eq!(reruns(&scene), ["docs", "lint"]);
}

#[tokio::test]
async fn a_job_that_also_has_the_base_s_failure_is_not_retried() {
    for has_it in [true, false] {
        let scene = automatic();
        for _ in 0..2 {
            let (_, run) = scene.land([failing("test_feed")]);
            scene.shop().rerun(run, [Job::passed("test")]);
        }
        scene.land([if has_it { failing("test_total") } else { Job::passed("test") }]);
        let inherited = if has_it { "FAILED tests/test_cart.py::test_total - assert 3 == 4\n" } else { "" };
        let output = format!("{inherited}FAILED tests/test_cart.py::test_feed - assert 3 == 4");
        let (pr, _) = scene.open([Job::failed("test", &output).step("Run pytest")]);
        scene.sync().await;
        scene.sync().await;
        assert_eq!(reruns(&scene).len(), usize::from(!has_it));
        assert!(!has_it || scene.verdict(pr)["jobs"][0]["class"] == "flaky");
    }
}

#[tokio::test]
async fn nothing_is_retried_by_default_beside_a_real_failure_on_an_old_head_or_in_an_outage() {
    let scene = Scene::new();
    scene.open([Job::runner_lost("test")]);
    scene.sync().await;
    assert!(reruns(&scene).is_empty());

    let scene = automatic();
    scene.open([failing("test_total"), Job::runner_lost("lint")]);
    let (pushed_over, _) = scene.open([Job::runner_lost("test")]);
    scene.shop().push(pushed_over, "More");
    scene.sync().await;
    let incident = scene.shop().issue("Runners are down", "", &["ci: sev"]);
    scene.open([Job::runner_lost("test")]);
    scene.sync().await;
    assert!(reruns(&scene).is_empty());
    scene.shop().close(incident);
    scene.sync().await;
    assert_eq!(reruns(&scene), ["test"]);
}

#[tokio::test]
async fn automatic_retries_keep_to_an_hourly_budget() {
    let scene = automatic();
    for _ in 0..3 {
        scene.open([Job::runner_lost("test")]);
    }
    scene.sync().await;
    scene.sync().await;
    assert_eq!(reruns(&scene).len(), 2);
    scene.wait(3600);
    scene.sync().await;
    assert_eq!(reruns(&scene).len(), 3);
}

#[tokio::test]
async fn a_new_failure_in_an_unsteady_job_gets_one_re_run_which_decides_it() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.retry.auto = true);
    for test in ["test_a", "test_b", "test_c", "test_d"] {
        scene.land([failing(test)]);
        scene.land([Job::passed("test")]);
    }
    let (pr, run) = scene.open([failing("test_total")]);
    scene.sync().await;
    assert_eq!(scene.effects().len(), 1);
    scene.shop().rerun(run, [failing("test_total")]);
    scene.sync().await;
    assert_eq!((scene.verdict(pr)["status"].as_str(), scene.effects().len()), (Some("real"), 1));
}
