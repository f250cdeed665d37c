//! Brings a pull request's branch up to date on command. GitHub merges the target into it, and only if the head is
//! still the one that the comment saw, so a request that is sent twice takes effect once.

use anyhow::Result;

use super::invocation::{Invocation, Stage};
use super::merge::head_came_first;
use crate::github::{self, PullInfo};
use crate::model::Sha;
use crate::report::Reply;
use crate::sync::{self, SyncContext};

/// Anyone can open a pull request from any branch of the repository, so being its author does not make the branch theirs.
pub async fn is_authors_branch(c: &SyncContext, info: &PullInfo) -> Result<bool> {
    if info.pull.fork {
        return Ok(true);
    }
    let (Some(branch), Some(author)) = (&info.pull.branch, &info.pull.author) else { return Ok(false) };
    let (committer, bot) = (c.api.commit_author(&info.head).await?, c.api.login().await?);
    let is_theirs = committer.is_some_and(|login| [author, &bot].iter().any(|it| it.eq_ignore_ascii_case(&login)));
    // A branch that others target is shared, whoever wrote its last commit.
    Ok(is_theirs && *branch != c.repo.default_branch && !c.api.is_target_of_a_pull(branch).await?)
}

pub async fn begin(c: &SyncContext, invocation: &Invocation, info: &PullInfo) -> Result<Stage> {
    Ok(if info.pull.is_ghstack() {
        Stage::Replying(Reply::ManagedByGhstack)
    } else if !head_came_first(c, invocation, info).await? {
        Stage::Replying(Reply::HeadUnsure)
    } else {
        Stage::Rebasing { sha: info.head.clone(), sent: false }
    })
}

pub async fn resume(c: &SyncContext, invocation: &mut Invocation, sha: Sha, sent: bool) -> Result<Stage> {
    let info = sync::current_pull(c, invocation.pr).await?;
    let obstacle = match info.pull.closed_at {
        _ if info.head != sha && sent => return Ok(Stage::Done),
        Some(_) => Some(Reply::Closed),
        None if info.head != sha => Some(Reply::HeadMoved),
        None => (!c.config().commands.rebase).then(|| Reply::SwitchedOff("rebase".to_owned())),
    };
    if let Some(reply) = obstacle {
        return Ok(Stage::Replying(reply));
    }
    invocation.advance(c, Stage::Rebasing { sha: sha.clone(), sent: true }).await?;
    let why = match c.api.update_branch(invocation.pr, &sha).await {
        Err(github::Error::Refused(why) | github::Error::Forbidden(why)) => why.message,
        Err(github::Error::NotFound(_)) => "the token may not push to the branch".to_owned(),
        other => return Ok(other.map(|()| Stage::Done)?),
    };
    Ok(Stage::Replying(Reply::GitHubRefused(why)))
}
