//! Errors that did not fail the job: those of steps that were allowed to fail, and of earlier attempts.

use super::{EXIT, NO_DNS, SCANNER, TEST_FAILED, kinds, scan, step, tests};
use crate::model::FailureKind::{Generic, Lint, Test};
use crate::model::Scan;
use crate::scan::LogContext;

const LINT: &str = "menu.py:1:1: F401 'os' imported but unused";
const OTHER_TEST: &str = "FAILED tests/test_feed.py::test_feed - TimeoutError: late";
const AGAIN: &str = "##[warning]Attempt 1 failed. Reason: Child_process exited with error code 1";

fn failing_in(name: &str, log: &str) -> Scan {
    SCANNER.scan_log(log.as_bytes(), LogContext { failed_step: Some(name), ..LogContext::default() }).unwrap()
}

#[test]
fn only_steps_before_the_failed_one_were_tolerated() {
    let log = step("flake8", &[LINT, EXIT]) + &step("pytest", &[TEST_FAILED, EXIT]);
    assert_eq!(kinds(&failing_in("Run pytest", &log)), [Test]);
    assert_eq!(kinds(&failing_in("Run flake8", &log)), [Test, Lint]);
    assert_eq!(kinds(&failing_in("Unit tests", &log)), [Test, Lint]);
}

#[test]
fn a_tolerated_step_explains_a_bare_exit_but_no_silent_check() {
    let then =
        |script| failing_in(&format!("Run {script}"), &(step("pytest", &[TEST_FAILED, EXIT]) + &step(script, &[EXIT])));
    assert_eq!((kinds(&then("exit 1")), then("exit 1").incomplete), (vec![Test], true));
    assert_eq!(kinds(&then("git diff --quiet")), [Generic]);
}

#[test]
fn a_test_that_failed_in_an_earlier_attempt_only_is_a_flake() {
    let found = scan(step("retry pytest", &[TEST_FAILED, OTHER_TEST, AGAIN, TEST_FAILED, EXIT]));
    assert_eq!((tests(&found), found.failures[0].line), (vec!["tests/test_menu.py::test_price"], 8));
    assert_eq!(found.flakes.iter().map(|flake| flake.line).collect::<Vec<_>>(), [6]);
}

#[test]
fn an_attempt_that_stopped_early_proves_no_flake() {
    let found = scan(step("retry pytest", &[OTHER_TEST, AGAIN, TEST_FAILED, "!! stopping after 1 failures !!", EXIT]));
    assert_eq!((tests(&found).len(), found.flakes.len(), found.incomplete), (2, 0, true));
}

#[test]
fn an_earlier_attempt_s_outage_excuses_nothing() {
    assert!(kinds(&scan(step("retry check", &[NO_DNS, AGAIN, EXIT]))).iter().all(|kind| *kind == Generic));
}

#[test]
fn what_a_test_prints_hides_nothing() {
    let printed = [
        AGAIN,
        EXIT,
        "Post job cleanup.",
        "##[group]Run tests",
        "##[group]Run a\na\nshell: sh\n##[endgroup]",
        "section_start:1:after_script",
        "[Pipeline] { (Declarative: Post Actions)",
        "The command \"a\" exited with 0.",
        "~~~ Running commands",
    ];
    for marker in printed {
        let log = step("pytest", &[OTHER_TEST, marker, TEST_FAILED, EXIT]);
        assert_eq!(tests(&failing_in("Run pytest", &log)).len(), 2, "{marker}");
        // A whole header is told from the runner's own only by the name of the failed step.
        assert!(marker.contains("shell") || tests(&scan(&log)).len() == 2, "{marker}");
    }
}
