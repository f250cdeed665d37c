//! What `learn` had concluded by one date. It reaches `classify` as a fact, and is stored and exported as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumIter, IntoEnumIterator};

use std::sync::Arc;

use super::{AsOf, Class, Family, FollowUp, JobId, JobKey, Outcome, Reason, Sha, Signature, Time, stable_hash};

/// What the model looks at. Each is a number near the range -3 to 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumCount, EnumIter)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    JobRecord,
    CauseRecord,
    PairRecord,
    NoSiblingFailed,
    SiblingsFailed,
    SiblingsFailedAlike,
    SiblingsPassed,
    TwinsPassed,
    TwinsFailed,
    FailsForOthersNow,
    FailsForOthersLately,
    CauseForOthersNow,
    CauseForOthersLately,
    FirstPush,
    PassedLastPush,
    PassedSameDiff,
    FailedLastPush,
    FailedSameDiff,
    FailedEarlierAttempt,
    FailsOnSameBase,
    PassesOnSameBase,
    PassesBelow,
    FailsBelow,
    RanFullLength,
    EndedEarly,
    AuthorRecord,
    AuthorFailsLately,
    FailingStreak,
    SameCauseLastPush,
    OnlyRebased,
    PassedOnThisBase,
    RanLong,
    PassesForOthersNow,
    FailsAtSamePointForOthers,
}

pub type Inputs = [f32; Input::COUNT];

/// How many failures of some kind turned out unrelated, and how many real.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally(pub f32, pub f32);

/// What a job failed with, as the model counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Failure(Signature),
    /// Nothing could be read.
    Unread,
}

impl Cause {
    pub fn all(signatures: &[Signature]) -> impl Iterator<Item = Self> {
        signatures.iter().map(|it| Self::Failure(*it)).chain(signatures.is_empty().then_some(Self::Unread))
    }
}

/// A short stable name for something that outcomes are counted by.
pub fn tally_key(key: Option<&JobKey>, cause: Option<Cause>, author: Option<&str>) -> Signature {
    let key = key.map_or(["", ""], |key| [key.workflow.as_str(), key.name.as_str()]);
    let seed = match cause {
        Some(Cause::Failure(signature)) => signature.0 | 1,
        Some(Cause::Unread) => 1,
        None => 0,
    };
    Signature(stable_hash(seed, [key[0], key[1], author.unwrap_or_default()]))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Time,
    pub overall: Tally,
    pub tallies: BTreeMap<Signature, Tally>,
    /// For each cause, the author with the most unrelated outcomes, and their weight.
    #[serde(default)]
    pub top_authors: BTreeMap<Signature, (Signature, f32)>,
    /// Fixed checks that keep being wrong about a failure.
    pub muted: Vec<(Reason, Signature)>,
    pub model: Option<Model>,
}

impl Snapshot {
    pub fn tally(&self, key: Signature) -> Tally {
        self.tallies.get(&key).copied().unwrap_or_default()
    }

    /// The least weight of a cause's unrelated outcomes that comes from authors other than `author`.
    pub fn unrelated_for_others(&self, cause: Cause, author: Option<&str>) -> f32 {
        let key = tally_key(None, Some(cause), None);
        let all = self.tally(key).0;
        match self.top_authors.get(&key).filter(|_| author.is_some()) {
            Some((top, weight)) if *top == tally_key(None, None, author) => all - weight,
            Some((_, weight)) => weight.max(all - weight),
            None => all,
        }
    }
}

/// A logistic regression for "this failure will turn out unrelated".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub bias: f32,
    pub weights: BTreeMap<Input, f32>,
    /// Absent until its record allows it to excuse anything.
    #[serde(rename = "licence")]
    pub threshold: Option<Threshold>,
}

/// The least score that excuses, and what that would have done on outcomes which the model had not yet seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    #[serde(rename = "threshold")]
    pub score: f32,
    pub real_excused: usize,
    pub real_seen: usize,
}

impl Model {
    /// How far each input pushes towards "unrelated".
    pub fn pushes<'a>(&'a self, inputs: &'a Inputs) -> impl Iterator<Item = (Input, f32)> + 'a {
        Input::iter().zip(inputs).map(|(input, value)| (input, value * self.weights.get(&input).unwrap_or(&0.0)))
    }

    /// The log-odds of "unrelated".
    pub fn score(&self, inputs: &Inputs) -> f32 {
        self.bias + self.pushes(inputs).map(|(_, push)| push).sum::<f32>()
    }
}

/// What the model saw of a job that the fixed checks left open: its least excusable failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub inputs: Vec<f32>,
    /// Absent when there was no model yet.
    pub score: Option<f32>,
    /// Nothing but its score stood between the job and an excuse.
    pub eligible: bool,
}

/// A verdict as it would have been at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    pub class: Class,
    pub reason: Reason,
    /// The fixed checks that excused it, each with the failure that it explained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excuses: Vec<(Reason, Signature)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assessment: Option<Assessment>,
}

/// A failed job's verdicts in a replay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub pr: Option<u32>,
    pub author: Option<String>,
    /// When the job ended.
    pub first: Judged,
    /// Once the commit's other jobs had ended, if that was later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<Judged>,
}

impl Replay {
    pub fn moments(&self) -> [&Judged; 2] {
        [&self.first, self.settled.as_ref().unwrap_or(&self.first)]
    }
}

/// A failed job with what became of it. Its follow-up may reach past the moment being replayed.
#[derive(Clone, Debug)]
pub struct PastFailure {
    pub id: JobId,
    pub sha: Sha,
    pub key: Arc<JobKey>,
    pub at: Time,
    pub run: Option<i64>,
    pub url: Option<String>,
    pub signatures: Vec<Signature>,
    /// Those of its failures that can be compared, sorted.
    pub families: Vec<Family>,
    pub follow_up: FollowUp,
}

#[derive(Clone, Debug)]
pub struct Example {
    pub job: PastFailure,
    pub replay: Replay,
}

impl Example {
    /// The outcome, as known at `at`, by which one of its verdicts is scored.
    pub fn outcome(&self, judged: &Judged, at: impl Into<AsOf>) -> Option<Outcome> {
        let follow_up = self.job.follow_up.as_of(at);
        if judged.class == Class::BrokenBase { follow_up.outcome_on_broken_base() } else { follow_up.outcome() }
    }

    /// Its settled class, corrected by what became of it. Failing again is what an outage does too, so only a mending
    /// diff or a maintainer refutes an excuse.
    pub fn class_in_hindsight(&self) -> Class {
        let (judged, follow_up) = (self.replay.moments()[1], &self.job.follow_up);
        match self.outcome(judged, AsOf::Latest) {
            Some(Outcome::Unrelated) if !judged.class.is_excused() => Class::Flaky,
            Some(Outcome::Real) if follow_up.persisted || follow_up.corrected.is_some() => Class::Real,
            _ => judged.class,
        }
    }
}
