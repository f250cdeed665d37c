//! Sums up a replay: how often each verdict was borne out by what happened next.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::branch::RevertScore;
use super::replay::Replayed;
use crate::model::{AsOf, Class, Example, JobId, Judged, Outcome, Reason, Repo, Sha, Time};
use crate::store::{RepoId, Store};

const MAX_MISTAKES: usize = 20;

/// Among failures whose outcome became known. A gate only repeats the jobs behind it, and is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub unrelated: usize,
    pub unrelated_excused: usize,
    pub unrelated_blamed: usize,
    pub unrelated_unknown: usize,
    pub real: usize,
    pub real_excused: usize,
    pub real_blamed: usize,
    pub real_unknown: usize,
    /// Blamed jobs of no known outcome that passed on a new diff, as a real failure would.
    #[serde(default)]
    pub blamed_then_mended: usize,
}

/// How many verdicts of one kind have a known outcome, and how many of those were wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ErrorRate {
    pub known: usize,
    pub wrong: usize,
}

impl Score {
    fn add(&mut self, example: &Example, outcome: Option<Outcome>, class: Class) {
        let (all, [blamed, unknown, excused]) = match outcome {
            Some(Outcome::Unrelated) => (
                &mut self.unrelated,
                [&mut self.unrelated_blamed, &mut self.unrelated_unknown, &mut self.unrelated_excused],
            ),
            Some(Outcome::Real) => {
                (&mut self.real, [&mut self.real_blamed, &mut self.real_unknown, &mut self.real_excused])
            }
            None => {
                self.blamed_then_mended += usize::from(class == Class::Real && example.job.follow_up.mended.is_some());
                return;
            }
        };
        *all += 1;
        *match class {
            Class::Real => blamed,
            Class::Unknown => unknown,
            Class::Infra | Class::Flaky | Class::BrokenBase | Class::Waived => excused,
        } += 1;
    }

    pub fn known(&self) -> usize {
        self.unrelated + self.real
    }

    /// The verdicts "yours".
    pub fn blames(&self) -> ErrorRate {
        ErrorRate { known: self.unrelated_blamed + self.real_blamed, wrong: self.unrelated_blamed }
    }

    /// The verdicts "not yours".
    pub fn excuses(&self) -> ErrorRate {
        ErrorRate { known: self.unrelated_excused + self.real_excused, wrong: self.real_excused }
    }
}

/// The verdicts at one moment in each job's life.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub classes: BTreeMap<Class, usize>,
    pub overall: Score,
    /// For each reason: how many jobs it was given for, and how those turned out.
    pub reasons: BTreeMap<Reason, (usize, Score)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mistake {
    pub job: JobId,
    pub name: String,
    pub sha: Sha,
    pub pr: Option<u32>,
    pub at: Time,
    pub url: Option<String>,
    pub class: Class,
    pub reason: Reason,
    /// It was excused, merged, and then reverted by this commit.
    pub reverted_by: Option<Sha>,
    pub corrected: bool,
}

impl Mistake {
    fn new(repo: &Repo, example: &Example, judged: &Judged, reverted_by: Option<&Sha>) -> Self {
        let job = &example.job;
        let derived_url = job.run.filter(|_| job.key.source.is_actions()).map(|run| repo.job_url(run, job.id));
        Self {
            job: job.id,
            name: job.key.to_string(),
            sha: job.sha.clone(),
            pr: example.replay.pr,
            at: job.at,
            url: job.url.clone().or(derived_url),
            class: judged.class,
            reason: judged.reason,
            reverted_by: reverted_by.cloned(),
            corrected: job.follow_up.corrected.is_some(),
        }
    }

