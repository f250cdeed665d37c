//! Counting jobs, choosing the baseline, and following relands.

use serde_json::json;

use crate::model::{Class, Evidence, Notice, Reason, State, Status};
use crate::testing::*;

#[test]
fn a_breakage_is_followed_to_its_start_and_its_fix() {
    let mut scenario = Scenario::new();
    let commits = scenario.main(&[None, Some(TAX), Some(TAX)]);
    scenario.commit("Nothing ran here");
    scenario.fail(TAX);
    let later = scenario.main(&[Some(TAX), None, None]);
    let evidence = &as_json(&scenario.judge())["jobs"][0]["evidence"];
    assert_eq!((&evidence[0]["sha"], &evidence[0]["distance"]), (&json!(commits[2]), &json!(1)));
    assert_eq!(evidence[1], json!({ "kind": "broken_since", "sha": commits[1] }));
    assert_eq!(evidence[2], json!({ "kind": "fixed_by", "sha": later[1] }));
}

#[test]
fn a_baseline_too_far_back_is_none() {
    let mut scenario = Scenario::new().configured("verdicts.max_base_distance = 1");
    scenario.main(&[Some(TAX)]);
    scenario.commit("One");
    scenario.commit("Two");
    scenario.fail(CART);
    assert_eq!(scenario.reason(), Reason::NoBaseline);
}

#[test]
fn a_base_that_lost_the_network_says_nothing() {
    let mut scenario = Scenario::new();
    scenario.main(&[Some(TAX), Some(DNS)]);
    scenario.fail(TAX);
    assert_eq!(scenario.reason(), Reason::FailsOnBase);
}

#[test]
fn a_base_without_a_log_decides_nothing() {
    let mut scenario = Scenario::new();
    scenario.main(&[None, Some(TAX)]);
    scenario.last("job")["log_text"].take();
    scenario.fail(TAX);
    assert_eq!(scenario.reason(), Reason::BaselineUnreadable);
}

#[test]
fn no_comparison_excuses_an_incomplete_set_or_a_time_out() {
    let mut scenario = Scenario::new();
    scenario.main(&[Some(TAX)]);
    let mut timed_out = scenario.clone();
    scenario.fail(&format!("{TAX}\n==== 3 failed, 20 passed in 1.00s ===="));
    assert_eq!(scenario.reason(), Reason::Incomplete);
    timed_out.fail(TAX);
    timed_out.last("job")["conclusion"] = "timed_out".into();
    assert_eq!(timed_out.reason(), Reason::TimedOut);
}

#[test]
fn a_failure_on_another_platform_excuses_nothing() {
    for (theirs, ours) in [("test (linux)", "test (macos)"), ("test (18)", "test (20)"), ("test (3.11)", "test (3.12)")]
    {
        let mut scenario = Scenario::new();
        let base = scenario.commit("Base");
        scenario.job(&base, theirs, Some(TAX));
        scenario.job(&base, ours, None);
        let head = scenario.open(7);
        scenario.job(&head, ours, Some(TAX));
        assert_eq!(scenario.reason(), Reason::SeenElsewhere, "{ours}");
    }
}

#[test]
fn only_names_on_the_base_make_shards_and_legs_that_ran_one_test_are_none() {
    let reasons = |legs: [&str; 2], stranger: usize, own: [Option<&str>; 2]| {
        let mut scenario = Scenario::new();
        let (base, theirs) = (scenario.commit("Base"), scenario.open(10));
        (1..=stranger).for_each(|leg| _ = scenario.job(&theirs, &format!("test ({leg})"), None));
        legs.iter().zip([Some(TAX), None]).for_each(|(leg, result)| _ = scenario.job(&base, leg, result));
        let head = scenario.open(7);
        legs.iter().zip(own).for_each(|(leg, result)| _ = scenario.job(&head, leg, result));
        scenario.judge().verdict.jobs.iter().map(|job| job.reason.unwrap().class()).collect::<Vec<_>>()
    };
    assert_eq!(reasons(["test (1)", "test (2)"], 0, [None, Some(TAX)]), [Class::BrokenBase]);
    assert!(!reasons(["test (8)", "test (11)"], 11, [None, Some(TAX)])[0].is_excused());
    assert!(!reasons(["test (1)", "test (2)"], 0, [Some(TAX), Some(TAX)])[0].is_excused());
}

#[test]
fn another_system_s_summary_is_no_evidence() {
    let mut scenario = Scenario::new();
    scenario.main(&[Some("Error: the pipeline was rejected")]);
    scenario.fail("Error: the pipeline was rejected");
    assert_eq!(scenario.reason(), Reason::FailsOnBase);
    scenario.records.iter_mut().filter(|it| it["type"] == "job").for_each(|job| job["log_is_summary"] = true.into());
    assert_eq!(scenario.reason(), Reason::NoCause);
}

#[test]
fn namesakes_in_one_run_stay_apart() {
    let mut scenario = Scenario::green();
    let head = scenario.fail(CART);
    scenario.job(&head, "test", None)["attempt"] = 1.into();
    assert_eq!(scenario.judge().verdict.status, Status::Real);
    scenario.job(&head, "test", None)["attempt"] = 2.into();
    let verdict = scenario.judge().verdict;
    assert_eq!((verdict.status, verdict.passed), (Status::Passed, 2));
}

