//! Each way in which a commit without a real failure must wait.

use serde_json::json;

use crate::model::{Decision, Hold};
use crate::testing::*;

/// A failure that the base shares, which by itself is allowed.
fn inherited(output: &str) -> (Scenario, String) {
    let mut scenario = Scenario::new();
    scenario.main(&[Some(output)]);
    let head = scenario.fail(output);
    (scenario, head)
}

#[track_caller]
fn assert_waits(scenario: &Scenario, hold: Hold) {
    let verdict = scenario.judge().verdict;
    assert_eq!((verdict.decision, verdict.holds), (Decision::Wait, vec![hold]));
}

#[test]
fn an_inherited_test_failure_is_allowed() {
    assert_eq!(inherited(TAX).0.judge().verdict.decision, Decision::Allow);
}

#[test]
fn no_job_yet_or_one_running() {
    let mut scenario = Scenario::green();
    let head = scenario.open(7);
    assert_waits(&scenario, Hold::Running);
    scenario.job(&head, "test", None)["conclusion"].take();
    assert_waits(&scenario, Hold::Running);
}

#[test]
fn a_cancelled_job() {
    let (mut scenario, head) = inherited(TAX);
    scenario.job(&head, "build", None)["conclusion"] = "cancelled".into();
    assert_waits(&scenario, Hold::Undecided);
}

#[test]
fn infrastructure_even_where_the_base_has_it_too() {
    assert_waits(&inherited(DNS).0, Hold::Infra);
}

#[test]
fn a_flake_that_is_only_declared() {
    let mut scenario = Scenario::green();
    let head = scenario.fail(FEED);
    scenario.add(json!({ "type": "action", "kind": "correction", "pr": 7, "sha": head, "at": time(scenario.now + 1), "by": "dev-2", "job": "ci / test", "class": "flaky", "reason": "seen before" }));
    scenario.now += 1;
    assert_waits(&scenario, Hold::Unproven);
}

#[test]
fn a_job_that_died_in_set_up() {
    let (mut scenario, _) = inherited("Error: the licence server turned us down");
    scenario.last("job")["failed_step"] = "Install the toolchain".into();
    assert_waits(&scenario, Hold::NotChecked);
}

#[test]
fn a_test_job_that_did_not_compile() {
    assert_waits(&inherited("src/tax.cpp:9:5: error: 'round_half' was not declared in this scope").0, Hold::NotChecked);
}

#[test]
fn steps_skipped_behind_the_failure() {
    let (mut scenario, _) = inherited(TAX);
    scenario.last("job")["skipped_checks"] = true.into();
    assert_waits(&scenario, Hold::NotChecked);
}

#[test]
fn jobs_skipped_behind_the_failure_but_not_those_that_a_condition_ruled_out() {
    let (mut scenario, head) = inherited(TAX);
    scenario.job(&head, "deploy", None)["conclusion"] = "skipped".into();
    assert_waits(&scenario, Hold::SkippedJobs);
    scenario.last("job")["completed_at"] = time(scenario.now - 700).into();
    assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
}

#[test]
fn a_required_check_that_has_not_reported() {
    let mut scenario = Scenario::green();
    let head = scenario.open(7);
    scenario.job(&head, "test", None);
    scenario
        .add(json!({ "type": "required_checks", "branch": "main", "at": time(START), "checks": ["test", "audit"] }));
    assert_waits(&scenario, Hold::RequiredCheckMissing);
}

#[test]
fn data_that_is_incomplete() {
    let (mut scenario, head) = inherited(TAX);
    let mut unknown_files = scenario.clone();
    scenario.add(json!({ "type": "gap", "sha": head }));
    assert_waits(&scenario, Hold::IncompleteData);
    unknown_files.last("head")["files"].take();
    assert_waits(&unknown_files, Hold::IncompleteData);
}

#[test]
fn any_excuse_on_a_change_to_the_workflows() {
    for file in [".github/actions/setup/action.yml", "triager.toml"] {
        let (mut scenario, _) = inherited(TAX);
        scenario.last("head")["files"] = json!([file]);
        assert_waits(&scenario, Hold::WorkflowEdited);
    }
}

