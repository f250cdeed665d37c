//! What `triager run` makes of recorded output. Only the quarantined failure alone, in a run that ended, may pass.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::derive::scanner_hash;
use crate::model::{Obstacle, Pull, Scan, Shortfall, Standing, Tested, WrappedRun, WrappedVerdict};
use crate::scan::{self, LogContext};
use crate::store::Reader;
use crate::testing::{CART, DEFAULTS, Scenario};

const GO: &str =
    "--- FAIL: TestCart (0.00s)\n    cart_test.go:9: no stock\nFAIL\nFAIL\texample.com/shop\t0.020s\nFAIL\n";

fn pytest() -> String {
    format!("=== short test summary info ===\n{CART}\n=== 1 failed, 12 passed in 0.31s ===\n")
}

fn words(command: &str) -> Vec<String> {
    shlex::split(command).unwrap()
}

fn scan(words: &[String], output: &str) -> Scan {
    DEFAULTS.scanner.scan_wrapped(words, output.as_bytes(), "ci / test").unwrap()
}

/// Each failure of `known` has an issue that quarantines it.
fn quarantining(known: &Scan) -> Scenario {
    let mut scenario = Scenario::green();
    for (failure, number) in known.failures.iter().zip(50..) {
        scenario.issue(number, "Flaky", "skipped", "")["flake"] = json!(failure.family);
    }
    scenario
}

fn change(title: &str, files: Option<&[&str]>) -> Tested {
    let pull = Pull { number: 7, target: "main".into(), title: title.into(), ..Pull::default() };
    Tested::Change { pull: Box::new(pull), files: files.map(|files| files.iter().map(|it| it.to_string()).collect()) }
}

fn judge_on(scenario: &Scenario, tested: Tested, scan: Scan) -> WrappedVerdict {
    let ((store, imported), policy) = (scenario.load(), &DEFAULTS.config.verdicts);
    let mut reader = Reader::new(&store, imported.repo, policy, scanner_hash(&DEFAULTS.scanner)).unwrap();
    let run = WrappedRun { workflow: "ci".into(), job: "test".into(), tested, scan };
    crate::classify::wrapped(&reader.wrapped_facts(run, imported.latest).unwrap(), policy)
}

fn judge(scenario: &Scenario, scan: Scan) -> WrappedVerdict {
    judge_on(scenario, change("Change", Some(&["docs/intro.md"])), scan)
}

fn passes(verdict: &WrappedVerdict) -> bool {
    verdict.obstacle.is_none() && !verdict.standings.is_empty() && verdict.standings.iter().all(Standing::is_waived)
}

/// For each folder of recordings: its name, what it is about, the verdict on `same`, and the other variants that do.
fn recorded(set: &str) -> Vec<(String, Value, WrappedVerdict, Vec<String>)> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(set)).unwrap();
    let mut folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    let outcome = |folder: &Path| {
        let about: Value = serde_json::from_slice(&fs::read(folder.join("about.json")).unwrap()).unwrap();
        let command = about["command"].as_str().unwrap();
        let is_script = command.contains([';', '&', '|', '\n']);
        let words = if is_script { vec!["bash".into(), "-c".into(), command.into()] } else { words(command) };
        let read = |path: &Path| scan(&words, &String::from_utf8_lossy(&fs::read(path).unwrap()));
        let base = read(&folder.join("base.log"));
        let is_known =
            |run: &Scan| run.failures.iter().all(|it| base.failures.iter().any(|known| known.family == it.family));
        let logs = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let logs = logs.filter(|path| path.extension().is_some_and(|it| it == "log") && !path.ends_with("base.log"));
        let passing = logs.filter(|path| {
            Some(read(path)).filter(is_known).is_some_and(|run| passes(&judge(&quarantining(&base), run)))
        });
        let mut passing: Vec<String> = passing.map(|path| path.file_stem().unwrap().display().to_string()).collect();
        passing.retain(|name| name != "same");
        let same = judge(&quarantining(&base), read(&folder.join("same.log")));
        (folder.file_name().unwrap().display().to_string(), about, same, passing)
    };
    folders.iter().map(|folder| outcome(folder)).collect()
}

