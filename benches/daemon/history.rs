//! A made-up history of any length, over a year. One job in a hundred fails; half of those pass on a re-run.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

pub const REPO: &str = "acme/large";
pub const JOBS_PER_COMMIT: usize = 200;
const SPAN: i64 = 364 * 86_400;
/// Clear of the sandbox's pull request numbers.
const FIRST_PULL: usize = 100_000;

pub fn workflow(job: usize) -> String {
    format!("suite-{}", job / 50)
}

/// Forty jobs of five shards each.
pub fn job_name(job: usize) -> String {
    format!("test (config-{}, {}, 5, linux.large)", job / 5, job % 5 + 1)
}

pub fn pytest_output(test: usize) -> String {
    let passes: String = (0..40).map(|file| format!("tests/test_part_{file}.py .......... [{file}%]\n")).collect();
    let failure = format!("FAILED tests/test_shop.py::test_case_{test} - AssertionError: assert 3 == 4");
    format!("{passes}=== short test summary info ===\n{failure}\n=== 1 failed, 399 passed in 31.07s ===\n")
}

pub fn write(path: &Path, jobs: usize, now: i64) -> Result<()> {
    let mut out = BufWriter::new(GzEncoder::new(std::fs::File::create(path)?, Compression::fast()));
    let (commits, mut random) = (jobs / JOBS_PER_COMMIT, fastrand::Rng::with_seed(1));
    let time = |seconds: i64| jiff::Timestamp::from_second(seconds).map(|at| at.to_string());
    let (mut tip, mut id) = (None::<String>, 1_000_000_000_usize);
    writeln!(out, "{}", json!({ "type": "repo", "name": REPO, "default_branch": "main" }))?;
    for index in 0..commits {
        let (sha, at) = (
            format!("{:020x}{index:020x}", random.u64(..)),
            now - 86_400 - SPAN + SPAN * index as i64 / commits as i64,
        );
        let (pr, author) = (FIRST_PULL + index / 5, format!("dev-{}", index / 5 % 90));
        // Each pull request has four pushes, and then lands.
        let event = if index % 5 == 4 {
            let message = format!("Topic {pr} (#{pr})");
            let commit = json!({ "type": "commit", "sha": sha, "branch": "main", "at": time(at)?, "parent": tip, "author": author, "message": message });
            writeln!(
                out,
                "{commit}\n{}",
                json!({ "type": "pr", "number": pr, "target": "main", "author": author, "closed_at": time(at)? })
            )?;
            tip = Some(sha.clone());
            "push"
        } else {
            writeln!(
                out,
                "{}",
                json!({ "type": "head", "pr": pr, "sha": sha, "at": time(at)?, "base": tip, "files": ["shop/cart.py"], "patch": sha })
            )?;
            "pull_request"
        };
        let (queued, ended, later) = (time(at + 30)?, time(at + 900)?, time(at + 2_000)?);
        for job in 0..JOBS_PER_COMMIT {
            let (name, workflow, run) = (job_name(job), workflow(job), index * 4 + job / 50 + 1);
            let started = time(at + 60 + (index * 7 + job * 13) as i64 % 120)?;
            let mut record = |attempt: u32, end: &str, rest: std::fmt::Arguments<'_>| {
                id += 1;
                writeln!(
                    out,
                    r#"{{"type":"job","id":{id},"sha":"{sha}","workflow":"{workflow}","name":"{name}","run":{run},"event":"{event}","attempt":{attempt},"runner":"GitHub Actions {id}","queued_at":"{queued}","started_at":"{started}","completed_at":"{end}",{rest}}}"#
                )
            };
            let (fails, flaky) = (random.u32(..100) == 0, random.bool());
            if fails {
                let log = json!(pytest_output(if flaky { job } else { 1_000 + random.usize(..jobs / 200) }));
                record(
                    1,
                    &ended,
                    format_args!(r#""conclusion":"failure","failed_step":"Run pytest","log_text":{log}"#),
                )?;
            }
            if !fails || flaky {
                record(
                    1 + u32::from(fails),
                    if fails { &later } else { &ended },
                    format_args!(r#""conclusion":"success""#),
                )?;
            }
        }
    }
    out.into_inner().map_err(|error| error.into_error())?.finish()?;
    Ok(())
}
