//! Gathers what CI has cost. A week's runs are read once and saved, so that only the weeks that changed are read again.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::replay::Replayed;
use crate::health::{self, StatsFacts};
use crate::model::{Span, Time};
use crate::store::{RepoId, Store};

/// A job with a wrong date must not make thousands of empty weeks.
const MAX_WEEKS: i64 = 520;
/// Shifts are looked for this far back, in the jobs that still run.
const SHIFT_REACH: Span = Span::DAY.times(180);
const ACTIVE_WITHIN: Span = Span::DAY.times(14);

/// When the first job ended, and the start of every week from then on.
fn weeks(store: &Store, repo: RepoId, until: Time) -> Result<(Time, Vec<Time>)> {
    let since = store.runs().first_end(repo, until.monday() - Span::WEEK.times(MAX_WEEKS - 1))?;
    let starts = std::iter::successors(since.map(Time::monday), |start| Some(*start + Span::WEEK));
    Ok((since.unwrap_or(until), starts.take_while(|start| *start <= until).collect()))
}

/// Each in a transaction of its own, so that no job changes in between and no other writer waits for long.
pub fn save_weeks(store: &Store, repo: RepoId, until: Time) -> Result<()> {
    for start in weeks(store, repo, until)?.1 {
        if !store.runs().has_week(repo, start)? {
            store.atomically(|| store.runs().save_week(repo, start, &store.runs().read_week(repo, start)?))?;
        }
    }
    Ok(())
}

pub fn facts(store: &Store, repo: RepoId, replayed: &Replayed, until: Time) -> Result<StatsFacts> {
    let (runs, branch) = (store.runs(), store.repos().get(repo)?.default_branch);
    let classes: FxHashMap<_, _> =
        replayed.examples.iter().map(|it| ((&it.job.sha, &it.job.key, it.job.id), it.class_in_hindsight())).collect();
    let mut failed = runs.failed(repo, &branch)?;
    for job in &mut failed {
        for run in &mut job.runs {
            run.class = classes.get(&(&job.sha, &job.key, run.id)).copied().or(run.class);
        }
    }
    // Weeks are forgotten when follow-ups are derived, so until then a saved one may be out of date.
    let is_current = store.derived().is_current()?;
    let week = |start| {
        let saved = if is_current { runs.saved_week(repo, start)? } else { None };
        Ok((start, saved.map_or_else(|| runs.read_week(repo, start), Ok)?))
    };
    let (since, starts) = weeks(store, repo, until)?;
    let series = runs.series(repo, &branch, until - SHIFT_REACH, until - ACTIVE_WITHIN)?;
    Ok(StatsFacts {
        since,
        until,
        shifts: health::job_shifts(&series, &failed),
        weeks: starts.into_iter().map(week).collect::<Result<_>>()?,
        failed,
        unjudged: replayed.waiting,
        branch_since: runs.first_on_branch(repo, &branch)?,
    })
}