#[test]
fn a_failed_compile_or_an_unknown_error_never_shows_that_the_checks_ran() {
    for output in
        ["src/tax.cpp:9:5: error: 'round_half' was not declared in this scope", "Error: the schema is out of date"]
    {
        let (mut scenario, _) = inherited(output);
        scenario.records.iter_mut().filter(|it| it["type"] == "job").for_each(|job| job["name"] = "build".into());
        assert_waits(&scenario, Hold::NotChecked);
    }
}

#[test]
fn a_waiver_for_the_whole_job_needs_no_checks_but_a_known_issue_does() {
    let mut scenario = Scenario::green();
    scenario.fail("Error: the fixture server refused the handshake");
    let mut known = scenario.clone();
    known.issue(90, "Fixtures", "known issue", "Error pattern: refused the handshake");
    assert_waits(&known, Hold::NotChecked);
    scenario.issue(90, "UNSTABLE ci / test", "unstable", "");
    assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
}

#[test]
fn an_old_excuse_for_a_test_that_the_change_edits() {
    let mut old_breakage = Scenario::new();
    old_breakage.main(&[Some(TAX)]);
    old_breakage.commit("Nothing ran here");
    let mut closed_issue = Scenario::green();
    closed_issue.issue(90, "DISABLED test_rounding (m.TestTax)", "skipped", "")["closed_at"] =
        time(START + 2 * HOUR).into();
    for mut scenario in [old_breakage, closed_issue] {
        scenario.fail(TAX);
        assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
        scenario.last("head")["files"] = json!(["tests/test_tax.py"]);
        assert_waits(&scenario, Hold::TestEdited);
    }
}

#[test]
fn an_issue_that_disables_two_tests_by_one_name_clears_no_merge() {
    let failed_in =
        |package| format!("--- FAIL: TestCart (0.00s)\n    cart_test.go:9: no stock\nFAIL\nFAIL\t{package}\t0.020s\n");
    let holds = |output: &str| {
        let mut scenario = Scenario::green();
        scenario.issue(90, "DISABLED TestCart", "skipped", "");
        scenario.fail(output);
        scenario.judge().verdict.holds
    };
    assert!(!holds(&failed_in("shop/web")).contains(&Hold::AmbiguousWaiver));
    assert!(holds(&(failed_in("shop/web") + &failed_in("shop/kiosk"))).contains(&Hold::AmbiguousWaiver));
}

#[test]
fn a_disabled_test_that_had_recovered_and_keeps_failing_in_a_way_that_its_issue_does_not_quote() {
    let mut scenario = Scenario::green();
    scenario.issue(90, "DISABLED test_reconnect (m.TestFeed)", "skipped", "It fails with an assertion.");
    scenario.now += 20 * 24 * HOUR;
    let head = scenario.fail(FEED);
    assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
    scenario.job(&head, "test", Some(FEED));
    assert_waits(&scenario, Hold::StaleWaiver);
    scenario.last("issue")["body"] = "TimeoutError: no heartbeat after 2.5s".into();
    assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
}

#[test]
fn a_change_that_says_it_mends_the_branch_and_still_has_its_failure() {
    let mut scenario = Scenario::new();
    let commits = scenario.main(&[None, Some(TAX), Some(TAX)]);
    scenario.fail(TAX);
    let reverts = |sha: &str| format!("This reverts commit {sha}.");
    for (title, body, decision) in [
        ("Fix main", String::new(), Decision::Wait),
        ("Unbreak rounding", String::new(), Decision::Wait),
        ("Round half up", "Fixes the broken build.".into(), Decision::Wait),
        ("Revert \"Change 2\"", reverts(&commits[1]), Decision::Wait),
        ("Revert \"Change 2\"", String::new(), Decision::Wait),
        ("Revert \"Change 0\"", reverts(&commits[0]), Decision::Allow),
        ("Fix a typo in the manual", String::new(), Decision::Allow),
    ] {
        (scenario.last("pr")["title"], scenario.last("pr")["body"]) = (title.into(), body.into());
        assert_eq!(scenario.judge().verdict.decision, decision, "{title}");
    }
}

