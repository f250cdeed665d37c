//! How fast the built program scans generated logs, from the ordinary to the worst. Run with `cargo bench --bench scan`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const LOG_BYTES: usize = 64 << 20;
const RUNS: usize = 3;
const STAMP: &str = "2026-01-05T09:00:00.1234567Z";

/// Makes the nth piece of a log.
type Generator = fn(usize) -> String;

const LOGS: [(&str, Generator); 7] = [
    ("build output", |n| match n % 4 {
        0 => format!("{STAMP}    Compiling menu-part{n} v0.{}.1 (/work/shop/parts/part{n})\n", n % 40),
        1 => format!("{STAMP} tests/test_part{n}.py::TestPrices::test_case_{n} PASSED [ {}%]\n", n % 100),
        2 => format!("{STAMP} Downloaded https://files.example.com/parts/{n}/part.jar (41 kB at 2.1 MB/s)\n"),
        _ => format!("{STAMP} [INFO] stage {n} wrote 12 files to the output directory\n"),
    }),
    ("colour codes", |n| format!("\x1b[1m\x1b[32m   Checking\x1b[0m menu-part{n} v0.1.0 \x1b[2m(cached)\x1b[0m\r\n")),
    ("harmless errors", |n| format!("{STAMP} worker {n}: request failed with an error, handled as planned\n")),
    ("stated errors", |n| format!("{STAMP} Error: the price of part {n} is not known\n")),
    ("failed tests", |n| format!("{STAMP} FAILED tests/test_menu.py::test_case_{n} - assert {n} == 4\n")),
    ("failed steps", |n| {
        format!(
            "##[group]Run check\nshell: sh\n##[endgroup]\na.c:1:1: error: no {n}\n##[error]Process completed with exit code 1.\n"
        )
    }),
    ("one line", |n| format!("{n} ")),
];

fn main() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("generated.log");
    for (name, generate) in LOGS {
        let (mut log, mut written) = (BufWriter::new(File::create(&path)?), 0);
        for piece in (0..).map(generate) {
            log.write_all(piece.as_bytes())?;
            written += piece.len();
            if written >= LOG_BYTES {
                break;
            }
        }
        log.flush()?;
        println!("{name:16} {:6.0} MB/s", written as f64 / 1e6 / fastest(&path)?.as_secs_f64());
    }
    std::fs::write(&path, "Error: no prices\n")?;
    println!("{:16} {:6.0} ms", "start-up", fastest(&path)?.as_secs_f64() * 1e3);
    Ok(())
}

fn fastest(log: &Path) -> io::Result<Duration> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_triager"));
    command.args(["classify", "--format", "json"]).arg(log).stdout(Stdio::null());
    (0..RUNS).try_fold(Duration::MAX, |fastest, _| {
        let start = Instant::now();
        match command.status()?.code() {
            Some(0 | 1 | 3) => Ok(fastest.min(start.elapsed())),
            code => Err(io::Error::other(format!("the program failed with {code:?}"))),
        }
    })
}
