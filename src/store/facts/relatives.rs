//! The jobs from which one with a short record may borrow: the other legs of its matrix, and its former name.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::params;

use super::Reader;
use super::cache::{JobRow, KnownName};
use crate::model::{JobKey, Span, Time, Timeline, has_word, words};
use crate::store::columns::JobKeyId;

const MAX_LEGS: usize = 6;
const MAX_FORMER_NAMES: usize = 3;
const MAX_NAMES: u32 = 10_000;
/// A former name last ran at most this long before the new one first did.
const RENAME_GAP: Span = Span::DAY.times(30);

impl Reader<'_> {
    pub(super) fn relatives(
        &mut self,
        job: &JobRow,
        shards: &[JobKeyId],
        own: &Timeline,
        at: Time,
    ) -> Result<Vec<Arc<Timeline>>> {
        let (names, key) = (self.known_names()?, &job.job.key);
        let others =
            names.iter().filter(|it| it.first_seen <= at && it.key.source == key.source && !shards.contains(&it.id));
        let (legs, rest): (Vec<_>, Vec<_>) =
            others.partition(|it| it.key.workflow == key.workflow && it.key.matrix() == key.matrix());
        let mut found = Vec::new();
        for leg in legs.into_iter().take(MAX_LEGS) {
            found.push(self.timeline(&[leg.id], at)?);
        }

        let began = own.results.first().map_or(at, |first| first.at);
        let mut alike: Vec<_> = rest.into_iter().filter_map(|it| Some((likeness(&it.key, key)?, it))).collect();
        alike.sort_by_key(|(likeness, _)| Reverse(*likeness));
        for (_, name) in alike.into_iter().take(MAX_FORMER_NAMES) {
            let sql = "SELECT 1 FROM jobs WHERE job_key = ? AND completed_at BETWEEN ? AND ? LIMIT 1";
            let ran_then = self.store.db.value::<i64>(sql, params![name.id, began - RENAME_GAP, began])?.is_some();
            if ran_then && !self.stored_in(job.sha, name.id)?.iter().any(|row| row.is_known(at)) {
                let timeline = self.timeline(&[name.id], at)?;
                let last = timeline.results.iter().rfind(|it| it.branch.is_some()).or(timeline.results.last());
                found.extend(last.is_some_and(|last| last.at <= began + Span::DAY).then(|| timeline.clone()));
            }
        }
        Ok(found)
    }

    fn known_names(&mut self) -> Result<Arc<[KnownName]>> {
        if let Some(known) = &self.cache.names {
            return Ok(known.clone());
        }
        let sql = "SELECT id, source, workflow, name, first_seen FROM job_keys WHERE repo = ?
            ORDER BY source, workflow, name LIMIT ?";
        let all = self.store.db.all(sql, params![self.id, MAX_NAMES], |row| {
            let key = JobKey { source: row.get(1)?, workflow: row.get(2)?, name: row.get(3)? };
            Ok(KnownName { id: row.get(0)?, key, first_seen: row.get(4)? })
        })?;
        Ok(self.cache.names.insert(all.into()).clone())
    }
}

/// The percentage of their words that two names share; nothing if they share none.
fn likeness(a: &JobKey, b: &JobKey) -> Option<usize> {
    let shared = |a: &str, b: &str| words(a).filter(|word| has_word(b, &[word])).count();
    let both = shared(&a.name, &b.name) + shared(&b.name, &a.name);
    (both > 0).then(|| 100 * both / (words(&a.name).count() + words(&b.name).count()))
}
