//! How often a failure happens to others, and what that does to excuses and to blame.

use serde_json::json;

use crate::model::{Class, Decision, Hold, Reason};
use crate::testing::*;

/// One other author's unmerged pull request for each result.
fn others(scenario: &mut Scenario, results: &[Option<&str>]) {
    for result in results {
        let pr = 100 + scenario.records.len() as u32;
        let head = scenario.open(pr);
        scenario.last("head")["files"] = json!([format!("shop/part{pr}.py")]);
        scenario.job(&head, "test", *result);
    }
}

fn after(results: &[Option<&str>]) -> Scenario {
    let mut scenario = Scenario::green();
    others(&mut scenario, results);
    scenario
}

fn reason_for(mut scenario: Scenario, output: &str) -> Reason {
    scenario.fail(output);
    scenario.reason()
}

const NOW_AND_THEN: [Option<&str>; 7] = [Some(TAX), None, None, Some(TAX), None, Some(TAX), None];

#[test]
fn three_authors_whose_work_never_lands_excuse_a_test_but_let_nothing_merge() {
    let mut scenario = after(&NOW_AND_THEN);
    scenario.fail(TAX);
    let verdict = scenario.judge().verdict;
    assert_eq!(
        (verdict.jobs[0].reason, verdict.decision, verdict.holds),
        (Some(Reason::CommonFailure), Decision::Wait, vec![Hold::Unproven])
    );
    assert_eq!(reason_for(after(&NOW_AND_THEN[1..]), TAX), Reason::SeenElsewhere);
}

#[test]
fn two_authors_are_enough_for_a_time_out() {
    assert_eq!(reason_for(after(&[Some(FEED), None, None, Some(FEED), None]), FEED), Reason::CommonFailure);
}

#[test]
fn a_pause_ends_what_every_run_had_but_not_what_came_and_went() {
    let then_quiet = |results: &[Option<&str>]| reason_for(after(&[results, &[None; 25]].concat()), TAX);
    assert_eq!(then_quiet(&NOW_AND_THEN), Reason::CommonFailure);
    assert_ne!(then_quiet(&[Some(TAX); 4]).class(), Class::Flaky);
}

#[test]
fn others_excuse_nothing_in_a_file_that_this_change_or_theirs_edits() {
    let mut own = after(&NOW_AND_THEN);
    own.fail(TAX);
    own.last("head")["files"] = json!(["tests/test_tax.py"]);
    assert_eq!(own.reason(), Reason::SeenElsewhere);

    let mut theirs = after(&NOW_AND_THEN);
    let heads = theirs.records.iter_mut().filter(|it| it["type"] == "head");
    heads.for_each(|head| head["files"] = json!(["tests/test_tax.py"]));
    assert_eq!(reason_for(theirs, TAX), Reason::NewFailure);
}

#[test]
fn a_test_that_authors_keep_breaking_and_mending_is_theirs() {
    let mut scenario = Scenario::green();
    for pr in 10..15 {
        let head = scenario.open(pr);
        scenario.job(&head, "test", Some(TAX));
        let mended = scenario.push(pr);
        scenario.job(&mended, "test", None);
        scenario.main(&[None]);
    }
    assert_eq!(reason_for(scenario, TAX), Reason::NewFailure);
}

#[test]
fn what_innocent_code_never_has_is_not_excused_by_unmerged_work() {
    let mut scenario = Scenario::green();
    for result in NOW_AND_THEN {
        others(&mut scenario, &[result]);
        scenario.main(&[None; 2]);
    }
    assert_eq!(reason_for(scenario, TAX), Reason::SeenElsewhere);
}

#[test]
fn a_job_that_always_fails_is_judged_test_by_test() {
    let (both, mut scenario) = (format!("{TAX}\n{FEED}"), Scenario::new());
    scenario.main(&[Some(FEED), Some(CART)]);
    others(
        &mut scenario,
        &[Some(&both), Some(FEED), Some(TAX), Some(&both), Some(FEED), Some(TAX), Some(&both), Some(CART)],
    );
    let head = scenario.fail(&both);
    assert_eq!(scenario.reason(), Reason::CommonFailure);
    scenario.job(&head, "test", Some(&both));
    assert_eq!(scenario.reason(), Reason::CommonFailure);
    (0..8).for_each(|_| _ = scenario.job(&head, "test", Some(&both)));
    assert_eq!(scenario.reason(), Reason::Repeats);
}

#[test]
fn a_reverted_breakage_is_no_flake_and_those_who_inherited_it_are_no_witnesses() {
    for tested_the_landing in [true, false] {
        let mut scenario = Scenario::green();
        for episode in 0..2 {
            let bad = scenario.commit(&format!("Round down {episode}"));
            if tested_the_landing {
                scenario.job(&bad, "test", Some(TAX));
            }
            scenario.main(&[Some(TAX)]);
            others(&mut scenario, &[Some(TAX), Some(TAX)]);
            let revert = scenario.commit(&format!("Revert\n\nThis reverts commit {bad}."));
            scenario.job(&revert, "test", None);
            scenario.main(&[None; 2]);
        }
        let (store, imported) = scenario.load();
        assert_eq!(crate::query::flakes::rank(&store, imported.repo, &DEFAULTS, imported.latest).unwrap().total, 0);
        assert_eq!(reason_for(scenario, TAX), Reason::NewFailure);
    }
}

#[test]
fn an_older_green_commit_is_weak_once_another_author_has_had_the_failure_since() {
    let mut scenario = after(&[Some(TAX)]);
    assert_eq!(reason_for(scenario.clone(), TAX), Reason::NewFailure);
    scenario.commit("Nothing ran here");
    assert_eq!(reason_for(scenario.clone(), TAX), Reason::SeenElsewhere);
    scenario.main(&[None]);
    assert_eq!(reason_for(scenario, TAX), Reason::NewFailure);
}

