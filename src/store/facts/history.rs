//! Gathers the history that bears on one failed job.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use super::cache::{Place, Stored};
use crate::model::{AsOf, Sha, State, Time, cancelled_by_fail_fast, timed_out};
use crate::model::{
    Execution, Facts, FailedJob, History, Occurrence, Occurrences, Push, Recent, Results, Scan, Signature,
};
use crate::store::columns::{JobKeyId, Json, ShaId, ValidFrom};
use crate::store::jobs::Details;

/// How far a breakage is followed along its branch, in either direction.
const MAX_BREAKAGE: usize = 100;
const MAX_PUSHES: u32 = 10;
const MAX_OCCURRENCES: u32 = 200;
/// Runs of a job that show how it is doing now.
const RECENT_RUNS: u32 = 40;
/// Runs over which a flake's rate is measured.
const RATE_RUNS: u32 = 200;

impl Reader<'_> {
    pub(super) fn failed(&mut self, facts: &Facts, job: &Arc<Execution>) -> Result<Option<FailedJob>> {
        let Some(place) = self.place_of(&job.sha)? else { return Ok(None) };
        let on_commit = self.stored_on(place.id)?;
        let stored = on_commit.iter().find(|stored| stored.job.id == job.id && stored.job.key == job.key);
        let Some((stored, failed_job)) = stored.and_then(|stored| Some((stored, stored.failed_job?))) else {
            return Ok(None);
        };
        let details = self.store.db.value("SELECT details FROM failed_jobs WHERE id = ?", [failed_job])?;
        let details: Details = details.map(|Json(details)| details).unwrap_or_default();
        let (scan, has_log) = match self.store.scans().get(failed_job)? {
            Some((read, from_log)) => (read.scan, from_log && read.scanner == self.scanner),
            None => (Scan::default(), false),
        };
        let history = if job.state == State::Failed { self.history(facts, stored, &scan)? } else { History::default() };
        Ok(Some(FailedJob {
            job: job.clone(),
            has_log,
            timed_out: timed_out(stored.conclusion, &details.annotations),
            fail_fast: cancelled_by_fail_fast(&details.annotations),
            failed_step: details.failed_step.or_else(|| scan.failed_step.clone()),
            skipped_checks: details.skipped_checks,
            scan,
            history,
        }))
    }

    fn history(&mut self, facts: &Facts, own: &Stored, scan: &Scan) -> Result<History> {
        let at = facts.at;
        let keys = self.shards(own.key, at)?;
        let shards = keys.iter().map(|key| self.key(*key)).collect::<Result<_>>()?;
        let mut history = History { shards, ..History::default() };

        let tested = own.job.base.as_ref().or(facts.base.as_ref());
        let base = match &facts.change {
            Some(change) => {
                let stack_base = self.stack_base(&change.pull, tested, at)?;
                for (pr, sha) in stack_base.below {
                    history.below.push((pr, self.results(sha, &keys, at)?));
                }
                history.pushes = self.pushes(facts, own, &keys)?;
                stack_base.base
            }
            None => tested.map(|sha| self.place_of(sha)).transpose()?.flatten(),
        };
        if let Some(base) = base {
            history.base_at = base.commit(at).map(|commit| commit.at);
            history.ancestors = self.ancestors(&base, &keys, at)?;
            let fails_alike = |results: &Results| {
                results.jobs.iter().any(|job| own.job.signatures.iter().any(|signature| job.has(*signature)))
            };
            if history.ancestors.iter().any(fails_alike) {
                history.descendants = self.descendants(base.id, &facts.branch, &keys, at)?;
            }
        }

        for failure in scan.failures.iter().filter(|failure| !failure.is_generic()) {
            history.occurrences.insert(failure.signature, self.occurrences(failure.signature, at)?);
        }
        let elsewhere = |occurrence: &&Occurrence| occurrence.job.sha != own.job.sha;
        let seen = || history.occurrences.values().flat_map(|occurrences| &occurrences.latest).filter(elsewhere);
        let on_branch = seen().any(|occurrence| occurrence.origin.branch.is_some());
        let flaked = seen().any(|occurrence| occurrence.retried || occurrence.follow_up.passed_unchanged.is_some());
        if on_branch {
            history.branch = self.branch_results(&facts.branch, &keys, at)?;
        }
        history.recent = self.recent(own, if flaked { RATE_RUNS } else { RECENT_RUNS }, at)?;
        Ok(history)
    }

    /// On a branch, jobs of pull requests that share the commit do not count.
    fn on_branch(&mut self, sha: ShaId, keys: &[JobKeyId], at: Time) -> Result<Results> {
        let mut results = self.results(sha, keys, at)?;
        results.jobs.retain(|job| job.tests_branch());
        Ok(results)
    }

    fn ancestors(&mut self, base: &Place, keys: &[JobKeyId], at: Time) -> Result<Vec<Results>> {
        let (mut found, mut next, mut silent) = (Vec::new(), Some(base.id), 0);
        while let Some(sha) = next.filter(|_| found.len() < MAX_BREAKAGE.max(self.policy.max_base_distance + 1)) {
            let results = self.on_branch(sha, keys, at)?;
            let passed = !results.jobs.is_empty() && results.jobs.iter().all(|job| job.state == State::Passed);
            silent = if results.jobs.is_empty() { silent + 1 } else { 0 };
            found.push(results);
            if passed || silent > self.policy.max_base_distance {
                break;
            }
            next = self.place(sha)?.commit(at).and_then(|commit| commit.previous);
        }
        Ok(found)
    }

    fn descendants(&mut self, base: ShaId, branch: &str, keys: &[JobKeyId], at: Time) -> Result<Vec<Results>> {
        let (mut found, mut sha) = (Vec::new(), base);
        while let Some(child) = self.child(sha, branch, at)?.filter(|_| found.len() < MAX_BREAKAGE) {
            found.push(self.on_branch(child, keys, at)?);
            sha = child;
        }
        Ok(found)
    }

    pub(super) fn child(&self, sha: ShaId, branch: &str, at: impl Into<AsOf>) -> Result<Option<ShaId>> {
        let at = at.into();
        // After a force-push a commit has two children, and the newer one is on the branch.
        let sql = "SELECT sha FROM commits INDEXED BY commits_by_previous
            WHERE previous = ? AND branch = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        self.store.db.value(sql, params![sha, branch, at])
    }

    fn branch_results(&mut self, branch: &str, keys: &[JobKeyId], at: Time) -> Result<Vec<Results>> {
        let sql =
            "SELECT sha, at FROM commits WHERE repo = ? AND branch = ? AND at BETWEEN ? AND ? ORDER BY at DESC LIMIT ?";
        let args = params![self.id, branch, at - self.policy.window, at, RATE_RUNS];
        let mut found = Vec::new();
        for (sha, made) in self.store.db.all(sql, args, |row| Ok((row.get(0)?, row.get::<_, Time>(1)?)))? {
            found.push((made, self.on_branch(sha, keys, at)?));
        }
        found.sort_by(|(a_at, a), (b_at, b)| (b_at, &b.sha).cmp(&(a_at, &a.sha)));
        Ok(found.into_iter().map(|(_, results)| results).collect())
    }

    fn pushes(&mut self, facts: &Facts, own: &Stored, keys: &[JobKeyId]) -> Result<Vec<Push>> {
        let Some(head) = facts.change.as_ref().map(|change| &change.head) else { return Ok(Vec::new()) };
        let sql =
            "SELECT h.sha, patch, (SELECT sha FROM shas WHERE id = h.base) FROM heads h JOIN shas s ON s.id = h.sha
            WHERE h.repo = ? AND pr = ? AND at <= ? AND h.sha != ? AND NOT queued ORDER BY at DESC, s.sha DESC LIMIT ?";
        let args = params![self.id, head.pr, head.at, own.sha, MAX_PUSHES];
        let pushes = self.store.db.all(sql, args, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
        let push = |(sha, patch, base): (ShaId, Option<String>, Option<Sha>)| {
            Ok(Push {
                same_diff: patch.is_some() && patch == head.patch,
                same_base: base.is_some() && base == head.base,
                results: self.results(sha, keys, facts.at)?,
            })
        };
        pushes.into_iter().map(push).collect()
    }

    /// Runs that ended in the same second are all in or all out, whatever order they arrived in.
    fn recent(&mut self, own: &Stored, most: u32, at: Time) -> Result<Vec<Recent>> {
        let sql = "SELECT completed_at FROM jobs WHERE job_key = ? AND completed_at <= ?
            ORDER BY completed_at DESC LIMIT 1 OFFSET ?";
        let since = self.store.db.value(sql, params![own.key, at, most - 1])?;
        let since = ValidFrom(since);
        let sql = "SELECT sha, id FROM jobs WHERE job_key = ? AND completed_at BETWEEN ? AND ?
            ORDER BY completed_at DESC LIMIT ?";
        let runs =
            self.store.db.all(sql, params![own.key, since, at, 2 * most], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut found = Vec::new();
        for (sha, id) in runs {
            let stored = self.stored_in(sha, own.key)?;
            let ended = |it: &&Stored| it.job.id == id && matches!(it.job.state, State::Passed | State::Failed);
            if let Some(stored) = stored.iter().find(ended).filter(|_| sha != own.sha) {
                found.push(Recent { job: stored.job.clone(), origin: self.origin(stored, at)? });
            }
        }
        found.sort_by_key(|recent| std::cmp::Reverse((recent.job.completed_at, recent.job.id)));
        Ok(found)
    }

    /// Where a failure occurred within the window before `at`.
    pub fn occurrences(&mut self, signature: Signature, at: Time) -> Result<Occurrences> {
        let since = at - self.policy.window;
        let sql =
            "SELECT failed_job, at, retried FROM occurrences WHERE repo = ? AND signature = ? AND at BETWEEN ? AND ?
            ORDER BY at DESC LIMIT ?";
        let args = params![self.id, signature, since, at, MAX_OCCURRENCES];
        let mut rows = self.store.db.all(sql, args, |row| Ok((row.get(0)?, row.get::<_, Time>(1)?, row.get(2)?)))?;
        let mut first = rows.last().map(|(_, at, _)| *at);
        if rows.len() == MAX_OCCURRENCES as usize {
            // Which of the oldest made the cut depends on the order of arrival, so none of them counts.
            rows.retain(|(_, at, _)| Some(*at) != first);
            let sql = "SELECT failed_job, at FROM occurrences WHERE repo = ? AND signature = ? AND at >= ? ORDER BY at LIMIT 1";
            if let Some((failed_job, at)) =
                self.store.db.one(sql, params![self.id, signature, since], |row| Ok((row.get(0)?, row.get(1)?)))?
            {
                // Reading it puts it in an export.
                self.stored_failed_job(failed_job)?;
                first = Some(at);
            }
        }
        let mut latest = Vec::with_capacity(rows.len());
        for (failed_job, seen_at, retried) in rows {
            if let Some(stored) = self.stored_failed_job(failed_job)? {
                let (origin, follow_up) = (self.origin(&stored, at)?, stored.follow_up.as_of(at));
                latest.push(Occurrence { job: stored.job.clone(), at: seen_at, origin, retried, follow_up });
            }
        }
        latest.sort_by_key(|occurrence| std::cmp::Reverse((occurrence.at, occurrence.job.id)));
        Ok(Occurrences { first, latest })
    }
}
