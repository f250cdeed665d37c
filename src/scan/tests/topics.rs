//! What a failure carries for `classify`: its frames, its topics and its values. And the noise that is none of it.

use super::{EXIT, scan, step, texts};
use crate::model::{FailureTopic, Quantity, Unit};

fn frames(output: &str) -> Vec<String> {
    let failure = scan(step("make", &[output, EXIT])).failures.remove(0);
    failure.frames.iter().map(|frame| format!("{}:{}", frame.file, frame.line.unwrap())).collect()
}

#[test]
fn frames_are_the_projects_own_and_innermost_first() {
    let traces = [
        (
            "[ERROR] com.acme.MenuTest.tax -- Time elapsed: 0.1 s <<< ERROR!\njava.io.IOException: no\n\
             \tat org.junit.Assert.fail(Assert.java:88)\n\tat com.acme.MenuTest.tax(MenuTest.java:9)\n\
             Caused by: java.lang.IllegalStateException\n\tat io.netty.Buffer.get(Buffer.java:1)\n\
             \tat com.acme.db.Pool$Lease.take(Pool.java:4)",
            ["com/acme/db/Pool.java:4", "com/acme/MenuTest.java:9"],
        ),
        (
            "____ test_tax ____\ntests/test_menu.py:9: in test_tax\n    price()\nmenu/tax.py:4: in price\n    load()\n\
             .venv/lib/python3.12/site-packages/yaml/a.py:1: in load\nE   KeyError: 1",
            ["menu/tax.py:4", "tests/test_menu.py:9"],
        ),
        (
            "Traceback (most recent call last):\n  File \"run.py\", line 9, in <module>\n    price()\n\
             \x20 File \"tax.py\", line 4, in price\n    rates[0]\nKeyError: 0",
            ["tax.py:4", "run.py:9"],
        ),
        (
            "FAIL menu.test.js\n  ● tax\n    TypeError: no\n      at price (src/tax.js:4:1)\n\
             \x20     at run (node_modules/jest/a.js:1:1)\n      at Object.<anonymous> (menu.test.js:9:1)",
            ["src/tax.js:4", "menu.test.js:9"],
        ),
        (
            "panic: no\n\ngoroutine 1 [running]:\nmenu.price()\n\t/src/tax.go:4 +0x1d\ntesting.run()\n\
             \t/usr/local/go/src/testing/testing.go:1 +0x1\nmenu.TestTax()\n\t/src/tax_test.go:9",
            ["/src/tax.go:4", "/src/tax_test.go:9"],
        ),
        (
            "thread 'main' panicked at src/tax.rs:4:5:\nno\nstack backtrace:\n   0: core::panic\n\
             \x20     at /rustc/1/library/core/src/a.rs:1:1\n   1: menu::price\n      at ./src/tax.rs:4:5\n\
             \x20  2: menu::main\n      at ./src/main.rs:9:5",
            ["src/tax.rs:4", "src/main.rs:9"],
        ),
        (
            "Failures:\n\n  1) Menu adds tax\n     Failure/Error: price\n     KeyError:\n       no\n\
             \x20    # ./lib/tax.rb:4:in `price'\n     # /var/gems/rspec/a.rb:1:in `run'\n     # ./spec/menu_spec.rb:9:in `block'",
            ["lib/tax.rb:4", "spec/menu_spec.rb:9"],
        ),
        (
            "  Failed Acme.MenuTest.Tax [1 ms]\n  Error Message:\n   no\n  Stack Trace:\n\
             \x20  at Xunit.Assert.Equal() in /_/Assert.cs:line 1\n   at Acme.Tax.Price() in /src/Tax.cs:line 4\n\
             \x20  at Acme.MenuTest.Tax() in /src/MenuTest.cs:line 9",
            ["/src/Tax.cs:4", "/src/MenuTest.cs:9"],
        ),
        (
            "There was 1 error:\n\n1) MenuTest::testTax\nException: no\n\n/app/vendor/a/b.php:1\n/app/src/Tax.php:4\n/app/tests/MenuTest.php:9",
            ["/app/src/Tax.php:4", "/app/tests/MenuTest.php:9"],
        ),
        (
            "==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x1\n    #0 0x1 in price /src/tax.c:4:2\n\
             \x20   #1 0x2 in main /src/menu.c:9\n    #2 0x3 in __libc_start_main ../csu/libc-start.c:1",
            ["/src/tax.c:4", "/src/menu.c:9"],
        ),
    ];
    let found: Vec<_> = traces.iter().map(|(output, _)| frames(output)).collect();
    assert_eq!(found, traces.map(|(_, expected)| expected));
}

