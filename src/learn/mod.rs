//! Past outcomes in, dated snapshots out. No network, database or clock, and no randomness.
//!
//! A snapshot dated T rests only on what was known at T, so cutting off the end of a history changes none before it.

mod follow_ups;
mod regression;
mod track_record;

use std::collections::BTreeMap;

pub use follow_ups::follow_ups;

use crate::model::{Cause, Example, Model, Outcome, Policy, Signature, Snapshot, Span, Tally, Time, tally_key};

/// How many of the latest failed jobs a snapshot rests on.
pub const WINDOW: usize = 20_000;
/// A commit's jobs are taken to have ended this long after one of them failed, which is GitHub's limit for a job.
pub const SETTLING: Span = Span::HOUR.times(6);
/// An outcome this old counts half in a record.
const HALF_LIFE: Span = Span::DAY.times(120);
const MAX_TALLIES: usize = 5_000;
/// How many of one job's failures are counted.
const MAX_CAUSES: usize = 20;

/// A snapshot dated `at`, unless too little has become known since `last`. `examples` are in time order.
pub fn snapshot(last: Option<&Snapshot>, examples: &[Example], at: Time, policy: &Policy) -> Option<Snapshot> {
    let examples = &examples[..examples.partition_point(|example| example.job.at + SETTLING <= at)];
    let examples = &examples[examples.len().saturating_sub(WINDOW)..];
    let outcome = |example: &Example, at: Time| example.job.follow_up.as_of(at).outcome();
    let known: Vec<(&Example, Outcome)> = examples.iter().filter_map(|it| Some((it, outcome(it, at)?))).collect();

    // Refitting only after a share of new outcomes keeps a replay's cost in step with its length.
    let since = last.map(|last| last.at);
    let news = known.iter().filter(|(example, now)| {
        since.is_none_or(|since| example.job.at + SETTLING > since || outcome(example, since) != Some(*now))
    });
    let enough = if since.is_none_or(|since| at - since >= Span::DAY.times(7)) { 1 } else { 1 + known.len() / 100 };
    if news.take(enough).count() < enough {
        return None;
    }

    let previous = last.and_then(|last| last.model.as_ref());
    let model = policy.learn.then(|| regression::fit(examples, previous, at)).flatten();
    let model = model.map(|model| Model { threshold: track_record::threshold(examples, at, policy), ..model });
    let (overall, tallies) = tallies(&known, at);
    let top_authors = top_authors(&known, &tallies, at);
    Some(Snapshot { at, overall, tallies, top_authors, muted: track_record::muted(examples, at, policy), model })
}

/// An author's own outcomes must not be what excuses them, so the largest share of each cause's record is kept.
fn top_authors(
    known: &[(&Example, Outcome)],
    tallies: &BTreeMap<Signature, Tally>,
    at: Time,
) -> BTreeMap<Signature, (Signature, f32)> {
    let mut shares = BTreeMap::<(Signature, Signature), f32>::new();
    for (example, _) in known.iter().filter(|(_, outcome)| *outcome == Outcome::Unrelated) {
        let Some(author) = example.replay.author.as_deref() else { continue };
        let causes = Cause::all(&example.job.signatures).take(MAX_CAUSES).map(|it| tally_key(None, Some(it), None));
        for cause in causes.filter(|cause| tallies.contains_key(cause)) {
            let share = shares.entry((cause, tally_key(None, None, Some(author)))).or_default();
            *share += weight(example, at, HALF_LIFE) as f32;
        }
    }
    let mut lightest_first: Vec<_> = shares.into_iter().collect();
    lightest_first.sort_by(|(_, a), (_, b)| a.total_cmp(b));
    let mut top = BTreeMap::new();
    top.extend(lightest_first.into_iter().map(|((cause, author), weight)| (cause, (author, rounded(weight)))));
    top
}

fn rounded(weight: f32) -> f32 {
    (weight * 16.0).round() / 16.0
}

fn weight(example: &Example, at: Time, half_life: Span) -> f64 {
    0.5_f64.powf((at - example.job.at).0 as f64 / half_life.0 as f64)
}

fn tallies(known: &[(&Example, Outcome)], at: Time) -> (Tally, BTreeMap<Signature, Tally>) {
    let (mut overall, mut tallies) = (Tally::default(), BTreeMap::<Signature, Tally>::new());
    for (example, outcome) in known {
        let (key, weight) = (Some(example.job.key.as_ref()), weight(example, at, HALF_LIFE) as f32);
        let add =
            |tally: &mut Tally| *(if *outcome == Outcome::Unrelated { &mut tally.0 } else { &mut tally.1 }) += weight;
        let causes = Cause::all(&example.job.signatures).take(MAX_CAUSES);
        let of_causes = causes.flat_map(|it| [tally_key(None, Some(it), None), tally_key(key, Some(it), None)]);
        let of_author = example.replay.author.as_deref().map(|author| tally_key(None, None, Some(author)));
        of_causes
            .chain(of_author)
            .chain([tally_key(key, None, None)])
            .for_each(|key| add(tallies.entry(key).or_default()));
        add(&mut overall);
    }
    let mut heaviest: Vec<(Signature, Tally)> = tallies.into_iter().collect();
    heaviest.sort_by(|(_, a), (_, b)| (b.0 + b.1).total_cmp(&(a.0 + a.1)));
    let rounded = |Tally(unrelated, real): Tally| Tally(rounded(unrelated), rounded(real));
    (rounded(overall), heaviest.into_iter().take(MAX_TALLIES).map(|(key, tally)| (key, rounded(tally))).collect())
}
