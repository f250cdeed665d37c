//! Fetches all that is on one commit, and records which sources could not be read in full.

use std::collections::HashSet;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::actions_output::fetch_actions_output;
use super::builds::fetch_builds;
use super::reports::fetch_other_ci;
use super::runs::{Artifacts, Refetch, fetch_runs};
use crate::github::{CommitKind, CommitRuns, RunInfo, Suite};
use crate::model::{Gap, GapCause, Sha, Source};
use crate::store::{self, GapScope};
use crate::sync::context::{SyncContext, reading};
use crate::sync::deletions::forget_deleted_runs_on;
use crate::sync::freshness::{self, CommitState, Freshness};
use crate::sync::scanning::scan_saved;

/// News that comes during a fetch calls for a second at once. Still more waits for the next pass.
const MAX_FETCHES: usize = 2;

/// How fetching a commit's workflow runs went.
struct Actions {
    /// The check suites of all its runs, if they are known.
    suites: Option<HashSet<i64>>,
    has_ended_run: bool,
    gaps: Vec<Gap>,
}

/// After an error the commit counts as behind.
pub fn collect_commit<'a>(c: &'a SyncContext, sha: &'a Sha, wanted: Freshness) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let _only_one = c.repository.commit_locks.lock(sha).await;
        for _ in 0..MAX_FETCHES {
            let (state, kind) =
                c.db_with(sha, |db, sha| Ok((freshness::commit_state(db, sha)?, db.kind_of(sha)?))).await?;
            if c.fetched.is_fresh(sha, &state, wanted) {
                break;
            }
            match Box::pin(fetch_commit(c, sha, &state, kind)).await {
                Ok(gaps) => c.db_with(sha, move |db, sha| freshness::note_fetched(db, sha, &state, &gaps)).await?,
                Err(error) => {
                    // Merely failing to look again at a finished commit leaves nothing behind.
                    if !store::is_fault(&error) && !state.is_final() {
                        c.db_with(sha, freshness::note_partly_fetched).await?;
                    }
                    return Err(error);
                }
            }
            c.fetched.insert(sha);
        }
        Ok(())
    })
}

/// Fetches one run that a list has shown, and nothing else on its commit, which therefore stays behind.
pub fn collect_run(c: &SyncContext, info: RunInfo) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let sha = info.run.sha.clone();
        let _only_one = c.repository.commit_locks.lock(&sha).await;
        let fetched = fetch_runs(c, &sha, vec![info], Refetch::Changed).await?;
        let gaps = fetch_actions_output(c, &sha, fetched, Artifacts::OnlyForReports).await?;
        let Some(gap) = gaps.into_iter().find(|gap| gap.source == Source::CheckRuns) else { return Ok(()) };
        c.db_with(&sha, move |db, sha| freshness::note_read(db, GapScope::Commit(sha), gap.source, Some(gap))).await
    })
}

/// Fetches which Actions jobs a head has and how they ended, and waits for no download.
pub async fn collect_jobs(c: &SyncContext, sha: &Sha) -> Result<()> {
    let runs = c.api.runs_on(sha, CommitKind::Head).await?.runs;
    let has_saved = !fetch_runs(c, sha, runs, Refetch::Changed).await?.is_empty();
    // Their output is news even to a fetch that is under way, since this holds no lock against it.
    if has_saved { c.db_with(sha, freshness::note_news).await } else { Ok(()) }
}

async fn fetch_commit(c: &SyncContext, sha: &Sha, state: &CommitState, kind: CommitKind) -> Result<Vec<Gap>> {
    let refetch = match state.lacks(Source::CheckRuns) && !c.is_switched_off(reading(Source::CheckRuns)) {
        true => Refetch::Annotations,
        false => Refetch::Changed,
    };
    let (actions, others) = tokio::join!(fetch_actions(c, sha, kind, refetch), fetch_other_ci(c, sha, kind));
    let (mut actions, others) = (actions?, others?);
    if let Some(suites) = &others.suites {
        // Every run has a check suite, so each list shows what the other has left out.
        if lacks_a_run(c, sha, kind, &actions, suites).await? {
            // The run may only have been created between the two answers.
            actions = fetch_actions(c, sha, kind, Refetch::Changed).await?;
            if lacks_a_run(c, sha, kind, &actions, suites).await? {
                actions.gaps.push(Gap { source: Source::Runs, cause: GapCause::CutShort });
            }
        }
        if suites.is_empty() && actions.has_ended_run {
            actions.gaps.push(Gap { source: Source::CheckRuns, cause: GapCause::CutShort });
        }
    }
    Box::pin(fetch_builds(c, sha, others.linked)).await?;
    let mut gaps = actions.gaps;
    scan_saved(c, Some(sha)).await?;
    gaps.extend(others.gaps);
    gaps.sort();
    gaps.dedup();
    Ok(gaps)
}

async fn fetch_actions(c: &SyncContext, sha: &Sha, kind: CommitKind, refetch: Refetch) -> Result<Actions> {
    let CommitRuns { runs, suites, ids } = match c.read(Source::Runs, c.api.runs_on(sha, kind)).await? {
        Ok(listed) => listed,
        Err(gap) => return Ok(Actions { suites: None, has_ended_run: false, gaps: vec![gap] }),
    };
    forget_deleted_runs_on(c, sha, &ids).await?;
    let has_ended_run = runs.iter().any(|info| info.run.conclusion.is_some());
    let fetched = fetch_runs(c, sha, runs, refetch).await?;
    Ok(Actions { suites, has_ended_run, gaps: Box::pin(fetch_actions_output(c, sha, fetched, Artifacts::All)).await? })
}

/// Whether a suite of Actions belongs to none of the runs. On a head, one that passed could change nothing.
async fn lacks_a_run(
    c: &SyncContext,
    sha: &Sha,
    kind: CommitKind,
    actions: &Actions,
    suites: &[Suite],
) -> Result<bool> {
    let Some(listed) = &actions.suites else { return Ok(false) };
    let matters =
        |it: &&Suite| it.is_of_actions() && it.has_checks() && (kind == CommitKind::OnBranch || !it.has_passed());
    let unlisted: Vec<&Suite> = suites.iter().filter(matters).filter(|it| !listed.contains(&it.id)).collect();
    if unlisted.is_empty() {
        return Ok(false);
    }
    // Under a workflow's token, the bot's own check makes such a suite where there is no run.
    let checks = c.read(Source::CheckRuns, c.api.checks(sha, unlisted, &c.config().check.name)).await?;
    Ok(!checks.is_ok_and(|checks| checks.is_empty()))
}
