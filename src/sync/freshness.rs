//! Says what is up to date, stale, due or missing, and is the only writer of the records that tell.
//!
//! News about a commit raises its generation. A fetch clears only the generation that it began with, so news that
//! comes during a fetch is not lost. A pull request's `changes` does the same for publishing.

use std::collections::HashSet;
use std::sync::Mutex;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::concurrency::lock;
use super::records::Records;
use crate::config::Config;
use crate::github::RunInfo;
use crate::model::{Gap, Sha, Source, Span, Status, Time};
use crate::store::{Fetch, GapScope, Polled, RepoId, Store, Watch};

/// Lists are read this far behind their cursors, for records that appear late.
pub const OVERLAP: Span = Span::MINUTE.times(10);
pub const PULLS_CURSOR: &str = "pulls_read";
pub const ISSUES_CURSOR: &str = "issues_read";
const CI_CONFIG_KEY: &str = "ci_config";
const IDLE_KEY: &str = "idle";
/// What one fetch of a commit reads.
const COMMIT_SOURCES: [Source; 4] = [Source::Runs, Source::Logs, Source::CheckRuns, Source::Statuses];
/// In one cycle: each branch's unfinished commits, the red ones that may have been re-run, and unread builds.
const BRANCH_COMMITS: usize = 40;
const RED_COMMITS: u32 = 5;
const UNREAD_BUILDS: u32 = 100;
/// However short the interval, a cycle may take this long.
const SHORTEST_LIFE: Span = Span::MINUTE.times(5);
const REJUDGED_KEY: &str = "rejudged";
/// With no new evidence, a verdict changes only as old evidence leaves its window.
const REJUDGE_EVERY: Span = Span::HOUR.times(6);
/// An idle repository gets a whole cycle after one to two of these, for what no fingerprint shows. They are spread out
/// so that not all repositories wake at once.
const WAKE_AFTER: Span = Span::HOUR;

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// Ask GitHub, which costs no quota if nothing has changed.
    Latest,
    /// What is stored will do, unless it is known to be behind or unfinished.
    Stored,
}

/// How up to date the store is about one commit.
#[derive(Clone)]
pub struct CommitState {
    fetch: Fetch,
    gaps: Vec<Gap>,
    is_unfinished: bool,
}

impl CommitState {
    /// Whether there is nothing to ask for, unless news comes.
    pub fn is_final(&self) -> bool {
        self.fetch.complete && !self.fetch.stale && !self.is_unfinished && self.gaps.is_empty()
    }

    /// Whether there is news that has not been fetched.
    pub fn is_behind(&self) -> bool {
        self.fetch.stale
    }

    pub fn was_ever_fetched(&self) -> bool {
        self.fetch.at.is_some()
    }

    pub fn lacks(&self, source: Source) -> bool {
        self.gaps.iter().any(|gap| gap.source == source)
    }
}

pub fn commit_state(db: &Records, sha: &Sha) -> Result<CommitState> {
    let (fetch, mut gaps) = (fetch_of(db, sha)?, db.store.gaps().get(db.id, GapScope::Commit(sha))?);
    gaps.retain(|gap| COMMIT_SOURCES.contains(&gap.source));
    let is_unfinished = is_running(db, sha)? || predates_ci_config(db, sha, &fetch)?;
    Ok(CommitState { fetch, gaps, is_unfinished })
}

fn fetch_of(db: &Records, sha: &Sha) -> Result<Fetch> {
    Ok(db.store.fetches().get(db.id, sha)?.unwrap_or_default())
}

/// Rises whenever what is stored about a commit changes.
pub fn revision(db: &Records, sha: &Sha) -> Result<i64> {
    fetch_of(db, sha).map(|fetch| fetch.revision)
}

pub fn is_behind(db: &Records, sha: &Sha) -> Result<bool> {
    fetch_of(db, sha).map(|fetch| fetch.stale)
}

