//! Fetches the part of the past that bears on a failure, ahead of the rest: the failing workflow's latest runs on other
//! pull requests and on the branch. It serves until the history has been filled in, and where there is no database.
//!
//! Each list is fetched from its newest run back, passes and failures alike. Failures alone would be cheaper, but they
//! would look like a breakage with no pass between.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::collector::{Collector, tolerate};
use super::commit::Freshness;
use crate::github::{Need, PullInfo, RunFilter, RunInfo};
use crate::model::{Class, Pull, Sha, Source, Time};
use crate::query::Judgement;
use crate::sync::concurrency::{in_parallel, lock};

/// This many runs of any kind are as urgent as the branch's own, since other authors' results are among them.
const PEER_RUNS: usize = 40;
/// For a job of another CI system, which no list of runs shows: the newest branch commits and pull requests.
const OTHER_CI_COMMITS: usize = 40;
const OWN_RUNS: usize = 10;
const COMMIT_PAGES: usize = 3;

/// A failure that the base does not account for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unexplained {
    branch: String,
    /// Nothing for another CI system.
    workflow: Option<String>,
}

impl Unexplained {
    pub fn of(judgement: &Judgement) -> BTreeSet<Self> {
        let is_open = |class| !matches!(class, Some(Class::BrokenBase | Class::Waived | Class::Infra));
        let failed = judgement.verdict.failed().filter(|it| is_open(it.class) && it.caused_by.is_empty());
        let workflows = failed.map(|it| it.job.key.source.is_actions().then(|| it.job.key.workflow.clone()));
        workflows.map(|workflow| Self { branch: judgement.facts.branch.clone(), workflow }).collect()
    }
}

enum Witness {
    Run(RunInfo),
    Commit(Sha),
    Pull(Box<PullInfo>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// All that the lists showed has been fetched.
    Whole,
    /// The budget or the quota ran out first.
    Partial,
}

impl Collector {
    /// Starts nothing once it has made `budget` requests, or has used the spare quota. The earlier pushes
    /// to `own` come first.
    pub async fn collect_witnesses(
        &self,
        failures: BTreeSet<Unexplained>,
        own: Option<&Pull>,
        budget: u64,
    ) -> Result<Reach> {
        let (since, limit) = (self.now() - self.config().poll.history, self.requests() + budget);
        if failures.is_empty() || self.db(move |db| Ok(db.coverage()?.from <= since)).await? || since == self.now() {
            return Ok(Reach::Whole);
        }
        let may_go_on = || self.requests() < limit && self.api.can_afford(Need::Spare);
        if !may_go_on() {
            return Ok(Reach::Partial);
        }
        let workflows = self.workflows().await?;
        let id_of = |name: String| workflows.iter().find(|it| it.name == name).map(|it| it.id);
        let mut subjects: Vec<_> = failures.into_iter().map(|it| (it.branch, it.workflow.and_then(id_of))).collect();
        subjects.retain(|subject| lock(&self.fetched.witnesses).insert(subject.clone()));
        let lists: Vec<_> = subjects.iter().map(|(branch, id)| self.list_witnesses(branch, *id, since)).collect();
        let (lists, mut own_runs) =
            tokio::try_join!(in_parallel(lists, || self.width()), self.runs_from_branch_of(own))?;
        own_runs.retain(|info| subjects.iter().any(|(_, id)| *id == Some(info.workflow_id)));
        let own_runs = own_runs.into_iter().take(OWN_RUNS).map(|info| (0, Witness::Run(info)));
        let mut ranked: Vec<(usize, Witness)> = own_runs.chain(lists.into_iter().flatten()).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut runs = HashSet::new();
        ranked.retain(|(_, witness)| !matches!(witness, Witness::Run(info) if !runs.insert(info.run.id)));

        let fetch = async |witness| match may_go_on() {
            true => tolerate("history", self.fetch_witness(witness).await).map(|_| Reach::Whole),
            false => Ok(Reach::Partial),
        };
        let fetches: Vec<_> = ranked.into_iter().map(|(_, witness)| fetch(witness)).collect();
        // Half again as many as there are slots, since each spends some of its time in the store.
        let reached = in_parallel(fetches, || self.width() * 3 / 2).await?;
        Ok(if reached.contains(&Reach::Partial) { Reach::Partial } else { Reach::Whole })
    }

