//! What is to be published about a pull request, made from the store alone.

use std::cmp::Reverse;

use anyhow::Result;
use sha2::{Digest as _, Sha256};

use super::check::check_run;
use super::commands::plan_retries;
use crate::config::CheckMode;
use crate::github::CheckRun;
use crate::model::{AsOf, Decision, Gap, State, Status, Time, stable_hash};
use crate::query::{self, Judgement};
use crate::report::{self, Comment, Digest};
use crate::store::{Posted, Reader, Subject, Watch};
use crate::sync::{Records, freshness};

/// Why a pull request is being published.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// It has just been collected. When that began, it had fallen due this many times.
    Collected { changes: u64 },
    /// News from elsewhere may bear on it.
    Rejudged,
}

/// Which differences are worth an edit.
#[derive(Clone, Copy, PartialEq)]
pub enum Edits {
    Any,
    /// Between cycles: more than the number of jobs running.
    InSubstance,
}

pub struct Draft {
    /// As it was when the draft was made.
    pub watch: Watch,
    pub judgement: Judgement,
    /// Nothing if it is muted or inactive.
    pub comment: Option<Comment>,
    /// Whether a comment is to be created if there is none.
    pub may_create: bool,
    /// On its head, and on its commit in the merge queue, which a required check must report on too.
    pub checks: Vec<CheckRun>,
    occasion: Occasion,
    judged: (i64, String),
    active_at: Time,
    true_until: Option<Time>,
    is_active: bool,
    is_running: bool,
    is_behind: bool,
}

/// Makes drafts that share what has been read.
pub struct Drafter<'a> {
    db: &'a Records<'a>,
    reader: Reader<'a>,
    /// Changes when even a green pull request must be judged again.
    context: String,
}

impl<'a> Drafter<'a> {
    pub fn new(db: &'a Records<'a>) -> Result<Self> {
        let reader = db.reader()?;
        let (incidents, gaps) = (reader.directives().incidents(db.now), freshness::shared_gaps(db)?);
        let context = format!("{} {:?} {:?} {incidents:?} {gaps:?}", env!("CARGO_PKG_VERSION"), db.config(), db.repo);
        Ok(Self { db, reader, context: hex::encode(&Sha256::digest(context)[..8]) })
    }

    pub fn evidence(&self) -> Result<String> {
        freshness::evidence(self.db, &self.context)
    }

