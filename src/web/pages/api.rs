//! The JSON that has no page of its own, for the commands that take `--server`.

use serde_json::json;

use super::log::{find, range};
use crate::query::{log, occurrences, precedents, wrapped};
use crate::report::lookups;
use crate::web::context::RepoContext;
use crate::web::paging::Paging;
use crate::web::response::{PageAnswer, PageError, PageResult};

const OCCURRENCES_PER_PAGE: usize = 100;

/// The pull request that has the commit `sha`, or else the open one from `branch`.
pub fn find_pull(v: &RepoContext) -> PageResult {
    let (pulls, sha) = (v.store.pulls(), v.find_sha(v.params.field("sha").unwrap_or_default())?);
    let by_branch =
        v.params.field("branch").map(|branch| pulls.opened_from(v.id, branch, v.now)).transpose()?.flatten();
    let by_commit = sha.map(|sha| pulls.with_head(v.id, &sha)).transpose()?.unwrap_or_default();
    // Several pull requests may share a commit.
    let by_branch = by_branch.map(|pull| pull.number).filter(|pr| by_commit.is_empty() || by_commit.contains(pr));
    match by_branch.or(by_commit.into_iter().max()) {
        Some(pr) => PageAnswer::json(&json!({ "schema": 1, "pr": pr })),
        None => Err(PageError::NotFound("No pull request for this commit or branch is on record.".to_owned())),
    }
}

pub fn log_window(v: &RepoContext) -> PageResult {
    let (_, stored) = find(v)?;
    let lines = v.params.field("lines").and_then(|lines| lines.parse().ok()).unwrap_or(lookups::DEFAULT_LINES);
    let window = log::window(stored.log, &stored.failures, range(v, lines.clamp(1, lookups::MAX_LINES)))?;
    PageAnswer::json(&lookups::window(&stored.job, &window))
}

pub fn failure(v: &RepoContext) -> PageResult {
    let (signature, slice) =
        (v.params.part("signature").parse().ok(), Paging::new(v.params, OCCURRENCES_PER_PAGE).slice());
    match signature.map(|signature| occurrences::of(v.store, v.id, signature, slice)).transpose()?.flatten() {
        Some(found) => PageAnswer::json(&lookups::occurrences(&found)),
        None => Err(PageError::NotFound(format!("No failure {} is on record.", v.params.quoted("signature")))),
    }
}

pub fn precedents(v: &RepoContext) -> PageResult {
    PageAnswer::json(&precedents::of(v.store, v.id, &v.settings, &v.params.json::<Vec<_>>()?, v.now)?)
}

pub fn rules(v: &RepoContext) -> PageResult {
    PageAnswer::json(&json!({ "schema": 1, "toml": v.settings.reading_text()? }))
}

pub fn wrapped_run(v: &RepoContext) -> PageResult {
    match wrapped::judge(&mut v.reader()?, v.params.json()?, v.now)? {
        Some(verdict) => PageAnswer::json(&verdict),
        None => Err(PageError::BadRequest("It has not been able to read the repository's issues lately".to_owned())),
    }
}
