//! Gathers the runs that a failed job's output is held against: those that had its failures, and one that passed.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use super::cache::JobRow;
use crate::model::{
    AlikeRun, Conclusion, Execution, Facts, FailedJob, Occurrence, Origin, Outline, PassingRun, Scan, Span, Time,
};
use crate::store::columns::{Packed, ShaId};

const MOST_BASE_RUNS: usize = 4;
const MOST_RUNS_OF_A_FAMILY: usize = 6;
const MOST_RUNS: usize = 24;
/// An outline serves the bases of so long after its commit.
const USEFUL_FOR: Span = Span::DAY.times(7);
/// No passing run is sought further back than this.
const OLDEST: Span = Span::DAY.times(90);

impl Reader<'_> {
    /// `failed` must have its history, and `facts` its failures' occurrences.
    pub(super) fn add_other_runs(&mut self, facts: &Facts, row: &JobRow, failed: &mut FailedJob) -> Result<()> {
        if failed.scan.outline.is_none() && failed.scan.failures.iter().all(|failure| failure.values.is_empty()) {
            return Ok(());
        }
        let families = &failed.job.families;
        let is_unrecognised = !failed.scan.failures.iter().all(|failure| failure.is_recognised());
        let on_base = failed.history.ancestors.iter().flat_map(|results| results.standing_failures());
        let on_base = on_base
            .filter(|job| is_unrecognised || families.iter().any(|family| job.has_family(*family)))
            .take(MOST_BASE_RUNS);
        let mut runs: Vec<_> = on_base.map(|job| (job.clone(), None)).collect();
        let mut by_family: Vec<Vec<&Occurrence>> = Vec::new();
        for family in families.iter().take(MOST_RUNS) {
            let mut latest: Vec<_> = facts.past.occurrences_of(*family).iter().filter(|it| !it.outdated).collect();
            latest.sort_by_key(|it| (!it.origin.is_innocent(), !it.also_passed(), it.job.key != failed.job.key));
            by_family.push(latest);
        }
        // In turns, so that each failure has a run before any has two.
        for occurrence in
            (0..MOST_RUNS_OF_A_FAMILY).flat_map(|turn| by_family.iter().filter_map(move |it| it.get(turn)))
        {
            let is_known =
                |(job, _): &(Arc<Execution>, _)| job.id == occurrence.job.id && job.key == occurrence.job.key;
            // What is neither innocent nor shown to come and go may be the very fault that this change has.
            let excuses = occurrence.origin.is_innocent()
                || occurrence.also_passed()
                || by_family.iter().any(|it| it.first().is_some_and(|first| std::ptr::eq(*first, *occurrence)));
            if excuses && runs.len() < MOST_RUNS && !runs.iter().any(is_known) {
                runs.push((occurrence.job.clone(), Some(occurrence.origin.clone())));
            }
        }
        for (job, origin) in runs {
            let is_base = origin.is_none();
            let run =
                |scan| AlikeRun { job: job.clone(), origin: origin.unwrap_or_else(Origin::default), is_base, scan };
            failed.alike_runs.extend(self.scan_of(&job)?.map(run));
        }
        if failed.scan.outline.is_some() {
            self.add_passing_run(facts, row, failed)?;
        }
        Ok(())
    }

    /// Nothing if other rules read it.
    fn scan_of(&mut self, job: &Execution) -> Result<Option<Arc<Scan>>> {
        let db = &self.store.db;
        let sql = "SELECT id FROM failed_jobs WHERE sha = ? AND job_key = ? AND job = ?";
        let place = params![db.sha_id(self.id, &job.sha)?, db.job_key_id(self.id, &job.key)?, job.id];
        let Some(id) = db.value(sql, place)? else { return Ok(None) };
        if !self.cache.scans.contains_key(&id) {
            let read = self.store.scans().get(id)?.filter(|(read, _)| read.scanner == self.scanner);
            self.cache.scans.insert(id, read.map(|(read, _)| Arc::new(read.scan)));
        }
        Ok(self.cache.scans[&id].clone())
    }

    /// The best is the latest at or before the base, since later commits may have added work.
    fn add_passing_run(&mut self, facts: &Facts, row: &JobRow, failed: &mut FailedJob) -> Result<()> {
        let base_at = failed.history.base_at.unwrap_or(facts.at);
        let values =
            params![row.key, Conclusion::Success, facts.at, facts.branch, base_at, base_at - OLDEST, Outline::VERSION];
        let is_pass =
            "j.conclusion = ?2 AND j.completed_at BETWEEN ?6 AND ?3 AND c.sha = j.sha AND c.branch = ?4 AND c.at <= ?3";
        let sql = format!(
            "SELECT j.sha, j.id, c.at, o.outline FROM outlines o CROSS JOIN jobs j CROSS JOIN commits c
            WHERE o.job_key = ?1 AND o.version = ?7 AND j.sha = o.sha AND j.job_key = ?1 AND j.id = o.job AND {is_pass}
                AND o.outline IS NOT NULL
            ORDER BY c.at > ?5, abs(c.at - ?5), j.id LIMIT 1"
        );
        let stored = self.store.db.one(&sql, values, |it| {
            Ok((it.get::<_, ShaId>(0)?, it.get(1)?, it.get::<_, Time>(2)?, it.get::<_, Packed<Outline>>(3)?.0))
        })?;
        let sql = format!(
            "SELECT j.sha, j.id, c.at, EXISTS (SELECT 1 FROM outlines WHERE job_key = ?1 AND sha = j.sha AND job = j.id AND version = ?7)
            FROM jobs j INDEXED BY jobs_by_time CROSS JOIN commits c
            WHERE j.job_key = ?1 AND {is_pass} AND c.at <= ?5 ORDER BY j.completed_at DESC LIMIT 1"
        );
        let best = self.store.db.one(&sql, values, |it| {
            Ok((it.get::<_, ShaId>(0)?, it.get(1)?, it.get::<_, Time>(2)?, it.get::<_, bool>(3)?))
        })?;
        let mut execution = |sha, id| -> Result<_> {
            let rows = self.stored_in(sha, row.key)?;
            Ok(rows.iter().map(|it| &it.job).find(|job| job.id == id && job.trigger.tests_branch()).cloned())
        };
        if let Some((sha, id, at, outline)) = stored {
            let is_recent = best.is_none_or(|(_, _, best, _)| at <= best && best - at <= USEFUL_FOR);
            failed.passing = execution(sha, id)?.map(|_| PassingRun { is_recent, outline: Arc::new(outline) });
        }
        if let Some((sha, id, _, false)) = best {
            failed.unread_pass = execution(sha, id)?;
        }
        Ok(())
    }
}
