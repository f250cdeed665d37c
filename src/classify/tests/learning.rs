//! The fitted model, the track record, and the backtest.

use serde_json::json;

use crate::model::{AsOf, Class, Hold, Reason, Time};
use crate::query::{accuracy, replay};
use crate::testing::*;

/// Too vague for any fixed check.
const VAGUE: &str = "3 tests failed";

/// A past in which a job that fails alone passes on a re-run, and one that fails with its sibling stays failed.
fn past(changes: u32) -> Scenario {
    let mut scenario = Scenario::green();
    for pr in 10..10 + changes {
        scenario.now += 3 * HOUR;
        let (head, real) = (scenario.open(pr), pr % 2 == 0);
        scenario.job(&head, "build", real.then_some(VAGUE));
        scenario.job(&head, "test", Some(VAGUE));
        scenario.job(&head, "test", real.then_some(VAGUE));
    }
    scenario.now += 48 * HOUR;
    scenario
}

fn failing_alone(mut scenario: Scenario, output: &str) -> Scenario {
    let head = scenario.open(7);
    scenario.job(&head, "build", None);
    scenario.job(&head, "test", Some(output));
    scenario
}

#[test]
fn with_a_good_record_it_excuses_but_lets_nothing_merge() {
    let scenario = failing_alone(past(200), VAGUE);
    let judgement = scenario.judge();
    assert_eq!(
        (judgement.verdict.jobs[0].reason, &judgement.verdict.holds[..]),
        (Some(Reason::Learned), &[Hold::Learned][..])
    );
    let body = crate::report::comment(&judgement, &scenario.settings.config).unwrap().body;
    assert!(body.contains("Probably flaky, re-run it") && body.contains("no other job failed"), "{body}");

    let (store, imported) = scenario.load();
    replay::learn_all(&store, imported.repo, &scenario.settings, imported.latest).unwrap();
    assert_eq!(via_export(&store, &imported, &scenario.settings), as_json(&judgement));
}

#[test]
fn it_stays_silent_with_little_history_or_no_budget() {
    assert_eq!(failing_alone(past(40), VAGUE).reason(), Reason::NoCause);
    assert_eq!(failing_alone(past(200).configured("verdicts.max_real_excused = 0"), VAGUE).reason(), Reason::NoCause);
}

#[test]
fn it_excuses_neither_a_new_error_nor_a_failed_step_without_a_log() {
    let past = past(200);
    assert_eq!(failing_alone(past.clone(), CART).reason(), Reason::NewFailure);
    let mut logless = failing_alone(past, VAGUE);
    logless.last("job")["log_text"].take();
    assert_eq!(logless.reason(), Reason::NoLog);
}

#[test]
fn cutting_off_the_end_of_a_history_changes_no_earlier_verdict() {
    let mut scenario = past(200);
    let whole = scenario.backtest();
    scenario.records.truncate(scenario.records.len() * 5 / 6);
    let part = scenario.backtest();
    assert!(part.iter().any(|example| example.replay.first.reason == Reason::Learned));
    for (early, late) in part.iter().zip(&whole) {
        assert_eq!((early.job.id, &early.replay.first), (late.job.id, &late.replay.first));
    }
}

#[test]
fn a_check_that_keeps_being_wrong_about_a_failure_stops_excusing_it() {
    let mut scenario = Scenario::green();
    for pr in [10, 11] {
        for output in [Some(DNS), Some(DNS), None] {
            let head = scenario.open(pr);
            scenario.job(&head, "test", output);
        }
    }
    scenario.now += 48 * HOUR;
    scenario.fail(DNS);
    assert_eq!(scenario.reason(), Reason::Distrusted);
}

