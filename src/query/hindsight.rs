//! Outcomes that only a look back over the whole history shows. They score verdicts, and no verdict learns from them.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Class, Example, Family, LogCoverage, Outcome, Reason, Span, Time};
use crate::store::{LandedFailure, RepoId, Store};

/// After this long, a branch's result says little about a change that landed.
const LANDING_REACH: Span = Span::DAY.times(7);
/// How often other changes have a failure is measured over this long before it and after it,
const RATE_REACH: Span = Span::DAY.times(7);
/// or over this long if that shows a burst,
const BURST_REACH: Span = Span::DAY;
/// if at least this many have had it.
const MIN_OTHER_CHANGES: usize = 2;
/// Repeats that are this likely by chance do not show that a failure was real.
const MIN_CHANCE: f64 = 0.01;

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
    let (mut by_family, mut by_change) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
    for (at, Example { job, replay }) in examples.iter().enumerate() {
        let change = replay.pr.ok_or(&job.sha);
        by_change.entry((&job.key, change)).or_default().push(at);
        job.families.iter().for_each(|family| by_family.entry((&job.key, *family)).or_default().push((job.at, change)));
    }
    let mut found = Vec::new();
    let seems_real =
        |it: &Example| it.job.follow_up.outcome() == Some(Outcome::Real) && it.job.follow_up.corrected.is_none();
    for (at, Example { job, replay }) in examples.iter().enumerate().filter(|(_, it)| seems_real(it)) {
        let own = replay.pr.ok_or(&job.sha);
        let around = |family: Family, reach: Span| {
            let all = by_family.get(&(&job.key, family)).map_or(&[][..], Vec::as_slice);
            &all[all.partition_point(|it| it.0 < job.at - reach)..all.partition_point(|it| it.0 <= job.at + reach)]
        };
        let others = |family, reach| around(family, reach).iter().map(|it| it.1).filter(move |change| *change != own);
        let has_recurred = |family: &Family| around(*family, RATE_REACH).iter().filter(|it| it.1 == own).count() > 1;
        let is_common =
            |family: &Family| others(*family, RATE_REACH).collect::<FxHashSet<_>>().len() >= MIN_OTHER_CHANGES;
        let recurred: Vec<Family> = job.families.iter().copied().filter(has_recurred).collect();
        if recurred.is_empty() || !recurred.iter().all(is_common) {
            continue;
        }
        let runs =
            |reach| store.jobs().count_runs(repo, &job.key, job.at - reach, job.at + reach).map(|runs| (reach, runs));
        let runs = [runs(RATE_REACH)?, runs(BURST_REACH)?];
        let failed = by_change.get(&(&job.key, own)).map_or(&[][..], Vec::as_slice);
        let (earlier, later) = failed.split_at(failed.partition_point(|other| *other < at));
        let is_likely = |family: &Family| {
            let has_it = |other: &&usize| examples[**other].job.families.contains(family);
            let in_a_row = earlier.iter().rev().take_while(has_it).count() + later.iter().take_while(has_it).count();
            let rate = |(reach, runs)| others(*family, reach).count() as f64 / f64::max(runs as f64, 1.0);
            runs.map(rate).iter().any(|rate| rate.powf(in_a_row.max(2) as f64 - 1.0) >= MIN_CHANCE)
        };
        found.extend(recurred.iter().all(is_likely).then_some(at));
    }
    Ok(found)
}
