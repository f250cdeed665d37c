//! Fetches the commits that a pull request's failures are compared with: judge, fetch what the verdict lacked, and
//! judge again. Each wave reaches further back, so that a far baseline takes few round trips and a near one few requests.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::files::{fetch_files, wants_files};
use super::outlines::{WantedOutline, fetch_outlines};
use crate::http::Priority;
use crate::model::{Class, Gap, GapCause, Head, Results, Sha, Source, State};
use crate::query::Judgement;
use crate::store::{GapScope, Reader};
use crate::sync::commit::collect::collect_commit;
use crate::sync::commit::reports::source_of;
use crate::sync::concurrency::in_parallel;
use crate::sync::context::SyncContext;
use crate::sync::freshness::{self, Freshness};
use crate::sync::lists::branches::list_from;
use crate::sync::records::Records;

/// How many ancestors each wave may fetch. The rest follow in the next pass, or with the history.
const WAVES: [usize; 6] = [0, 2, 8, 20, 20, 14];
/// Of those, the ones that only show since when the branch has been broken.
const MAX_EARLIER: usize = 10;
const LATER_COMMITS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Base,
    /// An ancestor up to the nearest that has a result.
    Baseline,
    /// An ancestor behind that.
    Earlier,
    Other,
}

/// What one judgement looked at.
struct Compared {
    /// The most needed first.
    wanted: Vec<(Sha, Role)>,
    /// For the head and its queue entry: the commits that would change a comparison if they were misread, each with
    /// the source that lists the job.
    relied_on: Vec<(Sha, Vec<(Sha, Source)>)>,
    unexplained: Vec<Unexplained>,
    outlines: Vec<WantedOutline>,
    wants_files: bool,
}

/// A judgement made before its pull request was collected.
pub struct Forecast {
    /// The head and its revision. The forecast holds while they stay as they are.
    of: (Head, i64),
    compared: Compared,
}

struct MissingCommit {
    sha: Sha,
    role: Role,
    freshness: Freshness,
    /// It is taken to be on the branch, and it or its parent is not on record.
    needs_listing: bool,
}

/// For pull requests that are not expected to have news. Judged together, they share most of what is read.
pub fn forecasts(db: &Records, pulls: &[u32]) -> Result<HashMap<u32, Forecast>> {
    let (mut reader, mut forecasts) = (db.reader()?, HashMap::new());
    for pr in pulls.iter().copied() {
        if let Some(of) = red_head(db, pr)? {
            forecasts.extend(compared_with(db, &mut reader, pr)?.map(|compared| (pr, Forecast { of, compared })));
        }
    }
    Ok(forecasts)
}

/// With its revision. Nothing while it is in the merge queue, where a second commit is judged.
fn red_head(db: &Records, pr: u32) -> Result<Option<(Head, i64)>> {
    let Some(head) = db.newest_head(pr)? else { return Ok(None) };
    if db.store.jobs().unsuccessful_on(db.id, &head.sha)?.is_empty() || db.queue_entry(&head)?.is_some() {
        return Ok(None);
    }
    freshness::revision(db, &head.sha).map(|revision| Some((head, revision)))
}

pub async fn collect_baselines(
    c: &SyncContext,
    pr: u32,
    trunk: &str,
    forecast: Option<Forecast>,
) -> Result<Vec<Unexplained>> {
    let is_urgent = c.api.priority() == Priority::Urgent;
    let (mut done, mut earlier_left) = (HashSet::new(), MAX_EARLIER);
    let judge = move |db: &Records| compared_with(db, &mut db.reader()?, pr);
    let first = move |db: &Records| match forecast {
        Some(Forecast { of, compared }) if red_head(db, pr)?.as_ref() == Some(&of) => Ok(Some(compared)),
        _ => judge(db),
    };
    let Some(mut compared) = c.query(first).await? else { return Ok(Vec::new()) };
    for mut ancestors_left in WAVES {
        let mut wanted = compared.wanted.clone();
        wanted.retain(|(sha, _)| !done.contains(sha));
        let mut missing = c.db(move |db| missing_commits(db, wanted, is_urgent)).await?;
        missing.retain(|commit| {
            let is_ancestor = matches!(commit.role, Role::Baseline | Role::Earlier);
            if (is_ancestor && ancestors_left == 0) || (commit.role == Role::Earlier && earlier_left == 0) {
                return false;
            }
            ancestors_left -= usize::from(is_ancestor);
            earlier_left -= usize::from(commit.role == Role::Earlier);
            done.insert(commit.sha.clone())
        });
        let fetches: Vec<_> = missing.into_iter().map(|commit| fetch_compared(c, commit, trunk)).collect();
        if in_parallel(fetches, || c.width()).await?.contains(&true) {
            compared = c.query(judge).await?.unwrap_or(compared);
        }
    }
    let Compared { relied_on, unexplained, outlines, wants_files, .. } = compared;
    if wants_files {
        fetch_files(c).await?;
    }
    c.db(move |db| relied_on.iter().try_for_each(|(head, commits)| note_baseline(db, head, commits))).await?;
    fetch_outlines(c, outlines).await.map(|()| unexplained)
}

/// Returns whether the store may have changed.
async fn fetch_compared(c: &SyncContext, commit: MissingCommit, trunk: &str) -> Result<bool> {
    let before = c.db_with(&commit.sha, freshness::revision).await?;
    if commit.needs_listing {
        list_from(c, trunk, &commit.sha).await?;
    }
    collect_commit(c, &commit.sha, commit.freshness).await?;
    Ok(commit.needs_listing
        || commit.freshness == Freshness::Stored
        || before != c.db_with(&commit.sha, freshness::revision).await?)
}

