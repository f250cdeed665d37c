//! Replays failed jobs in time order, learning as it goes. The backtest and the daemon's learning are this one loop.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::hindsight;
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::model::{
    AsOf, Class, Example, Execution, Facts, Judged, PastFailure, Reason, Replay, Signature, Snapshot, Span, Time,
};
use crate::store::{Reader, RepoId, Store, StoredFailure};
use crate::{classify, learn};

const PROGRESS: &str = "learning";
/// Failed jobs replayed in one transaction.
const BATCH: u32 = 2_000;

/// How far the stored learning has come, and under which rules and thresholds.
#[derive(PartialEq, Serialize, Deserialize)]
struct Progress {
    scanner: Signature,
    config: String,
    /// Another release may judge otherwise.
    #[serde(default)]
    release: String,
    day: Time,
}

impl Progress {
    fn new(settings: &Settings, day: Time) -> Result<Self> {
        let (scanner, config) = (scanner_hash(&settings.scanner), settings.judging_text()?);
        Ok(Self { scanner, config, release: env!("CARGO_PKG_VERSION").to_owned(), day })
    }

    /// Nothing if what is stored would not be learnt in the same way now.
    fn day(store: &Store, repo: RepoId, settings: &Settings) -> Result<Option<Time>> {
        let Some(stored) = store.state().get::<Self>(repo, PROGRESS)? else { return Ok(None) };
        Ok((stored == Self::new(settings, stored.day)?).then_some(stored.day))
    }
}

/// Failed jobs with their verdicts, and all that hindsight knows of their outcomes.
pub struct Replayed {
    /// In time order.
    pub examples: Vec<Example>,
    /// How many are left out because they have not been replayed yet.
    pub waiting: usize,
}

/// Gets how many failed jobs are done, of how many.
pub type OnProgress<'a> = &'a dyn Fn(usize, usize);

struct Replayer<'a> {
    reader: Reader<'a>,
    /// In time order.
    examples: Vec<Example>,
    snapshot: Option<Arc<Snapshot>>,
    /// When a snapshot was last considered. Days count from the first failed job, so that no verdict depends on the
    /// calendar.
    day: Option<Time>,
}

impl<'a> Replayer<'a> {
    /// With nothing learnt.
    fn new(mut reader: Reader<'a>) -> Self {
        reader.use_snapshot(None);
        Self { reader, examples: Vec::new(), snapshot: None, day: None }
    }

    /// Replays the last `most` of `jobs`, and stores nothing.
    fn finish(mut self, jobs: Vec<StoredFailure>, most: usize, progress: OnProgress) -> Result<Replayed> {
        let (waiting, total) = (jobs.len().saturating_sub(most), jobs.len().min(most));
        for (done, failed) in jobs.into_iter().skip(waiting).enumerate() {
            self.learn_until(failed.job.at);
            self.replay(failed.job)?;
            progress(done + 1, total);
        }
        hindsight::add(self.reader.store(), self.reader.repo_id(), &mut self.examples)?;
        Ok(Replayed { examples: self.examples, waiting })
    }

    /// Learns from what was known at the start of the day of `at`. Returns the snapshot if there is a new one.
    fn learn_until(&mut self, at: Time) -> Option<Arc<Snapshot>> {
        let last = *self.day.get_or_insert(at);
        let day = last + Span::DAY.times((at - last).0 / Span::DAY.0);
        if day <= last {
            return None;
        }
        self.day = Some(day);
        let fresh =
            learn::snapshot(self.snapshot.as_deref(), &self.examples, day, self.reader.policy()).map(Arc::new)?;
        self.snapshot = Some(fresh.clone());
        self.reader.use_snapshot(self.snapshot.clone());
        Some(fresh)
    }

    fn replay(&mut self, past: PastFailure) -> Result<&Example> {
        let (job, subject) = self.reader.subject_of(&past)?.context("a failed job is missing from its commit")?;
        let facts = self.reader.facts(&subject, past.at)?;
        let (pr, author) = facts.change.as_ref().map(|change| (change.pull.number, change.pull.author.clone())).unzip();
        let first = self.judge(facts, &job)?;
        let settled = match self.reader.round_end(&job, past.at + learn::SETTLING)?.filter(|end| *end > past.at) {
            Some(end) => Some(self.reader.facts(&subject, end).and_then(|facts| self.judge(facts, &job))?),
            None => None,
        };
        let place = self.examples.partition_point(|example| example.job.at <= past.at);
        self.examples
            .insert(place, Example { job: past, replay: Replay { pr, author: author.flatten(), first, settled } });
        Ok(&self.examples[place])
    }

