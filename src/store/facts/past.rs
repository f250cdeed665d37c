//! Gathers where a family of failures occurred, and a job's innocent results.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use super::cache::InnocentRow;
use crate::model::{Conclusion, Failure, Family, InnocentResult, JobKey, MAX_OCCURRENCES, Occurrence, Occurrences};
use crate::model::{Past, Sha, Span, State, Time, Timeline, outdated};
use crate::store::columns::{JobKeyId, ShaId};

/// A job's innocent results are read, and cached, by stretches of this length.
const PAGE: Span = Span::DAY.times(14);
/// In how many jobs one family's flakes are looked for.
const MAX_JOBS_PER_FAMILY: usize = 8;

impl Reader<'_> {
    /// Adds a failure's family, as it occurred on commits other than `own`, and the jobs in which it may have flaked.
    pub fn add_occurrences(&mut self, past: &mut Past, failure: &Failure, own: Option<&Sha>, at: Time) -> Result<()> {
        if past.occurrences.contains_key(&failure.family) {
            return Ok(());
        }
        let own = own.map(|sha| self.place_of(sha)).transpose()?.flatten().map(|place| place.id);
        let occurrences = self.occurrences(failure, own, MAX_OCCURRENCES, at)?;
        let (mut jobs, mut seen) = (FxHashSet::default(), FxHashSet::default());
        for occurrence in &occurrences.latest {
            let may_be_evidence =
                occurrence.origin.is_innocent() || occurrence.also_passed() || occurrence.follow_up.corrected.is_some();
            if may_be_evidence && jobs.len() < MAX_JOBS_PER_FAMILY && seen.insert(&occurrence.job.key) {
                jobs.extend(self.add_timeline(past, &occurrence.job.key, at)?);
            }
        }
        past.occurrences.insert(failure.family, Arc::new(occurrences));
        Ok(())
    }

    /// The latest `most` occurrences of a failure's family within the window before `at`.
    pub fn all_occurrences(&mut self, failure: &Failure, most: usize, at: Time) -> Result<Occurrences> {
        self.occurrences(failure, None, most, at)
    }

    fn occurrences(&mut self, failure: &Failure, own: Option<ShaId>, most: usize, at: Time) -> Result<Occurrences> {
        let mut found = self.occurrences_under(failure.family, own, most, at, &|_, _| true)?;
        if failure.family == outdated::key(failure) {
            return Ok(found);
        }
        let is_alike = |test: Option<&str>, line: &str| outdated::matches(failure, test, line);
        let older = self.occurrences_under(outdated::key(failure), own, most, at, &is_alike)?;
        found.first = [found.first, older.first].into_iter().flatten().min();
        found.latest.extend(older.latest);
        found.latest.sort_by_key(|occurrence| Reverse((occurrence.at, occurrence.job.id)));
        Ok(found)
    }

    /// `is_alike` gets the test and the line of each outdated one.
    fn occurrences_under(
        &mut self,
        family: Family,
        own: Option<ShaId>,
        most: usize,
        at: Time,
        is_alike: &dyn Fn(Option<&str>, &str) -> bool,
    ) -> Result<Occurrences> {
        let (db, since) = (&self.store.db, at - self.policy.window);
        let select = |order: &str, most: usize| {
            let sql = format!(
                "SELECT o.failed_job, o.at, o.signature, o.retried, o.outdated, g.test, g.text
                FROM occurrences o INDEXED BY occurrences_by_family CROSS JOIN failed_jobs t ON t.id = o.failed_job
                LEFT JOIN signatures g ON o.outdated AND g.repo = o.repo AND g.signature = o.signature
                WHERE o.repo = ? AND o.family = ? AND o.at BETWEEN ? AND ? AND t.sha IS NOT ? ORDER BY o.at {order} LIMIT ?"
            );
            db.all(&sql, params![self.id, family, since, at, own, most as i64], |row| {
                let outdated: bool = row.get(4)?;
                let (test, line): (Option<String>, Option<String>) = (row.get(5)?, row.get(6)?);
                let counts = !outdated || line.is_some_and(|line| is_alike(test.as_deref(), &line));
                Ok((row.get(0)?, row.get::<_, Time>(1)?, row.get(2)?, row.get(3)?, outdated, counts))
            })
        };
        let mut rows = select("DESC", most)?;
        let mut earliest = None;
        if rows.len() == most {
            // Which of the oldest made the cut depends on the order of arrival, so none of them counts.
            let cut = rows.last().map(|row| row.1);
            rows.retain(|row| Some(row.1) != cut);
            earliest = select("ASC", 1)?.pop();
        }
        let mut found = Occurrences::default();
        for (failed_job, seen_at, signature, retried, outdated, _) in rows.into_iter().filter(|row| row.5) {
            if let Some(stored) = self.stored_failed_job(failed_job)? {
                let (origin, follow_up) = (self.origin(&stored, at)?, stored.follow_up.as_of(at));
                let job = stored.job.clone();
                found.latest.push(Occurrence { job, signature, at: seen_at, origin, retried, outdated, follow_up });
                found.first = Some(seen_at);
            }
        }
        if let Some((failed_job, seen_at, ..)) = earliest {
            // Reading it puts it in an export.
            self.stored_failed_job(failed_job)?;
            found.first = Some(seen_at);
        }
        Ok(found)
    }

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
                let known = page.iter().filter(|row| row.is_innocent(at) && (since..=at).contains(&row.ended));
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
                let counts = |state, tests_branch| state == State::Failed && (tests_branch || row.landed_at.is_some());
                let stored =
                    stored.iter().find(|it| it.job.id == row.job && counts(it.job.state, it.job.tests_branch()));
                let Some(stored) = stored else { continue };
                failed = Some((stored.job.clone(), stored.follow_up.as_of(at).passed_unchanged.is_some()));
            }
            let branch = row.on_branch.as_ref().filter(|(_, made)| *made <= at).map(|(branch, _)| branch.clone());
            let (oldest, result) = results
                .entry(row.sha)
                .or_insert_with(|| (age, InnocentResult { branch, passed: false, failed: Vec::new() }));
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
        let sql = "SELECT j.sha, j.id, j.completed_at, j.conclusion = ?4, c.branch, c.at, l.at,
                (SELECT min(at) FROM reverts WHERE landed = coalesce(c.sha, l.landing))
            FROM jobs j INDEXED BY jobs_by_time LEFT JOIN landed_heads l ON l.sha = j.sha
            LEFT JOIN commits c ON c.sha = j.sha AND NOT EXISTS (SELECT 1 FROM commits o WHERE o.sha = c.sha
                AND (o.branch != ?7, o.at, o.branch) < (c.branch != ?7, c.at, c.branch))
            WHERE j.job_key = ?1 AND j.completed_at BETWEEN ?2 AND ?3 AND j.conclusion NOT IN (?5, ?6)
                AND coalesce(c.sha, l.sha) IS NOT NULL";
        let (from, until) = (page * PAGE.0, (page + 1) * PAGE.0 - 1);
        let (passed, neutral, skipped) = (Conclusion::Success, Conclusion::Neutral, Conclusion::Skipped);
        let args = params![key, from, until, passed, neutral, skipped, self.repo.default_branch];
        let rows = self.store.db.all(sql, args, |row| {
            Ok(InnocentRow {
                key,
                sha: row.get(0)?,
                job: row.get(1)?,
                ended: row.get(2)?,
                passed: row.get(3)?,
                on_branch: Option::zip(row.get(4)?, row.get(5)?),
                landed_at: row.get(6)?,
                reverted_at: row.get(7)?,
            })
        })?;
        let rows: Arc<[InnocentRow]> = rows.into();
        self.cache.note_page(key, page, rows.clone());
        Ok(rows)
    }
}
