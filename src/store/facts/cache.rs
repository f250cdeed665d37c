//! Rows that many verdicts need, read once. They are held with all their dates and cut to the moment on the way out.

use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Row, params};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use crate::model::{Conclusion, Execution, JobId, Lane, Origin, Reading, Results, Sequel, Sha, State, Time, shards};
use crate::store::columns::{Json, LaneId, ShaId, Signatures};
use crate::store::{Selection, TroubleId};

/// Beyond this many entries the cache starts afresh, which bounds a long replay's memory.
const MAX_ENTRIES: usize = 100_000;

#[derive(Default)]
pub struct Cache {
    ids: FxHashMap<Sha, ShaId>,
    places: FxHashMap<ShaId, Arc<Place>>,
    pulls: FxHashMap<u32, Arc<[PullVersion]>>,
    lanes: FxHashMap<LaneId, Arc<Lane>>,
    kin: FxHashMap<LaneId, Arc<[(LaneId, Time)]>>,
    by_lane: FxHashMap<(ShaId, LaneId), Arc<[Stored]>>,
    by_commit: FxHashMap<ShaId, Arc<[Stored]>>,
    troubles: FxHashMap<TroubleId, Arc<Stored>>,
    noted_pulls: FxHashSet<u32>,
}

impl Cache {
    pub fn trim(&mut self) {
        if self.by_lane.len() + self.troubles.len() + self.places.len() + 100 * self.by_commit.len() > MAX_ENTRIES {
            *self = Self::default();
        }
    }

    pub fn note_pull(&mut self, pr: u32) {
        self.noted_pulls.insert(pr);
    }

    pub fn into_selection(self) -> Selection {
        let seen = self.troubles.values().map(|stored| (stored.sha, stored.lane));
        Selection {
            shas: self.places.into_keys().collect(),
            pulls: self.pulls.into_keys().chain(self.noted_pulls).collect(),
            whole: self.by_commit.into_keys().collect(),
            parts: self.by_lane.into_keys().chain(seen).collect(),
        }
    }
}

/// A job with the keys that lead to the rest of it.
#[derive(Clone)]
pub struct Stored {
    pub job: Arc<Execution>,
    pub sha: ShaId,
    pub lane: LaneId,
    pub trouble: Option<TroubleId>,
    pub conclusion: Option<Conclusion>,
    pub sequel: Sequel,
}

impl Stored {
    /// A job that has ended is dated by its end, so before then it is not known at all.
    fn is_known(&self, at: Time) -> bool {
        self.job.completed_at.is_none_or(|end| end <= at)
    }
}

/// Where a commit appears.
pub struct Place {
    pub id: ShaId,
    pub sha: Sha,
    commits: Vec<OnBranch>,
    heads: Vec<AsHead>,
    reverted_at: Option<Time>,
}

pub struct OnBranch {
    pub branch: Arc<str>,
    pub at: Time,
    pub previous: Option<ShaId>,
    pr: Option<u32>,
    author: Option<Arc<str>>,
}

pub struct AsHead {
    pub pr: u32,
    at: Time,
    pub base: Option<ShaId>,
    base_sha: Option<Sha>,
}

struct PullVersion {
    at: Time,
    author: Option<Arc<str>>,
    closed_at: Option<Time>,
    target: Arc<str>,
}

impl Place {
    pub fn commit(&self, at: Time) -> Option<&OnBranch> {
        self.commits.iter().find(|commit| commit.at <= at)
    }

    pub fn head(&self, at: Time) -> Option<&AsHead> {
        self.heads.first().filter(|head| head.at <= at)
    }
}

const JOBS: &str = "SELECT j.lane, j.id, j.run, (SELECT name FROM events WHERE id = j.event), j.attempt, j.conclusion,
    j.started_at, j.completed_at, j.url, (SELECT sha FROM shas WHERE id = j.base), j.trouble, t.failed, t.scanner,
    t.signatures, t.reading, t.sequel FROM jobs j LEFT JOIN troubles t ON t.id = j.trouble WHERE j.sha = ?";

