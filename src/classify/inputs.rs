//! Turns the facts about one failure into the numbers that the model sees.

use rustc_hash::FxHashSet;
use strum::EnumCount;

use super::context::{JobContext, variant_of};
use crate::model::{Cause, Execution, Input, Inputs, Push, Recent, Results, Span, State, Tally, tally_key};

/// How many outcomes it takes for a record of its own to weigh as much as the broader one.
const PRIOR_WEIGHT: f32 = 4.0;

pub fn inputs(cx: JobContext, cause: Cause) -> Inputs {
    let mut values = [0.0; Input::COUNT];
    let groups = [records(cx, cause), siblings(cx, cause), others(cx, cause), own_past(cx, cause)];
    for (input, value) in groups.into_iter().flatten() {
        // Rounded, so that a value is the same after a trip through JSON.
        values[input as usize] = (value * 256.0).round() / 256.0;
    }
    values
}

fn flag(holds: bool) -> f32 {
    f32::from(u8::from(holds))
}

fn damped(count: usize) -> f32 {
    (count as f32).ln_1p()
}

fn failed(job: &Execution) -> bool {
    job.state == State::Failed
}

fn fails_with(job: &Execution, cause: Cause) -> bool {
    failed(job)
        && match cause {
            Cause::Failure(signature) => job.has(signature),
            Cause::Unread => job.signatures.is_empty(),
        }
}

fn author(cx: JobContext<'_>) -> Option<&str> {
    cx.facts.change.as_ref().and_then(|change| change.pull.author.as_deref())
}

/// How failures like this one turned out, as log-odds of "unrelated" beside the repository's own.
fn records(cx: JobContext, cause: Cause) -> Vec<(Input, f32)> {
    let Some(snapshot) = cx.facts.snapshot.as_deref() else { return Vec::new() };
    let share = |Tally(unrelated, real): Tally, prior: f32| {
        (unrelated + PRIOR_WEIGHT * prior) / (unrelated + real + PRIOR_WEIGHT)
    };
    let odds = |share: f32| (share.clamp(0.01, 0.99) / (1.0 - share.clamp(0.01, 0.99))).ln();
    let key = Some(cx.failed.job.key.as_ref());
    let overall = share(snapshot.overall, 0.5);
    let of_job = share(snapshot.tally(tally_key(key, None, None)), overall);
    let of_cause = share(snapshot.tally(tally_key(None, Some(cause), None)), overall);
    let of_pair = share(snapshot.tally(tally_key(key, Some(cause), None)), of_cause);
    let of_author =
        author(cx).map_or(overall, |name| share(snapshot.tally(tally_key(None, None, Some(name))), overall));
    [
        (Input::JobRecord, of_job),
        (Input::CauseRecord, of_cause),
        (Input::PairRecord, of_pair),
        (Input::AuthorRecord, of_author),
    ]
    .map(|(input, share)| (input, odds(share) - odds(overall)))
    .into()
}

fn siblings(cx: JobContext, cause: Cause) -> Vec<(Input, f32)> {
    let (own, current, all) = (&cx.failed.job, &cx.commit.current, &cx.commit.counts);
    let namesakes =
        current[current.partition_point(|job| job.key < own.key)..].iter().take_while(|job| job.key == own.key);
    let in_state = |state| namesakes.clone().filter(|job| job.state == state).count();
    let others = |state| all.by_state.get(&state).map_or(0, |count| count - in_state(state));
    let twins = |state| all.by_variant.get(&variant_of(&own.key, state)).map_or(0, |count| count - in_state(state));
    let own_alike = namesakes.clone().filter(|job| fails_with(job, cause)).count();
    vec![
        (Input::NoSiblingFailed, flag(others(State::Failed) == 0)),
        (Input::SiblingsFailed, damped(others(State::Failed))),
        (Input::SiblingsFailedAlike, damped(all.by_cause.get(&cause).map_or(0, |count| count - own_alike))),
        (Input::SiblingsPassed, damped(others(State::Passed))),
        (Input::TwinsPassed, damped(twins(State::Passed))),
        (Input::TwinsFailed, damped(twins(State::Failed))),
    ]
}

