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
    scenario.add(json!({ "type": "action", "kind": "correction", "pr": 7, "sha": head, "at": time(scenario.now), "by": "dev-2", "job": "ci / test", "class": "flaky", "reason": "seen before" }));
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
    let (mut scenario, _) = inherited(TAX);
    scenario.last("head")["files"] = json!([".github/actions/setup/action.yml"]);
    assert_waits(&scenario, Hold::WorkflowEdited);
}
