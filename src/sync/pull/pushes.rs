//! Records pushes that were not seen as they happened, from the runs that they started.

use std::sync::Arc;

use anyhow::Result;

use super::head::describe_head;
use crate::github::{PullInfo, RunInfo};
use crate::model::{Head, Sha, Span, Time};
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::lists::changes::{note_merged_head, save_pull};
use crate::sync::records::Records;

/// Records the push that a pull request's run was for. Returns the pull request, unless there is none.
pub async fn note_push_of(c: &SyncContext, info: &RunInfo, pushed_at: Time) -> Result<Option<u32>> {
    let known = c.db_with(&info.run.sha, |db, sha| db.store.pulls().head_with_sha(db.id, sha)).await?;
    if let Some(head) = known.filter(|head| head.files.is_some()) {
        return Ok(Some(head.pr));
    }
    let Some(pull) = pull_of(c, info).await? else { return Ok(None) };
    note_push(c, &pull, &info.run.sha, pushed_at).await.map(|()| Some(pull.pull.number))
}

/// Records a push with its base and its diff. Its commit is then behind until it is fetched.
pub async fn note_push(c: &SyncContext, info: &PullInfo, sha: &Sha, pushed_at: Time) -> Result<()> {
    let pushed = sha.clone();
    c.db_with(info, move |db, info| db.store.atomically(|| save_push(db, info, pushed, pushed_at))).await?;
    describe_head(c, &info.pull, sha, Some(&info.base_hint), info.head == *sha).await
}

/// A fork's runs name no pull request, so it is found by its branch: among those that changed last, which one
/// request lists, or else among all from that branch.
async fn pull_of(c: &SyncContext, info: &RunInfo) -> Result<Option<PullInfo>> {
    let Some((owner, branch)) = info.owner.clone().zip(info.branch.clone()) else { return Ok(None) };
    let find = |pulls: &[PullInfo]| {
        let from_branch = || {
            pulls
                .iter()
                .filter(|it| it.pull.branch == info.branch && it.head_owner.as_ref().is_none_or(|it| *it == owner))
        };
        let was_open = |it: &&PullInfo| {
            it.created_at - Span::MINUTE <= info.run.at && it.pull.closed_at.is_none_or(|end| info.run.at <= end)
        };
        from_branch()
            .find(|it| it.head == info.run.sha)
            .or_else(|| from_branch().filter(|it| it.head_owner.is_some()).find(was_open))
            .cloned()
    };
    let recent = c.pass.recent_pulls.get((), async { Ok(c.api.recent_pulls().await?.into()) });
    if let Some(found) = find(&recent.await?) {
        return Ok(Some(found));
    }
    let list = async { Ok(Arc::from(c.api.pulls_from(&owner, &branch).await?)) };
    Ok(find(&c.pass.pulls_from.get((owner.clone(), branch.clone()), list).await?))
}

fn save_push(db: &Records, info: &PullInfo, sha: Sha, pushed_at: Time) -> Result<()> {
    let (pulls, pr) = (db.store.pulls(), info.pull.number);
    save_pull(db, info)?;
    if let Some(recorded) = pulls.head(db.id, pr, &sha)? {
        return pulls.backdate_head(db.id, &recorded, pushed_at);
    }
    // An older push never becomes the newest.
    let current = db.watch(pr)?.map_or_else(|| info.head.clone(), |watch| watch.head);
    let at = match db.newest_head(pr)? {
        Some(newest) if newest.sha == current => pushed_at.min(newest.at - Span(1)),
        Some(newest) if sha == current => pushed_at.max(newest.at + Span(1)),
        _ => pushed_at,
    };
    freshness::note_news(db, &sha)?;
    pulls.save_head(db.id, &Head { pr, sha, at, base: None, files: None, patch: None }, false)?;
    note_merged_head(db, info)
}
