//! Only the step that failed counts, in each CI system's own markup.

use super::{EXIT, NO_DNS, TEST_FAILED, is_infra, kinds, scan, step, texts};
use crate::model::Checkout;
use crate::model::FailureKind::{Generic, Infra, Test};

const NOISE: &str = "old.c:1:1: error: survived";

#[test]
fn actions_passes_over_scripts_earlier_steps_and_clean_up() {
    let log = step("./setup || true", &[NO_DNS, &format!("##[error]{NOISE}")])
        + &step("echo 'a.c:1:1: error: echoed'", &["collected 2 items", TEST_FAILED, EXIT, "Post job cleanup.", NOISE]);
    let found = scan(log);
    assert_eq!(texts(&found), [TEST_FAILED]);
    assert_eq!((found.failures[0].line, found.failures[0].excerpt), (12, [11, 12]));
    assert_eq!(found.failures[0].context, ["collected 2 items", TEST_FAILED]);
    assert_eq!(found.failed_step.as_deref(), Some("Run echo 'a.c:1:1: error: echoed'"));
}

#[test]
fn an_earlier_step_s_errors_do_not_explain_a_silent_failure() {
    assert_eq!(kinds(&scan(step("setup", &[NO_DNS, NOISE]) + &step("check", &[EXIT]))), [Generic]);
    // The first step may have been allowed to fail.
    assert!(!is_infra(&scan(step("setup", &[NO_DNS, EXIT]) + &step("check", &[EXIT]))));
}

#[test]
fn every_failed_script_counts_but_a_failed_upload_does_not() {
    let upload = "##[group]Run acme/upload@v1\nwith:\n##[endgroup]\n##[error]No files were found\n";
    assert_eq!(kinds(&scan(step("setup", &[NO_DNS, EXIT]) + upload)), [Infra]);
    assert_eq!(kinds(&scan(step("setup", &[NO_DNS, EXIT]) + &step("test", &[TEST_FAILED, EXIT]))), [Test, Infra]);
    assert_eq!(texts(&scan(upload)), ["No files were found"]);
}

#[test]
fn gh_prefixes_are_removed_and_name_the_step() {
    let log: String =
        step("pytest", &[TEST_FAILED, EXIT]).lines().map(|row| format!("unit\tRun tests\t{row}\n")).collect();
    let found = scan(log.replace('\x1b', "^["));
    assert_eq!((texts(&found), found.failed_step.as_deref()), (vec![TEST_FAILED], Some("Run tests")));
}

#[test]
fn travis_names_the_command_that_failed() {
    let command = |name: &str, output: &str, code: u8| {
        format!(
            "travis_time:start:01\r\x1b[0K$ {name}\r\n{output}\r\ntravis_time:end:01\r\x1b[0KThe command \"{name}\" exited with {code}.\r\n"
        )
    };
    let found =
        scan(command("make", NOISE, 0) + &command("pytest \\\n -q", TEST_FAILED, 1) + &command("cover", NOISE, 0));
    assert_eq!((texts(&found), found.failures[0].line), (vec![TEST_FAILED], 6));
}

#[test]
fn gitlab_passes_over_earlier_sections_and_after_script() {
    let section = |name: &str, output: &str| {
        format!("section_start:1:{name}\r\x1b[0KBusy\n{output}\nsection_end:2:{name}\r\x1b[0K")
    };
    let job = |script: &str| {
        scan(
            section("get_sources", NO_DNS)
                + &section("step_script", script)
                + &section("after_script", NOISE)
                + "ERROR: Job failed: exit code 1",
        )
    };
    assert_eq!(texts(&job(&format!("$ fetch || true\n{NO_DNS}\n$ pytest\n{TEST_FAILED}"))), [TEST_FAILED]);
    assert_eq!(texts(&job("$ check\nThe kettle is cold"))[0], "The kettle is cold");
}

#[test]
fn jenkins_passes_over_post_build_actions() {
    let pipeline = format!(
        "[2026-01-05T09:00:00.123Z] [Pipeline] {{ (Fetch)\n{NO_DNS}\n[Pipeline] {{ (Test)\n09:00:01 {TEST_FAILED}\n\
         [Pipeline] {{ (Declarative: Post Actions)\n{NOISE}\n[Pipeline] End of Pipeline\nERROR: script returned exit code 1"
    );
    assert_eq!(texts(&scan(pipeline)), [TEST_FAILED]);
    assert!(is_infra(&scan(format!(
        "{NO_DNS}\nBuild step 'Execute shell' marked build as failure\nERROR: no reports"
    ))));
}

