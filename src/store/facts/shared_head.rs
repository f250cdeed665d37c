//! One commit can be the head of pull requests into several branches. A run counts for the base that it tested.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Reader;
use super::cache::Place;
use crate::model::{Execution, Head, Pull, Time, Trigger};

impl Reader<'_> {
    /// Returns whether the head is shared. If so, it gives each job the base that its run is known to have tested, and
    /// drops those that tested only another pull request's.
    pub(super) fn keep_own_runs(
        &mut self,
        jobs: &mut Vec<Arc<Execution>>,
        place: &Place,
        (pull, head): (&Pull, &Head),
        at: Time,
    ) -> Result<bool> {
        let mut others = Vec::new();
        for other in place.heads(at).filter(|other| other.pr != pull.number) {
            let target = self.target_of(other.pr, at)?.filter(|target| **target != *pull.target);
            others.extend(target.map(|target| (target, other.base)));
        }
        if others.is_empty() {
            return Ok(false);
        }
        let run_of = |job: &Execution| job.run.map(|run| (job.key.source.clone(), run));
        let bases: FxHashMap<_, _> = jobs.iter().filter_map(|job| run_of(job).zip(job.base.clone())).collect();
        for job in std::mem::take(jobs) {
            let base = job.base.clone().or_else(|| bases.get(&run_of(&job)?).cloned());
            let tested = base
                .as_ref()
                .filter(|_| job.trigger != Trigger::Push)
                .map(|sha| self.place_of(sha))
                .transpose()?
                .flatten();
            let is_anothers = tested.is_some_and(|tested| {
                let is_own = tested.is_on(&pull.target, at) || head.base.as_ref() == Some(&tested.sha);
                !is_own && others.iter().any(|(target, base)| tested.is_on(target, at) || *base == Some(tested.id))
            });
            jobs.extend((!is_anothers).then(|| Arc::new(Execution { base, ..Execution::clone(&job) })));
        }
        Ok(true)
    }
}
