//! Finds the repositories that patterns such as `acme/*` stand for.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::config::{Config, RepoPattern};
use crate::github::{ListedRepo, OwnerApi};
use crate::http::{Activity, Priority};
use crate::model::RepoName;
use crate::sync::Connection;

pub(super) const NONE_MATCHES: &str = "`repos` matches no repository that the token can see and that is not archived";

/// A repository that only a pattern names, as its owner's list last showed it.
#[derive(Clone)]
pub struct Discovered {
    pub repo: ListedRepo,
    pub owner: Arc<OwnerApi>,
}

/// Each owner that has a pattern, with its repositories, the latest pushed to first, or why they could not be listed.
pub async fn discover(connection: &Connection, config: &Config) -> Vec<(String, Result<Vec<Discovered>>)> {
    let owners = config.repos.iter().filter_map(|pattern| match pattern {
        RepoPattern::Matching { owner, .. } => Some(owner),
        RepoPattern::Named(_) => None,
    });
    let (owners, mut lists) = (owners.collect::<BTreeSet<_>>(), Vec::new());
    let named = if owners.is_empty() { HashSet::new() } else { present_names(connection, config).await };
    for owner in owners {
        let list = list(connection, config, owner, named.clone()).await;
        lists.push((owner.clone(), list.with_context(|| format!("cannot list the repositories of {owner}"))));
    }
    lists
}

/// Every repository that is served now.
pub async fn served(connection: &Connection, config: &Config) -> Result<Vec<RepoName>> {
    let mut names: Vec<RepoName> = config.named_repos().cloned().collect();
    for (_, list) in discover(connection, config).await {
        names.extend(list?.into_iter().map(|it| it.repo.name));
    }
    anyhow::ensure!(!names.is_empty(), NONE_MATCHES);
    Ok(names)
}

async fn list(
    connection: &Connection,
    config: &Config,
    owner: &str,
    mut taken: HashSet<String>,
) -> Result<Vec<Discovered>> {
    let api = Arc::new(OwnerApi::new(&connection.client, owner).await?);
    let mut repos = api.repositories().await?;
    let is_wanted = |name: &RepoName| config.repos.iter().any(|it| it.named().is_none() && it.matches(name));
    repos.retain(|it| it.name.owner().eq_ignore_ascii_case(owner) && is_wanted(&it.name));
    repos.retain(|it| taken.insert(it.name.as_str().to_lowercase()));
    repos.sort_by_key(|it| Reverse(it.pushed_at));
    Ok(repos.into_iter().map(|repo| Discovered { repo, owner: api.clone() }).collect())
}

/// In lower case. One that the config has under a former name must not be served a second time under its present one.
async fn present_names(connection: &Connection, config: &Config) -> HashSet<String> {
    let (mut names, activity) = (HashSet::new(), Arc::new(Activity::new(connection.clock.tick())));
    for name in config.named_repos() {
        let present =
            async { connection.client.api(name, Priority::Background, activity.clone()).await?.repository().await };
        names.insert(present.await.map_or(name.clone(), |info| info.repo.name).as_str().to_lowercase());
    }
    names
}
