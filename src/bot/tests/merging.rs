//! `/triager merge`, and each reason not to.

use super::{APP, AUTHOR, MAINTAINER, SHOP, Scene, failing};
use crate::bot::Scope;
use crate::config::CheckMode;
use crate::model::ActionKind;
use triager_sandbox::{Effect, Job, PERSONAL_TOKEN, Pr};

const MERGE: &str = "/triager merge";

async fn scene_with(jobs: impl IntoIterator<Item = Job>) -> (Scene, u64, u64) {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.commands.merge = true);
    let (pr, run) = scene.open(jobs);
    scene.sync().await;
    (scene, pr, run)
}

fn merges(scene: &Scene) -> usize {
    scene.effects().iter().filter(|effect| matches!(effect, Effect::Merged { .. })).count()
}

#[tokio::test]
async fn it_waits_for_running_jobs_across_a_restart_and_pins_the_head() {
    let (mut scene, pr, run) = scene_with([Job::running("test")]).await;
    let command = scene.command(pr, MAINTAINER, MERGE).await;
    assert!(scene.is_acknowledged(command) && merges(&scene) == 0);
    scene.restart();
    scene.shop().finish_all(run);
    scene.cycle(Scope::Running).await;
    let write = scene.traffic().writes.into_iter().find(|write| write.effect.is_some()).unwrap();
    assert_eq!(write.body["sha"], scene.shop().head(pr));
    assert!(scene.replies(command).is_empty());
}

#[tokio::test]
async fn a_failure_of_the_base_does_not_stop_it() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.commands.merge = true);
    scene.land([failing("test_total")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.command(pr, MAINTAINER, MERGE).await;
    assert_eq!(merges(&scene), 1);
}

#[tokio::test]
async fn it_says_what_blocks_it() {
    for (job, by, reply) in [
        (Job::passed("test"), AUTHOR, "needs write access"),
        (failing("test_total"), MAINTAINER, "to blame for failures in `ci / test`"),
        (Job::runner_lost("test"), MAINTAINER, "has tested nothing"),
        (Job::cancelled("test"), MAINTAINER, "undecided, cancelled"),
    ] {
        let (scene, pr, _) = scene_with([job]).await;
        scene.answered(scene.command(pr, by, MERGE).await, reply);
        assert_eq!(merges(&scene), 0);
    }
}

#[tokio::test]
async fn it_names_the_check_that_never_ran() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.commands.merge = true);
    let stopped = || failing("test_total").step("Run pytest && flake8");
    scene.land([stopped()]);
    let (pr, _) = scene.open([stopped()]);
    scene.sync().await;
    scene.answered(scene.command(pr, MAINTAINER, MERGE).await, "`flake8` never ran");
}

#[tokio::test]
async fn it_waits_for_the_usual_workflows_until_they_have_had_their_time() {
    let scene = Scene::with(APP, |config| (config.commands.merge, config.check.mode) = (true, CheckMode::Gating));
    let (earlier, _) = scene.open_as(Pr::new("Earlier").branch("earlier"), [Job::passed("test")]);
    let head = scene.shop().head(earlier);
    scene.shop().run_workflow("e2e", &head, [Job::passed("browser")]);
    scene.sync().await;
    let (pr, _) = scene.open([Job::passed("test")]);
    let command = scene.command(pr, MAINTAINER, MERGE).await;
    assert_eq!((scene.verdict(pr)["holds"].clone(), merges(&scene)), (serde_json::json!(["usual_ci_missing"]), 0));
    assert!(scene.replies(command).is_empty() && scene.check(pr).as_deref() != Some("success"));
    scene.wait(scene.settings.config.verdicts.expect_ci_within.0);
    scene.cycle(Scope::Running).await;
    assert_eq!((scene.check(pr).as_deref(), merges(&scene)), (Some("success"), 1));
}

#[tokio::test]
async fn only_force_passes_a_merge_blocking_incident() {
    let (scene, pr, _) = scene_with([Job::passed("test")]).await;
    scene.shop().issue("Runners are down", "", &["ci: sev", "merge blocking"]);
    scene.answered(scene.command(pr, MAINTAINER, MERGE).await, "blocks merges");
    scene.answered(scene.command(pr, MAINTAINER, "/triager merge -i").await, "blocks merges");
    scene.command(pr, MAINTAINER, "/triager merge -f It mends the runners").await;
    assert_eq!(merges(&scene), 1);
}

#[tokio::test]
async fn ignoring_sets_aside_present_failures_and_no_later_ones() {
    for (lint, merged) in [(Job::passed("lint"), 1), (Job { name: "lint".into(), ..failing("test_tax") }, 0)] {
        let (scene, pr, run) = scene_with([failing("test_total"), Job::running("lint")]).await;
        let command = scene.command(pr, MAINTAINER, "/triager merge -i").await;
        assert_eq!(merges(&scene), 0);
        scene.shop().finish(run, lint);
        scene.cycle(Scope::Running).await;
        assert_eq!((merges(&scene), scene.replies(command).len()), (merged, 1 - merged));
    }
}