/// How the job is doing on other changes.
fn others(cx: JobContext, cause: Cause) -> Vec<(Input, f32)> {
    let (own, pr) = (&cx.failed.job, cx.facts.change.as_ref().map(|change| change.pull.number));
    let recent = cx.failed.recent.iter().take(40);
    let elsewhere: Vec<&Recent> = recent.filter(|it| pr.is_none() || it.origin.pr != pr).collect();
    let (by_author, by_others): (Vec<&Recent>, Vec<&Recent>) =
        elsewhere.iter().partition(|it| it.origin.author.is_some() && it.origin.author.as_deref() == author(cx));
    let share = |runs: &[&Recent], last: usize, holds: &dyn Fn(&Execution) -> bool| {
        2.0 * runs.iter().take(last).filter(|it| holds(&it.job)).count() as f32 / (runs.len().min(last) + 1) as f32
    };
    let alike = |job: &Execution| fails_with(job, cause);
    let base = own.base.as_ref().or(cx.facts.base.as_ref());
    let on_same_base = |state| {
        elsewhere.iter().filter(|it| base.is_some() && it.origin.base.as_ref() == base && it.job.state == state).count()
    };

    let mut lengths: Vec<i64> =
        elsewhere.iter().filter(|it| !failed(&it.job)).filter_map(|it| Some(it.job.duration()?.0)).collect();
    lengths.sort_unstable();
    let length =
        own.duration().zip(lengths.get(lengths.len() / 2)).map(|(own, usual)| own.0 as f32 / (*usual).max(1) as f32);
    let just_now = own.completed_at.map(|end| end - Span::HOUR.times(3));
    let passes_now = elsewhere.iter().filter(|it| !failed(&it.job) && it.job.completed_at > just_now).count();
    let as_long =
        |job: &Execution| job.duration().zip(own.duration()).is_some_and(|(a, b)| (a.0 - b.0).abs() * 20 <= a.max(b).0);
    let at_same_point: FxHashSet<_> =
        elsewhere.iter().filter(|it| alike(&it.job) && as_long(&it.job)).map(|it| it.origin.pr).collect();
    vec![
        (Input::PassesForOthersNow, damped(passes_now)),
        (Input::FailsAtSamePointForOthers, damped(at_same_point.len())),
        (Input::RanLong, flag(length.is_some_and(|share| share > 1.2))),
        (Input::FailsForOthersNow, share(&by_others, 3, &failed)),
        (Input::FailsForOthersLately, share(&by_others, 20, &failed)),
        (Input::CauseForOthersNow, share(&by_others, 3, &alike)),
        (Input::CauseForOthersLately, share(&by_others, 20, &alike)),
        (Input::AuthorFailsLately, share(&by_author, 5, &failed)),
        (Input::FailsOnSameBase, damped(on_same_base(State::Failed))),
        (Input::PassesOnSameBase, damped(on_same_base(State::Passed))),
        (Input::RanFullLength, flag(length.is_some_and(|share| share > 0.85))),
        (Input::EndedEarly, flag(length.is_some_and(|share| share < 0.3))),
    ]
}

/// How the job did on this change before, and just under it.
fn own_past(cx: JobContext, cause: Cause) -> Vec<(Input, f32)> {
    let (own, history) = (&cx.failed.job, &cx.failed.history);
    let ending = |results: &Results| {
        if results.has(State::Passed) { Some(true) } else { results.has(State::Failed).then_some(false) }
    };
    let ended = || history.pushes.iter().filter_map(|push| Some((ending(&push.results)?, push)));
    let last_push = ended().next();
    let last = last_push.map(|(passed, push)| (passed, push.same_diff));
    let had_cause =
        |(passed, push): (bool, &Push)| !passed && push.results.jobs.iter().any(|job| fails_with(job, cause));
    let passed_same_diff = history.pushes.iter().any(|push| push.same_diff && ending(&push.results) == Some(true));
    let earlier = |state| {
        let attempts = &cx.facts.jobs[cx.facts.jobs.partition_point(|job| job.key < own.key)..];
        attempts
            .iter()
            .take_while(|job| job.key == own.key)
            .any(|job| job.state == state && job.completed_at < own.completed_at)
    };
    let under =
        history.below.iter().map(|(_, results)| results).take(1).chain(history.ancestors.first()).find_map(ending);
    vec![
        (Input::FirstPush, flag(last.is_none())),
        (Input::PassedLastPush, flag(matches!(last, Some((true, _))))),
        (Input::PassedSameDiff, flag(passed_same_diff || earlier(State::Passed))),
        (Input::FailedLastPush, flag(matches!(last, Some((false, _))))),
        (Input::FailedSameDiff, flag(last == Some((false, true)))),
        (Input::FailedEarlierAttempt, flag(earlier(State::Failed))),
        (
            Input::FailingStreak,
            damped(ended().take_while(|(passed, _)| !passed).count() + usize::from(earlier(State::Failed))),
        ),
        (Input::SameCauseLastPush, flag(last_push.is_some_and(had_cause) || earlier(State::Failed))),
        (Input::OnlyRebased, flag(last_push.is_some_and(|(_, push)| push.same_diff) || earlier(State::Failed))),
        (Input::PassedOnThisBase, flag(last_push.is_some_and(|(passed, push)| passed && push.same_base))),
        (Input::PassesBelow, flag(under == Some(true))),
        (Input::FailsBelow, flag(under == Some(false))),
    ]
}
