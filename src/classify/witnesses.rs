//! Whose occurrences of a failure show that it happens without this change.
//!
//! One that some code accounts for shows nothing: a breakage of the branch and those who inherited it, an outage, or a
//! change that had caused the failure itself.

use rustc_hash::FxHashSet;

use super::change::{ChangeIndex, is_deterministic};
use super::flake_record::{change_of, count_changes};
use super::neighbours::{Neighbours, neighbours};
use super::outages::Outages;
use super::reach::is_abrupt;
use crate::model::{Facts, Failure, InnocentResult, Occurrence, Policy, Sha};

#[derive(Default)]
pub struct Witnesses<'a> {
    /// Newest first.
    pub occurrences: Vec<&'a Occurrence>,
    /// The branch counts as one.
    pub authors: usize,
    /// Those who count towards an excuse: not this change's author, and none if all edit a file that it edits too.
    pub other_authors: usize,
    /// One of them is on innocent code, or on code that also passed.
    pub is_vouched: bool,
    /// Most changes that met it kept it until a new diff mended it.
    pub is_mostly_mended: bool,
    /// The newest occurrence that was no change's own doing. Breakages and outages count.
    pub last_elsewhere: Option<&'a Occurrence>,
}

fn passed_too(occurrence: &Occurrence) -> bool {
    occurrence.also_passed()
        || occurrence.passed_after_rebase
        || matches!(occurrence.follow_up.corrected, Some((_, false)))
}

fn is_vouched(occurrence: &Occurrence) -> bool {
    passed_too(occurrence) || occurrence.origin.is_innocent()
}

fn is_breakage(facts: &Facts, failure: &Failure, occurrence: &Occurrence) -> bool {
    let in_timeline = || {
        let timeline = facts.past.timelines.get(&occurrence.job.key)?;
        let position = timeline.position(&occurrence.job.sha)?;
        let lasts = matches!(
            neighbours(timeline, position, failure.family),
            Neighbours::BreakageBegins | Neighbours::BreakageGoesOn
        );
        Some(lasts || timeline.results[position].reverted)
    };
    occurrence.origin.reverted
        || (occurrence.origin.branch.is_some() && (is_deterministic(failure) || in_timeline() == Some(true)))
}

/// Whether a pull request ran while the branch had a breakage of this family that has ended since. Its own base may have
/// no result to show that.
fn met_an_ended_breakage(facts: &Facts, failure: &Failure, occurrence: &Occurrence) -> bool {
    let Some(timeline) = facts.past.timelines.get(&occurrence.job.key) else { return false };
    let has_it = |it: &InnocentResult| it.failed.iter().any(|(job, passed)| !passed && job.has_family(failure.family));
    let last_on_branch = |results: &[InnocentResult]| results.iter().rposition(|it| it.branch.is_some());
    let by_then = &timeline.results[..timeline.results.partition_point(|it| it.at <= occurrence.at)];
    let Some((then, now)) = last_on_branch(by_then).zip(last_on_branch(&timeline.results)) else { return false };
    let lasted = || {
        matches!(neighbours(timeline, then, failure.family), Neighbours::BreakageBegins | Neighbours::BreakageGoesOn)
    };
    !occurrence.origin.is_innocent() && has_it(&timeline.results[then]) && !has_it(&timeline.results[now]) && lasted()
}

impl<'a> Witnesses<'a> {
    /// `independent` are the occurrences of the failure's family that are not the change's own work, newest first.
    pub fn new(
        facts: &'a Facts,
        policy: &'a Policy,
        change: &ChangeIndex,
        failure: &Failure,
        independent: &[&'a Occurrence],
    ) -> Self {
        let Some(all) = facts.past.occurrences.get(&failure.family).filter(|_| !independent.is_empty()) else {
            return Self::default();
        };
        let standing = all.latest.iter().filter(|it| !it.also_passed());
        let broken: FxHashSet<&Sha> = standing.map(|it| &it.job.sha).chain([&facts.sha]).collect();
        let (since, landed) = (facts.at - policy.witness_window, change.landed_at(&all.latest));
        let is_elsewhere = |it: &&Occurrence| {
            let is_inherited = it.origin.base.as_ref().is_some_and(|base| broken.contains(base));
            let is_own_doing = is_inherited || change.may_share_a_cause(policy, &it.origin, failure);
            it.at >= since
                && (it.origin.branch.as_deref().is_none_or(|branch| branch == facts.branch)
                    || !is_breakage(facts, failure, it))
                && landed.is_none_or(|landed| it.at < landed)
                && !matches!(it.follow_up.corrected, Some((_, true)))
                && (passed_too(it) || !is_own_doing)
        };
        let elsewhere: Vec<&Occurrence> = independent.iter().copied().filter(is_elsewhere).collect();
        let outages = Outages::new(&facts.repo, policy, all.first, independent, None);
        // A change that had it before it landed, and again as it landed, brought it to the branch.
        let changes = |on_branch: bool| -> FxHashSet<u32> {
            let standing = elsewhere.iter().filter(|it| !passed_too(it) && it.origin.branch.is_some() == on_branch);
            standing.filter_map(|it| it.origin.pr).collect()
        };
        let brought_it = &changes(true) & &changes(false);
        let is_explained = |it: &Occurrence| {
            is_breakage(facts, failure, it)
                || met_an_ended_breakage(facts, failure, it)
                || it.origin.pr.is_some_and(|pr| brought_it.contains(&pr))
        };
        let (lasting, unexplained): (Vec<&Occurrence>, Vec<&Occurrence>) =
            elsewhere.iter().partition(|it| outages.at(it.at).is_some() || (!passed_too(it) && is_explained(it)));

        // Where it never fails on innocent code, one pass on a new diff is enough to take it for that author's own.
        let vouched = unexplained.iter().any(|it| is_vouched(it));
        let was_mended =
            |it: &Occurrence| !is_vouched(it) && it.follow_up.mended.is_some() && (it.follow_up.persisted || !vouched);
        let mended: FxHashSet<_> = unexplained.iter().filter(|it| was_mended(it)).map(|it| change_of(it)).collect();
        let stands = |it: &&Occurrence| is_vouched(it) || !mended.contains(&change_of(it));
        let (against, changes) = (mended.len(), count_changes(unexplained.iter().copied().filter(stands)));
        let is_mostly_mended = against as f64 > policy.max_mended_share.0 * (against + changes) as f64;
        let mut occurrences = unexplained;
        // Authors push again past a time-out or a crash as often as they re-run it, so it still withholds blame.
        occurrences.retain(|it| {
            (stands(it) && (vouched || !is_mostly_mended)) || (is_abrupt(failure) && !it.follow_up.persisted)
        });
        let share_a_cause = !vouched && change.shares_an_edit_with_all(policy, &occurrences);
        let by_others =
            occurrences.iter().filter(|it| !share_a_cause && stands(it) && !change.is_by_its_author(&it.origin));
        let author = |it: &&Occurrence| {
            it.origin.author.as_deref().filter(|_| it.origin.branch.is_none()).map(str::to_lowercase)
        };
        Self {
            other_authors: by_others.map(author).collect::<FxHashSet<_>>().len(),
            authors: occurrences.iter().map(author).collect::<FxHashSet<_>>().len(),
            last_elsewhere: [lasting.first(), occurrences.first()]
                .into_iter()
                .flatten()
                .copied()
                .max_by_key(|it| it.at),
            occurrences,
            is_vouched: vouched,
            is_mostly_mended,
        }
    }
}
