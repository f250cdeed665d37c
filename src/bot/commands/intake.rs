//! Reads the repository's new comments, and stores the commands among them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::invocation::{Invocation, Stage};
use crate::github::{self, IssueComment};
use crate::model::{Span, Time};
use crate::report::{self, Digest};
use crate::sync::commands::{Command, commands};
use crate::sync::{self, OVERLAP, Records, SyncContext, tolerate};

const CURSOR: &str = "comments_read";
/// In an hour, for people without write access. Each command costs writes, of which there are few.
const COMMANDS_A_PERSON: u32 = 10;
const COMMANDS_A_PULL: u32 = 30;

/// Where the list of comments has been read to, and from where on commands count.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cursor {
    read: Time,
    first_start: Time,
    /// The newest comment at the first start. Timestamps are too coarse to tell for that very second.
    last_before_start: i64,
}

async fn recent_comments(c: &SyncContext, since: Time) -> Result<Option<Vec<IssueComment>>> {
    let mut comments = c.if_allowed("reading commands", c.api.comments_since(since)).await?;
    comments.iter_mut().for_each(|comments| comments.sort_by_key(|comment| comment.id));
    Ok(comments)
}

/// Marks the first start with this database. Only later commands count.
pub async fn record_start_time(c: &SyncContext) -> Result<()> {
    let now = c.now();
    if !c.config().commands.enabled || c.db(stored_cursor).await?.is_some() {
        return Ok(());
    }
    let Some(comments) = tolerate("commands", recent_comments(c, now).await)?.flatten() else { return Ok(()) };
    let cursor = Cursor { read: now, first_start: now, last_before_start: comments.last().map_or(0, |it| it.id) };
    c.db(move |db| db.store.state().set(db.id, CURSOR, &stored_cursor(db)?.unwrap_or(cursor))).await
}

/// Returns the pull requests on which the bot seems to have a second report.
pub async fn read_comments(c: &SyncContext) -> Result<Vec<u32>> {
    let (now, config) = (c.now(), c.config());
    if !config.commands.enabled && !config.post {
        return Ok(Vec::new());
    }
    record_start_time(c).await?;
    let cursor = c.db(stored_cursor).await?.filter(|_| config.commands.enabled);
    let since = cursor.map_or(now - config.poll.interval.0, |cursor| cursor.read) - OVERLAP;
    let Some(comments) = recent_comments(c, since).await? else { return Ok(Vec::new()) };
    if let Some(cursor) = cursor {
        let earliest = (now - config.retention.history.0).max(cursor.first_start - OVERLAP);
        let mut read = now;
        for comment in &comments {
            let is_new = comment.id > cursor.last_before_start && comment.created_at >= earliest;
            // One that cannot be stored holds up no other, and is met again until it has expired.
            if is_new && tolerate(format!("comment {}", comment.id), store_commands(c, comment).await)?.is_none() {
                read = read.min(comment.created_at.max(now - config.commands.expire_after));
            }
        }
        c.db(move |db| db.store.state().set(db.id, CURSOR, &Cursor { read, ..cursor })).await?;
    }
    note_duplicates(c, comments).await
}

async fn note_duplicates(c: &SyncContext, mut comments: Vec<IssueComment>) -> Result<Vec<u32>> {
    comments.retain(|comment| c.config().post && Digest::of_comment(&comment.body).is_some());
    if comments.is_empty() {
        return Ok(Vec::new());
    }
    let login = c.api.login().await?;
    c.db(move |db| {
        let mut doubled = Vec::new();
        for comment in comments.iter().filter(|comment| comment.is_by(&login)) {
            db.store.watches().update(db.id, comment.number, |watch| {
                if watch.comment.as_ref().is_some_and(|posted| posted.id != comment.id) {
                    watch.may_have_duplicate = true;
                    doubled.push(watch.pr);
                }
            })?;
        }
        Ok(doubled)
    })
    .await
}

async fn store_commands(c: &SyncContext, comment: &IssueComment) -> Result<()> {
    if !comment.may_hold_commands() {
        return Ok(());
    }
    let (id, pr, login) = (comment.id, comment.number, c.api.login().await?);
    // With a personal token the bot shares its login with a person, whose commands count. Its own text does not.
    let is_own = comment.is_by(&login) && report::is_marked(&comment.body);
    let commands = if is_own { Vec::new() } else { commands(&comment.body, &login) };
    if commands.is_empty() || c.db(move |db| db.store.commands().contains(db.id, (id, 0))).await? {
        return Ok(());
    }
    if c.db(move |db| db.pull(pr)).await?.is_none() {
        match c.api.pull(pr).await {
            // It is an issue.
            Err(github::Error::NotFound(_)) => return Ok(()),
            info => sync::note_pull(c, &info?).await?,
        }
    }
    if is_too_many(c, comment).await? {
        // It is stored without its author, so that it is neither met again nor counted.
        let ignored = Invocation {
            key: (id, 0),
            pr,
            by: None,
            at: comment.created_at,
            command: Command::Help,
            stage: Stage::Done,
        };
        return c.db(move |db| ignored.save(db)).await;
    }
    // A database restored from a backup has forgotten what it did since; the reaction has not.
    let stage = if c.api.has_acknowledged(id).await? { Stage::Done } else { Stage::New };
    if stage == Stage::Done && commands.iter().any(|command| matches!(command, Command::Mark { .. })) {
        sync::collect_pull(c, pr).await?;
        sync::restore_corrections(c, pr).await?;
    }
    let (by, at) = (Some(comment.author.clone()), comment.created_at);
    c.db(move |db| {
        let invocation =
            |(command, line)| Invocation { key: (id, line), pr, by: by.clone(), at, command, stage: stage.clone() };
        db.store.atomically(|| commands.into_iter().zip(0..).map(invocation).try_for_each(|it| it.save(db)))
    })
    .await
}

/// Others cannot use up the share of a pull request's author.
async fn is_too_many(c: &SyncContext, comment: &IssueComment) -> Result<bool> {
    let count = |db: &Records, comment: &IssueComment| {
        let (own, here) =
            db.store.commands().count_since(db.id, comment.created_at - Span::HOUR, &comment.author, comment.number)?;
        let is_author =
            db.pull(comment.number)?.and_then(|pull| pull.author).is_some_and(|author| comment.is_by(&author));
        Ok(own >= COMMANDS_A_PERSON || (here >= COMMANDS_A_PULL && !is_author))
    };
    Ok(c.db_with(comment, count).await? && sync::can_write(c, &comment.author).await? != Some(true))
}

fn stored_cursor(db: &Records) -> Result<Option<Cursor>> {
    db.store.state().get(db.id, CURSOR)
}
