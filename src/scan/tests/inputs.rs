//! Files, archives and folders, told apart by content.

use std::fs;
use std::io::{Cursor, Write};
use std::sync::Mutex;

use super::junit::REPORT;
use super::{SCANNER, TEST_FAILED, tests};
use crate::scan::scan_inputs;

fn zipped(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_sort_of_input_is_read_in_the_order_given() {
    let root = tempfile::tempdir().unwrap();
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(TEST_FAILED.as_bytes()).unwrap();
    let gzipped = gzipped.finish().unwrap();
    fs::create_dir_all(root.path().join("logs/more")).unwrap();
    fs::create_dir(root.path().join("empty")).unwrap();
    let run = zipped(&[("0_unit.txt", TEST_FAILED), ("unit/1_Run.txt", TEST_FAILED), ("lint/1_Run.txt", "")]);
    let files =
        [("run", &run[..]), ("logs/b", &gzipped), ("logs/cut.gz", &gzipped[..20]), ("logs/more/a", REPORT.as_bytes())];
    for (name, bytes) in files {
        fs::write(root.path().join(name), bytes).unwrap();
    }

    let progress = Mutex::new(Vec::new());
    let paths = ["run", "missing", "logs", "empty"].map(|name| root.path().join(name));
    let results = scan_inputs(&SCANNER, &paths, None, &|done, total| progress.lock().unwrap().push((done, total)));
    let prefix = root.path().as_os_str().len() + 1;
    let found: Vec<_> = results
        .iter()
        .map(|(name, scan)| (name[prefix..].replace('\\', "/"), scan.as_ref().ok().map(|scan| scan.failures.len())))
        .collect();
    let expected = [
        ("run/0_unit.txt", Some(1)),
        ("run/lint/1_Run.txt", Some(0)),
        ("missing", None),
        ("logs/b", Some(1)),
        ("logs/cut.gz", None),
        ("logs/more/a", Some(2)),
        ("empty", None),
    ];
    assert_eq!(found, expected.map(|(name, count)| (name.to_owned(), count)));
    assert_eq!(progress.into_inner().unwrap().into_iter().max(), Some((6, 6)));
}

#[test]
fn an_artifact_s_reports_are_merged_and_a_broken_one_is_noted() {
    let other = REPORT.replace("MenuTest", "TaxTest");
    let mut files = vec![("a.xml", REPORT), ("b/b.xml", &other), ("pom.xml", "<project/>"), ("notes.txt", TEST_FAILED)];
    let found = SCANNER.scan_junit_archive(Cursor::new(zipped(&files))).unwrap();
    assert_eq!(tests(&found), ["a.MenuTest.price", "a.MenuTest.rates", "a.TaxTest.price", "a.TaxTest.rates"]);
    assert!(!found.incomplete);
    files.push(("cut.xml", "<testsuite><testc"));
    assert!(SCANNER.scan_junit_archive(Cursor::new(zipped(&files))).unwrap().incomplete);
}

#[test]
fn one_test_with_another_error_in_each_report_is_two_failures() {
    let other = REPORT.replace("was 5", "was 6");
    let found = SCANNER.scan_junit_archive(Cursor::new(zipped(&[("linux.xml", REPORT), ("mac.xml", &other)]))).unwrap();
    assert_eq!(tests(&found), ["a.MenuTest.price", "a.MenuTest.rates", "a.MenuTest.price"]);
}

#[test]
fn an_archive_that_unpacks_past_the_limit_is_refused_unread() {
    let mut archive = zipped(&[("a.xml", REPORT), ("b.xml", REPORT)]);
    for entry in memchr::memmem::find_iter(&archive.clone(), b"PK\x01\x02") {
        archive[entry + 24..entry + 28].copy_from_slice(&(3_u32 << 30).to_le_bytes());
    }
    let error = SCANNER.scan_junit_archive(Cursor::new(archive)).unwrap_err();
    assert_eq!(error.to_string(), "the archive unpacks to more than 4 GiB, or 100 million lines");
}

#[test]
fn input_that_is_not_text_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("build.log.xz");
    let mut random = fastrand::Rng::with_seed(1);
    fs::write(&path, b"\xfd7zXZ\0".iter().copied().chain((0..900).map(|_| random.u8(..))).collect::<Vec<_>>()).unwrap();
    let (_, result) = scan_inputs(&SCANNER, &[path], None, &|_, _| ()).remove(0);
    assert!(result.unwrap_err().to_string().starts_with("it is not text"));
}

#[test]
fn bare_line_ends_spend_the_allowance_as_fast_as_short_lines() {
    let read = |byte| {
        let mut limited =
            crate::scan::Limited { input: std::io::Read::take(std::io::repeat(byte), 1_000), allowance: &mut 10_000 };
        std::io::copy(&mut limited, &mut std::io::sink()).is_ok()
    };
    assert_eq!([b'a', b'\n', b'\r'].map(read), [true, false, false]);
}
