//! Opens the revert of a merged pull request on command. A marker in its body shows that it has been opened.

use anyhow::Result;

use super::invocation::{Invocation, Stage};
use crate::github::{self, PullInfo};
use crate::query::branch::DEPTH;
use crate::report::{Reply, revert};
use crate::sync::{self, SyncContext};

pub async fn begin(c: &SyncContext, invocation: &Invocation, info: &PullInfo, reason: &str) -> Result<Stage> {
    let (pr, login) = (invocation.pr, c.api.login().await?);
    let Some(merged_at) = info.pull.closed_at.filter(|_| info.merged) else {
        return Ok(Stage::Replying(Reply::NotMerged));
    };
    // One that was closed unmerged before this command is no longer in anybody's way.
    let is_its_revert = |it: &PullInfo| {
        it.pull.author.as_ref().is_some_and(|author| author.eq_ignore_ascii_case(&login))
            && it.pull.body.trim_end().ends_with(&revert::marker(pr))
            && (it.merged || it.pull.closed_at.is_none_or(|closed| closed >= invocation.at))
    };
    if let Some(earlier) = c.api.pulls_changed_since(merged_at).await?.into_iter().find(is_its_revert) {
        return Ok(Stage::Replying(Reply::Reverting(earlier.pull.number)));
    }
    let health = sync::branch_health(c, &info.pull.target, DEPTH).await?;
    let mut breakages = health.iter().flat_map(|health| health.open());
    let breakage = breakages.find(|it| it.suspects.iter().any(|suspect| suspect.pr == Some(pr)));
    let by = invocation.by.as_deref().unwrap_or_default();
    let text = revert::Text { repo: &c.repo, config: c.config(), pull: &info.pull, by, reason, breakage };
    let why = match c.api.revert(pr, &text.title(), &text.body()?).await {
        Err(github::Error::Refused(why) | github::Error::Forbidden(why)) => why.message,
        Err(github::Error::NotFound(_)) => "the token may not revert".to_owned(),
        opened => return Ok(Stage::Replying(Reply::Reverting(opened?))),
    };
    Ok(Stage::Replying(Reply::GitHubRefused(why)))
}