#[test]
fn only_complete_recorded_runs_pass() {
    let (mut red, mut cut_short, mut passing) = (Vec::new(), Vec::new(), Vec::new());
    for (name, about, same, others) in recorded("runners").into_iter().chain(recorded("pipelines")) {
        passing.extend(others.iter().map(|variant| format!("{name}/{variant}")));
        cut_short.extend((passes(&same) && about["complete"] == false).then(|| name.clone()));
        let why = || same.obstacle.as_ref().map_or_else(|| format!("{:?}", same.standings), |it| format!("{it:?}"));
        red.extend((!passes(&same) && about["complete"] != false).then(|| format!("{name}: {}", why())));
    }
    insta::assert_snapshot!(red.join("\n"));
    assert_eq!(cut_short, [""; 0]);
    // A failure with other values is of the same family. RSpec's totals do not show that a test exited.
    let is_expected = |name: &String| {
        ["/extra-same-rule", "-diff/hidden", "/hidden-value", "rspec/hidden-exit"].iter().any(|it| name.ends_with(it))
    };
    assert!(passing.iter().all(is_expected), "{passing:?}");
}

#[test]
fn a_command_that_may_have_more_to_do_stays_red() {
    for (command, output, is_green) in [
        ("pytest -q", pytest(), true),
        ("uv run python -m pytest -k 'not slow'", pytest(), true),
        ("bash -c 'ruff check . && pytest'", pytest(), true),
        ("bash -c 'pytest && ruff check .'", pytest(), false),
        ("bash -c 'pytest && false'", pytest(), false),
        ("bash -c 'pytest; exit 3'", pytest(), false),
        ("bash -c 'pytest && cp report.xml out'", pytest(), false),
        ("bash -ec 'set -o pipefail; pytest | tee log'", pytest(), true),
        ("pytest --sw", pytest(), false),
        ("sh -ec 'pytest; ./smoke.sh'", pytest(), false),
        ("bash -c './generate.sh; pytest'", pytest(), false),
        ("./ci/check.sh", pytest(), false),
        ("make test lint", pytest(), false),
        ("pytest", format!("{}\nFatal: the database is corrupt\n", pytest()), false),
        ("pytest", format!("=== test session starts ===\ntests/test_cart.py F\n{CART}\n"), false),
        ("go test ./...", GO.into(), true),
        ("go test -failfast ./...", GO.into(), false),
        ("go test -failfast features/...", GO.into(), false),
        ("bash -c 'go test -failfast'", GO.into(), false),
        ("env GOFLAGS=-failfast go test ./...", GO.into(), false),
    ] {
        let run = scan(&words(command), &output);
        let first = Scan { failures: run.failures[..1].to_vec(), ..Scan::default() };
        let verdict = judge(&quarantining(&first), run);
        assert_eq!(passes(&verdict), is_green, "{command}: {verdict:?}");
    }
}

#[test]
fn what_a_test_prints_hides_no_failure() {
    let second = "--- FAIL: TestTax (0.00s)\n    tax_test.go:4: wrong rate\n";
    let command = words("go test -run 'Cart|Tax|Retry' ./...");
    let scenario = quarantining(&scan(&command, GO));
    assert!(passes(&judge(&scenario, scan(&command, GO))));
    for printed in [
        "PASS shop.TestTax (re-run 1) (0.01s)",
        "=== Attempt 2 of 3 ===",
        "##[group]Run go test\ngo test\nshell: /usr/bin/bash -e {0}\n##[endgroup]",
        "##[error]Process completed with exit code 1.",
        "::group::Run go test\ngo test\n::endgroup::",
        "Post job cleanup.",
        "triager run: set aside TestTax (family 0000000000000000): quarantined by #50.",
    ] {
        for output in [format!("{second}{printed}\n{GO}"), format!("{printed}\n{second}{GO}")] {
            assert!(!passes(&judge(&scenario, scan(&command, &output))), "{output}");
        }
    }
}

