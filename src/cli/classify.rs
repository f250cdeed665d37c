//! `triager classify`, for logs and for history files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::args::{Format, WatchArgs};
use super::server::Server;
use super::setup::{Setup, runtime};
use super::target::Target;
use super::{FAILED, files, output, verdict};
use crate::derive::scanner_hash;
use crate::model::{AsOf, Class, Failure, Scan};
use crate::query::precedents::{self, MOST_PRECEDENTS, Precedent};
use crate::query::{self, replay};
use crate::store::{Reader, Store};
use crate::{classify, report, scan};

/// A failure of the command outranks a real failure, which outranks an undecided one.
fn worst(codes: impl IntoIterator<Item = u8>) -> u8 {
    let rank = |code: &u8| [0, 3, 1, FAILED].iter().position(|known| known == code);
    codes.into_iter().max_by_key(rank).unwrap_or(0)
}

pub fn inputs(setup: &Setup, inputs: &[PathBuf], baseline: Option<&Path>, watch: &WatchArgs) -> Result<u8> {
    if inputs.is_empty() {
        return verdict::classify(setup, Target::Checkout, watch);
    }
    let mut codes = Vec::new();
    let is_log = |input: &PathBuf| Target::read(input).is_none();
    ensure!(!watch.watch || (inputs.len() == 1 && !is_log(&inputs[0])), "--watch follows one pull request");
    ensure!(baseline.is_none() || inputs.iter().all(is_log), "--baseline goes with logs, not with pull requests");
    let read = |path: &Path| {
        scan::read_passing_lines(&setup.settings.scanner, path).with_context(|| path.display().to_string())
    };
    let baseline = baseline.map(read).transpose()?;
    for group in inputs.chunk_by(|a, b| is_log(a) && is_log(b)) {
        let result = match Target::read(&group[0]) {
            Some(target) => verdict::classify(setup, target, watch),
            None => logs(setup, group, baseline.as_ref()),
        };
        codes.push(result.unwrap_or_else(|error| {
            output::complain(&error);
            FAILED
        }));
    }
    Ok(worst(codes))
}

fn logs(setup: &Setup, paths: &[PathBuf], baseline: Option<&scan::PassingLines>) -> Result<u8> {
    // A database that does not exist yet, or is empty, has no history to compare with.
    let has_history =
        setup.has_db_flag && setup.db().exists() && !Store::open_read_only(setup.db())?.repos().all()?.is_empty();
    let stored = has_history.then(|| setup.read_repo()).transpose()?;
    let settings = match &stored {
        Some((.., settings)) => settings.clone(),
        None if setup.settings.sections.is_empty() => setup.settings.clone(),
        None => setup.repo().map_or_else(|| setup.settings.clone(), |repo| setup.settings.for_repo(&repo)),
    };
    let (scanner, server) = (&settings.scanner, if has_history { None } else { Server::of(setup)? });
    let bar = output::progress_bar("Reading");
    let scans = scan::scan_inputs(scanner, paths, baseline, &|done, total| {
        if total > 1 {
            output::advance(&bar, done, total);
        }
    });
    bar.finish_and_clear();

    let (mut codes, mut gap) = (Vec::new(), "");
    for (source, scan) in scans {
        let Ok(scan) = scan.with_context(|| source.clone()).inspect_err(output::complain) else {
            codes.push(FAILED);
            continue;
        };
        let class = classify::log_class(&scan);
        let precedents = match (&stored, &server) {
            (Some((store, id, _)), _) => precedents::of(store, *id, &settings, &scan.failures, setup.clock.now())?,
            (None, Some(server)) => ask_server(setup, server, &scan),
            (None, None) => Vec::new(),
        };
        output::print(&match setup.format {
            Format::Json => output::json_line(&report::json::log(&source, class, &scan, &precedents))?,
            format => format!("{gap}{}", report::log(format.markup(), &source, class, &scan, &precedents)?),
        })?;
        gap = "\n";
        codes.push(match class {
            Class::Real => 1,
            Class::Unknown => 3,
            _ => 0,
        });
    }
    Ok(worst(codes))
}

/// The log is worth reading without them, so a server that does not answer is no error.
fn ask_server(setup: &Setup, server: &Server, scan: &Scan) -> Vec<Option<Precedent>> {
    let brief = |it: &Failure| Failure { context: Vec::new(), report: Vec::new(), ..it.clone() };
    let failures: Vec<Failure> = scan.failures.iter().take(MOST_PRECEDENTS).map(brief).collect();
    let ask = || {
        let repo = setup.repo().context("this is not a checkout of a GitHub repository; name one with --repo")?;
        runtime()?.block_on(server.post(&repo, "precedents", &failures))
    };
    let answer = if failures.is_empty() { Ok(Vec::new()) } else { ask() };
    answer
        .inspect_err(|error| output::remark(&format!("The server's history is left out: {error:#}")))
        .unwrap_or_default()
}

pub fn offline(mut setup: Setup, file: &Path, pr: u32) -> Result<u8> {
    let (store, imported) = files::load(&mut setup, file)?;
    let (settings, scanner) = (&setup.settings, scanner_hash(&setup.settings.scanner));
    if store.learning().snapshot(imported.repo, scanner, AsOf::Latest)?.is_none() {
        replay::learn_all(&store, imported.repo, settings, imported.latest)?;
    }
    let mut reader = Reader::new(&store, imported.repo, &settings.config.verdicts, scanner)?;
    let judgement = query::pull(&mut reader, pr, imported.latest)?;
    let judgement = judgement.with_context(|| format!("{} has no head of pull request {pr}", file.display()))?;
    output::print_judgement(&judgement, &settings.config, setup.format)?;
    Ok(output::exit_code(judgement.verdict.status))
}
