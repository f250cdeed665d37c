//! Fetches all that one pull request's verdict needs: its head, the base that was really tested, and as much of
//! what lies around that base as the comparison asks for.

use anyhow::Result;

use super::{Collector, Freshness};
use crate::github::PullInfo;
use crate::model::{AsOf, Class, Head, Job, Pull, Results, Sha, State};
use crate::query::{self, Judgement};
use crate::store::Watch;

const MAX_STACK: usize = 20;
/// Commits fetched for one pull request's comparison in one cycle. The rest follow with the history.
const MAX_BASELINE_FETCHES: usize = 30;

impl Collector<'_> {
    /// The pull request must have been noted.
    pub async fn collect_pull(&self, pr: u32) -> Result<()> {
        let Some(pull) = self.store.pulls().get(self.id, pr, AsOf::Latest)? else { return Ok(()) };
        let mut heads: Vec<Head> = self.collect_head(&pull).await?.into_iter().collect();
        let Some(pushed_at) = heads.first().map(|head| head.at) else { return Ok(()) };
        if let Some(mut entry) =
            self.store.pulls().newest_head(self.id, pr, true, AsOf::Latest)?.filter(|entry| entry.at >= pushed_at)
        {
            // The entry may have been seen before the head's files were.
            if entry.files != heads[0].files {
                entry.files.clone_from(&heads[0].files);
                self.store.pulls().save_head(self.id, &entry, true)?;
            }
            self.collect_commit(&entry.sha, Freshness::Stored).await?;
            heads.push(entry);
        }
        if !pull.is_ghstack() {
            self.read_rules(&pull.target).await?;
        }
        let failed =
            |sha: &Sha| anyhow::Ok(self.store.jobs().on(self.id, sha)?.iter().any(|it| it.failed_job.is_some()));
        if failed(&heads[0].sha)? || heads.get(1).map_or(Ok(false), |entry| failed(&entry.sha))? {
            let trunk = self.collect_stack(&pull).await?;
            self.list_branch(&self.repo.default_branch).await?;
            self.list_branch(&trunk).await?;
            self.collect_baselines(pr, &trunk).await?;
        }
        Ok(())
    }

    /// Its jobs, its base and its files.
    async fn collect_head(&self, pull: &Pull) -> Result<Option<Head>> {
        let (store, id) = (self.store, self.id);
        let Some(mut head) = store.pulls().newest_head(id, pull.number, false, AsOf::Latest)? else { return Ok(None) };
        if !store.watches().get(id, pull.number)?.map_or(head.files.is_some(), |watch| watch.detailed) {
            self.describe_head(pull, &mut head, None, true).await?;
            store.atomically(|| {
                store.pulls().save_head(id, &head, false)?;
                let watch = store.watches().get(id, pull.number)?;
                watch.map_or(Ok(()), |watch| store.watches().save(id, &Watch { detailed: true, ..watch }))
            })?;
        }
        self.collect_commit(&head.sha, Freshness::Latest).await?;
        if let Some((first, _)) = store.jobs().activity(id, &head.sha)?.filter(|(first, _)| *first < head.at) {
            store.pulls().backdate_head(id, &head, first)?;
        }
        store.pulls().newest_head(id, pull.number, false, AsOf::Latest)
    }

    /// Fills in the merge base, which is what was tested unless a log says otherwise, and the diff.
    pub(super) async fn describe_head(
        &self,
        pull: &Pull,
        head: &mut Head,
        hint: Option<&Sha>,
        is_current: bool,
    ) -> Result<()> {
        let target = if pull.is_ghstack() { &self.repo.default_branch } else { &pull.target };
        let mut compared = self.api.compare(target, head.sha.as_str()).await?.filter(|it| it.merge_base != head.sha);
        // Once it is merged the target holds the head, and only an older tip shows where it branched off.
        if let Some(hint) = hint.filter(|_| compared.is_none()) {
            compared = self.api.compare(hint.as_str(), head.sha.as_str()).await?.filter(|it| it.merge_base != head.sha);
        }
        let (base, diff) = compared.map(|it| (it.merge_base, it.diff)).unzip();
        // Against the default branch, a ghstack head differs by its whole stack.
        let mut diff = diff.flatten().filter(|_| !(pull.is_ghstack() && is_current));
        if diff.is_none() && is_current {
            diff = self.api.pull_diff(pull.number).await?;
        }
        head.base = base;
        (head.files, head.patch) = diff.map(|diff| (diff.files, diff.patch)).unzip();
        Ok(())
    }

    /// The pull request that this one is stacked on. A protected branch is a lasting one, even if it is itself
    /// waiting to be merged somewhere.
    pub async fn pull_below(&self, pull: &Pull) -> Result<Option<Pull>> {
        if pull.target == self.repo.default_branch || self.read_rules(&pull.target).await? {
            return Ok(None);
        }
        if let Some(lower) = self.store.pulls().opened_from(self.id, &pull.target, AsOf::Latest)? {
            return Ok(Some(lower));
        }
        let owner = self.repo.name.as_str().split('/').next().unwrap_or_default();
        let listed = self.api.pulls_from(owner, &pull.target).await?;
        let lower = listed.into_iter().find(|it: &PullInfo| it.pull.closed_at.is_none() && !it.pull.fork);
        lower.map(|info| self.note_pull(&info).map(|()| info.pull)).transpose()
    }

    /// Fetches the pull requests below. Returns the branch under them all.
    async fn collect_stack(&self, pull: &Pull) -> Result<String> {
        if pull.is_ghstack() {
            for number in pull.ghstack_neighbours().1.into_iter().take(MAX_STACK) {
                // The list is the author's own text, so a number in it may be anything.
                if self.store.pulls().get(self.id, number, AsOf::Latest)?.is_none()
                    && let Some(info) = super::tolerate("ghstack", self.api.pull(number).await.map_err(Into::into))?
                {
                    self.note_pull(&info)?;
                }
                if let Some(lower) = self.store.pulls().get(self.id, number, AsOf::Latest)? {
                    self.collect_head(&lower).await?;
                }
            }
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

    /// A log can say anything, so its word is taken only for this very head and a commit of the target.
    pub(super) async fn note_tested_bases(&self, pull: &Pull, head: &Sha) -> Result<()> {
        let mut jobs = self.store.jobs().on(self.id, head)?;
        jobs.retain(|it| it.failed_job.is_some() && it.job.base.is_none());
        if !jobs.is_empty() {
            self.derive()?;
        }
        let mut verdicts: Vec<(Sha, bool)> = Vec::new();
        for stored in jobs {
            let scan = stored.failed_job.map(|failed_job| self.store.scans().get(failed_job)).transpose()?.flatten();
            let checkout = scan
                .and_then(|(read, _)| read.scan.checkout)
                .filter(|it| it.head == head.as_str() && !stored.job.log_is_summary);
            let Some(base) = checkout.and_then(|it| it.base.parse::<Sha>().ok()).filter(|base| base != head) else {
                continue;
            };
            let trusted = match verdicts.iter().find(|(sha, _)| *sha == base) {
                Some((_, trusted)) => *trusted,
                None => self.is_on_target(pull, &base).await?,
            };
            verdicts.push((base.clone(), trusted));
            if trusted {
                self.store.jobs().save(self.id, &self.repo, &Job { base: Some(base), ..stored.job })?;
            }
        }
        Ok(())
    }

    async fn is_on_target(&self, pull: &Pull, base: &Sha) -> Result<bool> {
        let target = if pull.is_ghstack() { &self.repo.default_branch } else { &pull.target };
        if self.store.commits().get(self.id, base, Some(target))?.is_some() {
            return Ok(true);
        }
        Ok(self.api.compare(target, base.as_str()).await?.is_some_and(|it| it.merge_base == *base))
    }

    /// Judges, fetches the nearest commit that the verdict lacked, and judges again.
    async fn collect_baselines(&self, pr: u32, trunk: &str) -> Result<()> {
        let mut reader = self.reader()?;
        let mut done: Vec<Sha> = Vec::new();
        for _ in 0..MAX_BASELINE_FETCHES {
            let Some(judgement) = query::pull(&mut reader, pr, self.moment_for(pr)?)? else { break };
            let mut fetched = false;
            for (sha, role) in wanted(&judgement) {
                if done.contains(sha) {
                    continue;
                }
                done.push(sha.clone());
                let is_new_base = role == Role::Base && self.store.commits().get(self.id, sha, None)?.is_none();
                // The commit under a queue entry is the entry before it, which is on no branch yet.
                if role != Role::Other && self.store.pulls().with_head(self.id, sha)?.is_empty() {
                    self.list_from(trunk, sha).await?;
                }
                // A red base may have been re-run since, between two cycles.
                let is_red =
                    role == Role::Base && self.store.jobs().on(self.id, sha)?.iter().any(|it| it.failed_job.is_some());
                let before = self.store.fetches().get(self.id, sha)?.map(|fetch| fetch.revision);
                self.collect_commit(sha, if is_red { Freshness::Latest } else { Freshness::Stored }).await?;
                fetched = is_new_base || before != self.store.fetches().get(self.id, sha)?.map(|fetch| fetch.revision);
                if fetched {
                    break;
                }
            }
            if !fetched {
                break;
            }
            self.derive()?;
            reader.forget();
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Base,
    Ancestor,
    Other,
}

/// The commits that a judgement looked at for its comparisons, the most needed first.
fn wanted(judgement: &Judgement) -> Vec<(&Sha, Role)> {
    let mut wanted = Vec::new();
    for judgement in [judgement].into_iter().chain(judgement.queue.as_deref()) {
        let histories = || {
            judgement
                .facts
                .failed_jobs
                .iter()
                .filter(|failed| failed.job.state == State::Failed)
                .map(|failed| &failed.history)
        };
        let as_role = |role| move |results| (sha_of(results), role);
        wanted.extend(histories().flat_map(|it| &it.below).map(|(_, results)| (&results.sha, Role::Other)));
        wanted.extend(histories().filter_map(|it| it.ancestors.first()).map(as_role(Role::Base)));
        wanted
            .extend(judgement.facts.base.iter().filter(|_| histories().next().is_none()).map(|sha| (sha, Role::Other)));
        wanted.extend(histories().flat_map(|it| it.ancestors.iter().skip(1)).map(as_role(Role::Ancestor)));
        let around = judgement
            .facts
            .relands
            .iter()
            .flat_map(|it| it.during.iter().take(3).chain(it.before.first()).chain(it.after.first()));
        wanted.extend(around.map(as_role(Role::Other)));
        if judgement.verdict.jobs.iter().any(|job| job.class == Some(Class::BrokenBase)) {
            wanted.extend(histories().flat_map(|it| it.descendants.iter().rev().take(5)).map(as_role(Role::Other)));
        }
    }
    wanted
}

fn sha_of(results: &Results) -> &Sha {
    &results.sha
}
