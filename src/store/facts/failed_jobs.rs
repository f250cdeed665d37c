//! Gathers what is known about a commit's failed jobs. Whatever several of them need is read once and shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Reader;
use super::cache::JobRow;
use super::history::Shards;
use crate::model::{Execution, Facts, FailedJob, History, Occurrence, Scan, Sha, State};
use crate::store::columns::{FailedJobId, Json};
use crate::store::jobs::Details;

/// Runs of a job that show how it is doing now.
const RECENT_RUNS: u32 = 40;
/// Runs over which the rate of a flake is measured that has struck only pull requests.
const RATE_RUNS: u32 = 200;

impl Reader<'_> {
    /// Adds the details and the history of those of `jobs` that failed or were cancelled.
    pub fn add_failed_jobs(&mut self, facts: &mut Facts, jobs: &[Arc<Execution>]) -> Result<()> {
        let Some(place) = self.place_of(&facts.sha)? else { return Ok(()) };
        let on_commit = self.stored_on(place.id)?;
        let by_id: FxHashMap<_, &JobRow> = on_commit.iter().map(|it| ((it.job.id, &it.job.key), it)).collect();
        // All jobs of a run test one merge, so one log that names it speaks for the others.
        let named_bases: FxHashMap<_, &Sha> =
            facts.jobs.iter().filter_map(|job| Some(((&job.key.source, job.run?), job.base.as_ref()?))).collect();

        let (mut found, mut groups) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
        for stored in jobs.iter().filter_map(|job| by_id.get(&(job.id, &job.key)).copied()) {
            let Some(id) = stored.failed_job else { continue };
            if stored.job.state == State::Failed {
                let of_run = || stored.job.run.and_then(|run| named_bases.get(&(&stored.job.key.source, run)).copied());
                let base = stored.job.base.as_ref().or_else(of_run).cloned();
                groups.entry((self.shards(stored.key, facts.at)?[0], base)).or_default().push(found.len());
            }
            found.push((stored, self.failed_job(stored, id)?));
        }
        for (stored, failed) in found.iter_mut().filter(|(stored, _)| stored.job.state == State::Failed) {
            let comparable = || failed.scan.failures.iter().filter(|failure| failure.is_comparable());
            if comparable().next().is_some() {
                self.add_timeline(&mut facts.past, &stored.job.key, facts.at)?;
            }
            for failure in comparable() {
                self.add_occurrences(&mut facts.past, failure, Some(&facts.sha), facts.at)?;
            }
            let only_on_pulls = |all: &[Occurrence]| {
                all.iter().any(Occurrence::also_passed) && !all.iter().any(|it| it.origin.is_innocent())
            };
            let needs_rate = comparable().any(|failure| only_on_pulls(facts.past.occurrences_of(failure.family)));
            failed.recent = self.recent(stored, if needs_rate { RATE_RUNS } else { RECENT_RUNS }, facts.at)?;
        }
        for ((_, named_base), members) in groups {
            let failed: Vec<&JobRow> = members.iter().map(|member| found[*member].0).collect();
            let keys = self.shards(failed[0].key, facts.at)?;
            let shards = Shards { failed: &failed, keys: &keys, named_base: named_base.as_ref() };
            let history = Arc::new(self.history(facts, &shards)?);
            members.into_iter().for_each(|member| found[member].1.history = history.clone());
        }
        facts.failed_jobs.extend(found.into_iter().map(|(_, failed)| failed));
        Ok(())
    }

    /// Without its history.
    fn failed_job(&self, stored: &JobRow, id: FailedJobId) -> Result<FailedJob> {
        let sql = "SELECT details, interruption FROM failed_jobs WHERE id = ?";
        let row = self.store.db.one(sql, [id], |row| Ok((row.get::<_, Json<Details>>(0)?.0, row.get(1)?)))?;
        let (details, interruption) = row.unwrap_or_default();
        let (scan, has_log) = match self.store.scans().get(id)? {
            Some((read, from_log)) => (read.scan, from_log && read.scanner == self.scanner),
            None => (Scan::default(), false),
        };
        Ok(FailedJob {
            job: stored.job.clone(),
            has_log,
            log_error: details.log_error,
            interruption,
            failed_step: details.failed_step.or_else(|| scan.failed_step.clone()),
            skipped_checks: details.skipped_checks,
            scan: Arc::new(scan),
            history: Arc::new(History::default()),
            recent: Vec::new(),
        })
    }
}