    async fn runs_from_branch_of(&self, pull: Option<&Pull>) -> Result<Vec<RunInfo>> {
        let Some((pull, branch)) = pull.and_then(|pull| Some((pull, pull.branch.as_deref()?))) else {
            return Ok(Vec::new());
        };
        let mut runs =
            self.read(Source::Runs, self.api.recent_runs(RunFilter::Branch(branch))).await?.unwrap_or_default();
        // Many forks have a branch of one name.
        runs.retain(|info| info.is_for_a_pull() && info.fork == pull.fork && (!info.fork || info.owner == pull.author));
        Ok(runs)
    }

    /// Each with its rank: lower ones are fetched first.
    async fn list_witnesses(&self, branch: &str, workflow: Option<i64>, since: Time) -> Result<Vec<(usize, Witness)>> {
        let Some(workflow) = workflow else { return self.list_commits_and_pulls(branch, since).await };
        let lists = async {
            let pushes = self.api.recent_runs(RunFilter::Pushes { workflow, branch });
            tokio::try_join!(pushes, self.api.recent_runs(RunFilter::Workflow(workflow)))
        };
        let Ok((mut pushes, mut any)) = self.read(Source::Runs, lists).await? else { return Ok(Vec::new()) };
        for runs in [&mut pushes, &mut any] {
            runs.retain(|info| info.run.at >= since && info.is_of_this_repo() && info.tests_its_commit());
        }
        if let Some(oldest) = pushes.last()
            && !self.db_with(&oldest.run.sha, |db, sha| db.is_on_a_branch(sha)).await?
        {
            self.list_branch_back(branch, oldest.run.at, COMMIT_PAGES).await?;
        }
        let after_the_branch = pushes.len();
        let any = any
            .into_iter()
            .enumerate()
            .map(|(at, info)| (at + if at < PEER_RUNS { 0 } else { after_the_branch }, info));
        Ok(pushes.into_iter().enumerate().chain(any).map(|(rank, info)| (rank, Witness::Run(info))).collect())
    }

    async fn list_commits_and_pulls(&self, branch: &str, since: Time) -> Result<Vec<(usize, Witness)>> {
        let name = branch.to_owned();
        let commits = self.db(move |db| db.store.fetches().unfinished_commits(db.id, &name, since)).await?;
        let pulls = self.fetched.recent_pulls.get((), async { Ok(self.api.recent_pulls().await?.into()) }).await?;
        let pulls = pulls.iter().filter(|it| it.pull.target == branch && it.updated_at >= since);
        let pulls = pulls.take(OTHER_CI_COMMITS).map(|info| Witness::Pull(Box::new(info.clone())));
        let commits = commits.into_iter().take(OTHER_CI_COMMITS).map(|(sha, _)| Witness::Commit(sha));
        Ok(commits.enumerate().chain(pulls.enumerate()).collect())
    }

    async fn fetch_witness(&self, witness: Witness) -> Result<()> {
        match witness {
            Witness::Commit(sha) => self.collect_commit(&sha, Freshness::Stored).await,
            Witness::Pull(info) => {
                self.note_push(&info, &info.head, info.updated_at).await?;
                self.collect_commit(&info.head, Freshness::Stored).await
            }
            Witness::Run(info) => {
                // One that is still running has been fetched with its commit, if it matters.
                let is_fetched = lock(&self.fetched.commits).contains(&info.run.sha) && !info.is_repeating();
                if is_fetched || self.db_with(&info, |db, info| db.has_run(info)).await? {
                    return Ok(());
                }
                let is_placed = match info.is_for_a_pull() {
                    true => self.note_push_of(&info, info.run.at).await?.is_some(),
                    false => self.db_with(&info.run.sha, |db, sha| db.is_on_a_branch(sha)).await?,
                };
                if is_placed { self.collect_run(info).await } else { Ok(()) }
            }
        }
    }
}
