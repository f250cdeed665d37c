//! A scan is the whole set of failures, or says that it is not.

use super::{EXIT, TEST_FAILED, kinds, scan, step, tests, texts};
use crate::model::FailureKind::{Error, Generic, Guess, Lint, Test};

#[test]
fn the_same_diagnostic_counts_once_for_each_position() {
    let lint = |line: &u32| format!("menu.py:{line}:1: E302 expected 2 blank lines\n");
    let signatures = |lines: &[u32]| -> Vec<_> {
        scan(lines.iter().map(lint).collect::<String>()).failures.iter().map(|failure| failure.signature).collect()
    };
    assert_eq!(signatures(&[4, 4]), signatures(&[9]));
    assert_eq!(signatures(&[4, 9, 4]), signatures(&[5, 20]));
    assert_eq!(signatures(&[4, 9]).len(), 2);
}

#[test]
fn namesakes_stay_apart() {
    let log = "____ test_price ____\nE   assert 1\n____ test_price ____\nE   assert 2\n\
        FAILED a/test_x.py::test_price - assert 1\nFAILED b/test_x.py::test_price - assert 2\n\
        FAILED b/test_x.py::test_tax[-1]\nFAILED b/test_x.py::test_tax[1]\n==== 4 failed in 1.0s ====";
    let found = scan(log);
    let names =
        ["a/test_x.py::test_price", "b/test_x.py::test_price", "b/test_x.py::test_tax[-1]", "b/test_x.py::test_tax[1]"];
    assert_eq!((tests(&found), found.incomplete), (names.to_vec(), false));

    let jest = |file| format!("FAIL {file}\n  ● adds tax\n\n    Received: 5\n");
    assert_eq!(tests(&scan(jest("a.test.js") + &jest("b.test.js"))), ["adds tax", "adds tax"]);
}

#[test]
fn a_namesake_in_another_package_changes_the_set() {
    let package = |name| format!("--- FAIL: TestNew (0.00s)\nFAIL\nFAIL\texample.com/{name}\t0.1s\n");
    let signatures = |log: String| -> Vec<_> { scan(log).failures.iter().map(|failure| failure.signature).collect() };
    assert_ne!(signatures(package("menu")), signatures(package("menu") + &package("tax")));
}

#[test]
fn a_count_or_a_cap_marks_the_set_incomplete() {
    assert!(!scan(format!("{TEST_FAILED}\n== 1 failed in 1.0s ==")).incomplete);
    assert!(scan(format!("{TEST_FAILED}\n== 2 failed in 1.0s ==")).incomplete);
    assert!(scan(format!("{TEST_FAILED}\n... and 12 more")).incomplete);
    assert!(scan(format!("== test session starts ==\n{TEST_FAILED}")).incomplete);
    assert!(scan(step("test", &[TEST_FAILED, "##[error]Process completed with exit code 137."])).incomplete);
    assert!(
        scan("a.c:1:1: error: no tax\nmake: *** [a.o] Error 1\n./prices.sh\nmake: *** [prices] Error 3").incomplete
    );
    assert!(scan(step("test", &[TEST_FAILED, "##[error]The action 'test' has timed out after 5 minutes."])).incomplete);

    let many = |count| scan((0..count).map(|n| format!("FAILED t.py::test_{n}\n")).collect::<String>());
    assert_eq!((many(1000).failures.len(), many(1000).incomplete), (1000, false));
    assert_eq!((many(4000).failures.len(), many(4000).incomplete), (1000, true));
}

#[test]
fn a_test_that_passed_on_retry_is_a_flake() {
    let logs = [
        ("t.py::test_a RERUN [ 50%]\nt.py::test_a PASSED [ 50%]", "t.py::test_a"),
        (
            "TRY 1 FAIL [ 0.010s] menu price\ntest price ... FAILED\ntest result: FAILED. 0 passed; 1 failed;\nFLAKY 2/3 [ 0.010s] menu price",
            "menu price",
        ),
        ("FAIL: //menu:price (see a.log)\n//menu:price FLAKY, failed in 1 out of 2 in 1s", "//menu:price"),
        ("1) a.spec.ts:4:1 › price ───\nError: late\n1 flaky\na.spec.ts:4:1 › price ───", "a.spec.ts › price"),
        (
            "[ERROR] a.MenuTest.price -- Time elapsed: 1 s <<< FAILURE!\n[WARNING] Flakes:\n[WARNING] a.MenuTest.price\n\
             [ERROR]   Run 1: MenuTest.price:4 late\n[INFO]   Run 2: PASS",
            "a.MenuTest.price",
        ),
        (
            "[ERROR] price(a.MenuTest)  Time elapsed: 1 s  <<< FAILURE!\n[WARNING] Flakes:\n\
             [WARNING] a.MenuTest.price(a.MenuTest)\n[ERROR]   Run 1: MenuTest.price:4 late\n[INFO]   Run 2: PASS",
            "a.MenuTest.price",
        ),
    ];
    for (log, test) in logs {
        let found = scan(format!("{log}\n{TEST_FAILED}"));
        assert_eq!(texts(&found), [TEST_FAILED], "{log}");
        assert_eq!(found.flakes.iter().map(|flake| flake.test.as_deref()).collect::<Vec<_>>(), [Some(test)]);
    }
    let failed_again = scan("t.py::test_a RERUN [ 50%]\nt.py::test_a FAILED [ 50%]");
    assert_eq!((tests(&failed_again), failed_again.flakes.len()), (vec!["t.py::test_a"], 0));
}

