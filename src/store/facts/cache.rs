//! Rows that many verdicts need, read once. They are held with all their dates and cut to the moment on the way out.

use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Row, params};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use super::innocence::{Innocence, Reverted};
use crate::model::{
    Execution, Family, FollowUp, JobId, JobKey, LogCoverage, Origin, Results, Scan, Sha, Signature, State, Time,
    Trigger,
};
use crate::store::columns::{Hashes, JobKeyId, Json, ShaId};
use crate::store::{FailedJobId, Selection};

/// Beyond this many entries the cache starts afresh, which bounds a long replay's memory.
const MAX_ENTRIES: usize = 100_000;
const MAX_SCANS: usize = 500;
/// With more shards than this, a commit's jobs are read in one query.
const MANY_SHARDS: usize = 16;

#[derive(Default)]
pub struct Cache {
    ids: FxHashMap<Sha, ShaId>,
    places: FxHashMap<ShaId, Arc<Place>>,
    pulls: FxHashMap<u32, Arc<[PullVersion]>>,
    events: FxHashMap<i64, (Option<Arc<str>>, Trigger)>,
    keys: FxHashMap<JobKeyId, Arc<JobKey>>,
    by_key: FxHashMap<(ShaId, JobKeyId), Arc<[JobRow]>>,
    by_commit: FxHashMap<ShaId, Arc<[JobRow]>>,
    failed_jobs: FxHashMap<FailedJobId, Arc<JobRow>>,
    pub innocent: FxHashMap<(JobKeyId, i64), Arc<[InnocentRow]>>,
    innocent_rows: usize,
    /// `None` for a commit that is never innocent.
    pub innocence: FxHashMap<ShaId, Option<Arc<Innocence>>>,
    files: FxHashMap<ShaId, Option<Arc<[String]>>>,
    changed_paths: usize,
    pub reverts: Option<Arc<[Reverted]>>,
    pub names: Option<Arc<[KnownName]>>,
    /// Those of other runs; `None` where other rules read the log.
    pub scans: FxHashMap<FailedJobId, Option<Arc<Scan>>>,
    noted_pulls: FxHashSet<u32>,
}

impl Cache {
    pub fn trim(&mut self) {
        if self.scans.len() > MAX_SCANS {
            self.scans.clear();
        }
        let small = self.by_key.len() + self.failed_jobs.len() + self.places.len();
        if small + (self.innocent_rows + self.innocence.len() + self.changed_paths) / 4 + 100 * self.by_commit.len()
            > MAX_ENTRIES
        {
            *self = Self::default();
        }
    }

    pub fn note_pull(&mut self, pr: u32) {
        self.noted_pulls.insert(pr);
    }

    pub fn note_page(&mut self, key: JobKeyId, page: i64, rows: Arc<[InnocentRow]>) {
        self.innocent_rows += 1 + rows.len();
        self.innocent.insert((key, page), rows);
    }

    pub fn into_selection(self) -> Selection {
        let innocent = || self.innocent.values().flat_map(|rows| rows.iter()).map(|row| (row.sha, row.key));
        let seen = self.failed_jobs.values().map(|stored| (stored.sha, stored.key));
        Selection {
            shas: self.places.keys().copied().chain(innocent().map(|(sha, _)| sha)).collect(),
            parts: self.by_key.keys().copied().chain(seen).chain(innocent()).collect(),
            pulls: self.pulls.into_keys().chain(self.noted_pulls).collect(),
            whole: self.by_commit.into_keys().collect(),
        }
    }
}

/// An execution on a commit that is on a branch or landed unchanged.
#[derive(Clone)]
pub struct InnocentRow {
    pub key: JobKeyId,
    pub sha: ShaId,
    pub job: JobId,
    pub ended: Time,
    pub trigger: Trigger,
    pub passed: bool,
    pub innocence: Arc<Innocence>,
}

pub struct KnownName {
    pub id: JobKeyId,
    pub key: JobKey,
    pub first_seen: Time,
}

/// A job with the keys that lead to the rest of it.
#[derive(Clone)]
pub struct JobRow {
    pub job: Arc<Execution>,
    pub sha: ShaId,
    pub key: JobKeyId,
    pub failed_job: Option<FailedJobId>,
    pub follow_up: FollowUp,
}

impl JobRow {
    /// A job that has ended is dated by its end, so before then it is not known at all.
    pub fn is_known(&self, at: Time) -> bool {
        self.job.completed_at.is_none_or(|end| end <= at)
    }
}

