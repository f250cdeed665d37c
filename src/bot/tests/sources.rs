//! A source that is refused is missing, not empty.

use serde_json::json;

use super::{APP, MAINTAINER, Scene, failing};
use crate::bot::Scope;
use crate::config::{CheckMode, OptionalSource};
use crate::model::Source;
use triager_sandbox::{Check, Damage, FINE_GRAINED_TOKEN, Job, PERSONAL_TOKEN, WORKFLOW_TOKEN};

fn gating() -> Scene {
    Scene::with(APP, |config| config.check.mode = CheckMode::Gating)
}

#[tokio::test]
async fn a_refused_source_gives_wait_and_names_the_permission_until_it_is_granted() {
    for (path, damage, permission) in [
        ("check-suites", Damage::Refused, "Checks: read"),
        ("check-suites", Damage::NotFound, "Checks: read"),
        ("statuses", Damage::Refused, "Commit statuses: read"),
        ("statuses", Damage::NotFound, "Commit statuses: read"),
        ("rules/branches", Damage::Refused, "Metadata: read"),
        ("shop/branches", Damage::Refused, "Contents: read"),
        ("issues?", Damage::Refused, "Issues: read"),
        ("actions/runs", Damage::Refused, "Actions: read"),
    ] {
        let scene = gating();
        let (pr, _) = scene.open([Job::passed("test")]);
        scene.github.world().faults.damage(path, damage);
        scene.sync().await;
        assert_eq!(scene.verdict(pr)["decision"], "wait", "{path}");
        assert_ne!(scene.check(pr).unwrap(), "success", "{path}");
        scene.says(pr, permission);
        scene.github.world().faults.damaged.clear();
        scene.wait(900);
        scene.sync().await;
        assert_eq!(scene.check(pr).unwrap(), "success", "{path}");
    }
}

#[tokio::test]
async fn a_token_that_can_never_read_checks_needs_the_config_to_say_so() {
    let mut scene = Scene::with(FINE_GRAINED_TOKEN, |config| config.commands.merge = true);
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.sync().await;
    scene.says(pr, "list `check_runs` in `github.unused_sources`");
    scene.traffic();
    let merge = scene.command(pr, MAINTAINER, "/triager merge").await;
    scene.answered(merge, "some data is missing");
    assert_eq!(scene.traffic().count("check-"), 0, "a refused feature is left alone for a while");

    scene.settings.config.github.unused_sources = vec![OptionalSource(Source::CheckRuns)];
    scene.restart();
    scene.sync().await;
    assert_eq!((scene.verdict(pr)["decision"].as_str(), scene.traffic().count("check-")), (Some("allow"), 0));
}

#[tokio::test]
async fn a_server_without_rulesets_and_a_repository_without_issues_lack_nothing() {
    let scene = Scene::new();
    let (pr, _) = scene.open([Job::passed("test")]);
    scene.github.world().faults.damage("rules/branches", Damage::NotFound);
    scene.shop().has_issues = false;
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["decision"], "allow");
}

#[tokio::test]
async fn a_base_that_could_not_be_read_lets_no_older_commit_excuse_a_failure() {
    let scene = gating();
    scene.land([failing("test_total")]);
    scene.land([failing("test_total")]);
    let (_, mended) = scene.land([Job::passed("test")]);
    let (pr, _) = scene.open([failing("test_total")]);
    scene.github.world().faults.damage(&format!("runs/{mended}/jobs"), Damage::ItemMissing);
    scene.sync().await;
    assert_eq!(scene.verdict(pr)["gaps"], json!([{ "source": "baseline", "cause": "unavailable" }]));
    assert_ne!(scene.check(pr).unwrap(), "success");
    scene.github.world().faults.damaged.clear();
    scene.sync().await;
    assert_eq!(scene.check(pr).unwrap(), "failure");
}

#[tokio::test]
async fn another_apps_check_with_our_name_is_a_job() {
    for token in [APP, WORKFLOW_TOKEN, PERSONAL_TOKEN] {
        let scene = Scene::with(token, |config| config.check.mode = CheckMode::Gating);
        let (pr, _) = scene.open([Job::passed("test")]);
        let sha = scene.shop().head(pr);
        let theirs = scene.shop().check(&sha, Check::failed("auditor", "triager", "Found a key", ""));
        scene.sync().await;
        scene.sync().await;
        let verdict = scene.verdict(pr);
        assert_eq!((&verdict["decision"], verdict["jobs"].as_array().unwrap().len()), (&json!("wait"), 1));
        assert_eq!(scene.shop().checks[&theirs].conclusion.as_deref(), Some("failure"));
    }
}

#[tokio::test]
async fn the_gating_check_is_withdrawn_though_the_comment_cannot_be_written() {
    let scene = gating();
    let (pr, run) = scene.open([Job::passed("test")]);
    scene.sync().await;
    assert_eq!(scene.check(pr).unwrap(), "success");
    scene.shop().rerun(run, [failing("test_total")]);
    scene.github.world().faults.fail("/issues/comments/");
    assert_eq!(scene.attempt(Scope::Everything).await.unserved, 1);
    assert_eq!(scene.check(pr).unwrap(), "action_required");
    scene.github.world().faults.failing.clear();
    scene.sync().await;
    scene.says(pr, "1 failure is undecided");
}

#[tokio::test]
async fn the_gating_check_is_withdrawn_when_news_cannot_be_read_and_there_is_no_comment() {
    let scene =
        Scene::with(APP, |config| (config.check.mode, config.comment.only_on_failure) = (CheckMode::Gating, true));
    let (pr, run) = scene.open([Job::passed("test")]);
    scene.sync().await;
    scene.shop().rerun(run, [failing("test_total")]);
    scene.github.world().faults.fail("/jobs");
    scene.attempt(Scope::Everything).await;
    assert_eq!(scene.check(pr).unwrap(), "action_required");
}
