//! JUnit XML gives the same sort of failures as a log.

use super::{SCANNER, kinds, tests, texts};
use crate::model::FailureKind::{Infra, Test};
use crate::model::Scan;

pub const REPORT: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="menu" failures="1" errors="1">
  <testcase classname="a.MenuTest" name="passes"><system-out>error</system-out></testcase>
  <testcase classname="a.MenuTest" name="skips"><skipped/></testcase>
  <testcase classname="a.MenuTest" name="price" file="a\MenuTest.java" line="9" time="0.1">
    <failure message="expected &lt;4&gt; but was 5"><![CDATA[at a.MenuTest.price]]></failure>
    <rerunFailure message="again"/>
  </testcase>
  <testcase classname="a.MenuTest" name="rates"><error>UnknownHostException: rates.example.com &amp; more</error></testcase>
  <testcase classname="a.MenuTest" name="late"><flakyFailure message="late"/></testcase>
</testsuite>"#;

fn read(report: impl AsRef<[u8]>) -> anyhow::Result<Scan> {
    SCANNER.scan_junit(report.as_ref())
}

#[test]
fn failures_errors_and_flakes_are_told_apart() {
    let found = read(REPORT).unwrap();
    let expected = [
        "a.MenuTest.price: expected <4> but was 5",
        "a.MenuTest.rates: UnknownHostException: rates.example.com & more",
    ];
    assert_eq!((texts(&found), kinds(&found), found.incomplete), (expected.to_vec(), vec![Test, Infra], false));
    let first = &found.failures[0];
    assert_eq!((first.line, first.file.as_deref(), first.file_line), (6, Some("a/MenuTest.java"), Some(9)));
    assert_eq!(found.flakes.iter().map(|flake| flake.test.as_deref()).collect::<Vec<_>>(), [Some("a.MenuTest.late")]);
}

#[test]
fn the_signature_follows_the_error_and_not_the_run() {
    let signature = |report: &str| read(report).unwrap().failures[0].signature;
    assert_eq!(signature(REPORT), signature(&REPORT.replace("0.1", "7.2").replace("\"9\"", "\"30\"")));
    assert_ne!(signature(REPORT), signature(&REPORT.replace("was 5", "was 6")));
}

#[test]
fn encodings_and_stray_bytes_do_not_matter() {
    let utf16: Vec<u8> = format!("\u{feff}{REPORT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (start, end) = REPORT.split_once("error</system-out>").unwrap();
    let stray = [start.as_bytes(), b"\xff\x1b & </system-out>", end.as_bytes()].concat();
    for form in [utf16, stray, format!("\u{feff}{}", REPORT.replace('\n', "\r\n")).into_bytes()] {
        assert_eq!(read(form).unwrap(), read(REPORT).unwrap());
    }
}

#[test]
fn any_line_ending_gives_the_same_signature() {
    let signature = |ending: &str| {
        let report = format!("<testsuite><testcase name='a'><failure>one{ending}two</failure></testcase></testsuite>");
        read(report).unwrap().failures[0].signature
    };
    assert_eq!([signature("\r"), signature("\r\n")], [signature("\n"); 2]);
}

#[test]
fn a_reference_to_a_control_code_spoils_nothing_else() {
    let found = read(REPORT.replace("expected", "&#27;[31mexpected&#0;")).unwrap();
    assert_eq!(found.failures[0], read(REPORT).unwrap().failures[0]);
}

#[test]
fn a_broken_report_never_reads_as_complete() {
    let cut = read(&REPORT[..REPORT.find("name=\"rates\"").unwrap()]).unwrap();
    assert_eq!((tests(&cut), cut.incomplete), (vec!["a.MenuTest.price"], true));
    assert!(read(REPORT.replace("errors=\"1\"", "errors=\"2\"")).unwrap().incomplete);
    assert_eq!(read("<testsuite>\n<testcase>").unwrap_err().to_string(), "line 2: the report ends early");
    assert_eq!(read("<project/>").unwrap_err().to_string(), "not a JUnit report: it has no <testsuite> element");
}