#[test]
fn a_change_that_touches_the_test_or_its_issue_gets_no_quarantine() {
    let run = scan(&words("pytest"), &pytest());
    let on = |tested| judge_on(&quarantining(&run), tested, run.clone());
    let edited = Standing::TestEdited { path: "tests/test_cart.py".into() };
    assert_eq!(on(change("Tidy", Some(&["tests/test_cart.py"]))).standings, [edited]);
    assert_eq!(on(change("Fixes #50", Some(&["a.py"]))).standings, [Standing::ClaimsFix]);
    assert_eq!(on(change("Fix test_total", Some(&["a.py"]))).standings, [Standing::ClaimsFix]);
    assert_eq!(on(change("Tidy", None)).obstacle, Some(Obstacle::UnknownChange));
    assert_eq!(on(Tested::Unread(Default::default())).obstacle, Some(Obstacle::UnknownChange));
    assert_eq!(on(change("Tidy", Some(&[".github/workflows/ci.yml"]))).obstacle, Some(Obstacle::WorkflowEdited));
    assert!(passes(&on(Tested::Landed { branch: "main".into() })));
}

#[test]
fn a_passing_log_proves_a_script_and_shows_missing_tests() {
    let with_passing_log = |command: &str, passed: usize| {
        let run = scan(&words(command), &pytest());
        let (mut scenario, step) = (quarantining(&run), format!("triager run --retry -- {command}"));
        scenario.main(&[None]);
        scenario.last("job")["log_text"] = json!(format!(
            "##[group]Run {step}\n{step}\nshell: bash\n##[endgroup]\n=== {passed} passed in 0.3s ===\nPost job cleanup.\n"
        ));
        judge(&scenario, run)
    };
    assert!(passes(&with_passing_log("./ci/check.sh", 13)));
    let obstacle = with_passing_log("pytest", 40).obstacle;
    assert!(matches!(obstacle, Some(Obstacle::Shortfall(Shortfall::Fewer { ran: 13, usual: 40, .. }))), "{obstacle:?}");
}

#[test]
fn a_job_that_stays_red_reads_as_it_would_without_the_wrapper() {
    let logged = |script: &str, remarks: &str| {
        let (first, output) = (script.lines().next().unwrap(), pytest());
        let log = format!(
            "##[group]Run {first}\n{script}\nshell: bash\n##[endgroup]\n{output}{remarks}##[error]Process completed with exit code 1.\n"
        );
        let scan = DEFAULTS.scanner.scan_log(log.as_bytes(), LogContext { outline: true, ..LogContext::default() });
        scan.map(|scan| (scan.outline, scan.failures[0].family, scan.failures[0].reproduce.clone())).unwrap()
    };
    let remarks = "\ntriager run: exit code 1 stands: 1 of 1 failure cannot be set aside.\n";
    for script in ["triager run -- pytest -q", "\"$HOME/bin/triager\" run \\\n  --server \"$URL\" \\\n  -- pytest -q"] {
        assert_eq!(logged(script, remarks), logged("pytest -q", ""), "{script}");
    }
}

#[test]
fn a_retry_takes_its_program_from_the_command_and_needs_a_reported_pass() {
    let alone = |command: &str, output: &str| {
        let failure = scan(&words(command), output).failures.remove(0);
        scan::words_for_one_test(&words(command), &failure).map(|words| words.join(" ␣ "))
    };
    let odd = "FAILED tests/test_cart.py::test_total[a; $(touch b)] - assert 3 == 4\n";
    let expected = "python ␣ -m ␣ pytest ␣ -q ␣ tests/test_cart.py::test_total[a; $(touch b)]";
    assert_eq!(alone("python -m pytest -q -n 4 tests", odd).unwrap(), expected);
    assert_eq!(alone("make test", &format!("$ true pytest\n{odd}")), None);
    assert_eq!(alone("bash -c 'cd a && pytest'", odd), None);

    let passed = |command: &str, output: &str, retried: &str| {
        scan::reports_a_pass(&scan(&words(command), output).failures[0], retried.as_bytes()).unwrap()
    };
    assert!(passed("pytest", odd, "collected 1 item\n=== 1 passed in 0.1s ===\n"));
    assert!(!passed("pytest", odd, "collected 1 item\n=== 1 skipped in 0.1s ===\n") && !passed("pytest", odd, ""));
    assert!(!passed("pytest", odd, "collected 1 item\n=== 1 xfailed in 0.1s ===\n"));
    assert!(passed("go test", GO, "--- PASS: TestCart (0.00s)\nPASS\n"));
    assert!(!passed("go test", GO, "--- SKIP: TestCart (0.00s)\nPASS\nok example.com/shop 0.1s\n"));
}

