//! Pull requests that share something: a head, a stack or a merge queue.

use triager_sandbox::{Damage, Job, PERSONAL_TOKEN, Pr, Workflow};

use super::{APP, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use crate::config::CheckMode;

fn green() -> [Job; 2] {
    [Job::passed("test"), Job::passed("lint")]
}

fn merging() -> Scene {
    Scene::with(PERSONAL_TOKEN, |config| config.commands.merge = true)
}

fn is_merged(scene: &Scene, pr: u64) -> bool {
    scene.shop().pulls[&pr].merge_commit.is_some()
}

#[tokio::test]
async fn a_run_counts_for_the_base_that_it_tested_and_the_check_takes_the_worse_verdict() {
    let scene = Scene::with(APP, |config| config.check.mode = CheckMode::Gating);
    let fork_point = scene.shop().tip("main");
    let release = scene.shop().commit("release", "Cut the release");
    scene.shop().run(&release, green());
    let (main, _) = scene.land(green());
    let to_release = scene.shop().open(Pr::new("Fix").target("release").branched_at(&fork_point));
    let (to_main, head) = {
        let mut shop = scene.shop();
        (shop.open_again(to_release, "main"), shop.head(to_release))
    };
    scene.shop().run_workflow(
        Workflow::new("ci").tested_on(&release),
        &head,
        [failing("test_total"), Job::passed("lint")],
    );
    scene.wait(10);
    scene.shop().run_workflow(Workflow::new("ci").tested_on(&main), &head, green());
    scene.sync().await;
    assert_eq!([to_release, to_main].map(|pr| scene.decision(pr)), ["block", "allow"]);
    assert_eq!(scene.check(to_main).as_deref(), Some("failure"));
    scene.shop().close(to_release);
    scene.sync().await;
    assert_eq!(scene.check(to_main).as_deref(), Some("success"));
}

#[tokio::test]
async fn even_a_forced_merge_goes_through_the_queue_or_not_at_all() {
    for (damage, reply) in [
        (None, "Added to the merge queue"),
        (Some(Damage::Refused), "may not read"),
        (Some(Damage::NotFound), "may not read"),
    ] {
        let scene = merging();
        scene.shop().merge_queues.insert("main".into());
        damage.into_iter().for_each(|damage| scene.github.world().faults.damage("/rules/", damage));
        let (pr, _) = scene.open(green());
        scene.sync().await;
        let command = scene.command(pr, MAINTAINER, "/triager merge -f The release is due").await;
        scene.answered(command, reply);
        assert!(!is_merged(&scene, pr));
        assert_eq!(scene.shop().async_merges.len(), usize::from(damage.is_none()));
    }
}

#[tokio::test]
async fn a_layer_of_a_stack_needs_the_checks_of_its_base_and_only_the_lowest_merges() {
    let scene = merging();
    scene.shop().has_naming_rule = true;
    scene.shop().require_by_ruleset("main", &["lint"]);
    let (lower, _) = scene.open(green());
    let (upper, _) = scene.open_as(Pr::new("More").on_top_of(lower), [Job::passed("test")]);
    [lower, upper].into_iter().for_each(|pr| scene.shop().pull_mut(pr).stack_base = Some("main".into()));
    scene.sync().await;
    scene.says(upper, "The required check `lint` has not reported");
    let command = scene.command(upper, MAINTAINER, "/triager merge -f Now").await;
    scene.answered(command, "targets another one");
    scene.command(lower, MAINTAINER, "/triager merge").await;
    scene.cycle(Scope::Running).await;
    assert_eq!([lower, upper].map(|pr| is_merged(&scene, pr)), [true, false]);
}
