//! How the cost of one report grows: with the failed shards of a job, and with jobs that share many failures.
//!
//! `cargo bench --bench growth` prints the CPU time and peak memory of `classify --history` with the comment as its
//! output, at each size and at ten times that. It needs GNU time.

use std::fmt::Write as _;
use std::process::{Command, Stdio};

use serde_json::json;

/// Four commits of main and a pull request. The last two commits and the pull request fail alike in every job.
fn history(jobs: usize, name: fn(usize, usize) -> String, failures: usize) -> String {
    let mut text = format!("{}\n", json!({ "type": "repo", "name": "acme/shop", "default_branch": "main" }));
    let mut add = |record: serde_json::Value| writeln!(text, "{record}").expect("a string takes any text");
    add(json!({ "type": "pr", "number": 7, "target": "main", "author": "dev" }));
    for commit in 0..5 {
        let (sha, at) = (commit.to_string().repeat(40), |minute: u32| format!("2026-03-02T0{commit}:{minute}:00Z"));
        add(match commit {
            4 => {
                json!({ "type": "head", "pr": 7, "sha": sha, "at": at(10), "base": "3".repeat(40), "files": ["README.md"] })
            }
            _ => json!({ "type": "commit", "sha": sha, "branch": "main", "at": at(10) }),
        });
        for job in 0..jobs {
            // A shard fails its own test; jobs with many failures share them all.
            let tests = if failures == 1 { job..job + 1 } else { 0..failures };
            let lines = tests.map(|test| format!("FAILED tests/test_cart.py::test_{test} - assert 3 == 4\n"));
            let log =
                (commit >= 2).then(|| lines.collect::<String>() + &format!("=== {failures} failed in 9.00s ===\n"));
            add(json!({
                "type": "job", "id": commit * jobs + job, "sha": sha, "workflow": "ci", "name": name(job, jobs), "run": commit,
                "conclusion": if log.is_some() { "failure" } else { "success" }, "log_text": log,
                "started_at": at(11), "completed_at": at(30),
            }));
        }
    }
    text
}

/// CPU seconds and megabytes.
fn cost(history: &str) -> anyhow::Result<(f64, f64)> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, history)?;
    let mut command = Command::new("time");
    command.args(["-f", "%U %S %M", env!("CARGO_BIN_EXE_triager"), "classify", "--pr", "7", "--format", "markdown"]);
    let output = command.arg("--history").arg(file.path()).stdout(Stdio::null()).output()?;
    let report = String::from_utf8(output.stderr)?;
    let numbers: Vec<f64> = report.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [user, system, kilobytes] = numbers[..] else { anyhow::bail!("unexpected output: {report}") };
    Ok((user + system, kilobytes / 1024.0))
}

fn main() -> anyhow::Result<()> {
    let shard: fn(usize, usize) -> String = |job, jobs| format!("test ({}, {jobs})", job + 1);
    let leg: fn(usize, usize) -> String = |job, _| format!("test (platform-{job}x)");
    for (what, name, failures, sizes) in
        [("failed shards", shard, 1, [50, 80]), ("jobs with 1,000 failures", leg, 1_000, [6, 12])]
    {
        for jobs in sizes {
            let (small, large) = (cost(&history(jobs, name, failures))?, cost(&history(10 * jobs, name, failures))?);
            println!(
                "{jobs} {what}: {:.2} s, {:.0} MB. {}: {:.2} s, {:.0} MB. {:.1} times the CPU",
                small.0,
                small.1,
                10 * jobs,
                large.0,
                large.1,
                large.0 / small.0
            );
        }
    }
    Ok(())
}