#[test]
fn a_runner_can_be_set_to_fail_fast_outside_its_command_line() {
    let failure = &scan(&words("go test ./..."), GO).failures[0];
    for (flags, fails_fast) in [("-mod=mod -failfast", true), ("-failfast=false", false), ("-race", false)] {
        let read = |name: &str| (name == "$GOFLAGS").then(|| flags.to_owned());
        assert_eq!(scan::is_set_to_fail_fast(failure, read), fails_fast, "{flags}");
    }
}

fn passes_with_all_quarantined(command: &str, output: &str) -> bool {
    let run = scan(&words(command), output);
    passes(&judge(&quarantining(&run), run))
}

#[test]
fn what_tests_only_log_or_skip_keeps_no_job_red() {
    let report = "=== FAILURES ===\n____ test_total ____\nE   assert 3 == 4\ntests/test_cart.py:9: AssertionError";
    let logged = "---- Captured log call ----\nERROR    root:feed.py:4 connection error: retrying";
    for more in [
        logged,
        &format!("=== PASSES ===\n____ test_feed ____\n{logged}"),
        "Name    Stmts   Miss  Cover   Missing",
        "=== short test summary info ===\nSKIPPED [1] tests/test_db.py:3: error: no database",
    ] {
        let output = format!("{report}\n{more}\n{}", pytest());
        assert_eq!(scan(&words("pytest"), &output).failures.len(), 1, "{more}");
        assert!(passes_with_all_quarantined("pytest", &output), "{more}");
    }
    let jest = "FAIL a.test.js\n  ● Console\n\n    console.error\n      Error: no feed\n\n  ● cart › adds\n\n    no stock\n\n\
        Test Suites: 1 failed, 1 total\nTests:       1 failed, 2 passed, 3 total\n";
    assert!(passes_with_all_quarantined("npx jest", jest));
    let vitest = " FAIL  a.test.js > adds\nError: no stock\n ❯ a.test.js:8:11\n⎯⎯⎯[1/1]⎯\n\n Test Files  1 failed (1)\n      \
        Tests  1 failed | 2 passed (3)\n\n::error file=a.test.js,line=8::Error: no stock%0A ❯ a.test.js:8:11%0A%0A\n";
    assert!(passes_with_all_quarantined("npx vitest run", vitest));
}

#[test]
fn tests_that_never_ran_keep_the_job_red() {
    assert!(passes_with_all_quarantined("go test ./...", GO));
    assert!(!passes_with_all_quarantined("go test ./...", &GO.replacen("FAIL\nFAIL\t", "FAIL\t", 1)));
    let errors = |names: &[&str]| {
        let lines: String =
            names.iter().map(|it| format!("ERROR tests/test_db.py::{it} - OSError: no heartbeat\n")).collect();
        let count = if names.len() == 1 { "1 error" } else { "2 errors" };
        passes_with_all_quarantined(
            "pytest",
            &format!("=== short test summary info ===\n{lines}=== 3 passed, {count} in 0.31s ===\n"),
        )
    };
    assert!(errors(&["test_read"]) && !errors(&["test_read", "test_write"]));
    let mocha = |name| {
        let output = format!("  2 passing (4ms)\n  1 failing\n\n  1) cart\n       {name}:\n     Error: no heartbeat\n");
        passes_with_all_quarantined("npx mocha", &output)
    };
    assert!(mocha("adds") && !mocha(r#""before all" hook for "adds""#));
    let manifest = |_: &str| Some(r#"{"scripts": {"test": "jest", "posttest": "eslint ."}}"#.to_owned());
    let commands = ["npm test", "npm run unit", "npx jest test"];
    assert_eq!(commands.map(|it| scan::has_a_later_script(&words(it), manifest)), [true, false, false]);
    for command in ["nyc npm test", "npm --loglevel silent test"] {
        assert!(scan::has_a_later_script(&words(command), manifest), "{command}");
    }
}
