//! Fetches what a branch's open breakages rest on: the commits back to where each began, and what each suspect changed.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::collector::{Collector, tolerate};
use super::commit::Freshness;
use super::records::Records;
use super::witnesses::{Reach, Unexplained};
use crate::github::RunFilter;
use crate::health::Start;
use crate::model::{Commit, CommitCoverage, Sha, Source, State};
use crate::query;
use crate::query::branch::{self, BranchHealth, Stretch};
use crate::store::Subject;
use crate::sync::concurrency::in_parallel;

/// How many commits each wave may fetch in search of a breakage's start. The rest follow in the next pass.
const WAVES: [usize; 4] = [5, 10, 20, 40];
/// The commits in and before a range that are looked at again for re-runs, in one pass.
const MAX_RECHECKED: usize = 10;
/// The suspects whose files and pull requests are fetched in one pass.
const MAX_DESCRIBED: usize = 20;
/// Fetched by a command that may have no database, whatever they show.
const NEWEST_COMMITS: usize = 10;
/// Its requests for the past, by which it tells a flake.
const WITNESS_REQUESTS: u64 = 150;

impl Records<'_> {
    pub fn branch_health(&self, stretch: Stretch) -> Result<Option<BranchHealth>> {
        let mut reader = self.reader()?;
        // GitHub's clock may be ahead of this one, and all that has been fetched about the tip must count.
        let tip = reader.branch_line(stretch.branch, None, 1)?.pop();
        let activity = tip.map(|sha| self.store.jobs().activity(self.id, &sha)).transpose()?.flatten();
        branch::health(&mut reader, stretch, activity.map_or(self.now, |(_, last)| self.now.max(last)))
    }

    fn unexplained_on(&self, commits: &HashSet<Sha>) -> Result<BTreeSet<Unexplained>> {
        let (mut reader, mut found) = (self.reader()?, BTreeSet::new());
        for sha in commits.iter().cloned() {
            found.extend(Unexplained::of(&query::commit(
                &mut reader,
                &Subject::Commit { sha, on_branch: true },
                self.now,
            )?));
        }
        Ok(found)
    }
}

/// The commits that may hide an earlier start of an open breakage, or its end; the newest first.
fn unfetched(health: &BranchHealth) -> Vec<Sha> {
    let commits = &health.facts.commits;
    let good = |start: &Start| match start {
        Start::After { last_good, .. } => commits.iter().position(|it| it.commit.sha == *last_good),
        Start::WithoutCommit(job) => commits.iter().position(|it| it.commit.sha == job.sha),
        Start::Unknown => None,
    };
    let oldest = health.open().map(|it| good(&it.start).unwrap_or(0)).min().unwrap_or(commits.len());
    let missing = commits[oldest..].iter().rev().filter(|it| it.coverage == CommitCoverage::NotFetched);
    missing.map(|it| it.commit.sha.clone()).collect()
}

/// No list shows a re-run of an older commit, and one of these would narrow a range or clear all its suspects.
fn worth_rechecking(health: &BranchHealth) -> Vec<Sha> {
    let mut commits = Vec::new();
    for breakage in health.open() {
        if let Start::After { last_good, .. } = &breakage.start {
            let ends = [last_good, &breakage.last_bad].into_iter();
            commits.extend(ends.chain(breakage.suspects.iter().map(|it| &it.commit.sha)).cloned());
        }
    }
    // A run that is going on comes first, since its result is awaited.
    let is_running = |sha: &Sha| {
        let commit = health.facts.commits.iter().find(|it| it.commit.sha == *sha);
        commit.is_some_and(|it| it.runs.iter().any(|run| run.conclusion.is_none()))
    };
    let mut seen = HashSet::new();
    commits.retain(|sha| seen.insert(sha.clone()));
    commits.sort_by_cached_key(|sha| !is_running(sha));
    commits.truncate(MAX_RECHECKED);
    commits
}

impl Collector {
    pub async fn branch_health(&self, branch: &str, depth: usize) -> Result<Option<BranchHealth>> {
        self.db_with(&branch.to_owned(), move |db, branch| db.branch_health(Stretch { branch, from: None, depth }))
            .await
    }

