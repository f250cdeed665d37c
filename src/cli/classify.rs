//! `triager classify`, for logs and for history files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::args::{Format, Watch};
use super::setup::Setup;
use super::target::Target;
use super::{FAILED, files, output, verdict};
use crate::derive::scanner_hash;
use crate::model::{AsOf, Class, Failure, MAX_OCCURRENCES, Scan, Span, Time};
use crate::query::{self, replay};
use crate::report::{self, Precedent};
use crate::store::{Reader, Store};
use crate::{classify, scan};

/// A failure of the command outranks a real failure, which outranks an undecided one.
fn worst(codes: impl IntoIterator<Item = u8>) -> u8 {
    let rank = |code: &u8| [0, 3, 1, FAILED].iter().position(|known| known == code);
    codes.into_iter().max_by_key(rank).unwrap_or(0)
}

pub fn inputs(setup: &Setup, inputs: &[PathBuf], baseline: Option<&Path>, watch: &Watch) -> Result<u8> {
    if inputs.is_empty() {
        return verdict::classify(setup, Target::Checkout, watch);
    }
    let mut codes = Vec::new();
    let is_log = |input: &PathBuf| Target::read(input).is_none();
    ensure!(!watch.watch || (inputs.len() == 1 && !is_log(&inputs[0])), "--watch follows one pull request");
    ensure!(baseline.is_none() || inputs.iter().all(is_log), "--baseline goes with logs, not with pull requests");
    let read =
        |path: &Path| scan::read_baseline(&setup.settings.scanner, path).with_context(|| path.display().to_string());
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

fn logs(setup: &Setup, paths: &[PathBuf], baseline: Option<&scan::Baseline>) -> Result<u8> {
    // A database that does not exist yet, or is empty, has no history to compare with.
    let has_history =
        setup.has_db_flag && setup.db().exists() && !Store::open_read_only(setup.db())?.repos().all()?.is_empty();
    let stored = has_history.then(|| setup.read_repo()).transpose()?;
    let settings = match &stored {
        Some((.., settings)) => settings.clone(),
        None if setup.settings.sections.is_empty() => setup.settings.clone(),
        None => setup.repo().map_or_else(|| setup.settings.clone(), |repo| setup.settings.for_repo(&repo)),
    };
    let (policy, scanner) = (&settings.config.verdicts, &settings.scanner);
    let history = stored.as_ref().map(|(store, id, _)| Reader::new(store, *id, policy, scanner_hash(scanner)));
    let mut history = history.transpose()?;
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
        let precedents = history
            .as_mut()
            .map(|reader| precedents(reader, &scan, setup.clock.now()))
            .transpose()?
            .unwrap_or_default();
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

fn precedents(reader: &mut Reader, scan: &Scan, now: Time) -> Result<Vec<Precedent>> {
    let branch = reader.store().repos().get(reader.repo_id())?.default_branch;
    let now = reader.store().repos().present(reader.repo_id(), now)?;
    let precedent = |failure: &Failure| {
        let (signature, mut seen) = (failure.signature, reader.all_occurrences(failure, MAX_OCCURRENCES, now)?.latest);
        seen.retain(|occurrence| now - occurrence.at <= Span::DAY.times(7));
        Ok(Precedent {
            signature,
            on_branch: seen.iter().filter(|it| it.origin.branch.as_deref() == Some(&branch)).count(),
            on_pulls: seen.iter().filter(|it| it.origin.branch.is_none()).count(),
            passed_on_rerun: seen.iter().filter(|it| it.also_passed()).count(),
            branch: branch.clone(),
        })
    };
    scan.failures.iter().filter(|failure| !failure.is_generic()).map(precedent).collect()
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
