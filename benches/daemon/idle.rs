//! What a cycle costs when little or nothing has happened, without and with known issues.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::history::REPO;
use crate::process::{Pace, Triager};
use crate::scene::{now, open_the_pulls, row, run_ci};
use triager_sandbox::Sandbox;

const KNOWN_ISSUES: usize = 200;

pub fn measure() -> Result<()> {
    for open_pulls in [45, 1_000] {
        println!("== {open_pulls} open pull requests");
        let sandbox = Sandbox::start(Arc::new(now))?;
        let triager = Triager::new(&sandbox.url(), Pace::Unpaced)?;
        open_the_pulls(&sandbox, open_pulls);
        cycles(&sandbox, &triager, "")?;
        for index in 0..KNOWN_ISSUES {
            let body = format!(r"Error pattern: /mirror-{index}\.\w+ (refused|reset) the \w+ after \d+ ?m?s/");
            sandbox.repo(REPO).issue(&format!("Mirror {index} is down"), &body, &["known issue"]);
        }
        cycles(&sandbox, &triager, &format!(", {KNOWN_ISSUES} known issues"))?;
    }
    Ok(())
}

fn cycles(sandbox: &Sandbox, triager: &Triager, label: &str) -> Result<()> {
    // One process makes only so many writes an hour, so the first comments take several.
    ensure!((0..5).any(|_| triager.run(&["sync"]).is_ok()), "the first cycles failed");
    triager.run(&["sync"])?;
    for _ in 0..3 {
        row(&format!("Idle cycle{label}"), triager.run(&["sync"])?);
    }
    {
        let mut repo = sandbox.repo(REPO);
        let sha = repo.commit("main", "One more");
        run_ci(&mut repo, &sha, &[]);
    }
    row(&format!("One new commit on main{label}"), triager.run(&["sync"])?);
    Ok(())
}
