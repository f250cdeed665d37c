//! Gathers a job's innocent results.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;
use rustc_hash::FxHashMap;

use super::Reader;
use super::cache::InnocentRow;
use crate::model::{Conclusion, InnocentResult, Past, Span, State, Time, Timeline};
use crate::store::columns::{JobKeyId, ShaId};

/// They are read, and cached, by stretches of this length.
const PAGE: Span = Span::DAY.times(14);

impl Reader<'_> {
    /// Adds the innocent results of a job, given as its shards, unless they are there.
    pub(super) fn add_timeline(&mut self, past: &mut Past, shards: &[JobKeyId], at: Time) -> Result<Arc<Timeline>> {
        let timeline = self.timeline(shards, at)?;
        for shard in shards {
            past.timelines.entry(self.key(*shard)?).or_insert_with(|| timeline.clone());
        }
        Ok(timeline)
    }

    pub(super) fn timeline(&mut self, keys: &[JobKeyId], at: Time) -> Result<Arc<Timeline>> {
        let (most, mut since) = (self.policy.window_runs, at - self.policy.window);
        let first_seen = self.first_seen(keys)?.max(since);
        // Newest first. Each commit stands where its first execution in the window ended.
        let (mut results, mut places) =
            (Vec::<(InnocentResult, Option<Time>)>::new(), FxHashMap::<ShaId, usize>::default());
        'pages: for page in (first_seen.0.div_euclid(PAGE.0)..=at.0.div_euclid(PAGE.0)).rev() {
            let pages = keys.iter().map(|key| self.innocent_page(*key, page)).collect::<Result<Vec<_>>>()?;
            let mut rows: Vec<&InnocentRow> = pages.iter().flat_map(|rows| rows.iter()).collect();
            rows.sort_by_key(|row| (row.ended, row.job));
            places.reserve(rows.len().min(most));
            for row in rows.into_iter().rev().filter(|row| (first_seen..=at).contains(&row.ended)) {
                let origin = row.innocence.origin(row.trigger, at);
                if origin.branch.is_none() && !origin.landed {
                    continue;
                }
                let mut failed = None;
                if !row.passed {
                    let stored = self.stored_in(row.sha, row.key)?;
                    let Some(stored) = stored.iter().find(|it| it.job.id == row.job && it.job.state == State::Failed)
                    else {
                        continue;
                    };
                    failed = Some((stored.job.clone(), stored.follow_up.as_of(at).passed_unchanged.is_some()));
                }
                let place = *places.entry(row.sha).or_insert(results.len());
                if place == most {
                    since = row.ended + Span(1);
                    break 'pages;
                } else if place == results.len() {
                    let made = row.innocence.on_branch.as_ref().filter(|_| origin.branch.is_some()).map(|it| it.1);
                    let (branch, reverted) = (origin.branch, origin.reverted);
                    results.push((InnocentResult { at: row.ended, branch, reverted, failed: Vec::new() }, made));
                }
                results[place].0.at = row.ended;
                results[place].0.failed.extend(failed);
            }
        }
        results.reverse();
        results.sort_by_key(|(result, _)| result.at);
        self.mark_reverted(&mut results, at)?;
        Ok(Arc::new(Timeline::new(self.key(keys[0])?, since, results.into_iter().map(|(result, _)| result).collect())))
    }

    /// The job may have no result on a landing that was reverted. Its only result before the revert then holds that code.
    /// Each result comes with the time of its commit, if that is on a branch.
    fn mark_reverted(&mut self, results: &mut [(InnocentResult, Option<Time>)], at: Time) -> Result<()> {
        let reverts = self.reverts()?;
        for position in 0..if reverts.is_empty() { 0 } else { results.len() } {
            let (own, Some(made)) = &results[position] else { continue };
            if own.failed.is_empty() {
                continue;
            }
            let of_branch = |(it, made): &(InnocentResult, Option<Time>)| made.filter(|_| it.branch == own.branch);
            let before = results[..position].iter().rev().find_map(of_branch);
            let after = results[position + 1..].iter().find_map(of_branch).unwrap_or(at);
            let later = &reverts[reverts.partition_point(|it| it.revert.1 <= *made)..];
            let mut between = later.iter().take_while(|it| it.revert.1 <= after);
            if let Some(found) = between.find(|it| Some(it.landing.1) > before && it.landing.1 <= *made) {
                // Reading them puts them in an export.
                self.place(found.landing.0).and(self.place(found.revert.0))?;
                results[position].0.reverted = true;
            }
        }
        Ok(())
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
        let sql = "SELECT sha, id, completed_at, conclusion, event FROM jobs INDEXED BY jobs_by_time
            WHERE job_key = ? AND completed_at BETWEEN ? AND ?";
        let mut jobs: Vec<(ShaId, _, _, Option<Conclusion>, _)> = Vec::new();
        self.store.db.all(sql, params![key, page * PAGE.0, (page + 1) * PAGE.0 - 1], |row| {
            // Most commits are never innocent, and another job's page has usually shown which.
            let sha = row.get(0)?;
            if !matches!(self.cache.innocence.get(&sha), Some(None)) {
                jobs.push((sha, row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?));
            }
            Ok(())
        })?;
        self.read_innocence(jobs.iter().map(|(sha, ..)| *sha))?;
        let mut rows = Vec::new();
        for (sha, job, ended, conclusion, event) in jobs {
            let conclusion = conclusion.filter(|it| !matches!(it, Conclusion::Neutral | Conclusion::Skipped));
            if let Some((innocence, conclusion)) = self.cache.innocence.get(&sha).cloned().flatten().zip(conclusion) {
                let (trigger, passed) = (self.event(event)?.1, conclusion == Conclusion::Success);
                rows.push(InnocentRow { key, sha, job, ended, trigger, passed, innocence });
            }
        }
        let rows: Arc<[InnocentRow]> = rows.into();
        self.cache.note_page(key, page, rows.clone());
        Ok(rows)
    }
}