    /// The job's page, or else its commit's.
    pub fn link(&self, repo: &Repo) -> String {
        self.url.clone().unwrap_or_else(|| repo.url(format_args!("commit/{}", self.sha)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    pub failed_jobs: usize,
    pub span: Option<(Time, Time)>,
    pub when_ended: Moment,
    pub when_settled: Moment,
    /// The settled verdicts by the day on which the job ended.
    pub days: Vec<(Time, Score)>,
    /// Real failures that were excused, worst first.
    pub mistakes: Vec<Mistake>,
    /// Unrelated failures that were blamed on the change, worst first.
    pub wrong_blames: Vec<Mistake>,
    #[serde(default)]
    pub reverts: RevertScore,
    /// Failed jobs that are left out because they have not been replayed yet.
    #[serde(default)]
    pub waiting: usize,
}

/// A waiver is a maintainer's choice and no claim about the failure, so it counts only where it did harm.
fn scored_outcome(example: &Example, judged: &Judged, was_reverted: bool) -> Option<Outcome> {
    let outcome = example.outcome(judged, AsOf::Latest).or(was_reverted.then_some(Outcome::Real));
    let did_harm = outcome == Some(Outcome::Real) && (was_reverted || example.job.follow_up.corrected.is_some());
    outcome.filter(|_| judged.class != Class::Waived || did_harm)
}

pub fn of(store: &Store, repo: RepoId, replayed: &Replayed) -> Result<Accuracy> {
    let sum = accuracy(&store.repos().get(repo)?, &replayed.examples, &store.commits().reverted_heads(repo)?);
    Ok(Accuracy { waiting: replayed.waiting, ..sum })
}

/// `reverted` pairs each revert with the head that it took back.
pub fn accuracy(repo: &Repo, examples: &[Example], reverted: &[(Sha, Option<Sha>)]) -> Accuracy {
    let reverts: FxHashMap<&Sha, &Sha> =
        reverted.iter().filter_map(|(revert, head)| Some((head.as_ref()?, revert))).collect();
    let span = examples.first().zip(examples.last()).map(|(first, last)| (first.job.at, last.job.at));
    let mut sum = Accuracy { failed_jobs: examples.len(), span, ..Accuracy::default() };
    let mut days = BTreeMap::<Time, Score>::new();
    for example in examples {
        let ([first, settled], revert) = (example.replay.moments(), reverts.get(&example.job.sha).copied());
        let is_own = |judged: &Judged| judged.reason != Reason::FollowsOthers;
        let outcome = |judged: &Judged| scored_outcome(example, judged, revert.is_some()).filter(|_| is_own(judged));
        for (moment, judged) in [(&mut sum.when_ended, first), (&mut sum.when_settled, settled)] {
            *moment.classes.entry(judged.class).or_default() += 1;
            let (count, score) = moment.reasons.entry(judged.reason).or_default();
            *count += 1;
            for score in [score, &mut moment.overall].into_iter().filter(|_| is_own(judged)) {
                score.add(example, outcome(judged), judged.class);
            }
        }
        if is_own(settled) {
            days.entry(example.job.at.midnight()).or_default().add(example, outcome(settled), settled.class);
        }
        for judged in [settled, first] {
            match outcome(judged) {
                Some(Outcome::Real) if judged.class.is_excused() => {
                    sum.mistakes.push(Mistake::new(repo, example, judged, revert));
                }
                Some(Outcome::Unrelated) if judged.class == Class::Real => {
                    sum.wrong_blames.push(Mistake::new(repo, example, judged, None));
                }
                _ => continue,
            }
            break;
        }
    }
    sum.days = days.into_iter().collect();
    sum.mistakes.sort_by_key(|it| (it.reverted_by.is_none(), !it.corrected, it.class == Class::Waived, Reverse(it.at)));
    sum.mistakes.truncate(MAX_MISTAKES);
    // The worst sent an author hunting: a maintainer had to step in, or it was on a pull request.
    sum.wrong_blames.sort_by_key(|it| (!it.corrected, it.pr.is_none(), Reverse(it.at)));
    sum.wrong_blames.truncate(MAX_MISTAKES);
    sum
}
