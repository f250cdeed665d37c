//! Reads maintainers' corrections back from a pull request's comments, so that they outlive the database.

use std::sync::Arc;

use anyhow::Result;

use crate::github::IssueComment;
use crate::model::{Action, ActionKind, Time, can_be_about};
use crate::query::{self, Judgement};
use crate::report;
use crate::sync::commands::{Command, commands};
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::lists::issues::can_write;
use crate::sync::records::Records;

/// What a job's name in a comment stands for.
pub enum Named {
    /// As `workflow / name`.
    One(String),
    Several(Vec<String>),
    /// With the names of the jobs that had failed.
    None(Vec<String>),
}

pub fn failed_job_called(judgement: &Judgement, name: &str, written_at: Time) -> Named {
    let failed = judgement.verdict.failed().filter(|it| can_be_about(written_at, it.job.completed_at));
    let (named, others): (Vec<_>, Vec<_>) = failed.map(|it| &it.job.key).partition(|key| key.is_called(name));
    let mut names: Vec<String> = named.iter().map(ToString::to_string).collect();
    names.sort();
    names.dedup();
    match names.len() {
        0 => Named::None(others.iter().map(ToString::to_string).collect()),
        1 => Named::One(names.remove(0)),
        _ => Named::Several(names),
    }
}

/// The comments as this pass read them earlier, if it did. They are given only once.
pub fn take_comments(c: &SyncContext, pr: u32) -> Option<Arc<[IssueComment]>> {
    c.pass.comments.take(&pr)
}

/// For a pull request that has never been published from this database.
pub async fn restore_corrections_if_new(c: &SyncContext, pr: u32) -> Result<()> {
    let watch = c.db(move |db| db.watch(pr)).await?;
    let is_new = watch.is_none_or(|watch| watch.comment.is_none() && watch.judged.is_none());
    if is_new { restore_corrections(c, pr).await } else { Ok(()) }
}

/// A correction that is on record already comes out the same, and is not saved twice.
pub async fn restore_corrections(c: &SyncContext, pr: u32) -> Result<()> {
    if !c.config().commands.enabled {
        return Ok(());
    }
    let comments = c.pass.comments.get(pr, async { Ok(c.api.comments_on(pr).await?.into()) }).await?;
    for comment in comments.iter() {
        if !comment.may_hold_commands()
            || report::is_marked(&comment.body)
            || !comment.body.to_lowercase().contains("mark")
        {
            continue;
        }
        let login = c.api.login().await?;
        // A correction gets a reply only when it is refused.
        let was_refused = |line: u32| {
            let marker = report::reply_marker(comment.id, line);
            comments.iter().any(|it| (it.by_bot || it.is_by(&login)) && it.body.trim_end().ends_with(&marker))
        };
        let numbered = commands(&comment.body, &login).into_iter().zip(0..);
        let marks: Vec<Command> = numbered
            .filter(|(it, line)| matches!(it, Command::Mark { .. }) && !was_refused(*line))
            .map(|it| it.0)
            .collect();
        if !marks.is_empty() && can_write(c, &comment.author).await? == Some(true) {
            let comment = comment.clone();
            let corrections = c.query(move |db| as_corrections(db, pr, &comment, marks)).await?;
            c.db(move |db| corrections.iter().try_for_each(|action| save_action(db, action))).await?;
        }
    }
    Ok(())
}

fn as_corrections(db: &Records, pr: u32, comment: &IssueComment, marks: Vec<Command>) -> Result<Vec<Action>> {
    let (at, mut actions) = (comment.created_at, Vec::new());
    let Some(judgement) = query::pull(&mut db.reader()?, pr, at)? else { return Ok(actions) };
    for mark in marks {
        if let Command::Mark { job, class, reason } = mark
            && let Named::One(job) = failed_job_called(&judgement, &job, at)
        {
            let (sha, by) = (judgement.facts.sha.clone(), Some(comment.author.clone()));
            actions.push(Action { pr, sha, at, by, kind: ActionKind::Correction { job, class, reason } });
        }
    }
    Ok(actions)
}

pub fn save_action(db: &Records, action: &Action) -> Result<()> {
    db.store.pulls().save_action(db.id, action)?;
    freshness::note_changed(db, &action.sha)
}
