//! Judges what is on GitHub now. It writes nothing there.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::setup::Setup;
use super::target::Target;
use super::{checkout, output};
use crate::derive::scanner_hash;
use crate::github::{self, PullInfo, RunInfo};
use crate::model::{RepoName, Sha, Status};
use crate::query::{self, Judgement};
use crate::store::{Store, Subject, WriterLock};
use crate::sync::{
    self, Connection, Freshness, HistoryReach, SyncContext, Unexplained, is_out_of_quota, stops_everything, tolerate,
};

/// No more of the past is begun after this many requests in all, so that the answer comes within about 40 round
/// trips. A daemon's database has far more.
const REQUESTS: u64 = 200;

pub fn connect(setup: &Setup, repo: &RepoName) -> Result<(Connection, Option<WriterLock>)> {
    let credentials = setup.credentials()?;
    let (store, lock) = open_store(setup, repo)?;
    Ok((setup.connect_to(store, credentials)?, lock))
}

/// A database that is already here knows the history that the comment rests on. It is written to only if `--db` names
/// it and its lock is free. Otherwise what is fetched goes into a copy, which vanishes.
fn open_store(setup: &Setup, repo: &RepoName) -> Result<(Store, Option<WriterLock>)> {
    if setup.has_db_flag
        && let Some(lock) = WriterLock::try_take(setup.db())?
    {
        let store = Store::open(setup.db())?;
        // Scanning it again under other rules would only have the daemon scan it back.
        let scanner = scanner_hash(&setup.settings.for_repo(repo).scanner);
        let by_other_rules = store.repos().find(repo)?.map(|id| store.scans().any_by_other_scanner(id, scanner));
        if by_other_rules.transpose()? != Some(true) {
            return Ok((store, Some(lock)));
        }
    }
    Ok((setup.copy_of_store()?, None))
}

#[derive(Clone)]
enum Found {
    Pull(u32),
    Commit(Subject),
}

/// The failures for which the past has been read, and how far. Asking again for these reads no more of it.
#[derive(Default)]
pub struct Searched(BTreeSet<Unexplained>, Option<HistoryReach>);

