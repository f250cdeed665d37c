//! Fetches all that is on one commit, and records which sources could not be read in full.

use std::collections::HashSet;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::collector::{Collector, reading};
use super::records::Records;
use super::runs::{Artifacts, Refetch};
use crate::github::{CommitKind, CommitRuns, RunInfo, Suite};
use crate::model::{Gap, GapCause, Sha, Source};
use crate::store::{self, Fetch, GapScope};
use crate::sync::concurrency::lock;

const SOURCES: [Source; 4] = [Source::Runs, Source::Logs, Source::CheckRuns, Source::Statuses];

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// Ask GitHub, which costs no quota if nothing has changed.
    Latest,
    /// What is stored will do, unless it is known to be behind or unfinished.
    Stored,
}

/// What the store has of a commit.
pub(super) struct Stored {
    pub fetch: Fetch,
    pub gaps: Vec<Gap>,
    is_unfinished: bool,
    kind: CommitKind,
}

/// How fetching a commit's workflow runs went.
struct Actions {
    /// The check suites of all its runs, if they are known.
    suites: Option<HashSet<i64>>,
    has_ended_run: bool,
    gaps: Vec<Gap>,
}

impl Stored {
    pub fn is_final(&self) -> bool {
        self.fetch.complete && !self.fetch.stale && !self.is_unfinished && self.gaps.is_empty()
    }
}

impl Records<'_> {
    pub(super) fn stored(&self, sha: &Sha) -> Result<Stored> {
        let mut gaps = self.store.gaps().get(self.id, GapScope::Commit(sha))?;
        gaps.retain(|gap| SOURCES.contains(&gap.source));
        Ok(Stored {
            fetch: self.store.fetches().get(self.id, sha)?.unwrap_or_default(),
            gaps,
            is_unfinished: self.store.fetches().is_unfinished(self.id, sha)? || self.predates_ci_config(sha)?,
            kind: self.kind_of(sha)?,
        })
    }

    /// What the token may not read is not asked for again in filling in the history, so it leaves a commit complete.
    fn note_fetched(&self, sha: &Sha, gaps: &[Gap]) -> Result<()> {
        self.store.atomically(|| {
            self.store.fetches().note_fetched(self.id, sha, self.now, !gaps.iter().any(Gap::is_temporary))?;
            self.store.gaps().replace(self.id, GapScope::Commit(sha), &SOURCES, gaps)
        })
    }
}

