//! Reads the log of a job that passed for the failures that it hides.
//!
//! Any test can print these lines, so they are counted in the list of flakes and never weigh in a verdict.

use std::io::{self, Read};

use super::scanner::{LogContext, Scanner};
use crate::model::{Failure, FailureKind, Scan, Signature, read_set_aside_line};
use crate::sanitize::{head, printable_rows};

const MOST_OF_A_KIND: usize = 100;
const LONGEST_NAME: usize = 500;

impl Scanner {
    /// Its `flakes` passed on the runner's own retry, and its `failures` are those that `triager run` set aside.
    /// `open` gives the masked log from its start, and `job` is "workflow / name".
    pub fn scan_passed<R: Read>(&self, open: impl Fn() -> R, job: &str) -> io::Result<Scan> {
        let mut read = self.scan_log(open(), LogContext { job: Some(job), ..LogContext::default() })?;
        let mut failures = Vec::<Failure>::new();
        printable_rows(&mut open(), |row, line| {
            let Some((name, family)) = read_set_aside_line(row) else { return Ok(()) };
            if failures.len() < MOST_OF_A_KIND && failures.iter().all(|it| it.family != family) {
                let name = head(name, LONGEST_NAME).to_owned();
                let printed = (read.failures.iter().find(|it| it.family == family))
                    .or_else(|| read.failures.iter().find(|it| it.test.as_ref() == Some(&name)));
                let named = || Failure {
                    kind: FailureKind::Test,
                    line,
                    excerpt: [line, line],
                    text: name.clone(),
                    test: Some(name.clone()),
                    signature: Signature(family.0),
                    ..Failure::default()
                };
                failures.push(Failure { family, ..printed.cloned().unwrap_or_else(named) });
            }
            Ok(())
        })?;
        read.flakes.truncate(MOST_OF_A_KIND);
        Ok(Scan { failures, flakes: read.flakes, ..Scan::default() })
    }
}
