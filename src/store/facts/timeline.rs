//! Gathers a job's innocent results.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use super::cache::{Innocence, InnocentRow};
use crate::model::{Conclusion, InnocentResult, JobKey, Past, Span, State, Time, Timeline};
use crate::store::columns::{JobKeyId, Json, ShaId};

/// They are read, and cached, by stretches of this length.
const PAGE: Span = Span::DAY.times(14);

impl Reader<'_> {
    /// Adds a job's innocent results, for all its shards. Returns the key of the first shard.
    pub fn add_timeline(&mut self, past: &mut Past, key: &Arc<JobKey>, at: Time) -> Result<Option<Arc<JobKey>>> {
        if let Some(known) = past.timelines.get(key) {
            return Ok(Some(known.key.clone()));
        }
        let Some(id) = self.store.db.job_key_id(self.id, key)? else { return Ok(None) };
        let keys = self.shards(id, at)?;
        let timeline = Arc::new(self.timeline(&keys, at)?);
        for shard in keys.iter() {
            past.timelines.insert(self.key(*shard)?, timeline.clone());
        }
        Ok(Some(timeline.key.clone()))
    }

    fn timeline(&mut self, keys: &[JobKeyId], at: Time) -> Result<Timeline> {
        let (most, mut since) = (self.policy.window_runs, at - self.policy.window);
        let (mut rows, mut commits) = (Vec::<InnocentRow>::new(), FxHashSet::default());
        let first_seen = self.first_seen(keys)?.max(since);
        let pages = first_seen.0.div_euclid(PAGE.0)..=at.0.div_euclid(PAGE.0);
        for page in pages.rev() {
            for key in keys {
                let page = self.innocent_page(*key, page)?;
                let known = page.iter().filter(|row| row.innocence.holds_at(at) && (since..=at).contains(&row.ended));
                rows.extend(known.inspect(|row| _ = commits.insert(row.sha)).cloned());
            }
            if commits.len() > most {
                break;
            }
        }
        rows.sort_unstable_by_key(|row| Reverse((row.ended, row.job)));

        // Each commit stands where its first execution in the window ended.
        let mut results = FxHashMap::<ShaId, (usize, InnocentResult)>::default();
        for (age, row) in rows.iter().enumerate() {
            if results.len() == most && !results.contains_key(&row.sha) {
                since = row.ended + Span(1);
                break;
            }
            let mut failed = None;
            if !row.passed {
                let stored = self.stored_in(row.sha, row.key)?;
                let counts =
                    |state, tests_branch| state == State::Failed && (tests_branch || row.innocence.landed_at.is_some());
                let stored = stored
                    .iter()
                    .find(|it| it.job.id == row.job && counts(it.job.state, it.job.trigger.tests_branch()));
                let Some(stored) = stored else { continue };
                failed = Some((stored.job.clone(), stored.follow_up.as_of(at).passed_unchanged.is_some()));
            }
            let (oldest, result) = results.entry(row.sha).or_insert_with(|| {
                (
                    age,
                    InnocentResult { branch: row.innocence.branch_at(at).cloned(), passed: false, failed: Vec::new() },
                )
            });
            *oldest = age;
            result.passed |= row.passed;
            result.failed.extend(failed);
        }
        let mut results: Vec<_> = results.into_values().collect();
        results.sort_unstable_by_key(|(age, _)| Reverse(*age));
        Ok(Timeline::new(self.key(keys[0])?, since, results.into_iter().map(|(_, result)| result).collect()))
    }

    fn first_seen(&self, keys: &[JobKeyId]) -> Result<Time> {
        let of = |key| self.store.db.value::<Time>("SELECT first_seen FROM job_keys WHERE id = ?", [key]);
        Ok(keys.iter().map(of).collect::<Result<Vec<_>>>()?.into_iter().flatten().min().unwrap_or_default())
    }

    /// A job's executions in one stretch of time, on commits that are innocent at any time.
    fn innocent_page(&mut self, key: JobKeyId, page: i64) -> Result<Arc<[InnocentRow]>> {
        if let Some(rows) = self.cache.innocent.get(&(key, page)) {
            return Ok(rows.clone());
        }
        let sql = "SELECT sha, id, completed_at, conclusion FROM jobs INDEXED BY jobs_by_time
            WHERE job_key = ? AND completed_at BETWEEN ? AND ?";
        let args = params![key, page * PAGE.0, (page + 1) * PAGE.0 - 1];
        let jobs = self.store.db.all(sql, args, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))?;
        self.read_innocence(jobs.iter().map(|(sha, ..)| *sha))?;
        let row = |(sha, job, ended, conclusion): (ShaId, _, _, Option<Conclusion>)| {
            let innocence = self.cache.innocence.get(&sha)?.clone()?;
            let conclusion = conclusion.filter(|it| !matches!(it, Conclusion::Neutral | Conclusion::Skipped))?;
            Some(InnocentRow { key, sha, job, ended, passed: conclusion == Conclusion::Success, innocence })
        };
        let rows: Arc<[InnocentRow]> = jobs.into_iter().filter_map(row).collect();
        self.cache.note_page(key, page, rows.clone());
        Ok(rows)
    }

    /// All jobs run on much the same commits, so each commit is looked up once, and not once for each job.
    fn read_innocence(&mut self, commits: impl Iterator<Item = ShaId>) -> Result<()> {
        let mut new = Vec::new();
        for sha in commits {
            self.cache.innocence.entry(sha).or_insert_with(|| {
                new.push(sha.0);
                None
            });
        }
        if new.is_empty() {
            return Ok(());
        }
        let sql = "SELECT s.value, c.branch, c.at, l.at,
                (SELECT min(at) FROM reverts WHERE landed = coalesce(c.sha, l.landing))
            FROM json_each(?1) s LEFT JOIN landed_heads l ON l.sha = s.value
            LEFT JOIN commits c ON c.sha = s.value AND NOT EXISTS (SELECT 1 FROM commits o WHERE o.sha = c.sha
                AND (o.branch != ?2, o.at, o.branch) < (c.branch != ?2, c.at, c.branch))
            WHERE coalesce(c.sha, l.sha) IS NOT NULL";
        let found = self.store.db.all(sql, params![Json(new), self.repo.default_branch], |row| {
            let on_branch = Option::zip(row.get(1)?, row.get(2)?);
            Ok((row.get(0)?, Some(Arc::new(Innocence { on_branch, landed_at: row.get(3)?, reverted_at: row.get(4)? }))))
        })?;
        self.cache.innocence.extend(found);
        Ok(())
    }
}