#[test]
fn a_traced_script_s_traps_are_not_its_last_words() {
    let found = scan(step(
        "ship",
        &["+ echo 'The kettle is cold'", "The kettle is cold", "+ exit 1", "stopping the cache", EXIT],
    ));
    assert_eq!(texts(&found)[0], "The kettle is cold");
}

#[test]
fn only_the_first_checkout_action_says_what_was_merged() {
    let (head, base) = ("a1".repeat(20), "b2".repeat(20));
    let merge = format!("HEAD is now at 1234567 Merge {head} into {base}");
    let checkout = |output: &str| format!("##[group]Run actions/checkout@v4\n##[endgroup]\n{output}\n");
    let reused = format!("[command]/usr/bin/git reset --hard HEAD\nHEAD is now at 7654321 Older\n{merge}");
    assert_eq!(scan(checkout(&reused)).checkout, Some(Checkout { head, base }));
    assert_eq!(scan(checkout("HEAD is now at 7654321 FailureTopic") + &checkout(&merge)).checkout, None);
    assert_eq!(scan(step("./claim", &[&merge])).checkout, None);
}

#[test]
fn last_words_are_shown_from_their_start() {
    let paragraph = ["sizing", " ", "This change is larger than", "our reviewers can read.", EXIT];
    assert_eq!(texts(&scan(step("size", &paragraph)))[0], "This change is larger than");
    let echoes = ["+ ls", "menu.o", "+ echo 'Stray files:'", "Stray files:", "+ echo a.o", "a.o", "+ exit 1", EXIT];
    assert_eq!(texts(&scan(step("tidy", &echoes)))[0], "Stray files:");
    assert_eq!(texts(&scan(step("list", &["", "one", "two", EXIT])))[0], "two");
}

#[test]
fn of_several_attempts_the_last_is_shown() {
    let error = "fatal: the menu is locked";
    assert_eq!(scan([error, "Retrying in 5 seconds", error].join("\n")).failures[0].line, 3);
    assert_eq!(scan([error, "unlocking", error].join("\n")).failures[0].line, 1);
}

#[test]
fn an_exception_that_gives_no_reason_follows_the_reason() {
    let log = ["error: the menu has no prices", "RuntimeError: menu check failed!"];
    assert_eq!(texts(&scan(log.join("\n"))), log);
}

#[test]
fn pytest_reruns_are_not_the_verdict() {
    let report = "____ test_price ____\nE   assert 5 == 4";
    let passed = scan(format!("==== RERUNS ====\n{report}\n==== 1 passed, 1 rerun in 0.1s ===="));
    assert_eq!((super::tests(&passed).len(), passed.flakes.len()), (0, 1));
    let failed = scan(format!("==== RERUNS ====\n{report}\n==== FAILURES ====\n{report}"));
    assert_eq!((failed.failures[0].line, failed.flakes.len()), (5, 0));
}

#[test]
fn a_pytest_excerpt_holds_the_error_lines_nearby() {
    let source = "    total += 1\n".repeat(15);
    let report = format!("____ test_price ____\n{source}E   assert 5 == 4\n\ntests/test_menu.py:9: AssertionError");
    for log in [report.clone(), format!("{report}\n==== short test summary info ====\n{TEST_FAILED}")] {
        let failure = &scan(&log).failures[0];
        assert!(failure.context.iter().any(|line| line == "E   assert 5 == 4"), "{failure:?}");
        assert_eq!(failure.context, log.lines().collect::<Vec<_>>());
        assert_eq!(failure.excerpt, [1, log.lines().count() as u64]);
    }
}

#[test]
fn one_error_over_several_rows_is_one_failure() {
    let rows = [
        "Error: M3006",
        "",
        "Step `add_tax` failed to apply.",
        "Error code: M14",
        "",
        "The table does not exist.",
        EXIT,
    ];
    assert_eq!(texts(&scan(step("./migrate.sh", &rows))), ["Error: M3006"]);
}
