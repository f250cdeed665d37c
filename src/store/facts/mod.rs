//! Gathers the facts for one commit as of one moment. Every lookup is an index seek with a bound, so its cost does
//! not grow with the database.

mod branch;
mod cache;
mod failed_jobs;
mod hidden;
mod history;
mod innocence;
mod other_runs;
mod past;
mod paths;
mod reland;
mod relatives;
mod shards;
mod shared_head;
mod timeline;
mod usual;
mod wrapped;

use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;

pub use self::branch::BRANCH_REACH;
use self::cache::{Cache, Place};
use super::columns::ShaId;
use super::jobs::{RUN_COLUMNS, read_run};
use super::pulls::{HEAD_COLUMNS, read_head};
use super::{RepoId, Selection, Store};
use crate::model::directives::IssueDirectives;
use crate::model::{
    AsOf, Change, Execution, Facts, Head, Past, PastFailure, Policy, Pull, Repo, Run, Sha, Signature, Snapshot, Time,
};
use crate::model::{Completeness, Gap};

/// How many pull requests deep a stack is followed.
const MAX_STACK: usize = 20;

#[derive(Clone, Debug)]
pub enum Subject {
    Head(Head),
    /// A branch commit if `on_branch`; otherwise a pull request's head, where it is one.
    Commit {
        sha: Sha,
        on_branch: bool,
    },
}

/// Reads one repository. It remembers what it has read, so make a new one after writing.
pub struct Reader<'a> {
    store: &'a Store,
    id: RepoId,
    repo: Arc<Repo>,
    policy: &'a Policy,
    scanner: Signature,
    directives: Arc<IssueDirectives>,
    snapshot: Option<Arc<Snapshot>>,
    cache: Cache,
}

