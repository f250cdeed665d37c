//! The daemon at scale, from outside: `cargo bench --bench daemon`. Linux only, since it reads `/proc`.
//!
//! It runs the built binary against the sandbox with 1,000 open pull requests, 200 jobs a commit and 5 million
//! stored jobs, and at a tenth of that. Arguments choose other sizes, in percent. `TRIAGER_BIN` names another binary.
//! The argument `latency` measures waiting instead of work, `organisation` many repositories, and `idle` only idle cycles.

mod history;
mod idle;
mod latency;
mod organisation;
mod process;
mod scene;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use history::REPO;
use process::{Pace, Triager};
use scene::{deliver, make_busy, now, open_the_pulls, row, run_ci};
use triager_sandbox::{Change, Sandbox, USER_LOGIN};

fn main() -> Result<()> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which no service here needs")]
    rustls::crypto::ring::default_provider().install_default().ok();
    if std::env::args().any(|word| word == "latency") {
        return latency::measure();
    }
    if std::env::args().any(|word| word == "organisation") {
        return organisation::measure();
    }
    if std::env::args().any(|word| word == "idle") {
        return idle::measure();
    }
    let sizes: Vec<usize> = std::env::args().skip(1).filter_map(|word| word.parse().ok()).collect();
    for percent in if sizes.is_empty() { vec![10, 100] } else { sizes } {
        println!("== {} open pull requests, {} stored jobs", percent * 10, percent * 50_000);
        measure(percent * 10, percent * 50_000)?;
    }
    Ok(())
}

fn measure(open_pulls: usize, stored_jobs: usize) -> Result<()> {
    let sandbox = Sandbox::start(Arc::new(now))?;
    let triager = Triager::new(&sandbox.url(), Pace::Unpaced)?;
    let file = triager.path("history.jsonl.gz");
    history::write(&file, 100_000, now())?;
    row("Backtest of 100,000 jobs", triager.run(&["backtest", "--history", "history.jsonl.gz"])?);
    if stored_jobs >= 1_000_000 {
        history::write(&file, 1_000_000, now())?;
        row("Backtest of 1,000,000 jobs", triager.run(&["backtest", "--history", "history.jsonl.gz"])?);
    }
    history::write(&file, stored_jobs, now())?;
    row("Import, with learning", triager.run(&["import", "history.jsonl.gz"])?);

    let pulls = open_the_pulls(&sandbox, open_pulls);
    // One process makes at most 500 writes an hour, so the first comments take several.
    ensure!((0..5).any(|_| triager.run(&["sync"]).is_ok()), "the first cycles failed");
    triager.run(&["sync"])?;

    let count = || {
        let world = sandbox.world();
        (world.counters.requests, world.counters.charged)
    };
    make_busy(&sandbox, &pulls);
    let before = count();
    let busy = triager.run(&["sync"])?;
    row("Busy cycle: requests", count().0 - before.0);
    row("Busy cycle", busy);
    let before = count();
    let idle = triager.run(&["sync"])?;
    row("Idle cycle: requests that cost quota", count().1 - before.1);
    row("Idle cycle", idle);
    row("Idle cycle, the next", triager.run(&["sync"])?);
    row("Database without logs, bytes a job", triager.bytes_per_job()?);

    let daemon = triager.serve()?;
    daemon.cycle_ended.recv().context("the daemon ended")?;
    tokio::runtime::Runtime::new()?.block_on(measure_daemon(&sandbox, &daemon.url, &pulls))?;
    row("Daemon: peak memory", format_args!("{} MB", daemon.peak_megabytes()));
    Ok(())
}

async fn measure_daemon(sandbox: &Sandbox, url: &str, pulls: &[u64]) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let get = async |path: &str| {
        let started = Instant::now();
        let body = http.get(format!("{url}{path}")).send().await?.error_for_status()?.text().await?;
        anyhow::Ok((started.elapsed(), body))
    };
    let percentile_95 = |mut times: Vec<Duration>| {
        times.sort();
        format!("{:.1} ms", times[times.len() * 95 / 100].as_secs_f64() * 1e3)
    };
    let mut times = Vec::new();
    for pr in pulls.iter().cycle().take(300) {
        times.push(get(&format!("/api/v1/{REPO}/pull/{pr}")).await?.0);
    }
    row("One pull request's verdict, 95th percentile", percentile_95(times));

    let report: serde_json::Value = serde_json::from_str(&get(&format!("/api/v1/{REPO}/pull/{}", pulls[0])).await?.1)?;
    let signature =
        report["jobs"][0]["failures"][0]["signature"].as_str().context("the first pull request is not red")?;
    let sha = report["sha"].as_str().unwrap_or_default();
    let pages = [format!("pull/{}", pulls[0]), format!("commit/{sha}"), format!("failure/{signature}")];
    let fixed =
        ["branch/main", "flakes", "failures", "failures?q=test_case_77", "accuracy", "stats"].map(str::to_owned);
    for path in ["/".to_owned()].into_iter().chain(pages.iter().chain(&fixed).map(|page| format!("/{REPO}/{page}"))) {
        let mut times = Vec::new();
        for _ in 0..21 {
            times.push(get(&path).await?.0);
        }
        row(&format!("Page {:.40}, 95th", path.replace(REPO, "…")), percentile_95(times));
    }

    let pr = pulls[pulls.len() - 2];
    let sha = {
        let mut repo = sandbox.repo(REPO);
        let sha = repo.push(pr, Change::new("Again").files(&["shop/cart.py"]));
        run_ci(&mut repo, &sha, &[7]);
        sha
    };
    let payload = serde_json::json!({
        "action": "completed", "repository": { "full_name": REPO }, "workflow_run": { "head_sha": sha, "run_attempt": 1 },
    });
    let started = Instant::now();
    deliver(url, "workflow_run", &payload).await?;
    while !sandbox.repo(REPO).comments_by(pr, USER_LOGIN).iter().any(|comment| comment.body.contains(&sha[..7])) {
        ensure!(started.elapsed() < Duration::from_secs(60), "the comment was not updated within a minute");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    row("Webhook to updated comment", format_args!("{:.1} s", started.elapsed().as_secs_f64()));
    Ok(())
}