#[test]
fn a_newer_run_erases_only_the_jobs_that_it_ran() {
    let decision = |newer: &[(&str, &str)]| {
        let mut scenario = Scenario::new();
        let base = scenario.commit("Base");
        scenario.job(&base, "test (linux)", None);
        let head = scenario.open(7);
        scenario.job(&head, "test (linux)", Some(CART));
        for (name, conclusion) in newer {
            let job = scenario.job(&head, name, None);
            (job["run"], job["attempt"], job["conclusion"]) = (999_999_999.into(), 1.into(), (*conclusion).into());
        }
        scenario.add(json!({ "type": "run", "id": 1_999_999_999, "sha": head, "workflow": "ci", "conclusion": "skipped", "at": time(scenario.now) }));
        scenario.judge().verdict.decision
    };
    assert_eq!(decision(&[]), Decision::Block);
    assert_eq!(decision(&[("other", "skipped")]), Decision::Block);
    for skipped in ["test (linux)", "test", "test (${{ matrix.os }})"] {
        assert_eq!(decision(&[("label", "success"), (skipped, "skipped")]), Decision::Block, "{skipped}");
    }
    assert_eq!(decision(&[("test (linux)", "success"), ("deploy", "skipped")]), Decision::Allow);
    assert_eq!(decision(&[("test (ubuntu)", "success"), ("tes", "skipped")]), Decision::Allow);
}

#[test]
fn a_status_counts_as_reported_through_its_jobs_until_it_is_posted_again() {
    let mut scenario = Scenario::green();
    let head = scenario.open(7);
    let (then, later) = (time(scenario.now), time(scenario.now + 60));
    scenario.add(json!({ "type": "required_checks", "branch": "main", "at": then, "checks": ["ci/shop"] }));
    scenario.add(json!({
        "type": "job", "id": 901, "sha": head, "source": "buildkite", "name": "unit", "conclusion": "failure",
        "completed_at": then, "reported_as": ["ci/shop"], "log_error": "the log has expired",
    }));
    let verdict = scenario.judge().verdict;
    assert_eq!((verdict.holds, verdict.jobs[0].required), (vec![Hold::Undecided], true));
    assert_eq!(verdict.jobs[0].evidence, [crate::model::Evidence::LogError { cause: "the log has expired".into() }]);

    scenario.now += 120;
    scenario.add(json!({
        "type": "job", "id": 902, "sha": head, "source": "status", "name": "ci/shop", "conclusion": "success",
        "completed_at": later,
    }));
    assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
}

#[test]
fn a_failed_status_gives_way_only_to_imported_jobs_of_the_build_that_it_links_to() {
    for (link, left) in [("https://ci.example.com/12", "drone"), ("https://ci.example.com/1", "status")] {
        let mut scenario = Scenario::green();
        let head = scenario.open(7);
        scenario.add(json!({
            "type": "job", "id": 901, "sha": head, "source": "drone", "name": "unit", "conclusion": "failure",
            "completed_at": time(scenario.now), "reported_as": ["ci/shop"], "url": "https://ci.example.com/12/unit",
        }));
        scenario.add(json!({
            "type": "job", "id": 902, "sha": head, "source": "status", "name": "ci/shop", "conclusion": "failure",
            "completed_at": time(scenario.now + 1), "url": link,
        }));
        let sources: Vec<_> = scenario.judge().verdict.jobs.iter().map(|it| it.job.key.source.clone()).collect();
        assert_eq!(sources, [crate::model::CiSystem::named(left)]);
    }
}

#[test]
fn usual_ci_that_has_not_appeared_for_a_short_while() {
    let mut scenario = Scenario::green();
    for pr in 10..13 {
        let head = scenario.open(pr);
        scenario.job(&head, "test", None);
    }
    let head = scenario.open(7);
    scenario.job(&head, "title", None)["workflow"] = "quick".into();
    assert_waits(&scenario, Hold::UsualCiMissing);
    scenario.main(&[None]);
    assert_eq!(scenario.judge().verdict.decision, Decision::Allow);
}
