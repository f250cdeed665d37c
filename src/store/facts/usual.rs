//! The workflows that a fresh push can be expected to start.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use crate::model::{CiSystem, Head, Time};
use crate::store::columns::ShaId;

const RECENT_HEADS: u32 = 8;

impl Reader<'_> {
    /// Those that most of the latest pull requests' earlier pushes had. None once they have had their time to appear.
    pub(super) fn expected_workflows(&mut self, head: &Head, at: Time) -> Result<Vec<(CiSystem, String)>> {
        if at >= head.at + self.policy.expect_ci_within {
            return Ok(Vec::new());
        }
        let sql = "SELECT sha, max(at) FROM heads WHERE repo = ? AND at < ? AND NOT queued GROUP BY pr ORDER BY pr DESC LIMIT ?";
        let (mut counts, mut heads) = (BTreeMap::<_, usize>::new(), 0);
        for sha in self.store.db.column::<ShaId>(sql, params![self.id, head.at, RECENT_HEADS])? {
            let jobs = self.all_executions(sha, at)?;
            let workflows: BTreeSet<_> =
                jobs.iter().map(|job| (job.key.source.clone(), job.key.workflow.clone())).collect();
            heads += usize::from(!workflows.is_empty());
            workflows.into_iter().for_each(|workflow| *counts.entry(workflow).or_default() += 1);
        }
        Ok(counts.into_iter().filter(|(_, count)| 2 * count > heads).map(|(workflow, _)| workflow).collect())
    }
}
