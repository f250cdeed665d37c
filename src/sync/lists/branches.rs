//! Branches: their commits and their rules.

use anyhow::Result;

use crate::github::Protection;
use crate::model::{AsOf, Commit, RequiredChecks, Sha, Source, Span, Time};
use crate::store::GapScope;
use crate::sync::context::SyncContext;
use crate::sync::freshness;
use crate::sync::records::Records;

/// Enough for a baseline and for the start of a recent breakage.
const COMMITS_UNDER_A_BASE: usize = 50;

/// Records a branch's new commits.
pub async fn list_branch(c: &SyncContext, branch: &str) -> Result<()> {
    let list = async {
        let name = branch.to_owned();
        let known = c.db(move |db| db.store.commits().has_branch(db.id, &name)).await?;
        let (mut walk, mut new) = (c.api.walk_commits(branch, branch), Vec::new());
        for _ in 0..if known { 20 } else { 1 } {
            let Some(page) = walk.next_page().await? else { break };
            let (unknown, is_enough) = c.db(|db| up_to_known(db, page)).await?;
            new.extend(unknown);
            if is_enough {
                break;
            }
        }
        c.db(|db| save_commits(db, new)).await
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

/// Records the checks that a branch requires. Nothing if its rules cannot be read, or are said not to be used.
pub async fn read_rules(c: &SyncContext, branch: &str) -> Result<Option<Protection>> {
    let read = async {
        let is_used = c.config().github.uses(Source::BranchRules);
        let read = match is_used {
            true => Some(c.read(Source::BranchRules, c.api.protection(branch)).await?),
            false => None,
        };
        let branch = branch.to_owned();
        c.db(move |db| {
            let gap = read.as_ref().and_then(|read| read.as_ref().err().copied());
            freshness::note_read(db, GapScope::Branch(&branch), Source::BranchRules, gap)?;
            let protection = read.and_then(Result::ok);
            if gap.is_none() {
                save_required_checks(db, branch, protection.clone().unwrap_or_default().required_checks)?;
            }
            Ok(protection)
        })
        .await
    };
    c.pass.rules.get(branch.to_owned(), read).await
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

fn save_required_checks(db: &Records, branch: String, mut checks: Vec<String>) -> Result<()> {
    // The bot's own check would otherwise wait for itself.
    checks.retain(|name| *name != db.config().check.name);
    if checks == db.store.commits().required_checks(db.id, &branch, AsOf::Latest)? {
        return Ok(());
    }
    db.store.commits().save_required_checks(db.id, &RequiredChecks { branch, at: db.now, checks })
}
