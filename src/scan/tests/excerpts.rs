//! What is listed, and quoted, is what the author needs for the fix: once, and with its explanation.

use super::{EXIT, scan, step, texts};
use crate::model::Scan;

fn failed(output: &str) -> Scan {
    scan(step("make check", &[output, EXIT]))
}

fn place(scan: &Scan) -> (Option<&str>, Option<u32>) {
    (scan.failures[0].file.as_deref(), scan.failures[0].file_line)
}

#[test]
fn what_only_restates_a_failure_is_not_listed_beside_it() {
    for (cause, restatement) in [
        ("example.com/tax: cannot compile Go 1.30 code", "FAIL\texample.com/menu [build failed]"),
        ("MenuTest > addsTax() FAILED", "##[error]Gradle build failed: see console output for details"),
        ("Error: the menu has no prices", "Failed with exit code: 1"),
        (
            "--- FAIL: TestTax (0.00s)",
            "Execution failed for task ':test'.\n> Process 'command 'go'' finished with non-zero exit value 1",
        ),
    ] {
        let found = failed(&format!("{cause}\n{restatement}"));
        assert_eq!((texts(&found), found.incomplete), (vec![cause], false));
    }
}

#[test]
fn a_second_task_that_fails_in_unknown_words_makes_the_reading_incomplete() {
    let exited = "> Process 'command 'sh'' finished with non-zero exit value 1";
    let tasks = ["test", "docs"].map(|it| format!("> Task :{it} FAILED\nExecution failed for task ':{it}'.\n{exited}"));
    assert!(failed(&format!("--- FAIL: TestTax (0.00s)\n{}", tasks.join("\n"))).incomplete);
}

#[test]
fn another_tool_that_says_it_failed_is_listed() {
    assert_eq!(failed("MenuTest > addsTax() FAILED\n##[error]Webpack build failed").failures.len(), 2);
}

#[test]
fn any_kind_of_space_is_indentation() {
    let found = failed("\u{2009}ERR_PNPM_OUTDATED_LOCKFILE\u{2009} Cannot install");
    assert_eq!(found.failures[0].rule, "js.install");
}

#[test]
fn a_diagnostic_is_quoted_with_its_help_and_without_the_end_of_the_one_before() {
    let error = |line| {
        format!(
            "error[E0308]: mismatched types\n --> src/menu.rs:{line}:5\n  |\n{line} |     tax\n  |     ^^^ expected `u8`\n  |\n\
             help: convert it\n  |\n{line} |     tax.into()\n"
        )
    };
    let found = failed(&format!("{}\n{}", error(4), error(9)));
    let second = found.failures[1].excerpt_text().unwrap();
    assert!(second.contains("9 |     tax.into()") && !second.contains("4 |"), "{second}");
}

#[test]
fn an_error_about_a_file_is_quoted_from_where_the_step_last_named_it() {
    let found = failed(&format!("wrote out/v2/menu.json\n{}ERROR: menu.json not found", "step done\n".repeat(9)));
    assert_eq!(found.failures[0].context[0], "wrote out/v2/menu.json");
}

#[test]
fn a_test_file_that_does_not_load_has_its_message_and_place() {
    let report = "Fixture \"menu\" is not defined\n\n   at fixtures.ts:4\n\n> 4 | base.extend({\n    |      ^\n";
    let found = failed(&format!("{report}\n{report}"));
    assert_eq!(texts(&found), ["Fixture \"menu\" is not defined"]);
    assert_eq!(place(&found), (Some("fixtures.ts"), Some(4)));
    assert_eq!(found.failures[0].reproduce, None);
}

#[test]
fn a_go_test_that_fails_in_a_helper_is_placed_by_its_stack() {
    let found = failed("--- FAIL: TestTax (0.00s)\n    check.go:7:\n      /src/check.go:7\n      /src/tax_test.go:12");
    assert_eq!(place(&found), (Some("/src/tax_test.go"), Some(12)));
}

#[test]
fn gradles_summary_between_a_test_and_its_exception_changes_nothing() {
    let [whole, parted] = ["", "FAILURE: Build failed with an exception.\n"].map(|between| {
        failed(&format!("MenuTest > addsTax() FAILED\n{between}    java.lang.AssertionError at MenuTest.java:9"))
    });
    assert_eq!(place(&parted), (Some("MenuTest.java"), Some(9)));
    assert_eq!(whole.failures[0].message.as_deref(), Some("java.lang.AssertionError"));
    assert_eq!(parted.failures[0].signature, whole.failures[0].signature);
}

#[test]
fn the_reason_comes_before_a_heading_a_usage_line_or_a_wrapper_s_word() {
    let task = "Execution failed for task ':jar'.";
    for (output, first) in [
        (&[task, "> Could not pack the menu.", "   > Entry a.txt is a duplicate", "", "* Try:"][..], 2),
        (&[task, "> Process 'sh' finished with non-zero exit value 1", "", "* Try:"], 0),
        (&["ERROR: usage: menu [options]", "menu: error: no option --tax"], 1),
        (&["upload failed with status: 403", "a", "b", "c", "d", "##[error]Too many retries."], 0),
    ] {
        let found = scan(step("check", &[&output.join("\n"), EXIT]));
        assert_eq!(found.failures[0].text.trim(), output[first].trim());
    }
}
