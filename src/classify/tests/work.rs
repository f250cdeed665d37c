//! An excused job clears a merge only if it is shown to have done all its work. `tests/pipelines` holds what real
//! tools and wrappers printed: `base` fails one check, `same` fails it again, and each `hidden-` run fails more.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::model::{Class, CommitVerdict, Decision, Reason, Shortfall, WorkUnit};
use crate::testing::{DEFAULTS, Scenario, TAX, as_json, via_export};

const EXIT: &str = "##[error]Process completed with exit code 1.\n";

fn log(script: &str, output: &str, end: &str) -> String {
    let first = script.lines().next().unwrap();
    format!(
        "##[group]Run {first}\n{script}\nshell: /usr/bin/bash -e {{0}}\n##[endgroup]\n{output}\n{end}Post job cleanup.\n"
    )
}

/// Main passes, then fails twice, and so does a pull request on top.
fn history(passing: Option<String>, base: &str, head: &str) -> Scenario {
    let mut scenario = Scenario::green();
    scenario.last("job")["log_text"] = json!(passing);
    for _ in 0..2 {
        scenario.main(&[Some("")]);
        scenario.last("job")["log_text"] = base.into();
    }
    scenario.fail("");
    scenario.last("job")["log_text"] = head.into();
    scenario
}

fn shortfall(script: &str, passing: Option<&str>, output: &str) -> Option<Shortfall> {
    let failed = log(script, output, EXIT);
    let verdict = history(passing.map(|it| log(script, it, "")), &failed, &failed).judge().verdict;
    assert_eq!(verdict.decision == Decision::Allow, verdict.jobs[0].shortfall.is_none(), "{script}");
    verdict.jobs[0].shortfall.clone()
}

struct Pipeline {
    folder: PathBuf,
    script: String,
    is_complete: bool,
}

impl Pipeline {
    fn all() -> Vec<Self> {
        let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/pipelines")).unwrap();
        let read = |folder: PathBuf| {
            let about: Value = serde_json::from_slice(&fs::read(folder.join("about.json")).unwrap()).unwrap();
            Self {
                folder,
                script: about["command"].as_str().unwrap().to_owned(),
                is_complete: about["complete"] == true,
            }
        };
        let mut all: Vec<_> = folders.map(|entry| read(entry.unwrap().path())).collect();
        all.sort_by(|a, b| a.folder.cmp(&b.folder));
        assert_eq!(all.len(), 24);
        all
    }

    fn log(&self, variant: &str, script: &str) -> String {
        let output = fs::read_to_string(self.folder.join(format!("{variant}.log"))).unwrap();
        log(script, &output, if variant == "green" { "" } else { EXIT })
    }

    fn judge(&self, script: &str, head: &str) -> CommitVerdict {
        history(Some(self.log("green", script)), &self.log("base", script), head).judge().verdict
    }
}

