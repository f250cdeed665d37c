//! A pull request's head: its jobs, its base and its diff.

use anyhow::Result;

use crate::model::{Head, Pull, Sha};
use crate::sync::commit::collect::collect_commit;
use crate::sync::context::SyncContext;
use crate::sync::freshness::Freshness;
use crate::sync::lists::branches::list_branch;
use crate::sync::records::Records;

/// Its jobs, its base and its files.
pub async fn collect_head(c: &SyncContext, pull: &Pull) -> Result<Option<Head>> {
    let pr = pull.number;
    let Some(head) = c.db(move |db| db.newest_head(pr)).await? else { return Ok(None) };
    let (described, collected) =
        tokio::join!(describe_head(c, pull, &head.sha, None, true), collect_commit(c, &head.sha, Freshness::Latest));
    described.and(collected)?;
    c.db_with(&head.sha, move |db, sha| {
        let (head, activity) = (db.store.pulls().head(db.id, pr, sha)?, db.store.jobs().activity(db.id, sha)?);
        if let Some((head, (first, _))) = head.zip(activity).filter(|(head, (first, _))| *first < head.at) {
            db.store.pulls().backdate_head(db.id, &head, first)?;
        }
        db.store.pulls().head(db.id, pr, sha)
    })
    .await
}

/// Fills in a recorded head's merge base, which is what was tested unless a log says otherwise, and its diff.
/// `older_tip` is one that the target had before the pull request was merged.
pub async fn describe_head(
    c: &SyncContext,
    pull: &Pull,
    sha: &Sha,
    older_tip: Option<&Sha>,
    is_current: bool,
) -> Result<()> {
    let (pr, _only_one) = (pull.number, c.repository.diff_locks.lock(sha).await);
    let Some(mut head) = c.db_with(sha, move |db, sha| undescribed_head(db, pr, sha)).await? else {
        return Ok(());
    };
    let target = c.repo.merge_target(pull).to_owned();
    // Only a base that is on record is missed when a force-push takes it away.
    if is_current && c.db_with(&target, |db, target| db.store.commits().has_branch(db.id, target)).await? {
        list_branch(c, &target).await?;
    }
    let mut compared = c.api.compare(&target, sha.as_str()).await?;
    compared.take_if(|it| it.merge_base == *sha);
    // Once it is merged the target holds the head, and only an older tip shows where it branched off.
    if let Some(tip) = older_tip.filter(|_| compared.is_none()) {
        compared = c.api.compare(tip.as_str(), sha.as_str()).await?.filter(|it| it.merge_base != *sha);
    }
    let (base, diff) = compared.map(|it| (it.merge_base, it.diff)).unzip();
    // Against the default branch, a ghstack head differs by its whole stack.
    let mut diff = diff.flatten().filter(|_| !(pull.is_ghstack() && is_current));
    if diff.is_none() && is_current {
        diff = c.api.pull_diff(pr).await?;
    }
    head.base = base;
    (head.files, head.patch) = diff.map(|diff| (diff.files, diff.patch)).unzip();
    let target = pull.target.clone();
    c.db(move |db| {
        db.store.atomically(|| {
            db.store.pulls().describe_head(db.id, &head)?;
            let is_still_so = db.pull(pr)?.is_some_and(|pull| pull.target == target);
            db.store.watches().update(db.id, pr, |watch| watch.detailed |= watch.head == head.sha && is_still_so)
        })
    })
    .await
}

fn undescribed_head(db: &Records, pr: u32, sha: &Sha) -> Result<Option<Head>> {
    let detailed = db.watch(pr)?.filter(|watch| watch.head == *sha).map(|watch| watch.detailed);
    Ok(db.store.pulls().head(db.id, pr, sha)?.filter(|head| !detailed.unwrap_or(head.files.is_some())))
}
