//! Answers questions from the store, for the daemon, the command line and the web pages alike.
//! A replay only moves the moment.

pub mod accuracy;
pub mod branch;
pub mod digest;
pub mod flakes;
mod hindsight;
pub mod log;
pub mod occurrences;
pub mod precedents;
mod ranking;
pub mod readiness;
pub mod replay;
pub mod rollup;
pub mod stats;
pub mod unrecognised;
pub mod wrapped;

use anyhow::Result;

pub use ranking::Ranking;

use crate::classify;
use crate::model::{CommitVerdict, Facts, State, Time};
use crate::store::{Reader, Subject};

/// A verdict with the facts that it was made from.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub facts: Facts,
    pub verdict: CommitVerdict,
    /// The pull request's commit in the merge queue, if that failed since its last push.
    pub queue: Option<Box<Judgement>>,
}

pub fn commit(reader: &mut Reader, subject: &Subject, at: Time) -> Result<Judgement> {
    let facts = reader.store().read_transaction(|| {
        let mut facts = reader.facts(subject, at)?;
        let mut unsuccessful = classify::current_jobs(&facts);
        unsuccessful.retain(|job| matches!(job.state, State::Failed | State::Cancelled));
        reader.add_failed_jobs(&mut facts, &unsuccessful)?;
        Ok(facts)
    })?;
    let verdict = classify::commit(&facts, reader.policy());
    Ok(Judgement { facts, verdict, queue: None })
}

/// A pull request's newest head; nothing if it has none.
pub fn pull(reader: &mut Reader, pr: u32, at: Time) -> Result<Option<Judgement>> {
    let (store, repo) = (reader.store(), reader.repo_id());
    let Some(head) = store.pulls().newest_head(repo, pr, false, at)? else { return Ok(None) };
    let queued = store.pulls().newest_head(repo, pr, true, at)?.filter(|entry| entry.at >= head.at);
    let queue = queued.map(|entry| commit(reader, &Subject::Head(entry), at)).transpose()?;
    let queue = queue.filter(|queue| queue.verdict.failed().next().is_some()).map(Box::new);
    Ok(Some(Judgement { queue, ..commit(reader, &Subject::Head(head), at)? }))
}
