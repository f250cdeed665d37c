//! Gathers where a family of failures occurred.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;
use rustc_hash::FxHashSet;

use super::Reader;
use super::cache::JobRow;
use crate::model::{
    Execution, Failure, Family, MAX_OCCURRENCES, Occurrence, Occurrences, Origin, Past, Sha, Time, Timeline, outdated,
};
use crate::store::columns::ShaId;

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
        let mut jobs = FxHashSet::default();
        for occurrence in &occurrences.latest {
            let may_be_evidence = occurrence.origin.is_innocent()
                || occurrence.also_passed()
                || occurrence.passed_after_rebase
                || occurrence.follow_up.corrected.is_some();
            if may_be_evidence && jobs.len() < MAX_JOBS_PER_FAMILY {
                jobs.extend(self.timeline_of(past, &occurrence.job, at)?.map(|timeline| timeline.key.clone()));
            }
        }
        past.occurrences.insert(failure.family, Arc::new(occurrences));
        Ok(())
    }

    fn timeline_of(&mut self, past: &mut Past, job: &Execution, at: Time) -> Result<Option<Arc<Timeline>>> {
        if let Some(known) = past.timelines.get(&job.key) {
            return Ok(Some(known.clone()));
        }
        let Some((place, key)) = self.place_of(&job.sha)?.zip(self.store.db.job_key_id(self.id, &job.key)?) else {
            return Ok(None);
        };
        let rows = self.stored_in(place.id, key)?;
        let shards = self.shard_groups(&rows.iter().collect::<Vec<_>>(), None, at)?.of(key);
        self.add_timeline(past, &shards, at).map(Some)
    }

    /// A rebase also brings in whatever was mended on the branch, so it counts only if the old base had passed.
    fn passed_after_rebase(&mut self, row: &JobRow, origin: &Origin, at: Time) -> Result<bool> {
        let follow_up = row.follow_up.as_of(at);
        let base =
            origin.base.as_ref().filter(|_| follow_up.passed_rebased.is_some() && follow_up.failed_again.is_none());
        let Some(base) = base.map(|sha| self.place_of(sha)).transpose()?.flatten() else { return Ok(false) };
        Ok(self.results(base.id, &[row.key], at)?.passed())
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
                "SELECT o.failed_job, o.at, o.signature, o.retried, o.outdated, g.test, g.text, t.sha
                FROM occurrences o INDEXED BY occurrences_by_family CROSS JOIN failed_jobs t ON t.id = o.failed_job
                LEFT JOIN signatures g ON o.outdated AND g.repo = o.repo AND g.signature = o.signature
                WHERE o.repo = ? AND o.family = ? AND o.at BETWEEN ? AND ? AND t.sha IS NOT ? ORDER BY o.at {order} LIMIT ?"
            );
            db.all(&sql, params![self.id, family, since, at, own, most as i64], |row| {
                let outdated: bool = row.get(4)?;
                let (test, line): (Option<String>, Option<String>) = (row.get(5)?, row.get(6)?);
                let counts = !outdated || line.is_some_and(|line| is_alike(test.as_deref(), &line));
                Ok((row.get(0)?, row.get::<_, Time>(1)?, row.get(2)?, row.get(3)?, outdated, counts, row.get(7)?))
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
        self.read_innocence(rows.iter().map(|row| row.6))?;
        let mut found = Occurrences::default();
        for (failed_job, seen_at, signature, retried, outdated, ..) in rows.into_iter().filter(|row| row.5) {
            if let Some(stored) = self.stored_failed_job(failed_job)? {
                let (origin, follow_up) = (self.origin(&stored, at)?, stored.follow_up.as_of(at));
                let (job, passed_after_rebase) = (stored.job.clone(), self.passed_after_rebase(&stored, &origin, at)?);
                found.latest.push(Occurrence {
                    job,
                    signature,
                    at: seen_at,
                    origin,
                    retried,
                    outdated,
                    passed_after_rebase,
                    follow_up,
                });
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
}
