//! Reads a job's innocent results: whether a failure came and went, and how often a never-seen one does.

use rustc_hash::FxHashSet;

use crate::model::{Evidence, Family, InnocentResult, LogCoverage, Policy, Timeline};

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

/// How often a job fails on innocent code in a way that it never has, and then recovers.
pub struct Steadiness {
    pub is_steady: bool,
    pub runs: usize,
    /// The runs in which it did.
    new_failures: usize,
    /// The most never-seen failures in one of those runs.
    pub most_at_once: usize,
    branch: Option<String>,
}

impl Steadiness {
    pub fn of(timeline: &Timeline, policy: &Policy) -> Self {
        let runs = timeline.results.len().min(policy.steadiness_runs);
        let (mut seen, mut new_failures, mut most_at_once) = (FxHashSet::default(), 0, 0);
        for (position, result) in timeline.results.iter().enumerate() {
            let mut came_and_went = 0;
            let tested = result
                .failed
                .iter()
                .filter(|(job, _)| !matches!(job.coverage, LogCoverage::Infra | LogCoverage::NotBuilt));
            // Where a neighbour could not be read, later results still show that the failure is gone.
            let has_gone = |family| {
                let is_gone = |later: &InnocentResult| presence(later, family) == Some(Presence::Absent);
                match neighbours(timeline, position, family) {
                    Neighbours::Clean => true,
                    Neighbours::Unknown => {
                        family.is_some() && position > 0 && timeline.results[position + 1..].iter().any(is_gone)
                    }
                    Neighbours::BreakageBegins | Neighbours::BreakageGoesOn => false,
                }
            };
            let is_recent = position + runs >= timeline.results.len();
            for (job, also_passed) in tested {
                // A failure that could not be read is not known to be an old one.
                let never_seen = job.families.iter().filter(|family| seen.insert(**family)).map(|family| Some(*family));
                for family in never_seen.chain(job.families.is_empty().then_some(None)) {
                    came_and_went += usize::from(is_recent && (*also_passed || has_gone(family)));
                }
            }
            new_failures += usize::from(came_and_went > 0);
            most_at_once = most_at_once.max(came_and_went);
        }
        let is_unsteady = new_failures >= policy.unsteady_failures.max(1)
            && new_failures as f64 >= policy.unsteady_rate.0 * runs as f64;
        Self {
            is_steady: !is_unsteady,
            runs,
            new_failures,
            most_at_once,
            branch: timeline.only_branch().map(str::to_owned),
        }
    }

    pub fn evidence(&self) -> Evidence {
        let Self { is_steady: steady, runs, new_failures, .. } = *self;
        Evidence::Steadiness { steady, new_failures, runs, branch: self.branch.clone() }
    }
}
