//! What earlier landings of a change broke: failures that came with the landing and went with its revert.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Execution, Facts, JobKey, LogCoverage, Reland, Results, Sha, Signature, State};

pub struct EarlierBreak<'a> {
    pub job: &'a Execution,
    pub signature: Signature,
    pub revert: &'a Sha,
}

pub fn breakages(facts: &Facts) -> impl DoubleEndedIterator<Item = EarlierBreak<'_>> {
    facts.relands.iter().flat_map(broken_by)
}

fn broken_by(reland: &Reland) -> Vec<EarlierBreak<'_>> {
    let during = || reland.during.iter().flat_map(|results| &results.jobs);
    let passed: FxHashSet<_> = during().filter(|it| it.state == State::Passed).map(|it| (&it.sha, &it.key)).collect();
    let (before, after) = (Nearest::among(&reland.before), Nearest::among(&reland.after));
    let was_read = |job: &&Arc<Execution>| !matches!(job.coverage, LogCoverage::Nothing | LogCoverage::Infra);
    let failed =
        during().filter(|it| it.state == State::Failed && !passed.contains(&(&it.sha, &it.key))).filter(was_read);
    failed
        .flat_map(|job| {
            job.signatures.iter().map(|it| EarlierBreak { job, signature: *it, revert: &reland.revert.sha })
        })
        .filter(|it| !before.has(it) && !after.has(it))
        .collect()
}

/// For each job, the nearest of some commits on which it ran; and all the failures on each of those commits.
struct Nearest<'a> {
    ran_on: FxHashMap<&'a JobKey, usize>,
    failures: FxHashSet<(usize, Signature)>,
}

impl<'a> Nearest<'a> {
    fn among(commits: &'a [Results]) -> Self {
        let mut nearest = Self { ran_on: FxHashMap::default(), failures: FxHashSet::default() };
        for (distance, results) in commits.iter().enumerate() {
            for job in results.jobs.iter().filter(|job| matches!(job.state, State::Passed | State::Failed)) {
                nearest.ran_on.entry(&job.key).or_insert(distance);
                nearest.failures.extend(job.signatures.iter().map(|signature| (distance, *signature)));
            }
        }
        nearest
    }

    fn has(&self, breakage: &EarlierBreak) -> bool {
        self.ran_on.get(breakage.job.key.as_ref()).is_some_and(|at| self.failures.contains(&(*at, breakage.signature)))
    }
}
