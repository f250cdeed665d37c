//! Breakages, from small histories through the store.

use serde_json::{Value, json};

use crate::derive::scanner_hash;
use crate::model::Time;
use crate::query::branch::{self, BranchHealth, RevertScore, Stretch};
use crate::report::{self, Markup};
use crate::store::Reader;
use crate::testing::{CART, DNS, FEED, HOUR, Scenario, TAX, time};

fn read<T>(scenario: &Scenario, ask: impl FnOnce(&mut Reader, Time) -> T) -> T {
    let ((store, imported), settings) = (scenario.load(), &scenario.settings);
    let scanner = scanner_hash(&settings.scanner);
    ask(&mut Reader::new(&store, imported.repo, &settings.config.verdicts, scanner).unwrap(), imported.latest)
}

fn health(scenario: &Scenario) -> BranchHealth {
    read(scenario, |reader, at| branch::health(reader, Stretch::tip_of("main"), at).unwrap().unwrap())
}

fn json(scenario: &Scenario) -> Value {
    serde_json::to_value(report::branch::json(&health(scenario))).unwrap()
}

/// The status, and a line for each breakage. Commits are named by their place on the branch, from 0.
fn summary(scenario: &Scenario) -> Vec<String> {
    let commits: Vec<&Value> = scenario.records.iter().filter(|it| it["type"] == "commit").collect();
    let place = |sha: &Value| commits.iter().position(|it| it["sha"] == *sha);
    let all = |list: &Value| list.as_array().unwrap().clone();
    let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let line = |it: &Value| {
        let tests = all(&it["failures"])
            .iter()
            .map(|it| text(&it["test"]).rsplit("::").next().unwrap().to_owned())
            .collect::<Vec<_>>();
        let suspects: Vec<usize> = all(&it["suspects"]).iter().filter_map(|it| place(&it["sha"])).collect();
        let jobs: Vec<String> = all(&it["jobs"]).iter().map(text).collect();
        let end = place(&it["fixed_by"]).map(|at| format!(" at {at}")).unwrap_or_default();
        format!(
            "{}: {} in {}; {} {suspects:?}{end}",
            text(&it["state"]),
            tests.join("+"),
            jobs.join("+"),
            text(&it["cause"])
        )
    };
    let report = json(scenario);
    let status = [&report["status"], &report["undecided"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>();
    [status.join(" ")].into_iter().chain(all(&report["breakages"]).iter().map(line)).collect()
}

/// A commit for each letter, on which the job `test` passes (p), is cancelled (x), runs (r), has no record (-), has
/// no log (?), or fails with `TAX`, `CART`, both (B), `FEED` or `DNS`.
fn extend(scenario: &mut Scenario, results: &str) -> Vec<String> {
    let both = format!("{TAX}\n{CART}");
    let commit = |letter: char| {
        let sha = scenario.commit("Change");
        let logs = [('T', TAX), ('C', CART), ('B', &both), ('F', FEED), ('D', DNS)];
        if letter != '-' {
            let job = scenario.job(&sha, "test", logs.iter().find(|it| it.0 == letter).map(|it| it.1));
            match letter {
                'x' => job["conclusion"] = "cancelled".into(),
                '?' => job["conclusion"] = "failure".into(),
                'r' => (job["conclusion"], job["completed_at"]) = (Value::Null, Value::Null),
                _ => {}
            }
        }
        sha
    };
    results.chars().map(commit).collect()
}

fn branch(results: &str) -> Scenario {
    let mut scenario = Scenario::new();
    extend(&mut scenario, results);
    scenario
}

#[test]
fn a_breakage_is_one_failure_with_every_commit_that_may_have_brought_it() {
    for (results, expected) in [
        ("pxxT", &["broken", "open: test_rounding in ci / test; suspects [1, 2, 3]"][..]),
        ("p-?DTx", &["broken", "open: test_rounding in ci / test; suspects [1, 2, 3, 4]"]),
        ("pTxTp", &["passed", "fixed: test_rounding in ci / test; suspects [1] at 4"]),
        ("pTpp", &["passed"]),
        ("TT", &["broken", "open: test_rounding in ci / test; unknown []"]),
        ("pBB", &["broken", "open: test_rounding+test_total in ci / test; suspects [1]"]),
        (
            "pTTB",
            &[
                "broken",
                "open: test_total in ci / test; suspects [3]",
                "open: test_rounding in ci / test; suspects [1]",
            ],
        ),
        (
            "pTBC",
            &[
                "broken",
                "open: test_total in ci / test; suspects [2]",
                "fixed: test_rounding in ci / test; suspects [1] at 3",
            ],
        ),
        ("p??", &["broken", "open:  in ci / test; suspects [1]"]),
        ("pT?", &["broken", "open: test_rounding in ci / test; suspects [1]"]),
        ("pDD", &["excused"]),
    ] {
        assert_eq!(summary(&branch(results)), expected, "{results}");
    }
}

#[test]
fn a_newest_commit_without_results_is_not_called_green() {
    for (results, status) in
        [("pxx", "undecided cancelled"), ("p-", "undecided not_fetched"), ("pr", "undecided running"), ("xp", "passed")]
    {
        assert_eq!(summary(&branch(results)), [status], "{results}");
    }
    let mut scenario = branch("pp");
    scenario.last("job")["conclusion"] = "skipped".into();
    assert_eq!(summary(&scenario), ["undecided no_results"]);
}

#[test]
fn a_failure_whose_numbers_vary_is_not_blamed_on_each_commit_anew() {
    let mut scenario = Scenario::green();
    for measured in [31, 47, 52] {
        scenario.main(&[Some(&format!("FAILED tests/test_load.py::test_speed - assert {measured} < 30"))]);
    }
    assert_eq!(summary(&scenario), ["broken", "open: test_speed in ci / test; suspects [1]"]);
}

#[test]
fn one_failure_in_many_jobs_is_one_breakage_and_any_of_them_narrows_it() {
    let mut scenario = Scenario::new();
    let shas = extend(&mut scenario, "pxxT");
    for (sha, output) in shas.iter().zip([None, None, Some(TAX), Some(TAX)]) {
        scenario.job(sha, "windows", output);
    }
    assert_eq!(summary(&scenario), ["broken", "open: test_rounding in ci / test+ci / windows; suspects [2]"]);
}

#[test]
fn a_flake_is_no_breakage_until_it_repeats_more_than_its_rate_allows() {
    for (results, status) in [("F", "excused"), ("FF", "excused"), ("FFF", "broken")] {
        let mut scenario = Scenario::with_a_flake();
        extend(&mut scenario, results);
        assert_eq!(summary(&scenario)[0], status, "{results}");
    }
    let mut scenario = Scenario::with_a_flake();
    extend(&mut scenario, "F?");
    assert_eq!(summary(&scenario), ["broken", "open:  in ci / test; suspects [41]"]);
    assert_eq!(json(&scenario)["breakages"][0]["confirmed"], false);
}

#[test]
fn waived_jobs_and_tests_and_gates_are_no_breakage() {
    for (title, label) in
        [("UNSTABLE ci / test", "unstable"), ("DISABLED tests/test_tax.py::TestTax::test_rounding", "skipped")]
    {
        let mut scenario = branch("pTT");
        scenario.issue(9, title, label, "");
        assert_eq!(summary(&scenario), ["excused"], "{title}");
        assert_eq!(json(&scenario)["excused"][0]["class"], "waived");
    }
    let mut scenario = Scenario::new().configured("[verdicts]\ngates = ['all green']");
    for (results, output) in [("p", None), ("T", Some("Some jobs failed")), ("T", Some("Some jobs failed"))] {
        let sha = extend(&mut scenario, results).remove(0);
        scenario.job(&sha, "all green", output);
    }
    assert_eq!(summary(&scenario), ["broken", "open: test_rounding in ci / test; suspects [1]"]);
}

#[test]
fn no_commit_is_to_blame_if_the_last_green_one_now_fails_too() {
    let mut scenario = Scenario::new();
    let shas = extend(&mut scenario, "ppxT");
    scenario.job(&shas[1], "test", Some(TAX));
    assert_eq!(summary(&scenario), ["broken", "open: test_rounding in ci / test; no_commit []"]);

    let mut scenario = Scenario::new();
    let sha = extend(&mut scenario, "pp").remove(1);
    for (night, output) in [None, Some(TAX)].into_iter().enumerate() {
        let job = scenario.job(&sha, "test", output);
        (job["event"], job["run"], job["attempt"]) = ("schedule".into(), (900_000 + night).into(), 1.into());
    }
    assert_eq!(summary(&scenario), ["broken", "open: test_rounding in ci / test; no_commit []"]);
}

#[test]
fn a_job_that_seldom_runs_stays_broken_however_old_its_last_result() {
    for (workflow, event) in [("nightly", "schedule"), ("docs", "push"), ("ci", "push")] {
        let mut scenario = Scenario::new();
        for (results, output) in [("p", None), ("pppppppppp", Some(TAX))] {
            let sha = extend(&mut scenario, results).pop().unwrap();
            let job = scenario.job(&sha, "seldom", output);
            (job["workflow"], job["event"]) = (workflow.into(), event.into());
        }
        extend(&mut scenario, &"p".repeat(150));
        scenario.records.iter_mut().filter(|it| it["name"] == "test").for_each(|it| it["event"] = "push".into());
        let expected = format!("open: test_rounding in {workflow} / seldom; suspects [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]");
        assert_eq!(summary(&scenario), ["broken", &expected]);
    }
}

#[test]
fn a_job_that_was_removed_is_not_still_failing_and_one_that_was_renamed_keeps_its_suspect() {
    let then = |output: Option<&str>| {
        let mut scenario = branch("pTT");
        let sha = scenario.commit("Rename the job");
        scenario.job(&sha, "unit", output);
        scenario
    };
    assert_eq!(summary(&then(None)), ["passed", "job_removed: test_rounding in ci / test; suspects [1] at 3"]);
    assert_eq!(summary(&then(Some(TAX))), ["broken", "open: test_rounding in ci / unit; suspects [1]"]);
    // It may not have been created yet.
    let mut scenario = then(None);
    scenario.last("job")["conclusion"] = "cancelled".into();
    assert_eq!(summary(&scenario)[0], "broken");

    let mut scenario = branch("ppppTT");
    for count in 1..=10 {
        let sha = scenario.commit("Change");
        scenario.job(&sha, "test", None)["workflow"] = "renamed".into();
        if count >= 9 {
            assert_eq!(summary(&scenario)[0], if count == 9 { "broken" } else { "passed" });
        }
    }
}

#[test]
fn a_commit_that_only_leaves_the_failing_job_out_is_not_green() {
    for (files, status) in
        [(json!(["README.md"]), "broken"), (json!([".github/workflows/ci.yml"]), "passed"), (Value::Null, "passed")]
    {
        let mut scenario = Scenario::new();
        let green = extend(&mut scenario, "ppT").remove(1);
        let tip = scenario.commit("Change");
        scenario.last("commit")["files"] = files;
        scenario.job(&tip, "docs", None);
        assert_eq!((summary(&scenario)[0].as_str(), &json(&scenario)["newest_green"]), (status, &json!(green)));
    }
}

#[test]
fn a_workflow_that_cannot_start_is_a_breakage() {
    let mut scenario = Scenario::new();
    for (id, sha) in extend(&mut scenario, "p--").into_iter().enumerate().skip(1) {
        let at = time(scenario.now);
        scenario.add(
            json!({ "type": "run", "id": id, "sha": sha, "workflow": "ci", "conclusion": "startup_failure", "at": at }),
        );
    }
    assert_eq!(summary(&scenario), ["broken", "open:  in ci / ci; suspects [1]"]);
    extend(&mut scenario, "p");
    assert_eq!(summary(&scenario), ["passed", "fixed:  in ci / ci; suspects [1] at 3"]);
}

/// Pull requests 1 to 4 land. The first three runs are cancelled, and the fourth fails.
fn four_suspects() -> (Scenario, Vec<String>) {
    let mut scenario = Scenario::green();
    for pr in 1..=4 {
        let head = scenario.open(pr);
        if pr == 2 {
            scenario.last("head")["files"] = json!(["tests/test_tax.py"]);
        }
        scenario.job(&head, "test", (pr == 3).then_some(TAX));
    }
    let land = |pr: u32| {
        let sha = extend(&mut scenario, if pr == 4 { "T" } else { "x" }).remove(0);
        scenario.last("commit")["message"] = format!("Topic {pr} (#{pr})\n\nMore words").into();
        sha
    };
    let shas = (1..=4).map(land).collect();
    (scenario, shas)
}

#[test]
fn the_suspect_that_edits_the_file_or_had_the_failure_comes_first() {
    let (scenario, shas) = four_suspects();
    assert_eq!(summary(&scenario)[1], "open: test_rounding in ci / test; suspects [2, 3, 1, 4]");
    let first = &json(&scenario)["breakages"][0]["suspects"][0];
    assert_eq!(
        *first,
        json!({ "sha": shas[1], "author": "dev-113", "subject": "Topic 2 (#2)", "pr": 2, "edits": "tests/test_tax.py", "failed_on_pr": null })
    );
    let text = report::branch::text(Markup::Terminal, &health(&scenario)).unwrap();
    insta::assert_snapshot!(anstream::adapter::strip_str(&text));
}

#[test]
fn a_gap_in_the_record_leaves_no_single_suspect() {
    let mut scenario = branch("pT");
    assert!(health(&scenario).breakages[0].culprit().is_some());
    scenario.last("commit")["parent"] = "unseen".into();
    assert!(health(&scenario).breakages[0].culprit().is_none());
    assert_eq!(json(&scenario)["breakages"][0]["cause"], "suspects_incomplete");
}

#[test]
fn reverts_are_held_against_the_suspects_of_their_time() {
    let (mut scenario, shas) = four_suspects();
    let revert = |scenario: &mut Scenario, sha: &str, result: &str| {
        scenario.now += HOUR;
        extend(scenario, result);
        scenario.last("commit")["message"] = format!("Revert it\n\nThis reverts commit {sha}.").into();
    };
    let innocent = scenario.records[1]["sha"].as_str().unwrap().to_owned();
    revert(&mut scenario, &innocent, "T");
    revert(&mut scenario, &shas[0], "T");
    revert(&mut scenario, &shas[1], "p");
    revert(&mut scenario, &shas[3], "p");
    let score = read(&scenario, |reader, _| branch::score_reverts(reader).unwrap());
    assert_eq!(score, RevertScore { reverts: 4, during_breakage: 3, named_a_suspect: 2, named_the_first: 1 });
}