    fn judge(&mut self, mut facts: Facts, job: &Arc<Execution>) -> Result<Judged> {
        let policy = self.reader.policy();
        let mut needed = classify::possible_causes(&facts, policy, job);
        needed.push(job.clone());
        self.reader.add_failed_jobs(&mut facts, &needed)?;
        let verdict = classify::job(&facts, policy, job);
        let class = verdict.class.unwrap_or(Class::Unknown);
        let by_fixed_checks = class.is_excused() && verdict.assessment.is_none() && verdict.caused_by.is_empty();
        let excuses =
            verdict.failures.iter().filter(|_| by_fixed_checks).map(|(failure, reason)| (*reason, failure.signature));
        Ok(Judged {
            class,
            reason: verdict.reason.unwrap_or(Reason::NoLog),
            excuses: excuses.collect(),
            assessment: verdict.assessment,
        })
    }
}

/// Replays everything from the start, and stores nothing.
pub fn backtest(store: &Store, repo: RepoId, settings: &Settings, progress: OnProgress) -> Result<Replayed> {
    store.read_transaction(|| {
        let reader = Reader::new(store, repo, &settings.config.verdicts, scanner_hash(&settings.scanner))?;
        Replayer::new(reader).finish(store.learning().failed_jobs(repo)?, usize::MAX, progress)
    })
}

/// The same, going on from the stored replays with the newest `most` failed jobs that have none.
pub fn so_far(store: &Store, repo: RepoId, settings: &Settings, most: usize, progress: OnProgress) -> Result<Replayed> {
    store.read_transaction(|| {
        let (scanner, learning) = (scanner_hash(&settings.scanner), store.learning());
        let reader = Reader::new(store, repo, &settings.config.verdicts, scanner)?;
        match Progress::day(store, repo, settings)? {
            None => Replayer::new(reader).finish(learning.failed_jobs(repo)?, most, progress),
            day => {
                let (examples, snapshot) =
                    (learning.examples(repo, u32::MAX)?, learning.snapshot(repo, scanner, AsOf::Latest)?);
                let rest = learning.unreplayed_jobs(repo, Time(i64::MAX), u32::MAX)?;
                Replayer { reader, examples, snapshot, day }.finish(rest, most, progress)
            }
        }
    })
}

/// Replays the next batch of failed jobs that have not been, and stores the snapshots that they lead to.
/// Returns whether more are waiting.
pub fn learn_some(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<bool> {
    let scanner = scanner_hash(&settings.scanner);
    store.atomically(|| {
        let mut day = Progress::day(store, repo, settings)?;
        let counts = day.map(|day| store.learning().replay_counts(repo, day)).transpose()?;
        // When much history arrives from before the newest snapshot, every later score would have differed.
        if counts.is_none_or(|(replayed, late)| late > replayed / 10) {
            store.learning().forget(repo)?;
            day = None;
        }
        let jobs = store.learning().unreplayed_jobs(repo, now - learn::SETTLING, BATCH)?;
        let more = jobs.len() == BATCH as usize;
        let until = if more { jobs.last().map_or(now, |last| last.job.at) } else { now - learn::SETTLING };
        let examples = if day.is_some_and(|day| until - day >= Span::DAY) {
            store.learning().examples(repo, learn::WINDOW as u32)?
        } else {
            Vec::new()
        };
        let reader = Reader::new(store, repo, &settings.config.verdicts, scanner)?;
        let snapshot = store.learning().snapshot(repo, scanner, AsOf::Latest)?;
        let mut replayer = Replayer { reader, examples, snapshot, day };
        let learn_until = |replayer: &mut Replayer, at| {
            replayer.learn_until(at).map_or(Ok(()), |snapshot| store.learning().save_snapshot(repo, scanner, &snapshot))
        };
        for failed in jobs {
            learn_until(&mut replayer, failed.job.at)?;
            store.learning().save_replay(failed.failed_job, &replayer.replay(failed.job)?.replay)?;
        }
        if replayer.day.is_some() {
            learn_until(&mut replayer, until)?;
        }
        if let Some(day) = replayer.day {
            store.state().set(repo, PROGRESS, &Progress::new(settings, day)?)?;
        }
        Ok(more)
    })
}

pub fn learn_all(store: &Store, repo: RepoId, settings: &Settings, now: Time) -> Result<()> {
    while learn_some(store, repo, settings, now)? {}
    Ok(())
}
