//! What holds for every input: the fast matcher agrees with the plain one, and cleaning changes no result.

use std::io::{self, Read};
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::bytes::cleaned;
use super::{SCANNER, scan, tools};
use crate::scan::TrialPattern;

struct Chunked<'a>(&'a [u8], usize);

impl Read for Chunked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = buffer.len().min(self.1);
        self.0.read(&mut buffer[..size])
    }
}

/// Every rule's examples, whole reports of tools, and the markup and mess that surround them.
static FRAGMENTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let reports = tools::samples().into_values().map(|sample| tools::fill(&sample.log, "price", "5", "17"));
    SCANNER.examples().map(str::to_owned).chain(reports).map(String::into_bytes).collect()
});
const MESS: [&[u8]; 24] = [
    b"\n",
    b"\n",
    b"\r\n",
    b"\r",
    b" ",
    b"\t",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xc2",
    b"\x1b[31m",
    b"\x1b",
    b"^[[",
    b"^",
    b"\0",
    b"\n##[group]Run a\n##[endgroup]\n",
    b"\n##[error]",
    b"\n2026-01-05T09:00:00.1234567Z ",
    b"\na\tb\t2026-01-05T09:00:00Z ",
    b"\nsection_start:1:step_script\r",
    b"token=abcdefgh",
    b"https://a:bcd@",
    b"-----BEGIN PRIVATE KEY-----\nabcd\n",
    b"5% (1/9)",
    b"\n+ exit 1\n",
];

fn logs() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        8 => select(&FRAGMENTS[..]).prop_map(|text| [&text[..], b"\n"].concat()),
        8 => select(&MESS[..]).prop_map(<[u8]>::to_vec),
        2 => prop::collection::vec(any::<u8>(), 0..20),
        1 => (0..20_000_usize).prop_map(|length| vec![b'.'; length]),
    ];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

fn patterns() -> impl Strategy<Value = String> {
    let atom = select(&["a", "B", "ab", "abc1", "é", r"\d", "[a-c]", "(?i:b)", ".", " ", "^", "$", r"\b"][..]);
    atom.prop_map(str::to_owned).prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 2..5).prop_map(|parts| parts.concat()),
            1 => prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| format!("(?:{})", parts.join("|"))),
            1 => (inner, select(&["?", "*", "+", "{2}", "{1,3}"][..])).prop_map(|(part, times)| format!("({part}){times}")),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_fast_matcher_agrees_with_the_plain_one_at_any_chunk_size(log in logs(), size in prop_oneof![1..9_usize, 9..9000_usize]) {
        prop_assert_eq!(SCANNER.scan_log(Chunked(&log, size), Default::default()).unwrap(), SCANNER.scan_log_plainly(&log[..]).unwrap());
    }

    #[test]
    fn a_cleaned_log_scans_like_the_raw_one(log in logs()) {
        let stored = cleaned(&log);
        prop_assert!(!stored.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t')));
        prop_assert_eq!(&cleaned(stored.as_bytes()), &stored);
        let found = scan(&log);
        prop_assert!(found.failures.iter().all(|failure| (failure.excerpt[0]..=failure.excerpt[1]).contains(&failure.line)));
        prop_assert_eq!(scan(&stored), found);
    }

    #[test]
    fn any_pattern_finds_what_a_plain_search_finds(pattern in patterns(), rows in prop::collection::vec("[abB](ab|abc1|[abcB17é ]){0,12}[abc1]", 40)) {
        let regex = regex::Regex::new(&pattern).unwrap();
        let expected: Vec<_> = (1..).zip(rows.clone()).filter(|(_, row)| regex.is_match(row)).collect();
        prop_assert_eq!(TrialPattern::new(&pattern).unwrap().matches(rows.join("\n").as_bytes()).unwrap(), expected);
    }

    #[test]
    fn arbitrary_bytes_are_a_log_and_never_a_report(bytes in prop::collection::vec(any::<u8>(), 0..2000)) {
        prop_assert_eq!(scan(&bytes), scan(cleaned(&bytes)));
        prop_assert!(SCANNER.scan_junit(&bytes[..]).is_err());
        prop_assert!(SCANNER.scan_junit_archive(io::Cursor::new(&bytes)).is_err());
    }
}

#[test]
fn the_result_does_not_depend_on_where_the_window_moves() {
    let reports: String =
        tools::samples().values().map(|sample| tools::fill(&sample.log, "price", "5", "17") + "\n").collect();
    let found = |padding: usize| -> Vec<_> {
        let failures = scan("working\n".repeat(padding) + &reports + &"\n".repeat(90)).failures;
        failures.into_iter().map(|failure| (failure.line - padding as u64, failure.signature)).collect()
    };
    let expected = found(10);
    assert!(expected.len() > 30);
    for padding in (2300..3100).step_by(100) {
        assert_eq!(found(padding), expected);
    }
}
