//! `triager classify` for what is on GitHub now. It writes nothing there.

use std::path::Path;

use anyhow::{Context, Result, bail};
use url::Url;

use super::classify::exit_code;
use super::setup::{Setup, runtime};
use super::{checkout, output};
use crate::bot::collect::{Collector, Connection, Freshness, is_out_of_quota};
use crate::derive::scanner_hash;
use crate::github::{self, Need, PullInfo};
use crate::model::{Head, JobId, RepoName, Sha, Status};
use crate::query::{self, Judgement};
use crate::store::{Store, Subject};

/// History fetched in the hope of explaining a failure. A daemon's database has far more.
const HISTORY_REQUESTS: u64 = 250;

#[derive(Debug, PartialEq)]
pub enum Target {
    Checkout,
    Pull(Option<RepoName>, u32),
    Run(RepoName, i64),
    Job(RepoName, JobId),
}

impl Target {
    /// Nothing for a log. A file of that name wins.
    pub fn read(input: &Path) -> Option<Self> {
        let text =
            input.to_str().filter(|text| text.ends_with(|c: char| c.is_ascii_digit()) || text.contains("://"))?;
        if input.exists() {
            return None;
        }
        let Some(url) = Url::parse(text).ok().filter(|url| url.has_host()) else {
            let (repo, number) = text.rsplit_once('#').unwrap_or(("", text));
            return Some(Self::Pull(
                if repo.is_empty() { None } else { Some(repo.parse().ok()?) },
                number.parse().ok()?,
            ));
        };
        let path: Vec<&str> = url.path_segments()?.collect();
        let repo = path.get(..2)?.join("/").parse().ok()?;
        match path[2..] {
            ["pull", number, ..] => Some(Self::Pull(Some(repo), number.parse().ok()?)),
            ["actions", "runs", _, "job", job, ..] | ["runs", job, ..] => {
                Some(Self::Job(repo, JobId(job.parse().ok()?)))
            }
            ["actions", "runs", run, ..] => Some(Self::Run(repo, run.parse().ok()?)),
            _ => None,
        }
    }
}

pub fn classify(setup: &Setup, target: &Target) -> Result<u8> {
    let repo = match target {
        Target::Pull(Some(repo), _) | Target::Run(repo, _) | Target::Job(repo, _) => repo.clone(),
        _ => match &setup.settings.config.repos[..] {
            [only] => only.clone(),
            _ => checkout::repo()
                .context("this is not a checkout of a GitHub repository; name a log, or OWNER/REPO#N")?,
        },
    };
    let credentials = setup.credentials()?;
    // A database that is already here knows the history and the corrections that the comment rests on.
    let mut store =
        if setup.has_db_flag || setup.db().is_file() { Store::open(setup.db())? } else { Store::scratch()? };
    // Scanning a daemon's logs again under other rules would pull its facts from under it.
    if store.scans().any_by_other_scanner(scanner_hash(&setup.settings.scanner))? {
        store = setup.read_store()?;
    }
    let connection = Connection::new(store, setup.settings.clone(), credentials, setup.clock.clone())?;
    let judgement =
        runtime()?.block_on(async { judge_target(&Collector::open(&connection, &repo).await?, target).await })?;
    output::print_judgement(&judgement, &setup.settings.config, setup.format)?;
    Ok(exit_code(judgement.verdict.status))
}

enum Found {
    Pull(u32),
    Commit(Subject),
}

async fn judge_target(c: &Collector<'_>, target: &Target) -> Result<Judgement> {
    let found = match target {
        Target::Checkout => noted(c, &pull_of_checkout(c).await?).await?,
        Target::Pull(_, number) => match c.api.pull(*number).await {
            Err(github::Error::NotFound(_)) => bail!("{} has no pull request {number}", c.repo.name),
            info => noted(c, &info?).await?,
        },
        Target::Run(_, run) => subject_of_run(c, *run).await?,
        Target::Job(_, job) => subject_of_run(c, c.api.run_of_job(*job).await?).await?,
    };
    c.poll_issues().await?;
    let judge = || match &found {
        Found::Pull(pr) => {
            query::pull(&mut c.reader()?, *pr, c.moment_for(*pr)?)?.context("the pull request has no head")
        }
        Found::Commit(subject) => query::commit(&mut c.reader()?, subject, c.now()),
    };
    let judgement = judge()?;
    if !matches!(judgement.verdict.status, Status::Real | Status::Undecided) {
        return Ok(judgement);
    }
    let (bar, first) = (output::progress_bar("Reading history"), c.api.counters().requests);
    let go_on = |_| {
        let spent = c.api.counters().requests - first;
        output::advance(&bar, spent as usize, HISTORY_REQUESTS as usize);
        spent < HISTORY_REQUESTS && c.api.can_afford(Need::Spare)
    };
    let filled = c.fill_history(c.now() - c.config.poll.history, &go_on).await;
    bar.finish_and_clear();
    match filled {
        Ok(true) => {}
        Err(error) if !is_out_of_quota(&error) && crate::bot::collect::stops_everything(&error) => return Err(error),
        _ => {
            output::remark("Only recent history was read, so a flake may show as real. With --db, each run reads more.")
        }
    }
    judge()
}

async fn noted(c: &Collector<'_>, info: &PullInfo) -> Result<Found> {
    c.note_pull(info)?;
    if info.pull.closed_at.is_some() {
        c.collect_past_head(info, &info.head, info.created_at).await?;
    }
    c.collect_pull(info.pull.number).await?;
    Ok(Found::Pull(info.pull.number))
}

async fn pull_of_checkout(c: &Collector<'_>) -> Result<PullInfo> {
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

/// The commit that a run tested, which need not be any pull request's newest head.
async fn subject_of_run(c: &Collector<'_>, run: i64) -> Result<Found> {
    let info = c.api.run(run).await?;
    let sha: &Sha = &info.run.sha;
    let (owner, branch) = (info.owner.as_deref().unwrap_or_default(), info.branch.as_deref().unwrap_or_default());
    if let Some((pr, _)) = info.queue_entry() {
        c.note_run(&info)?;
        return noted(c, &c.api.pull(pr).await?).await;
    }
    let pulls = if info.is_for_a_pull() || branch != c.repo.default_branch {
        c.api.pulls_from(owner, branch).await?
    } else {
        Vec::new()
    };
    if let Some(pull) = pulls.iter().find(|pull| pull.head == *sha) {
        return noted(c, pull).await;
    }
    if let Some(pull) = pulls.iter().find(|pull| pull.created_at <= info.updated_at) {
        c.note_pull(pull)?;
        let head: Head = c.collect_past_head(pull, sha, info.run.at).await?;
        collect_base(c, &pull.pull.target, head.base.as_ref()).await?;
        return Ok(Found::Commit(Subject::Head(head)));
    }
    c.list_from(branch, sha).await?;
    c.collect_commit(sha, Freshness::Latest).await?;
    collect_base(c, branch, c.store.commits().get(c.id, sha, None)?.and_then(|commit| commit.parent).as_ref()).await?;
    Ok(Found::Commit(Subject::Commit { sha: sha.clone(), on_branch: true }))
}

async fn collect_base(c: &Collector<'_>, branch: &str, base: Option<&Sha>) -> Result<()> {
    let Some(base) = base else { return Ok(()) };
    c.list_from(branch, base).await?;
    c.collect_commit(base, Freshness::Stored).await.map(drop)
}
