//! Runs and their times, for the figures of what CI costs. These reads grow with the history, so they are for roll-ups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Row, params};
use rustc_hash::FxHashMap;

use super::columns::{Hashes, JobKeyId, Json, Packed, RepoId, ShaId, TRIGGER, Triggers};
use super::db::Db;
use crate::model::{Class, FailedRuns, Family, FollowUp, JobId, JobKey, JobRuns, LogCoverage, Outcome, RecentRuns};
use crate::model::{RecentRun, Replaced, Sha, Span, State, Time, TimedRun, Trigger, WeekRuns};

/// Whether a row `j` of `jobs` passed or failed.
const IS_RUN: &str = "(j.conclusion IN (0, 1) OR (SELECT failed FROM failed_jobs WHERE id = j.failed_job))";
/// For how long it held a runner. No job runs for over a week, so such a start stands for one that is not known.
const SECONDS: &str = "iif(j.runner IS NOT '' AND j.completed_at - j.started_at BETWEEN 0 AND 604800, j.completed_at - j.started_at, NULL)";
/// A job that the branch has gone without for this long has been renamed or removed.
const GONE_AFTER: Span = Span::DAY.times(8);
const SERIES_COMMITS: u32 = 1_000;
/// A job with fewer runs on the default branch is followed across its latest runs anywhere.
const MIN_BRANCH_RUNS: usize = 16;
const SERIES_RUNS: u32 = 300;

/// A job's first result on a branch from some commit on.
pub struct NextResult {
    pub committed_at: Time,
    pub ended: Time,
    /// If it failed: how much of the cause is known, and the families.
    pub failure: Option<(LogCoverage, Vec<Family>)>,
}

/// A failed job on a head that landed unchanged and was not reverted.
pub struct LandedFailure {
    pub sha: Sha,
    pub key: JobKey,
    pub job: JobId,
    pub families: Vec<Family>,
    pub landed_at: Time,
    pub next: NextResult,
}

pub struct Runs<'a>(pub(super) &'a Db);

