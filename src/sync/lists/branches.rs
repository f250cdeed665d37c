//! Branches: their commits and their rules.

use anyhow::Result;

use crate::github::Protection;
use crate::model::{AsOf, Commit, Gap, RequiredChecks, Sha, Source, Span, Time};
use crate::store::GapScope;
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::records::Records;

/// Enough for a baseline and for the start of a recent breakage.
const COMMITS_UNDER_A_BASE: usize = 50;

/// Records a branch's new commits, and forgets those that a force-push took off it.
pub async fn list_branch(c: &SyncContext, branch: &str) -> Result<()> {
    let list = async {
        let (name, _only_one) = (branch.to_owned(), c.repository.branch_locks.lock(&branch.to_owned()).await);
        let known = c.db_with(&name, |db, name| db.store.commits().has_branch(db.id, name)).await?;
        let (mut walk, mut new) = (c.api.walk_commits(branch, branch), Vec::new());
        for _ in 0..if known { 20 } else { 1 } {
            let Some(page) = walk.next_page().await? else { break };
            let (unknown, is_enough) = c.db(|db| up_to_known(db, page)).await?;
            new.extend(unknown);
            if is_enough {
                break;
            }
        }
        c.db(move |db| db.store.atomically(|| forget_rewritten(db, &name, &new).and_then(|()| save_commits(db, new))))
            .await
    };
    c.pass.branches.get(branch.to_owned(), list).await
}

/// Records a branch's commits back to `since`, as far as `pages` of them reach.
pub async fn list_branch_back(c: &SyncContext, branch: &str, since: Time, pages: usize) -> Result<()> {
    let (mut walk, mut commits) = (c.api.walk_commits(branch, branch), Vec::<Commit>::new());
    for _ in 0..pages {
        let Some(page) = walk.next_page().await? else { break };
        commits.extend(page);
        if let Some(last) = commits.iter().position(|commit| commit.at < since) {
            commits.truncate(last + 1);
            break;
        }
    }
    c.db(|db| save_commits(db, commits)).await
}

/// Records a base that is older than the commits listed so far, and some below it.
pub async fn list_from(c: &SyncContext, branch: &str, base: &Sha) -> Result<()> {
    let list = async {
        if c.db_with(base, |db, base| db.has_with_parent(base)).await? {
            return Ok(());
        }
        let mut commits = c.api.walk_commits(branch, base.as_str()).next_page().await?.unwrap_or_default();
        commits.truncate(COMMITS_UNDER_A_BASE);
        c.db(|db| save_commits(db, commits)).await
    };
    c.pass.commits_under.get(base.clone(), list).await
}

/// Records a branch's rules. Where they are said not to be used, it has none.
pub async fn read_rules(c: &SyncContext, branch: &str) -> Result<Result<Protection, Gap>> {
    let read = async {
        let read = match c.config().github.uses(Source::BranchRules) {
            true => c.read(Source::BranchRules, c.api.protection(branch)).await?,
            false => Ok(Protection::default()),
        };
        let branch = branch.to_owned();
        c.db(move |db| {
            freshness::note_read(db, GapScope::Branch(&branch), Source::BranchRules, read.as_ref().err().copied())?;
            read.iter().try_for_each(|protection| save_rules(db, branch.clone(), protection)).map(|()| read)
        })
        .await
    };
    c.pass.rules.get(branch.to_owned(), read).await
}

/// `line` leads back from the tip. If it reaches a commit on record, or the first of all, nothing else follows that.
fn forget_rewritten(db: &Records, branch: &str, line: &[Commit]) -> Result<()> {
    let last_kept = match line.last() {
        Some(oldest) if is_known(db, oldest)? => Some(&oldest.sha),
        Some(oldest) if oldest.parent.is_none() => None,
        _ => return Ok(()),
    };
    let shas: Vec<Sha> = line.iter().map(|commit| commit.sha.clone()).collect();
    let gone = db.store.retention().forget_commits_after(db.id, branch, last_kept, &shas)?;
    if gone.is_empty() {
        return Ok(());
    }
    for watch in db.store.watches().all(db.id)? {
        let base = db.newest_head(watch.pr)?.and_then(|head| head.base);
        if db.store.retention().forget_bases(db.id, &watch.head, &gone)?
            || base.is_some_and(|base| gone.contains(&base))
        {
            freshness::note_changed(db, &watch.head)?;
            db.store.watches().update(db.id, watch.pr, |watch| {
                watch.detailed = false;
                watch.mark_due();
            })?;
        }
    }
    db.store.retention().rebase_heads(db.id, &gone, last_kept)
}

/// A release branch's list runs on into the default branch, whose commits stay the default branch's.
fn is_known(db: &Records, commit: &Commit) -> Result<bool> {
    let on = |branch| anyhow::Ok(db.store.commits().get(db.id, &commit.sha, Some(branch))?.is_some());
    Ok(on(&commit.branch)? || on(&db.repo.default_branch)?)
}

/// The commits up to the first that is known or too old, and whether there was such a one.
fn up_to_known(db: &Records, mut commits: Vec<Commit>) -> Result<(Vec<Commit>, bool)> {
    for (index, commit) in commits.iter().enumerate() {
        if is_known(db, commit)? || commit.at < db.horizon() {
            commits.truncate(index + 1);
            return Ok((commits, true));
        }
    }
    Ok((commits, false))
}

/// Saves those that are new. `commits` are newest first. A committer's date is whatever their machine said, so
/// each commit is dated after its parent and not in the future.
fn save_commits(db: &Records, commits: Vec<Commit>) -> Result<()> {
    db.store.atomically(|| {
        for mut commit in commits.into_iter().rev() {
            if is_known(db, &commit)? {
                continue;
            }
            let parent = commit.parent.as_ref().map(|sha| db.store.commits().get(db.id, sha, None));
            let earliest = parent.transpose()?.flatten().map(|parent| parent.at + Span(1));
            commit.at = earliest.map_or(commit.at, |earliest| commit.at.max(earliest)).min(db.now);
            db.store.commits().save(db.id, &db.repo.name, &commit)?;
        }
        Ok(())
    })
}

fn save_rules(db: &Records, branch: String, protection: &Protection) -> Result<()> {
    let (mut checks, lasting) = (protection.required_checks.clone(), protection.is_lasting);
    // The bot's own check would otherwise wait for itself.
    checks.retain(|name| *name != db.config().check.name && !db.config().ignores_check(name));
    let known = db.store.commits().rules(db.id, &branch, AsOf::Latest)?;
    if known.map(|it| (it.checks, it.lasting)).unwrap_or_default() == (checks.clone(), lasting) {
        return Ok(());
    }
    db.store.commits().save_required_checks(db.id, &RequiredChecks { branch, at: db.now, checks, lasting })
}
