//! Fetches the part of the past that bears on a failure, ahead of the rest: the failing workflow's latest runs on other
//! pull requests and on the branch. It serves until the history has been filled in, and where there is no database.
//!
//! Each list is fetched from its newest run back, passes and failures alike. Failures alone would be cheaper, but they
//! would look like a breakage with no pass between.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::coverage::{HistoryReach, all_of, stored_coverage};
use crate::github::{Need, PullInfo, RunFilter, RunInfo};
use crate::model::{Pull, Sha, Source, Time};
use crate::sync::commit::collect::{collect_commit, collect_run};
use crate::sync::commit::runs::list_workflows;
use crate::sync::concurrency::{in_parallel, lock};
use crate::sync::context::SyncContext;
use crate::sync::errors::tolerate;
use crate::sync::freshness::{self, Freshness};
use crate::sync::lists::branches::list_branch_back;
use crate::sync::pull::baseline::Unexplained;
use crate::sync::pull::pushes::{note_push, note_push_of};

/// This many runs of any kind are as urgent as the branch's own, since other authors' results are among them.
const PEER_RUNS: usize = 40;
/// For a job of another CI system, which no list of runs shows: the newest branch commits and pull requests.
const OTHER_CI_COMMITS: usize = 40;
const OWN_RUNS: usize = 10;
const COMMIT_PAGES: usize = 3;

enum Candidate {
    Run(RunInfo),
    Commit(Sha),
    Pull(Box<PullInfo>),
}

