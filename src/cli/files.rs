//! The commands that work on the database and on history files: `import`, `export`, `backup` and `backtest`.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::args::Format;
use super::output;
use super::setup::Setup;
use crate::config::Settings;
use crate::derive::{self, scanner_hash};
use crate::history::{self, ExportScope, Imported};
use crate::query::{accuracy, branch, replay};
use crate::report::{self, count};
use crate::store::{ImportLock, Reader, RepoId, Store, WriterLock};

/// A history file in a database of its own. The config that it carries applies, unless `--config` names one.
pub fn load(setup: &mut Setup, file: &Path) -> Result<(Store, Imported)> {
    let store = Store::scratch()?;
    let imported = history::import(&store, file)?;
    imported.warnings.iter().for_each(|warning| output::remark(warning));
    setup.settings = setup.settings.for_repo(&store.repos().get(imported.repo)?.name);
    if let Some(config) = imported.config.as_ref().filter(|_| !setup.has_config_flag) {
        setup.settings.judge_like(Settings::parse(config, &format!("the config in {}", file.display()))?);
    }
    store.atomically(|| derive::update(&store, &setup.settings.scanner))?;
    Ok((store, imported))
}

/// The repository of a history file, or else of the database. `setup` takes on its settings.
pub fn file_or_database(setup: &mut Setup, history: Option<&Path>) -> Result<(Store, RepoId)> {
    if let Some(file) = history {
        return load(setup, file).map(|(store, imported)| (store, imported.repo));
    }
    let (store, repo, settings) = setup.read_repo()?;
    setup.settings = settings;
    Ok((store, repo))
}

/// For a daemon that has just started to create or migrate the database.
const OPENING_PATIENCE: Duration = Duration::from_secs(30);

/// With the writer's lock, unless a daemon has that.
fn open_for_import(db: &Path) -> Result<(Store, Option<WriterLock>)> {
    let started = Instant::now();
    loop {
        if let Some(lock) = WriterLock::try_take(db)? {
            return Ok((Store::open(db)?, Some(lock)));
        }
        if let Some(store) = Store::open_shared(db)? {
            return Ok((store, None));
        }
        ensure!(
            started.elapsed() < OPENING_PATIENCE,
            "another triager holds {} in an earlier format; upgrade that one, or let it finish migrating",
            db.display()
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn import(setup: &Setup, file: &Path) -> Result<()> {
    // A pipe is read to its end before any lock is taken, since its writer may be slow.
    let input = history::HistoryInput::settled(file)?;
    let _one_at_a_time = ImportLock::wait_for(setup.db())?;
    let (store, lock) = open_for_import(setup.db())?;
    let imported =
        if lock.is_some() { history::import_from(&store, &input)? } else { history::import_in_turns(&store, &input)? };
    imported.warnings.iter().for_each(|warning| output::remark(warning));
    let name = store.repos().get(imported.repo)?.name;
    let settings = setup.settings.for_names(&store.repos().names(imported.repo)?);
    // A running daemon derives all this itself, under its own rules.
    if lock.is_some() {
        derive::update_repo(&store, imported.repo, &settings.scanner)?;
        // A file that brings a snapshot keeps its verdicts; the daemon learns afresh in its own time.
        if store.learning().snapshot(imported.repo, scanner_hash(&settings.scanner), imported.latest)?.is_none() {
            replay::learn_all(&store, imported.repo, &settings, imported.latest)?;
        }
        crate::query::rollup::refresh(&store, imported.repo, &settings, imported.latest)?;
    }
    output::print(&format!("Imported {} of {name} into {}.\n", count(imported.records, "record"), setup.db().display()))
}

pub fn export(setup: &Setup, file: Option<&Path>, pr: Option<u32>) -> Result<()> {
    let (store, repo, ref settings) = setup.read_repo()?;
    let write = |out: &mut dyn Write| {
        store.read_transaction(|| {
            let what = pr.map(|pr| ExportScope::evidence(&store, repo, settings, pr, setup.clock.now())).transpose()?;
            history::export(&store, repo, settings, what.unwrap_or(ExportScope::Everything), BufWriter::new(out))
        })
    };
    let Some(path) = file.filter(|path| *path != Path::new("-")) else { return write(&mut std::io::stdout().lock()) };
    ensure!(path.canonicalize().ok() != setup.db().canonicalize().ok(), "{} is the database itself", path.display());
    let save = || {
        // The file appears whole or not at all.
        let mut partial = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        if path.extension().is_some_and(|ending| ending == "gz") {
            let mut packed = GzEncoder::new(&mut partial, Compression::default());
            write(&mut packed)?;
            packed.finish()?;
        } else {
            write(&mut partial)?;
        }
        anyhow::Ok(partial.persist(path).map(drop).map_err(|refused| refused.error)?)
    };
    save().with_context(|| format!("cannot write {}", path.display()))
}

pub fn backup(setup: &Setup, file: &Path) -> Result<()> {
    ensure!(!file.exists(), "{} exists already; a backup never overwrites a file", file.display());
    let cannot = || format!("cannot copy {} to {}", setup.db().display(), file.display());
    Store::back_up_file(setup.db(), file).with_context(cannot)?;
    output::print(&format!("Copied {} to {}.\n", setup.db().display(), file.display()))
}

pub fn backtest(mut setup: Setup, history: Option<&Path>, summary: bool) -> Result<()> {
    let (store, repo) = file_or_database(&mut setup, history)?;
    let bar = output::progress_bar("Replaying");
    let replayed = replay::backtest(&store, repo, &setup.settings, &|done, total| output::advance(&bar, done, total))?;
    bar.finish_and_clear();
    if setup.format == Format::Json && !summary {
        let lines = replayed.examples.iter().map(|it| output::json_line(&report::json::replayed(it)));
        return output::print(&lines.collect::<Result<String>>()?);
    }
    let (record, policy) = (store.repos().get(repo)?, &setup.settings.config.verdicts);
    let mut reader = Reader::new(&store, repo, policy, scanner_hash(&setup.settings.scanner))?;
    let accuracy =
        accuracy::Accuracy { reverts: branch::score_reverts(&mut reader)?, ..accuracy::of(&store, repo, &replayed)? };
    output::print(&match summary {
        true => output::json_line(&report::backtest::summary(&record, &accuracy, policy))?,
        false => report::backtest::text(setup.format.markup(), &record, &accuracy, policy)?,
    })
}
