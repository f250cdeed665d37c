//! The daemon at scale, from outside: `cargo bench --bench daemon`. Linux only, since it reads `/proc`.
//!
//! It runs the built binary against the sandbox with 1,000 open pull requests, 200 jobs a commit and 5 million
//! stored jobs, and at a tenth of that. Arguments choose other sizes, in percent. `TRIAGER_BIN` names another binary.

mod history;
mod process;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hmac::{Hmac, KeyInit, Mac};

use history::{JOBS_PER_COMMIT, REPO, job_name, pytest_output};
use process::{Triager, WEBHOOK_SECRET};
use triager_sandbox::{Change, Job, Pr, Sandbox, USER_LOGIN};

const CHANGED_COMMITS: usize = 75;
const NEW_FAILURES: usize = 80;
const ON_MAIN: usize = 5;

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn main() -> Result<()> {
    let sizes: Vec<usize> = std::env::args().skip(1).filter_map(|word| word.parse().ok()).collect();
    for percent in if sizes.is_empty() { vec![10, 100] } else { sizes } {
        println!("== {} open pull requests, {} stored jobs", percent * 10, percent * 50_000);
        measure(percent * 10, percent * 50_000)?;
    }
    Ok(())
}

fn row(name: &str, value: impl std::fmt::Display) {
    println!("{name:<52}{value}");
}

/// Runs CI on a commit: four workflows, in which the jobs numbered `failing` fail.
fn run_ci(repo: &mut triager_sandbox::Repo, sha: &str, failing: &[usize]) {
    for workflow in 0..4 {
        let job = |index: usize| match failing.contains(&index) {
            true => Job::failed(&job_name(index), &pytest_output(index)),
            false => Job::passed(&job_name(index)),
        };
        let jobs: Vec<Job> = (0..JOBS_PER_COMMIT).filter(|index| index / 50 == workflow).map(job).collect();
        repo.run_workflow(history::workflow(workflow * 50).as_str(), sha, jobs);
    }
}

fn measure(open_pulls: usize, stored_jobs: usize) -> Result<()> {
    let sandbox = Sandbox::start(Arc::new(now))?;
    let triager = Triager::new(&sandbox.url())?;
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
    row("Database without logs, bytes a job", triager.bytes_per_job()?);

    let daemon = triager.serve()?;
    tokio::runtime::Runtime::new()?.block_on(measure_daemon(&sandbox, &daemon.url, &pulls))?;
    row("Daemon: peak memory", format_args!("{} MB", daemon.peak_megabytes()));
    Ok(())
}

/// A third of them are red.
fn open_the_pulls(sandbox: &Sandbox, count: usize) -> Vec<u64> {
    {
        // Limits stay on, so that requests are charged, but out of reach.
        let limits = &mut sandbox.world().limits;
        (limits.hourly, limits.creations_per_minute, limits.creations_per_hour) =
            (Some(1_000_000), usize::MAX, usize::MAX);
    }
    let mut repo = sandbox.repo(REPO);
    repo.webhooks = false;
    repo.at(now() - 3 * 3600);
    for index in 0..ON_MAIN {
        let sha = repo.commit("main", format!("Change {index}").as_str());
        run_ci(&mut repo, &sha, &[]);
    }
    let open = |index: usize| {
        repo.at(now() - 2 * 3600 + index as i64);
        let pr =
            repo.open(Pr::new(&format!("Topic {index}")).by(&format!("dev-{}", index % 90)).files(&["shop/cart.py"]));
        let head = repo.head(pr);
        run_ci(&mut repo, &head, &[index % JOBS_PER_COMMIT][..usize::from(index.is_multiple_of(3))]);
        pr
    };
    let pulls = (0..count).map(open).collect();
    repo.live();
    pulls
}

fn make_busy(sandbox: &Sandbox, pulls: &[u64]) {
    let mut repo = sandbox.repo(REPO);
    for index in 0..ON_MAIN {
        let sha = repo.commit("main", format!("Landing {index}").as_str());
        run_ci(&mut repo, &sha, &[]);
    }
    for (index, pr) in pulls.iter().take(CHANGED_COMMITS - ON_MAIN).enumerate() {
        let sha = repo.push(*pr, Change::new("More").files(&["shop/tax.py"]));
        run_ci(&mut repo, &sha, &[index, index + 100][..if index < NEW_FAILURES / 2 { 2 } else { 0 }]);
    }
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
    let fixed = ["branch/main", "flakes", "failures", "failures?q=test_case_77", "accuracy"].map(str::to_owned);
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
    let signature =
        Hmac::<sha2::Sha256>::new_from_slice(WEBHOOK_SECRET.as_bytes())?.chain_update(payload.to_string()).finalize();
    let started = Instant::now();
    let delivery =
        http.post(format!("{url}/webhook")).header("x-github-event", "workflow_run").body(payload.to_string());
    delivery
        .header("x-hub-signature-256", format!("sha256={}", hex::encode(signature.into_bytes())))
        .send()
        .await?
        .error_for_status()?;
    while !sandbox.repo(REPO).comments_by(pr, USER_LOGIN).iter().any(|comment| comment.body.contains(&sha[..7])) {
        ensure!(started.elapsed() < Duration::from_secs(60), "the comment was not updated within a minute");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    row("Webhook to updated comment", format_args!("{:.1} s", started.elapsed().as_secs_f64()));
    Ok(())
}