/// Whether anything on a commit is still to end or to arrive.
pub fn is_running(db: &Records, sha: &Sha) -> Result<bool> {
    db.store.fetches().is_unfinished(db.id, sha)
}

/// Whether a commit's statuses were last looked at before the systems that are configured now were.
fn predates_ci_config(db: &Records, sha: &Sha, fetch: &Fetch) -> Result<bool> {
    let entries = &db.config().ci;
    if entries.is_empty() {
        return Ok(false);
    }
    let addresses: Vec<String> =
        entries.iter().map(|it| format!("{} {}", it.system, it.url.as_ref().map_or("", |url| url.as_str()))).collect();
    let since = match db.store.state().get::<(Vec<String>, Time)>(db.id, CI_CONFIG_KEY)? {
        Some((known, since)) if known == addresses => since,
        _ => db.store.state().set(db.id, CI_CONFIG_KEY, &(addresses, db.now)).map(|()| db.now)?,
    };
    Ok(fetch.at.is_some_and(|at| at < since) && db.store.builds().has_other_jobs(db.id, sha)?)
}

/// A service has something newer. The commit is behind until a fetch that begins after this has ended.
pub fn note_news(db: &Records, sha: &Sha) -> Result<()> {
    db.store.fetches().note_news(db.id, sha)
}

/// The holder of a commit's lock has saved a part of what is new. The commit is behind until that fetch has ended.
pub fn note_partly_fetched(db: &Records, sha: &Sha) -> Result<()> {
    db.store.fetches().note_stale(db.id, sha)
}

/// Something that no service lists has changed what is stored about a commit.
pub fn note_changed(db: &Records, sha: &Sha) -> Result<()> {
    db.store.fetches().note_changed(db.id, sha)
}

/// Ends the fetch that began in the state `before`. What the token may not read is not asked for again in filling in
/// the history, so it leaves a commit complete.
pub fn note_fetched(db: &Records, sha: &Sha, before: &CommitState, gaps: &[Gap]) -> Result<()> {
    let complete = !gaps.iter().any(Gap::is_temporary);
    db.store.atomically(|| {
        db.store.fetches().note_fetched(db.id, sha, db.now, complete, before.fetch.generation)?;
        db.store.gaps().replace(db.id, GapScope::Commit(sha), &COMMIT_SOURCES, gaps)
    })
}

/// Records how reading one source went.
pub fn note_read(db: &Records, scope: GapScope, source: Source, gap: Option<Gap>) -> Result<()> {
    db.store.gaps().replace(db.id, scope, &[source], gap.as_slice())
}

/// The gaps that bear on more than one commit.
pub fn shared_gaps(db: &Records) -> Result<Vec<Gap>> {
    db.store.gaps().shared(db.id)
}

/// The lists of changes have been read as they were at `at`. An answer outlasts two failed cycles, as `/healthz` does.
pub fn note_polled(store: &Store, id: RepoId, config: &Config, at: Time) -> Result<()> {
    store.fetches().note_polled(id, Polled { at, good_for: config.poll.interval.0.times(3).max(SHORTEST_LIFE) })
}

/// Whether another repository in the database has gone without a poll for days.
pub fn is_unserved(db: &Records, other: RepoId) -> Result<bool> {
    Ok(db.store.fetches().polled(other)?.is_none_or(|polled| db.now - polled.at > Span::DAY.times(2)))
}

pub fn polled_at(db: &Records) -> Result<Option<Time>> {
    Ok(db.store.fetches().polled(db.id)?.map(|polled| polled.at))
}

/// Has the lists of pull requests and issues read from their starts.
pub fn forget_cursors(db: &Records) -> Result<()> {
    [PULLS_CURSOR, ISSUES_CURSOR].into_iter().try_for_each(|key| db.store.state().remove(db.id, key))
}

