//! `triager classify --branch`.

use std::path::Path;

use anyhow::{Context, Result};

use super::args::Format;
use super::setup::{Setup, runtime};
use super::{files, live, output};
use crate::derive::scanner_hash;
use crate::health::BranchStatus;
use crate::query::branch::{self, BranchHealth, Stretch};
use crate::store::Reader;
use crate::sync::{self, HistoryReach};
use crate::{github, report};

/// Returns the exit code.
pub fn print(health: &BranchHealth, format: Format) -> Result<u8> {
    output::print(&match format {
        Format::Json => output::json_line(&report::branch::json(health))?,
        format => report::branch::text(format.markup(), health)?,
    })?;
    Ok(match health.status {
        BranchStatus::Passed | BranchStatus::Excused => 0,
        BranchStatus::Broken => 1,
        BranchStatus::Undecided(_) => 3,
    })
}

pub fn offline(mut setup: Setup, file: &Path, name: &str) -> Result<u8> {
    let (store, imported) = files::load(&mut setup, file)?;
    let settings = &setup.settings;
    let mut reader = Reader::new(&store, imported.repo, &settings.config.verdicts, scanner_hash(&settings.scanner))?;
    let health = branch::health(&mut reader, Stretch::tip_of(name), imported.latest)?;
    let known = store.commits().branches(imported.repo)?.join(", ");
    let health = health.with_context(|| match known.is_empty() {
        true => format!("{} has no commits of any branch", file.display()),
        false => format!("{} has no commit of the branch {name}, only of {known}", file.display()),
    })?;
    print(&health, setup.format)
}

/// It writes nothing to GitHub.
pub fn live(setup: &Setup, name: &str) -> Result<u8> {
    let repo = setup.repo().context("this is not a checkout of a GitHub repository; name one with --repo")?;
    let (connection, _lock) = live::connect(setup, &repo)?;
    let (health, reach) = runtime()?.block_on(async {
        let c = setup.sync_context(&connection, &repo).await?;
        let reach = match Box::pin(sync::collect_branch(&c, name)).await {
            Err(error) if matches!(error.downcast_ref(), Some(github::Error::NotFound(_))) => None,
            reach => Some(reach?),
        };
        let found = sync::branch_health(&c, name, branch::DEPTH).await?.zip(reach);
        found.with_context(|| format!("{repo} has no branch {name}"))
    })?;
    if reach == HistoryReach::Partial && health.open().next().is_some() {
        output::remark(
            "Only recent history was read, so a flake may show as a breakage. With --db, each run reads more.",
        );
    }
    print(&health, setup.format)
}
