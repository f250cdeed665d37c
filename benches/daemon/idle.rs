//! What a cycle costs when little or nothing has happened, without and with known issues.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::history::REPO;
use crate::process::{Pace, Triager};
use crate::scene::{now, open_the_pulls, row, run_ci};
use triager_sandbox::Sandbox;

const KNOWN_ISSUES: usize = 200;

pub fn measure() -> Result<()> {
    // Each starts afresh, since the cycles after a new commit go on to sample its logs.
    for (open_pulls, known_issues) in [(45, 0), (45, KNOWN_ISSUES), (1_000, 0), (1_000, KNOWN_ISSUES)] {
        println!("== {open_pulls} open pull requests, {known_issues} known issues");
        let sandbox = Sandbox::start(Arc::new(now))?;
        open_the_pulls(&sandbox, open_pulls);
        for index in 0..known_issues {
            let body = format!(r"Error pattern: /mirror-{index}\.\w+ (refused|reset) the \w+ after \d+ ?m?s/");
            sandbox.repo(REPO).issue(&format!("Mirror {index} is down"), &body, &["known issue"]);
        }
        cycles(&sandbox, &Triager::new(&sandbox.url(), Pace::Unpaced)?)?;
    }
    Ok(())
}

fn cycles(sandbox: &Sandbox, triager: &Triager) -> Result<()> {
    // One process makes only so many writes an hour, so the first comments take several.
    ensure!((0..5).any(|_| triager.run(&["sync"]).is_ok()), "the first cycles failed");
    triager.run(&["sync"])?;
    for _ in 0..3 {
        row("Idle cycle", triager.run(&["sync"])?);
    }
    {
        let mut repo = sandbox.repo(REPO);
        let sha = repo.commit("main", "One more");
        run_ci(&mut repo, &sha, &[]);
    }
    row("One new commit on main", triager.run(&["sync"])?);
    Ok(())
}
