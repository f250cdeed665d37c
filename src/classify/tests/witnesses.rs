//! Baselines other than the base's own push, and failures that are neither flakes nor bugs.

use serde_json::json;

use crate::model::{Decision, Evidence, Hold, Reason};
use crate::testing::*;

/// A job that never runs on main, with these results on other authors' pull requests.
fn only_on_pulls(results: &[Option<&str>]) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.commit("Base");
    for (pr, result) in (10..).zip(results) {
        let head = scenario.open(pr);
        scenario.job(&head, "test", *result);
    }
    scenario
}

fn reason_for(mut scenario: Scenario, output: &str) -> Reason {
    scenario.fail(output);
    scenario.reason()
}

#[test]
fn it_takes_three_other_authors_with_no_pass_between() {
    let (pass, fail) = (None, Some(TAX));
    for (others, reason) in [
        (&[pass, fail, fail, fail][..], Reason::FailsForOthers),
        (&[pass, fail, fail], Reason::SeenElsewhere),
        (&[fail, fail, pass, fail], Reason::SeenElsewhere),
        (&[fail, fail, fail, pass], Reason::SeenElsewhere),
        (&[Some(CART)], Reason::NewFailure),
        (&[], Reason::NoBaseline),
    ] {
        assert_eq!(reason_for(only_on_pulls(others), TAX), reason, "{others:?}");
    }
}

#[test]
fn one_author_is_one_witness_and_other_pull_requests_let_nothing_merge() {
    let mut scenario = only_on_pulls(&[Some(TAX); 3]);
    let mut by_two = scenario.clone();
    by_two.last("pr")["author"] = "DEV-10".into();
    assert_eq!(reason_for(by_two, TAX), Reason::SeenElsewhere);
    scenario.fail(TAX);
    let verdict = scenario.judge().verdict;
    assert_eq!((verdict.decision, verdict.holds), (Decision::Wait, vec![Hold::NotSeenOnBase]));
}

#[test]
fn pull_requests_on_a_distant_base_say_nothing() {
    let mut scenario = only_on_pulls(&[None]).configured("verdicts.max_base_distance = 2");
    (0..3).for_each(|_| _ = scenario.commit("Change"));
    assert_eq!(reason_for(scenario, TAX), Reason::NoBaseline);
}

#[test]
fn an_earlier_push_counts_only_where_it_passed() {
    for (earlier, reason) in [(None, Reason::NewFailure), (Some(CART), Reason::NoBaseline)] {
        let mut scenario = only_on_pulls(&[]);
        let first = scenario.open(7);
        scenario.job(&first, "test", earlier);
        let head = scenario.push(7);
        scenario.job(&head, "test", Some(TAX));
        assert_eq!(scenario.reason(), reason);
    }
}

#[test]
fn the_newest_scheduled_run_speaks_for_the_base() {
    let mut scenario = Scenario::green();
    let base = scenario.tip.clone().unwrap();
    let nightly = |scenario: &mut Scenario, output| {
        let job = scenario.job(&base, "test", output);
        (job["event"], job["run"], job["attempt"]) = ("schedule".into(), job["id"].clone(), 1.into());
    };
    nightly(&mut scenario, None);
    nightly(&mut scenario, Some(TAX));
    assert_eq!(reason_for(scenario.clone(), TAX), Reason::FailsOnBase);
    nightly(&mut scenario, None);
    assert_eq!(reason_for(scenario, TAX), Reason::LikelyFlaky);
}

#[test]
fn later_commits_are_a_baseline_until_they_hold_the_change() {
    for (message, reason) in [("Other work (#8)", Reason::FailsLater), ("Topic 7 (#7)", Reason::NewFailure)] {
        let mut scenario = Scenario::green();
        scenario.fail(TAX);
        let later = scenario.commit(message);
        scenario.job(&later, "test", Some(TAX));
        scenario.main(&[Some(TAX)]);
        let verdict = scenario.judge().verdict;
        assert_eq!(verdict.jobs[0].reason, Some(reason));
        assert_ne!(verdict.decision, Decision::Allow);
    }
}

#[test]
fn commits_that_skipped_the_job_do_not_count_towards_the_distance() {
    for (conclusion, reason) in [("skipped", Reason::NewFailure), ("cancelled", Reason::NoBaseline)] {
        let mut scenario = Scenario::green().configured("verdicts.max_base_distance = 2");
        for index in 0..6 {
            let sha = scenario.commit("Docs");
            scenario.job(&sha, "docs", None);
            if index % 2 == 0 {
                scenario.job(&sha, "test", None)["conclusion"] = conclusion.into();
            }
        }
        assert_eq!(reason_for(scenario, TAX), reason);
    }
}