fn compared_with(db: &Records, reader: &mut Reader, pr: u32) -> Result<Option<Compared>> {
    let Some(judgement) = db.judge_with(reader, pr)? else { return Ok(None) };
    let judgements = || [&judgement].into_iter().chain(judgement.queue.as_deref());
    Ok(Some(Compared {
        wanted: judgements().flat_map(wanted).collect(),
        relied_on: judgements().map(|it| (it.facts.sha.clone(), relied_on(it))).collect(),
        outlines: WantedOutline::of(&judgement),
        wants_files: wants_files(db, &judgement)?,
        unexplained: judgements().flat_map(Unexplained::of).collect(),
    }))
}

/// Those of `wanted` for which GitHub must be asked.
fn missing_commits(db: &Records, wanted: Vec<(Sha, Role)>, is_urgent: bool) -> Result<Vec<MissingCommit>> {
    let (mut missing, mut seen) = (Vec::new(), HashSet::new());
    for (sha, role) in wanted.into_iter().filter(|(sha, _)| seen.insert(sha.clone())) {
        // The commit under a queue entry is the entry before it, which is on no branch yet.
        let needs_listing = role != Role::Other
            && !db.has_with_parent(&sha)?
            && (db.is_on_a_branch(&sha)? || db.store.pulls().with_head(db.id, &sha)?.is_empty());
        let is_final = freshness::commit_state(db, &sha)?.is_final();
        // A red base may have been re-run since the last cycle, and urgent work follows no cycle at all.
        let may_have_moved =
            role == Role::Base && (is_urgent || !db.store.jobs().unsuccessful_on(db.id, &sha)?.is_empty());
        if needs_listing || may_have_moved || !is_final {
            let freshness = if may_have_moved && is_final { Freshness::Latest } else { Freshness::Stored };
            missing.push(MissingCommit { sha, role, freshness, needs_listing });
        }
    }
    Ok(missing)
}

/// A result that was not read would let an older one stand in for it.
fn note_baseline(db: &Records, head: &Sha, relied_on: &[(Sha, Source)]) -> Result<()> {
    let mut gap = None;
    for (sha, source) in relied_on {
        let state = freshness::commit_state(db, sha)?;
        if !state.was_ever_fetched() || state.lacks(*source) {
            gap = Some(Gap { source: Source::Baseline, cause: GapCause::Unavailable });
        }
    }
    freshness::note_read(db, GapScope::Commit(head), Source::Baseline, gap)
}

/// How many of a job's ancestors it takes to reach one on which it ended; nothing if none has.
fn distance_to_result(ancestors: &[Results]) -> Option<usize> {
    let has_result =
        |results: &Results| results.jobs.iter().any(|job| matches!(job.state, State::Passed | State::Failed));
    ancestors.iter().position(has_result).map(|index| index + 1)
}

fn relied_on(judgement: &Judgement) -> Vec<(Sha, Source)> {
    let mut commits = HashSet::new();
    for failed in &judgement.facts.failed_jobs {
        let (history, source) = (&failed.history, source_of(&failed.job.key.source));
        let ancestors = history.ancestors.iter().take(distance_to_result(&history.ancestors).unwrap_or(0));
        commits.extend(ancestors.chain(history.below.iter().map(|(_, results)| results)).map(|it| (&it.sha, source)));
    }
    commits.into_iter().map(|(sha, source)| (sha.clone(), source)).collect()
}

fn wanted(judgement: &Judgement) -> Vec<(Sha, Role)> {
    let facts = &judgement.facts;
    let failed = facts.failed_jobs.iter().filter(|failed| failed.job.state == State::Failed);
    let histories: Vec<_> = failed.map(|failed| &failed.history).collect();
    let (mut wanted, mut seen) = (Vec::new(), HashSet::new());
    let mut want = |sha: &Sha, role| wanted.extend(seen.insert(sha.clone()).then(|| (sha.clone(), role)));
    histories.iter().flat_map(|it| &it.below).for_each(|(_, results)| want(&results.sha, Role::Other));
    histories.iter().filter_map(|it| it.ancestors.first()).for_each(|results| want(&results.sha, Role::Base));
    facts.base.iter().filter(|_| histories.is_empty()).for_each(|sha| want(sha, Role::Other));
    for history in &histories {
        let reach = distance_to_result(&history.ancestors).unwrap_or(usize::MAX);
        history.ancestors.iter().take(reach).for_each(|results| want(&results.sha, Role::Baseline));
    }
    histories.iter().flat_map(|it| &it.ancestors).for_each(|results| want(&results.sha, Role::Earlier));
    for reland in &facts.relands {
        let around = reland.during.iter().take(3).chain(reland.before.first()).chain(reland.after.first());
        around.for_each(|results| want(&results.sha, Role::Other));
    }
    if judgement.verdict.jobs.iter().any(|job| job.class == Some(Class::BrokenBase)) {
        let later = histories.iter().flat_map(|it| it.descendants.iter().rev().take(LATER_COMMITS));
        later.for_each(|results| want(&results.sha, Role::Other));
    }
    wanted
}

/// A failure that the base does not account for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unexplained {
    pub branch: String,
    /// Nothing for another CI system.
    pub workflow: Option<String>,
}

impl Unexplained {
    pub fn of(judgement: &Judgement) -> BTreeSet<Self> {
        let is_open = |class| !matches!(class, Some(Class::BrokenBase | Class::Waived | Class::Infra));
        let failed = judgement.verdict.failed().filter(|it| is_open(it.class) && it.caused_by.is_empty());
        let workflows = failed.map(|it| it.job.key.source.is_actions().then(|| it.job.key.workflow.clone()));
        workflows.map(|workflow| Self { branch: judgement.facts.branch.clone(), workflow }).collect()
    }
}
