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
            "(cd api && uv run pytest -c ci.ini t.py::test_a)",
        ),
        ("pytest --timeout 5 --new t.py", pytest, "pytest --timeout 5 --new t.py"),
        ("make test", pytest, "pytest t.py::test_a"),
        ("make test", &format!("+ python3 -m pytest -x\n{pytest}"), "python3 -m pytest -x t.py::test_a"),
        (
            "cargo test -p menu --features $F --release tax",
            "test a::b ... FAILED",
            "cargo test -p menu --features $F --release -- --exact a::b",
        ),
        ("uv run --python \"$PY\" pytest $FILES", pytest, "uv run --python \"$PY\" pytest t.py::test_a"),
        ("docker run -v $PWD:/app shop pytest", pytest, "docker run -v $PWD:/app shop pytest t.py::test_a"),
        ("PYTHONPATH=$PWD/src pytest -c $CFG", pytest, "env PYTHONPATH=$PWD/src pytest -c $CFG t.py::test_a"),
        ("cargo clippy -- -D warnings", "error: unused import\n --> src/a.rs:1:5", "cargo clippy -- -D warnings"),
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
        ("> cross-env TZ=UTC jest --ci", "env 'TZ=UTC' npx jest --ci"),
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

#[test]
fn it_changes_nothing_and_fix_does() {
    for (script, output, reproduce, fix) in [
        (
            "ruff format --check src",
            "Would reformat: src/a.py",
            Some("ruff format --check src/a.py"),
            "ruff format src/a.py",
        ),
        ("ruff check --fix .", "a.py:1:8: F401 [*] unused", Some("ruff check --no-fix a.py"), "ruff check --fix a.py"),
        (
            "npx prettier -c src",
            "[warn] src/a.ts",
            Some("npx prettier --check src/a.ts"),
            "npx prettier --write src/a.ts",
        ),
        ("cargo fmt --all -- --check", "Diff in src/a.rs:1:", Some("cargo fmt --all --check"), "cargo fmt --all"),
        ("cd web && pnpm i", "ERR_PNPM_OUTDATED_LOCKFILE stale", None, "(cd web && pnpm install --lockfile-only)"),
    ] {
        let failure = scan(step(script, &[output, EXIT])).failures.remove(0);
        assert_eq!((failure.reproduce.as_deref(), failure.fix.as_deref()), (reproduce, Some(fix)));
    }
}

#[test]
fn files_and_commands_are_from_the_root_where_the_log_shows_the_folder() {
    let (pytest, lint) = ("FAILED t.py::test_a - assert 1", "src/a.ts\n  1:1  error  unused  no-unused");
    for (script, output, file, reproduce) in [
        (
            "pytest",
            format!("rootdir: /home/runner/work/shop/shop/api\n{pytest}"),
            "api/t.py",
            "(cd api && pytest t.py::test_a)",
        ),
        ("pytest", format!("Building in workspace /ci/7\nrootdir: /ci/7\n{pytest}"), "t.py", "pytest t.py::test_a"),
        ("npm run lint -w apps/web", lint.to_owned(), "apps/web/src/a.ts", "(cd apps/web && npx eslint src/a.ts)"),
        (
            "npm run lint -ws",
            format!("{lint}\nnpm error location /__w/shop/shop/ui"),
            "ui/src/a.ts",
            "(cd ui && npx eslint src/a.ts)",
        ),
        ("eslint .", format!("D:\\a\\shop\\shop\\{lint}"), "src/a.ts", "npx eslint src/a.ts"),
    ] {
        let failure = scan(step(script, &[&output, EXIT])).failures.remove(0);
        assert_eq!(
            (failure.file.as_deref(), failure.reproduce.as_deref(), failure.is_from_root),
            (Some(file), Some(reproduce), true)
        );
    }
    let outside = scan(step("pytest", &["rootdir: /src", pytest, EXIT])).failures.remove(0);
    assert_eq!((outside.file.as_deref(), outside.is_from_root), (Some("t.py"), false));
}
