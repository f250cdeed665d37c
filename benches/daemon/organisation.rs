//! One process for 200 repositories, of which 10 are busy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use triager_sandbox::{Change, Job, Pr, Repo, Sandbox};

use crate::history::pytest_output;
use crate::latency::LATENCY;
use crate::process::{Pace, Triager};
use crate::scene::{now, row};

const REPOS: usize = 200;
const BUSY_REPOS: usize = 10;
const PULLS: u64 = 10;
/// In each busy repository. The first is red.
const PUSHES_A_CYCLE: u64 = 3;
const JOBS: usize = 20;
const SYNC: [&str; 3] = ["sync", "--repo", "acme/*"];

fn name(index: usize) -> String {
    format!("acme/service-{index}")
}

fn run_ci(repo: &mut Repo, sha: &str, fails: bool) {
    let job = |index| match format!("job-{index}-test") {
        name if fails && index == 0 => Job::failed(&name, &pytest_output(index)),
        name => Job::passed(&name),
    };
    repo.run(sha, (0..JOBS).map(job));
}

pub fn measure() -> Result<()> {
    println!("== {REPOS} repositories, of which {BUSY_REPOS} are busy");
    let sandbox = Sandbox::start(Arc::new(now))?;
    {
        let limits = &mut sandbox.world().limits;
        (limits.hourly, limits.creations_per_minute) = (Some(1_000_000), usize::MAX);
    }
    for index in 0..REPOS {
        let (mut repo, is_busy) = (sandbox.repo(&name(index)), index < BUSY_REPOS);
        repo.webhooks = false;
        let base = repo.at(now() - if is_busy { 3 * 3600 } else { 7 * 86_400 }).commit("main", "Start");
        run_ci(&mut repo, &base, false);
        for _ in 0..if is_busy { PULLS } else { 1 } {
            let pr = repo.open(Pr::new("Topic").files(&["shop/cart.py"]));
            let head = repo.head(pr);
            run_ci(&mut repo, &head, false);
        }
        repo.live();
    }
    let triager = Triager::new(&sandbox.url(), Pace::Unpaced)?;
    let cycle = |title: &str| {
        sandbox.world().counters = Default::default();
        row(title, triager.run(&SYNC)?);
        let counters = sandbox.world().counters.clone();
        let is_busy = |line: &&String| {
            (0..BUSY_REPOS).any(|index| line.split(['/', '?']).nth(3) == name(index).split('/').nth(1))
        };
        let for_idle = counters.lines.iter().filter(|line| line.contains("/repos/") && !is_busy(line)).count();
        row(
            "  requests, charged, and for the idle ones",
            format_args!("{}, {}, {for_idle}", counters.requests, counters.charged),
        );
        anyhow::Ok(counters)
    };
    cycle("First cycle, unpaced")?;
    triager.run(&SYNC)?;

    triager.set_pace(Pace::Default)?;
    for index in 0..BUSY_REPOS {
        let mut repo = sandbox.repo(&name(index));
        for pr in 1..=PUSHES_A_CYCLE {
            let sha = repo.push(pr, Change::new("Again").files(&["shop/cart.py"]));
            run_ci(&mut repo, &sha, pr == 1);
        }
    }
    sandbox.world().faults.latency = LATENCY;
    let written = cycle("Busy cycle")?.writes.len();
    ensure!(written == BUSY_REPOS * PUSHES_A_CYCLE as usize, "{written} comments were written");
    cycle("Cycle with no news")?;

    sandbox.world().faults.latency = Duration::ZERO;
    triager.set_pace(Pace::Unpaced)?;
    let daemon = triager.serve_with(&SYNC[1..])?;
    // An idle repository's cycle is not logged.
    (0..BUSY_REPOS).try_for_each(|_| daemon.cycle_ended.recv())?;
    while daemon.cycle_ended.recv_timeout(Duration::from_secs(5)).is_ok() {}
    row("Daemon: peak memory", format_args!("{} MB", daemon.peak_megabytes()));
    Ok(())
}
