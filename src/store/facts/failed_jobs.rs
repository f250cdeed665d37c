//! Gathers what is known about a commit's failed jobs. Whatever several of them need is read once and shared.
//!
//! Every failed job gets all of it, whatever its failures are, so that no check can be handed a list that was never read.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Reader;
use super::cache::JobRow;
use super::history::Shards;
use super::shards::ShardGroups;
use crate::model::{Execution, Facts, FailedJob, FailureKind, History, Scan, Sha, State, Time};
use crate::store::columns::{FailedJobId, Json};
use crate::store::jobs::Details;

/// A job's latest runs for anyone, over which it is measured how often a failure happens to others.
const RECENT_RUNS: u32 = 100;

impl Reader<'_> {
    /// Adds the details and the history of those of `jobs` that failed or were cancelled.
    pub fn add_failed_jobs(&mut self, facts: &mut Facts, jobs: &[Arc<Execution>]) -> Result<()> {
        let Some(place) = self.place_of(&facts.sha)? else { return Ok(()) };
        let on_commit = self.stored_on(place.id)?;
        let by_id: FxHashMap<_, &JobRow> = on_commit.iter().map(|it| ((it.job.id, &it.job.key), it)).collect();
        // All jobs of a run test one merge, so one log that names it speaks for the others.
        let named_bases: FxHashMap<_, &Sha> =
            facts.jobs.iter().filter_map(|job| Some(((&job.key.source, job.run?), job.base.as_ref()?))).collect();

        let mut found = Vec::new();
        for row in jobs.iter().filter_map(|job| by_id.get(&(job.id, &job.key)).copied()) {
            let Some(id) = row.failed_job else { continue };
            found.push((row, self.failed_job(row, id, facts.at)?));
        }
        let failed: Vec<&JobRow> = found.iter().map(|it| it.0).filter(|row| row.job.state == State::Failed).collect();
        let mut shards = self.shard_groups(&failed, facts.base.as_ref(), facts.at)?;
        split_legs(&mut shards, &found, &on_commit, facts.at);

        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (index, (row, _)) in found.iter().enumerate().filter(|(_, (row, _))| row.job.state == State::Failed) {
            let of_run = || row.job.run.and_then(|run| named_bases.get(&(&row.job.key.source, run)).copied());
            let base = row.job.base.as_ref().or_else(of_run).cloned();
            groups.entry((shards.of(row.key)[0], base)).or_default().push(index);
        }
        for ((first, named_base), members) in groups {
            let (failed, keys): (Vec<&JobRow>, _) = (members.iter().map(|it| found[*it].0).collect(), shards.of(first));
            let timeline = self.add_timeline(&mut facts.past, &keys, facts.at)?;
            let shards = Shards { failed: &failed, keys: &keys, named_base: named_base.as_ref() };
            let history = Arc::new(self.history(facts, &shards, timeline)?);
            for member in members {
                found[member].1.history = history.clone();
                found[member].1.recent = self.recent(found[member].0, RECENT_RUNS, facts.at)?;
            }
        }
        for (_, failed) in found.iter().filter(|(row, _)| row.job.state == State::Failed) {
            for failure in failed.scan.failures.iter().filter(|failure| failure.is_comparable()) {
                self.add_occurrences(&mut facts.past, failure, Some(&facts.sha), facts.at)?;
            }
        }
        for (row, failed) in found.iter_mut().filter(|(row, _)| row.job.state == State::Failed) {
            self.add_other_runs(facts, row, failed)?;
            self.find_files(facts, failed)?;
        }
        facts.failed_jobs.extend(found.into_iter().map(|(_, failed)| failed));
        Ok(())
    }

    /// Without its history.
    fn failed_job(&self, stored: &JobRow, id: FailedJobId, at: Time) -> Result<FailedJob> {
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
            has_steps: !details.steps.is_empty(),
            alike_runs: Vec::new(),
            passing: None,
            unread_pass: None,
            scan: Arc::new(scan),
            history: Arc::new(History::default()),
            recent: Vec::new(),
            follow_up: stored.follow_up.as_of(at),
        })
    }
}

/// Shards divide the tests among them, so legs in which one test failed are not shards.
fn split_legs(shards: &mut ShardGroups, failed: &[(&JobRow, FailedJob)], on_commit: &[JobRow], at: Time) {
    let mut seen = FxHashMap::<_, Vec<_>>::default();
    for row in on_commit.iter().filter(|row| row.is_known(at) && !row.job.signatures.is_empty()) {
        let group = shards.of(row.key);
        for signature in row.job.signatures.iter().filter(|_| group.len() > 1) {
            seen.entry((group[0], *signature, row.job.run, row.job.attempt)).or_default().push(row.key);
        }
    }
    for (row, job) in failed {
        let (first, run, attempt) = (shards.of(row.key)[0], row.job.run, row.job.attempt);
        let tests = job.scan.failures.iter().filter(|failure| failure.kind == FailureKind::Test);
        if tests.filter_map(|it| seen.get(&(first, it.signature, run, attempt))).flatten().any(|key| *key != row.key) {
            shards.split(row.key);
        }
    }
}
