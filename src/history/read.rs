//! Reads a history file into the store, whole or not at all.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::vocabulary::{interruption_of, trigger_of};
use super::{ConfigRecord, FileFields, GapRecord, JobOutput, SnapshotRecord, VERSION};
use crate::model::{Action, Commit, Conclusion, Gap, Head, Issue, Job, Pull, Repo, RequiredChecks, Run, Time};
use crate::scan;
use crate::store::{self, FailedJobId, GapScope, PackedLog, RepoId, Store};

/// A line holds at most one log.
const MAX_LINE_BYTES: u64 = 512 << 20;
/// Records are held back until the `repo` record has come.
const MAX_HELD_BYTES: usize = 2 << 30;
const MAX_LOG_BYTES: u64 = 4 << 30;
const TURN: Duration = Duration::from_secs(1);

type ReadLog<T> = fn(&mut dyn Read) -> io::Result<T>;

#[derive(Debug)]
pub struct Imported {
    pub repo: RepoId,
    pub records: usize,
    /// The latest time in the file.
    pub latest: Time,
    /// The config that the file's verdicts were made under.
    pub config: Option<String>,
    pub warnings: Vec<String>,
}

struct Importer<'a> {
    store: &'a Store,
    folder: &'a Path,
    repo: Repo,
    done: Imported,
    unknown_types: BTreeSet<String>,
    missing_logs: Vec<usize>,
}

#[derive(Deserialize)]
struct Tag {
    r#type: String,
}

pub fn import(store: &Store, path: &Path) -> Result<Imported> {
    import_with(store, path, || Ok(()))
}

/// For a database that a daemon is using, which one long transaction would lock out. The file is checked first and
/// then written in short turns. Importing it again completes an import that was interrupted.
pub fn import_in_turns(store: &Store, path: &Path) -> Result<Imported> {
    // A pipe can be read only once.
    if !path.is_file() {
        return import(store, path);
    }
    import(&Store::scratch()?, path)?;
    let mut turn_began = Instant::now();
    import_with(store, path, || {
        if turn_began.elapsed() >= TURN {
            store.let_others_write()?;
            turn_began = Instant::now();
        }
        Ok(())
    })
}

fn import_with(store: &Store, path: &Path, mut after_record: impl FnMut() -> Result<()>) -> Result<Imported> {
    let name = path.display();
    let file = open(path).with_context(|| format!("cannot read {name}"))?;
    let mut lines =
        Lines { source: BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)), number: 0 };
    let at_line = |number: usize, error: anyhow::Error| {
        if store::is_fault(&error) { error } else { anyhow!("{name}, line {number}: {error:#}") }
    };
    store.atomically(|| {
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        let repo: Repo = loop {
            let Some(line) = lines.next().map_err(|error| at_line(lines.number, error))? else {
                bail!("{name} has no `repo` record, so it is not a history file");
            };
            let repo = parse::<Tag>(&line).and_then(|tag| (tag.r#type == "repo").then(|| parse(&line)).transpose());
            let repo = repo.map_err(|error| at_line(lines.number, error))?;
            held_bytes += line.len();
            ensure!(held_bytes <= MAX_HELD_BYTES, "{name} has no `repo` record in its first 2 GiB; put it first");
            held.push((lines.number, line));
            if let Some(repo) = repo {
                break repo;
            }
        };
        let id = store.repos().save(&repo, None)?;
        let mut importer = Importer {
            store,
            folder: path.parent().unwrap_or(Path::new(".")),
            repo: store.repos().get(id)?,
            done: Imported { repo: id, records: 0, latest: Time::default(), config: None, warnings: Vec::new() },
            unknown_types: BTreeSet::new(),
            missing_logs: Vec::new(),
        };
        for (number, line) in held {
            importer.record(number, &line).map_err(|error| at_line(number, error))?;
            after_record()?;
        }
        while let Some(line) = lines.next().map_err(|error| at_line(lines.number, error))? {
            importer.record(lines.number, &line).map_err(|error| at_line(lines.number, error))?;
            after_record()?;
        }
        store.repos().note_imported_until(id, importer.done.latest)?;
        Ok(importer.finish(path))
    })
}

/// Unpacks the file if it is gzipped, whatever its name.
fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    let gzipped = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    Ok(if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

struct Lines<R> {
    source: R,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    /// The next line that is not blank.
    fn next(&mut self) -> Result<Option<String>> {
        loop {
            let mut bytes = Vec::new();
            self.number += 1;
            let length = self.source.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)?;
            ensure!(length as u64 <= MAX_LINE_BYTES, "the line is longer than the limit of 512 MiB");
            if length == 0 {
                return Ok(None);
            }
            let mut line = String::from_utf8(bytes).map_err(|_| anyhow!("the line is not UTF-8"))?;
            // Files that were joined end to end each bring their own mark.
            if line.starts_with('\u{feff}') {
                line.remove(0);
            }
            if !line.trim().is_empty() {
                return Ok(Some(line));
            }
        }
    }
}

fn parse<T: DeserializeOwned>(line: &str) -> Result<T> {
    serde_json::from_str(line).map_err(|error| {
        // Tracking the path is slow, so it is done only to explain a fault.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(line)).err();
        let field = tracked.map(|fault| fault.path().to_string()).filter(|path| path != "." && error.is_data());
        if line.trim_start().starts_with('[') {
            return anyhow!("a JSON array; a history file has one object on each line");
        }
        let message = error.to_string();
        let cause: String =
            message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).chars().take(200).collect();
        match field {
            Some(field) => anyhow!("`{field}`: {cause}"),
            None if error.is_data() => anyhow!("{cause}"),
            None => anyhow!("not one JSON object: {cause} at column {}", error.column().max(1)),
        }
    })
}

