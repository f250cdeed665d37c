//! What labelled issues and the config can waive, and what they cannot.

use serde_json::json;

use crate::model::{Notice, Reason};
use crate::testing::*;

fn taught(title: &str, label: &str, body: &str) -> Scenario {
    let mut scenario = Scenario::green();
    scenario.issue(90, title, label, body);
    scenario.fail(FEED);
    scenario
}

#[test]
fn a_disabled_test_is_named_by_its_id_or_by_name_and_class() {
    for (test, reason) in [
        ("tests/test_feed.py::TestFeed::test_reconnect", Reason::DisabledTest),
        ("test_reconnect (test_feed.TestFeed)", Reason::DisabledTest),
        ("test_reconnect (test_feed.TestOther)", Reason::NewFailure),
        ("test_reconnect", Reason::NewFailure),
        ("test_re (test_feed.TestFeed)", Reason::NewFailure),
    ] {
        assert_eq!(taught(&format!("DISABLED {test}"), "skipped", "").reason(), reason, "{test}");
    }
}

#[test]
fn platforms_narrow_a_disabled_test() {
    for (job, covered) in [("test (macos-14)", true), ("test (windows)", false), ("test (machine)", false)] {
        let mut scenario = taught("DISABLED test_reconnect (__main__.TestFeed)", "skipped", "Platforms: mac, rocm");
        scenario.last("job")["name"] = job.into();
        assert_eq!(scenario.reason() == Reason::DisabledTest, covered, "{job}");
    }
}

#[test]
fn an_issue_closed_before_the_base_covers_nothing() {
    let mut scenario = taught("DISABLED test_reconnect (__main__.TestFeed)", "skipped", "");
    scenario.last("issue")["closed_at"] = time(START + 60).into();
    assert_eq!(scenario.reason(), Reason::NewFailure);
}

#[test]
fn a_stranger_s_edit_after_labelling_does_not_count() {
    let mut scenario = taught("UNSTABLE ci / docs", "unstable", "");
    scenario.issue(90, "UNSTABLE ci / test", "unstable", "")["at"] = time(START + 60).into();
    assert_eq!(scenario.reason(), Reason::NewFailure);
    scenario.last("issue")["author_can_write"] = true.into();
    assert_eq!(scenario.reason(), Reason::UnstableJob);
    scenario.issue(90, "UNSTABLE ci / test", "question", "")["at"] = time(START + 120).into();
    assert_eq!(scenario.reason(), Reason::NewFailure);
}

#[test]
fn an_issue_s_pattern_covers_only_what_it_matches() {
    for (label, body, reason) in [
        ("known issue", "Error pattern: `no heartbeat after`", Reason::KnownIssue),
        ("ci: sev", "**Error pattern:** /no (heartbeat|pulse)/\nJob pattern: ci / t*", Reason::Incident),
        ("known issue", "Error pattern: no heartbeat after\nJob pattern: docs", Reason::NewFailure),
        ("known issue", "Error pattern: /.*|anything/", Reason::NewFailure),
        ("known issue", "Error pattern: Error", Reason::NewFailure),
        ("ci: sev", "Everything is down", Reason::NewFailure),
    ] {
        assert_eq!(taught("Feeds", label, body).reason(), reason, "{body}");
    }
}

#[test]
fn merge_blocking_incidents_come_first() {
    let mut scenario = taught("Slow queue", "ci: sev", "");
    scenario.issue(91, "Runners are down", "ci: sev", "")["labels"] = json!(["ci: sev", "Merge Blocking"]);
    let notices = scenario.judge().verdict.notices;
    assert!(matches!(
        notices[..],
        [Notice::Incident { issue: 91, blocks_merges: true, .. }, Notice::Incident { issue: 90, .. }]
    ));
}

#[test]
fn a_configured_waiver_expires_and_covers_one_test() {
    let waiving = |until: &str, output: &str| {
        let waiver = format!(
            "verdicts.waivers = [{{ job = 'test', test = '*test_reconnect', until = {until}, reason = 'why' }}]"
        );
        let mut scenario = Scenario::green().configured(&waiver);
        scenario.fail(output);
        scenario.reason()
    };
    assert_eq!(waiving("2026-03-02", FEED), Reason::Waiver);
    assert_eq!(waiving("'2026-03-01'", FEED), Reason::NewFailure);
    assert_eq!(waiving("2026-03-02", &format!("{FEED}\n{TAX}")), Reason::NewFailure);
}

#[test]
fn a_label_waives_the_job_that_it_names() {
    let mut scenario =
        Scenario::green().configured("verdicts.label_waivers = [{ label = 'breaking', job = 'ci / test' }]");
    scenario.fail(TAX);
    assert_eq!(scenario.reason(), Reason::NewFailure);
    scenario.last("pr")["labels"] = json!(["breaking"]);
    assert_eq!(scenario.reason(), Reason::Waiver);
}
