//! Exactly one comment, written only when it has something new to say.

use super::{SHOP, Scene, failing};
use crate::bot::Scope;
use triager_sandbox::{Job, PERSONAL_TOKEN, USER_LOGIN};

#[tokio::test]
async fn it_is_found_again_on_a_later_page_and_a_forgery_is_not() {
    let mut scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total")]);
    let forged = scene.shop().comment(pr, "stranger", "<!-- triager:report 0-0 -->");
    for _ in 0..120 {
        scene.shop().comment(pr, "stranger", "Any news?");
    }
    scene.sync().await;
    let id = scene.report(pr).id;
    scene.lose_database();
    assert_eq!(scene.sync().await.written, 0);
    scene.shop().rerun(run, [Job::passed("test")]);
    scene.sync().await;
    scene.says(pr, "passed");
    assert_eq!((scene.report(pr).id, scene.shop().comments[&forged].edits), (id, 0));
}

#[tokio::test]
async fn it_is_recreated_when_deleted() {
    for job in [Job::passed("test"), Job::running("test")] {
        let scene = Scene::new();
        let (pr, _) = scene.open([job]);
        scene.sync().await;
        let id = scene.report(pr).id;
        scene.shop().delete_comment(id);
        scene.sync().await;
        assert_ne!(scene.report(pr).id, id);
    }
}

#[tokio::test]
async fn a_create_whose_answer_was_lost_is_looked_for() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    scene.github.world().faults.lose_next_answers = 1;
    scene.sync().await;
    assert_eq!((scene.report(pr).edits, scene.traffic().writes.len()), (0, 1));
}

#[tokio::test]
async fn a_create_that_github_carried_out_late_leaves_no_twin() {
    let scene = Scene::new();
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.github.world().faults.fail("POST");
    scene.github.world().before("POST", move |world| {
        world.before("POST", move |world| {
            world.faults.failing.clear();
            world.repo(SHOP).comment(pr, USER_LOGIN, "### Late\n\n<!-- triager:report 0-0 -->");
        });
    });
    scene.sync().await;
    scene.sync().await;
    scene.says(pr, "The only job passed");
}

#[tokio::test]
async fn a_verdict_on_a_head_that_has_moved_is_not_written() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    scene.github.world().before("/logs", move |world| drop(world.repo(SHOP).push(pr, "Mend it")));
    scene.sync().await;
    scene.cycle(Scope::Running).await;
    let head = scene.shop().head(pr);
    scene.says(pr, &head);
    assert_eq!(scene.report(pr).edits, 0);
}

#[tokio::test]
async fn the_number_of_running_jobs_alone_waits_for_the_whole_cycle() {
    let scene = Scene::new();
    let (pr, run) = scene.open(["test", "lint", "docs"].map(Job::running));
    scene.sync().await;
    scene.shop().finish(run, Job::passed("docs"));
    assert_eq!(scene.cycle(Scope::Running).await.written, 0);
    scene.sync().await;
    scene.says(pr, "2 jobs running");
    scene.shop().finish(run, failing("test_total"));
    scene.cycle(Scope::Running).await;
    scene.says(pr, "1 failure is yours, 1 job running");
}

#[tokio::test]
async fn muted_closed_and_inactive_pull_requests_get_none() {
    let scene = Scene::new();
    let (inactive, run) = scene.open([failing("test_total")]);
    scene.wait(2 * 86_400);
    scene.shop().comment(inactive, "stranger", "Talk is no CI activity");
    let [muted, closed] = [(); 2].map(|()| scene.open([failing("test_total")]).0);
    scene.shop().label(muted, "triager: mute");
    scene.shop().close(closed);
    scene.sync().await;
    assert_eq!(scene.traffic().writes, []);
    scene.shop().unlabel(muted, "triager: mute");
    scene.shop().rerun(run, [Job::running("test")]);
    scene.shop().reopen(closed);
    assert_eq!(scene.sync().await.written, 3);
}

#[tokio::test]
async fn only_on_failure_waits_for_one_and_then_keeps_up() {
    let mut scene = Scene::with(PERSONAL_TOKEN, |config| config.comment.only_on_failure = true);
    let (pr, run) = scene.open([Job::running("test")]);
    assert_eq!(scene.sync().await.written, 0);
    scene.shop().finish(run, failing("test_total"));
    scene.sync().await;
    scene.says(pr, "yours");
    scene.shop().rerun(run, [Job::passed("test")]);
    scene.lose_database();
    scene.sync().await;
    scene.says(pr, "passed");
}

#[tokio::test]
async fn what_a_dry_run_showed_is_written_once_posting_is_on() {
    let mut scene = Scene::with(PERSONAL_TOKEN, |config| config.post = false);
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.sync().await;
    let shown = scene.previews.lock().unwrap()[&pr].clone();
    scene.settings.config.post = true;
    scene.restart();
    scene.sync().await;
    assert_eq!(scene.report(pr).body, shown);
}

#[tokio::test]
async fn one_bad_pull_request_stops_no_other_and_admits_that_it_is_behind() {
    let scene = Scene::new();
    let (bad, run) = scene.open([Job::passed("test")]);
    scene.sync().await;
    scene.shop().rerun(run, [failing("test_total")]);
    let (good, _) = scene.open([failing("test_total")]);
    scene.github.world().faults.fail(&format!("runs/{run}/jobs"));
    assert_eq!(scene.attempt(Scope::Everything).await.unserved, 1);
    scene.says(good, "yours");
    scene.says(bad, "incomplete or behind");
    scene.does_not_say(bad, "✅");
    scene.github.world().faults.failing.clear();
    scene.sync().await;
    scene.says(bad, "yours");
    scene.does_not_say(bad, "incomplete or behind");
}
