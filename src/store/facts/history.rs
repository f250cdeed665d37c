//! Gathers one job's results around a commit: under it, after it, on earlier pushes and on other pull requests.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;
use rustc_hash::FxHashMap;

use super::Reader;
use super::cache::{JobRow, Place};
use crate::model::{AsOf, Execution, Facts, History, Peer, Push, Recent, Results, Sha, State, Time, Timeline, Trigger};
use crate::store::columns::{JobKeyId, ShaId, TRIGGER, Triggers, ValidFrom};

/// How far a breakage is followed along its branch, in either direction.
const MAX_BREAKAGE: usize = 100;
/// How many commits that skipped a job are passed over in search of its baseline.
const MAX_SKIPPED: usize = 500;
const MAX_PUSHES: u32 = 10;
/// Runs of a job, on each side of the one being judged, among which its peers are looked for.
const PEER_RUNS: u32 = 40;

/// The failed shards of one job on one commit, which share a history.
pub(super) struct Shards<'a> {
    /// Never empty.
    pub failed: &'a [&'a JobRow],
    pub keys: &'a [JobKeyId],
    /// The commit that they were tested on top of, if a log of their run names it.
    pub named_base: Option<&'a Sha>,
}

/// Branch commits near a base, each with its distance from the base.
type Near = FxHashMap<Sha, (usize, Option<Time>)>;

