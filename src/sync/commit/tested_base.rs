//! Which base a job tested. A system, a status or a log can name any commit, so only one of the pull request's target
//! is believed.

use std::collections::HashMap;

use anyhow::Result;

use crate::ci::ClaimedBase;
use crate::model::{Job, Sha};
use crate::store::StoredJob;
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::lists::branches::list_branch;
use crate::sync::records::Records;

/// Takes the bases that the logs on a head name. The commit's lock must be held.
pub async fn note_tested_bases(c: &SyncContext, head: &Sha) -> Result<()> {
    let (mut bases, mut jobs) = (HashMap::new(), Vec::new());
    for (job, claim) in c.db_with(head, claims_of_logs).await? {
        if !bases.contains_key(&claim) {
            bases.insert(claim.clone(), trusted_base(c, head, Some(&ClaimedBase::Base(claim.clone()))).await?);
        }
        jobs.extend(bases[&claim].clone().map(|base| Job { base: Some(base), ..job }));
    }
    c.db(move |db| jobs.iter().try_for_each(|job| db.store.jobs().save(db.id, db.repo, job).map(drop))).await
}

/// Nothing once the head has been fetched whole, which includes this.
fn claims_of_logs(db: &Records, head: &Sha) -> Result<Vec<(Job, Sha)>> {
    let mut claims = Vec::new();
    if !freshness::is_behind(db, head)? || db.merge_targets(head)?.is_empty() {
        return Ok(claims);
    }
    for StoredJob { job, failed_job } in db.store.jobs().on(db.id, head)? {
        let Some(failed_job) = failed_job.filter(|_| job.base.is_none() && !job.log_is_summary) else { continue };
        let checkout = db.store.scans().get(failed_job)?.and_then(|(read, _)| read.scan.checkout);
        let base = checkout.filter(|it| it.head == head.as_str()).and_then(|it| it.base.parse().ok());
        claims.extend(base.map(|base| (job, base)));
    }
    Ok(claims)
}

pub async fn trusted_base(c: &SyncContext, head: &Sha, claim: Option<&ClaimedBase>) -> Result<Option<Sha>> {
    let Some(claim) = claim else { return Ok(None) };
    for target in c.db_with(head, |db, head| db.merge_targets(head)).await? {
        let base = match claim {
            ClaimedBase::Base(base) => is_on_branch(c, &target, base).await?.then(|| base.clone()),
            ClaimedBase::Merge(merge) => c.api.compare(&target, merge.as_str()).await?.map(|it| it.merge_base),
        };
        if let Some(base) = base.filter(|base| base != head) {
            return Ok(Some(base));
        }
    }
    Ok(None)
}

pub async fn is_on_branch(c: &SyncContext, branch: &str, sha: &Sha) -> Result<bool> {
    if branch == c.repo.default_branch {
        list_branch(c, branch).await?;
    }
    let name = branch.to_owned();
    if c.db_with(sha, move |db, sha| db.store.commits().get(db.id, sha, Some(&name))).await?.is_some() {
        return Ok(true);
    }
    Ok(c.api.compare(branch, sha.as_str()).await?.is_some_and(|it| it.merge_base == *sha))
}
