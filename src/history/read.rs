//! Reads a history file into the store, whole or not at all.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Component, Path};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ids::CommitIds;
use super::input::{HistoryInput, open};
use super::log_parts::HeldParts;
use super::vocabulary::{interruption_of, trigger_of};
use super::{ConfigRecord, FileFields, GapRecord, JobOutput, SnapshotRecord, VERSION};
use crate::model::{
    Action, Artifact, CiSystem, Commit, Conclusion, Gap, Head, Issue, Job, JobId, Pull, Repo, RequiredChecks, Run, Sha,
    Time,
};
use crate::scan;
use crate::scan::{Limited, UNPACKED_LIMIT};
use crate::store::{self, FailedJobId, GapScope, PackedLog, PassedJob, RepoId, Store};

/// Records are held back until the `repo` record has come.
const MAX_HELD_BYTES: usize = 2 << 30;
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
    ids: CommitIds<'a>,
    last_noted: Option<Sha>,
    parts: HeldParts,
    /// Each with its line, its job and how many parts it has.
    split_logs: Vec<(usize, FailedJobId, (CiSystem, JobId), usize)>,
}

#[derive(Deserialize)]
struct Tag {
    r#type: String,
}

pub fn import(store: &Store, path: &Path) -> Result<Imported> {
    import_from(store, &HistoryInput::new(path))
}

pub fn import_from(store: &Store, input: &HistoryInput) -> Result<Imported> {
    import_with(store, store, input, || Ok(()))
}

/// For a database that a daemon is using, which one long transaction would lock out. The file is checked first and
/// then written in short turns. Importing it again completes an import that was interrupted.
pub fn import_in_turns(store: &Store, input: &HistoryInput) -> Result<Imported> {
    import_with(&Store::scratch()?, store, input, || Ok(()))?;
    let mut turn_began = Instant::now();
    import_with(store, store, input, || {
        if turn_began.elapsed() >= TURN {
            store.let_others_write()?;
            turn_began = Instant::now();
        }
        Ok(())
    })
}

