//! A branch as a line of commits, and the jobs' results along it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::params;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use super::cache::JobRow;
use super::shards::ShardGroups;
use crate::model::{AsOf, BranchCommit, BranchFacts, CommitCoverage, Conclusion, Execution, Failure, JobKey, JobLine};
use crate::model::{LandedPull, Results, Sha, Span, State, Time};
use crate::store::columns::{JobKeyId, ShaId};

/// Commits that were pushed together share a time, so the tip may be this far beyond the one that sorts last.
const MAX_PUSH: usize = 100;
/// How far back a job's last result, and the start of a failure, are looked for.
pub const BRANCH_REACH: usize = 1_000;
/// The search for them also ends once this many executions have been read.
const MAX_EXECUTIONS: usize = 250_000;
/// Commits read beyond a job's last pass. They show how often it is left out.
const CADENCE_COMMITS: usize = 20;
/// Of a landed pull request.
const MAX_PUSHES: u32 = 10;

impl Reader<'_> {
    /// Up to `most` commits from `from`, or from the tip, backwards. It follows parents, so what a force-push
    /// dropped is left out, and it crosses a gap in the history by time.
    pub fn branch_line(&self, branch: &str, from: Option<&Sha>, most: usize) -> Result<Vec<Sha>> {
        Ok(self.line(branch, from, most)?.into_iter().map(|(_, sha)| sha).collect())
    }

    fn line(&self, branch: &str, from: Option<&Sha>, most: usize) -> Result<Vec<(ShaId, Sha)>> {
        let mut next = match from {
            Some(sha) => self.store.db.sha_id(self.id, sha)?,
            None => self.tip(branch)?,
        };
        let (mut line, mut reached) = (Vec::new(), None::<Time>);
        while line.len() < most {
            let sql = "SELECT c.sha, s.sha, at, previous FROM commits c JOIN shas s ON s.id = c.sha WHERE c.sha = ? AND branch = ?";
            let read = |row: &rusqlite::Row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?, row.get(3)?));
            if let Some((commit, at, previous)) = self.store.db.one(sql, params![next, branch], read)? {
                line.push(commit);
                (reached, next) = (Some(at), previous);
            } else if let Some(at) = reached.take() {
                next = self.newest(branch, AsOf::At(at - Span(1)))?;
            } else {
                break;
            }
        }
        Ok(line)
    }

    /// The `depth` commits from `from`, or from the tip, and as many more as it takes to reach the pass before each
    /// job's failures. Nothing if there is no such commit.
    pub fn branch_facts(
        &mut self,
        branch: &str,
        from: Option<&Sha>,
        depth: usize,
        at: Time,
    ) -> Result<Option<BranchFacts>> {
        self.cache.trim();
        let line = self.line(branch, from, BRANCH_REACH.max(depth))?;
        // The jobs whose newest failure may still stand, or whose failures have not been followed to their start.
        let mut unsettled = FxHashSet::<JobKeyId>::default();
        for (sha, _) in &line {
            let sql = "SELECT job_key FROM failed_jobs WHERE sha = ? AND failed AND +at <= ?";
            unsettled.extend(self.store.db.column::<JobKeyId>(sql, params![sha, at])?);
        }
        let (mut read, mut executions, mut wanted) = (Vec::new(), 0, depth);
        for (index, (id, sha)) in line.iter().enumerate() {
            if index >= depth && ((index >= wanted && unsettled.is_empty()) || executions > MAX_EXECUTIONS) {
                break;
            }
            if !unsettled.is_empty() && index + 1 >= depth {
                wanted = index + 1 + CADENCE_COMMITS;
            }
            let all = self.stored_on(*id)?;
            let stored: Vec<JobRow> =
                all.iter().filter(|it| it.is_known(at) && it.job.trigger.tests_branch()).cloned().collect();
            for of_job in stored.chunk_by(|a, b| a.key == b.key) {
                match of_job.iter().rev().map(|it| it.job.state).find(|it| matches!(it, State::Passed | State::Failed))
                {
                    Some(State::Passed) => _ = unsettled.remove(&of_job[0].key),
                    Some(_) if index < depth => _ = unsettled.insert(of_job[0].key),
                    _ => {}
                }
            }
            executions += stored.len();
            read.push((self.branch_commit(*id, sha, branch, &stored, at)?, stored));
        }
        let failures = self.newest_failures(read.iter().flat_map(|(_, stored)| stored))?;
        read.reverse();
        Ok(match read.len() {
            0 => None,
            count => Some(BranchFacts {
                repo: self.repo.clone(),
                at,
                branch: branch.to_owned(),
                first_shown: count.saturating_sub(depth),
                jobs: self.job_lines(&read)?,
                commits: read.into_iter().map(|(commit, _)| commit).collect(),
                failures,
            }),
        })
    }

    fn branch_commit(&mut self, id: ShaId, sha: &Sha, branch: &str, jobs: &[JobRow], at: Time) -> Result<BranchCommit> {
        let commit = self.store.commits().get(self.id, sha, Some(branch))?.context("a commit is missing")?;
        let (place, mut runs) = (self.place(id)?, self.runs(id, at)?);
        runs.retain(|run| run.trigger.tests_branch());
        Ok(BranchCommit {
            commit: Arc::new(commit),
            pr: place.commit(at).and_then(|commit| commit.pr).or(place.head(at).map(|head| head.pr)),
            coverage: self.coverage(id)?,
            jobs: jobs.iter().map(|it| it.job.clone()).collect(),
            runs,
        })
    }

    /// A history file has no record of fetches, so its commits count as read if they have any result.
    fn coverage(&self, sha: ShaId) -> Result<CommitCoverage> {
        let sql = "SELECT coalesce((SELECT complete AND NOT stale FROM fetches WHERE sha = ?1),
            EXISTS (SELECT 1 FROM jobs WHERE sha = ?1) OR EXISTS (SELECT 1 FROM runs WHERE sha = ?1))";
        let is_whole = self.store.db.value(sql, [sha])?.unwrap_or(false);
        Ok(if is_whole { CommitCoverage::Whole } else { CommitCoverage::NotFetched })
    }

    /// Reads only the scans that bring a family which no earlier one of `jobs` has.
    fn newest_failures<'s>(&self, jobs: impl Iterator<Item = &'s JobRow>) -> Result<Vec<Failure>> {
        let (mut failures, mut seen) = (Vec::new(), FxHashSet::default());
        for stored in jobs.filter(|it| it.job.state == State::Failed && !it.job.signatures.is_empty()) {
            let has_news = stored.job.families.iter().any(|family| !seen.contains(family));
            if let Some(id) = stored.failed_job.filter(|_| has_news)
                && let Some((read, _)) = self.store.scans().get(id)?
            {
                failures
                    .extend(read.scan.failures.into_iter().filter(|it| it.is_comparable() && seen.insert(it.family)));
            }
        }
        Ok(failures)
    }

    fn job_lines(&mut self, commits: &[(BranchCommit, Vec<JobRow>)]) -> Result<Vec<JobLine>> {
        let groups = ShardGroups::among(commits.iter().flat_map(|(_, rows)| rows));
        let mut lines = BTreeMap::<JobKeyId, Vec<(usize, Results)>>::new();
        for (position, (commit, stored)) in commits.iter().enumerate() {
            let mut by_job = FxHashMap::<JobKeyId, Vec<Arc<Execution>>>::default();
            for stored in stored {
                by_job.entry(groups.of(stored.key)[0]).or_default().push(stored.job.clone());
            }
            for (first, jobs) in by_job {
                lines.entry(first).or_default().push((position, Results::new(commit.commit.sha.clone(), jobs)));
            }
        }
        let line = |(first, results)| Ok(JobLine { key: self.key(first)?, shards: groups.of(first).len(), results });
        let mut lines = lines.into_iter().map(line).collect::<Result<Vec<_>>>()?;
        lines.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(lines)
    }

    /// The files and the failures of a pull request, as it was when it landed.
    pub fn landed_pull(&mut self, pr: u32, landed: Time, at: Time) -> Result<LandedPull> {
        let sql = "SELECT sha FROM heads WHERE repo = ? AND pr = ? AND at <= ? ORDER BY at DESC LIMIT ?";
        let mut failed = Vec::new();
        for sha in self.store.db.column::<ShaId>(sql, params![self.id, pr, landed, MAX_PUSHES])? {
            for id in
                self.store.db.column("SELECT id FROM failed_jobs WHERE sha = ? AND failed ORDER BY at, job", [sha])?
            {
                let stands = |it: &Arc<JobRow>| it.is_known(at) && it.follow_up.as_of(at).passed_unchanged.is_none();
                failed.extend(self.stored_failed_job(id)?.filter(stands).map(|stored| stored.job.clone()));
            }
        }
        let head = self.store.pulls().newest_head(self.id, pr, false, at)?;
        Ok(LandedPull { files: head.and_then(|head| head.files), failed })
    }

    /// What one job did on each of some branch commits.
    pub fn results_along(&mut self, key: &JobKey, line: &[Sha], at: Time) -> Result<Vec<(Results, CommitCoverage)>> {
        let key = self.store.db.job_key_id(self.id, key)?;
        let mut found = Vec::new();
        for sha in line {
            let Some(place) = self.place_of(sha)? else { continue };
            found.push((self.on_branch(place.id, key.as_slice(), at)?, self.coverage(place.id)?));
        }
        Ok(found)
    }

    /// A quick sieve: the commit has jobs, no run is going on, and each job that ended badly passed later.
    pub fn may_be_green(&self, sha: &Sha) -> Result<bool> {
        let sql = "SELECT NOT EXISTS (SELECT 1 FROM failed_jobs t WHERE sha = ?1 AND NOT EXISTS (
                SELECT 1 FROM jobs WHERE sha = ?1 AND job_key = t.job_key AND conclusion = ?2 AND +completed_at >= t.at))
            AND EXISTS (SELECT 1 FROM jobs WHERE sha = ?1)
            AND NOT EXISTS (SELECT 1 FROM runs WHERE sha = ?1 AND conclusion IS NULL)";
        Ok(self
            .store
            .db
            .value(sql, params![self.store.db.sha_id(self.id, sha)?, Conclusion::Success])?
            .unwrap_or(false))
    }

    fn tip(&self, branch: &str) -> Result<Option<ShaId>> {
        let Some(mut tip) = self.newest(branch, AsOf::Latest)? else { return Ok(None) };
        for _ in 0..MAX_PUSH {
            let Some(child) = self.child(tip, branch, AsOf::Latest)? else { break };
            tip = child;
        }
        Ok(Some(tip))
    }

    fn newest(&self, branch: &str, at: AsOf) -> Result<Option<ShaId>> {
        let sql = "SELECT sha FROM commits WHERE repo = ? AND branch = ? AND at <= ? ORDER BY at DESC LIMIT 1";
        self.store.db.value(sql, params![self.id, branch, at])
    }
}
