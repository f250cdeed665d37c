//! `triager classify` for what is on GitHub now. It writes nothing there.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::setup::{Setup, runtime};
use super::target::{Place, Target, host_of};
use super::{checkout, output};
use crate::bot::collect::{Collector, Freshness, Reach, Unexplained, is_out_of_quota, stops_everything, tolerate};
use crate::derive::scanner_hash;
use crate::github::{self, PullInfo, RunInfo};
use crate::model::{Sha, Status};
use crate::query::{self, Judgement};
use crate::store::{Store, Subject, WriterLock};

/// No more of the past is begun after this many requests in all, so that the answer comes within about 40 round
/// trips. A daemon's database has far more.
const REQUESTS: u64 = 200;

pub fn classify(setup: &Setup, target: &Target) -> Result<u8> {
    let (repo, host) = match target {
        Target::Pull(Some(place), _) | Target::Run(place, _) | Target::Job(place, _) => {
            let Place { repo, host } = place;
            (repo.clone(), host.as_deref())
        }
        _ => match &setup.settings.config.repos[..] {
            [only] => (only.clone(), None),
            _ => (
                checkout::repo()
                    .context("this is not a checkout of a GitHub repository; name a log, or OWNER/REPO#N")?,
                None,
            ),
        },
    };
    let credentials = setup.credentials()?;
    let (store, _lock) = open_store(setup)?;
    let connection = setup.connect_to(store, credentials)?;
    let judgement = runtime()?.block_on(async {
        let c = setup.collector(&connection, &repo).await?;
        let site = host_of(&Url::parse(&c.repo.url(format_args!("")))?);
        ensure!(
            host.is_none_or(|host| host == site),
            "that URL is on {}, but the API at {} serves {repo} on {site}; pass the right --api-url",
            host.unwrap_or_default(),
            c.config().github.api_url.as_str()
        );
        Box::pin(judge_target(&c, target)).await
    })?;
    output::print_judgement(&judgement, &setup.settings.config, setup.format)?;
    Ok(output::exit_code(judgement.verdict.status))
}

/// A database that is already here knows the history that the comment rests on. It is written to only if `--db` names
/// it and its lock is free. Otherwise what is fetched goes into a copy, which vanishes.
fn open_store(setup: &Setup) -> Result<(Store, Option<WriterLock>)> {
    if setup.has_db_flag
        && let Some(lock) = WriterLock::try_take(setup.db())?
    {
        let store = Store::open(setup.db())?;
        // Scanning it again under other rules would only have the daemon scan it back.
        if !store.scans().any_by_other_scanner(scanner_hash(&setup.settings.scanner))? {
            return Ok((store, Some(lock)));
        }
    }
    let store =
        if setup.db().is_file() { Store::open_read_only(setup.db())?.scratch_copy()? } else { Store::scratch()? };
    Ok((store, None))
}

#[derive(Clone)]
enum Found {
    Pull(u32),
    Commit(Subject),
}

async fn judge_target(c: &Collector, target: &Target) -> Result<Judgement> {
    // What nearly every verdict needs is asked for at once, to save round trips.
    let commits = async { tolerate("commits", c.list_branch(&c.repo.default_branch).await) };
    let workflows = async { Ok(c.workflows().await.ok()) };
    let (found, (), _, _) = tokio::try_join!(collect_target(c, target), c.poll_issues(), commits, workflows)?;
    let judge = || {
        c.db_with(&found, |db, found| match found {
            Found::Pull(pr) => db.judge(*pr)?.context("the pull request has no head"),
            Found::Commit(subject) => query::commit(&mut db.reader()?, subject, db.now),
        })
    };
    let judgement = judge().await?;
    let unexplained: BTreeSet<_> =
        [&judgement].into_iter().chain(judgement.queue.as_deref()).flat_map(Unexplained::of).collect();
    if unexplained.is_empty() {
        return Ok(judgement);
    }
    let bar = output::progress_bar("Reading history");
    let own = judgement.facts.change.as_ref().map(|change| &change.pull);
    let show_progress = async {
        loop {
            output::advance(&bar, c.requests().min(REQUESTS) as usize, REQUESTS as usize);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let reach = tokio::select! {
        reach = c.collect_witnesses(unexplained, own, REQUESTS.saturating_sub(c.requests())) => reach,
        never = show_progress => never,
    };
    bar.finish_and_clear();
    let reach = match reach {
        Err(error) if stops_everything(&error) && !is_out_of_quota(&error) => return Err(error),
        reach => reach.unwrap_or(Reach::Partial),
    };
    let judgement = judge().await?;
    if reach == Reach::Partial && matches!(judgement.verdict.status, Status::Real | Status::Undecided) {
        output::remark("Only recent history was read, so a flake may show as real. With --db, each run reads more.");
    }
    Ok(judgement)
}

async fn collect_target(c: &Collector, target: &Target) -> Result<Found> {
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

async fn collect_pull(c: &Collector, info: &PullInfo) -> Result<Found> {
    match info.pull.closed_at {
        Some(_) => c.note_push(info, &info.head, info.created_at).await?,
        None => c.note_pull(info).await?,
    }
    c.collect_pull(info.pull.number).await?;
    Ok(Found::Pull(info.pull.number))
}

async fn pull_of_checkout(c: &Collector) -> Result<PullInfo> {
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
async fn collect_subject(c: &Collector, info: RunInfo) -> Result<Found> {
    let sha: &Sha = &info.run.sha;
    let (owner, branch) = (info.owner.as_deref().unwrap_or_default(), info.branch.as_deref().unwrap_or_default());
    if let Some((pr, _)) = info.queue_entry() {
        c.db_with(&info, |db, info| db.note_run(info)).await?;
        return collect_pull(c, &c.api.pull(pr).await?).await;
    }
    let may_be_a_pull = info.is_for_a_pull() || branch != c.repo.default_branch;
    let pulls = if may_be_a_pull { c.api.pulls_from(owner, branch).await? } else { Vec::new() };
    if let Some(pull) = pulls.iter().find(|pull| pull.head == *sha) {
        return collect_pull(c, pull).await;
    }
    if let Some(pull) = pulls.iter().find(|pull| pull.created_at <= info.updated_at) {
        let pr = pull.pull.number;
        c.note_push(pull, sha, info.run.at).await?;
        c.collect_commit(sha, Freshness::Stored).await?;
        let head = c
            .db_with(sha, move |db, sha| db.store.pulls().head(db.id, pr, sha))
            .await?
            .context("the push was not recorded")?;
        collect_base(c, &pull.pull.target, head.base.as_ref()).await?;
        return Ok(Found::Commit(Subject::Head(head)));
    }
    c.list_from(branch, sha).await?;
    // By itself too, since a branch commit is not fetched with every run that names it.
    c.collect_run(info.clone()).await?;
    c.collect_commit(sha, Freshness::Latest).await?;
    let commit = c.db_with(sha, |db, sha| db.store.commits().get(db.id, sha, None)).await?;
    collect_base(c, branch, commit.and_then(|commit| commit.parent).as_ref()).await?;
    Ok(Found::Commit(Subject::Commit { sha: sha.clone(), on_branch: true }))
}

async fn collect_base(c: &Collector, branch: &str, base: Option<&Sha>) -> Result<()> {
    let Some(base) = base else { return Ok(()) };
    c.list_from(branch, base).await?;
    c.collect_commit(base, Freshness::Stored).await
}
