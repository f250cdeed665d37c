//! The numbers in a failure's message. Signatures mask durations and sizes, and families all numbers, but a test may
//! measure just those.

use super::baseline;
use super::change::is_deterministic;
use super::context::JobContext;
use crate::model::{
    AlikeRun, Comparison, Evidence, Execution, Failure, Finding, Hold, Quantity, Reason, Shortfall, Unit,
};

/// A value so many times above or below all that were seen is another failure.
const FAR_BEYOND: f64 = 3.0;
/// Shorter durations are mostly the clock's noise, and repeat by chance.
const SHORTEST_SECONDS: f64 = 0.1;
/// A value varies like the base's if it lies within so many times their spread of them.
const SPREADS: f64 = 3.0;
const LARGE_COUNT: f64 = 1000.0;

/// The same failure in another run, with numbers that can be compared one by one.
fn counterpart<'a>(run: &'a AlikeRun, failure: &Failure) -> Option<&'a Failure> {
    let units = |it: &Failure| it.values.iter().map(|Quantity(_, unit)| *unit).collect::<Vec<_>>();
    let alike = || run.scan.failures.iter().chain(&run.scan.flakes).filter(|it| it.family == failure.family);
    alike()
        .find(|it| it.signature == failure.signature)
        .or_else(|| alike().next())
        .filter(|it| units(it) == units(failure))
}

/// One of a failure's numbers, and the least and the most that it was in other runs.
struct ValueRange {
    own: Quantity,
    least: f64,
    most: f64,
}

fn ranges<'a>(failure: &'a Failure, seen: &'a [&Failure]) -> impl Iterator<Item = ValueRange> {
    failure.values.iter().enumerate().filter(|_| !seen.is_empty()).map(|(at, &own)| {
        let amounts = seen.iter().map(|other| other.values[at].0);
        ValueRange { own, least: amounts.clone().fold(f64::MAX, f64::min), most: amounts.fold(f64::MIN, f64::max) }
    })
}

impl ValueRange {
    fn is_noise(&self) -> bool {
        self.own.1 == Unit::Seconds && self.own.0.max(self.most) < SHORTEST_SECONDS
    }

    fn differs(&self) -> bool {
        !(self.least..=self.most).contains(&self.own.0) && !self.is_noise()
    }

    fn is_far_beyond(&self) -> bool {
        // Small whole numbers are as often a node's or an attempt's as a measure.
        let floor = if self.own.1 == Unit::Count { 10.0 } else { 0.0 };
        self.differs()
            && (self.own.0 > FAR_BEYOND * self.most.max(floor) || self.own.0.max(floor) * FAR_BEYOND < self.least)
    }

    /// Two runs may time something alike by chance, so a duration must have grown much.
    fn differs_plainly(&self) -> bool {
        match self.own.1 {
            Unit::Bytes | Unit::Count => self.differs(),
            Unit::Seconds | Unit::Fraction => self.own.0 > (FAR_BEYOND * self.most).max(self.most + 1.0),
        }
    }

    fn varies_alike(&self) -> bool {
        let slack = SPREADS * (self.most - self.least);
        !self.differs() || ((self.least - slack..=self.most + slack).contains(&self.own.0) && !self.is_far_beyond())
    }

    fn shortfall(&self) -> Shortfall {
        let shown = |amount: f64| {
            let (amount, unit) = match self.own.1 {
                Unit::Seconds => (amount, " s"),
                Unit::Bytes => (amount / 1e3, " KB"),
                Unit::Count | Unit::Fraction => (amount, ""),
            };
            format!("{}{unit}", (amount * 1e3).round() / 1e3)
        };
        Shortfall::OtherValue {
            value: shown(self.own.0),
            seen: shown(if self.own.0 > self.most { self.most } else { self.least }),
        }
    }
}

/// The nearest run under the change, if it has a failure of this family, and that failure in each of the base's runs.
fn on_base<'a>(cx: JobContext<'a>, failure: &Failure) -> Option<(usize, &'a Execution, Vec<&'a Failure>)> {
    let (distance, Comparison::Fails(job) | Comparison::FailsOtherwise(job)) = baseline::nearest(cx, failure)? else {
        return None;
    };
    let runs = cx.failed.alike_runs.iter().filter(|it| it.is_base);
    let is_among = runs.clone().any(|it| it.job.id == job.id && it.job.has_family(failure.family));
    is_among.then(|| (distance, job, runs.filter_map(|run| counterpart(run, failure)).collect()))
}

fn unlike(base: &Execution, range: Option<ValueRange>) -> Finding {
    let value = range.map(|range| Evidence::Unexplained { shortfall: range.shortfall() });
    Finding::new(Reason::OtherValues, [Evidence::OtherValuesOnBase { witness: base.into() }].into_iter().chain(value))
}

/// The signatures are equal, but a masked value that the base repeats exactly is not volatile.
pub fn differs_from_base(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (_, base, seen) =
        on_base(cx, failure).filter(|(_, base, seen)| base.has(failure.signature) && seen.len() > 1)?;
    let steady = ranges(failure, &seen).find(|range| range.least == range.most && range.differs_plainly())?;
    Some(unlike(base, Some(steady)))
}

/// The base fails the same test in the same words, with other numbers. Where those are steady there, it is another failure.
pub fn varies_on_base(cx: JobContext, failure: &Failure) -> Option<Finding> {
    let (distance, base, seen) = on_base(cx, failure).filter(|_| !is_deterministic(failure))?;
    let varies = seen.iter().any(|other| other.signature != seen[0].signature);
    // One run cannot show whether a value is steady. A small whole number is taken to be.
    let may_vary = |range: &ValueRange| range.own.1 != Unit::Count || range.own.0.min(range.most) >= LARGE_COUNT;
    match ranges(failure, &seen).find(|range| !range.varies_alike()) {
        Some(range) if varies || (seen.len() == 1 && may_vary(&range)) => Some(unlike(base, Some(range))),
        None if varies && !failure.values.is_empty() && cx.commit.change.edited_test(failure).is_none() => {
            let evidence = Evidence::FailsOnBase { witness: base.into(), distance };
            Some(Finding::new(Reason::FailsOnBase, [evidence]).holding(Some(Hold::OtherValues)))
        }
        None if varies => Some(unlike(base, None)),
        _ => None,
    }
}

fn seen_by_others<'a>(cx: JobContext<'a>, failure: &Failure) -> Vec<&'a Failure> {
    cx.alike_runs().filter_map(|it| counterpart(it, failure)).collect()
}

/// Others' failures of the same family speak only for values near their own.
pub fn is_far_from_others(cx: JobContext, failure: &Failure) -> bool {
    ranges(failure, &seen_by_others(cx, failure)).any(|range| range.is_far_beyond())
}

/// A value of the job's that is several times beyond any that was seen with the same failure, or above
/// one that was always the same.
pub fn beyond_all_seen(cx: JobContext) -> Option<Shortfall> {
    cx.failed.scan.failures.iter().find_map(|failure| {
        let seen = seen_by_others(cx, failure);
        let is_alike = seen.iter().all(|other| other.signature == failure.signature);
        // One run does not show that a duration is steady, but a size usually is.
        let is_steady =
            |range: &ValueRange| range.least == range.most && (seen.len() > 1 || range.own.1 == Unit::Bytes);
        let has_grown =
            |range: &ValueRange| is_alike && is_steady(range) && range.differs() && range.own.0 > range.most;
        ranges(failure, &seen).find(|range| range.is_far_beyond() || has_grown(range)).map(|range| range.shortfall())
    })
}