/// Where a commit appears.
pub struct Place {
    pub id: ShaId,
    pub sha: Sha,
    commits: Vec<OnBranch>,
    heads: Vec<AsHead>,
}

pub struct OnBranch {
    pub branch: Arc<str>,
    pub at: Time,
    pub previous: Option<ShaId>,
    pub pr: Option<u32>,
    author: Option<Arc<str>>,
}

pub struct AsHead {
    pub pr: u32,
    at: Time,
    pub base: Option<ShaId>,
    base_sha: Option<Sha>,
    pub queued: bool,
}

struct PullVersion {
    at: Time,
    author: Option<Arc<str>>,
    target: Arc<str>,
}

impl Place {
    pub fn commit(&self, at: Time) -> Option<&OnBranch> {
        self.commits.iter().find(|commit| commit.at <= at)
    }

    pub fn is_on(&self, branch: &str, at: Time) -> bool {
        self.commits.iter().any(|commit| *commit.branch == *branch && commit.at <= at)
    }

    pub fn heads(&self, at: Time) -> impl Iterator<Item = &AsHead> {
        self.heads.iter().filter(move |head| head.at <= at)
    }

    pub fn head(&self, at: Time) -> Option<&AsHead> {
        self.heads.first().filter(|head| head.at <= at)
    }
}

macro_rules! jobs_where {
    ($condition:literal) => {
        concat!(
            "SELECT j.job_key, j.id, j.run, j.event, j.attempt, j.conclusion, j.started_at, j.completed_at, j.url, j.base,
            j.failed_job, j.reported_as FROM jobs j WHERE ",
            $condition
        )
    };
}

/// What a failed job's row adds to its job's.
#[derive(Default)]
struct FailedRow {
    failed: bool,
    /// Nothing if other rules read its log.
    failures: Option<(Vec<Signature>, Vec<Family>, LogCoverage)>,
    follow_up: FollowUp,
}