    /// Nothing if it is closed, or green with nothing changed.
    pub fn draft(&mut self, pr: u32, occasion: Occasion) -> Result<Option<Draft>> {
        let (db, config) = (self.db, self.db.config());
        let Some((watch, head)) = db.watch(pr)?.zip(db.newest_head(pr)?) else { return Ok(None) };
        let (revision, is_behind) = (freshness::revision(db, &watch.head)?, freshness::is_behind(db, &watch.head)?);
        let (sharing, required) = (
            sharing_its_head(db, &watch)?,
            db.pull(pr)?.map(|pull| db.store.commits().required_checks(db.id, &pull, AsOf::Latest)),
        );
        let own_context = stable_hash(
            0,
            required.transpose()?.unwrap_or_default().into_iter().chain(sharing.iter().map(u32::to_string)),
        );
        let judged = (revision, format!("{}{own_context:x}", self.context));
        let is_settled =
            watch.status == Some(Status::Passed) && sharing.is_empty() && !freshness::has_lapsed(&watch, db.now);
        let is_unchanged = !is_behind && is_settled && watch.judged.as_ref() == Some(&judged);
        if is_unchanged && matches!(occasion, Occasion::Rejudged) {
            return Ok(None);
        }
        let Some(judgement) = db.judge_with(&mut self.reader, pr)? else { return Ok(None) };
        let (facts, verdict, entry) = (&judgement.facts, &judgement.verdict, db.queue_entry(&head)?);
        // A long cycle has outlasted its own poll. The next begins at once, and judges it again.
        if matches!(occasion, Occasion::Rejudged) && facts.completeness.gaps() == [Gap::OUTDATED] {
            return Ok(None);
        }
        let signs_of_life = [
            db.store.jobs().activity(db.id, &watch.head)?.map(|(_, last)| last),
            entry.as_ref().map(|entry| entry.at),
            facts.actions.last().map(|action| action.at),
            watch.refreshed_at,
        ];
        let active_at = signs_of_life.into_iter().flatten().fold(head.at, Time::max);
        let is_active = active_at >= db.now - config.comment.active_for;
        let is_running = verdict.count(State::Pending) > 0
            || entry.as_ref().map_or(Ok(false), |entry| freshness::is_running(db, &entry.sha))?;

        // A check that has passed must not outlast its verdict, however old the pull request is.
        let has_checks = config.post
            && config.check.mode != CheckMode::Off
            && (is_active || watch.has_check_run || watch.checks[0].is_some());
        let comment = (is_active || has_checks).then(|| report::comment(&judgement, config)).transpose()?;
        let (mut checks, mut true_until) = (Vec::new(), verdict.true_until);
        if let Some(comment) = comment.as_ref().filter(|_| has_checks) {
            // A check is the commit's, so pull requests that share one get the worst of their verdicts.
            let mut verdicts = vec![(severity(&judgement), Reverse(pr), check_run(config, &judgement, comment, pr)?)];
            for other in sharing {
                if let Some(its) = db.judge_with(&mut self.reader, other)? {
                    true_until = true_until.into_iter().chain(its.verdict.true_until).min();
                    verdicts.push((
                        severity(&its),
                        Reverse(other),
                        check_run(config, &its, &report::comment(&its, config)?, other)?,
                    ));
                }
            }
            checks
                .extend(verdicts.into_iter().max_by_key(|(severity, pr, _)| (*severity, *pr)).map(|(.., check)| check));
            if let Some(entry) = entry {
                let queued = query::commit(&mut self.reader, &Subject::Head(entry), facts.at)?;
                checks.push(check_run(config, &queued, &report::comment(&queued, config)?, pr)?);
            }
        }
        let is_muted = facts.change.as_ref().is_some_and(|change| change.pull.has_label(&config.comment.mute_label));
        Ok(Some(Draft {
            comment: comment.filter(|_| is_active && !is_muted),
            may_create: !watch.refuses_comments
                && (!config.comment.only_on_failure || verdict.failed().next().is_some() || judgement.queue.is_some()),
            true_until,
            is_behind: is_behind || !watch.detailed,
            watch,
            judgement,
            checks,
            occasion,
            judged,
            active_at,
            is_active,
            is_running,
        }))
    }
}

/// The other open pull requests whose head is the same commit.
fn sharing_its_head(db: &Records, watch: &Watch) -> Result<Vec<u32>> {
    let mut others = Vec::new();
    for pr in db.store.pulls().with_head(db.id, &watch.head)?.into_iter().filter(|pr| *pr != watch.pr) {
        others.extend(db.watch(pr)?.filter(|other| other.head == watch.head).map(|_| pr));
    }
    others.sort_unstable();
    Ok(others)
}

fn severity(judgement: &Judgement) -> u8 {
    match judgement.verdict.decision {
        Decision::Allow => 0,
        Decision::Wait => 1,
        Decision::Block => 2,
    }
}

impl Draft {
    /// Whether what is there, if anything, differs from what the comment should say.
    pub fn is_news(&self, posted: Option<&Posted>, edits: Edits) -> bool {
        let Some(comment) = &self.comment else { return false };
        match posted.map(|posted| posted.digest.clone().map(Digest)) {
            None => self.may_create,
            Some(None) => true,
            Some(Some(said)) if edits == Edits::Any => said != comment.digest,
            Some(Some(said)) => said.differs_in_substance(&comment.digest),
        }
    }

    pub fn unwritten_checks(&self) -> Vec<(usize, &CheckRun)> {
        let checks = self.checks.iter().enumerate();
        checks.filter(|(slot, check)| self.watch.checks[*slot].as_ref() != Some(&check.digest)).collect()
    }

    /// Records that all of it is on GitHub, and orders the automatic retries that it calls for.
    pub fn finish(&self, db: &Records) -> Result<()> {
        if self.is_active {
            plan_retries(db, &self.judgement)?;
        }
        db.store.watches().update(db.id, self.watch.pr, |watch| {
            if watch.head != self.watch.head {
                return;
            }
            (watch.status, watch.running) = (Some(self.judgement.verdict.status), self.is_running);
            (watch.active_at, watch.judged) = (Some(self.active_at), Some(self.judged.clone()));
            watch.true_until = self.true_until;
            match self.occasion {
                Occasion::Collected { changes } => {
                    (watch.due, watch.checked_at) = (self.is_behind || watch.changes != changes, Some(db.now));
                }
                Occasion::Rejudged => watch.due = self.watch.due || watch.changes != self.watch.changes,
            }
        })
    }
}
