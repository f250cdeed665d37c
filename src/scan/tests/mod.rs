//! The scanner, through its own interface.

mod attempts;
mod bytes;
mod dialects;
mod excerpts;
mod infra;
mod inputs;
mod junit;
mod likeness;
mod passing_lines;
mod prefixes;
mod properties;
mod recorded;
mod reproduce;
mod rules;
mod secrets;
mod sets;
mod structure;
mod tools;
mod topics;

use std::sync::LazyLock;

use crate::model::{FailureKind, Scan};
use crate::scan::{RuleConfig, Scanner};

static SCANNER: LazyLock<Scanner> = LazyLock::new(|| Scanner::new(&RuleConfig::default()).unwrap());

const TEST_FAILED: &str = "FAILED tests/test_menu.py::test_price - assert 5 == 4";
const NO_DNS: &str = "curl: (6) Could not resolve host: files.example.com";
const EXIT: &str = "##[error]Process completed with exit code 1.";

fn scan(log: impl AsRef<[u8]>) -> Scan {
    SCANNER.scan_log(log.as_ref(), Default::default()).unwrap()
}

/// A script step of GitHub Actions.
fn step(script: &str, output: &[&str]) -> String {
    let header =
        [&format!("##[group]Run {script}"), &format!("\x1b[36;1m{script}\x1b[0m"), "shell: /bin/sh", "##[endgroup]"];
    let rows = header.iter().chain(output).flat_map(|text| text.lines());
    rows.map(|row| format!("2026-01-05T09:00:00.1234567Z {row}\n")).collect()
}

fn kinds(scan: &Scan) -> Vec<FailureKind> {
    scan.failures.iter().map(|failure| failure.kind).collect()
}

fn texts(scan: &Scan) -> Vec<&str> {
    scan.failures.iter().map(|failure| failure.text.as_str()).collect()
}

fn tests(scan: &Scan) -> Vec<&str> {
    scan.failures.iter().filter_map(|failure| failure.test.as_deref()).collect()
}

fn is_infra(scan: &Scan) -> bool {
    !scan.incomplete && !scan.failures.is_empty() && kinds(scan).iter().all(|kind| *kind == FailureKind::Infra)
}
