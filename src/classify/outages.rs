//! What an outage is: one new error on the default branch and for several authors at once.

use rustc_hash::FxHashSet;

use crate::model::{Occurrence, Policy, Repo, Sha, Time};

pub struct Outage<'a> {
    pub on_branch: &'a Occurrence,
    pub authors: usize,
    pub began: Time,
}

/// The occurrences of one family that could make an outage.
pub struct Outages<'a> {
    policy: &'a Policy,
    first: Option<Time>,
    on_branch: Vec<&'a Occurrence>,
    /// Oldest first.
    on_pulls: Vec<(Time, &'a str)>,
}

impl<'a> Outages<'a> {
    /// `occurrences` are newest first, and `first` is the earliest of all. The failures of `author` do not count.
    pub fn new(
        repo: &Repo,
        policy: &'a Policy,
        first: Option<Time>,
        occurrences: &[&'a Occurrence],
        author: Option<&str>,
    ) -> Self {
        let until = first.map(|first| first + policy.outage_max_age + policy.outage_window);
        let early = || occurrences.iter().rev().copied().take_while(|it| Some(it.at) <= until).filter(|it| !it.retried);
        // Those who merely inherit a broken commit show a breakage, not an outage.
        let broken: FxHashSet<&Sha> = early().filter(|it| it.origin.branch.is_some()).map(|it| &it.job.sha).collect();
        let on_pulls = early()
            .filter(|it| {
                it.origin.branch.is_none() && it.origin.base.as_ref().is_none_or(|base| !broken.contains(base))
            })
            .filter_map(|it| Some((it.at, it.origin.author.as_deref().filter(|other| Some(*other) != author)?)));
        let is_default =
            |it: &&Occurrence| it.origin.branch.as_deref() == Some(&repo.default_branch) && !it.origin.reverted;
        Self { policy, first, on_branch: early().filter(is_default).collect(), on_pulls: on_pulls.collect() }
    }

    pub fn at(&self, at: Time) -> Option<Outage<'a>> {
        let began = self.first.filter(|first| at - *first <= self.policy.outage_max_age)?;
        let is_near = |time: Time| (time - at).0.abs() <= self.policy.outage_window.0;
        let on_branch = self.on_branch.iter().find(|it| is_near(it.at))?;
        let authors: FxHashSet<&str> = self.on_pulls.iter().filter(|it| is_near(it.0)).map(|it| it.1).collect();
        (authors.len() >= self.policy.outage_authors).then_some(Outage { on_branch, authors: authors.len(), began })
    }
}
