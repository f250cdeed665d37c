//! Ranks a repository's flakes by the harm that they do. Its cost grows with the history, so pages read a roll-up
//! unless their reader chooses a period.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ranking::Ranking;
use crate::classify::ChangedFiles;
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::health::{self, FamilyFacts, Flake, FlakeDetail, Lull};
use crate::model::directives::Directive;
use crate::model::{Failure, Family, FlakeIssue, JobKey, Past, Policy, Repo, Signature, Span, Time, outdated};
use crate::store::{FailedJobId, Reader, RepoId, Store};

/// A family's harm is summed over this many of its latest occurrences.
const MAX_COUNTED: usize = 5_000;
const ISSUES: &str = "flake_issues";

/// The time over which flakes are counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub from: Time,
    pub until: Time,
}

impl Period {
    /// The one that verdicts look back over.
    pub fn window(settings: &Settings, until: Time) -> Self {
        Self { from: until - settings.config.verdicts.window, until }
    }

    /// Reads as far back as the period reaches, and never less than a verdict does.
    fn policy(self, settings: &Settings) -> Policy {
        let policy = &settings.config.verdicts;
        Policy { window: policy.window.max(self.until - self.from), ..policy.clone() }
    }
}

/// Looks at one family after another, and shares what they have in common.
struct Examiner<'a> {
    reader: Reader<'a>,
    repo: Repo,
    scanner: Signature,
    period: Period,
    first_run: Time,
    /// The chance of its passes since, below which a flake has stopped.
    gone_below: f64,
    past: Past,
    runs: FxHashMap<Arc<JobKey>, usize>,
    /// The outdated failures that a current family has taken in.
    taken_in: FxHashSet<(Family, Signature)>,
}

impl<'a> Examiner<'a> {
    fn new(store: &'a Store, id: RepoId, settings: &Settings, policy: &'a Policy, period: Period) -> Result<Self> {
        let scanner = scanner_hash(&settings.scanner);
        let (reader, repo) = (Reader::new(store, id, policy, scanner)?, store.repos().get(id)?);
        let (past, runs, taken_in) = Default::default();
        let first_run = store.runs().first_end(id, period.from)?.unwrap_or(period.from);
        let gone_below = settings.config.flakes.close_below_chance.0;
        Ok(Self { reader, repo, scanner, period, first_run, gone_below, past, runs, taken_in })
    }

    fn member(&self, job: FailedJobId, signature: Signature) -> Result<Option<Failure>> {
        let Some((read, _)) = self.reader.store().scans().get(job)? else { return Ok(None) };
        let member = read.scan.failures.into_iter().chain(read.scan.flakes).find(|it| it.signature == signature);
        Ok(member
            .map(|it| if read.scanner == self.scanner { it } else { Failure { family: outdated::key(&it), ..it } }))
    }

    /// The family of one occurrence, if it is a flake.
    fn examine(&mut self, (job, signature): (FailedJobId, Signature)) -> Result<Option<FlakeDetail>> {
        let member = self.member(job, signature)?.filter(|it| !self.taken_in.contains(&(it.family, signature)));
        member.map_or(Ok(None), |failure| self.examine_failure(failure))
    }

    /// A family by its newest member, in a job that failed if there is one.
    fn examine_family(&mut self, family: Family) -> Result<Option<FlakeDetail>> {
        let (store, id, until) = (self.reader.store(), self.reader.repo_id(), self.period.until);
        if let Some(newest) = store.failures().newest_of_family(id, family, until)? {
            return self.examine(newest);
        }
        store.passing_scans().newest_of_family(id, family, until)?.map_or(Ok(None), |it| self.examine_failure(it))
    }

    fn examine_failure(&mut self, failure: Failure) -> Result<Option<FlakeDetail>> {
        let (Period { from, until }, store, id) = (self.period, self.reader.store(), self.reader.repo_id());
        self.reader.trim();
        self.past.occurrences.clear();
        self.reader.add_occurrences(&mut self.past, &failure, None, until)?;
        let mut occurrences = self.reader.all_occurrences(&failure, MAX_COUNTED, until)?.latest;
        let [hidden, of_its_test] = self.reader.hidden_occurrences(&failure, MAX_COUNTED, until)?;
        occurrences.extend(hidden.iter().cloned().chain(of_its_test));
        occurrences.sort_by_key(|it| Reverse(it.at));
        self.taken_in
            .extend(occurrences.iter().filter(|it| it.outdated).map(|it| (outdated::key(&failure), it.signature)));
        let facts = FamilyFacts {
            repo: &self.repo,
            directives: self.reader.directives(),
            past: &self.past,
            failure: &failure,
            occurrences: &occurrences,
            hidden: &hidden,
            from,
            first_run: self.first_run,
            until,
        };
        let found = health::flake(&facts, self.reader.policy(), |key| {
            let known = self.runs.get(key).copied();
            let count = known.map_or_else(|| store.jobs().count_runs(id, key, from, until), Ok)?;
            self.runs.insert(key.clone(), count);
            anyhow::Ok(count)
        });
        let Some(mut detail) = found? else { return Ok(None) };
        if !detail.flake.has_stopped {
            detail.flake.has_stopped = lull(store, id, &detail, None, until)?.chance() < self.gone_below;
        }
        Ok(Some(detail))
    }
}

/// The flakes of the window that ends at `until`.
pub fn rank(store: &Store, id: RepoId, settings: &Settings, until: Time) -> Result<Ranking<Flake>> {
    rank_within(store, id, settings, Period::window(settings, until))
}