/// Whether a run has ended, and has been fetched whole since it last changed.
pub fn has_run(db: &Records, info: &RunInfo) -> Result<bool> {
    let version = db.store.jobs().run_version(db.id, &info.run.sha, info.run.id)?;
    Ok(info.run.conclusion.is_some() && version == Some((info.attempt, info.updated_at)))
}

/// Of the runs that come again and again on a branch commit, a fetch takes only the newest.
pub fn was_passed_over(db: &Records, info: &RunInfo) -> Result<bool> {
    let fetched_at = fetch_of(db, &info.run.sha)?.at;
    Ok(info.is_repeating() && info.run.conclusion.is_some() && Some(info.updated_at + OVERLAP) < fetched_at)
}

/// A branch's commits since `since` that are not final, newest first.
pub fn unfinished_commits(db: &Records, branch: &str, since: Time) -> Result<Vec<(Sha, Time)>> {
    db.store.fetches().unfinished_commits(db.id, branch, since)
}

/// Heads that were pushed over, or whose pull requests closed, while their jobs were still running.
pub fn unfinished_heads(db: &Records, since: Time) -> Result<Vec<Sha>> {
    db.store.fetches().unfinished_heads(db.id, since)
}

/// Branch commits that are new or were last seen running, and a few red ones that may have been re-run.
pub fn commits_to_refresh(db: &Records) -> Result<Vec<(Sha, Freshness)>> {
    let (since, mut commits) = (db.now - Span::DAY, Vec::new());
    let watched_since = db.store.state().get(db.id, "watched_since")?.unwrap_or(db.now);
    db.store.state().set(db.id, "watched_since", &watched_since)?;
    for branch in db.store.commits().branches(db.id)? {
        for (sha, at) in unfinished_commits(db, &branch, since)?.into_iter().take(BRANCH_COMMITS) {
            // Commits from before the first start that were never fetched are history, and wait their turn.
            if at >= watched_since || fetch_of(db, &sha)?.at.is_some() {
                commits.push((sha, Freshness::Stored));
            }
        }
    }
    let red = db.store.fetches().red_commits(db.id, &db.repo.default_branch, since, RED_COMMITS)?;
    Ok(commits.into_iter().chain(red.into_iter().map(|sha| (sha, Freshness::Latest))).collect())
}

/// When to ask again for builds that have been unread since `since`. The wait grows with the trouble.
pub fn next_try_at_builds(since: Time, now: Time) -> Time {
    now + (now - since).clamp(Span(1), Span::DAY)
}

pub fn commits_with_builds_due(db: &Records) -> Result<Vec<Sha>> {
    db.store.builds().due(db.id, db.now, UNREAD_BUILDS)
}

/// Whether a pull request has news, or jobs running.
pub fn has_news(watch: &Watch) -> bool {
    watch.due || watch.running
}

/// Whether something about its head is still to be read, which only a whole cycle asks for.
pub fn awaits_data(db: &Records, watch: &Watch) -> Result<bool> {
    let has_gaps = !db.store.gaps().get(db.id, GapScope::Commit(&watch.head))?.is_empty();
    Ok(has_gaps || is_running(db, &watch.head)? || db.store.fetches().is_behind(db.id, &watch.head)?)
}

pub fn may_be_active(watch: &Watch, since: Time) -> bool {
    watch.seen_at.max(watch.active_at) >= Some(since)
}

/// Whether its news is followed. A check that has passed must not outlast its verdict, however old the pull request is.
pub fn is_followed(watch: &Watch, active_since: Time) -> bool {
    may_be_active(watch, active_since) || watch.has_passed_check
}

/// What all of a repository's verdicts rest on now. `context` stands for what is not in the store.
pub fn evidence(db: &Records, context: &str) -> Result<String> {
    let retries = db.store.commands().count_automatic_since(db.id, db.now - Span::HOUR)?;
    Ok(format!("{context} {:x} {retries}", db.store.evidence_stamp(db.id, db.now)?))
}