#[tokio::test]
async fn force_merges_at_once_and_is_recorded_even_if_the_answer_is_lost() {
    let (scene, pr, _) = scene_with([failing("test_total"), Job::running("lint")]).await;
    scene.github.world().before("PUT ", |world| world.faults.lose_next_answers = 1);
    let command = scene.command(pr, MAINTAINER, "/triager merge -f The release is due").await;
    scene.sync().await;
    assert!(merges(&scene) == 1 && scene.replies(command).is_empty());
    let overrode = vec!["ci / test (real)".to_owned(), "ci / lint (pending)".to_owned()];
    assert_eq!(scene.actions()[0].kind, ActionKind::ForcedMerge { reason: "The release is due".into(), overrode });
}

#[tokio::test]
async fn only_force_merges_a_commit_whose_jobs_cannot_be_read() {
    let (scene, pr, _) = scene_with([Job::passed("test")]).await;
    scene.github.world().faults.fail("head_sha=");
    for (text, merged) in [(MERGE, 0), ("/triager merge -f Actions is down", 1)] {
        scene.shop().comment(pr, MAINTAINER, text);
        scene.attempt(Scope::Running).await;
        assert_eq!(merges(&scene), merged);
    }
}

#[tokio::test]
async fn a_later_push_cancels_it() {
    let (scene, pr, _) = scene_with([Job::running("test")]).await;
    let command = scene.command(pr, MAINTAINER, MERGE).await;
    scene.shop().push(pr, "Slip this in");
    scene.shop().ci(pr, [Job::passed("test")]);
    scene.sync().await;
    scene.answered(command, "Cancelled");
}

#[tokio::test]
async fn a_push_between_the_comment_and_the_poll_is_not_merged_whatever_its_date() {
    for starts_ci in [true, false] {
        let (scene, pr, _) = scene_with([Job::passed("test")]).await;
        let command = scene.shop().comment(pr, MAINTAINER, "/triager merge -f Now");
        let sha = scene.shop().push(pr, "Slip this in");
        scene.shop().commit_mut(&sha).at -= 3600;
        if starts_ci {
            scene.shop().ci(pr, [Job::passed("test")]);
        }
        scene.sync().await;
        scene.answered(command, "timestamps do not show");
    }
}

#[tokio::test]
async fn a_change_of_target_after_the_comment_is_not_merged() {
    let (scene, pr, _) = scene_with([Job::passed("test")]).await;
    let command = scene.shop().comment(pr, MAINTAINER, MERGE);
    scene.wait(5);
    scene.shop().commit("release", "Branch off");
    scene.shop().pull_mut(pr).target = "release".into();
    scene.sync().await;
    scene.answered(command, "timestamps do not show");
}

#[tokio::test]
async fn a_push_at_the_last_moment_is_refused_by_github() {
    let (scene, pr, _) = scene_with([Job::passed("test")]).await;
    scene.github.world().before("PUT ", move |world| drop(world.repo(SHOP).push(pr, "Slip this in")));
    scene.answered(scene.command(pr, MAINTAINER, MERGE).await, "Head branch was modified");
}

#[tokio::test]
async fn githubs_reason_is_passed_on() {
    let (scene, pr, _) = scene_with([Job::passed("test")]).await;
    scene.shop().refuse_merge(pr, "At least 1 approving review is required");
    scene.answered(scene.command(pr, MAINTAINER, MERGE).await, "`At least 1 approving review is required`");
}

#[tokio::test]
async fn stacks_are_refused() {
    let (scene, lower, _) = scene_with([Job::passed("test")]).await;
    let (upper, _) = scene.open_as(Pr::new("On top").on_top_of(lower), [Job::passed("test")]);
    let ghstack = scene.shop().ghstack([Pr::new("Bottom")])[0];
    for pr in [upper, ghstack] {
        scene.answered(scene.command(pr, MAINTAINER, "/triager merge -f Now").await, "targets another one");
    }
}

#[tokio::test]
async fn it_gives_up_after_a_day() {
    let (scene, pr, _) = scene_with([Job::running("test")]).await;
    let command = scene.command(pr, MAINTAINER, MERGE).await;
    scene.wait(86_400);
    scene.sync().await;
    scene.answered(command, "Given up");
}

#[tokio::test]
async fn it_waits_for_its_own_required_check() {
    let scene = Scene::with(APP, |config| (config.commands.merge, config.check.mode) = (true, CheckMode::Gating));
    scene.shop().require_by_ruleset("main", &["triager"]);
    let (pr, run) = scene.open([Job::running("test")]);
    scene.sync().await;
    let command = scene.command(pr, MAINTAINER, MERGE).await;
    // The run ends after the check was last written, and before the merge is looked at.
    scene.github.world().before("issues/comments?", move |world| world.repo(SHOP).finish_all(run));
    scene.cycle(Scope::Running).await;
    scene.cycle(Scope::Running).await;
    assert_eq!((merges(&scene), scene.replies(command)), (1, vec![]));
}