/// `store` may be a scratch database that stands in for `target`.
fn import_with(
    store: &Store,
    target: &Store,
    input: &HistoryInput,
    mut after_record: impl FnMut() -> Result<()>,
) -> Result<Imported> {
    let (path, mut lines) = (&*input.name, input.lines()?);
    let name = path.display();
    let at_line = |number: usize, error: anyhow::Error| {
        if store::is_fault(&error) { error } else { anyhow!("{name}, line {number}: {error:#}") }
    };
    store.atomically(|| {
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        let (repo, file): (Repo, FileFields) = loop {
            let Some(line) = lines.next().map_err(|error| at_line(lines.number, error))? else {
                bail!("{name} has no `repo` record, so it is not a history file");
            };
            let repo = parse::<Tag>(&line)
                .and_then(|tag| (tag.r#type == "repo").then(|| Ok((parse(&line)?, parse(&line)?))).transpose());
            let repo = repo.map_err(|error| at_line(lines.number, error))?;
            held_bytes += line.len();
            ensure!(held_bytes <= MAX_HELD_BYTES, "{name} has no `repo` record in its first 2 GiB; put it first");
            held.push((lines.number, line));
            if let Some(repo) = repo {
                break repo;
            }
        };
        let id = store.repos().save_imported(&repo, file.github_id).map_err(|error| at_line(lines.number, error))?;
        let stored = store.repos().get(id)?;
        let mut importer = Importer {
            store,
            folder: input.folder(),
            ids: CommitIds::new(target, &stored.name)?,
            repo: stored,
            last_noted: None,
            parts: HeldParts::default(),
            split_logs: Vec::new(),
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
        for (number, failed_job, job, count) in std::mem::take(&mut importer.split_logs) {
            let log = importer
                .parts
                .join(&job, count)
                .and_then(|log| within_limit(log, |log| PackedLog::pack(log)))
                .map_err(|error| at_line(number, error))?;
            store.logs().save(failed_job, &log)?;
            after_record()?;
        }
        store.repos().note_imported_until(id, importer.done.latest)?;
        Ok(importer.finish(path))
    })
}

fn within_limit<T>(log: impl Read, read: ReadLog<T>) -> Result<T> {
    Ok(read(&mut Limited { input: log, allowance: &mut { UNPACKED_LIMIT } })?)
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
    /// Completes the id of the commit that a record is about, and of the one that it stands on.
    fn place(&mut self, sha: &mut Sha, under: Option<&mut Sha>) -> Result<()> {
        self.ids.complete(sha)?;
        under.into_iter().try_for_each(|sha| self.ids.complete(sha))?;
        if self.last_noted.replace(sha.clone()).as_ref() == Some(sha) {
            return Ok(());
        }
        self.store.repos().note_imported(self.done.repo, sha)
    }

    fn record(&mut self, number: usize, line: &str) -> Result<()> {
        let (store, repo) = (self.store, self.done.repo);
        let kind = parse::<Tag>(line)?.r#type;
        let times: [Option<Time>; 3] = match kind.as_str() {
            "repo" => {
                let (named, file): (Repo, FileFields) = (parse(line)?, parse(line)?);
                ensure!(
                    store.repos().find(&named.name)? == Some(repo)
                        || (file.github_id.is_some() && file.github_id == store.repos().github_id(repo)?),
                    "a second repository, {}; a file holds one",
                    named.name
                );
                let version = file.version.unwrap_or(VERSION);
                ensure!(version <= VERSION, "format {version} needs a newer triager; this one reads up to {VERSION}");
                [file.at, None, None]
            }
            "commit" => {
                let mut commit: Commit = parse(line)?;
                self.place(&mut commit.sha, commit.parent.as_mut())?;
                store.commits().save(repo, &self.repo.name, &commit)?;
                [Some(commit.at), None, None]
            }
            "pr" => {
                let pull: Pull = parse(line)?;
                store.pulls().save(repo, &pull)?;
                [pull.at, pull.closed_at, None]
            }
            "head" | "queue_entry" => {
                let mut head: Head = parse(line)?;
                self.place(&mut head.sha, head.base.as_mut())?;
                store.pulls().save_head(repo, &head, kind != "head")?;
                [Some(head.at), None, None]
            }
            "run" => {
                let mut run: Run = parse(line)?;
                self.place(&mut run.sha, None)?;
                run.trigger = trigger_of(run.event.as_deref());
                store.jobs().save_run(repo, &run, false, None)?;
                [Some(run.at), None, None]
            }
            "job" => {
                let mut job: Job = parse(line)?;
                self.place(&mut job.sha, job.base.as_mut())?;
                (job.trigger, job.interruption) = (trigger_of(job.event.as_deref()), interruption_of(&job.annotations));
                let steps = std::mem::take(&mut job.steps);
                let job = job.with_steps(steps);
                let undated = job.conclusion.is_some() && job.completed_at.or(job.started_at).is_none();
                ensure!(!undated, "a job with a conclusion needs `completed_at`");
                if let Some(failed_job) = store.jobs().save(repo, &self.repo, &job)? {
                    let output: JobOutput = parse(line)?;
                    self.split_logs.extend(
                        output.log_parts.map(|count| (number, failed_job, (job.source.clone(), job.id), count)),
                    );
                    self.save_output(number, failed_job, output)?;
                } else if job.conclusion == Some(Conclusion::Success)
                    && ["\"log", "\"outline\"", "\"scan\""].iter().any(|it| line.contains(it))
                {
                    self.save_passed(number, &job, parse(line)?)?;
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
                let mut action: Action = parse(line)?;
                self.place(&mut action.sha, None)?;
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
            "artifact" => {
                let mut artifact: Artifact = parse(line)?;
                self.place(&mut artifact.sha, None)?;
                store.jobs().save_artifact(repo, &artifact)?;
            }
            "log_part" => self.parts.add(parse(line)?)?,
            "workflow_rename" => store.workflows().note_renames(repo, &[parse(line)?], &[])?,
            "files" => store.files().save(repo, &parse(line)?)?,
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

    fn save_passed(&mut self, number: usize, job: &Job, output: JobOutput) -> Result<()> {
        let log = self.log(number, &output, |log| PackedLog::pack(log))?;
        if let Some(at) = job.completed_at.filter(|_| log.is_some() || output.scan.is_some()) {
            let passed = PassedJob { sha: job.sha.clone(), key: job.key(), id: job.id, at };
            let read = output.scan.as_ref().filter(|_| log.is_none());
            self.store.passing_scans().save(self.done.repo, &passed, log.as_ref(), read)?;
        }
        let outline = log.map(|log| scan::outline_of_pass(log.unpack())).transpose()?.or(output.outline);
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
        output
            .passing_lines
            .map(|lines| self.store.passing_logs().save_passing_lines(failed_job, &lines))
            .transpose()?;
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
        within_limit(open(&path)?, read).map(Some)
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
