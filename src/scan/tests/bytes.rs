//! Any bytes read like clean ones, and nothing secret or unprintable comes out.

use std::io::{self, Read};

use super::{EXIT, SCANNER, TEST_FAILED, scan, step, texts};
use crate::model::Scan;
use crate::sanitize::{clean_log, clean_text};

pub fn cleaned(log: &[u8]) -> String {
    let mut output = Vec::new();
    clean_log(log, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn a_log_as_people_save_it_reads_like_a_clean_one() {
    let log = step("pytest", &["größe", TEST_FAILED, EXIT]);
    let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{log}").encode_utf16().flat_map(order).collect::<Vec<_>>();
    let forms = [
        log.replace('\n', "\r\n").into_bytes(),
        log.replace('\n', "\r\r\n").into_bytes(),
        log.replace("2026", "\u{feff}2026").into_bytes(),
        log.replace("FAILED", "\x1b[1;31mFAI\x1b[0mLED\x1b]8;;https://example.com\x07\x1b(B\0").into_bytes(),
        log.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for form in forms {
        assert_eq!(scan(form), scan(&log));
    }
}

#[test]
fn bare_carriage_returns_part_rows_but_not_lines() {
    let log = format!("first\nFetching: 1% (1/9)\rFetching: 50% (4/9)\r{TEST_FAILED}\rdone\n");
    let found = scan(&log);
    assert_eq!((texts(&found), found.failures[0].line), (vec![TEST_FAILED], 2));
    assert_eq!(cleaned(log.as_bytes()), format!("first\nFetching: 1% (1/9)\r{TEST_FAILED}\rdone\n"));
}

#[test]
fn a_file_with_carriage_returns_alone_gives_the_same_failures() {
    let identities =
        |log: &str| -> Vec<_> { scan(log).failures.iter().map(|failure| (failure.kind, failure.signature)).collect() };
    let recovered = (0..50).fold(format!("{}\n", super::NO_DNS), |log, n| format!("{log}{n} parts made\n"));
    for log in ["___ test_a ___\nE   assert 5 == 4\n", &recovered] {
        assert_eq!(identities(&log.replace('\n', "\r")), identities(log));
    }
}

#[test]
fn invalid_and_empty_input_is_no_error() {
    assert_eq!(scan(""), Scan::default());
    assert_eq!(texts(&scan(b"Error: bad \xff\xc3 byte")), ["Error: bad \u{fffd}\u{fffd} byte"]);
    assert_eq!(clean_text("a\x1b[2Jb\u{9b}\u{202e}c\rd\r\n\n\te\x07"), "abc d\n\n\te");
}

#[test]
fn a_huge_line_keeps_both_ends_and_the_numbering() {
    let log = || b"Error: ".chain(io::repeat(b'x').take(5 << 20)).chain(&b" was killed\nfatal: again\n"[..]);
    let found = SCANNER.scan_log(log(), Default::default()).unwrap();
    assert_eq!(found.failures.iter().map(|failure| failure.line).collect::<Vec<_>>(), [1, 2]);
    let mut stored = Vec::new();
    clean_log(log(), &mut stored).unwrap();
    assert!(stored.len() < 4200 && stored.starts_with(b"Error: x") && stored.ends_with(b"was killed\nfatal: again\n"));
}

#[test]
fn an_unfinished_escape_ends_with_its_row() {
    for escape in ["\x1b]0;title", "\x1b[3", "\x1b"] {
        let found = scan(format!("start\n{escape}\n{}\nend\n", super::TEST_FAILED));
        assert_eq!((found.failures[0].line, found.failures[0].text.as_str()), (3, super::TEST_FAILED));
    }
}
