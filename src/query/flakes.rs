//! Ranks a repository's flakes by the harm that they do. Its cost grows with the history, so pages read a roll-up.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ranking::Ranking;
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::health::{self, FamilyFacts, Flake};
use crate::model::{Past, Time, outdated};
use crate::store::{Reader, RepoId, Store};

/// A family's harm is summed over this many of its latest occurrences.
const MAX_COUNTED: usize = 5_000;

/// The flakes of the window that ends at `until`.
pub fn rank(store: &Store, id: RepoId, settings: &Settings, until: Time) -> Result<Ranking<Flake>> {
    let (policy, repo, scanner) = (&settings.config.verdicts, store.repos().get(id)?, scanner_hash(&settings.scanner));
    let (from, mut reader) = (until - policy.window, Reader::new(store, id, policy, scanner)?);
    let directives = reader.shared_directives();
    let (mut past, mut flakes, mut runs) = (Past::default(), Vec::new(), FxHashMap::default());
    let mut listed = FxHashSet::default();
    for (job, signature) in store.failures().flake_candidates(id, from, until)? {
        let Some((read, _)) = store.scans().get(job)? else { continue };
        let mut members = read.scan.failures.into_iter().chain(read.scan.flakes);
        let Some(mut failure) = members.find(|it| it.signature == signature) else { continue };
        // The outdated come last, and are listed by themselves only if no current family has taken them in.
        if read.scanner != scanner {
            failure.family = outdated::key(&failure);
            if listed.contains(&(failure.family, signature)) {
                continue;
            }
        }
        past.occurrences.clear();
        reader.add_occurrences(&mut past, &failure, None, until)?;
        let occurrences = reader.all_occurrences(&failure, MAX_COUNTED, until)?.latest;
        listed.extend(occurrences.iter().filter(|it| it.outdated).map(|it| (outdated::key(&failure), it.signature)));
        let facts = FamilyFacts {
            repo: &repo,
            directives: &directives,
            past: &past,
            failure: &failure,
            occurrences: &occurrences,
            from,
            until,
        };
        flakes.extend(health::flake(&facts, policy, |key| {
            let count = runs.get(key).copied().map_or_else(|| store.jobs().count_runs(id, key, from, until), Ok)?;
            runs.insert(key.clone(), count);
            anyhow::Ok(count)
        })?);
        reader.trim();
    }
    flakes.sort_by_key(|flake| (Reverse(flake.harm()), flake.family));
    Ok(Ranking::new(from, until, flakes))
}