/// The reach is partial only where more of the past might change the verdict.
pub async fn judge(c: &SyncContext, target: &Target, searched: &mut Searched) -> Result<(Judgement, HistoryReach)> {
    // What nearly every verdict needs is asked for at once, to save round trips.
    let commits = async { tolerate("commits", sync::list_branch(c, &c.repo.default_branch).await) };
    let workflows = async { Ok(sync::list_workflows(c).await.ok()) };
    let (found, (), _, _) = tokio::try_join!(collect_target(c, target), sync::poll_issues(c), commits, workflows)?;
    let judge = || {
        let found = found.clone();
        c.query(move |db| match &found {
            Found::Pull(pr) => db.judge(*pr)?.context("the pull request has no head"),
            Found::Commit(subject) => query::commit(&mut db.reader()?, subject, db.now),
        })
    };
    let judgement = judge().await?;
    let unexplained: BTreeSet<_> =
        [&judgement].into_iter().chain(judgement.queue.as_deref()).flat_map(Unexplained::of).collect();
    let with_reach = |judgement: Judgement, reach: Option<HistoryReach>| {
        let is_open = matches!(judgement.verdict.status, Status::Real | Status::Undecided);
        Ok((judgement, reach.filter(|_| is_open).unwrap_or(HistoryReach::Whole)))
    };
    if unexplained.is_subset(&searched.0) {
        return with_reach(judgement, searched.1);
    }
    searched.0.extend(unexplained.iter().cloned());
    let bar = output::progress_bar("Reading history");
    let own = judgement.facts.change.as_ref().map(|change| &change.pull);
    let show_progress = async {
        loop {
            output::advance(&bar, c.requests().min(REQUESTS) as usize, REQUESTS as usize);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let reach = tokio::select! {
        reach = sync::collect_witnesses(c, unexplained, own, REQUESTS.saturating_sub(c.requests())) => reach,
        never = show_progress => never,
    };
    bar.finish_and_clear();
    let reach = match reach {
        Err(error) if stops_everything(&error) && !is_out_of_quota(&error) => return Err(error),
        reach => reach.unwrap_or(HistoryReach::Partial),
    };
    searched.1 = Some(reach);
    let judgement = judge().await?;
    with_reach(if sync::fetch_late_outlines(c, &judgement).await { judge().await? } else { judgement }, searched.1)
}

async fn collect_target(c: &SyncContext, target: &Target) -> Result<Found> {
    match target {
        Target::Checkout => collect_pull(c, &pull_of_checkout(c).await?).await,
        Target::Pull(_, number) => match c.api.pull(*number).await {
            Err(github::Error::NotFound(_)) => bail!("{} has no pull request {number}", c.repo.name),
            info => collect_pull(c, &info?).await,
        },
        Target::Run(_, run) => collect_subject(c, c.api.run(*run).await?).await,
        Target::Job(_, job) => collect_subject(c, c.api.run(c.api.run_of_job(*job).await?).await?).await,
    }
}

async fn collect_pull(c: &SyncContext, info: &PullInfo) -> Result<Found> {
    match info.pull.closed_at {
        Some(_) => sync::note_push(c, info, &info.head, info.created_at).await?,
        None => sync::note_pull(c, info).await?,
    }
    sync::collect_pull(c, info.pull.number).await?;
    Ok(Found::Pull(info.pull.number))
}

pub async fn pull_of_checkout(c: &SyncContext) -> Result<PullInfo> {
    let branch = checkout::branch();
    let mut found = Vec::new();
    if let Some(branch) = &branch {
        let own = c.repo.name.as_str().split('/').take(1);
        for owner in
            branch.owners.iter().map(String::as_str).chain(own.filter(|own| !branch.owners.iter().any(|it| it == own)))
        {
            found.extend(c.api.pulls_from(owner, &branch.name).await?);
        }
    }
    if let Some(head) = checkout::head().filter(|_| found.is_empty()) {
        found = c.api.pulls_with_commit(&head).await.unwrap_or_default();
        found.retain(|info| info.head == head);
    }
    let name = branch.map_or("this commit".to_owned(), |branch| format!("the branch {}", branch.name));
    let open_first = found.into_iter().min_by_key(|info| info.pull.closed_at.is_some());
    open_first.with_context(|| format!("{} has no pull request for {name}", c.repo.name))
}

/// Collects the commit that a run tested, which need not be any pull request's newest head.
async fn collect_subject(c: &SyncContext, info: RunInfo) -> Result<Found> {
    let sha: &Sha = &info.run.sha;
    let (owner, branch) = (info.owner.as_deref().unwrap_or_default(), info.branch.as_deref().unwrap_or_default());
    if let Some((pr, _)) = info.queue_entry() {
        c.db_with(&info, sync::note_run).await?;
        return collect_pull(c, &c.api.pull(pr).await?).await;
    }
    let may_be_a_pull = info.is_for_a_pull() || branch != c.repo.default_branch;
    let pulls = if may_be_a_pull { c.api.pulls_from(owner, branch).await? } else { Vec::new() };
    if let Some(pull) = pulls.iter().find(|pull| pull.head == *sha) {
        return collect_pull(c, pull).await;
    }
    if let Some(pull) = pulls.iter().find(|pull| pull.created_at <= info.updated_at) {
        let pr = pull.pull.number;
        sync::note_push(c, pull, sha, info.run.at).await?;
        sync::collect_commit(c, sha, Freshness::Stored).await?;
        let head = c
            .db_with(sha, move |db, sha| db.store.pulls().head(db.id, pr, sha))
            .await?
            .context("the push was not recorded")?;
        collect_base(c, &pull.pull.target, head.base.as_ref()).await?;
        return Ok(Found::Commit(Subject::Head(head)));
    }
    sync::list_from(c, branch, sha).await?;
    // By itself too, since a branch commit is not fetched with every run that names it.
    sync::collect_run(c, info.clone()).await?;
    sync::collect_commit(c, sha, Freshness::Latest).await?;
    let commit = c.db_with(sha, |db, sha| db.store.commits().get(db.id, sha, None)).await?;
    collect_base(c, branch, commit.and_then(|commit| commit.parent).as_ref()).await?;
    Ok(Found::Commit(Subject::Commit { sha: sha.clone(), on_branch: true }))
}

async fn collect_base(c: &SyncContext, branch: &str, base: Option<&Sha>) -> Result<()> {
    let Some(base) = base else { return Ok(()) };
    sync::list_from(c, branch, base).await?;
    sync::collect_commit(c, base, Freshness::Stored).await
}
