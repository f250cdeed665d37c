//! Commit ids as people write them: in capitals, or cut short. Stored so, they would match no commit.

use anyhow::{Result, bail};

use crate::model::{RepoName, Sha};
use crate::store::{RepoId, Store};

/// Git shortens an id to no less.
const SHORTEST: usize = 7;

/// Finds ids in the database that the file is meant for.
pub struct CommitIds<'a> {
    /// Nothing if that does not hold the repository yet.
    known: Option<(&'a Store, RepoId)>,
    is_polled: bool,
}

fn is_full(id: &str) -> bool {
    matches!(id.len(), 40 | 64)
}

impl<'a> CommitIds<'a> {
    pub fn new(store: &'a Store, repo: &RepoName) -> Result<Self> {
        let id = store.repos().find(repo)?;
        Ok(Self { known: id.map(|id| (store, id)), is_polled: id.map_or(Ok(false), |id| store.repos().is_polled(id))? })
    }

    /// Other version control systems have other ids, so one that is not Git's is refused only where GitHub is polled.
    pub fn complete(&self, sha: &mut Sha) -> Result<()> {
        let text = sha.as_str();
        if text.len() < SHORTEST || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(());
        }
        let lower: Sha = text.to_ascii_lowercase().parse().map_err(anyhow::Error::msg)?;
        if is_full(text) {
            *sha = lower;
        } else if let Some((store, repo)) = self.known {
            match store.commits().find_sha(repo, &lower)?.filter(|found| is_full(found.as_str())) {
                Some(full) => *sha = full,
                None if self.is_polled => bail!("{sha} is the start of no single known commit; give the whole id"),
                None => {}
            }
        }
        Ok(())
    }
}
