//! Which jobs are shards of one job. Only the names on the commits in question count, so that nobody else's pull request
//! can turn versions into shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Reader;
use super::cache::JobRow;
use crate::model::{JobKey, Sha, Time, shards};
use crate::store::columns::{JobKeyId, ShaId};

/// Each job's shards, itself among them, ordered by name.
#[derive(Default)]
pub struct ShardGroups(FxHashMap<JobKeyId, Arc<[JobKeyId]>>);

impl ShardGroups {
    pub fn among<'a>(jobs: impl Iterator<Item = &'a JobRow>) -> Self {
        let names: BTreeMap<&JobKey, JobKeyId> = jobs.map(|row| (row.job.key.as_ref(), row.key)).collect();
        let mut by_stem = FxHashMap::<_, (Vec<&str>, Vec<JobKeyId>)>::default();
        for (key, id) in names.into_iter().filter(|(key, _)| shards::may_be_one(&key.name)) {
            let (names, ids) = by_stem.entry((&key.source, &key.workflow, shards::stem(&key.name))).or_default();
            names.push(&key.name);
            ids.push(id);
        }
        let mut found = Self::default();
        for (names, ids) in by_stem.into_values() {
            let mut groups = FxHashMap::<usize, Vec<JobKeyId>>::default();
            shards::groups(&names)
                .into_iter()
                .zip(ids)
                .for_each(|(group, id)| groups.entry(group).or_default().push(id));
            for group in groups.into_values().map(Arc::<[JobKeyId]>::from) {
                found.0.extend(group.iter().map(|member| (*member, group.clone())));
            }
        }
        found
    }

    pub fn of(&self, job: JobKeyId) -> Arc<[JobKeyId]> {
        self.0.get(&job).cloned().unwrap_or_else(|| [job].into())
    }

    /// Makes a job and its supposed shards jobs of their own.
    pub fn split(&mut self, job: JobKeyId) {
        self.of(job).iter().for_each(|member| _ = self.0.remove(member));
    }
}

impl Reader<'_> {
    /// The shards of `jobs`, by the names on their commit, and on the nearest commit from `base` back that ran their
    /// workflow.
    pub(super) fn shard_groups(&mut self, jobs: &[&JobRow], base: Option<&Sha>, at: Time) -> Result<ShardGroups> {
        let numbered = || jobs.iter().filter(|row| shards::may_be_one(&row.job.key.name));
        let Some(own) = numbered().next().map(|row| row.sha) else { return Ok(ShardGroups::default()) };
        let mut wanted: FxHashSet<_> = numbered().map(|row| (&row.job.key.source, &row.job.key.workflow)).collect();
        let is_wanted = |wanted: &FxHashSet<_>, row: &JobRow| {
            row.is_known(at) && wanted.iter().any(|it| *it == (&row.job.key.source, &row.job.key.workflow))
        };
        let mut rows: Vec<JobRow> =
            self.stored_on(own)?.iter().filter(|row| is_wanted(&wanted, row)).cloned().collect();
        let mut next: Option<ShaId> = base.map(|sha| self.place_of(sha)).transpose()?.flatten().map(|place| place.id);
        for _ in 0..=self.policy.max_base_distance {
            let Some(sha) = next.filter(|_| !wanted.is_empty()) else { break };
            let found: Vec<JobRow> =
                self.stored_on(sha)?.iter().filter(|row| is_wanted(&wanted, row)).cloned().collect();
            wanted.retain(|it| found.iter().all(|row| *it != (&row.job.key.source, &row.job.key.workflow)));
            rows.extend(found);
            next = self.place(sha)?.commit(at).and_then(|commit| commit.previous);
        }
        Ok(ShardGroups::among(rows.iter()))
    }
}
