//! Takes stored commands as far as they go. Those of one pull request go in order, and wait for no other's.

use std::collections::BTreeSet;

use anyhow::Result;

use super::invocation::{Invocation, Stage};
use super::{intake, merge, quarantine, rebase, retry, revert};
use crate::bot::worker::Worker;
use crate::model::{ActionKind, Class, Span};
use crate::report::{RefusedName, Reply};
use crate::sync::commands::Command;
use crate::sync::concurrency::in_parallel;
use crate::sync::{self, Named, SyncContext, failed_job_called, tolerate};

const REFRESH_GAP: Span = Span::MINUTE.times(2);

/// Whether to look for new commands first.
#[derive(Clone, Copy, PartialEq)]
pub enum Comments {
    Read,
    Skip,
}

/// Returns the pull requests whose comments must be brought up to date.
pub async fn run(worker: &Worker, c: &SyncContext, comments: Comments) -> Result<Vec<u32>> {
    let (mut touched, mut acknowledged) = (BTreeSet::new(), BTreeSet::new());
    if comments == Comments::Read {
        let _only_one = worker.intake_lock.lock().await;
        touched.extend(tolerate("commands", intake::read_comments(c).await)?.unwrap_or_default());
        for mut invocation in open(c).await? {
            if c.config().post && invocation.is_immediate() {
                acknowledged.insert(invocation.pr);
                carry_out(c, &mut invocation, Invocation::is_immediate).await?;
            }
        }
    }
    let waiting = open(c).await?;
    if !c.config().post {
        return hold(c, waiting).await.map(|()| Vec::new());
    }
    let pulls: BTreeSet<u32> = waiting.iter().map(|it| it.pr).collect();
    let runs: Vec<_> = pulls.into_iter().map(|pr| run_on_pull(worker, c, pr, acknowledged.contains(&pr))).collect();
    touched.extend(in_parallel(runs, || c.width()).await?.into_iter().flatten());
    Ok(touched.into_iter().collect())
}

async fn open(c: &SyncContext) -> Result<Vec<Invocation>> {
    c.db(|db| db.store.commands().open(db.id)).await
}

async fn hold(c: &SyncContext, waiting: Vec<Invocation>) -> Result<()> {
    for mut invocation in waiting {
        tracing::info!(repo = %c.repo.name, pr = invocation.pr, "a command is waiting for --post");
        if is_expired(c, &invocation) {
            invocation.advance(c, Stage::Done).await?;
        }
    }
    Ok(())
}

/// Returns the pull request if a command made it due. Without a new command, it is left to a pass that is at it already.
async fn run_on_pull(worker: &Worker, c: &SyncContext, pr: u32, has_new: bool) -> Result<Option<u32>> {
    let guard = if has_new { Some(worker.command_locks.lock(&pr).await) } else { worker.command_locks.try_lock(&pr) };
    let Some(_only_one) = guard else { return Ok(None) };
    let mut has_moved = false;
    for mut invocation in open(c).await? {
        if invocation.pr == pr && !invocation.is_immediate() {
            let before = invocation.stage.clone();
            carry_out(c, &mut invocation, |_| true).await?;
            has_moved |= invocation.stage != before;
        }
    }
    let is_due = c.db(move |db| db.watch(pr)).await?.is_some_and(|watch| watch.due);
    Ok((has_moved && is_due).then_some(pr))
}

fn is_expired(c: &SyncContext, invocation: &Invocation) -> bool {
    c.now() - invocation.at > c.config().commands.expire_after
}

/// Stops when the command is done, must wait, meets an error of its own, or no longer `may_go_on`.
async fn carry_out(c: &SyncContext, invocation: &mut Invocation, may_go_on: fn(&Invocation) -> bool) -> Result<()> {
    while may_go_on(invocation) {
        let what = format!("a command on {}#{}", c.repo.name, invocation.pr);
        match tolerate(what, Box::pin(next_stage(c, invocation)).await)? {
            Some(next) if next != invocation.stage => invocation.advance(c, next).await?,
            _ => break,
        }
    }
    Ok(())
}