#[test]
fn a_green_run_of_another_event_hides_nothing() {
    let mut scenario = Scenario::green();
    let head = scenario.fail(CART);
    scenario.last("job")["event"] = "pull_request".into();
    let pushed = scenario.job(&head, "test", None);
    (pushed["event"], pushed["run"], pushed["attempt"]) = ("push".into(), 99_999_999.into(), 1.into());
    assert_eq!(scenario.judge().verdict.status, Status::Real);
}

#[test]
fn a_gate_with_a_cause_of_its_own_is_judged_on_it() {
    let gate = |output: &str| {
        let mut scenario = Scenario::green();
        let head = scenario.fail(DNS);
        let started = time(scenario.now + 1);
        scenario.job(&head, "all checks passed", Some(output))["started_at"] = started.into();
        scenario.judge().verdict.jobs.into_iter().find(|it| it.job.key.name != "test").unwrap()
    };
    let following = gate("One or more required jobs did not succeed.");
    assert_eq!((following.class, following.caused_by.len()), (Some(Class::Infra), 1));
    let own = gate(CART);
    assert_eq!((own.class, own.caused_by.len()), (Some(Class::Unknown), 0));
}

#[test]
fn a_quick_job_that_does_work_of_its_own_is_no_gate() {
    let mut scenario = Scenario::green();
    let head = scenario.fail(DNS);
    let started = time(scenario.now + 1);
    scenario.job(&head, "build all", Some(""))["started_at"] = started.into();
    assert_eq!(scenario.reason(), Reason::NoCause);
}

#[test]
fn a_listed_gate_needs_no_telling_name() {
    let mut scenario = Scenario::green().configured("verdicts.gates = ['ci / sentry']");
    let head = scenario.fail(DNS);
    scenario.job(&head, "sentry", Some(""));
    assert_eq!(scenario.judge().verdict.status, Status::Unrelated);
}

#[test]
fn a_network_error_that_recurs_in_an_edited_dependency_file_is_the_change_s() {
    let mut scenario = Scenario::green();
    let head = scenario.fail(DNS);
    scenario.last("head")["files"] = json!(["backend/requirements.txt"]);
    assert_eq!(scenario.reason(), Reason::InfraRule);
    scenario.job(&head, "test", Some(DNS));
    assert_eq!(scenario.reason(), Reason::EditedSetup);
    scenario.last("head")["files"] = json!(["docs/index.md"]);
    assert_eq!(scenario.reason(), Reason::InfraRule);
}

fn reverted(landing: &str, revert: impl Fn(&str) -> String) -> Scenario {
    let mut scenario = Scenario::green().configured("comment.opt_in_hint = 'Add the label ci-all.'");
    let landed = scenario.commit(landing);
    scenario.job(&landed, "test", Some(TAX));
    let revert = scenario.commit(&revert(&landed));
    scenario.job(&revert, "test", None);
    scenario
}

#[test]
fn what_a_change_broke_counts_against_its_reland() {
    let by_sha = |sha: &str| format!("Undo it\n\nThis reverts commit {}.", &sha[..9]);
    let scenarios = [
        (reverted("Cache rates (#5)", by_sha), "[reland] Cache rates", ""),
        (reverted("Merge pull request #5 from dev/cache\n\nCache rates", by_sha), "Try again", "Reland of #5"),
        (
            reverted("Cache rates\n\nDifferential Revision: D123", |_| "Revert D123: Cache".into()),
            "Again",
            "Differential Revision: D123",
        ),
        (reverted("Cache rates", |_| "Back out \"Cache rates\"".into()), "Reapply \"Cache rates\"", ""),
    ];
    for (mut scenario, title, body) in scenarios {
        scenario.fail(TAX);
        (scenario.last("pr")["title"], scenario.last("pr")["body"]) = (title.into(), body.into());
        let verdict = scenario.judge().verdict.jobs.remove(0);
        assert_eq!(verdict.reason, Some(Reason::BrokeBefore), "{title}");
        assert!(verdict.evidence.contains(&Evidence::RevertedBy { sha: scenario.tip.unwrap().parse().unwrap() }));
    }
}

#[test]
fn a_landing_from_another_repository_is_not_this_pull_request_s() {
    let landing = "Sync (#7)\n\nPull Request resolved: https://github.com/other/repo/pull/7";
    let mut scenario = reverted(landing, |sha| format!("Revert\n\nThis reverts commit {sha}."));
    scenario.fail(TAX);
    assert_eq!(scenario.reason(), Reason::NewFailure);
}

#[test]
fn a_reland_that_has_not_run_what_it_broke_is_told_so() {
    let mut scenario = reverted("Cache rates (#7)", |sha| format!("Revert\n\nThis reverts commit {sha}."));
    let head = scenario.open(7);
    scenario.job(&head, "build", None);
    let judgement = scenario.judge();
    assert!(matches!(&judgement.verdict.notices[..], [Notice::RelandUntested { name, .. }] if name == "ci / test"));
    assert!(
        crate::report::comment(&judgement, &scenario.settings.config).unwrap().body.contains("Add the label ci-all.")
    );
    scenario.job(&head, "test", None);
    assert_eq!(scenario.judge().verdict.notices, []);
}

#[test]
fn a_run_that_has_not_ended_keeps_the_commit_pending() {
    let mut scenario = Scenario::green();
    let head = scenario.open(7);
    let run = scenario.job(&head, "build", None)["run"].clone();
    scenario.add(
        json!({ "type": "run", "id": run, "sha": head, "workflow": "ci", "conclusion": null, "at": time(scenario.now) }),
    );
    let verdict = scenario.judge().verdict;
    assert_eq!((verdict.status, verdict.count(State::Pending)), (Status::Pending, 1));
}
