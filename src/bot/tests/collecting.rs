//! GitHub's traps, other CI systems, and news from elsewhere that changes a verdict.

use super::{Scene, failing};
use crate::bot::Scope;
use triager_sandbox::{Check, Job, PERSONAL_TOKEN, Pr, Workflow};

const YOURS: &str = "1 failure is yours";
const NOT_YOURS: &str = "1 failure is not yours";

#[tokio::test]
async fn a_forks_branch_called_main_is_not_the_base() {
    let scene = Scene::new();
    let (fork, _) = scene.open_as(Pr::new("From afar").by("dev-2").fork(), [failing("test_total")]);
    let (own, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.says(fork, YOURS);
    scene.says(own, YOURS);
}

#[tokio::test]
async fn a_job_copied_into_a_re_run_is_one_execution_with_its_log_fetched_once() {
    let scene = Scene::new();
    let (pr, run) = scene.open([failing("test_total"), Job::runner_shut_down("lint")]);
    scene.sync().await;
    scene.shop().rerun(run, [Job::passed("lint")]);
    scene.sync().await;
    scene.says(pr, "❌ 1 failure is yours\n");
    scene.says(pr, "test_total");
    let sha = scene.shop().head(pr).parse().unwrap();
    assert_eq!(scene.store.jobs().on(scene.id(), &sha).unwrap().len(), 3);
    // Storage refuses a request that carries the token.
    assert_eq!(scene.traffic().downloads, 2);
}

#[tokio::test]
async fn each_ending_is_read_for_what_it_is() {
    let scene = Scene::new();
    let cases = [
        (vec![Job::timed_out("test")], "ran out of time"),
        (vec![Job::step_timed_out("test")], "timed out after 20 minutes"),
        (vec![Job::failed_in_setup("test", "##[error]No space left on device")], NOT_YOURS),
        (vec![failing("test_total").raw_log(b"\xff\0\xfe")], "1 failure"),
        (vec![Job::cancelled("test")], "1 job cancelled"),
        (vec![Job::no_runner("test")], NOT_YOURS),
        (vec![Job::runner_lost("test")], NOT_YOURS),
        (vec![failing("test_total"), Job::fail_fast("lint")], YOURS),
        (vec![failing("test_total").expired_log()], "no log to read"),
        (vec![failing("test_total").missing_log()], "no log to read"),
        (vec![], "⏳"),
    ];
    let pulls = cases.map(|(jobs, text)| (scene.open(jobs).0, text));
    scene.sync().await;
    pulls.iter().for_each(|(pr, text)| scene.says(*pr, text));
}

#[tokio::test]
async fn runs_without_jobs_are_reported_and_nothing_is_green_before_ci() {
    let scene = Scene::new();
    let pulls = [Pr::new("Idle"), Pr::new("New here").fork(), Pr::new("Edit CI").files(&[".github/workflows/ci.yml"])];
    let [idle, fork, broken] = pulls.map(|pr| scene.shop().open(pr));
    let [fork_head, broken_head] = [fork, broken].map(|pr| scene.shop().head(pr));
    let unapproved = scene.shop().needs_approval("ci", &fork_head);
    scene.shop().startup_failure("ci", &broken_head);
    scene.sync().await;
    scene.says(idle, "No CI job has run yet");
    scene.says(fork, "waiting for approval");
    scene.says(broken, "The workflow could not start");
    scene.shop().rerun(unapproved, [Job::passed("test")]);
    scene.sync().await;
    scene.says(fork, "The only job passed");
}

#[tokio::test]
async fn a_run_of_many_jobs_is_read_whole() {
    let scene = Scene::new();
    let (pr, _) = scene.open((0..160).map(|shard| Job::passed(&format!("test ({shard})"))));
    scene.github.world().faults.fail("per_page=75");
    scene.sync().await;
    scene.says(pr, "All 160 jobs passed");
}

#[tokio::test]
async fn the_tested_base_is_believed_only_if_it_is_on_the_target() {
    let scene = Scene::new();
    let green = scene.shop().tip("main");
    scene.land([failing("test_total")]);
    let (red, _) = scene.land([failing("test_total")]);
    let (honest, _) = scene.open_as(Pr::new("Old branch").branched_at(&green), [failing("test_total")]);
    scene.land([Job::passed("test")]);
    let elsewhere = scene.shop().commit("scratch", "Break it");
    scene.shop().run(&elsewhere, [failing("test_total")]);
    let [off_target, printed] = ["One", "Two"].map(|title| scene.shop().open(title));
    let head = scene.shop().head(off_target);
    scene.shop().run_workflow(Workflow::new("ci").tested_on(&elsewhere), &head, [failing("test_total")]);
    let (head, job) = (scene.shop().head(printed), failing("test_total"));
    let output = format!("HEAD is now at 1234567 Merge {head} into {red}\n{}", job.output);
    scene.shop().run_workflow(Workflow::new("ci").checks_out_head(), &head, [job.output(&output)]);
    scene.sync().await;
    scene.says(honest, NOT_YOURS);
    scene.says(off_target, YOURS);
    scene.says(printed, YOURS);
}

#[tokio::test]
async fn a_late_log_is_fetched_later() {
    let scene = Scene::new();
    let (pr, _) = scene.open([failing("test_total").late_log(600)]);
    scene.sync().await;
    scene.says(pr, "1 failure is undecided");
    scene.wait(900);
    scene.sync().await;
    scene.says(pr, "test_total");
}

#[tokio::test]
async fn other_ci_systems_are_jobs() {
    let scene = Scene::new();
    let (pr, _) = scene.open([Job::passed("test")]);
    let sha = scene.shop().head(pr);
    let check = Check::failed("builder", "compile", "Build failed", "").annotation("src/cart.c", 3, "expected ';'");
    scene.shop().check(&sha, check);
    scene.shop().status(&sha, "docs", "pending", "Building");
    scene.sync().await;
    scene.says(pr, "expected ';'");
    scene.says(pr, "1 job running");
    scene.shop().status(&sha, "docs", "success", "Built");
    let again = scene.shop().check(&sha, Check::running("builder", "compile"));
    scene.cycle(Scope::Running).await;
    scene.says(pr, "No failures so far, 1 job running");
    scene.shop().finish_check(again, "success");
    scene.cycle(Scope::Running).await;
    scene.says(pr, "All 3 jobs passed");
}

#[tokio::test]
async fn a_junit_artifact_names_the_failures_that_the_log_does_not() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.poll.junit_artifacts = vec!["junit-*".to_owned().into()]);
    let xml = r#"<testsuite><testcase classname="Cart" name="addsTax"><failure message="3 is not 4"/></testcase></testsuite>"#;
    let (pr, _) = scene.open([Job::failed("test", "See the report").artifact("junit-test", &[("cart.xml", xml)])]);
    let (unzipped, _) = scene.open([Job::failed("test", "See the report").artifact("junit-test.xml", &[])]);
    scene.shop().artifacts.values_mut().max_by_key(|it| it.id).unwrap().zip = xml.as_bytes().into();
    scene.sync().await;
    [pr, unzipped].into_iter().for_each(|pr| scene.says(pr, "addsTax"));
}

