//! Fetches all that one pull request's verdict needs: its head, its rules, the pull requests under it and its baseline.

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::collector::{Collector, tolerate};
use super::commit::Freshness;
use super::records::Records;
use super::witnesses::Unexplained;
use crate::model::{AsOf, Head, Pull, Sha, Source};
use crate::store::GapScope;
use crate::sync::concurrency::in_parallel;

const MAX_STACK: usize = 20;

impl Collector {
    /// The pull request must have been noted. Returns the failures that more of the past might explain.
    pub fn collect_pull(&self, pr: u32) -> BoxFuture<'_, Result<Vec<Unexplained>>> {
        Box::pin(async move {
            let Some(pull) = self.db(move |db| db.pull(pr)).await? else { return Ok(Vec::new()) };
            let rules = async { if pull.is_ghstack() { Ok(None) } else { self.read_rules(&pull.target).await } };
            let (head, rules) = tokio::join!(self.collect_head(&pull), rules);
            let Some(head) = rules.and(head)? else { return Ok(Vec::new()) };
            let mut commits = vec![head.sha.clone()];
            if let Some(entry) = self.db(move |db| db.queue_entry_with_files(&head)).await? {
                self.collect_commit(&entry, Freshness::Stored).await?;
                commits.push(entry);
            }
            if !self.db(move |db| db.needs_baseline(&commits)).await? {
                return Ok(Vec::new());
            }
            let branches = async {
                let trunk = self.collect_stack(&pull).await?;
                // First, since the commits that both have stay the default branch's.
                self.list_branch(&self.repo.default_branch).await?;
                self.list_branch(&trunk).await.map(|()| trunk)
            };
            let (trunk, ()) = tokio::try_join!(branches, self.restore_corrections_if_new(pr))?;
            self.collect_baselines(pr, &trunk).await
        })
    }

    /// Its jobs, its base and its files.
    async fn collect_head(&self, pull: &Pull) -> Result<Option<Head>> {
        let pr = pull.number;
        let Some(head) = self.db(move |db| db.newest_head(pr)).await? else { return Ok(None) };
        let (described, collected) = tokio::join!(
            self.describe_head(pull, &head.sha, None, true),
            self.collect_commit(&head.sha, Freshness::Latest)
        );
        described.and(collected)?;
        self.db_with(&head.sha, move |db, sha| {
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
    pub(super) async fn describe_head(
        &self,
        pull: &Pull,
        sha: &Sha,
        older_tip: Option<&Sha>,
        is_current: bool,
    ) -> Result<()> {
        let (pr, _only_one) = (pull.number, self.repository.diff_locks.lock(sha).await);
        let Some(mut head) = self.db_with(sha, move |db, sha| db.undescribed_head(pr, sha)).await? else {
            return Ok(());
        };
        let mut compared = self.api.compare(self.repo.merge_target(pull), sha.as_str()).await?;
        compared.take_if(|it| it.merge_base == *sha);
        // Once it is merged the target holds the head, and only an older tip shows where it branched off.
        if let Some(tip) = older_tip.filter(|_| compared.is_none()) {
            compared = self.api.compare(tip.as_str(), sha.as_str()).await?.filter(|it| it.merge_base != *sha);
        }
        let (base, diff) = compared.map(|it| (it.merge_base, it.diff)).unzip();
        // Against the default branch, a ghstack head differs by its whole stack.
        let mut diff = diff.flatten().filter(|_| !(pull.is_ghstack() && is_current));
        if diff.is_none() && is_current {
            diff = self.api.pull_diff(pr).await?;
        }
        head.base = base;
        (head.files, head.patch) = diff.map(|diff| (diff.files, diff.patch)).unzip();
        let target = pull.target.clone();
        self.db(move |db| {
            db.store.atomically(|| {
                db.store.pulls().describe_head(db.id, &head)?;
                let is_still_so = db.pull(pr)?.is_some_and(|pull| pull.target == target);
                db.store.watches().update(db.id, pr, |watch| watch.detailed |= watch.head == head.sha && is_still_so)
            })
        })
        .await
    }

    /// The pull request that this one is stacked on. A protected branch is a lasting one, even if it is itself
    /// waiting to be merged somewhere.
    pub async fn pull_below(&self, pull: &Pull) -> Result<Option<Pull>> {
        if pull.target == self.repo.default_branch
            || self.read_rules(&pull.target).await?.is_some_and(|it| it.protected)
        {
            return Ok(None);
        }
        let stored = self.db_with(&pull.target, |db, branch| db.store.pulls().opened_from(db.id, branch, AsOf::Latest));
        if let Some(lower) = stored.await? {
            return Ok(Some(lower));
        }
        let owner = self.repo.name.as_str().split('/').next().unwrap_or_default();
        let listed = self.api.pulls_from(owner, &pull.target).await?;
        let Some(lower) = listed.into_iter().find(|it| it.pull.closed_at.is_none() && !it.pull.fork) else {
            return Ok(None);
        };
        self.note_pull(&lower).await.map(|()| Some(lower.pull))
    }

    /// Fetches the pull requests below. Returns the branch under them all.
    async fn collect_stack(&self, pull: &Pull) -> Result<String> {
        if pull.is_ghstack() {
            let below = pull.ghstack_neighbours().1.into_iter().take(MAX_STACK);
            let fetches: Vec<_> = below.map(|number| self.collect_ghstack_entry(number)).collect();
            in_parallel(fetches, || self.width()).await?;
            return Ok(self.repo.default_branch.clone());
        }
        let mut upper = pull.clone();
        for _ in 0..MAX_STACK {
            let Some(lower) = self.pull_below(&upper).await? else { return Ok(upper.target) };
            self.collect_head(&lower).await?;
            upper = lower;
        }
        Ok(self.repo.default_branch.clone())
    }

    async fn collect_ghstack_entry(&self, number: u32) -> Result<()> {
        // The list is the author's own text, so a number in it may be anything.
        if self.db(move |db| db.pull(number)).await?.is_none() {
            tolerate("ghstack", self.current_pull(number).await)?;
        }
        let Some(lower) = self.db(move |db| db.pull(number)).await? else { return Ok(()) };
        self.collect_head(&lower).await.map(drop)
    }
}

impl Records<'_> {
    fn undescribed_head(&self, pr: u32, sha: &Sha) -> Result<Option<Head>> {
        let detailed = self.watch(pr)?.filter(|watch| watch.head == *sha).map(|watch| watch.detailed);
        Ok(self.store.pulls().head(self.id, pr, sha)?.filter(|head| !detailed.unwrap_or(head.files.is_some())))
    }

    /// The entry may have been seen before the head's files were.
    fn queue_entry_with_files(&self, head: &Head) -> Result<Option<Sha>> {
        let Some(entry) = self.queue_entry(head)? else { return Ok(None) };
        if entry.files != head.files {
            self.store.pulls().save_head(self.id, &Head { files: head.files.clone(), ..entry.clone() }, true)?;
        }
        Ok(Some(entry.sha))
    }

    /// If none is needed, none is missing.
    fn needs_baseline(&self, commits: &[Sha]) -> Result<bool> {
        for sha in commits {
            if !self.store.jobs().unsuccessful_on(self.id, sha)?.is_empty() {
                return Ok(true);
            }
        }
        let clear = |sha| self.store.gaps().replace(self.id, GapScope::Commit(sha), &[Source::Baseline], &[]);
        commits.iter().try_for_each(clear).map(|()| false)
    }
}
