//! What one commit's executions of a job say about one failure.

use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Execution, Failure, FailureKind, Family, LogCoverage, Sha, Signature, State, Trigger};

/// The executions of one job, all its shards, on one commit.
#[derive(Clone, Debug)]
pub struct Results {
    pub sha: Sha,
    /// Ordered by job and then by end.
    pub jobs: Vec<Arc<Execution>>,
    /// CI ran on the commit and left this job out, as a path filter does.
    pub skipped: bool,
    /// Made on first use, so that a lookup costs the same however many shards and failures there are.
    index: OnceLock<Box<Index>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison<'a> {
    Fails(&'a Execution),
    /// The job failed, and it is not known how.
    Unreadable(&'a Execution),
    /// The job, or one of its shards, did not get to test the code.
    Silent,
    FailsOtherwise(&'a Execution),
    Passes(&'a Execution),
    Skipped,
}

impl Comparison<'_> {
    /// Whether the failure is known to be absent.
    pub fn is_clean(self) -> bool {
        matches!(self, Self::Passes(_) | Self::FailsOtherwise(_))
    }

    pub fn fails(self) -> bool {
        matches!(self, Self::Fails(_))
    }

    pub fn says_something(self) -> bool {
        !matches!(self, Self::Silent | Self::Skipped)
    }
}

/// How one shard ended, with the position of the execution that shows it. The lowest speaks for all shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ShardEnding {
    Unreadable(usize),
    Silent,
    NotBuilt(usize),
    Failed(usize),
    Passed(usize),
    Skipped,
}

#[derive(Clone, Debug)]
struct Index {
    /// The failures of the shards that stand failed.
    failing: FxHashMap<Signature, usize>,
    /// The executions that those are from.
    standing: Vec<usize>,
    /// How many attempts of one shard had each family, whatever came after them.
    counts: FxHashMap<Family, usize>,
    states: FxHashSet<State>,
    otherwise: ShardEnding,
}

impl Results {
    pub fn new(sha: Sha, jobs: Vec<Arc<Execution>>) -> Self {
        let skipped = !jobs.is_empty() && jobs.iter().all(|job| job.state == State::Skipped);
        Self { sha, jobs, skipped, index: OnceLock::new() }
    }

    pub fn compare(&self, failure: &Failure) -> Comparison<'_> {
        match self.index().failing.get(&failure.signature) {
            Some(at) => Comparison::Fails(&self.jobs[*at]),
            None => self.compare_absent(failure.kind),
        }
    }

    /// For each shard that stands failed, the execution that shows it.
    pub fn standing_failures(&self) -> impl Iterator<Item = &Arc<Execution>> {
        self.index().standing.iter().map(|at| &self.jobs[*at])
    }

    /// What the results say about a failure of this kind that none of those executions has.
    pub fn compare_absent(&self, kind: FailureKind) -> Comparison<'_> {
        match self.index().otherwise {
            ShardEnding::Unreadable(at) => Comparison::Unreadable(&self.jobs[at]),
            ShardEnding::Silent => Comparison::Silent,
            ShardEnding::NotBuilt(_) if kind == FailureKind::Test => Comparison::Silent,
            ShardEnding::NotBuilt(at) | ShardEnding::Failed(at) => Comparison::FailsOtherwise(&self.jobs[at]),
            ShardEnding::Passed(at) => Comparison::Passes(&self.jobs[at]),
            ShardEnding::Skipped => Comparison::Skipped,
        }
    }

    /// How many attempts had a failure of this family, in the shard that had it most.
    pub fn count(&self, family: Family) -> usize {
        self.index().counts.get(&family).copied().unwrap_or(0)
    }

    /// Whether any execution stands so.
    pub fn has(&self, state: State) -> bool {
        self.index().states.contains(&state)
    }

    /// Whether every shard that ran stands passed.
    pub fn passed(&self) -> bool {
        matches!(self.index().otherwise, ShardEnding::Passed(_))
    }

    /// Whether some shard stands failed, in the code or for a cause that is not known.
    pub fn failed(&self) -> bool {
        !self.index().failing.is_empty() || matches!(self.index().otherwise, ShardEnding::Unreadable(_))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let (mut failing, mut counts) = (FxHashMap::default(), FxHashMap::default());
            let (mut endings, mut standing, mut start) = (Vec::new(), Vec::new(), 0);
            for shard in self.jobs.chunk_by(|a, b| a.key == b.key) {
                let ending = ending(shard, start);
                if let ShardEnding::Unreadable(at) | ShardEnding::NotBuilt(at) | ShardEnding::Failed(at) = ending {
                    self.jobs[at].signatures.iter().for_each(|signature| _ = failing.entry(*signature).or_insert(at));
                    standing.push(at);
                }
                let mut of_shard = FxHashMap::<Family, usize>::default();
                shard
                    .iter()
                    .flat_map(|job| &job.families)
                    .for_each(|family| *of_shard.entry(*family).or_default() += 1);
                for (family, count) in of_shard {
                    counts.entry(family).and_modify(|most: &mut usize| *most = count.max(*most)).or_insert(count);
                }
                endings.push(ending);
                start += shard.len();
            }
            Box::new(Index {
                failing,
                standing,
                counts,
                states: self.jobs.iter().map(|job| job.state).collect(),
                otherwise: endings.into_iter().min().unwrap_or(ShardEnding::Silent),
            })
        })
    }
}

/// `start` is the position of the shard's first execution.
fn ending(shard: &[Arc<Execution>], start: usize) -> ShardEnding {
    let passed = shard.iter().rposition(|job| job.state == State::Passed);
    let failed = shard.iter().rposition(|job| job.state == State::Failed && job.coverage != LogCoverage::Infra);
    // A job that passed on any attempt is not broken, unless a later scheduled run shows that it has broken since.
    let broke_since = |failed: usize, passed: usize| {
        failed > passed && shard[failed].trigger == Trigger::Schedule && shard[failed].run != shard[passed].run
    };
    match (failed.filter(|failed| passed.is_none_or(|passed| broke_since(*failed, passed))), passed) {
        (Some(at), _) => match shard[at].coverage {
            LogCoverage::Whole | LogCoverage::StoppedEarly => ShardEnding::Failed(start + at),
            LogCoverage::NotBuilt => ShardEnding::NotBuilt(start + at),
            LogCoverage::Nothing | LogCoverage::Partial | LogCoverage::Infra => ShardEnding::Unreadable(start + at),
        },
        (None, Some(at)) => ShardEnding::Passed(start + at),
        (None, None) if shard.iter().all(|job| job.state == State::Skipped) => ShardEnding::Skipped,
        (None, None) => ShardEnding::Silent,
    }
}