#[tokio::test]
async fn a_verdict_changes_when_the_bases_jobs_finish() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.poll.rechecks = 0);
    let (_, base_run) = scene.land([Job::running("test")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.sync().await;
    scene.does_not_say(pr, NOT_YOURS);
    scene.shop().finish(base_run, failing("test_total"));
    scene.sync().await;
    scene.says(pr, NOT_YOURS);
}

#[tokio::test]
async fn an_issue_counts_from_its_label_and_a_strangers_later_edit_does_not() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.poll.rechecks = 0);
    let (red, _) = scene.open([failing("test_total"), Job::passed("lint")]);
    let (other, _) = scene.open([Job { name: "lint".into(), ..failing("test_tax") }]);
    let issue = scene.shop().issue("UNSTABLE ci / test", "", &[]);
    scene.shop().edit(issue, |issue| issue.author = "stranger".into());
    scene.sync().await;
    scene.says(red, YOURS);
    scene.shop().label(issue, "unstable");
    scene.sync().await;
    scene.says(red, "marked unstable");
    scene.shop().edit(issue, |issue| issue.title = "UNSTABLE ci / lint".into());
    scene.sync().await;
    scene.says(other, YOURS);
    scene.shop().unlabel(issue, "unstable");
    scene.sync().await;
    scene.says(red, YOURS);
}

#[tokio::test]
async fn an_incident_shows_on_green_pull_requests_while_it_is_open() {
    let scene = Scene::with(PERSONAL_TOKEN, |config| config.poll.rechecks = 0);
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.sync().await;
    let incident = scene.shop().issue("Runners are down", "", &["ci: sev"]);
    scene.sync().await;
    scene.says(pr, "Runners are down");
    scene.shop().close(incident);
    scene.sync().await;
    scene.does_not_say(pr, "Runners are down");
    let deleted = scene.shop().issue("Opened by mistake", "", &["ci: sev"]);
    scene.sync().await;
    scene.says(pr, "Opened by mistake");
    scene.shop().issues.remove(&deleted);
    scene.sync().await;
    scene.does_not_say(pr, "Opened by mistake");
}

#[tokio::test]
async fn an_error_that_a_passing_run_prints_too_excuses_nothing() {
    let (scene, noise) = (Scene::new(), "Error: the cache is cold");
    scene.land([Job::passed("test").output(noise)]);
    scene.land([Job::failed("test", &format!("{noise}\nThe kettle is empty"))]);
    let (pr, _) = scene.open([Job::failed("test", &format!("{noise}\nThe ledger is open"))]);
    scene.sync().await;
    let job = &scene.verdict(pr)["jobs"][0];
    assert_eq!(job["failures"][0]["text"], "The ledger is open");
    assert_ne!(job["class"], "broken_base");
    let downloads = scene.traffic().downloads;
    scene.sync().await;
    assert_eq!((downloads, scene.traffic().downloads), (4, 0));
}