impl Reader<'_> {
    pub(super) fn place_of(&mut self, sha: &Sha) -> Result<Option<Arc<Place>>> {
        let known = self.cache.ids.get(sha).copied();
        let id = if known.is_some() { known } else { self.store.db.sha_id(self.id, sha)? };
        id.map(|id| self.place(id)).transpose()
    }

    pub(super) fn place(&mut self, id: ShaId) -> Result<Arc<Place>> {
        if let Some(place) = self.cache.places.get(&id) {
            return Ok(place.clone());
        }
        let sha: Sha =
            self.store.db.value("SELECT sha FROM shas WHERE id = ?", [id])?.context("a commit id is missing")?;
        let sql = "SELECT branch, at, previous, pr, author FROM commits WHERE sha = ? ORDER BY branch != ?, at, branch";
        let commits = self.store.db.all(sql, params![id, self.repo.default_branch], |row| {
            Ok(OnBranch {
                branch: row.get(0)?,
                at: row.get(1)?,
                previous: row.get(2)?,
                pr: row.get(3)?,
                author: row.get(4)?,
            })
        })?;
        let sql = "SELECT pr, at, base, (SELECT sha FROM shas WHERE id = h.base), queued FROM heads h WHERE sha = ? ORDER BY at, pr";
        let heads = self.store.db.all(sql, [id], |row| {
            Ok(AsHead {
                pr: row.get(0)?,
                at: row.get(1)?,
                base: row.get(2)?,
                base_sha: row.get(3)?,
                queued: row.get(4)?,
            })
        })?;
        let place = Arc::new(Place { id, sha: sha.clone(), commits, heads });
        self.cache.ids.insert(sha, id);
        self.cache.places.insert(id, place.clone());
        Ok(place)
    }

    fn with_pull<T>(&mut self, pr: u32, at: Time, read: impl FnOnce(&PullVersion) -> T) -> Result<Option<T>> {
        if !self.cache.pulls.contains_key(&pr) {
            let sql =
                "SELECT at, author, record ->> 'target' FROM pulls WHERE repo = ? AND number = ? ORDER BY at DESC";
            let versions = self.store.db.all(sql, params![self.id, pr], |row| {
                Ok(PullVersion { at: row.get(0)?, author: row.get(1)?, target: row.get(2)? })
            })?;
            self.cache.pulls.insert(pr, versions.into());
        }
        Ok(self.cache.pulls.get(&pr).and_then(|versions| versions.iter().find(|version| version.at <= at)).map(read))
    }

    pub(super) fn target_of(&mut self, pr: u32, at: Time) -> Result<Option<Arc<str>>> {
        self.with_pull(pr, at, |pull| pull.target.clone())
    }

    pub(super) fn origin(&mut self, row: &JobRow, at: Time) -> Result<Origin> {
        let place = self.place(row.sha)?;
        let origin = self.innocence(row.sha)?.map(|it| it.origin(row.job.trigger, at)).unwrap_or_default();
        if let Some(commit) = place.commit(at).filter(|_| origin.branch.is_some()) {
            let pr = commit.pr.or(place.head(at).map(|head| head.pr));
            return Ok(Origin { pr, author: commit.author.clone(), ..origin });
        }
        let Some(head) = place.head(at) else { return Ok(Origin::default()) };
        Ok(Origin {
            pr: Some(head.pr),
            author: self.with_pull(head.pr, at, |pull| pull.author.clone())?.flatten(),
            base: row.job.base.clone().or_else(|| head.base_sha.clone()),
            files: if row.job.state == State::Failed { self.files(row.sha)? } else { None },
            ..origin
        })
    }

    /// What a head changes.
    fn files(&mut self, sha: ShaId) -> Result<Option<Arc<[String]>>> {
        if let Some(known) = self.cache.files.get(&sha) {
            return Ok(known.clone());
        }
        let sql = "SELECT files FROM heads WHERE sha = ? ORDER BY at, pr LIMIT 1";
        let files = self.store.db.value::<Json<Arc<[String]>>>(sql, [sha])?.map(|Json(files)| files);
        self.cache.changed_paths += files.as_ref().map_or(0, |files| files.len());
        self.cache.files.insert(sha, files.clone());
        Ok(files)
    }

    pub(super) fn key(&mut self, id: JobKeyId) -> Result<Arc<JobKey>> {
        if let Some(key) = self.cache.keys.get(&id) {
            return Ok(key.clone());
        }
        let key = Arc::new(self.store.db.job_key(id)?);
        self.cache.keys.insert(id, key.clone());
        Ok(key)
    }

    /// A job's event, by name and as a trigger. There are few, and a join would cost more than the job's own row.
    pub(super) fn event(&mut self, id: Option<i64>) -> Result<(Option<Arc<str>>, Trigger)> {
        let Some(id) = id else { return Ok(Default::default()) };
        if let Some(event) = self.cache.events.get(&id) {
            return Ok(event.clone());
        }
        let sql = "SELECT name, coalesce(trigger, 0) FROM events WHERE id = ?";
        let event = self.store.db.one(sql, [id], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default();
        Ok(self.cache.events.entry(id).or_insert(event).clone())
    }

    pub(super) fn stored_on(&mut self, sha: ShaId) -> Result<Arc<[JobRow]>> {
        if let Some(jobs) = self.cache.by_commit.get(&sha) {
            return Ok(jobs.clone());
        }
        let jobs = self.load(sha, jobs_where!("sha = ?"), params![sha])?;
        self.cache.by_commit.insert(sha, jobs.clone());
        Ok(jobs)
    }

    pub(super) fn stored_in(&mut self, sha: ShaId, key: JobKeyId) -> Result<Arc<[JobRow]>> {
        if let Some(jobs) = self.cache.by_key.get(&(sha, key)) {
            return Ok(jobs.clone());
        }
        let jobs = match self.cache.by_commit.get(&sha) {
            Some(all) => {
                let (all, name) = (all.clone(), self.key(key)?);
                let from = &all[all.partition_point(|stored| stored.job.key < name)..];
                from.iter().take_while(|stored| stored.key == key).cloned().collect()
            }
            None => self.load(sha, jobs_where!("sha = ? AND job_key = ?"), params![sha, key])?,
        };
        self.cache.by_key.insert((sha, key), Arc::clone(&jobs));
        Ok(jobs)
    }

    pub(super) fn stored_failed_job(&mut self, id: FailedJobId) -> Result<Option<Arc<JobRow>>> {
        if let Some(stored) = self.cache.failed_jobs.get(&id) {
            return Ok(Some(stored.clone()));
        }
        let sql = "SELECT sha, job_key FROM failed_jobs WHERE id = ?";
        let Some((sha, key)) = self.store.db.one(sql, [id], |row| Ok((row.get(0)?, row.get(1)?)))? else {
            return Ok(None);
        };
        let found =
            self.stored_in(sha, key)?.iter().find(|stored| stored.failed_job == Some(id)).cloned().map(Arc::new);
        self.cache.failed_jobs.extend(found.clone().map(|stored| (id, stored)));
        Ok(found)
    }

    pub(super) fn all_executions(&mut self, sha: ShaId, at: Time) -> Result<Vec<Arc<Execution>>> {
        Ok(self.stored_on(sha)?.iter().filter(|stored| stored.is_known(at)).map(|stored| stored.job.clone()).collect())
    }

    /// `keys` are ordered by name.
    pub(super) fn executions(&mut self, sha: ShaId, keys: &[JobKeyId], at: Time) -> Result<Vec<Arc<Execution>>> {
        let known = |jobs: &[JobRow]| {
            jobs.iter()
                .filter(|stored| stored.is_known(at))
                .map(|stored| (stored.key, stored.job.clone()))
                .collect::<Vec<_>>()
        };
        if keys.len() > MANY_SHARDS {
            let wanted: FxHashSet<&JobKeyId> = keys.iter().collect();
            let all = known(&self.stored_on(sha)?);
            return Ok(all.into_iter().filter(|(key, _)| wanted.contains(key)).map(|(_, job)| job).collect());
        }
        let mut jobs = Vec::new();
        for key in keys {
            jobs.extend(known(&self.stored_in(sha, *key)?).into_iter().map(|(_, job)| job));
        }
        Ok(jobs)
    }

    pub(super) fn results(&mut self, sha: ShaId, keys: &[JobKeyId], at: Time) -> Result<Results> {
        Ok(Results::new(self.place(sha)?.sha.clone(), self.executions(sha, keys, at)?))
    }

    /// In an order that does not depend on the order in which the records arrived.
    fn load(&mut self, sha: ShaId, sql: &str, args: &[&dyn rusqlite::ToSql]) -> Result<Arc<[JobRow]>> {
        let (place, store) = (self.place(sha)?, self.store);
        let mut statement = store.db.connection.prepare_cached(sql)?;
        let (mut rows, mut jobs) = (statement.query(args)?, Vec::new());
        while let Some(row) = rows.next()? {
            jobs.push(self.read_job(&place, row)?);
        }
        jobs.sort_by(|a, b| {
            (&a.job.key, a.job.completed_at, a.job.id).cmp(&(&b.job.key, b.job.completed_at, b.job.id))
        });
        Ok(jobs.into())
    }

    fn outcome(&self, id: FailedJobId) -> Result<Option<FailedRow>> {
        let sql = "SELECT failed, scanner, signatures, families, coverage, follow_up FROM failed_jobs WHERE id = ?";
        self.store.db.one(sql, [id], |row| {
            let failures = || -> rusqlite::Result<_> {
                Ok((row.get::<_, Hashes<_>>(2)?.sorted(), row.get::<_, Hashes<_>>(3)?.sorted(), row.get(4)?))
            };
            Ok(FailedRow {
                failed: row.get(0)?,
                failures: (row.get::<_, Option<_>>(1)? == Some(self.scanner)).then(failures).transpose()?,
                follow_up: row.get::<_, Option<Json<_>>>(5)?.map(|Json(follow_up)| follow_up).unwrap_or_default(),
            })
        })
    }

    fn read_job(&mut self, place: &Place, row: &Row) -> Result<JobRow> {
        let (job_key_id, id, run): (JobKeyId, JobId, Option<i64>) = (row.get(0)?, row.get(1)?, row.get(2)?);
        let (key, (event, trigger)) = (self.key(job_key_id)?, self.event(row.get(3)?)?);
        let failed_job: Option<FailedJobId> = row.get(10)?;
        let FailedRow { failed, failures, follow_up } =
            failed_job.map(|id| self.outcome(id)).transpose()?.flatten().unwrap_or_default();
        let (signatures, families, coverage) = failures.unwrap_or((Vec::new(), Vec::new(), LogCoverage::Nothing));
        let base = |id: ShaId| self.store.db.value("SELECT sha FROM shas WHERE id = ?", [id]);
        let derived_url = || run.filter(|_| key.source.is_actions()).map(|run| self.repo.job_url(run, id));
        let job = Execution {
            id,
            sha: place.sha.clone(),
            run,
            event,
            trigger,
            attempt: row.get::<_, Option<u32>>(4)?.unwrap_or(1),
            state: if failed { State::Failed } else { State::of(row.get(5)?, None) },
            started_at: row.get(6)?,
            completed_at: row.get(7)?,
            url: row.get::<_, Option<String>>(8)?.or_else(derived_url),
            base: row.get::<_, Option<ShaId>>(9)?.map(base).transpose()?.flatten(),
            signatures,
            families,
            coverage,
            reported_as: row.get::<_, Option<Json<_>>>(11)?.map(|Json(names)| names).unwrap_or_default(),
            key,
        };
        Ok(JobRow { job: Arc::new(job), sha: place.id, key: job_key_id, failed_job, follow_up })
    }
}
