//! What counts as proof of flakiness, and what is an outage instead.

use serde_json::json;

use crate::model::{Decision, Hold, Reason, Time};
use crate::testing::*;

/// Other people's pull requests on which `FEED` failed, and then passed on a re-run, or failed again until a new diff.
fn seen_on_pulls(reruns: u32, mended: u32) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.main(&[None; 12]);
    for pr in 10..10 + reruns + mended {
        scenario.now += 5 * HOUR;
        let head = scenario.open(pr);
        scenario.job(&head, "test", Some(FEED));
        if pr >= 10 + reruns {
            scenario.job(&head, "test", Some(FEED));
        }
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
fn one_change_excuses_and_two_let_it_merge() {
    for (changes, reason, decision) in [
        (0, Reason::NewFailure, Decision::Block),
        (1, Reason::LikelyFlaky, Decision::Wait),
        (2, Reason::ProvenFlaky, Decision::Allow),
    ] {
        let mut scenario = seen_on_pulls(changes, 0);
        scenario.fail(FEED);
        let verdict = scenario.judge().verdict;
        assert_eq!((verdict.jobs[0].reason, verdict.decision), (Some(reason), decision));
    }
    assert_eq!(reason_after(seen_on_pulls(1, 0).configured("verdicts.min_flake_changes = 2")), Reason::SeenElsewhere);
}

#[test]
fn a_pull_request_and_its_landing_are_one_change() {
    let mut scenario = seen_on_pulls(1, 0);
    let landed = scenario.commit("Topic 10 (#10)");
    scenario.job(&landed, "test", Some(FEED));
    scenario.job(&landed, "test", None);
    assert_eq!(reason_after(scenario), Reason::LikelyFlaky);
}

#[test]
fn the_author_s_own_work_counts_only_once_it_has_landed() {
    let mut scenario = seen_on_pulls(1, 0);
    scenario.last("pr")["author"] = "dev-7".into();
    assert_eq!(reason_after(scenario.clone()), Reason::NewFailure);
    scenario.last("pr")["closed_at"] = time(scenario.now).into();
    assert_eq!(reason_after(scenario.clone()), Reason::NewFailure);
    scenario.last("pr")["merged"] = true.into();
    assert_eq!(reason_after(scenario), Reason::LikelyFlaky);
}

#[test]
fn a_failure_that_usually_stays_until_it_is_mended_is_no_flake() {
    assert_eq!(reason_after(seen_on_pulls(4, 1)), Reason::ProvenFlaky);
    assert_eq!(reason_after(seen_on_pulls(2, 3)), Reason::SeenElsewhere);
}

#[test]
fn on_the_branch_a_test_must_fail_alone_between_clean_results() {
    let (pass, fail, lint) = (None, Some(FEED), Some("shop/tax.py:3:1: F401 'os' imported but unused"));
    for (results, reason) in [
        (&[pass, fail, pass, Some(TAX), fail, pass][..], Reason::ProvenFlaky),
        (&[pass, fail, pass], Reason::LikelyFlaky),
        (&[pass, fail, fail, pass], Reason::NewFailure),
        (&[pass, fail, Some(DNS), fail, pass], Reason::NewFailure),
        (&[fail, pass], Reason::SeenElsewhere),
        (&[pass, fail, Some(""), pass], Reason::SeenElsewhere),
        (&[pass, lint, pass, lint, pass], Reason::NewFailure),
    ] {
        let mut scenario = Scenario::new();
        scenario.main(results);
        scenario.fail(if results.contains(&lint) { lint } else { fail }.unwrap());
        assert_eq!(scenario.reason(), reason, "{results:?}");
    }
}

#[test]
fn a_head_is_innocent_only_if_it_landed_unchanged_and_stayed() {
    let reason = |then: &dyn Fn(&mut Scenario)| {
        let mut scenario = Scenario::green();
        let head = scenario.open(10);
        scenario.job(&head, "test", Some(FEED));
        then(&mut scenario);
        scenario.main(&[None]);
        reason_after(scenario)
    };
    let land = |scenario: &mut Scenario, result| {
        let landing = scenario.commit("Topic 10 (#10)");
        scenario.job(&landing, "test", result);
        landing
    };
    assert_eq!(reason(&|it| _ = land(it, None)), Reason::LikelyFlaky);
    assert_eq!(reason(&|_| ()), Reason::NewFailure);
    assert_eq!(reason(&|it| _ = (it.push(10), land(it, None))), Reason::NewFailure);
    assert_eq!(reason(&|it| _ = (it.main(&[None]), land(it, Some(FEED)))), Reason::UnsteadyJob);
    let reverted = |it: &mut Scenario| {
        let landing = land(it, None);
        it.commit(&format!("Revert\n\nThis reverts commit {landing}."));
    };
    assert_eq!(reason(&reverted), Reason::NewFailure);
}

#[test]
fn a_landed_head_that_passes_between_two_broken_commits_makes_no_flake_of_them() {
    let mut scenario = Scenario::green();
    scenario.main(&[Some(FEED)]);
    let head = scenario.open(10);
    scenario.job(&head, "test", None);
    let landing = scenario.commit("Topic 10 (#10)");
    scenario.job(&landing, "test", Some(FEED));
    scenario.main(&[None]);
    assert_eq!(reason_after(scenario), Reason::NewFailure);
}

#[test]
fn the_window_is_sized_by_the_job_s_runs_and_ends_after_a_year() {
    let after = |days: i64, config: &str| {
        let mut scenario = Scenario::with_a_flake().configured(config);
        scenario.now += days * 24 * HOUR;
        reason_after(scenario)
    };
    assert_eq!(after(300, ""), Reason::ProvenFlaky);
    assert_eq!(after(366, ""), Reason::NewFailure);
    assert_eq!(after(0, "verdicts.window_runs = 10"), Reason::LikelyFlaky);
    assert_eq!(after(0, "verdicts.window_runs = 4"), Reason::SeenElsewhere);
}

#[test]
fn legs_and_renamed_jobs_share_flake_history() {
    let mut scenario = Scenario::with_a_flake();
    let head = scenario.open(7);
    scenario.job(&head, "python / test (3.14)", Some(&FEED.replace("5.0s", "7.5s")));
    assert_eq!(scenario.reason(), Reason::ProvenFlaky);
}

#[test]
fn failures_that_other_rules_read_from_logs_now_gone_excuse_but_let_nothing_merge() {
    let judged = |output: &str| {
        let mut scenario = Scenario::with_a_flake();
        let logs_until = Time(scenario.now + 1);
        scenario.fail(output);
        let (store, imported) = scenario.load();
        store
            .retention()
            .forget_before(
                imported.repo,
                crate::store::Horizons { logs: logs_until, history: Time(0), keep_imported: false },
                imported.latest,
            )
            .unwrap();
        let settings = scenario.configured("rules.disable = ['infra.dns']").settings;
        crate::derive::update(&store, &settings.scanner).unwrap();
        let verdict = judge_pull(&store, &imported, &settings, 7).verdict;
        let listed = crate::query::flakes::rank(&store, imported.repo, &settings, imported.latest).unwrap();
        (verdict.jobs[0].reason.unwrap(), verdict.decision, listed.total)
    };
    assert_eq!(judged(FEED), (Reason::LikelyFlaky, Decision::Wait, 1));
    assert_eq!(
        judged(&FEED.replace("TimeoutError: no heartbeat", "KeyError: 'id'")),
        (Reason::NewFailure, Decision::Block, 1)
    );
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
fn hit_at_once() -> (Scenario, Option<String>) {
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
    let (mut during, green) = hit_at_once();
    let mut after = during.clone();
    during.tip = green;
    during.fail(FEED);
    let verdict = during.judge().verdict;
    assert_eq!(
        (verdict.jobs[0].reason, verdict.decision, verdict.holds),
        (Some(Reason::Outage), Decision::Wait, vec![Hold::Infra])
    );
    after.now += 48 * HOUR;
    assert_eq!(reason_after(after), Reason::UnsteadyJob);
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
    assert_eq!(scenario.reason(), Reason::FailsLater);
}