#[test]
fn only_a_pipeline_that_ran_every_check_and_hides_nothing_may_merge() {
    let mut lines = Vec::new();
    for pipeline in Pipeline::all() {
        let names = fs::read_dir(&pipeline.folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let mut variants: Vec<_> = names.filter(|name| name.starts_with("hidden-") || name == "same.log").collect();
        variants.sort();
        for variant in variants.iter().map(|name| name.trim_end_matches(".log")) {
            let verdict = pipeline.judge(&pipeline.script, &pipeline.log(variant, &pipeline.script));
            let (job, name) = (&verdict.jobs[0], pipeline.folder.file_name().unwrap().display());
            assert!(
                verdict.decision != Decision::Allow || (variant == "same" && pipeline.is_complete),
                "{name} {variant}"
            );
            let shortfall = job.shortfall.as_ref().map(|it| format!(", {it:?}")).unwrap_or_default();
            lines.push(format!(
                "{name} {variant}: {}, {}{shortfall}",
                job.class.unwrap().name(),
                verdict.decision.name()
            ));
        }
    }
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn with_no_passing_log_nothing_that_left_a_check_out_may_merge() {
    for pipeline in Pipeline::all() {
        let log = |variant| pipeline.log(variant, &pipeline.script);
        let variants = ["hidden-exit"].into_iter().filter(|it| pipeline.folder.join(format!("{it}.log")).exists());
        for variant in variants.chain((!pipeline.is_complete).then_some("same")) {
            let decision = history(None, &log("base"), &log(variant)).judge().verdict.decision;
            assert_ne!(decision, Decision::Allow, "{} {variant}", pipeline.script);
        }
    }
}

#[test]
fn a_log_that_is_cut_off_or_a_script_that_goes_on_never_merges() {
    let mut random = fastrand::Rng::with_seed(1);
    for pipeline in Pipeline::all().iter().filter(|it| it.is_complete) {
        let whole = pipeline.log("same", &pipeline.script);
        let exit = whole.rfind(EXIT).unwrap();
        for cut in [random.usize(..exit), exit - random.usize(..exit.min(200)), exit] {
            let verdict = pipeline.judge(&pipeline.script, &whole[..whole.floor_char_boundary(cut)]);
            assert_ne!(verdict.decision, Decision::Allow, "{} at {cut}", pipeline.script);
        }
        let joint = random.choice(["\n", " && ", "; ", "\ncat out | "]).unwrap();
        let more =
            random.choice(["./check.sh", "flake8", "git diff --exit-code", "test -f out", "npm run e2e", "jq -e .ok"]);
        let longer = format!("{}{joint}{}", pipeline.script, more.unwrap());
        assert_ne!(pipeline.judge(&longer, &pipeline.log("same", &longer)).decision, Decision::Allow, "{longer}");
    }
}

#[test]
fn the_script_must_reach_its_last_check() {
    let never_ran = |command: &str| Some(Shortfall::NeverRan { command: command.to_owned() });
    let counted = format!("{TAX}\n1 failed, 23 passed in 1s");
    let echoed = format!("> shop@1.0.0 test\n> pytest && mypy .\n{TAX}");
    for (script, output, expected) in [
        ("pip install -e .\nflake8\npytest | tee out.txt\necho done", TAX, None),
        ("pytest\nflake8", TAX, never_ran("flake8")),
        ("pytest | pretty-print\nls | sort", TAX, None),
        ("pytest\ncat schema.json | ./validate.py", TAX, never_ran("./validate.py")),
        ("pytest\ncat out.txt | grep -q OK", TAX, never_ran("grep -q OK")),
        ("pytest || rc=1\ntest ${rc:-0} -eq 0", TAX, None),
        ("n=$(cat count)\npytest\ntest $n -eq 0", TAX, never_ran("test $n -eq 0")),
        ("pytest --version\npytest\nflake8 || true\nfind . -name '*.pyc' -delete\ntail out >> $SUMMARY", TAX, None),
        ("pytest | tee out\ntest ${PIPESTATUS[0]} -eq 0", TAX, None),
        ("pytest --cov --no-cov-on-fail", TAX, Some(Shortfall::NoPassingLog)),
        ("pytest || rc=1\nblack --diff . || rc=1", TAX, Some(Shortfall::NoPassingLog)),
        ("flake8", "shop/cart.py:2:6: E999 SyntaxError: '(' was never closed", Some(Shortfall::StoppedEarly)),
        ("pytest unit\npytest e2e", &counted, never_ran("pytest e2e")),
        ("pytest unit\npytest e2e", TAX, Some(Shortfall::MayNotHaveRun { command: "pytest e2e".to_owned() })),
        ("pytest || true\n./check.sh", TAX, never_ran("./check.sh")),
        ("docker run shop sh -c 'pytest && mypy .'", TAX, never_ran("mypy .")),
        ("npm test", &echoed, never_ran("mypy .")),
        ("make unit e2e", TAX, Some(Shortfall::MayNotHaveRun { command: "make e2e".to_owned() })),
        ("./ci.sh", TAX, Some(Shortfall::NoPassingLog)),
        ("bash -e <<END | tee out\npytest\nmypy .\nEND\necho done", TAX, never_ran("mypy .")),
        ("for d in a b; do pytest $d; done", TAX, Some(Shortfall::MayNotHaveRun { command: "pytest $d".to_owned() })),
        ("for d in a b; do pytest $d || rc=1; done", TAX, Some(Shortfall::NoPassingLog)),
    ] {
        assert_eq!(shortfall(script, None, output), expected, "{script}");
    }
}

/// The tests fail as on the base, and all else that the step runs is silent when it passes.
fn silent_shortfall(script: &str) -> Option<Shortfall> {
    let failed = format!("tests/test_tax.py F.\n{TAX}\n1 failed, 23 passed in 1s");
    shortfall(script, Some("tests/test_tax.py ..\n24 passed in 1s"), &failed)
}

#[test]
fn a_script_in_quotes_must_reach_its_last_check_too() {
    for template in [
        "bash -euo pipefail -c 'SCRIPT'",
        "su ci -c 'SCRIPT'",
        "nix-shell --run='SCRIPT'",
        "eval \"SCRIPT\"",
        "sh -c \"bash -c 'SCRIPT'\"",
        "bash <<< 'SCRIPT'",
        "echo 'SCRIPT' | bash",
        "cat > t.sh <<END\nSCRIPT\nEND\nbash t.sh",
        "ALL='SCRIPT'\nsh -c \"$ALL\"",
    ] {
        let with = |script| silent_shortfall(&template.replace("SCRIPT", script));
        assert_eq!(with("pytest && flake8"), Some(Shortfall::NeverRan { command: "flake8".into() }), "{template}");
        assert_eq!(with("flake8 && pytest"), None, "{template}");
    }
    let unsure = |command: &str| Some(Shortfall::MayNotHaveRun { command: command.to_owned() });
    assert_eq!(silent_shortfall("python - <<END\nrun_tests\nrun_lint\nEND"), unsure("python -"));
    assert_eq!(silent_shortfall("docker run shop make unit lint"), unsure("make lint"));
    for script in ["tox -- -m 'not (slow or net)'", "echo 'Testing; wait'\n./ci.sh", "cat >a <<END\nb\nc\nEND\n./ci.sh"]
    {
        assert_eq!(silent_shortfall(script), None, "{script}");
    }
}

#[test]
fn a_noted_failure_may_still_keep_later_checks_from_running() {
    let unsure = |command: &str| Some(Shortfall::MayNotHaveRun { command: command.to_owned() });
    let never_ran = || Some(Shortfall::NeverRan { command: "flake8".to_owned() });
    for (script, expected) in [
        ("pytest || rc=1\nflake8 || rc=1\nif [ $rc != 0 ]; then exit 1; fi", None),
        ("if ! pytest; then rc=1; fi\nif ! flake8; then rc=1; fi\nexit $rc", None),
        ("pytest || rc=1\nif [ $rc = 0 ]; then flake8 || rc=1; fi", unsure("flake8")),
        ("pytest || rc=1\n[ $rc = 0 ] && { flake8 || rc=1; }", unsure("flake8")),
        ("pytest || rc=1\ntest $rc = 0\nflake8 || rc=1", unsure("flake8")),
        ("pytest || { rc=1; echo a; echo b; echo c; exit 1; }\nflake8 || rc=1", unsure("flake8")),
        ("pytest || rc=1\ncase $rc in 0) flake8 || rc=1;; esac", unsure("flake8")),
        ("if ! pytest; then rc=1; else flake8 || rc=1; fi", unsure("flake8")),
        ("pytest || { rc=1; kill $$; }\nflake8 || rc=1", unsure("flake8")),
        ("trap '[ $? = 0 ] && flake8' EXIT\npytest", never_ran()),
        ("trap 'rc=$?; ./stop.sh; exit $rc' EXIT\npytest", None),
        ("set +e\npytest\na=$?\nflake8\nb=$?", None),
        ("set +e\nset -o errexit\npytest\na=$?\nflake8\nb=$?", never_ran()),
        ("(set +e; true)\npytest\na=$?\nflake8\nb=$?", never_ran()),
        ("sh -c 'set +e; true'\npytest\na=$?\nflake8\nb=$?", never_ran()),
        ("make unit lint || rc=1\nflake8 || rc=1", unsure("make lint")),
        ("for c in pytest flake8; do $c || rc=1; done\nexit $rc", None),
        ("for c in pytest flake8; do $c || rc=1; [ $rc = 0 ] || break; done", unsure("$c")),
        ("for c in pytest flake8; do if ! $c; then exit 1; fi; done", unsure("$c")),
        ("for c in pytest flake8; do if $c; then echo ok; else break; fi; done", unsure("$c")),
        ("for c in pytest flake8; do $c && echo ok || break; done", unsure("$c")),
        ("for try in 1 2; do pytest && exit 0; done\nexit 1", None),
        ("for try in 1 2; do if pytest; then break; fi; done", None),
    ] {
        assert_eq!(silent_shortfall(script), expected, "{script}");
    }
}

#[test]
fn a_script_that_any_wrapper_echoes_must_reach_its_last_check() {
    let run = |script: &str, echo: &str| {
        let failed = format!("{echo}\n{TAX}\n1 failed, 23 passed in 1s\nmake: *** [Makefile:2: check] Error 1");
        shortfall(script, Some(&format!("{echo}\n24 passed in 1s")), &failed)
    };
    for (script, echo) in [
        ("deno task ci", "Task ci pytest && flake8"),
        ("hatch run ci", "cmd [1] | .venv/bin/pytest -q; flake8"),
        ("make check", "set -e; pytest; flake8"),
        ("make check", "pytest -q \\\n\t&& flake8"),
        ("make check", "pytest && \\\nflake8"),
        ("npm test", "> shop@1.0.0 test\n> set -e\n> pytest\n> flake8\n"),
    ] {
        assert_eq!(run(script, echo), Some(Shortfall::NeverRan { command: "flake8".to_owned() }), "{echo}");
    }
    for echo in ["Task ci flake8 && pytest", "#5 RUN pip install pytest && rm -r ~/.cache && ldconfig"] {
        assert_eq!(run("./ci.sh", echo), None, "{echo}");
    }
}

#[test]
fn a_check_that_prints_nothing_may_have_failed_beside_the_excused_one() {
    for check in ["git diff --quiet", "black --check -q .", "test -s dist/app.js"] {
        let expected = Some(Shortfall::MayHaveFailed { command: check.to_owned() });
        assert_eq!(silent_shortfall(&format!("pytest || rc=1\n{check} || rc=1\nexit $rc")), expected);
        assert_eq!(silent_shortfall(&format!("if ! {check}; then rc=1; fi\npytest || rc=1\nexit $rc")), expected);
        assert_eq!(silent_shortfall(&format!("{check}\npytest")), None);
    }
    assert_eq!(silent_shortfall("if [ $OS = Linux ]; then args=--cov; fi\npytest $args"), None);
}

#[test]
fn each_call_of_a_package_s_script_must_be_seen_to_start_and_none_be_killed() {
    let run = |script: &str, echoes: &[&str]| shortfall(script, None, &format!("{}\n\n{TAX}", echoes.join("\n\n")));
    let (npm, yarn) = ("> shop@1.0.0 test\n> pytest", "yarn run v1.22.22\n$ pytest");
    let never_ran = |command: &str| Some(Shortfall::NeverRan { command: command.to_owned() });
    assert_eq!(run("npm --prefix web test\nnpm --prefix api test", &[npm]), never_ran("npm --prefix api test"));
    assert_eq!(run("yarn --cwd web test\nyarn --cwd api test", &[yarn]), never_ran("yarn --cwd api test"));
    assert_eq!(run("yarn\nyarn lint\nyarn test", &["yarn run v1.22.22\n$ eslint .", yarn]), None);
    for runner in ["run-p test:*", "npm-run-all --parallel test:*", "concurrently -k npm:test:*"] {
        let echoes =
            [&format!("> shop@1.0.0 ci\n> {runner}"), "> shop@1.0.0 test:a\n> tsc", "> shop@1.0.0 test:b\n> pytest"];
        assert_eq!(run("npm run ci", &echoes), Some(Shortfall::MayNotHaveRun { command: runner.to_owned() }));
    }
    assert!(silent_shortfall("run-s -s test:*").is_some());
}

#[test]
fn a_tool_s_output_does_not_show_which_command_started_it() {
    let lint = "shop/cart.py:3:1: F401 'os' imported but unused";
    assert_eq!(shortfall("pip install .\nflake8", None, lint), None);
    let unsure = Some(Shortfall::MayNotHaveRun { command: "flake8".to_owned() });
    assert_eq!(shortfall("./style.sh && flake8", Some("Checking the style"), lint), unsure);
    let twice = format!("3 passed in 1s\n{TAX}\n1 failed, 23 passed in 1s");
    assert_eq!(shortfall("pytest unit && pytest e2e", None, &twice), Some(Shortfall::NoPassingLog));
}

#[test]
fn the_run_must_do_what_a_passing_one_does() {
    let failed = format!("{TAX}\n1 failed, 23 passed in 1s");
    assert_eq!(shortfall("./ci.sh", Some("24 passed in 1s"), &failed), None);
    let fewer = Shortfall::Fewer { ran: 24, usual: 487, of: WorkUnit::Tests };
    assert_eq!(shortfall("pytest", Some("487 passed in 1s"), &failed), Some(fewer));
    let missing = Shortfall::MissingOutput { line: "Checking the schema".to_owned() };
    assert_eq!(shortfall("./ci.sh", Some("24 passed in 1s\nChecking the schema"), &failed), Some(missing));
}

#[test]
fn an_outline_comes_through_an_export_and_the_hold_says_what_is_missing() {
    let failed = log("pytest", &format!("{TAX}\n1 failed, 23 passed in 1s"), EXIT);
    let scenario = history(Some(log("pytest", "487 passed in 1s", "")), &failed, &failed);
    let (judgement, (store, imported)) = (scenario.judge(), scenario.load());
    assert_eq!(via_export(&store, &imported, &DEFAULTS), as_json(&judgement));
    let said = crate::report::phrases::holds_in_full(crate::report::Markup::Terminal, &judgement.verdict).unwrap();
    assert!(said.ends_with("24 of 487 tests ran"), "{said}");
}

#[test]
fn a_pull_request_cannot_supply_the_passing_run() {
    let failed = log("./ci.sh", &format!("{TAX}\n1 failed, 23 passed in 1s"), EXIT);
    let mut scenario = history(None, &failed, &failed);
    let other = scenario.open(8);
    scenario.job(&other, "test", None)["log_text"] = log("./ci.sh", "24 passed in 1s", "").into();
    assert_eq!(scenario.judge().verdict.jobs[0].shortfall, Some(Shortfall::NoPassingLog));
}

#[test]
fn errors_that_differ_only_in_what_is_dropped_are_not_alike() {
    let diff = |last: &str| {
        let rows: String = (0..400).map(|row| format!("E     + row {row}\n")).collect();
        format!("____ test_menu ____\n{rows}E     + {last}\n=== short test summary info ===\nFAILED t.py::test_menu")
    };
    let line = |length: usize| move |middle: &str| format!("{TAX} {0} {middle} {0}", "and so on ".repeat(length));
    let outputs: [&dyn Fn(&str) -> String; 3] = [&diff, &line(400), &line(4000)];
    for output in outputs {
        let class = |head| {
            history(None, &log("pytest", &output("tax"), EXIT), &log("pytest", &output(head), EXIT))
                .judge()
                .verdict
                .jobs[0]
                .class
        };
        assert_eq!((class("tax"), class("tip") == Some(Class::BrokenBase)), (Some(Class::BrokenBase), false));
    }
}

#[test]
fn a_masked_value_counts_where_the_base_repeats_it() {
    let took = |time: &str| log("pytest", &format!("FAILED t.py::test_load - AssertionError: took {time}"), EXIT);
    assert_eq!(history(None, &took("2.5s"), &took("2.5s")).reason(), Reason::FailsOnBase);
    assert_eq!(history(None, &took("2.5s"), &took("9.5s")).reason(), Reason::OtherValues);
    assert_eq!(history(None, &took("2.5s"), &took("4.5s")).judge().verdict.decision, Decision::Wait);
    assert_eq!(history(None, &took("2ms"), &took("5ms")).reason(), Reason::FailsOnBase);
}

#[test]
fn a_wrapper_s_line_in_other_words_keeps_the_excuse_and_a_further_one_does_not() {
    let failed = |lines: &str| log("pytest", &format!("{TAX}\n1 failed, 23 passed in 1s\n{lines}"), EXIT);
    let (old, new) = ("task: Failed to run task \"unit\"", "task: Failed to run task \"tests\"");
    let outcome = |lines: &str| {
        let verdict = history(None, &failed(old), &failed(lines)).judge().verdict;
        (verdict.jobs[0].class.unwrap(), verdict.decision)
    };
    assert_eq!(outcome(old), (Class::BrokenBase, Decision::Allow));
    assert_eq!(outcome(new), (Class::BrokenBase, Decision::Wait));
    assert_eq!(outcome(&format!("{old}\n{new}")), (Class::Unknown, Decision::Wait));
}

#[test]
fn another_line_at_a_level_that_opens_most_lines_keeps_the_excuse_and_holds_the_merge() {
    let outcome = |lines: usize| {
        let usual: String = (0..lines).map(|part| format!("[INFO] Packing part {part}\n")).collect();
        let failed = |said: &str| log("./ci.sh", &format!("{usual}[INFO] {said}\nKeyError: 'tax'"), EXIT);
        let passing = Some(log("./ci.sh", &usual, ""));
        let verdict = history(passing, &failed("Using the old index"), &failed("Using the new index")).judge().verdict;
        (verdict.jobs[0].class.unwrap(), verdict.decision)
    };
    assert_eq!(outcome(60), (Class::BrokenBase, Decision::Wait));
    assert_eq!(outcome(3), (Class::Unknown, Decision::Wait));
}

#[test]
fn an_edit_explains_a_few_missing_tests_and_no_edited_script_is_known_to_have_run() {
    let decision = |passed: usize, file: &str| {
        let failed = |passed: usize| log("./ci.sh", &format!("{TAX}\n1 failed, {passed} passed in 1s"), EXIT);
        let mut scenario = history(Some(log("./ci.sh", "487 passed in 1s", "")), &failed(486), &failed(passed));
        scenario.last("head")["files"] = json!([file]);
        scenario.judge().verdict.decision
    };
    assert_eq!(decision(484, "tests/test_other.py"), Decision::Allow);
    for (passed, file) in [(484, "shop/cart.py"), (23, "tests/test_other.py"), (23, "src/a.rs"), (486, "ci.sh")] {
        assert_eq!(decision(passed, file), Decision::Wait, "{passed} {file}");
    }
}

#[test]
fn a_size_above_that_of_the_base_s_only_run_holds_the_merge() {
    for (size, decision) in [(251, Decision::Allow), (700, Decision::Wait)] {
        let failed = |size: u32| format!("FAILED t.py::test_size - AssertionError: bundle is {size} KB");
        let mut scenario = Scenario::green();
        scenario.main(&[Some(&failed(251))]);
        scenario.fail(&failed(size));
        assert_eq!(scenario.judge().verdict.decision, decision);
    }
}

fn outcome(script: &str, [passing, base, head]: [&str; 3]) -> (Class, Decision) {
    let scenario = history(Some(log(script, passing, "")), &log(script, base, EXIT), &log(script, head, EXIT));
    let verdict = scenario.judge().verdict;
    (verdict.jobs[0].class.unwrap(), verdict.decision)
}

const CLEARED: (Class, Decision) = (Class::BrokenBase, Decision::Allow);
const HELD: (Class, Decision) = (Class::BrokenBase, Decision::Wait);
const UNEXCUSED: (Class, Decision) = (Class::Unknown, Decision::Wait);

#[test]
fn an_unknown_tool_s_further_finding_needs_no_word_of_trouble() {
    let passing = "src/a.txt read\nsrc/b.txt read\nStarted at 10:15:01.250";
    let base = "src/a.txt read\nsrc/a.txt has todo\nsrc/b.txt read\nStarted at 11:20:07.125";
    for (more, expected) in [
        ("src/c.txt read", CLEARED),
        ("Downloading the word list", CLEARED),
        ("src/b.txt has todo", UNEXCUSED),
        ("src/b.txt is too long", UNEXCUSED),
        ("src/b.txt:3: cache is spelt with an e", UNEXCUSED),
        ("WARNING: cannot parse src/b.txt", UNEXCUSED),
        ("Please sort the list", HELD),
    ] {
        let head = format!("{more}\n{}", base.replace(".125", ".5"));
        assert_eq!(outcome("wordcheck src", [passing, base, &head]), expected, "{more}");
    }
}

#[test]
fn a_tool_that_fails_on_warnings_is_compared_by_them() {
    let failed = |what: &str| format!("src/a.md\n  5:1  warning  Found {what}\n\n1 warning");
    let base = failed("a bare link");
    assert_eq!(outcome("mdcheck", ["src/a.md: fine", &base, &base]), CLEARED);
    assert_eq!(outcome("mdcheck", ["src/a.md: fine", &base, &failed("an empty heading")]), UNEXCUSED);
    let base = "src/a.ts:4:1 lint/style/useConst ━━━━━━\n\n  × This let is never reassigned.\n";
    let head = format!("src/b.ts:2:1 lint/style/noVar ━━━━━━\n\n  ! Use let or const.\n\n{base}");
    assert_eq!(outcome("biome ci --error-on-warnings", ["", base, base]), CLEARED);
    assert_eq!(outcome("biome ci --error-on-warnings", ["", base, &head]), HELD);
}

#[test]
fn a_new_line_may_have_an_unknown_tool_s_own_word_for_a_pass() {
    let passing = "case cart opens: good\ncase cart totals: good\ncase tax rounds: good";
    let base = passing.replace("totals: good", "totals: 4 for 3");
    for (more, expected) in
        [("case tax adds up: good", Class::BrokenBase), ("case tax adds up: 2 for 1", Class::Unknown)]
    {
        assert_eq!(outcome("smoke", [passing, &base, &format!("{base}\n{more}")]).0, expected, "{more}");
    }
}

#[test]
fn a_known_failure_does_not_hide_an_unknown_tool_s_in_the_same_script() {
    let built: String = (0..1500).map(|part| format!("building part {part}\n")).collect();
    let usual = format!("{built}  Cart\n    ✔ opens\ntests/test_a.py ...\n");
    let (passing, base) = (format!("{usual}24 passed in 1s"), format!("{usual}{TAX}\n1 failed, 23 passed in 1s"));
    for (before, after, expected) in [
        ("", "  Tax\n    ✔ rounds\ntests/test_b.py ..", CLEARED),
        ("", "at Context.<anonymous> (test/cart.js:3:36)", CLEARED),
        ("", "src/b.md:2:1 - Unknown word (recieve)", UNEXCUSED),
        ("", "Warning 11 in b.tex line 2: use an ellipsis", UNEXCUSED),
        ("src/b.go\n", "", UNEXCUSED),
        ("", "Please regenerate the price list", HELD),
    ] {
        let head = format!("{before}{base}\n{after}");
        assert_eq!(outcome("./ci.sh", [&passing, &base, &head]), expected, "{before}{after}");
    }
}

#[test]
fn a_package_that_the_change_adds_must_have_run_too() {
    let passing = "Scope: 2 of 3 workspace projects\n3 passed in 1s\n3 passed in 1s";
    let failed =
        |scope: &str| format!("Scope: {scope} workspace projects\n3 passed in 1s\n{TAX}\n1 failed, 2 passed in 1s");
    assert_eq!(shortfall("pnpm -r test", Some(passing), &failed("2 of 3")), None);
    let fewer = Shortfall::Fewer { ran: 2, usual: 3, of: WorkUnit::Packages };
    assert_eq!(shortfall("pnpm -r test", Some(passing), &failed("3 of 4")), Some(fewer));
    let kept_going = format!("{}\n ERR_PNPM_RECURSIVE_FAIL ", failed("2 of 3"));
    assert_eq!(shortfall("pnpm -r --no-bail test", Some(passing), &kept_going), None);
}

#[test]
fn ticks_count_where_a_runner_sums_up_only_its_failures() {
    let passing = "  ✔ cart › opens\n  ✔ cart › closes\n  3 tests passed";
    let failed = |last: &str| format!("  ✔ cart › opens\n{TAX}\n{last}  1 test failed");
    assert_eq!(shortfall("pytest", Some(passing), &failed("  ✔ cart › closes\n")), None);
    assert_eq!(
        shortfall("pytest", Some(passing), &failed("")),
        Some(Shortfall::Fewer { ran: 2, usual: 3, of: WorkUnit::Tests })
    );
}

#[test]
fn a_hidden_script_must_print_the_lines_that_close_a_passing_run() {
    let run = |script: &str, on_pass: &str, on_failure: &str| {
        let failed = format!("{TAX}\n1 failed, 23 passed in 1s\n{on_failure}");
        shortfall(script, Some(&format!("24 passed in 1s\n{on_pass}")), &failed)
    };
    for last in ["All checks passed!", "OK", "0 issues.", "0 errors", "Compiled in 2s", "GET http://localhost/up 200"] {
        let missing = Some(Shortfall::MissingOutput { line: last.to_owned() });
        assert_eq!(run("./ci.sh", last, ""), missing, "{last}");
        assert_eq!(run("make all", last, "make: *** [Makefile:2: all] Error 1"), missing, "{last}");
        assert_eq!(run("./ci.sh", last, last), None, "{last}");
    }
    for script in [
        "bash ci.sh <<END\nyes\nEND",
        "./wrap.sh sh -c pytest",
        "source ci.sh",
        "lua ci.lua",
        "mise run ci",
        "./ci.sh\nflake8 || true",
        "./ci.sh || rc=1\nflake8 || rc=1",
    ] {
        let missing = Some(Shortfall::MissingOutput { line: "All checks passed!".to_owned() });
        assert_eq!(run(script, "All checks passed!", ""), missing, "{script}");
    }
    assert_eq!(run("./ci.sh", "All checks passed", "Some checks failed"), None);
    assert_eq!(run("tox", "congratulations :) (3.9 seconds)", "evaluation failed :( (1.2 seconds)"), None);
    assert_eq!(run("./ci.sh", "Result: PASS", "Result: FAIL"), None);
    assert!(run("./ci.sh", "Result: PASS\nAll checks passed!", "Result: FAIL").is_some());
    assert!(run("./ci.sh", "round 1\nround 2", "round 1").is_some());
    assert_eq!(run("pytest\necho All good", "All good", ""), None);
}

#[test]
fn a_goal_of_make_may_have_silent_parts_after_the_one_that_failed() {
    let run = |echo: &str, target: &str| {
        let failed = format!("{echo}\n{TAX}\n1 failed, 23 passed in 1s\nmake: *** [Makefile:3: {target}] Error 1");
        shortfall("make check", Some(&format!("{echo}\n24 passed in 1s")), &failed)
    };
    assert_eq!(run("", "unit"), Some(Shortfall::MayNotHaveRun { command: "make check".to_owned() }));
    assert_eq!((run("pytest -q", "unit"), run("", "check")), (None, None));
    let failed = format!("{TAX}\n1 failed, 23 passed in 1s\nmake: *** [Makefile:3: test] Error 1");
    let later = Some(Shortfall::NeverRan { command: "pytest e2e".to_owned() });
    assert_eq!(shortfall("make test\npytest e2e", Some("24 passed in 1s"), &failed), later);
    assert_eq!(shortfall("make\nmake test", Some("24 passed in 1s"), &failed), None);
}