#[test]
fn a_second_command_s_failure_is_kept_and_logged_noise_is_not() {
    let summary = "== 1 failed in 1.0s ==";
    assert_eq!(kinds(&scan(["ValueError: handled", TEST_FAILED, summary].join("\n"))), [Test]);
    assert_eq!(kinds(&scan([TEST_FAILED, summary, "KeyError: 'tax'"].join("\n"))), [Test, Error]);
    assert_eq!(kinds(&scan(["a.py:1:1: F401 'os' unused", TEST_FAILED].join("\n"))), [Test, Lint]);
}

#[test]
fn only_a_stated_error_is_a_guess() {
    let guessed = scan(step("ship", &["Error: no seat", "working", "fatal: no licence", "Error: no seat", EXIT]));
    assert_eq!(kinds(&guessed), [Guess, Guess]);
    for last_words in
        ["3 tests failed", "One or more required jobs did not succeed.", "Job unit failed", "The kettle is cold", ""]
    {
        let found = scan(step("ship", &[last_words, EXIT]));
        assert!(!found.failures.is_empty() && kinds(&found).iter().all(|kind| *kind == Generic), "{last_words}");
    }
    let (cold, hot) = (scan("The kettle is cold"), scan("The kettle is hot"));
    assert_eq!(kinds(&cold), [Generic]);
    assert_ne!(cold.failures[0].signature, hot.failures[0].signature);
}

#[test]
fn an_error_long_before_the_end_excuses_nothing() {
    let found = scan(step("ship", &["Error: no cache", &"working\n".repeat(250), EXIT]));
    assert_eq!((kinds(&found), found.incomplete), (vec![Guess], true));
    let vague = |rows| scan(step("ship", &["The cache could not be read", &"working\n".repeat(rows), EXIT])).incomplete;
    assert_eq!((vague(1), vague(10)), (false, true));
}

#[test]
fn merging_keeps_one_entry_for_a_test_and_drops_generic_lines() {
    let report = "<testsuite failures='3'><testcase classname='tests.test_menu' name='test_price'><failure/></testcase>\
        <testcase classname='tests.test_tax' name='test_price'><failure/></testcase></testsuite>";
    let mut merged = scan(EXIT);
    merged.merge(scan(TEST_FAILED));
    merged.merge(super::SCANNER.scan_junit(report.as_bytes()).unwrap());
    assert_eq!(tests(&merged), ["tests/test_menu.py::test_price", "tests.test_tax.test_price"]);
    assert_eq!((kinds(&merged), merged.incomplete), (vec![Test, Test], true));
}

#[test]
fn a_runner_that_gave_up_is_read_in_full_but_stopped_early() {
    let ending = |log: &str| (scan(log).incomplete, scan(log).stopped_early);
    assert_eq!(ending(&format!("{TEST_FAILED}\n!!! stopping after 1 failures !!!")), (false, true));
    assert_eq!(ending("a.c:1:1: error: no tax"), (false, true));
    assert_eq!(ending(TEST_FAILED), (false, false));
    assert_eq!(ending(&step("jest --bail", &["● adds tax", EXIT])), (false, true));
    let cargo = ["test price ... FAILED", "error: test failed, to rerun pass `--lib`", EXIT];
    assert_eq!(ending(&step("cargo test", &cargo)), (false, true));
    assert_eq!(ending(&step("cargo test --no-fail-fast", &cargo)), (false, false));
}

#[test]
fn an_error_after_the_totals_is_listed_unless_it_restates_them() {
    let after = |row| kinds(&scan(step("check", &["Error: logged", TEST_FAILED, "== 1 failed in 1.0s ==", row, EXIT])));
    assert_eq!(after("Error: schema.sql is out of date"), [Test, Guess]);
    for row in [
        "Error: there were test failures, see above",
        "Error: ./ci.sh exited with code 1",
        "ERROR: tests/test_menu.py::test_price failed",
    ] {
        assert_eq!(after(row), [Test], "{row}");
    }
}

#[test]
fn a_summary_or_a_vague_line_is_not_comparable() {
    let is_comparable = |row| scan(step("ship", &[row, EXIT])).failures.iter().all(|failure| failure.is_comparable());
    assert!(is_comparable("Error: no seat") && is_comparable("docs/menu.md:4: heading is too long"));
    assert!(
        !is_comparable("Error: some problems were found, see above")
            && !is_comparable("The menu could not be published")
    );
}
