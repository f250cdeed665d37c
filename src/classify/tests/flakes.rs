//! What counts as proof of flakiness, and what is an outage instead.

use serde_json::json;

use crate::model::{Decision, Hold, Reason};
use crate::testing::*;

/// Other people's pull requests on which `FEED` failed, and then passed on a re-run or on a new diff.
fn seen_on_pulls(reruns: u32, mended: u32) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.main(&[None; 12]);
    for pr in 10..10 + reruns + mended {
        scenario.now += 5 * HOUR;
        let head = scenario.open(pr);
        scenario.job(&head, "test", Some(FEED));
        let next = if pr < 10 + reruns { head } else { scenario.push(pr) };
        scenario.job(&next, "test", None);
    }
    scenario
}

fn reason_after(mut scenario: Scenario) -> Reason {
    scenario.fail(FEED);
    scenario.reason()
}

#[test]
fn the_count_is_shown() {
    let mut scenario = Scenario::with_a_flake();
    scenario.fail(FEED);
    let rate = json!({ "kind": "flake_rate", "failures": 4, "runs": 40, "changes": 4, "branch": "main" });
    assert_eq!(as_json(&scenario.judge())["jobs"][0]["evidence"][0], rate);
}

#[test]
fn it_takes_two_independent_changes() {
    assert_eq!(reason_after(seen_on_pulls(1, 0)), Reason::NewFailure);
    assert_eq!(reason_after(seen_on_pulls(2, 0)), Reason::ProvenFlaky);
}

#[test]
fn a_pull_request_and_its_landing_vote_once() {
    let mut scenario = seen_on_pulls(1, 0);
    let landed = scenario.commit("Topic 10 (#10)");
    scenario.job(&landed, "test", Some(FEED));
    scenario.job(&landed, "test", None);
    assert_eq!(reason_after(scenario), Reason::NewFailure);
}

#[test]
fn the_author_s_open_work_does_not_vote() {
    let mut scenario = seen_on_pulls(2, 0);
    scenario.last("pr")["author"] = "dev-7".into();
    assert_eq!(reason_after(scenario.clone()), Reason::NewFailure);
    scenario.last("pr")["closed_at"] = time(scenario.now).into();
    assert_eq!(reason_after(scenario), Reason::ProvenFlaky);
}

#[test]
fn a_failure_that_authors_usually_mend_is_no_flake() {
    assert_eq!(reason_after(seen_on_pulls(4, 1)), Reason::ProvenFlaky);
    assert_eq!(reason_after(seen_on_pulls(2, 3)), Reason::NewFailure);
}

#[test]
fn tests_scattered_between_passes_are_flaky_but_lints_are_not() {
    for (output, reason) in
        [(FEED, Reason::ProvenFlaky), ("shop/tax.py:3:1: F401 'os' imported but unused", Reason::NewFailure)]
    {
        let mut scenario = Scenario::new();
        scenario.main(&[None, Some(output), None, None, None, Some(output), None, None]);
        scenario.fail(output);
        assert_eq!(scenario.reason(), reason);
    }
}

#[test]
fn proof_grows_stale() {
    let mut scenario = Scenario::with_a_flake();
    scenario.now += 31 * 24 * HOUR;
    assert_eq!(reason_after(scenario), Reason::NewFailure);
}

#[test]
fn a_flake_may_repeat_only_as_often_as_its_rate_allows() {
    let mut scenario = Scenario::with_a_flake();
    let head = scenario.fail(FEED);
    scenario.job(&head, "test", Some(FEED));
    assert_eq!(scenario.reason(), Reason::ProvenFlaky);
    let pushed = scenario.push(7);
    scenario.job(&pushed, "test", Some(FEED));
    assert_eq!(scenario.reason(), Reason::Repeats);
}

#[test]
fn a_change_that_claims_to_fix_the_test_gets_no_excuse() {
    let mut scenario = Scenario::with_a_flake();
    scenario.fail(FEED);
    scenario.last("pr")["title"] = "Fix flaky test_reconnect_twice".into();
    assert_eq!(scenario.reason(), Reason::ProvenFlaky);
    scenario.last("pr")["title"] = "Fix flaky test_reconnect".into();
    assert_eq!(scenario.reason(), Reason::ClaimsFix);
}

/// Main and three authors meet `FEED` within minutes, and pass on a re-run.
fn struck_at_once() -> (Scenario, Option<String>) {
    let mut scenario = Scenario::new();
    scenario.main(&[None; 20]);
    let green = scenario.tip.clone();
    let heads = [10, 11, 12].map(|pr| scenario.open(pr));
    for sha in heads.into_iter().chain([scenario.commit("Change")]) {
        scenario.job(&sha, "test", Some(FEED));
        scenario.job(&sha, "test", None);
    }
    (scenario, green)
}

#[test]
fn an_outage_is_excused_while_it_lasts_and_proves_no_flake_afterwards() {
    let (mut during, green) = struck_at_once();
    let mut after = during.clone();
    during.tip = green;
    during.fail(FEED);
    let verdict = during.judge().verdict;
    assert_eq!(
        (verdict.jobs[0].reason, verdict.decision, verdict.holds),
        (Some(Reason::Outage), Decision::Wait, vec![Hold::Infra])
    );
    after.now += 48 * HOUR;
    assert_eq!(reason_after(after), Reason::NewFailure);
}

#[test]
fn authors_who_inherit_a_broken_commit_are_no_outage() {
    let mut scenario = Scenario::green();
    let green = scenario.tip.clone();
    scenario.main(&[Some(TAX)]);
    for pr in 10..14 {
        scenario.now -= HOUR - 60;
        let head = scenario.open(pr);
        scenario.job(&head, "test", Some(TAX));
    }
    scenario.tip = green;
    scenario.fail(TAX);
    assert_eq!(scenario.reason(), Reason::NewFailure);
}
