//! The command for one test starts as the step's does, and a test's name stays one word.

use super::{EXIT, scan, step};

fn command(script: &str, output: &str) -> Option<String> {
    scan(step(script, &[output, EXIT])).failures.remove(0).reproduce
}

#[test]
fn it_keeps_how_the_step_builds_and_drops_what_it_selects() {
    let pytest = "FAILED t.py::test_a - assert 1";
    for (script, output, expected) in [
        (
            "pip install pytest && cd api && uv run pytest -n 4 -c ci.ini tests/",
            pytest,
            "cd api && uv run pytest -c ci.ini t.py::test_a",
        ),
        ("make test", pytest, "pytest t.py::test_a"),
        ("make test", &format!("+ python3 -m pytest -x\n{pytest}"), "python3 -m pytest t.py::test_a"),
        (
            "cargo test -p menu --features $F --release tax",
            "test a::b ... FAILED",
            "cargo test -p menu --release -- --exact a::b",
        ),
    ] {
        assert_eq!(command(script, output).as_deref(), Some(expected));
    }
}

#[test]
fn it_names_the_package_or_task_where_only_one_failed() {
    let go = "--- FAIL: TestTax (0.00s)\nFAIL\nFAIL\texample.com/menu\t0.1s";
    assert_eq!(command("go test ./...", go).unwrap(), "go test example.com/menu -run '^TestTax$'");
    let two = format!("{go}\n{}", go.replace("menu", "cart").replace("Tax", "Sum"));
    assert_eq!(command("go test ./...", &two).unwrap(), "go test ./... -run '^TestTax$'");
    let gradle = "MenuTest > addsTax() FAILED\n> Task :menu:testDebug FAILED";
    assert_eq!(command("./gradlew check", gradle).unwrap(), "./gradlew :menu:testDebug --tests MenuTest.addsTax");
}

#[test]
fn a_runner_that_a_package_script_started_is_found_from_a_shell() {
    for (echo, start) in [
        ("> cross-env TZ=UTC jest --ci", "env 'TZ=UTC' npx jest"),
        ("$ jest", "npx jest"),
        ("+ yarn jest", "yarn jest"),
        ("+ node_modules/.bin/jest", "node_modules/.bin/jest"),
    ] {
        let command = command("make test", &format!("{echo}\nFAIL menu.test.js\n  ● tax")).unwrap();
        assert_eq!(command, format!("{start} menu.test.js -t '^tax$'"));
    }
}

#[test]
fn a_pattern_stays_in_one_pair_of_quotes() {
    let quoted = command("go test", "--- FAIL: TestTax/v1.2 (0.00s)").unwrap();
    assert_eq!(quoted, r"go test ./... -run '^TestTax$/^v1\.2$'");
}

#[test]
fn a_hostile_name_is_quoted_or_refused() {
    let name = "t.py::test_a[$(touch x); 'y' `z`]";
    let quoted = command("pytest", &format!("FAILED {name} - assert 1")).unwrap();
    assert_eq!(shlex::split(&quoted).unwrap(), ["pytest", name]);
    assert_eq!(command("pytest", "FAILED -px.py::test_a - assert 1"), None);
}