#[test]
fn a_topic_comes_from_the_error_and_not_from_a_name() {
    for (output, expected) in [
        ("FAILED t.py::test_a - TimeoutError: no answer", Some(FailureTopic::Timeout)),
        ("FAILED t.py::test_timed_out - assert 1 == 2", None),
        ("FAILED t.py::test_a - assert config.timeout == 2", None),
        ("[ERROR] Crashed tests:\n[ERROR] com.acme.MenuTest", Some(FailureTopic::Crash)),
        ("ERROR: No matching distribution found for menu==1.0", Some(FailureTopic::Dependencies)),
        ("[ERROR] The sources of these packages couldn't be obtained", Some(FailureTopic::Dependencies)),
        ("src/a.c:1:1: error: failed to resolve module", None),
        ("Error: Artifact not found for name: site", Some(FailureTopic::MissingArtifact)),
    ] {
        let topics = scan(step("make", &[output, EXIT])).failures.remove(0).topics;
        assert_eq!(Vec::from_iter(topics), Vec::from_iter(expected), "{output}");
    }
}

#[test]
fn values_keep_what_the_signature_masks() {
    let failure =
        scan("FAILED t.py::test_a - 3 of s2 took 1m30s and 2 MB, not 0.25, at a.py:7 on 10.0.0.1").failures.remove(0);
    let expected = [(3.0, Unit::Count), (90.0, Unit::Seconds), (2e6, Unit::Bytes), (0.25, Unit::Fraction)];
    assert_eq!(failure.values, expected.map(|(amount, unit)| Quantity(amount, unit)));
}

#[test]
fn noise_is_not_listed() {
    for (output, cause) in [
        (
            " ---> Running in 0123456789ab\nError: an old index\n ---> ba9876543210\n ---> Running in 0123456789ac\nError: no menu",
            "Error: no menu",
        ),
        ("Error: no menu\n++ grep 'ERROR: failed' out.txt\n+++ test FAIL: x", "Error: no menu"),
        ("Error: no menu\nFailed: Command \"make\" exited with status 2", "Error: no menu"),
        (
            "Adds tax | FAIL |\n5 != 6\n--------------------\nMenu | FAIL |\n2 tests, 1 passed, 1 failed",
            "Adds tax | FAIL |",
        ),
    ] {
        assert_eq!(texts(&scan(step("make", &[output, EXIT]))), [cause]);
    }
}

#[test]
fn the_tests_that_a_race_strikes_are_of_its_family() {
    let families = |test: &str, more: &str| {
        let race = "WARNING: DATA RACE\n  menu.price()\n==================";
        let log =
            format!("{race}\n--- FAIL: {test} (0.1s)\n{more}    testing.go:1: race detected during execution of test");
        scan(log).failures.iter().map(|failure| failure.family).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((families("TestTax", "").len(), families("TestTax", "")), (1, families("TestSum", "")));
    assert_eq!(families("TestTax", "    tax_test.go:9: got 5\n").len(), 2);
}

#[test]
fn only_the_cause_is_listed() {
    let kotlin = "e: file:///src/Menu.kt:4:9 Unresolved reference 'tax'.";
    let lint = "menu.py:9: error: Missing return statement  [return]";
    let long_ago = format!("error: a.c: already exists\n{}error: no menu", "made a part\n".repeat(250));
    let xcode = |run, end| {
        format!("Test Case 'A.testTax' started (Iteration {run} of 2).\nTest Case 'A.testTax' {end} (0.1 seconds)")
    };
    let bazel = format!(
        "{0} Test output for //a:t:\n[  FAILED  ] A.Tax\n{0}{0}{0}{0}\n//a:t  FLAKY, failed in 1 out of 2",
        "=".repeat(20)
    );
    for (script, output, cause) in [
        (
            "gradle",
            format!(
                "{kotlin}\nExecution failed for task ':compileKotlin'.\n> A failure occurred\n\nCaused by: a.BException: Compilation error. See log"
            ),
            kotlin,
        ),
        ("pre-commit run", format!("mypy....Failed\n- hook id: mypy\n{lint}"), lint),
        ("pytest || true; mypy .", format!("FAILED t.py::test_a - assert 1\n{lint}"), lint),
        ("make", long_ago, "error: no menu"),
        ("make", "error: no menu\nTry again, error: none given".to_owned(), "error: no menu"),
        ("xcodebuild", format!("{}\n{}\n{lint}", xcode(1, "failed"), xcode(2, "passed")), lint),
        ("bazel test //...", format!("{bazel}\n{lint}"), lint),
        ("gofmt -l . | tee out; test ! -s out", "menu/tax.go".to_owned(), "menu/tax.go"),
    ] {
        assert_eq!(texts(&scan(step(script, &[&output, EXIT]))), [cause], "{script}");
    }
}
