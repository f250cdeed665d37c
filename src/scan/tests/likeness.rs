//! A signature covers the whole error; a family only its words and its place.

use super::scan;
use crate::model::Failure;

fn java(error: &str, frame: &str) -> Failure {
    let log = format!(
        "[ERROR] a.RaftTest.elects -- Time elapsed: 1 s <<< FAILURE!\n{error}\n\tat org.junit.Assert.fail(Assert.java:89)\n\
         \tat {frame}\n\tat a.RaftTest.elects(RaftTest.java:30)\n[INFO] Results:"
    );
    scan(log).failures.remove(0)
}

const FRAME: &str = "a.Cluster.check(Cluster.java:12)";

#[test]
fn a_failure_has_its_parts() {
    let failure = java("java.lang.AssertionError: \nExpected: 4\n     but: was 5", FRAME);
    assert_eq!(failure.message.as_deref(), Some("java.lang.AssertionError:\nExpected: 4\nbut: was 5"));
    assert_eq!(failure.error_type.as_deref(), Some("java.lang.AssertionError"));
    assert_eq!((failure.file.as_deref(), failure.file_line), (Some("RaftTest.java"), Some(30)));
}

#[test]
fn numbers_ids_and_node_names_change_the_signature_but_not_the_family() {
    let first = java("java.io.IOException: s2@group-79A51F445787 and member-a are 12 behind", FRAME);
    let second = java(
        "java.io.IOException: s14@group-B582808378DD and member-c are 3 behind",
        "a.Cluster.check(Cluster.java:99)",
    );
    assert_ne!(first.signature, second.signature);
    assert_eq!(first.family, second.family);
}

#[test]
fn other_words_another_type_or_another_place_are_another_family() {
    let first = java("java.io.IOException: s2 is behind", FRAME);
    for other in [
        java("java.io.IOException: s2 is closed", FRAME),
        java("java.lang.IllegalStateException: s2 is behind", FRAME),
        java("java.io.IOException: s2 is behind", "a.Cluster.stop(Cluster.java:12)"),
    ] {
        assert_ne!(first.family, other.family);
    }
}

#[test]
fn where_a_test_stood_when_time_ran_out_does_not_count() {
    for name in ["org.junit.runners.model.TestTimedOutException", "java.lang.Exception"] {
        let error = format!("{name}: test timed out after 60 seconds");
        assert_eq!(java(&error, FRAME).signature, java(&error, "a.Log.flush(Log.java:7)").signature);
    }
}

#[test]
fn the_last_row_of_a_long_diff_counts() {
    let diff = |last: &str| {
        let rows: String = (0..250).map(|n| format!("E     'price of part {n}': 'as it was before',\n")).collect();
        scan(format!("___ test_menu ___\nE   assert a == b\n{rows}E   + {last}\n")).failures.remove(0)
    };
    assert_ne!(diff("tax").signature, diff("tip").signature);
    assert_eq!(diff("tax").message.as_deref().and_then(|message| message.lines().last()), Some("+ tax"));
}

#[test]
fn a_failure_stored_without_a_family_is_alone_in_its_own() {
    let stored = r#"{"kind":"test","line":1,"excerpt":[1,1],"text":"a","signature":"00000000000000ab","rule":"b"}"#;
    let read: crate::store::ReadScan =
        serde_json::from_str(&format!(r#"{{"scanner":"1","failures":[{stored}]}}"#)).unwrap();
    assert_eq!(read.scan.failures[0].family.0, 0xab);
}

#[test]
fn an_inherited_test_has_one_family_and_a_namesake_another() {
    let failure = |class: &str, declared_in: &str| {
        let log = format!(
            "[ERROR] org.example.{class}.testLoad  Time elapsed: 1.2 s  <<< ERROR!\n\
            java.util.concurrent.TimeoutException: no answer\n\
            \tat org.example.{declared_in}.testLoad({declared_in}.java:40)\n\n\
            [ERROR] Tests run: 9, Failures: 0, Errors: 1, Skipped: 0\n\
            [ERROR] Failed to execute goal org.apache.maven.plugins:maven-surefire-plugin:3.0.0:test (default-test) on project menu: \n"
        );
        let mut failures =
            crate::testing::DEFAULTS.scanner.scan_log(log.as_bytes(), Default::default()).unwrap().failures;
        assert_eq!(failures.len(), 1, "{failures:?}");
        failures.remove(0)
    };
    let (one, other) = (failure("DiskTest", "StoreTests"), failure("MemoryTest", "StoreTests"));
    assert!(one.family == other.family && one.signature != other.signature);
    assert_ne!(failure("DiskTest", "DiskTest").family, failure("MemoryTest", "MemoryTest").family);
}

#[test]
fn cargo_s_closing_line_is_no_part_of_an_error_wherever_the_two_streams_put_it() {
    let report = "failures:\n\n---- tax stdout ----\nError: NoRate\n";
    let (closing, end) = ("error: test failed, to rerun pass `--lib`\n", "\nfailures:\n    tax\n");
    let signature = |log: String| super::scan(log).failures[0].signature;
    assert_eq!(signature(format!("{report}{closing}{end}")), signature(format!("{report}{end}{closing}")));
}