/// Whether every followed pull request has lately been published on this very evidence.
pub fn was_rejudged_on(db: &Records, evidence: &str) -> Result<bool> {
    let last = db.store.state().get::<(String, Time)>(db.id, REJUDGED_KEY)?;
    Ok(last.is_some_and(|(known, at)| known == evidence && db.now - at < REJUDGE_EVERY))
}

/// A cycle that has outlasted its poll has published nothing anew.
pub fn note_rejudged(db: &Records, evidence: Option<String>) -> Result<()> {
    let is_current = db.store.fetches().polled(db.id)?.is_some_and(|polled| db.now - polled.at <= polled.good_for);
    match evidence.filter(|_| is_current) {
        Some(evidence) => db.store.state().set(db.id, REJUDGED_KEY, &(evidence, db.now)),
        None => db.store.state().remove(db.id, REJUDGED_KEY),
    }
}

/// Whether it is judged again even on the same evidence. A check that passed on an excuse ends as soon as that is old.
pub fn may_change_with_time(watch: &Watch, now: Time) -> bool {
    has_lapsed(watch, now) || (watch.has_passed_check && watch.status != Some(Status::Passed))
}

/// Whether time alone may have changed its verdict.
pub fn has_lapsed(watch: &Watch, now: Time) -> bool {
    watch.true_until.is_some_and(|until| until < now)
}

/// Whether what was last published about a pull request rests on its head as that is stored now.
pub fn is_published(db: &Records, pr: u32) -> Result<bool> {
    let Some(watch) = db.watch(pr)? else { return Ok(true) };
    Ok(watch.judged.map(|(judged, _)| judged) == Some(revision(db, &watch.head)?))
}

/// The commits that one pass has fetched, so that it fetches none twice.
#[derive(Default)]
pub struct FetchedInPass(Mutex<HashSet<Sha>>);

impl FetchedInPass {
    pub fn contains(&self, sha: &Sha) -> bool {
        lock(&self.0).contains(sha)
    }

    /// Whether what is stored will do.
    pub fn is_fresh(&self, sha: &Sha, state: &CommitState, wanted: Freshness) -> bool {
        (!state.is_behind() && self.contains(sha)) || (wanted == Freshness::Stored && state.is_final())
    }

    pub fn insert(&self, sha: &Sha) {
        lock(&self.0).insert(sha.clone());
    }

    /// Lets a commit be fetched again in this pass.
    pub fn expect_news(&self, sha: &Sha) {
        lock(&self.0).remove(sha);
    }
}

/// Written after a whole cycle that left nothing to do.
#[derive(Serialize, Deserialize)]
struct Idle {
    /// Taken before that cycle.
    fingerprint: String,
    until: Time,
}

/// The fingerprint with which a repository went idle, unless it is time to wake or the store has news.
pub fn idle_fingerprint(store: &Store, id: RepoId, now: Time, active_for: Span) -> Result<Option<String>> {
    let Some(idle) = store.state().get::<Idle>(id, IDLE_KEY)?.filter(|idle| now < idle.until) else { return Ok(None) };
    let is_awake =
        store.repos().has_new_import(id)?
            || store.watches().all(id)?.iter().any(|watch| {
                may_be_active(watch, now - active_for) || (watch.has_passed_check && has_lapsed(watch, now))
            });
    Ok((!is_awake).then_some(idle.fingerprint))
}

/// After a whole cycle. `fingerprint` is nothing unless the cycle did all that it set out to do.
pub fn note_idle(db: &Records, fingerprint: Option<String>) -> Result<()> {
    let until = db.now + WAKE_AFTER + Span(fastrand::i64(0..WAKE_AFTER.0));
    match fingerprint {
        Some(fingerprint) if commits_to_refresh(db)?.is_empty() => {
            db.store.state().set(db.id, IDLE_KEY, &Idle { fingerprint, until })
        }
        _ => db.store.state().remove(db.id, IDLE_KEY),
    }
}