/// Starts nothing once it has made `budget` requests, or has used the spare quota. The earlier pushes
/// to `own` come first.
pub async fn collect_witnesses(
    c: &SyncContext,
    failures: BTreeSet<Unexplained>,
    own: Option<&Pull>,
    budget: u64,
) -> Result<HistoryReach> {
    let (since, limit) = (c.now() - c.config().poll.history, c.requests() + budget);
    if failures.is_empty() || c.db(move |db| Ok(stored_coverage(db)?.from <= since)).await? || since == c.now() {
        return Ok(HistoryReach::Whole);
    }
    let may_go_on = || c.requests() < limit && c.api.can_afford(Need::Spare);
    if !may_go_on() {
        return Ok(HistoryReach::Partial);
    }
    let workflows = list_workflows(c).await?;
    let id_of = |name: String| workflows.iter().find(|it| it.name == name).map(|it| it.id);
    let mut subjects: Vec<_> = failures.into_iter().map(|it| (it.branch, it.workflow.and_then(id_of))).collect();
    subjects.retain(|subject| lock(&c.pass.witnesses).insert(subject.clone()));
    let lists: Vec<_> = subjects.iter().map(|(branch, id)| list_witnesses(c, branch, *id, since)).collect();
    let (lists, mut own_runs) = tokio::try_join!(in_parallel(lists, || c.width()), runs_from_branch_of(c, own))?;
    own_runs.retain(|info| subjects.iter().any(|(_, id)| *id == Some(info.workflow_id)));
    let own_runs = own_runs.into_iter().take(OWN_RUNS).map(|info| (0, Candidate::Run(info)));
    let mut ranked: Vec<(usize, Candidate)> = own_runs.chain(lists.into_iter().flatten()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut runs = HashSet::new();
    ranked.retain(|(_, witness)| !matches!(witness, Candidate::Run(info) if !runs.insert(info.run.id)));

    let fetch = async |witness| match may_go_on() {
        true => tolerate("history", fetch_witness(c, witness).await).map(|_| HistoryReach::Whole),
        false => Ok(HistoryReach::Partial),
    };
    let fetches: Vec<_> = ranked.into_iter().map(|(_, witness)| fetch(witness)).collect();
    // Half again as many as there are slots, since each spends some of its time in the store.
    let reached = in_parallel(fetches, || c.width() * 3 / 2).await?;
    Ok(all_of(&reached))
}

async fn runs_from_branch_of(c: &SyncContext, pull: Option<&Pull>) -> Result<Vec<RunInfo>> {
    let Some((pull, branch)) = pull.and_then(|pull| Some((pull, pull.branch.as_deref()?))) else {
        return Ok(Vec::new());
    };
    let mut runs = c.read(Source::Runs, c.api.recent_runs(RunFilter::Branch(branch))).await?.unwrap_or_default();
    // Many forks have a branch of one name.
    runs.retain(|info| info.is_for_a_pull() && info.fork == pull.fork && (!info.fork || info.owner == pull.author));
    Ok(runs)
}

/// Each with its rank: lower ones are fetched first.
async fn list_witnesses(
    c: &SyncContext,
    branch: &str,
    workflow: Option<i64>,
    since: Time,
) -> Result<Vec<(usize, Candidate)>> {
    let Some(workflow) = workflow else { return list_commits_and_pulls(c, branch, since).await };
    let lists = async {
        let pushes = c.api.recent_runs(RunFilter::Pushes { workflow, branch });
        tokio::try_join!(pushes, c.api.recent_runs(RunFilter::Workflow(workflow)))
    };
    let Ok((mut pushes, mut any)) = c.read(Source::Runs, lists).await? else { return Ok(Vec::new()) };
    for runs in [&mut pushes, &mut any] {
        runs.retain(|info| info.run.at >= since && info.is_of_this_repo() && info.tests_its_commit());
    }
    if let Some(oldest) = pushes.last()
        && !c.db_with(&oldest.run.sha, |db, sha| db.is_on_a_branch(sha)).await?
    {
        list_branch_back(c, branch, oldest.run.at, COMMIT_PAGES).await?;
    }
    let after_the_branch = pushes.len();
    let any =
        any.into_iter().enumerate().map(|(at, info)| (at + if at < PEER_RUNS { 0 } else { after_the_branch }, info));
    Ok(pushes.into_iter().enumerate().chain(any).map(|(rank, info)| (rank, Candidate::Run(info))).collect())
}

async fn list_commits_and_pulls(c: &SyncContext, branch: &str, since: Time) -> Result<Vec<(usize, Candidate)>> {
    let name = branch.to_owned();
    let commits = c.db(move |db| freshness::unfinished_commits(db, &name, since)).await?;
    let pulls = c.pass.recent_pulls.get((), async { Ok(c.api.recent_pulls().await?.into()) }).await?;
    let pulls = pulls.iter().filter(|it| it.pull.target == branch && it.updated_at >= since);
    let pulls = pulls.take(OTHER_CI_COMMITS).map(|info| Candidate::Pull(Box::new(info.clone())));
    let commits = commits.into_iter().take(OTHER_CI_COMMITS).map(|(sha, _)| Candidate::Commit(sha));
    Ok(commits.enumerate().chain(pulls.enumerate()).collect())
}

async fn fetch_witness(c: &SyncContext, witness: Candidate) -> Result<()> {
    match witness {
        Candidate::Commit(sha) => collect_commit(c, &sha, Freshness::Stored).await,
        Candidate::Pull(info) => {
            note_push(c, &info, &info.head, info.updated_at).await?;
            collect_commit(c, &info.head, Freshness::Stored).await
        }
        Candidate::Run(info) => {
            // One that is still running has been fetched with its commit, if it matters.
            let is_fetched = c.fetched.contains(&info.run.sha) && !info.is_repeating();
            if is_fetched || c.db_with(&info, freshness::has_run).await? {
                return Ok(());
            }
            let is_placed = match info.is_for_a_pull() {
                true => note_push_of(c, &info, info.run.at).await?.is_some(),
                false => c.db_with(&info.run.sha, |db, sha| db.is_on_a_branch(sha)).await?,
            };
            if is_placed { collect_run(c, info).await } else { Ok(()) }
        }
    }
}