    async fn collect_commits(&self, commits: Vec<Sha>, freshness: Freshness) -> Result<()> {
        let fetch = async |sha: Sha| tolerate(&sha, self.collect_commit(&sha, freshness).await);
        let fetches: Vec<_> = commits.into_iter().map(fetch).collect();
        in_parallel(fetches, || self.width()).await.map(drop)
    }

    /// It makes no request while no breakage is open.
    pub async fn collect_breakages(&self, branch: &str) -> Result<()> {
        let Some(mut health) = self.branch_health(branch, 1).await?.filter(|it| it.open().next().is_some()) else {
            return Ok(());
        };
        let mut tried = HashSet::new();
        for most in WAVES {
            let wave: Vec<Sha> = unfetched(&health).into_iter().filter(|sha| !tried.contains(sha)).take(most).collect();
            if wave.is_empty() {
                break;
            }
            tried.extend(wave.clone());
            self.collect_commits(wave, Freshness::Stored).await?;
            health = self.branch_health(branch, 1).await?.unwrap_or(health);
        }
        self.collect_commits(worth_rechecking(&health), Freshness::Latest).await?;

        let mut seen = HashSet::new();
        let suspects = health.open().flat_map(|it| &it.suspects).map(|it| Commit::clone(&it.commit));
        let undescribed = suspects.filter(|it| it.files.is_none() && seen.insert(it.sha.clone())).take(MAX_DESCRIBED);
        let describe = async |commit: Commit| tolerate(commit.sha.clone(), self.describe_suspect(commit).await);
        let describes: Vec<_> = undescribed.map(describe).collect();
        in_parallel(describes, || self.width()).await.map(drop)
    }

    /// Its files, its pull request, which a rebase leaves out of the message, and how that pull request's CI went.
    async fn describe_suspect(&self, mut commit: Commit) -> Result<()> {
        let (files, pulls) =
            tokio::try_join!(self.api.commit_files(&commit.sha), self.api.pulls_with_commit(&commit.sha))?;
        let landed = pulls.into_iter().find(|info| info.merged && info.pull.target == commit.branch);
        if let Some(info) = landed {
            commit.pr = Some(info.pull.number);
            self.note_push(&info, &info.head, info.created_at).await?;
            self.collect_commit(&info.head, Freshness::Stored).await?;
        }
        commit.files = Some(files);
        self.db(move |db| db.store.commits().save(db.id, &db.repo.name, &commit)).await
    }

    /// For a command that may have no database: the newest commits, each workflow's newest result, the breakages, and
    /// enough of the past to tell a flake. Says whether that past is all that there is.
    pub async fn collect_branch(&self, branch: &str) -> Result<Reach> {
        let runs = self.read(Source::Runs, self.api.recent_runs(RunFilter::Branch(branch)));
        let ((), (), runs) = tokio::try_join!(self.list_branch(branch), self.poll_issues(), runs)?;
        let line = self
            .db_with(&branch.to_owned(), |db, branch| db.reader()?.branch_line(branch, None, branch::DEPTH))
            .await?;
        let (mut wanted, mut series) = (line[..line.len().min(NEWEST_COMMITS)].to_vec(), HashSet::new());
        for info in runs.unwrap_or_default().into_iter().filter(|it| it.is_of_this_repo() && !it.is_for_a_pull()) {
            let state = info.run.state();
            let is_result = matches!(state, State::Passed | State::Failed) && info.tests_its_commit();
            if is_result && series.insert((info.workflow_id, info.run.event.clone())) && state == State::Failed {
                wanted.extend(line.iter().find(|sha| **sha == info.run.sha).cloned());
            }
        }
        self.collect_commits(wanted, Freshness::Latest).await?;
        self.collect_breakages(branch).await?;

        let health = self.branch_health(branch, 1).await?;
        let began = health.iter().flat_map(BranchHealth::open).map(|it| it.first_bad.sha.clone()).collect();
        let unexplained = self.db(move |db| db.unexplained_on(&began)).await?;
        self.collect_witnesses(unexplained, None, WITNESS_REQUESTS).await
    }
}
