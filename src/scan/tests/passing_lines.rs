//! A passing run of the same job says which lines are not the cause.

use super::{EXIT, NO_DNS, SCANNER, TEST_FAILED, is_infra, scan, step, texts};
use crate::model::Scan;
use crate::scan::LogContext;

fn beside(green: &str, log: &str) -> Scan {
    let passing_lines = SCANNER.passing_lines(green.as_bytes()).unwrap();
    SCANNER
        .scan_log(log.as_bytes(), LogContext { passing_lines: Some(&passing_lines), ..LogContext::default() })
        .unwrap()
}

#[test]
fn the_last_new_line_is_shown_and_is_not_comparable() {
    let green = step("ship", &["Error: no cache at /tmp/abc for run 12", "Stopping after 4.2s"]);
    let log =
        step("ship", &["Error: no cache at /tmp/xyz for run 13", "The kettle is cold", "Stopping after 9.1s", EXIT]);
    let found = beside(&green, &log);
    assert_eq!((texts(&found)[0], found.failures[0].is_comparable()), ("The kettle is cold", false));
}

#[test]
fn an_outage_that_a_passing_run_has_too_excuses_nothing() {
    let log = step("ship", &[NO_DNS, EXIT]);
    assert!(is_infra(&scan(&log)) && !is_infra(&beside(&step("ship", &[NO_DNS]), &log)));
}

#[test]
fn a_failed_test_is_never_dropped() {
    assert_eq!(texts(&beside(TEST_FAILED, TEST_FAILED)), [TEST_FAILED]);
}

#[test]
fn a_new_error_of_an_earlier_step_is_the_guess_for_a_silent_one() {
    let found =
        beside(&step("version", &["v1"]), &(step("version", &["fatal: no tags"]) + &step("test -n ''", &[EXIT])));
    assert_eq!((texts(&found), found.failures[0].is_comparable()), (vec!["fatal: no tags"], false));
}