impl Runs<'_> {
    /// When the first job that ended from `since` on did.
    pub fn first_end(&self, repo: RepoId, since: Time) -> Result<Option<Time>> {
        let sql = "SELECT min((SELECT min(completed_at) FROM jobs WHERE job_key = k.id AND completed_at >= ?2))
            FROM job_keys k WHERE repo = ?1";
        self.0.value(sql, params![repo, since])
    }

    /// When a branch's first commit with a job was made.
    pub fn first_on_branch(&self, repo: RepoId, branch: &str) -> Result<Option<Time>> {
        let sql =
            "SELECT at FROM commits c WHERE repo = ? AND branch = ? AND EXISTS (SELECT 1 FROM jobs WHERE sha = c.sha)
            ORDER BY at LIMIT 1";
        self.0.value(sql, params![repo, branch])
    }

    /// Nothing if it has not been saved since one of its jobs changed, or was saved in another shape.
    pub fn saved_week(&self, repo: RepoId, start: Time) -> Result<Option<WeekRuns>> {
        let sql = "SELECT record FROM weeks WHERE repo = ? AND start = ?";
        Ok(self.0.one(sql, params![repo, start], |row| Ok(row.get(0).ok()))?.flatten().map(|Packed(week)| week))
    }

    pub fn has_week(&self, repo: RepoId, start: Time) -> Result<bool> {
        Ok(self.0.value::<i64>("SELECT 1 FROM weeks WHERE repo = ? AND start = ?", params![repo, start])?.is_some())
    }

    pub fn save_week(&self, repo: RepoId, start: Time, week: &WeekRuns) -> Result<()> {
        self.0.run("REPLACE INTO weeks VALUES (?, ?, ?)", params![repo, start, Packed(week)]).map(drop)
    }

    /// Forgets the saved weeks in which a commit had a result.
    pub(super) fn forget_weeks_of(&self, sha: ShaId) -> Result<()> {
        let sql = "DELETE FROM weeks WHERE repo = (SELECT repo FROM shas WHERE id = ?1)
            AND start > (SELECT min(completed_at) FROM jobs WHERE sha = ?1) - ?2
            AND start <= (SELECT max(completed_at) FROM jobs WHERE sha = ?1)";
        self.0.run(sql, params![sha, Span::WEEK.0]).map(drop)
    }

    pub(super) fn forget_weeks(&self, repo: RepoId) -> Result<()> {
        self.0.run("DELETE FROM weeks WHERE repo = ?", [repo]).map(drop)
    }

    pub fn read_week(&self, repo: RepoId, start: Time) -> Result<WeekRuns> {
        let week = start..start + Span::WEEK;
        let sql = "SELECT DISTINCT j.sha FROM job_keys k CROSS JOIN jobs j INDEXED BY jobs_by_time ON j.job_key = k.id
            WHERE k.repo = ? AND j.completed_at >= ? AND j.completed_at < ?";
        let mut by_job = BTreeMap::<JobKeyId, Vec<[Option<i64>; 2]>>::new();
        let (mut pulls, mut feedback) = (BTreeSet::new(), Vec::new());
        let of_commit = format!(
            "SELECT j.job_key, {SECONDS}, j.waited FROM jobs j
            WHERE j.sha = ? AND j.completed_at >= ? AND j.completed_at < ? AND {IS_RUN}"
        );
        for sha in self.0.column::<ShaId>(sql, params![repo, week.start, week.end])? {
            let read = |row: &Row| Ok((row.get(0)?, [row.get(1)?, row.get(2)?]));
            let runs = self.0.all(&of_commit, params![sha, week.start, week.end], read)?;
            if !runs.is_empty() {
                pulls.extend(self.0.column::<u32>("SELECT pr FROM heads WHERE sha = ?", [sha])?);
                let answered = self.push_and_last_result(sha)?.filter(|(_, last)| week.contains(last));
                feedback.extend(answered.map(|(pushed, last)| (last - pushed).0));
            }
            runs.into_iter().for_each(|(key, times)| by_job.entry(key).or_default().push(times));
        }
        let job = |(key, runs): (JobKeyId, Vec<[Option<i64>; 2]>)| {
            let [durations, waits] = [0, 1].map(|column| runs.iter().filter_map(|it| it[column]).collect());
            Ok(JobRuns { key: self.0.job_key(key)?, runs: runs.len(), durations, waits })
        };
        let jobs = by_job.into_iter().map(job).collect::<Result<_>>()?;
        Ok(WeekRuns { jobs, pulls: pulls.into_iter().collect(), feedback: feedback.into_iter().collect() })
    }

    /// Nothing unless the commit is a head on which every job has come to a result. Cancelled ones never will.
    fn push_and_last_result(&self, sha: ShaId) -> Result<Option<(Time, Time)>> {
        let Some(pushed) = self.0.value("SELECT min(at) FROM heads WHERE sha = ? AND NOT queued", [sha])? else {
            return Ok(None);
        };
        // Once a head has landed as it is, its branch's runs are no answer to the push.
        let sql = format!(
            "SELECT iif(min(is_over), max(ended), NULL) FROM (
                SELECT max(j.completed_at) AS ended, max(j.conclusion = 2 OR {IS_RUN}) IS 1 AND min(j.conclusion IS NOT NULL) AS is_over
                FROM jobs j WHERE j.sha = ?1 AND (1 << {TRIGGER}) & iif(EXISTS (SELECT 1 FROM commits WHERE sha = ?1), ?2, ?3)
                GROUP BY j.job_key)"
        );
        let last =
            self.0.value(&sql, params![sha, Triggers(Trigger::is_for_a_pull), Triggers(Trigger::is_of_a_push)])?;
        Ok(last.map(|last| (pushed, last)))
    }

    /// Each failure is `flaky` if its follow-up shows that it was not the change's, and otherwise `unknown`.
    pub fn failed(&self, repo: RepoId, default_branch: &str) -> Result<Vec<FailedRuns>> {
        let sql = "SELECT f.sha, f.job_key, (SELECT sha FROM shas WHERE id = f.sha),
                (SELECT pr FROM heads WHERE sha = f.sha ORDER BY at, pr LIMIT 1),
                (SELECT at FROM commits WHERE sha = f.sha AND branch = ?2)
            FROM (SELECT DISTINCT sha, job_key FROM failed_jobs WHERE repo = ?1 AND failed) f";
        let of_job = format!(
            "SELECT j.id, j.run, j.event, {TRIGGER}, coalesce(j.attempt, 1), j.completed_at, coalesce({SECONDS}, 0),
                t.failed IS 1, t.follow_up
            FROM jobs j LEFT JOIN failed_jobs t ON t.id = j.failed_job
            WHERE j.sha = ? AND j.job_key = ? AND {IS_RUN} ORDER BY +j.completed_at, j.id"
        );
        let timed_run = |row: &Row| {
            let outcome = row.get::<_, Option<Json<FollowUp>>>(8)?.and_then(|Json(follow_up)| follow_up.outcome());
            let class = if outcome == Some(Outcome::Unrelated) { Class::Flaky } else { Class::Unknown };
            Ok(TimedRun {
                id: row.get(0)?,
                run: row.get(1)?,
                event: row.get(2)?,
                trigger: row.get(3)?,
                attempt: row.get(4)?,
                ended: row.get(5)?,
                seconds: row.get(6)?,
                class: row.get::<_, bool>(7)?.then_some(class),
            })
        };
        let (keys, mut found) = (self.keys(repo)?, Vec::new());
        let read = |row: &Row| <(ShaId, JobKeyId, Sha, Option<u32>, Option<Time>)>::try_from(row);
        for (id, key, sha, pr, committed_at) in self.0.all(sql, params![repo, default_branch], read)? {
            let replaced = committed_at.map(|at| self.replaced((repo, default_branch), key, (at, id))).transpose()?;
            let runs = self.0.all(&of_job, params![id, key], timed_run)?;
            found.push(FailedRuns { key: keys.get(&key).cloned().unwrap_or_default(), sha, pr, runs, replaced });
        }
        Ok(found)
    }

    fn keys(&self, repo: RepoId) -> Result<FxHashMap<JobKeyId, Arc<JobKey>>> {
        let ids = self.0.column("SELECT id FROM job_keys WHERE repo = ?", [repo])?;
        ids.into_iter().map(|id| Ok((id, Arc::new(self.0.job_key(id)?)))).collect()
    }

    fn replaced(&self, (repo, branch): (RepoId, &str), key: JobKeyId, commit: (Time, ShaId)) -> Result<Replaced> {
        if let Some(next) = self.next_result((repo, branch), key, commit)? {
            return Ok(Replaced::At(next.ended));
        }
        let sql = "SELECT min(at), max(at) FROM commits WHERE repo = ? AND branch = ? AND at > ?";
        let later =
            self.0.one(sql, params![repo, branch, commit.0], |row| Ok(Option::zip(row.get(0)?, row.get(1)?)))?;
        let gone = later.flatten().filter(|(first, last): &(Time, Time)| *last - *first > GONE_AFTER);
        Ok(gone.map_or(Replaced::NotYet, |(first, _)| Replaced::At(first)))
    }

    fn next_result(
        &self,
        (repo, branch): (RepoId, &str),
        key: JobKeyId,
        after: (Time, ShaId),
    ) -> Result<Option<NextResult>> {
        let sql = format!(
            "SELECT c.at, j.completed_at, t.coverage, t.families
            FROM commits c INDEXED BY commits_by_time CROSS JOIN jobs j ON j.sha = c.sha AND j.job_key = ?3
            LEFT JOIN failed_jobs t ON t.id = j.failed_job
            WHERE c.repo = ?1 AND c.branch = ?2 AND (c.at, c.sha) > (?4, ?5) AND {IS_RUN} AND (1 << {TRIGGER}) & ?6
            ORDER BY c.at, c.sha, +j.completed_at LIMIT 1"
        );
        self.0.one(&sql, params![repo, branch, key, after.0, after.1, Triggers(Trigger::tests_branch)], |row| {
            let failure = row.get::<_, Option<_>>(2)?.zip(Some(row.get::<_, Hashes<_>>(3)?.0));
            Ok(NextResult { committed_at: row.get(0)?, ended: row.get(1)?, failure })
        })
    }

    /// Those whose job has since had a result on the branch on which they landed.
    pub fn landed_failures(&self, repo: RepoId) -> Result<Vec<LandedFailure>> {
        let sql = "SELECT (SELECT sha FROM shas WHERE id = t.sha), t.job_key, t.job, t.families, l.at, l.landing,
                coalesce((SELECT branch FROM commits WHERE sha = l.landing ORDER BY at), (
                    SELECT p.record ->> 'target' FROM heads h CROSS JOIN pulls p ON p.repo = h.repo AND p.number = h.pr
                    WHERE h.sha = t.sha ORDER BY p.at DESC), '')
            FROM failed_jobs t INDEXED BY failed_jobs_by_time CROSS JOIN landed_heads l ON l.sha = t.sha
            WHERE t.repo = ? AND t.failed AND t.follow_up ->> 'passed_landed' IS NULL
                AND NOT EXISTS (SELECT 1 FROM reverts WHERE landed = l.landing)";
        let read = |row: &Row| <(Sha, JobKeyId, JobId, Hashes<Family>, Time, Option<ShaId>, String)>::try_from(row);
        let mut found = Vec::new();
        for (sha, key, job, Hashes(families), landed_at, landing, branch) in self.0.all(sql, [repo], read)? {
            let before = ShaId(landing.map_or(0, |landing| landing.0 - 1));
            if let Some(next) = self.next_result((repo, &branch), key, (landed_at, before))? {
                found.push(LandedFailure { sha, key: self.0.job_key(key)?, job, families, landed_at, next });
            }
        }
        Ok(found)
    }

    /// The runs since `since` of each job that has ended since `active_since`.
    pub fn series(&self, repo: RepoId, branch: &str, since: Time, active_since: Time) -> Result<Vec<RecentRuns>> {
        let columns = format!("j.id, j.completed_at, {SECONDS}, j.failed_job IS NULL");
        let series_run = |row: &Row, sha: Sha| {
            let state = if row.get(3)? { State::Passed } else { State::Failed };
            Ok(RecentRun { id: row.get(0)?, sha, ended: row.get(1)?, seconds: row.get(2)?, state })
        };
        let commits = "SELECT c.sha, s.sha FROM commits c CROSS JOIN shas s ON s.id = c.sha
            WHERE c.repo = ? AND c.branch = ? AND c.at >= ? ORDER BY c.at DESC, c.sha DESC LIMIT ?";
        let commits =
            self.0.all(commits, params![repo, branch, since, SERIES_COMMITS], |row| <(ShaId, Sha)>::try_from(row))?;
        let on_commit =
            format!("SELECT {columns}, j.job_key FROM jobs j WHERE j.sha = ? AND {IS_RUN} AND (1 << {TRIGGER}) & ?");
        let mut on_branch = FxHashMap::<JobKeyId, Vec<RecentRun>>::default();
        for (id, sha) in commits.into_iter().rev() {
            let read = |row: &Row| Ok((row.get(4)?, series_run(row, sha.clone())?));
            let mut runs: Vec<(JobKeyId, _)> =
                self.0.all(&on_commit, params![id, Triggers(Trigger::tests_branch)], read)?;
            runs.sort_by_key(|(_, run)| run.ended);
            runs.into_iter().for_each(|(key, run)| on_branch.entry(key).or_default().push(run));
        }
        let anywhere = format!(
            "SELECT {columns}, (SELECT sha FROM shas WHERE id = j.sha) FROM jobs j INDEXED BY jobs_by_time
            WHERE j.job_key = ? AND j.completed_at >= ? AND {IS_RUN} ORDER BY j.completed_at DESC LIMIT ?"
        );
        let active = "SELECT id FROM job_keys k WHERE repo = ?
            AND EXISTS (SELECT 1 FROM jobs WHERE job_key = k.id AND completed_at >= ?)";
        let series = |id: JobKeyId| {
            let key = self.0.job_key(id)?;
            if let Some(runs) = on_branch.remove(&id).filter(|runs| runs.len() >= MIN_BRANCH_RUNS) {
                return Ok(RecentRuns { key, is_on_branch: true, runs });
            }
            let mut runs =
                self.0.all(&anywhere, params![id, since, SERIES_RUNS], |row| series_run(row, row.get(4)?))?;
            runs.reverse();
            Ok(RecentRuns { key, is_on_branch: false, runs })
        };
        self.0.column(active, params![repo, active_since])?.into_iter().map(series).collect()
    }

    /// How often each job failed, with no error that could be compared, and also passed on the same commit. One that ran
    /// no longer than `gate` after another had failed only reported on that.
    pub fn unexplained_flakes(
        &self,
        repo: RepoId,
        within: RangeInclusive<Time>,
        gate: Span,
    ) -> Result<Vec<(JobKey, usize)>> {
        let sql = "SELECT job_key, count(*) FROM failed_jobs t INDEXED BY failed_jobs_by_time
            WHERE repo = ? AND at BETWEEN ? AND ? AND families = x'' AND follow_up ->> 'passed_unchanged' IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM jobs j CROSS JOIN failed_jobs o ON o.sha = j.sha AND o.job_key != j.job_key
                    WHERE j.sha = t.sha AND j.job_key = t.job_key AND j.id = t.job
                        AND +o.at <= j.started_at AND t.at - j.started_at <= ?)
            GROUP BY 1 ORDER BY 2 DESC, 1";
        let args = params![repo, within.start(), within.end(), gate.0];
        let counts = self.0.all(sql, args, |row| <(JobKeyId, u32)>::try_from(row))?;
        counts.into_iter().map(|(key, count)| Ok((self.0.job_key(key)?, count as usize))).collect()
    }
}
