//! Answers from a database.

use anyhow::Result;
use serde_json::{Value, to_value};

use super::tools::Topic;
use crate::config::Settings;
use crate::derive::scanner_hash;
use crate::model::Time;
use crate::query;
use crate::report::{branch, flakes, json, lookups};
use crate::store::{Reader, RepoId, Slice, Store};

/// Nothing if what is asked about is not on record.
pub fn from_store(store: &Store, id: RepoId, settings: &Settings, now: Time, topic: &Topic) -> Result<Option<Value>> {
    let (policy, now) = (&settings.config.verdicts, store.repos().present(id, now)?);
    let reader = || Reader::new(store, id, policy, scanner_hash(&settings.scanner));
    let first = |most: &usize| Slice { skip: 0, most: *most };
    let value = match topic {
        Topic::Verdict { pr } => query::pull(&mut reader()?, *pr, now)?.map(|it| to_value(json::report(&it))),
        Topic::Log { sha, job, source, range } => {
            let Some(sha) = store.commits().find_sha(id, sha)? else { return Ok(None) };
            let Some(stored) = query::log::find(store, id, &sha, *job, source.as_deref())? else { return Ok(None) };
            Some(to_value(lookups::window(&stored.job, &query::log::window(stored.log, &stored.failures, *range)?)))
        }
        Topic::Occurrences { signature, limit } => {
            query::occurrences::of(store, id, *signature, first(limit))?.map(|it| to_value(lookups::occurrences(&it)))
        }
        Topic::Breakages { branch: name } => {
            let health = query::branch::health(&mut reader()?, query::branch::Stretch::tip_of(name), now)?;
            health.map(|it| to_value(branch::json(&it)))
        }
        Topic::Flakes { limit } => {
            let (repo, ranking) = (store.repos().get(id)?, query::flakes::rank(store, id, settings, now)?);
            let (issues, as_of) = (query::flakes::issues(store, id)?, query::flakes::as_of(store, id, now)?);
            let (labels, slice) = (&policy.labels, first(limit));
            Some(to_value(flakes::List { repo: &repo, labels, ranking: &ranking, slice, issues, as_of }.json()))
        }
    };
    Ok(value.transpose()?)
}
