//! Counts a commit's failures as a reader would: one cause is one failure, however many tests and jobs it fails.

use rustc_hash::FxHashMap;

use crate::model::{
    Class, CommitVerdict, Failure, FailureKind, Family, JobId, JobVerdict, Signature, SourceFrame, stable_hash,
    steady_words,
};

/// The three answers that prose gives, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribution {
    Yours,
    Undecided,
    NotYours,
}

impl From<Class> for Attribution {
    fn from(class: Class) -> Self {
        match class {
            Class::Real => Self::Yours,
            Class::Unknown => Self::Undecided,
            Class::Infra | Class::Flaky | Class::BrokenBase | Class::Waived => Self::NotYours,
        }
    }
}

/// What makes two failures one for a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FailureIdentity<'a> {
    /// The numbers in a test's message often differ from leg to leg.
    Test(&'a str, Family),
    /// Tests that stop with one error at one line, or one compiler error at many call sites.
    Shared(u64),
    Error(Signature),
    /// A job that states no cause is not known to be like any other.
    Job(JobId),
}

impl<'a> From<&'a Failure> for FailureIdentity<'a> {
    fn from(failure: &'a Failure) -> Self {
        let error = failure.message.as_deref().and_then(|message| message.lines().next());
        match (failure.kind, error, failure.frames.first()) {
            (FailureKind::Test, Some(error), Some(SourceFrame { file, line: Some(line), .. })) => {
                return Self::Shared(stable_hash(u64::from(*line), steady_words(error).chain([file.as_str()])));
            }
            (FailureKind::Build, Some(_), _) if failure.file_line.is_some() => {
                return Self::Shared(stable_hash(0, &failure.message));
            }
            _ => {}
        }
        failure.test.as_deref().map_or(Self::Error(failure.signature), |test| Self::Test(test, failure.family))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub failures: usize,
    pub jobs: usize,
}

#[derive(Default)]
pub struct FailureCounts([Count; 3]);

impl FailureCounts {
    pub fn new(verdict: &CommitVerdict) -> Self {
        let (mut tally, mut worst) = (Self::default(), FxHashMap::<FailureIdentity, Attribution>::default());
        // A gate, or a leg that fail-fast cancelled, is no failure of its own.
        for job in verdict.jobs.iter().filter(|job| job.caused_by.is_empty()) {
            let Some(answer) = job.class.map(Attribution::from) else { continue };
            tally.0[answer as usize].jobs += 1;
            for (identity, answer) in failures(job, answer) {
                worst.entry(identity).and_modify(|known| *known = answer.min(*known)).or_insert(answer);
            }
        }
        worst.into_values().for_each(|answer| tally.0[answer as usize].failures += 1);
        tally
    }

    pub fn of(&self, answer: Attribution) -> Count {
        self.0[answer as usize]
    }
}

/// None has a worse answer than the job, and at least one has the job's.
fn failures(job: &JobVerdict, answer: Attribution) -> Vec<(FailureIdentity<'_>, Attribution)> {
    let all = || job.failures.iter().map(|(failure, reason)| (failure, answer.max(reason.class().into())));
    let mut counted: Vec<_> = all().filter(|(it, _)| it.is_recognised()).map(|(it, own)| (it.into(), own)).collect();
    if counted.iter().all(|(_, own)| *own != answer) {
        // Lines that no rule knows may well be parts of one error.
        let guess = all().find(|(failure, own)| *own == answer && failure.is_comparable());
        counted.push((guess.map_or(FailureIdentity::Job(job.job.id), |(failure, _)| failure.into()), answer));
    }
    counted
}
