//! Reads a job's innocent results: whether a failure came and went.

use crate::model::{Family, InnocentResult, LogCoverage, Timeline};

/// What the results around an innocent one say about its failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Neighbours {
    /// It is absent just before and just after.
    Clean,
    /// It is absent before, and still there after.
    BreakageBegins,
    BreakageGoesOn,
    /// A result is missing, or its failures are not known.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Absent,
    Present,
    Unknown,
}

/// Nothing for a result that did not get as far as the tests.
fn presence(result: &InnocentResult, family: Option<Family>) -> Option<Presence> {
    let standing = || result.failed.iter().filter(|(_, also_passed)| !also_passed).map(|(job, _)| job);
    let any = |holds: fn(LogCoverage) -> bool| standing().any(|job| holds(job.coverage));
    if standing().any(|job| family.is_some_and(|family| job.has_family(family))) {
        Some(Presence::Present)
    } else if any(|coverage| matches!(coverage, LogCoverage::Nothing | LogCoverage::Partial)) {
        Some(Presence::Unknown)
    } else {
        (!any(|coverage| coverage != LogCoverage::Whole)).then_some(Presence::Absent)
    }
}

/// Heads that land are interleaved with the branch, and may rest on older bases. So a branch's own results must agree.
/// Without a family, it is asked of a failure that could not be read.
pub fn neighbours(timeline: &Timeline, position: usize, family: impl Into<Option<Family>>) -> Neighbours {
    let family = family.into();
    let (earlier, rest) = timeline.results.split_at(position);
    let Some((own, later)) = rest.split_first() else { return Neighbours::Unknown };
    let nearest = |side: &mut dyn Iterator<Item = &InnocentResult>| {
        let mut told = side.filter_map(|result| Some((result, presence(result, family)?)));
        let Some((first, nearest)) = told.next() else { return Presence::Unknown };
        let is_of_branch =
            |it: &InnocentResult| it.branch.is_some() && (own.branch.is_none() || it.branch == own.branch);
        if nearest != Presence::Absent || is_of_branch(first) {
            return nearest;
        }
        match told.find(|(result, _)| is_of_branch(result)) {
            Some((_, on_branch)) => on_branch,
            None if own.branch.is_some() => Presence::Unknown,
            None => Presence::Absent,
        }
    };
    match (nearest(&mut earlier.iter().rev()), nearest(&mut later.iter())) {
        (Presence::Absent, Presence::Absent) => Neighbours::Clean,
        (Presence::Present, _) => Neighbours::BreakageGoesOn,
        (_, Presence::Present) => Neighbours::BreakageBegins,
        _ => Neighbours::Unknown,
    }
}

/// Whether the failure went away by itself. Where a neighbour could not be read, later results still show that.
pub fn came_and_went(timeline: &Timeline, position: usize, family: Option<Family>) -> bool {
    let is_gone = |later: &InnocentResult| presence(later, family) == Some(Presence::Absent);
    match neighbours(timeline, position, family) {
        Neighbours::Clean => true,
        Neighbours::Unknown => family.is_some() && timeline.results[position + 1..].iter().any(is_gone),
        Neighbours::BreakageBegins | Neighbours::BreakageGoesOn => false,
    }
}
