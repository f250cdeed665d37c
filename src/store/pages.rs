//! What the web pages look up beside a verdict's facts. Each query is an index seek with a bound.

use anyhow::Result;
use rusqlite::{InterruptHandle, params};

use super::columns::Packed;
use super::records::{HEAD_COLUMNS, read_head};
use super::{PackedLog, Published, RepoId, Store, TroubleId};
use crate::model::{Action, Artifact, Head, JobId, Lane, Sha};

/// A part of a list.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub skip: usize,
    pub most: usize,
}

impl Slice {
    pub fn of<T>(self, all: &[T]) -> &[T] {
        let rest = all.get(self.skip..).unwrap_or_default();
        &rest[..self.most.min(rest.len())]
    }

    pub(super) fn limit(self) -> i64 {
        self.most.try_into().unwrap_or(i64::MAX)
    }

    pub(super) fn offset(self) -> i64 {
        self.skip.try_into().unwrap_or(i64::MAX)
    }
}

/// A job that ended badly.
pub struct Trouble {
    pub id: TroubleId,
    pub job: JobId,
    pub lane: Lane,
    pub has_log: bool,
}

impl PackedLog {
    pub fn into_gzip(self) -> Vec<u8> {
        self.0
    }
}

impl Store {
    /// Lets another thread stop a query that takes too long.
    pub fn interrupter(&self) -> InterruptHandle {
        self.db.get_interrupt_handle()
    }

    /// The commit with this id, or else the only one whose id starts with it.
    pub fn find_sha(&self, repo: RepoId, start: &Sha) -> Result<Option<Sha>> {
        let sql = "SELECT sha FROM shas WHERE repo = ?1 AND sha >= ?2 AND sha < ?2 || '~' ORDER BY sha LIMIT 2";
        let found: Vec<Sha> = self.column(sql, params![repo, start])?;
        Ok(found.first().filter(|first| *first == start || found.len() == 1).cloned())
    }

    /// A pull request's newest pushes, newest first, each with the last report that was published about it.
    pub fn pushes(&self, repo: RepoId, pr: u32, most: u32) -> Result<Vec<(Head, Option<Published>)>> {
        let sql = format!(
            "SELECT {HEAD_COLUMNS} FROM heads h WHERE repo = ? AND pr = ? AND NOT queued ORDER BY at DESC LIMIT ?"
        );
        let with_report = |head: Head| {
            let sql = "SELECT at, record FROM published WHERE repo = ? AND pr = ? AND sha = ? ORDER BY at DESC LIMIT 1";
            let published = self.one(sql, params![repo, pr, self.sha_id(repo, &head.sha)?], |row| {
                Ok(Published { pr, at: row.get(0)?, sha: head.sha.clone(), report: row.get::<_, Packed<_>>(1)?.0 })
            })?;
            Ok((head, published))
        };
        self.all(&sql, params![repo, pr, most], read_head)?.into_iter().map(with_report).collect()
    }

    pub fn artifacts(&self, repo: RepoId, sha: &Sha) -> Result<Vec<Artifact>> {
        self.sha_id(repo, sha)?.map_or(Ok(Vec::new()), |sha| self.artifacts_on(sha))
    }

    pub fn troubles_on(&self, repo: RepoId, sha: &Sha) -> Result<Vec<Trouble>> {
        let sql = "SELECT t.id, t.job, l.source, l.workflow, l.name, EXISTS (SELECT 1 FROM logs WHERE trouble = t.id)
            FROM troubles t CROSS JOIN lanes l ON l.id = t.lane WHERE t.sha = ?";
        self.all(sql, [self.sha_id(repo, sha)?], |row| {
            let lane = Lane { source: row.get(2)?, workflow: row.get(3)?, name: row.get(4)? };
            Ok(Trouble { id: row.get(0)?, job: row.get(1)?, lane, has_log: row.get(5)? })
        })
    }

    /// Corrections and forced merges, newest first.
    pub fn overrides(&self, repo: RepoId, slice: Slice) -> Result<Vec<Action>> {
        let sql = "SELECT record FROM actions INDEXED BY overrides_by_time
            WHERE repo = ? AND record ->> 'kind' != 'retry' ORDER BY at DESC LIMIT ? OFFSET ?";
        self.records(sql, params![repo, slice.limit(), slice.offset()])
    }
}
