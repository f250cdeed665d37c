//! Whether a change can reach a failure, and what that does to blame.

use serde_json::json;

use super::steadiness::main_with;
use crate::model::{Evidence, Hold, JobVerdict, Reason};
use crate::testing::*;

const TRACED: &str = "[ERROR] testTotal(org.shop.cart.TotalsIT)  Time elapsed: 0.2 s  <<< ERROR!
java.lang.IllegalStateException: no rate
\tat org.shop.tax.Rates.lookUp(Rates.java:41)
\tat org.shop.cart.TotalsIT.testTotal(TotalsIT.java:12)";
const STALLED: &str = "FAILED services/feed/tests/test_sync.py::test_settles - TimeoutError: no heartbeat";

fn judged(mut scenario: Scenario, output: &str, files: &[&str]) -> JobVerdict {
    scenario.fail(output);
    scenario.last("head")["files"] = json!(files);
    scenario.judge().verdict.jobs.remove(0)
}

fn reason(scenario: Scenario, output: &str, files: &[&str]) -> Reason {
    judged(scenario, output, files).reason.unwrap()
}

#[test]
fn an_edited_file_in_the_trace_is_blamed_at_first_sight_in_an_unsteady_job_too() {
    let path = "tax/src/main/java/org/shop/tax/Rates.java";
    let verdict = judged(main_with(6, 20), TRACED, &[path]);
    assert_eq!(
        (verdict.reason, &verdict.evidence[0]),
        (Some(Reason::EditedFile), &Evidence::EditsTrace { path: path.into() })
    );
    assert_eq!(reason(main_with(6, 20), TRACED, &["fx/src/main/java/org/shop/fx/Rates.java"]), Reason::UnsteadyJob);
}

#[test]
fn an_edited_trace_is_no_sign_where_a_known_flake_beside_it_has_the_same_error_from_the_same_line() {
    let mut scenario = main_with(6, 20);
    (0..2).for_each(|_| _ = scenario.main(&[Some(TRACED), None]));
    let bystander = TRACED.replace("testTotal", "testRefund");
    let beside_it = |new: &str| reason(scenario.clone(), &format!("{TRACED}\n\n{new}"), &["org/shop/tax/Rates.java"]);
    assert_eq!(beside_it(&bystander), Reason::UnsteadyJob);
    assert_eq!(beside_it(&bystander.replace("no rate", "no currency")), Reason::EditedFile);
}

#[test]
fn a_flake_whose_trace_the_change_edits_does_not_merge() {
    for output in [TRACED, &TRACED.replace("lang.IllegalStateException", "util.concurrent.TimeoutException")] {
        let mut scenario = Scenario::green();
        (0..2).for_each(|_| _ = scenario.main(&[Some(output), None]));
        let verdict = judged(scenario, output, &["src/main/java/org/shop/tax/Rates.java"]);
        assert_eq!((verdict.reason, verdict.holds), (Some(Reason::ProvenFlaky), [Hold::TestEdited].into()));
    }
}

#[test]
fn a_word_of_a_test_s_package_names_no_file() {
    let output = "[ERROR] testTotal(org.shop.cart.TotalsIT)  Time elapsed: 0.2 s  <<< FAILURE!";
    for (file, expected) in [
        ("bin/shop", Reason::UnsteadyJob),
        ("deploy/shop.yaml", Reason::UnsteadyJob),
        ("src/test/java/org/shop/cart/TotalsIT.java", Reason::EditedFile),
    ] {
        assert_eq!(reason(main_with(6, 20), output, &[file]), expected, "{file}");
    }
}

#[test]
fn editing_what_a_test_is_named_after_outweighs_a_job_that_is_only_a_little_unsteady() {
    assert_eq!(reason(main_with(2, 60), CART, &["shop/cart.py"]), Reason::NewFailure);
    assert_eq!(reason(main_with(2, 60), CART, &["shop/feed.py"]), Reason::UnsteadyJob);
    assert_eq!(reason(main_with(6, 60), CART, &["shop/cart.py"]), Reason::UnsteadyJob);
}

#[test]
fn prose_alone_is_not_blamed_for_a_test_s_first_failure() {
    for (files, expected) in [
        (&["README.md", "docs/tax.rst", "AUTHORS"][..], Reason::OutOfReach),
        (&["README.md", "requirements.txt"], Reason::NewFailure),
        (&["CMakeLists.txt"], Reason::NewFailure),
        (&["tests/fixtures/invoice.md"], Reason::NewFailure),
    ] {
        assert_eq!(reason(Scenario::green(), TAX, files), expected, "{files:?}");
    }
    assert_eq!(reason(Scenario::green(), "Error: the manual has a dead link", &["README.md"]), Reason::NewFailure);
}

#[test]
fn only_a_lone_time_out_in_another_package_is_out_of_reach() {
    let wrong_value = STALLED.replace("TimeoutError: no heartbeat", "assert 3 == 4");
    let two = format!("{STALLED}\n{}", STALLED.replace("settles", "starts"));
    for (output, file, expected) in [
        (STALLED, "libs/ids/ids.go", Reason::OutOfReach),
        (STALLED, "services/feed/native/codec.c", Reason::NewFailure),
        (STALLED, "Makefile", Reason::NewFailure),
        (STALLED, "libs/ids/go.mod", Reason::NewFailure),
        (FEED, "native/codec.c", Reason::NewFailure),
        (&wrong_value, "libs/ids/ids.go", Reason::NewFailure),
        (&two, "libs/ids/ids.go", Reason::NewFailure),
    ] {
        assert_eq!(reason(Scenario::green(), output, &[file]), expected, "{output} {file}");
    }
}

#[test]
fn a_lint_error_in_another_file_may_have_come_with_a_commit_that_was_not_tested() {
    let (lint, mut scenario) = ("shop/tax.py:3:1: F401 'os' imported but unused", Scenario::green());
    assert_eq!(reason(scenario.clone(), lint, &["shop/cart.py"]), Reason::NewFailure);
    scenario.commit("Nothing ran here");
    assert_eq!(reason(scenario.clone(), lint, &["shop/cart.py"]), Reason::OldBaseline);
    assert_eq!(reason(scenario, lint, &["shop/tax.py"]), Reason::EditedFile);
}

#[test]
fn a_file_of_the_same_name_in_another_package_is_not_the_failure_s_own() {
    let go =
        "--- FAIL: TestRetry (0.01s)\n    client_test.go:9: got 1, want 2\nFAIL\nFAIL\texample.com/shop/feed\t0.1s";
    let from_root = format!("rootdir: /home/runner/work/shop/shop\n{CART}");
    for (output, file, expected) in [
        (go, "cart/client_test.go", Reason::UnsteadyJob),
        (go, "client_test.go", Reason::EditedFile),
        (&from_root, "admin/tests/test_cart.py", Reason::UnsteadyJob),
        (&from_root, "tests/test_cart.py", Reason::EditedFile),
    ] {
        assert_eq!(reason(main_with(6, 20), output, &[file]), expected, "{file}");
    }
}

#[test]
fn a_host_that_an_edited_test_cannot_reach_may_be_mistyped() {
    let output = "FAILED tests/test_feed.py::test_fetch - OSError: Could not resolve host: feeds.exampel.com";
    assert_eq!(reason(Scenario::green(), output, &["shop/cart.py"]), Reason::InfraRule);
    assert_eq!(reason(Scenario::green(), output, &["tests/test_feed.py"]), Reason::EditedTest);
}
