//! Scores past verdicts against outcomes that came later. The record decides what may excuse from now on.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Class, Example, Judged, Outcome, Policy, Reason, Signature, Threshold, Time};

/// The record is the latest this many real failures.
const REAL_FAILURES_WATCHED: usize = 1_500;
/// Log-odds of even: below them, "probably flaky" would be untrue.
const LOWEST_THRESHOLD: f32 = 0.0;

/// The lowest score at which the model, together with the fixed checks, would have kept within the limit on real
/// failures excused. Every score in the record was given before its outcome was known.
pub fn threshold(examples: &[Example], at: Time, policy: &Policy) -> Option<Threshold> {
    let thresholds = [0, 1].map(|moment| {
        let judged = examples.iter().rev().map(|example| (example, example.replay.moments()[moment]));
        let was_tested = |judged: &Judged| judged.assessment.as_ref().is_none_or(|it| it.score.is_some());
        let real =
            judged.filter(|(example, judged)| was_tested(judged) && example.outcome(judged, at) == Some(Outcome::Real));
        threshold_for(&real.map(|(_, judged)| judged).take(REAL_FAILURES_WATCHED).collect::<Vec<_>>(), policy)
    });
    let [first, settled] = thresholds;
    [first?, settled?].into_iter().max_by(|a, b| a.score.total_cmp(&b.score))
}

fn threshold_for(real: &[&Judged], policy: &Policy) -> Option<Threshold> {
    // A waiver is a maintainer's choice, not a mistake.
    let is_fixed_mistake =
        |it: &&&Judged| it.assessment.is_none() && it.class.is_excused() && it.class != Class::Waived;
    let fixed_mistakes = real.iter().filter(is_fixed_mistake).count();
    let assessments = || real.iter().filter_map(|judged| judged.assessment.as_ref());
    if assessments().count() < policy.min_outcomes {
        return None;
    }
    // A record that only just meets the limit would miss it half the time.
    let limit = policy.max_real_excused.0 * real.len() as f64;
    let allowed = ((limit - limit.sqrt() / 3.0).max(0.0) as usize).checked_sub(fixed_mistakes)?;
    let mut scores: Vec<f32> = assessments().filter(|it| it.eligible).filter_map(|it| it.score).collect();
    scores.sort_by(|a, b| b.total_cmp(a));
    let threshold =
        scores.get(allowed).map_or(LOWEST_THRESHOLD, |first_too_many| (first_too_many + 0.01).max(LOWEST_THRESHOLD));
    let real_excused = fixed_mistakes + scores.iter().filter(|score| **score >= threshold).count();
    (limit > 0.0).then_some(Threshold { score: threshold, real_excused, real_seen: real.len() })
}

/// The fixed checks that keep excusing a failure which then turns out real.
pub fn muted(examples: &[Example], at: Time, policy: &Policy) -> Vec<(Reason, Signature)> {
    let mut records: BTreeMap<(Reason, Signature), [BTreeSet<_>; 2]> = BTreeMap::new();
    for example in examples {
        let follow_up = example.job.follow_up.as_of(at);
        // Failing again is what an outage does too; only a mending diff or a maintainer refutes an excuse.
        let is_refuted = follow_up.mended.is_some() || follow_up.corrected.is_some();
        let change = example.replay.pr.ok_or(&example.job.sha);
        for judged in example.replay.moments() {
            let wrong = match example.outcome(judged, at) {
                Some(Outcome::Unrelated) => false,
                Some(Outcome::Real) if is_refuted => true,
                _ => continue,
            };
            for excuse in judged.excuses.iter().filter(|(reason, _)| reason.class() != Class::Waived) {
                records.entry(*excuse).or_default()[usize::from(wrong)].insert(change);
            }
        }
    }
    let keeps_being_wrong = |[right, wrong]: &[BTreeSet<_>; 2]| {
        wrong.len() >= policy.mute_after_mistakes
            && wrong.len() as f64 > policy.mute_above_share.0 * (right.len() + wrong.len()) as f64
    };
    records.into_iter().filter(|(_, record)| keeps_being_wrong(record)).map(|(excuse, _)| excuse).collect()
}