impl Reader<'_> {
    pub(super) fn history(&mut self, facts: &Facts, shards: &Shards, timeline: Arc<Timeline>) -> Result<History> {
        let (at, keys, first) = (facts.at, shards.keys, shards.failed[0]);
        let tested = shards.named_base.or(facts.base.as_ref());
        let mut own = self.results(first.sha, keys, at)?;
        if facts.change.is_none() {
            own = self.on_branch(first.sha, keys, at)?;
        }
        let mut history = History {
            shards: keys.iter().map(|key| self.key(*key)).collect::<Result<_>>()?,
            base: tested.cloned(),
            own: Some(own),
            ..History::default()
        };
        let base = match &facts.change {
            Some(change) => {
                let stack_base = self.stack_base(&change.pull, tested, at)?;
                for (pr, sha) in stack_base.below {
                    history.below.push((pr, self.results(sha, keys, at)?));
                }
                stack_base.base
            }
            None => tested.map(|sha| self.place_of(sha)).transpose()?.flatten(),
        };

        if let Some(base) = &base {
            history.base_at = base.commit(at).map(|commit| commit.at);
            let filtered_since = timeline.results.iter().any(|it| it.branch.is_some()).then_some(timeline.since);
            history.ancestors = self.ancestors(base, &first.job, keys, filtered_since, at)?;
            self.add_descendants(&mut history, facts, base.id, keys)?;
            if facts.change.is_some() && shards.named_base.is_none() && first.job.trigger == Trigger::PullMerge {
                let started = first.job.started_at.map_or(at, |started| started.min(at));
                history.base_in_doubt = self.child(base.id, &facts.branch, started)?.is_some();
            }
        }
        if facts.change.is_some() {
            let near = base.map(|base| self.near(&base, &facts.branch, at)).transpose()?;
            history.pushes = self.pushes(facts, first, keys, near.as_ref())?;
            if let Some(near) = near {
                history.peers = self.peers(facts, first, keys, &near)?;
            }
        }
        if timeline.results.len() < self.policy.steadiness_runs {
            history.relatives = self.relatives(first, keys, &timeline, at)?;
        }
        history.timeline = timeline;
        Ok(history)
    }

    /// On a branch, jobs of pull requests that share the commit do not count.
    pub(super) fn on_branch(&mut self, sha: ShaId, keys: &[JobKeyId], at: Time) -> Result<Results> {
        let mut jobs = self.executions(sha, keys, at)?;
        jobs.retain(|job| job.trigger.tests_branch());
        Ok(Results::new(self.place(sha)?.sha.clone(), jobs))
    }

    /// Commits that skipped the job are passed over freely as far back as `filtered_since`.
    fn ancestors(
        &mut self,
        base: &Place,
        job: &Execution,
        keys: &[JobKeyId],
        filtered_since: Option<Time>,
        at: Time,
    ) -> Result<Vec<Results>> {
        let reach = self.policy.max_base_distance;
        let (mut found, mut next, mut silent, mut skipped) = (Vec::new(), Some(base.id), 0, 0);
        while let Some(sha) = next.filter(|_| found.len() - skipped < MAX_BREAKAGE.max(reach + 1)) {
            let place = self.place(sha)?;
            let mut results = self.on_branch(sha, keys, at)?;
            let in_window = filtered_since.is_some_and(|since| place.commit(at).is_some_and(|it| it.at >= since));
            // An older result must not stand in for one that could not be read.
            if results.jobs.is_empty() && !job.reported_as.is_empty() && self.has_unread_build(sha, job, at)? {
                found.push(results);
                break;
            }
            results.skipped = in_window
                && skipped < MAX_SKIPPED
                && (results.skipped || (results.jobs.is_empty() && self.has_branch_job(sha, at)?));
            if results.skipped {
                skipped += 1;
            } else {
                let ran = results.jobs.iter().any(|job| job.state != State::Skipped);
                silent = if ran { 0 } else { silent + 1 };
            }
            let passed = results.passed();
            found.push(results);
            if passed || silent > reach {
                break;
            }
            next = place.commit(at).and_then(|commit| commit.previous);
        }
        Ok(found)
    }

    /// Whether a status of `job`'s system stands on a commit for a build whose jobs are not known.
    fn has_unread_build(&mut self, sha: ShaId, job: &Execution, at: Time) -> Result<bool> {
        let is_unread = |it: &Execution| it.key.source == job.key.source && it.reported_as.is_empty();
        Ok(self.all_executions(sha, at)?.iter().any(|it| is_unread(it) && it.completed_at.is_some()))
    }

    /// Whether any job has ended that a branch commit itself started.
    fn has_branch_job(&mut self, sha: ShaId, at: Time) -> Result<bool> {
        let sql =
            format!("SELECT job_key FROM jobs j WHERE sha = ? AND +completed_at <= ? AND (1 << {TRIGGER}) & ? LIMIT 1");
        let on_landing = Triggers(|it| it.tests_branch() && !it.is_repeating());
        let key = self.store.db.value(&sql, params![sha, at, on_landing])?;
        // Reading it puts it in an export.
        key.map_or(Ok(false), |key| self.stored_in(sha, key).map(|_| true))
    }

    fn add_descendants(&mut self, history: &mut History, facts: &Facts, base: ShaId, keys: &[JobKeyId]) -> Result<()> {
        let (mut sha, mut has_change) = (base, facts.change.is_none());
        while let Some(child) = self.child(sha, &facts.branch, facts.at)? {
            if history.descendants.len() == MAX_BREAKAGE {
                break;
            }
            let place = self.place(child)?;
            let landed = place.commit(facts.at).and_then(|commit| commit.pr);
            has_change |= facts.change.as_ref().is_some_and(|change| {
                let is_own = |pr: u32| pr == change.pull.number || change.stack.contains(&pr);
                let merged = change.pull.closed_at.filter(|_| change.pull.merged);
                landed.or(place.head(facts.at).map(|head| head.pr)).is_some_and(is_own)
                    || merged.zip(place.commit(facts.at)).is_some_and(|(merged, commit)| commit.at >= merged)
            });
            history.descendants.push(self.on_branch(child, keys, facts.at)?);
            history.descendants_without_change += usize::from(!has_change);
            sha = child;
        }
        Ok(())
    }

    pub(super) fn child(&self, sha: ShaId, branch: &str, at: impl Into<AsOf>) -> Result<Option<ShaId>> {
        // After a force-push a commit has two children, and the newer one is on the branch.
        let sql = "SELECT sha FROM commits INDEXED BY commits_by_previous
            WHERE previous = ? AND branch = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        self.store.db.value(sql, params![sha, branch, at.into()])
    }

    fn near(&mut self, base: &Arc<Place>, branch: &str, at: Time) -> Result<Near> {
        let mut near = Near::default();
        for backwards in [true, false] {
            let mut next = Some(base.id);
            for distance in 0..=self.policy.max_base_distance {
                let Some(sha) = next else { break };
                let place = self.place(sha)?;
                near.insert(place.sha.clone(), (distance, place.commit(at).map(|commit| commit.at)));
                next = match backwards {
                    true => place.commit(at).and_then(|commit| commit.previous),
                    false => self.child(sha, branch, at)?,
                };
            }
        }
        Ok(near)
    }

    fn pushes(&mut self, facts: &Facts, own: &JobRow, keys: &[JobKeyId], near: Option<&Near>) -> Result<Vec<Push>> {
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
                near_base: base.zip(near).is_some_and(|(base, near)| near.contains_key(&base)),
                results: self.results(sha, keys, facts.at)?,
            })
        };
        pushes.into_iter().map(push).collect()
    }

    fn peers(&mut self, facts: &Facts, own: &JobRow, keys: &[JobKeyId], near: &Near) -> Result<Vec<Peer>> {
        let (at, end) = (facts.at, own.job.completed_at.unwrap_or(facts.at));
        let mut runs = Vec::new();
        for (order, from, until) in [("DESC", at - self.policy.window, end), ("ASC", end, at)] {
            let sql = format!(
                "SELECT sha, id FROM jobs WHERE job_key = ? AND completed_at BETWEEN ? AND ?
                ORDER BY completed_at {order}, id {order} LIMIT ?"
            );
            let args = params![own.key, from, until, PEER_RUNS];
            runs.extend(self.store.db.all(&sql, args, |row| Ok((row.get(0)?, row.get(1)?)))?);
        }
        self.read_innocence(runs.iter().map(|(sha, _)| *sha))?;
        let mut peers = FxHashMap::<ShaId, Peer>::default();
        for (sha, id) in runs.into_iter().filter(|(sha, _)| *sha != own.sha) {
            let stored = self.stored_in(sha, own.key)?;
            let Some(stored) = stored.iter().find(|it| it.job.id == id) else { continue };
            let (origin, ended) = (self.origin(stored, at)?, stored.job.completed_at.unwrap_or(at));
            let distance = match &origin.branch {
                Some(_) => near.get(&stored.job.sha).map(|(distance, _)| *distance),
                None => {
                    origin.base.as_ref().and_then(|base| near.get(base)).map(|(distance, _)| *distance).or_else(|| {
                        // Only a failed job's log names its base. The others tested the tip of their time.
                        let started = stored
                            .job
                            .started_at
                            .filter(|_| stored.job.trigger == Trigger::PullMerge && stored.job.base.is_none());
                        let before = near.values().filter(|(_, made)| made.is_some() && *made <= started);
                        let (distance, _) = before.max_by_key(|(distance, made)| (*made, *distance))?;
                        Some(*distance).filter(|distance| *distance < self.policy.max_base_distance)
                    })
                }
            };
            let same_target = match origin.pr.filter(|_| origin.branch.is_none()) {
                Some(pr) => self.target_of(pr, at)?.is_none_or(|target| *target == facts.branch),
                None => true,
            };
            if let Some(distance) = distance.filter(|_| same_target && peers.get(&sha).is_none_or(|it| it.at < ended)) {
                peers.insert(sha, Peer { at: ended, origin, distance, results: self.results(sha, keys, at)? });
            }
        }
        let mut peers: Vec<Peer> = peers.into_values().collect();
        peers.sort_by(|a, b| (a.at, &a.results.sha).cmp(&(b.at, &b.results.sha)));
        Ok(peers)
    }

    /// Runs that ended in the same second are all in or all out, whatever order they arrived in.
    pub(super) fn recent(&mut self, own: &JobRow, most: u32, at: Time) -> Result<Vec<Recent>> {
        let sql = "SELECT completed_at FROM jobs WHERE job_key = ? AND completed_at <= ?
            ORDER BY completed_at DESC LIMIT 1 OFFSET ?";
        let since = ValidFrom(self.store.db.value(sql, params![own.key, at, most - 1])?);
        let sql = "SELECT sha, id FROM jobs WHERE job_key = ? AND completed_at BETWEEN ? AND ?
            ORDER BY completed_at DESC LIMIT ?";
        let args = params![own.key, since, at, 2 * most];
        let runs = self.store.db.all(sql, args, |row| Ok((row.get(0)?, row.get(1)?)))?;
        self.read_innocence(runs.iter().map(|(sha, _)| *sha))?;
        let mut found = Vec::new();
        for (sha, id) in runs.into_iter().filter(|(sha, _)| *sha != own.sha) {
            let stored = self.stored_in(sha, own.key)?;
            let ended = |it: &&JobRow| it.job.id == id && matches!(it.job.state, State::Passed | State::Failed);
            if let Some(stored) = stored.iter().find(ended) {
                found.push(Recent {
                    job: stored.job.clone(),
                    origin: self.origin(stored, at)?,
                    follow_up: stored.follow_up.as_of(at),
                });
            }
        }
        found.sort_by_key(|recent| std::cmp::Reverse((recent.job.completed_at, recent.job.id)));
        Ok(found)
    }
}
