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
fn a_hostile_name_is_quoted_or_refused() {
    let name = "t.py::test_a[$(touch x); 'y' `z`]";
    let quoted = command("pytest", &format!("FAILED {name} - assert 1")).unwrap();
    assert_eq!(shlex::split(&quoted).unwrap(), ["pytest", name]);
    assert_eq!(command("pytest", "FAILED -px.py::test_a - assert 1"), None);
}