pub fn rank_within(store: &Store, id: RepoId, settings: &Settings, period: Period) -> Result<Ranking<Flake>> {
    let policy = period.policy(settings);
    let (mut examiner, mut flakes) = (Examiner::new(store, id, settings, &policy, period)?, Vec::<Flake>::new());
    // The outdated come last, and are listed by themselves only if no current family has taken them in.
    for newest in store.failures().flake_candidates(id, period.from, period.until)? {
        flakes.extend(examiner.examine(newest)?.map(|detail| detail.flake));
    }
    let quarantines = examiner.reader.directives().at(period.until).filter(|it| it.is_open(period.until));
    let quarantined = quarantines.filter_map(|it| match it.kind {
        Directive::Quarantine { family, .. } => Some(family),
        _ => None,
    });
    let mut others: Vec<Family> = quarantined.collect();
    others.extend(store.passing_scans().families(id, None, period.from, period.until)?);
    for family in others {
        if flakes.iter().all(|it| it.family != family)
            && let Some(FlakeDetail { flake, failure, .. }) = examiner.examine_family(family)?
        {
            // A retry that names no error has been counted with any other flake of its test.
            let is_bare = failure.message.is_none() && failure.test.is_some() && flake.waived_by.is_none();
            let is_counted = is_bare && flakes.iter().any(|it| it.failure.test == failure.test);
            flakes.extend((!is_counted).then_some(flake));
        }
    }
    flakes.sort_by_key(|flake| (Reverse(flake.rank()), flake.family));
    Ok(Ranking::new(period.from, period.until, flakes))
}

/// Nothing unless the family is a flake that occurred in the period.
pub fn one(
    store: &Store,
    id: RepoId,
    settings: &Settings,
    family: Family,
    period: Period,
) -> Result<Option<FlakeDetail>> {
    Examiner::new(store, id, settings, &period.policy(settings), period)?.examine_family(family)
}

/// The window that ends at `now`, or with the last failure if none is that recent.
pub fn latest_period(store: &Store, id: RepoId, settings: &Settings, now: Time) -> Result<Period> {
    let window = Period::window(settings, now);
    let last = store.failures().last_time(id)?.filter(|last| *last < window.from);
    Ok(last.map_or(window, |last| Period::window(settings, last)))
}

/// How a flake's jobs did while it was about, and since it was last seen or since `not_before`.
pub fn lull(store: &Store, id: RepoId, detail: &FlakeDetail, not_before: Option<Time>, now: Time) -> Result<Lull> {
    let (flake, mut lull) = (&detail.flake, Lull { failures: detail.flake.failures, runs: 0, passes_since: 0 });
    let quiet_from = not_before.map_or(detail.last_occurred, |time| time.max(detail.last_occurred)) + Span(1);
    let ((from, until), (first, last)) = (detail.window, (flake.first_seen, flake.last_seen));
    for job in &detail.jobs {
        let runs = |from, until| store.jobs().count_runs(id, &job.key, from, until);
        // The window's runs have been counted, so for a long-lived flake it is quicker to count those outside its life.
        lull.runs += match (last - first).times(2) > until - from {
            true => job.runs.saturating_sub(runs(from, first - Span(1))? + runs(last + Span(1), until)?),
            false => runs(first, last)?,
        };
        // Where a pass may hide the flake, only one whose log was read shows that it did not occur.
        let may_be_hidden = flake.in_passing_jobs > 0 || flake.waived_by.is_some();
        let read = if may_be_hidden { store.passing_scans().count_read(id, &job.key, quiet_from, now)? } else { None };
        lull.passes_since += read.map_or_else(|| store.jobs().count_passes(id, &job.key, quiet_from, now), Ok)?;
    }
    Ok(lull)
}

/// The file that holds a failure or its test, from the repository's root. Many runners print only a file's name or a
/// class, so it is looked for among the files that pull requests have changed.
pub fn path(store: &Store, id: RepoId, failure: &Failure) -> Result<Option<String>> {
    let known = store.pulls().changed_files(id)?;
    let in_test_id =
        || failure.test.as_deref()?.split_once("::").map(|(path, _)| path).filter(|path| path.contains('.'));
    let found = ChangedFiles::new(&known).edited_test(failure).map(String::as_str);
    Ok(found.or_else(in_test_id).or_else(|| failure.repository_path(&[])).map(str::to_owned))
}

/// Whether a flake has occurred on a branch commit, or on top of one, that was made after `time`.
pub fn occurred_on_code_after(store: &Store, id: RepoId, detail: &FlakeDetail, time: Time) -> Result<bool> {
    for occurrence in detail.latest.iter().take_while(|it| it.at > time) {
        let code = occurrence.origin.base.as_ref().unwrap_or(&occurrence.job.sha);
        if store.commits().get(id, code, None)?.is_some_and(|commit| commit.at > time) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The bot's own issues, as they were when it last looked.
pub fn issues(store: &Store, id: RepoId) -> Result<Vec<FlakeIssue>> {
    Ok(store.state().get(id, ISSUES)?.unwrap_or_default())
}

/// Up to when a ranking that ends at `until` knows what happened.
pub fn as_of(store: &Store, id: RepoId, until: Time) -> Result<Time> {
    Ok(store.fetches().polled(id)?.map_or(until, |polled| polled.at.min(until)))
}

pub fn note_issues(store: &Store, id: RepoId, issues: &[FlakeIssue]) -> Result<()> {
    store.state().set(id, ISSUES, &issues)
}