impl Importer<'_> {
    fn record(&mut self, number: usize, line: &str) -> Result<()> {
        let (store, repo) = (self.store, self.done.repo);
        let kind = parse::<Tag>(line)?.r#type;
        let times: [Option<Time>; 3] = match kind.as_str() {
            "repo" => {
                let (named, file): (Repo, FileFields) = (parse(line)?, parse(line)?);
                ensure!(
                    self.repo.name.is(named.name.as_str()),
                    "a second repository, {}; a file holds one",
                    named.name
                );
                let version = file.version.unwrap_or(VERSION);
                ensure!(version <= VERSION, "format {version} needs a newer triager; this one reads up to {VERSION}");
                [file.at, None, None]
            }
            "commit" => {
                let commit: Commit = parse(line)?;
                store.commits().save(repo, &self.repo.name, &commit)?;
                [Some(commit.at), None, None]
            }
            "pr" => {
                let pull: Pull = parse(line)?;
                store.pulls().save(repo, &pull)?;
                [pull.at, pull.closed_at, None]
            }
            "head" | "queue_entry" => {
                let head: Head = parse(line)?;
                store.pulls().save_head(repo, &head, kind != "head")?;
                [Some(head.at), None, None]
            }
            "run" => {
                let mut run: Run = parse(line)?;
                run.trigger = trigger_of(run.event.as_deref());
                store.jobs().save_run(repo, &run, false, None)?;
                [Some(run.at), None, None]
            }
            "job" => {
                let mut job: Job = parse(line)?;
                (job.trigger, job.interruption) = (trigger_of(job.event.as_deref()), interruption_of(&job.annotations));
                let steps = std::mem::take(&mut job.steps);
                let job = job.with_steps(steps);
                let undated = job.conclusion.is_some() && job.completed_at.or(job.started_at).is_none();
                ensure!(!undated, "a job with a conclusion needs `completed_at`");
                if let Some(failed_job) = store.jobs().save(repo, &self.repo, &job)? {
                    self.save_output(number, failed_job, parse(line)?)?;
                } else if job.conclusion == Some(Conclusion::Success)
                    && ["\"log", "\"outline\""].iter().any(|it| line.contains(it))
                {
                    self.save_outline(number, &job, parse(line)?)?;
                }
                [job.started_at, job.completed_at, None]
            }
            "issue" => {
                let issue: Issue = parse(line)?;
                store.issues().save(repo, &issue)?;
                [issue.at, issue.closed_at, Some(issue.opened_at)]
            }
            "required_checks" => {
                let required: RequiredChecks = parse(line)?;
                store.commits().save_required_checks(repo, &required)?;
                [Some(required.at), None, None]
            }
            "action" => {
                let action: Action = parse(line)?;
                store.pulls().save_action(repo, &action)?;
                [Some(action.at), None, None]
            }
            other => {
                self.undated_record(other, line)?;
                [None; 3]
            }
        };
        self.done.latest = times.into_iter().flatten().fold(self.done.latest, Time::max);
        self.done.records += 1;
        Ok(())
    }

    fn undated_record(&mut self, kind: &str, line: &str) -> Result<()> {
        let (store, repo) = (self.store, self.done.repo);
        match kind {
            "artifact" => store.jobs().save_artifact(repo, &parse(line)?)?,
            "published" => store.watches().save_published(repo, &parse(line)?)?,
            "gap" => match parse(line)? {
                GapRecord { sha, gap: Some(gap) } if gap != Gap::BEHIND => {
                    store.gaps().add(repo, GapScope::Commit(&sha), gap)?
                }
                GapRecord { sha, .. } => store.fetches().note_stale(repo, &sha)?,
            },
            "config" => self.done.config = Some(parse::<ConfigRecord>(line)?.toml),
            "snapshot" => {
                let record: SnapshotRecord = parse(line)?;
                store.learning().save_snapshot(repo, record.scanner, &record.snapshot)?;
            }
            other if self.unknown_types.len() < 5 => drop(self.unknown_types.insert(other.chars().take(40).collect())),
            _ => {}
        }
        Ok(())
    }

    fn save_outline(&mut self, number: usize, job: &Job, output: JobOutput) -> Result<()> {
        let outline = self.log(number, &output, |log| scan::outline_of_pass(log))?.or(output.outline);
        let save = |outline| self.store.outlines().save(self.done.repo, (&job.sha, &job.key(), job.id), Some(&outline));
        outline.map_or(Ok(()), save)
    }

    fn log<T>(&mut self, number: usize, output: &JobOutput, read: ReadLog<T>) -> Result<Option<T>> {
        match (&output.log_text, &output.log) {
            (Some(text), _) => Ok(Some(read(&mut text.as_bytes())?)),
            (None, Some(path)) => self.read_log(number, path, read).with_context(|| format!("log {}", path.display())),
            (None, None) => Ok(None),
        }
    }

    fn save_output(&mut self, number: usize, failed_job: FailedJobId, output: JobOutput) -> Result<()> {
        match (self.log(number, &output, |log| PackedLog::pack(log))?, &output.scan) {
            (Some(log), _) => self.store.logs().save(failed_job, &log)?,
            (None, Some(scan)) => self.store.scans().save_for_lost_log(failed_job, scan)?,
            (None, None) => {}
        }
        output.passing_lines.map(|lines| self.store.passing_logs().save_baseline(failed_job, &lines)).transpose()?;
        output.test_report.map_or(Ok(()), |report| self.store.scans().save_test_report(failed_job, &report))
    }

    fn read_log<T>(&mut self, number: usize, path: &Path, read: ReadLog<T>) -> Result<Option<T>> {
        let is_absolute = matches!(path.components().next(), Some(Component::RootDir | Component::Prefix(_)));
        ensure!(!is_absolute, "the path must be relative to the history file");
        let path = self.folder.join(path);
        if !path.is_file() {
            self.missing_logs.push(number);
            return Ok(None);
        }
        let mut limited = open(&path)?.take(MAX_LOG_BYTES);
        let log = read(&mut limited)?;
        ensure!(limited.limit() > 0, "it unpacks to more than the limit of 4 GiB");
        Ok(Some(log))
    }

    fn finish(mut self, path: &Path) -> Imported {
        let name = path.display();
        if let Some(first) = self.missing_logs.first() {
            let count = self.missing_logs.len();
            self.done.warnings.push(format!("{name}, line {first}: the log file does not exist ({count} in all)"));
        }
        for kind in self.unknown_types {
            self.done.warnings.push(format!("{name}: records of the unknown type {kind:?} were passed over"));
        }
        self.done
    }
}