async fn next_stage(c: &SyncContext, invocation: &mut Invocation) -> Result<Stage> {
    Ok(match invocation.stage.clone() {
        Stage::Done => Stage::Done,
        // A command whose comment has been deleted is withdrawn.
        Stage::New => match c.if_allowed("reacting to commands", c.api.acknowledge(invocation.key.0)).await? {
            Some(false) => Stage::Done,
            _ => Stage::Acknowledged,
        },
        Stage::Replying(reply) => invocation.comment_once(c, invocation.pr, &reply).await.map(|()| Stage::Done)?,
        _ if is_expired(c, invocation) => invocation.refusal(Reply::Expired),
        Stage::Acknowledged => begin(c, invocation).await?,
        Stage::Retrying(plan) => retry::resume(c, invocation, plan).await?,
        Stage::Merging(plan) => merge::resume(c, invocation, plan).await?,
        Stage::Rebasing { sha, sent } => rebase::resume(c, invocation, sha, sent).await?,
    })
}

/// Checks who gave a command, and does what needs no waiting.
async fn begin(c: &SyncContext, invocation: &Invocation) -> Result<Stage> {
    let (command, keys) = (&invocation.command, &c.config().commands);
    let is_off = |key: &str| Ok(Stage::Replying(Reply::SwitchedOff(key.to_owned())));
    match command {
        Command::Help => return Ok(Stage::Replying(Reply::Help)),
        Command::Invalid(reply) => return Ok(Stage::Replying(reply.clone())),
        Command::Merge(_) if !keys.merge => return Ok(Stage::Replying(Reply::MergingIsOff)),
        Command::Rebase if !keys.rebase => return is_off("rebase"),
        Command::Revert { .. } if !keys.revert => return is_off("revert"),
        _ => {}
    }
    let info = sync::current_pull(c, invocation.pr).await?;
    if info.pull.closed_at.is_some() && !matches!(command, Command::Revert { .. }) {
        return Ok(Stage::Replying(Reply::Closed));
    }
    let by = invocation.by.as_deref().unwrap_or_default();
    let is_author = info.pull.author.as_deref().is_some_and(|author| author.eq_ignore_ascii_case(by));
    let needs_write_access = match command {
        Command::Refresh => false,
        Command::Retry => !is_author,
        Command::Rebase => !(is_author && rebase::is_authors_branch(c, &info).await?),
        _ => true,
    };
    if needs_write_access {
        match sync::can_write(c, by).await? {
            Some(true) => {}
            Some(false) if matches!(command, Command::Retry | Command::Rebase) && !is_author => {
                return Ok(Stage::Replying(Reply::NeedsAuthorOrWriteAccess));
            }
            Some(false) => return Ok(Stage::Replying(Reply::NeedsWriteAccess)),
            None => return Ok(Stage::Replying(Reply::RightsUnknown)),
        }
    }
    match command {
        Command::Retry => retry::begin(c, invocation, &info).await,
        Command::Merge(how) => merge::begin(c, invocation, &info, how).await,
        Command::Mark { job, class, reason } => mark(c, invocation, job, *class, reason).await,
        Command::Quarantine { arguments } => quarantine::begin(c, invocation, arguments).await,
        Command::Rebase => rebase::begin(c, invocation, &info).await,
        Command::Revert { reason } => revert::begin(c, invocation, &info, reason).await,
        _ => refresh(c, invocation).await,
    }
}

async fn refresh(c: &SyncContext, invocation: &Invocation) -> Result<Stage> {
    let (pr, at) = (invocation.pr, invocation.at);
    let Some(watch) = c.db(move |db| db.watch(pr)).await? else { return Ok(Stage::Done) };
    if watch.refreshed_at.is_some_and(|last| last != at && at - last < REFRESH_GAP) {
        return Ok(Stage::Replying(Reply::RefreshedJustNow));
    }
    sync::poll_issues(c).await?;
    c.fetched.expect_news(&watch.head);
    c.db(move |db| {
        db.store.watches().update(db.id, pr, |watch| {
            watch.refreshed_at = Some(at);
            watch.mark_due();
        })
    })
    .await?;
    Ok(Stage::Done)
}

async fn mark(c: &SyncContext, invocation: &Invocation, name: &str, class: Class, reason: &str) -> Result<Stage> {
    let judgement = invocation.judge_afresh(c).await?;
    Ok(match failed_job_called(&judgement, name, invocation.at) {
        Named::None(failed) => Stage::Replying(Reply::NoSuchFailedJob(RefusedName::new(name, failed))),
        Named::Several(named) => Stage::Replying(Reply::AmbiguousJob(RefusedName::new(name, named))),
        Named::One(job) => {
            let (sha, kind) = (judgement.facts.sha, ActionKind::Correction { job, class, reason: reason.to_owned() });
            c.db_with(invocation, |db, invocation| invocation.record(db, sha, kind)).await?;
            Stage::Done
        }
    })
}
