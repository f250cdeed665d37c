//! How long things take when every answer does: a busy cycle, a command beside it, and a `classify` with no database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use triager_sandbox::{Damage, Job, Pr, Sandbox};

use crate::history::{REPO, pytest_output};
use crate::process::{Daemon, Pace, Triager};
use crate::scene::{deliver, make_busy, now, open_the_pulls, row, run_ci};

pub const LATENCY: Duration = Duration::from_millis(300);
const COMMAND_EVERY: Duration = Duration::from_secs(7);

pub fn measure() -> Result<()> {
    println!("== Every answer takes {} ms", LATENCY.as_millis());
    cold_classify("Cold classify, 40 commits", 40, 0)?;
    cold_classify("Cold classify, 300 commits, 150 other authors", 300, 150)?;

    let sandbox = Sandbox::start(Arc::new(now))?;
    let triager = Triager::new(&sandbox.url(), Pace::Unpaced)?;
    let pulls = open_the_pulls(&sandbox, 100);
    triager.run(&["sync"])?;
    triager.run(&["sync"])?;
    triager.set_pace(Pace::Default)?;
    make_busy(&sandbox, &pulls);
    timed(&sandbox, &triager, "Busy cycle", &["sync"])?;

    make_busy(&sandbox, &pulls);
    let daemon = triager.serve()?;
    let mut slowest = Duration::ZERO;
    while daemon.cycle_ended.recv_timeout(COMMAND_EVERY).is_err() {
        slowest = slowest.max(command(&sandbox, &daemon, pulls[0])?);
    }
    row("Slowest answer to a command in a busy cycle", format_args!("{:.1} s", slowest.as_secs_f64()));
    drop(daemon);

    sandbox.world().faults.damage("/logs/", Damage::Trickle);
    let sha = sandbox.repo(REPO).push(pulls[0], "Again");
    run_ci(&mut sandbox.repo(REPO), &sha, &[1]);
    let (daemon, downloads) = (triager.serve()?, sandbox.world().counters.downloads);
    while sandbox.world().counters.downloads == downloads {
        std::thread::sleep(Duration::from_millis(10));
    }
    let answered = command(&sandbox, &daemon, pulls[0])?;
    row("Answer to a command while a log trickles", format_args!("{:.1} s", answered.as_secs_f64()));
    Ok(())
}

fn timed(sandbox: &Sandbox, triager: &Triager, name: &str, arguments: &[&str]) -> Result<()> {
    sandbox.world().faults.latency = LATENCY;
    sandbox.world().counters = Default::default();
    let cost = triager.run(arguments)?;
    let counters = sandbox.world().counters.clone();
    let (trips, all) = (cost.wall.div_duration_f64(LATENCY), counters.requests + counters.downloads);
    let in_a_minute = |start: &i64| counters.times.iter().filter(|at| (*start..start + 60).contains(at)).count();
    row(name, cost);
    row("  requests, and downloads", format_args!("{}, {}", counters.requests, counters.downloads));
    row("  in round trips, and as a share of their sum", format_args!("{trips:.0}, {:.2}", trips / all as f64));
    let busiest = counters.times.iter().map(in_a_minute).max().unwrap_or(0);
    row("  most in flight, and most in a minute", format_args!("{}, {busiest}", counters.most_in_flight));
    Ok(())
}

/// One test flakes on every tenth commit and pull request, and on the one that is asked about.
fn cold_classify(name: &str, commits: i64, other_pulls: i64) -> Result<()> {
    let sandbox = Sandbox::start(Arc::new(now))?;
    let mut repo = sandbox.repo(REPO);
    let flake = || Job::failed("test", &pytest_output(1));
    for index in 0..commits {
        let mut tested = vec![repo.at(now() - (commits - index) * 3600).commit("main", "Tidy up")];
        if commits - index <= other_pulls {
            let pr = repo.open(Pr::new("Topic").by(&format!("dev-{index}")));
            tested.push(repo.head(pr));
        }
        for sha in tested {
            let run =
                repo.run(&sha, [if index % 10 == 5 { flake() } else { Job::passed("test") }, Job::passed("lint")]);
            if index % 10 == 5 {
                repo.rerun(run, [Job::passed("test")]);
            }
        }
    }
    let pr = repo.live().open("Change the cart");
    repo.ci(pr, [flake(), Job::passed("lint")]);
    drop(repo);
    timed(&sandbox, &Triager::new(&sandbox.url(), Pace::Default)?, name, &["classify", &format!("{REPO}#{pr}")])
}

/// From the webhook to the reply.
fn command(sandbox: &Sandbox, daemon: &Daemon, pr: u64) -> Result<Duration> {
    // Anybody else gets only a few replies.
    sandbox.repo(REPO).grant("dev-1", "write");
    let marker = format!("triager:reply {}.", sandbox.repo(REPO).comment(pr, "dev-1", "/triager help"));
    let payload = serde_json::json!({
        "action": "created", "repository": { "full_name": REPO }, "issue": { "number": pr, "pull_request": {} },
    });
    let started = Instant::now();
    tokio::runtime::Runtime::new()?.block_on(deliver(&daemon.url, "issue_comment", &payload))?;
    while !sandbox.repo(REPO).comments_on(pr).any(|comment| comment.body.contains(&marker)) {
        ensure!(started.elapsed() < Duration::from_secs(600), "the command was not answered");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(started.elapsed())
}