#[test]
fn a_base_that_did_not_compile_says_nothing_about_a_test() {
    let mut scenario = Scenario::new();
    scenario.main(&[Some(TAX), Some("src/tax.cpp:9:5: error: 'round_half' was not declared in this scope")]);
    assert_eq!(reason_for(scenario, TAX), Reason::FailsOnBase);
}

#[test]
fn one_log_that_names_the_merge_speaks_for_its_run_and_otherwise_the_doubt_is_told() {
    let mut scenario = Scenario::green();
    let fork_point = scenario.tip.clone();
    let tested = scenario.main(&[Some(TAX)]).remove(0);
    scenario.tip = fork_point;
    let head = scenario.fail(CART);
    scenario.last("job")["event"] = "pull_request".into();
    let evidence = scenario.judge().verdict.jobs.remove(0).evidence;
    assert!(evidence.iter().any(|it| matches!(it, Evidence::BaseInDoubt { .. })), "{evidence:?}");

    scenario.last("job")["log_text"] = format!("{TAX}\n##[error]Process completed with exit code 1.").into();
    let sibling = scenario.job(&head, "lint", Some(DNS));
    (sibling["event"], sibling["base"]) = ("pull_request".into(), tested.into());
    let verdict = scenario.judge().verdict;
    assert_eq!(verdict.jobs.iter().find(|it| it.job.key.name == "test").unwrap().reason, Some(Reason::FailsOnBase));
}

#[test]
fn a_missing_secret_is_told_only_on_a_fork() {
    for error in [
        "Error: Input required and not supplied: repo-token",
        "Error: Resource not accessible by integration",
        "Error: Username and password required",
        "Error: environment variable DEPLOY_KEY is not set",
    ] {
        let mut scenario = Scenario::green();
        scenario.fail(error);
        assert_ne!(scenario.reason(), Reason::NeedsSecrets, "{error}");
        scenario.last("pr")["fork"] = true.into();
        assert_eq!(scenario.reason(), Reason::NeedsSecrets, "{error}");
    }
}

#[test]
fn a_tool_that_lacks_its_token_is_not_the_changes_fault() {
    for error in [
        "gh: Resource not accessible by integration (HTTP 403)",
        "gh: To use GitHub CLI in automation, set the GH_TOKEN environment variable.\n  env:",
    ] {
        let mut scenario = Scenario::green();
        scenario.fail(error);
        assert_eq!(scenario.reason(), Reason::LacksAccess, "{error}");
        scenario.last("pr")["fork"] = true.into();
        assert_eq!(scenario.reason(), Reason::NeedsSecrets, "{error}");
    }
}

#[test]
fn a_check_of_the_pull_request_itself_is_no_flake_though_it_passes_on_a_rerun() {
    for error in ["Error: the PR title must start with a type", "Error: commit 1f3a is missing a Signed-off-by line"] {
        let mut scenario = Scenario::green();
        for pr in 10..14 {
            let head = scenario.open(pr);
            scenario.job(&head, "test", Some(error));
            scenario.job(&head, "test", None);
        }
        assert_eq!(reason_for(scenario, error), Reason::PolicyCheck, "{error}");
    }
}

#[test]
fn a_job_that_gave_up_waiting_names_the_job_that_it_waited_for() {
    for (awaited, reason) in [("package", Reason::GaveUpWaiting), ("the database", Reason::NewFailure)] {
        let mut scenario = Scenario::green();
        let head = scenario.fail(&format!("Error: gave up waiting for {awaited}"));
        scenario.job(&head, "package", None);
        assert_eq!(scenario.reason(), reason);
    }
}

#[test]
fn in_a_merge_queue_a_failure_is_unknown_until_the_entry_ahead_has_ended() {
    let reason = |ahead: Option<Option<&str>>| {
        let mut scenario = Scenario::green();
        let entry = |scenario: &mut Scenario, pr| {
            scenario.open(pr);
            let sha = scenario.push(pr);
            scenario.last("head")["type"] = "queue_entry".into();
            scenario.tip = Some(sha.clone());
            sha
        };
        let first = entry(&mut scenario, 6);
        let job = scenario.job(&first, "test", ahead.flatten());
        if ahead.is_none() {
            (job["conclusion"], job["completed_at"]) = (json!(null), json!(null));
        }
        let own = entry(&mut scenario, 7);
        scenario.job(&own, "test", Some(TAX));
        scenario.judge().queue.unwrap().verdict.jobs[0].reason.unwrap()
    };
    assert_eq!(
        [reason(None), reason(Some(Some(TAX))), reason(Some(None))],
        [Reason::QueuedBehind, Reason::FailsAhead, Reason::NewFailure]
    );
}
