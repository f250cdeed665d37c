//! How costs grow: a report's with a job's failed shards and with jobs that share many failures, and an import's and a
//! backtest's with the length of the history.
//!
//! `cargo bench --bench growth` prints CPU time and peak memory at each size and at ten times that. It needs GNU time.
//! `TRIAGER_BIN` names another binary.

use std::fmt::Write as _;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// Four commits of main and a pull request. The last two commits and the pull request fail alike in every job.
fn history(jobs: usize, name: fn(usize, usize) -> String, failures: usize) -> String {
    let mut text = format!("{}\n", json!({ "type": "repo", "name": "acme/shop", "default_branch": "main" }));
    let mut add = |record: Value| writeln!(text, "{record}").expect("a string takes any text");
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

/// Two commits an hour, up to today, with ten jobs each. Every third lands the two pushes before it. One job in fifty
/// fails, and half of those pass on a re-run.
fn long_history(commits: usize) -> anyhow::Result<String> {
    let mut text = format!("{}\n", json!({ "type": "repo", "name": "acme/shop", "default_branch": "main" }));
    let mut add = |record: Value| writeln!(text, "{record}");
    let (mut random, mut tip, now) = (fastrand::Rng::with_seed(1), None, jiff::Timestamp::now().as_second());
    for commit in 0..commits {
        let (sha, pr) = (format!("{:020x}{commit:020x}", random.u64(..)), commit / 3 + 1);
        let at = |seconds: i64| jiff::Timestamp::from_second(now - (commits - commit + 2) as i64 * 1800 + seconds);
        let (start, author) = (at(0)?.to_string(), format!("dev-{}", pr % 40));
        let event = if commit % 3 == 2 {
            let message = format!("Topic {pr} (#{pr})");
            add(
                json!({ "type": "commit", "sha": sha, "branch": "main", "at": start, "parent": tip, "message": message }),
            )?;
            add(json!({ "type": "pr", "number": pr, "target": "main", "author": author, "closed_at": start }))?;
            tip = Some(sha.clone());
            "push"
        } else {
            add(
                json!({ "type": "head", "pr": pr, "sha": sha, "at": start, "base": tip, "files": ["shop/cart.py"], "patch": sha }),
            )?;
            "pull_request"
        };
        for job in 0..10 {
            let (fails, is_flake) = (random.u32(..50) == 0, random.bool());
            let test = if is_flake { job } else { 10 + commit };
            let log = format!("FAILED tests/test_cart.py::test_{test} - assert 3 == 4\n=== 1 failed in 9.00s ===\n");
            for attempt in 1..=1 + usize::from(fails && is_flake) {
                let log = (fails && attempt == 1).then_some(&log);
                add(json!({
                    "type": "job", "id": commit * 100 + job * 10 + attempt, "sha": sha, "workflow": "ci", "event": event,
                    "name": format!("test (platform-{job}x)"), "run": commit + 1, "attempt": attempt, "log_text": log,
                    "conclusion": if log.is_some() { "failure" } else { "success" },
                    "started_at": start, "completed_at": at(600 * attempt as i64)?.to_string(),
                }))?;
            }
        }
    }
    Ok(text)
}

/// CPU seconds and megabytes of a command that takes the history's path last.
fn cost(arguments: &[&str], history: &str) -> anyhow::Result<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("history.jsonl"), history)?;
    let binary = std::env::var("TRIAGER_BIN").unwrap_or(env!("CARGO_BIN_EXE_triager").into());
    let mut command = Command::new("time");
    command.args(["-q", "-f", "%U %S %M", &binary]).args(arguments).arg("history.jsonl").current_dir(&folder);
    let output = command.stdout(Stdio::null()).output()?;
    let report = String::from_utf8(output.stderr)?;
    anyhow::ensure!(output.status.success(), "{report}");
    let numbers = report.lines().last().unwrap_or_default().split_whitespace().map(str::parse);
    let [user, system, kilobytes] = numbers.collect::<Result<Vec<f64>, _>>()?[..] else {
        anyhow::bail!("unexpected output: {report}")
    };
    Ok((user + system, kilobytes / 1024.0))
}

fn compare(
    (size, what): (usize, &str),
    arguments: &[&str],
    history: impl Fn(usize) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let (small, large) = (cost(arguments, &history(size)?)?, cost(arguments, &history(10 * size)?)?);
    println!(
        "{size} {what}: {:.2} s, {:.0} MB. {}: {:.2} s, {:.0} MB. {:.1} times the CPU",
        small.0,
        small.1,
        10 * size,
        large.0,
        large.1,
        large.0 / small.0
    );
    Ok(())
}

fn main() -> anyhow::Result<()> {
    compare((2_000, "commits, imported"), &["import", "--db", "triager.db"], long_history)?;
    compare((500, "commits, backtested"), &["backtest", "--history"], long_history)?;
    let shard: fn(usize, usize) -> String = |job, jobs| format!("test ({}, {jobs})", job + 1);
    let leg: fn(usize, usize) -> String = |job, _| format!("test (platform-{job}x)");
    let classify = ["classify", "--pr", "7", "--format", "markdown", "--history"];
    for (what, name, failures, sizes) in
        [("failed shards", shard, 1, [50, 80]), ("jobs with 1,000 failures", leg, 1_000, [6, 12])]
    {
        for jobs in sizes {
            compare((jobs, what), &classify, |jobs| Ok(history(jobs, name, failures)))?;
        }
    }
    Ok(())
}
