//! Where GitHub does not behave as one would expect.

use super::{AUTHOR, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use triager_sandbox::{Effect, Job, PERSONAL_TOKEN, Workflow};

#[tokio::test]
async fn a_base_under_a_thousand_other_runs_is_still_found() {
    let scene = Scene::new();
    let (tip, _) = scene.land([failing("test_total")]);
    for _ in 0..1_100 {
        scene.shop().run_workflow(Workflow::new("greet").event("issue_comment"), &tip, [Job::passed("hello")]);
    }
    for _ in 0..30 {
        scene.shop().run_workflow(Workflow::new("stale").event("schedule"), &tip, [Job::passed("close")]);
    }
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["jobs"][0]["class"], "broken_base");
    assert_eq!((scene.verdict(pr)["decision"].as_str(), scene.traffic().count("/jobs?")), (Some("allow"), 13));
}

#[tokio::test]
async fn a_listed_run_of_another_commit_is_left_out() {
    let scene = Scene::new();
    let (_, elsewhere) = scene.open([failing("test_total")]);
    let (pr, _) = scene.open([Job::passed("test")]);
    let head = scene.shop().head(pr);
    scene.shop().commit_mut(&head).runs.push(elsewhere);
    scene.sync().await;
    scene.says(pr, "The only job passed");
}

#[tokio::test]
async fn a_renamed_workflow_keeps_its_history_and_its_corrections() {
    let scene = Scene::new();
    let (marked, _) = scene.open([failing("test_tax")]);
    scene.land([failing("test_total")]);
    scene.sync().await;
    scene.command(marked, MAINTAINER, "/triager mark test infra The disk was full").await;
    let pr = scene.shop().open("Change the cart");
    let head = scene.shop().head(pr);
    scene.shop().run_workflow(Workflow::new("Tests").file("ci"), &head, [failing("test_total")]);
    scene.sync().await;
    let job = &scene.verdict(pr)["jobs"][0];
    assert_eq!((job["workflow"].as_str(), job["class"].as_str()), (Some("Tests"), Some("broken_base")));
    assert_eq!(scene.verdict(marked)["jobs"][0]["reason"], "marked_infra");
}

#[tokio::test]
async fn two_workflows_of_one_name_do_not_hide_each_other() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total")]);
    let head = scene.shop().head(pr);
    scene.shop().run_workflow(Workflow::new("ci").file("docs"), &head, [Job::passed("test")]);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["jobs"].as_array().unwrap().len(), 1);
    assert_ne!(scene.verdict(pr)["decision"], "allow");
}

#[tokio::test]
async fn a_dispatched_run_is_no_baseline_and_erases_no_failure() {
    let scene = Scene::new();
    let (tip, dispatched) = (scene.shop().tip("main"), || Workflow::new("ci").event("workflow_dispatch"));
    scene.shop().run_workflow(dispatched(), &tip, [failing("test_total")]);
    let (pr, _) = scene.open([failing("test_total")]);
    let head = scene.shop().head(pr);
    scene.shop().run_workflow(dispatched(), &head, [Job::passed("test")]);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["decision"], "block");
}

#[tokio::test]
async fn one_refused_re_run_does_not_abandon_the_others() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.retry.auto = true);
    let pr = scene.shop().open("Change the cart");
    let head = scene.shop().head(pr);
    scene.shop().run_workflow(Workflow::new("CodeQL").event("dynamic"), &head, [Job::runner_lost("analyze")]);
    scene.sync().await;
    assert_eq!(scene.traffic().count("rerun"), 0, "it is not re-run unasked");
    let run = scene.shop().ci(pr, [failing("test_total")]);
    let retry = scene.command(pr, AUTHOR, "/triager retry").await;
    assert!(matches!(scene.effects()[..], [Effect::Rerun { run: rerun, .. }] if rerun == run));
    scene.answered(retry, "cannot be retried");
}

#[tokio::test]
async fn a_job_left_queued_in_an_ended_run_is_not_pending() {
    let scene = Scene::new();
    let (pr, run) = scene.open([Job::passed("lint"), Job::queued("test")]);
    scene.sync().await;
    scene.shop().end_run(run, "cancelled");
    scene.cycle(Scope::Running).await;
    assert_eq!(
        (&scene.verdict(pr)["status"], &scene.verdict(pr)["jobs"][0]["state"]),
        (&"undecided".into(), &"cancelled".into())
    );
    // The list of jobs may merely have lagged.
    let id = scene.shop().job_id(run, "test");
    scene.shop().job_mut(id).job = Job::passed("test");
    scene.sync().await;
    scene.says(pr, "All 2 jobs passed");
}

#[tokio::test]
async fn a_diff_that_takes_too_long_leaves_the_files_unknown() {
    let scene = Scene::new();
    let (green, _) = scene.open([Job::passed("test")]);
    let (own, _) = scene.open([failing("test_tax")]);
    scene.land([failing("test_total")]);
    let (inherited, _) = scene.open([failing("test_total")]);
    scene.shop().slow_diffs = true;
    scene.sync().await;
    let outcome = |pr| ["status", "decision"].map(|field| scene.verdict(pr)[field].as_str().unwrap().to_owned());
    assert_eq!([green, own, inherited].map(outcome), [["passed", "allow"], ["real", "block"], ["unrelated", "wait"]]);
}
