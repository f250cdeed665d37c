//! The systems that report to GitHub from outside: the failed step is found, with its name and its command.

use super::{NO_DNS, TEST_FAILED, is_infra, scan, texts};

const NOISE: &str = "old.c:1:1: error: survived";

fn assert_reads(log: &str, step: Option<&str>, command: Option<&str>) {
    let found = scan(log);
    assert_eq!((texts(&found), found.incomplete), (vec![TEST_FAILED], false));
    assert_eq!((found.failures[0].step.as_deref(), found.failures[0].command.as_deref()), (step, command));
}

#[test]
fn buildkite() {
    let rows = [
        "~~~ Running global environment hook",
        NOISE,
        "~~~ Running commands",
        "\x1b[90m$\x1b[0m pytest -q",
        "--- Testing",
        &TEST_FAILED.replace("::", ":\x1b_bk;t=1745322209999\x07:"),
        "^^^ +++",
        "🚨 Error: The command exited with status 1",
        "user command error: exit status 1",
        "~~~ Running global pre-exit hook",
        NO_DNS,
    ];
    let log: String = rows.iter().map(|row| format!("\x1b_bk;t=1745322209921\x07{row}\r\r\n")).collect();
    assert_reads(&log, Some("Running commands"), Some("pytest -q"));
}

#[test]
fn circleci() {
    let step = |command, output, end| format!("#!/bin/bash -eo pipefail\r\n{command}\r\n{output}\r\n{end}\r\n");
    let log = step("make || true", NOISE, "CircleCI received exit code 0")
        + &step("pytest", TEST_FAILED, "\r\nExited with code exit status 1\r\nCircleCI received exit code 1");
    assert_reads(&log, Some("pytest"), Some("pytest"));
}

#[test]
fn azure_pipelines() {
    let task = |name: &str, script: &str, output: &str| {
        format!(
            "##[section]Starting: {name}\nDescription  : Fails if it cannot run\nGenerating script.\nScript contents:\n{script}\n\
             ====== Starting Command Output ======\n##[command]/usr/bin/bash a.sh\n{output}\n##[section]Finishing: {name}\n"
        )
    };
    let log = task("Build", "make", NOISE)
        + &task("Test", "pytest", &format!("{TEST_FAILED}\n##[error]Bash exited with code '1'."));
    let log: String = log.lines().map(|row| format!("2026-01-05T09:00:00.1234567Z {row}\n")).collect();
    assert_reads(&log, Some("Test"), Some("pytest"));
}

#[test]
fn jenkins_with_hidden_notes() {
    let note = "\x1b[8mha:////4Kx9+AAAAAB+LCAAAAAAAAP9b=\x1b[0m";
    let log = format!(
        "Started by user {note}ci\n{note}[Pipeline] {{ (Test)\n[2026-01-05T09:00:00.123Z] {note}{TEST_FAILED}\n\
         {note}[Pipeline] End of Pipeline\nERROR: script returned exit code 1\nFinished: FAILURE"
    );
    assert_reads(&log, Some("Test"), None);
}

#[test]
fn prow() {
    let end = |words| format!(r#"{{"component":"entrypoint",{words},"level":"error","time":"2026-01-05T09:00:00Z"}}"#);
    let failed = end(r#""error":"wrapped process failed: exit status 1","msg":"Error executing test process""#);
    assert_reads(&format!("{TEST_FAILED}\n{failed}"), None, None);
    assert!(is_infra(&scan(format!("{NO_DNS}\n{failed}"))));
    assert!(
        scan(format!("{TEST_FAILED}\n{}", end(r#""msg":"Process did not finish before 2h0m0s timeout""#))).incomplete
    );
}