/// The pull requests under a head, nearest first, and the branch commit under them all.
struct StackBase {
    below: Vec<(u32, ShaId)>,
    base: Option<Arc<Place>>,
    branch: String,
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a Store, id: RepoId, policy: &'a Policy, scanner: Signature) -> Result<Self> {
        let directives = store.issues().directives(id, &policy.labels)?;
        let snapshot = store.learning().snapshot(id, scanner, AsOf::Latest)?;
        let repo = Arc::new(store.repos().get(id)?);
        Ok(Self { store, id, repo, policy, scanner, directives, snapshot, cache: Cache::default() })
    }

    pub fn store(&self) -> &'a Store {
        self.store
    }

    pub fn repo_id(&self) -> RepoId {
        self.id
    }

    pub fn policy(&self) -> &'a Policy {
        self.policy
    }

    pub fn directives(&self) -> &IssueDirectives {
        &self.directives
    }

    /// Forgets what has been read once that is much.
    pub fn trim(&mut self) {
        self.cache.trim();
    }

    /// Replaces the newest stored snapshot, for a replay of the past.
    pub fn use_snapshot(&mut self, snapshot: Option<Arc<Snapshot>>) {
        self.snapshot = snapshot;
    }

    /// All that has been read so far, which is all that the verdicts made from it rest on.
    pub fn into_selection(self) -> Selection {
        self.cache.into_selection()
    }

    /// The facts without the failed jobs' details; [`Reader::add_failed_jobs`] adds those that are wanted.
    pub fn facts(&mut self, subject: &Subject, at: Time) -> Result<Facts> {
        self.cache.trim();
        let (sha, head) = match subject {
            Subject::Head(head) => (&head.sha, Some(head.clone())),
            Subject::Commit { sha, on_branch } => (sha, self.head_with(sha, *on_branch, at)?),
        };
        let place = self.place_of(sha)?;
        let (as_of, is_outdated) = self.store.fetches().as_of(self.id, sha, at)?;
        let mut facts = Facts {
            repo: self.repo.clone(),
            at,
            as_of,
            sha: sha.clone(),
            branch: self.repo.default_branch.clone(),
            base: None,
            change: None,
            jobs: Vec::new(),
            runs: Vec::new(),
            base_runs: Vec::new(),
            failed_jobs: Vec::new(),
            past: Past::default(),
            relands: Vec::new(),
            directives: self.directives.clone(),
            actions: Vec::new(),
            required_checks: Vec::new(),
            expected_workflows: Vec::new(),
            snapshot: self.snapshot.clone().filter(|snapshot| snapshot.at <= at),
            completeness: Completeness::ReadInFull,
        };
        let Some(place) = place else { return Ok(facts) };
        facts.jobs = self.all_executions(place.id, at)?;
        facts.runs = self.runs(place.id, at)?;
        let sql = "SELECT record FROM actions WHERE sha = ? AND at <= ? ORDER BY at, record";
        facts.actions = self.store.db.records(sql, params![place.id, at])?;
        let mut gaps = self.store.gaps().bearing_on(place.id)?;
        gaps.extend(is_outdated.then_some(Gap::OUTDATED));
        facts.completeness = Completeness::of(gaps);

        if let Some(head) = head {
            let pull = self.store.pulls().get(self.id, head.pr, at)?.unwrap_or_else(|| Pull {
                number: head.pr,
                target: self.repo.default_branch.clone(),
                ..Pull::default()
            });
            self.cache.note_pull(head.pr);
            let stack_base = self.stack_base(&pull, head.base.as_ref(), at)?;
            let (above, below) = pull.ghstack_neighbours();
            let stack = above.into_iter().chain(below).chain(stack_base.below.iter().map(|(pr, _)| *pr)).collect();
            facts.required_checks = self.store.commits().required_checks(self.id, &pull, at)?;
            facts.relands = self.relands(&pull, at)?;
            facts.branch = stack_base.branch;
            facts.base = head.base.clone();
            let queued = place.head(at).is_some_and(|head| head.queued);
            if !queued {
                facts.expected_workflows = self.expected_workflows(&head, at)?;
            }
            let sql = "SELECT s.sha FROM heads h JOIN shas s ON s.id = h.sha WHERE h.repo = ? AND pr = ? AND at <= ?";
            let heads = self.store.db.column(sql, params![self.id, head.pr, at])?.into_iter().collect();
            let is_shared = self.keep_own_runs(&mut facts.jobs, &place, (&pull, &head), at)?;
            facts.change = Some(Change { pull, head, stack, queued, is_shared, heads });
        } else if let Some(commit) = place.commit(at) {
            facts.branch = commit.branch.to_string();
            facts.base = commit.previous.map(|id| self.place(id)).transpose()?.map(|parent| parent.sha.clone());
            facts.jobs.retain(|job| job.trigger.tests_branch() || place.head(at).is_none());
        }
        if let Some(base) = facts.base.clone().filter(|_| !facts.runs.is_empty())
            && let Some(base) = self.place_of(&base)?
        {
            facts.base_runs = self.runs(base.id, at)?;
        }
        Ok(facts)
    }

    /// A past failure's job, and what it tested: a commit can be both a head and on a branch.
    pub fn subject_of(&mut self, past: &PastFailure) -> Result<Option<(Arc<Execution>, Subject)>> {
        let Some(place) = self.place_of(&past.sha)? else { return Ok(None) };
        let jobs = self.stored_on(place.id)?;
        let job = jobs.iter().map(|stored| &stored.job).find(|job| job.id == past.id && job.key == past.key);
        Ok(job.map(|job| {
            let on_branch = job.trigger.tests_branch() && place.commit(past.at).is_some();
            (job.clone(), Subject::Commit { sha: past.sha.clone(), on_branch })
        }))
    }

    /// When the last of a job's siblings ended, up to `limit`. Later attempts come after the verdict, and do not count.
    pub fn round_end(&mut self, job: &Execution, limit: Time) -> Result<Option<Time>> {
        let Some(place) = self.place_of(&job.sha)? else { return Ok(None) };
        let jobs = self.all_executions(place.id, limit)?;
        let same_round = jobs.iter().filter(|other| other.attempt <= job.attempt && other.key != job.key);
        Ok(same_round.filter_map(|other| other.completed_at).max())
    }

    fn head_with(&mut self, sha: &Sha, on_branch: bool, at: Time) -> Result<Option<Head>> {
        let Some(place) = self.place_of(sha)? else { return Ok(None) };
        if place.head(at).is_none() || (on_branch && place.commit(at).is_some()) {
            return Ok(None);
        }
        let sql = format!("SELECT {HEAD_COLUMNS} FROM heads h WHERE sha = ? AND at <= ? ORDER BY at, pr LIMIT 1");
        self.store.db.one(&sql, params![place.id, at], read_head)
    }

    fn runs(&self, sha: ShaId, at: Time) -> Result<Vec<Run>> {
        let sql = format!(
            "SELECT {RUN_COLUMNS} FROM runs r WHERE sha = ? AND at <= ? AND (NOT has_jobs OR conclusion IS NULL)"
        );
        self.store.db.all(&sql, params![sha, at], read_run)
    }

    fn stack_base(&mut self, pull: &Pull, base: Option<&Sha>, at: Time) -> Result<StackBase> {
        let base = base.map(|sha| self.place_of(sha)).transpose()?.flatten();
        let mut stack_base = StackBase { below: Vec::new(), base, branch: pull.target.clone() };
        if pull.is_ghstack() {
            stack_base.branch.clone_from(&self.repo.default_branch);
            for pr in pull.ghstack_neighbours().1.into_iter().take(MAX_STACK) {
                if let Some(head) = self.store.pulls().newest_head(self.id, pr, false, at)?
                    && let Some(place) = self.place_of(&head.sha)?
                {
                    self.cache.note_pull(pr);
                    stack_base.below.push((pr, place.id));
                }
            }
            return Ok(stack_base);
        }
        while let Some(base) = stack_base.base.clone().filter(|base| base.commit(at).is_none()) {
            // The base may be a push of the lower pull request that was never seen as its head.
            let lower = match base.head(at) {
                Some(head) => Some((head.pr, head.base)),
                None => self.unseen_lower_head(&stack_base.branch, at)?,
            };
            let Some((pr, next)) = lower else { break };
            if stack_base.below.len() == MAX_STACK || stack_base.below.iter().any(|(_, sha)| *sha == base.id) {
                stack_base.base = None;
                break;
            }
            stack_base.below.push((pr, base.id));
            stack_base.base = next.map(|id| self.place(id)).transpose()?;
            if let Some(target) = self.target_of(pr, at)? {
                stack_base.branch = target.to_string();
            }
        }
        Ok(stack_base)
    }

    fn unseen_lower_head(&mut self, branch: &str, at: Time) -> Result<Option<(u32, Option<ShaId>)>> {
        let Some(lower) = self.store.pulls().below(self.id, branch, at)? else { return Ok(None) };
        let base = self.store.pulls().newest_head(self.id, lower.number, false, at)?.and_then(|head| head.base);
        Ok(Some((lower.number, base.map(|sha| self.store.db.sha_id(self.id, &sha)).transpose()?.flatten())))
    }
}
