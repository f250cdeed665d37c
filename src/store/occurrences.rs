//! Failures by signature: what each one says, where it occurred, and the search over their text.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Params, Row, params};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::columns::{Json, LaneId};
use super::{RepoId, Slice, Store, TroubleId};
use crate::model::{Conclusion, JobId, Lane, Sequel, Sha, Signature, Span, Time};

const MAX_SEARCH_WORDS: usize = 12;
/// A shorter start would match much of the index.
const MIN_PREFIX_CHARS: usize = 4;

/// One example of a distinct failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownFailure {
    pub signature: Signature,
    pub recognised: bool,
    pub rule: String,
    pub test: Option<String>,
    pub text: String,
}

/// One failure in one job.
#[derive(Clone, Debug)]
pub struct Occurrence {
    pub signature: Signature,
    pub at: Time,
    /// The test passed on the runner's own retry.
    pub retried: bool,
    pub trouble: TroubleId,
    pub job: JobId,
    pub sha: Sha,
    pub lane: Arc<Lane>,
    pub duration: Span,
    pub sequel: Sequel,
    /// The branch that the job tested; none on a pull request.
    pub branch: Option<String>,
    /// The pull request that the commit is a head of, or that it landed.
    pub pr: Option<u32>,
    pub has_log: bool,
}

const FAILURE_COLUMNS: &str = "g.signature, g.recognised, g.rule, g.test, g.text";

fn read_failure(row: &Row) -> rusqlite::Result<KnownFailure> {
    let (signature, recognised) = (row.get(0)?, row.get(1)?);
    Ok(KnownFailure { signature, recognised, rule: row.get(2)?, test: row.get(3)?, text: row.get(4)? })
}

/// Every word must occur. Each is quoted, so that nothing in it is read as the index's own syntax.
fn match_expression(query: &str) -> String {
    let phrase = |word: &str| {
        let parts: Vec<&str> = word.split(|c: char| !c.is_alphanumeric()).filter(|part| !part.is_empty()).collect();
        let open_end = if parts.last()?.chars().count() >= MIN_PREFIX_CHARS { "*" } else { "" };
        Some(format!("\"{}\"{open_end}", parts.join(" ")))
    };
    query.split_whitespace().filter_map(phrase).take(MAX_SEARCH_WORDS).collect::<Vec<_>>().join(" ")
}

impl Store {
    pub fn known_failure(&self, repo: RepoId, signature: Signature) -> Result<Option<KnownFailure>> {
        let sql = format!("SELECT {FAILURE_COLUMNS} FROM signatures g WHERE repo = ? AND signature = ?");
        self.one(&sql, params![repo, signature], read_failure)
    }

    /// Adds the failures that are new since the last call to the search index.
    pub fn index_failures(&self) -> Result<()> {
        let last: Option<i64> = self.value("SELECT rowid FROM signature_words ORDER BY rowid DESC LIMIT 1", [])?;
        let sql = "INSERT INTO signature_words (rowid, test, text) SELECT id, test, text FROM signatures WHERE id > ?";
        self.run(sql, [last.unwrap_or(0)]).map(drop)
    }

