//! A new failure in a steady job, in an unsteady one, and after a re-run.

use serde_json::json;

use crate::model::{Reason, Requester, RerunOutcome, Status};
use crate::testing::*;

/// A failure of a test that no other number gives.
fn new_failure(number: usize) -> String {
    let name: String = number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect();
    format!("FAILED tests/test_sync.py::test_{name}_settles - KeyError: 'peer'")
}

/// `runs` commits on main, of which the second, the fifth and so on, up to `failures`, failed each in a new way.
pub fn main_with(failures: usize, runs: usize) -> Scenario {
    let mut scenario = Scenario::new();
    for run in 0..runs {
        scenario.main(&[(run % 3 == 1 && run / 3 < failures).then(|| new_failure(run)).as_deref()]);
    }
    scenario
}

fn reason_for(mut scenario: Scenario, output: &str) -> Reason {
    scenario.fail(output);
    scenario.reason()
}

#[test]
fn it_takes_two_new_failures_in_one_run_of_a_hundred_to_be_unsteady() {
    assert_eq!(reason_for(main_with(1, 20), TAX), Reason::NewFailure);
    assert_eq!(reason_for(main_with(2, 20), TAX), Reason::UnsteadyJob);
    assert_eq!(reason_for(main_with(2, 60).configured("verdicts.unsteady_rate = 0.05"), TAX), Reason::NewFailure);
}

#[test]
fn one_is_enough_to_put_a_time_out_in_doubt_and_a_crash_must_then_come_three_times() {
    assert_eq!(reason_for(main_with(0, 20), FEED), Reason::NewFailure);
    for (output, second) in
        [(FEED, Reason::Repeats), ("[ERROR] Crashed tests:\n[ERROR] org.shop.CartTest", Reason::UnsteadyJob)]
    {
        let mut scenario = main_with(1, 20);
        let head = scenario.fail(output);
        for reason in [Reason::UnsteadyJob, second, Reason::Repeats] {
            assert_eq!(scenario.reason(), reason);
            scenario.job(&head, "test", Some(output));
        }
    }
}

#[test]
fn failures_on_others_pull_requests_count_once_they_are_shown_to_be_chance() {
    for (passed_again, reason) in [(true, Reason::UnsteadyJob), (false, Reason::NewFailure)] {
        let mut scenario = main_with(0, 5);
        for pr in 10..13 {
            let head = scenario.open(pr);
            scenario.job(&head, "test", Some(&new_failure(pr as usize)));
            let next = if passed_again { head } else { scenario.push(pr) };
            scenario.job(&next, "test", None);
        }
        assert_eq!(reason_for(scenario, TAX), reason);
    }
}

#[test]
fn a_short_record_borrows_from_a_former_name_or_a_sibling_leg_until_it_can_stand_alone() {
    for (old, new, goes_on, runs, reason) in [
        ("test", "test / test", false, 3, Reason::UnsteadyJob),
        ("test", "test / test", false, 60, Reason::NewFailure),
        ("test (client)", "test (server)", true, 3, Reason::UnsteadyJob),
        ("test", "test docs", true, 3, Reason::NewFailure),
        ("test", "lint", false, 3, Reason::NewFailure),
    ] {
        let mut scenario = main_with(6, 20);
        scenario.records.iter_mut().filter(|it| it["type"] == "job").for_each(|job| job["name"] = old.into());
        let mut run = |pull: bool| {
            let sha = if pull { scenario.open(7) } else { scenario.commit("Change") };
            if goes_on {
                scenario.job(&sha, old, None);
            }
            scenario.job(&sha, new, pull.then_some(TAX));
        };
        (0..=runs).for_each(|index| run(index == runs));
        assert_eq!(scenario.reason(), reason, "{new} after {runs}");
    }
}

#[test]
fn neither_breakages_nor_one_recurring_flake_make_a_job_unsteady() {
    let mut broken = Scenario::green();
    for number in 0..4 {
        broken.main(&[Some(&new_failure(number)), Some(&new_failure(number)), None]);
    }
    assert_eq!(reason_for(broken, CART), Reason::NewFailure);
    assert_eq!(reason_for(Scenario::with_a_flake(), CART), Reason::NewFailure);
}

#[test]
fn failures_that_could_not_be_read_are_not_taken_for_old_ones() {
    let mut scenario = Scenario::green();
    (0..3).for_each(|_| _ = scenario.main(&[Some(""), None]));
    assert_eq!(reason_for(scenario, CART), Reason::UnsteadyJob);
}

#[test]
fn the_comment_gives_the_figure_either_way() {
    let comment = |mut scenario: Scenario| {
        scenario.fail(CART);
        crate::report::comment(&scenario.judge(), &scenario.settings.config).unwrap().body
    };
    let unsteady = comment(main_with(14, 45));
    assert!(
        unsteady.contains("failed in a new way in 14 of 45 runs on `main`") && unsteady.contains("Re-run it"),
        "{unsteady}"
    );
    assert!(comment(main_with(0, 6)).contains("only 6 runs on `main`"));
}

#[test]
fn evidence_that_points_at_the_change_outweighs_an_unsteady_job() {
    let unsteady = main_with(6, 20);
    assert_eq!(reason_for(unsteady.clone(), "shop/tax.py:3:1: F401 'os' imported but unused"), Reason::NewFailure);
    let many = |count: usize| (900..900 + count).map(new_failure).collect::<Vec<_>>().join("\n");
    assert_eq!(reason_for(unsteady.clone(), &many(2)), Reason::UnsteadyJob);
    assert_eq!(reason_for(unsteady.clone(), &many(5)), Reason::ManyNewFailures);

    let mut edited = unsteady.clone();
    edited.fail(CART);
    edited.last("head")["files"] = json!(["tests/test_cart.py"]);
    assert_eq!(edited.reason(), Reason::EditedFile);

    let mut pushed = unsteady;
    pushed.fail(CART);
    let head = pushed.push(7);
    pushed.job(&head, "test", Some(CART));
    assert_eq!(pushed.reason(), Reason::Repeats);
}

#[test]
fn a_rerun_settles_it_whoever_starts_it() {
    let rerun = |output: Option<&str>| {
        let mut scenario = main_with(6, 20);
        let head = scenario.fail(CART);
        scenario.job(&head, "test", output);
        let verdict = scenario.judge().verdict;
        assert_eq!(verdict.reruns[0].by, Requester::Unknown);
        (verdict.status, verdict.jobs.first().and_then(|job| job.reason), verdict.reruns[0].outcome)
    };
    assert_eq!(rerun(None), (Status::Passed, None, RerunOutcome::Passed));
    assert_eq!(rerun(Some(CART)), (Status::Real, Some(Reason::Repeats), RerunOutcome::FailedAlike));
    assert_eq!(rerun(Some(TAX)), (Status::Undecided, Some(Reason::FailedDifferently), RerunOutcome::FailedDifferently));
}

#[test]
fn an_attempt_that_never_reached_the_tests_clears_none_of_them() {
    let mut scenario = Scenario::green();
    let head = scenario.fail(DNS);
    scenario.job(&head, "test", Some(CART));
    assert_eq!(scenario.reason(), Reason::NewFailure);
}