#[test]
fn the_worst_mistake_is_an_excuse_that_was_merged_and_reverted() {
    let mut scenario = Scenario::with_a_flake();
    let corrected = scenario.open(8);
    scenario.job(&corrected, "test", Some(FEED));
    scenario.add(json!({ "type": "action", "kind": "correction", "pr": 8, "sha": corrected, "at": time(scenario.now + HOUR), "job": "test", "class": "real", "reason": "mine" }));
    scenario.fail(FEED);
    let landed = scenario.commit("Topic 7 (#7)");
    let revert = scenario.commit(&format!("Revert \"Topic 7 (#7)\"\n\nThis reverts commit {landed}."));

    let (store, imported) = scenario.load();
    let repo = store.repos().get(imported.repo).unwrap();
    let sum = accuracy::accuracy(&repo, &scenario.backtest(), &store.commits().reverted_heads(imported.repo).unwrap());
    let mistakes: Vec<_> =
        sum.mistakes.iter().map(|it| (it.pr, it.reverted_by.as_ref().map(ToString::to_string), it.corrected)).collect();
    assert_eq!(mistakes, [(Some(7), Some(revert), false), (Some(8), None, true)]);
    assert_eq!(sum.when_ended.classes[&Class::Flaky], 5);
    insta::assert_snapshot!(
        crate::report::backtest::text(crate::report::Markup::Markdown, &repo, &sum, &scenario.settings.config.verdicts)
            .unwrap()
    );
}

#[test]
fn learning_day_by_day_ends_where_learning_at_once_does() {
    let scenario = past(120);
    let snapshot = |steps: &[i64]| {
        let (store, imported) = scenario.load();
        steps.iter().for_each(|now| replay::learn_all(&store, imported.repo, &scenario.settings, Time(*now)).unwrap());
        store
            .learning()
            .snapshot(imported.repo, crate::derive::scanner_hash(&scenario.settings.scanner), AsOf::Latest)
            .unwrap()
            .unwrap()
    };
    let days: Vec<i64> = (START..scenario.now).step_by(86_400).chain([scenario.now]).collect();
    let [daily, at_once] = [&days[..], &[scenario.now]].map(snapshot);
    assert_eq!((daily.at, &daily.tallies), (at_once.at, &at_once.tallies));
    // Each fit starts from the last, and stops within a tolerance.
    let (daily, at_once) = (daily.model.clone().unwrap().weights, at_once.model.clone().unwrap().weights);
    assert!(daily.values().zip(at_once.values()).all(|(a, b)| (a - b).abs() < 0.01), "{daily:?}\n{at_once:?}");
}

#[test]
fn an_author_s_own_record_excuses_nothing() {
    let mut past = past(200);
    past.records.iter_mut().filter(|it| it["type"] == "pr").for_each(|pull| pull["author"] = "dev-7".into());
    assert_eq!(failing_alone(past, VAGUE).reason(), Reason::NoCause);
}

#[test]
fn what_is_learnt_does_not_depend_on_the_time_of_day() {
    let scenario = past(150);
    let replayed = |scenario: &Scenario| scenario.backtest().into_iter().map(|it| it.replay).collect::<Vec<_>>();
    assert_eq!(replayed(&scenario.shifted(7 * HOUR + 1)), replayed(&scenario));
}

#[test]
fn wrong_blames_are_counted_and_linked() {
    let mut scenario = Scenario::green();
    scenario.main(&[None; 20]);
    let head = scenario.fail(CART);
    scenario.job(&head, "test", None);
    let merged = scenario.open(8);
    scenario.job(&merged, "test", Some(TAX));
    let landing = scenario.commit("Topic 8 (#8)");
    scenario.job(&landing, "test", None);

    let (store, imported) = scenario.load();
    let repo = store.repos().get(imported.repo).unwrap();
    let sum = accuracy::accuracy(&repo, &scenario.backtest(), &[]);
    let summary =
        serde_json::to_value(crate::report::backtest::summary(&repo, &sum, &scenario.settings.config.verdicts))
            .unwrap();
    assert_eq!(summary["when_ended"]["unrelated"]["blamed_share"], 1.0);
    assert_eq!(summary["when_ended"]["reasons"]["new_failure"], json!({ "jobs": 2, "unrelated": 2, "real": 0 }));
    assert_eq!((&summary["wrong_blames"][0]["pr"], &summary["wrong_blames"][1]["pr"]), (&json!(8), &json!(7)));
    assert!(summary["wrong_blames"][0]["url"].as_str().unwrap().contains("/actions/runs/"));
}