impl Reader<'_> {
    pub(super) fn place_of(&mut self, sha: &Sha) -> Result<Option<Arc<Place>>> {
        let known = self.cache.ids.get(sha).copied();
        let id = if known.is_some() { known } else { self.store.sha_id(self.id, sha)? };
        id.map(|id| self.place(id)).transpose()
    }

    pub(super) fn place(&mut self, id: ShaId) -> Result<Arc<Place>> {
        if let Some(place) = self.cache.places.get(&id) {
            return Ok(place.clone());
        }
        let sha: Sha =
            self.store.value("SELECT sha FROM shas WHERE id = ?", [id])?.context("a commit id is missing")?;
        let sql = "SELECT branch, at, previous, pr, author FROM commits WHERE sha = ? ORDER BY branch != ?, at, branch";
        let commits = self.store.all(sql, params![id, self.repo.default_branch], |row| {
            Ok(OnBranch {
                branch: row.get(0)?,
                at: row.get(1)?,
                previous: row.get(2)?,
                pr: row.get(3)?,
                author: row.get(4)?,
            })
        })?;
        let sql =
            "SELECT pr, at, base, (SELECT sha FROM shas WHERE id = h.base) FROM heads h WHERE sha = ? ORDER BY at, pr";
        let heads = self.store.all(sql, [id], |row| {
            Ok(AsHead { pr: row.get(0)?, at: row.get(1)?, base: row.get(2)?, base_sha: row.get(3)? })
        })?;
        let reverted_at = self.store.value("SELECT min(at) FROM reverts WHERE landed = ?", [id])?;
        let place = Arc::new(Place { id, sha: sha.clone(), commits, heads, reverted_at });
        self.cache.ids.insert(sha, id);
        self.cache.places.insert(id, place.clone());
        Ok(place)
    }

    fn with_pull<T>(&mut self, pr: u32, at: Time, read: impl FnOnce(&PullVersion) -> T) -> Result<Option<T>> {
        if !self.cache.pulls.contains_key(&pr) {
            let sql = "SELECT at, author, closed_at, record ->> 'target' FROM pulls WHERE repo = ? AND number = ? ORDER BY at DESC";
            let versions = self.store.all(sql, params![self.id, pr], |row| {
                Ok(PullVersion { at: row.get(0)?, author: row.get(1)?, closed_at: row.get(2)?, target: row.get(3)? })
            })?;
            self.cache.pulls.insert(pr, versions.into());
        }
        Ok(self.cache.pulls.get(&pr).and_then(|versions| versions.iter().find(|version| version.at <= at)).map(read))
    }

    pub(super) fn target_of(&mut self, pr: u32, at: Time) -> Result<Option<Arc<str>>> {
        self.with_pull(pr, at, |pull| pull.target.clone())
    }

    pub(super) fn origin(&mut self, stored: &Stored, at: Time) -> Result<Origin> {
        let place = self.place(stored.sha)?;
        if let Some(commit) = place.commit(at).filter(|_| stored.job.tests_branch()) {
            return Ok(Origin {
                pr: commit.pr.or(place.head(at).map(|head| head.pr)),
                author: commit.author.clone(),
                branch: Some(commit.branch.clone()),
                reverted: place.reverted_at.is_some_and(|reverted| reverted <= at),
                ..Origin::default()
            });
        }
        let Some(head) = place.head(at) else { return Ok(Origin::default()) };
        let pull = self.with_pull(head.pr, at, |pull| (pull.author.clone(), pull.closed_at))?;
        let (author, closed_at) = pull.unwrap_or_default();
        let base = stored.job.base.clone().or_else(|| head.base_sha.clone());
        let open = closed_at.is_none_or(|closed| at < closed);
        Ok(Origin { pr: Some(head.pr), author, base, open, ..Origin::default() })
    }

    pub(super) fn lane(&mut self, id: LaneId) -> Result<Arc<Lane>> {
        if let Some(lane) = self.cache.lanes.get(&id) {
            return Ok(lane.clone());
        }
        let lane = Arc::new(self.store.lane(id)?);
        self.cache.lanes.insert(id, lane.clone());
        Ok(lane)
    }

    /// The job and its other shards, among the names known at `at`.
    pub(super) fn shards(&mut self, id: LaneId, at: Time) -> Result<Vec<LaneId>> {
        let own = self.lane(id)?;
        if !self.cache.kin.contains_key(&id) {
            let sql = "SELECT id, first_seen FROM lanes INDEXED BY lanes_by_stem
                WHERE repo = ? AND source = ? AND workflow = ? AND stem = ? ORDER BY name LIMIT 1000";
            let key = params![self.id, own.source, own.workflow, shards::stem(&own.name)];
            self.cache.kin.insert(id, self.store.all(sql, key, |row| Ok((row.get(0)?, row.get(1)?)))?.into());
        }
        let kin = self.cache.kin.get(&id).cloned().unwrap_or_default();
        let mut known: Vec<LaneId> =
            kin.iter().filter(|(kin, seen)| *seen <= at && *kin != id).map(|it| it.0).collect();
        known.insert(0, id);
        let lanes = known.iter().map(|id| self.lane(*id)).collect::<Result<Vec<_>>>()?;
        let names: Vec<&str> = lanes.iter().map(|lane| lane.name.as_str()).collect();
        Ok(known
            .into_iter()
            .zip(shards::same_job(&own.name, &names))
            .filter_map(|(id, same)| same.then_some(id))
            .collect())
    }

    pub(super) fn stored_on(&mut self, sha: ShaId) -> Result<Arc<[Stored]>> {
        if let Some(jobs) = self.cache.by_commit.get(&sha) {
            return Ok(jobs.clone());
        }
        let jobs = self.load(sha, JOBS, params![sha])?;
        self.cache.by_commit.insert(sha, jobs.clone());
        Ok(jobs)
    }

    pub(super) fn stored_in(&mut self, sha: ShaId, lane: LaneId) -> Result<Arc<[Stored]>> {
        if let Some(jobs) = self.cache.by_lane.get(&(sha, lane)) {
            return Ok(jobs.clone());
        }
        let jobs = match self.cache.by_commit.get(&sha) {
            Some(all) => all.iter().filter(|stored| stored.lane == lane).cloned().collect(),
            None => self.load(sha, &format!("{JOBS} AND j.lane = ?"), params![sha, lane])?,
        };
        self.cache.by_lane.insert((sha, lane), Arc::clone(&jobs));
        Ok(jobs)
    }

    pub(super) fn stored_trouble(&mut self, id: TroubleId) -> Result<Option<Arc<Stored>>> {
        if let Some(stored) = self.cache.troubles.get(&id) {
            return Ok(Some(stored.clone()));
        }
        let sql = "SELECT sha, lane FROM troubles WHERE id = ?";
        let Some((sha, lane)) = self.store.one(sql, [id], |row| Ok((row.get(0)?, row.get(1)?)))? else {
            return Ok(None);
        };
        let found = self.stored_in(sha, lane)?.iter().find(|stored| stored.trouble == Some(id)).cloned().map(Arc::new);
        self.cache.troubles.extend(found.clone().map(|stored| (id, stored)));
        Ok(found)
    }

    pub(super) fn all_executions(&mut self, sha: ShaId, at: Time) -> Result<Vec<Arc<Execution>>> {
        Ok(self.stored_on(sha)?.iter().filter(|stored| stored.is_known(at)).map(|stored| stored.job.clone()).collect())
    }

    pub(super) fn results(&mut self, sha: ShaId, lanes: &[LaneId], at: Time) -> Result<Results> {
        let mut jobs = Vec::new();
        for lane in lanes {
            let stored = self.stored_in(sha, *lane)?;
            jobs.extend(stored.iter().filter(|stored| stored.is_known(at)).map(|stored| stored.job.clone()));
        }
        Ok(Results { sha: self.place(sha)?.sha.clone(), jobs })
    }

    /// In an order that does not depend on the order in which the records arrived.
    fn load(&mut self, sha: ShaId, sql: &str, key: &[&dyn rusqlite::ToSql]) -> Result<Arc<[Stored]>> {
        let (place, store) = (self.place(sha)?, self.store);
        let mut statement = store.db.prepare_cached(sql)?;
        let (mut rows, mut jobs) = (statement.query(key)?, Vec::new());
        while let Some(row) = rows.next()? {
            jobs.push(self.read_job(&place, row)?);
        }
        jobs.sort_by(|a, b| {
            (&a.job.lane, a.job.completed_at, a.job.id).cmp(&(&b.job.lane, b.job.completed_at, b.job.id))
        });
        Ok(jobs.into())
    }

    fn read_job(&mut self, place: &Place, row: &Row) -> Result<Stored> {
        let (lane_id, id, run): (LaneId, JobId, Option<i64>) = (row.get(0)?, row.get(1)?, row.get(2)?);
        let (lane, conclusion) = (self.lane(lane_id)?, row.get(5)?);
        let failed = row.get::<_, Option<bool>>(11)?.unwrap_or(false);
        let comparable = row.get::<_, Option<_>>(12)? == Some(self.scanner);
        let derived_url = || run.filter(|_| lane.source.is_empty()).map(|run| self.repo.job_url(run, id));
        let job = Execution {
            id,
            sha: place.sha.clone(),
            run,
            event: row.get(3)?,
            attempt: row.get::<_, Option<u32>>(4)?.unwrap_or(1),
            state: if failed { State::Failed } else { State::of(conclusion, &[]) },
            started_at: row.get(6)?,
            completed_at: row.get(7)?,
            url: row.get::<_, Option<String>>(8)?.or_else(derived_url),
            base: row.get(9)?,
            signatures: if comparable { row.get::<_, Signatures>(13)?.0 } else { Vec::new() },
            reading: if comparable { row.get(14)? } else { Reading::Nothing },
            lane,
        };
        let sequel = row.get::<_, Option<Json<Sequel>>>(15)?.map(|Json(sequel)| sequel).unwrap_or_default();
        Ok(Stored { job: Arc::new(job), sha: place.id, lane: lane_id, trouble: row.get(10)?, conclusion, sequel })
    }
}