impl Collector {
    /// After an error the commit counts as behind.
    pub fn collect_commit<'a>(&'a self, sha: &'a Sha, freshness: Freshness) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let _only_one = self.repository.commit_locks.lock(sha).await;
            let stored = self.db_with(sha, |db, sha| db.stored(sha)).await?;
            let is_fresh = !stored.fetch.stale && lock(&self.fetched.commits).contains(sha);
            if is_fresh || (freshness == Freshness::Stored && stored.is_final()) {
                return Ok(());
            }
            match Box::pin(self.fetch_commit(sha, &stored)).await {
                Ok(gaps) => self.db_with(sha, move |db, sha| db.note_fetched(sha, &gaps)).await?,
                Err(error) => {
                    // Merely failing to look again at a finished commit leaves nothing behind.
                    if !store::is_fault(&error) && !stored.is_final() {
                        self.db_with(sha, |db, sha| db.store.fetches().note_stale(db.id, sha)).await?;
                    }
                    return Err(error);
                }
            }
            lock(&self.fetched.commits).insert(sha.clone());
            Ok(())
        })
    }

    /// Fetches one run that a list has shown, and nothing else on its commit, which therefore stays behind.
    pub fn collect_run(&self, info: RunInfo) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let sha = info.run.sha.clone();
            let _only_one = self.repository.commit_locks.lock(&sha).await;
            let fetched = self.fetch_runs(&sha, vec![info], Refetch::Changed).await?;
            let mut gaps = self.fetch_output(&sha, fetched, Artifacts::OnlyForReports).await?;
            gaps.retain(|gap| gap.source == Source::CheckRuns);
            self.db_with(&sha, move |db, sha| {
                gaps.into_iter().try_for_each(|gap| db.store.gaps().add(db.id, GapScope::Commit(sha), gap))
            })
            .await
        })
    }

    /// Fetches which Actions jobs a head has and how they ended, and waits for no download.
    pub async fn collect_jobs(&self, sha: &Sha) -> Result<()> {
        let runs = self.api.runs_on(sha, CommitKind::Head).await?.runs;
        self.fetch_runs(sha, runs, Refetch::Changed).await.map(drop)
    }

    async fn fetch_commit(&self, sha: &Sha, stored: &Stored) -> Result<Vec<Gap>> {
        let lacks_annotations = stored.gaps.iter().any(|gap| gap.source == Source::CheckRuns);
        let refetch = match lacks_annotations && !self.is_switched_off(reading(Source::CheckRuns)) {
            true => Refetch::Annotations,
            false => Refetch::Changed,
        };
        let (actions, others) =
            tokio::join!(self.fetch_actions(sha, stored.kind, refetch), self.fetch_other_ci(sha, stored.kind));
        let (mut actions, others) = (actions?, others?);
        if let Some(suites) = &others.suites {
            // Every run has a check suite, so each list shows what the other has left out.
            if self.lacks_a_run(sha, stored.kind, &actions, suites).await? {
                // The run may only have been created between the two answers.
                actions = self.fetch_actions(sha, stored.kind, Refetch::Changed).await?;
                if self.lacks_a_run(sha, stored.kind, &actions, suites).await? {
                    actions.gaps.push(Gap { source: Source::Runs, cause: GapCause::CutShort });
                }
            }
            if suites.is_empty() && actions.has_ended_run {
                actions.gaps.push(Gap { source: Source::CheckRuns, cause: GapCause::CutShort });
            }
        }
        Box::pin(self.fetch_builds(sha, others.linked)).await?;
        let mut gaps = actions.gaps;
        self.scan(Some(sha)).await?;
        gaps.extend(others.gaps);
        gaps.sort();
        gaps.dedup();
        Ok(gaps)
    }

    async fn fetch_actions(&self, sha: &Sha, kind: CommitKind, refetch: Refetch) -> Result<Actions> {
        let CommitRuns { runs, suites } = match self.read(Source::Runs, self.api.runs_on(sha, kind)).await? {
            Ok(listed) => listed,
            Err(gap) => return Ok(Actions { suites: None, has_ended_run: false, gaps: vec![gap] }),
        };
        let has_ended_run = runs.iter().any(|info| info.run.conclusion.is_some());
        let fetched = self.fetch_runs(sha, runs, refetch).await?;
        Ok(Actions { suites, has_ended_run, gaps: Box::pin(self.fetch_output(sha, fetched, Artifacts::All)).await? })
    }

    /// Whether a suite of Actions belongs to none of the runs. On a head, one that passed could change nothing.
    async fn lacks_a_run(&self, sha: &Sha, kind: CommitKind, actions: &Actions, suites: &[Suite]) -> Result<bool> {
        let Some(listed) = &actions.suites else { return Ok(false) };
        let matters =
            |it: &&Suite| it.is_of_actions() && it.has_checks() && (kind == CommitKind::OnBranch || !it.has_passed());
        let unlisted: Vec<&Suite> = suites.iter().filter(matters).filter(|it| !listed.contains(&it.id)).collect();
        if unlisted.is_empty() {
            return Ok(false);
        }
        // Under a workflow's token, the bot's own check makes such a suite where there is no run.
        let checks = self.read(Source::CheckRuns, self.api.checks(sha, unlisted, &self.config().check.name)).await?;
        Ok(!checks.is_ok_and(|checks| checks.is_empty()))
    }
}
