//! Outcomes that only a look back over the whole history shows. They score verdicts, and no verdict learns from them.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Class, Example, LogCoverage, Outcome, Reason, Span, Time};
use crate::store::{LandedFailure, RepoId, Store};

/// After this long, a branch's result says little about a change that landed.
const LANDING_REACH: Span = Span::DAY.times(7);
/// How often other changes have a failure is measured over this long before it and after it,
const RATE_REACH: Span = Span::DAY.times(7);
/// if at least this many have had it.
const MIN_OTHER_CHANGES: usize = 2;
/// Repeats that are this likely by chance do not show that a failure was real.
const MIN_CHANCE: f64 = 0.05;

/// Corrects the follow-ups of the examples, which are in time order.
pub fn add(store: &Store, repo: RepoId, examples: &mut [Example]) -> Result<()> {
    let landed = store.runs().landed_failures(repo)?;
    let harmless: FxHashMap<_, _> =
        landed.iter().filter(|it| left_no_trace(it)).map(|it| ((&it.sha, &it.key, it.job), it.next.ended)).collect();
    for job in examples.iter_mut().map(|example| &mut example.job) {
        let passed = harmless.get(&(&job.sha, job.key.as_ref(), job.id)).copied();
        job.follow_up.passed_landed = job.follow_up.passed_landed.or(passed);
    }
    add_last_repeats(examples);
    add_breakages(examples);
    for at in repeats_by_chance(store, repo, examples)? {
        let follow_up = &mut examples[at].job.follow_up;
        (follow_up.persisted, follow_up.failed_again) = (false, None);
    }
    Ok(())
}

/// The job's first result on the branch since the landing passed, or ran all its tests and failed only in other ways.
fn left_no_trace(LandedFailure { families, landed_at, next, .. }: &LandedFailure) -> bool {
    let is_free = next.failure.as_ref().is_none_or(|(coverage, others)| {
        *coverage == LogCoverage::Whole && !families.is_empty() && families.iter().all(|it| !others.contains(it))
    });
    is_free && next.committed_at - *landed_at <= LANDING_REACH
}

/// A failure that recurred until a new diff mended it was as real the last time as the first.
fn add_last_repeats(examples: &mut [Example]) {
    let mut persisted = FxHashMap::default();
    for Example { job, replay } in examples {
        let (Some(pr), Some(mended)) = (replay.pr, job.follow_up.mended) else { continue };
        let series = (pr, job.key.clone(), mended);
        if job.follow_up.persisted && job.follow_up.outcome() == Some(Outcome::Real) {
            persisted.entry(series).or_insert_with(Vec::new).extend(job.signatures.iter().copied());
        } else if let Some(earlier) = persisted.get(&series) {
            job.follow_up.persisted |= earlier.is_empty() || job.signatures.iter().any(|it| earlier.contains(it));
        }
    }
}

/// A branch is seldom re-run. There a failure recurred if it was new, and a later commit inherited it.
fn add_breakages(examples: &mut [Example]) {
    // For each failure on a branch: the example with which it was new, and when it was last seen.
    let mut seen = FxHashMap::<_, (Option<usize>, Time)>::default();
    let mut inherited = Vec::new();
    for (at, Example { job, replay }) in examples.iter().enumerate().filter(|(_, it)| it.replay.pr.is_none()) {
        let judged = replay.moments()[1];
        for signature in &job.signatures {
            let earlier = seen.get(&(&job.key, signature)).filter(|(_, last)| job.at - *last <= RATE_REACH);
            inherited
                .extend(earlier.and_then(|it| it.0).filter(|_| judged.reason == Reason::FailsOnBase).zip(Some(job.at)));
            // An outage lasts too.
            let is_new = earlier.is_none() && judged.class != Class::Infra;
            seen.insert((&job.key, signature), (is_new.then_some(at), job.at));
        }
    }
    for (first, at) in inherited {
        examples[first].job.follow_up.failed_again.get_or_insert(at);
    }
}

/// The examples that seem real only because a failure recurred which recurs for everybody.
fn repeats_by_chance(store: &Store, repo: RepoId, examples: &[Example]) -> Result<Vec<usize>> {
    let mut by_family = FxHashMap::<_, Vec<_>>::default();
    for Example { job, replay } in examples {
        for family in &job.families {
            by_family.entry((&job.key, *family)).or_default().push((job.at, replay.pr.ok_or(&job.sha)));
        }
    }
    let mut found = Vec::new();
    let seems_real =
        |it: &Example| it.job.follow_up.outcome() == Some(Outcome::Real) && it.job.follow_up.corrected.is_none();
    for (at, Example { job, replay }) in examples.iter().enumerate().filter(|(_, it)| seems_real(it)) {
        let (from, until, own) = (job.at - RATE_REACH, job.at + RATE_REACH, replay.pr.ok_or(&job.sha));
        // For each family that recurred: how often it did, and how often others had it.
        let recurred = job.families.iter().filter_map(|family| {
            let all = by_family.get(&(&job.key, *family))?;
            let near = &all[all.partition_point(|(at, _)| *at < from)..all.partition_point(|(at, _)| *at <= until)];
            let others: Vec<_> = near.iter().map(|(_, change)| *change).filter(|change| *change != own).collect();
            let is_common = others.iter().collect::<FxHashSet<_>>().len() >= MIN_OTHER_CHANGES;
            let repeats = (near.len() - others.len()).checked_sub(1).filter(|repeats| *repeats > 0)?;
            Some((repeats, if is_common { others.len() } else { 0 }))
        });
        let recurred: Vec<(usize, usize)> = recurred.collect();
        if !recurred.is_empty() && recurred.iter().all(|(_, others)| *others > 0) {
            let runs = store.jobs().count_runs(repo, &job.key, from, until)?.max(1) as f64;
            let is_likely =
                |(repeats, others): &(usize, usize)| (*others as f64 / runs).powf(*repeats as f64) >= MIN_CHANCE;
            found.extend(recurred.iter().all(is_likely).then_some(at));
        }
    }
    Ok(found)
}