    /// The most recently discovered first.
    pub fn search_failures(&self, repo: RepoId, query: &str, slice: Slice) -> Result<Vec<KnownFailure>> {
        let expression = match_expression(query);
        if expression.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT {FAILURE_COLUMNS} FROM signature_words w CROSS JOIN signatures g ON g.id = w.rowid
            WHERE signature_words MATCH ? AND g.repo = ?
                AND EXISTS (SELECT 1 FROM sightings WHERE repo = g.repo AND signature = g.signature)
            ORDER BY w.rowid DESC LIMIT ? OFFSET ?"
        );
        self.all(&sql, params![expression, repo, slice.limit(), slice.offset()], read_failure)
    }

    /// When a failure first and last occurred.
    pub fn seen_between(&self, repo: RepoId, signature: Signature) -> Result<Option<(Time, Time)>> {
        let sql = "SELECT (SELECT min(at) FROM sightings WHERE repo = ?1 AND signature = ?2),
            (SELECT max(at) FROM sightings WHERE repo = ?1 AND signature = ?2)";
        Ok(self.one(sql, params![repo, signature], |row| Ok(Option::zip(row.get(0)?, row.get(1)?)))?.flatten())
    }

    /// How often a failure occurred, counting no further than `most`.
    pub fn count_occurrences(&self, repo: RepoId, signature: Signature, most: u32) -> Result<u32> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM sightings WHERE repo = ? AND signature = ? LIMIT ?)";
        Ok(self.value(sql, params![repo, signature, most])?.unwrap_or(0))
    }

    /// Newest first.
    pub fn occurrences_of(&self, repo: RepoId, signature: Signature, slice: Slice) -> Result<Vec<Occurrence>> {
        let source = "(SELECT * FROM sightings WHERE repo = ? AND signature = ? ORDER BY at DESC, trouble DESC
            LIMIT ? OFFSET ?) s CROSS JOIN troubles t ON t.id = s.trouble";
        let key = params![repo, signature, slice.limit(), slice.offset()];
        self.occurrences(source, "ORDER BY s.at DESC, s.trouble DESC", key)
    }

    /// Those of every failure, oldest first. Its cost grows with the span, so it is for roll-ups and not for pages.
    pub fn occurrences_between(&self, repo: RepoId, from: Time, until: Time) -> Result<Vec<Occurrence>> {
        let source = "troubles t INDEXED BY troubles_by_time CROSS JOIN sightings s ON s.trouble = t.id";
        self.occurrences(source, "WHERE t.repo = ? AND t.at BETWEEN ? AND ? ORDER BY t.at", params![repo, from, until])
    }

    /// How often a job passed or failed. For roll-ups, too.
    pub fn count_runs(&self, repo: RepoId, lane: &Lane, from: Time, until: Time) -> Result<usize> {
        let sql =
            "SELECT count(*) FROM jobs WHERE lane = ? AND completed_at BETWEEN ? AND ? AND conclusion IN (?, ?, ?)";
        let (passed, failed, timed_out) = (Conclusion::Success, Conclusion::Failure, Conclusion::TimedOut);
        let key = params![self.lane_id(repo, lane)?, from, until, passed, failed, timed_out];
        Ok(self.value::<u32>(sql, key)?.unwrap_or(0) as usize)
    }

    pub(super) fn lane_id(&self, repo: RepoId, lane: &Lane) -> Result<Option<LaneId>> {
        let sql = "SELECT id FROM lanes WHERE repo = ? AND source = ? AND workflow = ? AND name = ?";
        self.value(sql, params![repo, lane.source, lane.workflow, lane.name])
    }

    /// `source` gives sightings as `s` and their troubles as `t`.
    fn occurrences(&self, source: &str, clauses: &str, key: impl Params) -> Result<Vec<Occurrence>> {
        let sql = format!(
            "SELECT s.signature, s.at, s.retried, t.id, t.job, (SELECT sha FROM shas WHERE id = t.sha), t.lane,
                max(0, coalesce(j.completed_at - j.started_at, 0)), t.sequel,
                (SELECT branch FROM commits WHERE sha = t.sha AND (j.event IS NULL
                    OR (SELECT name FROM events WHERE id = j.event) IN ('push', 'schedule', 'merge_group'))),
                coalesce((SELECT min(pr) FROM heads WHERE sha = t.sha), (SELECT pr FROM commits WHERE sha = t.sha)),
                EXISTS (SELECT 1 FROM logs WHERE trouble = t.id)
            FROM {source} CROSS JOIN jobs j ON j.sha = t.sha AND j.lane = t.lane AND j.id = t.job {clauses}"
        );
        let mut statement = self.db.prepare_cached(&sql)?;
        let (mut rows, mut found) = (statement.query(key)?, Vec::new());
        let mut lanes = FxHashMap::<LaneId, Arc<Lane>>::default();
        while let Some(row) = rows.next()? {
            let id = row.get(6)?;
            let lane = lanes.get(&id).cloned().map_or_else(|| self.lane(id).map(Arc::new), Ok)?;
            lanes.insert(id, lane.clone());
            found.push(Occurrence {
                signature: row.get(0)?,
                at: row.get(1)?,
                retried: row.get(2)?,
                trouble: row.get(3)?,
                job: row.get(4)?,
                sha: row.get(5)?,
                lane,
                duration: Span(row.get(7)?),
                sequel: row.get::<_, Option<Json<_>>>(8)?.map(|Json(sequel)| sequel).unwrap_or_default(),
                branch: row.get(9)?,
                pr: row.get(10)?,
                has_log: row.get(11)?,
            });
        }
        Ok(found)
    }
}
