//! What a repository's history says of failures that were found outside CI.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::flakes::{self, Period};
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::model::{Failure, Family, MAX_OCCURRENCES, Scan, Span, Time};
use crate::store::{Reader, RepoId, Store};

/// So many failures of one log are looked up, and so many of those by their test and among the flakes, by so many families each.
pub const MOST_PRECEDENTS: usize = 200;
const MOST_BY_TEST: usize = 20;
const MOST_FAMILIES: usize = 10;
const WEEK: Span = Span::DAY.times(7);

/// How often a failure occurred in a repository's last week, and whether it is a flake there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Precedent {
    pub branch: String,
    /// Otherwise the counts are those of its test's other errors.
    pub same_error: bool,
    pub on_branch: usize,
    pub on_pulls: usize,
    pub passed_on_rerun: usize,
    pub flake: Option<KnownFlake>,
}

impl Precedent {
    /// `all` are in the order of the scan's failures.
    pub fn find<'a>(all: &'a [Option<Self>], scan: &Scan, failure: &Failure) -> Option<&'a Self> {
        scan.failures.iter().zip(all).find(|(own, _)| own.signature == failure.signature)?.1.as_ref()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KnownFlake {
    pub family: Family,
    /// Otherwise only its test is the same. Runners word an error differently outside CI.
    pub same_error: bool,
    pub failures: usize,
    pub runs: usize,
    pub issue: Option<u32>,
}

/// One for each of the first failures, in their order. A line that says only that something failed has none.
pub fn of(
    store: &Store,
    id: RepoId,
    settings: &Settings,
    failures: &[Failure],
    now: Time,
) -> Result<Vec<Option<Precedent>>> {
    let (branch, now) = (store.repos().get(id)?.default_branch, store.repos().present(id, now)?);
    let mut reader = Reader::new(store, id, &settings.config.verdicts, scanner_hash(&settings.scanner))?;
    let mut precedent = |index: usize, failure: &Failure| {
        let mut of_family = |family| {
            let mut seen = reader.all_occurrences(&Failure { family, ..failure.clone() }, MAX_OCCURRENCES, now)?.latest;
            seen.retain(|occurrence| now - occurrence.at <= WEEK);
            anyhow::Ok(seen)
        };
        let mut seen = of_family(failure.family)?;
        let by_test = failure.test.as_deref().filter(|_| seen.is_empty() && index < MOST_BY_TEST);
        if let Some(test) = by_test {
            for family in store.failures().families_of_test(id, test, now - WEEK)?.into_iter().take(MOST_FAMILIES) {
                seen.extend(of_family(family)?);
            }
        }
        anyhow::Ok(Precedent {
            same_error: by_test.is_none() || seen.is_empty(),
            on_branch: seen.iter().filter(|it| it.origin.branch.as_deref() == Some(&branch)).count(),
            on_pulls: seen.iter().filter(|it| it.origin.branch.is_none()).count(),
            passed_on_rerun: seen.iter().filter(|it| it.also_passed()).count(),
            branch: branch.clone(),
            flake: if index < MOST_BY_TEST { known_flake(store, id, settings, failure, now)? } else { None },
        })
    };
    let first = failures.iter().take(MOST_PRECEDENTS).enumerate();
    first.map(|(index, it)| (!it.is_generic()).then(|| precedent(index, it)).transpose()).collect()
}

/// Its own family, or else the commonest flake of its test.
fn known_flake(
    store: &Store,
    id: RepoId,
    settings: &Settings,
    failure: &Failure,
    now: Time,
) -> Result<Option<KnownFlake>> {
    let period = Period::window(settings, now);
    let one = |family| flakes::one(store, id, settings, family, period);
    let mut found = Vec::from_iter(one(failure.family)?);
    if let Some(test) = failure.test.as_deref().filter(|_| found.is_empty()) {
        let mut families = store.failures().families_of_test(id, test, period.from)?;
        families.truncate(MOST_FAMILIES);
        families.extend(store.passing_scans().families(id, Some(test), period.from, now)?.iter().take(MOST_FAMILIES));
        for family in families {
            found.extend(one(family)?);
        }
    }
    let Some(flake) = found.into_iter().map(|it| it.flake).max_by_key(|it| it.failures) else { return Ok(None) };
    let filed = flakes::issues(store, id)?.into_iter().find(|it| it.family == flake.family).map(|it| it.number);
    let (family, failures, runs, issue) = (flake.family, flake.failures, flake.runs, flake.waived_by.or(filed));
    Ok(Some(KnownFlake { family, same_error: family == failure.family, failures, runs, issue }))
}
