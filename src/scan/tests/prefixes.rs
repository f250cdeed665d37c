//! Whatever a wrapper puts before each row, the failures are the same.

use super::{EXIT, scan, step, tests};
use crate::model::{Scan, Signature};

const JEST: &str =
    "> jest\n\nFAIL menu.test.js\n  ● adds tax\n\n    Expected: 4\n    Received: 5\n\nTests: 1 failed, 1 total";

fn signatures(scan: &Scan) -> Vec<Signature> {
    scan.failures.iter().map(|failure| failure.signature).collect()
}

#[test]
fn a_prefix_changes_no_signature() {
    let prefixes = [
        "[00:41:0N] ",
        "[  N.25s] ",
        "N.512 ",
        "#12 N.456 ",
        "2026-01-05 09:00:0N ",
        "Jan 05 09:00:0N ",
        "tests  | ",
        "web-1  | ",
        "@shop/web:test:unit: ",
        "packages/web test: ",
        "[web]: ",
        "[0] ",
        "web: ",
        "3: ",
    ];
    let expected = signatures(&scan(step("check", &[JEST, EXIT])));
    for prefix in prefixes {
        let rows: Vec<_> = JEST.lines().enumerate().map(|(n, row)| prefix.replace('N', &n.to_string()) + row).collect();
        assert_eq!(signatures(&scan(step("check", &[&rows.join("\n"), EXIT]))), expected, "{prefix}");
    }
}

#[test]
fn tasks_that_print_in_turns_are_read_apart() {
    let rows: Vec<_> =
        JEST.lines().enumerate().map(|(n, row)| format!("web:test: {row}\napi:build:       step {n}")).collect();
    assert_eq!(signatures(&scan(rows.join("\n"))), signatures(&scan(JEST)));
}

#[test]
fn the_columns_of_gh_are_known_with_spaces_for_tabs() {
    for (gap, name) in [("    ", "Unit tests"), (" ", "Run jest")] {
        let log: String =
            step("jest", &[JEST, EXIT]).lines().map(|row| format!("test (1){gap}Unit tests{gap}{row}\n")).collect();
        let found = scan(log);
        assert_eq!((tests(&found), found.failed_step.as_deref()), (vec!["adds tax"], Some(name)));
    }
}
