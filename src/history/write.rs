//! Writes stored records as a history file.

use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{ConfigRecord, FileFields, GapRecord, JobOutput, SnapshotRecord, VERSION, log_parts};
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::model::{AsOf, Snapshot, Time};
use crate::query;
use crate::store::{FailedJobId, Reader, RepoId, Selection, Store};

/// Beyond this much compressed log, the evidence for one verdict carries what was read from logs in their place.
const EVIDENCE_LOG_BYTES: usize = 4 << 20;

/// A longer log goes in parts.
const LOG_TEXT_BYTES: u64 = 16 << 20;

pub enum ExportScope {
    Everything,
    /// What one verdict rests on, and the moment at which it was made.
    Evidence(Selection, Time),
}

impl ExportScope {
    /// Judges a pull request, and takes all that was read in doing so.
    pub fn evidence(store: &Store, repo: RepoId, settings: &Settings, pr: u32, now: Time) -> Result<Self> {
        let at = store.repos().present(repo, now)?;
        let mut reader = Reader::new(store, repo, &settings.config.verdicts, scanner_hash(&settings.scanner))?;
        query::pull(&mut reader, pr, at)?.with_context(|| format!("the database has no pull request {pr}"))?;
        Ok(Self::Evidence(reader.into_selection(), at))
    }
}

#[derive(Serialize)]
struct Line<'a, A, B> {
    r#type: &'a str,
    #[serde(flatten)]
    record: &'a A,
    #[serde(flatten)]
    more: B,
}

struct Writer<W>(W);

impl<W: Write> Writer<W> {
    fn with<A: Serialize, B: Serialize>(&mut self, kind: &str, record: &A, more: B) -> Result<()> {
        serde_json::to_writer(&mut self.0, &Line { r#type: kind, record, more }).map_err(io::Error::from)?;
        Ok(self.0.write_all(b"\n")?)
    }

    fn all<A: Serialize>(&mut self, kind: &str, records: impl IntoIterator<Item = A>) -> Result<()> {
        records.into_iter().try_for_each(|record| self.with(kind, &record, ()))
    }
}

pub fn export(store: &Store, repo: RepoId, settings: &Settings, what: ExportScope, out: impl Write) -> Result<()> {
    let (selection, at, mut log_budget) = match what {
        ExportScope::Everything => (store.export().select_all(repo)?, None, usize::MAX),
        ExportScope::Evidence(selection, at) => (store.export().widen(repo, selection)?, Some(at), EVIDENCE_LOG_BYTES),
    };
    let mut out = Writer(out);
    out.with(
        "repo",
        &store.repos().get(repo)?,
        FileFields { version: Some(VERSION), at, github_id: store.repos().github_id(repo)? },
    )?;
    out.all("config", [ConfigRecord { toml: settings.judging_text()? }])?;
    // Evidence always has one, or its reader would learn afresh from a part of the history.
    let scanner = scanner_hash(&settings.scanner);
    let snapshot = store
        .learning()
        .snapshot(repo, scanner, at.map_or(AsOf::Latest, AsOf::At))?
        .map(std::sync::Arc::unwrap_or_clone)
        .or_else(|| at.map(|_| Snapshot::default()));
    out.all("snapshot", snapshot.map(|snapshot| SnapshotRecord { scanner, snapshot }))?;

    let records = store.export().repo_records(repo, &selection)?;
    out.all("files", store.files().list(repo)?)?;
    out.all("pr", records.pulls)?;
    out.all("issue", records.issues)?;
    out.all("required_checks", records.required_checks)?;
    out.all("workflow_rename", store.workflows().renames(repo)?)?;
    for pr in selection.pulls().filter(|_| at.is_none()) {
        out.all("published", store.watches().published(repo, pr)?)?;
    }
    for records in store.export().commit_records(&selection) {
        let records = records?;
        out.all("commit", records.commits)?;
        for (head, queued) in records.heads {
            out.all(if queued { "queue_entry" } else { "head" }, [head])?;
        }
        out.all("run", records.runs)?;
        for stored in records.jobs {
            let output = stored.failed_job.map(|failed_job| output(store, failed_job, &mut log_budget)).transpose()?;
            let job = &stored.job;
            let outline = store.outlines().get(repo, (&job.sha, &job.key(), job.id))?;
            let (mut output, long_log) = output.unwrap_or_default();
            // No verdict rests on what a passing job hid.
            if stored.failed_job.is_none() && at.is_none() {
                output.scan = store.passing_scans().get(repo, (&job.sha, &job.key(), job.id))?;
            }
            let parts = log_parts::split(job, &long_log);
            out.with(
                "job",
                job,
                JobOutput { outline, log_parts: Some(parts.len()).filter(|count| *count > 0), ..output },
            )?;
            out.all("log_part", parts)?;
        }
        out.all("action", records.actions)?;
        out.all("artifact", records.artifacts)?;
        out.all("gap", records.gaps.into_iter().map(|(sha, gap)| GapRecord { sha, gap: Some(gap) }))?;
    }
    Ok(out.0.flush()?)
}

/// With the gzipped log, if that is too long for the record.
fn output(store: &Store, failed_job: FailedJobId, log_budget: &mut usize) -> Result<(JobOutput, Vec<u8>)> {
    let sources = store.scans().sources(failed_job)?.unwrap_or_default();
    let mut output =
        JobOutput { test_report: sources.test_report, passing_lines: sources.passing_lines, ..JobOutput::default() };
    match sources.log.filter(|log| log.packed_bytes() <= *log_budget) {
        Some(log) => {
            *log_budget -= log.packed_bytes();
            let mut text = Vec::new();
            if log.text().take(LOG_TEXT_BYTES + 1).read_to_end(&mut text)? as u64 > LOG_TEXT_BYTES {
                return Ok((output, log.into_gzip()));
            }
            output.log_text = Some(String::from_utf8(text)?);
        }
        None => output.scan = store.scans().get(failed_job)?.filter(|(_, from_log)| *from_log).map(|(scan, _)| scan),
    }
    Ok((output, Vec::new()))
}