#[test]
fn a_base_that_passed_weeks_ago_says_little_about_dependencies() {
    let missing = "ERROR: No matching distribution found for rates==2.1";
    for (days, output, reason) in
        [(1, missing, Reason::NewFailure), (20, missing, Reason::OldBaseline), (20, TAX, Reason::NewFailure)]
    {
        let mut scenario = Scenario::green();
        scenario.now += days * 24 * HOUR;
        assert_eq!(reason_for(scenario, output), reason, "{days} {output}");
    }
}

#[test]
fn a_job_that_passed_on_this_commit_is_never_blamed() {
    for output in [TAX, "src/tax.cpp:9:5: error: 'round_half' was not declared in this scope"] {
        let mut scenario = Scenario::green();
        let head = scenario.open(7);
        for result in [None, Some(output), Some(output)] {
            scenario.job(&head, "test", result);
        }
        assert_eq!(scenario.reason(), Reason::FailedDifferently);
    }
}

#[test]
fn sibling_jobs_that_fail_together_are_no_repeats() {
    let class_of_siblings = |output: &str| {
        let mut scenario = Scenario::new();
        for index in 0..40 {
            let sha = scenario.commit("Change");
            if index % 20 == 5 {
                scenario.job(&sha, "test", Some(output));
            }
            scenario.job(&sha, "test", None);
        }
        let head = scenario.fail(output);
        ["docs", "package"].iter().for_each(|name| _ = scenario.job(&head, name, Some(output)));
        scenario.judge().verdict.jobs[0].class.unwrap()
    };
    assert_eq!(class_of_siblings("Error: the mirror turned us down"), Class::Flaky);
    assert_eq!(class_of_siblings(FEED), Class::Unknown);
}

#[test]
fn a_pass_after_a_pure_rebase_shows_a_flake_only_if_the_old_base_had_passed() {
    for (base, reason) in
        [(Some(None), Reason::LikelyFlaky), (Some(Some(TAX)), Reason::NewFailure), (None, Reason::UnsteadyJob)]
    {
        let mut scenario = Scenario::green();
        match base {
            Some(result) => _ = scenario.main(&[result, result]),
            None => _ = scenario.commit("Nothing ran here"),
        }
        let head = scenario.open(10);
        scenario.job(&head, "test", Some(TAX));
        scenario.main(&[None]);
        let rebased = scenario.push(10);
        scenario.last("head")["patch"] = head.into();
        scenario.job(&rebased, "test", None);
        assert_eq!(reason_for(scenario, TAX), reason, "{base:?}");
    }
}

#[test]
fn a_runner_that_dies_on_every_try_and_for_nobody_else_is_not_excused() {
    let died = "##[error]The runner has received a shutdown signal.";
    for (other, reason) in [(None, Reason::RecursOnlyHere), (Some(died), Reason::InfraRule)] {
        let mut scenario = Scenario::green();
        let head = scenario.fail(died);
        assert_eq!(scenario.reason(), Reason::InfraRule);
        others(&mut scenario, &[other]);
        scenario.job(&head, "test", Some(died));
        assert_eq!(scenario.reason(), reason);
    }
}

#[test]
fn an_author_s_own_breakages_let_nothing_merge() {
    let mut scenario = Scenario::green();
    for _ in 0..2 {
        let bad = scenario.commit("Round down");
        scenario.last("commit")["author"] = "dev-7".into();
        scenario.job(&bad, "test", Some(TAX));
        scenario.main(&[None]);
    }
    scenario.fail(TAX);
    assert_eq!(scenario.judge().verdict.holds, [Hold::Unproven]);
}

#[test]
fn unmerged_failures_do_not_make_a_rare_flake_s_repeat_good_enough_to_merge() {
    let mut scenario = Scenario::green();
    (0..2).for_each(|_| _ = scenario.main(&[&[Some(TAX)][..], &[None; 25]].concat()));
    others(&mut scenario, &[Some(TAX); 3]);
    let head = scenario.fail(TAX);
    scenario.job(&head, "test", Some(TAX));
    assert_ne!(scenario.judge().verdict.decision, Decision::Allow);
}

#[test]
fn authors_who_all_edit_one_file_with_this_change_excuse_nothing() {
    for (shared, reason) in [("shop/rates.py", Reason::SeenElsewhere), ("CHANGELOG.md", Reason::CommonFailure)] {
        let mut scenario = after(&NOW_AND_THEN);
        scenario.fail(TAX);
        let heads = scenario.records.iter_mut().filter(|it| it["type"] == "head");
        heads.for_each(|head| head["files"].as_array_mut().unwrap().push(shared.into()));
        assert_eq!(scenario.reason(), reason);
    }
}

#[test]
fn those_who_met_a_breakage_on_an_untested_base_are_no_witnesses_once_it_has_ended() {
    let mut scenario = Scenario::green();
    scenario.main(&[Some(TAX), Some(TAX)]);
    scenario.commit("Nothing ran here");
    others(&mut scenario, &[Some(TAX), None, Some(TAX), Some(TAX)]);
    scenario.main(&[None]);
    assert_eq!(reason_for(scenario, TAX), Reason::NewFailure);
}

#[test]
fn a_time_out_that_others_pushed_past_is_neither_blamed_nor_excused() {
    let mut scenario = Scenario::green();
    for pr in 10..15 {
        let head = scenario.open(pr);
        scenario.job(&head, "test", Some(FEED));
        let next = scenario.push(pr);
        scenario.job(&next, "test", None);
    }
    assert_eq!(reason_for(scenario, FEED), Reason::SeenElsewhere);
}
